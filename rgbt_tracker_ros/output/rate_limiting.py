"""Limits on the frame rate and the bit rate of an image stream."""

from __future__ import annotations

import cv2

from ..cameras.image import CompressedPayload
from ..config.schema import AnnotatedSettings
from ..core.clock import NANOSECONDS_PER_SECOND
from .drawing import BgrImage

_JPEG_QUALITIES = range(20, 81, 5)
_DEFAULT_RATE = 10.0  # Hz that the JPEG quality is lowered to reach, if `annotated.rate` is 0
_MAX_LINK_UTILIZATION = 0.8  # fraction of `annotated.max_bitrate` from which the quality is lowered
_STAMP_TOLERANCE_NS = 1000  # for rounded stamps


class RateLimiter:
    """Decimates images by their stamps, without drift. It restarts after a jump in the stamps."""

    def __init__(self) -> None:
        self._due_ns: int | None = None

    def try_acquire(self, stamp_ns: int, rate: float) -> bool:
        """Return whether to send the image at `stamp_ns`, and if so count it against `rate` (Hz; 0 is no limit)."""
        if not rate:
            return True
        period_ns = round(NANOSECONDS_PER_SECOND / rate)
        if self._due_ns is None or abs(stamp_ns - self._due_ns) > period_ns + _STAMP_TOLERANCE_NS:
            self._due_ns = stamp_ns
        if stamp_ns < self._due_ns - _STAMP_TOLERANCE_NS:
            return False
        self._due_ns += period_ns
        return True


class JpegStream:
    """Encodes images of any size within a bit rate. It lowers the quality first, and then the frame rate."""

    def __init__(self) -> None:
        self._quality = _JPEG_QUALITIES[len(_JPEG_QUALITIES) // 2]
        self._ready_time = 0.0

    def is_ready(self, now: float) -> bool:
        """Return whether the previous image's transmission time has elapsed at `now` (s, monotonic)."""
        return now >= self._ready_time

    def encode_image(self, image: BgrImage, now: float, settings: AnnotatedSettings) -> CompressedPayload:
        """Return `image` in image_transport's format, and count it against `settings.max_bitrate` from `now` (s)."""
        data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self._quality])[1]
        transmission_time = data.size * 8 / (settings.max_bitrate * 1e6)
        self._ready_time = now + transmission_time
        utilization = transmission_time * (settings.rate or _DEFAULT_RATE)
        step = _JPEG_QUALITIES.step if utilization < _MAX_LINK_UTILIZATION else -_JPEG_QUALITIES.step
        if self._quality + step in _JPEG_QUALITIES:
            self._quality += step
        return CompressedPayload("bgr8; jpeg compressed bgr8", data)
