"""The file types that recordings consist of, and directory listings."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from natsort import natsorted, ns

from ..core.errors import InputError
from .names import escape_non_utf8

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp"})
VIDEO_SUFFIXES = frozenset({".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv"})
BAG_SUFFIXES = frozenset({".bag", ".mcap", ".db3", ".zstd", ".active"})
STAMPS_FILE = "stamps.csv"
"""Written by `export`: a row for each frame, with the stamp of each camera's image."""
CALIBRATION_FILE = "calibration.yaml"
"""Written by `export` if the cameras are calibrated."""

_PARTIAL_NAME_PATTERN = re.compile(r".*\.partial\d*(\.\w+)?")


def is_partial_output(name: str) -> bool:
    """Return whether `name` is that of an incomplete output, such as track.partial.mp4."""
    return ".partial" in name and bool(_PARTIAL_NAME_PATTERN.fullmatch(name))


def is_disk_full(error: BaseException | None) -> bool:
    """Return whether `error` reports a full disk, an exceeded quota or a file size limit."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files in `directory` that have one of `suffixes`, in natural order."""
    return [directory / name for name in natsorted(_iterate_names(directory, suffixes), alg=ns.IGNORECASE)]


def list_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory`, in natural order."""
    names = (entry.name for entry in os.scandir(directory) if entry.is_dir() and not _is_ignored(entry.name))
    return [directory / name for name in natsorted(names, alg=ns.IGNORECASE)]


def has_images(directory: Path) -> bool:
    """Return whether `directory` contains an image. This is much faster than sorting its files."""
    return any(_iterate_names(directory, IMAGE_SUFFIXES))


def to_opencv_path(path: Path) -> str:
    """Return `path` as an absolute name. Raises `InputError` if it is not UTF-8, which would crash OpenCV."""
    name = str(path.absolute())
    if escape_non_utf8(name) != name:
        raise InputError(f"OpenCV cannot open {escape_non_utf8(name)}, whose name is not UTF-8; rename it")
    return name


def _iterate_names(directory: Path, suffixes: Collection[str]) -> Iterator[str]:
    names = os.listdir(directory)
    return (name for name in names if os.path.splitext(name)[1].lower() in suffixes and not _is_ignored(name))


def _is_ignored(name: str) -> bool:
    """Hidden files, macOS metadata and partial outputs are never part of a recording."""
    return name.startswith((".", "__MACOSX")) or is_partial_output(name)
