"""Sensor data and exact ground truth of a scene, at any time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cameras.image import Sensor
from ...core.frame import CAMERAS, Camera, Frame
from ...core.geometry import Box, Float64Array
from ...localization.lidar import LaserScan
from . import textures
from .body import Gait, compute_cross_section, draw_sprites
from .depth import DepthSensor
from .lidar import simulate_scan
from .panels import NEAR_PLANE, Mipmap, Panel, ProjectedPanel
from .random_streams import RandomStream, create_rng
from .scene_description import YARD_HALF_WIDTH, KeyframeInterpolator, Scene, SceneLidar, create_pose
from .textures import Texture

BaseTrajectory = Callable[[float], Iterable[float]]
"""Maps seconds to the base's `x, y, yaw` in the world frame, in meters and radians."""

_MAX_NOISE_OFFSET = 64  # px
_STORED_NOISE_STD = 24  # 8-bit gray levels
_UP = np.array([0.0, 0, 1])


@dataclass(frozen=True, eq=False)
class TargetGroundTruth:
    """A walker's true state at one time."""

    box: Box | None  # includes occluded parts, and is clipped to the image; None if the walker is out of view
    visible: float  # the fraction of the silhouette that is in the image and not occluded
    position: Float64Array  # of the center, in meters in the world frame


class Renderer:
    """Renders `scene`. Each method's `seconds` counts from the scene's start, and calls may be in any order.

    `target` is an index into `scene.targets + scene.others`. `base` replaces the scene's keyframes for the base, so
    that a caller can control it. It is evaluated only at the time being rendered.
    """

    def __init__(self, scene: Scene, base: BaseTrajectory | None = None) -> None:
        self.scene = scene
        self._walkers = scene.targets + scene.others
        self._paths = [KeyframeInterpolator(walker.path) for walker in self._walkers]
        self._base_trajectory = base or KeyframeInterpolator(scene.base)
        self._light = KeyframeInterpolator(scene.light)
        self._thermal_contrast = KeyframeInterpolator(scene.thermal_contrast)
        sensors: tuple[Sensor, ...] = (*CAMERAS, "depth")
        self._calibrations = {name: (scene.get_camera(name).matrix, scene.get_camera(name).mount) for name in sensors}
        self._sprites = [
            draw_sprites(walker, create_rng(scene.seed, RandomStream.BODIES, index=index))
            for index, walker in enumerate(self._walkers)
        ]
        rng = create_rng(scene.seed, RandomStream.OCCLUDERS)
        self._occluder_textures = [Mipmap(textures.generate_board(occluder, rng)) for occluder in scene.occluders]
        # A static camera reuses its background over time, and aligned cameras share one rendering.
        self._get_background = lru_cache(2)(self._draw_background)
        self._get_view = lru_cache(1)(self._draw_view)

    def frame(self, seconds: float) -> Frame:
        """Return both images at `seconds`, regardless of the cameras' rates. The frame has no `thermal_to_rgb`."""
        return Frame(seconds, self.image("rgb", seconds), self.image("thermal", seconds))

    def image(self, camera: Camera, seconds: float) -> NDArray[Any]:
        """Return the image of `camera` at `seconds`: BGR, or thermal as 8-bit gray or 16-bit centikelvin."""
        settings = self.scene.get_camera(camera)
        width, height = settings.size
        projection = self._compute_projection(camera, seconds)
        view = self._get_view(seconds, projection.tobytes(), settings.size, settings.matrix[0, 0])
        rng = create_rng(self.scene.seed, CAMERAS.index(camera), seconds=seconds)
        left, top = rng.integers(_MAX_NOISE_OFFSET, size=2)
        noise = self._noise_fields[camera][top : top + height, left : left + width]
        gain = settings.noise / _STORED_NOISE_STD
        if camera == "rgb":
            color = cv2.cvtColor(view, cv2.COLOR_BGRA2BGR)
            return cv2.addWeighted(color, float(self._light(seconds)[0]), noise, gain, -128 * gain)
        thermal = cv2.GaussianBlur(cv2.extractChannel(view, 3), (3, 3), 0.8)
        if self.scene.raw_thermal:
            return cv2.addWeighted(thermal, 10, noise, 10 * gain, 28400 - 1280 * gain, dtype=cv2.CV_16U)
        return cv2.addWeighted(thermal, 1, noise, gain, -128 * gain)

    def depth(self, seconds: float) -> NDArray[np.uint16]:
        """Return the depth image at `seconds`, in millimeters along the optical axis. 0 is no measurement."""
        projection = self._compute_projection("depth", seconds)
        surfaces = [ProjectedPanel(panel, projection) for panel in _build_yard(self.scene.seed)]
        return self._depth_sensor.render_image(surfaces, self._project_billboards(seconds, projection), seconds)

    def scan(self, seconds: float) -> LaserScan:
        """Return the scan at `seconds`, without a stamp or frame id. A scene without a lidar uses the default one."""
        lidar = self.scene.lidar or SceneLidar()
        base_pose = self.base_pose(seconds)
        circles = []
        for index in self.list_present_walkers(seconds):
            gait = self._compute_gait(index, seconds)
            circles += compute_cross_section(self._walkers[index], gait, lidar.position[2], -base_pose[:2, 1])
        rng = create_rng(self.scene.seed, RandomStream.LIDAR_NOISE, seconds=seconds)
        return simulate_scan(lidar, base_pose, circles, self.scene.occluders, rng)

    def position(self, seconds: float, target: int = 0) -> Float64Array:
        """Return the center of the walker `target` at `seconds`, in meters in the world frame."""
        return np.append(self._paths[target](seconds), self._walkers[target].height / 2)

    def truth(self, seconds: float, target: int = 0, camera: Camera = "rgb") -> TargetGroundTruth:
        """Return the ground truth of the walker `target` in `camera` at `seconds`."""
        position = self.position(seconds, target)
        present_indices = self.list_present_walkers(seconds)
        if target not in present_indices:
            return TargetGroundTruth(None, 0.0, position)
        billboards = self._project_billboards(seconds, self._compute_projection(camera, seconds))
        billboard = billboards[present_indices.index(target)]
        image_size = self.scene.get_camera(camera).size
        start, end = billboard.bounds.reshape(2, 2).clip(0, image_size)
        if not (end > start).all():
            return TargetGroundTruth(None, 0.0, position)
        assert billboard.panel.opacity is not None
        silhouette = billboard.panel.opacity.select_level(24)
        rows, columns = np.nonzero(silhouette > 127)
        uv = (np.c_[columns, rows] + 0.5) / silhouette.shape[::-1]
        pixels = uv @ billboard.matrix[:, :2].T + billboard.matrix[:, 2]
        pixels /= pixels[:, 2:]
        visibility = ((pixels[:, :2] >= -0.5) & (pixels[:, :2] < np.subtract(image_size, 0.5))).all(1).astype(float)
        for other in billboards:
            if other.depth < billboard.depth and (other.bounds[:2] < end).all() and (other.bounds[2:] > start).all():
                visibility *= 1 - other.sample_opacity(pixels)
        return TargetGroundTruth(Box(*start.tolist(), *(end - start).tolist()), float(visibility.mean()), position)

    def base_pose(self, seconds: float) -> Float64Array:
        """Return the 4×4 pose of the base in the world frame at `seconds`."""
        x, y, yaw = self._base_trajectory(seconds)
        cos = math.cos(yaw)
        sin = math.sin(yaw)
        return create_pose(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), (x, y, 0))

    def list_present_walkers(self, seconds: float) -> list[int]:
        """Return the indices of the walkers that exist at `seconds`."""
        return [
            index
            for index, walker in enumerate(self._walkers)
            if index < len(self.scene.targets)
            or not walker.transient
            or walker.path[0][0] <= seconds <= walker.path[-1][0]
        ]

    @cached_property
    def _depth_sensor(self) -> DepthSensor:
        return DepthSensor(self.scene)

    @cached_property
    def _noise_fields(self) -> dict[Camera, Texture]:
        """Each image's noise is a random crop of these, which is much faster than sampling it anew."""
        rng = create_rng(self.scene.seed, RandomStream.IMAGE_NOISE)
        fields = {}
        for camera, channels in zip(CAMERAS, ((3,), ()), strict=True):
            width, height = self.scene.get_camera(camera).size
            field = rng.standard_normal((height + _MAX_NOISE_OFFSET, width + _MAX_NOISE_OFFSET, *channels), np.float32)
            fields[camera] = (128.5 + _STORED_NOISE_STD * field).clip(0, 255).astype(np.uint8)
        return fields

    def _compute_projection(self, sensor: Sensor, seconds: float) -> Float64Array:
        intrinsics, mount = self._calibrations[sensor]
        return intrinsics @ np.linalg.inv(self.base_pose(seconds) @ mount)[:3]

    def _compute_gait(self, index: int, seconds: float) -> Gait:
        position = self._paths[index](seconds)
        displacement = self._paths[index](seconds + 0.05) - position
        is_walking = np.abs(displacement).max() > 0.002
        stride_count = seconds * self._walkers[index].cadence + 0.37 * index if is_walking else 0.0
        return Gait(position, displacement / 0.05, stride_count)

    def _project_billboards(self, seconds: float, projection: Float64Array) -> list[ProjectedPanel]:
        """Return the present walkers and then the occluders, as vertical panels perpendicular to the base's heading."""
        right = -self.base_pose(seconds)[:3, 1]

        def project_panel(position: Any, width: float, height: float, *appearance: Any) -> ProjectedPanel:
            top_left = np.array([*position, height]) - right * width / 2
            return ProjectedPanel(Panel(top_left, right * width, -_UP * height, *appearance), projection)

        billboards = []
        for index in self.list_present_walkers(seconds):
            walker = self._walkers[index]
            sprites = self._sprites[index]
            gait = self._compute_gait(index, seconds)
            sprite = sprites[int(gait.stride_count * len(sprites)) % len(sprites)]
            billboards.append(project_panel(gait.position, walker.width, walker.height, *sprite))
        for occluder, texture in zip(self.scene.occluders, self._occluder_textures, strict=True):
            billboards.append(project_panel((occluder.x, occluder.y), occluder.width, occluder.height, texture))
        return billboards

    def _draw_view(self, seconds: float, projection: bytes, size: tuple[int, int], focal_length: float) -> Texture:
        image = self._get_background(projection, size, focal_length).copy()
        thermal_contrast = float(self._thermal_contrast(seconds)[0])
        billboards = self._project_billboards(seconds, np.frombuffer(projection).reshape(3, 4))
        for billboard in sorted(billboards, key=lambda billboard: -billboard.depth):
            billboard.draw_billboard(image, thermal_contrast)
        return image

    def _draw_background(self, projection: bytes, size: tuple[int, int], focal_length: float) -> Texture:
        image = np.tile(np.full((1, size[0], 4), textures.SKY_COLOR, np.uint8), (size[1], 1, 1))
        matrix = np.frombuffer(projection).reshape(3, 4)
        ground, *walls = (ProjectedPanel(panel, matrix) for panel in _build_yard(self.scene.seed))
        ground.draw_surface(image, focal_length, (NEAR_PLANE, 7, 11, 18, 1e3), blur=0.2)
        for wall in walls:
            wall.draw_surface(image, focal_length, (NEAR_PLANE, 1e3))
        return image


@lru_cache(2)
def _build_yard(seed: int) -> list[Panel]:
    """Return the ground, and then the four walls."""
    rng = create_rng(seed, RandomStream.YARD)
    corners = YARD_HALF_WIDTH * np.array([[1, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0]])
    ground_texture = Mipmap(textures.generate_ground(rng))
    wall_textures = [Mipmap(textures.generate_wall(rng)) for _ in range(2)]
    panels = [Panel(corners[2], corners[1] - corners[2], corners[3] - corners[2], ground_texture)]
    up = _UP * textures.WALL_HEIGHT
    for index, corner in enumerate(corners):
        panels.append(Panel(corner + up, corners[(index + 1) % 4] - corner, -up, wall_textures[index % 2]))
    return panels
