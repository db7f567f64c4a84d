"""One target's position filter, with range gating, restarts and the published covariance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..core.geometry import Float64Array
from .box_rays import CENTER, EDGE_STD_PIXELS, BoxRays
from .measurement import Range, RangeMeasurement
from .position_filter import INITIAL_VELOCITY_STD, PositionFilter
from .state import State3D

_CENTER_STD = 0.04
"""The standard deviation of a box's centre from frame to frame, as a fraction of the box's mean side."""
_TRUNCATED_CENTER_BIAS = 0.15
"""How far the centre of a truncated box may be from the target's, as a fraction of the box's side."""
_INITIAL_BOX_VELOCITY_STD = 0.45
"""Replaces `INITIAL_VELOCITY_STD` in a fixed frame, along the axes on which only the box shows motion. A box converges
on its target over the first frames, and a wider prior would interpret that as velocity."""
_POSITION_ERROR_SCALE = 0.32
"""Scales the filter's position error to the true one. The measurement noises are set wide to keep a box's drift out of
the velocity, and that drift is published as a bias instead."""
_RANGE_GATE = 4.0
"""Standard deviations beyond which a range is taken to be that of something else."""
_CONFIRMATION_TIMEOUT = 0.5
"""Seconds without a range that confirms the track, after which the filter restarts from the most likely range."""
_OCCLUSION_COVERAGE_LOSS = 0.1
"""The fraction of the box that a surface must have lost, for a nearer one to count as having come in front of it."""
_MEASUREMENT_TIMEOUT = 2.0
"""Seconds without any range, after which the filter restarts."""
_CAMERA_ANGULAR_ACCELERATION_STD = 0.5
"""Radians per second by which a camera's rate of turn changes in a second, where TF does not account for it."""


class MotionModel(NamedTuple):
    """What determines the process noise."""

    agility: float
    """`filter.agility`."""
    is_world_fixed: bool
    """Whether the filter's frame is fixed in the world, and is not the camera's."""


class GatedPositionFilter:
    """Accepts the range that agrees with a `PositionFilter`, and restarts the filter when none does."""

    def __init__(self) -> None:
        self._has_range = False
        """Whether any estimator had a measurement for the last box."""
        self._filter: PositionFilter | None = None
        self._range: Range | None = None
        """The last range that was accepted."""
        self._is_from_sensor = False
        self._measured_time = -math.inf
        self._confirmed_time = -math.inf
        self._max_coverage = 0.0
        """The largest fraction of the box that the followed surface has covered."""
        self._axes = np.eye(3)
        """Rows that point right of the last ray, below it and along it, in the filter's frame."""
        self._bearing_bias = np.zeros(2)

    def apply_measurement(
        self,
        time: float,
        model: MotionModel,
        pose: Float64Array,
        box_rays: BoxRays,
        measurement: RangeMeasurement,
        origin: Float64Array,
        age: float,
    ) -> None:
        """Advance to `time` (s) by `model`, and apply the bearing of `box_rays` and a range of `measurement`.

        `pose` is the camera's 4×4 pose in the filter's frame. The ranges were measured `age` seconds earlier, when the
        camera was at `origin`.
        """
        self._has_range = True
        ray = box_rays.rays[CENTER] if measurement.direction is None else measurement.direction
        self._axes = _compute_ray_axes(ray) @ pose[:3, :3].T
        edge_error = EDGE_STD_PIXELS / box_rays.camera_model.focal[0]
        center_bias = max(box_rays.error.centre, 0 if box_rays.is_fully_visible else _TRUNCATED_CENTER_BIAS)
        self._bearing_bias = np.hypot(center_bias * box_rays.angular_size, edge_error)
        bearing_noise = np.full(2, math.hypot(_CENTER_STD * math.sqrt(box_rays.angular_size.prod()), edge_error))
        self._update_bearing(time, model, pose[:3, 3], bearing_noise)
        if not measurement.candidates:
            return
        self._measured_time = time
        if not self._update_range(time, measurement, origin, age):
            self._restart_filter(time, model, pose[:3, 3], measurement, bearing_noise, age)

    def record_missing_range(self) -> None:
        """Withhold the state until the next measurement."""
        self._has_range = False

    def predict_state(self, time: float, model: MotionModel, frame_id: str, origin: Float64Array) -> State3D | None:
        """Return the state in `frame_id` that `model` predicts for `time` (s), with its range from `origin`."""
        if not self._has_range or self._filter is None or self._range is None:
            return None
        mean, covariance = self._filter.compute_prediction(
            time, self._compute_process_noise(model), _POSITION_ERROR_SCALE
        )
        distance = float(np.linalg.norm(mean[:3] - origin))
        # Biases do not average out over frames, so they are added outside the filter.
        bias = self._compute_covariance(np.array([*(distance * self._bearing_bias), self._range.bias]))
        position_covariance = _symmetrize_matrix(covariance[:3, :3] + bias)
        velocity_covariance = _symmetrize_matrix(covariance[3:, 3:])
        source = self._range.source
        return State3D(frame_id, source, distance, mean[:3], position_covariance, mean[3:], velocity_covariance)

    def _update_bearing(self, time: float, model: MotionModel, origin: Float64Array, noise: Float64Array) -> None:
        if time - self._measured_time > _MEASUREMENT_TIMEOUT:
            self._filter = None
        if self._filter is None:
            return
        self._filter.advance_to(time, self._compute_process_noise(model))
        if (self._filter.mean[:3] - origin) @ self._axes[2] > 0:
            self._filter.update_bearing(origin, self._axes[2], self._axes[:2], noise)
        else:
            self._filter = None  # The prediction is behind the camera.

    def _update_range(self, time: float, measurement: RangeMeasurement, origin: Float64Array, age: float) -> bool:
        """Apply the first candidate inside the gate. Return False if the filter should restart instead."""
        is_from_sensor = measurement.sensor_stamp_ns is not None
        if self._filter is None or self._range is None or (is_from_sensor and not self._is_from_sensor):
            return False
        expected, variance = self._filter.predict_range(origin, age)
        for candidate in measurement.candidates:
            if not abs(candidate.distance - expected) < _RANGE_GATE * math.sqrt(
                variance + candidate.noise**2 + candidate.bias**2
            ):
                continue
            if candidate.source is not self._range.source:
                # The step between two sources' biases must move the position, and not be taken for speed.
                self._filter.covariance[:3, :3] += self._compute_covariance(np.array([0, 0, candidate.bias]))
            self._filter.update_range(origin, age, candidate.distance, candidate.noise)
            self._range = candidate
            self._is_from_sensor = is_from_sensor
            self._max_coverage = max(self._max_coverage, candidate.coverage)
            # A track can drift onto the background through holes in the target. So a surface other than the first
            # confirms the track only if something has come in front of it.
            is_occluded = candidate.coverage < self._max_coverage - _OCCLUSION_COVERAGE_LOSS
            if candidate is measurement.candidates[0] or (
                is_occluded and candidate.is_dominant(measurement.candidates)
            ):
                self._confirmed_time = time
            break
        return time - self._confirmed_time < _CONFIRMATION_TIMEOUT

    def _restart_filter(
        self,
        time: float,
        model: MotionModel,
        origin: Float64Array,
        measurement: RangeMeasurement,
        bearing_noise: Float64Array,
        age: float,
    ) -> None:
        self._range = measurement.candidates[0]
        self._is_from_sensor = measurement.sensor_stamp_ns is not None
        self._confirmed_time = time
        self._max_coverage = self._range.coverage
        distance = self._range.distance
        stds = np.array([*(distance * bearing_noise), math.hypot(self._range.noise, INITIAL_VELOCITY_STD * age)])
        velocity_stds = np.full(3, _INITIAL_BOX_VELOCITY_STD if model.is_world_fixed else INITIAL_VELOCITY_STD)
        if self._is_from_sensor:
            velocity_stds[2] = INITIAL_VELOCITY_STD
        position = origin + distance * self._axes[2]
        self._filter = PositionFilter(
            time, position, self._compute_covariance(stds), self._compute_covariance(velocity_stds)
        )

    def _compute_covariance(self, stds: Float64Array) -> Float64Array:
        """Return the covariance for `stds` to the right of the ray, below it and along it."""
        return (self._axes.T * stds**2) @ self._axes

    def _compute_process_noise(self, model: MotionModel) -> Float64Array:
        if model.is_world_fixed:
            # Most targets keep to the ground. `PositionFilter.update_bearing` catches those that do not.
            return model.agility**2 * np.diag([1, 1, 0.1])
        turning = _CAMERA_ANGULAR_ACCELERATION_STD * (self._range.distance if self._range else 0)
        return 2 * model.agility**2 * np.eye(3) + turning**2 * self._axes[:2].T @ self._axes[:2]


def _compute_ray_axes(ray: Float64Array) -> Float64Array:
    """Return rows that point right of `ray`, below it and along it, by the smallest rotation of the optical frame."""
    x, y, z = ray.tolist()
    scale = 1 / (1 + z)
    return np.array([[1 - scale * x * x, -scale * x * y, -x], [-scale * x * y, 1 - scale * y * y, -y], [x, y, z]])


def _symmetrize_matrix(matrix: Float64Array) -> Float64Array:
    return (matrix + matrix.T) / 2
