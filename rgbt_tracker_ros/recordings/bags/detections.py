"""Reading labels and tracker results from a bag's `Detection2D` and `Detection2DArray` topics."""

from __future__ import annotations

import logging

import numpy as np

from ...cameras.image import get_other_camera
from ...core.errors import InputError
from ...core.frame import Camera
from ...core.geometry import Box, Float64Array
from ..ground_truth import Benchmark, GroundTruth, Stamps
from ..labels.box_files import BoxFile, select_target_id
from ..names import split_words
from .bag_file import DETECTION, DETECTION_ARRAY, BagFile

log = logging.getLogger(__name__)

GROUND_TRUTH_TOPICS: dict[Camera, str] = {"rgb": "/rgb/ground_truth", "thermal": "/thermal/ground_truth"}
"""The topic to which `convert` writes each camera's labels."""
BENCHMARK_KEY = "rgbt_tracker_benchmark"
TRACKER_LABELS_KEY = "rgbt_tracker_labelled_by_tracker"
"""The keys of the custom data that `convert` writes."""

_LABEL_KEYWORDS = {"truth", "groundtruth", "gt", "label", "labels", "annotation", "annotations"}
_TRACKER_TOPIC_SUFFIXES = ("/detection", "/detections", "/start_box")


def read_bag_ground_truth(
    bag: BagFile, topic: str | None, reference: Camera, benchmark: Benchmark | None, target_id: str | None = None
) -> GroundTruth | None:
    """Return the labels of `target_id` on `topic` of `bag`, or on the detected label topic of the `reference` camera.

    `benchmark` overrides the one that is stored in the bag.
    """
    stored_benchmark = bag.custom_data.get(BENCHMARK_KEY)
    benchmark = benchmark or next((known for known in Benchmark if known.value == stored_benchmark), Benchmark.PLAIN)
    topics = list(bag.count_messages(DETECTION, DETECTION_ARRAY))
    has_second_camera = (
        topic is None and benchmark.scores_both_cameras and set(GROUND_TRUTH_TOPICS.values()) <= set(topics)
    )
    topic = topic or _find_label_topic(bag, topics, reference)
    if topic is None:
        return None
    stamps_ns, boxes = _read_detections(bag, topic, target_id)
    second_boxes = None
    if has_second_camera:
        second_stamps_ns, available_boxes = _read_detections(
            bag, GROUND_TRUTH_TOPICS[get_other_camera(reference)], None
        )
        second_boxes = np.full_like(boxes, np.nan)
        second_boxes[np.isin(stamps_ns, second_stamps_ns)] = available_boxes[np.isin(second_stamps_ns, stamps_ns)]
    is_tracker_output = TRACKER_LABELS_KEY in bag.custom_data or topic.endswith(_TRACKER_TOPIC_SUFFIXES)
    return GroundTruth(stamps_ns, boxes, second_boxes, benchmark=benchmark, is_tracker_output=is_tracker_output)


def read_bag_results(bag: BagFile, topic: str | None, target_id: str | None) -> BoxFile:
    """Return the boxes of `target_id` that a tracker published on `topic` of `bag`, or on the detected topic."""
    if topic is None:
        topics = bag.count_messages(DETECTION, DETECTION_ARRAY)
        candidates = [name for name in topics if not _is_label_topic(name) and not name.endswith("/start_box")]
        if not candidates:
            raise InputError(f"{bag.path} has no Detection2D or Detection2DArray topic of results")
        # The node publishes the same boxes on ~/detection and ~/detections.
        candidates = [name for name in candidates if name + "s" not in candidates]
        topic = _require_single_topic(candidates, f"the results in {bag.path}", "--topic")
    stamps_ns, boxes = _read_detections(bag, topic, target_id)
    return BoxFile(bag.path, boxes, stamps_ns)


def _find_label_topic(bag: BagFile, topics: list[str], reference: Camera) -> str | None:
    if GROUND_TRUTH_TOPICS[reference] in topics:
        return GROUND_TRUTH_TOPICS[reference]
    candidates = [topic for topic in topics if _is_label_topic(topic)]
    candidates = candidates or [topic for topic in topics if not topic.endswith(_TRACKER_TOPIC_SUFFIXES)]
    if not candidates:
        return None
    topic = _require_single_topic(candidates, f"the labels in {bag.path}", "--truth")
    if not _is_label_topic(topic):
        log.warning("using %s as the labels; if it is a detector's output, name the labels with --truth", topic)
    return topic


def _read_detections(bag: BagFile, name: str, target_id: str | None) -> tuple[Stamps, Float64Array]:
    """Return the sorted stamps and the boxes of one target. Of a repeated stamp, as in a loop, the first is used."""
    topic = bag.resolve_topic(name, DETECTION, DETECTION_ARRAY)
    boxes_by_id: dict[str, dict[int, Box]] = {}
    for _, _, stamp_ns, message in bag.read_messages([topic]):
        if message is None:
            raise InputError(f"{topic} in {bag.path} is corrupt, or is not from vision_msgs 4 or ROS 1")
        detections = getattr(message, "detections", [message])
        bounding_boxes = {getattr(detection, "id", ""): detection.bbox for detection in detections}
        if len(bounding_boxes) < len(detections):
            raise InputError(f"{topic} in {bag.path} has several boxes at once without distinct ids")
        for detection_id, bounding_box in bounding_boxes.items():
            center = getattr(bounding_box.center, "position", bounding_box.center)
            box = Box.from_center((center.x, center.y), (bounding_box.size_x, bounding_box.size_y))
            boxes_by_id.setdefault(detection_id, {}).setdefault(stamp_ns, box)
    if not boxes_by_id:
        raise InputError(f"{topic} in {bag.path} has no detection")
    boxes = boxes_by_id[select_target_id(boxes_by_id, target_id, topic)]
    stamps_ns = sorted(boxes)
    return np.array(stamps_ns, np.int64), np.array([tuple(boxes[stamp_ns]) for stamp_ns in stamps_ns]).round(7)


def _require_single_topic(candidates: list[str], content: str, option: str) -> str:
    if len(candidates) > 1:
        raise InputError(f"several topics may have {content}; choose with {option} among: {', '.join(candidates)}")
    return candidates[0]


def _is_label_topic(topic: str) -> bool:
    return bool(_LABEL_KEYWORDS & split_words(topic))
