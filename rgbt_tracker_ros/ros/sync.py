"""Image pairing by message_filters, for `sync: approximate` and `sync: exact`."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..cameras.image import CameraImage, ImagePair
from ..config.schema import Settings
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.frame import CAMERAS
from .interfaces import MESSAGES
from .subscriptions import SENSOR_QUEUE_DEPTH


class _StampedImage(NamedTuple):
    """An image with the header by which message_filters pairs it."""

    header: Any
    image: CameraImage


class MessageFiltersSynchronizer:
    """Pairs images as `settings.sync` specifies. Raises `InputError` if message_filters is not installed."""

    def __init__(self, settings: Settings) -> None:
        try:
            import message_filters
        except ImportError:
            raise InputError(f"sync: {settings.sync} needs the ROS package message_filters, which is missing") from None
        self.pair_count = 0
        self._pairs: list[ImagePair] = []
        self._last_stamps_ns = dict.fromkeys(CAMERAS, 0)
        # message_filters.Subscriber supports only one QoS and one message type.
        self._filters = {camera: message_filters.SimpleFilter() for camera in CAMERAS}
        filters = list(self._filters.values())
        if settings.sync == "exact":
            self._synchronizer = message_filters.TimeSynchronizer(filters, SENSOR_QUEUE_DEPTH)
        else:
            self._synchronizer = message_filters.ApproximateTimeSynchronizer(
                filters, SENSOR_QUEUE_DEPTH, settings.sync_slop
            )
        self._synchronizer.registerCallback(
            lambda rgb, thermal: self._pairs.append(ImagePair(rgb.image, thermal.image))
        )

    def add_image(self, image: CameraImage, thermal_offset: float) -> list[ImagePair]:
        """Return the pairs that `image` completes. `thermal_offset` (s) is added to a thermal image's stamp."""
        stamp_ns = image.stamp_ns + (round(thermal_offset * NANOSECONDS_PER_SECOND) if image.camera == "thermal" else 0)
        if stamp_ns < self._last_stamps_ns[image.camera]:
            # A full queue drops its lowest stamp. After a bag loop that is every new image, so no pair would reach
            # the pipeline to show it the clock jump.
            self._synchronizer.queues[CAMERAS.index(image.camera)].clear()
        self._last_stamps_ns[image.camera] = stamp_ns
        self._pairs = []
        # rclpy's Time rejects a negative stamp.
        self._filters[image.camera].signalMessage(_StampedImage(MESSAGES.create_header(max(stamp_ns, 0), ""), image))
        self.pair_count += len(self._pairs)
        return self._pairs
