"""The content of a box file in any format, and matching its rows to frames."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.geometry import Float64Array
from ..ground_truth import (
    STAMP_TOLERANCE_NS,
    BoolArray,
    GroundTruth,
    IndexArray,
    Stamps,
    find_nearest_frames,
    format_stamp,
    format_stamp_range,
    match_stamps,
)

log = logging.getLogger(__name__)

VTUAV_STRIDE = 10
"""VTUAV labels every tenth frame."""

_Match = tuple[IndexArray | None, Float64Array]
"""The indices of the labelled frames, or None for all frames, and their boxes."""


class FileNumbering(NamedTuple):
    """The numbers in the file names of an image directory."""

    numbers: IndexArray
    is_export: bool
    """Whether `export` wrote the files, so that the numbers are frame numbers of the original recording."""
    has_numeric_names: bool
    """Whether each name consists of the number alone."""


@dataclass(frozen=True, eq=False)
class BoxFile:
    """Boxes keyed by stamp, by frame index, or by both. Without a key, there is one row per frame."""

    path: Path
    boxes: Float64Array
    """Rows of `x, y, width, height`. NaN means no box, and a zero size means that the target is not in view."""
    stamps_ns: Stamps | None = None
    frames: IndexArray | None = None
    format: str = "csv"
    tracking_mask: BoolArray | None = None
    """A mask of the rows whose status is TRACKING, in a file that `track` wrote."""
    initialization_mask: BoolArray | None = None
    """A mask of the rows in which a VOT tracker was initialized from the label, and wrote no box."""

    def select_key(self, frame_stamps: Stamps, has_stamps: bool, has_every_frame: bool = True) -> BoxFile:
        """Return these boxes with at most one key, for matching to `frame_stamps`.

        Stamps are preferred, unless `has_stamps` is False (`frame_stamps` were generated) and the stamps do not match.
        `has_every_frame` states that `frame_stamps` includes every frame of the recording.
        """
        if self.frames is None:
            return self
        if self.stamps_ns is None:
            if (
                has_every_frame
                and self.format == "csv"
                and self.frames[0] >= 1
                and self.frames[-1] == len(frame_stamps)
            ):
                message = "%s numbers the last frame %d, so it is read as counting from 1"
                log.warning(message, self.path, self.frames[-1])
                return replace(self, frames=self.frames - 1)
            return self
        indices, _ = find_nearest_frames(self.stamps_ns, frame_stamps)
        if has_stamps or (np.abs(frame_stamps[indices] - self.stamps_ns) <= STAMP_TOLERANCE_NS).all():
            return replace(self, frames=None)
        frames, rows = np.unique(self.frames, return_index=True)
        tracked = None if self.tracking_mask is None else self.tracking_mask[rows]
        return replace(self, boxes=self.boxes[rows], stamps_ns=None, frames=frames, tracking_mask=tracked)

    def to_ground_truth(
        self, frame_stamps: Stamps, has_stamps: bool = True, numbering: FileNumbering | None = None
    ) -> GroundTruth:
        """Return these boxes as the ground truth of the frames with `frame_stamps`, whose files have `numbering`.

        `has_stamps` is False if `frame_stamps` were generated from a frame rate.
        """
        keyed = self.select_key(frame_stamps, has_stamps)
        if keyed.stamps_ns is not None:
            frame_stamps = np.sort(frame_stamps)
            frames, boxes = keyed._match_by_stamp(keyed.stamps_ns, frame_stamps)
        elif keyed.frames is not None:
            frames, boxes = keyed._match_by_frame(keyed.frames, len(frame_stamps), numbering)
        else:
            frames, boxes = keyed._match_by_row(len(frame_stamps), numbering)
        stamps = frame_stamps if frames is None else frame_stamps[frames]
        return GroundTruth(
            stamps, boxes, frames=frames, has_stamps=has_stamps, is_tracker_output=self.tracking_mask is not None
        )

    def _match_by_stamp(self, stamps_ns: Stamps, frame_stamps: Stamps) -> _Match:
        _, is_close = find_nearest_frames(stamps_ns, frame_stamps)
        # A track also has rows for the second camera's images, which match no reference image.
        if not (is_close.all() if self.tracking_mask is None else is_close.any()):
            raise InputError(
                f"{self.path} has a label at {format_stamp(stamps_ns[~is_close][0])} s, where there is no frame; "
                f"the frames run from {format_stamp_range(frame_stamps)}"
            )
        frames, rows = match_stamps(stamps_ns, frame_stamps)
        return frames, self.boxes[rows]

    def _match_by_frame(self, frames: IndexArray, frame_count: int, numbering: FileNumbering | None) -> _Match:
        if self.format == "mot" and numbering and (offset := self._find_number_offset(frames, numbering)) is not None:
            _, indices, rows = np.intersect1d(numbering.numbers, frames + offset, return_indices=True)
            if rows.size:
                return indices, self.boxes[rows]
        if frames[-1] >= frame_count:
            raise InputError(f"{self.path} labels {frames[-1] + 1} frames, but there are {frame_count}")
        return frames, self.boxes

    def _find_number_offset(self, frames: IndexArray, numbering: FileNumbering) -> int | None:
        """Return the offset from the MOT `frames` to file numbers, or None if they are positions in the directory.

        MOTChallenge numbers its files from 1, so both readings agree. CVAT writes the number in the file name.
        """
        first_number, last_number = numbering.numbers[[0, -1]]
        if not numbering.has_numeric_names:
            return None
        message = "%s is read as counting images from 1, but they are named from %d. If CVAT wrote it, %s"
        if first_number == 0:
            if frames[0] > 0 and frames[-1] < last_number:
                log.warning(message, self.path, 0, "add 1")
            return 0 if frames[-1] <= last_number else None
        if frames[0] + 1 < first_number or frames[-1] + 1 > last_number:
            return None
        if first_number == 1 or numbering.is_export or frames[-1] >= len(numbering.numbers):
            return 1
        log.warning(message, self.path, first_number, f"subtract {first_number - 1}")
        return None

    def _match_by_row(self, frame_count: int, numbering: FileNumbering | None) -> _Match:
        row_count = len(self.boxes)
        if row_count == frame_count:
            return None, self.boxes
        if numbering and row_count == np.ptp(numbering.numbers) + 1:
            # Images were deleted after the directory was labelled.
            return None, self.boxes[numbering.numbers - numbering.numbers[0]]
        advice = "; a frame without a label needs a row of NaN" if row_count < frame_count else ""
        if row_count == math.ceil(frame_count / VTUAV_STRIDE):
            if self.format == "vtuav":
                return np.arange(row_count) * VTUAV_STRIDE, self.boxes
            advice = "; if every tenth frame is labelled, pass --truth-format vtuav"
        raise InputError(f"{self.path} has {row_count} labels, but there are {frame_count} frames{advice}")


def select_target_id(ids: Iterable[str], target_id: str | None, source: object) -> str:
    """Return `target_id`, which must be in `ids`, or the first of `ids` if it is None. Messages name `source`."""
    unique_ids = list(dict.fromkeys(ids))
    if target_id is None:
        if len(unique_ids) > 1:
            log.warning("%s has boxes of %d targets; using the first, id %s", source, len(unique_ids), unique_ids[0])
        return unique_ids[0]
    if target_id not in unique_ids:
        raise InputError(f"{source} has no target with id {target_id}; it has {', '.join(unique_ids[:20])}")
    return target_id
