"""A periodic image sequence of any size, which renders faster than a node can track it."""

from __future__ import annotations

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rgbt_tracker_ros import Box

Size = tuple[int, int]

CAMERAS = ("rgb", "thermal")
DEFAULT_SIZE = (640, 512)
SMALL_SIZE = (160, 120)
FULL_HD_SIZE = (1920, 1080)
FRAME_RATE = 30  # Hz
PERIOD = 40  # frames


class BenchmarkSequence:
    """`target_count` warm, textured squares of `target_size` pixels, which circle over a noisy textured background."""

    def __init__(self, size: Size = DEFAULT_SIZE, target_size: int = 40, target_count: int = 1, seed: int = 0) -> None:
        self.size = size
        self.target_size = target_size
        self.target_count = target_count
        self._rng = np.random.default_rng(seed)
        self._background = self._generate_texture(size, 16, 30, 130)
        self._target_textures = [
            self._generate_texture((target_size, target_size), target_size / 5, 110, 255) for _ in range(target_count)
        ]
        self._noise = self._rng.integers(0, 4, (size[1] + PERIOD, size[0], 3), np.uint8)

    def __str__(self) -> str:
        return f"{self.size[0]}x{self.size[1]}, {self.target_count} × {self.target_size} px"

    def get_box(self, frame_index: int, target_index: int = 0) -> Box:
        """Return the ground truth box of target `target_index` in frame `frame_index`."""
        column_count = math.ceil(math.sqrt(self.target_count))
        cell_size = np.array(self.size) / column_count
        cell_center = cell_size * (np.array(divmod(target_index, column_count)) + 0.5)
        radius = min(self.target_size / 3, (cell_size.min() - self.target_size) / 2)
        angle = 2 * math.pi * frame_index / PERIOD
        center = cell_center + radius * np.array([math.cos(angle), math.sin(angle)])
        return Box(*(center - self.target_size / 2).astype(int).tolist(), self.target_size, self.target_size)

    def render_images(self, frame_index: int, *, hide_targets: bool = False) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return frame `frame_index` as BGR and as centikelvin. With `hide_targets`, it is only the background."""
        rgb = self._background.copy()
        for target_index, texture in enumerate([] if hide_targets else self._target_textures):
            x, y, width, height = map(int, self.get_box(frame_index, target_index))
            rgb[y : y + height, x : x + width] = texture
        rgb = cv2.add(rgb, self._noise[frame_index % PERIOD :][: len(rgb)])
        return rgb, cv2.extractChannel(rgb, 1).astype(np.uint16) * np.uint16(4) + np.uint16(29000)

    def _generate_texture(self, size: Size, cell_size: float, low: int, high: int) -> NDArray[Any]:
        cells = self._rng.integers(low, high, (round(size[1] / cell_size), round(size[0] / cell_size), 3), np.uint8)
        return cv2.resize(cells, size)
