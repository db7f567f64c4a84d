"""`rgbt-tracker benchmark`."""

from __future__ import annotations

import argparse
import math
from contextlib import closing
from functools import partial
from itertools import islice

from ..evaluation.baselines import has_csrt
from ..evaluation.benchmark import MIN_FRAME_COUNT, benchmark_trackers, summarize_benchmark
from ..evaluation.results import NO_GROUND_TRUTH, RunResult
from ..evaluation.runner import Job, run_jobs
from ..evaluation.trackers import TrackerConfig, decode_frames
from ..recordings import RecordingOptions, open_recording_from_options
from ..recordings.recording import DISABLED
from ..tracking.settings import TRACKERS
from .arguments import (
    add_settings_arguments,
    add_source_arguments,
    create_number_parser,
    list_input_paths,
    parse_sequences,
)
from .progress import show_progress
from .reporting import add_json_argument, check_outputs, report_results
from .run_arguments import add_box_argument, add_tracker_arguments, parse_run_options, parse_single_box, parse_trackers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.epilog = "Without a SOURCE, it runs on the synthetic scene."
    add_source_arguments(parser, allow_multiple=True)
    add_box_argument(parser, "the target in the first frame (default: the first label)")
    add_tracker_arguments(parser, "all of this package's trackers")
    parser.add_argument("--no-peers", action="store_true", help="run only the baselines that --tracker names")
    parse_count = create_number_parser(int, MIN_FRAME_COUNT, math.inf, f"an integer of {MIN_FRAME_COUNT} or more")
    parser.add_argument("--frames", type=parse_count, metavar="N", help="stop after this many frames of each sequence")
    parser.add_argument("--seed", type=int, metavar="N", help="the trackers' random seed")
    add_settings_arguments(parser)
    add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Time the trackers in `arguments`, and return the exit status."""
    if not arguments.source and {arguments.rgb, arguments.thermal} <= {None, DISABLED}:
        arguments.source = ["synthetic"]
    names = list(arguments.tracker or TRACKERS)
    if not arguments.no_peers:
        names += ["csrt"] * has_csrt() + ["nano"] * bool(arguments.nano_models)
    seeds = [] if arguments.seed is None else [arguments.seed]
    configs = [config.replace_seed(arguments.seed) for config in parse_trackers(arguments, names, seeds)]
    sources = parse_sequences(arguments, configs[0].settings.reference_camera)
    source_paths = [path for source in sources.values() for path in (source.location, source.truth)]
    check_outputs(arguments, [*source_paths, *list_input_paths(arguments, names)])
    for config in configs:
        config.warm_up()

    jobs = [Job(name, partial(_time_sequence, arguments, configs, name, source)) for name, source in sources.items()]
    results = run_jobs(jobs)
    return report_results(arguments, results, summarize_benchmark(results))


def _time_sequence(
    arguments: argparse.Namespace, configs: list[TrackerConfig], sequence: str, source: RecordingOptions
) -> list[RunResult]:
    # All trackers get the same frames, so the first one's settings pair and register them.
    settings = configs[0].settings
    recording = open_recording_from_options(source)
    options, ground_truth = parse_run_options(arguments, settings, recording, parse_single_box(arguments.box))
    assert options.box
    image_count = recording.image_counts[recording.reference]
    frame_count = min(image_count, arguments.frames or image_count)
    decoded_frames = islice(decode_frames(recording, settings, options), arguments.frames)
    with closing(show_progress(decoded_frames, frame_count)) as frames:
        ground_truth = ground_truth or NO_GROUND_TRUTH
        return benchmark_trackers(configs, sequence, frames, options.box, recording.reference, ground_truth)
