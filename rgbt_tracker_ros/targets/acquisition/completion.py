"""Estimation of the full box of a target that was truncated by the image border when it was started.

A tracker keeps following the initial part after the rest has come into view, and a partial box gives a wrong range.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.errors import InputError
from ...core.geometry import Box, Float64Array
from ...core.observation import Observation
from .click import detect_box_at_point

_MIN_SEARCH_INTERVAL = 0.15  # s; it doubles after each failed search
_MAX_SEARCH_INTERVAL = 2.0  # s
_REQUIRED_MATCH_COUNT = 3  # consecutive searches with consistent results
_EDGE_TOLERANCES = np.array([0.25, 0.1, 0.25, 0.1])  # left, top, right, bottom, as fractions of the full box


class BoxCompleter:
    """Repeats `detect_box_at_point` at the center of one target's box until the results are consistent."""

    def __init__(self) -> None:
        self._search_stamp = -math.inf
        self._search_interval = _MIN_SEARCH_INTERVAL
        self._recent_margins: deque[Float64Array] = deque(maxlen=_REQUIRED_MATCH_COUNT)

    def is_search_due(self, stamp: float) -> bool:
        """Return whether the search interval has elapsed at `stamp` (s)."""
        return abs(stamp - self._search_stamp) >= self._search_interval

    def search_full_box(self, observation: Observation, box: Box, truncated_sides: Sequence[bool]) -> Box | None:
        """Search `observation`, and return the target's full box once several searches are consistent.

        `box` is the tracked box, in the reference camera's pixels. `truncated_sides` says which of the start box's
        left, top, right and bottom sides were at the image border.
        """
        self._search_stamp = observation.stamp
        margins = self._measure_margins(observation, box, truncated_sides)
        if margins is None:
            self._recent_margins.clear()
            self._search_interval = min(2 * self._search_interval, _MAX_SEARCH_INTERVAL)
            return None
        self._search_interval = _MIN_SEARCH_INTERVAL
        self._recent_margins.append(margins)
        if len(self._recent_margins) < _REQUIRED_MATCH_COUNT:
            return None
        left, top, right, bottom = (np.median(self._recent_margins, axis=0) * np.tile(box.size, 2)).tolist()
        return Box(box.x - left, box.y - top, left + box.width + right, top + box.height + bottom)

    def _measure_margins(
        self, observation: Observation, box: Box, truncated_sides: Sequence[bool]
    ) -> Float64Array | None:
        """Return how far the object extends beyond each side of `box`, in units of the box's size.

        Return None unless the object contains `box`, shares its untruncated sides, and matches the recent searches.
        """
        # In RGB, a person's outline is too inaccurate to give a range.
        thermal_images = [image for image in observation.images if image.camera == "thermal"]
        try:
            full_box = detect_box_at_point(replace(observation, images=thermal_images), tuple(box.centre.tolist()))
        except InputError:
            return None
        left_top = np.array([box.x - full_box.x, box.y - full_box.y])
        margins = np.concatenate([left_top, full_box.size - box.size - left_top]) / np.tile(box.size, 2)
        tolerances = _EDGE_TOLERANCES * np.tile(full_box.size / box.size, 2)
        is_aligned = ((margins > -tolerances) & ((margins < tolerances) | np.array(truncated_sides))).all()
        is_consistent = all((np.abs(margins - recent) < tolerances).all() for recent in self._recent_margins)
        return margins if is_aligned and is_consistent else None
