"""Which colours, or which thermal intensities, belong to the target rather than to its surroundings."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array, compiled

BINS_PER_PLANE = 16
LEARNING_RATE = 0.04
FOREGROUND_FRACTION = 0.8
"""The fraction of the box's width and height that counts as target. Its border is often background."""

BinIndices = NDArray[np.uint16]


def compute_bin_indices(planes: Float32Array) -> BinIndices:
    """Return the histogram bin of each pixel of `planes`, a result of `PatchSampler.window`."""
    bins = np.zeros(planes.shape[1:], np.uint16)
    _quantise_planes(planes.reshape(len(planes), -1), bins.reshape(-1))
    return bins


class Histogram:
    """One camera's histograms of the target and of its surroundings, over `plane_count` planes."""

    def __init__(self, plane_count: int) -> None:
        self._frequencies = np.zeros((2, BINS_PER_PLANE**plane_count), np.float32)
        self._probabilities = np.zeros(BINS_PER_PLANE**plane_count, np.float32)
        self._learning_rate = 1.0

    def learn_box(self, bins: BinIndices, x: float, y: float, width: float, height: float) -> None:
        """Update the histograms from the box of `width` and `height` centred on `x`, `y`, in pixels of `bins`."""
        counts = np.zeros_like(self._frequencies)
        _count_bins(bins, float(x), float(y), width / 2, height / 2, counts)
        _update_frequencies(counts, self._learning_rate, self._frequencies, self._probabilities)
        self._learning_rate = LEARNING_RATE

    def add_probabilities(self, bins: BinIndices, weight: float, sums: Float32Array) -> None:
        """Add `weight` × each pixel's probability of being the target's to `sums`, which has the shape of `bins`."""
        _add_table_values(bins.reshape(-1), self._probabilities, float(weight), sums.reshape(-1))


@compiled
def _quantise_planes(planes: Float32Array, bins: BinIndices) -> None:
    for plane in range(len(planes)):
        for i in range(len(bins)):
            level = planes[plane, i] * np.float32(BINS_PER_PLANE) + np.float32((BINS_PER_PLANE + 1) / 2)
            # In this argument order NaN gives bin 0.
            level = min(np.float32(BINS_PER_PLANE - 1), max(np.float32(0), level))
            bins[i] = bins[i] * BINS_PER_PLANE + np.int32(level)


@compiled
def _add_table_values(bins: BinIndices, table: Float32Array, weight: float, sums: Float32Array) -> None:
    for i in range(len(bins)):
        sums[i] += np.float32(weight) * table[bins[i]]


@compiled
def _count_bins(
    bins: BinIndices, x: float, y: float, half_width: float, half_height: float, counts: Float32Array
) -> None:
    """Add the histogram of the box's interior to row 0 of `counts`, and of a margin around the box to row 1."""
    margin = math.sqrt(half_width * half_height)
    top, bottom = max(int(y - half_height - margin), 0), min(int(y + half_height + margin) + 1, bins.shape[0])
    left, right = max(int(x - half_width - margin), 0), min(int(x + half_width + margin) + 1, bins.shape[1])
    for row in range(top, bottom):
        for column in range(left, right):
            distance = max(abs(row + 0.5 - y) / half_height, abs(column + 0.5 - x) / half_width)
            if distance < FOREGROUND_FRACTION:
                counts[0, bins[row, column]] += np.float32(1)
            elif distance > 1:
                counts[1, bins[row, column]] += np.float32(1)


@compiled
def _update_frequencies(
    counts: Float32Array, rate: float, frequencies: Float32Array, probabilities: Float32Array
) -> None:
    """Move `frequencies` towards the normalised `counts` at `rate`, and fill `probabilities` from them."""
    for row in range(2):
        total = np.float32(0)
        for i in range(counts.shape[1]):
            total += counts[row, i]
        scale = np.float32(rate / (total if total > 0 else 1))
        for i in range(counts.shape[1]):
            # The offset keeps an empty bin from decaying into denormal numbers, which are slow.
            frequencies[row, i] = np.float32(1 - rate) * frequencies[row, i] + scale * counts[row, i] + np.float32(1e-9)
    for i in range(len(probabilities)):
        probabilities[i] = frequencies[0, i] / (frequencies[0, i] + frequencies[1, i] + np.float32(1e-3))
