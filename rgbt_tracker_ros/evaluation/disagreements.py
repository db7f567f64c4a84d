"""The summary of `evaluate --box`: each tracker's status and speed, and the intervals in which trackers differ."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.estimate import Status
from ..core.geometry import compute_iou
from ..recordings import Recording
from ..recordings.ground_truth import BoolArray
from ..recordings.runner import RunOptions
from .protocols import compute_mean, find_intervals
from .results import ResultSet, compute_duration, compute_timing
from .tables import SPEED_COLUMN, TRACKER_COLUMN, Column, Summary, format_table

MIN_AGREEMENT_IOU = 0.3
"""Two boxes with a lower IoU are on different objects."""
_MAX_PRINTED_DISAGREEMENTS = 10

STATUS_COLUMNS = (
    TRACKER_COLUMN,
    *(Column(status.name.lower(), status.name.lower(), 3) for status in Status),
    Column("disagreeing", "in disagreement", 3),
    SPEED_COLUMN,
)
DISAGREEMENT_COLUMNS = (
    Column("trackers", "trackers"),
    Column("about", "about"),
    Column("first_frame", "from frame", 0),
    Column("last_frame", "to frame", 0),
    Column("start", "from, s", 3),
    Column("duration", "lasts, s", 2),
)


class Disagreement(NamedTuple):
    """A contiguous interval of frames in which two trackers differ."""

    trackers: tuple[str, str]
    about: str
    """`place` if both are TRACKING on different objects, or `status` if only one is TRACKING."""
    first_index: int
    last_index: int
    """Indices into `TrajectoryComparison.stamps_ns`."""


class TrajectoryComparison:
    """The trajectories in `results`, which were run on `recording` with `options`, in the frames that all have."""

    def __init__(self, results: ResultSet, recording: Recording, options: RunOptions) -> None:
        self.recording = recording
        self.options = options
        trajectories = {run.tracker: run.trajectory for run in results.runs_by_sequence[recording.name]}
        last_stamp_ns = max(trajectory.stamps_ns[-1] for trajectory in trajectories.values())
        self._frame_indices: dict[int, int] = {}
        for frame_index, stamp_ns in recording.enumerate_stamps(options.start_stamp_ns, options.min_frame_index):
            if stamp_ns > last_stamp_ns:
                break
            self._frame_indices.setdefault(stamp_ns, frame_index)
        self.stamps_ns = np.array(list(self._frame_indices), np.int64)
        for trajectory in trajectories.values():
            self.stamps_ns = np.intersect1d(self.stamps_ns, trajectory.stamps_ns)
        if not self.stamps_ns.size:
            raise InputError("the trackers' runs have no frame in common")
        self.trajectories = {
            tracker: replace(trajectory, rows=trajectory.rows[np.isin(trajectory.stamps_ns, self.stamps_ns)])
            for tracker, trajectory in trajectories.items()
        }
        self.caption = f"{recording.name}, {len(self.stamps_ns)} frames, no labels"
        self.metrics = {tracker: self._compute_metrics(tracker) for tracker in trajectories}
        self.disagreements = [
            Disagreement(pair, about, *interval)
            for pair in combinations(trajectories, 2)
            for about, mask in self._compare_trackers(*pair).items()
            for interval in find_intervals(mask)
        ]
        """The longest first."""
        self.disagreements.sort(key=lambda item: (item.first_index - item.last_index, item.first_index))

    def list_status_rows(self) -> list[dict[str, Any]]:
        """Return a row of `STATUS_COLUMNS` for each tracker."""
        return [{"tracker": name, "sequence": self.recording.name, **row} for name, row in self.metrics.items()]

    def list_disagreement_rows(self, max_count: int) -> list[dict[str, Any]]:
        """Return a row of `DISAGREEMENT_COLUMNS` for each of the `max_count` longest disagreements."""
        return [
            self._describe_disagreement(disagreement) | {"trackers": " and ".join(disagreement.trackers)}
            for disagreement in self.disagreements[:max_count]
        ]

    def create_summary(self) -> Summary:
        """Return the text, JSON and CSV."""
        text = f"{self.caption}\n{format_table(STATUS_COLUMNS, self.list_status_rows())}"
        if rows := self.list_disagreement_rows(_MAX_PRINTED_DISAGREEMENTS):
            text += f"\n\nthe longest {len(rows)} of {len(self.disagreements)} disagreements\n"
            text += format_table(DISAGREEMENT_COLUMNS, rows)
        document = {
            "sequence": self.recording.name,
            "frames": len(self.stamps_ns),
            "trackers": self.metrics,
            "disagreements": [self._describe_disagreement(disagreement) for disagreement in self.disagreements],
        }
        return Summary(text, document, self.list_status_rows())

    def _compute_metrics(self, tracker: str) -> dict[str, float]:
        """Return the fraction of frames in each status, that in disagreement with any other tracker, and the speed."""
        trajectory = self.trajectories[tracker]
        others = [other for other in self.trajectories if other != tracker]
        masks = [mask for other in others for mask in self._compare_trackers(tracker, other).values()]
        return {
            **{status.name.lower(): compute_mean(trajectory.rows["status"] == status.value) for status in Status},
            "disagreeing": float(np.any(masks, 0).mean()) if masks else math.nan,
            "frames_per_second": compute_timing([trajectory.update_seconds]).frames_per_second,
        }

    def _compare_trackers(self, first_tracker: str, second_tracker: str) -> dict[str, BoolArray]:
        first, second = self.trajectories[first_tracker], self.trajectories[second_tracker]
        is_apart = compute_iou(first.rows["box"], second.rows["box"]) < MIN_AGREEMENT_IOU
        return {
            "place": first.is_tracking & second.is_tracking & is_apart,
            "status": first.is_tracking != second.is_tracking,
        }

    def _describe_disagreement(self, disagreement: Disagreement) -> dict[str, Any]:
        """Return its JSON object, with the recording's frame indices and seconds from its first frame."""
        trackers, about, first_index, last_index = disagreement
        first_stamp_ns, last_stamp_ns = self.stamps_ns[[first_index, last_index]].tolist()
        return {
            "trackers": list(trackers),
            "about": about,
            "first_frame": self._frame_indices[first_stamp_ns],
            "last_frame": self._frame_indices[last_stamp_ns],
            "start": (first_stamp_ns - self.recording.first_stamp_ns) / NANOSECONDS_PER_SECOND,
            "duration": compute_duration(self.stamps_ns, first_index, last_index),
        }
