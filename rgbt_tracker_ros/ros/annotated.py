"""`~/annotated` and `~/annotated/compressed`: both cameras' images with the targets' boxes."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image

from ..cameras.decoding.encodings import decode_image
from ..cameras.decoding.palettes import DecoderState
from ..cameras.image import CameraImage, get_other_camera
from ..config.schema import Settings
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..output.drawing import BgrImage, Pane, concatenate_panes, draw_panes, transform_pixel_to_reference
from ..output.rate_limiting import JpegStream, RateLimiter
from ..targets.result import Result
from .interfaces import MESSAGES
from .subscriptions import choose_topic_name

log = logging.getLogger(__name__)

RAW_TOPIC = "~/annotated"
COMPRESSED_TOPIC = "~/annotated/compressed"
MAX_CLICK_AGE_FRACTION = 0.8
"""The age up to which a published image's frame is assumed to be buffered, as a fraction of `pairing.history`."""


class AnnotatedImages:
    """Draws a frame only if one of the two topics has a subscriber, and its rate limit allows an image."""

    def __init__(self, node: Node, create_publisher: Callable[[Any, str, int], Any]) -> None:
        """`create_publisher` takes a message type, a topic of `node` and a queue depth."""
        compressed_topic = choose_topic_name(node, COMPRESSED_TOPIC, f"{node.resolve_topic_name(RAW_TOPIC)}/compressed")
        self._raw = create_publisher(Image, RAW_TOPIC, 2)
        self._compressed = create_publisher(CompressedImage, compressed_topic, 2)
        self.topic_names = {RAW_TOPIC: self._raw.topic_name, COMPRESSED_TOPIC: self._compressed.topic_name}
        """Each topic's name after remapping."""
        self._newest_result: Result | None = None
        self._published_result: Result | None = None
        self._published_panes: list[Pane] = []
        self._decoder_state = DecoderState()
        self._rate_limiter = RateLimiter()
        self._jpeg_stream = JpegStream()

    def publish_result(self, result: Result, settings: Settings) -> None:
        """Publish the image of `result`, at the scale and rate of `settings.annotated`."""
        if not result.pair.images:
            return
        self._newest_result = result
        now = time.monotonic()
        is_raw_requested = self._raw.get_subscription_count() > 0
        is_jpeg_requested = self._compressed.get_subscription_count() > 0 and self._jpeg_stream.is_ready(now)
        if not (is_raw_requested or is_jpeg_requested):
            return
        if not self._rate_limiter.try_acquire(result.stamp_ns, settings.annotated.rate):
            return
        panes = self._draw_panes(result, settings)
        image = concatenate_panes(panes)
        self._published_result = result
        # A click needs only each pane's size, so the pixels are released.
        self._published_panes = [pane._replace(image=pane.image[..., :0].copy()) for pane in panes]
        if is_jpeg_requested:
            payload = self._jpeg_stream.encode_image(image, now, settings.annotated)
            self._compressed.publish(
                MESSAGES.create_image(CameraImage("rgb", result.stamp_ns, payload, result.frame_id))
            )
        if is_raw_requested:
            self._raw.publish(self._create_raw_message(image, result))

    def to_reference_point(self, point: tuple[float, float], settings: Settings) -> tuple[tuple[float, float], int]:
        """Return `point` of the last published image in the pixels of `settings.reference_camera`, and its stamp.

        If that frame is no longer buffered, the newest is used. Raises `InputError` if there is no such point.
        """
        if self._newest_result is None:
            raise InputError("no image has arrived yet")
        max_age_ns = MAX_CLICK_AGE_FRACTION * settings.pairing.history * NANOSECONDS_PER_SECOND
        result = self._published_result
        panes = self._published_panes
        if result is None or not 0 <= self._newest_result.stamp_ns - result.stamp_ns < max_age_ns:
            result = self._newest_result
            panes = self._draw_panes(result, settings)
        return transform_pixel_to_reference(panes, point, result.frame, settings.reference_camera), result.stamp_ns

    def _draw_panes(self, result: Result, settings: Settings) -> list[Pane]:
        reference = settings.reference_camera
        excluded_image = getattr(result.frame, get_other_camera(reference)) is None and getattr(
            result.pair, get_other_camera(reference)
        )
        unfused = decode_image(excluded_image, self._decoder_state) if excluded_image else None
        return draw_panes(result.frame, result.targets, reference, unfused=unfused, scale=settings.annotated.scale)

    def _create_raw_message(self, image: BgrImage, result: Result) -> Image:
        if self._bridge is None:
            return MESSAGES.create_image(CameraImage("rgb", result.stamp_ns, image, result.frame_id))
        message = self._bridge.cv2_to_imgmsg(image, "bgr8")
        message.header = MESSAGES.create_header(result.stamp_ns, result.frame_id)
        return message

    @cached_property
    def _bridge(self) -> Any | None:
        """cv_bridge, or None if it cannot convert an image, as under a NumPy or OpenCV that it was not built for."""
        try:
            from cv_bridge import CvBridge

            bridge = CvBridge()
            bridge.cv2_to_imgmsg(np.zeros((1, 1, 3), np.uint8), "bgr8")
        except Exception as error:  # the type depends on the version mismatch
            log.info("%s is encoded without cv_bridge, which does not work here: %r", self._raw.topic_name, error)
            return None
        return bridge
