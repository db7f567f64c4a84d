"""A coarse search over every scale, rotation and translation, on thumbnails."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy import fft

from ..core.geometry import Float64Array
from .edges import compute_edge_fields, view_as_complex, view_as_real
from .samples import Sample

_WIDTH_RATIO_RANGE = (0.2, 3.0)
"""The width of the thermal view over that of the RGB view."""
_ROTATIONS_DEGREES = (-9, -6, -3, 0, 3, 6, 9)
_SCALE_STEP = 1.04
_THUMBNAIL_SIDE = 64
"""The side in pixels of a square with the area of the narrower view's thumbnail."""
_MIN_OVERLAP = 0.4


def search_similarities(samples: Sequence[Sample], pixel_aspect: float) -> Iterator[tuple[float, Float64Array]]:
    """Yield the score and the matrix of the best similarity for `samples`, at each scale.

    `pixel_aspect` is a thermal pixel's height over its width.
    """
    rgb_width, rgb_height = samples[0]["rgb"].size
    thermal_width, thermal_height = samples[0]["thermal"].size
    low, high = (math.log(ratio * rgb_width / thermal_width) for ratio in _WIDTH_RATIO_RANGE)
    for scale in np.exp(np.arange(low, high, math.log(_SCALE_STEP))):
        min_area = min(rgb_width * rgb_height, thermal_width * thermal_height * pixel_aspect * scale**2)
        zoom = _THUMBNAIL_SIDE / math.sqrt(min_area)
        yield _search_at_scale(samples, zoom, (zoom * scale, zoom * scale * pixel_aspect))


def _search_at_scale(
    samples: Sequence[Sample], zoom: float, thermal_zoom: tuple[float, float]
) -> tuple[float, Float64Array]:
    fixed, to_fixed = zip(*(sample["rgb"].resize_image(zoom, zoom) for sample in samples), strict=True)
    moving, to_moving = zip(*(sample["thermal"].resize_image(*thermal_zoom) for sample in samples), strict=True)
    fixed_shape = np.array(fixed[0].shape)
    moving_shape = np.array(moving[0].shape)
    min_shape = np.minimum(fixed_shape, moving_shape)
    # Shifts that wrap around at this FFT size overlap too little to count.
    shape = [fft.next_fast_len(int(side)) for side in fixed_shape + moving_shape - _MIN_OVERLAP * min_shape + 1]
    min_shifts = (_MIN_OVERLAP * min_shape).astype(int) - moving_shape
    shifts = [start + np.arange(count) for start, count in zip(min_shifts, shape, strict=True)]
    overlap_heights, overlap_widths = (
        (np.minimum(shift + moving_extent, fixed_extent) - np.maximum(shift, 0)).clip(0)
        for shift, moving_extent, fixed_extent in zip(shifts, moving_shape, fixed_shape, strict=True)
    )
    overlap = np.outer(overlap_heights, overlap_widths)
    weight = (overlap >= _MIN_OVERLAP * min_shape.prod()) / np.sqrt(np.maximum(overlap, 1))
    is_foreground = [sample["rgb"].is_foreground for sample in samples]
    spectra = fft.fft2(compute_edge_fields(fixed, is_foreground), shape)
    fields = [view_as_real(field) for field in compute_edge_fields(moving, is_foreground)]
    best = (-math.inf, np.eye(3))
    for degrees in _ROTATIONS_DEGREES:
        rotation = cv2.getRotationMatrix2D(tuple(((moving_shape[::-1] - 1) / 2).tolist()), degrees, 1)
        rotated = np.stack([view_as_complex(cv2.warpAffine(field, rotation, field.shape[1::-1])) for field in fields])
        product = (spectra * fft.fft2(rotated, shape).conj()).sum(0)
        # Rotating an image rotates its edges too, and their doubled angles by twice as much.
        scores = (fft.ifft2(product) * np.exp(2j * math.radians(degrees))).real[np.ix_(*shifts)] * weight
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        if scores[row, column] > best[0]:
            aligned = np.vstack([rotation + np.array([[0, 0, shifts[1][column]], [0, 0, shifts[0][row]]]), [0, 0, 1]])
            best = float(scores[row, column]), np.linalg.inv(to_fixed[0]) @ aligned @ to_moving[0]
    return best
