"""The reports' plots, as SVG. They contain no user-supplied text, since the page has the legend."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.estimate import Status
from ...core.geometry import Float64Array
from ...recordings.ground_truth import Stamps
from ..protocols import FrameErrors, compute_weights
from ..results import ResultSet, RunResult, Trajectory

STATUS_COLORS = {Status.TRACKING: "#b7e1c1", Status.COASTING: "#f2b134", Status.LOST: "#c62828"}
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#555555", "#a6761d", "#a5aa00")
_MAX_POINT_COUNT = 1500
_STATUS_BAR_PITCH = 0.13
"""In units of the y axis."""


def get_tracker_color(tracker_index: int) -> str:
    """Return the color of the tracker in row `tracker_index` of the tables."""
    return _COLORS[tracker_index % len(_COLORS)]


def plot_success(results: ResultSet) -> bytes:
    """Return the success curve of each tracker in `results`."""
    labels = "IoU threshold", "fraction of frames above it"
    return _plot_curves(results, FrameErrors.compute_success_curve, np.linspace(0, 1, 51), labels)


def plot_precision(results: ResultSet) -> bytes:
    """Return the precision curve of each tracker in `results`, with the protocols' thresholds marked."""
    marks_px = {runs[0].errors.protocol.precision_threshold_px for runs in results.runs_by_sequence.values()}
    thresholds_px = np.linspace(0, 25 if max(marks_px) < 10 else 50, 51)
    labels = "centre error threshold, px", "fraction of frames within it"
    return _plot_curves(results, FrameErrors.compute_precision_curve, thresholds_px, labels, marks_px)


def plot_iou_timeline(runs: Sequence[RunResult]) -> bytes:
    """Return the IoU over time of each of `runs`, which are on one sequence, above a bar of each one's status."""
    lines = [
        (run.errors.ground_truth.stamps_ns, np.where(run.errors.is_scored, run.errors.ious, np.nan)) for run in runs
    ]
    return _plot_timeline(lines, [run.trajectory for run in runs], int(lines[0][0][0]), "IoU")


def plot_confidence_timeline(trajectories: Sequence[Trajectory], origin_ns: int) -> bytes:
    """Return the confidence of each of `trajectories` in seconds from `origin_ns`, above a bar of each one's status."""
    lines = [(trajectory.stamps_ns, trajectory.rows["confidence"]) for trajectory in trajectories]
    return _plot_timeline(lines, trajectories, origin_ns, "confidence")


def _plot_timeline(
    lines: list[tuple[Stamps, Float64Array]], trajectories: Sequence[Trajectory], origin_ns: int, y_label: str
) -> bytes:
    def to_seconds(stamps_ns: Any) -> Any:
        return (stamps_ns - origin_ns) / NANOSECONDS_PER_SECOND

    trajectories = [trajectory for trajectory in trajectories if trajectory.rows.size]
    bars_height = _STATUS_BAR_PITCH * len(trajectories)
    figure = Figure(figsize=(11, height := 1.9 + 1.35 * bars_height))
    axes = figure.add_axes((0.055, 0.55 / height, 0.93, 1 - 0.65 / height))
    for index, (stamps_ns, values) in enumerate(lines):
        # In a long run each point is the minimum over several frames, so that downsampling hides no failure.
        starts = np.arange(0, len(values), -(-len(values) // _MAX_POINT_COUNT))
        is_finite = np.isfinite(values)
        marker = "." if is_finite.sum() < 50 or is_finite.mean() < 0.5 else ""
        minima = np.fmin.reduceat(values, starts)
        axes.plot(to_seconds(stamps_ns[starts]), minima, color=get_tracker_color(index), lw=1.1, marker=marker)
    begin, end = to_seconds(stamps_ns[[0, -1]])
    end = max(end, begin + 0.1, *(to_seconds(trajectory.stamps_ns[-1]) for trajectory in trajectories))
    for index, trajectory in enumerate(trajectories):
        y_range = -0.16 - _STATUS_BAR_PITCH * index, 0.1
        changes = trajectory.rows[np.diff(trajectory.rows["status"], prepend=-1) != 0]
        edges = np.append(to_seconds(changes["stamp_ns"]), end)
        colors = [STATUS_COLORS[Status(status)] for status in changes["status"].tolist()]
        axes.broken_barh(list(zip(edges, np.diff(edges), strict=False)), y_range, facecolors=colors)
        swatch = begin - 0.02 * (end - begin), 0.014 * (end - begin)
        axes.broken_barh([swatch], y_range, facecolors=get_tracker_color(index), clip_on=False)
    axes.set(xlim=(begin, end), ylim=(-0.05 - bars_height, 1.02), yticks=[0, 0.5, 1], xlabel="seconds", ylabel=y_label)
    return _render_svg(figure, axes)


def _plot_curves(
    results: ResultSet,
    compute_curve: Callable[[FrameErrors, Float64Array], Float64Array],
    thresholds: Float64Array,
    axis_labels: tuple[str, str],
    marks: Iterable[float] = (),
) -> bytes:
    figure = Figure(figsize=(5.4, 3.6))
    axes = figure.add_axes((0.12, 0.14, 0.85, 0.83))
    for index, tracker in enumerate(results.trackers):
        sequences = [run.errors for run in results.select_runs(tracker)]
        curve = np.average([compute_curve(errors, thresholds) for errors in sequences], 0, compute_weights(sequences))
        axes.plot(thresholds, curve, color=get_tracker_color(index), lw=1.8)
    for mark in marks:
        axes.axvline(mark, color="#888888", lw=0.8, ls="--")
    axes.set(xlim=(0, thresholds[-1]), ylim=(0, 1.02), xlabel=axis_labels[0], ylabel=axis_labels[1])
    return _render_svg(figure, axes)


def _render_svg(figure: Figure, axes: Any) -> bytes:
    axes.grid(color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()
