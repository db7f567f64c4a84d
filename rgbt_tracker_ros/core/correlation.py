"""Tapers and subpixel peaks, for the stages that correlate images."""

from __future__ import annotations

import functools

import numpy as np

from .compiled import Float32Array
from .geometry import Float64Array


@functools.lru_cache(maxsize=8)
def get_taper(rows: int, columns: int) -> Float32Array:
    """Return a `rows` × `columns` window that is flat in the middle, so that most of an image counts in full."""
    down, across = (np.minimum(1, 3 * np.hanning(count + 2)[1:-1]) for count in (rows, columns))
    return np.outer(down, across).astype(np.float32)


def find_parabola_peak(before: float, middle: float, after: float) -> float:
    """Return the offset from `middle`, within ±0.5, of the maximum of the parabola through it, `before` and `after`."""
    return 0.5 * (after - before) / max(2 * middle - before - after, abs(after - before), 1e-12)


def find_subpixel_peak(surface: Float32Array, row: int, column: int) -> Float64Array:
    """Return the x and y, between samples, of the local maximum at `row` and `column` of a periodic `surface`."""
    rows, columns = surface.shape
    maximum = surface.item(row, column)
    across = find_parabola_peak(surface.item(row, column - 1), maximum, surface.item(row, (column + 1) % columns))
    down = find_parabola_peak(surface.item(row - 1, column), maximum, surface.item((row + 1) % rows, column))
    return np.array([column + across, row + down])
