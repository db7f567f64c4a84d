"""What a range estimator passes to the position filter."""

from __future__ import annotations

from dataclasses import dataclass

from ..core.geometry import Float64Array
from .state import RangeSource

_MAX_RELATIVE_BIAS = 0.3
"""The fraction of the distance at which a range from a box is too uncertain to use."""
_MIN_DOMINANT_COVERAGE = 0.6
"""The fraction of the largest candidate's coverage that a dominant candidate needs."""


@dataclass(frozen=True)
class Range:
    """The distance from the camera to the centre of a target, and two standard deviations, all in metres."""

    source: RangeSource
    distance: float
    noise: float
    """The part of the error that averages out over frames."""
    bias: float
    """The systematic part of the error."""
    coverage: float = 1.0
    """The fraction of the box's central region that is at this distance."""

    def is_dominant(self, candidates: list[Range]) -> bool:
        """Return whether this range covers nearly as much of the box as the largest of `candidates`."""
        return self.coverage >= _MIN_DOMINANT_COVERAGE * max(candidate.coverage for candidate in candidates)


@dataclass(frozen=True, eq=False)
class RangeMeasurement:
    """One estimator's ranges for one target on one frame."""

    candidates: list[Range]
    """The most likely first. Empty if a sensor has no new message, and its last range is still recent."""
    sensor_stamp_ns: int | None = None
    """When a sensor measured them. None for a range from the frame's box."""
    direction: Float64Array | None = None
    """The unit ray to the target's centre in the optical frame, if that is not the centre of the box."""


def sort_by_likelihood(candidates: list[Range]) -> list[Range]:
    """Reorder `candidates`, which are sorted nearest first, so that the nearest dominant one is first.

    A farther candidate is background, and a nearer one is a small occluder such as a post.
    """
    return sorted(candidates, key=lambda candidate: not candidate.is_dominant(candidates))


def create_box_measurement(
    source: RangeSource,
    distance: float,
    relative_noise: float,
    relative_bias: float,
    direction: Float64Array | None = None,
) -> RangeMeasurement | None:
    """Return the measurement of `distance` (m) that `source` derived from a box, or None if it is too uncertain.

    `relative_noise` and `relative_bias` are fractions of `distance`. `direction` is as in `RangeMeasurement`.
    """
    if not relative_bias < _MAX_RELATIVE_BIAS:
        return None
    candidate = Range(source, distance, relative_noise * distance, relative_bias * distance)
    return RangeMeasurement([candidate], direction=direction)
