"""Detection of a camera's on-screen display: text, the icons beside it, and crosshairs."""

from __future__ import annotations

import cv2
import numpy as np

from ...core.compiled import Float32Array
from ...core.geometry import Box
from .downscaled_image import DownscaledImage, convert_to_gray
from .regions import get_slices

_MAX_TEXT_HEIGHT = 0.1  # fraction of the image's height
_MIN_GLYPH_COUNT = 3
_GLYPH_THRESHOLDS = (0.4, 0.65)  # fractions of the box's peak value
_MIN_CROSSHAIR_SIZE = 12  # px of `DownscaledImage.detail`


def is_overlay(image: DownscaledImage, box: Box) -> bool:
    """Return whether `box`, in the pixels of `image.values`, is in a row of text or contains only thin lines."""
    detail = convert_to_gray(image.detail)
    scale = len(detail) / image.size[1]
    box = Box.from_center(box.centre * scale, box.size * scale)
    patch = detail[get_slices(box, 3)]
    background = np.median(np.concatenate([patch[0], patch[-1]]))
    is_dark_on_bright = background - patch.min() > 2 * (patch.max() - background)
    if is_dark_on_bright:
        detail = -detail
    return _is_crosshair(detail, box) or (box.height < _MAX_TEXT_HEIGHT * len(detail) and _is_in_text_row(detail, box))


def _is_crosshair(image: Float32Array, box: Box) -> bool:
    """Return whether `box` is large but contains no stroke thicker than two pixels."""
    patch = image[get_slices(box, 3)]
    strokes = (patch > (np.median(patch) + patch.max()) / 2).view(np.uint8)
    thick_area = cv2.erode(strokes, np.ones((3, 3), np.uint8)).sum()
    return min(box.width, box.height) >= _MIN_CROSSHAIR_SIZE and thick_area <= 0.02 * strokes.sum()


def _is_in_text_row(image: Float32Array, box: Box) -> bool:
    """Return whether several glyphs of about the height of `box` share a baseline in its rows, at any column."""
    rows, _ = get_slices(box, box.height)
    kernel_size = 2 * round(box.height / 2) + 3
    strip = cv2.morphologyEx(image[rows], cv2.MORPH_TOPHAT, np.ones((kernel_size, kernel_size), np.uint8))
    box = Box(box.x, box.y - rows.start, box.width, box.height)
    peak = float(strip[get_slices(box)].max())
    for threshold in _GLYPH_THRESHOLDS:
        stats = cv2.connectedComponentsWithStats((strip > threshold * peak).view(np.uint8))[2][1:]
        heights = stats[:, cv2.CC_STAT_HEIGHT]
        bottoms = stats[:, cv2.CC_STAT_TOP] + heights
        is_in_row = np.abs(bottoms - heights / 2 - box.centre[1]) < 0.5 * box.height + 1
        is_glyph = is_in_row & (heights >= max(4, 0.5 * box.height)) & (heights <= 2 * box.height)
        same_baseline = np.abs(bottoms[is_glyph, None] - bottoms[is_glyph]) <= 1
        same_height = np.abs(heights[is_glyph, None] - heights[is_glyph]) <= 1
        if (same_baseline & same_height).sum(1).max(initial=0) >= _MIN_GLYPH_COUNT:
            return True
    return False
