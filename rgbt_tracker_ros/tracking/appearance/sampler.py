"""Samples windows from either camera's image, in the reference camera's coordinates.

No image is warped or copied whole, so a window costs the same whatever the size of the image or of the target.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array, compile_image_function, compiled
from ...core.errors import InputError
from ...core.frame import MAX_PIXEL_MAGNITUDE, Camera, Pixels
from ...core.geometry import Float64Array

Grid = tuple[int, int]
"""Columns and rows."""

Affine = tuple[float, float, float, float, float, float]
"""`x' = a x + b y + c` and `y' = d x + e y + f`."""

_Taps = tuple[NDArray[np.uint32], NDArray[np.uint32], Float32Array, Float32Array]
"""For each pixel of a window's row: two image columns, two image rows, and the weights of the second of each."""

UNMAPPED: Affine = (1.0, 0.0, -0.5, 0.0, 1.0, -0.5)
"""The `to_image` of the reference camera."""
THERMAL_LIMIT = 0.75
"""The default bound on the magnitude of normalised thermal values."""
CHROMA_HALF_BRIGHTNESS = 40.0
"""The brightness at which chroma is at half its strength, which attenuates the noise of dark pixels."""


@dataclass
class PatchSampler:
    """One camera's image, as one target sees it on this frame."""

    camera: Camera
    image: Pixels
    to_image: Affine
    """From box coordinates to this image's pixel indices, near the target: mapping, parallax and age in one."""
    fresh: bool = True
    """False for an image that an earlier frame has shown."""
    blank: bool = False
    """Whether the whole image is flat or only noise."""
    level: float = 0.0
    gain: float = 1.0
    """`window` normalises a thermal value to `(value - level) * gain`."""
    weight: float = 1.0

    def sample_pixels(
        self,
        centre: Float64Array,
        size: Float64Array,
        grid: Grid,
        thermal_range: tuple[float, float] = (-math.inf, math.inf),
    ) -> Float32Array:
        """Return the raw values at `grid` pixels over the rectangle of `centre` and `size`: channels × rows × columns.

        The channels are blue, green and red from 0 to 255, or one of thermal values. Those are clipped to
        `thermal_range` before interpolation, and are NaN where no valid pixel is near. Image edges are replicated.
        """
        columns, rows = grid
        if columns < 1 or rows < 1:
            raise InputError(f"grid must have at least one column and one row, not {columns}×{rows}")
        a, b, c, d, e, f = self.to_image
        x, y = centre.tolist()
        width, height = size.tolist()
        shape = self.image.shape
        column_slice, to_column = _compute_axis_crop(a * x + b * y + c, a * width, b * height, grid, shape[1])
        row_slice, to_row = _compute_axis_crop(d * x + e * y + f, d * width, e * height, grid, shape[0])
        crop = self.image[row_slice, column_slice]
        if crop.ndim == 2:
            crop = crop[..., None]
        if self.camera == "rgb":
            planes = np.empty((3, rows, columns), np.float32)
            _interpolate_colour(crop, planes, *to_column, *to_row)
        else:
            planes = np.empty((1, rows, columns), np.float32)
            _interpolate_thermal(crop, planes, *to_column, *to_row, *thermal_range)
        return planes

    def window(
        self, centre: Float64Array, size: Float64Array, grid: Grid, limit: float = THERMAL_LIMIT
    ) -> Float32Array:
        """Return `sample_pixels` of `centre`, `size` and `grid`, normalised.

        The planes are brightness and two of chroma, or one of thermal values within ±`limit`. Where no valid pixel is
        near, a thermal value is 0, or NaN if `limit` is infinite.
        """
        raw_limit = limit / abs(self.gain) if self.gain else math.inf
        planes = self.sample_pixels(centre, size, grid, (self.level - raw_limit, self.level + raw_limit))
        if self.camera == "rgb":
            _convert_to_opponent_colours(planes.reshape(3, -1))
        else:
            fill_value = 0.0 if limit < math.inf else math.nan
            _normalise_thermal(planes.reshape(-1), float(self.level), float(self.gain), float(limit), fill_value)
        return planes


def _compute_axis_crop(
    middle: float, along_row: float, along_column: float, grid: Grid, length: int
) -> tuple[slice, tuple[float, float, float]]:
    """Return the slice of one image axis that a window reads, and the affine map from the window's pixels into it.

    The axis has `length` pixels. Its coordinate is `middle` at the window's centre, and changes by `along_row` over the
    window's width and by `along_column` over its height. The slice has under four pixels for each pixel of `grid`.
    """
    per_column = along_row / grid[0]
    per_row = along_column / grid[1]
    radius = (abs(along_row) + abs(along_column)) / 2
    step = int((abs(per_column) + abs(per_row)) / 2) or 1
    start = min(max(int(middle - radius) - step, 0), length - 1)
    stop = max(int(middle + radius) + step + 2, start + 1)
    origin = middle - start - (along_row - per_column + along_column - per_row) / 2
    return slice(start, stop, step), (per_column / step, per_row / step, origin / step)


@compiled
def _compute_axis_taps(
    origin: Any, step: Any, pitch: Any, length: int, taps: NDArray[np.uint32], fractions: Float32Array
) -> None:
    """Fill the two rows of `taps` with the pixels around `origin + step * index`, on an image axis of `length` pixels.

    `fractions` receives the second tap's weight. Below a `pitch` of 2 pixels the interpolation is linear. From there
    on it is the mean of two pixels half a pitch apart, which limits aliasing.
    """
    zero, half, one, last = np.float32(0), np.float32(0.5), np.float32(1), np.float32(length - 1)
    offset = half if pitch < 2 else pitch * np.float32(0.25)
    for index in range(len(fractions)):
        position = origin + step * np.float32(np.int32(index))
        # In this argument order a NaN position gives index 0.
        first = np.int32(min(last, max(zero, position + (half - offset))))
        second = np.int32(min(last, max(zero, position + (half + offset))))
        taps[0, index] = first
        taps[1, index] = second
        fractions[index] = min(one, max(zero, position - np.float32(first))) if pitch < 2 else half


@compiled
def _allocate_taps(columns: int) -> _Taps:
    xs, ys = np.empty((2, columns), np.uint32), np.empty((2, columns), np.uint32)
    return xs, ys, np.empty(columns, np.float32), np.empty(columns, np.float32)


@compiled
def _compute_row_taps(to_image: Affine, row: int, image_shape: tuple[int, ...], taps: _Taps) -> None:
    """Update `taps` from a window's previous row to `row`, for an image of `image_shape` and the map `to_image`."""
    a, b, c, d, e, f = to_image
    xs, ys, across, down = taps
    if row == 0 or b != 0:
        _compute_axis_taps(b * np.float32(row) + c, a, abs(a) + abs(b), image_shape[1], xs, across)
    _compute_axis_taps(e * np.float32(row) + f, d, abs(d) + abs(e), image_shape[0], ys, down)


@compile_image_function([np.uint8], scalar_count=6)
def _interpolate_colour(
    image: NDArray[np.uint8], planes: Float32Array, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any
) -> None:
    """Fill three `planes` from a BGR or grey `image`, through the `Affine` map `a` to `f`."""
    channel_count = image.shape[2]
    _, rows, columns = planes.shape
    xs, ys, across, down = taps = _allocate_taps(columns)
    corners = np.empty((4, columns), np.uint32)
    green, red = np.uint32(channel_count // 2), np.uint32(channel_count - 1)
    for row in range(rows):
        _compute_row_taps((a, b, c, d, e, f), row, image.shape, taps)
        for column in range(columns):
            for corner in range(4):
                y, x = ys[corner >> 1, column], xs[corner & 1, column]
                corners[corner, column] = image[y, x, 0] | image[y, x, green] << 8 | image[y, x, red] << 16
        for plane in range(3):
            shift = np.uint32(8 * plane)
            for column in range(columns):
                top_left = np.float32(np.uint8(corners[0, column] >> shift))
                top_right = np.float32(np.uint8(corners[1, column] >> shift))
                bottom_left = np.float32(np.uint8(corners[2, column] >> shift))
                bottom_right = np.float32(np.uint8(corners[3, column] >> shift))
                top = top_left + across[column] * (top_right - top_left)
                bottom = bottom_left + across[column] * (bottom_right - bottom_left)
                planes[plane, row, column] = top + down[column] * (bottom - top)


@compile_image_function([np.uint8, np.uint16, np.float32], scalar_count=8)
def _interpolate_thermal(
    image: NDArray[Any], planes: Float32Array, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, low: Any, high: Any
) -> None:
    """Fill one of `planes` from `image`'s valid pixels, clipped to `low` and `high`, through the map `a` to `f`."""
    _, rows, columns = planes.shape
    xs, ys, across, down = taps = _allocate_taps(columns)
    corners = np.empty((4, columns), np.float32)
    zero, one = np.float32(0), np.float32(1)
    for row in range(rows):
        _compute_row_taps((a, b, c, d, e, f), row, image.shape, taps)
        for column in range(columns):
            for corner in range(4):
                corners[corner, column] = image[ys[corner >> 1, column], xs[corner & 1, column], 0]
        for column in range(columns):
            value_sum = weight_sum = zero
            for corner in range(4):
                value = corners[corner, column]
                weight_x = across[column] if corner & 1 else one - across[column]
                weight_y = down[column] if corner >> 1 else one - down[column]
                # The offset lets a valid pixel of weight 0 replace an invalid one of weight 1.
                weight = weight_x * weight_y + np.float32(1e-6)
                is_valid = abs(value) < np.float32(MAX_PIXEL_MAGNITUDE)
                value_sum += weight * min(max(value, low), high) if is_valid else zero
                weight_sum += weight if is_valid else zero
            planes[0, row, column] = value_sum / weight_sum


@compiled
def _convert_to_opponent_colours(planes: Float32Array) -> None:
    """Convert 3 × pixels `planes` in place, from BGR to brightness, red against green, and yellow against blue."""
    half = np.float32(0.5)
    for index in range(planes.shape[1]):
        blue, green, red = planes[0, index], planes[1, index], planes[2, index]
        brightness = half * (half * (blue + red) + green)
        # Chroma is relative to brightness so that shade does not change it.
        scale = np.float32(1) / (brightness + np.float32(CHROMA_HALF_BRIGHTNESS))
        planes[0, index] = brightness * np.float32(1 / 255) - half
        planes[1, index] = (red - green) * scale
        planes[2, index] = (half * (red + green) - blue) * scale


@compiled
def _normalise_thermal(values: Float32Array, level: float, gain: float, limit: float, fill_value: float) -> None:
    """Set `values` to `(values - level) * gain` within ±`limit`, and NaN to `fill_value`."""
    bound = np.float32(limit)
    for index in range(len(values)):
        value = (values[index] - np.float32(level)) * np.float32(gain)
        values[index] = np.float32(fill_value) if math.isnan(value) else min(max(value, -bound), bound)
