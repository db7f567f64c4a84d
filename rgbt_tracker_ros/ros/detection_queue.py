"""The boxes on `~/start_box`, queued until their image has arrived and the tracker has time for them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from vision_msgs.msg import Detection2D, Detection2DArray

from ..core.clock import stamp_to_nanoseconds
from ..core.errors import InputError
from ..core.geometry import Box, compute_iou
from ..core.throttled_log import ThrottledLogger
from ..output.messages import bounding_box_to_box
from ..pipeline import Pipeline
from ..targets.association import ASSOCIATION_IOU_THRESHOLD
from ..targets.track_manager import DetectionResult
from .subscriptions import AdaptiveSubscription

MAX_BOX_COUNT = 32
"""The capacity of the queue. Beyond it, the oldest boxes are dropped."""
IMAGE_TIMEOUT = 0.3
"""Seconds for which a box waits for the image of its stamp."""
BACKOFF_RATIO = 2
"""The pause after processing boxes, relative to the time that it took. 2 limits a detector to a third of the time."""


class _QueuedBox(NamedTuple):
    box: Box
    stamp_ns: int
    frame_id: str
    timeout_time: float
    """The monotonic time at which the box stops waiting for its image."""

    @property
    def image_key(self) -> tuple[int, str]:
        return self.stamp_ns, self.frame_id


class DetectionQueue:
    """Passes the boxes of each image to a pipeline together. The owner refreshes and closes the `subscription`."""

    def __init__(self, node: Node, pipeline: Pipeline, on_message: Callable[[], None]) -> None:
        """Subscribe `node` on behalf of `pipeline`. The executor calls `on_message` when a message is queued."""
        self.subscription = AdaptiveSubscription(
            node, "~/start_box", [Detection2D, Detection2DArray], MAX_BOX_COUNT, on_message=on_message, serialized=True
        )
        self._pipeline = pipeline
        self._boxes: deque[_QueuedBox] = deque(maxlen=MAX_BOX_COUNT)
        self._serialized_array: tuple[bytes, float] | None = None
        """The newest array and its `timeout_time`. Deserializing a long one takes longer than tracking a frame."""
        self._backoff_end_time = 0.0
        self._warnings = ThrottledLogger()

    def get_backoff_seconds(self) -> float:
        """Return the time until the queued boxes may be processed, or 0 if there are none."""
        return max(self._backoff_end_time - time.monotonic(), 0.0) if self._boxes or self._serialized_array else 0.0

    def process_next(self, newest_stamp_ns: int | None, get_time_ns: Callable[[], int]) -> bool:
        """Pass the boxes of one image to the pipeline, and return whether any were ready.

        `newest_stamp_ns` is that of the last tracked frame, if any. `get_time_ns` returns the pipeline's clock.
        """
        self._receive_messages()
        if newest_stamp_ns is None or not (self._boxes or self._serialized_array) or self.get_backoff_seconds():
            return False
        start_time = time.monotonic()
        requires_backoff = self._serialized_array is not None
        if self._serialized_array:
            data, timeout_time = self._serialized_array
            self._serialized_array = None
            array = deserialize_message(data, Detection2DArray)
            self._enqueue_boxes(array.header, array.detections, timeout_time)
        if batch := self._pop_ready_batch(newest_stamp_ns, start_time):
            requires_backoff = not self._process_batch(batch, get_time_ns()).started
        if requires_backoff:
            self._backoff_end_time = time.monotonic() + BACKOFF_RATIO * (time.monotonic() - start_time)
        return bool(batch)

    def _receive_messages(self) -> None:
        for received in self.subscription.take_messages():
            timeout_time = time.monotonic() + IMAGE_TIMEOUT
            if received.message_type is Detection2D:
                detection = deserialize_message(received.message, Detection2D)
                self._enqueue_boxes(detection.header, [detection], timeout_time)
                continue
            # An array replaces the queued boxes, so that no backlog builds up. It inherits their timeout, or a
            # detector that is always ahead of the images would starve.
            timeout_time = min((queued.timeout_time for queued in self._boxes), default=timeout_time)
            if self._serialized_array:
                timeout_time = self._serialized_array[1]
            self._boxes.clear()
            self._serialized_array = received.message, timeout_time

    def _enqueue_boxes(self, header: Any, detections: list[Any], timeout_time: float) -> None:
        settings = self._pipeline.settings.detector
        scored = [(_get_score(detection, settings.class_id), detection) for detection in detections]
        scored.sort(key=lambda entry: -entry[0])
        for detection in self._limit_count([detection for score, detection in scored if score >= settings.min_score]):
            box = bounding_box_to_box(detection.bbox)
            stamp_ns = stamp_to_nanoseconds(header.stamp) or stamp_to_nanoseconds(detection.header.stamp)
            try:
                box.validate()
            except InputError as error:
                self._log_rejection(str(error))
            else:
                self._boxes.append(
                    _QueuedBox(box, stamp_ns, detection.header.frame_id or header.frame_id, timeout_time)
                )

    def _limit_count(self, detections: list[Any]) -> list[Any]:
        """Return at most `MAX_BOX_COUNT` of `detections` in order: each target's best match, then the first others.

        Otherwise a crowd with higher scores would displace a target's own box, which would count as a missed detection.
        """
        if len(detections) <= MAX_BOX_COUNT:
            return detections
        bounds = [detection.bbox for detection in detections]
        boxes = np.array([(box.center.position.x, box.center.position.y, box.size_x, box.size_y) for box in bounds])
        matched_indices = []
        with np.errstate(all="ignore"):  # The boxes are not validated yet.
            boxes[:, :2] -= boxes[:, 2:] / 2
            for target in sorted(self._pipeline.targets, key=lambda target: not target.primary):
                ious = np.nan_to_num(compute_iou(boxes, tuple(target.estimate.box)))
                if ious.any():
                    matched_indices.append(int(ious.argmax()))
        indices = list(dict.fromkeys([*matched_indices, *range(MAX_BOX_COUNT)]))[:MAX_BOX_COUNT]
        return [detections[index] for index in sorted(indices)]

    def _pop_ready_batch(self, newest_stamp_ns: int, now: float) -> list[_QueuedBox]:
        """Drop the superseded boxes, then remove and return those of the first image that has arrived or timed out."""

        def is_ready(queued: _QueuedBox) -> bool:
            return queued.stamp_ns <= newest_stamp_ns or now > queued.timeout_time

        ready = list(filter(is_ready, self._boxes))
        current = [queued for queued in ready if not _is_superseded(queued, ready)]
        batch = [queued for queued in current if queued.image_key == current[0].image_key]
        deferred = [queued for queued in current if queued not in batch]
        self._boxes = deque(
            (queued for queued in self._boxes if queued in deferred or not is_ready(queued)), MAX_BOX_COUNT
        )
        return batch

    def _process_batch(self, batch: list[_QueuedBox], now_ns: int) -> DetectionResult:
        try:
            detection_result = self._pipeline.process_detections(
                [queued.box for queued in batch], *batch[0].image_key, now_ns
            )
        except InputError as error:
            detection_result = DetectionResult(rejection_reasons=[str(error)])
        for reason in detection_result.rejection_reasons:
            self._log_rejection(reason)
        return detection_result

    def _log_rejection(self, reason: str) -> None:
        # A detector may repeat one error on every frame with different numbers, so those are not part of the key.
        throttle_key = "".join(filter(str.isalpha, reason))
        text = f"{self.subscription.topic_name}: refused: {reason}"
        self._warnings.warn_throttled(throttle_key, text, time.monotonic_ns())


def _is_superseded(queued: _QueuedBox, others: list[_QueuedBox]) -> bool:
    """Return whether a later box among `others` shows the same object in another image of the same camera."""
    later_boxes = [
        tuple(other.box)
        for other in others
        if other.timeout_time > queued.timeout_time
        and other.frame_id == queued.frame_id
        and (other.stamp_ns != queued.stamp_ns or not queued.stamp_ns)
    ]
    return bool(later_boxes and compute_iou(later_boxes, tuple(queued.box)).max() > ASSOCIATION_IOU_THRESHOLD)


def _get_score(detection: Any, class_id: str) -> float:
    """Return the best score for `class_id` (0 for NaN), -1 for another class, or 1 for a manual box with no results."""
    hypotheses = [result.hypothesis for result in detection.results]
    scores = [max(0.0, hypothesis.score) for hypothesis in hypotheses if class_id in ("", hypothesis.class_id)]
    return max(scores, default=-1.0 if hypotheses else 1.0)
