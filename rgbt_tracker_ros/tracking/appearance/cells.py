"""The features of square cells of pixels: HOG with colour or thermal intensity, and local binary patterns."""

from __future__ import annotations

import math
from typing import Any

import cv2
import numpy as np

from ...core.compiled import Float32Array, compiled
from ...core.errors import InputError

CELL_SIZE = 2
"""Pixels across a cell."""
ORIENTATION_COUNT = 12
"""Signed gradient orientations. Opposite ones add up to an unsigned one."""
_UNSIGNED_COUNT = ORIENTATION_COUNT // 2
HOG_CHANNEL_COUNT = ORIENTATION_COUNT + _UNSIGNED_COUNT
LBP_PATTERN_COUNT = 16

MIN_GRADIENT_NORM = 0.01
"""Weaker gradients are not amplified by the normalisation."""
MAX_ORIENTATION_VALUE = 0.25
"""The clipping level of an orientation, so that one hard edge cannot outweigh a shape."""
GRADIENT_SUM_WEIGHT = 0.3
INTENSITY_WEIGHT = 1.5
CHROMA_WEIGHT = 2.0
LBP_THRESHOLD = 0.01
"""The amount by which a neighbour must be brighter. Without it, sensor noise would give every pattern."""

_POOLED_COUNT = 16
"""The channels of a pooled cell: the orientations, the window's planes, and padding to a power of two."""
_NEIGHBOUR_WEIGHT = math.exp(-0.5 / 0.9**2)
"""A Gaussian of 0.9 cells, one cell from its centre."""


def compute_cell_features(planes: Float32Array, smooth: bool = False) -> Float32Array:
    """Return rows × columns × channels features of `planes`, a result of `PatchSampler.window`.

    The channels are HOG, its sum, the first plane, and the positive and negative part of each chroma plane.
    With `smooth`, each cell pools over twice its width: cells that overlap by half, to be read between their centres.
    """
    plane_count, height, width = planes.shape
    if min(height, width) < CELL_SIZE:
        raise InputError(f"a window of {width}×{height} pixels is smaller than a cell")
    rows, columns = height // CELL_SIZE, width // CELL_SIZE
    pooled = np.zeros((rows, columns, _POOLED_COUNT), np.float32)
    _pool_gradients(planes, pooled.reshape(rows, -1))
    if smooth:
        pooled = _blur_cells(pooled)
    energies = np.empty((rows, columns), np.float32)
    _compute_gradient_energies(pooled, energies)
    block_size = 5 if smooth else 3
    energies = cv2.blur(energies, (block_size, block_size), borderType=cv2.BORDER_REPLICATE)
    features = np.empty((rows, columns, HOG_CHANNEL_COUNT + 2 * plane_count), np.float32)
    _normalise_cells(pooled.reshape(-1, _POOLED_COUNT), energies.reshape(-1), features.reshape(rows * columns, -1))
    return features


def compute_lbp_histograms(plane: Float32Array) -> Float32Array:
    """Return, for overlapping cells of `plane`, histograms of which of a pixel's four neighbours are brighter."""
    height, width = plane.shape
    histograms = np.zeros((height // CELL_SIZE, width // CELL_SIZE, LBP_PATTERN_COUNT), np.float32)
    _count_patterns(cv2.copyMakeBorder(plane, 2, 2, 2, 2, cv2.BORDER_REPLICATE), histograms)
    return _blur_cells(histograms)


def _blur_cells(cells: Float32Array) -> Float32Array:
    """Return `cells` after a 3×3 Gaussian blur of each channel, with replicated edges."""
    kernel = np.array([_NEIGHBOUR_WEIGHT, 1, _NEIGHBOUR_WEIGHT], np.float32) / np.float32(1 + 2 * _NEIGHBOUR_WEIGHT)
    return np.asarray(cv2.sepFilter2D(cells, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE))


@compiled
def _compute_orientation(dx: Any, dy: Any) -> Any:
    """Return the angle of the gradient `dx`, `dy` in bins, by a polynomial that is within a quarter of a degree."""
    ratio = (abs(dy) - abs(dx)) / (abs(dy) + abs(dx) + np.float32(1e-12))
    turns = np.float32(0.125) + ratio * (np.float32(0.125) + np.float32(0.04345) * (np.float32(1) - abs(ratio)))
    turns = np.float32(0.5) - turns if dx < 0 else turns
    turns = np.float32(1) - turns if dy < 0 else turns
    # In this argument order NaN gives a valid bin.
    return min(np.float32(ORIENTATION_COUNT - 1e-3), max(np.float32(0), turns * np.float32(ORIENTATION_COUNT)))


@compiled
def _pool_gradients(planes: Float32Array, pooled: Float32Array) -> None:
    """Add each pixel of `planes` to its two nearest orientations in its four nearest cells of `pooled`.

    A row of `pooled` holds `_POOLED_COUNT` channels for each column. Along each axis a cell weights four pixels by
    1, 3, 3 and 1, with replicated edges.
    """
    plane_count, height, width = planes.shape
    rows, row_length = pooled.shape
    columns = row_length // _POOLED_COUNT
    padded_row = np.empty(width + 2, np.float32)
    orientations = np.empty(width, np.float32)
    magnitudes = np.empty(width, np.float32)
    # The channels of one row of pixels, from x = -1 on. Odd and even x are apart, which makes the pooling contiguous.
    pixels = np.empty((2, columns + 1, _POOLED_COUNT), np.float32)
    values = pixels.reshape(2, -1)
    for y in range(CELL_SIZE * rows):
        for x in range(width):
            padded_row[x + 1] = planes[0, y, x]
        padded_row[0], padded_row[-1] = padded_row[1], padded_row[-2]
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            dx = padded_row[x + 2] - padded_row[x]
            dy = planes[0, below, x] - planes[0, above, x]
            orientations[x] = _compute_orientation(dx, dy)
            magnitudes[x] = math.sqrt(dx * dx + dy * dy)
        for parity in range(2):
            for i in range(values.shape[1]):
                values[parity, i] = 0
            for column in range(columns + 1):
                source = np.uint32(min(max(CELL_SIZE * column + parity - 1, 0), width - 1))
                lower_bin = np.int32(orientations[source])
                upper_bin = lower_bin + 1 if lower_bin < ORIENTATION_COUNT - 1 else 0
                upper_share = (orientations[source] - np.float32(lower_bin)) * magnitudes[source]
                pixels[parity, column, np.uint32(lower_bin)] = magnitudes[source] - upper_share
                pixels[parity, column, np.uint32(upper_bin)] = upper_share
                pixels[parity, column, ORIENTATION_COUNT] = planes[0, y, source]
                if plane_count == 3:
                    pixels[parity, column, ORIENTATION_COUNT + 1] = planes[1, y, source]
                    pixels[parity, column, ORIENTATION_COUNT + 2] = planes[2, y, source]
        near_row = y // CELL_SIZE
        far_row = min(max(near_row + 2 * (y % CELL_SIZE) - 1, 0), rows - 1)
        for row, weight in ((near_row, np.float32(3 / 64)), (far_row, np.float32(1 / 64))):
            for i in range(row_length):
                inner = values[1, i] + values[0, i + _POOLED_COUNT]
                pooled[row, i] += weight * (values[0, i] + np.float32(3) * inner + values[1, i + _POOLED_COUNT])


@compiled
def _compute_gradient_energies(pooled: Float32Array, energies: Float32Array) -> None:
    """Fill `energies` with the sum of the squared unsigned orientations of each cell of `pooled`."""
    for y in range(pooled.shape[0]):
        for x in range(pooled.shape[1]):
            energy = np.float32(0)
            for k in range(_UNSIGNED_COUNT):
                unsigned = pooled[y, x, k] + pooled[y, x, k + _UNSIGNED_COUNT]
                energy += unsigned * unsigned
            energies[y, x] = energy


@compiled
def _normalise_cells(pooled: Float32Array, energies: Float32Array, features: Float32Array) -> None:
    """Fill `features` from the cells of `pooled`, dividing gradients by the root of their block's `energies`."""
    limit, zero = np.float32(MAX_ORIENTATION_VALUE), np.float32(0)
    for cell in range(len(pooled)):
        scale = np.float32(0.5) / math.sqrt(energies[cell] + np.float32(MIN_GRADIENT_NORM**2))
        gradient_sum = zero
        for k in range(_UNSIGNED_COUNT):
            forward, backward = scale * pooled[cell, k], scale * pooled[cell, k + _UNSIGNED_COUNT]
            unsigned = min(forward + backward, limit)
            features[cell, k] = min(forward, limit)
            features[cell, k + _UNSIGNED_COUNT] = min(backward, limit)
            features[cell, k + ORIENTATION_COUNT] = unsigned
            gradient_sum += unsigned
        features[cell, HOG_CHANNEL_COUNT] = np.float32(GRADIENT_SUM_WEIGHT) * gradient_sum
        features[cell, HOG_CHANNEL_COUNT + 1] = np.float32(INTENSITY_WEIGHT) * pooled[cell, ORIENTATION_COUNT]
        if features.shape[1] == HOG_CHANNEL_COUNT + 2:
            continue
        for k in range(2):
            chroma = np.float32(CHROMA_WEIGHT) * pooled[cell, ORIENTATION_COUNT + 1 + k]
            chroma /= np.float32(1) + abs(chroma)
            features[cell, HOG_CHANNEL_COUNT + 2 + k] = max(chroma, zero)
            features[cell, HOG_CHANNEL_COUNT + 4 + k] = max(-chroma, zero)


@compiled
def _count_patterns(padded: Float32Array, histograms: Float32Array) -> None:
    """Count each pixel's pattern in `histograms`. Neighbours are 2 pixels away, as is `padded`'s border."""
    rows, columns, _ = histograms.shape
    patterns = np.empty(CELL_SIZE * columns, np.uint32)
    for y in range(CELL_SIZE * rows):
        for x in range(len(patterns)):
            level = padded[y + 2, x + 2] + np.float32(LBP_THRESHOLD)
            left, above = padded[y + 2, x] > level, padded[y, x + 2] > level
            right, below = padded[y + 2, x + 4] > level, padded[y + 4, x + 2] > level
            patterns[x] = left + 2 * above + 4 * right + 8 * below
        for x in range(len(patterns)):
            histograms[y // CELL_SIZE, x // CELL_SIZE, patterns[x]] += np.float32(1 / CELL_SIZE**2)
