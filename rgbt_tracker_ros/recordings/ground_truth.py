"""Ground truth, and matching stamps to frames."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.geometry import Box, Float64Array

Stamps = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]

STAMP_TOLERANCE_NS = NANOSECONDS_PER_SECOND // 500
"""Stamps within this tolerance are equal. It covers rounding by a float or a spreadsheet."""
_MAX_MATCH_OFFSET_NS = NANOSECONDS_PER_SECOND // 10


class Benchmark(Enum):
    """The benchmark whose directory layout a sequence has, and whose protocol scores it."""

    PLAIN = "plain"
    GTOT = "gtot"
    RGBT234 = "rgbt234"
    LASHER = "lasher"

    @property
    def scores_both_cameras(self) -> bool:
        """Whether the protocol uses the labels of both cameras."""
        return self in (Benchmark.GTOT, Benchmark.RGBT234)


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The labels of one target, sorted by stamp."""

    stamps_ns: Stamps
    boxes: Float64Array
    """A row of `x, y, width, height` for each stamp, in the reference camera. NaN marks an unlabelled frame."""
    second_camera_boxes: Float64Array | None = None
    """The boxes in the second camera, if `Benchmark.scores_both_cameras`."""
    attributes: dict[str, BoolArray] = field(default_factory=dict)
    """A row mask for each attribute, such as occlusion."""
    benchmark: Benchmark = Benchmark.PLAIN
    frames: IndexArray | None = None
    """The frame index of each row, if the labels are sparse and the indices are known."""
    has_stamps: bool = True
    """False if `stamps_ns` was generated from a frame rate."""
    is_tracker_output: bool = False
    """Whether the labels are a tracker's output, and so are biased towards that tracker."""

    def get_first_label(self) -> tuple[int, Box]:
        """Return the stamp and the box of the first label that has an area."""
        rows = np.flatnonzero(has_area(self.boxes))
        if not rows.size:
            raise InputError("the ground truth has no box with a positive width and height")
        # Storing a box as center and size changes its last bits, which would change the track.
        return int(self.stamps_ns[rows[0]]), Box(*self.boxes[rows[0]].round(7).tolist())

    def get_box_at(self, stamp_ns: int) -> Box | None:
        """Return the box whose stamp equals `stamp_ns`, if it has an area."""
        row = int(np.searchsorted(self.stamps_ns, stamp_ns))
        if row == len(self.stamps_ns) or self.stamps_ns[row] != stamp_ns or not has_area(self.boxes[row]):
            return None
        return Box(*self.boxes[row].tolist())


def has_area(boxes: Float64Array) -> BoolArray:
    """Return a mask of the `boxes` (`x, y, width, height`) that are finite and have a positive size."""
    return np.isfinite(boxes).all(-1) & (boxes[..., 2:] > 0).all(-1)


def find_nearest_frames(stamps: Stamps, frame_stamps: Stamps) -> tuple[IndexArray, BoolArray]:
    """Return the nearest index in the sorted `frame_stamps` to each of `stamps`, and if it is within half a period."""
    after = np.searchsorted(frame_stamps, stamps).clip(0, len(frame_stamps) - 1)
    before = (after - 1).clip(0)
    indices = np.where(np.abs(frame_stamps[before] - stamps) <= np.abs(frame_stamps[after] - stamps), before, after)
    half_period_ns = np.median(np.diff(frame_stamps)) / 2 if len(frame_stamps) > 1 else _MAX_MATCH_OFFSET_NS
    return indices, np.abs(frame_stamps[indices] - stamps) <= min(half_period_ns, _MAX_MATCH_OFFSET_NS)


def match_stamps(stamps: Stamps, frame_stamps: Stamps) -> tuple[IndexArray, IndexArray]:
    """Match `stamps` one-to-one to the sorted `frame_stamps`. Return the indices in `frame_stamps` and in `stamps`."""
    frame_indices, is_close = find_nearest_frames(stamps, frame_stamps)
    order = np.argsort(np.abs(frame_stamps[frame_indices] - stamps), kind="stable")
    order = order[is_close[order]]
    matched_frames, closest = np.unique(frame_indices[order], return_index=True)
    return matched_frames, order[closest]


def format_stamp(stamp_ns: int) -> str:
    """Format `stamp_ns` as seconds with nine decimals, which exceeds the precision of a float."""
    seconds, nanoseconds = divmod(abs(int(stamp_ns)), NANOSECONDS_PER_SECOND)
    return f"{'-' if stamp_ns < 0 else ''}{seconds}.{nanoseconds:09d}"


def format_stamp_range(stamps_ns: Stamps) -> str:
    """Format the minimum and maximum of `stamps_ns` for a message."""
    return f"{format_stamp(int(stamps_ns.min()))} to {format_stamp(int(stamps_ns.max()))} s"
