"""`rgbt-tracker evaluate`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.errors import InputError
from ..evaluation.disagreements import TrajectoryComparison
from ..evaluation.one_pass import SHIFTED_STARTS, open_cached_recording, run_from_box, run_from_first_label
from ..evaluation.result_files import get_result_path, write_result
from ..evaluation.runner import Job, run_jobs
from ..evaluation.trackers import TrackerConfig
from ..recordings.atomic_output import AtomicFileWriter
from .arguments import add_settings_arguments, add_source_arguments, list_input_paths, parse_sequences
from .progress import show_progress
from .reporting import add_report_arguments, check_outputs, report_results, report_scores
from .run_arguments import (
    add_box_argument,
    add_jobs_argument,
    add_time_range_arguments,
    add_tracker_arguments,
    parse_run_options,
    parse_single_box,
    parse_trackers,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_source_arguments(parser, allow_multiple=True)
    add_tracker_arguments(parser)
    parser.add_argument(
        "--seed", "--seeds", action="extend", nargs="+", type=int, default=[], metavar="N", help="one run per seed"
    )
    parser.add_argument("--shifted-starts", action="store_true", help="run from 12 shifted and scaled first boxes")
    add_jobs_argument(parser)
    add_box_argument(parser, "compare the trackers from this box, on a recording without labels")
    add_time_range_arguments(parser)
    add_settings_arguments(parser)
    add_report_arguments(parser)
    help_text = "write TRACKER/SEQUENCE.txt here as each run ends (default: results in the report's directory)"
    parser.add_argument("--results", type=Path, metavar="DIR", help=help_text)


def run_command(arguments: argparse.Namespace) -> int:
    """Evaluate the trackers in `arguments`, and return the exit status."""
    configs = parse_trackers(arguments, arguments.tracker, arguments.seed)
    try:
        return _compare_trackers(arguments, configs) if arguments.box else _score_trackers(arguments, configs)
    finally:
        open_cached_recording.cache_clear()


def _score_trackers(arguments: argparse.Namespace, configs: list[TrackerConfig]) -> int:
    if arguments.begin is not None or arguments.end is not None:
        raise InputError("--from and --to require --box; with labels, every labelled frame is scored")
    cameras = {config.settings.reference_camera for config in configs}
    sources_by_camera = {camera: parse_sequences(arguments, camera) for camera in cameras}
    sources = sources_by_camera[configs[0].settings.reference_camera]
    shifts = (
        {f"start{index}": index for index in range(len(SHIFTED_STARTS))} if arguments.shifted_starts else {"": None}
    )
    variants = [
        (seeded_config, "_".join(filter(None, (seed_name, shift_name))), shift_index)
        for config in configs
        for seed_name, seeded_config in _apply_seeds(config, arguments.seed).items()
        for shift_name, shift_index in shifts.items()
    ]
    results_directory = arguments.results or (arguments.report and arguments.report / "results")
    jobs = []
    result_paths = []
    for sequence in sources:
        for config, variant, shift_index in variants:
            source = sources_by_camera[config.settings.reference_camera][sequence]
            jobs.append(Job(sequence, partial(run_from_first_label, config, sequence, source, variant, shift_index)))
            if results_directory:
                result_paths.append(get_result_path(results_directory, config.name, variant, sequence))
    source_paths = [path for source in sources.values() for path in (source.location, source.truth)]
    check_outputs(arguments, [*source_paths, *list_input_paths(arguments, arguments.tracker)], result_paths)
    for config in configs:
        config.warm_up()

    with AtomicFileWriter() as deferred_writer:
        on_result = partial(write_result, directory=results_directory, deferred_writer=deferred_writer)
        results = run_jobs(jobs, arguments.jobs, show_progress, on_result if results_directory else None)
        return report_scores(arguments, results, sources, configs[0].settings)


def _compare_trackers(arguments: argparse.Namespace, configs: list[TrackerConfig]) -> int:
    for option in ("truth", "shifted-starts", "protocol", "results"):
        if getattr(arguments, option.replace("-", "_")):
            raise InputError(f"--box compares trackers without labels, and cannot be combined with --{option}")
    settings = configs[0].settings
    if any(config.settings.reference_camera != settings.reference_camera for config in configs):
        raise InputError("--box is in one camera's pixels, so every tracker needs the same reference_camera")
    (source,) = parse_sequences(arguments, settings.reference_camera).values()
    recording = open_cached_recording(source)
    options, _ = parse_run_options(arguments, settings, recording, parse_single_box(arguments.box))
    check_outputs(arguments, [source.location, *list_input_paths(arguments, arguments.tracker)])
    jobs = []
    for config in configs:
        config.warm_up()
        # Each seed is compared as a separate tracker.
        for seed_name, seeded_config in _apply_seeds(config, arguments.seed).items():
            named_config = replace(seeded_config, name="_".join(filter(None, (config.name, seed_name))))
            jobs.append(Job(recording.name, partial(run_from_box, named_config, source, options)))

    results = run_jobs(jobs, arguments.jobs, show_progress)
    comparison = TrajectoryComparison(results, recording, options)

    def render_page() -> str:
        from ..evaluation.report import render_comparison_page  # Slow to import.

        return render_comparison_page(comparison, settings)

    return report_results(arguments, results, comparison.create_summary(), render_page)


def _apply_seeds(config: TrackerConfig, seeds: list[int]) -> dict[str, TrackerConfig]:
    """Return `config` with each of `seeds`, keyed as in `seed1` if there are several. Baselines are deterministic."""
    if not seeds or config.is_baseline:
        return {"": config}
    return {f"seed{seed}" if len(set(seeds)) > 1 else "": config.replace_seed(seed) for seed in seeds}
