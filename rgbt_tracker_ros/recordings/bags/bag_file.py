"""Reading messages from ROS 1 and ROS 2 bags through rosbags."""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsort_key

from ...core.clock import stamp_to_nanoseconds
from ...core.errors import InputError
from .corruption import ZSTD_MAGIC, check_write_ahead_log, describe_read_error
from .index import read_log_times
from .storage import ROS1_SUFFIXES, import_zstd, prepare_storage_file, read_bag_directory

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
LASER_SCAN = "sensor_msgs/msg/LaserScan"
TF = "tf2_msgs/msg/TFMessage"
DETECTION = "vision_msgs/msg/Detection2D"
DETECTION_ARRAY = "vision_msgs/msg/Detection2DArray"
VIDEO_TYPES = ("ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "foxglove_msgs/msg/CompressedVideo")
CAMERA_TYPES = (IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES)
TRANSPORTS = ("compressed", "compressedDepth", "ffmpeg", "foxglove")
"""The suffixes that image_transport appends to a camera's topic."""

_MIN_ROSBAGS_VERSION = "0.11.7"
# Humble's bags store no message definitions. These are the ones that rosbags lacks, with vision_msgs at version 4.
_MESSAGE_DEFINITIONS = {
    "vision_msgs/msg/Point2D": "float64 x\nfloat64 y",
    "vision_msgs/msg/Pose2D": "vision_msgs/Point2D position\nfloat64 theta",
    "vision_msgs/msg/BoundingBox2D": "vision_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "vision_msgs/msg/ObjectHypothesis": "string class_id\nfloat64 score",
    "vision_msgs/msg/ObjectHypothesisWithPose": "vision_msgs/ObjectHypothesis hypothesis\n"
    "geometry_msgs/PoseWithCovariance pose",
    DETECTION: "std_msgs/Header header\nvision_msgs/ObjectHypothesisWithPose[] results\n"
    "vision_msgs/BoundingBox2D bbox\nstring id",
    DETECTION_ARRAY: "std_msgs/Header header\nvision_msgs/Detection2D[] detections",
    VIDEO_TYPES[0]: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
    "bool is_bigendian\nuint8[] data",
    VIDEO_TYPES[1]: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
}


class BagMessage(NamedTuple):
    """One message of a bag."""

    topic: str
    time_ns: int
    """The log time, on the recorder's clock."""
    stamp_ns: int
    """The header stamp, or `time_ns` if it is unset. For a corrupt message it is extrapolated from the previous one."""
    message: Any
    """None if the message is corrupt."""


def require_rosbags() -> None:
    """Raise `InputError` unless a supported rosbags is installed. It is optional, so it is imported on first use."""
    try:
        installed_version = version("rosbags")
    except PackageNotFoundError:
        installed_version = ""
    if natsort_key(installed_version) < natsort_key(_MIN_ROSBAGS_VERSION):
        raise InputError(
            f"bags need rosbags {_MIN_ROSBAGS_VERSION} or later, and {installed_version or 'none'} is installed: "
            f'pip install "rosbags>={_MIN_ROSBAGS_VERSION}"'
        )


@cache
def get_ros2_typestore() -> Any:
    """Return a rosbags typestore with Humble's message types, vision_msgs and `VIDEO_TYPES`."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for name, definition in _MESSAGE_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, name))
    return typestore


@cache
def _get_ros1_typestore(message_type: str, definition: str) -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    typestore = get_typestore(Stores.EMPTY)
    typestore.register(get_types_from_msg(definition, message_type))
    return typestore


class BagFile:
    """The open bag `path`. A topic's message definition is parsed only when it is read, so no other topic can fail."""

    def __init__(self, path: Path) -> None:
        require_rosbags()
        self.path = path
        files, self.custom_data = read_bag_directory(path) if path.is_dir() else ([path], {})
        self._is_ros1 = files[0].suffix.lower() in ROS1_SUFFIXES
        self._exit_stack = ExitStack()
        weakref.finalize(self, self._exit_stack.close)
        self._readers = {file: self._open_reader(file) for file in files}
        self._connections = [connection for reader in self._readers.values() for connection in reader.connections]
        self._first_messages: dict[str, Any] = {}

    def count_messages(self, *message_types: str) -> dict[str, int]:
        """Return the message count of each non-empty topic that has one of `message_types`, sorted by topic."""
        counts: Counter[str] = Counter()
        for connection in self._connections:
            if connection.msgcount and connection.msgtype in message_types:
                counts[connection.topic] += connection.msgcount
        return dict(sorted(counts.items()))

    def resolve_topic(self, name: str, *message_types: str) -> str:
        """Return the topic of `message_types` called `name`, which may omit the leading slash or the transport."""
        topics = self.count_messages(*message_types)
        for candidate in (name, *(f"{name}/{transport}" for transport in TRANSPORTS)):
            for topic in topics:
                if topic.strip("/") == candidate.strip("/"):
                    return topic
        type_name = message_types[0].rpartition("/")[2]
        raise InputError(f"{self.path} has no {type_name} topic {name}; it has {', '.join(topics) or 'none'}")

    def get_log_times(self, topic: str) -> list[int]:
        """Return the log times (ns) of a camera, CameraInfo or TF `topic`, or [] unless all are indexed in order."""
        times = self._log_times[topic]
        count = sum(connection.msgcount for connection in self._connections if connection.topic == topic)
        return times if len(times) == count and times == sorted(times) else []

    def read_first_message(self, topic: str) -> Any:
        """Return the first message of `topic` that is not corrupt, or None."""
        if topic not in self._first_messages:
            messages = (entry.message for entry in self.read_messages([topic]) if entry.message is not None)
            self._first_messages[topic] = next(messages, None)
        return self._first_messages[topic]

    def read_messages(
        self, topics: Collection[str], start_ns: int | None = None, stop_ns: int | None = None
    ) -> Iterator[BagMessage]:
        """Yield the messages of `topics` whose log time is at or after `start_ns` and before `stop_ns`."""
        from rosbags.serde import SerdeError

        latencies_ns: dict[str, int] = {}
        for file, reader in self._readers.items():
            connections = [connection for connection in reader.connections if connection.topic in topics]
            try:
                for connection, time_ns, data in reader.messages(connections, start_ns, stop_ns) if connections else ():
                    topic = connection.topic
                    try:
                        message = self._deserialize_message(connection, data)
                        latencies_ns[topic] = time_ns - (_get_stamp_ns(message) or time_ns)
                    except (SerdeError, ValueError):
                        message = None
                    yield BagMessage(topic, time_ns, time_ns - latencies_ns.get(topic, 0), message)
            except Exception as error:  # rosbags, SQLite and the decompressors raise many types for a corrupt file.
                raise InputError(describe_read_error(file, error)) from error

    @cached_property
    def _log_times(self) -> dict[str, list[int]]:
        times = defaultdict(list)
        indexed_topics = self.count_messages(*CAMERA_TYPES, CAMERA_INFO, TF)
        for reader in self._readers.values():
            topics = {
                connection.id: connection.topic
                for connection in reader.connections
                if connection.topic in indexed_topics
            }
            for time_ns, connection_id in read_log_times(reader.path, topics):
                times[topics[connection_id]].append(time_ns)
        return times

    def _open_reader(self, file: Path) -> Any:
        from rosbags import rosbag1, rosbag2

        check_write_ahead_log(file)
        try:
            path = self._exit_stack.enter_context(prepare_storage_file(file))
            reader: Any = rosbag1.Reader(path) if self._is_ros1 else rosbag2.Reader(path)
            return self._exit_stack.enter_context(reader)
        except PermissionError:
            raise
        except Exception as error:  # As in `read_messages`.
            raise InputError(describe_read_error(file, error)) from error

    def _deserialize_message(self, connection: Any, data: bytes) -> Any:
        message_type = connection.msgtype
        if self._is_ros1:
            return _get_ros1_typestore(message_type, connection.msgdef.data).deserialize_ros1(data, message_type)
        # Only metadata.yaml declares per-message compression, so it is detected from the data.
        is_compressed = data[:4] == ZSTD_MAGIC
        return get_ros2_typestore().deserialize_cdr(
            import_zstd().decompress(data) if is_compressed else data, message_type
        )


def _get_stamp_ns(message: Any) -> int:
    """Return 0 for a message without a stamp. Foxglove's messages have a `timestamp` instead of a header."""
    stamp = message.header.stamp if hasattr(message, "header") else getattr(message, "timestamp", None)
    return stamp_to_nanoseconds(stamp) if stamp else 0
