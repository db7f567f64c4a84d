"""Detection of compact regions that are brighter, or darker, than their surroundings.

The image is thresholded at several levels, and each connected component is compared with the ring around it. This
rejects a horizon, a building or a cloud, whose ring contains similar values or whose outline is blurred.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array
from ...core.geometry import Box
from .downscaled_image import DownscaledImage
from .regions import Blob, get_slices, sum_rectangles, suppress_non_maxima

_LEVEL_COUNT = 9
_TOP_HAT_KERNEL = np.ones((21, 21), np.uint8)
_NEIGHBOR_KERNEL = np.ones((3, 3), np.uint8)
_MAX_START_PADDING = 4.0  # px

# Contrast: the region's level minus its ring's.
_MIN_CONTRAST = 8.0  # standard deviations of the noise
_MIN_RELATIVE_CONTRAST = 0.25  # fraction of the image's range; rejects thin clouds
_SUFFICIENT_CONTRAST = 30.0  # standard deviations of the noise; overrides the range, which is wide in 16 bits
_MIN_SHARPNESS = 0.3  # fraction of the contrast that is lost within 2 px of the outline

# Shape. A featureless region is tiny or a filled rectangle, so it could be a window.
_MAX_ASPECT_RATIO = 6.0
_MAX_RELATIVE_WIDTH = 0.6  # fraction of the image's width
_BORDER_WIDTH = 3  # px that count as outside the image, since some cameras write telemetry there
_MIN_FILL_RATIO = 0.3  # fraction of the box; rejects clutter that thin lines connect
_FEATURELESS_FILL_RATIO = 0.75
_FEATURELESS_AREA = 40  # px

# Preselection. The z-score is the contrast in standard deviations of the ring.
_MIN_Z_SCORE = 2.2
_MIN_FEATURELESS_Z_SCORE = 6.5
_MAX_CANDIDATES_PER_LEVEL = 24

# Verification. The separation is the region's level minus the ring's maximum, in units of the ring's range.
_MIN_SEPARATION = 0.45
_MIN_SATURATED_SEPARATION = 0.7  # for a saturated region, if other regions are as bright
_ISOLATED_SEPARATION = 2.7  # as against the sky; a region with less must not resemble a window
_MAX_EQUALLY_BRIGHT_AREA = 0.3  # elsewhere in the image, as a fraction of the region's area


def detect_blobs(image: DownscaledImage, *, dark: bool = False) -> list[Blob]:
    """Return the bright blobs of `image`, or its `dark` ones, by descending salience.

    No blob is nested in another, or touches the left or right border.
    """
    values, saturation = (-image.gray, math.inf) if dark else (image.gray, image.saturation)
    noise_std = image.noise_std
    median = float(np.median(values[::4, ::4]))
    values = values - median
    value_range = float(np.ptp(np.percentile(values[::4, ::4], (2, 98))))
    min_contrast = max(_MIN_RELATIVE_CONTRAST * value_range, _MIN_CONTRAST * noise_std)
    min_contrast = min(min_contrast, _SUFFICIENT_CONTRAST * noise_std)
    label_images = []
    tables = []
    for level, mask in enumerate(_generate_masks(values, min_contrast)):
        count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        label_images.append(labels)
        tables.append(np.column_stack([stats, np.full(count, level), np.arange(count)])[1:])
    if not tables:
        return []
    candidates = _select_candidates(values, label_images, np.vstack(tables), min_contrast)
    blobs = (
        _verify_candidate(values, noise_std, saturation - median, label_images[level], label, Box(*bounds))
        for *bounds, _, level, label in candidates.tolist()
    )
    return suppress_non_maxima(filter(None, blobs))


def pad_start_box(box: Box) -> Box:
    """Pad a small `box`, since a blob is only the hottest part of a distant object and a tracker needs its outline.

    A tall box is not padded, since its height may give the range.
    """
    if box.height > 1.8 * box.width:
        return box
    padding = _MAX_START_PADDING * min(max(2 - box.height / 24, 0), 1)
    return Box.from_center(box.centre, box.size + 2 * padding)


def _generate_masks(image: Float32Array, min_contrast: float) -> Iterator[NDArray[np.bool_]]:
    """Threshold `image` for large objects, and then its top-hat transform for small objects on a gradient."""
    peak = float(cv2.blur(image, (3, 3)).max())
    if peak > min_contrast:
        for threshold in np.linspace(0, peak, _LEVEL_COUNT + 2)[1:-1].tolist():
            yield image > threshold
    top_hat = cv2.morphologyEx(image, cv2.MORPH_TOPHAT, _TOP_HAT_KERNEL)
    threshold = float(top_hat.max())
    for _ in range(_LEVEL_COUNT):
        threshold *= 0.6
        if threshold < 0.6 * min_contrast:
            return
        yield top_hat > threshold


def _compute_ring_width(width: Any, height: Any) -> Any:
    return 8 + 0.5 * np.sqrt(width * height)


def _is_featureless(area: Any, width: Any, height: Any) -> Any:
    return (area < _FEATURELESS_AREA) | (area > _FEATURELESS_FILL_RATIO * width * height)


def _has_valid_shape(regions: NDArray[Any], row_count: int, column_count: int) -> NDArray[np.bool_]:
    """Return whether each region is compact, and is not truncated by the border unless it is a close person."""
    x, y, width, height, area = regions.T[:5]
    is_compact = (np.maximum(width, height) <= _MAX_ASPECT_RATIO * np.minimum(width, height)) & (area >= 3)
    is_compact &= (area >= _MIN_FILL_RATIO * width * height) & (width <= _MAX_RELATIVE_WIDTH * column_count)
    fits_horizontally = (x >= _BORDER_WIDTH) & (x + width <= column_count - _BORDER_WIDTH)
    fits_vertically = (y >= _BORDER_WIDTH) & (y + height <= row_count - _BORDER_WIDTH)
    is_close_person = (height > 1.2 * width) & (height > row_count / 2)
    return np.asarray(is_compact & fits_horizontally & (fits_vertically | is_close_person))


def _select_candidates(
    image: Float32Array, label_images: list[NDArray[Any]], regions: NDArray[Any], min_contrast: float
) -> NDArray[Any]:
    """Return the `regions` that pass the vectorized tests, sorted by level and then by descending z-score.

    Each row is `x, y, width, height, area, level, label`, where `level` is an index into `label_images`.
    """
    regions = regions[_has_valid_shape(regions, *image.shape)]
    x, y, width, height, area, levels, labels = regions.T
    corners = np.array([x, y, x + width, y + height])
    sums = np.zeros(len(regions))
    for level in np.unique(levels).tolist():
        in_level = levels == level
        left, top, right, bottom = corners[:, in_level]
        crop = np.s_[top.min() : bottom.max(), left.min() : right.max()]
        is_labeled = label_images[level][crop] > 0
        sums[in_level] = np.bincount(label_images[level][crop][is_labeled], image[crop][is_labeled])[labels[in_level]]
    inner_corners, outer_corners = (
        np.rint(corners.T + np.outer(margin, (-1, -1, 1, 1))).clip(0, image.shape[::-1] * 2).astype(int).T
        for margin in (1, _compute_ring_width(width, height))
    )
    moments = []
    for integral in cv2.integral2(image, sdepth=cv2.CV_64F, sqdepth=cv2.CV_64F):
        outer_sums, outer_counts = sum_rectangles(integral, *outer_corners)
        inner_sums, inner_counts = sum_rectangles(integral, *inner_corners)
        moments.append((outer_sums - inner_sums) / np.maximum(outer_counts - inner_counts, 1))
    ring_mean, ring_mean_square = moments
    contrast = sums / area - ring_mean
    z_scores = contrast / np.sqrt(np.maximum(ring_mean_square - ring_mean**2, 1e-6 * min_contrast**2))
    min_z_scores = np.where(_is_featureless(area, width, height), _MIN_FEATURELESS_Z_SCORE, _MIN_Z_SCORE)
    is_accepted = (z_scores > min_z_scores) & (contrast > min_contrast)
    order = np.lexsort((-z_scores, levels))
    order = order[is_accepted[order]]
    ranks = np.arange(len(order)) - np.searchsorted(levels[order], levels[order])
    return np.asarray(regions[order[ranks < _MAX_CANDIDATES_PER_LEVEL]])


def _verify_candidate(
    image: Float32Array, noise_std: float, saturation: float, labels: NDArray[Any], label: int, box: Box
) -> Blob | None:
    """Return the component `label` as a blob if it is well separated from its ring and has a sharp outline."""
    crop = get_slices(box, _compute_ring_width(box.width, box.height))
    patch = image[crop]
    mask = (labels[crop] == label).view(np.uint8)
    dilated_mask = cv2.dilate(mask, _NEIGHBOR_KERNEL, iterations=2)
    interior = patch[mask > 0]
    ring = patch[dilated_mask == 0]
    if not len(ring):
        return None
    (level,) = _compute_quantiles(interior, 0.5)
    ring_min, ring_median, ring_max = _compute_quantiles(ring, 0.05, 0.5, 0.97)
    contrast = level - ring_median
    separation = (level - ring_max) / max(ring_max - ring_min, 3 * noise_std)
    if separation < _MIN_SEPARATION:
        return None
    if separation < _ISOLATED_SEPARATION:
        is_building = box.width > max(box.height, image.shape[1] / 3)
        if is_building or _is_featureless(len(interior), box.width, box.height):
            return None
        # A saturated region cannot exceed the rest of the image, whatever its temperature.
        is_saturated = level >= saturation and separation > _MIN_SATURATED_SEPARATION
        if not is_saturated and _has_equally_bright_regions(image, box, interior, contrast):
            return None
    inner_edge = patch[mask > cv2.erode(mask, _NEIGHBOR_KERNEL, iterations=2)]
    outer_edge = patch[dilated_mask > cv2.dilate(mask, _NEIGHBOR_KERNEL)]
    edge_step = float(inner_edge.mean() - outer_edge.mean()) if len(inner_edge) and len(outer_edge) else 0.0
    return None if edge_step < _MIN_SHARPNESS * contrast else Blob(box, edge_step * len(interior) ** 0.3)


def _compute_quantiles(values: Float32Array, *fractions: float) -> list[float]:
    """Return quantiles without interpolation. On small arrays this is much faster than `np.quantile`."""
    ranks = [int(fraction * len(values)) for fraction in fractions]
    return list(np.partition(values, ranks)[ranks].tolist())


def _has_equally_bright_regions(image: Float32Array, box: Box, interior: Float32Array, contrast: float) -> bool:
    """Return whether a large area outside `box` is as bright as the brightest values of `interior`.

    This holds for a window among windows. Other people expose too little skin to reject a person.
    """
    is_bright = image > _compute_quantiles(interior, 0.98)[0] - 0.25 * contrast
    outside_count = np.count_nonzero(is_bright) - np.count_nonzero(is_bright[get_slices(box, 2)])
    return bool(outside_count > _MAX_EQUALLY_BRIGHT_AREA * len(interior))
