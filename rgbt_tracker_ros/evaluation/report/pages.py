"""Collects the data of each report, and renders its template. Autoescaping keeps user-supplied names as text."""

from __future__ import annotations

import base64
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...config.schema import Settings
from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.errors import InputError
from ...output.drawing import GROUND_TRUTH_COLOUR
from ...recordings import RecordingOptions, open_recording_from_options
from ...recordings.atomic_output import SIGNATURE
from ...recordings.ground_truth import find_nearest_frames
from ...recordings.runner import RunOptions
from ..disagreements import DISAGREEMENT_COLUMNS, MIN_AGREEMENT_IOU, STATUS_COLUMNS, TrajectoryComparison
from ..results import RunResult, compute_duration
from ..runner import ShowProgress
from ..scores import SCORE_TABLE_COLUMNS, ScoreTables, list_rows
from ..tables import SEQUENCE_COLUMN, TRACKER_COLUMN, Column
from . import plots
from .close_ups import CloseUp, find_worst_rows, render_close_ups

log = logging.getLogger(__name__)

_MAX_CLOSE_UPS = 120
_CLOSE_UPS_PER_RUN = 2
_MAX_LISTED_FALSE_TRACKS = 10
_MAX_LISTED_DISAGREEMENTS = 50
_MAX_DISAGREEMENT_CLOSE_UPS = 12
_FALSE_TRACK_COLUMNS = (
    SEQUENCE_COLUMN,
    TRACKER_COLUMN,
    Column("start", "from, s", 2),
    Column("duration", "lasts, s", 2),
)


def render_scores_page(
    tables: ScoreTables, sources: Mapping[str, RecordingOptions], settings: Settings, show_progress: ShowProgress
) -> str:
    """Return the report of `evaluate` or `score` for `tables`.

    Close-ups are read with `settings` from `sources`, which is keyed by sequence and is empty for `score`.
    """
    results = tables.results
    trackers = results.trackers
    worst_runs = {
        sequence: [max(results.select_runs(name, [sequence]), key=_get_false_track_duration) for name in trackers]
        for sequence in results.sequences
    }
    false_tracks = [row for runs in worst_runs.values() for run in runs if (row := _describe_false_track(run))]
    false_tracks.sort(key=lambda row: -row["duration"])
    by_success = sorted(worst_runs, key=lambda name: min(row["success"] for row in tables.by_sequence[name].values()))
    worst_first = list(dict.fromkeys([*(row["sequence"] for row in false_tracks), *by_success]))
    illustrated = worst_first[: max(1, _MAX_CLOSE_UPS // (_CLOSE_UPS_PER_RUN * len(trackers)))] if sources else []
    sections = [
        {
            "name": name,
            "protocol": worst_runs[name][0].errors.ground_truth.benchmark.value,
            "rows": list_rows(tables.by_sequence[name]),
            "timeline": plots.plot_iou_timeline(worst_runs[name]),
            "close_ups": _render_worst_frames(worst_runs[name], sources[name], settings) if name in illustrated else [],
        }
        for name in show_progress(worst_first, len(worst_first), "sequence")
    ]
    return _render_template(
        "scores.html",
        trackers,
        tables=tables,
        columns=SCORE_TABLE_COLUMNS,
        overall_rows=list_rows(tables.overall),
        excluded=results.failures | dict.fromkeys(results.unfinished, "not finished"),
        false_track_columns=_FALSE_TRACK_COLUMNS,
        false_tracks=false_tracks[:_MAX_LISTED_FALSE_TRACKS],
        success_plot=plots.plot_success(results),
        precision_plot=plots.plot_precision(results),
        sections=sections,
        anchors={name: f"sequence-{index}" for index, name in enumerate(worst_first)},
        illustrated_count=len(illustrated),
        label_color="#" + bytes(GROUND_TRUTH_COLOUR[::-1]).hex(),
    )


def render_comparison_page(comparison: TrajectoryComparison, settings: Settings) -> str:
    """Return the report of `evaluate --box` for `comparison`. Close-ups are read from its recording with `settings`."""
    trajectories = comparison.trajectories
    close_ups = []
    for trackers, _, first_index, last_index in comparison.disagreements[:_MAX_DISAGREEMENT_CLOSE_UPS]:
        index = (first_index + last_index) // 2
        estimates = [trajectories[tracker].get_estimate(index) for tracker in trackers]
        close_ups.append(CloseUp(int(comparison.stamps_ns[index]), estimates, "1 is {}, 2 is {}".format(*trackers)))
    return _render_template(
        "comparison.html",
        list(trajectories),
        comparison=comparison,
        status_columns=STATUS_COLUMNS,
        disagreement_columns=DISAGREEMENT_COLUMNS,
        disagreements=comparison.list_disagreement_rows(_MAX_LISTED_DISAGREEMENTS),
        agreement_iou=MIN_AGREEMENT_IOU,
        timeline=plots.plot_confidence_timeline(list(trajectories.values()), comparison.recording.first_stamp_ns),
        close_ups=render_close_ups(close_ups, comparison.recording, settings, comparison.options),
    )


def _render_template(template_name: str, trackers: Sequence[str], **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.globals.update(
        signature=SIGNATURE,
        status_colors=plots.STATUS_COLORS,
        tracker_colors={tracker: plots.get_tracker_color(index) for index, tracker in enumerate(trackers)},
    )
    return environment.get_template(template_name).render(context)


def _describe_false_track(run: RunResult) -> dict[str, Any] | None:
    """Return the longest false track of `run` as a row of `_FALSE_TRACK_COLUMNS`, or None if it has none."""
    if (interval := run.errors.find_longest_false_track()) is None:
        return None
    stamps_ns = run.errors.ground_truth.stamps_ns
    return {
        "sequence": run.sequence,
        "tracker": f"{run.tracker} {run.variant}".strip(),
        "start": (stamps_ns[interval[0]] - stamps_ns[0]) / NANOSECONDS_PER_SECOND,
        "duration": compute_duration(stamps_ns, *interval),
    }


def _get_false_track_duration(run: RunResult) -> float:
    return float(row["duration"]) if (row := _describe_false_track(run)) else 0.0


def _render_worst_frames(runs: Sequence[RunResult], source: RecordingOptions, settings: Settings) -> list[CloseUp]:
    """Return close-ups of the worst frames of `runs` on `source`, beginning with the starts of false tracks."""
    false_track_starts: list[CloseUp] = []
    other_frames: list[CloseUp] = []
    for run in runs:
        ground_truth = run.errors.ground_truth
        rows = find_worst_rows(run.errors, _CLOSE_UPS_PER_RUN)
        indices, _ = find_nearest_frames(ground_truth.stamps_ns[rows], run.trajectory.stamps_ns)
        for row, index in zip(rows, indices, strict=True):
            starts_false_track = row == rows[0] and run.errors.is_false_track.any()
            estimate = run.trajectory.get_estimate(index)
            caption = f"{run.tracker}, IoU {run.errors.ious[row]:.2f}, {estimate.status.name}"
            caption += "; start of its longest false track" if starts_false_track else ""
            label = ground_truth.get_box_at(int(ground_truth.stamps_ns[row]))
            close_up = CloseUp(int(run.trajectory.stamps_ns[index]), [estimate], caption, label, run.tracker)
            (false_track_starts if starts_false_track else other_frames).append(close_up)
    try:
        return render_close_ups(
            false_track_starts + other_frames, open_recording_from_options(source), settings, RunOptions()
        )
    except (InputError, OSError) as error:
        log.warning("the report has no close-ups of %s: %s", runs[0].sequence, error)
        return []
