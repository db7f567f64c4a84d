"""What an outside detector adds to one track: a lasting offset of the box, and doubt when it misses the target."""

from __future__ import annotations

import math

import numpy as np

from ..core.geometry import Box, Float64Array

OFFSET_GAIN = 0.2
"""The fraction of each detection's difference that is adopted. The rest is the detector's noise."""
OFFSET_TIME_CONSTANT = 4.0
MISS_TIME_CONSTANT = 2.0
"""Seconds over which the offset decays without a detection, and over which a miss stops counting."""
FREE_MISS_COUNT = 1.5
MAX_MISS_PENALTY = 2.0
"""The log odds that misses can cost. That ends a doubtful track, and leaves a clear one `TRACKING`."""


class DetectorFeedback:
    """The tracker is steadier than a detector, but has a bias that its templates soon restore after a correction."""

    def __init__(self) -> None:
        self._offset = np.zeros(4)
        """The centre's shift in sides of the box, and the logarithms of the factors on its width and height."""
        self._offset_stamp = -math.inf
        self._miss_count = 0.0
        self._miss_stamp = -math.inf

    def record_detection(self, detected: Box, tracked: Box, stamp: float) -> None:
        """Move the offset towards that of the `detected` box from the `tracked` one, both at `stamp`."""
        shift = (detected.centre - tracked.centre) / tracked.size
        offset = self._get_offset(stamp)
        self._offset = offset + OFFSET_GAIN * (np.concatenate([shift, np.log(detected.size / tracked.size)]) - offset)
        self._offset_stamp = stamp

    def apply_offset(self, box: Box, stamp: float) -> Box:
        """Return the box to publish for the tracker's `box` at `stamp`."""
        if self._offset_stamp == -math.inf:
            return box
        offset = self._get_offset(stamp)
        return Box.from_center(box.centre + offset[:2] * box.size, box.size * np.exp(offset[2:]))

    def record_miss(self, stamp: float) -> None:
        """Record that a detector which has seen the target before reported only other objects at `stamp`."""
        self._miss_count = self._get_miss_count(stamp) + 1
        self._miss_stamp = stamp

    def clear_misses(self) -> None:
        """Record that the detector has seen the target."""
        self._miss_count = 0.0

    def compute_miss_penalty(self, stamp: float) -> float:
        """Return the log odds that the recent misses take from the published confidence at `stamp`."""
        return min(max(self._get_miss_count(stamp) - FREE_MISS_COUNT, 0.0), MAX_MISS_PENALTY)

    def _get_offset(self, stamp: float) -> Float64Array:
        return self._offset * math.exp(-max(stamp - self._offset_stamp, 0) / OFFSET_TIME_CONSTANT)

    def _get_miss_count(self, stamp: float) -> float:
        return self._miss_count * math.exp(-max(stamp - self._miss_stamp, 0) / MISS_TIME_CONSTANT)
