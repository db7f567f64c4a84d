"""One object's trajectory through a detector's boxes. It is independent of the tracker, so it can reveal its drift.

A crowd has hundreds of tracklets. So each filter works on plain numbers, and all are scored in one array operation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.geometry import Box, Float64Array

_CENTER_STD = 0.06
_SIZE_STD = 0.08
"""Standard deviations of a detection's centre and sides, as fractions of its sides."""
_INITIAL_VELOCITY_STD = 2.0
"""The standard deviation of a new object's velocity, in sizes per second. A size is the box's mean side."""
_ACCELERATION_STD = 0.8
"""Sizes per second by which the velocity changes in a second."""
_GROWTH_STDS = (0.25, 0.12)
"""The change of log width and log height in a second. A walker's width changes with each step."""
_CLUTTER_STDS = np.array([4.0, 4.0, 0.4, 0.4])
"""The spread of unrelated boxes: of their centres in sizes, and of their log sides."""
_DEGREES_OF_FREEDOM = 5
_MIN_SIDE = 1e-3
"""Pixels. It keeps the variances of a degenerate box above zero."""


class PredictedDetection(NamedTuple):
    """Where an object's next detection should be."""

    box: Box
    stds: Sequence[float]
    """Standard deviations of the centre's x and y, in sizes, and of the log width and height."""


def compute_match_scores(predictions: Sequence[PredictedDetection], boxes: Sequence[Box]) -> Float64Array:
    """Return the log likelihood ratio of each of `boxes` (columns) under each of `predictions` (rows) and clutter.

    The errors follow Student's t distribution.
    """
    expected = _to_centers_and_log_sides([prediction.box for prediction in predictions])
    stds = np.array([prediction.stds for prediction in predictions]).reshape(-1, 4)
    scales = stds.copy()
    scales[:, :2] *= np.exp(expected[:, 2:].mean(axis=1, keepdims=True))
    detected = _to_centers_and_log_sides(boxes)
    squared_distances = sum(
        ((detected[:, axis] - expected[:, axis, None]) / scales[:, axis, None]) ** 2 for axis in range(4)
    )
    peaks = np.log(_CLUTTER_STDS / stds).sum(axis=1, keepdims=True)
    return np.asarray(peaks - (_DEGREES_OF_FREEDOM + 4) / 2 * np.log1p(squared_distances / _DEGREES_OF_FREEDOM))


def stack_boxes(boxes: Sequence[Box]) -> Float64Array:
    """Return `boxes` as an N×4 array of `x, y, width, height`. N may be 0."""
    return np.array([(box.x, box.y, box.width, box.height) for box in boxes], float).reshape(-1, 4)


def _to_centers_and_log_sides(boxes: Sequence[Box]) -> Float64Array:
    rows = stack_boxes(boxes)
    return np.hstack([rows[:, :2] + rows[:, 2:] / 2, np.log(rows[:, 2:])])


class _AxisFilter:
    """A box's centre, velocity and side along x or y. `area` is the box's, and `time_step` is in seconds."""

    def __init__(self, center: float, side: float, area: float, growth: float) -> None:
        self.center = center
        self.velocity = 0.0
        self.side = max(side, _MIN_SIDE)
        self._growth = growth
        self._variances = (_CENTER_STD * self.side) ** 2, 0.0, _INITIAL_VELOCITY_STD**2 * area, _SIZE_STD**2
        """Of the centre, of the centre with the velocity, of the velocity, and of the log side."""

    def predict_stds(self, time_step: float, area: float) -> tuple[float, float]:
        """Return the standard deviations of a detection's centre, in sizes, and of its log side."""
        position, _, _, size = self._predict_variances(time_step, area)
        return math.sqrt((position + (_CENTER_STD * self.side) ** 2) / area), math.sqrt(size + _SIZE_STD**2)

    def apply_detection(self, center: float, side: float, time_step: float, area: float) -> None:
        position, covariance, velocity, size = self._predict_variances(time_step, area)
        noise = (_CENTER_STD * self.side) ** 2
        total = position + noise
        predicted = self.center + time_step * self.velocity
        self.center = predicted + position / total * (center - predicted)
        self.velocity += covariance / total * (center - predicted)
        gain = size / (size + _SIZE_STD**2)
        self.side *= (max(side, _MIN_SIDE) / self.side) ** gain
        self._variances = (
            position * noise / total,
            covariance * noise / total,
            velocity - covariance**2 / total,
            (1 - gain) * size,
        )

    def _predict_variances(self, time_step: float, area: float) -> tuple[float, float, float, float]:
        position, covariance, velocity, size = self._variances
        noise = _ACCELERATION_STD**2 * area * time_step
        return (
            position + time_step * (2 * covariance + time_step * (velocity + noise / 3)),
            covariance + time_step * (velocity + noise / 2),
            velocity + noise,
            size + time_step * self._growth**2,
        )


class Tracklet:
    """A constant-velocity Kalman filter on detections, in pixels of the reference camera and in seconds.

    Each `camera_shift` is the sum of the camera's shifts up to that stamp, which is taken out of the motion.
    """

    def __init__(self, box: Box, stamp: float, camera_shift: Sequence[float]) -> None:
        self.stamp = stamp
        """Of the last detection."""
        self.mismatch_count = 0
        """The number of consecutive detections whose appearance did not match its track's."""
        area = max(box.width, _MIN_SIDE) * max(box.height, _MIN_SIDE)
        self._x = _AxisFilter(box.x + box.width / 2 - camera_shift[0], box.width, area, _GROWTH_STDS[0])
        self._y = _AxisFilter(box.y + box.height / 2 - camera_shift[1], box.height, area, _GROWTH_STDS[1])

    def predict_box(self, stamp: float, camera_shift: Sequence[float]) -> Box:
        """Return the box at `stamp` and `camera_shift`."""
        time_step = stamp - self.stamp
        left = self._x.center + time_step * self._x.velocity + camera_shift[0] - self._x.side / 2
        top = self._y.center + time_step * self._y.velocity + camera_shift[1] - self._y.side / 2
        return Box(left, top, self._x.side, self._y.side)

    def predict_detection(self, stamp: float, camera_shift: Sequence[float]) -> PredictedDetection:
        """Return the box at `stamp` and `camera_shift`, with the standard deviations of a detection around it."""
        time_step = abs(stamp - self.stamp)
        area = self._x.side * self._y.side
        x, width = self._x.predict_stds(time_step, area)
        y, height = self._y.predict_stds(time_step, area)
        return PredictedDetection(self.predict_box(stamp, camera_shift), (x, y, width, height))

    def apply_detection(self, box: Box, stamp: float, camera_shift: Sequence[float]) -> None:
        """Fuse the detection `box` at `stamp` and `camera_shift`. One that is older than the last is ignored."""
        if stamp < self.stamp:
            return
        area = self._x.side * self._y.side
        self._x.apply_detection(box.x + box.width / 2 - camera_shift[0], box.width, stamp - self.stamp, area)
        self._y.apply_detection(box.y + box.height / 2 - camera_shift[1], box.height, stamp - self.stamp, area)
        self.stamp = stamp
