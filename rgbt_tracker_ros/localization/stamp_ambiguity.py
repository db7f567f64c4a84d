"""Checks a sensor's ranges while it is unknown which of its messages was captured with a frame.

Early stamps and a slow link select different messages. A range is used only if both give about the same one, and their
difference is added to its bias.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ..core.clock import to_nanoseconds, to_seconds
from ..core.frame import Camera
from ..core.throttled_log import ThrottledLogger
from .depth_view import DepthView
from .lidar import TransformedScan
from .measurement import Range

_MIN_INTERVAL_NS = to_nanoseconds(0.12)
"""A message whose stamp is this close to the frame's is simultaneous with it, as when both share a driver or a link."""
_MAX_RADIAL_SPEED = 2.0
"""Metres per second. A larger change of range means that one message shows another surface, such as the background."""
_MIN_LOGGED_DIFFERENCE = 0.15
"""Metres."""

SensorData = TypeVar("SensorData", DepthView, TransformedScan)


class StampAmbiguity:
    """The other times at which the current frame of the `reference` camera may have been captured."""

    def __init__(self, reference: Camera, log: ThrottledLogger) -> None:
        self.offsets_ns: tuple[int, ...] = ()
        """Those times, relative to the frame's stamp. Empty if the stamp is known to be correct."""
        self._reference = reference
        self._log = log

    def find_alternatives(
        self, stamp_ns: int, max_age: float, find_data: Callable[[int, float], SensorData | None]
    ) -> list[SensorData]:
        """Return the sensor data that `offsets_ns` select for the frame of `stamp_ns`, unless it is simultaneous.

        `find_data(stamp_ns, max_age)` returns the latest data that is at most `max_age` seconds before `stamp_ns`.
        """
        alternatives = [
            find_data(stamp_ns + offset_ns, max_age + to_seconds(max(offset_ns, 0))) for offset_ns in self.offsets_ns
        ]
        return [
            data
            for data, offset_ns in zip(alternatives, self.offsets_ns, strict=True)
            if data and (data.stamp_ns - stamp_ns) * math.copysign(1, offset_ns) > _MIN_INTERVAL_NS
        ]

    def reconcile_ranges(self, candidates: list[Range], alternatives: list[list[Range]]) -> list[Range] | None:
        """Return `candidates` with a bias that covers the most likely of each of `alternatives`.

        Each of `alternatives` holds the candidates in one result of `find_alternatives`. Returns None if one of them
        does not show the same surface.
        """
        best_ranges = [ranges[0] for ranges in (candidates, *alternatives) if ranges]
        if not alternatives or not best_ranges:
            return candidates
        difference = math.inf
        if candidates and all(alternatives):
            difference = max(abs(best.distance - candidates[0].distance) for best in best_ranges)
        if difference > _MIN_LOGGED_DIFFERENCE:
            text = (
                f"the {best_ranges[0].source.name.lower()} sensor: its ranges are less certain or withheld while the "
                f"target moves, because the {self._reference} camera's stamps may be wrong, and it is unknown which "
                f"message belongs to an image. A turn of the camera will decide that. Or set {self._reference}.stamps "
                "to header for a slow link, or to arrival for early stamps"
            )
            self._log.warn_on_change((best_ranges[0].source, "ambiguous stamps"), text)
        if difference > _MAX_RADIAL_SPEED * to_seconds(max(map(abs, self.offsets_ns))):
            return None
        return [replace(candidate, bias=math.hypot(candidate.bias, difference)) for candidate in candidates]
