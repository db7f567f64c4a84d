"""`rgbt-tracker scoreboard`."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from ..evaluation.runner import Job, run_jobs
from ..evaluation.scoreboard import FRAME_ORDERS, run_listed_sequence, summarize_scoreboard
from ..evaluation.sequence_index import read_sequence_index
from .arguments import add_settings_arguments, list_input_paths
from .progress import show_progress
from .reporting import add_json_argument, check_outputs, report_results
from .run_arguments import add_jobs_argument, add_tracker_arguments, parse_trackers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("index", type=Path, metavar="INDEX.csv", help="the list of sequences")
    add_tracker_arguments(parser)
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="names of sequences, groups or splits")
    parser.add_argument(
        "--starts", nargs="+", choices=FRAME_ORDERS, default=list(FRAME_ORDERS), help="default: all four"
    )
    parser.add_argument("--seed", "--seeds", nargs="+", type=int, default=[0], metavar="N", help="one run per seed")
    add_jobs_argument(parser)
    add_settings_arguments(parser)
    add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Score the trackers in `arguments` on the listed sequences, and return the exit status."""
    configs = parse_trackers(arguments, arguments.tracker, arguments.seed)
    sequences = read_sequence_index(arguments.index, arguments.only)
    listed_paths = [
        path for sequence in sequences for path in (*sequence.ground_truth_paths, *sequence.cameras.values())
    ]
    check_outputs(arguments, [arguments.index, *listed_paths, *list_input_paths(arguments, arguments.tracker)])
    for config in configs:
        config.warm_up()

    starts = list(dict.fromkeys(arguments.starts))
    jobs = [
        Job(sequence.name, partial(run_listed_sequence, configs, sequence, starts, arguments.seed))
        for sequence in sequences
    ]
    results = run_jobs(jobs, arguments.jobs, show_progress)
    groups = {sequence.name: sequence.group for sequence in sequences}
    return report_results(arguments, results, summarize_scoreboard(results, groups, starts, arguments.seed))
