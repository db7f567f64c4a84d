"""The sensor and TF subscriptions, whose messages are pushed into a `Pipeline` with their arrival times."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from rclpy.node import Node
from sensor_msgs import msg as sensor_msgs
from tf2_msgs.msg import TFMessage

from ..cameras.calibration.camera_model import CameraInfo
from ..cameras.decoding.depth import DepthImage
from ..cameras.image import CameraImage, Sensor
from ..core.frame import CAMERAS, Camera
from ..core.transform_buffer import Transform
from ..localization.lidar import LaserScan
from ..output.messages import is_target_frame
from ..pipeline import Pipeline
from .clock import get_ros_time_ns
from .subscriptions import (
    SENSOR_QUEUE_DEPTH,
    AdaptiveSubscription,
    ImageSubscription,
    ReceivedMessage,
    choose_topic_name,
)
from .sync import MessageFiltersSynchronizer

TF_QUEUE_DEPTH = 100


class InputSubscriptions:
    """Subscribes to the cameras, depth, scans and TF. Messages stay queued until `push_messages`."""

    def __init__(self, node: Node, pipeline: Pipeline, on_image: Callable[[], None]) -> None:
        """Subscribe `node` on behalf of `pipeline`. The executor calls `on_image` when a camera's image is queued."""
        self.images = {camera: ImageSubscription(node, f"{camera}/image_raw", on_image) for camera in CAMERAS}
        self.depth = ImageSubscription(node, "depth/image_raw", transport="compressedDepth")
        self.scan = AdaptiveSubscription(node, "scan", [sensor_msgs.LaserScan], SENSOR_QUEUE_DEPTH)
        self.synchronizer = None
        if pipeline.settings.sync != "nearest":
            self.synchronizer = MessageFiltersSynchronizer(pipeline.settings)
        self.pushed_until_ns = 0
        """Every image that arrived before this ROS time has been pushed, so timeouts may be evaluated at it."""
        self._node = node
        self._pipeline = pipeline
        self._tf = AdaptiveSubscription(node, "/tf", [TFMessage], TF_QUEUE_DEPTH)
        tf_static = AdaptiveSubscription(node, "/tf_static", [TFMessage], TF_QUEUE_DEPTH, transient_local=True)
        self._handlers: dict[AdaptiveSubscription, Callable[[ReceivedMessage], None]] = {
            tf_static: partial(self._push_transforms, is_static=True),
            self._create_info_subscription("rgb", self.images["rgb"]): partial(self._push_info, "rgb"),
            self._create_info_subscription("thermal", self.images["thermal"]): partial(self._push_info, "thermal"),
            self._create_info_subscription("depth", self.depth): partial(self._push_info, "depth"),
            self._tf: partial(self._push_transforms, is_static=False),
            self.depth: self._push_depth,
            self.scan: self._push_scan,
        }
        self._pending_images: dict[Camera, list[tuple[int, CameraImage]]] = {}
        self._data_frame_ids: dict[str, str] = {}
        """By sensor, the `frame_id` of the last image or scan."""
        self._info_frame_ids: dict[str, str] = {}
        """By sensor, the `frame_id` of the last CameraInfo, if that was calibrated."""
        self._newest_stamp_ns = 0
        pipeline.transforms.ignore_frames(self._is_target_frame)
        self.refresh_subscriptions()

    def get_time_ns(self) -> int:
        """Return ROS time, or the newest image's stamp until a simulated clock has started."""
        return get_ros_time_ns(self._node) or self._newest_stamp_ns

    def push_messages(self, *, require_image: bool = False) -> bool:
        """Push the queued messages, and return whether any was an image. With `require_image`, push none otherwise."""
        start_ns = get_ros_time_ns(self._node)
        for camera, camera_subscription in self.images.items():
            for received in camera_subscription.take_messages():
                self._add_pending_image(camera, received)
        now_ns = self.get_time_ns()
        # A simulated clock may have started or been set back since `start_ns`.
        self.pushed_until_ns = min(start_ns or now_ns, now_ns)
        if require_image and not self._pending_images:
            return False
        for subscription, push_message in self._handlers.items():
            for received in subscription.take_messages():
                push_message(received)
        streams = [_make_arrivals_monotonic(images) for images in self._pending_images.values()]
        self._pending_images = {}
        thermal_offset = self._pipeline.settings.pairing.thermal_offset
        for arrival_ns, image in heapq.merge(*streams, key=lambda entry: entry[0]):
            for item in self.synchronizer.add_image(image, thermal_offset) if self.synchronizer else (image,):
                self._pipeline.push(item, arrival_ns)
        return bool(streams)

    def refresh_subscriptions(self) -> None:
        """Match the current publishers, and unsubscribe from the topics that the settings make unnecessary."""
        range_source = self._pipeline.settings.range.source
        is_required = {
            self._tf: self._requires_dynamic_tf(),
            self.depth: range_source in ("auto", "depth"),
            self.scan: range_source in ("auto", "scan"),
        }
        for subscription in (*self.images.values(), *self._handlers):
            if is_required.get(subscription, True):
                subscription.match_publishers()
            else:
                subscription.close()

    def close(self) -> None:
        """Unsubscribe from all topics."""
        for subscription in (*self.images.values(), *self._handlers):
            subscription.close()

    def _create_info_subscription(self, sensor: Sensor, images: ImageSubscription) -> AdaptiveSubscription:
        namespace = images.topic_name.removesuffix("/compressed").removesuffix("/compressedDepth").rpartition("/")[0]
        topic = choose_topic_name(self._node, f"{sensor}/camera_info", f"{namespace}/camera_info")
        return AdaptiveSubscription(
            self._node, topic, [sensor_msgs.CameraInfo], SENSOR_QUEUE_DEPTH, transient_local=True
        )

    def _is_target_frame(self, frame_id: str) -> bool:
        """Each target has its own TF frames, which would fill the buffer if they were read back."""
        settings = self._pipeline.settings
        configured_frames = settings.fixed_frame.lstrip("/"), settings.range.ground_frame.lstrip("/")
        return is_target_frame(frame_id, settings.frame_prefix) and frame_id not in configured_frames

    def _requires_dynamic_tf(self) -> bool:
        """Reading a robot's `/tf` costs more CPU time than everything else that an idle node does."""
        settings = self._pipeline.settings
        if settings.fixed_frame or settings.range.ground_frame or self._pipeline.needs_tf_to_verify_stamps:
            return True
        reference_frame = self._get_optical_frame(settings.reference_camera)
        frame_pairs = [(reference_frame, settings.depth.frame_id or self._data_frame_ids.get("depth", ""))]
        frame_pairs.append((reference_frame, self._data_frame_ids.get("scan", "")))
        if not (settings.registration.file or settings.registration.homography):
            frame_pairs.append((self._get_optical_frame("rgb"), self._get_optical_frame("thermal")))
        try:
            for target_frame, source_frame in filter(all, frame_pairs):
                # Only static transforms are valid at a negative stamp.
                self._pipeline.transforms.lookup_transform(target_frame, source_frame, -1)
        except LookupError:
            return True
        return False

    def _get_optical_frame(self, camera: Camera) -> str:
        """Return the frame that the pipeline uses for `camera`. Without intrinsics, only a configured one applies."""
        settings = getattr(self._pipeline.settings, camera)
        if settings.frame_id or not (settings.field_of_view or camera in self._info_frame_ids):
            return str(settings.frame_id)
        return self._data_frame_ids.get(camera) or self._info_frame_ids.get(camera, "")

    def _add_pending_image(self, camera: Camera, received: ReceivedMessage) -> None:
        image = CameraImage.from_message(camera, received.message, received.topic_name)
        self._data_frame_ids[camera] = image.frame_id
        self._newest_stamp_ns = image.stamp_ns
        now_ns = self.get_time_ns()
        # The age is in system time, which advances faster than a slow or paused simulation.
        arrival_ns = max(now_ns - received.age_ns, min(self.pushed_until_ns, now_ns))
        self._pending_images.setdefault(camera, []).append((arrival_ns, image))

    def _push_depth(self, received: ReceivedMessage) -> None:
        image = DepthImage.from_message(received.message, received.topic_name)
        self._data_frame_ids["depth"] = image.frame_id or self._info_frame_ids.get("depth", "")
        self._pipeline.push(image, self.get_time_ns() - received.age_ns)

    def _push_scan(self, received: ReceivedMessage) -> None:
        scan = LaserScan.from_message(received.message, received.topic_name)
        self._data_frame_ids["scan"] = scan.frame_id
        self._pipeline.push(scan, self.get_time_ns() - received.age_ns)

    def _push_info(self, sensor: Sensor, received: ReceivedMessage) -> None:
        info = CameraInfo.from_message(sensor, received.message)
        if info.camera_model:
            self._info_frame_ids[sensor] = info.frame_id
        else:
            self._info_frame_ids.pop(sensor, None)
        self._pipeline.push(info, self.get_time_ns())

    def _push_transforms(self, received: ReceivedMessage, is_static: bool) -> None:
        now_ns = self.get_time_ns()
        for transform in received.message.transforms:
            self._pipeline.push(Transform.from_message(transform, is_static), now_ns)


def _make_arrivals_monotonic(entries: list[tuple[int, CameraImage]]) -> list[tuple[int, CameraImage]]:
    """Cap each arrival time at the next one, since an image that the executor delivers has a late receipt time."""
    arrivals_ns, images = zip(*reversed(entries), strict=True)
    return list(zip(accumulate(arrivals_ns, min), images, strict=True))[::-1]
