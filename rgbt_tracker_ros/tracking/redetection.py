"""Re-detection: the search for a target that is unseen or in doubt, and the one decision on whether it is back."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from ..core.geometry import Box
from ..core.observation import Observation
from .box_filter import BoxFilter
from .candidates import SAME_OBJECT_IOU, Candidate, run_network
from .distractor_finder import DistractorFinder
from .models.base import Prior
from .network import assess_boxes
from .scoring import CandidateScorer
from .search_planner import SearchPlanner
from .target_appearance import TargetAppearance
from .track_quality import TrackQuality

MIN_TENTATIVE_LOG_ODDS = -3.0
"""The log odds at which a rejected candidate is kept as the tentative one."""
PLAUSIBLE_LOG_ODDS = -1.2
"""The log odds at which the tentative candidate is examined on most frames."""
TENTATIVE_TIMEOUT = 1.0
"""Seconds without an examination after which the tentative candidate is dropped."""
SCREENED_COUNT = 2
MIN_SCREENING_LOGIT = 0.0
"""The number of proposals that the network screens on a frame, and the logit at which one is worth the model's time."""
SEARCH_PRIOR_STD = 0.15
"""Of the model's prior around a proposal, in sizes."""
MIN_PEAK_IOU = 0.7
"""A proposal that overlaps the model's peak less is measured itself too, since the model may be out of date."""
STRONG_LOG_ODDS = 1.0
"""The log odds above which a followed candidate is strong, and below which it is weak."""
STRONG_SEARCH_INTERVAL = 0.35
"""Seconds between searches beside a strong candidate or a plausible tentative one, which must not stop the search."""
WEAK_SEARCH_INTERVAL = 0.12
UNSEEN_SEARCH_INTERVAL = 0.06
"""Seconds between searches beside a weak candidate, and while none is followed."""
URGENT_SEARCH_DURATION = 0.25
"""Seconds after a loss during which every frame is searched, since the camera may only have slewed."""
MIN_CHALLENGE_LOG_ODDS = -0.5
"""The log odds at which a candidate challenges a doubtful track."""
CHALLENGE_GAIN = 1.5
CHALLENGE_MARGIN = 0.3
"""A challenger's evidence on a frame is the gain times its lead in the log odds of identity, less the margin."""
MAX_FREE_DEFICIT = 1.0
"""The log odds by which a challenger may trail the track, motion included, before that counts against it."""
MAX_FRAME_EVIDENCE = 1.5
"""The most log odds that one frame adds, so that no single view brings a target back from afar or after long."""
ABSENCE_UNIT = 0.5
"""The seconds in which the time away is counted."""
EVIDENCE_PER_ABSENCE = 1.0
EVIDENCE_PER_AREA = 0.25
"""The evidence that is required for each e-fold of the time away, and of the area searched."""
DISCOUNT_PER_ABSENCE = 0.4
MAX_DISCOUNTED_ABSENCE = 5.0
"""The log odds that a view loses for each e-fold of the time away, up to this many seconds. Views of one look-alike
are much the same, so without it a weak resemblance would add up to any threshold."""
RESIZE_DISCOUNT = 1.5
"""The log odds that a view loses at the largest possible change of size."""
IMPOSSIBLE_DISTRACTOR_LIFETIME = 8.0
"""Seconds for which an object that the target could not be is a distractor. The last box may have been wrong."""
POSITION_TOLERANCE = 3.0
MAX_SPEED = 20.0
"""The sizes from the prediction at which the target can be at once, and the most in each further second."""


@dataclass
class TentativeCandidate:
    """The best rejected candidate. It is examined again, since an emerging target shows more on each frame."""

    motion: BoxFilter
    log_odds: float
    evidence: float = 0.0


class Redetector:
    """Examines one more box on each frame, and follows the best rejected candidate until it has enough evidence."""

    def __init__(
        self,
        motion: BoxFilter,
        quality: TrackQuality,
        appearance: TargetAppearance,
        scorer: CandidateScorer,
        distractor_finder: DistractorFinder,
    ) -> None:
        self.tentative: TentativeCandidate | None = None
        self.suggestions: deque[Box] = deque(maxlen=2 * SCREENED_COUNT)
        """The newest boxes from outside the tracker. The search tries them in turn with its own."""
        self._used_suggestions = False
        self._motion = motion
        self._quality = quality
        self._appearance = appearance
        self._scorer = scorer
        self._distractor_finder = distractor_finder
        self._planner = SearchPlanner(appearance)
        self._frame_count = 0
        self._search_stamp = -math.inf
        self._unknown_shift_stamp = -math.inf

    def clear(self) -> None:
        """End the search."""
        self.tentative = None
        self.suggestions.clear()
        self._frame_count = 0
        self._search_stamp = -math.inf
        self._planner.restart_sweep()

    def advance_frame(self, observation: Observation) -> None:
        """Predict the tentative candidate in `observation`."""
        if observation.shift is None:
            self._unknown_shift_stamp = observation.stamp
        if self.tentative:
            self.tentative.motion.predict_box(observation.stamp, observation.shift)
            if self.tentative.motion.unmeasured_time > TENTATIVE_TIMEOUT:
                self.tentative = None

    def add_evidence(self, evidence: float, box: Box, log_odds: float) -> float:
        """Return the sum `evidence` after one more view of an object in `box`, with `log_odds`."""
        absence = min(self._motion.unmeasured_time, MAX_DISCOUNTED_ABSENCE)
        discount = DISCOUNT_PER_ABSENCE * math.log1p(absence / ABSENCE_UNIT)
        discount += RESIZE_DISCOUNT * self._quality.compute_resize_fraction(self._motion.stamp, box) ** 2
        return max(evidence + min(log_odds - discount, MAX_FRAME_EVIDENCE), 0.0)

    def compute_required_evidence(self, box: Box) -> float:
        """Return the summed log odds at which `box` is accepted as the target. It is infinite if that is impossible."""
        motion = self._motion
        elapsed = motion.stamp - self._quality.steady_stamp
        distance = motion.compute_distance(box)
        if self._quality.compute_resize_fraction(motion.stamp, box) > 1:
            return math.inf
        # A camera whose motion is unknown may have turned by any angle.
        if (
            self._unknown_shift_stamp < self._quality.steady_stamp
            and distance > POSITION_TOLERANCE + MAX_SPEED * elapsed
        ):
            return math.inf
        absence = math.log1p(motion.unmeasured_time / ABSENCE_UNIT)
        return EVIDENCE_PER_ABSENCE * absence + EVIDENCE_PER_AREA * math.log1p(distance**2)

    def search_image(
        self, observation: Observation, examined: list[Box], incumbent: Candidate | None
    ) -> Candidate | None:
        """Return a candidate elsewhere than the boxes `examined` on this frame, and than the `incumbent`."""
        self._frame_count += 1
        box = self._choose_box(observation, examined, incumbent)
        if box is None:
            return None
        appearance = self._appearance
        samplers = appearance.views.create_samplers(observation, box)
        prior = Prior(box.centre, box.size, SEARCH_PRIOR_STD * math.sqrt(box.width * box.height))
        peak = next(iter(appearance.locate_peaks(samplers, prior)), None)
        if peak is None:
            return None
        candidate = appearance.measure_candidate(
            samplers, peak, Box.from_center(peak.centre, peak.size), observation.bounds
        )
        if candidate.box.compute_iou(box) < MIN_PEAK_IOU:
            proposed = appearance.measure_candidate(samplers, peak, box, observation.bounds)
            candidate = max(candidate, proposed, key=lambda each: each.match.similarity)
        if incumbent and candidate.box.compute_iou(incumbent.box) > SAME_OBJECT_IOU:
            if self.tentative and box == self.tentative.motion.box:
                self.tentative = None
            return None
        candidate.query = appearance.create_query(observation.stamp, candidate)
        run_network([candidate])
        self._scorer.score_candidate(candidate, observation.bounds)
        return candidate

    def accumulate_evidence(self, observation: Observation, candidate: Candidate, incumbent: Candidate | None) -> bool:
        """Let `candidate` continue or replace the tentative one. Returns whether it has now proved to be the target.

        While an `incumbent` is followed in doubt, only what the candidate has over that one counts.
        """
        box = candidate.refined_box
        # A challenger needs more than one frame, however near it is.
        required_evidence = max(self.compute_required_evidence(box), MAX_FRAME_EVIDENCE if incumbent else 0.0)
        tentative = self.tentative
        if required_evidence == math.inf and candidate.log_odds > PLAUSIBLE_LOG_ODDS and not incumbent:
            # Otherwise it would only have to wait until the target could be there.
            self._distractor_finder.add_distractors(observation, [box], IMPOSSIBLE_DISTRACTOR_LIFETIME)
        if tentative and tentative.motion.box.compute_iou(box) > 0.2:
            tentative.motion.correct_centre(box, 0.05)
            tentative.motion.size = box.size
            tentative.log_odds = candidate.log_odds
        elif tentative is None or candidate.log_odds > tentative.log_odds:
            tentative = self.tentative = TentativeCandidate(BoxFilter(self._motion.stamp, box), candidate.log_odds)
        else:
            tentative.log_odds -= 0.1  # It was not examined, and must not keep its rank for ever.
            return False
        log_odds = candidate.log_odds
        if incumbent and log_odds > MIN_CHALLENGE_LOG_ODDS:
            own, other = map(self._scorer.compute_identity_log_odds, (candidate, incumbent))
            deficit = max(incumbent.log_odds - candidate.log_odds - MAX_FREE_DEFICIT, 0.0)
            log_odds = CHALLENGE_GAIN * (own - other) - CHALLENGE_MARGIN - deficit
        if candidate.is_fresh:
            tentative.evidence = self.add_evidence(tentative.evidence, box, log_odds)
        if tentative.log_odds < MIN_TENTATIVE_LOG_ODDS or required_evidence == math.inf:
            self.tentative = None
        return tentative.evidence > required_evidence

    def _choose_box(self, observation: Observation, examined: list[Box], incumbent: Candidate | None) -> Box | None:
        tentative = self.tentative
        if tentative and any(tentative.motion.box.compute_iou(box) > 0.7 for box in examined):
            tentative = None
        is_plausible = tentative and (tentative.evidence > 0 if incumbent else tentative.log_odds > PLAUSIBLE_LOG_ODDS)
        if is_plausible or (incumbent and incumbent.log_odds > STRONG_LOG_ODDS):
            interval = STRONG_SEARCH_INTERVAL
        elif incumbent:
            interval = WEAK_SEARCH_INTERVAL
        else:
            interval = UNSEEN_SEARCH_INTERVAL * (self._motion.unmeasured_time > URGENT_SEARCH_DURATION)
        is_search_due = observation.stamp - self._search_stamp > interval
        if tentative and (not is_search_due if is_plausible else not incumbent and self._frame_count % 4 == 2):
            return tentative.motion.box
        if not is_search_due or observation.bounds is None:
            return None
        self._search_stamp = observation.stamp
        self._used_suggestions = bool(self.suggestions) and not self._used_suggestions
        if self._used_suggestions:
            proposals = [self.suggestions.pop() for _ in range(min(SCREENED_COUNT, len(self.suggestions)))]
        else:
            expected = Box.from_center(self._motion.centre, self._quality.steady_size)
            examined = [*examined, tentative.motion.box] if tentative else examined
            proposals = self._planner.propose_boxes(observation, observation.bounds, expected, examined, SCREENED_COUNT)
        return self._screen_proposals(observation, proposals)

    def _screen_proposals(self, observation: Observation, proposals: list[Box]) -> Box | None:
        """Return the most promising of `proposals` by the network, in the box that it gives."""
        appearance = self._appearance
        queries = []
        for box in proposals:
            sampler = max(
                appearance.views.create_samplers(observation, box), key=lambda each: each.weight, default=None
            )
            if sampler is None or sampler.camera not in appearance.network_memories:
                return box
            queries.append(appearance.create_camera_query(sampler, box))
        ranked = sorted(zip(assess_boxes(queries), proposals, strict=True), key=lambda pair: -pair[0].match)
        for assessment, box in ranked[:1]:
            if assessment.match > MIN_SCREENING_LOGIT:
                return assessment.refine_box(box)
        return None
