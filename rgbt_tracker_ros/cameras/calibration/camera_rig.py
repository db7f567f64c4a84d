"""The two cameras together: their models, and the pixel transform between them."""

from __future__ import annotations

import contextlib

import numpy as np

from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera, Homography, PixelTransform
from ...core.geometry import Float64Array
from ...core.transform_buffer import TransformBuffer
from ..health.alignment import describe_size_mismatch
from ..image import Size
from ..settings import CameraSettings
from .camera_model import CameraModel
from .intrinsics import Intrinsics
from .registration import HomographyCalibration, StereoCalibration, StereoTransform

_REMEDY = (
    "Run `rgbt-tracker register` on a recording and set registration.file, or publish both CameraInfos and the "
    "transform between their frames"
)
_MAX_ALIGNED_DISPARITY = 0.02
"""The fraction of the image width by which two camera models may differ while their images count as aligned."""


class CameraRig:
    """Selects the pixel transform: from a calibration, or else CameraInfo and TF, or else none between equal sizes."""

    def __init__(self, transforms: TransformBuffer) -> None:
        self.intrinsics = {camera: Intrinsics(CameraSettings()) for camera in CAMERAS}
        self.camera_models: dict[Camera, CameraModel | None] = dict.fromkeys(CAMERAS)
        self.mapping: PixelTransform | None = None
        """The same object until the geometry changes."""
        self.is_aligned = False
        """There is no pixel transform, and the images are assumed to be aligned."""
        self.source = "none"
        """The origin of the registration, for diagnostics."""
        self.problem = ""
        """Why the cameras cannot be fused, and the remedy."""
        self._transforms = transforms
        self._calibration: HomographyCalibration | StereoCalibration | None = None
        self._distance = 1.0
        self._versions: list[int] | None = None
        self._pose: Float64Array | None = None

    def apply_settings(self, cameras: dict[Camera, CameraSettings], distance: float) -> None:
        """Set the settings of `cameras`, and the `distance` in metres at which their images are aligned."""
        for camera, settings in cameras.items():
            self.intrinsics[camera].settings = settings
        self._distance = distance
        self._versions = None

    def set_calibration(self, calibration: HomographyCalibration | StereoCalibration | None) -> None:
        """Use `calibration`, or CameraInfo and TF if it is None."""
        self._calibration = calibration
        self._versions = None
        for intrinsics in self.intrinsics.values():
            intrinsics.reset_baseline()

    def get_image_size(self, camera: Camera) -> Size | None:
        """Return the size of the images of `camera`, or its calibrated size before the first image."""
        model = self.camera_models[camera]
        sizes = self._calibration.sizes if isinstance(self._calibration, HomographyCalibration) else {}
        return self.intrinsics[camera].size or sizes.get(camera) or (model.size if model else None)

    def update_registration(self, stamp_ns: int) -> None:
        """Recompute the camera models and the registration if the intrinsics, or TF at `stamp_ns`, have changed."""
        versions = [intrinsics.version for intrinsics in self.intrinsics.values()]
        has_changed = versions != self._versions
        self._versions = versions
        if has_changed:
            calibrated = self._calibration.camera_models if isinstance(self._calibration, StereoCalibration) else {}
            self.camera_models = {
                camera: self.intrinsics[camera].get_camera_model(calibrated.get(camera)) for camera in CAMERAS
            }
        pose = None if self._calibration or not all(self.camera_models.values()) else self._look_up_pose(stamp_ns)
        if pose is not None and (self._pose is None or np.abs(pose - self._pose).max() > 1e-9):
            self._pose = pose
            has_changed = True
        if not has_changed:
            return
        try:
            self.mapping, self.source = self._select_registration()
            self.problem = ""
        except (InputError, np.linalg.LinAlgError) as error:
            self.mapping, self.source = None, "none"
            self.problem = str(error)
        self.is_aligned = self.mapping is None and not self.problem

    def describe_camera_info_problem(self, camera: Camera) -> str:
        """Return why the CameraInfo of `camera` is unusable, or an empty string if it is usable or absent."""
        info = self.intrinsics[camera].info
        size = self.intrinsics[camera].size
        if info is None or self.camera_models[camera]:
            return ""
        cause = info.problem
        if info.camera_model and size:
            cause = (
                f"its CameraInfo is for {_format_size(info.camera_model.size)}, but its images are {_format_size(size)}"
            )
        return f"The {camera} camera has no intrinsics: {cause}. Calibrate it, or set {camera}.field_of_view"

    def _look_up_pose(self, stamp_ns: int) -> Float64Array | None:
        """Return the thermal camera's pose in the RGB frame at `stamp_ns`, or else the newest, or else None."""
        rgb_frame, thermal_frame = (self.intrinsics[camera].frame_id for camera in CAMERAS)
        # Two drivers with the same default frame name give no information about the mounting.
        if rgb_frame != thermal_frame:
            for lookup_stamp_ns in (stamp_ns, None):
                with contextlib.suppress(LookupError):
                    return self._transforms.lookup_transform(rgb_frame, thermal_frame, lookup_stamp_ns)
        return None

    def _select_registration(self) -> tuple[PixelTransform | None, str]:
        """Return the pixel transform (None for aligned images) and its source. Raises `InputError` without one."""
        calibration = self._calibration
        models = {camera: model for camera, model in self.camera_models.items() if model}
        if isinstance(calibration, HomographyCalibration):
            rgb, thermal = (self._get_transform_from_size(camera, calibration.sizes.get(camera)) for camera in CAMERAS)
            return Homography(rgb @ calibration.matrix @ np.linalg.inv(thermal)), "homography"
        if isinstance(calibration, StereoCalibration):
            for camera, model in calibration.camera_models.items():
                self._get_transform_from_size(camera, model.size)  # Raises for an incompatible image size.
            return StereoTransform(StereoCalibration(models, calibration.pose), self._distance), "Kalibr chain"
        if len(models) == 2 and self._pose is not None:
            return StereoTransform(StereoCalibration(models, self._pose), self._distance), "CameraInfo and TF"
        self._check_alignment(models)
        return None, "equal sizes, taken as aligned"

    def _get_transform_from_size(self, camera: Camera, calibrated_size: Size | None) -> Float64Array:
        intrinsics = self.intrinsics[camera]
        if (pixel_transform := intrinsics.get_transform_from_size(calibrated_size)) is None:
            raise InputError(
                f"the registration is for {_format_size(calibrated_size) or 'other'} {camera} images, whose aspect "
                f"ratio differs from that of {_format_size(intrinsics.size)}. Register the cameras at this size"
            )
        return pixel_transform

    def _check_alignment(self, models: dict[Camera, CameraModel]) -> None:
        """Raise `InputError` unless the image sizes, and the `models` if both are known, allow aligned images."""
        rgb_size, thermal_size = (self.intrinsics[camera].size for camera in CAMERAS)
        if rgb_size is None or thermal_size is None:
            raise InputError(f"the mapping between the cameras is not known. {_REMEDY}")
        if len(models) == 2:
            points = np.multiply(rgb_size, [[0.2, 0.2], [0.8, 0.2], [0.2, 0.8], [0.8, 0.8]])
            disparity = np.abs(models["thermal"].project_rays(models["rgb"].unproject_points(points)) - points).max()
            if rgb_size != thermal_size or not disparity < _MAX_ALIGNED_DISPARITY * rgb_size[0]:
                frames = " and ".join(repr(self.intrinsics[camera].frame_id) for camera in CAMERAS)
                raise InputError(
                    f"the intrinsics differ, and TF has no transform between the frames {frames}. {_REMEDY}"
                )
        if mismatch := describe_size_mismatch({"rgb": rgb_size, "thermal": thermal_size}):
            raise InputError(f"{mismatch}, with no mapping given. {_REMEDY}")


def _format_size(size: Size | None) -> str:
    return "x".join(map(str, size or ()))
