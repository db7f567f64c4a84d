"""The interface of an appearance model."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from ...core.frame import Camera
from ...core.geometry import BoxError, Float64Array

if TYPE_CHECKING:
    from ..appearance.sampler import PatchSampler

MAX_DISTANCE_PENALTY = 0.3
"""The fraction of its score that a peak far from the prior loses."""
MIN_CAMERA_WEIGHT = 0.02
"""`locate` skips a camera whose weight is not above this, to save time."""

Coordinate = TypeVar("Coordinate", float, Float64Array)


@dataclass(frozen=True)
class Prior:
    """Where the target is expected, in pixels of the reference camera."""

    centre: Float64Array
    size: Float64Array
    spread: float
    """The standard deviation of the centre."""

    def weight_at(self, x: Coordinate, y: Coordinate) -> Coordinate:
        """Return a factor for a score at `x`, `y`: 1 at the centre, falling to 1 − `MAX_DISTANCE_PENALTY`."""
        centre: list[float] = self.centre.tolist()
        width = 2 * float(self.spread) ** 2
        squared_distance = (x - centre[0]) ** 2 + (y - centre[1]) ** 2
        return 1 - MAX_DISTANCE_PENALTY + MAX_DISTANCE_PENALTY * width / (width + squared_distance)

    def as_peak(self) -> Peak:
        """Return a peak of score 0 at the prior, for a model that has no usable camera."""
        return Peak(self.centre, self.size, 0.0, {})


@dataclass(frozen=True)
class Peak:
    """A box in which a model finds the target."""

    centre: Float64Array
    size: Float64Array
    score: float
    """Higher for a better match. Comparable only between one model's peaks."""
    evidence: dict[Camera, float]
    """Each camera's own score, from about 0 for background to about 1 for the target as learnt."""
    tilt: tuple[float, float] = (0.0, 0.0)
    """Rotation and skew, for a model that has them. The box stays upright."""
    context: Any = field(default=None, repr=False, compare=False)
    """What the model computed in `locate` and can reuse in `learn`. Only that model reads it."""


class Model(Protocol):
    """An appearance model of one target."""

    def start(self, samplers: list[PatchSampler], centre: Float64Array, size: Float64Array) -> None:
        """Learn the target from `samplers`, in the box of `centre` and `size`, in pixels of the reference camera."""

    def locate(self, samplers: list[PatchSampler], prior: Prior) -> list[Peak]:
        """Return the best few peaks near `prior` in `samplers`, the best first; at least one.

        It changes no state that `learn` reads, so it may be called any number of times on a frame.
        """

    def learn(self, samplers: list[PatchSampler], peak: Peak) -> None:
        """Learn the target from `samplers`, in the box of `peak`. A camera that is new to the model starts here.

        `peak` is from any `locate` of this frame, or has no `context`. The caller may have replaced its `centre` and
        `size`, and the cameras of `samplers` may differ from those of that call.
        """


@dataclass(frozen=True)
class ModelSpec:
    """The registration of a model."""

    factory: str
    """The model's class, as `module:name`. It is called with the model's settings and a random generator."""
    settings: Any
    """The default settings: a frozen dataclass whose fields are made by `parameter`."""
    box_error: BoxError
    """How far the model's boxes are from the ground truth. It sets the covariance of the 3D state."""

    def create(self, settings: Any, seed: int) -> Model:
        """Return a model for one target, with `settings` and a random generator of `seed`."""
        model: Model = pkgutil.resolve_name(self.factory)(settings, np.random.default_rng(seed))
        return model
