"""The arguments that define a run: trackers, start boxes and the time range."""

from __future__ import annotations

import argparse
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..config.schema import Settings
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.geometry import Box
from ..evaluation.baselines import BASELINES
from ..evaluation.trackers import TrackerConfig
from ..recordings import GroundTruth, Recording
from ..recordings.ground_truth import STAMP_TOLERANCE_NS, has_area
from ..recordings.manual_boxes import ManualBox
from ..recordings.names import escape_non_utf8
from ..recordings.runner import RunOptions
from .arguments import create_number_parser, parse_settings

TRACKER_HELP = "jcda_invsr, mcft, dcf, jcda_invsr_paper, mcft_paper or a parameter file, then any ,NAME=VALUE"
_MIN_UNIX_TIME = 1e8
"""Seconds. No recording is three years long, so a larger `--from` or `--to` is a stamp."""


def add_tracker_arguments(parser: argparse.ArgumentParser, default_description: str = "that of --config") -> None:
    """Add `--tracker`, whose help ends with `default_description`, and `--nano-models` to `parser`."""
    help_text = f"{TRACKER_HELP}; or a baseline: {', '.join(BASELINES)} (default: {default_description})"
    parser.add_argument("--tracker", action="extend", nargs="+", default=[], metavar="NAME", help=help_text)
    parser.add_argument(
        "--nano-models", nargs=2, type=Path, default=(), metavar=("BACKBONE", "HEAD"), help="NanoTrack v2 or v3 files"
    )


def add_jobs_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--jobs` to `parser`."""
    parse_count = create_number_parser(int, 0, math.inf, "a non-negative integer")
    parser.add_argument("--jobs", type=parse_count, default=1, metavar="N", help="processes; 0 is one per core")


def add_box_argument(
    parser: argparse.ArgumentParser, help_text: str, option: str = "--box", metavar: str = "X,Y,W,H"
) -> None:
    """Add the repeatable box `option` to `parser`, with `help_text` and `metavar`."""
    # Otherwise argparse takes a box with a negative x, such as -5,10,30,60, for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.add_argument(option, action="append", default=[], metavar=metavar, help=help_text)
    parser.set_defaults(begin=None, end=None)


def add_time_range_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--from` and `--to` to `parser`."""
    parse_seconds = create_number_parser(float, 0, 4e9, "a time from 0 to 4e9 s")
    help_text = "begin this many seconds after the first frame, or at this Unix time"
    parser.add_argument("--from", dest="begin", type=parse_seconds, metavar="S", help=help_text)
    parser.add_argument("--to", dest="end", type=parse_seconds, metavar="S", help="the same for the last frame")


def parse_trackers(arguments: argparse.Namespace, names: list[str], seeds: list[int]) -> list[TrackerConfig]:
    """Return the distinct trackers in `names`, by default that of `--config` in `arguments`. Validates `seeds`."""
    for seed in seeds:
        parse_settings(arguments, seed=seed)
    configs = []
    for name in dict.fromkeys(names or [""]):
        settings = parse_settings(arguments, None if name in BASELINES else name)
        configs.append(TrackerConfig(escape_non_utf8(name) or settings.tracker, settings, tuple(arguments.nano_models)))
    return configs


def parse_time_range(arguments: argparse.Namespace, recording: Recording) -> RunOptions:
    """Return the part of `recording` that `--from` and `--to` in `arguments` select, without a box."""
    begin_ns, end_ns = (_convert_to_stamp(seconds, recording) for seconds in (arguments.begin, arguments.end))
    if begin_ns is not None and end_ns is not None and end_ns < begin_ns:
        raise InputError(f"--to {arguments.end:g} is before --from {arguments.begin:g}")
    return RunOptions(None, None if begin_ns is None else 0, begin_ns or 0, latest_ns=end_ns)


def parse_run_options(
    arguments: argparse.Namespace, settings: Settings, recording: Recording, boxes: list[ManualBox]
) -> tuple[RunOptions, GroundTruth | None]:
    """Return the start on `recording` from `boxes`, else `initial_box` in `settings`, else the first label.

    The ground truth is also returned if it gave the start, or if `--truth` in `arguments` names it. Otherwise it may
    be of another object.
    """
    options = parse_time_range(arguments, recording)
    if boxes or settings.initial_box:
        options = _add_boxes(options, boxes, recording) if boxes else replace(options, box=Box(*settings.initial_box))
        return options, recording.ground_truth if arguments.truth else None
    if (ground_truth := recording.ground_truth) is None:
        raise InputError(f"{recording.name} has no labels to start from; specify --box X,Y,WIDTH,HEIGHT")
    is_in_range = _is_in_range(ground_truth.stamps_ns, options)
    if not is_in_range.all() and not (is_in_range & has_area(ground_truth.boxes)).any():
        raise InputError(f"{recording.name} has no label between --from and --to; specify --box X,Y,WIDTH,HEIGHT")
    stamp_ns, box = replace(
        ground_truth, boxes=np.where(is_in_range[:, None], ground_truth.boxes, np.nan)
    ).get_first_label()
    return replace(options, box=box, stamp_ns=stamp_ns), ground_truth


def parse_box(text: str) -> ManualBox:
    """Parse `text` of the form `X,Y,W,H[@FRAME[:ID]]`."""
    coordinates, at_sign, suffix = text.partition("@")
    try:
        x, y, width, height = map(float, re.split(r"\s*[,;]\s*|\s+", coordinates.strip(" []()")))
    except ValueError:
        raise InputError(f"a box must be four numbers, X,Y,WIDTH,HEIGHT, not {text!r}") from None
    box = Box(x, y, width, height)
    box.validate()
    if not at_sign:
        return ManualBox(box)
    if not (match := re.fullmatch(r"([0-9]{1,9})(?::([1-9][0-9]{0,8}))?", suffix.strip())):
        raise InputError(f"expected a frame index from 0 after @, then an optional :ID from 1, not {suffix!r}")
    return ManualBox(box, int(match[1]), int(match[2]) if match[2] else None)


def parse_single_box(texts: list[str], option: str = "--box") -> list[ManualBox]:
    """Parse `texts`, the values of `option`, for a command that takes at most one box."""
    if len(texts) > 1:
        raise InputError(f"this command takes one {option}; only track takes several")
    return [parse_box(text)._replace(target_id=None) for text in texts]


def _add_boxes(options: RunOptions, boxes: list[ManualBox], recording: Recording) -> RunOptions:
    """The boxes of the earliest frame start targets 1, 2 and so on. Later boxes are corrections."""
    indices = [box.frame_index for box in boxes if box.frame_index is not None]
    frame_count = recording.image_counts[recording.reference]
    if max(indices, default=0) >= frame_count:
        raise InputError(f"a box is for frame {max(indices)}, but {recording.name} has frames 0 to {frame_count - 1}")
    if indices and (options.earliest_ns or options.latest_ns is not None):
        _check_frame_in_range(min(indices), options, recording)
        _check_frame_in_range(max(indices), options, recording)
    start_index = None
    if len(indices) == len(boxes):
        start_index = min(indices)
        options = replace(options, min_frame_index=start_index)
    elif indices:
        stamps = recording.enumerate_stamps(options.earliest_ns)
        start_index = next(
            (index for index, stamp_ns in stamps if stamp_ns >= options.earliest_ns - STAMP_TOLERANCE_NS), 0
        )
    start_boxes = [box for box in boxes if box.frame_index in (None, start_index)]
    corrections = [box for box in boxes if box.frame_index not in (None, start_index)]
    if any(box.target_id not in (None, target_id) for target_id, box in enumerate(start_boxes, 1)):
        raise InputError("the first frame's boxes must have the ids 1, 2 and so on, in the order given")
    other_targets = [ManualBox(box.box, None, target_id) for target_id, box in enumerate(start_boxes[1:], 2)]
    # The other camera often starts earlier, but a user draws on the reference camera's image, hence `stamp_ns=0`.
    return replace(options, box=start_boxes[0].box, stamp_ns=0, extra_boxes=(*other_targets, *corrections))


def _check_frame_in_range(frame_index: int, options: RunOptions, recording: Recording) -> None:
    stamps = recording.enumerate_stamps(frame=frame_index)
    stamp_ns = next((stamp_ns for index, stamp_ns in stamps if index == frame_index), 0)
    if not _is_in_range(stamp_ns, options):
        seconds = (stamp_ns - recording.first_stamp_ns) / NANOSECONDS_PER_SECOND
        raise InputError(f"a box is for frame {frame_index}, at {seconds:.3f} s, which is not between --from and --to")


def _is_in_range(stamps_ns: Any, options: RunOptions) -> Any:
    """Return whether `stamps_ns`, one stamp or an array, is in the time range of `options`."""
    is_after_start = stamps_ns >= options.earliest_ns - STAMP_TOLERANCE_NS
    return is_after_start & (options.latest_ns is None or stamps_ns <= options.latest_ns + STAMP_TOLERANCE_NS)


def _convert_to_stamp(seconds: float | None, recording: Recording) -> int | None:
    if seconds is None:
        return None
    return round(seconds * NANOSECONDS_PER_SECOND) + (recording.first_stamp_ns if seconds < _MIN_UNIX_TIME else 0)
