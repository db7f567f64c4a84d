"""Rectangular regions of an image: slices, sums and non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ...core.geometry import Box, Float64Array, compute_fraction_inside

_SUPPRESSION_CONTAINMENT = 0.5  # fraction of the smaller box


class Blob(NamedTuple):
    """A detected region. `salience` ranks the detections of one detector in one image."""

    box: Box
    salience: float


def suppress_non_maxima(blobs: Iterable[Blob]) -> list[Blob]:
    """Sort `blobs` by descending salience, and keep only the first of nested ones, such as a face and its body."""
    kept: list[Blob] = []
    for blob in sorted(blobs, key=lambda blob: -blob.salience):
        if all(compute_containment(blob.box, other.box) <= _SUPPRESSION_CONTAINMENT for other in kept):
            kept.append(blob)
    return kept


def compute_containment(first: Box, second: Box) -> float:
    """Return the intersection of `first` and `second` as a fraction of the smaller box."""
    return max(compute_fraction_inside(first, second), compute_fraction_inside(second, first))


def get_slices(box: Box, margin: float = 0) -> tuple[slice, slice]:
    """Return the rows and columns that `box` touches, extended by `margin` pixels on each side."""
    rows = slice(max(math.floor(box.y - margin), 0), max(math.ceil(box.y + box.height + margin), 0))
    columns = slice(max(math.floor(box.x - margin), 0), max(math.ceil(box.x + box.width + margin), 0))
    return rows, columns


def sum_rectangles(
    integral: Float64Array, left: NDArray[Any], top: NDArray[Any], right: NDArray[Any], bottom: NDArray[Any]
) -> tuple[Float64Array, Float64Array]:
    """Return the sum and the pixel count of each rectangle.

    `left`, `top`, `right` and `bottom` are valid indices into `integral`, a result of `cv2.integral`.
    """
    top_offset = top * integral.shape[1]
    bottom_offset = bottom * integral.shape[1]
    take = integral.take
    sums = take(bottom_offset + right) - take(top_offset + right) - take(bottom_offset + left) + take(top_offset + left)
    return sums, (right - left) * (bottom - top)
