"""The 2D Fourier transform of small multi-channel windows, as real matrix products.

At 32×32 cells these are as fast as an FFT of each channel. Unlike an FFT, they include the taper, and cost less when
only a part of the window is transformed.

A spectrum is a float32 array of 2 × channels × frequencies: its real part, then its imaginary part. The frequencies are
the half plane (u, +v) and then (u, −v), for the vertical u and the horizontal v from 0 to side / 2.
"""

from __future__ import annotations

import cmath
import math

import numpy as np

from ...core.compiled import Float32Array, compiled
from ...core.geometry import Float64Array


class FourierTransform:
    """The transform of values at positions `ys` × `xs`, in cells from the centre of a window with an even `side`.

    `taper` weights the values along both axes in the forward transform. Without `include_nyquist` the inverse omits
    the highest frequency, which has no phase and so cannot be interpolated.
    """

    def __init__(
        self,
        side: int,
        ys: Float64Array,
        xs: Float64Array,
        taper: Float64Array | float = 1.0,
        include_nyquist: bool = True,
    ) -> None:
        self._frequency_count = side // 2 + 1
        angles = 2 * np.pi * np.arange(self._frequency_count)[:, None] / side
        # How often each frequency occurs among the positive and negative ones, over the number of all.
        weights = np.r_[1, np.full(side // 2 - 1, 2), include_nyquist][:, None] / side
        down, across = (np.array([np.cos(angles * positions), np.sin(angles * positions)]) for positions in (ys, xs))
        self._forward_down = np.ascontiguousarray((down * taper).reshape(-1, len(ys)).T, np.float32)
        self._forward_across = np.ascontiguousarray((across * taper).swapaxes(1, 2), np.float32)
        self._inverse_down = np.ascontiguousarray((down * weights).reshape(-1, len(ys)).T, np.float32)
        self._inverse_across = np.ascontiguousarray((across * weights).swapaxes(1, 2), np.float32)

    def compute_spectrum(self, values: Float32Array) -> Float32Array:
        """Return the spectrum of rows × columns × channels `values`, which are taken as zero elsewhere."""
        rows, columns, channel_count = values.shape
        # Each product sums over the first axis, and appends an axis of frequencies.
        sums = (values.reshape(rows, -1).T @ self._forward_down).reshape(columns, -1).T @ self._forward_across
        spectrum = np.empty((2, channel_count, 2, self._frequency_count**2), np.float32)
        _convert_sums_to_spectrum(sums.reshape(spectrum.shape), spectrum)
        return spectrum.reshape(2, channel_count, -1)

    def invert_spectrum(self, spectrum: Float32Array) -> Float32Array:
        """Return the rows × columns × channels values of `spectrum` at this transform's positions."""
        channel_count = spectrum.shape[1]
        sums = np.empty((2, channel_count, 2, self._frequency_count**2), np.float32)
        _convert_spectrum_to_sums(spectrum.reshape(sums.shape), sums)
        cosines, sines = self._inverse_across @ sums.reshape(2, -1, self._frequency_count).swapaxes(1, 2)
        values = self._inverse_down @ (cosines + sines).reshape(-1, 2 * self._frequency_count).T
        return values.reshape(len(values), -1, channel_count)


def compute_gaussian_spectrum(side: int, x: float, y: float, std: float) -> Float32Array:
    """Return the one-channel spectrum of a Gaussian of height 1 and `std` at `x`, `y`, in a window of `side` cells."""
    spectrum = np.empty((2, 2, side // 2 + 1, side // 2 + 1), np.float32)
    _fill_gaussian_spectrum(2 * math.pi / side, float(x), float(y), float(std), spectrum)
    return spectrum.reshape(2, 1, -1)


@compiled
def _convert_sums_to_spectrum(sums: Float32Array, spectrum: Float32Array) -> None:
    """Fill `spectrum` from `sums`, the products with the horizontal (axis 0) and vertical (axis 2) cosines and sines.

    exp(−i(a ± b)) = (cos a · cos b ∓ sin a · sin b) − i(sin a · cos b ± cos a · sin b).
    """
    for channel in range(sums.shape[1]):
        for f in range(sums.shape[3]):
            cos_cos, sin_sin = sums[0, channel, 0, f], sums[1, channel, 1, f]
            spectrum[0, channel, 0, f] = cos_cos - sin_sin
            spectrum[0, channel, 1, f] = cos_cos + sin_sin
        for f in range(sums.shape[3]):
            sin_cos, cos_sin = sums[0, channel, 1, f], sums[1, channel, 0, f]
            spectrum[1, channel, 0, f] = -sin_cos - cos_sin
            spectrum[1, channel, 1, f] = cos_sin - sin_cos


@compiled
def _convert_spectrum_to_sums(spectrum: Float32Array, sums: Float32Array) -> None:
    """Fill `sums` from `spectrum`: the inverse of `_convert_sums_to_spectrum`."""
    half = np.float32(0.5)
    for channel in range(sums.shape[1]):
        for f in range(sums.shape[3]):
            positive, negative = spectrum[0, channel, 0, f], spectrum[0, channel, 1, f]
            sums[0, channel, 0, f] = half * (negative + positive)
            sums[1, channel, 1, f] = half * (negative - positive)
        for f in range(sums.shape[3]):
            positive, negative = spectrum[1, channel, 0, f], spectrum[1, channel, 1, f]
            sums[0, channel, 1, f] = -half * (negative + positive)
            sums[1, channel, 0, f] = half * (negative - positive)


@compiled
def _fill_gaussian_spectrum(angle_step: float, x: float, y: float, std: float, spectrum: Float32Array) -> None:
    """Fill parts × signs × u × v `spectrum` with 2π·std² · exp(−½·std²·(u² + v²) − i(u·y ± v·x))."""
    count = spectrum.shape[2]
    down, across = np.empty(count, np.complex128), np.empty(count, np.complex128)
    for k in range(count):
        magnitude = math.sqrt(2 * math.pi) * std * math.exp(-0.5 * (std * angle_step * k) ** 2)
        down[k] = cmath.rect(magnitude, -angle_step * k * y)
        across[k] = cmath.rect(magnitude, -angle_step * k * x)
    for sign in range(2):
        for u in range(count):
            for v in range(count):
                value = down[u] * (across[v].conjugate() if sign else across[v])
                spectrum[0, sign, u, v] = value.real
                spectrum[1, sign, u, v] = value.imag
