"""The outputs and the exit status of the evaluation commands."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ..config.schema import Settings
from ..evaluation.results import ResultSet
from ..evaluation.scores import ScoreTables
from ..evaluation.tables import Summary, write_csv, write_json
from ..recordings import Benchmark, RecordingOptions
from ..recordings.atomic_output import AtomicFileWriter, validate_output_path
from . import EXIT_PARTIAL_FAILURE
from .progress import show_progress

_PAGE_NAME = "index.html"
_CSV_NAME = "scores.csv"


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--json` to `parser`."""
    parser.add_argument("--json", type=Path, metavar="FILE", help="write all metrics to this file")
    parser.set_defaults(report=None)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--protocol`, `--report` and `--json` to `parser`."""
    protocols = [benchmark.value for benchmark in Benchmark]
    parser.add_argument("--protocol", choices=protocols, type=str.lower, help="default: detected from the layout")
    parser.add_argument("--report", type=Path, metavar="DIR", help=f"write {_PAGE_NAME} and {_CSV_NAME} here")
    add_json_argument(parser)


def check_outputs(
    arguments: argparse.Namespace, inputs: Iterable[str | Path | None], result_paths: Iterable[Path] = ()
) -> None:
    """Raise `InputError` if an output in `arguments`, or one of `result_paths`, could overwrite one of `inputs`."""
    input_paths = [Path(path) for path in dict.fromkeys(inputs) if path]
    report_paths = [arguments.report / _PAGE_NAME, arguments.report / _CSV_NAME] if arguments.report else []
    for path in filter(None, (arguments.json, *report_paths)):
        validate_output_path(path, input_paths)
    for path in result_paths:
        validate_output_path(path, input_paths, is_result=True)


def report_results(
    arguments: argparse.Namespace, results: ResultSet, summary: Summary, render_page: Callable[[], str] | None = None
) -> int:
    """Print the `summary` of `results`, write the outputs in `arguments`, and return the exit status.

    `render_page` returns the HTML of `--report`. For an interrupted evaluation, the outputs keep their partial names,
    and `KeyboardInterrupt` is raised again.
    """
    try:
        print(summary.text, flush=True)
        if excluded := [*results.failures, *results.unfinished]:
            print(f"excluded from all metrics: {', '.join(excluded)}")
    finally:
        # A closed standard output must not discard the results.
        with AtomicFileWriter(results.is_interrupted) as writer:
            if arguments.json:
                write_json(summary.document, writer.add(arguments.json))
            if arguments.report and render_page:
                write_csv(summary.csv_rows, writer.add(arguments.report / _CSV_NAME))
                writer.add(arguments.report / _PAGE_NAME).write_text(render_page(), "utf-8", errors="replace")
    if results.is_interrupted:
        raise KeyboardInterrupt
    if arguments.report:
        print(f"report: {arguments.report / _PAGE_NAME}")
    return EXIT_PARTIAL_FAILURE if excluded else 0


def report_scores(
    arguments: argparse.Namespace, results: ResultSet, sources: Mapping[str, RecordingOptions], settings: Settings
) -> int:
    """Call `report_results` with the accuracy of `results`. Close-ups are read from `sources` with `settings`."""
    tables = ScoreTables(results)

    def render_page() -> str:
        from ..evaluation.report import render_scores_page  # Slow to import.

        return render_scores_page(tables, sources, settings, show_progress)

    return report_results(arguments, results, tables.create_summary(), render_page)
