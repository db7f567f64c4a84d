"""A small floating-point copy of a camera's image, with box transforms to and from the reference camera."""

from __future__ import annotations

import math
from functools import cached_property

import cv2
import numpy as np

from ...core.compiled import Float32Array
from ...core.frame import MAX_PIXEL_MAGNITUDE
from ...core.geometry import Box, Float64Array, PointMap, transform_box
from ...core.observation import CheckedImage

_LONG_SIDE = 320  # px
_SATURATION_8_BIT = 240.0  # below 255, since compression blurs clipped pixels
_MAX_NEWTON_ITERATIONS = 12
_NEWTON_TOLERANCE = 0.01  # px of the reference camera


class DownscaledImage:
    """`values` is `image` with at most about 320 pixels on its longer side, in the same units and channels.

    `detail` has twice that resolution. Pixels from the value `saturation` on may be clipped.
    """

    def __init__(self, image: CheckedImage) -> None:
        self.camera = image.camera
        self._from_reference = image.from_reference
        height, width = image.pixels.shape[:2]
        stride = max(1, max(height, width) // (2 * _LONG_SIDE))
        detail = np.asarray(image.pixels[::stride, ::stride], np.float32)
        if detail.ndim == 3 and detail.shape[2] == 1:
            detail = detail[..., 0]
        if image.pixels.dtype == np.float32 and not (is_valid := np.abs(detail) < MAX_PIXEL_MAGNITUDE).all():
            detail = np.where(is_valid, detail, np.float32(np.median(detail[is_valid]) if is_valid.any() else 0))
        self.detail: Float32Array = detail
        factor = max(1, round(max(detail.shape[:2]) / _LONG_SIDE))
        self.size = max(1, detail.shape[1] // factor), max(1, detail.shape[0] // factor)
        self.values: Float32Array = cv2.resize(detail, self.size, interpolation=cv2.INTER_AREA)
        self.gray = convert_to_gray(self.values)
        self.saturation = _SATURATION_8_BIT if image.pixels.dtype == np.uint8 else math.inf
        self._pixel_size = np.divide((width, height), self.size)
        self._quantization_step = 1.0 if np.issubdtype(image.pixels.dtype, np.integer) else 0.0

    @cached_property
    def noise_std(self) -> float:
        """The standard deviation of the noise in `gray`. It is positive even for a constant image."""
        differences = np.abs(np.diff(self.gray[::4], axis=1, prepend=self.gray[::4, :1]))
        return max(1.05 * float(np.median(differences)), self._quantization_step, 1e-4 * float(np.ptp(self.gray)), 1e-9)

    def transform_from_reference(self, box: Box) -> Box | None:
        """Return `box`, of the reference camera, in the pixels of `values`. None if the transform is undefined."""
        camera_box = transform_box(box, self._from_reference)
        return camera_box and Box.from_center(camera_box.centre / self._pixel_size, camera_box.size / self._pixel_size)

    def transform_to_reference(self, box: Box) -> Box | None:
        """Return `box`, of `values`, in the reference camera's pixels. None if the transform is undefined."""
        camera_box = Box.from_center(box.centre * self._pixel_size, box.size * self._pixel_size)
        if (forward := self._from_reference) is None:
            return camera_box
        # This point is in both fields of view, even if the cameras differ in resolution and distortion.
        initial_guess = self._pixel_size * self.size / 2
        return transform_box(camera_box, lambda points: _invert_transform(forward, points, initial_guess))


def convert_to_gray(image: Float32Array) -> Float32Array:
    """Return `image`, which is gray or BGR, with one channel."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def _invert_transform(forward: PointMap, points: Float64Array, initial_guess: Float64Array) -> Float64Array:
    """Solve `forward(x) = points` by Newton's method. The result is NaN if that does not converge."""
    solution = np.tile(initial_guess, (len(points), 1))
    for _ in range(_MAX_NEWTON_ITERATIONS):
        mapped = forward(solution)
        if np.abs(mapped - points).max() < _NEWTON_TOLERANCE:
            return solution
        jacobians = np.stack([forward(solution + step) - mapped for step in np.eye(2)], axis=-1)
        if not (np.isfinite(jacobians).all() and (np.abs(np.linalg.det(jacobians)) > 1e-9).all()):
            break
        solution = solution + np.linalg.solve(jacobians, (points - mapped)[..., None])[..., 0]
    return np.full_like(solution, np.nan)
