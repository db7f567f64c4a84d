"""Finds the free-standing objects that a laser scan shows within a wedge.

The returns are split into segments, and those of a larger surface, such as a wall, are dropped. The rest are clustered
by distance, so that two legs form one object.
"""

from __future__ import annotations

import math
from itertools import pairwise
from statistics import median

import numpy as np

from ..core.geometry import Float64Array
from .lidar import TransformedScan, wrap_angle

# Offsets across the wedge are in units of its half width: the wedge spans -1 to 1.
_MAX_SEGMENT_OFFSET = 1.8
"""A segment that extends beyond this offset is part of something wider than the target."""
_MAX_POINT_OFFSET = 3.0
"""The offset up to which returns are read."""
_MIN_WALL_OFFSET = 1.2
"""The offset beyond which returns are fitted by a wall."""
_SEGMENT_STEP = 0.12
"""Metres in range between neighbouring beams that end a segment, besides what a slanted surface explains."""
_MAX_OBJECT_DEPTH = 0.65
"""Metres along the ray within which segments are one object: a person's stride."""


def find_objects(scan: TransformedScan, azimuth: float, half_width: float) -> list[tuple[float, float]]:
    """Return each object of `scan` within `azimuth` ± `half_width` (rad), nearest first.

    An object is its distance from the camera in the scan's plane (m), and the fraction of the wedge that it covers.
    """
    clusters: list[list[tuple[float, float]]] = []
    for segment in sorted(_find_segments(scan, azimuth, half_width)):
        if clusters and segment[0] - clusters[-1][0][0] < _MAX_OBJECT_DEPTH:
            clusters[-1].append(segment)
        else:
            clusters.append([segment])
    objects = []
    for cluster in clusters:
        total = sum(coverage for _, coverage in cluster)
        objects.append((sum(distance * coverage for distance, coverage in cluster) / total, min(total, 1.0)))
    return objects


def _find_segments(scan: TransformedScan, azimuth: float, half_width: float) -> list[tuple[float, float]]:
    """Return the distance and the coverage of each segment in the wedge that is not part of a wall."""
    angles, x, y = scan.points
    # Far away, the wedge may be narrower than the gap between two beams.
    increment = abs(scan.scan.angle_increment)
    half_width = max(half_width, increment / 2)
    max_angle = _MAX_POINT_OFFSET * half_width + 2 * increment
    projections = x * math.cos(azimuth) + y * math.sin(azimuth)
    distances = np.sqrt(x * x + y * y)
    (indices,) = np.nonzero(projections >= math.cos(min(max_angle, math.pi)) * distances)
    # Sorting about the wedge keeps a target whole where a full turn's last beam meets its first.
    relative_angles = wrap_angle(angles[indices] - azimuth)
    indices = indices[np.argsort(relative_angles)]
    offsets = wrap_angle(np.arctan2(y[indices], x[indices]) - azimuth) / half_width
    distances = distances[indices].clip(1e-3)
    steps = _SEGMENT_STEP + 3 * increment * distances
    breaks = (np.diff(np.sort(relative_angles)) > 2.5 * increment) | (np.abs(np.diff(distances)) > steps[1:])
    # Foliage makes hundreds of short segments, for which lists are quicker than arrays.
    clearances = (np.abs(distances - _fit_wall(offsets, distances)) - steps).tolist()
    weights = (np.exp(-(offsets**2)) * increment / (1.5 * half_width)).tolist()
    absolute_offsets = np.abs(offsets).tolist()
    distance_list = distances.tolist()
    segments = []
    for start, stop in pairwise([0, *(np.nonzero(breaks)[0] + 1).tolist(), len(indices)]):
        inside = [beam for beam in range(start, stop) if absolute_offsets[beam] <= 1]
        if not inside or max(absolute_offsets[start:stop]) > _MAX_SEGMENT_OFFSET:
            continue
        if median(clearances[beam] for beam in inside) < 0:
            continue  # A wall, seen through a gap such as the one between two legs.
        segments.append((median(distance_list[beam] for beam in inside), sum(weights[beam] for beam in inside)))
    return segments


def _fit_wall(offsets: Float64Array, distances: Float64Array) -> Float64Array:
    """Return the distance, at each offset, of a straight wall that extends past both sides of the wedge, or inf."""
    left = offsets > _MIN_WALL_OFFSET
    right = offsets < -_MIN_WALL_OFFSET
    is_outside = left | right
    if left.any() and right.any() and is_outside.sum() > 2 and np.ptp(offsets[left]) + np.ptp(offsets[right]) > 2:
        # Along a straight wall, the inverse of the distance is nearly quadratic in the angle.
        design = np.vander(offsets, 3)
        coefficients = np.linalg.lstsq(design[is_outside], 1 / distances[is_outside], rcond=None)[0]
        fitted = 1 / (design @ coefficients).clip(1e-6)
        if median(np.abs(fitted - distances)[is_outside].tolist()) < _SEGMENT_STEP:
            return np.asarray(fitted)
    return np.full(len(offsets), np.inf)
