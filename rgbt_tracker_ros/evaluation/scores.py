"""The summary of `evaluate` and `score`: accuracy overall, per sequence and per attribute."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .protocols import FrameErrors, Scores, compute_scores
from .results import ResultSet, RunResult, compute_timing
from .tables import SEQUENCE_COLUMN, SPEED_COLUMN, TRACKER_COLUMN, Column, Summary, format_table

ACCURACY_COLUMNS = (
    Column("precision", "precision", 3, max),
    Column("success", "success", 3, max),
    Column("mean_overlap", "mean overlap", 3, max),
    Column("overlap_above_half", "overlap > 0.5", 3, max),
    Column("centre_error", "centre error, px", 1, min),
    Column("wrong", "wrong", 3, min),
)
SCORE_TABLE_COLUMNS = (TRACKER_COLUMN, *ACCURACY_COLUMNS, SPEED_COLUMN)

TrackerMetrics = dict[str, dict[str, Any]]
"""The result of `compute_metrics`, by tracker."""


class ScoreTables:
    """Every tracker's metrics in `results`: `overall`, `by_sequence` and `by_attribute`."""

    def __init__(self, results: ResultSet) -> None:
        self.results = results
        errors = {sequence: runs[0].errors for sequence, runs in results.runs_by_sequence.items()}
        self.protocols = sorted({errors[sequence].ground_truth.benchmark.value for sequence in errors})
        self.labeled_by_tracker = [sequence for sequence in errors if errors[sequence].ground_truth.is_tracker_output]
        attributes = {
            attribute
            for sequence_errors in errors.values()
            for attribute, mask in sequence_errors.ground_truth.attributes.items()
            if sequence_errors.is_scored[mask].any()
        }
        self.overall = self._compute_tracker_metrics()
        self.by_sequence = {sequence: self._compute_tracker_metrics([sequence]) for sequence in errors}
        self.by_attribute = {name: self._compute_tracker_metrics(attribute=name) for name in sorted(attributes)}

    def format_caption(self) -> str:
        """Return one line that states what was scored, and by which protocol."""
        sequence_count = len(self.by_sequence)
        frame_count = next(iter(self.overall.values()))["frames"]
        method = f"protocol {self.protocols[0]}"
        if len(self.protocols) > 1:
            method = f"each by its own protocol ({', '.join(self.protocols)}), then the mean"
        if biased_count := len(self.labeled_by_tracker):
            subset = f" of {biased_count}" if biased_count < sequence_count else ""
            method += f"; the labels{subset} were made by a tracker, and favour it"
        return f"{sequence_count} sequence{'s' * (sequence_count != 1)}, {frame_count} labelled frames, {method}"

    def create_summary(self) -> Summary:
        """Return the text, JSON and CSV. The overall table is printed last, so that it stays on the screen."""
        overall_rows = list_rows(self.overall)
        sequence_rows = [row for name, part in self.by_sequence.items() for row in list_rows(part, sequence=name)]
        attribute_rows = [row for name, part in self.by_attribute.items() for row in list_rows(part, attribute=name)]
        blocks = []
        if len(self.by_sequence) > 1:
            blocks.append(format_table([SEQUENCE_COLUMN, *SCORE_TABLE_COLUMNS], sequence_rows))
        if attribute_rows:
            name_columns = Column("attribute", "attribute"), TRACKER_COLUMN
            blocks.append(
                format_table([*name_columns, *ACCURACY_COLUMNS, Column("frames", "frames", 0)], attribute_rows)
            )
        blocks.append(self.format_caption() + "\n" + format_table(SCORE_TABLE_COLUMNS, overall_rows))
        trackers = self.results.trackers
        csv_rows = sorted(overall_rows + sequence_rows + attribute_rows, key=lambda row: trackers.index(row["tracker"]))
        return Summary("\n\n".join(blocks), self._build_document(), csv_rows)

    def _build_document(self) -> dict[str, Any]:
        trackers = {
            tracker: {
                **metrics,
                "per_sequence": {name: part[tracker] for name, part in self.by_sequence.items()},
                "per_attribute": {name: part[tracker] for name, part in self.by_attribute.items()},
            }
            for tracker, metrics in self.overall.items()
        }
        return {
            "protocols": self.protocols,
            # A single tracker's overall metrics are also at the top level.
            **(next(iter(self.overall.values())) if len(trackers) == 1 else {}),
            "trackers": trackers,
            "failed": self.results.failures,
            "unfinished": self.results.unfinished,
            "labelled_by_tracker": self.labeled_by_tracker,
        }

    def _compute_tracker_metrics(
        self, sequences: list[str] | None = None, attribute: str | None = None
    ) -> TrackerMetrics:
        results = self.results
        return {name: compute_metrics(results.select_runs(name, sequences), attribute) for name in results.trackers}


def list_rows(metrics: TrackerMetrics, **names: str) -> list[dict[str, Any]]:
    """Return a table row for each tracker in `metrics`, with the additional cells `names`."""
    return [{"tracker": tracker, **names, **tracker_metrics} for tracker, tracker_metrics in metrics.items()]


def compute_metrics(runs: Sequence[RunResult], attribute: str | None = None) -> dict[str, Any]:
    """Return the metrics of one tracker's `runs`, as means over the variants, under the keys of the JSON and CSV.

    With `attribute`, only the frames that have it are scored, and the speed is NaN.
    """
    variants: dict[str, list[FrameErrors]] = {}
    for run in runs:
        errors = run.errors
        if attribute is not None:
            errors = errors.select_rows(errors.ground_truth.attributes.get(attribute, np.zeros_like(errors.is_scored)))
        if errors.is_scored.any():
            variants.setdefault(run.variant, []).append(errors)
    scores = [compute_scores(sequences) for sequences in variants.values()]
    means = Scores(*np.mean(scores, 0).tolist())._asdict()
    sequences = next(iter(variants.values()))
    speed = compute_timing(run.trajectory.update_seconds for run in runs).frames_per_second
    # The order is that of the CSV's columns, which programs read by position.
    wrong = means.pop("wrong")
    return means | {
        "success_spread": float(np.std([score.success for score in scores], ddof=1)) if len(scores) > 1 else math.nan,
        "frames_per_second": speed if attribute is None else math.nan,
        "frames": sum(int(errors.is_scored.sum()) for errors in sequences),
        "sequences": len(sequences),
        "wrong": wrong,
    }
