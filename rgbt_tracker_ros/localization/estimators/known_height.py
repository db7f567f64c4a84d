"""Range from the target's known height.

An upright target whose foot and head are at elevations e₁ and e₂ is height / (tan e₂ − tan e₁) away, horizontally.
At close range, the image truncates the foot or the head. So the target's width, and the heights of its foot and head
relative to the camera, are learnt from untruncated boxes. Those that a truncated box still shows give its range.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...core.geometry import Float64Array
from ..box_history import BoxHistory
from ..box_rays import CENTER, EDGE_STD_PIXELS, MAX_ELEVATION_SINE, BoxRays
from ..camera_pose import CameraPose
from ..measurement import RangeMeasurement, create_box_measurement
from ..state import RangeSource
from .base import RangeEstimator

_TIME_CONSTANT = 1.5
"""The time constant, in seconds, of what is learnt from untruncated boxes."""
_WIDTH_ERROR = 0.15
"""The standard deviation of a target's width, as a fraction of the learnt one. People turn, and swing their arms."""
_END_ERROR = 0.04
"""The standard deviation of where a truncated box has the foot or the head, as a fraction of the target's height."""
_PITCH_ERROR = 0.01
"""The standard deviation, in radians, of the camera's pitch against the ground that the target stands on."""
_LATERAL_TRUNCATION_ERROR = 0.08
"""The standard deviation of the height of a box with a truncated lateral side, as a fraction of it."""
_FOOT, _HEAD, _WIDTH = range(3)


class _LevelBox:
    """A box as seen by a level camera at the same position."""

    def __init__(self, box_rays: BoxRays, up: Float64Array) -> None:
        foot, head, lateral_sides = box_rays.find_upright_sides(up)
        rays = box_rays.visible_rays
        sines = (rays @ up).clip(-MAX_ELEVATION_SINE, MAX_ELEVATION_SINE)
        slopes = sines / np.sqrt(1 - sines**2)
        level_rays = rays - np.outer(sines, up)
        self.headings = level_rays / np.linalg.norm(level_rays, axis=1, keepdims=True).clip(1e-9)
        """Level unit vectors towards the rows of `BoxRays.rays`."""
        self.center_slope = float(slopes[CENTER])
        left, right = self.headings[list(lateral_sides)]
        width = 2 * np.linalg.norm(left - right) / max(float(np.linalg.norm(left + right)), 1e-9)
        self.extents = np.array([slopes[foot], slopes[head], width])
        """The foot's and the head's height above the camera, and the width, per metre of horizontal distance."""
        self.height = float(slopes[head] - slopes[foot])
        self.is_valid = bool(np.abs(rays @ up).max() <= MAX_ELEVATION_SINE and self.height > 0)
        """False if the box is seen too steeply, or is outside the camera model's field of view."""
        self.visible_lateral_sides = [side for side in lateral_sides if side not in box_rays.truncated_sides]
        self.is_visible = np.array(
            [
                foot not in box_rays.truncated_sides,
                head not in box_rays.truncated_sides,
                len(self.visible_lateral_sides) == 2,
            ]
        )
        """Which of `extents` are not truncated."""
        self.height_pixels = box_rays.get_length_from(foot)


@dataclass(eq=False)
class _Proportions:
    """Running statistics of `_LevelBox.extents`, in units of the target's height."""

    time: float
    mean: Float64Array
    variance: Float64Array
    distance: float
    """The horizontal distance at which they were learnt, in the same units."""

    def add_sample(self, time: float, level_box: _LevelBox) -> None:
        rate = 1 - math.exp(-min(max(time - self.time, 0), _TIME_CONSTANT / 4) / _TIME_CONSTANT)
        change = level_box.extents / level_box.height - self.mean
        self.time = time
        self.mean = self.mean + rate * change
        self.variance = (1 - rate) * (self.variance + rate * change**2)
        self.distance += rate * (1 / level_box.height - self.distance)


class KnownHeightEstimator(RangeEstimator):
    """Uses `range.target_height`, for an upright target that fills its box."""

    source = RangeSource.KNOWN_HEIGHT
    uses_box = True

    @property
    def is_available(self) -> bool:
        return bool(self.inputs.settings.range.target_height)

    def update_model(self, history: BoxHistory, box_rays: BoxRays, pose: CameraPose, time: float) -> None:
        if not box_rays.is_fully_visible:
            return
        level_box = _LevelBox(box_rays, pose.up)
        if not level_box.is_valid:
            return
        if model := history.models.get(self.source):
            model.add_sample(time, level_box)
        else:
            proportions = level_box.extents / level_box.height
            history.models[self.source] = _Proportions(time, proportions, np.zeros(3), 1 / level_box.height)

    def measure_from_box(self, history: BoxHistory, box_rays: BoxRays, pose: CameraPose) -> RangeMeasurement | None:
        settings = self.inputs.settings.range
        level_box = _LevelBox(box_rays, pose.up)
        if not level_box.is_valid:
            return None
        noise = math.hypot(box_rays.size_noise, 2 * EDGE_STD_PIXELS / level_box.height_pixels)
        bias = math.hypot(box_rays.error.size, settings.height_error, EDGE_STD_PIXELS / level_box.height_pixels)
        if box_rays.is_fully_visible:
            distance = settings.target_height / level_box.height * math.hypot(1, level_box.center_slope)
            return create_box_measurement(self.source, distance, noise, bias)
        model = history.models.get(self.source)
        if model is None or (estimate := _estimate_truncated_distance(level_box, model)) is None:
            return None
        horizontal_distance, error = estimate
        center = _estimate_truncated_center(level_box, model, horizontal_distance, pose.up)
        length = float(np.linalg.norm(center))
        return create_box_measurement(
            self.source, settings.target_height * length, noise, math.hypot(bias, error), center / length
        )


def _estimate_truncated_distance(level_box: _LevelBox, model: _Proportions) -> tuple[float, float] | None:
    """Return the horizontal distance in target heights, and its standard deviation as a fraction of it."""
    if level_box.is_visible[_FOOT] and level_box.is_visible[_HEAD]:
        return (1 / level_box.height, _LATERAL_TRUNCATION_ERROR) if level_box.visible_lateral_sides else None
    # An end that is level with the camera says nothing of the distance, and has a large relative error here.
    end_error = math.hypot(_END_ERROR, _PITCH_ERROR * model.distance)
    variances = model.variance + np.array([end_error, end_error, _WIDTH_ERROR * model.mean[_WIDTH]]) ** 2
    is_usable = level_box.is_visible & (level_box.extents * model.mean > 0) & (model.mean**2 > 4 * variances)
    if not is_usable.any():
        return None
    logarithms = np.log(model.mean[is_usable] / level_box.extents[is_usable])
    weights = model.mean[is_usable] ** 2 / variances[is_usable]
    mean = float(np.average(logarithms, weights=weights))
    # Where the cues disagree by more than their errors allow, the error is widened to match.
    chi_squared = float(weights @ (logarithms - mean) ** 2)
    return math.exp(mean), math.sqrt(max(1, chi_squared) / weights.sum())


def _estimate_truncated_center(
    level_box: _LevelBox, model: _Proportions, horizontal_distance: float, up: Float64Array
) -> Float64Array:
    """Return the vector from the camera to the whole target's centre, in the optical frame and in target heights."""
    if level_box.is_visible[_HEAD]:
        center_height = horizontal_distance * level_box.extents[_HEAD] - 0.5
    elif level_box.is_visible[_FOOT]:
        center_height = horizontal_distance * level_box.extents[_FOOT] + 0.5
    else:
        center_height = model.mean[_FOOT] + 0.5
    heading = level_box.headings[CENTER]
    if len(level_box.visible_lateral_sides) == 1:
        side_heading = level_box.headings[level_box.visible_lateral_sides[0]]
        inward = heading - (heading @ side_heading) * side_heading
        heading = (
            side_heading
            + inward / max(float(np.linalg.norm(inward)), 1e-9) * model.mean[_WIDTH] / 2 / horizontal_distance
        )
        heading = heading / np.linalg.norm(heading)
    return np.asarray(horizontal_distance * heading + center_height * up)
