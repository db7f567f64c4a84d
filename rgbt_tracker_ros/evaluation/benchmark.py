"""The job and the summary of `benchmark`. Trackers alternate on the same frames, so CPU load affects them equally."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import cv2
import numpy as np

from ..core.errors import InputError
from ..core.frame import Camera, Frame
from ..core.geometry import Box
from ..recordings import GroundTruth
from .baselines import BASELINES, has_csrt
from .protocols import compute_mean
from .results import ResultSet, RunResult, compute_timing
from .tables import P99_COLUMN, SPEED_COLUMN, TRACKER_COLUMN, Column, Summary, format_table
from .trackers import TrackerConfig, run_on_frames

BENCHMARK_BATCH_SIZE = 10
"""Consecutive frames per tracker: brief compared with a change in CPU load, yet enough to keep its data cached."""
MIN_FRAME_COUNT = 3
"""The start and the first update are not timed, since they initialize the networks."""


def benchmark_trackers(
    configs: Sequence[TrackerConfig],
    sequence: str,
    frames: Iterable[tuple[int, Frame]],
    box: Box,
    reference_camera: Camera,
    ground_truth: GroundTruth,
) -> list[RunResult]:
    """Time `configs` on the `frames` of `sequence`, from `box` in the pixels of `reference_camera`.

    Only the labels of `ground_truth` that belong to one of `frames` are scored.
    """
    trajectories = run_on_frames(configs, frames, box, reference_camera, BENCHMARK_BATCH_SIZE)
    stamps_ns = trajectories[0].stamps_ns
    if len(stamps_ns) < MIN_FRAME_COUNT:
        raise InputError(f"timing needs at least {MIN_FRAME_COUNT} frames from the start box on, not {len(stamps_ns)}")
    mask = np.isin(ground_truth.stamps_ns, stamps_ns)
    second_boxes = None if ground_truth.second_camera_boxes is None else ground_truth.second_camera_boxes[mask]
    ground_truth = GroundTruth(
        ground_truth.stamps_ns[mask], ground_truth.boxes[mask], second_boxes, benchmark=ground_truth.benchmark
    )
    return [
        RunResult.from_trajectory(
            config.name, sequence, replace(trajectory, update_seconds=trajectory.update_seconds[1:]), ground_truth
        )
        for config, trajectory in zip(configs, trajectories, strict=True)
    ]


def summarize_benchmark(results: ResultSet) -> Summary:
    """Return each tracker's timing in `results`, its speed relative to each baseline, and its mean IoU."""
    trackers: dict[str, dict[str, Any]] = {}
    for tracker in results.trackers:
        runs = results.select_runs(tracker)
        mean_iou = compute_mean([compute_mean(run.errors.ious[run.errors.is_scored]) for run in runs])
        timing = compute_timing(run.trajectory.update_seconds for run in runs)
        trackers[tracker] = timing._asdict() | {"mean_overlap": mean_iou}
    baseline_speeds = {name: trackers[name]["frames_per_second"] for name in trackers if name in BASELINES}
    for metrics in trackers.values():
        metrics["speed_ratio"] = {name: metrics["frames_per_second"] / speed for name, speed in baseline_speeds.items()}

    sequences = results.sequences
    frame_count = sum(len(run.trajectory.update_seconds) for run in results.select_runs(results.trackers[0]))
    machine = {"architecture": platform.machine(), "python": platform.python_version(), "opencv": cv2.__version__}
    machine |= {package: version(package) for package in ("numpy", "numba")}
    columns = [TRACKER_COLUMN, SPEED_COLUMN, Column("mean_ms", "mean, ms", 2), P99_COLUMN._replace(decimals=2)]
    columns += [Column("mean_overlap", "mean overlap", 3), *(Column(name, f"× {name}", 2) for name in baseline_speeds)]
    rows = [{"tracker": tracker, **metrics, **metrics["speed_ratio"]} for tracker, metrics in trackers.items()]
    subject = sequences[0] if len(sequences) == 1 else f"{len(sequences)} sequences"
    versions = ", ".join(map(" ".join, machine.items()))
    lines = [f"{subject}: {frame_count} frames, by CPU time on one thread; {versions}", format_table(columns, rows)]
    if not has_csrt():
        lines.append("csrt was not run: it needs OpenCV's contrib modules")
    document = {"machine": machine, "sequences": sequences, "timed_frames": frame_count, "trackers": trackers}
    return Summary("\n".join(lines), document | {"failed": results.failures})
