"""Diagnosing a storage file that cannot be read."""

from __future__ import annotations

import shlex
import tempfile
from pathlib import Path

from ...core.errors import InputError
from ..files import is_disk_full
from .storage import ROS1_SUFFIXES

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAGIC_BY_SUFFIX = {
    ".bag": b"#ROSBAG V",
    ".active": b"#ROSBAG V",
    ".mcap": b"\x89MCAP",
    ".db3": b"SQLite format 3",
    ".zstd": ZSTD_MAGIC,
}
_MCAP_PROFILE_OFFSET = 21
"""The bytes before the profile name: the magic, the Header record's opcode and size, and the name's size."""


def check_write_ahead_log(file: Path) -> None:
    """Raise `InputError` if a killed recorder left messages of `file` in SQLite's log, which rosbags ignores."""
    log_file = file.with_name(file.name + "-wal")
    if log_file.is_file() and log_file.stat().st_size:
        raise InputError(_describe_truncation(file, "its last messages are still in SQLite's write-ahead log"))


def describe_read_error(file: Path, error: Exception) -> str:
    """Return the cause of `error`, which reading `file` raised, with a repair command if one can help."""
    if is_disk_full(error):
        return f"{tempfile.gettempdir()} has no space to decompress {file}; set TMPDIR to a larger disk"
    with file.open("rb") as stream:
        head = stream.read(64)
    if not head:
        return f"{file} is empty, so nothing can be recovered"
    if head.startswith(b"version https://git-lfs"):
        return f"{file} is only a Git LFS pointer; fetch the bag with `git lfs pull`"
    if not head.startswith(_MAGIC_BY_SUFFIX[file.suffix.lower()]):
        return f"{file} does not have the signature of a {file.suffix} file; it is not a bag of that kind"
    if head.startswith(_MAGIC_BY_SUFFIX[".mcap"]) and head[_MCAP_PROFILE_OFFSET:].startswith(b"ros1"):
        return f"{file} is an MCAP file of ROS 1 messages, which is not supported; use the original .bag file"
    cause = " ".join(str(error).removesuffix("; please report issue.").split()).rstrip(".") or type(error).__name__
    if "not supported" in cause or "unsupported" in cause.lower():
        return f"{file} cannot be read: {cause}"
    return _describe_truncation(file, cause)


def _describe_truncation(file: Path, cause: str) -> str:
    name = shlex.quote(str(file))
    advice = f"{file} cannot be read ({cause}); if the recording is truncated,"
    if file.suffix.lower() in ROS1_SUFFIXES:
        return f"{advice} repair it with `rosbag reindex {name}`"
    decompress = ""
    if file.suffix == ".zstd":
        # zstd deletes its own output file on an error, so the output is redirected.
        decompressed_name = "unpacked" + file.with_suffix("").suffix
        decompress = f"zstd -dc {name} > {decompressed_name}; "
        name = decompressed_name
    if ".mcap" in file.name.lower():
        return f"{advice} run `{decompress}mcap recover {name} -o recovered.mcap` and use that file"
    return f"{advice} run `{decompress}sqlite3 {name} .recover | sqlite3 recovered.db3` and use that file"
