"""Simulation of a 2D lidar, by ray casting against the walkers, the occluders and the yard's walls."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...core.geometry import Float64Array
from ...localization.lidar import LaserScan
from .body import Circle
from .scene_description import YARD_HALF_WIDTH, Occluder, SceneLidar

_MIN_RANGE = 0.1  # m


def simulate_scan(
    lidar: SceneLidar,
    base_pose: Float64Array,
    circles: Sequence[Circle],
    occluders: Sequence[Occluder],
    rng: np.random.Generator,
) -> LaserScan:
    """Return one scan of `circles` and `occluders` by `lidar`, from the 4×4 `base_pose`, with noise from `rng`.

    Occluders are perpendicular to the base's heading, as in the cameras' images.
    """
    pose = base_pose @ lidar.mount
    origin = pose[:2, 3]
    forward, left = base_pose[:2, :2].T
    angle_increment = 2 * math.pi / lidar.beam_count
    angles = -math.pi + angle_increment * np.arange(lidar.beam_count)
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ pose[:2, :2].T
    with np.errstate(divide="ignore", invalid="ignore"):
        ranges = np.abs((np.copysign(YARD_HALF_WIDTH, directions) - origin) / directions).min(1)
        for center, radius in circles:
            offset = center - origin
            projections = directions @ offset
            distances = projections - np.sqrt(radius**2 - offset @ offset + projections**2)
            np.minimum(ranges, distances, out=ranges, where=distances > 0)
        for occluder in occluders:
            if occluder.height > lidar.position[2]:
                offset = np.array([occluder.x, occluder.y]) - origin
                distances = offset @ forward / (directions @ forward)
                is_within_width = np.abs((distances[:, None] * directions - offset) @ left) <= occluder.width / 2
                np.minimum(ranges, distances, out=ranges, where=(distances > 0) & is_within_width)
    ranges += lidar.noise * rng.standard_normal(lidar.beam_count)
    # As in REP 117: too far is +Inf, too near is -Inf, and a failed measurement is NaN.
    ranges[ranges > lidar.max_range] = np.inf
    ranges[ranges < _MIN_RANGE] = -np.inf
    ranges[rng.random(lidar.beam_count) < lidar.dropout_fraction] = np.nan
    return LaserScan(
        0, ranges.astype(np.float32), -math.pi, angle_increment, range_min=_MIN_RANGE, range_max=lidar.max_range
    )
