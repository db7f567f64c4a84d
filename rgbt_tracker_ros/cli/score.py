"""`rgbt-tracker score`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ..config.schema import Settings
from ..core.errors import InputError
from ..core.frame import CAMERAS
from ..evaluation.protocols import compute_frame_errors
from ..evaluation.result_files import find_ground_truths, find_result_file, match_results, read_ground_truth
from ..evaluation.results import RunResult
from ..evaluation.runner import Job, run_jobs
from ..recordings import Benchmark, RecordingOptions
from ..recordings.bags.bag_file import DETECTION, DETECTION_ARRAY, BagFile
from ..recordings.bags.detections import read_bag_results
from ..recordings.bags.storage import is_bag
from ..recordings.labels.reader import FORMATS, read_boxes
from .arguments import add_ground_truth_arguments, assign_unique_names
from .progress import show_progress
from .reporting import add_report_arguments, check_outputs, report_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    help_text = "a directory of SEQUENCE.txt files, one box file or CSV, or a bag of detections; one per tracker"
    parser.add_argument("results", nargs="+", metavar="RESULTS", help=help_text)
    help_text = "a directory of sequences or label files, one recording, or one box file (default: the bag of RESULTS)"
    parser.add_argument("--truth", metavar="PATH", help=help_text)
    parser.add_argument("--truth-topic", metavar="TOPIC", help="the ground truth's topic, if a bag has several")
    parser.add_argument("--topic", help="the detections' topic, if a bag has several")
    parser.add_argument("--id", help="the target to score, if there are several (default: the first)")
    parser.add_argument("--reference-camera", choices=CAMERAS, default="rgb", help="the camera that the boxes are in")
    parser.add_argument("--results-format", choices=FORMATS, type=str.lower, help="default: detected from the file")
    add_ground_truth_arguments(parser)
    add_report_arguments(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Score the results in `arguments`, and return the exit status."""
    result_paths = {tracker: Path(location) for tracker, location in assign_unique_names(arguments.results).items()}
    for path in result_paths.values():
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
    first_path = next(iter(result_paths.values()))
    if is_bag(first_path) and (arguments.truth is None or _is_detection_topic(arguments.truth, first_path)):
        arguments.truth_topic = arguments.truth_topic or arguments.truth
        arguments.truth = str(first_path)
    if arguments.truth is None:
        raise InputError("specify the ground truth with --truth")
    locations = assign_unique_names(find_ground_truths(arguments.truth))
    single_results = [path for path in result_paths.values() if not _is_results_directory(path)]
    if len(locations) > 1 and single_results:
        if (name := RecordingOptions(str(single_results[0])).name) not in locations:
            raise InputError(f"{arguments.truth} has {len(locations)} sequences, and none is named {name}; specify one")
        locations = {name: locations[name]}
    check_outputs(arguments, [*result_paths.values(), arguments.truth])

    jobs = [Job(name, partial(_score_sequence, arguments, name, locations, result_paths)) for name in locations]
    return report_scores(arguments, run_jobs(jobs, show_progress=show_progress), {}, Settings())


def _score_sequence(
    arguments: argparse.Namespace, sequence: str, locations: Mapping[str, str], result_paths: Mapping[str, Path]
) -> list[RunResult]:
    source = RecordingOptions(
        locations[sequence],
        truth=arguments.truth_topic,
        rate=arguments.rate,
        reference=arguments.reference_camera,
        benchmark=Benchmark(arguments.protocol) if arguments.protocol else None,
        truth_format=arguments.truth_format,
        truth_id=arguments.truth_id,
    )
    ground_truth = read_ground_truth(source)
    runs = []
    for tracker, result_path in result_paths.items():
        path = find_result_file(result_path, sequence, locations) if _is_results_directory(result_path) else result_path
        if is_bag(path):
            box_file = read_bag_results(BagFile(path), arguments.topic, arguments.id)
        else:
            box_file = read_boxes(path, arguments.id, arguments.results_format, are_labels=False)
        boxes, is_tracking = match_results(box_file, ground_truth)
        errors = compute_frame_errors(boxes, ground_truth, is_tracking)
        if not errors.is_scored.any():
            raise InputError(f"the ground truth of {sequence} has no box")
        runs.append(RunResult(tracker, sequence, errors))
    return runs


def _is_results_directory(path: Path) -> bool:
    return path.is_dir() and not is_bag(path)


def _is_detection_topic(name: str, bag_path: Path) -> bool:
    return not Path(name).exists() and name in BagFile(bag_path).count_messages(DETECTION, DETECTION_ARRAY)
