"""A coarse template of the target in each camera, which is cheap to match over a large part of the image."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from ...core.compiled import Float32Array
from ...core.correlation import find_subpixel_peak
from ...core.frame import Camera
from ...core.geometry import Box, Float64Array
from .features import choose_grid, compute_cell_weights
from .sampler import PatchSampler

TARGET_CELLS = 5
"""Cells across the target. The template has one more on each side."""
COARSE_LEARNING_RATE = 0.2
MIN_PROPOSAL_SCORE = 0.3
MIN_SEARCH_WEIGHT = 0.2
"""A camera of less weight is not searched."""
_MARGIN_CELLS = 6
"""Around a template, for the mean of its surroundings."""


class Proposal(NamedTuple):
    """A box in which the target may be."""

    score: float
    box: Box


class CoarseTemplates:
    """Each cell holds the means of the sampler's planes, and the strength of horizontal and of vertical gradients."""

    def __init__(self, size: Float64Array) -> None:
        self.grid = np.array(choose_grid(size, TARGET_CELLS))
        """The columns and rows of cells across the target."""
        columns, rows = self.grid.tolist()
        self._cell_weights = compute_cell_weights((columns + 2, rows + 2), 0.5) ** 2
        self._templates: dict[Camera, Float32Array] = {}

    def learn_box(self, samplers: list[PatchSampler], box: Box) -> None:
        """Blend in the target's `box` in each of `samplers`."""
        inside = slice(_MARGIN_CELLS, -_MARGIN_CELLS)
        for sampler in samplers:
            cells = self._compute_cells(sampler, box.centre, box.size / self.grid, self.grid + 2 + 2 * _MARGIN_CELLS)
            template = self._templates.setdefault(sampler.camera, cells[:, inside, inside].copy())
            template += np.float32(COARSE_LEARNING_RATE) * (cells[:, inside, inside] - template)

    def find_proposals(
        self, samplers: list[PatchSampler], box: Box, bounds: Box, tile_cells: int, count: int
    ) -> list[Proposal]:
        """Return the best `count` boxes of the size of `box`, in a square of `tile_cells` around it within `bounds`."""
        pitch = box.size / self.grid
        reach = (bounds.size + box.size) / 2
        low = np.maximum(box.centre - pitch * tile_cells / 2, bounds.centre - reach)
        high = np.minimum(box.centre + pitch * tile_cells / 2, bounds.centre + reach)
        grid = np.maximum(((high - low) / pitch).round().astype(int), self.grid + _MARGIN_CELLS)
        useful = [each for each in samplers if each.camera in self._templates and each.weight > MIN_SEARCH_WEIGHT]
        if not useful:
            return []
        scores = np.zeros((grid - self.grid - 1)[::-1], np.float32)
        for sampler in useful:
            cells = self._compute_cells(sampler, (low + high) / 2, pitch, grid)
            share = np.float32(sampler.weight / sum(each.weight for each in useful))
            scores += share * compute_similarities(cells, self._templates[sampler.camera], self._cell_weights)
        origin = (low + high) / 2 - pitch * (np.array(scores.shape[::-1]) - 1) / 2
        across, down = (self.grid // 2 + 1).tolist()
        proposals = []
        for _ in range(count):
            _, score, _, (column, row) = cv2.minMaxLoc(scores)
            if not score > MIN_PROPOSAL_SCORE:
                break
            proposals.append(
                Proposal(score, Box.from_center(origin + pitch * find_subpixel_peak(scores, row, column), box.size))
            )
            scores[max(row - down, 0) : row + down + 1, max(column - across, 0) : column + across + 1] = 0
        return proposals

    def _compute_cells(
        self, sampler: PatchSampler, centre: Float64Array, pitch: Float64Array, grid: np.ndarray
    ) -> Float32Array:
        """Return planes × rows × columns for `grid` cells of size `pitch`, minus the mean of their surroundings."""
        columns, rows = grid.tolist()
        planes = sampler.window(centre, pitch * grid, (2 * columns, 2 * rows))
        gradients = (np.abs(cv2.Sobel(planes[0], -1, x, 1 - x, ksize=1, scale=2)) for x in (1, 0))
        cells = np.array(
            [cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_AREA) for plane in (*planes, *gradients)]
        )
        surroundings = tuple((self.grid + 7 | 1).tolist())
        for plane in cells:
            plane -= cv2.blur(plane, surroundings)
        return cells


def compute_similarities(cells: Float32Array, template: Float32Array, cell_weights: Float32Array) -> Float32Array:
    """Return 2x·t / (‖x‖² + ‖t‖²) for each position of `template` in `cells`: a cosine that also compares contrast."""
    factors = 2 * template * cell_weights
    products = sum(cv2.filter2D(plane, -1, kernel, anchor=(0, 0)) for plane, kernel in zip(cells, factors, strict=True))
    energies = np.einsum("kij,kij->ij", cells, cells)
    offset = float(np.vdot(factors, template)) / 2 + 0.01
    similarities = products / cv2.filter2D(energies, -1, cell_weights, anchor=(0, 0), delta=offset)
    return np.asarray(similarities[: 1 - template.shape[1], : 1 - template.shape[2]])
