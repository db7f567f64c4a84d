"""Warnings about streams, which would otherwise repeat with every image."""

from __future__ import annotations

import logging
from collections.abc import Hashable

from .clock import NANOSECONDS_PER_SECOND

_log = logging.getLogger(__name__)


class ThrottledLogger:
    """Logs warnings, throttled for each `subject`. Callers keep the number of subjects bounded."""

    def __init__(self) -> None:
        self._last_logged_ns: dict[Hashable, int] = {}
        self._last_texts: dict[Hashable, str] = {}

    def warn_throttled(self, subject: Hashable, text: str, now_ns: int, interval: float = 5) -> None:
        """Log `text`, unless `subject` was logged within `interval` seconds of `now_ns`."""
        if (
            subject not in self._last_logged_ns
            or abs(now_ns - self._last_logged_ns[subject]) >= interval * NANOSECONDS_PER_SECOND
        ):
            self._last_logged_ns[subject] = now_ns
            _log.warning("%s", text)

    def warn_on_change(self, subject: Hashable, text: str) -> None:
        """Log `text` if it differs from the last one for `subject`. An empty `text` clears the condition."""
        if text and text != self._last_texts.get(subject):
            _log.warning("%s", text)
        self._last_texts[subject] = text
