"""OpenCV's distortion models, restricted to the field of view in which they are invertible.

OpenCV folds rays from outside that field back into the image, and does not report an undistortion that fails to
converge. Both give NaN here. Points are in normalized image coordinates, which K maps to pixels.

`cv2.fisheye` is limited to rays within 90° of the optical axis, and fisheye cameras see further. So it gets each ray at
half its angle (the stereographic projection), with the focal length and the coefficients scaled to match.
"""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from ...core.geometry import Float64Array

_UNDISTORTION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 200, 1e-10)
_MAX_REPROJECTION_ERROR = 1e-5
"""In normalized coordinates: 0.01 px at a focal length of 1000 px."""
_SAMPLED_RADII = np.tan(np.linspace(0, np.pi / 2, 1000, endpoint=False))
"""The undistorted radii at which a model is tested for monotonicity."""
_ZERO_VECTOR = np.zeros(3)

# OpenCV 5 merged `undistortPointsIter` into `undistortPoints`.
_undistort_iteratively = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


class Distortion:
    """Maps between rays in the optical frame and distorted points."""

    def __init__(self, coefficients: tuple[float, ...], is_fisheye: bool) -> None:
        """`coefficients` are in OpenCV's order: up to 4 if `is_fisheye`, and otherwise up to 8."""
        padded = np.zeros(8)
        padded[: len(coefficients)] = coefficients
        self._coefficients = padded[:4] * (4, 16, 64, 256) if is_fisheye else padded
        self._matrix = np.diag([2.0, 2, 1]) if is_fisheye else np.eye(3)
        self._is_fisheye = is_fisheye
        self._is_pinhole = not is_fisheye and not padded.any()
        self._max_radius = self._find_max_radius()

    def project_rays(self, rays: Float64Array) -> Float64Array:
        """Return the distorted points of `rays` (n×3, of any length), or NaN outside the field of view."""
        depths = rays[:, 2:] + np.linalg.norm(rays, axis=1, keepdims=True) if self._is_fisheye else rays[:, 2:]
        points = rays[:, :2] / np.maximum(depths, 0)
        points[~(np.hypot(points[:, 0], points[:, 1]) <= self._max_radius)] = np.nan
        return self._distort_points(points)

    def unproject_points(self, points: Float64Array) -> Float64Array:
        """Return the unit rays through the distorted `points` (n×2), or NaN outside the field of view."""
        rays = np.ones((len(points), 3))
        rays[:, :2] = self._undistort_points(points)
        radii = np.hypot(rays[:, 0], rays[:, 1])
        radii[radii > self._max_radius] = np.nan
        if self._is_fisheye:
            rays[:, 2] = (1 - radii**2) / 2
        return rays / np.hypot(radii, rays[:, 2])[:, None]

    def _distort_points(self, points: Float64Array) -> Float64Array:
        if self._is_pinhole or not len(points):
            return points
        if self._is_fisheye:
            return cv2.fisheye.distortPoints(points[:, None], self._matrix, self._coefficients)[:, 0]
        rays = np.ones((len(points), 3))
        rays[:, :2] = points
        return cv2.projectPoints(rays, _ZERO_VECTOR, _ZERO_VECTOR, self._matrix, self._coefficients)[0][:, 0]

    def _undistort_points(self, points: Float64Array) -> Float64Array:
        if self._is_pinhole or not len(points):
            return points
        arguments = points[:, None], self._matrix, self._coefficients
        if self._is_fisheye:
            undistorted = cv2.fisheye.undistortPoints(*arguments)[:, 0]
        else:
            undistorted = _undistort_iteratively(*arguments, R=None, P=None, criteria=_UNDISTORTION_CRITERIA)[:, 0]
        residuals = self._distort_points(undistorted) - points
        undistorted[~(np.hypot(residuals[:, 0], residuals[:, 1]) <= _MAX_REPROJECTION_ERROR)] = np.nan
        return undistorted

    def _find_max_radius(self) -> float:
        """Return the undistorted radius beyond which the distorted radius decreases."""
        points = np.outer(_SAMPLED_RADII, (1.0, 0.0))
        radii = self._distort_points(points)[:, 0]
        # A fitted rational model often has a pole that a zero nearly cancels. Only a real fold is still falling 5% on.
        outer_radii = self._distort_points(1.05 * points)[:, 0]
        is_increasing = (radii[1:] > radii[:-1]) | (outer_radii[1:] > radii[1:])
        return float(_SAMPLED_RADII[np.append(is_increasing, False).argmin()])


get_distortion = lru_cache(maxsize=32)(Distortion)
"""Shares one `Distortion` between camera models that differ only in K, since finding the field of view takes 0.5 ms."""
