"""A tracker's input: the two cameras' images at one time, and the transform between their pixels."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any, Literal, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError
from .geometry import Float64Array, PointMap

Camera = Literal["rgb", "thermal"]
CAMERAS: tuple[Camera, Camera] = ("rgb", "thermal")
MAX_PIXEL_MAGNITUDE = 1e12
"""A thermal pixel of this magnitude or more is invalid, like NaN."""

_REAL_TYPES = (float, numbers.Real)
"""`float` comes first, as the abstract type is slow to test for."""
_FORMATS = {
    "rgb": ((1, 3), (np.dtype("u1"),), "uint8, grey or with 3 channels"),
    "thermal": ((1,), (np.dtype("u1"), np.dtype("u2"), np.dtype("f4")), "one channel of uint8, uint16 or float32"),
}
"""For each camera: the numbers of channels and the types that a tracker takes, and their description."""


class Pixels(Protocol):
    """An image, read only by `image[rows, columns]` with two slices, which may have a positive step.

    A numpy array is one. Another may defer converting its pixels until a part of them is read.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows, columns and any channels."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values that are read."""

    def __getitem__(self, region: tuple[slice, slice], /) -> NDArray[Any]: ...


class PixelTransform(Protocol):
    """Transforms points between the two cameras' images.

    Points are rows of `x, y` in OpenCV's convention, in which the centre of the top left pixel is 0, 0:
    half a pixel less than in a `Box`. A point that has no counterpart becomes NaN.
    """

    def to_rgb(self, points: Float64Array) -> Float64Array:
        """Transform `points` from thermal to RGB pixels."""

    def to_thermal(self, points: Float64Array) -> Float64Array:
        """Transform `points` from RGB to thermal pixels."""


def get_pixel_transform(mapping: PixelTransform | None, to: Camera) -> PointMap | None:
    """Return the direction of `mapping` that ends in the camera `to`, or None without a mapping."""
    if mapping is None:
        return None
    return mapping.to_rgb if to == "rgb" else mapping.to_thermal


class Homography:
    """The mapping given by a 3×3 matrix from thermal to RGB pixels, as `cv2.findHomography` returns it."""

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = np.array(matrix, float)
        if self.matrix.shape != (3, 3) or not np.isfinite(self.matrix).all():
            raise InputError("the thermal-to-RGB homography must be a finite 3x3 matrix")
        try:
            self._inverse = np.linalg.inv(self.matrix)
        except np.linalg.LinAlgError:
            raise InputError("the thermal-to-RGB homography is singular") from None

    def to_rgb(self, points: Float64Array) -> Float64Array:
        """Transform `points` from thermal to RGB pixels."""
        return _project_points(self.matrix, points)

    def to_thermal(self, points: Float64Array) -> Float64Array:
        """Transform `points` from RGB to thermal pixels."""
        return _project_points(self._inverse, points)


def _project_points(matrix: NDArray[Any], points: Float64Array) -> Float64Array:
    projected = points @ matrix[:, :2].T + matrix[:, 2]
    depth = projected[..., 2:]
    return projected[..., :2] / np.where(depth == 0, np.nan, depth)


@dataclass(frozen=True, eq=False)
class Frame:
    """The images that exist at `stamp`, in seconds. Either may be `None`.

    `rgb` is uint8, grey or in OpenCV's channel order. `thermal` is one channel of uint8, uint16 or float32.
    `rgb_stamp` and `thermal_stamp` give the time of an image that was not taken at `stamp`; an image that
    is repeated under the same stamp is the same image. `thermal_to_rgb` is a 3×3 homography or a `PixelTransform`.
    Without one, images of equal size count as aligned, and so does a lone image.
    """

    stamp: float
    rgb: Pixels | None = None
    thermal: Pixels | None = None
    thermal_stamp: float | None = None
    thermal_to_rgb: PixelTransform | NDArray[Any] | None = None
    rgb_stamp: float | None = None

    @property
    def mapping(self) -> PixelTransform | None:
        """`thermal_to_rgb` as a `PixelTransform`."""
        transform = self.thermal_to_rgb
        if transform is None or hasattr(transform, "to_rgb"):
            return cast("PixelTransform | None", transform)
        return Homography(transform)

    def get_image_stamp(self, camera: Camera) -> float:
        """Return the capture time of the image of `camera`, in seconds."""
        stamp = self.rgb_stamp if camera == "rgb" else self.thermal_stamp
        return self.stamp if stamp is None else stamp

    def get_valid_images(self) -> dict[Camera, Pixels]:
        """Return the images that are present. Raises `InputError` for an image or a stamp that is invalid."""
        for name in ("stamp", "rgb_stamp", "thermal_stamp"):
            stamp = getattr(self, name)
            if stamp is None and name != "stamp":
                continue
            if not (isinstance(stamp, _REAL_TYPES) and math.isfinite(stamp)):
                raise InputError(f"{name} must be a finite number of seconds, not {stamp!r}")
        images: dict[Camera, Pixels] = {}
        for camera in CAMERAS:
            if (image := getattr(self, camera)) is None:
                continue
            if not hasattr(image, "dtype"):
                raise InputError(f"the {camera} image must be a numpy array, not {type(image).__name__}")
            channels, types, expected = _FORMATS[camera]
            shape = image.shape
            if image.dtype not in types or len(shape) not in (2, 3) or (*shape, 1)[2] not in channels or 0 in shape:
                raise InputError(
                    f"the {camera} image must be {expected} and not empty, but is {image.dtype} of shape {shape}"
                )
            images[camera] = image
        return images
