"""Rasterization of textured 3D rectangles through a pinhole camera."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from ...core.geometry import Float64Array
from .textures import Texture

NEAR_PLANE = 0.2  # m
_UNIT_SQUARE = np.array([[0.0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Mipmap:
    """`texture` at successively halved resolutions, which prevents aliasing at a distance."""

    def __init__(self, texture: Texture) -> None:
        self.levels = [texture]
        while min(texture.shape[:2]) >= 12:
            size = texture.shape[1] // 2, texture.shape[0] // 2
            texture = np.asarray(cv2.resize(texture, size, interpolation=cv2.INTER_AREA))
            self.levels.append(texture)

    def select_level(self, width: float) -> Texture:
        """Return the level for a projection of the whole texture that is `width` pixels wide."""
        return next((level for level in self.levels if level.shape[1] <= 1.6 * width), self.levels[-1])


@dataclass(frozen=True, eq=False)
class Panel:
    """A rectangle in the world frame, in meters. If it has an `opacity`, `texture` is premultiplied by it."""

    top_left: Float64Array
    width_vector: Float64Array
    height_vector: Float64Array
    texture: Mipmap
    opacity: Mipmap | None = None  # only a walker has one


class ProjectedPanel:
    """`panel` in one image. `projection` is the 3×4 matrix from the world to `(x · depth, y · depth, depth)`.

    `matrix` maps the unit square to those coordinates. `depth` is the center's, in meters. `bounds` is left, top,
    right and bottom in `Box` coordinates, or NaN if any corner is behind the near plane.
    """

    def __init__(self, panel: Panel, projection: Float64Array) -> None:
        self.panel = panel
        self.matrix = projection[:, :3] @ np.array([panel.width_vector, panel.height_vector, panel.top_left]).T
        self.matrix[:, 2] += projection[:, 3]
        self._corners = _UNIT_SQUARE @ self.matrix.T
        self.depth = float(self._corners[:, 2].mean())
        self.bounds = np.full(4, np.nan)
        if self._corners[:, 2].min() >= NEAR_PLANE:
            self.bounds = _compute_bounds(self._corners[:, :2] / self._corners[:, 2:] + 0.5)

    def sample_opacity(self, pixels: Float64Array) -> Float64Array:
        """Return the opacity, from 0 to 1, at `pixels`, which are rows of `(x, y, 1)`."""
        points = pixels @ np.linalg.inv(self.matrix).T
        uv = points[:, :2] / points[:, 2:]
        is_inside = ((uv >= 0) & (uv < 1)).all(1)
        if self.panel.opacity is None:
            return is_inside.astype(float)
        opacity = self.panel.opacity.levels[0]
        columns, rows = (uv * is_inside[:, None] * opacity.shape[::-1]).astype(int).T
        return is_inside * opacity[rows, columns] / 255

    def draw_surface(self, image: Texture, focal_length: float, depths: tuple[float, ...], blur: float = 0) -> None:
        """Draw a large opaque panel into `image`, with one mipmap level for each interval of `depths` (m).

        `focal_length` is in pixels. `blur` (1/m) selects coarser levels, for a surface at a grazing angle.
        """
        height, width = image.shape[:2]
        polygon = self._corners
        for plane in ((1, 0, 1), (-1, 0, width), (0, 1, 1), (0, -1, height)):
            polygon = _clip_polygon(polygon, polygon @ plane)
        for near, far in pairwise(depths):
            part = _clip_polygon(polygon, polygon[:, 2] - near)
            part = _clip_polygon(part, far - part[:, 2])
            if len(part) < 3:
                continue
            points = part[:, :2] / part[:, 2:]
            depth = part[:, 2].mean()
            crop, origin = _crop_image(image, _compute_bounds(points))
            if crop.size:
                panel_width = float(np.linalg.norm(self.panel.width_vector))
                texture = self.panel.texture.select_level(focal_length * panel_width / depth / max(1, blur * depth))
                mask = np.zeros(crop.shape[:2], np.uint8)
                cv2.fillConvexPoly(mask, np.round(points - origin).astype(np.int32), (1,))
                cv2.copyTo(self._warp_texture(texture, crop, origin, cv2.BORDER_REPLICATE), mask, crop)

    def draw_billboard(self, image: Texture, thermal_contrast: float) -> None:
        """Alpha-blend the panel into `image`. `thermal_contrast`, from 0 to 1, scales a walker's thermal alpha."""
        if np.isnan(self.bounds[0]):
            return
        crop, origin = _crop_image(image, self.bounds)
        if not crop.size:
            return
        panel = self.panel
        width = self.bounds[2] - self.bounds[0]
        texture = panel.texture.select_level(width)
        opacity = panel.opacity.select_level(width) if panel.opacity else np.full(texture.shape[:2], 255, np.uint8)
        color, alpha = (self._warp_texture(layer, crop, origin, cv2.BORDER_CONSTANT) for layer in (texture, opacity))
        contrast = thermal_contrast if panel.opacity else 1.0
        color[..., 3] = cv2.convertScaleAbs(color[..., 3], alpha=contrast)
        transparency = 255 - cv2.merge([alpha, alpha, alpha, cv2.convertScaleAbs(alpha, alpha=contrast)])
        crop[:] = cv2.add(cv2.multiply(crop, transparency, scale=1 / 255), color)

    def _warp_texture(self, texture: Texture, crop: Texture, origin: tuple[int, int], border_mode: int) -> Texture:
        texels_from_uv = np.array([[texture.shape[1], 0, -0.5], [0, texture.shape[0], -0.5], [0, 0, 1]])
        image_from_crop = np.array([[1, 0, origin[0]], [0, 1, origin[1]], [0, 0, 1]])
        matrix = texels_from_uv @ np.linalg.inv(self.matrix) @ image_from_crop
        return cv2.warpPerspective(texture, matrix, crop.shape[1::-1], flags=_WARP_FLAGS, borderMode=border_mode)


def _compute_bounds(points: Float64Array) -> Float64Array:
    return np.concatenate([points.min(0), points.max(0)])


def _crop_image(image: Texture, bounds: Float64Array) -> tuple[Texture, tuple[int, int]]:
    left, top = np.maximum(np.floor(bounds[:2]) - 1, 0).astype(int).tolist()
    right, bottom = np.maximum(np.ceil(bounds[2:]) + 1, 0).astype(int).tolist()
    return image[top:bottom, left:right], (left, top)


def _clip_polygon(polygon: Float64Array, distances: Float64Array) -> Float64Array:
    """Return the part of a convex `polygon` on a plane's positive side, given the vertices' signed `distances`."""
    if (distances >= 0).all():
        return polygon
    vertices = []
    for index, distance in enumerate(distances):
        previous = distances[index - 1]
        if (previous >= 0) != (distance >= 0):
            vertices.append(
                polygon[index - 1] + (polygon[index] - polygon[index - 1]) * previous / (previous - distance)
            )
        if distance >= 0:
            vertices.append(polygon[index])
    return np.reshape(vertices, (-1, 3))
