"""The storage files of a bag, and the paths through which rosbags can open them."""

from __future__ import annotations

import logging
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ...core.errors import InputError, format_error
from ..files import BAG_SUFFIXES, list_files

log = logging.getLogger(__name__)

ROS1_SUFFIXES = frozenset({".bag", ".active"})
_ROS2_SUFFIXES = BAG_SUFFIXES - ROS1_SUFFIXES
_METADATA_FILE = "metadata.yaml"


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag file or a ROS 2 bag directory, with or without its metadata.yaml."""
    if not path.is_dir():
        return path.suffix.lower() in BAG_SUFFIXES
    if (path / _METADATA_FILE).is_file():
        return bool(list_files(path, BAG_SUFFIXES)) or b"rosbag2_bagfile" in (path / _METADATA_FILE).read_bytes()
    names = [_split_file_name(file) for file in _list_storage_files(path)]
    return len({bag_name for bag_name, _ in names}) == 1 and names[0][1] == "0"


def read_bag_directory(directory: Path) -> tuple[list[Path], dict[str, str]]:
    """Return the storage files of the ROS 2 bag `directory` in order, and the custom data of its metadata.yaml.

    Each storage file describes its own topics, so the bag is readable even if metadata.yaml is missing or invalid.
    """
    files = _list_storage_files(directory)
    if not files:
        raise InputError(f"{directory} has a metadata.yaml, but no .mcap or .db3 file; copy the whole bag directory")
    try:
        metadata = yaml.safe_load((directory / _METADATA_FILE).read_bytes())["rosbag2_bagfile_information"]
        listed_files = [directory / Path(name).name for name in metadata["relative_file_paths"]]
        if missing_files := set(listed_files) - set(list_files(directory, _ROS2_SUFFIXES)):
            cause = f"it lists {min(missing_files).name}, which is missing"
        elif listed_files and metadata["storage_identifier"] and metadata["message_count"]:
            return listed_files, dict(metadata.get("custom_data") or {})
        else:
            cause = "it lists no file, no storage format or no message"
    except (OSError, yaml.YAMLError) as error:
        cause = format_error(error)
    except (KeyError, TypeError, ValueError):
        cause = "a field is missing or has the wrong type"
    if len({_split_file_name(file)[0] for file in files}) > 1:
        names = ", ".join(file.name for file in files[:20])
        raise InputError(f"{directory} has no usable metadata.yaml ({cause}); name one of its files: {names}")
    log.warning("%s has no usable metadata.yaml (%s), so its files are read without it", directory, cause)
    return files, {}


@contextmanager
def prepare_storage_file(file: Path) -> Iterator[Path]:
    """Yield a path that rosbags can open for `file`: a decompressed copy, a symbolic link, or `file` itself."""
    if file.suffix == ".zstd":
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, replace_uri_characters(file.stem))
            with import_zstd().open(file) as source, path.open("wb") as destination:
                shutil.copyfileobj(source, destination)
            yield path
    elif file.suffix == ".db3":
        with create_uri_safe_alias(file) as path:
            yield path
    else:
        yield file


@contextmanager
def create_uri_safe_alias(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary symbolic link to it if `replace_uri_characters` would change it."""
    if replace_uri_characters(str(path)) == str(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        link = Path(directory, replace_uri_characters(path.name))
        link.symlink_to(path.absolute())
        yield link


def replace_uri_characters(name: str) -> str:
    """Replace `#`, `?`, `%` and non-UTF-8 bytes in `name`: rosbags puts paths into SQLite URIs without escaping."""
    return re.sub("[#?%\udc80-\udcff]", "_", name)


def import_zstd() -> Any:
    """Return the zstd module. Before Python 3.14 it is a dependency of rosbags, which is optional."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _list_storage_files(directory: Path) -> list[Path]:
    """A compressed file is omitted if its decompressed copy is present."""
    files = list_files(directory, _ROS2_SUFFIXES)
    return [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]


def _split_file_name(file: Path) -> tuple[str, str]:
    """Return the bag name and the split index, such as ("run", "0") for run_0.mcap.zstd."""
    bag_name, _, index = re.split(r"\.mcap|\.db3", file.name)[0].rpartition("_")
    return bag_name, index
