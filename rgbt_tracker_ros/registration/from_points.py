"""Estimation of the homography from point correspondences that the user gives."""

from __future__ import annotations

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cameras.calibration.registration import HomographyCalibration
from ..cameras.image import Size
from ..core.errors import InputError
from ..core.frame import Camera, Homography
from ..core.geometry import Float64Array
from .fitting import TRANSFORM_TYPES, compute_residuals, fit_transform, is_collinear
from .result import RegistrationResult

_MAX_RESIDUAL = 0.02
"""As a fraction of the RGB image's longer side."""
_MAX_RMS_RATIO = 0.7
"""A transform with more parameters must reduce the RMS residual to this fraction."""
_NEGLIGIBLE_RESIDUAL = 0.01
"""In pixels. It does not justify more parameters."""
_MAX_POINT_COUNT = 100
_MAX_SUBSET_COUNT = 300


class _CrossValidation(NamedTuple):
    """The leave-one-out residuals of a transform type, on the points at `indices`."""

    transform_type: str
    indices: NDArray[np.intp]
    residuals: Float64Array

    @property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.residuals))))


def estimate_from_points(points: dict[Camera, Float64Array], sizes: dict[Camera, Size]) -> RegistrationResult:
    """Estimate the homography from `points`: corresponding rows of `x, y` in images of `sizes`.

    Eight parameters would fit four points exactly, errors included. So each point is validated against a fit to the
    others, and the simplest transform that predicts them about as well as any is selected.
    Raises `InputError` if the points do not determine a transform.
    """
    _validate_points(points, sizes)
    thermal, rgb, size = points["thermal"], points["rgb"], sizes["thermal"]
    # A duplicate point would validate itself.
    unique_indices = np.sort(np.unique(np.hstack([thermal, rgb]), axis=0, return_index=True)[1])
    transform_type, inliers, residuals = _find_inliers(points, unique_indices, size, _MAX_RESIDUAL * max(sizes["rgb"]))
    matrix = fit_transform(transform_type, thermal[inliers], rgb[inliers], size)
    if matrix is None or is_collinear(thermal[inliers], size):
        raise InputError("the inlier points are nearly collinear; spread more points over the view")
    description = (
        f"{transform_type}, from {len(inliers)} points, each within {residuals.max():.1f} px of a fit to the others"
    )
    for index in np.setdiff1d(unique_indices, inliers):
        residual = compute_residuals(matrix, thermal, rgb)[index]
        description += f"; point {index + 1} is {residual:.0f} px off, and was excluded"
    return RegistrationResult(HomographyCalibration(Homography(matrix).matrix, sizes), description)


def _validate_points(points: dict[Camera, Float64Array], sizes: dict[Camera, Size]) -> None:
    if not 4 <= (count := len(np.unique(points["thermal"], axis=0))) <= _MAX_POINT_COUNT:
        raise InputError(f"four or more different points are required, and at most {_MAX_POINT_COUNT}, not {count}")
    for camera, size in sizes.items():
        is_inside = ((points[camera] >= -0.5) & (points[camera] <= size)).all(1)
        if not is_inside.all():
            index = is_inside.argmin()
            x, y = points[camera][index]
            raise InputError(f"point {index + 1} ({x:g}, {y:g}) is outside the {size[0]}x{size[1]} {camera} image")
    if is_collinear(points["thermal"], sizes["thermal"]):
        raise InputError("the points are nearly collinear; spread them over the view")


def _find_inliers(
    points: dict[Camera, Float64Array], indices: NDArray[np.intp], size: Size, max_residual: float
) -> _CrossValidation:
    """Return the largest subset of `indices`, at least three quarters, that cross-validates within `max_residual`."""
    for outlier_count in range(min(len(indices) - 4, len(indices) // 4) + 1):
        if math.comb(len(indices), outlier_count) > _MAX_SUBSET_COUNT:
            break
        subsets = combinations(indices, len(indices) - outlier_count)
        trials = (_cross_validate(points, np.array(subset), size) for subset in subsets)
        passed = sorted((trial for trial in trials if trial.residuals.max() <= max_residual), key=lambda t: t.rms)
        # If excluding a different point fits nearly as well, the outlier is ambiguous.
        if len(passed) > 1 and passed[0].rms > 0.5 * passed[1].rms:
            break
        if passed:
            return passed[0]
    raise InputError(
        f"no transform fits the points: one is {_cross_validate(points, indices, size).residuals.max():.0f} px from a "
        "fit to the others. Check that each marks the same feature in both images, or give more, so that an outlier "
        "can be identified"
    )


def _cross_validate(points: dict[Camera, Float64Array], indices: NDArray[np.intp], size: Size) -> _CrossValidation:
    """Return the result for the simplest transform type that no other clearly beats, on the `points` at `indices`."""
    thermal, rgb = points["thermal"][indices], points["rgb"][indices]
    best = None
    for transform_type in TRANSFORM_TYPES:
        residuals = np.full(len(indices), math.inf)
        for row in range(len(indices)):
            matrix = fit_transform(transform_type, np.delete(thermal, row, 0), np.delete(rgb, row, 0), size)
            if matrix is None:
                break
            residuals[row] = compute_residuals(matrix, thermal, rgb)[row]
        trial = _CrossValidation(transform_type, indices, residuals)
        if best is None or trial.rms + _NEGLIGIBLE_RESIDUAL < _MAX_RMS_RATIO * best.rms:
            best = trial
    assert best
    return best
