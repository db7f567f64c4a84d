"""The results of an evaluation: each run's trajectory, and its errors against the ground truth."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.estimate import Estimate, Status
from ..core.geometry import Box, Float64Array
from ..recordings.ground_truth import BoolArray, GroundTruth, Stamps, find_nearest_frames, format_stamp_range
from .protocols import FrameErrors, compute_frame_errors

log = logging.getLogger(__name__)

NO_GROUND_TRUTH = GroundTruth(np.empty(0, np.int64), np.empty((0, 4)))
_TRAJECTORY_ROW = np.dtype(
    [("stamp_ns", np.int64), ("box", float, 4), ("status", np.int8), ("confidence", float), ("weights", float, 2)]
)


class TrackerUpdate(NamedTuple):
    """A tracker's output for one frame."""

    stamp_ns: int | None
    """None if an earlier update has already covered the same reference image."""
    estimate: Estimate | None
    """None before the target starts, and after it expires."""
    cpu_seconds: float | None
    """None if the update is not timed."""


class Timing(NamedTuple):
    """CPU time statistics, named as in the JSON output. They are NaN if no update was timed."""

    frames_per_second: float
    mean_ms: float
    p99_ms: float


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A run's estimates in order of time. It is empty for results that were read from a file."""

    rows: NDArray[Any] = field(default_factory=lambda: np.empty(0, _TRAJECTORY_ROW))
    """A structured array with the fields `stamp_ns`, `box`, `status`, `confidence` and `weights` (RGB, thermal)."""
    update_seconds: Float64Array = field(default_factory=lambda: np.empty(0))
    """The CPU time of each timed update."""

    @classmethod
    def from_updates(cls, updates: Iterable[TrackerUpdate]) -> Trajectory:
        """Collect `updates`. An expired target keeps its last box, with the status LOST."""
        rows = []
        update_seconds = []
        estimate = None
        for update in updates:
            estimate = update.estimate or (estimate and replace(estimate, status=Status.LOST, confidence=0.0))
            if update.estimate and update.cpu_seconds is not None:
                update_seconds.append(update.cpu_seconds)
            if estimate and update.stamp_ns is not None:
                weights = estimate.camera_weights["rgb"], estimate.camera_weights["thermal"]
                rows.append((update.stamp_ns, tuple(estimate.box), estimate.status.value, estimate.confidence, weights))
        table = np.array(rows, _TRAJECTORY_ROW)
        # In a looped bag, only the first pass counts.
        _, first_indices = np.unique(table["stamp_ns"], return_index=True)
        return cls(table[first_indices], np.array(update_seconds))

    @property
    def stamps_ns(self) -> Stamps:
        """The stamp of each row."""
        return self.rows["stamp_ns"]

    @property
    def is_tracking(self) -> BoolArray:
        """Whether the status of each row is TRACKING."""
        return self.rows["status"] == Status.TRACKING.value

    def get_estimate(self, index: int) -> Estimate:
        """Return row `index` as an `Estimate`, whose velocity is NaN."""
        _, box, status, confidence, (rgb_weight, thermal_weight) = self.rows[index].tolist()
        camera_weights: dict[Any, float] = {"rgb": rgb_weight, "thermal": thermal_weight}
        return Estimate(Box(*box.tolist()), Status(status), confidence, (math.nan, math.nan), camera_weights)


@dataclass(frozen=True, eq=False)
class RunResult:
    """One run of one tracker on one sequence."""

    tracker: str
    sequence: str
    errors: FrameErrors
    """It has no rows if the sequence has no ground truth."""
    trajectory: Trajectory = field(default_factory=Trajectory)
    variant: str = ""
    """Distinguishes the tracker's runs on this sequence, as in `seed1` or `backward`."""

    @classmethod
    def from_trajectory(
        cls, tracker: str, sequence: str, trajectory: Trajectory, ground_truth: GroundTruth, variant: str = ""
    ) -> RunResult:
        """Compare `trajectory` with `ground_truth`. `tracker`, `sequence` and `variant` identify the run."""
        label_stamps_ns = ground_truth.stamps_ns
        boxes = align_results(label_stamps_ns, trajectory.stamps_ns, trajectory.rows["box"], f"{tracker} on {sequence}")
        indices, is_matched = find_nearest_frames(label_stamps_ns, trajectory.stamps_ns)
        errors = compute_frame_errors(boxes, ground_truth, is_matched & trajectory.is_tracking[indices])
        return cls(tracker, sequence, errors, trajectory, variant)


@dataclass(frozen=True, eq=False)
class ResultSet:
    """The runs of one evaluation. A sequence is excluded for all trackers or for none, so their metrics compare."""

    runs_by_sequence: dict[str, list[RunResult]]
    failures: dict[str, str]
    """The error message of each sequence on which a run failed."""
    unfinished: list[str]
    """The sequences that were excluded because the evaluation was interrupted."""
    is_interrupted: bool

    @property
    def sequences(self) -> list[str]:
        """The names of the included sequences."""
        return list(self.runs_by_sequence)

    @property
    def trackers(self) -> list[str]:
        """The trackers' names, in the order of the jobs."""
        return list(dict.fromkeys(run.tracker for run in next(iter(self.runs_by_sequence.values()))))

    def select_runs(self, tracker: str, sequences: Iterable[str] | None = None) -> list[RunResult]:
        """Return the runs of `tracker` on `sequences`, by default on all of them."""
        names = self.runs_by_sequence if sequences is None else sequences
        return [run for name in names for run in self.runs_by_sequence[name] if run.tracker == tracker]


def compute_timing(update_seconds: Iterable[Float64Array]) -> Timing:
    """Return the statistics over all updates in `update_seconds`, which has one array per run."""
    seconds = np.concatenate(list(update_seconds))
    if not seconds.any():
        return Timing(math.nan, math.nan, math.nan)
    mean_seconds = float(seconds.mean())
    return Timing(1 / mean_seconds, 1e3 * mean_seconds, 1e3 * float(np.percentile(seconds, 99)))


def compute_duration(stamps_ns: Stamps, first_index: int, last_index: int) -> float:
    """Return the seconds that the frames from `first_index` to `last_index` of `stamps_ns` last, both included."""
    period_ns = np.median(np.diff(stamps_ns)) if len(stamps_ns) > 1 else 0
    return float(stamps_ns[last_index] - stamps_ns[first_index] + period_ns) / NANOSECONDS_PER_SECOND


def align_results(
    label_stamps_ns: Stamps, result_stamps_ns: Stamps, values: Float64Array, run_name: object, hint: str = ""
) -> Float64Array:
    """Return one row of `values`, which has a row per entry of `result_stamps_ns`, for each of `label_stamps_ns`.

    A label without a result gets the previous result, as a robot would use it. Messages begin with `run_name`, and
    end with `hint`.
    """
    indices, is_matched = find_nearest_frames(label_stamps_ns, result_stamps_ns)
    if len(label_stamps_ns) > 1:
        # If most frames were dropped, the nearest result can belong to a later frame.
        is_matched &= np.abs(result_stamps_ns[indices] - label_stamps_ns) <= np.median(np.diff(label_stamps_ns)) / 2
    if len(label_stamps_ns) and not is_matched.any():
        time_ranges = (
            f"the results span {format_stamp_range(result_stamps_ns)}, "
            f"and the labels {format_stamp_range(label_stamps_ns)}"
        )
        raise InputError(f"no result has a label's stamp: {time_ranges}{hint}")
    warn_of_missing_results(run_name, is_matched, hint)
    indices = np.where(is_matched, indices, np.searchsorted(result_stamps_ns, label_stamps_ns) - 1)
    return np.where(indices[:, None] >= 0, values[indices], np.nan)


def warn_of_missing_results(run_name: object, has_result: BoolArray, hint: str = "") -> None:
    """Log how many labels are false in `has_result`, if any, between `run_name` and `hint`."""
    if not has_result.all():
        counts = (~has_result).sum(), len(has_result)
        log.warning(
            "%s: %d of %d labels have no result, and are scored with the previous one%s", run_name, *counts, hint
        )
