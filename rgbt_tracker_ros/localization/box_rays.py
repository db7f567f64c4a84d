"""A box as rays in the camera's optical frame, and which of its sides the image truncates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..cameras.calibration.camera_model import CameraModel
from ..cameras.image import Size
from ..core.geometry import Box, BoxError, Float64Array

EDGE_STD_PIXELS = 0.3
"""The standard deviation, in pixels, of a box's position, however small it is."""
MAX_ELEVATION_SINE = math.sin(math.radians(65))
"""Seen more steeply than this from above or below, a box no longer shows an upright target's foot and head."""
CENTER, TOP, BOTTOM, LEFT, RIGHT = range(5)
"""The rows of `BoxRays.rays`."""

_MIN_SIZE_NOISE = 0.06
"""The noise given to a box's size on each frame, as a fraction of it. It is set wide, since a box's errors are
correlated over many frames."""
_CENTER_AND_SIDES = np.array([[0.5, 0.5], [0.5, 0], [0.5, 1], [0, 0.5], [1, 0.5]])
_NO_ERROR = BoxError(0, 0)


@dataclass(frozen=True)
class BoxRays:
    """A box as rays in the camera's optical frame. Its sides are named by `TOP`, `BOTTOM`, `LEFT` and `RIGHT`."""

    box: Box
    camera_model: CameraModel
    error: BoxError = _NO_ERROR
    start_truncated_sides: frozenset[int] = frozenset()
    """The sides that were truncated in the tracker's start box. It follows only the part that was visible then."""

    @cached_property
    def rays(self) -> Float64Array:
        """Unit rays through the centre and the midpoints of the four sides, or NaN outside the field of view."""
        points = _CENTER_AND_SIDES * self.box.size + (self.box.x - 0.5, self.box.y - 0.5)
        return self.camera_model.unproject_points(points)

    @cached_property
    def visible_rays(self) -> Float64Array:
        """The same rays for the part of the box that is inside the image."""
        corner = np.array([self.box.x, self.box.y])
        top_left = corner.clip(0, self.camera_model.size)
        bottom_right = (corner + self.box.size).clip(0, self.camera_model.size)
        return self.camera_model.unproject_points(_CENTER_AND_SIDES * (bottom_right - top_left) + top_left - 0.5)

    @property
    def angular_size(self) -> Float64Array:
        """The box's width and height in radians, accurate enough for a covariance."""
        return self.box.size / self.camera_model.focal

    @cached_property
    def truncated_sides(self) -> frozenset[int]:
        """The sides beyond which the target may extend."""
        return self.start_truncated_sides | find_truncated_sides(self.box, self.camera_model.size)

    @property
    def is_fully_visible(self) -> bool:
        """Whether the box holds all of the target."""
        return not self.truncated_sides and bool(np.isfinite(self.rays).all())

    @property
    def size_noise(self) -> float:
        """The noise of the box's size, as a fraction. It grows with `error`, so that drift is not taken for speed."""
        return max(_MIN_SIZE_NOISE, self.error.size)

    def find_upright_sides(self, up: Float64Array) -> tuple[int, int, tuple[int, int]]:
        """Return the sides at the target's foot, at its head, and its two lateral sides. The camera may be rolled.

        `up` is the vertical, as a unit vector in the optical frame.
        """
        rays = self.visible_rays
        vertical = rays[TOP] - rays[BOTTOM]
        horizontal = rays[LEFT] - rays[RIGHT]
        if abs(vertical @ up) * np.linalg.norm(horizontal) >= abs(horizontal @ up) * np.linalg.norm(vertical):
            return (BOTTOM, TOP, (LEFT, RIGHT)) if vertical @ up >= 0 else (TOP, BOTTOM, (LEFT, RIGHT))
        return (RIGHT, LEFT, (TOP, BOTTOM)) if horizontal @ up >= 0 else (LEFT, RIGHT, (TOP, BOTTOM))

    def get_length_from(self, side: int) -> float:
        """Return the length in pixels from `side` to the opposite one."""
        return self.box.height if side in (TOP, BOTTOM) else self.box.width


def find_truncated_sides(box: Box, image_size: Size) -> frozenset[int]:
    """Return the sides of `box` that are at or beyond the edge of an image of `image_size`."""
    margin_x = 1 + 0.03 * box.width
    margin_y = 1 + 0.03 * box.height
    inside = {
        TOP: box.y > margin_y,
        BOTTOM: box.y + box.height < image_size[1] - margin_y,
        LEFT: box.x > margin_x,
        RIGHT: box.x + box.width < image_size[0] - margin_x,
    }
    return frozenset(side for side, is_inside in inside.items() if not is_inside)
