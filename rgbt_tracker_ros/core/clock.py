"""Time units. A name that ends in `_ns` is in integer nanoseconds, and any other time is in seconds."""

from __future__ import annotations

from typing import Any

NANOSECONDS_PER_SECOND = 1_000_000_000


def to_nanoseconds(seconds: float) -> int:
    """Return `seconds` in integer nanoseconds."""
    return round(seconds * NANOSECONDS_PER_SECOND)


def to_seconds(time_ns: int) -> float:
    """Return `time_ns` in seconds."""
    return time_ns / NANOSECONDS_PER_SECOND


def stamp_to_nanoseconds(stamp: Any) -> int:
    """Return `stamp`, a `builtin_interfaces/Time`, in nanoseconds."""
    return int(stamp.sec) * NANOSECONDS_PER_SECOND + int(stamp.nanosec)
