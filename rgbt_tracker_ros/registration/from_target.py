"""Estimation of the homography from one target's trajectories in both cameras, for views without edges, such as sky."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ..cameras.calibration.registration import HomographyCalibration
from ..cameras.image import Size
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera, Homography, Pixels
from ..core.geometry import Box, Float64Array
from .fitting import TRANSFORM_TYPES, compute_principal_stds, compute_residuals, fit_transform, is_collinear
from .result import RegistrationResult
from .samples import GreyImage, Sample, subtract_background

_MIN_POSITION_COUNT = 12
_MIN_POSITION_SPACING = 0.004
"""As a fraction of an image's longer side. A hovering target would otherwise outweigh the rest of its trajectory."""
_MIN_TRAJECTORY_STD = 0.05
"""Along the principal axis, as a fraction of the thermal image's longer side."""
_INLIER_THRESHOLD = 2.0
"""In pixels of the camera with the lower resolution."""
_MAX_SQUARED_ERROR_RATIO = 0.6
"""A transform with more parameters must reduce the sum of squared residuals to this fraction."""
_MIN_SILHOUETTE_CONTRAST = 6
"""In standard deviations of the target's surroundings."""
_MAX_PLAIN_EDGE_STRENGTH = 0.02
"""As a fraction of the moving target's contrast."""
_RANSAC_ESTIMATORS = (cv2.estimateAffinePartial2D, cv2.estimateAffine2D, cv2.findHomography)
"""In the order of `TRANSFORM_TYPES`."""
_COVERAGE_REMEDY = "Move the target across the whole view that the cameras share"


@dataclass(frozen=True, eq=False)
class TargetTrajectory:
    """One row for each image in which a camera saw the target. The centre of the top left pixel is 0, 0."""

    seconds: Float64Array
    centres: Float64Array
    """The centres of the tracker's boxes."""
    centroids: Float64Array
    """The centroids of the target's silhouette, which do not depend on the initial box. NaN where it has none."""


def estimate_from_target(
    paths: dict[Camera, TargetTrajectory], sizes: dict[Camera, Size], is_user_selected: bool
) -> RegistrationResult:
    """Estimate the homography from a target's `paths` in images of `sizes`. Raises `InputError` if they do not suffice.

    `is_user_selected` is true if the user selected the target. Otherwise it needs silhouettes, a curved path
    and few outliers.
    """
    use_centroids = not is_user_selected or all(np.isfinite(path.centroids).mean() > 0.5 for path in paths.values())
    thermal, rgb = _match_positions(paths, sizes, use_centroids)
    size = sizes["thermal"]
    if len(rgb) < _MIN_POSITION_COUNT:
        raise InputError(
            f"both cameras saw the target at {len(rgb)} positions, and at least {_MIN_POSITION_COUNT} are required. "
            f"{_COVERAGE_REMEDY}"
        )
    scale = compute_principal_stds(rgb)[0] / max(compute_principal_stds(thermal)[0], 1)
    threshold = _INLIER_THRESHOLD * max(scale, 1)
    transform_type, matrix, residuals = _fit_with_ransac(thermal, rgb, size, threshold)
    inliers = residuals <= threshold
    if matrix is None or inliers.sum() < max(_MIN_POSITION_COUNT, (0.5 if is_user_selected else 0.8) * len(rgb)):
        raise InputError(
            f"only {inliers.sum()} of the target's {len(rgb)} positions are inliers. "
            "Check that both boxes contain the same target, and that the cameras' stamps are on one clock"
        )
    is_straight = is_collinear(thermal[inliers], size)
    if compute_principal_stds(thermal[inliers])[0] < _MIN_TRAJECTORY_STD * max(size) or (
        is_straight and not is_user_selected
    ):
        raise InputError(f"the target covers too little of the view. {_COVERAGE_REMEDY}")
    left, top = rgb[inliers].min(0)
    right, bottom = rgb[inliers].max(0)
    description = (
        f"{transform_type}, from one target at {inliers.sum()} positions, excluding {(~inliers).sum()} outliers; the "
        f"mean residual is {residuals[inliers].mean():.1f} px, verified only {'along a line ' * is_straight}"
        f"between RGB pixels {left:.0f},{top:.0f} and {right:.0f},{bottom:.0f}"
    )
    return RegistrationResult(HomographyCalibration(Homography(matrix).matrix, sizes), description)


def compute_silhouette_centroid(image: Pixels, box: Box) -> Float64Array:
    """Return the centroid of the object around `box` against a plain background in `image`, or NaN without one."""
    radius = np.maximum(box.size, 6)
    left, top = np.floor(box.centre - radius).clip(0).astype(int).tolist()
    right, bottom = np.ceil(box.centre + radius).clip(0, image.shape[1::-1]).astype(int).tolist()
    if min(right - left, bottom - top) < 5:
        return np.full(2, np.nan)
    grey = GreyImage.from_pixels(image[top:bottom, left:right]).resize_image(1, 1)[0]
    is_border = np.ones(grey.shape, bool)
    is_border[1:-1, 1:-1] = False
    border_std = float(grey[is_border].std())
    contrast = np.abs(grey - np.median(grey[is_border]))
    peak = float(contrast.max())
    if peak <= _MIN_SILHOUETTE_CONTRAST * border_std or contrast[is_border].max() > peak / 2:
        return np.full(2, np.nan)
    # Weights are clipped, so that a hot motor or a bright patch does not bias the centroid.
    moments = cv2.moments((contrast - max(3 * border_std, 0.1 * peak)).clip(0, 0.3 * peak))
    return np.array([left + moments["m10"] / moments["m00"], top + moments["m01"] / moments["m00"]])


def find_single_moving_target(samples: Sequence[Sample]) -> dict[Camera, tuple[int, Box]] | None:
    """Return each camera's stamp and box in the first of `samples` in which both see exactly one small object move."""
    for sample, foreground in zip(samples, subtract_background(samples), strict=True):
        boxes = {camera: box for camera in CAMERAS if (box := _find_single_blob(foreground[camera]))}
        if len(boxes) == 2:
            return {camera: (sample[camera].stamp_ns, box) for camera, box in boxes.items()}
    return None


def has_plain_background(samples: Sequence[Sample]) -> bool:
    """Return whether the background of `samples` has only weak edges in both cameras, relative to the foreground."""
    for camera in CAMERAS:
        images = [sample[camera].grey for sample in samples]
        background = np.median(images, axis=0)
        edges = np.abs(cv2.GaussianBlur(background, (0, 0), 1) - cv2.GaussianBlur(background, (0, 0), 4))
        contrast = np.median([np.abs(cv2.GaussianBlur(image - background, (0, 0), 1)).max() for image in images])
        if np.percentile(edges, 95) > _MAX_PLAIN_EDGE_STRENGTH * contrast:
            return False
    return True


def _find_single_blob(foreground: GreyImage) -> Box | None:
    contrast = np.abs(cv2.GaussianBlur(foreground.grey, (0, 0), 1))
    peak = float(contrast.max())
    if peak <= 3 * _MIN_SILHOUETTE_CONTRAST * np.median(contrast):
        return None
    x, y, width, height = cv2.boundingRect((contrast > 0.3 * peak).astype(np.uint8))
    if max(width, height) > max(contrast.shape) / 6:
        return None
    scale = foreground.size[0] / contrast.shape[1]
    return Box(scale * x, scale * y, scale * width, scale * height)


def _match_positions(
    paths: dict[Camera, TargetTrajectory], sizes: dict[Camera, Size], use_centroids: bool
) -> tuple[Float64Array, Float64Array]:
    """Return distinct, simultaneous thermal and RGB positions. The faster camera's are interpolated."""
    times = {}
    points = {}
    for camera, path in paths.items():
        positions = path.centroids if use_centroids else path.centres
        is_valid = np.isfinite(positions).all(1)
        times[camera], indices = np.unique(path.seconds[is_valid], return_index=True)
        points[camera] = positions[is_valid][indices]
        if len(indices) < 2:
            return np.empty((0, 2)), np.empty((0, 2))
    periods = {camera: np.median(np.diff(times[camera])) for camera in CAMERAS}
    fast, slow = sorted(CAMERAS, key=periods.__getitem__)
    next_indices = np.searchsorted(times[fast], times[slow]).clip(1, len(times[fast]) - 1)
    earlier = times[fast][next_indices - 1]
    later = times[fast][next_indices]
    is_covered = (earlier <= times[slow]) & (times[slow] <= later) & (later - earlier < 2.5 * periods[fast])
    points[fast] = np.column_stack([np.interp(times[slow], times[fast], axis) for axis in points[fast].T])
    points = {camera: points[camera][is_covered] for camera in CAMERAS}
    cells = np.hstack([points[camera] // (_MIN_POSITION_SPACING * max(sizes[camera])) for camera in CAMERAS])
    distinct: NDArray[np.intp] = np.unique(cells, axis=0, return_index=True)[1]
    return points["thermal"][distinct], points["rgb"][distinct]


def _fit_with_ransac(
    thermal: Float64Array, rgb: Float64Array, size: Size, threshold: float
) -> tuple[str, Float64Array | None, Float64Array]:
    """Return the type, matrix and residuals of the simplest transform that no other clearly beats."""
    best_type, best_matrix, best_residuals = "", None, np.full(len(rgb), np.inf)
    for transform_type, estimate in zip(TRANSFORM_TYPES, _RANSAC_ESTIMATORS, strict=True):
        mask = estimate(thermal, rgb, method=cv2.RANSAC, ransacReprojThreshold=threshold)[1]
        inliers = np.zeros(len(rgb), bool) if mask is None else mask.ravel() > 0
        if inliers.sum() < 4 or (matrix := fit_transform(transform_type, thermal[inliers], rgb[inliers], size)) is None:
            continue
        residuals = compute_residuals(matrix, thermal, rgb)
        if best_matrix is None or _is_better_fit(residuals, best_residuals, threshold):
            best_type, best_matrix, best_residuals = transform_type, matrix, residuals
    return best_type, best_matrix, best_residuals


def _is_better_fit(residuals: Float64Array, previous: Float64Array, threshold: float) -> bool:
    """Return whether `residuals` has no fewer inliers than `previous`, and a clearly smaller error on them."""
    inliers = residuals <= threshold
    has_smaller_error = np.sum(residuals[inliers] ** 2) < _MAX_SQUARED_ERROR_RATIO * np.sum(previous[inliers] ** 2)
    return bool(has_smaller_error and inliers.sum() >= (previous <= threshold).sum())
