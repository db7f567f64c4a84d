"""The correlation of each tile of the common view at each small shift, summed over a recording.

One pass over the pixels gives these surfaces. Any nearby homography is then scored by interpolating them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from ..core.frame import CAMERAS, Homography
from ..core.geometry import Float64Array
from .edges import compute_edge_fields, view_as_real
from .samples import GreyImage, Sample

_TILE_SIZE = 12
SIMILARITY = 4
AFFINE = 6
PROJECTIVE = 8
"""Transform types, as their parameter counts."""
_PENALTY_WEIGHTS = {SIMILARITY: (0.03, 0.07), AFFINE: (0.0, 0.15)}
"""The fraction of the correlation that a pixel of deviation from each type costs, at a regularization of 0 and 1."""


def compute_common_view(sample: Sample, matrix: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the top left and bottom right, in RGB pixels, of the part of `sample` both cameras see under `matrix`."""
    corners = Homography(matrix).to_rgb(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * sample["thermal"].size - 0.5)
    last = np.subtract(sample["rgb"].size, 1)
    return corners.min(0).clip(0, last), corners.max(0).clip(0, last)


def compute_magnification(sample: Sample, matrix: Float64Array) -> float:
    """Return the RGB pixels per thermal pixel under `matrix`, at the centre of the thermal image of `sample`."""
    origin, *steps = Homography(matrix).to_rgb(np.divide(sample["thermal"].size, 2) + np.eye(3, 2, -1))
    return math.sqrt(abs(np.linalg.det(np.array(steps) - origin)))


class TileCorrelation:
    """The correlation surfaces of `samples` under the homography `matrix`, for shifts of up to `max_shift` pixels.

    The common view is resized to the area of a square of `side` pixels. An update is a small transform of that view,
    as 4, 6 or 8 parameters in its pixels. `pixel_aspect` is a thermal pixel's height over its width.
    """

    def __init__(
        self, samples: Sequence[Sample], matrix: Float64Array, side: float, max_shift: int, pixel_aspect: float = 1
    ) -> None:
        self._pixel_aspect = pixel_aspect
        top_left, bottom_right = compute_common_view(samples[0], matrix)
        self.zoom = side / math.sqrt(max(np.prod(bottom_right - top_left), 1))
        """Working pixels per RGB pixel."""
        columns, rows = np.maximum((bottom_right - top_left) * self.zoom // _TILE_SIZE, 1).astype(int).tolist()
        size = columns * _TILE_SIZE + 2 * max_shift, rows * _TILE_SIZE + 2 * max_shift
        shift = (np.subtract(size, 1) - (top_left + bottom_right) * self.zoom) / 2
        self._from_rgb = np.array([[self.zoom, 0, shift[0]], [0, self.zoom, shift[1]], [0, 0, 1]])
        self._matrix = matrix
        self.max_shift = max_shift
        self.shape = (rows, columns)
        thermal_zoom = self.zoom * compute_magnification(samples[0], matrix)
        rgb_images, thermal_images = ([sample[camera] for sample in samples] for camera in CAMERAS)
        fixed = _compute_warped_fields(rgb_images, self._from_rgb, self.zoom, size)
        moving = _compute_warped_fields(thermal_images, self._from_rgb @ matrix, thermal_zoom, size)

        def sum_products(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
            products = np.einsum("ijk,ijk->ij", first, second)
            return products.reshape(rows, _TILE_SIZE, columns, _TILE_SIZE).sum((1, 3)).ravel()

        def crop_fields(fields: NDArray[Any], top: int, left: int) -> NDArray[Any]:
            return fields[top : top + rows * _TILE_SIZE, left : left + columns * _TILE_SIZE]

        fixed_centre = crop_fields(fixed, max_shift, max_shift)
        moving = crop_fields(moving, max_shift, max_shift)
        steps = range(2 * max_shift + 1)
        fixed_energies = sum_products(fixed_centre, fixed_centre)
        moving_energies = sum_products(moving, moving)
        energy = math.sqrt(fixed_energies.sum() * moving_energies.sum()) or 1.0
        surfaces = [[sum_products(crop_fields(fixed, top, left), moving) for left in steps] for top in steps]
        self.surfaces = np.moveaxis(np.array(surfaces, float), 2, 0) / energy
        """By tile, downward shift and rightward shift. At zero shift they sum to the correlation."""
        self._has_edges = (fixed_energies > 0) & (moving_energies > 0)
        is_foreground = np.repeat([image.is_foreground for image in rgb_images], 2)
        self._foregrounds = fixed_centre[..., is_foreground], moving[..., is_foreground]
        self._splines = ndimage.spline_filter(self.surfaces, mode="mirror")
        grid = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).reshape(-1, 2)
        self._radius = side / 2
        self._centre = np.subtract(size, 1) / 2
        self._positions = (grid * _TILE_SIZE + (_TILE_SIZE - 1) / 2 + max_shift - self._centre) / self._radius
        """The tiles' centres, from about -1 to 1."""

    def compute_simultaneity_z_score(self) -> float:
        """Return the z-score by which simultaneous foregrounds match better than those of different times."""
        rgb, thermal = (np.ascontiguousarray(planes).view(np.complex64) for planes in self._foregrounds)
        if (count := rgb.shape[2]) < 4:
            return 0.0
        rgb, thermal = ((fields - fields.mean(2, keepdims=True)).reshape(-1, count) for fields in (rgb, thermal))
        matches = (rgb.conj().T @ thermal).real
        mismatches = matches[~np.eye(count, dtype=bool)]
        margin = np.median(matches.diagonal()) - mismatches.mean()
        return float(margin * math.sqrt(count) / max(mismatches.std(), 1e-9))

    def compute_correlation(self, update: Float64Array) -> float:
        """Return the correlation of the whole view after `update`."""
        return float(self._interpolate_scores(_compute_basis(self._positions, len(update)) @ update).sum())

    def fit_update(
        self,
        parameter_count: int,
        weights: Float64Array | float = 1.0,
        start: Float64Array | None = None,
        regularization: float = 0,
    ) -> Float64Array:
        """Return the update with `parameter_count` parameters that maximises the correlation, searching from `start`.

        `weights` has one value per tile. Adjacent cameras differ by little more than a similarity, so deviation from
        one is penalised, which constrains the parts of the view without edges. `regularization`, from 0 to 1,
        increases the penalty.
        """
        basis = _compute_basis(self._positions, parameter_count)
        step = 1e-3
        correlation = max(self.compute_correlation(np.zeros(4)), 0)
        penalties = []
        for transform_type, weight_range in _PENALTY_WEIGHTS.items():
            weight = correlation * np.interp(regularization, (0, 1), weight_range)
            penalties.append((weight, *self._compute_deviation(basis, transform_type)))

        def compute_loss(update: Float64Array) -> tuple[float, Float64Array]:
            shifts = basis @ update
            scores = self._interpolate_scores(shifts)
            differences = [self._interpolate_scores(shifts + step * axis) - scores for axis in np.eye(2)]
            gradients = np.stack(differences, 1) / step
            value = -np.sum(scores * weights)
            gradient = -np.einsum("tap,ta->p", basis, gradients * np.c_[weights])
            for weight, deviation, jacobian in penalties:
                residuals = deviation + jacobian @ update
                norm = math.sqrt(1 + np.mean(residuals**2))
                value = value + weight * norm
                gradient = gradient + weight * residuals @ jacobian / (len(residuals) * norm)
            return value, gradient

        initial = np.zeros(parameter_count) if start is None else np.pad(start, (0, parameter_count - len(start)))
        bounds = [(-self.max_shift, self.max_shift)] * parameter_count
        solution = optimize.minimize(
            compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 40}
        )
        return np.asarray(solution.x)

    def apply_update(self, update: Float64Array) -> Float64Array:
        """Return the thermal-to-RGB matrix after `update`."""
        x, y, scale, rotation, anisotropy, shear, tilt_x, tilt_y = np.pad(update, (0, 8 - len(update))) / self._radius
        delta = np.array(
            [
                [scale + anisotropy, shear - rotation, x],
                [shear + rotation, scale - anisotropy, y],
                [-tilt_x, -tilt_y, 0],
            ]
        )
        to_unit = np.array([[1, 0, -self._centre[0]], [0, 1, -self._centre[1]], [0, 0, self._radius]]) @ self._from_rgb
        return np.asarray(np.linalg.solve(to_unit, (np.eye(3) + delta) @ to_unit @ self._matrix), float)

    def compute_shifts(self, update: Float64Array) -> Float64Array:
        """Return the distance by which `update` moves each tile that has edges in both cameras."""
        shifts = _compute_basis(self._positions, len(update)) @ update
        return np.asarray(np.linalg.norm(shifts, axis=1)[self._has_edges])

    def measure_perspective(self, update: Float64Array) -> float:
        """Return the largest distance of a tile from the nearest affine transform, after `update`."""
        deviation, jacobian = self._compute_deviation(_compute_basis(self._positions, len(update)), AFFINE)
        return float(np.abs(deviation + jacobian @ update).max())

    def _compute_deviation(self, basis: Float64Array, transform_type: int) -> tuple[Float64Array, Float64Array]:
        """Return the tiles' offsets from the nearest transform of `transform_type`, and their Jacobian."""
        points = self._positions * self._radius
        x, y = Homography(self._from_rgb @ self._matrix).to_thermal(points + self._centre).T
        model_basis = _compute_basis(np.c_[x, y * self._pixel_aspect], transform_type).reshape(-1, transform_type)
        targets = np.c_[points.ravel(), basis.reshape(points.size, -1)]
        residuals = targets - model_basis @ np.linalg.lstsq(model_basis, targets, rcond=None)[0]
        return residuals[:, 0], residuals[:, 1:]

    def _interpolate_scores(self, shifts: Float64Array) -> Float64Array:
        x, y = shifts.clip(-self.max_shift, self.max_shift).T + self.max_shift
        return np.asarray(
            ndimage.map_coordinates(self._splines, [np.arange(len(x)), y, x], mode="mirror", prefilter=False)
        )


def _compute_basis(positions: Float64Array, count: int) -> Float64Array:
    """Return the linearisation of an update of `count` parameters at `positions`, by position, axis and parameter."""
    x, y = positions.T
    one = np.ones_like(x)
    zero = np.zeros_like(x)
    x_terms = [one, zero, x, -y, x, y, x * x, x * y]
    y_terms = [zero, one, y, x, -y, x, x * y, y * y]
    return np.array([x_terms[:count], y_terms[:count]]).transpose(2, 0, 1)


def _compute_warped_fields(
    images: list[GreyImage], matrix: Float64Array, zoom: float, size: tuple[int, int]
) -> NDArray[np.float32]:
    """Return the edge fields of `images`, warped by `matrix` to `size`, as the channels of one array."""
    scaled_images, to_scaled = zip(*(image.resize_image(min(zoom, 1), min(zoom, 1)) for image in images), strict=True)
    warp = matrix @ np.linalg.inv(to_scaled[0])
    covered = cv2.warpPerspective(np.ones(scaled_images[0].shape, np.uint8), warp, size, flags=cv2.INTER_NEAREST)
    mask = cv2.erode(covered, np.ones((5, 5), np.uint8)) > 0
    warped = [
        cv2.warpPerspective(scaled, warp, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE) for scaled in scaled_images
    ]
    fields = compute_edge_fields(warped, [image.is_foreground for image in images], mask)
    return view_as_real(np.ascontiguousarray(np.moveaxis(fields, 0, 2)))
