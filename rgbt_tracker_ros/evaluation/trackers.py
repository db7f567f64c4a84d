"""Runs trackers and measures their CPU time: through `Pipeline` on a recording, or directly on decoded frames."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
from threadpoolctl import threadpool_limits

from ..cameras.decoding.depth import DepthImage
from ..cameras.decoding.palettes import DecoderState
from ..cameras.image import CameraImage, CompressedPayload
from ..config.schema import Settings
from ..core.errors import InputError
from ..core.estimate import Estimate
from ..core.frame import CAMERAS, Camera, Frame
from ..core.geometry import Box
from ..localization.lidar import LaserScan
from ..recordings import RecordedMessage, Recording
from ..recordings.recording import MessageRange, SkippedFrames, decode_to_array, pixels_to_array
from ..recordings.runner import RunOptions, run_pipeline
from ..tracking.tracker import Tracker, warm_up
from .baselines import BASELINES, BaselineTracker
from .results import TrackerUpdate, Trajectory

log = logging.getLogger(__name__)


class TimedTracker(Tracker):
    """One of this package's trackers, with the interface of `BaselineTracker`."""

    def time_update(self, frame: Frame) -> tuple[Estimate, float]:
        """Return the estimate in `frame`, and the CPU seconds that the update took."""
        start_time = time.thread_time()
        return self.update(frame), time.thread_time() - start_time


@dataclass(frozen=True)
class TrackerConfig:
    """A tracker to evaluate. For a baseline, `settings` only control how frames are paired and registered."""

    name: str
    settings: Settings
    nano_models: tuple[Path, ...] = ()
    """NanoTrack's backbone and head."""

    @property
    def is_baseline(self) -> bool:
        """Whether `name` is one of `BASELINES`."""
        return self.name in BASELINES

    def replace_seed(self, seed: int | None) -> TrackerConfig:
        """Return a copy whose settings have `seed`. None keeps the current seed."""
        return self if seed is None else replace(self, settings=replace(self.settings, seed=seed))

    def warm_up(self) -> None:
        """Compile or load all that the tracker needs. Raises `InputError` if it cannot run on this system."""
        if self.is_baseline:
            self.create_tracker("rgb")
        else:
            warm_up(self.settings)

    def create_tracker(self, reference_camera: Camera) -> BaselineTracker | TimedTracker:
        """Return a single-target tracker whose boxes are in the pixels of `reference_camera`."""
        if self.is_baseline:
            return BaselineTracker(self.name, reference_camera, self.nano_models)
        return TimedTracker(replace(self.settings, reference_camera=reference_camera))


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit OpenCV and BLAS to one thread, so that timings are comparable and parallel jobs do not compete."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(thread_count)


def run_on_frames(
    configs: Sequence[TrackerConfig],
    frames: Iterable[tuple[int, Frame]],
    box: Box,
    reference_camera: Camera,
    batch_size: int = 1,
) -> list[Trajectory]:
    """Return the trajectory of each of `configs` over `frames`, which are pairs of a stamp (ns) and a frame.

    The trackers start on `box`, in the pixels of `reference_camera`, and alternate every `batch_size` frames.
    """
    for config in configs:
        config.warm_up()
    updates: list[list[TrackerUpdate]] = [[] for _ in configs]
    schedule = deque(zip((config.create_tracker(reference_camera) for config in configs), updates, strict=True))
    frames = iter(frames)
    with limit_to_one_thread():
        while batch := list(islice(frames, batch_size)):
            for tracker, tracker_updates in schedule:
                for stamp_ns, frame in batch:
                    output = tracker.time_update(frame) if tracker_updates else (tracker.start(frame, box), None)
                    tracker_updates.append(TrackerUpdate(stamp_ns, *output))
            # The first tracker pays for loading the images into the CPU cache.
            schedule.rotate(-1)
    return [Trajectory.from_updates(tracker_updates) for tracker_updates in updates]


def run_on_recording(config: TrackerConfig, recording: Recording, options: RunOptions) -> Trajectory:
    """Return the trajectory of `config` on `recording`, from the start box and in the time range of `options`."""
    assert options.box
    if config.is_baseline:
        frames = decode_frames(recording, config.settings, options)
        (trajectory,) = run_on_frames([config], frames, options.box, recording.reference)
    else:
        config.warm_up()
        with limit_to_one_thread():
            trajectory = Trajectory.from_updates(_time_pipeline(recording, config.settings, options))
    if not trajectory.rows.size:
        raise InputError(f"no target could be started in {recording.name}")
    return trajectory


def decode_frames(recording: Recording, settings: Settings, options: RunOptions) -> Iterator[tuple[int, Frame]]:
    """Yield the stamp (ns) and the decoded frame of each readable reference image of `recording`.

    `settings` control the pairing, and `options` the time range. A looped bag ends after its first pass.
    """
    for frame_result in run_pipeline(recording, settings, options.remove_boxes()):
        if frame_result.result.restarted:
            return
        if frame_result.image_stamp_ns is None:
            continue
        images: dict[str, Any] = dict.fromkeys(CAMERAS)
        for camera in CAMERAS:
            if (pixels := getattr(frame_result.result.frame, camera)) is not None:
                try:
                    images[camera] = pixels_to_array(pixels)
                except InputError as error:
                    log.warning(
                        "%s: dropped the %s image of frame %d: %s",
                        recording.name,
                        camera,
                        frame_result.frame_index,
                        error,
                    )
        if images[recording.reference] is not None:
            yield frame_result.image_stamp_ns, replace(frame_result.result.frame, **images)


def _time_pipeline(recording: Recording, settings: Settings, options: RunOptions) -> Iterator[TrackerUpdate]:
    """Yield the first target's updates, timed with pairing and registration but without reading and decompression."""
    reader = _TimedReader(options.read_messages(recording))
    startup_message_count = None
    start_time = 0.0
    for frame_result in run_pipeline(recording, settings, options, reader):
        cpu_seconds = time.thread_time() - reader.cpu_seconds - start_time
        # Neither the start is timed, nor the frames that the synchronizer releases together with it.
        startup_message_count = startup_message_count or reader.message_count
        estimate = frame_result.result.targets[0].estimate if frame_result.result.targets else None
        # Frames with only the other camera's image can have labels too.
        stamp_ns = (
            frame_result.image_stamp_ns
            if getattr(frame_result.result.pair, recording.reference)
            else frame_result.result.stamp_ns
        )
        yield TrackerUpdate(stamp_ns, estimate, cpu_seconds if reader.message_count > startup_message_count else None)
        start_time = time.thread_time() - reader.cpu_seconds


class _TimedReader:
    """Reads and decompresses messages, and accumulates the CPU time that this takes."""

    def __init__(self, messages: MessageRange) -> None:
        self._messages = messages
        self.cpu_seconds = 0.0
        self.message_count = 0

    def __iter__(self) -> Iterator[RecordedMessage | SkippedFrames]:
        decoder_state = DecoderState()
        start_time = time.thread_time()
        for message in self._messages:
            if isinstance(message, SkippedFrames):
                yield message
                continue
            time_ns, item = message
            if isinstance(item, DepthImage | LaserScan):  # Only 2D tracking is scored and timed.
                continue
            if isinstance(item, CameraImage) and isinstance(item.payload, CompressedPayload):
                with suppress(InputError):  # `Pipeline` reports the corrupt image.
                    item = replace(item, payload=decode_to_array(item, decoder_state))
            self.cpu_seconds += time.thread_time() - start_time
            self.message_count += 1
            yield RecordedMessage(time_ns, item)
            start_time = time.thread_time()
