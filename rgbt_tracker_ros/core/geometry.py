"""Boxes in an image."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError

Float64Array = NDArray[np.float64]

PointMap = Callable[[Float64Array], Float64Array]
"""Maps rows of `x, y` from one camera's pixels to another's. The centre of the top left pixel is 0, 0."""

_CENTRE_AND_EDGE_MIDPOINTS = np.array([[0, 0], [-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])


@dataclass(frozen=True)
class Box:
    """An axis-aligned rectangle in pixels. The origin is the top left corner of the top left pixel."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_center(cls, centre: ArrayLike, size: ArrayLike) -> Box:
        """Return the box with `centre` (x, y) and `size` (width, height)."""
        x, y = np.asarray(centre).tolist()
        width, height = np.asarray(size).tolist()
        return cls(x - width / 2, y - height / 2, float(width), float(height))

    def __iter__(self) -> Iterator[float]:
        return iter((self.x, self.y, self.width, self.height))

    @property
    def centre(self) -> Float64Array:
        """`x, y` in pixels."""
        return np.array([self.x + self.width / 2, self.y + self.height / 2])

    @property
    def size(self) -> Float64Array:
        """`width, height` in pixels."""
        return np.array([self.width, self.height], float)

    def compute_iou(self, other: Box) -> float:
        """Return the intersection over union with `other`. For one pair, this is much faster than `compute_iou`."""
        intersection = _compute_intersection_area(self, other)
        union = self.width * self.height + other.width * other.height - intersection
        return intersection / union if intersection > 0 else 0.0

    def validate(self, image_size: tuple[int, int] | None = None) -> None:
        """Raise `InputError` unless a target can start in this box, in an image of `image_size` if that is known."""
        try:
            box_name = "the box x={:g}, y={:g}, width={:g}, height={:g}".format(*self)
        except (TypeError, ValueError):
            raise InputError(f"a box needs four numbers, not {tuple(self)!r}") from None
        if not all(map(math.isfinite, self)):
            raise InputError(f"{box_name} is not finite")
        if self.width <= 0 or self.height <= 0:
            raise InputError(f"{box_name} needs a positive width and height")
        if image_size is None:
            return
        image = f"the {image_size[0]}x{image_size[1]} image"
        if self.width > 4 * image_size[0] or self.height > 4 * image_size[1]:
            raise InputError(f"{box_name} is larger than four times {image}")
        if self.compute_iou(Box(0, 0, *image_size)) == 0:
            raise InputError(f"{box_name} lies outside {image}")


class BoxError(NamedTuple):
    """Standard deviations of a box's systematic errors, as fractions of its sides."""

    centre: float
    size: float


def compute_iou(first: ArrayLike, second: ArrayLike) -> Float64Array:
    """Return the IoU of `first` and `second`, whose last axis is `x, y, width, height`. An empty or NaN box gives 0."""
    a = np.asarray(first, float)
    b = np.asarray(second, float)
    # One axis at a time is several times faster than reducing over a last axis of two.
    intersection = np.ones(())
    for start, side in (0, 2), (1, 3):
        end = np.minimum(a[..., start] + a[..., side], b[..., start] + b[..., side])
        intersection = intersection * np.maximum(end - np.maximum(a[..., start], b[..., start]), 0)
    union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - intersection
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=intersection > 0)


def compute_fraction_inside(box: Box, other: Box) -> float:
    """Return the fraction of the area of `box` that lies in `other`."""
    return _compute_intersection_area(box, other) / (box.width * box.height)


def _compute_intersection_area(box: Box, other: Box) -> float:
    width = min(box.x + box.width, other.x + other.width) - max(box.x, other.x)
    height = min(box.y + box.height, other.y + other.height) - max(box.y, other.y)
    return max(width, 0) * max(height, 0)


def transform_box(box: Box, point_map: PointMap | None) -> Box | None:
    """Return `box` mapped by `point_map`, or None if a part of it has no counterpart in the other camera.

    The size spans the mapped midpoints of the four edges, so a small roll between the cameras does not inflate the
    box. A `point_map` of None means that the images are aligned.
    """
    if point_map is None:
        return box
    points = point_map(box.centre - 0.5 + _CENTRE_AND_EDGE_MIDPOINTS * box.size) + 0.5
    if not np.isfinite(points).all():
        return None
    return Box.from_center(points[0], np.ptp(points, axis=0))
