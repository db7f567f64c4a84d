"""The normalisation of raw thermal values around one target."""

from __future__ import annotations

import math

import numpy as np

from ...core.compiled import Float32Array
from ...core.geometry import Box
from .sampler import PatchSampler

TARGET_CONTRAST = 0.35
"""The magnitude of the target's values after normalisation."""
ADAPTATION_RATE = 0.2
"""The fraction by which the level and the contrast move towards each frame's."""
_PATCH_SIDE = 18


def _sort_valid_values(values: Float32Array) -> Float32Array:
    """Return those of `values` that are not NaN, in ascending order."""
    ordered = values.flatten()
    ordered.sort()
    return ordered[~np.isnan(ordered)] if math.isnan(ordered[-1]) else ordered


def _measure_level_and_contrast(patch: Float32Array) -> tuple[float, float]:
    """Return the median of `patch`, and the distance from it to the extremes of the middle third. NaN if unknown."""
    around = _sort_valid_values(patch)
    inside = _sort_valid_values(patch[_PATCH_SIDE // 3 : -_PATCH_SIDE // 3, _PATCH_SIDE // 3 : -_PATCH_SIDE // 3])
    if not len(inside):
        return math.nan, math.nan
    level = around.item(len(around) // 2)
    tail = len(inside) // 12
    spread = around.item(len(around) * 3 // 4) - around.item(len(around) // 4)
    return level, max(inside.item(-1 - tail) - level, level - inside.item(tail), spread)


class ThermalScale:
    """Maps raw values so that the surroundings are near 0 and the target near ±`TARGET_CONTRAST`, in any units.

    It uses quantiles close to the target, so a fire or a dead pixel elsewhere changes nothing.
    """

    def __init__(self) -> None:
        self._level = math.nan
        self._contrast = math.nan
        self._confirmed_contrast = math.nan
        """The contrast before the last frame, on which the box may have been empty."""
        self._polarity = 1.0

    def apply_contrast_change(self, factor: float) -> None:
        """Follow a jump by `factor` in the whole image's contrast. A negative one swaps white-hot and black-hot."""
        self._contrast *= abs(factor)
        self._confirmed_contrast *= abs(factor)
        self._polarity *= math.copysign(1, factor)

    def confirm_last_frame(self, showed_target: bool) -> None:
        """Keep what the last frame changed of the contrast only if its box `showed_target`."""
        if showed_target or math.isnan(self._confirmed_contrast):
            self._confirmed_contrast = self._contrast
        self._contrast = self._confirmed_contrast

    def configure_sampler(self, sampler: PatchSampler, box: Box, shows_target: bool) -> None:
        """Set the level and the gain of `sampler` for `box`. The contrast is measured only if that `shows_target`."""
        patch = sampler.sample_pixels(box.centre, 3 * box.size, (_PATCH_SIDE, _PATCH_SIDE))[0]
        level, contrast = _measure_level_and_contrast(patch)
        if not math.isnan(level):
            if math.isnan(self._contrast):
                self._contrast = contrast if contrast > 1e-9 else math.nan
            elif shows_target and contrast > 1e-9 and sampler.fresh:
                self._contrast *= (contrast / self._contrast) ** ADAPTATION_RATE
            # A level far from the last one is the shutter's jump or a new gain, and is adopted at once.
            is_gradual = abs(level - self._level) < 0.3 * self._contrast
            self._level = self._level + ADAPTATION_RATE * (level - self._level) if is_gradual else level
        if self._contrast > 0:
            sampler.level = self._level
            sampler.gain = self._polarity * TARGET_CONTRAST / self._contrast
        else:
            sampler.gain = 0.0
