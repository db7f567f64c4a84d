"""From checked frames to what the trackers are given, once for all targets."""

from __future__ import annotations

import math

import numpy as np

from ..cameras.health.checked_frame import CheckedFrame
from ..cameras.health.thumbnail import Thumbnail
from ..core.frame import CAMERAS, Camera, get_pixel_transform
from ..core.geometry import Float64Array
from ..core.observation import CheckedImage, Observation
from .camera_motion import CameraMotion

_DARK_INTERQUARTILE_RANGE = 8
"""The interquartile range, in grey levels, below which an RGB image is dark."""


class FramePreprocessor:
    """Adds what has changed since the last frame that the trackers saw: new images, contrast and camera motion.

    Those depend on which frames were skipped, and on where a late start began, so the health checks cannot say them.
    """

    def __init__(self) -> None:
        self._stamp = -math.inf
        self._image_stamps: dict[Camera, float] = {}
        self._last_not_blank: dict[Camera, Thumbnail] = {}
        self._motions = {camera: CameraMotion() for camera in CAMERAS}
        self._motion_stamps = dict.fromkeys(CAMERAS, math.nan)

    def preprocess_frame(self, frame: CheckedFrame, camera_motion: bool) -> Observation:
        """Return the observation of the next `frame`. Without `camera_motion`, the camera is assumed to be still."""
        cameras = list(frame.images)
        # A target is not learnt from an image that may be out of date, if the other camera has a better one.
        trusted = [camera for camera in cameras if camera in self._image_stamps or camera not in frame.freezing_cameras]
        images = [self._describe_image(frame, camera) for camera in trusted or cameras]
        shift = self._estimate_camera_shift(frame, images) if camera_motion else np.zeros(2)
        self._stamp = frame.stamp
        return Observation(frame.stamp, images, frame.bounds, shift)

    def _describe_image(self, frame: CheckedFrame, camera: Camera) -> CheckedImage:
        stamp = frame.get_image_stamp(camera)
        thumbnail = frame.thumbnails[camera]()
        fresh = stamp > self._image_stamps.get(camera, -math.inf)
        contrast_change = 1.0
        self._image_stamps[camera] = stamp
        if fresh and not thumbnail.blank:
            if camera in self._last_not_blank:
                contrast_change = thumbnail.compute_contrast_change(self._last_not_blank[camera])
            self._last_not_blank[camera] = thumbnail
        from_reference = None if camera == frame.reference else get_pixel_transform(frame.mapping, camera)
        pixels = getattr(frame, camera)
        return CheckedImage(camera, pixels, stamp, fresh, thumbnail.blank, contrast_change, from_reference)

    def _estimate_camera_shift(self, frame: CheckedFrame, images: list[CheckedImage]) -> Float64Array | None:
        """Return the shift by the first of `images` that can measure it, which needs its previous frame too."""
        # In a dark RGB image the sensor's own pattern outweighs the scene, so thermal is asked first.
        is_dark = "rgb" in frame.images and frame.thumbnails["rgb"]().interquartile_range < _DARK_INTERQUARTILE_RANGE
        for image in images[::-1] if is_dark else images:
            if not image.fresh or image.blank:
                continue
            shift = self._motions[image.camera].estimate_shift(frame.thumbnails[image.camera]())
            continuous = self._motion_stamps[image.camera] == self._stamp
            self._motion_stamps[image.camera] = frame.stamp
            if shift is not None and continuous and (extent := frame.compute_extent(image.camera)):
                return shift * extent.size
        return None
