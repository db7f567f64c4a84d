"""A target's 3D state."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from ..core.geometry import Float64Array

CHI_SQUARED_95_3D = 7.8147
"""The squared Mahalanobis distance within which 95% of a Gaussian in three dimensions lies."""


class RangeSource(Enum):
    """Where a range comes from. The values are the constants of `TargetState.msg`."""

    NONE = 0
    DEPTH = 1
    KNOWN_HEIGHT = 2
    GROUND_PLANE = 3
    SCAN = 4


@dataclass(frozen=True, eq=False)
class State3D:
    """The position and velocity of the centre of a target, in metres and seconds, with 3×3 covariances."""

    frame_id: str
    """`fixed_frame` if that is set, else the reference camera's optical frame."""
    source: RangeSource
    range: float
    """Metres from the camera to `position`."""
    position: Float64Array
    position_covariance: Float64Array
    velocity: Float64Array
    velocity_covariance: Float64Array
