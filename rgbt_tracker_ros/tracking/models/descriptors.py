"""The feature vectors of particles, for both papers' models."""

from __future__ import annotations

import numpy as np

from ...core.compiled import Float32Array
from ...core.geometry import Float64Array
from ..appearance.cells import CELL_SIZE, HOG_CHANNEL_COUNT, compute_cell_features, compute_lbp_histograms
from ..appearance.features import (
    FeatureMap,
    choose_grid,
    compute_cell_weights,
    normalise_descriptors,
    subtract_channel_means,
)
from ..appearance.sampler import PatchSampler
from .builtin import ParticleSettings
from .search_window import SearchWindow

SEARCH_RADIUS = 1.1
"""About how far particles may be from the window's centre, in sizes of the target."""
CONTEXT_EDGE_WEIGHT = 0.4
"""The weight of a descriptor's outer cells, if it extends beyond the box."""

_PIXEL_WEIGHTS = np.ones((16, 16), np.float32)
"""The `pixels` feature has the paper's 16×16 grey values, with equal weights."""


class DescriptorExtractor:
    """Describes the particles of a target whose first box has `size`, from one feature map for each window."""

    def __init__(self, settings: ParticleSettings, size: Float64Array) -> None:
        grid = choose_grid(size, settings.cells)
        margin = round(SEARCH_RADIUS * settings.cells / settings.context)
        cell_size = settings.context / np.array(grid)
        window_grid = grid[0] + 2 * margin, grid[1] + 2 * margin
        self.search_radius: Float64Array = margin * cell_size
        """`SEARCH_RADIUS` along x and y, rounded to whole cells."""
        self._window_size = cell_size * window_grid
        # A map has features at every half cell.
        self._pixel_grid = 2 * CELL_SIZE * window_grid[0], 2 * CELL_SIZE * window_grid[1]
        self._state_scale = np.array([1, 1, settings.context, settings.context, 1, 1], float)
        self._cell_weights = compute_cell_weights(grid, CONTEXT_EDGE_WEIGHT if settings.context > 1 else 1.0)

    def describe_particles(
        self, window: SearchWindow, sampler: PatchSampler, feature: str, states: Float64Array
    ) -> Float32Array:
        """Return a row of about unit length for each of `states`, from the map of `feature` in `sampler`'s `window`."""
        feature_map = window.get_features(sampler, self._compute_feature_map, feature)
        states = states * self._state_scale
        if feature != "pixels":
            return feature_map.compute_descriptors(states, self._cell_weights)
        pixels = feature_map.sample_cells(states, _PIXEL_WEIGHTS)
        pixels -= pixels.mean(1, keepdims=True)
        normalise_descriptors(pixels)
        return pixels

    def _compute_feature_map(self, window: SearchWindow, sampler: PatchSampler, feature: str) -> FeatureMap:
        planes = window.get_features(sampler, self._sample_planes)
        if feature == "pixels":
            values = planes[0].reshape(*planes.shape[1:], 1)
        elif feature == "hog":
            # This keeps its mean, without which it would seldom outweigh the paper's λ₁.
            values = np.ascontiguousarray(compute_cell_features(planes, smooth=True)[..., :HOG_CHANNEL_COUNT])
        else:
            values = compute_lbp_histograms(planes[0]) if feature == "lbp" else compute_cell_features(planes, True)
            subtract_channel_means(values)
        return FeatureMap(values, window.centre, window.target_size * self._window_size)

    def _sample_planes(self, window: SearchWindow, sampler: PatchSampler) -> Float32Array:
        return sampler.window(window.centre, window.target_size * self._window_size, self._pixel_grid)
