"""One camera's intrinsics, tracked through changes of resolution, binning and region of interest."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import replace

import numpy as np

from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.geometry import Float64Array
from ..decoding.depth import DepthImage
from ..decoding.stacked import SENSOR_SIZE, STACKED_SIZE
from ..decoding.telemetry import SIZES_WITHOUT_TELEMETRY
from ..image import CameraImage, Size
from ..settings import CameraSettings
from .camera_model import CameraInfo, CameraModel, SensorWindow, compute_resize_transform

_CROPPED_SIZES = {STACKED_SIZE: SENSOR_SIZE, **SIZES_WITHOUT_TELEMETRY}
"""The decoded size of each frame size that has extra rows. A calibration of the frame holds for the decoded image."""
_MAX_INFO_LEAD_NS = NANOSECONDS_PER_SECOND
"""A CameraInfo that is newer than an image by less than this has overtaken it, and does not apply to it."""


class Intrinsics:
    """Matches each image with its CameraInfo, and provides the camera model for its pixels."""

    def __init__(self, settings: CameraSettings) -> None:
        self.settings = settings
        self.size: Size | None = None
        self.info: CameraInfo | None = None
        """The CameraInfo that matches the last image."""
        self.version = 0
        """Incremented by every change that may alter the result of `camera_model` or `get_transform_from_size`."""
        self._infos: deque[CameraInfo] = deque(maxlen=8)
        self._image_frame_id = ""
        self._topic = ""
        self._window: SensorWindow | None = None
        self._active_model: CameraModel | None = None
        """The model of the pixels in which the targets are tracked."""
        self._is_model_provisional = False
        """The image size has changed, and `_active_model` is only rescaled until a matching CameraInfo arrives."""
        self.reset_baseline()

    def reset_baseline(self) -> None:
        """Make the current images the baseline: those for which a calibration without image sizes holds."""
        self._baseline_size = self.size
        self._baseline_to_current = np.eye(3)

    @property
    def frame_id(self) -> str:
        """The camera's optical frame: from the settings, or else the images, or else CameraInfo."""
        return next(iter(self._list_frame_ids()), "")

    @property
    def is_rectified(self) -> bool:
        """Whether the images follow CameraInfo's P, and not its K and D."""
        if self.settings.rectified != "auto":
            return self.settings.rectified == "yes"
        base_name = re.sub(r"/(compressed|compressedDepth)$", "", self._topic).rpartition("/")[2]
        return re.search(r"(?<![a-z])rect|Rect", base_name) is not None

    def has_frame(self, frame_id: str) -> bool:
        """Return whether the settings, the images or the CameraInfo name `frame_id` as the camera's frame."""
        return frame_id.lstrip("/") in self._list_frame_ids()

    def _list_frame_ids(self) -> list[str]:
        frame_ids = (self.settings.frame_id, self._image_frame_id, self.info.frame_id if self.info else "")
        return [frame_id.lstrip("/") for frame_id in frame_ids if frame_id]

    def add(self, info: CameraInfo) -> None:
        """Store `info`. It applies from the first image that matches its size and stamp."""
        if self._infos and _get_info_content(info) == _get_info_content(self._infos[-1]):
            return
        self._infos.append(info)
        if self.size is None:
            self.info = info
            self.version += 1

    def is_waiting_for_info(self, size: Size) -> bool:
        """Return whether the last images had a CameraInfo of their size, and those of `size` have none yet."""
        is_calibrated = self._active_model is not None and not self._is_model_provisional
        return is_calibrated and size != self.size and self._find_info_of_size(size) is None

    def update_from_image(self, image: CameraImage | DepthImage, size: Size) -> Float64Array | None:
        """Record `image`, whose decoded size is `size`.

        Returns the 3×3 transform from the previous image's pixels to this one's, or None if it is the identity.
        """
        self._image_frame_id = image.frame_id
        if image.topic != self._topic:
            self._topic = image.topic
            self.version += 1
        info = self._match_info(image.stamp_ns, size)
        if size == self.size and info is self.info:
            return None
        exact_model = info.camera_model if info and info.camera_model and info.camera_model.size == size else None
        window = info.window if info and exact_model else self._window
        has_new_pixels = size != self.size or self._is_model_provisional or window != self._window
        pixel_transform = None
        if self.size and exact_model and self._active_model and has_new_pixels:
            pixel_transform = exact_model.matrix @ np.linalg.inv(self._active_model.matrix)
        elif self.size and size != self.size:
            pixel_transform = compute_resize_transform(self.size, size)
        if exact_model:
            self._active_model = exact_model
            self._is_model_provisional = False
        elif self._active_model and pixel_transform is not None:
            self._active_model = self._active_model.rescale_intrinsics(pixel_transform, size)
            self._is_model_provisional = True
        if pixel_transform is not None:
            self._baseline_to_current = pixel_transform @ self._baseline_to_current
        self.size = size
        self.info = info
        self._window = window
        self._baseline_size = self._baseline_size or size
        self.version += 1
        return None if pixel_transform is None or np.allclose(pixel_transform, np.eye(3)) else pixel_transform

    def _match_info(self, stamp_ns: int, size: Size) -> CameraInfo | None:
        """Return the newest CameraInfo that applies at `stamp_ns`, unless only another one matches `size`."""
        applicable = [info for info in self._infos if not 0 < info.stamp_ns - stamp_ns < _MAX_INFO_LEAD_NS]
        info = next(reversed(applicable or self._infos), None)
        if info and info.camera_model and info.camera_model.size != size:
            return self._find_info_of_size(size) or info
        return info

    def _find_info_of_size(self, size: Size) -> CameraInfo | None:
        return next(
            (info for info in reversed(self._infos) if info.camera_model and info.camera_model.size == size), None
        )

    def get_camera_model(self, calibrated: CameraModel | None, rectified: bool = False) -> CameraModel | None:
        """Return the model of the current images: from `calibrated`, or else CameraInfo, or else the field of view.

        With `rectified`, return the model of the rectified images, even if this camera publishes raw ones.
        """
        rectified = rectified or self.is_rectified
        info_model = self._get_camera_info_model(rectified)
        # Only CameraInfo has the P with which the images were rectified.
        if calibrated and not (rectified and info_model):
            pixel_transform = self.get_transform_from_size(calibrated.size)
            if pixel_transform is not None:
                model = calibrated.rescale_intrinsics(pixel_transform, self.size or calibrated.size)
                return model.remove_distortion() if rectified else model
        if info_model is None and self.size and self.settings.field_of_view:
            return CameraModel.from_field_of_view(self.size, self.settings.field_of_view)
        return info_model

    def _get_camera_info_model(self, rectified: bool) -> CameraModel | None:
        if self.info is None or (model := self.info.camera_model) is None:
            return None
        if rectified:
            model = self.info.rectified or model.remove_distortion()
        if self.size is None or self.size == model.size:
            return model
        if _CROPPED_SIZES.get(model.size) == self.size:
            return replace(model, size=self.size)
        if self.info.window is None and has_same_aspect_ratio(model.size, self.size):
            return model.rescale_intrinsics(compute_resize_transform(model.size, self.size), self.size)
        return None

    def get_transform_from_size(self, calibrated_size: Size | None) -> Float64Array | None:
        """Return the 3×3 pixel transform from images of `calibrated_size` to the current ones, or None if unknown.

        A `calibrated_size` of None means the baseline.
        """
        if self.size is None or (calibrated_size and _CROPPED_SIZES.get(calibrated_size) == self.size):
            return np.eye(3)
        if calibrated_size is None or calibrated_size == self._baseline_size:
            # Only CameraInfo can tell whether an image of another aspect ratio was stretched or cropped.
            is_calibrated = self._active_model is not None and not self._is_model_provisional
            is_known = is_calibrated or has_same_aspect_ratio(self._baseline_size or self.size, self.size)
            return self._baseline_to_current if is_known else None
        if (window := self._window) and has_same_aspect_ratio(calibrated_size, window.sensor_size):
            return compute_resize_transform(window.size, self.size, window.offset) @ compute_resize_transform(
                calibrated_size, window.sensor_size
            )
        return (
            compute_resize_transform(calibrated_size, self.size)
            if has_same_aspect_ratio(calibrated_size, self.size)
            else None
        )


def _get_info_content(info: CameraInfo) -> object:
    return info.camera_model, info.rectified, info.window, info.frame_id, info.problem


def has_same_aspect_ratio(first: Size, second: Size) -> bool:
    """Return whether the sizes `first` and `second` have the same aspect ratio, within 1%."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) < 0.01
