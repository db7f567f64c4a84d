"""Reading log times from the index of a storage file, by each format's specification.

Seeking needs the number of images before a given time. rosbags can count them only by reading their data.
"""

from __future__ import annotations

import os
import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import closing
from io import BufferedReader
from pathlib import Path

from ...core.clock import NANOSECONDS_PER_SECOND

_MCAP_MAGIC_SIZE = 8
_MCAP_MESSAGE_INDEX_OPCODE = 0x07
_MCAP_DATA_END_OPCODE = 0x0F
_ROS1_INDEX_DATA_OPCODE = b"\x04"


def read_log_times(path: Path, connection_ids: Collection[int]) -> list[tuple[int, int]]:
    """Return the log time (ns) and connection id of each indexed message of `connection_ids` in `path`, sorted.

    The list is empty if the index is corrupt. Reading the messages then reports the corruption.
    """
    try:
        if path.suffix == ".db3":
            return sorted(_read_sqlite_index(path, connection_ids))
        with path.open("rb") as file:
            return sorted((_read_mcap_index if path.suffix == ".mcap" else _read_ros1_index)(file, connection_ids))
    except (sqlite3.Error, struct.error, KeyError, OSError, OverflowError, ValueError):
        return []


def _read_sqlite_index(path: Path, topic_ids: Collection[int]) -> Iterator[tuple[int, int]]:
    query = f"SELECT timestamp, topic_id FROM messages WHERE topic_id IN ({','.join('?' * len(topic_ids))})"
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        yield from database.execute(query, tuple(topic_ids))


def _read_mcap_index(file: BufferedReader, channel_ids: Collection[int]) -> Iterator[tuple[int, int]]:
    """Each chunk is followed by one Message Index record per channel, which lists log times and offsets."""
    position = _MCAP_MAGIC_SIZE
    while True:
        file.seek(position)
        opcode, record_size = struct.unpack("<BQ", file.read(9))
        position += 9 + record_size
        if opcode == _MCAP_DATA_END_OPCODE:
            return
        if opcode == _MCAP_MESSAGE_INDEX_OPCODE:
            channel_id, entries_size = struct.unpack("<HI", file.read(6))
            if channel_id in channel_ids:
                yield from ((time_ns, channel_id) for time_ns, _ in struct.iter_unpack("<QQ", file.read(entries_size)))


def _read_ros1_index(file: BufferedReader, connection_ids: Collection[int]) -> Iterator[tuple[int, int]]:
    """Each chunk is followed by one Index Data record per connection, which lists log times and offsets."""
    file.readline()  # The version.
    while file.peek(1):
        header_end = _read_uint32(file) + file.tell()
        fields = {}
        while file.tell() < header_end:
            name, _, value = file.read(_read_uint32(file)).partition(b"=")
            fields[name] = value
        data_size = _read_uint32(file)
        connection_id = int.from_bytes(fields.get(b"conn", b""), "little")
        if fields[b"op"] == _ROS1_INDEX_DATA_OPCODE and connection_id in connection_ids:
            for seconds, nanoseconds, _ in struct.iter_unpack("<III", file.read(data_size)):
                yield seconds * NANOSECONDS_PER_SECOND + nanoseconds, connection_id
        else:
            file.seek(data_size, os.SEEK_CUR)


def _read_uint32(file: BufferedReader) -> int:
    return int(struct.unpack("<I", file.read(4))[0])
