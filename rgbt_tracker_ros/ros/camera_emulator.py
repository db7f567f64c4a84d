"""Emulation of another camera from a recorded one: its encoding, size, rate and QoS."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..cameras.calibration.camera_model import CameraInfo, CameraModel, compute_resize_transform
from ..cameras.decoding.palettes import DecoderState
from ..cameras.image import CameraImage, CompressedPayload, RawPayload, Size
from ..core.parameters import parameter
from ..output.drawing import to_display_image
from ..output.messages import array_to_raw_image
from ..output.rate_limiting import RateLimiter
from ..recordings.recording import decode_to_array

COMPRESSED_ENCODINGS = ("jpeg", "png")

_BASE_CENTIKELVIN = 29000
_CENTIKELVIN_PER_LEVEL = 4
"""8-bit levels are mapped to a span of 10 K in centikelvin, as a radiometric camera reports."""


@dataclass(frozen=True)
class PlayerCameraSettings:
    """How the player publishes one camera."""

    source: str = parameter("", "This camera's directory, video or bag topic; none disables it.")
    encoding: str = parameter(
        "raw",
        "The published encoding. raw keeps the recorded pixels; jpeg and png go to the /compressed topic.",
        choices=("raw", "bgr8", "rgb8", "yuyv", "mono8", "mono16", "32FC1", *COMPRESSED_ENCODINGS),
    )
    reliable: bool = parameter(True, "Whether the publishers are reliable, or best effort.")
    rate: float = parameter(0.0, "The maximum number of images per recorded second. 0 publishes all.", (0, 1000))
    scale: float = parameter(1.0, "The published image size, relative to the recorded size.", (0.05, 8))
    field_of_view: float = parameter(
        0.0, "Horizontal, in radians. Above 0, it gives a CameraInfo to a recording that has none.", (0, 3.1)
    )


class CameraEmulator:
    """Converts one camera's recorded images and CameraInfo as `settings` specify."""

    def __init__(self, settings: PlayerCameraSettings) -> None:
        self.settings = settings
        self._decoder_state = DecoderState()
        self._has_camera_info = False
        self._rate_limiter = RateLimiter()

    def reset(self) -> None:
        """Start a new pass of the recording."""
        self._rate_limiter = RateLimiter()

    def convert_item(self, item: CameraImage | CameraInfo, time_ns: int) -> list[CameraImage | CameraInfo]:
        """Return what to publish for `item`, recorded at `time_ns`. Raises `InputError` for an undecodable image."""
        settings = self.settings
        if isinstance(item, CameraInfo):
            self._has_camera_info = True
            if (model := item.camera_model) and settings.scale != 1:
                size = self._scale_size(model.size)
                return [
                    replace(
                        item, camera_model=model.rescale_intrinsics(compute_resize_transform(model.size, size), size)
                    )
                ]
            return [item]
        if not self._rate_limiter.try_acquire(time_ns, settings.rate):
            return []
        payload = item.payload
        if isinstance(payload, RawPayload) and settings.encoding == "raw" and settings.scale == 1:
            size = payload.width, payload.height
        else:
            pixels = decode_to_array(item, self._decoder_state)
            size = self._scale_size((pixels.shape[1], pixels.shape[0]))
            if settings.scale != 1:
                pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            payload = encode_pixels(pixels, settings.encoding)
        image = replace(item, payload=payload)
        if self._has_camera_info or not settings.field_of_view:
            return [image]
        model = CameraModel.from_field_of_view(size, settings.field_of_view)
        return [CameraInfo(item.camera, model, item.frame_id, item.stamp_ns), image]

    def _scale_size(self, size: Size) -> Size:
        return max(round(size[0] * self.settings.scale), 1), max(round(size[1] * self.settings.scale), 1)


def encode_pixels(pixels: NDArray[Any], encoding: str) -> RawPayload | CompressedPayload:
    """Return greyscale or BGR `pixels` of any dtype in `encoding`, which is one of the player's."""
    if encoding == "raw":
        return array_to_raw_image(pixels)
    if encoding in ("mono16", "32FC1"):
        levels = (
            _to_greyscale(pixels).astype(np.float32) * _CENTIKELVIN_PER_LEVEL + _BASE_CENTIKELVIN
            if pixels.dtype == np.uint8
            else pixels
        )
        if encoding == "32FC1":
            return array_to_raw_image(levels.astype(np.float32))
        return array_to_raw_image(np.nan_to_num(levels).clip(0, 65535).astype(np.uint16))
    if encoding in COMPRESSED_ENCODINGS:
        is_supported_dtype = pixels.dtype == np.uint8 or (encoding == "png" and pixels.dtype == np.uint16)
        return CompressedPayload(
            encoding, cv2.imencode(f".{encoding}", pixels if is_supported_dtype else to_display_image(pixels))[1]
        )
    bgr = to_display_image(pixels)
    if encoding == "yuyv":
        return _encode_yuyv(bgr)
    converted = _to_greyscale(bgr) if encoding == "mono8" else bgr[..., ::-1] if encoding == "rgb8" else bgr
    return replace(array_to_raw_image(converted), encoding=encoding)


def _to_greyscale(pixels: NDArray[Any]) -> NDArray[Any]:
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.ndim == 3 else pixels


def _encode_yuyv(bgr: NDArray[Any]) -> RawPayload:
    """OpenCV writes 4:2:2 only from 4.9 on, but 4:2:0 of an image with each row doubled holds the same samples."""
    height = bgr.shape[0]
    width = bgr.shape[1] // 2 * 2
    planes = cv2.cvtColor(bgr[:, :width].repeat(2, 0), cv2.COLOR_BGR2YUV_I420)
    chroma = planes[2 * height :].reshape(2, height, width // 2).transpose(1, 2, 0).reshape(height, width)
    return RawPayload("yuyv", width, height, 2 * width, np.stack([planes[: 2 * height : 2], chroma], -1).ravel())
