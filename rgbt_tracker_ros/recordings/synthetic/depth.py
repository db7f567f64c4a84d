"""Simulation of a stereo depth camera."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.geometry import Float64Array
from .panels import ProjectedPanel
from .random_streams import RandomStream, create_rng
from .scene_description import Scene, SceneDepth


class DepthSensor:
    """The depth camera of `scene`, or a default one if it has none.

    It computes inverse depth, which is linear across the image of a plane, and in which stereo noise is uniform.
    """

    def __init__(self, scene: Scene) -> None:
        rng = create_rng(scene.seed, RandomStream.DEPTH_NOISE)
        settings = scene.depth or SceneDepth()
        width, height = self._size = scene.get_camera("depth").size
        self._seed = scene.seed
        self._max_range = settings.max_range
        self._units_per_meter = 1000 * (1 + settings.scale_error * rng.standard_normal())
        self._noise = settings.noise * rng.standard_normal((2 * height, width), np.float32)
        self._noise[rng.random(self._noise.shape) < settings.hole_fraction] = -np.inf
        self._columns = np.arange(width, dtype=np.float32)
        self._rows = np.arange(height, dtype=np.float32)[:, None]

    def render_image(
        self, surfaces: Sequence[ProjectedPanel], billboards: Sequence[ProjectedPanel], seconds: float
    ) -> NDArray[np.uint16]:
        """Return the depth of `billboards` and of the enclosing, unbounded `surfaces`, with the noise at `seconds`.

        Values are millimeters, and 0 where there is no measurement.
        """
        inverse_depth = np.zeros(self._size[::-1], np.float32)
        for panel in surfaces:
            np.maximum(inverse_depth, self._compute_inverse_depth(panel, slice(None), slice(None)), out=inverse_depth)
        for panel in billboards:
            if not np.isnan(panel.bounds[0]):
                left, top, right, bottom = (panel.bounds + np.array([0, 0, 1, 1])).clip(0, self._size * 2).astype(int)
                crop = np.s_[top:bottom, left:right]
                y, x = np.mgrid[crop]
                is_opaque = panel.sample_opacity(np.c_[x.ravel(), y.ravel(), np.ones(x.size)]).reshape(x.shape) > 0.5
                region = inverse_depth[crop]
                np.maximum(region, self._compute_inverse_depth(panel, *crop), out=region, where=is_opaque)
        height = len(inverse_depth)
        offset = create_rng(self._seed, RandomStream.DEPTH_NOISE_OFFSET, seconds=seconds).integers(height)
        inverse_depth += self._noise[offset : offset + height]
        is_valid = inverse_depth > 1 / self._max_range
        depth = np.divide(self._units_per_meter, inverse_depth, out=np.zeros_like(inverse_depth), where=is_valid)
        return depth.astype(np.uint16)

    def _compute_inverse_depth(self, panel: ProjectedPanel, rows: slice, columns: slice) -> Float64Array:
        x_gradient, y_gradient, constant = np.linalg.inv(panel.matrix)[2].tolist()
        return np.asarray((x_gradient * self._columns[columns] + constant) + y_gradient * self._rows[rows])
