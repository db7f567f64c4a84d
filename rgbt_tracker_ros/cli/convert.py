"""`rgbt-tracker convert`."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..recordings import open_recording_from_options
from ..recordings.bags.writer import STORAGES, write_bag
from .arguments import add_settings_arguments, add_source_arguments, parse_settings, parse_source
from .progress import show_image_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_source_arguments(parser)
    parser.add_argument("bag", type=Path, metavar="BAG", help="the new bag's directory")
    parser.add_argument("--storage", choices=STORAGES, help="default: mcap, or sqlite3 if BAG ends in .db3")
    parser.add_argument("--compressed", action="store_true", help="write lossless CompressedImage topics")
    add_settings_arguments(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Write the recording in `arguments` as a bag, and return the exit status."""
    recording = open_recording_from_options(
        parse_source(arguments, arguments.source, parse_settings(arguments).reference_camera)
    )
    storage = arguments.storage or ("sqlite3" if arguments.bag.suffix == ".db3" else "mcap")
    messages = show_image_progress(recording, recording)
    counts = write_bag(recording, arguments.bag, storage=storage, compressed=arguments.compressed, messages=messages)
    print(f"{arguments.bag}:", *(f"{count:8} {topic}" for topic, count in counts.items()), sep="\n")
    return 0
