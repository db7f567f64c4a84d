"""`rgbt-tracker export`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..recordings import open_recording_from_options
from ..recordings.directories.writer import PREVIEW_DIRECTORY, write_sequence
from ..recordings.runner import RunOptions
from .arguments import add_settings_arguments, add_source_arguments, parse_settings, parse_source
from .progress import show_progress
from .run_arguments import add_time_range_arguments, parse_time_range


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_source_arguments(parser)
    parser.add_argument("output_directory", type=Path, metavar="DIR", help="the new sequence directory")
    add_time_range_arguments(parser)
    add_settings_arguments(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Write the frames of the recording in `arguments` as image files, and return the exit status."""
    # Labels count the reference camera's images, and the other values of `sync` would skip unpaired ones.
    settings = replace(parse_settings(arguments), sync="nearest")
    recording = open_recording_from_options(parse_source(arguments, arguments.source, settings.reference_camera))
    options = parse_time_range(arguments, recording)
    total = recording.frame_count if options == RunOptions() else None
    output_directory = arguments.output_directory
    frame_count = write_sequence(recording, settings, options, output_directory, partial(show_progress, total=total))
    has_preview = recording.reference == "thermal" and (output_directory / PREVIEW_DIRECTORY).exists()
    image_directory = output_directory / (PREVIEW_DIRECTORY if has_preview else recording.reference)
    print(f"{output_directory}: {frame_count} frames. Label those in {image_directory}, and pass the labels to --truth")
    return 0
