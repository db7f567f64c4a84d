"""Range from a depth camera."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

from ..box_history import BoxHistory
from ..box_rays import CENTER, BoxRays
from ..depth_view import DepthView
from ..measurement import Range, RangeMeasurement, sort_by_likelihood
from ..state import RangeSource
from .base import RangeEstimator

_RELATIVE_NOISE = 0.01
"""The standard deviation of a surface's depth from image to image, as a fraction of it."""
_SURFACE_NOISE = 0.02
"""The standard deviation, in metres, of which part of the target's surface is measured."""
_MIN_TOTAL_COVERAGE = 0.6
"""The fraction of the box's central region that surfaces must cover, for the target to be surely among them."""
_MAX_DISTANCE_RATIO = 1.5
"""Otherwise, a surface may be at most this many times as far as `range.target_height` puts the target."""


class DepthEstimator(RangeEstimator):
    """Measures the range of each surface that the newest depth image shows in the centre of the box."""

    source = RangeSource.DEPTH

    @property
    def is_available(self) -> bool:
        return bool(self.inputs.depth_camera.buffer.messages)

    @property
    def max_age(self) -> float:
        return self.inputs.settings.depth.max_age

    def measure_with_sensor(self, stamp_ns: int, histories: list[BoxHistory]) -> list[RangeMeasurement | None]:
        view = self.inputs.depth_camera.find_view(stamp_ns, self.max_age)
        depth_stamp_ns = view.stamp_ns if view else None
        # The alternatives are decoded only if `view` is new to a target, and then once for all targets.
        find_alternatives = cache(
            partial(
                self.inputs.stamp_ambiguity.find_alternatives,
                stamp_ns,
                self.max_age,
                self.inputs.depth_camera.find_view,
            )
        )
        find_ranges = partial(self._find_reconciled_ranges, view, find_alternatives)
        return [history.search_message(self.source, depth_stamp_ns, self.max_age, find_ranges) for history in histories]

    def _find_reconciled_ranges(
        self, view: DepthView | None, find_alternatives: Callable[[], list[DepthView]], box_rays: BoxRays
    ) -> list[Range] | None:
        return self.inputs.stamp_ambiguity.reconcile_ranges(
            self._find_ranges(view, box_rays),
            [self._find_ranges(alternative, box_rays) for alternative in find_alternatives()],
        )

    def _find_ranges(self, view: DepthView | None, box_rays: BoxRays) -> list[Range]:
        settings = self.inputs.settings
        depth_per_meter = float(box_rays.rays[CENTER, 2])
        if view is None or not depth_per_meter > 0:
            return []
        candidates = []
        for surface in self.inputs.depth_camera.find_surfaces(view, box_rays.box):
            distance = surface.depth / depth_per_meter
            noise = math.hypot(_RELATIVE_NOISE * distance, _SURFACE_NOISE)
            candidates.append(Range(self.source, distance, noise, settings.depth.error * distance, surface.coverage))
        if settings.range.target_height and sum(candidate.coverage for candidate in candidates) < _MIN_TOTAL_COVERAGE:
            # The target may be the hole, as dark cloth or glass is, and what was measured the background beside it.
            height_distance = settings.range.target_height / box_rays.angular_size[1] / depth_per_meter
            candidates = [
                candidate for candidate in candidates if candidate.distance < _MAX_DISTANCE_RATIO * height_distance
            ]
        return sort_by_likelihood(candidates)
