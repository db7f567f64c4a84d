"""Writing any recording as a ROS 2 bag."""

from __future__ import annotations

import errno
import heapq
import logging
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import cv2
import numpy as np

from ...cameras.calibration.camera_model import CameraInfo
from ...cameras.decoding.depth import DepthImage
from ...cameras.decoding.palettes import DecoderState
from ...cameras.image import CameraImage, CompressedPayload, RawPayload, get_other_camera
from ...core.errors import InputError
from ...core.geometry import Box
from ...localization.lidar import LaserScan
from ...output.messages import MessageFactory, array_to_raw_image
from ..atomic_output import create_output_directory
from ..depth_encoding import encode_depth
from ..ground_truth import GroundTruth
from ..recording import RecordedMessage, Recording, decode_to_array, get_optical_frame_id
from .bag_file import get_ros2_typestore, require_rosbags
from .detections import BENCHMARK_KEY, GROUND_TRUTH_TOPICS, TRACKER_LABELS_KEY
from .storage import create_uri_safe_alias, replace_uri_characters

log = logging.getLogger(__name__)

STORAGES = ("mcap", "sqlite3")
_BAG_VERSION: Final = 8
"""The last version whose QoS profiles Humble can parse. Later distributions read it too."""
_JPEG_AND_PNG_MAGIC = (b"\xff\xd8", b"\x89P")

_Entry = tuple[int, str, Any]
"""A log time (ns), a topic and a message."""


def write_bag(
    recording: Recording,
    path: Path,
    *,
    storage: str = "mcap",
    compressed: bool = False,
    messages: Iterable[RecordedMessage] | None = None,
) -> dict[str, int]:
    """Write `recording` losslessly to the bag `path` under the node's topic names. Return each topic's message count.

    `storage` is one of `STORAGES`. With `compressed`, JPEG and PNG data is copied, other images are encoded as PNG,
    and 16-bit depth as compressedDepth. `messages` replaces the messages of `recording`.
    """
    require_rosbags()
    typestore = get_ros2_typestore()
    builder = MessageFactory(typestore.types.__getitem__)
    truth = recording.ground_truth
    sensor_entries = _convert_messages(recording, recording if messages is None else messages, builder, compressed)
    label_entries = _convert_labels(recording, truth, builder) if truth else ()
    connections = {}
    counts: Counter[str] = Counter()
    with create_output_directory(path) as directory, _open_writer(directory, storage) as writer:
        if truth:
            writer.set_custom_data(BENCHMARK_KEY, truth.benchmark.value)
            if truth.is_tracker_output:
                writer.set_custom_data(TRACKER_LABELS_KEY, "true")
        for time_ns, topic, message in heapq.merge(sensor_entries, label_entries, key=lambda entry: entry[0]):
            if topic not in connections:
                profiles = [_create_latched_qos()] if topic == "/tf_static" else []
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=typestore, offered_qos_profiles=profiles
                )
            writer.write(connections[topic], time_ns, typestore.serialize_cdr(message, message.__msgtype__))
            counts[topic] += 1
        if not any(topic.startswith(("/rgb/image_raw", "/thermal/image_raw")) for topic in counts):
            raise InputError(f"{recording.name} has no image that can be read")
    return dict(sorted(counts.items()))


@contextmanager
def _open_writer(directory: Path, storage: str) -> Iterator[Any]:
    """Yield a rosbags writer for `directory`. After a `KeyboardInterrupt` the bag is finalized, so it is readable."""
    from rosbags.rosbag2 import StoragePlugin, Writer

    interrupt = None
    with create_uri_safe_alias(directory.parent) as parent:
        bag_path = parent / replace_uri_characters(directory.name)
        try:
            with Writer(bag_path, version=_BAG_VERSION, storage_plugin=StoragePlugin[storage.upper()]) as writer:
                try:
                    yield writer
                except KeyboardInterrupt as error:
                    interrupt = error
        except sqlite3.OperationalError as error:
            raise OSError(errno.ENOSPC, f"SQLite cannot write the bag: {error}") from None
    directory.with_name(bag_path.name).rename(directory)
    if interrupt:
        raise interrupt


def _convert_messages(
    recording: Recording, messages: Iterable[RecordedMessage], builder: MessageFactory, compressed: bool
) -> Iterator[_Entry]:
    decoder_state = DecoderState()
    static_transforms = {}
    for time_ns, item in messages:
        if isinstance(item, CameraImage):
            try:
                image = _transcode_image(item, compressed, decoder_state)
            except InputError as error:
                log.warning("%s: skipped an image: %s", item.source, error)
                continue
            transport = "/compressed" if compressed else ""
            yield time_ns, f"/{item.camera}/image_raw{transport}", builder.create_image(image)
        elif isinstance(item, DepthImage):
            depth = _compress_depth(item) if compressed else item
            transport = "/compressedDepth" if isinstance(depth.payload, CompressedPayload) else ""
            yield time_ns, f"/depth/image_raw{transport}", builder.create_image(depth)
        elif isinstance(item, CameraInfo):
            if item.rectified and recording.is_rectified(item.camera):
                # The new topic name no longer marks the images as rectified, so K and D must describe them.
                item = replace(item, camera_model=item.rectified)
            yield time_ns, f"/{item.camera}/camera_info", builder.create_camera_info(item)
        elif isinstance(item, LaserScan):
            yield time_ns, "/scan", builder.create_scan(item)
        elif item.static:
            # A late subscriber receives only the last message, so each message has every static transform.
            static_transforms[item.child] = item
            yield time_ns, "/tf_static", builder.create_tf(static_transforms.values())
        else:
            yield time_ns, "/tf", builder.create_tf([item])


def _transcode_image(image: CameraImage, compressed: bool, decoder_state: DecoderState) -> CameraImage:
    payload = image.payload
    if isinstance(payload, RawPayload) and not compressed:
        return image
    if isinstance(payload, CompressedPayload) and compressed and bytes(payload.data[:2]) in _JPEG_AND_PNG_MAGIC:
        return replace(image, payload=CompressedPayload(payload.format.replace("jpg", "jpeg"), payload.data))
    pixels = decode_to_array(image, decoder_state)
    if not compressed:
        return replace(image, payload=pixels)
    image_format = "tiff" if pixels.dtype == np.float32 else "png"
    return replace(
        image, payload=CompressedPayload(image_format, cv2.imencode(f".{image_format}", pixels)[1].tobytes())
    )


def _compress_depth(image: DepthImage) -> DepthImage:
    """Compress 16-bit depth only, since compressedDepth would quantize floats."""
    payload = array_to_raw_image(image.payload) if isinstance(image.payload, np.ndarray) else image.payload
    if isinstance(payload, RawPayload) and payload.encoding in ("16UC1", "mono16"):
        with suppress(InputError):
            return encode_depth(image, "compressedDepth")
    return image


def _convert_labels(recording: Recording, truth: GroundTruth, builder: MessageFactory) -> Iterator[_Entry]:
    for row, stamp_ns in enumerate(truth.stamps_ns.tolist()):
        for camera, boxes in (
            (recording.reference, truth.boxes),
            (get_other_camera(recording.reference), truth.second_camera_boxes),
        ):
            if boxes is not None and np.isfinite(boxes[row]).all():
                header = builder.create_header(stamp_ns, get_optical_frame_id(camera))
                yield (
                    stamp_ns,
                    GROUND_TRUTH_TOPICS[camera],
                    builder.create_detection(header, 1, Box(*boxes[row].tolist())),
                )


def _create_latched_qos() -> Any:
    from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime

    unset = QosTime(0, 0)
    policies = QosHistory.KEEP_LAST, 1, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL
    return Qos(*policies, unset, unset, QosLiveliness.AUTOMATIC, unset, False)
