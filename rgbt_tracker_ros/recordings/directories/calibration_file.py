"""The calibration.yaml of an exported sequence: each camera's model, and the pose between the cameras."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from ...cameras.calibration.camera_model import CameraInfo, CameraModel
from ...cameras.calibration.intrinsics import Intrinsics
from ...cameras.image import CameraImage, Size
from ...config.schema import Settings
from ...core.errors import InputError, format_error
from ...core.frame import CAMERAS, Camera
from ...core.geometry import Float64Array
from ...core.transform_buffer import Transform, TransformBuffer
from ..recording import get_optical_frame_id

log = logging.getLogger(__name__)

_FORMAT_NAME = "rgbt_tracker_calibration"
_MAX_FILE_BYTES = 100_000
_POSE_TOLERANCE = 1e-3
"""Meters for translation, and radians for rotation."""


class CalibrationRecorder:
    """Records the camera models and the relative pose under `settings`, and detects whether they change."""

    def __init__(self, settings: Settings) -> None:
        self._intrinsics = {camera: Intrinsics(getattr(settings, camera)) for camera in CAMERAS}
        self._transforms = TransformBuffer()
        self._camera_models: dict[Camera, CameraModel] = {}
        self._thermal_in_rgb: Float64Array | None = None
        self._has_changed = False

    def add_input(self, item: object) -> None:
        """Record the `Pipeline` input `item` if it is a `CameraInfo` or a `Transform`."""
        if isinstance(item, CameraInfo) and item.camera != "depth":
            self._intrinsics[item.camera].add(item)
        elif isinstance(item, Transform):
            with suppress(InputError):  # `Pipeline` reports it.
                self._transforms.add(item)

    def add_image(self, image: CameraImage, size: Size) -> None:
        """Record the calibration that applies to the exported `image`, whose width and height are `size`."""
        intrinsics = self._intrinsics[image.camera]
        intrinsics.update_from_image(image, size)
        if model := intrinsics.get_camera_model(None):
            self._has_changed |= self._camera_models.setdefault(image.camera, model) != model
        rgb_frame, thermal_frame = (self._intrinsics[camera].frame_id for camera in CAMERAS)
        if len(self._camera_models) == 2 and rgb_frame != thermal_frame:
            with suppress(LookupError):
                pose = self._transforms.lookup_transform(rgb_frame, thermal_frame, None)
                if self._thermal_in_rgb is None:
                    self._thermal_in_rgb = pose
                self._has_changed |= not np.allclose(self._thermal_in_rgb, pose, atol=_POSE_TOLERANCE)

    def write_file(self, path: Path) -> None:
        """Write the calibration to `path`, if there is one that applies to every image."""
        if self._has_changed:
            log.warning("the cameras zoom or move relative to each other, so the export has no %s", path.name)
        if self._has_changed or not self._camera_models:
            return
        content: dict[str, Any] = {"format": _FORMAT_NAME}
        for camera, model in self._camera_models.items():
            content[camera] = {
                "size": list(map(int, model.size)),
                "focal_length": list(map(float, model.focal)),
                "principal_point": list(map(float, model.centre)),
                "distortion_model": model.model,
                "distortion_coefficients": list(map(float, model.coefficients)),
            }
        if (pose := self._thermal_in_rgb) is not None:
            quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat()
            content["thermal_in_rgb"] = {"translation": pose[:3, 3].tolist(), "rotation_xyzw": quaternion.tolist()}
        path.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None), encoding="utf-8")


def read_calibration(path: Path) -> list[CameraInfo | Transform]:
    """Return `path` as `Pipeline` inputs, or [] if another program wrote it. Raises `InputError` if it is invalid."""
    if path.stat().st_size > _MAX_FILE_BYTES or _FORMAT_NAME.encode() not in path.read_bytes():
        return []
    try:
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)
        inputs: list[CameraInfo | Transform] = [
            CameraInfo(camera, _parse_camera_model(content[camera]), get_optical_frame_id(camera))
            for camera in CAMERAS
            if camera in content
        ]
        if pose := content.get("thermal_in_rgb"):
            translation = _parse_numbers(pose, "translation", 3)
            rotation = _parse_numbers(pose, "rotation_xyzw", 4)
            inputs.append(
                Transform(
                    get_optical_frame_id("rgb"), get_optical_frame_id("thermal"), translation, rotation, static=True
                )
            )
    except KeyError as error:
        raise InputError(f"{path}: {error.args[0]} is missing") from None
    except (ValueError, TypeError, AttributeError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not a valid calibration file: {format_error(error)}") from None
    return inputs


def _parse_camera_model(section: dict[str, Any]) -> CameraModel:
    width, height = map(int, _parse_numbers(section, "size", 2))
    return CameraModel(
        (width, height),
        _parse_numbers(section, "focal_length", 2),
        _parse_numbers(section, "principal_point", 2),
        section["distortion_model"],
        _parse_numbers(section, "distortion_coefficients"),
    )


def _parse_numbers(section: dict[str, Any], key: str, count: int | None = None) -> Any:
    values = section[key]
    is_flat_list = isinstance(values, list) and all(isinstance(value, str) for value in values)
    if not is_flat_list or count not in (None, len(values)):
        raise InputError(f"{key} must be a list of {f'{count} ' if count else ''}numbers")
    return tuple(np.asarray_chkfinite(values, float).tolist())
