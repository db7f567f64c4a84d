"""`rgbt-tracker track`."""

from __future__ import annotations

import argparse
import logging
import sys
import time
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

import numpy as np

from ..config.schema import Settings
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.estimate import Status
from ..core.geometry import Box, compute_iou
from ..evaluation.trackers import decode_frames, limit_to_one_thread
from ..output.drawing import BgrImage, draw_annotated_image, to_display_image
from ..recordings import GroundTruth, Recording, open_recording_from_options
from ..recordings.atomic_output import AtomicFileWriter, validate_output_path
from ..recordings.ground_truth import has_area
from ..recordings.manual_boxes import ManualBox
from ..recordings.runner import FrameResult, RunOptions, run_pipeline
from ..recordings.track_csv import TrackCsvWriter
from ..recordings.video_writer import VideoWriter, draw_frame_number, validate_video_path
from ..tracking.tracker import warm_up
from .arguments import add_settings_arguments, add_source_arguments, list_input_paths, parse_settings, parse_source
from .progress import show_progress
from .run_arguments import (
    TRACKER_HELP,
    add_box_argument,
    add_time_range_arguments,
    parse_box,
    parse_run_options,
    parse_time_range,
)

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_source_arguments(parser)
    help_text = "a target in the first frame, or with @FRAME a correction; repeatable (default: the first label)"
    add_box_argument(parser, help_text, metavar="X,Y,W,H[@FRAME[:ID]]")
    parser.add_argument("--select", action="store_true", help="draw the targets on the first frame with a mouse")
    add_time_range_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE.csv", help="a row per target and frame; - is stdout")
    parser.add_argument("--video", type=Path, metavar="FILE.mp4", help="both cameras, annotated with the boxes")
    parser.add_argument("--tracker", metavar="NAME", help=TRACKER_HELP)
    parser.add_argument("--seed", type=int, metavar="N", help="the tracker's random seed")
    add_settings_arguments(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Track the targets in `arguments`, write the outputs, and return the exit status."""
    settings = parse_settings(arguments, arguments.tracker, arguments.seed)
    recording = open_recording_from_options(parse_source(arguments, arguments.source, settings.reference_camera))
    writes_to_stdout = str(arguments.output) == "-"
    if arguments.video and arguments.output and arguments.video.resolve() == arguments.output.resolve():
        raise InputError("--output and --video name the same file")
    for path in filter(None, (arguments.video, None if writes_to_stdout else arguments.output)):
        validate_output_path(path, (*recording.paths, *list_input_paths(arguments, [arguments.tracker])))
    if arguments.video:
        validate_video_path(arguments.video)
    options, ground_truth = _parse_start(arguments, settings, recording)
    warm_up(settings)

    summary = _TrackSummary(recording.name, ground_truth)
    with limit_to_one_thread(), AtomicFileWriter() as file_writer, ExitStack() as stack:
        total = recording.frame_count if arguments.begin is None and arguments.end is None else None
        frame_results = stack.enter_context(closing(show_progress(run_pipeline(recording, settings, options), total)))
        # No file is created before the first result, so an invalid start box leaves none behind.
        first_frame_result = next(frame_results)
        csv_writer = None
        if writes_to_stdout:
            csv_writer = TrackCsvWriter(sys.stdout)
        elif arguments.output:
            csv_file = file_writer.add(arguments.output).open("w", newline="", encoding="utf-8")
            csv_writer = TrackCsvWriter(stack.enter_context(csv_file))
        video_writer = arguments.video and stack.enter_context(VideoWriter(arguments.video, file_writer))
        for frame_result in chain([first_frame_result], frame_results):
            summary.add_frame(frame_result)
            if csv_writer:
                csv_writer.write_frame(frame_result)
            if video_writer:
                video_writer.write(
                    _draw_video_frame(frame_result, recording, ground_truth), frame_result.result.stamp_ns
                )
    print(summary, file=sys.stderr if writes_to_stdout else sys.stdout)
    return 0


def _parse_start(
    arguments: argparse.Namespace, settings: Settings, recording: Recording
) -> tuple[RunOptions, GroundTruth | None]:
    boxes = [parse_box(text) for text in arguments.box]
    if arguments.select:
        boxes = [*map(ManualBox, _select_start_boxes(arguments, settings, recording)), *boxes]
    if not boxes and not settings.initial_box and settings.acquire.mode != "none":
        return parse_time_range(arguments, recording), recording.ground_truth if arguments.truth else None
    return parse_run_options(arguments, settings, recording, boxes)


def _select_start_boxes(arguments: argparse.Namespace, settings: Settings, recording: Recording) -> list[Box]:
    from .box_selector import select_boxes  # Slow to import.

    for _, frame in decode_frames(recording, settings, parse_time_range(arguments, recording)):
        boxes = select_boxes(to_display_image(getattr(frame, recording.reference)))
        log.info("to repeat this run, specify %s", " ".join("--box {:g},{:g},{:g},{:g}".format(*box) for box in boxes))
        return boxes
    raise InputError(f"{recording.name} has no readable {recording.reference} image")


def _draw_video_frame(frame_result: FrameResult, recording: Recording, ground_truth: GroundTruth | None) -> BgrImage:
    result = frame_result.result
    stamp_ns = frame_result.image_stamp_ns or result.stamp_ns
    label = ground_truth.get_box_at(stamp_ns) if ground_truth else None
    image = draw_annotated_image(
        result.frame, result.targets, recording.reference, truth=label, cameras=recording.cameras
    )
    draw_frame_number(image, frame_result.frame_index, (stamp_ns - recording.first_stamp_ns) / NANOSECONDS_PER_SECOND)
    return image


class _TrackSummary:
    """Accumulates the one-line summary of the first target's track."""

    def __init__(self, recording_name: str, ground_truth: GroundTruth | None) -> None:
        self._recording_name = recording_name
        self._ground_truth = ground_truth
        self._start_time = time.perf_counter()
        self._frame_count = 0
        self._tracking_count = 0
        self._target_id: int | None = None
        self._boxes: dict[int, Box | None] = {}
        """By the stamp of the reference image."""

    def add_frame(self, frame_result: FrameResult) -> None:
        targets = frame_result.result.targets
        if self._target_id is None and targets:
            self._target_id = targets[0].id
        estimate = next((target.estimate for target in targets if target.id == self._target_id), None)
        self._frame_count += 1
        self._tracking_count += estimate is not None and estimate.status is Status.TRACKING
        if self._ground_truth and frame_result.image_stamp_ns:
            self._boxes[frame_result.image_stamp_ns] = estimate.box if estimate else None

    def __str__(self) -> str:
        text = f"{self._recording_name}: {self._frame_count} frames in {time.perf_counter() - self._start_time:.1f} s"
        text += f", tracked in {self._tracking_count / self._frame_count:.0%}"
        if (ground_truth := self._ground_truth) is None:
            return text
        mask = np.isin(ground_truth.stamps_ns, list(self._boxes)) & has_area(ground_truth.boxes)
        if not mask.any():
            return text
        boxes = [tuple(self._boxes[stamp_ns] or (0, 0, 0, 0)) for stamp_ns in ground_truth.stamps_ns[mask].tolist()]
        text += f", mean overlap {compute_iou(boxes, ground_truth.boxes[mask]).mean():.3f}"
        return text + " with labels made by a tracker" * ground_truth.is_tracker_output
