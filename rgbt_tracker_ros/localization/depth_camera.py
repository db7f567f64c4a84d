"""The depth camera: its recent images, with their intrinsics and extrinsics."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..cameras.calibration.camera_model import CameraModel, compute_resize_transform
from ..cameras.calibration.camera_rig import CameraRig
from ..cameras.calibration.intrinsics import Intrinsics, has_same_aspect_ratio
from ..cameras.decoding.depth import DepthImage, decode_depth_meters
from ..cameras.image import Size, get_other_camera, get_payload_values
from ..core.errors import InputError
from ..core.frame import Camera, Pixels, get_pixel_transform
from ..core.geometry import Box, Float64Array, transform_box
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import TransformBuffer, TransformConnectivityError
from .depth_view import DepthView, Surface
from .sensor_buffer import SensorBuffer
from .settings import DepthSettings


class _TransformedImage(NamedTuple):
    """A depth image that is not decoded yet, with its extrinsics."""

    image: DepthImage
    camera: Camera
    """The camera relative to which the depth camera has `pose`."""
    pose: Float64Array
    aligned_camera: Camera | None
    """The camera whose optical frame the depth image shares."""

    @property
    def stamp_ns(self) -> int:
        return self.image.stamp_ns


class DepthCamera:
    """Buffers the recent depth images. One is decoded only when a target needs it, and then once for all targets."""

    def __init__(
        self,
        settings: DepthSettings,
        rig: CameraRig,
        reference: Camera,
        transforms: TransformBuffer,
        log: ThrottledLogger,
    ) -> None:
        self.intrinsics = Intrinsics(settings)
        self.buffer: SensorBuffer[DepthImage] = SensorBuffer("depth image", "depth.max_age", transforms, log)
        self._rig = rig
        self._reference = reference
        self._transforms = transforms
        self._decoded_image: DepthImage | None = None
        self._decoded_pixels: Pixels | None = None
        """None if `_decoded_image` is corrupt."""

    def add_image(self, image: DepthImage, arrival_ns: int) -> None:
        """Buffer `image`, with `arrival_ns` if it has no stamp, unless the camera is frozen."""
        settings = self.intrinsics.settings
        if not image.stamp_ns or settings.stamps == "arrival":
            image = replace(image, stamp_ns=arrival_ns)
        self.buffer.add_message(
            image, get_payload_values(image.payload), settings.frame_id or image.frame_id, arrival_ns
        )

    def find_view(self, stamp_ns: int, max_age: float) -> DepthView | None:
        """Decode the latest image, at most `max_age` seconds before `stamp_ns`, whose extrinsics are known."""
        transformed = self.buffer.find_latest(stamp_ns, max_age, self._transform_image)
        if transformed is None:
            return None
        image = transformed.image
        try:
            if image is not self._decoded_image:
                self._decoded_image = image
                self._decoded_pixels = None
                self._decoded_pixels = decode_depth_meters(image)
            if (pixels := self._decoded_pixels) is None:
                return None
            camera_model = self._get_depth_model(transformed, (pixels.shape[1], pixels.shape[0]))
        except InputError as error:
            self.buffer.warn_unused(image, "invalid", str(error), stamp_ns)
            return None
        return DepthView(image.stamp_ns, pixels, camera_model, transformed.camera, transformed.pose)

    def find_surfaces(self, view: DepthView, box: Box) -> list[Surface]:
        """Return the surfaces that `view` shows in a `box` of the reference camera, nearest first."""
        transform = None if view.camera == self._reference else get_pixel_transform(self._rig.mapping, view.camera)
        camera_box = transform_box(box, transform)
        return view.find_surfaces(camera_box, self._get_camera_model(view.camera)) if camera_box else []

    def _transform_image(self, image: DepthImage) -> _TransformedImage:
        rig = self._rig
        reference = self._reference
        reference_frame = rig.intrinsics[reference].frame_id
        frame_id = (self.intrinsics.settings.frame_id or image.frame_id or self.intrinsics.frame_id).lstrip("/")
        if frame_id in ("", reference_frame):
            return _TransformedImage(image, reference, np.eye(4), reference)
        aligned_camera = (
            get_other_camera(reference) if rig.intrinsics[get_other_camera(reference)].frame_id == frame_id else None
        )
        try:
            pose = self._transforms.lookup_transform(reference_frame, frame_id, image.stamp_ns)
        except LookupError as error:
            if aligned_camera and (rig.is_aligned or rig.mapping):
                return _TransformedImage(image, aligned_camera, np.eye(4), aligned_camera)
            remedy = "Publish that transform sooner, or raise depth.max_age"
            if isinstance(error, TransformConnectivityError):
                remedy = f"If it is aligned with the {reference} camera, set depth.frame_id to that camera's frame"
            raise LookupError(f"{error}. {remedy}") from error
        return _TransformedImage(image, reference, pose, aligned_camera)

    def _get_depth_model(self, transformed: _TransformedImage, size: Size) -> CameraModel:
        """Return the depth camera's model, or else that of the camera with which it is aligned, scaled to `size`."""
        rig = self._rig
        self.intrinsics.update_from_image(transformed.image, size)
        if model := self.intrinsics.get_camera_model(None):
            return model
        camera = transformed.aligned_camera
        if camera and (transformed.camera == camera or rig.camera_models[camera] or rig.is_aligned):
            rectified = (
                rig.intrinsics[camera].get_camera_model(None, rectified=True) if self.intrinsics.is_rectified else None
            )
            model = rectified or self._get_camera_model(camera)
            if has_same_aspect_ratio(model.size, size):
                return model.rescale_intrinsics(compute_resize_transform(model.size, size), size)
        raise InputError(f"there are no intrinsics for its {size[0]}x{size[1]} images. Publish its camera_info")

    def _get_camera_model(self, camera: Camera) -> CameraModel:
        """Return the model of `camera`, or an arbitrary one: for aligned depth, every model gives the same result."""
        rig = self._rig
        model = rig.camera_models[camera] or (rig.camera_models[self._reference] if rig.is_aligned else None)
        return model or CameraModel.from_field_of_view(rig.get_image_size(camera) or (1, 1), 1.0)
