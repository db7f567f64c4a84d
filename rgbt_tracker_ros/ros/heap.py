"""Tuning of glibc's allocator for a stream of large images. With another C library, this does nothing."""

from __future__ import annotations

import ctypes
import platform
import time

TRIM_INTERVAL = 2.0
"""Seconds between calls of `malloc_trim`."""

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MAX_MMAP_THRESHOLD = 32 * 2**20
"""In bytes, the maximum that glibc accepts."""


def limit_malloc_arenas() -> None:
    """Limit glibc to one arena, since a thread's own arena is never trimmed. Call this before any thread starts."""
    if libc := _load_glibc():
        libc.mallopt(_M_ARENA_MAX, 1)


class HeapTrimmer:
    """Keeps freed image buffers for reuse, and returns what stays unused to the system.

    By default glibc unmaps an image's pages after each frame and faults them in again for the next. It also never
    returns the free chunks that a burst of images leaves in the middle of the heap.
    """

    def __init__(self) -> None:
        self._libc = _load_glibc()
        self._trim_time = time.monotonic()
        if self._libc:
            self._libc.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
            self._libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD)

    def trim_heap(self) -> None:
        """Return free memory to the system, at most once in `TRIM_INTERVAL`. Call this periodically."""
        if self._libc and time.monotonic() > self._trim_time + TRIM_INTERVAL:
            self._trim_time = time.monotonic()
            self._libc.malloc_trim(0)


def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
