"""Assigns a detector's boxes to tracks.

Every detected object has a tracklet, whether or not it is a target. So a passer-by's box is assigned to the passer-by's
tracklet, and not to the target behind. There are two stages, each one linear assignment:

1. by motion: to tracks and tracklets, by their predicted boxes, and by appearance where those are ambiguous;
2. by appearance: to the remaining tracks, at any feasible position and size, once an object has accumulated the
   evidence that the tracker's own re-detection would need.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..core.estimate import Status
from ..core.geometry import Box, Float64Array, compute_iou
from ..core.observation import Observation
from ..tracking.confidence import to_probability
from .track import AppearanceComparison, Track
from .tracklet import PredictedDetection, Tracklet, compute_match_scores, stack_boxes

ASSOCIATION_IOU_THRESHOLD = 0.3
"""The IoU above which a box is on a target."""

_TRACKLET_TIMEOUT = 2.0
"""Seconds without a detection after which a tracklet is removed."""
_MAX_DETECTION_GAP = 0.65
"""Seconds without a detection up to which a tracklet's motion is sufficient to assign a box."""
_MIN_CONTINUATION_SCORE = 2.0
"""The match score that such a box needs."""
_MIN_NEAR_SIMILARITY = 0.5
_MIN_FAR_SIMILARITY = 0.65
"""The similarity that any other box needs, at the target's predicted position and elsewhere."""
_MIN_TRUSTED_CONFIDENCE = 0.6
"""The confidence at which a continuous track is not compared with boxes elsewhere."""
_MISMATCH_SIMILARITY = 0.3
_MAX_MISMATCH_COUNT = 5
"""A track loses its tracklet after more consecutive boxes than this with a similarity below `_MISMATCH_SIMILARITY`."""
_MAX_UNASSIGNED_TRACKLETS = 64
_TRACKER_STDS = np.array([0.15, 0.15, 0.22, 0.2])
"""Of a detection around the tracker's box, as in `PredictedDetection.stds`."""
_COMPARISON_INTERVAL = 0.15
"""The minimum seconds between two appearance comparisons of one tracklet with one track."""
_MAX_COMPARISON_COUNT = 16
"""The maximum number of those for one image."""
_MAX_DISTRACTOR_COUNT = 4
"""How many of the nearest other objects each tracker gets as distractors."""
_MIN_DISTINCT_CONFIDENCE = 0.9
"""The confidence at which a track without a detection proves that a box elsewhere is another object."""
_NO_COMPARISON = AppearanceComparison()


@dataclass
class Assignment:
    """The result of `Associator.assign_boxes`."""

    box_indices: dict[Track, int] = field(default_factory=dict)
    """The index of the box of each track that has one."""
    duplicates: dict[Track, Track] = field(default_factory=dict)
    """For a track whose object has returned as a new track, that track."""
    tracklets: list[Tracklet] = field(default_factory=list)
    """The tracklet of each box."""


class _DetectionCosts:
    """One image's boxes, with their IoU and their cached similarity to each track."""

    def __init__(self, tracks: Sequence[Track], observation: Observation, boxes: list[Box]) -> None:
        self.tracks = tracks
        self.boxes = boxes
        self.stamp = observation.stamp
        self.tracked_boxes = {track: track.tracker.get_box_at(self.stamp) for track in tracks}
        rows = stack_boxes(boxes)
        self._ious = {track: compute_iou(rows, tuple(box)) for track, box in self.tracked_boxes.items()}
        self._observation = observation
        self._log_odds: dict[tuple[Track, Box], float] = {}

    def is_tracked_at(self, track: Track, index: int) -> bool:
        """Return whether the tracker of `track` sees its target in the box `index`."""
        return track.is_seen and bool(self._ious[track][index] > ASSOCIATION_IOU_THRESHOLD)

    def compute_log_odds(self, track: Track, box: Box) -> float:
        if (track, box) not in self._log_odds:
            self._log_odds[track, box] = track.tracker.compute_resemblance(self._observation, box)
        return self._log_odds[track, box]

    def compute_similarity(self, track: Track, box: Box) -> float:
        return to_probability(self.compute_log_odds(track, box))

    def compute_required_similarity(self, track: Track, index: int, min_similarity: float) -> float:
        """Return the similarity that the box `index` needs if it does not continue the tracklet of `track`."""
        if self.is_tracked_at(track, index):
            return 0.0 if track.association.is_continuous else _MIN_NEAR_SIMILARITY
        if track.tracker.quality.is_matched:
            return max(min_similarity, self.compute_similarity(track, self.tracked_boxes[track]))
        return min_similarity

    def score_appearance(self, track: Track, index: int, continues_tracklet: bool) -> float:
        """Return what appearance adds to the score of `track` and the box `index`, or -inf to forbid the pair."""
        tracker = track.tracker
        box = self.boxes[index]
        if not continues_tracklet and (
            tracker.redetector.compute_required_evidence(tracker.add_padding(box)) == math.inf
            or self.compute_similarity(track, box)
            < self.compute_required_similarity(track, index, _MIN_NEAR_SIMILARITY)
        ):
            return -math.inf
        # A partly occluded target has a low similarity, so appearance has a small weight.
        return 2 * self.compute_similarity(track, box) - 1

    def score_tracked_box(self, track: Track) -> Float64Array:
        """Return each box's match score against the tracker's, weighted by the probability that this is right."""
        if track.estimate.status is Status.LOST:
            return np.full(len(self.boxes), -np.inf)
        unseen_time = max(self.stamp - track.tracker.last_seen, 0)
        stds = _TRACKER_STDS + np.array([unseen_time, unseen_time, 0, 0])
        scores = compute_match_scores([PredictedDetection(self.tracked_boxes[track], stds.tolist())], self.boxes)
        return np.asarray(math.log(0.2 + 0.3 * track.estimate.confidence) + scores[0])


class Associator:
    """Holds the tracklets that belong to no track, and the camera's accumulated shift. Stamps are in seconds."""

    def __init__(self) -> None:
        self._unassigned_tracklets: list[Tracklet] = []
        self._camera_shifts: deque[tuple[float, Float64Array]] = deque([(-math.inf, np.zeros(2))], maxlen=256)

    def record_frame(self, tracks: Collection[Track], observation: Observation) -> None:
        """Record the camera's shift in `observation`, and which `tracks` were seen in it."""
        has_tracklets = bool(self._unassigned_tracklets)
        for track in tracks:
            if track.association.was_detected:
                track.association.is_continuous &= track.is_seen
                has_tracklets |= track.association.tracklet is not None
        if has_tracklets and observation.shift is not None:
            self._camera_shifts.append((observation.stamp, self._camera_shifts[-1][1] + observation.shift))

    def attach_tracklet(self, track: Track, tracklet: Tracklet) -> None:
        """Make `tracklet` that of `track`."""
        if tracklet in self._unassigned_tracklets:
            self._unassigned_tracklets.remove(tracklet)
        track.association.tracklet = tracklet
        track.association.was_detected = True
        track.association.is_continuous = True

    def assign_boxes(self, tracks: Sequence[Track], observation: Observation, boxes: list[Box]) -> Assignment:
        """Assign the `boxes` of a recent `observation` to `tracks`, which are sorted by priority."""
        costs = _DetectionCosts(tracks, observation, boxes)
        self._remove_expired_tracklets(tracks, observation.stamp)
        assignment = self._assign_by_motion(costs)
        self._drop_mismatched_tracklets(costs, assignment)
        self._assign_by_appearance(costs, assignment)
        for track in tracks:
            if track.association.was_detected and track not in assignment.box_indices:
                track.tracker.detector.record_miss(observation.stamp)
        del self._unassigned_tracklets[:-_MAX_UNASSIGNED_TRACKLETS]
        return assignment

    def predict_boxes(self, tracklets: Sequence[Tracklet], stamp: float) -> list[Box]:
        """Return the box of each of `tracklets` at a recent `stamp`."""
        camera_shift = self._get_camera_shift(stamp)
        return [tracklet.predict_box(stamp, camera_shift) for tracklet in tracklets]

    def add_distractors(self, tracks: Collection[Track], assignment: Assignment, newest: Observation) -> None:
        """Give each of `tracks` the nearest other objects of `assignment`, at their positions in `newest`."""
        predicted_boxes = self.predict_boxes(assignment.tracklets, newest.stamp)
        rows = stack_boxes(predicted_boxes)
        centers = rows[:, :2] + rows[:, 2:] / 2
        for track in tracks:
            estimate = track.estimate
            is_elsewhere = compute_iou(rows, tuple(estimate.box)) < ASSOCIATION_IOU_THRESHOLD
            box_index = assignment.box_indices.get(track)
            indices = [index for index in np.flatnonzero(is_elsewhere).tolist() if index != box_index]
            distinct_tracklets = track.association.distinct_tracklets
            is_confident = estimate.confidence >= _MIN_DISTINCT_CONFIDENCE and track.association.is_continuous
            if box_index is not None or is_confident:
                distinct_tracklets.update(assignment.tracklets[index] for index in indices)
            indices = [index for index in indices if assignment.tracklets[index] in distinct_tracklets]
            indices.sort(key=np.linalg.norm(centers - estimate.box.centre, axis=1).tolist().__getitem__)
            for index in indices[:_MAX_DISTRACTOR_COUNT]:
                track.tracker.add_distractor(newest, predicted_boxes[index])

    def _get_camera_shift(self, stamp: float) -> list[float]:
        shifts = (shift for shift_stamp, shift in reversed(self._camera_shifts) if shift_stamp <= stamp)
        return list(next(shifts, self._camera_shifts[0][1]).tolist())

    def _remove_expired_tracklets(self, tracks: Sequence[Track], stamp: float) -> None:
        def is_active(tracklet: Tracklet) -> bool:
            return stamp - tracklet.stamp < _TRACKLET_TIMEOUT

        self._unassigned_tracklets = list(filter(is_active, self._unassigned_tracklets))
        for track in tracks:
            state = track.association
            state.tracklet = state.tracklet if state.tracklet and is_active(state.tracklet) else None
            state.distinct_tracklets = set(filter(is_active, state.distinct_tracklets))
            state.comparisons = {key: value for key, value in state.comparisons.items() if is_active(key)}

    def _assign_by_motion(self, costs: _DetectionCosts) -> Assignment:
        """Assign the boxes to the rows of one matrix: first the tracks, then the unassigned tracklets."""
        tracks = costs.tracks
        stamp = costs.stamp
        camera_shift = self._get_camera_shift(stamp)
        tracklets = [*(track.association.tracklet for track in tracks), *self._unassigned_tracklets]
        predictions = {
            row: tracklet.predict_detection(stamp, camera_shift) for row, tracklet in enumerate(tracklets) if tracklet
        }
        tracklet_scores = np.full((len(tracklets), len(costs.boxes)), -np.inf)
        tracklet_scores[list(predictions)] = compute_match_scores(list(predictions.values()), costs.boxes)
        scores = tracklet_scores.copy()
        for row, track in enumerate(tracks):
            scores[row] = np.logaddexp(scores[row], costs.score_tracked_box(track))
        is_plausible = scores > 0
        for row, index in np.argwhere(is_plausible[: len(tracks)]).tolist():
            track = tracks[row]
            is_ambiguous = is_plausible[row].sum() > 1 or is_plausible[:, index].sum() > 1
            if is_ambiguous or not costs.is_tracked_at(track, index):
                is_close = tracklet_scores[row, index] > _MIN_CONTINUATION_SCORE
                scores[row, index] += costs.score_appearance(
                    track, index, is_close and has_recent_detection(track, stamp)
                )

        assignment = Assignment()
        rows = {index: row for row, index in _solve_assignment(scores)}
        for index, box in enumerate(costs.boxes):
            tracklet = tracklets[rows[index]] if index in rows and tracklet_scores[rows[index], index] > 0 else None
            if tracklet:
                tracklet.apply_detection(box, stamp, camera_shift)
            else:
                tracklet = Tracklet(box, stamp, camera_shift)
                self._unassigned_tracklets.append(tracklet)
            assignment.tracklets.append(tracklet)
            if index in rows and rows[index] < len(tracks):
                assignment.box_indices[tracks[rows[index]]] = index
                self.attach_tracklet(tracks[rows[index]], tracklet)
        return assignment

    def _drop_mismatched_tracklets(self, costs: _DetectionCosts, assignment: Assignment) -> None:
        """Detach a tracklet whose boxes keep differing from its target: it may have switched to a crossing object."""
        for track, index in list(assignment.box_indices.items()):
            tracklet = assignment.tracklets[index]
            is_match = (
                costs.is_tracked_at(track, index)
                or costs.compute_similarity(track, costs.boxes[index]) > _MISMATCH_SIMILARITY
            )
            tracklet.mismatch_count = 0 if is_match else tracklet.mismatch_count + 1
            if tracklet.mismatch_count > _MAX_MISMATCH_COUNT:
                del assignment.box_indices[track]
                self._unassigned_tracklets.append(tracklet)
                track.association.tracklet = None
                track.association.is_continuous = False

    def _assign_by_appearance(self, costs: _DetectionCosts, assignment: Assignment) -> None:
        owners = {index: track for track, index in assignment.box_indices.items()}
        tracks = [
            track
            for track in costs.tracks
            if track not in assignment.box_indices and not has_recent_detection(track, costs.stamp)
        ]
        pairs = (
            (row, index)
            for row, track in enumerate(tracks)
            for index in _find_boxes_to_compare(costs, track, assignment.tracklets, owners)
        )
        scores = np.zeros((len(tracks), len(costs.boxes)))
        for row, index in itertools.islice(pairs, _MAX_COMPARISON_COUNT):
            scores[row, index] = _compare_appearance(costs, tracks[row], index, assignment.tracklets[index])
        for row, index in _solve_assignment(scores):
            track = tracks[row]
            tracklet = assignment.tracklets[index]
            assignment.box_indices[track] = index
            track.association.distinct_tracklets.discard(tracklet)
            track.association.comparisons[tracklet] = AppearanceComparison(costs.stamp)
            if index in owners:
                assignment.duplicates[track] = owners[index]
            else:
                self.attach_tracklet(track, tracklet)


def has_recent_detection(track: Track, stamp: float) -> bool:
    """Return whether the tracklet of `track` had a detection within `_MAX_DETECTION_GAP` before `stamp` (s)."""
    tracklet = track.association.tracklet
    return tracklet is not None and stamp - tracklet.stamp < _MAX_DETECTION_GAP


def _find_boxes_to_compare(
    costs: _DetectionCosts, track: Track, tracklets: list[Tracklet], owners: dict[int, Track]
) -> Iterator[int]:
    """Yield the index of each box that may show `track` and is due for a comparison, the longest waiting first."""
    state = track.association
    is_trusted = track.is_seen and track.estimate.confidence >= _MIN_TRUSTED_CONFIDENCE and state.is_continuous
    stamps = [state.comparisons.get(tracklet, _NO_COMPARISON).stamp for tracklet in tracklets]
    for index in sorted(range(len(stamps)), key=stamps.__getitem__):
        if not costs.is_tracked_at(track, index) and (is_trusted or tracklets[index] in state.distinct_tracklets):
            continue
        if index in owners and (track.is_seen or track.is_distinct_from(owners[index])):
            continue
        if costs.stamp - stamps[index] >= _COMPARISON_INTERVAL:
            yield index


def _compare_appearance(costs: _DetectionCosts, track: Track, index: int, tracklet: Tracklet) -> float:
    """Accumulate evidence that the box `index` of `tracklet` shows `track`. Return a score, positive for a match."""
    state = track.association
    redetector = track.tracker.redetector
    box = costs.boxes[index]
    padded_box = track.tracker.add_padding(box)
    previous_evidence = state.comparisons.get(tracklet, _NO_COMPARISON).evidence
    evidence = redetector.add_evidence(previous_evidence, padded_box, costs.compute_log_odds(track, box))
    required_evidence = redetector.compute_required_evidence(padded_box)
    state.comparisons[tracklet] = AppearanceComparison(costs.stamp, evidence if required_evidence < math.inf else 0.0)
    if not (costs.is_tracked_at(track, index) or evidence > required_evidence):
        return 0.0
    required_similarity = _MIN_FAR_SIMILARITY
    if tracklet not in state.distinct_tracklets:
        required_similarity = costs.compute_required_similarity(track, index, _MIN_FAR_SIMILARITY)
    return costs.compute_similarity(track, box) - required_similarity


def _solve_assignment(scores: Float64Array) -> list[tuple[int, int]]:
    """Return the pairs of row and column, each used once, whose positive `scores` have the largest sum."""
    rows, columns = linear_sum_assignment(scores.clip(0), maximize=True)
    return [(int(row), int(column)) for row, column in zip(rows, columns, strict=True) if scores[row, column] > 0]
