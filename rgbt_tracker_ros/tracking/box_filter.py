"""The Kalman filter of one object's box, in pixels of the reference camera.

    centre and velocity    p ← p + v·dt + camera shift     Q = dt·diag(POSITION_NOISE², velocity_noise²)
    width and height       log s ← log s + growth·dt               measured by `BoxRefiner`

Noises are in sizes, the geometric mean of the box's sides, so the gains do not depend on the object's distance.
"""

from __future__ import annotations

import math
from collections import deque
from typing import TypeVar

import numpy as np

from ..core.geometry import Box, Float64Array

POSITION_NOISE = 0.5
"""Sizes by which the centre departs from a straight line in a second."""
VELOCITY_NOISE = 1.3
"""Sizes per second by which the velocity changes in a second."""
INITIAL_SPEED_STD = 3.0
"""Of a new object's velocity, in sizes per second."""
MAX_VELOCITY_INNOVATION = 0.5
"""Sizes. A larger jump is a jolt or a re-detection, and says no more about the velocity than this one."""
COASTING_TIME_CONSTANT = 2.0
"""Seconds over which the velocity of an unmeasured object decays."""
GROWTH_TIME_CONSTANT = 0.3
"""Seconds over which the rate of growth is averaged. Without that rate, the box would lag behind an approach."""
GROWTH_NOISE = 0.15
MAX_GROWTH = 1.5
"""Changes of log size in a second: the rate that is treated as noise, and the most that is predicted."""
PAN_TIME_CONSTANT = 0.15
"""Seconds over which the camera's motion is averaged."""

Value = TypeVar("Value", float, Float64Array)


def shrink_noise(value: Value, noise: Value | float) -> Value:
    """Return about 0 for a `value` well within `noise`, and `value` itself for one well beyond it."""
    return value**3 / (value**2 + noise**2 + 1e-12)


class BoxFilter:
    """Predicts a box from frame to frame, and fuses measurements of it. Stamps are in seconds."""

    def __init__(self, stamp: float, box: Box) -> None:
        self.stamp = stamp
        self.measurement_stamp = stamp
        self.centre = box.centre
        self.size = box.size
        self.mean_innovation = 0.1
        """The recent distance between prediction and measurement, in sizes."""
        self.velocity_noise = VELOCITY_NOISE
        self._velocity = np.zeros(2)
        self._pan = np.zeros(2)
        self._growth = 0.0
        # Both axes share the variance of position, its covariance with velocity, and the variance of velocity.
        self._covariance = (0.0, 0.0, INITIAL_SPEED_STD**2)
        self._history = deque([(stamp, self.centre)], maxlen=256)

    @property
    def box(self) -> Box:
        """The present estimate."""
        return Box.from_center(self.centre, self.size)

    @property
    def velocity(self) -> Float64Array:
        """Pixels per second in the image, camera motion included."""
        return self._velocity + self._pan

    @property
    def growth(self) -> float:
        """The expected change of the log size in a second."""
        return shrink_noise(self._growth, GROWTH_NOISE)

    @property
    def extent(self) -> float:
        """One size, in pixels."""
        return math.sqrt(self.size[0] * self.size[1])

    @property
    def position_std(self) -> float:
        """The standard deviation of the centre, in sizes."""
        return math.sqrt(self._covariance[0])

    @property
    def unmeasured_time(self) -> float:
        """Seconds since the last measurement."""
        return self.stamp - self.measurement_stamp

    def predict_box(self, stamp: float, shift: Float64Array | None) -> None:
        """Advance to `stamp`. The camera has moved the image by `shift` pixels, or as before if None."""
        step = stamp - self.stamp
        if step <= 0:
            return
        if self.unmeasured_time:
            self._velocity = self._velocity * math.exp(-step / COASTING_TIME_CONSTANT)
            self._growth = 0.0
        self.stamp = stamp
        decay = math.exp(-step / PAN_TIME_CONSTANT)
        if shift is None:
            self._pan = self._pan * decay
            shift = self._pan * step
        else:
            self._pan = decay * self._pan + (1 - decay) / step * shift
        step = min(step, COASTING_TIME_CONSTANT)
        self.centre = self.centre + shift + self._velocity * step
        self.size = self.size * math.exp(self.growth * step)
        position, cross, velocity = self._covariance
        position += step * (2 * cross + step * velocity + POSITION_NOISE**2)
        self._covariance = position, cross + step * velocity, velocity + step * self.velocity_noise**2
        self._history.append((stamp, self.centre))

    def compute_distance(self, box: Box) -> float:
        """Return the distance from the predicted centre to that of `box`, in sizes."""
        x, y = self.centre.tolist()
        return math.hypot(box.x + box.width / 2 - x, box.y + box.height / 2 - y) / self.extent

    def correct_centre(self, box: Box, centre_std: float) -> None:
        """Fuse the centre of `box`, which has an error of `centre_std` sizes."""
        innovation = box.centre - self.centre
        distance = self.compute_distance(box)
        position, cross, velocity = self._covariance
        total = position + centre_std**2
        jump_factor = min(1.0, MAX_VELOCITY_INNOVATION / max(distance, 1e-9))
        self._velocity = self._velocity + cross / total * jump_factor * innovation
        self._covariance = position * centre_std**2 / total, cross * centre_std**2 / total, velocity - cross**2 / total
        self.mean_innovation += 0.2 * (min(distance, 2.0) - self.mean_innovation)
        correction = innovation * (position / total if jump_factor == 1 else 1.0)
        for index in reversed(range(len(self._history) - 1)):
            stamp, centre = self._history[index]
            if stamp <= self.measurement_stamp:
                break
            self._history[index] = (
                stamp,
                centre + correction * ((stamp - self.measurement_stamp) / self.unmeasured_time),
            )
        self.measurement_stamp = self.stamp
        self.move_centre(self.centre + correction)

    def record_growth(self, factor: float, step: float, trust: float) -> None:
        """Record a measured size of `factor` times the predicted one, after `step` seconds. `trust` is from 0 to 1."""
        rate = self.growth + math.log(factor) / max(step, 0.01)
        self._growth -= math.expm1(-step / GROWTH_TIME_CONSTANT) * (trust * rate - self._growth)
        self._growth = min(max(self._growth, -MAX_GROWTH), MAX_GROWTH)

    def move_centre(self, centre: Float64Array) -> None:
        """Set the present `centre`, and leave the velocity as it is."""
        self.centre = centre
        self._history[-1] = (self.stamp, centre)

    def confine_box(self, bounds: Box) -> None:
        """Stop the prediction just outside `bounds`, where an object that has left is likeliest to return."""
        x, y = self.centre.tolist()
        half_width, half_height = (self.size / 2).tolist()
        x = min(max(x, bounds.x - half_width), bounds.x + bounds.width + half_width)
        y = min(max(y, bounds.y - half_height), bounds.y + bounds.height + half_height)
        self.move_centre(np.array([x, y]))

    def remap_pixels(self, scale: Float64Array, shift: Float64Array) -> None:
        """Change to other pixels: new = old × `scale` + `shift`."""
        self._history = deque([(stamp, centre * scale + shift) for stamp, centre in self._history], maxlen=256)
        self.centre = self._history[-1][1]
        self.size = self.size * scale
        self._velocity = self._velocity * scale
        self._pan = self._pan * scale

    def get_centre_at(self, stamp: float) -> Float64Array:
        """Return the centre at a recent `stamp`, or the prediction for a later one."""
        if stamp >= self.stamp:
            return self.centre + self.velocity * (stamp - self.stamp)
        later_stamp, later = self._history[-1]
        for earlier_stamp, earlier in reversed(self._history):
            if earlier_stamp <= stamp:
                return earlier + (later - earlier) * ((stamp - earlier_stamp) / (later_stamp - earlier_stamp))
            later_stamp = earlier_stamp
            later = earlier
        return later - self.velocity * (later_stamp - stamp)
