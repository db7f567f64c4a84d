"""A camera's intrinsics, in the pixels of the images that it publishes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.clock import stamp_to_nanoseconds
from ...core.errors import InputError
from ...core.geometry import Float64Array
from ..image import Sensor, Size
from .distortion import Distortion, get_distortion

_MAX_COEFFICIENT_COUNTS = {"plumb_bob": 8, "rational_polynomial": 8, "equidistant": 4}


@dataclass(frozen=True)
class SensorWindow:
    """The region of the sensor that an image covers, in unbinned pixels."""

    sensor_size: Size
    offset: tuple[int, int]
    size: Size


@dataclass(frozen=True)
class CameraModel:
    """Points follow OpenCV: the centre of the top left pixel is 0, 0. Rays are in the optical frame."""

    size: Size
    focal: tuple[float, float]
    centre: tuple[float, float]
    model: str = "plumb_bob"
    """The `distortion_model` of `CameraInfo`."""
    coefficients: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.focal, *self.centre, *self.coefficients))):
            raise InputError("the calibration is not finite")
        if min(*self.size, *self.focal) <= 0:
            raise InputError("the calibration needs a positive size and focal length")
        if (max_count := _MAX_COEFFICIENT_COUNTS.get(self.model)) is None:
            raise InputError(f"the distortion model {self.model!r} is not one of {', '.join(_MAX_COEFFICIENT_COUNTS)}")
        if any(self.coefficients[max_count:]):
            raise InputError(f"{self.model} takes at most {max_count} coefficients, not {len(self.coefficients)}")

    @classmethod
    def from_field_of_view(cls, size: Size, horizontal: float) -> CameraModel:
        """Return a centred pinhole with square pixels, whose image of `size` spans `horizontal` radians."""
        focal = size[0] / 2 / math.tan(horizontal / 2)
        return cls(size, (focal, focal), ((size[0] - 1) / 2, (size[1] - 1) / 2))

    @property
    def matrix(self) -> Float64Array:
        """The camera matrix K."""
        return np.array([[self.focal[0], 0, self.centre[0]], [0, self.focal[1], self.centre[1]], [0, 0, 1.0]])

    @cached_property
    def _distortion(self) -> Distortion:
        coefficients = tuple(self.coefficients[: _MAX_COEFFICIENT_COUNTS[self.model]])
        return get_distortion(coefficients, self.model == "equidistant")

    def unproject_points(self, points: ArrayLike) -> Float64Array:
        """Return the unit rays through `points` (…×2, in pixels), or NaN outside the field of view."""
        pixels = np.asarray(points, float, order="C")
        with np.errstate(all="ignore"):
            rays = self._distortion.unproject_points((pixels.reshape(-1, 2) - self.centre) / self.focal)
        return rays.reshape(*pixels.shape[:-1], 3)

    def project_rays(self, rays: ArrayLike) -> Float64Array:
        """Return the pixels of `rays` (…×3, of any length), or NaN outside the field of view."""
        directions = np.asarray(rays, float, order="C")
        with np.errstate(all="ignore"):
            pixels = self._distortion.project_rays(directions.reshape(-1, 3)) * self.focal + self.centre
        return pixels.reshape(*directions.shape[:-1], 2)

    def remove_distortion(self) -> CameraModel:
        """Return the pinhole model with the same K."""
        return CameraModel(self.size, self.focal, self.centre)

    def rescale_intrinsics(self, pixel_transform: Float64Array, size: Size) -> CameraModel:
        """Return the model of images of `size`, which `pixel_transform` maps this model's images to."""
        (fx, _, cx), (_, fy, cy), _ = (pixel_transform @ self.matrix).tolist()
        return replace(self, size=size, focal=(fx, fy), centre=(cx, cy))


def compute_resize_transform(
    region: tuple[float, float], size: Size, offset: tuple[float, float] = (0, 0)
) -> Float64Array:
    """Return the 3×3 pixel transform that crops `region` (width, height) at `offset` and resizes it to `size`."""
    sx = size[0] / region[0]
    sy = size[1] / region[1]
    return np.array([[sx, 0, (0.5 - offset[0]) * sx - 0.5], [0, sy, (0.5 - offset[1]) * sy - 0.5], [0, 0, 1]])


@dataclass(frozen=True)
class CameraInfo:
    """A parsed `sensor_msgs/CameraInfo`. If it is uncalibrated, `camera_model` is None and `problem` says why."""

    camera: Sensor
    camera_model: CameraModel | None
    frame_id: str = ""
    stamp_ns: int = 0
    window: SensorWindow | None = None
    """None for the whole sensor."""
    problem: str = ""
    rectified: CameraModel | None = None
    """The model of the rectified image, from P. None if P is not set."""

    @classmethod
    def from_message(cls, camera: Sensor, message: Any) -> CameraInfo:
        """Convert the `message` of `camera`, from rclpy or rosbags (ROS 1 too). Invalid values set `problem`."""
        header = (message.header.frame_id, stamp_to_nanoseconds(message.header.stamp))
        try:
            raw_model, rectified_model, window = _parse_calibration(message)
        except InputError as error:
            return cls(camera, None, *header, problem=str(error))
        return cls(camera, raw_model, *header, window, rectified=rectified_model)


def _parse_calibration(message: Any) -> tuple[CameraModel, CameraModel | None, SensorWindow | None]:
    """Return the raw model, the rectified model and the window of `message`, with its binning and ROI applied."""
    k, d = (message.k, message.d) if hasattr(message, "k") else (message.K, message.D)
    if not any(k):
        raise InputError("its CameraInfo is all zeros")
    model_name = {"fisheye": "equidistant"}.get(message.distortion_model, message.distortion_model)
    if model_name != "equidistant" and not any(d):
        model_name = "plumb_bob"
    sensor_size = (int(message.width), int(message.height))
    fx, _, cx, _, fy, cy = map(float, k[:6])
    raw_model = CameraModel(sensor_size, (fx, fy), (cx, cy), model_name, tuple(map(float, d)))

    roi = message.roi
    roi_size = (roi.width or sensor_size[0], roi.height or sensor_size[1])
    window = SensorWindow(sensor_size, (int(roi.x_offset), int(roi.y_offset)), roi_size)
    binning_x = max(message.binning_x, 1)
    binning_y = max(message.binning_y, 1)
    size = roi_size[0] // binning_x, roi_size[1] // binning_y
    if min(size) == 0:
        raise InputError("its CameraInfo's binning leaves no pixels")
    sensor_to_image = compute_resize_transform((size[0] * binning_x, size[1] * binning_y), size, window.offset)

    p = [float(value) for value in getattr(message, "p", getattr(message, "P", ()))]
    rectified_model = None
    if len(p) == 12 and all(map(math.isfinite, p)) and min(p[0], p[5]) > 0:
        rectified_model = CameraModel(sensor_size, (p[0], p[5]), (p[2], p[6])).rescale_intrinsics(sensor_to_image, size)
    return (
        raw_model.rescale_intrinsics(sensor_to_image, size),
        rectified_model,
        None if roi_size == sensor_size else window,
    )
