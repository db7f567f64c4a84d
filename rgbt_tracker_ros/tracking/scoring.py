"""Measures the confidence's features of a candidate."""

from __future__ import annotations

import math

from ..core.geometry import Box
from .box_filter import BoxFilter
from .candidates import Candidate
from .confidence import TYPICAL_VISIBILITY, ConfidenceFeatures, compute_log_odds
from .distractors import Distractor, DistractorTracks
from .network import embed_box
from .target_appearance import TargetAppearance
from .track_quality import TrackQuality
from .truncation import compute_visible_fraction

UNSEEN_SPEED = 0.5
"""Sizes per second by which an unseen target may have moved, beyond what the filter expects."""
RETURNING_SIMILARITY = 0.8
APPEARANCE_TIME_CONSTANT = 5.0
"""The most that a target is expected to match its templates after a long absence, and the seconds that this takes."""
CONTRAST_TIME_CONSTANT = 3.0
"""Seconds unseen over which the last contrast stops counting. It may be that of whatever hid the target."""
MIN_EMBEDDING_LOG_ODDS = -1.5
"""The embedder can only lower the log odds, so it does not run on a candidate that has less."""
MAX_DISTANCE = 3.0
"""Sizes from the prediction beyond which all positions are equally unlikely."""
MIN_GALLERY_WEIGHT = 0.4
"""The gallery counts fully after a second unseen or at `MAX_DISTANCE`, and not at all below this weight."""
SAME_OBJECT_SIMILARITY = 0.75
UNKNOWN_SIMILARITY = 0.5
"""The similarity to the gallery that raises no doubt, and the one that is assumed without an embedding."""
DARK_COLOUR_GAIN = 4.0
"""In the dark no other feature reads the RGB image, so a returning candidate's faint colours count this much more."""


class CandidateScorer:
    """Scores candidates against what is known of one target."""

    def __init__(
        self,
        motion: BoxFilter,
        quality: TrackQuality,
        appearance: TargetAppearance,
        distractors: DistractorTracks,
        bounds: Box | None,
    ) -> None:
        """`bounds` are those of the start frame, in which the box of `motion` may already be partly outside."""
        self._first_visible_fraction = compute_visible_fraction(motion.box, bounds)
        self._motion = motion
        self._quality = quality
        self._appearance = appearance
        self._distractors = distractors

    def score_candidate(self, candidate: Candidate, bounds: Box | None, is_expected: bool = False) -> None:
        """Set the features and the log odds of `candidate`, in an image of `bounds`.

        With `is_expected` only its appearance counts: it is scored as if predicted just there, after a second unseen.
        """
        motion = self._motion
        box, match = candidate.box, candidate.match
        nearby, candidate.distractor_association = self._distractors.find_nearby(box)
        distractor_similarity = max((_compute_similarity(each, candidate) for each in nearby), default=0.0)
        distance = 0.0 if is_expected else motion.compute_distance(box)
        absence = 0.0 if candidate.continues_track else 1.0 if is_expected else motion.unmeasured_time
        spread = motion.position_std + motion.mean_innovation + UNSEEN_SPEED * absence
        visibility, box_error = self._get_network_features(candidate)
        surplus = max(match.usual_similarity - RETURNING_SIMILARITY, 0.0)
        expected_similarity = match.usual_similarity + surplus * math.expm1(-absence / APPEARANCE_TIME_CONSTANT)
        features = ConfidenceFeatures(
            template_mismatch=max(math.log((1.03 - match.similarity) / (1.03 - expected_similarity)), -0.3),
            first_similarity=match.first_similarity - 0.7,
            contrast_change=min(abs(match.contrast_change), 1.5) * math.exp(-absence / CONTRAST_TIME_CONSTANT),
            colour_mismatch=self._compute_colour_mismatch(candidate),
            distractor_similarity=max(distractor_similarity - match.similarity + 0.3, 0.0),
            visibility=visibility,
            box_error=box_error,
            innovation=min(math.log1p((distance / spread) ** 2), 3.5) + math.log1p(min(distance, MAX_DISTANCE)),
            outside_fraction=max(self._first_visible_fraction - compute_visible_fraction(box, bounds), 0.0),
        )
        # After a moment unseen, a target may have turned away from its gallery, but cannot have been replaced.
        if (
            not candidate.continues_track
            and (weight := min(absence + distance / MAX_DISTANCE, 1.0)) > MIN_GALLERY_WEIGHT
        ):
            mismatch = self._compute_gallery_mismatch(candidate, features, nearby)
            features = features._replace(gallery_mismatch=weight * mismatch)
        candidate.features = features
        candidate.log_odds = compute_log_odds(features) if match.shares else -math.inf

    def compute_identity_log_odds(self, candidate: Candidate) -> float:
        """Return the log odds of `candidate` by lasting appearance alone, by which two objects can be compared.

        Motion and the recent template are left out, since they favour whichever object is being followed.
        """
        features = candidate.features._replace(template_mismatch=0.0, innovation=0.0)
        nearby, _ = self._distractors.find_nearby(candidate.box)
        mismatch = self._compute_gallery_mismatch(candidate, features, nearby)
        return compute_log_odds(features._replace(gallery_mismatch=mismatch))

    def _get_network_features(self, candidate: Candidate) -> tuple[float, float]:
        """While the network rests on a clear track, its last outputs stand."""
        if assessment := candidate.assessment:
            return assessment.visibility - TYPICAL_VISIBILITY, math.log(sum(assessment.errors.tolist()) / 0.12)
        last = self._quality.features
        return (last.visibility, last.box_error) if candidate.continues_track else (0.0, 0.0)

    def _compute_colour_mismatch(self, candidate: Candidate) -> float:
        if candidate.colours is None:
            return 0.0
        mismatch = self._appearance.colours.compute_mismatch(candidate.colours)
        darkness = min(max(2 - 4 * candidate.match.shares.get("rgb", 0.0), 0), 1) * (not candidate.continues_track)
        return mismatch + DARK_COLOUR_GAIN * darkness * max(mismatch - 0.2, 0.0)

    def _compute_gallery_mismatch(
        self, candidate: Candidate, features: ConfidenceFeatures, nearby: list[Distractor]
    ) -> float:
        """Return how far the similarity to the gallery is below that of one object, and below a distractor's."""
        samplers = self._appearance.select_network_samplers(candidate.samplers, candidate.match)
        is_verified = candidate.assessment or candidate.continues_track
        if not (samplers and is_verified and compute_log_odds(features) > MIN_EMBEDDING_LOG_ODDS):
            return SAME_OBJECT_SIMILARITY - UNKNOWN_SIMILARITY
        if candidate.embedding is None:
            candidate.embedding = embed_box(samplers[0], candidate.refined_box)
        camera = samplers[0].camera
        similarity = self._appearance.network_memories[camera].gallery.compute_similarity(candidate.embedding)
        distractors = [
            float(each.embeddings[camera].dot(candidate.embedding)) for each in nearby if camera in each.embeddings
        ]
        return max(SAME_OBJECT_SIMILARITY - similarity, 0.0) + max(max(distractors, default=-1.0) - similarity, 0.0)


def _compute_similarity(distractor: Distractor, candidate: Candidate) -> float:
    """Return the cosine of the gradient descriptors of `distractor` and `candidate`, as a mean over the cameras."""
    match = candidate.match
    return sum(
        share * float(distractor.descriptors[camera].dot(match.patches[camera].descriptor))
        for camera, share in match.shares.items()
        if camera in distractor.descriptors
    )
