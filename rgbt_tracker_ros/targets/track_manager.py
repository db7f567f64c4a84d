"""The set of tracks in the image: how they start, are corrected, merge and end."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..cameras.health.checked_frame import CheckedFrame
from ..core.errors import InputError
from ..core.estimate import Status
from ..core.frame import CAMERAS
from ..core.geometry import Box, compute_fraction_inside, compute_iou
from ..core.observation import Observation
from ..tracking.preprocessing import FramePreprocessor
from ..tracking.target_tracker import TargetTracker, update_trackers
from ..tracking.tracker import start_target_tracker
from .acquisition.acquirer import Acquirer
from .acquisition.click import detect_box_at_point
from .association import ASSOCIATION_IOU_THRESHOLD, Assignment, Associator, has_recent_detection
from .correction import correct_tracker
from .duplicates import DuplicateDetector
from .ignored_regions import IgnoredRegions, is_ignored
from .primary import PrimarySelector
from .settings import TargetSettings
from .track import AssociationState, Track
from .tracklet import stack_boxes

_log = logging.getLogger(__name__)

_MERGE_DELAY = 0.5
"""Seconds on one object after which two tracks are merged, unless they are known to be distinct objects."""
_DISTINCT_MERGE_DELAY = 3.0
"""The same for two that are. Until then, the weaker track only gets the object as a distractor."""


@dataclass
class DetectionResult:
    """The result of one image's detections."""

    started: dict[int, Box] = field(default_factory=dict)
    corrected: dict[int, Box] = field(default_factory=dict)
    """The box that each target got, by id."""
    rejection_reasons: list[str] = field(default_factory=list)
    """The reason for each box that could not be used."""


class TrackManager:
    """Owns the tracks. Where a method takes `frames`, its boxes are in the first, and the last is the newest."""

    def __init__(self, settings: TargetSettings) -> None:
        self.tracks: dict[int, Track] = {}
        """By id, in the order in which they were started."""
        self.primary = PrimarySelector()
        self._settings = settings
        self._last_id = 0
        self._preprocessor = FramePreprocessor()
        self._associator = Associator()
        self._duplicate_detector = DuplicateDetector()
        self._acquirer = Acquirer(settings.acquire)

    @property
    def needs_images(self) -> bool:
        """Whether `track_frame` would read any pixel."""
        return bool(self.tracks) or self._settings.acquire.mode != "none"

    def get_track(self, id: int) -> Track:
        """Return the track `id`. Raises `InputError` if it is not running."""
        if id not in self.tracks:
            raise InputError(f"there is no target {id}; running: {', '.join(map(str, self.tracks)) or 'none'}")
        return self.tracks[id]

    def track_frame(self, frame: CheckedFrame, *, acquire: bool = True) -> list[Track]:
        """Track every target in `frame`, apply `acquire.mode` if `acquire`, and return the remaining tracks."""
        if not self.needs_images:
            return []
        settings = self._settings
        observation = self._preprocessor.preprocess_frame(frame, settings.shell.camera_motion)
        update_trackers([track.tracker for track in self.tracks.values()], observation)
        for track in list(self.tracks.values()):
            if track.needs_new_tracker and track.is_seen:
                # The box may lie just outside the only mapped image. The restart then waits for a later frame.
                with contextlib.suppress(InputError):
                    track.tracker = TargetTracker(settings, observation, track.estimate.box)
                    track.needs_new_tracker = False
            _log_status_change(track)
            self._expire_if_unseen(track, frame.stamp)
        self._associator.record_frame(self.tracks.values(), observation)
        self._merge_duplicates(observation)
        if acquire and settings.acquire.mode != "none":
            self._acquire_targets(observation)
        return list(self.tracks.values())

    def start_track(self, frames: Sequence[CheckedFrame], box: Box, id: int | None = None) -> Track:
        """Start the track `id`, or else the one that `box` overlaps, or else a new one, on an operator's `box`.

        That track becomes the primary, unless `id` names a running one.
        """
        box.validate()
        is_running = id in self.tracks
        if id is None:
            ious = {id: box.compute_iou(tracked) for id, tracked in self._get_boxes_at(frames[0].stamp).items()}
            id = max((id for id in ious if ious[id] > ASSOCIATION_IOU_THRESHOLD), key=ious.__getitem__, default=None)
        track = self._start_track(frames, box, id)
        if not is_running:
            self.primary.set_primary(track.id)
        return track

    def process_detections(self, frames: Sequence[CheckedFrame], boxes: Sequence[Box]) -> DetectionResult:
        """Correct a track, or else start one, with each of a detector's `boxes`, which are sorted best first."""
        detection_result = DetectionResult()
        observation = preprocess_single_frame(frames[0])
        ignored_regions = self._ignored_regions
        boxes = [box for box in boxes if not is_ignored(box, observation, ignored_regions)]
        if not boxes:
            return detection_result
        newest = preprocess_single_frame(frames[-1])
        tracks = sorted(self.tracks.values(), key=lambda track: track.id != self.primary.id)
        assignment = self._associator.assign_boxes(tracks, observation, boxes)
        for track, index in assignment.box_indices.items():
            (predicted_box,) = self._associator.predict_boxes([assignment.tracklets[index]], newest.stamp)
            if correct_tracker(track.tracker, boxes[index], observation, newest, predicted_box):
                _log_status_change(track)
                detection_result.corrected[track.id] = boxes[index]
        for track, duplicate in assignment.duplicates.items():
            tracklet = assignment.tracklets[assignment.box_indices[track]]
            self._associator.attach_tracklet(self._merge_tracks(track, duplicate), tracklet)
        self._start_unassigned_boxes(frames, boxes, assignment, detection_result)
        self._associator.add_distractors(self.tracks.values(), assignment, newest)
        return detection_result

    def find_id_at(self, point: tuple[float, float], stamp: float) -> int | None:
        """Return the id of the smallest track, not counting lost ones, whose box contained `point` at `stamp` (s)."""
        pixel = Box.from_center(point, (1, 1))
        boxes = {id: box for id, box in self._get_boxes_at(stamp).items() if compute_fraction_inside(pixel, box) > 0}
        return min(boxes, key=lambda id: boxes[id].width * boxes[id].height, default=None)

    def find_object_at(self, frame: CheckedFrame, point: tuple[float, float]) -> Box:
        """Return the box of the object at `point` in `frame`. Raises `InputError` if it is absent or ignored."""
        observation = preprocess_single_frame(frame)
        box = Box.from_center(point, (1, 1))
        if not is_ignored(box, observation, self._ignored_regions):
            box = detect_box_at_point(observation, point)
        if is_ignored(box, observation, self._ignored_regions):
            raise InputError(f"the click at x={point[0]:g}, y={point[1]:g} is within rgb.ignore or thermal.ignore")
        return box

    def stop_tracks(self, id: int | None = None) -> None:
        """Stop the track `id`, or all tracks. Raises `InputError` for an unknown `id`."""
        for stopped_id in list(self.tracks) if id is None else [self.get_track(id).id]:
            del self.tracks[stopped_id]
            _log.info("Stopped target %d", stopped_id)
        if id in (None, self.primary.id):
            self.primary.clear_primary(has_expired=False)

    def reset(self) -> None:
        """Stop all tracks, and count ids from 1 again."""
        self.stop_tracks()
        self._last_id = 0
        self._duplicate_detector = DuplicateDetector()
        self._reset_image_state()

    def apply_settings(self, settings: TargetSettings) -> None:
        """Apply `settings`. With another `tracker` or `shell.network`, each tracker restarts when it is next seen."""
        old = self._settings
        self._settings = settings
        self._acquirer.settings = settings.acquire
        for track in self.tracks.values():
            track.tracker.settings = settings
            track.needs_new_tracker |= (settings.tracker, settings.shell.network) != (old.tracker, old.shell.network)

    def remap_pixels(self, scale: tuple[float, float], shift: tuple[float, float]) -> None:
        """Move the tracks into a resized or cropped reference image: new = old × `scale` + `shift`."""
        self._reset_image_state()
        for track in self.tracks.values():
            track.tracker.remap_pixels(scale, shift)
            track.association = AssociationState()

    @property
    def _ignored_regions(self) -> IgnoredRegions:
        return {camera: getattr(self._settings, camera).ignored_boxes for camera in CAMERAS}

    def _reset_image_state(self) -> None:
        self._preprocessor = FramePreprocessor()
        self._associator = Associator()
        self._acquirer.clear()

    def _get_boxes_at(self, stamp: float) -> dict[int, Box]:
        """Return each track's box at `stamp`, by id. Lost tracks are omitted, as their boxes are only predictions."""
        return {id: track.tracker.get_box_at(stamp) for id, track in self.tracks.items() if not track.is_lost}

    def _start_track(self, frames: Sequence[CheckedFrame], box: Box, id: int | None) -> Track:
        """Start a tracker on `box`, and run it up to the newest of `frames`. Without an `id`, it gets the next."""
        if id not in self.tracks and len(self.tracks) >= self._settings.max_targets:
            raise InputError(f"{len(self.tracks)} targets are running, which is the limit (max_targets); stop one")
        preprocessor, tracker = start_target_tracker(self._settings, frames[0], box)
        for frame in frames[1:]:
            update_trackers([tracker], preprocessor.preprocess_frame(frame, self._settings.shell.camera_motion))
        if not self.tracks:
            self._preprocessor = preprocessor
        return self._add_track(tracker, box, id)

    def _add_track(self, tracker: TargetTracker, box: Box, id: int | None) -> Track:
        if id is None:
            id = self._last_id = next(id for id in itertools.count(self._last_id + 1) if id not in self.tracks)
        if previous := self.tracks.get(id):
            track = Track(id, tracker, previous.localization, previous.is_lost)
        else:
            track = Track(id, tracker)
            _log.info("Started target %d at x=%g, y=%g, width=%g, height=%g", id, *(round(side, 1) for side in box))
        self.tracks[id] = track
        _log_status_change(track)
        return track

    def _start_unassigned_boxes(
        self,
        frames: Sequence[CheckedFrame],
        boxes: list[Box],
        assignment: Assignment,
        detection_result: DetectionResult,
    ) -> None:
        """Start a track on each box that is not assigned and overlaps no track.

        Updates `assignment` and `detection_result`.
        """
        stamp = frames[0].stamp
        rows = stack_boxes(boxes)
        is_covered = np.zeros(len(boxes), bool)
        is_covered[list(assignment.box_indices.values())] = True
        for tracked_box in self._get_boxes_at(stamp).values():
            is_covered |= compute_iou(rows, tuple(tracked_box)) > ASSOCIATION_IOU_THRESHOLD
        for index, box in enumerate(boxes):
            if is_covered[index]:
                continue
            try:
                track = self._start_track(frames, box, None)
            except InputError as error:
                detection_result.rejection_reasons.append(str(error))
                continue
            detection_result.started[track.id] = box
            assignment.box_indices[track] = index
            self._associator.attach_tracklet(track, assignment.tracklets[index])
            if not track.is_lost:
                is_covered |= compute_iou(rows, tuple(track.tracker.get_box_at(stamp))) > ASSOCIATION_IOU_THRESHOLD

    def _acquire_targets(self, observation: Observation) -> None:
        """Start what `acquire.mode` proposes. While there are tracks, it only guides a lost primary's re-detection."""
        primary = None if self.primary.id is None else self.tracks[self.primary.id]
        if not self.tracks:
            for box in self._acquirer.propose_boxes(observation, self._ignored_regions)[: self._settings.max_targets]:
                self._add_track(TargetTracker(self._settings, observation, box), box, None)
        elif primary and primary.is_lost:
            tracked_boxes = list(self._get_boxes_at(observation.stamp).values())
            proposals = self._acquirer.propose_boxes(observation, self._ignored_regions, tracked_boxes)
            primary.tracker.redetector.suggestions.extend(map(primary.tracker.add_padding, proposals[::-1]))

    def _merge_duplicates(self, observation: Observation) -> None:
        stamp = observation.stamp
        for stronger, weaker, duration in self._duplicate_detector.find_duplicates(self.tracks.values(), stamp):
            if duration < _MERGE_DELAY or not {stronger.id, weaker.id} <= self.tracks.keys():
                continue
            if has_recent_detection(stronger, stamp) and has_recent_detection(weaker, stamp):
                continue  # The detector reports two objects.
            if not stronger.is_distinct_from(weaker):
                self._merge_tracks(stronger, weaker)
            elif duration >= _DISTINCT_MERGE_DELAY and weaker.id != self.primary.id:
                self._remove_duplicate(weaker, stronger)
            else:
                # The weaker tracker has drifted onto another object. A merge could make that object the primary.
                weaker.tracker.add_distractor(observation, stronger.estimate.box)

    def _merge_tracks(self, first: Track, second: Track) -> Track:
        """Remove one of two tracks, and return the other: the primary, or else the older."""
        pair = (track for track in self.tracks.values() if track in (first, second))
        kept, duplicate = sorted(pair, key=lambda track: track.id != self.primary.id)
        self._remove_duplicate(duplicate, kept)
        return kept

    def _remove_duplicate(self, duplicate: Track, kept: Track) -> None:
        del self.tracks[duplicate.id]
        _log.info("Merged target %d into target %d, as both are on one object", duplicate.id, kept.id)

    def _expire_if_unseen(self, track: Track, stamp: float) -> None:
        unseen_time = stamp - track.tracker.last_seen
        if unseen_time <= self._settings.coast_timeout + self._settings.lost_timeout:
            return
        del self.tracks[track.id]
        consequence = ""
        if track.id == self.primary.id:
            self.primary.clear_primary(has_expired=True)
            if not self._settings.primary.replace:
                consequence = ". There is no primary until one is started or chosen, as primary.replace is false"
        _log.info("Target %d expired, unseen for %.0f s%s", track.id, unseen_time, consequence)


def preprocess_single_frame(frame: CheckedFrame) -> Observation:
    """Return the observation of a buffered `frame`, without camera motion or any other use of earlier frames."""
    return FramePreprocessor().preprocess_frame(frame, camera_motion=False)


def _log_status_change(track: Track) -> None:
    is_lost = track.estimate.status is Status.LOST
    if is_lost != track.is_lost:
        track.is_lost = is_lost
        _log.info("Lost target %d" if is_lost else "Found target %d again", track.id)
