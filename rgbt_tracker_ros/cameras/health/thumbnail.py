"""A small copy of an image, and its statistics: whether the image is blank, and whether its contrast has jumped."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array, compile_image_function, compiled
from ...core.frame import MAX_PIXEL_MAGNITUDE, Pixels
from ...core.geometry import Box

THUMBNAIL_PIXEL_COUNT = 5000
_MIN_NEIGHBOUR_CORRELATION = 0.2
"""The correlation between neighbouring pixels below which they are noise."""
_MAX_NOISE_STD = 8
"""The standard deviation, in 8-bit levels, above which a fine grain is texture and not a dark sensor's noise."""
_MIN_DETAIL_RADIUS = 12
"""Pixels around a box's centre. In fewer, noise cannot be distinguished from detail."""


class Thumbnail(NamedTuple):
    """About 5,000 pixels of an image's raw values, or of its green channel."""

    pixels: Float32Array
    """With zero mean and clipped outliers, at a size that suits the FFT."""
    interquartile_range: float
    """In the image's own units."""
    energy: float
    """The sum of the squares of `pixels`."""
    neighbour_correlation: float
    """The correlation of each pixel with the next."""

    @classmethod
    def from_image(cls, image: Pixels) -> Thumbnail:
        """Return the thumbnail of `image`, at the same cost for any image size."""
        return _normalise_pixels(_downsample_image(image), clip_outliers=True)

    @property
    def blank(self) -> bool:
        """Whether neighbouring pixels are uncorrelated: the image is flat, or only noise."""
        return self.neighbour_correlation < _MIN_NEIGHBOUR_CORRELATION

    def compute_contrast_change(self, earlier: Thumbnail) -> float:
        """Return the factor by which contrast has jumped since `earlier`, or 1. It is negative if polarity flipped."""
        if earlier.pixels.shape != self.pixels.shape:
            return 1.0
        ratio = 1.0
        if self.interquartile_range > 0 and earlier.interquartile_range > 0:
            ratio = self.interquartile_range / earlier.interquartile_range
        is_flipped = np.vdot(self.pixels, earlier.pixels) < -0.6 * math.sqrt(self.energy * earlier.energy)
        return (1.0 if 0.75 < ratio < 1.33 else ratio) * (-1 if is_flipped else 1)


def has_detail(image: Pixels, box: Box) -> bool:
    """Whether `image` has more than noise around `box`. A speck in an empty sky is too small for a thumbnail."""
    radius = np.maximum(box.size, _MIN_DETAIL_RADIUS)
    corners = np.array([box.centre - radius, box.centre + radius]).clip(0, image.shape[1::-1]).astype(int)
    columns, rows = (slice(first, last, (last - first) // 64 + 1) for first, last in corners.T.tolist())
    crop = np.atleast_3d(image[rows, columns])
    if not crop.size:
        return False
    for channel in range(crop.shape[2]):
        values = np.array(crop[..., channel], np.float32, order="C")
        if image.dtype == np.uint8 and values.std() > _MAX_NOISE_STD:
            return True
        # Dead pixels dominate unless outliers are clipped, and a speck consists only of outliers.
        if not all(_normalise_pixels(values, clip_outliers).blank for clip_outliers in (True, False)):
            return True
    return False


@functools.lru_cache(maxsize=8)
def _get_thumbnail_size(height: int, width: int) -> tuple[int, int]:
    factor = max(1.0, math.sqrt(height * width / THUMBNAIL_PIXEL_COUNT))
    columns, rows = (2 * cv2.getOptimalDFTSize(max(4, round(side / factor / 2))) for side in (width, height))
    return columns, rows


def _downsample_image(image: Pixels) -> Float32Array:
    height, width = image.shape[:2]
    columns, rows = _get_thumbnail_size(height, width)
    if not isinstance(image, np.ndarray):
        # These pixels are converted as they are read, so read no more than are needed.
        image = image[:: max(height // (2 * rows), 1), :: max(width // (2 * columns), 1)]
    output = np.empty((1, rows, columns), np.float32)
    _average_four_taps(np.atleast_3d(image), output)
    return output[0]


@compile_image_function([np.uint8, np.uint16, np.float32], scalar_count=0)
def _average_four_taps(image: NDArray[Any], output: Float32Array) -> None:
    """Set each pixel of `output` to the mean of four pixels of `image` that are spread over its area.

    `cv2.resize` either reads every pixel, or reads four adjacent ones, which aliases.
    """
    height, width, channel_count = image.shape
    _, rows, columns = output.shape
    channel = np.uint32(channel_count // 2)
    xs = np.empty(2 * columns, np.uint32)
    for tap in range(2 * columns):
        xs[tap] = (2 * tap + 1) * width // (4 * columns)
    for row in range(rows):
        top = np.uint32((4 * row + 1) * height // (4 * rows))
        bottom = np.uint32((4 * row + 3) * height // (4 * rows))
        for column in range(columns):
            left, right = xs[2 * column], xs[2 * column + 1]
            top_sum = image[top, left, channel] + image[top, right, channel]
            output[0, row, column] = 0.25 * (top_sum + image[bottom, left, channel] + image[bottom, right, channel])


def _normalise_pixels(raw_pixels: Float32Array, clip_outliers: bool) -> Thumbnail:
    """Return `raw_pixels` without their mean, and their statistics. Invalid pixels count as the median."""
    values = raw_pixels.reshape(-1)
    subset = values[:: 2 * (len(values) // 400) + 1].copy()
    subset.sort()
    if not -MAX_PIXEL_MAGNITUDE < subset.item(0) <= subset.item(-1) < MAX_PIXEL_MAGNITUDE:
        is_valid = np.abs(subset) < MAX_PIXEL_MAGNITUDE
        subset = subset[is_valid] if is_valid.any() else np.zeros(1, np.float32)
    count = len(subset)
    inlier_range = subset.item(-1 - count // 50) - subset.item(count // 50)
    limit = 2 * inlier_range if clip_outliers and inlier_range > 0 else MAX_PIXEL_MAGNITUDE
    pixels = np.empty_like(values)
    energy, neighbour_product = _centre_values(values, subset.item(count // 2), limit, pixels)
    interquartile_range = subset.item(count * 3 // 4) - subset.item(count // 4)
    correlation = neighbour_product / (energy + 1e-12)
    return Thumbnail(pixels.reshape(raw_pixels.shape), interquartile_range, energy, correlation)


@compiled
def _centre_values(values: Float32Array, median: float, limit: float, output: Float32Array) -> tuple[Any, Any]:
    """Fill `output` with `values`, clipped to within `limit` of `median`, minus their mean.

    Returns the sum of its squares, and the sum of each value's product with the next.
    """
    bound = np.float32(limit)
    total = energy = neighbour_product = zero = np.float32(0)
    for i in range(len(values)):
        is_valid = abs(values[i]) < np.float32(MAX_PIXEL_MAGNITUDE)
        value = min(max(values[i] - np.float32(median), -bound), bound) if is_valid else zero
        output[i] = value
        total += value
    for i in range(len(values)):
        output[i] -= total / np.float32(len(values))
    for i in range(len(values) - 1):
        neighbour_product += output[i] * output[i + 1]
        energy += output[i] * output[i]
    return energy, neighbour_product
