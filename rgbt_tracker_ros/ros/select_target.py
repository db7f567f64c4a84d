"""The `select_target` executable: starts a target of the tracker node on a box that the user drags.

ros2 run rgbt_tracker_ros select_target --ros-args -r rgb/image_raw:=/usb_cam/image_raw
"""

from __future__ import annotations

import argparse
import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import cv2
from rcl_interfaces.srv import GetParameters
from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.utilities import remove_ros_args

from .. import create_tracker
from ..cameras.decoding.encodings import decode_image
from ..cameras.decoding.palettes import DecoderState
from ..cameras.image import CameraImage
from ..config.names import NODE_NAME
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.estimate import Status
from ..core.frame import Camera, Frame
from ..core.geometry import Box
from ..output.drawing import BgrImage, to_display_image
from ..srv import StartTracking
from .interfaces import MESSAGES
from .parameters import declare_qos_overrides
from .process import POLL_INTERVAL, check_signals, create_node_context, run_in_thread, run_interruptible, spin_until
from .subscriptions import ImageSubscription

RESPONSE_TIMEOUT = 10.0
"""Seconds to wait for a service, and for the first image."""
MAX_BUFFER_BYTES = 512 * 2**20
"""Of the images that arrive during the selection. Beyond it, every second image is dropped."""
_WINDOW_TITLE = "Drag a box, then press Enter. Esc cancels."


class TargetSelector:
    """Starts a target of the node `tracker_name`, through `node` and its `executor`.

    The target moves while the user draws on a still image. So the later images are buffered, and the box is tracked
    through them before the service is called.
    """

    def __init__(self, node: Node, executor: Executor, tracker_name: str) -> None:
        self._node = node
        self._spin_until = partial(spin_until, executor)
        self._tracker_name = tracker_name
        self._images: deque[CameraImage] = deque()
        self._buffer_bytes = 0
        self._lock = threading.Lock()
        self._decoder_state = DecoderState()

    def select_target(self, select_box: Callable[[BgrImage], Box | None]) -> int | None:
        """Start a target on the box that `select_box` returns for an image. Return its id, or None without a box."""
        response = self._call_service(GetParameters, "get_parameters", names=["reference_camera"])
        if not response.values or not (camera := response.values[0].string_value):
            raise InputError(f"{self._tracker_name} is not a tracker node")
        tracker = run_interruptible(partial(create_tracker, "dcf", reference_camera=camera))
        self._subscribe_to_camera(camera)
        is_finished = threading.Event()
        spinning = run_in_thread(partial(self._spin_until, is_finished.is_set, math.inf))
        try:
            images = self._pop_images()
            image = next(images)
            frame = self._create_frame(image)
            if (box := select_box(to_display_image(getattr(frame, camera)))) is None:
                return None
            tracker.start(frame, box)
            stamp_ns = image.stamp_ns
            status = Status.TRACKING
            for image in images:
                check_signals()
                with suppress(InputError):  # The tracker node reports invalid images.
                    estimate = tracker.update(self._create_frame(image))
                    status = estimate.status
                    if status is Status.TRACKING:
                        box = estimate.box
                        stamp_ns = image.stamp_ns
        finally:
            is_finished.set()
            spinning.result()
        if status is Status.LOST:
            raise InputError("the target was lost during the selection; try again")
        box_fields = dict(zip(("x", "y", "width", "height"), map(float, box), strict=True))
        response = self._call_service(StartTracking, "start", stamp=MESSAGES.create_time(stamp_ns), **box_fields)
        if not response.success:
            raise InputError(f"{self._tracker_name} refused the box: {response.message}")
        return int(response.id)

    def _subscribe_to_camera(self, camera: Camera) -> None:
        """Start buffering the images of `camera`, and wait for the first."""

        def buffer_images() -> None:
            for received in subscription.take_messages():
                self._buffer_image(CameraImage.from_message(camera, received.message, received.topic_name))

        subscription = ImageSubscription(self._node, f"{camera}/image_raw", buffer_images)
        self._node.create_timer(2 * POLL_INTERVAL, subscription.match_publishers)
        if not self._spin_until(lambda: bool(self._images), RESPONSE_TIMEOUT):
            raise InputError(f"no image has arrived: {subscription.describe_missing_data()}")

    def _buffer_image(self, image: CameraImage) -> None:
        with self._lock:
            self._images.append(image)
            self._buffer_bytes += image.nbytes
            if self._buffer_bytes > MAX_BUFFER_BYTES:
                self._images = deque(list(self._images)[::2])
                self._buffer_bytes = sum(buffered.nbytes for buffered in self._images)

    def _pop_images(self) -> Iterator[CameraImage]:
        while self._images:
            with self._lock:
                image = self._images.popleft()
                self._buffer_bytes -= image.nbytes
            yield image

    def _create_frame(self, image: CameraImage) -> Frame:
        pixels: dict[str, Any] = {image.camera: decode_image(image, self._decoder_state)}
        return Frame(image.stamp_ns / NANOSECONDS_PER_SECOND or time.monotonic(), **pixels)

    def _call_service(self, service_type: Any, name: str, **fields: Any) -> Any:
        client = self._node.create_client(service_type, f"{self._tracker_name}/{name}")
        if self._spin_until(client.service_is_ready, RESPONSE_TIMEOUT):
            future = client.call_async(service_type.Request(**fields))
            if self._spin_until(future.done, RESPONSE_TIMEOUT):
                return future.result()
        raise InputError(
            f"{self._node.resolve_service_name(client.srv_name)} does not respond; is the tracker running?"
        )


def select_box_in_window(image: BgrImage) -> Box | None:
    """Return the box that the user drags on `image`, in its pixels, or None if they cancel."""
    # No Python signal handler runs until the window closes.
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        box = Box(*cv2.selectROI(_WINDOW_TITLE, image))
        cv2.destroyAllWindows()
    except cv2.error:
        raise InputError("this OpenCV cannot open a window; replace the headless build with python3-opencv") from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return box if box.width and box.height else None


def main() -> int:
    """Let the user start one target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node", nargs="?", default=NODE_NAME, help="the tracker node's name (default: %(default)s)")
    arguments = parser.parse_args(remove_ros_args()[1:])
    # With no display, OpenCV's Qt backend aborts the process.
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError("there is no display for a window; run this on a desktop, or call the ~/start service")
    with create_node_context(lambda: Node("select_target")) as (node, executor):
        declare_qos_overrides(node)
        target_id = TargetSelector(node, executor, arguments.node).select_target(select_box_in_window)
    print("No target was selected." if target_id is None else f"Started target {target_id}.")
    return 0
