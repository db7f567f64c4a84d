"""Runs `Pipeline` on a recording, or on a time range of it, from start boxes."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..cameras.image import CameraImage
from ..config.schema import Settings
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.frame import Camera
from ..core.geometry import Box
from ..pipeline import Pipeline
from ..targets.result import Result
from .ground_truth import STAMP_TOLERANCE_NS, format_stamp
from .manual_boxes import BoxScheduler, ManualBox
from .recording import MessageRange, RecordedMessage, Recording, SkippedFrames

log = logging.getLogger(__name__)

# At the ends of a time range, the other camera's images are kept within these limits of the reference image.
_MAX_SECONDARY_LEAD_NS = NANOSECONDS_PER_SECOND // 50
_MAX_SECONDARY_LAG_NS = NANOSECONDS_PER_SECOND // 4
_MAX_BUFFERED_SECONDARY_IMAGES = 16


@dataclass(frozen=True)
class RunOptions:
    """The time range and the boxes of a run. Stamps are those of the reference camera's images."""

    box: Box | None = None
    """The first target's start box. With None, the frames are only paired and registered."""
    stamp_ns: int | None = None
    """The stamp of the image that `box` is in. With 0, that is the first image that the two lower limits allow.

    With None, it is the first frame of either camera, as for `initial_box`.
    """
    earliest_ns: int = 0
    min_frame_index: int = 0
    """The lowest frame index at which the run may start."""
    latest_ns: int | None = None
    """Images with later stamps are skipped, except the run's first image."""
    extra_boxes: tuple[ManualBox, ...] = ()
    """Further targets, and corrections."""

    @property
    def start_stamp_ns(self) -> int:
        """The lowest stamp at which the run may start."""
        return max(self.stamp_ns or 0, self.earliest_ns)

    def remove_boxes(self) -> RunOptions:
        """Return options for the same time range that start no target."""
        return replace(self, box=None, extra_boxes=())

    def read_messages(self, recording: Recording) -> MessageRange:
        """Return the messages of `recording` from shortly before the start of the run."""
        return (
            recording.read_range()
            if self.stamp_ns is None
            else recording.read_range(self.start_stamp_ns, self.min_frame_index)
        )


class FrameResult(NamedTuple):
    """A result of `Pipeline`, and its position in the recording."""

    result: Result
    frame_index: int
    """The index of the reference camera's latest image."""
    image_stamp_ns: int | None
    """That image's recorded stamp, to which labels refer. None if an earlier result has the same image."""


def run_pipeline(
    recording: Recording, settings: Settings, options: RunOptions, messages: MessageRange | None = None
) -> Iterator[FrameResult]:
    """Yield the results of a `Pipeline` with `settings` on the range of `recording` that `options` select.

    `messages` replaces the recording's own messages.
    """
    reference_camera = recording.reference
    if not options.extra_boxes:
        # No box will refer to a past frame. Without a history, each image is decoded into its predecessor's memory.
        settings = replace(settings, pairing=replace(settings.pairing, history=0.0))
    pipeline = Pipeline(replace(settings, reference_camera=reference_camera, initial_box=tuple(options.box or ())))
    range_filter = _RangeFilter(reference_camera, options)
    inputs = range_filter.filter_messages(options.read_messages(recording) if messages is None else messages)
    scheduler = BoxScheduler(pipeline, options.extra_boxes) if options.extra_boxes else None
    if scheduler:
        inputs = scheduler.forward_messages(inputs, range_filter.image_indices_and_stamps)
    previous_index = -1
    has_started = False
    for result in pipeline.run(inputs):
        image = getattr(result.pair, reference_camera)
        index, stamp_ns = (previous_index, None) if image is None else range_filter.image_indices_and_stamps[image]
        if not has_started and stamp_ns is not None:
            _check_start_image(recording.name, settings, options, index, range_filter.first_index, stamp_ns)
        has_started = has_started or stamp_ns is not None or bool(result.targets)
        if index != previous_index:
            yield FrameResult(scheduler.apply_boxes(result, index) if scheduler else result, index, stamp_ns)
        elif options.latest_ns is None or result.stamp_ns <= options.latest_ns + STAMP_TOLERANCE_NS:
            yield FrameResult(result, max(index, range_filter.first_index), None)
        previous_index = index
    if previous_index < 0:
        raise InputError(f"{recording.name} has no usable {reference_camera} image")
    if scheduler:
        scheduler.check_all_applied(previous_index)


def _check_start_image(
    recording_name: str, settings: Settings, options: RunOptions, index: int, expected_index: int, stamp_ns: int
) -> None:
    """Report a start on a later image than the box's own, in which the box may contain another object."""
    is_late = (
        stamp_ns > options.stamp_ns + STAMP_TOLERANCE_NS
        if options.stamp_ns
        else options.box and index != expected_index
    )
    # The other values of `sync` skip unpaired images by design.
    if is_late and options.stamp_ns and settings.sync == "nearest":
        raise InputError(f"in {recording_name}, the image of the first label cannot be read; remove that label")
    if is_late:
        log.warning("%s: the start box is applied to frame %d, the first usable one", recording_name, index)


class _RangeFilter:
    """Indexes the reference camera's images, and drops the images outside the time range of a run."""

    def __init__(self, reference_camera: Camera, options: RunOptions) -> None:
        self._reference_camera = reference_camera
        self._options = options
        self.image_indices_and_stamps: WeakKeyDictionary[CameraImage, tuple[int, int]] = WeakKeyDictionary()
        """The frame index and the stamp (ns) of each reference image."""
        self.first_index = 0
        """The frame index at which the time range starts."""
        self._has_reached_start = options.stamp_ns is None
        self._latest_position = -1, 0

    def filter_messages(self, messages: MessageRange) -> Iterator[RecordedMessage]:
        """Return the `messages` that `Pipeline` needs. Calibration and TF from before the start are included."""
        selected = self._index_images(messages)
        if self._options.stamp_ns is not None:
            selected = self._skip_to_start(selected)
        return selected if self._options.latest_ns is None else self._stop_after(self._options.latest_ns, selected)

    def _index_images(self, messages: MessageRange) -> Iterator[RecordedMessage]:
        for message in messages:
            if isinstance(message, SkippedFrames):
                self._advance_position(message.frame_count, message.stamp_ns)
                continue
            image = message.item
            if isinstance(image, CameraImage) and image.camera == self._reference_camera:
                self._advance_position(1, image.stamp_ns or message.time_ns)
                self.image_indices_and_stamps[image] = self._latest_position
            yield message

    def _advance_position(self, frame_count: int, stamp_ns: int) -> None:
        index = self._latest_position[0] + frame_count
        self._latest_position = index, stamp_ns
        options = self._options
        if (
            not self._has_reached_start
            and stamp_ns >= options.start_stamp_ns - STAMP_TOLERANCE_NS
            and index >= options.min_frame_index
        ):
            self._has_reached_start = True
            self.first_index = index

    def _skip_to_start(self, messages: Iterator[RecordedMessage]) -> Iterator[RecordedMessage]:
        secondary_images: deque[tuple[int, RecordedMessage]] = deque(maxlen=_MAX_BUFFERED_SECONDARY_IMAGES)
        for message in messages:
            image = message.item
            if not isinstance(image, CameraImage):
                yield message
            elif image.camera != self._reference_camera:
                secondary_images.append((image.stamp_ns or message.time_ns, message))
            elif self._has_reached_start:
                start_ns = self.image_indices_and_stamps[image][1]
                while secondary_images:
                    stamp_ns, secondary_message = secondary_images.popleft()
                    if -_MAX_SECONDARY_LEAD_NS <= stamp_ns - start_ns <= _MAX_SECONDARY_LAG_NS:
                        yield secondary_message
                yield message
                yield from messages
                return
        if not self._has_reached_start:
            index, stamp_ns = self._latest_position
            last_image = f"the last {self._reference_camera} image is frame {index}, stamped {format_stamp(stamp_ns)} s"
            raise InputError(f"the recording ends before the start: {last_image}")

    def _stop_after(self, latest_ns: int, messages: Iterator[RecordedMessage]) -> Iterator[RecordedMessage]:
        """Other messages pass slightly longer, since the image that pairs with the last one can arrive after it."""
        has_first_image = False
        deadline_ns = None
        for message in messages:
            image = message.item
            if deadline_ns is not None and message.time_ns > deadline_ns:
                return
            if isinstance(image, CameraImage) and image.camera == self._reference_camera:
                if has_first_image and self.image_indices_and_stamps[image][1] > latest_ns + STAMP_TOLERANCE_NS:
                    deadline_ns = deadline_ns or message.time_ns + _MAX_SECONDARY_LAG_NS
                    continue
                has_first_image = True
            yield message
