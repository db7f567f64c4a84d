"""The job and the summary of `scoreboard`: each sequence of an index is tracked in several frame orders."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.frame import Camera, Frame
from ..core.geometry import Box
from ..recordings.ground_truth import GroundTruth, has_area
from .decoded_images import DecodedImages
from .protocols import compute_mean, compute_scores
from .results import ResultSet, RunResult, compute_timing
from .sequence_index import IndexedSequence
from .tables import P99_COLUMN, SEQUENCE_COLUMN, TRACKER_COLUMN, Column, Summary, format_table
from .trackers import TrackerConfig, run_on_frames

FRAME_ORDERS: dict[str, Callable[[int], range]] = {
    "forward": lambda frame_count: range(frame_count),
    "backward": lambda frame_count: range(frame_count - 1, -1, -1),
    "middle": lambda frame_count: range(frame_count // 2, frame_count),
    "third": lambda frame_count: range(0, frame_count, 3),
}
"""The frame indices of each kind of run, in order."""
_ACCURACY_KEYS = ("success", "wrong", "reported")


def run_listed_sequence(
    configs: Sequence[TrackerConfig], sequence: IndexedSequence, starts: Sequence[str], seeds: Sequence[int]
) -> list[RunResult]:
    """Run each of `configs` on `sequence` from each of `starts`, which become the variants, with each of `seeds`.

    A nonzero seed also shifts the start box by up to 1 px.
    """
    # In an index, a NaN label means "out of view", which `GroundTruth` represents by a zero-size box.
    labels = np.nan_to_num(sequence.read_labels())
    frame_count = labels.shape[1]
    images = {camera: sequence.read_images(camera, frame_count) for camera in sequence.cameras}
    runs = []
    for start in starts:
        indices = np.array(FRAME_ORDERS[start](frame_count), int)
        if not (is_visible := has_area(labels[0, indices])).any():
            raise InputError(f"{sequence.ground_truth_paths[0]} has no box for the {start} run to start on")
        indices = indices[is_visible.argmax() :]
        seconds = np.abs(indices - indices[0]) / sequence.rate
        ground_truth = GroundTruth((seconds * NANOSECONDS_PER_SECOND).astype(np.int64), *labels[:, indices])
        for config in configs:
            camera = config.settings.reference_camera
            reference_camera = camera if camera in images else next(iter(images))
            for seed in seeds:
                box = ground_truth.boxes[0].copy()
                if seed:
                    box[:2] += np.random.default_rng(seed).uniform(-1, 1, 2)
                frames = zip(ground_truth.stamps_ns, _read_frames(images, indices, seconds), strict=True)
                (trajectory,) = run_on_frames([config.replace_seed(seed)], frames, Box(*box.tolist()), reference_camera)
                runs.append(RunResult.from_trajectory(config.name, sequence.name, trajectory, ground_truth, start))
    return runs


def summarize_scoreboard(
    results: ResultSet, groups: Mapping[str, str], starts: Sequence[str], seeds: Sequence[int]
) -> Summary:
    """Return the metrics of `results`, which were run from `starts` with `seeds`.

    `groups` gives each sequence's group. In the overall metrics, all groups have equal weight.
    """
    group_sequences: dict[str, list[str]] = {}
    for sequence in sorted(results.sequences, key=lambda name: groups[name]):
        group_sequences.setdefault(groups[sequence], []).append(sequence)
    trackers = {}
    sequence_rows = []
    group_rows: list[dict[str, Any]] = []
    for tracker in results.trackers:
        per_sequence = {}
        for sequence in results.sequences:
            runs = results.select_runs(tracker, [sequence])
            per_sequence[sequence] = _compute_metrics(runs)
            successes = {
                start: compute_scores([run.errors for run in runs if run.variant == start]).success for start in starts
            }
            sequence_rows.append({"sequence": sequence, "tracker": tracker, **successes, **per_sequence[sequence]})
        per_group = {
            group: _compute_metrics(results.select_runs(tracker, names)) for group, names in group_sequences.items()
        }
        overall = {key: float(np.mean([metrics[key] for metrics in per_group.values()])) for key in _ACCURACY_KEYS}
        trackers[tracker] = {**overall, "per_group": per_group, "per_sequence": per_sequence}
        group_rows += [{"tracker": tracker, "group": group, **metrics} for group, metrics in per_group.items()]
        group_rows.append({"tracker": tracker, "group": "mean", **overall, "fps": "", "p99_ms": ""})

    sequence_columns = [SEQUENCE_COLUMN, TRACKER_COLUMN, *(Column(key, key, 2) for key in (*starts, "wrong"))]
    group_columns = [TRACKER_COLUMN, Column("group", "group"), *(Column(key, key, 3) for key in _ACCURACY_KEYS)]
    group_columns += [Column("fps", "frames/s", 0), P99_COLUMN]
    text = format_table(sequence_columns, sequence_rows) + "\n\n" + format_table(group_columns, group_rows)
    return Summary(text, {"starts": starts, "seeds": seeds, "trackers": trackers, "failed": results.failures})


def _read_frames(images: Mapping[Camera, DecodedImages], indices: Any, seconds: Any) -> Iterator[Frame]:
    for index, stamp in zip(indices.tolist(), seconds.tolist(), strict=True):
        # A copy is in the CPU cache, as a new image from a camera is.
        pixels: dict[str, Any] = {camera: images[camera][index].copy() for camera in images}
        yield Frame(stamp, **pixels)


def _compute_metrics(runs: Sequence[RunResult]) -> dict[str, float]:
    """Return the mean accuracy of `runs`, and the speed over all their frames."""
    scores = compute_scores([run.errors for run in runs])
    timing = compute_timing(run.trajectory.update_seconds for run in runs)
    return {
        "success": scores.success,
        "wrong": scores.wrong,
        "reported": compute_mean([run.errors.reported_fraction for run in runs]),
        "fps": timing.frames_per_second,
        "p99_ms": timing.p99_ms,
    }
