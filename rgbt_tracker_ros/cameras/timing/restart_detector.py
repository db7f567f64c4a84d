"""Detects a driver's restart, after which its stamps may have another error."""

from __future__ import annotations

from collections import deque

from ...core.clock import to_nanoseconds

LAG_JITTER_NS = to_nanoseconds(0.05)
"""Two lags (arrival time minus stamp) that differ by up to this are equal."""
LAG_WINDOW_NS = to_nanoseconds(0.3)
"""A stream's lag is the minimum over this interval, since a queue only ever adds to it."""
_MIN_GAP_NS = to_nanoseconds(0.2)
_MIN_GAP_PERIODS = 2.5


class RestartDetector:
    """A restart is a gap in one camera's arrivals, after which the lag does not return to its previous value."""

    def __init__(self) -> None:
        self._lags_ns: deque[tuple[int, int]] = deque(maxlen=100)
        """The recent arrival times and lags."""
        self._lag_before_gap_ns: int | None = None

    @property
    def is_pending(self) -> bool:
        """Whether the lag has increased over a gap, and a stalled link may still explain that."""
        return self._lag_before_gap_ns is not None

    def measure_lag_change(self, arrival_ns: int, lag_ns: int, period_ns: int) -> int:
        """Record an image's `arrival_ns` and uncorrected `lag_ns`, from a camera whose period is `period_ns`.

        Returns the change of the lag in nanoseconds if this image confirms a restart, and otherwise 0.
        """
        lags_ns = self._lags_ns
        has_gap = lags_ns and arrival_ns - lags_ns[-1][0] > max(_MIN_GAP_NS, _MIN_GAP_PERIODS * period_ns)
        is_first_after_gap = has_gap and not self.is_pending
        if is_first_after_gap:
            self._lag_before_gap_ns = min(lag_ns for _, lag_ns in lags_ns)
        # The queue of a stalled link drains faster than the frame rate, so each image has a smaller lag than the last.
        may_be_draining = is_first_after_gap or (lags_ns and lag_ns < lags_ns[-1][1] - period_ns // 4)
        lags_ns.append((arrival_ns, lag_ns))
        while arrival_ns - lags_ns[0][0] > LAG_WINDOW_NS:
            lags_ns.popleft()
        if self._lag_before_gap_ns is None:
            return 0
        change_ns = lag_ns - self._lag_before_gap_ns
        if change_ns > LAG_JITTER_NS and may_be_draining:
            return 0
        self._lag_before_gap_ns = None
        return change_ns if abs(change_ns) > LAG_JITTER_NS else 0
