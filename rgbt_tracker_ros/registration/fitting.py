"""Least-squares transforms from thermal to RGB points, with four, six or eight parameters."""

from __future__ import annotations

import cv2
import numpy as np

from ..cameras.image import Size
from ..core.geometry import Float64Array

TRANSFORM_TYPES = ("similarity", "affine", "projective")
"""The simplest first."""
_MIN_LATERAL_STD = 0.02
"""The standard deviation of points across their best-fit line, as a fraction of the thermal image's longer side."""


def fit_transform(transform_type: str, thermal: Float64Array, rgb: Float64Array, size: Size) -> Float64Array | None:
    """Return the 3×3 matrix of `transform_type` that maps the points `thermal`, in an image of `size`, to `rgb`.

    Returns None if the points do not determine a plausible transform.
    """
    ones = np.ones(len(thermal))
    if transform_type == "similarity":
        # In complex numbers, a rotation and a scale are one factor.
        (factor, shift), _, rank, _ = np.linalg.lstsq(np.c_[thermal @ [1, 1j], ones], rgb @ [1, 1j], rcond=None)
        matrix = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]])
        return matrix if rank == 2 and abs(factor) > 1e-3 else None
    if is_collinear(thermal, size):
        return None
    if transform_type == "affine":
        matrix = np.vstack([np.linalg.lstsq(np.c_[thermal, ones], rgb, rcond=None)[0].T, [0, 0, 1]])
        return matrix if abs(np.linalg.det(matrix)) > 1e-6 else None
    homography = cv2.findHomography(thermal, rgb)[0] if len(thermal) >= 4 else None
    return homography if homography is not None and _is_plausible(homography, size) else None


def compute_residuals(matrix: Float64Array, thermal: Float64Array, rgb: Float64Array) -> Float64Array:
    """Return the distance in RGB pixels between each point of `thermal`, mapped by `matrix`, and its point in `rgb`."""
    return np.asarray(np.linalg.norm(cv2.perspectiveTransform(thermal[None], matrix)[0] - rgb, axis=1))


def is_collinear(points: Float64Array, size: Size) -> bool:
    """Return whether `points`, in an image of `size`, are too close to a line to constrain the direction across it."""
    return len(points) < 3 or bool(compute_principal_stds(points)[1] < _MIN_LATERAL_STD * max(size))


def compute_principal_stds(points: Float64Array) -> Float64Array:
    """Return the standard deviations of `points` along their best-fit line, and across it."""
    return np.asarray(np.linalg.svd(points - points.mean(0), compute_uv=False) / len(points) ** 0.5)


def _is_plausible(matrix: Float64Array, size: Size) -> bool:
    """Cameras that face the same direction do not see one corner at twice the scale of another."""
    depths = np.array([[0, 0, 1], [size[0], 0, 1], [*size, 1], [0, size[1], 1]]) @ matrix[2] / matrix[2, 2]
    return bool(depths.max() < 2 * depths.min())
