"""Detection of moving objects by frame differencing, with compensation of the camera's motion."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array
from ...core.geometry import Box, Float64Array, compute_fraction_inside
from .blob_detection import detect_blobs
from .downscaled_image import DownscaledImage
from .regions import Blob, get_slices, suppress_non_maxima

_COMPARISON_AGES = (0.3, 0.6, 0.9)  # s; a change must be present against two of the three images
_MIN_CHANGE = 6.0  # standard deviations of the noise
_MIN_RELATIVE_CHANGE = 0.12  # fraction of the image's range
_MAX_CHANGED_FRACTION = 0.3  # of the image; a larger change is caused by the camera
_MIN_CHANGED_BLOB_FRACTION = 0.03
_MIN_MATCH_COUNT = 12
_MAX_REGION_COUNT = 16
_ALIGNMENT_TOLERANCE_KERNEL = np.ones((3, 3), np.uint8)
_CLOSING_KERNEL = np.ones((11, 5), np.uint8)


@dataclass(eq=False)
class _BufferedImage:
    stamp: float
    values: Float32Array
    homography_to_newest: Float64Array


class MotionDetector:
    """Buffers the last second of one camera's images."""

    def __init__(self) -> None:
        self._buffer: deque[_BufferedImage] = deque(maxlen=32)
        self._previous_gray: Float32Array | None = None

    def detect_motion(
        self, image: DownscaledImage, stamp: float, shift: Float64Array
    ) -> tuple[list[Blob], Float64Array]:
        """Return the moving objects by descending salience, and the background's homography since the last call.

        `image` was taken at `stamp` (s). `shift` is an initial estimate of the background's motion, in its pixels.
        """
        low, high = np.percentile(image.gray[::4, ::4], (1, 99)).tolist()
        value_range = max(high - low, 20 * image.noise_std)
        homography = np.eye(3)
        if self._previous_gray is not None:
            previous, current = (
                ((gray - low) * (255 / value_range)).clip(0, 255).astype(np.uint8)
                for gray in (self._previous_gray, image.gray)
            )
            homography = _estimate_homography(previous, current, shift)
        self._previous_gray = image.gray
        for buffered in self._buffer:
            buffered.homography_to_newest = homography @ buffered.homography_to_newest
        self._buffer.append(_BufferedImage(stamp, image.values, np.eye(3)))
        while len(self._buffer) > 1 and stamp - self._buffer[1].stamp >= _COMPARISON_AGES[-1]:
            self._buffer.popleft()
        if stamp - self._buffer[0].stamp < _COMPARISON_AGES[-1] - 0.01:
            return [], homography
        first, second, third = (
            _compute_change(image, min(self._buffer, key=lambda buffered: abs(stamp - buffered.stamp - age)))
            for age in _COMPARISON_AGES
        )
        median_change = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
        is_changed = median_change > max(_MIN_CHANGE * image.noise_std, _MIN_RELATIVE_CHANGE * value_range)
        if not 0 < is_changed.mean() < _MAX_CHANGED_FRACTION:
            return [], homography
        return _extract_changed_regions(image, median_change, is_changed), homography


def create_translation(shift: Float64Array) -> Float64Array:
    """Return the homography that translates points by `shift`."""
    return np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])


def _estimate_homography(previous: NDArray[np.uint8], current: NDArray[np.uint8], shift: Float64Array) -> Float64Array:
    """Fit a homography to tracked corners. Without enough inliers, as on a clear sky, translate by `shift`."""
    fallback = create_translation(shift)
    corners = cv2.goodFeaturesToTrack(previous, 150, 0.003, 10)
    if corners is None or len(corners) < _MIN_MATCH_COUNT:
        return fallback
    predicted = corners + shift.astype(np.float32)
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(
        previous, current, corners, predicted, winSize=(15, 15), flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    is_matched = status.ravel() > 0
    if is_matched.sum() < _MIN_MATCH_COUNT:
        return fallback
    homography, inliers = cv2.findHomography(corners[is_matched], tracked[is_matched], cv2.RANSAC, 0.7, maxIters=200)
    if homography is None or inliers.sum() < max(_MIN_MATCH_COUNT, is_matched.sum() / 3):
        return fallback
    # Inliers that all lie on one object describe that object's motion.
    inlier_extent = np.ptp(corners[is_matched][inliers.ravel() > 0].reshape(-1, 2), axis=0)
    return np.asarray(homography) if inlier_extent[0] > previous.shape[1] / 3 else fallback


def _compute_change(image: DownscaledImage, buffered: _BufferedImage) -> Float32Array:
    """Return each pixel's distance from the value range of its 3×3 neighborhood in `buffered`, or 0 outside that."""
    homography = buffered.homography_to_newest
    warped = cv2.warpPerspective(buffered.values, homography, image.size, borderMode=cv2.BORDER_REPLICATE)
    warped += np.median((image.values - warped)[::8, ::8], axis=(0, 1))  # Compensates for automatic exposure.
    change = np.maximum(
        image.values - cv2.dilate(warped, _ALIGNMENT_TOLERANCE_KERNEL),
        cv2.erode(warped, _ALIGNMENT_TOLERANCE_KERNEL) - image.values,
    )
    mask = cv2.warpPerspective(np.ones(image.size[::-1], np.uint8), homography, image.size, flags=cv2.INTER_NEAREST)
    return np.asarray((change if change.ndim == 2 else change.max(2)) * mask)


def _extract_changed_regions(image: DownscaledImage, change: Float32Array, is_changed: NDArray[np.bool_]) -> list[Blob]:
    """A uniform object changes only at its outline, so an intensity blob's box is preferred to a changed region's."""
    blob_boxes = [blob.box for blob in detect_blobs(image) + detect_blobs(image, dark=True)]
    boxes = [box for box in blob_boxes if is_changed[get_slices(box)].mean() > _MIN_CHANGED_BLOB_FRACTION]
    closed_mask = cv2.morphologyEx(is_changed.view(np.uint8), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    stats = cv2.connectedComponentsWithStats(closed_mask)[2][1:]
    for x, y, width, height, area in stats[np.argsort(-stats[:, cv2.CC_STAT_AREA])][:_MAX_REGION_COUNT].tolist():
        box = Box(x, y, width, height)
        short_side, long_side = sorted((width, height))
        is_inside = x > 0 and y > 0 and x + width < image.size[0] and y + height < image.size[1]
        is_compact = short_side >= 5 and long_side <= 5 * short_side and area > 0.3 * width * height
        # More change nearby indicates a fragment of a larger object, such as a hand.
        is_isolated = is_changed[get_slices(box, 8 + long_side / 2)].sum() < 1.3 * is_changed[get_slices(box)].sum()
        is_in_blob = any(compute_fraction_inside(box, blob_box) > 0.25 for blob_box in blob_boxes)
        if is_inside and is_compact and is_isolated and not is_in_blob:
            boxes.append(box)
    return suppress_non_maxima(
        Blob(box, float(change[get_slices(box)][is_changed[get_slices(box)]].sum())) for box in boxes
    )
