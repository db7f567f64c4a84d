"""The target's colours, which tell it from an object of the same shape and temperature, even in very dim light."""

from __future__ import annotations

import math

import numpy as np

from ...core.compiled import Float32Array, compiled
from ...core.geometry import Box
from .sampler import PatchSampler

BAND_COUNT = 4
"""Horizontal bands of the box, each with its own colour."""
COLOUR_LEARNING_RATE = 0.03
"""Per thirtieth of a second."""
MAX_LOG_LIGHT_CHANGE = 1.2
"""Colours from a scene that is this much brighter or darker say nothing, since a camera loses them in the dark."""
_PATCH_SIDE = 24
_PATCH_SCALE = np.array([2, 0.9])
_MIN_COLOUR_NORM = 0.25
"""Colours much weaker than this are too faint to compare."""


def describe_colours(sampler: PatchSampler, box: Box) -> Float32Array:
    """Return the colours of `box` in an RGB `sampler`, whatever the light's strength, and then the log of that."""
    return _average_bands(sampler.sample_pixels(box.centre, box.size * _PATCH_SCALE, (_PATCH_SIDE, _PATCH_SIDE)))


def compute_colour_distance(first: Float32Array, second: Float32Array) -> float:
    """Return 0 if `first` and `second` are the same colours, and about 1 for unrelated strong ones."""
    ours = first.tolist()[:-1]
    theirs = second.tolist()[:-1]
    return math.dist(ours, theirs) / math.hypot(*ours, *theirs, _MIN_COLOUR_NORM)


class ColourModel:
    """The target's mean colours, and how far a box on it usually is from them."""

    def __init__(self) -> None:
        self._mean: Float32Array | None = None
        self._usual_distance = 0.1

    def measure_colours(self, sampler: PatchSampler, box: Box, bounds: Box | None) -> Float32Array:
        """Return `describe_colours` of `box`. Its bands outside `bounds` cannot be seen, and get the target's mean."""
        colours = describe_colours(sampler, box)
        if bounds and self._mean is not None:
            for band in range(BAND_COUNT):
                if not 0 < box.y + box.height * (band + 0.5) / BAND_COUNT - bounds.y < bounds.height:
                    colours[3 * band : 3 * band + 3] = self._mean[3 * band : 3 * band + 3]
        return colours

    def compute_mismatch(self, colours: Float32Array) -> float:
        """Return by how much `colours` are further from the target's than usual, from 0 to 0.7."""
        if self._mean is None or abs(colours.item(-1) - self._mean.item(-1)) > MAX_LOG_LIGHT_CHANGE:
            return 0.0
        return min(max(compute_colour_distance(colours, self._mean) - self._usual_distance, 0.0), 0.7)

    def learn_colours(self, colours: Float32Array, steps: float) -> None:
        """Learn the target's `colours`, `steps` thirtieths of a second after the last."""
        mean = colours if self._mean is None else self._mean
        rate = float(COLOUR_LEARNING_RATE * steps)
        self._usual_distance += rate * (compute_colour_distance(colours, mean) - self._usual_distance)
        self._mean = mean + rate * (colours - mean)


@compiled
def _average_bands(pixels: Float32Array) -> Float32Array:
    """Return each band's brightness and two hues in the middle third of BGR `pixels`, against the whole patch's light.

    Averaging comes before dividing, so that a dark sensor's noise cancels.
    """
    light = 0.0
    means = np.zeros((BAND_COUNT, 3))
    for channel in range(3):
        for y in range(_PATCH_SIDE):
            for x in range(_PATCH_SIDE):
                light += pixels[channel, y, x] * (0.5 if channel == 1 else 0.25) / _PATCH_SIDE**2
            for x in range(_PATCH_SIDE // 3, 2 * _PATCH_SIDE // 3):
                means[y * BAND_COUNT // _PATCH_SIDE, channel] += pixels[channel, y, x] * (
                    3 * BAND_COUNT / _PATCH_SIDE**2
                )
    colours = np.empty(3 * BAND_COUNT + 1, np.float32)
    for band in range(BAND_COUNT):
        blue, green, red = means[band, 0], means[band, 1], means[band, 2]
        scale = 0.25 * (blue + red) + 0.5 * green + 0.3 * light + 1
        colours[3 * band] = 0.3 * math.log(scale / (1.3 * light + 1))
        colours[3 * band + 1] = (red - green) / scale
        colours[3 * band + 2] = (0.5 * (red + green) - blue) / scale
    colours[-1] = math.log(light + 3)
    return colours
