"""Range from a 2D lidar.

The box is a wedge in the scan's plane, with its apex below or above the camera. Each free-standing object inside it is
a candidate. The size of the box then distinguishes the target from what passes in front of it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.geometry import Float64Array
from ..box_history import BoxHistory
from ..box_rays import CENTER, MAX_ELEVATION_SINE, BoxRays
from ..lidar import TransformedScan, wrap_angle
from ..measurement import Range, RangeMeasurement, sort_by_likelihood
from ..scan_segmentation import find_objects
from ..state import RangeSource
from .base import RangeEstimator

_END_MARGIN = 0.15
"""How far below the foot or above the head a return may be, as a fraction of the box's height."""
_DISTANCE_NOISE = 0.06
"""The standard deviation, in metres, of an object's distance from scan to scan. Legs swing."""
_MAX_SIZE_LOG_RATIO = math.log(1.2)
"""How far a candidate's distance may be from the one that the learnt size of the target predicts."""
_MAX_HEIGHT_LOG_RATIO = math.log(1.5)
"""The same for `range.target_height`, which may be set roughly."""
_MAX_DISTANCE_STEP = 0.35
"""Metres from the last distance within which a candidate is kept, whatever the size of the box."""
_SIZE_SMOOTHING = 0.3
"""The weight of a new measurement in the learnt size."""
_SIZE_TIMEOUT = 2.0
"""Seconds without a fitting candidate after which the learnt size is dropped: it may have been another object's."""


class _Wedge:
    """A box in the frame of a scan. Distances are from the camera, and parallel to the scan's plane."""

    def __init__(self, box_rays: BoxRays, camera_pose: Float64Array) -> None:
        self.camera_position = camera_pose[:3, 3]
        rays = box_rays.visible_rays @ camera_pose[:3, :3].T
        center_ray = camera_pose[:3, :3] @ box_rays.rays[CENTER]
        azimuths = np.arctan2(rays[:, 1], rays[:, 0])
        slopes = rays[:, 2] / np.hypot(rays[:, 0], rays[:, 1]).clip(1e-9)
        # These are named along the lidar's z axis, so they are swapped if it is upside down. That changes nothing.
        foot, head, lateral_sides = box_rays.find_upright_sides(camera_pose[2, :3])
        self.azimuth = float(azimuths[CENTER])
        self.half_width = float(np.abs(wrap_angle(azimuths[list(lateral_sides)] - self.azimuth)).mean())
        height = slopes[head] - slopes[foot]
        self.min_slope = -math.inf if foot in box_rays.truncated_sides else slopes[foot] - _END_MARGIN * height
        self.max_slope = math.inf if head in box_rays.truncated_sides else slopes[head] + _END_MARGIN * height
        has_full_height = not box_rays.truncated_sides & {foot, head}
        has_full_width = not box_rays.truncated_sides & set(lateral_sides)
        self.size = np.where([has_full_height, has_full_width], [height, 2 * math.tan(self.half_width)], np.nan)
        """The target's height and width per metre of distance, or NaN if truncated."""
        self.is_valid = bool(abs(center_ray[2]) <= MAX_ELEVATION_SINE and self.half_width > 0 and height > 0)
        horizontal_norm = max(math.hypot(center_ray[0], center_ray[1]), 1e-9)
        self._heading = center_ray[:2] / horizontal_norm
        self._center_slope = center_ray[2] / horizontal_norm
        self._foot_slope = math.nan if foot in box_rays.truncated_sides else slopes[foot]
        self._head_slope = math.nan if head in box_rays.truncated_sides else slopes[head]

    def compute_center(self, distance: float, height: float, last_center_height: float) -> Float64Array:
        """Return the vector from the camera to the centre of a target at `distance`, in the scan's frame (m).

        If one end is truncated, the centre is half the target's `height` from the other. If both are, it stays
        `last_center_height` above the camera. Where those are NaN, it is on the ray through the box's centre.
        """
        center_heights = [distance * self._center_slope]
        if math.isnan(self.size[0]):
            from_head = distance * self._head_slope - height / 2
            from_foot = distance * self._foot_slope + height / 2
            center_heights = [from_head, from_foot, last_center_height if height > 0 else math.nan, *center_heights]
        return np.append(distance * self._heading, next(value for value in center_heights if not math.isnan(value)))


@dataclass(frozen=True, eq=False)
class _LastMatch:
    """The candidate that was last matched to a target."""

    time: float
    distance: float
    size: Float64Array
    """The target's smoothed height and width in metres, or NaN for one that has not been seen untruncated."""
    center_height: float
    """Metres from the camera to the target's centre, along the lidar's z axis."""
    camera_pose: Float64Array
    """4×4, from the camera's optical frame to the lidar's."""


class ScanEstimator(RangeEstimator):
    """Measures the range of each free-standing object that the newest scan shows in the direction of the box."""

    source = RangeSource.SCAN

    @property
    def is_available(self) -> bool:
        return bool(self.inputs.lidar.buffer.messages)

    @property
    def max_age(self) -> float:
        return self.inputs.settings.range.scan.max_age

    def measure_with_sensor(self, stamp_ns: int, histories: list[BoxHistory]) -> list[RangeMeasurement | None]:
        camera_frame = self.inputs.rig.intrinsics[self.inputs.settings.reference_camera].frame_id
        find_scan = partial(self.inputs.lidar.find_scan, camera_frame=camera_frame)
        scan = find_scan(stamp_ns, self.max_age)
        alternatives = self.inputs.stamp_ambiguity.find_alternatives(stamp_ns, self.max_age, find_scan) if scan else []
        scan_stamp_ns = scan.stamp_ns if scan else None
        measurements = []
        for history in histories:
            find_ranges = partial(self._find_ranges, scan, alternatives, history)
            measurement = history.search_message(self.source, scan_stamp_ns, self.max_age, find_ranges)
            if measurement and history.newest.truncated_sides:
                direction = self._compute_direction(history.newest, history.models[self.source])
                measurement = replace(measurement, direction=direction)
            measurements.append(measurement)
        return measurements

    def _compute_direction(self, box_rays: BoxRays, last_match: _LastMatch) -> Float64Array | None:
        """Return the unit ray to the centre of a truncated target, in the optical frame."""
        wedge = _Wedge(box_rays, last_match.camera_pose)
        if not wedge.is_valid:
            return None
        center = self._compute_center(wedge, last_match.distance, last_match)
        return np.asarray(center @ last_match.camera_pose[:3, :3] / np.linalg.norm(center))

    def _compute_center(self, wedge: _Wedge, distance: float, last_match: _LastMatch | None) -> Float64Array:
        """Return `_Wedge.compute_center` for the height that scans have measured, or else `range.target_height`."""
        height = self.inputs.settings.range.target_height or math.nan
        if last_match and last_match.size[0] > 0:
            height = last_match.size[0]
        return wedge.compute_center(distance, height, last_match.center_height if last_match else math.nan)

    def _find_ranges(
        self, scan: TransformedScan | None, alternatives: list[TransformedScan], history: BoxHistory, box_rays: BoxRays
    ) -> list[Range] | None:
        if scan is None or not (wedge := _Wedge(box_rays, scan.camera_pose)).is_valid:
            return []
        last_match = history.models.get(self.source)
        if last_match and history.time - last_match.time > _SIZE_TIMEOUT:
            last_match = None
        find_candidates = partial(self._find_candidates, last_match=last_match, time=history.time)
        candidates = self.inputs.stamp_ambiguity.reconcile_ranges(
            find_candidates(scan, wedge),
            [find_candidates(alternative, _Wedge(box_rays, alternative.camera_pose)) for alternative in alternatives],
        )
        if candidates is None:
            return None
        if candidates:
            distance = candidates[0].distance
            size = distance * wedge.size
            if last_match:
                smoothed = last_match.size + _SIZE_SMOOTHING * np.nan_to_num(size - last_match.size)
                size = np.where(np.isnan(last_match.size), size, smoothed)
            center_height = float(self._compute_center(wedge, distance, last_match)[2])
            history.models[self.source] = _LastMatch(history.time, distance, size, center_height, scan.camera_pose)
        return [self._convert_to_range(candidate, wedge, last_match) for candidate in candidates]

    def _find_candidates(
        self, scan: TransformedScan, wedge: _Wedge, last_match: _LastMatch | None, time: float
    ) -> list[Range]:
        """Return the objects of `scan` that fit `wedge`, the best first, with distances parallel to its plane."""
        if not wedge.is_valid:
            return []
        candidates = [
            Range(self.source, distance, _DISTANCE_NOISE, self.inputs.settings.range.scan.error, coverage)
            for distance, coverage in find_objects(scan, wedge.azimuth, wedge.half_width)
            if wedge.min_slope <= -wedge.camera_position[2] / distance <= wedge.max_slope
        ]
        return self._gate_candidates(sort_by_likelihood(candidates), wedge, last_match, time)

    def _convert_to_range(self, candidate: Range, wedge: _Wedge, last_match: _LastMatch | None) -> Range:
        """Convert a distance in the scan's plane to the range of the target's centre."""
        scale = float(np.linalg.norm(self._compute_center(wedge, candidate.distance, last_match))) / candidate.distance
        return replace(
            candidate, distance=scale * candidate.distance, noise=scale * candidate.noise, bias=scale * candidate.bias
        )

    def _gate_candidates(
        self, candidates: list[Range], wedge: _Wedge, last_match: _LastMatch | None, time: float
    ) -> list[Range]:
        """Return the candidates that are about as far as the size of the box implies, the best fit first."""
        height_distance = self.inputs.settings.range.target_height / wedge.size[0]
        if height_distance > 0:
            height_error = partial(_compute_log_ratio, height_distance)
            candidates = [candidate for candidate in candidates if height_error(candidate) < _MAX_HEIGHT_LOG_RATIO]
            if last_match is None:
                return sorted(candidates, key=height_error)
        if last_match is None:
            return candidates
        expected = next((distance for distance in last_match.size / wedge.size if distance > 0), last_match.distance)
        size_error = partial(_compute_log_ratio, expected)
        max_step = _MAX_DISTANCE_STEP if time - last_match.time <= self.max_age else 0
        gated = [
            candidate
            for candidate in candidates
            if size_error(candidate) < _MAX_SIZE_LOG_RATIO or abs(candidate.distance - last_match.distance) < max_step
        ]
        return sorted(gated, key=size_error)


def _compute_log_ratio(expected_distance: float, candidate: Range) -> float:
    return abs(math.log(candidate.distance / expected_distance))
