"""A bounded buffer of items with integer nanosecond stamps."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class StampedBuffer(Generic[T]):
    """Holds at most `max_length` items in arrival order, and evicts the earliest arrival first.

    Stamps need not increase, so an item with a wrong stamp is evicted like any other. The buffer detects no clock
    jump: its owner calls `reset`. `on_remove` is called with each item that leaves the buffer, for whatever reason.
    """

    def __init__(self, max_length: int, on_remove: Callable[[T], None] | None = None) -> None:
        self.max_length = max_length
        self._on_remove = on_remove
        self._entries: deque[tuple[int, T]] = deque()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[T]:
        return (item for _, item in self._entries)

    def __reversed__(self) -> Iterator[T]:
        return (item for _, item in reversed(self._entries))

    def __getitem__(self, index: int) -> T:
        return self._entries[index][1]

    def __delitem__(self, index: int) -> None:
        item = self[index]
        del self._entries[index]
        if self._on_remove:
            self._on_remove(item)

    def get_stamp_ns(self, index: int) -> int:
        """Return the stamp of the item at `index`."""
        return self._entries[index][0]

    def append(self, stamp_ns: int, item: T) -> None:
        """Add `item` with the stamp `stamp_ns`, and evict the earliest arrival if the buffer is full."""
        self._entries.append((stamp_ns, item))
        if len(self._entries) > self.max_length:
            del self[0]

    def find_between(self, min_stamp_ns: int, max_stamp_ns: int) -> list[T]:
        """Return the items stamped from `min_stamp_ns` to `max_stamp_ns` inclusive, the latest stamp first."""
        entries = [entry for entry in reversed(self._entries) if min_stamp_ns <= entry[0] <= max_stamp_ns]
        return [item for _, item in sorted(entries, key=lambda entry: -entry[0])]

    def remove_before(self, stamp_ns: int) -> None:
        """Remove the earliest arrivals while they are stamped before `stamp_ns`. The latest arrival always stays."""
        while len(self._entries) > 1 and self._entries[0][0] < stamp_ns:
            del self[0]

    def reset(self, max_stamp_ns: int | None = None) -> None:
        """Remove all items, or only those from before a backward clock jump.

        With `max_stamp_ns`, a stamp above it is on the old clock. The items that arrived after the last such one stay.
        """
        while self._entries and (max_stamp_ns is None or any(entry[0] > max_stamp_ns for entry in self._entries)):
            del self[0]
