"""One target's recent boxes, against which late sensor messages are measured."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.geometry import Box
from ..core.stamped_buffer import StampedBuffer
from .box_rays import BoxRays
from .measurement import Range, RangeMeasurement
from .state import RangeSource

_MAX_BOX_COUNT = 512
_MAX_EXTRAPOLATION_NS = NANOSECONDS_PER_SECOND // 20
"""How much older than a target's first box a sensor message may be."""


@dataclass(eq=False)
class _SensorStatus:
    """One range sensor's status for one target."""

    searched_stamp_ns: int | None = None
    """The stamp of the last message that was searched for the target."""
    detection_time: float = -math.inf
    """The time, in seconds, of the last message that showed the target."""


class BoxHistory:
    """The boxes since the target was last unseen. `models` holds what each estimator has learnt about the target."""

    def __init__(self, models: dict[RangeSource, Any]) -> None:
        self.models = models
        self.time = -math.inf
        """The monotonic time of the newest box, in seconds."""
        self._boxes: StampedBuffer[BoxRays] = StampedBuffer(_MAX_BOX_COUNT)
        self._sensors: dict[RangeSource, _SensorStatus] = {}

    @property
    def newest(self) -> BoxRays:
        """The box of the frame that is being localized."""
        return self._boxes[-1]

    def add_box(self, time: float, stamp_ns: int, box_rays: BoxRays, duration: float) -> None:
        """Append `box_rays` for the frame of `time` (s) and `stamp_ns`, and keep the last `duration` seconds."""
        boxes = self._boxes
        # Interpolation needs one camera model and increasing stamps.
        if boxes and (boxes[-1].camera_model != box_rays.camera_model or boxes.get_stamp_ns(-1) > stamp_ns):
            boxes.reset()
        boxes.append(stamp_ns, box_rays)
        while len(boxes) > 1 and stamp_ns - boxes.get_stamp_ns(1) > duration * NANOSECONDS_PER_SECOND:
            del boxes[0]
        self.time = time

    def clear_boxes(self) -> None:
        """Remove all boxes, so that none is interpolated across a frame on which the target was unseen."""
        self._boxes.reset()

    def search_message(
        self,
        source: RangeSource,
        stamp_ns: int | None,
        max_age: float,
        find_ranges: Callable[[BoxRays], list[Range] | None],
    ) -> RangeMeasurement | None:
        """Call `find_ranges` once for the message of `source` at `stamp_ns`, with the target's box at that stamp.

        `stamp_ns` is None if there is no usable message. The result has no candidates if there is no new range, and
        is None if the sensor has not shown the target for `max_age` seconds. If `find_ranges` returns None, the
        sensor's ranges are contradictory, and the earlier ones expire at once.
        """
        sensor = self._sensors.setdefault(source, _SensorStatus())
        min_stamp_ns = self._boxes.get_stamp_ns(0) - _MAX_EXTRAPOLATION_NS
        if stamp_ns is not None and stamp_ns != sensor.searched_stamp_ns and stamp_ns >= min_stamp_ns:
            sensor.searched_stamp_ns = stamp_ns
            if candidates := find_ranges(self._interpolate_box(stamp_ns)):
                sensor.detection_time = self.time - (self._boxes.get_stamp_ns(-1) - stamp_ns) / NANOSECONDS_PER_SECOND
                return RangeMeasurement(candidates, stamp_ns)
            if candidates is None:
                sensor.detection_time = -math.inf
        return RangeMeasurement([]) if self.time - sensor.detection_time <= max_age else None

    def _interpolate_box(self, stamp_ns: int) -> BoxRays:
        if stamp_ns >= self._boxes.get_stamp_ns(-1):
            return self.newest
        offsets_ns = [self._boxes.get_stamp_ns(index) - stamp_ns for index in range(len(self._boxes))]
        boxes = np.array([tuple(box_rays.box) for box_rays in self._boxes])
        return replace(self.newest, box=Box(*(float(np.interp(0, offsets_ns, column)) for column in boxes.T)))
