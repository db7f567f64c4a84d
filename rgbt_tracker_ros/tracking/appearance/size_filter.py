"""The target's scale and aspect, each by a one-dimensional correlation filter (after DSST, Danelljan et al.)."""

from __future__ import annotations

import math

import numpy as np

from ...core.compiled import Float32Array, compiled
from ...core.frame import Camera
from ...core.geometry import Float64Array
from .features import choose_grid, compute_cell_weights
from .gradient_templates import PATCH_CELLS, TemplateMatch
from .sampler import PatchSampler

SIZE_COUNT = 9
LOG_SIZE_STEP = 0.075
"""The number of sizes that are sampled, and the logarithm of the ratio between neighbouring ones."""
SIZE_LEARNING_RATE = 0.02
FIRST_FRAME_WEIGHT = 0.2
"""The first frame's lasting weight in the filter. It keeps small errors from adding up."""
ASPECT_INTERVAL = 3
"""Frames between measurements of the aspect, which changes more slowly than the scale."""
SCALE_GAIN = 1.5
ASPECT_GAIN = 0.7
"""The factors on what each filter measures. Its window pulls that towards no change, so the scale would lag."""
OVERRULED_RATES = (3.0, 10.0)
"""Multiples of the learning rate at which an overruled filter's first and running templates learn the present box."""

_FREQUENCIES = np.arange(SIZE_COUNT // 2 + 1) / SIZE_COUNT
_DFT = np.exp(-2j * np.pi * np.outer(_FREQUENCIES, np.arange(SIZE_COUNT))) * np.hanning(SIZE_COUNT + 2)[1:-1]
_ANALYSIS = np.vstack([_DFT.real, _DFT.imag]).astype(np.float32)
_OFFSETS = np.linspace(-2.5, 2.5, 161)
_SYNTHESIS = np.exp(2j * np.pi * np.outer(_OFFSETS, _FREQUENCIES)) * np.exp(-2 * (np.pi * _FREQUENCIES) ** 2)
"""From a spectrum to the response at each of `_OFFSETS`, which are in steps, with a Gaussian label."""


class _AxisFilter:
    """The filter for one direction in log width and log height."""

    def __init__(self, size: Float64Array, direction: tuple[int, int], gain: float, rate: float) -> None:
        self._cell_weights = compute_cell_weights(choose_grid(size, PATCH_CELLS), 0.6)
        self._gain = gain
        self._rate = rate
        self._factors = np.ones((SIZE_COUNT, 6))
        self._factors[:, 2:4] = np.exp(LOG_SIZE_STEP * np.outer(np.arange(SIZE_COUNT) - SIZE_COUNT // 2, direction))
        self._filters: dict[Camera, tuple[Float32Array, Float32Array]] = {}
        """The spectra of the first and of the running template, and their energies at each frequency."""

    def measure_change(
        self, samplers: list[PatchSampler], match: TemplateMatch, steps: float, override: float
    ) -> float:
        """Return the change of the width's logarithm along this axis, and learn at the new size."""
        states = self._factors * match.state
        spectra = {}
        response = np.zeros(len(_FREQUENCIES), complex)
        for sampler in samplers:
            descriptors = match.patches[sampler.camera].surroundings.compute_descriptors(states, self._cell_weights)
            spectra[sampler.camera] = spectrum = _ANALYSIS.dot(descriptors).reshape(2, len(_FREQUENCIES), -1)
            if sampler.camera in self._filters:
                _add_response(spectrum, *self._filters[sampler.camera], float(sampler.weight), response)
        offset = self._gain * _OFFSETS.item(_SYNTHESIS.dot(response).real.argmax()) if response[1:].any() else 0.0
        overruled = abs(override) if override * offset <= 0 else 0.0
        offset *= 1 - overruled
        for camera, spectrum in spectra.items():
            rates = [self._rate * OVERRULED_RATES[0] * overruled * (overruled > 0.1)]
            rates.append(min(self._rate * (steps + OVERRULED_RATES[1] * overruled), 1.0))
            if camera not in self._filters:
                self._filters[camera] = (
                    np.zeros((2, *spectrum.shape), np.float32),
                    np.zeros(spectrum.shape[:2], np.float32),
                )
                rates = [1.0, 1.0]
            for template, energies, rate in zip(*self._filters[camera], rates, strict=True):
                if rate:
                    _blend_spectrum(spectrum, offset, rate, template, energies)
        return offset * LOG_SIZE_STEP


class SizeFilter:
    """Measures small changes of the target's size against its own earlier appearance."""

    def __init__(self, size: Float64Array) -> None:
        self._scale = _AxisFilter(size, (1, 1), SCALE_GAIN, SIZE_LEARNING_RATE)
        self._aspect = _AxisFilter(size, (1, -1), ASPECT_GAIN, SIZE_LEARNING_RATE * ASPECT_INTERVAL)
        self._update_count = 0

    def measure_factors(
        self, samplers: list[PatchSampler], match: TemplateMatch, steps: float, overrides: tuple[float, float]
    ) -> Float64Array:
        """Return the factors on the width and height of the box of `match`, `steps` thirtieths of a second on.

        `overrides` are from -1 to 1: how firmly the network asks for a larger box, and for a wider one. The filter
        would undo the network's corrections, so where it disagrees it leaves the size unchanged and learns it.
        """
        growth = self._scale.measure_change(samplers, match, steps, overrides[0])
        is_due = self._update_count % ASPECT_INTERVAL == 0
        stretch = self._aspect.measure_change(samplers, match, steps, overrides[1]) if is_due else 0.0
        self._update_count += 1
        return np.array([math.exp(growth + stretch), math.exp(growth - stretch)])


@compiled
def _add_response(
    spectrum: Float32Array, templates: Float32Array, energies: Float32Array, weight: float, response: np.ndarray
) -> None:
    """Add `weight` × the filter's response to `spectrum`, whose axes are real or imaginary, frequency and feature."""
    first, running = np.float32(FIRST_FRAME_WEIGHT), np.float32(1 - FIRST_FRAME_WEIGHT)
    for f in range(len(response)):
        real = imaginary = np.float32(0)
        for i in range(spectrum.shape[2]):
            a = first * templates[0, 0, f, i] + running * templates[1, 0, f, i]
            b = first * templates[0, 1, f, i] + running * templates[1, 1, f, i]
            real += a * spectrum[0, f, i] + b * spectrum[1, f, i]
            imaginary += a * spectrum[1, f, i] - b * spectrum[0, f, i]
        response[f] += weight * complex(real, imaginary) / (first * energies[0, f] + running * energies[1, f] + 0.01)


@compiled
def _blend_spectrum(
    spectrum: Float32Array, offset: float, rate: float, template: Float32Array, energies: Float32Array
) -> None:
    """Blend a `spectrum`, in which the target lies `offset` steps from the middle, into `template` at `rate`."""
    decay = np.float32(1 - rate)
    for f in range(len(energies)):
        cosine = np.float32(rate * math.cos(2 * math.pi * f * offset / SIZE_COUNT))
        sine = np.float32(rate * math.sin(2 * math.pi * f * offset / SIZE_COUNT))
        energy = np.float32(0)
        for i in range(spectrum.shape[2]):
            a, b = spectrum[0, f, i], spectrum[1, f, i]
            template[0, f, i] = decay * template[0, f, i] + a * cosine - b * sine
            template[1, f, i] = decay * template[1, f, i] + a * sine + b * cosine
            energy += a * a + b * b
        energies[f] += rate * (energy - energies[f])
