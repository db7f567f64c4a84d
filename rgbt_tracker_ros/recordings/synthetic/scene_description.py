"""The description of a synthetic scene: walkers, occluders, illumination and sensors.

The world is a square yard around the origin, in meters, with x forward, y left and z up. Time-varying values are
keyframes: rows of `(seconds, value, ...)`. They are interpolated without overshoot, and held outside their range.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from ...cameras.image import Sensor
from ...core.geometry import Float64Array

Keyframes = tuple[tuple[float, ...], ...]
BgrColor = tuple[int, int, int]
Garment = Literal["striped", "backpack", "coat", "open_jacket", "shorts"]

YARD_HALF_WIDTH = 30.0  # m
OUTFITS: tuple[tuple[BgrColor, BgrColor], ...] = (
    ((45, 50, 205), (105, 62, 38)),
    ((200, 110, 30), (120, 160, 180)),
    ((40, 205, 235), (50, 50, 55)),
    ((70, 160, 40), (150, 150, 150)),
    ((170, 55, 150), (45, 75, 110)),
    ((228, 228, 228), (60, 90, 60)),
    ((20, 125, 245), (170, 130, 100)),
    ((190, 190, 40), (55, 40, 110)),
)
"""Pairs of a shirt's and trousers' colors."""
_BODY_FROM_OPTICAL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


@dataclass(frozen=True)
class ThermalLevels:
    """A walker's 8-bit gray levels in the thermal image. Skin is 238, and the yard is about 60 to 120."""

    shirt: float = 196
    trousers: float = 176
    hair: float = 205


@dataclass(frozen=True)
class Walker:
    """A person. By default, all walkers are identical in the thermal image."""

    path: Keyframes  # rows of (seconds, x, y)
    shirt: BgrColor = (45, 50, 205)
    trousers: BgrColor = (105, 62, 38)
    height: float = 1.75  # m
    width_scale: float = 1.0
    cadence: float = 0.9  # strides per second while walking; a stride is two steps
    swing_amplitude: float = 1.0  # of the legs and arms, from 0 to about 1.5
    thermal_levels: ThermalLevels = ThermalLevels()
    garment: Garment = "striped"  # in thermal, a backpack and a coat are cool; shorts and an open jacket are warm
    transient: bool = False  # one of `Scene.others` then exists only from its first keyframe to its last

    @property
    def width(self) -> float:
        """The distance between the elbows, in meters."""
        return self.height * 3 / 8 * self.width_scale


@dataclass(frozen=True)
class Occluder:
    """A cold, opaque board that stands on the ground at `x, y`. All fields are in meters."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class SceneCamera:
    """A pinhole camera on the base. Image `n` is taken at `delay + n / rate` seconds."""

    size: tuple[int, int] = (640, 480)
    field_of_view: float = math.radians(60)  # rad, horizontal
    rate: float = 30.0
    delay: float = 0.0
    position: tuple[float, float, float] = (0.0, 0.0, 1.6)  # m, in the base's frame
    angles: tuple[float, float, float] = (0.0, 0.04, 0.0)  # rad: roll, pitch (positive is down) and yaw
    noise: float = 2.5  # standard deviation, in 8-bit gray levels

    @property
    def matrix(self) -> Float64Array:
        """The intrinsic matrix K, as in `CameraInfo`."""
        width, height = self.size
        focal_length = width / 2 / math.tan(self.field_of_view / 2)
        return np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])

    @property
    def mount(self) -> Float64Array:
        """The 4×4 pose of the optical frame in the base's frame."""
        return create_pose(Rotation.from_euler("xyz", self.angles).as_matrix() @ _BODY_FROM_OPTICAL, self.position)


@dataclass(frozen=True)
class SceneDepth:
    """A stereo depth camera whose images are 16-bit millimeters."""

    camera: SceneCamera | None = None  # by default, the RGB camera at half its resolution
    noise: float = 0.001  # standard deviation of the inverse depth, in 1/m: 10 cm at 10 m
    scale_error: float = 0.007  # standard deviation, over seeds, of the relative calibration error
    hole_fraction: float = 0.05  # of pixels without a depth
    max_range: float = 25.0  # m


@dataclass(frozen=True)
class SceneLidar:
    """A horizontal 360° lidar on the base. Scan `n` is taken instantaneously at `delay + n / rate` seconds."""

    beam_count: int = 720
    rate: float = 10.0
    delay: float = 0.0
    position: tuple[float, float, float] = (0.1, 0.0, 0.3)  # m, in the base's frame
    yaw: float = 0.0  # rad, in the base's frame
    upside_down: bool = False
    noise: float = 0.015  # standard deviation, in m
    dropout_fraction: float = 0.02  # of beams that return NaN
    max_range: float = 20.0  # m

    @property
    def mount(self) -> Float64Array:
        """The 4×4 pose of the lidar's frame in the base's frame."""
        rotation = Rotation.from_euler("xyz", (math.pi * self.upside_down, 0, self.yaw))
        return create_pose(rotation.as_matrix(), self.position)


@dataclass(frozen=True)
class Scene:
    """The complete description of a scene. Equal scenes render to identical pixels."""

    targets: tuple[Walker, ...]  # a recording is labeled with the first
    others: tuple[Walker, ...] = ()
    occluders: tuple[Occluder, ...] = ()
    duration: float = 10.0  # s
    seed: int = 0  # of the textures and the noise
    light: Keyframes = ((0, 1),)  # the RGB gain: 1 is daylight, and 0 leaves only noise
    thermal_contrast: Keyframes = ((0, 1),)  # of the walkers: 1 is full, and 0 is complete thermal crossover
    base: Keyframes = ((0, 0, 0, 0),)  # rows of (seconds, x, y, yaw) for the base that carries the sensors
    rgb: SceneCamera = SceneCamera()
    thermal: SceneCamera = SceneCamera()
    raw_thermal: bool = False  # 16-bit centikelvin instead of 8-bit gray
    depth: SceneDepth | None = SceneDepth()
    lidar: SceneLidar | None = None

    def get_camera(self, sensor: Sensor) -> SceneCamera:
        """Return the camera of `sensor`: `rgb`, `thermal` or `depth`."""
        if sensor == "depth":
            half_size = self.rgb.size[0] // 2, self.rgb.size[1] // 2
            return (self.depth and self.depth.camera) or replace(self.rgb, size=half_size)
        return self.rgb if sensor == "rgb" else self.thermal


class KeyframeInterpolator:
    """Evaluates `keyframes` at a time in seconds."""

    def __init__(self, keyframes: Keyframes) -> None:
        rows = np.array(keyframes, float)
        if len(rows) == 1:
            rows = np.vstack([rows, rows + np.eye(1, rows.shape[1])])
        self._start, self._end = rows[[0, -1], 0]
        self._spline = PchipInterpolator(rows[:, 0], rows[:, 1:])

    def __call__(self, seconds: float) -> Float64Array:
        return self._spline(min(max(seconds, self._start), self._end))


def create_pose(rotation: ArrayLike, position: ArrayLike) -> Float64Array:
    """Return the 4×4 matrix of a 3×3 `rotation` and a `position`."""
    matrix = np.eye(4)
    matrix[:3, :3] = rotation
    matrix[:3, 3] = position
    return matrix
