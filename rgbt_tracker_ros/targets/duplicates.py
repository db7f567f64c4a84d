"""Detects two tracks that follow one object."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from typing import NamedTuple

from ..core.geometry import compute_iou
from .association import ASSOCIATION_IOU_THRESHOLD
from .track import OverlapInterval, Track
from .tracklet import stack_boxes

DUPLICATE_IOU_THRESHOLD = 0.6
"""The IoU above which two boxes are on one object."""
_CHECK_INTERVAL = 0.15
"""Seconds between checks."""


class DuplicatePair(NamedTuple):
    """Two tracks whose boxes have been on one object for `duration` seconds."""

    stronger: Track
    weaker: Track
    """The one with the lower mean confidence during that time."""
    duration: float


class DuplicateDetector:
    """Compares the boxes of every pair of tracks, at intervals."""

    def __init__(self) -> None:
        self._check_stamp = -math.inf

    def find_duplicates(self, tracks: Collection[Track], stamp: float) -> list[DuplicatePair]:
        """Return the pairs of `tracks` that are on one object at `stamp` (s), and record those that are distinct."""
        previous_stamp = self._check_stamp
        if len(tracks) < 2 or stamp - previous_stamp < _CHECK_INTERVAL:
            return []
        self._check_stamp = stamp
        seen_tracks = sorted((track for track in tracks if track.is_seen), key=lambda track: track.id)
        boxes = stack_boxes([track.estimate.box for track in seen_tracks])
        ious = compute_iou(boxes[:, None], boxes[None]).tolist()
        pairs = []
        for (row, first), (column, second) in itertools.combinations(enumerate(seen_tracks), 2):
            if ious[row][column] < ASSOCIATION_IOU_THRESHOLD:
                first.distinct_tracks.add(second)
            elif ious[row][column] > DUPLICATE_IOU_THRESHOLD:
                overlap = first.overlaps.get(second)
                if overlap is None or overlap.end_stamp != previous_stamp:
                    overlap = first.overlaps[second] = OverlapInterval(stamp, stamp)
                overlap.end_stamp = stamp
                overlap.confidence_difference += first.estimate.confidence - second.estimate.confidence
                stronger, weaker = (first, second) if overlap.confidence_difference >= 0 else (second, first)
                pairs.append(DuplicatePair(stronger, weaker, stamp - overlap.start_stamp))
        return pairs
