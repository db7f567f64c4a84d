"""A constant-velocity Kalman filter on position and velocity, updated with bearings and with ranges.

    x = [p; v]      p ← p + v dt      Q = [dt³/3  dt²/2; dt²/2  dt] ⊗ q

A bearing says where p lies across the ray, and a range where it lies along it, so the covariance takes the ray's shape.
"""

from __future__ import annotations

import numpy as np

from ..core.geometry import Float64Array

INITIAL_VELOCITY_STD = 1.0
"""The standard deviation, in metres per second, of each component of a new target's velocity."""
_MANEUVER_GATE = 16.0
"""The squared Mahalanobis distance beyond which a bearing shows a manoeuvre that the model did not allow for."""


class PositionFilter:
    """The state `mean`, in metres and metres per second, and its 6×6 `covariance` at `time`, in seconds.

    All vectors that it is given must be in one frame. The velocity starts at zero.
    """

    def __init__(
        self,
        time: float,
        position: Float64Array,
        position_covariance: Float64Array,
        velocity_covariance: Float64Array | None = None,
    ) -> None:
        self.time = time
        self.mean = np.concatenate([position, np.zeros(3)])
        self.covariance = np.eye(6) * INITIAL_VELOCITY_STD**2
        self.covariance[:3, :3] = position_covariance
        if velocity_covariance is not None:
            self.covariance[3:, 3:] = velocity_covariance

    def compute_prediction(
        self, time: float, process_noise: Float64Array, position_scale: float = 1.0
    ) -> tuple[Float64Array, Float64Array]:
        """Return the mean and covariance at `time`. `process_noise` is q, the acceleration's 3×3 spectral density.

        The position's standard deviation is multiplied by `position_scale` before the prediction adds to it.
        """
        dt = time - self.time
        scales = np.repeat([position_scale, 1.0], 3)
        covariance = self.covariance * np.outer(scales, scales)
        if dt <= 0:
            return self.mean, covariance
        transition = np.eye(6) + dt * np.eye(6, k=3)
        weights = np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        process_covariance = (weights[:, None, :, None] * process_noise[:, None]).reshape(6, 6)
        return transition @ self.mean, transition @ covariance @ transition.T + process_covariance

    def advance_to(self, time: float, process_noise: Float64Array) -> None:
        """Run the prediction step up to `time`, with `process_noise`. A `time` in the past changes nothing."""
        self.mean, self.covariance = self.compute_prediction(time, process_noise)
        self.time = max(time, self.time)

    def update_bearing(
        self, origin: Float64Array, ray: Float64Array, axes: Float64Array, bearing_std: Float64Array
    ) -> None:
        """Apply the measurement that the target is on the unit `ray` from `origin`.

        `axes` has two unit rows across the ray, and `bearing_std` the standard deviation along each, in radians.
        """
        offset = self.mean[:3] - origin
        distance = float(np.linalg.norm(offset))
        direction = offset / distance
        # The innovation is taken across the predicted ray. Across the measured one, each would shorten the range.
        across = axes - np.outer(axes @ direction, direction)
        innovation = distance * (across @ ray)
        jacobian = np.hstack([across, np.zeros((2, 3))])
        noise = np.diag((distance * bearing_std) ** 2)
        innovation_covariance = jacobian @ self.covariance @ jacobian.T + noise
        if innovation @ np.linalg.solve(innovation_covariance, innovation) > _MANEUVER_GATE:
            # The tracker has verified the box, so this is a manoeuvre and no outlier. Widen the state to follow it.
            correction = innovation @ across
            self.covariance = self.covariance + np.kron(np.diag([1.0, 25.0]), np.outer(correction, correction))
        self._apply_innovation(innovation, jacobian, noise)

    def predict_range(self, origin: Float64Array, age: float) -> tuple[float, float]:
        """Return the distance in metres from `origin` that the target had `age` seconds ago, and its variance."""
        distance, jacobian = self._linearize_range(origin, age)
        return distance, float(jacobian @ self.covariance @ jacobian)

    def update_range(self, origin: Float64Array, age: float, distance: float, range_std: float) -> None:
        """Apply the measurement that, `age` seconds ago, the target was `distance` ± `range_std` m from `origin`."""
        expected, jacobian = self._linearize_range(origin, age)
        self._apply_innovation(np.array([distance - expected]), jacobian[None], np.array([[range_std**2]]))

    def _linearize_range(self, origin: Float64Array, age: float) -> tuple[float, Float64Array]:
        offset = self.mean[:3] - age * self.mean[3:] - origin
        distance = float(np.linalg.norm(offset))
        return distance, np.concatenate([offset, -age * offset]) / distance

    def _apply_innovation(self, innovation: Float64Array, jacobian: Float64Array, noise: Float64Array) -> None:
        cross_covariance = jacobian @ self.covariance
        gain = np.linalg.solve(cross_covariance @ jacobian.T + noise, cross_covariance).T
        residual_factor = np.eye(6) - gain @ jacobian
        self.mean = self.mean + gain @ innovation
        # Joseph's form, which stays positive definite under rounding.
        self.covariance = residual_factor @ self.covariance @ residual_factor.T + gain @ noise @ gain.T
