"""Independent random streams, so that each part of a scene depends only on the scene's seed."""

from __future__ import annotations

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """The values are part of the seed, so changing one changes every scene."""

    YARD = 0
    OCCLUDERS = 1
    IMAGE_NOISE = 2
    BODIES = 3
    LAYOUT = 4
    DEPTH_NOISE = 5
    DEPTH_NOISE_OFFSET = 6
    LIDAR_NOISE = 7
    NIGHT_LAYOUT = 8


def create_rng(
    seed: int, stream: int, *, index: int | None = None, seconds: float | None = None
) -> np.random.Generator:
    """Return the generator of `stream` for the scene's `seed`, optionally for one walker `index` or time `seconds`."""
    key = index if seconds is None else abs(round(seconds * 1e6))
    return np.random.default_rng([seed, int(stream)] if key is None else [seed, int(stream), key])
