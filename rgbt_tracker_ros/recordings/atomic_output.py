"""Atomic outputs: each is written under a temporary name and renamed when complete. None overwrites a recording."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ..core.errors import InputError
from .files import BAG_SUFFIXES, IMAGE_SUFFIXES, STAMPS_FILE, VIDEO_SUFFIXES, is_disk_full, is_partial_output
from .labels.discovery import has_label_file_name
from .track_csv import TRACK_COLUMNS

log = logging.getLogger(__name__)

SCORE_COLUMNS = ("tracker", "sequence", "attribute")
SIGNATURE = "rgbt-tracker"
"""Marks generated JSON, HTML and PNG files near their start, so that they are not mistaken for input."""
VIDEO_SIGNATURE = (8 + len(SIGNATURE)).to_bytes(4, "big") + b"free" + SIGNATURE.encode()
"""An MP4 `free` box, which players ignore, at the end of each generated video."""


def validate_output_path(path: Path, inputs: Iterable[Path], is_result: bool = False) -> None:
    """Create the parent of `path`. Raises `InputError` if it would overwrite one of `inputs`, a recording or labels.

    `is_result` skips the check for label file names, since a tracker's result file is also named after its sequence.
    """
    if path.is_dir():
        raise InputError(f"{path} is a directory; name a file")
    if path.is_file() and path.stat().st_size:
        target = path.resolve()
        input_paths = [input_path.resolve() for input_path in inputs if input_path.exists()]
        is_protected = (
            target.suffix.lower() in BAG_SUFFIXES | VIDEO_SUFFIXES | IMAGE_SUFFIXES
            or target.name in ("metadata.yaml", STAMPS_FILE)
            or target.parent in input_paths
            or (not is_result and has_label_file_name(target))
        )
        if any(map(path.samefile, input_paths)) or (is_protected and not is_generated_output(path)):
            raise InputError(f"{path} is a recording or part of one, and will not be overwritten; choose another name")
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only, and will not be overwritten; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)


def is_generated_output(path: Path) -> bool:
    """Return whether `rgbt-tracker` wrote the file `path`, which is then never detected as a camera or as labels."""
    with path.open("rb") as file:
        head = file.read(200)
        file.seek(max(path.stat().st_size - len(VIDEO_SIGNATURE), 0))
        is_video = file.read() == VIDEO_SIGNATURE
    is_table = head.startswith(tuple(",".join(columns).encode() for columns in (TRACK_COLUMNS, SCORE_COLUMNS)))
    # A comment in a user's label file may also contain the signature.
    has_signature = head.startswith((b"{", b"<", b"\x89PNG")) and SIGNATURE.encode() in head
    return is_video or is_table or has_signature


class AtomicFileWriter:
    """A context manager that renames a command's output files together, if its block raises no exception.

    Otherwise, or with `is_interrupted`, each remains as NAME.partial.EXT. If the disk is full, they are deleted.
    """

    def __init__(self, is_interrupted: bool = False) -> None:
        self._is_interrupted = is_interrupted
        self._targets: dict[Path, Path] = {}
        """The final path of each partial file."""
        self._last_added_path: Path | None = None

    def add(self, path: Path) -> Path:
        """Create and return the partial file that will be renamed to `path`."""
        self._last_added_path = path
        if path.exists() and (not path.is_file() or path.absolute().parent in (Path("/dev"), Path("/dev/fd"))):
            # A device or a pipe cannot be replaced, and contains no earlier output.
            return path
        target = path.resolve()
        partial_path = _create_partial(target.parent / target.stem, target.suffix, partial(Path.touch, exist_ok=False))
        self._targets[partial_path] = target
        return partial_path

    def __enter__(self) -> AtomicFileWriter:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None and not self._is_interrupted:
                self._commit_files()
        except OSError as rename_error:
            error = rename_error
            raise
        finally:
            for partial_path in filter(Path.exists, self._targets):
                if is_disk_full(error) or not partial_path.stat().st_size:
                    partial_path.unlink()
                else:
                    log.warning("the partial output is kept in %s", partial_path)
            # Report the final paths, unless a nested writer has already set one.
            if (
                isinstance(error, OSError)
                and is_disk_full(error)
                and is_partial_output(str(error.filename or ".partial"))
            ):
                error.filename = " or ".join(map(str, list(self._targets.values())[-3:])) or self._last_added_path

    def _commit_files(self) -> None:
        for partial_path, target in self._targets.items():
            if target.exists():
                # Without fsync, a power failure could replace the earlier output with an incomplete file.
                with partial_path.open("rb") as file:
                    os.fsync(file.fileno())
                with suppress(PermissionError):  # FAT has no permission bits.
                    shutil.copymode(target, partial_path)
        for partial_path, target in self._targets.items():
            partial_path.replace(target)


@contextmanager
def create_output_directory(path: Path) -> Iterator[Path]:
    """Yield the path NAME.partial/NAME for the caller to create and fill, and move it to `path` on success.

    It is kept after a `KeyboardInterrupt`, and deleted after an error.
    """
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already, and will not be overwritten; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    directory = _create_partial(path, "", Path.mkdir) / path.name
    is_kept = False
    try:
        yield directory
        if path.exists():
            # It may be a working directory or a mount point, so it is filled rather than replaced.
            for entry in directory.iterdir():
                shutil.move(entry, path / entry.name)
        else:
            directory.rename(path)
    except KeyboardInterrupt:
        if is_kept := directory.exists() and any(directory.iterdir()):
            log.warning("the partial output is kept in %s", directory)
        raise
    except OSError as error:
        if is_disk_full(error):
            error.filename = str(path)
        raise
    finally:
        if not is_kept:
            shutil.rmtree(directory.parent, ignore_errors=True)


def _create_partial(base: Path, suffix: str, create: Callable[[Path], None]) -> Path:
    """Call `create` on the first unused path of BASE.partial.SUFFIX, BASE.partial2.SUFFIX and so on."""
    for number in itertools.count(1):
        path = Path(f"{base}.partial{number if number > 1 else ''}{suffix}")
        with suppress(FileExistsError):
            create(path)
            break
    return path
