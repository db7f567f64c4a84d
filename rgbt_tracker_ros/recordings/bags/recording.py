"""A bag as a seekable recording of cameras, depth, scans, calibration, TF and labels."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np

from ...cameras.calibration.camera_model import CameraInfo
from ...cameras.decoding.depth import DepthImage
from ...cameras.image import CameraImage, Sensor, get_other_camera
from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.errors import InputError
from ...core.frame import Camera
from ...core.transform_buffer import Transform
from ...localization.lidar import LaserScan
from ..ground_truth import GroundTruth, Stamps, format_stamp_range, match_stamps
from ..names import split_words
from ..recording import PAIRING_LEAD_NS, RecordedMessage, Recording, RecordingOptions, SkippedFrames
from .bag_file import CAMERA_INFO, CAMERA_TYPES, COMPRESSED_IMAGE, DETECTION, TF, VIDEO_TYPES, BagFile, BagMessage
from .detections import GROUND_TRUTH_TOPICS, read_bag_ground_truth
from .topics import select_camera_topics, select_depth_topic, select_scan_topic, strip_transport
from .video_topics import VideoTopicDecoder, find_decoder_name, sort_by_presentation

log = logging.getLogger(__name__)

_MIN_SEEK_LEAD_NS = 2 * NANOSECONDS_PER_SECOND
"""How long before a seek target reading starts, so that TF, depth and scans are buffered for the first frame."""
_MAX_CLOCK_DRIFT_NS = NANOSECONDS_PER_SECOND
"""The largest drift between header stamps and log times at which a stamp can be found by log time."""

_Item = CameraImage | DepthImage | LaserScan | CameraInfo | Transform | SkippedFrames
_Converter = Callable[[BagMessage], Iterable[_Item]]


class BagRecording(Recording):
    """A ROS 1 or ROS 2 bag with the images of one or both cameras."""

    def __init__(self, options: RecordingOptions) -> None:
        self._bag = BagFile(Path(str(options.location)))
        self.camera_topics = select_camera_topics(self._bag, options)
        self._depth_topic = select_depth_topic(self._bag, options.depth, self.camera_topics.values())
        self._scan_topic = select_scan_topic(self._bag, options.scan)
        self.has_depth = self._depth_topic is not None
        self.has_scan = self._scan_topic is not None
        message_counts = self._bag.count_messages(*CAMERA_TYPES)
        image_counts = {camera: message_counts[topic] for camera, topic in self.camera_topics.items()}
        super().__init__(options, image_counts, (self._bag.path,))
        self._reference_topic = self.camera_topics[self.reference]

    def __iter__(self) -> Iterator[RecordedMessage]:
        return (message for message in self.read_range() if isinstance(message, RecordedMessage))

    def read_range(self, stamp_ns: int = 0, frame: int = 0) -> Iterator[RecordedMessage | SkippedFrames]:
        skipped_count, start_ns = self._find_seek_point(stamp_ns, frame)
        decoders = {camera: self._create_decoder(camera, start_ns is not None) for camera in self._video_cameras}
        converters = self._create_converters(decoders)
        entries = self._bag.read_messages(converters, start_ns)
        if start_ns is not None:
            yield SkippedFrames(skipped_count)
            entries = chain(self._read_calibration_before(start_ns, converters), entries)
        corrupt_topics = set()
        time_ns = 0
        for entry in entries:
            time_ns = entry.time_ns
            if entry.message is not None:
                for convert in converters[entry.topic]:
                    yield from _attach_time(convert(entry), time_ns)
                continue
            if entry.topic not in corrupt_topics:
                corrupt_topics.add(entry.topic)
                log.warning("%s has corrupt messages on %s, which are skipped", self._bag.path, entry.topic)
            if entry.topic == self._reference_topic:
                yield SkippedFrames(1, entry.stamp_ns)
        for decoder in decoders.values():
            yield from _attach_time(decoder.flush(), time_ns)

    def enumerate_stamps(self, stamp_ns: int = 0, frame: int = 0) -> Iterator[tuple[int, int]]:
        skipped_count, start_ns = self._find_seek_point(stamp_ns, frame)
        stamps = (entry.stamp_ns for entry in self._bag.read_messages([self._reference_topic], start_ns))
        is_video = self.reference in self._video_cameras
        return enumerate(sort_by_presentation(stamps) if is_video else stamps, skipped_count)

    def get_frame_stamps(self) -> Stamps:
        return self._frame_stamps

    def is_rectified(self, sensor: Sensor) -> bool:
        topic = self._depth_topic if sensor == "depth" else self.camera_topics.get(sensor)
        return any(word.startswith("rect") for word in split_words(strip_transport(topic or "").rpartition("/")[2]))

    @cached_property
    def _frame_stamps(self) -> Stamps:
        return np.array([stamp_ns for _, stamp_ns in self.enumerate_stamps()], np.int64)

    @cached_property
    def _video_cameras(self) -> list[Camera]:
        return [
            camera
            for camera, topic in self.camera_topics.items()
            if topic in self._bag.count_messages(*VIDEO_TYPES)
            or (
                topic in self._bag.count_messages(COMPRESSED_IMAGE)
                and find_decoder_name(self._bag.read_first_message(topic))
            )
        ]

    def _create_decoder(self, camera: Camera, is_after_seek: bool) -> VideoTopicDecoder:
        topic = self.camera_topics[camera]
        first_message = self._bag.read_first_message(topic)
        return VideoTopicDecoder(camera, strip_transport(topic), first_message, camera == self.reference, is_after_seek)

    def _create_converters(self, decoders: dict[Camera, VideoTopicDecoder]) -> dict[str, list[_Converter]]:
        """Return, for each topic to read, the functions that convert its messages to `Pipeline` inputs."""
        converters: dict[str, list[_Converter]] = defaultdict(list)
        for camera, topic in self.camera_topics.items():
            converters[topic].append(partial(_convert_image, camera, decoders.get(camera)))
        namespaces: dict[Sensor, str] = {camera: _get_namespace(topic) for camera, topic in self.camera_topics.items()}
        if namespaces.get("rgb") == namespaces.get("thermal"):
            # The camera_info of a shared namespace could describe either camera.
            namespaces.clear()
        if self._depth_topic:
            converters[self._depth_topic].append(lambda entry: [DepthImage.from_message(entry.message, entry.topic)])
            namespaces["depth"] = _get_namespace(self._depth_topic)
        if self._scan_topic:
            converters[self._scan_topic].append(lambda entry: [LaserScan.from_message(entry.message, entry.topic)])
        for topic in self._bag.count_messages(CAMERA_INFO):
            for sensor, namespace in namespaces.items():
                if topic.rpartition("/")[::2] == (namespace, "camera_info"):
                    converters[topic].append(partial(_convert_camera_info, sensor))
        for topic in self._bag.count_messages(TF):
            if topic.rpartition("/")[2] in ("tf", "tf_static"):
                converters[topic].append(_convert_transforms)
        return converters

    def _find_seek_point(self, stamp_ns: int, frame: int) -> tuple[int, int | None]:
        """Return the number of frames to skip and the log time to read from, or (0, None) to read the whole bag."""
        if frame == 0 and (stamp_ns == 0 or stamp_ns < self.first_stamp_ns + _MIN_SEEK_LEAD_NS):
            return 0, None
        times = self._bag.get_log_times(self._reference_topic)
        if not times:
            return 0, None
        # The index has log times, which are offset from the header stamps.
        offset_ns = times[0] - self.first_stamp_ns
        target_ns = min(max(stamp_ns + offset_ns, times[min(frame, len(times) - 1)]), times[-1])
        lead_ns = _MIN_SEEK_LEAD_NS
        while (index := bisect_left(times, target_ns - lead_ns) - 1) > 0:
            entry = next(self._bag.read_messages([self._reference_topic], times[index]))
            if abs(entry.time_ns - entry.stamp_ns - offset_ns) > _MAX_CLOCK_DRIFT_NS:
                break
            if entry.message is not None and all(
                self._has_key_frame(camera, entry.time_ns, target_ns - PAIRING_LEAD_NS)
                for camera in self._video_cameras
            ):
                return bisect_left(times, entry.time_ns), entry.time_ns
            lead_ns *= 3
        return 0, None

    def _has_key_frame(self, camera: Camera, start_ns: int, end_ns: int) -> bool:
        """Return whether decoding the video of `camera` from log time `start_ns` produces an image by `end_ns`."""
        decoder = self._create_decoder(camera, is_after_seek=True)
        entries = self._bag.read_messages([self.camera_topics[camera]], start_ns, end_ns + 1)
        items = (
            decoder.decode_message(entry.message, entry.stamp_ns) for entry in entries if entry.message is not None
        )
        return any(isinstance(item, CameraImage) for item in chain.from_iterable(items))

    def _read_calibration_before(self, start_ns: int, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield all of /tf_static, and the last message of /tf and of each camera_info, before log time `start_ns`."""
        for topic in self._bag.count_messages(TF, CAMERA_INFO):
            if topic in topics:
                times = [] if topic.endswith("tf_static") else self._bag.get_log_times(topic)
                earlier_count = bisect_left(times, start_ns)
                yield from self._bag.read_messages(
                    [topic], times[earlier_count - 1] if earlier_count else None, start_ns
                )

    def _is_topic_name(self, name: str) -> bool:
        return not Path(name).is_file() and not Path(name).suffix

    def _read_ground_truth(self) -> GroundTruth | None:
        options = self.options
        topics = self._bag.count_messages(DETECTION)
        other_topic = GROUND_TRUTH_TOPICS[get_other_camera(self.reference)]
        if options.truth is None and other_topic in topics and GROUND_TRUTH_TOPICS[self.reference] not in topics:
            log.warning("%s labels the other camera; if the cameras are aligned, pass it to --truth", other_topic)
            return None
        truth = read_bag_ground_truth(self._bag, options.truth, self.reference, options.benchmark, options.truth_id)
        if truth is None:
            return None
        frame_stamps = np.sort(self.get_frame_stamps())
        stamps = truth.stamps_ns.copy()
        # An unmatched label keeps its stamp, since the second camera may produce a result at that time.
        frame_indices, rows = match_stamps(stamps, frame_stamps)
        stamps[rows] = frame_stamps[frame_indices]
        # A recorder subscribes to topics one by one, so labels can start before the images or end after them.
        is_in_range = (stamps >= frame_stamps[0]) & (stamps <= frame_stamps[-1])
        if not is_in_range.any():
            raise InputError(
                f"the labels in {self._bag.path} run from {format_stamp_range(stamps)}, "
                f"but its images from {format_stamp_range(frame_stamps)}"
            )
        second_boxes = None if truth.second_camera_boxes is None else truth.second_camera_boxes[is_in_range]
        return replace(
            truth, stamps_ns=stamps[is_in_range], boxes=truth.boxes[is_in_range], second_camera_boxes=second_boxes
        )


def _attach_time(items: Iterable[_Item], time_ns: int) -> list[RecordedMessage | SkippedFrames]:
    return [item if isinstance(item, SkippedFrames) else RecordedMessage(time_ns, item) for item in items]


def _get_namespace(topic: str) -> str:
    return strip_transport(topic).rpartition("/")[0]


def _convert_image(
    camera: Camera, decoder: VideoTopicDecoder | None, entry: BagMessage
) -> list[CameraImage | SkippedFrames]:
    if decoder:
        return decoder.decode_message(entry.message, entry.stamp_ns)
    return [CameraImage.from_message(camera, entry.message, entry.topic)]


def _convert_camera_info(sensor: Sensor, entry: BagMessage) -> list[CameraInfo]:
    return [CameraInfo.from_message(sensor, entry.message)]


def _convert_transforms(entry: BagMessage) -> list[Transform]:
    is_static = entry.topic.endswith("tf_static")
    return [Transform.from_message(transform, is_static) for transform in entry.message.transforms]
