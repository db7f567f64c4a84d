"""Dense feature maps, and the descriptors of boxes that are interpolated from them.

Candidates overlap, so features are computed once for a window, and each candidate reads its cells from the map.
"""

from __future__ import annotations

import math

import numpy as np

from ...core.compiled import Float32Array, compiled
from ...core.errors import InputError
from ...core.geometry import Float64Array
from .sampler import Grid

DESCRIPTOR_NORM_OFFSET = 0.05
"""Added to a descriptor's norm before the division by it, so that a flat patch is not amplified to unit length."""


def choose_grid(size: Float64Array, side: float) -> Grid:
    """Return about `side`² cells for a box of `size`. A long box gets long cells, so that its short side has a few."""
    stretch = min(max((size[0] / size[1]) ** 0.35, 0.58), 1 / 0.58)
    return max(2, round(side * stretch)), max(2, round(side / stretch))


def compute_cell_weights(grid: Grid, edge_weight: float) -> Float32Array:
    """Return rows × columns weights for `grid`, from 1 at its centre to `edge_weight` at the middle of each side."""
    across, down = (1 - (1 - edge_weight) * np.linspace(-1, 1, count) ** 2 for count in grid)
    return np.outer(down, across).astype(np.float32)


def subtract_channel_means(values: Float32Array) -> None:
    """Subtract each channel's mean from rows × columns × channels `values`, in place."""
    _subtract_channel_means(values.reshape(-1, values.shape[2]))


class FeatureMap:
    """Rows × columns × channels `values` over the rectangle of `centre` and `size` in the reference image.

    A state is a row of centre x, centre y, width, height, rotation and skew.
    """

    def __init__(self, values: Float32Array, centre: Float64Array, size: Float64Array) -> None:
        if min(values.shape[:2]) < 2:
            raise InputError(f"a feature map needs at least 2 rows and 2 columns, but its shape is {values.shape}")
        self.values = values
        self.centre = centre
        self.size = size

    def sample_cells(self, states: Float64Array, cell_weights: Float32Array) -> Float32Array:
        """Return a row for each of `states`: the features at the centres of its cells, times `cell_weights`.

        The shape of `cell_weights` gives the rows and columns of cells.
        """
        cells = np.empty((len(states), cell_weights.size, self.values.shape[2]), np.float32)
        _interpolate_cells(self.values, self.centre, self.size, states, cell_weights, cells)
        return cells.reshape(len(states), cells.shape[1] * cells.shape[2])

    def compute_descriptors(self, states: Float64Array, cell_weights: Float32Array) -> Float32Array:
        """Return `sample_cells` of `states` and `cell_weights`, with each row scaled to about unit length."""
        descriptors = self.sample_cells(states, cell_weights)
        normalise_descriptors(descriptors)
        return descriptors


@compiled
def normalise_descriptors(descriptors: Float32Array) -> None:
    """Scale each row of `descriptors` to about unit length, in place."""
    for row in range(len(descriptors)):
        energy = np.float32(0)
        for i in range(descriptors.shape[1]):
            energy += descriptors[row, i] * descriptors[row, i]
        scale = np.float32(1 / (math.sqrt(energy) + DESCRIPTOR_NORM_OFFSET))
        for i in range(descriptors.shape[1]):
            descriptors[row, i] *= scale


@compiled
def _subtract_channel_means(cells: Float32Array) -> None:
    cell_count, channel_count = cells.shape
    means = np.zeros(channel_count, np.float32)
    for cell in range(cell_count):
        for channel in range(channel_count):
            means[channel] += cells[cell, channel] * np.float32(1 / cell_count)
    for cell in range(cell_count):
        for channel in range(channel_count):
            cells[cell, channel] -= means[channel]


@compiled
def _interpolate_cells(
    values: Float32Array,
    centre: Float64Array,
    size: Float64Array,
    states: Float64Array,
    cell_weights: Float32Array,
    cells: Float32Array,
) -> None:
    """Fill states × cells × channels `cells` by bilinear interpolation of `values`, with replicated edges."""
    height, width, channel_count = values.shape
    rows, columns = cell_weights.shape
    scale_x, scale_y = width / size[0], height / size[1]
    # The centres of the cells, from -0.5 to 0.5 across a box.
    us, vs = np.empty(rows * columns, np.float32), np.empty(rows * columns, np.float32)
    for cell in range(rows * columns):
        us[cell] = (cell % columns + 0.5) / columns - 0.5
        vs[cell] = (cell // columns + 0.5) / rows - 0.5
    xs, ys = np.empty(rows * columns, np.float32), np.empty(rows * columns, np.float32)
    weights = cell_weights.reshape(-1)
    for index in range(len(states)):
        box_width, box_height, skew = states[index, 2], states[index, 3], states[index, 5]
        cosine, sine = math.cos(states[index, 4]), math.sin(states[index, 4])
        # The affine map from a cell's centre to the pixels of the feature map.
        a, b = np.float32(scale_x * box_width * cosine), np.float32(scale_x * box_height * (skew * cosine - sine))
        d, e = np.float32(scale_y * box_width * sine), np.float32(scale_y * box_height * (skew * sine + cosine))
        c = np.float32(scale_x * (states[index, 0] - centre[0]) + (width - 1) / 2)
        f = np.float32(scale_y * (states[index, 1] - centre[1]) + (height - 1) / 2)
        for cell in range(rows * columns):
            # In this argument order NaN gives index 0.
            xs[cell] = min(np.float32(width - 1.001), max(np.float32(0), a * us[cell] + b * vs[cell] + c))
            ys[cell] = min(np.float32(height - 1.001), max(np.float32(0), d * us[cell] + e * vs[cell] + f))
        for cell in range(rows * columns):
            left, top = np.uint32(xs[cell]), np.uint32(ys[cell])
            right, bottom = left + np.uint32(1), top + np.uint32(1)
            across = xs[cell] - np.float32(left)
            bottom_weight = weights[cell] * (ys[cell] - np.float32(top))
            top_weight = weights[cell] - bottom_weight
            top_right, bottom_right = top_weight * across, bottom_weight * across
            top_left, bottom_left = top_weight - top_right, bottom_weight - bottom_right
            for channel in range(channel_count):
                cells[index, cell, channel] = (
                    top_left * values[top, left, channel]
                    + top_right * values[top, right, channel]
                    + bottom_left * values[bottom, left, channel]
                    + bottom_right * values[bottom, right, channel]
                )
