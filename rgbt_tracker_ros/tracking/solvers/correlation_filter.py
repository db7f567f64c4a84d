"""A correlation filter that is regularised in space and in time. `fourier.py` describes the format of its spectra."""

from __future__ import annotations

import functools

import numpy as np

from ...core.compiled import Float32Array, compiled
from ...core.geometry import Float64Array
from .fourier import FourierTransform


def compute_window_spectrum(features: Float32Array, gain: float) -> Float32Array:
    """Return the spectrum of side × side × channels `features` minus their mean, times `gain` and a Hann window."""
    transform, taper_spectrum = _get_window_transform(len(features), gain)
    spectrum = transform.compute_spectrum(features)
    _remove_mean(spectrum[0], taper_spectrum)
    return spectrum


class CorrelationFilter:
    """One camera's filter f, as a spectrum, for windows of `side` cells.

    It minimises ‖Σₖ xₖ ⋆ fₖ − y‖² + μ‖f − f_previous‖² + μ‖w·f‖² by ADMM, with f zero outside the target's extent.
    `spatial_weights` is w² over that extent, with an even number of rows and of columns.
    """

    def __init__(self, side: int, spatial_weights: Float32Array) -> None:
        self._side = side
        self._shrinkage = np.asarray(1 / (1 + spatial_weights[..., None]), np.float32)
        rows, columns = spatial_weights.shape
        self.support_transform = FourierTransform(side, _get_cell_positions(rows), _get_cell_positions(columns))
        """The transform of the cells in which f is not zero."""
        self.spectrum: Float32Array | None = None

    def compute_response(self, sample: Float32Array) -> Float32Array:
        """Return Σₖ xₖ ⋆ fₖ at every half cell, for a window's spectrum `sample`. No shift is at index `side`."""
        assert self.spectrum is not None
        response = _correlate_spectra(sample, self.spectrum)
        return _get_response_transform(self._side).invert_spectrum(response)[..., 0]

    def fit_sample(self, sample: Float32Array, label: Float32Array, temporal_weight: float, step_count: int) -> None:
        """Take `step_count` ADMM steps on the spectra `sample` (x) and `label` (y), with μ = `temporal_weight`.

        μ is also ADMM's penalty. The first fit has no previous filter, and so no temporal term.
        """
        is_first = self.spectrum is None
        previous = np.zeros_like(sample) if self.spectrum is None else self.spectrum
        penalty = (1.0 if is_first else 2.0 * temporal_weight) * self._side**2
        unconstrained = _solve_data_term(sample, label, previous, penalty)
        constrained = self._apply_spatial_term(unconstrained)
        for _ in range(step_count - 1):
            dual = unconstrained - constrained
            reference = constrained - dual if is_first else np.float32(0.5) * (previous + constrained - dual)
            unconstrained = _solve_data_term(sample, label, reference, penalty) + dual
            constrained = self._apply_spatial_term(unconstrained)
        self.spectrum = constrained

    def _apply_spatial_term(self, spectrum: Float32Array) -> Float32Array:
        """Return `spectrum` with its filter set to zero outside the target, and shrunk towards the target's edge."""
        transform = self.support_transform
        return transform.compute_spectrum(transform.invert_spectrum(spectrum) * self._shrinkage)


def _get_cell_positions(count: int) -> Float64Array:
    return np.arange(count, dtype=float) - (count - 1) / 2


@functools.cache
def _get_window_transform(side: int, gain: float) -> tuple[FourierTransform, Float32Array]:
    """Return the tapered transform of a whole window, and the taper's spectrum, which is real by symmetry."""
    positions = _get_cell_positions(side)
    transform = FourierTransform(side, positions, positions, np.sqrt(gain) * np.hanning(side + 2)[1:-1])
    return transform, transform.compute_spectrum(np.ones((side, side, 1), np.float32))[0, 0]


@functools.cache
def _get_response_transform(side: int) -> FourierTransform:
    shifts = np.arange(-side, side) / 2
    return FourierTransform(side, shifts, shifts, include_nyquist=False)


@compiled
def _remove_mean(real_part: Float32Array, taper_spectrum: Float32Array) -> None:
    """Subtract from each channel of `real_part` the multiple of `taper_spectrum` that cancels its constant term."""
    for channel in range(len(real_part)):
        mean = real_part[channel, 0] / taper_spectrum[0]
        for f in range(len(taper_spectrum)):
            real_part[channel, f] -= mean * taper_spectrum[f]


@compiled
def _correlate_spectra(sample: Float32Array, weights: Float32Array) -> Float32Array:
    """Return the one-channel spectrum Σₖ xₖ·conj(fₖ), for x = `sample` and f = `weights`."""
    _, channel_count, frequency_count = sample.shape
    response = np.zeros((2, 1, frequency_count), np.float32)
    for k in range(channel_count):
        for f in range(frequency_count):
            response[0, 0, f] += sample[0, k, f] * weights[0, k, f] + sample[1, k, f] * weights[1, k, f]
        for f in range(frequency_count):
            response[1, 0, f] += sample[1, k, f] * weights[0, k, f] - sample[0, k, f] * weights[1, k, f]
    return response


@compiled
def _solve_data_term(
    sample: Float32Array, label: Float32Array, reference: Float32Array, penalty: float
) -> Float32Array:
    """Return the f that minimises |x·conj(f) − y|² + `penalty`·|f − `reference`|² at each frequency.

    x is `sample` and y is `label`. By the Sherman-Morrison formula, f = reference + x·conj(e), with
    e = (y − x·conj(reference)) / (|x|² + penalty).
    """
    _, channel_count, frequency_count = sample.shape
    energies = np.zeros(frequency_count, np.float32)
    for k in range(channel_count):
        for f in range(frequency_count):
            energies[f] += sample[0, k, f] * sample[0, k, f] + sample[1, k, f] * sample[1, k, f]
    errors = _correlate_spectra(sample, reference)
    for part in range(2):
        for f in range(frequency_count):
            errors[part, 0, f] = (label[part, 0, f] - errors[part, 0, f]) / (energies[f] + np.float32(penalty))
    solution = np.empty(sample.shape, np.float32)
    for k in range(channel_count):
        for f in range(frequency_count):
            real = sample[0, k, f] * errors[0, 0, f] + sample[1, k, f] * errors[1, 0, f]
            solution[0, k, f] = reference[0, k, f] + real
        for f in range(frequency_count):
            imaginary = sample[1, k, f] * errors[0, 0, f] - sample[0, k, f] * errors[1, 0, f]
            solution[1, k, f] = reference[1, k, f] + imaginary
    return solution
