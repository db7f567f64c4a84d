"""Boxes that a user specifies for frames of a recording: further targets, and corrections."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..cameras.image import CameraImage
from ..core.errors import InputError
from ..core.estimate import Status
from ..core.geometry import Box
from ..pipeline import Pipeline
from ..targets.result import Result, TargetState
from .recording import RecordedMessage

log = logging.getLogger(__name__)

_DUPLICATE_IOU_THRESHOLD = 0.7


class ManualBox(NamedTuple):
    """A user's box, in the reference camera's pixels."""

    box: Box
    frame_index: int | None = None
    """None is the first frame of the run."""
    target_id: int | None = None
    """The target that the box starts or corrects. None corrects the best-matching target."""


class BoxScheduler:
    """Passes each of `boxes` to `pipeline` while its frame is the newest, so that all later results reflect it.

    That is when the frame's result is produced, or else just before the next reference image is pushed.
    """

    def __init__(self, pipeline: Pipeline, boxes: Iterable[ManualBox]) -> None:
        self._pipeline = pipeline
        self._pending_boxes = sorted(boxes, key=lambda manual_box: manual_box.frame_index or 0)
        self._unreported_states: list[tuple[int, TargetState]] = []
        """The frame index and the initial state of each start that no result contains yet."""
        self._last_boxes: dict[int, Box] = {}
        """By target id. Expired targets are included, since they can still be corrected."""

    def forward_messages(
        self, messages: Iterator[RecordedMessage], image_indices_and_stamps: Mapping[CameraImage, tuple[int, int]]
    ) -> Iterator[RecordedMessage]:
        """Yield `messages`. `image_indices_and_stamps` has each reference image's frame index and stamp (ns)."""
        newest_position = None
        for message in messages:
            if isinstance(message.item, CameraImage) and message.item in image_indices_and_stamps:
                if newest_position:
                    self._start_due_boxes(*newest_position)
                newest_position = image_indices_and_stamps[message.item]
            yield message
        if newest_position:
            self._start_due_boxes(*newest_position)

    def apply_boxes(self, result: Result, frame_index: int) -> Result:
        """Return `result`, which is the first for `frame_index`, with the boxes of that frame."""
        self._last_boxes |= {target.id: target.estimate.box for target in result.targets}
        self._start_due_boxes(frame_index, result.stamp_ns)
        new_states = {state.id: state for index, state in self._unreported_states if index <= frame_index}
        if not new_states:
            return result
        self._unreported_states = [(index, state) for index, state in self._unreported_states if index > frame_index]
        targets = {target.id: target for target in result.targets} | new_states
        return replace(result, targets=tuple(targets[target_id] for target_id in sorted(targets)))

    def check_all_applied(self, last_frame_index: int) -> None:
        """Raise `InputError` if a box is for a later frame than `last_frame_index`, at which the run ended."""
        if self._pending_boxes:
            frame_index = self._pending_boxes[0].frame_index
            raise InputError(f"a box is for frame {frame_index}, but the last tracked frame is {last_frame_index}")

    def _start_due_boxes(self, frame_index: int, stamp_ns: int) -> None:
        while self._pending_boxes and (self._pending_boxes[0].frame_index or 0) <= frame_index:
            box, _, target_id = self._pending_boxes.pop(0)
            target_id = target_id or self._select_target(box, frame_index)
            try:
                self._check_not_duplicate(box, target_id)
                state = self._pipeline.start(box, stamp_ns, target_id)
            except InputError as error:
                raise InputError(f"in frame {frame_index}: {error}") from None
            self._last_boxes[target_id] = box
            self._unreported_states.append((frame_index, replace(state, estimate=replace(state.estimate, box=box))))

    def _check_not_duplicate(self, box: Box, target_id: int) -> None:
        """The pipeline merges two targets on one object, which would silently discard one of the user's boxes."""
        targets = self._pipeline.targets
        if any(target.id == target_id for target in targets):
            return
        for target in targets:
            iou = box.compute_iou(target.estimate.box)
            if target.estimate.status is Status.TRACKING and iou > _DUPLICATE_IOU_THRESHOLD:
                raise InputError(
                    f"the box of target {target_id} has an IoU of {iou:.2f} with target {target.id}, "
                    f"and targets above {_DUPLICATE_IOU_THRESHOLD} would be merged"
                )

    def _select_target(self, box: Box, frame_index: int) -> int:
        """Return the target with the highest IoU; without overlap, the nearest, preferring those not TRACKING."""
        estimates = {target.id: target.estimate for target in self._pipeline.targets}
        boxes = self._last_boxes | {target_id: estimate.box for target_id, estimate in estimates.items()}
        if len(boxes) < 2:
            return next(iter(boxes), 1)

        def compute_cost(target_id: int) -> tuple[float, bool, float]:
            is_tracking = target_id in estimates and estimates[target_id].status is Status.TRACKING
            distance = float(np.linalg.norm(boxes[target_id].centre - box.centre))
            return -box.compute_iou(boxes[target_id]), is_tracking, distance

        target_id = min(boxes, key=compute_cost)
        log.info("the box in frame %d corrects target %d; to select another, append :ID", frame_index, target_id)
        return target_id
