"""Estimates the shift of the whole image between two frames, by phase correlation of thumbnails."""

from __future__ import annotations

import functools
import math

import cv2
import numpy as np

from ..cameras.health.thumbnail import Thumbnail
from ..core.compiled import Float32Array, compiled
from ..core.correlation import find_subpixel_peak, get_taper
from ..core.geometry import Float64Array

MIN_PEAK_SIGNIFICANCE = 8.0
"""Standard deviations by which the correlation peak must exceed the mean. Pure noise reaches about 4.5."""


class CameraMotion:
    """Compares each of one camera's thumbnails with the previous one."""

    def __init__(self) -> None:
        self._spectrum: Float32Array | None = None

    def estimate_shift(self, thumbnail: Thumbnail) -> Float64Array | None:
        """Return the shift of `thumbnail` from the previous one, in fractions of its size, or None if it is unclear."""
        rows, columns = thumbnail.pixels.shape
        previous = self._spectrum
        # At unit energy, the products of two spectra fit float32 whatever the image's units.
        scale = 1 / math.sqrt(thumbnail.energy + 1e-30)
        self._spectrum = cv2.dft(cv2.multiply(thumbnail.pixels, get_taper(rows, columns), scale=scale))
        if previous is None or previous.shape != self._spectrum.shape:
            return None
        phases = np.zeros(previous.shape, np.float32)
        energy = _compute_cross_phases(self._spectrum, previous, _get_low_pass_weights(rows, columns), phases)
        surface = cv2.idft(phases)
        row, column = divmod(int(surface.argmax()), columns)
        # The surface's mean is zero, as the constant term was dropped. Its variance follows by Parseval's theorem.
        if surface.item(row, column) <= MIN_PEAK_SIGNIFICANCE * math.sqrt(2 * energy):
            return None
        x, y = find_subpixel_peak(surface, row, column).tolist()
        return np.array([(x / columns + 0.5) % 1 - 0.5, (y / rows + 0.5) % 1 - 0.5])


@functools.lru_cache(maxsize=8)
def _get_low_pass_weights(rows: int, columns: int) -> Float32Array:
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)[1:-1])
    return np.asarray(np.exp(-((frequency / 0.25) ** 2)), np.float32)


@compiled
def _compute_cross_phases(
    current: Float32Array, previous: Float32Array, weights: Float32Array, phases: Float32Array
) -> float:
    """Fill `phases` with the cross spectrum of `current` and `previous` at magnitudes `weights`, and return its energy.

    Spectra are in OpenCV's packed format. The first and last columns, which are packed differently, are skipped.
    """
    energy = np.float32(0)
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            a, b = current[row, 2 * column + 1], current[row, 2 * column + 2]
            c, d = previous[row, 2 * column + 1], previous[row, 2 * column + 2]
            real, imaginary = a * c + b * d, b * c - a * d
            scale = weights[row, column] / (math.sqrt(real * real + imaginary * imaginary) + np.float32(1e-20))
            real *= scale
            imaginary *= scale
            phases[row, 2 * column + 1] = real
            phases[row, 2 * column + 2] = imaginary
            energy += real * real + imaginary * imaginary
    return float(energy)
