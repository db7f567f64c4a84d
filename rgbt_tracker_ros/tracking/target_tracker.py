"""One target, from frame to frame: predict, locate, verify, re-detect, update. See docs/trackers.md."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ..core.estimate import Estimate, Status
from ..core.geometry import Box
from ..core.observation import MAX_IMAGE_AGE, Observation
from .appearance.views import get_camera_weights, has_structure
from .box_filter import VELOCITY_NOISE, BoxFilter
from .box_refiner import BoxRefiner
from .candidates import SAME_OBJECT_IOU, Candidate, run_network, select_best_candidate
from .confidence import TYPICAL_VISIBILITY, to_probability
from .detector_feedback import DetectorFeedback
from .distractor_finder import DistractorFinder
from .distractors import DistractorTracks
from .models.base import Peak, Prior
from .redetection import STRONG_LOG_ODDS, Redetector
from .scoring import CandidateScorer
from .settings import TrackingSettings
from .status import get_next_status
from .target_appearance import TargetAppearance
from .track_quality import CLEAR_LOG_ODDS, TrackQuality

FOLLOW_LOG_ODDS = -0.8
"""The log odds at which a candidate that continues the track is followed."""
REPORT_LOG_ODDS = 0.45
RESUME_LOG_ODDS = 0.8
"""The mean log odds at which a track that is followed stays `TRACKING`, and at which it becomes that again."""
MIN_ESTIMATE_LOG_ODDS = -1.8
"""The log odds at which a rejected candidate is a better guess of the box than the prediction."""
MIN_NETWORK_LOG_ODDS = -2.0
"""The log odds below which a candidate is not worth the network's time."""
MIN_RIVAL_SCORE = 0.6
"""On a steady track, the fraction of the best peak's score that the second needs to be a candidate."""
NETWORK_INTERVAL = 0.09
"""Seconds between the network's passes on a steady track."""
MIN_LEARNING_VISIBILITY = 0.5
"""The network's estimate of the visibility below which the appearance is not learnt."""
MAX_CONTINUATION_DISTANCE = 0.7
MAX_CONTINUATION_RESIZE = 1.2
"""The sizes from the prediction, and the resize fraction, beyond which a candidate does not continue the track."""
MAX_LAGGING_IOU = 0.65
"""Below this IoU with the network's box, a doubtful candidate is measured again there: the model may lag."""
MAX_FRAME_INTERVAL = 2.0
"""Seconds between two frames beyond which a track does not count as unbroken."""
MAX_PREDICTION_AGE = 1.0
"""Seconds unseen after which the prediction is no better than any other position."""
PRIOR_STD = 0.3
"""Of the model's prior on a steady track, in sizes."""
UNVERIFIED_VELOCITY_NOISE = 3.3
"""A box that never coasts needs no steady velocity, so it turns quickly."""
MIN_BOX_SIDE = 10.0
"""A box with a shorter side is followed with as much of its surroundings as makes it this many pixels."""
MAX_BOX_SIDE = 4.0
"""As a multiple of the image's."""


def update_trackers(trackers: Sequence[TargetTracker], observation: Observation) -> None:
    """Follow all `trackers` into `observation`. Their candidates pass through the network together."""
    for tracker in trackers:
        tracker.predict_box(observation)
        tracker.locate_candidates(observation)
    run_network([candidate for tracker in trackers for candidate in tracker.candidates])
    for tracker in trackers:
        tracker.complete_frame(observation)


class TargetTracker:
    """Follows one target. Boxes are in pixels of the reference camera, and stamps are in seconds."""

    def __init__(self, settings: TrackingSettings, observation: Observation, box: Box) -> None:
        """Start on `box`. Raises `ValueError` if no image of `observation` covers it."""
        self.settings = settings
        """They may be changed between frames, except for the model and `shell.network`."""
        self.last_seen = observation.stamp
        """The stamp at which the target was last `TRACKING`."""
        self.candidates: list[Candidate] = []
        """All that were scored on the last frame."""
        self.detector = DetectorFeedback()
        self.padding = np.maximum(1, MIN_BOX_SIDE / box.size)
        """The factors from the target's width and height to those of the box that is followed."""
        box = self.add_padding(box)
        self.quality = TrackQuality(observation.stamp, box.size)
        self._motion = motion = BoxFilter(observation.stamp, box)
        self._appearance = appearance = TargetAppearance(settings, observation, motion)
        self._samplers = appearance.views.create_samplers(observation, box)
        self._refiner = BoxRefiner(motion)
        self._distractors = DistractorTracks(observation.stamp)
        self._distractor_finder = DistractorFinder(self._distractors, appearance)
        self._scorer = CandidateScorer(motion, self.quality, appearance, self._distractors, observation.bounds)
        self.redetector = Redetector(motion, self.quality, appearance, self._scorer, self._distractor_finder)
        self._peaks: list[Peak] = []
        self._assessment_stamp = -math.inf
        first = appearance.measure_box(self._samplers, box, observation.bounds)
        self._refiner.apply_size_filter(appearance.select_clear_samplers(first), first, 0.0)
        self.estimate = self._create_estimate(box, Status.TRACKING, 1.0)

    def predict_box(self, observation: Observation) -> None:
        """Advance the target, the distractors and any tentative candidate to `observation`."""
        shell = self._appearance.shell = self.settings.shell
        motion = self._motion
        self.quality.is_matched &= observation.stamp - motion.stamp <= MAX_FRAME_INTERVAL
        motion.velocity_noise = VELOCITY_NOISE if shell.verify else UNVERIFIED_VELOCITY_NOISE
        motion.predict_box(observation.stamp, observation.shift)
        if observation.bounds:
            motion.confine_box(observation.bounds)
        self.redetector.advance_frame(observation)
        self._distractors.predict_positions(observation.stamp, observation.shift)
        self._appearance.views.weigh_by_quality = shell.camera_weights
        self._samplers = self._appearance.views.start_frame(observation, motion, self.quality.is_matched)

    def locate_candidates(self, observation: Observation) -> None:
        """Let the model find `candidates` near the prediction. Those that the network should assess get a query."""
        shell = self.settings.shell
        motion = self._motion
        absence = 0.0 if self.quality.is_matched else motion.unmeasured_time
        self.candidates = []
        self._peaks = []
        if absence > MAX_PREDICTION_AGE and shell.verify and shell.search:
            return
        spread = (PRIOR_STD * (1 + 2 * min(absence, 1)) + motion.mean_innovation) * motion.extent
        prior = Prior(motion.centre - self._refiner.offset * motion.size, motion.size, spread)
        self._peaks = self._appearance.locate_peaks(self._samplers, prior)
        for peak in self._peaks[: 2 if shell.verify else 1]:
            if self.candidates and self.quality.is_steady and peak.score < MIN_RIVAL_SCORE * self._peaks[0].score:
                break
            box = Box.from_center(peak.centre + self._refiner.offset * peak.size, peak.size)
            if self._add_candidate(observation, peak, box).log_odds > CLEAR_LOG_ODDS and self.quality.is_clear:
                break
        if best := select_best_candidate(self.candidates):
            is_routine = best.log_odds > STRONG_LOG_ODDS and best.continues_track and self.quality.is_steady
            # The model cannot locate a truncated box precisely along the axis on which it leaves the image.
            if not is_routine or best.truncation or motion.stamp - self._assessment_stamp > NETWORK_INTERVAL:
                for candidate in self.candidates:
                    if candidate.log_odds > max(best.log_odds - 2, MIN_NETWORK_LOG_ODDS):
                        candidate.query = self._appearance.create_query(motion.stamp, candidate)

    def complete_frame(self, observation: Observation) -> None:
        """Verify the assessed `candidates`, re-detect the target if none is clearly it, and update `estimate`."""
        if not self.candidates and self._hand_over_to_new_cameras():
            return
        best = self._verify_candidates(observation)
        if self.settings.shell.verify:
            best = self._redetect_target(observation, best)
        self.quality.is_matched = best is not None
        if best and not best.continues_track:
            self._distractors.remove_distractors_at(best.box)
        box = self._update_target(best, observation.bounds) if best else None
        if self.settings.shell.look_alikes:
            boxes = [Box.from_center(peak.centre, self._motion.size) for peak in self._peaks]
            if best and self.quality.is_steady and best.log_odds > STRONG_LOG_ODDS:
                self._distractor_finder.find_distractors(observation, boxes, self._motion.box, best.samplers)
            else:
                self._distractor_finder.follow_distractors(boxes, best.box if best else None)
        else:
            self._distractors.clear()
        self._update_estimate(box)

    def compute_resemblance(self, observation: Observation, box: Box) -> float:
        """Return the log odds that a `box` of any size, in a recent `observation`, shows the target."""
        box = self.add_padding(box)
        appearance = self._appearance
        candidate = appearance.measure_box(appearance.views.create_samplers(observation, box), box, observation.bounds)
        candidate.query = appearance.create_query(observation.stamp, candidate)
        run_network([candidate])
        self._scorer.score_candidate(candidate, observation.bounds, is_expected=True)
        return candidate.log_odds

    def apply_detection(self, box: Box, stamp: float) -> None:
        """Use a detector's `box` of the target, at a recent `stamp`, as a measurement. It ends a search."""
        motion = self._motion
        continues_track = self.quality.is_matched and box.compute_iou(self.get_box_at(stamp)) > SAME_OBJECT_IOU
        box = Box.from_center(box.centre + motion.centre - motion.get_centre_at(stamp), box.size * self.padding)
        if continues_track:
            self._refiner.apply_detection(box)
        else:
            self._refiner.restart_at(box)
            self.redetector.clear()
            self.detector = DetectorFeedback()
        self.detector.clear_misses()
        self.quality.record_detection(motion.stamp, motion.size)
        self._distractors.remove_distractors_at(motion.box)
        confidence = max(self.estimate.confidence, to_probability(REPORT_LOG_ODDS))
        estimate = self._create_estimate(motion.box, Status.TRACKING, confidence)
        self.estimate = dataclasses.replace(estimate, velocity=self.estimate.velocity)

    def add_distractor(self, observation: Observation, box: Box) -> None:
        """Record that `box`, in a recent `observation`, is not the target."""
        self._distractor_finder.add_distractors(observation, [self.add_padding(box)])

    def remap_pixels(self, scale: tuple[float, float], shift: tuple[float, float]) -> None:
        """Change to other pixels: new = old × `scale` + `shift`."""
        self._motion.remap_pixels(np.array(scale), np.array(shift))
        self._distractors.remap_pixels(np.array(scale), np.array(shift))
        self._appearance.views.parallax = self._appearance.views.parallax * scale
        self.quality.steady_size = self.quality.steady_size * scale
        self._refiner.first_aspect *= scale[0] / scale[1]
        self.redetector.clear()
        self.estimate = self._create_estimate(self._motion.box, self.estimate.status, self.estimate.confidence)

    def add_padding(self, box: Box) -> Box:
        """Return a `box` of the target with its `padding`, as the tracker's parts take it."""
        return Box.from_center(box.centre, box.size * self.padding)

    def get_box_at(self, stamp: float) -> Box:
        """Return the target's box at a recent `stamp`."""
        return Box.from_center(self._motion.get_centre_at(stamp), self._motion.size / self.padding)

    def _add_candidate(self, observation: Observation, peak: Peak, box: Box) -> Candidate:
        candidate = self._appearance.measure_candidate(self._samplers, peak, box, observation.bounds)
        is_plausible = (
            self._motion.compute_distance(box) < MAX_CONTINUATION_DISTANCE
            and self.quality.compute_resize_fraction(self._motion.stamp, box) < MAX_CONTINUATION_RESIZE
        )
        candidate.continues_track = self.quality.is_matched and (is_plausible or not self.settings.shell.verify)
        self._scorer.score_candidate(candidate, observation.bounds)
        self.candidates.append(candidate)
        return candidate

    def _verify_candidates(self, observation: Observation) -> Candidate | None:
        """Score the candidates with the network's outputs, and return the best."""
        for candidate in self.candidates:
            if candidate.assessment:
                self._scorer.score_candidate(candidate, observation.bounds)
        best = select_best_candidate(self.candidates)
        if not (best and best.assessment and best.log_odds < CLEAR_LOG_ODDS and self.settings.shell.verify):
            return best
        if best.assessment.box.compute_iou(best.box) < MAX_LAGGING_IOU:
            moved = self._add_candidate(observation, best.peak, best.refined_box)
            moved.query = self._appearance.create_query(self._motion.stamp, moved)
            run_network([moved])
            self._scorer.score_candidate(moved, observation.bounds)
        return select_best_candidate(self.candidates)

    def _redetect_target(self, observation: Observation, nearest: Candidate | None) -> Candidate | None:
        """Return the candidate to follow: the `nearest` if it continues the track, or one that has proved itself."""
        redetector = self.redetector
        incumbent = nearest if nearest and nearest.continues_track and nearest.log_odds >= FOLLOW_LOG_ODDS else None
        if incumbent and incumbent.log_odds > CLEAR_LOG_ODDS and self.quality.is_clear:
            redetector.clear()
            return incumbent
        if self.quality.is_matched and not incumbent:
            redetector.clear()
        rivals = (
            each for each in self.candidates if not incumbent or each.box.compute_iou(incumbent.box) < SAME_OBJECT_IOU
        )
        if (rival := select_best_candidate(rivals)) and redetector.accumulate_evidence(observation, rival, incumbent):
            redetector.clear()
            return rival
        examined = [candidate.box for candidate in self.candidates]
        if self.settings.shell.search and (distant := redetector.search_image(observation, examined, incumbent)):
            self.candidates.append(distant)
            if redetector.accumulate_evidence(observation, distant, incumbent):
                redetector.clear()
                self._peaks = []
                return distant
        return incumbent

    def _hand_over_to_new_cameras(self) -> bool:
        """If only cameras that are new have an image, and show something where the target just was, learn it there."""
        motion = self._motion
        if self.estimate.status is not Status.TRACKING or motion.stamp - self.last_seen >= MAX_IMAGE_AGE:
            return False
        if any(each.camera in self._appearance.templates for each in self._samplers):
            return False
        if not any(has_structure(each, motion.box) for each in self._samplers):
            return False
        self._appearance.start_new_cameras(motion.stamp, self._samplers, motion.box)
        confidence = min(self.estimate.confidence, to_probability(REPORT_LOG_ODDS))
        self.estimate = self._create_estimate(motion.box, Status.TRACKING, confidence)
        return True

    def _update_target(self, candidate: Candidate, bounds: Box | None) -> Box:
        """Correct the filter by `candidate`, and learn as far as it can be trusted. Returns the target's box."""
        shell = self.settings.shell
        motion = self._motion
        step = motion.unmeasured_time
        predicted_extent = motion.extent
        self.quality.record_match(candidate.features, candidate.log_odds, step, candidate.continues_track)
        trust = to_probability(candidate.log_odds) if shell.verify else 1.0
        self._refiner.apply_peak(candidate, trust, is_exact=not shell.verify)
        is_visible = candidate.features.visibility + TYPICAL_VISIBILITY > MIN_LEARNING_VISIBILITY or not shell.verify
        if is_visible and shell.size:
            self._refiner.apply_size_filter(self._appearance.select_clear_samplers(candidate), candidate, step)
        centre = candidate.box.centre
        if candidate.assessment:
            self._assessment_stamp = motion.stamp
            centre = self._refiner.apply_assessment(candidate, candidate.assessment, trust, shell.size)
        if is_visible and shell.size:
            growth_trust = candidate.match.similarity**2 * candidate.continues_track
            motion.record_growth(motion.extent / predicted_extent, step, growth_trust)
        max_size = MAX_BOX_SIDE * bounds.size if bounds else math.inf
        motion.size = np.minimum(np.maximum(motion.size, 0.6 * MIN_BOX_SIDE), max_size)
        self.quality.record_size(motion.stamp, motion.size, motion.growth, bounds)
        if is_visible:
            certainty = (1 - self.quality.doubt) ** 4 if shell.verify else 1.0
            self._appearance.learn_target(
                motion.stamp, candidate, Box.from_center(centre, motion.size), step, certainty
            )
        return self._refiner.get_published_box(centre, candidate.match.first_similarity)

    def _update_estimate(self, followed: Box | None) -> None:
        motion = self._motion
        box = followed or motion.box
        log_odds = -math.inf
        if followed:
            log_odds = self.quality.mean_log_odds - self.detector.compute_miss_penalty(motion.stamp)
        elif tentative := self.redetector.tentative:
            log_odds = min(tentative.log_odds, REPORT_LOG_ODDS)
            if tentative.log_odds > MIN_ESTIMATE_LOG_ODDS or motion.unmeasured_time > MAX_PREDICTION_AGE:
                box = tentative.motion.box
        threshold = REPORT_LOG_ODDS if self.estimate.status is Status.TRACKING else RESUME_LOG_ODDS
        is_seen = followed is not None and (log_odds >= threshold or not self.settings.shell.verify)
        unseen_time = motion.stamp - self.last_seen
        status = get_next_status(self.estimate.status, is_seen, unseen_time, self.settings.coast_timeout)
        self.estimate = self._create_estimate(box, status, to_probability(log_odds))

    def _create_estimate(self, padded: Box, status: Status, confidence: float) -> Estimate:
        motion = self._motion
        if status is Status.TRACKING:
            self.last_seen = motion.stamp
        x, y = motion.velocity.tolist()
        box = self.detector.apply_offset(Box.from_center(padded.centre, padded.size / self.padding), motion.stamp)
        return Estimate(box, status, confidence, (x, y), get_camera_weights(self._samplers))
