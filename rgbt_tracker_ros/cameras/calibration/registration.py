"""The calibrations that relate the two cameras' images."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from ...core.frame import Camera
from ...core.geometry import Float64Array
from ..image import Size
from .camera_model import CameraModel


@dataclass(frozen=True, eq=False)
class HomographyCalibration:
    """A homography from thermal to RGB pixels."""

    matrix: Float64Array
    sizes: dict[Camera, Size]
    """The image sizes for which `matrix` holds. A missing size means that of the camera's first image."""


@dataclass(frozen=True, eq=False)
class StereoCalibration:
    """The intrinsics and the relative pose of both cameras."""

    camera_models: dict[Camera, CameraModel]
    pose: Float64Array
    """The 4×4 matrix that maps points from the thermal camera's optical frame to the RGB camera's."""


class StereoTransform:
    """The `PixelTransform` of `calibration`, which is exact on the plane `distance` metres before the thermal camera.

    A point X on that plane has z / distance = 1, so R X + t = (R + t [0 0 1] / distance) X, which acts on rays.
    """

    def __init__(self, calibration: StereoCalibration, distance: float) -> None:
        homography = calibration.pose[:3, :3] + np.outer(calibration.pose[:3, 3], [0, 0, 1 / distance])
        if abs(np.linalg.det(homography)) < 1e-6:
            raise InputError("the RGB camera lies in the plane at registration.distance")
        self._homography = homography
        self._inverse = np.linalg.inv(homography)
        self._rgb = calibration.camera_models["rgb"]
        self._thermal = calibration.camera_models["thermal"]

    def to_rgb(self, points: Float64Array) -> Float64Array:
        """Map `points` from thermal pixels to RGB pixels."""
        return self._rgb.project_rays(self._thermal.unproject_points(points) @ self._homography.T)

    def to_thermal(self, points: Float64Array) -> Float64Array:
        """Map `points` from RGB pixels to thermal pixels."""
        return self._thermal.project_rays(self._rgb.unproject_points(points) @ self._inverse.T)
