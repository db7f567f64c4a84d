"""The `player` executable: publishes a recording's cameras, depth, scans, TF and labels.

ros2 run rgbt_tracker_ros player SOURCE --ros-args -p loop:=true
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from lifecycle_msgs.srv import GetState
from rclpy.duration import Duration
from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.utilities import remove_ros_args
from rosgraph_msgs.msg import Clock
from sensor_msgs import msg as sensor_msgs
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D, Detection2DArray

from ..cameras.calibration.camera_model import CameraInfo
from ..cameras.decoding.depth import DepthImage
from ..cameras.image import CameraImage, CompressedPayload
from ..config.names import NODE_NAME
from ..core.clock import NANOSECONDS_PER_SECOND, stamp_to_nanoseconds
from ..core.compiled import disable_compilation_warning
from ..core.errors import InputError
from ..core.geometry import Box
from ..core.parameters import list_parameters
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import Transform
from ..localization.lidar import LaserScan
from ..recordings import RecordedMessage, Recording
from ..recordings.depth_encoding import encode_depth
from .camera_emulator import COMPRESSED_ENCODINGS, CameraEmulator
from .interfaces import MESSAGES
from .parameters import declare_settings
from .player_settings import PlayerSettings, open_player_recording
from .process import POLL_INTERVAL, check_signals, create_node_context, run_interruptible, spin_until
from .qos import create_qos_profile
from .subscriptions import SENSOR_QUEUE_DEPTH

log = logging.getLogger(__name__)

RESPONSE_TIMEOUT = 2.0
"""Seconds after which lockstep continues without the tracker's response."""
DELIVERY_TIMEOUT = 0.1
"""Seconds within which a frame is assumed to have reached the tracker."""
CLOCK_INTERVAL = 0.02
"""Seconds between `/clock` messages."""
DISCOVERY_DELAY = 0.5
"""Seconds that a subscriber of the images is given to discover the other topics."""

Publication = tuple[Any, Any]
"""A publisher and its message."""


class Player:
    """Publishes a recording at its recorded rate."""

    def __init__(
        self, node: Node, executor: Executor, settings: PlayerSettings, recording: Recording | None = None
    ) -> None:
        """Create the publishers on `node`, which `executor` spins. `recording` replaces the source in `settings`."""
        self._node = node
        self._executor = executor
        self._settings = settings
        self._spin_until = partial(spin_until, executor)
        self._recording = recording or open_player_recording(settings)
        self._ground_truth = run_interruptible(lambda: self._recording.ground_truth)
        self._cameras = {camera: CameraEmulator(getattr(settings, camera)) for camera in self._recording.cameras}
        self._image_publishers: dict[str, Any] = {}
        self._info_publishers: dict[str, Any] = {}
        for camera, emulator in self._cameras.items():
            transport = "compressed" if emulator.settings.encoding in COMPRESSED_ENCODINGS else ""
            self._create_sensor_publishers(camera, transport, emulator.settings.reliable)
        if self._recording.has_depth:
            transport = "compressedDepth" if settings.depth.encoding == "compressedDepth" else ""
            self._create_sensor_publishers("depth", transport, is_reliable=True)
        if self._recording.has_scan:
            self._scan_publisher = node.create_publisher(sensor_msgs.LaserScan, "scan", SENSOR_QUEUE_DEPTH)
        self._label_publisher = node.create_publisher(Detection2D, f"{self._recording.reference}/ground_truth", 100)
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 100)
        self._tf_static_publisher = node.create_publisher(TFMessage, "/tf_static", create_qos_profile(1, latched=True))
        self._clock_publisher = node.create_publisher(Clock, "/clock", 1) if settings.clock else None
        if settings.lockstep:
            node.create_subscription(Detection2DArray, f"{NODE_NAME}/detections", self._on_detections, 10)
            self._state_client = node.create_client(GetState, f"{NODE_NAME}/get_state")
        self._static_transforms: dict[str, Transform] = {}
        self._pending_stamp_ns: int | None = None
        """In lockstep, the stamp of the frame to which the tracker has not responded yet."""
        self._warnings = ThrottledLogger()

    def wait_for_subscribers(self) -> None:
        """Return once a camera's topic has a subscriber, and the other topics have had time to be discovered."""
        publishers = [self._image_publishers[camera] for camera in self._cameras]
        log.info("Waiting for a subscriber to %s", " or ".join(publisher.topic_name for publisher in publishers))
        self._spin_until(lambda: any(publisher.get_subscription_count() for publisher in publishers), math.inf)
        self._spin_until(lambda: all(publisher.get_subscription_count() for publisher in publishers), 2)
        self._spin_until(lambda: False, DISCOVERY_DELAY)

    def play_recording(self) -> None:
        """Publish the recording once. After a delay, playback resumes at its normal rate, without a burst."""
        settings = self._settings
        log.info("Playing %s", self._recording.name)
        for emulator in self._cameras.values():
            emulator.reset()
        image_counts = self._recording.image_counts
        trigger_publisher = self._image_publishers[max(image_counts, key=image_counts.__getitem__)]
        previous_ns = None
        due_time = time.monotonic()
        offset_ns = 0
        for time_ns, messages in groupby(self._read_messages(), lambda message: message.time_ns):
            if previous_ns is None:
                previous_ns = time_ns
                offset_ns = time.time_ns() - time_ns if settings.restamp else 0
            publications = [entry for _, item in messages for entry in self._convert_item(item, time_ns, offset_ns)]
            trigger_images = [message for publisher, message in publications if publisher is trigger_publisher]
            is_lockstep_frame = settings.lockstep and trigger_images
            if is_lockstep_frame:
                # The clock waits too, or the tracker's timeout would expire for an image that is still in transit.
                self._wait_for_response()
            interval = max(time_ns - previous_ns, 0) / NANOSECONDS_PER_SECOND / settings.speed
            due_time = max(due_time + interval, time.monotonic() - POLL_INTERVAL)
            self._sleep_until(due_time, previous_ns + offset_ns, time_ns + offset_ns)
            previous_ns = max(previous_ns, time_ns)
            if is_lockstep_frame:
                self._pending_stamp_ns = stamp_to_nanoseconds(trigger_images[-1].header.stamp)
            for publisher, message in publications:
                publisher.publish(message)
        self._wait_for_response()

    def wait_for_acknowledgements(self) -> None:
        """Wait until the subscribers have the last messages, which would be lost with their publishers."""
        for publisher in (*self._image_publishers.values(), self._label_publisher):
            publisher.wait_for_all_acked(Duration(seconds=0.3))
        self._spin_until(lambda: False, DISCOVERY_DELAY)

    def _create_sensor_publishers(self, sensor: str, transport: str, is_reliable: bool) -> None:
        qos = create_qos_profile(SENSOR_QUEUE_DEPTH, reliable=is_reliable)
        topic = f"{sensor}/image_raw"
        if transport:
            # As in image_transport, the suffix is appended to the remapped name.
            topic = f"{self._node.resolve_topic_name(topic)}/{transport}"
        message_type = sensor_msgs.CompressedImage if transport else sensor_msgs.Image
        self._image_publishers[sensor] = self._node.create_publisher(message_type, topic, qos)
        self._info_publishers[sensor] = self._node.create_publisher(
            sensor_msgs.CameraInfo, f"{sensor}/camera_info", qos
        )

    def _read_messages(self) -> Iterator[RecordedMessage]:
        start_ns = self._recording.require_ground_truth().get_first_label()[0] if self._settings.from_first_label else 0
        for time_ns, item in self._recording:
            check_signals()
            if (item.stamp_ns or time_ns) >= start_ns or not isinstance(item, CameraImage | DepthImage):
                yield RecordedMessage(time_ns, item)

    def _convert_item(self, recorded: Any, time_ns: int, offset_ns: int) -> Iterator[Publication]:
        """Yield the publications for the item `recorded` at `time_ns`, with `offset_ns` added to a nonzero stamp."""
        item = replace(recorded, stamp_ns=recorded.stamp_ns and recorded.stamp_ns + offset_ns)
        try:
            if isinstance(item, Transform):
                yield self._convert_transform(item)
            elif isinstance(item, LaserScan):
                yield self._scan_publisher, MESSAGES.create_scan(item)
            elif isinstance(item, DepthImage):
                yield self._image_publishers["depth"], MESSAGES.create_image(self._encode_depth(item))
            elif item.camera == "depth":
                yield self._info_publishers["depth"], MESSAGES.create_camera_info(item)
            elif item.camera in self._cameras:
                for output in self._cameras[item.camera].convert_item(item, time_ns):
                    if isinstance(output, CameraInfo):
                        yield self._info_publishers[item.camera], MESSAGES.create_camera_info(output)
                    else:
                        yield self._image_publishers[item.camera], MESSAGES.create_image(output)
                        yield from self._convert_label(output, recorded.stamp_ns or time_ns)
        except InputError as error:
            self._warnings.warn_throttled(item.camera, f"Skipped a {item.camera} image: {error}", time_ns)

    def _encode_depth(self, image: DepthImage) -> DepthImage:
        encoding = self._settings.depth.encoding
        if encoding == "raw" and not isinstance(image.payload, CompressedPayload):
            return image
        return encode_depth(image, "32FC1" if encoding == "raw" else encoding)

    def _convert_transform(self, transform: Transform) -> Publication:
        if not transform.static:
            return self._tf_publisher, MESSAGES.create_tf([transform])
        # A late subscriber receives only the last message, so it contains all static transforms.
        self._static_transforms[transform.child] = transform
        return self._tf_static_publisher, MESSAGES.create_tf(self._static_transforms.values())

    def _convert_label(self, image: CameraImage, recorded_stamp_ns: int) -> Iterator[Publication]:
        ground_truth = self._ground_truth if image.camera == self._recording.reference else None
        if ground_truth and (box := ground_truth.get_box_at(recorded_stamp_ns)):
            header = MESSAGES.create_header(image.stamp_ns, image.frame_id)
            scaled_box = Box(*np.multiply(tuple(box), self._cameras[image.camera].settings.scale))
            yield self._label_publisher, MESSAGES.create_detection(header, 1, scaled_box)

    def _sleep_until(self, due_time: float, start_ns: int, end_ns: int) -> None:
        """Sleep until the monotonic `due_time`, while `/clock` advances from `start_ns` to `end_ns`."""
        max_sleep = CLOCK_INTERVAL if self._clock_publisher else POLL_INTERVAL
        remaining = math.inf
        while remaining:
            check_signals()
            time.sleep(min(max(due_time - time.monotonic(), 0), max_sleep))
            remaining = max(due_time - time.monotonic(), 0)
            if self._clock_publisher:
                now_ns = max(end_ns - round(remaining * self._settings.speed * NANOSECONDS_PER_SECOND), start_ns)
                self._clock_publisher.publish(Clock(clock=MESSAGES.create_time(now_ns)))
        self._executor.spin_once(timeout_sec=0)

    def _on_detections(self, message: Detection2DArray) -> None:
        if self._pending_stamp_ns is not None and stamp_to_nanoseconds(message.header.stamp) >= self._pending_stamp_ns:
            self._pending_stamp_ns = None

    def _wait_for_response(self) -> None:
        if self._spin_until(lambda: self._pending_stamp_ns is None, DELIVERY_TIMEOUT):
            return
        # The tracker handles services between frames. A service response without detections means that it is
        # waiting for the other camera's image, which has not been published yet.
        request = self._state_client.call_async(GetState.Request())
        has_responded = self._spin_until(lambda: self._pending_stamp_ns is None or request.done(), RESPONSE_TIMEOUT)
        self._state_client.remove_pending_request(request)
        if not has_responded:
            topic = self._node.resolve_topic_name(f"{NODE_NAME}/detections")
            self._warnings.warn_throttled("lockstep", f"lockstep: {topic} did not answer a frame", time.monotonic_ns())


def main() -> int:
    """Play the source that the command line names."""
    disable_compilation_warning()
    _, *arguments = remove_ros_args()
    if {"-h", "--help"} & set(arguments):
        print(__doc__)
        for name, (declaration, _) in list_parameters(PlayerSettings()).items():
            print(f"{name}: {declaration.description}")
        return 0
    if len(arguments) > 1:
        raise InputError(f"give one SOURCE, and parameters after --ros-args -p, not {' '.join(arguments)}")
    with create_node_context(lambda: Node("player")) as (node, executor):
        source = {"source": arguments[0]} if arguments else {}
        settings = declare_settings(node, PlayerSettings(), source, read_only=True)
        player = Player(node, executor, settings)
        if settings.wait:
            player.wait_for_subscribers()
        player.play_recording()
        while settings.loop:
            player.play_recording()
        player.wait_for_acknowledgements()
    return 0
