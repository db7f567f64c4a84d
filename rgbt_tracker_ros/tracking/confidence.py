"""The confidence: a logistic model of the probability that a candidate is the target.

tools/training/fit_confidence.py fits its weights, and docs/trackers.md describes it.
"""

from __future__ import annotations

import json
import math
from importlib import resources
from typing import NamedTuple


class ConfidenceFeatures(NamedTuple):
    """What is measured of one candidate. Each is about 0 for a typical view of the target, and where it is unknown."""

    template_mismatch: float = 0.0
    """The log of the gradient templates' mismatch over the target's usual one."""
    first_similarity: float = 0.0
    """The cosine with the first frame's gradients, minus 0.7."""
    contrast_change: float = 0.0
    colour_mismatch: float = 0.0
    gallery_mismatch: float = 0.0
    """How unlike the target's gallery the ImageNet embedding is. It counts only after a gap or a jump."""
    distractor_similarity: float = 0.0
    """How nearly a known distractor explains the box as well as the target does."""
    visibility: float = 0.0
    """The network's estimate of how little is occluded, minus `TYPICAL_VISIBILITY`."""
    box_error: float = 0.0
    """The log of the error that the network expects of its edges, over the typical one."""
    innovation: float = 0.0
    """How improbable the position is under the prediction."""
    outside_fraction: float = 0.0


TYPICAL_VISIBILITY = 0.7
_COEFFICIENTS = json.loads(resources.files(__package__).joinpath("confidence.json").read_text())
BIAS: float = _COEFFICIENTS["bias"]
WEIGHTS = ConfidenceFeatures(**_COEFFICIENTS["weights"])


def compute_log_odds(features: ConfidenceFeatures) -> float:
    """Return the log odds that the candidate with `features` is the target."""
    return BIAS + sum(weight * value for weight, value in zip(WEIGHTS, features, strict=True))


def to_probability(log_odds: float) -> float:
    """Return the probability of `log_odds`."""
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
