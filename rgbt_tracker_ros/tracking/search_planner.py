"""Chooses where in the image to look for a target that is not seen."""

from __future__ import annotations

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from ..core.geometry import Box, Float64Array
from ..core.observation import Observation
from .appearance.coarse_templates import Proposal
from .target_appearance import TargetAppearance

WIDE_TILE_CELLS = 88
NEAR_TILE_CELLS = 36
"""Cells across a tile of the sweep, and across the tile around the prediction. They bound the cost of a frame."""
PROPOSALS_PER_TILE = 6
SEARCH_SCALES = (1, 1, 1.4, 1, 0.7, 1, 2, 0.5)
"""The sizes that successive sweeps look for, since a target may return nearer or further away."""
DISTANCE_PENALTY = 0.3
RESIZE_PENALTY = 0.15
RETRY_PENALTY = 0.4
"""The fractions of its score that a proposal loses far from the prediction, at another size, and once tried."""
RETRY_TIME_CONSTANT = 1.0
"""Seconds over which a position that was tried regains its score."""


class SearchPlanner:
    """One search: around the prediction on every frame, and over the whole image tile by tile."""

    def __init__(self, appearance: TargetAppearance) -> None:
        self._appearance = appearance
        self._sweep_count = 0
        self._tiles: list[Box] = []
        self._tried: deque[tuple[float, float, float]] = deque(maxlen=64)
        """The x, y and stamp of each recent proposal."""

    def restart_sweep(self) -> None:
        """Begin again with the expected size and the nearest tiles."""
        self._sweep_count = 0
        self._tiles = []

    def propose_boxes(
        self, observation: Observation, bounds: Box, expected: Box, examined: list[Box], count: int
    ) -> list[Box]:
        """Return the best `count` boxes for an `expected` target, apart from those `examined` on this frame."""
        proposals = self._find_proposals(observation, bounds, expected)
        if not proposals:
            return []
        centres = np.array([proposal.box.centre for proposal in proposals])
        scores = np.array([score * (1 - RESIZE_PENALTY * (box.width != expected.width)) for score, box in proposals])
        squared_distances = ((centres - expected.centre) ** 2).sum(1) / (4 * expected.width * expected.height)
        scores *= 1 - DISTANCE_PENALTY + DISTANCE_PENALTY / (1 + squared_distances)

        def find_coincident(others: Float64Array) -> NDArray[np.bool_]:
            return np.asarray((np.abs(centres[:, None] - others) < expected.size / 2).all(2))

        tried = np.reshape(self._tried, (-1, 3))
        recency = np.exp((tried[:, 2] - observation.stamp) / RETRY_TIME_CONSTANT)
        scores *= (1 - RETRY_PENALTY) ** find_coincident(tried[:, :2]).dot(recency)
        scores[find_coincident(np.reshape([box.centre for box in examined], (-1, 2))).any(1)] = 0
        boxes: list[Box] = []
        while len(boxes) < count and scores.max() > 0:
            best = int(scores.argmax())
            boxes.append(proposals[best].box)
            scores[find_coincident(centres[best, None])[:, 0]] = 0
            self._tried.append((centres.item(best, 0), centres.item(best, 1), observation.stamp))
        return boxes

    def _find_proposals(self, observation: Observation, bounds: Box, expected: Box) -> list[Proposal]:
        """Return those of the next wide tile, and of the tile around the prediction."""
        if not self._tiles:
            self._tiles = self._plan_sweep(bounds, expected)
        tile = self._tiles.pop()
        tiles = [(tile, WIDE_TILE_CELLS)]
        if tile is not expected and (self._sweep_count > 1 or self._tiles):
            tiles.append((expected, NEAR_TILE_CELLS))
        views, templates = self._appearance.views, self._appearance.coarse_templates
        return [
            proposal
            for box, cells in tiles
            for proposal in templates.find_proposals(
                views.create_samplers(observation, box), box, bounds, cells, PROPOSALS_PER_TILE
            )
        ]

    def _plan_sweep(self, bounds: Box, expected: Box) -> list[Box]:
        """Return a box of the size to look for at the centre of each tile, the nearest last. Tiles overlap by a box."""
        size = expected.size * SEARCH_SCALES[self._sweep_count % len(SEARCH_SCALES)]
        self._sweep_count += 1
        grid = self._appearance.coarse_templates.grid
        columns, rows = (math.ceil(count) for count in bounds.size / (size / grid * (WIDE_TILE_CELLS - grid - 2)))
        xs = [bounds.x + bounds.width * (column + 0.5) / columns for column in range(columns)]
        ys = [bounds.y + bounds.height * (row + 0.5) / rows for row in range(rows)]
        tiles = sorted(
            (Box.from_center((x, y), size) for y in ys for x in xs),
            key=lambda tile: -math.dist(tile.centre, expected.centre),
        )
        return [*tiles, expected] if self._sweep_count == 1 and len(tiles) > 1 else tiles
