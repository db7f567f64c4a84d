"""A candidate for the target on one frame, and what has been measured of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..core.compiled import Float32Array
from ..core.geometry import Box
from .appearance.gradient_templates import TemplateMatch
from .appearance.sampler import PatchSampler
from .confidence import TYPICAL_VISIBILITY, ConfidenceFeatures
from .models.base import Peak
from .network import Assessment, Query, assess_boxes
from .truncation import Truncation

SAME_OBJECT_IOU = 0.3
"""The IoU above which two boxes are on one object."""
MIN_FRESH_SHARE = 0.2


@dataclass
class Candidate:
    """A peak of the model. `TargetAppearance` measures it, the network assesses it, and `CandidateScorer` scores it."""

    box: Box
    samplers: list[PatchSampler]
    peak: Peak
    match: TemplateMatch
    colours: Float32Array | None
    """None without an RGB image."""
    truncation: Truncation | None
    continues_track: bool = False
    """Whether it continues the candidate that was followed on the last frame."""
    query: Query | None = None
    assessment: Assessment | None = None
    embedding: Float32Array | None = None
    """The embedder's, in the first camera that is useful to a network."""
    features: ConfidenceFeatures = field(default_factory=ConfidenceFeatures)
    log_odds: float = 0.0
    distractor_association: float = 0.0
    """From 0 to 1, how well the box continues a distractor's track."""

    @property
    def is_fresh(self) -> bool:
        """Whether it is in images that no earlier frame held. A repeated image adds no evidence."""
        return sum(self.match.shares.get(each.camera, 0) for each in self.samplers if each.fresh) > MIN_FRESH_SHARE

    @property
    def refined_box(self) -> Box:
        """The box as the network has refined it, if that has run."""
        return self.box if self.assessment is None else self.assessment.refine_box(self.box)


def run_network(candidates: Sequence[Candidate]) -> None:
    """Fill in the assessments of those `candidates` that have a query, in one batch."""
    queried = [(candidate, candidate.query) for candidate in candidates if candidate.query]
    for (candidate, _), assessment in zip(queried, assess_boxes([query for _, query in queried]), strict=True):
        if candidate.truncation:
            # The network takes what is outside the image for an occlusion, so its visibility says nothing here.
            box = candidate.truncation.restore_shape(assessment.box, candidate.box)
            assessment = assessment._replace(box=box, visibility=max(assessment.visibility, TYPICAL_VISIBILITY))
        candidate.assessment = assessment


def select_best_candidate(candidates: Iterable[Candidate]) -> Candidate | None:
    """Return the likeliest of `candidates`."""
    return max(candidates, key=lambda each: each.log_odds, default=None)
