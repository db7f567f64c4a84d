"""Selecting a bag's camera, depth and lidar topics."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection
from typing import Any

from ...cameras.decoding.stacked import STACKED_SIZE, extract_raw_counts
from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera
from ..names import find_camera_in_name, split_words
from ..recording import DISABLED, RecordingOptions
from .bag_file import CAMERA_TYPES, COMPRESSED_IMAGE, IMAGE, LASER_SCAN, TRANSPORTS, VIDEO_TYPES, BagFile
from .video_topics import find_decoder_name, get_encoding

log = logging.getLogger(__name__)

_NON_CAMERA_KEYWORDS = {"depth", "annotated", "disparity"}
_HIGH_BIT_DEPTH_ENCODING = re.compile(r"mono16|16[US]C1|32FC1")
_COLOR_ENCODING = re.compile(r"rgb|bgr|bayer|yuv|yuyv|uyvy|nv\d|8UC[34]")


def select_camera_topics(bag: BagFile, options: RecordingOptions) -> dict[Camera, str]:
    """Return each camera's topic in `bag`: from `options`, or else detected by name and then by encoding.

    Raises `InputError` if the choice is ambiguous.
    """
    topics = list(bag.count_messages(*CAMERA_TYPES))
    if not topics:
        raise InputError(f"{bag.path} has no Image or CompressedImage topic, and no video topic")
    requested = options.camera_options
    selected = {
        camera: bag.resolve_topic(name, *CAMERA_TYPES) for camera, name in requested.items() if name != DISABLED
    }
    used_topics = [*selected.values(), "/" + (options.depth or "").lstrip("/")]
    detected = _detect_cameras(bag, used_topics) if len(requested) < len(CAMERAS) else {}
    if len(detected) == 1 and not selected:
        detected = {topic: camera or "rgb" for topic, camera in detected.items()}
    for camera in (camera for camera in CAMERAS if camera not in requested):
        matches = [topic for topic in detected if detected[topic] == camera]
        matches = [topic for topic in matches if find_camera_in_name(topic)] or matches
        if len(matches) == 1:
            selected[camera] = matches[0]
        elif candidates := matches or [topic for topic in detected if detected[topic] is None]:
            if not requested:
                raise InputError(
                    f"cannot determine which topic of {bag.path} is the {camera} camera; choose with --rgb and "
                    f"--thermal (or {DISABLED}) among: {', '.join(topics)}"
                )
            log.warning("using one camera only; for the other, --%s may be %s", camera, " or ".join(candidates))
    if not selected:
        raise InputError(f"found no camera in {bag.path}; choose with --rgb and --thermal among: {', '.join(topics)}")
    return dict(sorted(selected.items()))


def select_depth_topic(bag: BagFile, name: str | None, camera_topics: Collection[str]) -> str | None:
    """Return the topic `name`, or else the depth topic of `bag` outside `camera_topics`, preferably an aligned one."""
    if name is not None:
        return None if name == DISABLED else bag.resolve_topic(name, IMAGE, COMPRESSED_IMAGE)
    topics = [topic for topic in bag.count_messages(IMAGE, COMPRESSED_IMAGE) if topic not in camera_topics]
    topics = [topic for topic in topics if "depth" in topic.lower() and _classify_encoding(bag, topic) == "thermal"]
    topics = _prefer_raw_transport(topics)
    topics = [topic for topic in topics if {"aligned", "registered"} & split_words(topic)] or topics
    if len(set(map(strip_transport, topics))) > 1:
        log.warning("using no depth; --depth may be %s", " or ".join(topics))
        return None
    return topics[-1] if topics else None


def select_scan_topic(bag: BagFile, name: str | None) -> str | None:
    """Return the topic `name`, or else /scan, or else the only LaserScan topic of `bag`."""
    if name is not None:
        return None if name == DISABLED else bag.resolve_topic(name, LASER_SCAN)
    topics = list(bag.count_messages(LASER_SCAN))
    topics = [topic for topic in topics if topic.strip("/") == "scan"] or topics
    if len(topics) > 1:
        log.warning("using no lidar; --scan may be %s", " or ".join(topics))
    return topics[0] if len(topics) == 1 else None


def strip_transport(topic: str) -> str:
    """Return `topic` without its image_transport suffix."""
    base_topic, _, suffix = topic.rpartition("/")
    return base_topic if suffix in TRANSPORTS else topic


def _detect_cameras(bag: BagFile, used_topics: list[str]) -> dict[str, Camera | None]:
    """Return the camera of each candidate topic, or None where it could be either."""
    used_base_topics = set(map(strip_transport, used_topics))
    cameras = {
        topic: find_camera_in_name(topic) or _classify_encoding(bag, topic)
        for topic in _prefer_raw_transport(list(bag.count_messages(*CAMERA_TYPES)))
        if not _NON_CAMERA_KEYWORDS & split_words(topic)
        and not topic.endswith("/compressedDepth")
        and strip_transport(topic) not in used_base_topics
    }
    # Video is lossy, so it is used only for a camera that has no image topic.
    video_topics = bag.count_messages(*VIDEO_TYPES)
    if images := {topic: camera for topic, camera in cameras.items() if topic not in video_topics}:
        return images | {topic: camera for topic, camera in cameras.items() if camera not in (None, *images.values())}
    return cameras


def _prefer_raw_transport(topics: list[str]) -> list[str]:
    return [topic for topic in topics if strip_transport(topic) == topic or strip_transport(topic) not in topics]


def _classify_encoding(bag: BagFile, topic: str) -> Camera | None:
    """Color is RGB, and more than 8 bits or a stacked frame is thermal. 8-bit gray could be either."""
    message = bag.read_first_message(topic)
    encoding = get_encoding(message)
    if find_decoder_name(message):
        # ffmpeg_image_transport appends the encoding of the original images to the codec name.
        encoding = encoding.rpartition(";")[2]
    if _HIGH_BIT_DEPTH_ENCODING.match(encoding) or _is_stacked_frame(encoding, message):
        return "thermal"
    return "rgb" if _COLOR_ENCODING.match(encoding) else None


def _is_stacked_frame(encoding: str, message: Any) -> bool:
    width, height = STACKED_SIZE
    if not encoding.startswith(("yuv422_yuy2", "yuyv")) or getattr(message, "width", 0) != width:
        return False
    return (
        message.data.size == width * height * 2
        and extract_raw_counts(message.data.reshape(height, width, 2)) is not None
    )
