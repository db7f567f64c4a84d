"""Finds the surfaces that a depth image shows inside another camera's box."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..cameras.calibration.camera_model import CameraModel
from ..core.frame import Camera, Pixels
from ..core.geometry import Box, Float64Array

_CENTRAL_FRACTION = 0.6
"""The fraction of the box's width and height that is sampled. Its border is mostly background."""
_SAMPLE_COUNT = 16
_MAX_SAMPLE_COUNT = 96
"""Along each axis: the samples across the box, and across the region that the parallax sweeps."""
_MIN_DISTANCE = 0.3
"""Metres at which the largest parallax is computed."""
_RELATIVE_THICKNESS = 0.04
"""Depths within this fraction of each other are one surface."""
_MIN_COVERAGE = 0.12
"""The fraction of the sampled region that a surface must cover."""
_GRID = np.stack(np.meshgrid([-0.5, 0, 0.5], [-0.5, 0, 0.5]), -1).reshape(-1, 2)


@dataclass(frozen=True)
class Surface:
    """Depth pixels in a box that lie at about one distance."""

    depth: float
    """Along the optical axis of the camera in which the box lies."""
    coverage: float
    """The fraction of the box's central region, weighted towards its centre."""


@dataclass(frozen=True, eq=False)
class DepthView:
    """A decoded depth image, with its intrinsics and extrinsics."""

    stamp_ns: int
    pixels: Pixels
    camera_model: CameraModel
    camera: Camera
    """The camera in whose boxes it is searched."""
    pose: Float64Array
    """4×4, from the depth camera's optical frame to that of `camera`."""

    @cached_property
    def _inverse_pose(self) -> Float64Array:
        return np.asarray(np.linalg.inv(self.pose), float)

    def find_surfaces(self, box: Box, box_model: CameraModel) -> list[Surface]:
        """Return the surfaces in `box`, nearest first. `box_model` is the model of `camera`.

        The depth pixels are projected into `camera`, so no range has to be assumed.
        """
        rays = box_model.unproject_points(box.centre - 0.5 + _GRID * _CENTRAL_FRACTION * box.size)
        rotated_rays = rays @ self._inverse_pose[:3, :3].T
        far_pixels = self.camera_model.project_rays(rotated_rays)
        near_pixels = self.camera_model.project_rays(rotated_rays * _MIN_DISTANCE + self._inverse_pose[:3, 3])
        far_pixels = far_pixels[np.isfinite(far_pixels[:, 0])]
        near_pixels = near_pixels[np.isfinite(near_pixels[:, 0])]
        if not len(far_pixels):
            return []
        extreme_pixels = np.vstack([far_pixels, near_pixels])
        top_left = np.floor(extreme_pixels.min(0)).clip(0, self.camera_model.size)
        bottom_right = (np.ceil(extreme_pixels.max(0)) + 1).clip(0, self.camera_model.size)
        if not (bottom_right > top_left).all():
            return []
        step = (
            np.maximum(np.ptp(far_pixels, axis=0) / _SAMPLE_COUNT, (bottom_right - top_left) / _MAX_SAMPLE_COUNT)
            .clip(1, 1e6)
            .astype(int)
        )
        columns, rows = (slice(int(top_left[axis]), int(bottom_right[axis]), int(step[axis])) for axis in (0, 1))
        depths = self.pixels[rows, columns].ravel()
        grid = np.mgrid[rows, columns].reshape(2, -1)[::-1].T
        depth_rays = self.camera_model.unproject_points(grid)
        # A hole is given a large depth, so that it lowers the coverage of the measured surfaces.
        points = (
            depth_rays * (np.nan_to_num(depths, nan=1e6) / depth_rays[:, 2])[:, None] @ self.pose[:3, :3].T
            + self.pose[:3, 3]
        )
        half_size = np.maximum(
            _CENTRAL_FRACTION * box.size / 2, np.divide(box_model.focal, self.camera_model.focal) * 0.75
        )
        offsets = (box_model.project_rays(points) + 0.5 - box.centre) / half_size
        weights = np.where(np.abs(offsets).max(1) <= 1, np.exp(-(offsets**2).sum(1)), 0)
        is_valid = (weights > 0) & np.isfinite(depths) & (points[:, 2] > 0)
        return _cluster_depths(points[is_valid, 2], weights[is_valid] / weights.sum()) if is_valid.any() else []


def _cluster_depths(depths: Float64Array, weights: Float64Array) -> list[Surface]:
    """Cluster depths greedily: take the band of `_RELATIVE_THICKNESS` with the most weight, remove it, and repeat."""
    order = np.argsort(depths)
    depths = depths[order]
    weights = weights[order]
    surfaces: list[Surface] = []
    lows, highs = (np.searchsorted(depths, depths * (1 + side * _RELATIVE_THICKNESS)) for side in (-1, 1))
    while True:
        cumulative_weights = np.concatenate([[0], np.cumsum(weights)])
        best = int(np.argmax(cumulative_weights[highs] - cumulative_weights[lows]))
        low = lows[best]
        high = highs[best]
        if (coverage := cumulative_weights[high] - cumulative_weights[low]) < _MIN_COVERAGE:
            return sorted(surfaces, key=lambda surface: surface.depth)
        surfaces.append(
            Surface(
                float(depths[np.searchsorted(cumulative_weights, cumulative_weights[low] + coverage / 2) - 1]),
                float(coverage),
            )
        )
        weights[low:high] = 0
