"""The region that one `locate` searches, with the features that it has computed there for `learn` to reuse."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from ...core.frame import Pixels
from ...core.geometry import Float64Array
from ..appearance.sampler import PatchSampler
from .base import Peak

MAX_REUSE_SHIFT = 0.5
"""How far a box may be from a window's centre and still be learnt from it, as a fraction of the target's size."""
MAX_REUSE_SIZE_RATIO = 1.1
"""The factor by which that box's width and height may differ from those that the window was sampled for."""

Features = TypeVar("Features")


class SearchWindow:
    """A window around `centre`, at the scale of a target of `target_size`. Each model chooses its extent."""

    def __init__(self, centre: Float64Array, target_size: Float64Array) -> None:
        self.centre = np.array(centre, float)
        self.target_size = np.array(target_size, float)
        self._cache: dict[Hashable, tuple[Pixels, Any]] = {}

    def is_reusable_for(self, peak: Peak) -> bool:
        """Whether the box of `peak` is close enough, in position and size, to be learnt from this window."""
        vectors = (vector.tolist() for vector in (self.centre, self.target_size, peak.centre, peak.size))
        return all(
            abs(peak_centre - centre) <= MAX_REUSE_SHIFT * size
            and size / MAX_REUSE_SIZE_RATIO <= peak_size <= size * MAX_REUSE_SIZE_RATIO
            for centre, size, peak_centre, peak_size in zip(*vectors, strict=True)
        )

    def get_features(self, sampler: PatchSampler, compute: Callable[..., Features], *arguments: Hashable) -> Features:
        """Return `compute(self, sampler, *arguments)`, computed once for each image, mapping and thermal scaling."""
        key = compute, arguments, sampler.camera, id(sampler.image), *sampler.to_image, sampler.level, sampler.gain
        if key not in self._cache:
            # The reference to the image keeps its id unique.
            self._cache[key] = sampler.image, compute(self, sampler, *arguments)
        return cast(Features, self._cache[key][1])
