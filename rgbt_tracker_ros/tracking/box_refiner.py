"""Fuses three measurements of the target's box: the model's peak, the size filter's changes, the network's edges.

The first two are precise, but they drift. The network does not drift, but it makes the same error on frame after
frame, which no gain would average out. So a difference within that bias is mostly ignored, and a lasting one beyond it
overrules the others.
"""

from __future__ import annotations

import math

import numpy as np

from ..core.geometry import Box, Float64Array
from .appearance.gradient_templates import to_learning_steps
from .appearance.sampler import PatchSampler
from .appearance.size_filter import SizeFilter
from .box_filter import BoxFilter, shrink_noise
from .candidates import Candidate
from .network import Assessment

PEAK_STD = 0.04
DOUBTFUL_PEAK_STD = 0.3
"""The error of a certain peak, in sizes, and what doubt adds: an occluder must not drag the velocity along."""
DETECTION_ERROR = 0.06
"""The standard deviation of a detector's width and height, as a fraction."""
EDGE_NOISE = 0.56
"""The network's noise on real video is this times the square root of the error that it expects."""
EDGE_BIAS = 0.18
"""Its lasting bias, as a fraction of the box, beside a size filter whose template matches perfectly."""
OVERRULING_DIFFERENCE = 1.2
"""The lasting difference in size, in units of that bias, at which the network half overrules the size filter."""
DRIFT_VARIANCES = np.array([0.1, 0.1, 0.12, 0.12]) ** 2
"""Of the drift in a second of the centre's x and y, in sides of the box, and of the log width and height."""
OFFSET_DECAY = 0.05
"""The fraction of the offset that the model absorbs on each frame, as it is trained on the corrected box."""
ASPECT_PRIOR_GAIN = 2.5
MAX_ASPECT_PRIOR_GAIN = 0.22
"""The pull towards the first box's aspect for each unit of the network's expected error, and its limit."""
CROWDING_PENALTY = 0.6
"""The fraction of its trust that the network loses where a distractor overlaps the box, as it may include both."""
PUBLISHED_GAIN = 0.65
"""The fraction of the way from the filter's box to the network's at which the true box lies, on real video."""
UNCHANGED_SIMILARITY = 0.95
"""The similarity to the first frame's template, above which the network adds nothing."""


class BoxRefiner:
    """Corrects the size and the centre of one target's `BoxFilter`."""

    def __init__(self, motion: BoxFilter) -> None:
        self.offset = np.zeros(2)
        """From the model's peak to the centre of the network's box, in sides of the box."""
        self.first_aspect = motion.size[0] / motion.size[1]
        self._motion = motion
        self._size_filter = SizeFilter(motion.size)
        self._variances = np.zeros(4)
        self._size_difference = np.zeros(2)
        """The recent mean of the network's log width and height, minus the filter's."""
        self._overrides = (0.0, 0.0)
        self._residual = np.zeros(4)
        """The network's last box against the filter's: the centre's shift in sides, and the sides' logarithms."""

    def apply_peak(self, candidate: Candidate, trust: float, is_exact: bool) -> None:
        """Fuse the box of a `candidate` that has the probability `trust`. If it `is_exact`, it is not smoothed."""
        motion = self._motion
        self._variances = self._variances + min(motion.unmeasured_time, 2.0) * DRIFT_VARIANCES
        self.offset = self.offset * (1 - OFFSET_DECAY) * candidate.continues_track
        self._residual = self._residual * candidate.continues_track
        motion.size = candidate.box.size
        if is_exact or candidate.is_fresh or not candidate.continues_track:
            motion.correct_centre(candidate.box, 0.001 if is_exact else PEAK_STD + DOUBTFUL_PEAK_STD * (1 - trust))
        motion.measurement_stamp = motion.stamp

    def restart_at(self, box: Box) -> None:
        """Move the filter to a `box` in which a detector has found the target again."""
        self._motion.correct_centre(box, PEAK_STD)
        self._motion.size = box.size
        self.offset = np.zeros(2)
        self._residual = np.zeros(4)

    def apply_size_filter(self, samplers: list[PatchSampler], candidate: Candidate, step: float) -> None:
        """Change the size by what the size filter measures in `samplers`, `step` seconds after the last measurement."""
        if samplers:
            factors = self._size_filter.measure_factors(
                samplers, candidate.match, to_learning_steps(step), self._overrides
            )
            growth = math.sqrt(factors[0] * factors[1])
            self._motion.size = self._motion.size * (growth if candidate.truncation else factors)

    def apply_assessment(
        self, candidate: Candidate, assessment: Assessment, trust: float, follow_size: bool
    ) -> Float64Array:
        """Fuse the network's box at a `candidate` that has the probability `trust`. Returns its corrected centre."""
        motion = self._motion
        visibility_weight = assessment.visibility * (
            1 - CROWDING_PENALTY * min(2 * candidate.distractor_association, 1)
        )
        trust *= math.sqrt(candidate.match.shares[assessment.camera]) * visibility_weight
        errors = assessment.errors
        size = refined_size = assessment.box.size if follow_size else motion.size
        # The less the templates match, the less precise the model and the size filter are.
        similarity = candidate.match.similarity
        if candidate.truncation:
            errors = np.full(2, errors[1 - candidate.truncation.axis])
            similarity = 0.0
        elif follow_size:
            stretch = math.log(motion.size[0] / motion.size[1] / self.first_aspect)
            size = size * np.exp(np.minimum(ASPECT_PRIOR_GAIN * errors, MAX_ASPECT_PRIOR_GAIN) * (-stretch, stretch))
        bias = EDGE_BIAS * max(similarity, 0.3) ** 2
        differences = np.log(size / motion.size)
        self._update_overrides(trust * differences, bias)
        shift = shrink_noise(assessment.box.centre - candidate.box.centre, bias * motion.size / 2)
        noise = EDGE_NOISE * np.sqrt(errors) / max(trust, 1e-6)
        centre = candidate.box.centre + self._fuse_box(shift, shrink_noise(differences, bias), noise)
        residual = np.concatenate([(assessment.box.centre - centre) / motion.size, np.log(refined_size / motion.size)])
        self._residual += 0.7 * (visibility_weight * residual - self._residual)
        return np.asarray(centre)

    def apply_detection(self, box: Box) -> None:
        """Fuse a detector's `box`, which is independent of the model."""
        error = DETECTION_ERROR
        motion = self._motion
        shift = box.centre - motion.centre
        self._variances = np.maximum(
            self._variances, [*(error**2 + (shift / motion.size) ** 2) / 4, error**2, error**2]
        )
        self._fuse_box(shift, np.log(box.size / motion.size), np.full(2, error))

    def get_published_box(self, centre: Float64Array, first_similarity: float) -> Box:
        """Return the best estimate of the box around `centre`. It feeds nothing, so it follows the network more."""
        gain = PUBLISHED_GAIN * min(max((UNCHANGED_SIMILARITY - first_similarity) / 0.2, 0.0), 1.0)
        x, y, width, height = (gain * self._residual).tolist()
        size = self._motion.size
        return Box.from_center(centre + size * (x, y), size * (math.exp(width), math.exp(height)))

    def _update_overrides(self, differences: Float64Array, bias: float) -> None:
        self._size_difference = (self._size_difference + differences) / 2
        wider, taller = self._size_difference.tolist()
        excess = (max(abs(wider), abs(taller)) / (OVERRULING_DIFFERENCE * bias)) ** 4
        override_weight = excess / (1 + excess)
        self._overrides = math.copysign(override_weight, wider + taller), math.copysign(override_weight, wider - taller)

    def _fuse_box(self, shift: Float64Array, log_factors: Float64Array, errors: Float64Array) -> Float64Array:
        """Apply a Kalman update to the centre's offset and the size. Returns the centre's correction in pixels."""
        motion = self._motion
        gains = self._variances / (self._variances + np.concatenate([errors / 2, errors]) ** 2)
        self._variances = (1 - gains) * self._variances
        motion.size = motion.size * np.exp(gains[2:] * log_factors)
        correction = gains[:2] * shift
        self.offset = self.offset + correction / motion.size
        motion.move_centre(motion.centre + correction)
        return np.asarray(correction)
