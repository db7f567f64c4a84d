"""Estimation of the homography that best aligns the two cameras' edges."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..cameras.calibration.registration import HomographyCalibration
from ..cameras.image import Size
from ..core.errors import InputError
from ..core.frame import CAMERAS
from ..core.geometry import Float64Array
from .result import RegistrationResult
from .samples import Sample, subtract_background
from .search import search_similarities
from .tiles import PROJECTIVE, SIMILARITY, TileCorrelation, compute_common_view, compute_magnification

_CANDIDATE_COUNT = 5
_COARSEST_SIDE = 110
_FINEST_SIDE = 400
"""The range of working resolutions: the side in pixels of a square with the area of the common view."""
_REGIONS_PER_SIDE = 5
_REGION_COUNT = _REGIONS_PER_SIDE**2
_MIN_SIMULTANEITY = 10
"""The z-score of coinciding motion from which the cameras count as having seen the same events."""
_MIN_INLIERS_WITH_MOTION = 6
_MIN_INLIERS_WITHOUT_MOTION = 13
"""Higher, since two different streets or rooms match in part."""
_MAX_UNCERTAINTY = 0.02
"""At the worst position, as a fraction of the common view's side."""


@dataclass(frozen=True)
class _Hypothesis:
    """A homography, with its count of inlier regions and its uncertainty in RGB pixels, and the limits on both."""

    matrix: Float64Array
    inlier_count: int
    min_inlier_count: int
    uncertainty: float
    max_uncertainty: float


def estimate_from_images(
    samples: Sequence[Sample], report_progress: Callable[[], object] = lambda: None
) -> RegistrationResult:
    """Estimate the homography from `samples`, and call `report_progress` after each scale that is searched.

    Raises `InputError` if the images do not determine it.
    """
    sizes = {camera: samples[0][camera].size for camera in CAMERAS}
    if any(min(size) < 32 or max(size) > 4 * min(size) for size in sizes.values()):
        raise InputError("registration needs images of at least 32 pixels per side, and an aspect ratio of at most 4")
    foregrounds = subtract_background(samples)
    search_samples = [*_select_samples(samples, 3), *_select_samples(foregrounds, 6)]
    refinement_samples = [*_select_samples(samples, 8), *foregrounds]
    width, height = sizes["thermal"]
    resized_aspect = sizes["rgb"][1] / sizes["rgb"][0] * width / height
    # Upright; upside down; with the RGB camera's view resized to another aspect ratio; and on either side.
    resized_mounting = [(0, resized_aspect)] if abs(resized_aspect - 1) > 0.05 else []
    hypotheses = []
    for quarter_turns, pixel_aspect in [(0, 1.0), (2, 1.0), *resized_mounting, (1, 1.0), (3, 1.0)]:
        rotation = _compute_rotation_matrix(sizes["thermal"], quarter_turns)
        rotated_samples = [_rotate_thermal(sample, quarter_turns) for sample in search_samples]
        candidates = []
        for score, matrix in search_similarities(rotated_samples, pixel_aspect):
            candidates.append((score, matrix @ rotation))
            report_progress()
        hypothesis = _refine_homography(refinement_samples, _select_candidate(search_samples, candidates), pixel_aspect)
        hypotheses.append(hypothesis)
        has_enough_inliers = hypothesis.inlier_count >= hypothesis.min_inlier_count
        if has_enough_inliers and hypothesis.uncertainty <= hypothesis.max_uncertainty:
            description = (
                f"from {len(samples)} pairs of images; {hypothesis.inlier_count} of {_REGION_COUNT} image regions are "
                f"inliers, and the maximum uncertainty is {hypothesis.uncertainty:.1f} px"
            )
            return RegistrationResult(HomographyCalibration(hypothesis.matrix, sizes), description)
    best = max(hypotheses, key=lambda hypothesis: hypothesis.inlier_count - hypothesis.min_inlier_count)
    cause = f"the uncertainty is {best.uncertainty:.1f} px, and at most {best.max_uncertainty:.1f} px is allowed"
    if best.inlier_count < best.min_inlier_count:
        cause = (
            f"{best.inlier_count} of {_REGION_COUNT} image regions are inliers, and at least {best.min_inlier_count} "
            "are required"
        )
    raise InputError(f"homography estimation failed: {cause}")


def _select_samples(samples: Sequence[Sample], max_count: int) -> Sequence[Sample]:
    return samples[:: math.ceil(len(samples) / max_count)]


def _rotate_thermal(sample: Sample, quarter_turns: int) -> Sample:
    """Return `sample` with its thermal image rotated anticlockwise by `quarter_turns`."""
    image = sample["thermal"]
    size = (image.size[1], image.size[0]) if quarter_turns % 2 else image.size
    return {**sample, "thermal": replace(image, grey=np.rot90(image.grey, quarter_turns).copy(), size=size)}


def _compute_rotation_matrix(size: Size, quarter_turns: int) -> Float64Array:
    """Return the 3×3 pixel transform that `_rotate_thermal` applies to an image of `size`."""
    matrix = np.eye(3)
    for index in range(quarter_turns):
        matrix = np.array([[0, 1, 0], [-1, 0, size[index % 2] - 1], [0, 0, 1]]) @ matrix
    return matrix


def _select_candidate(samples: Sequence[Sample], candidates: list[tuple[float, Float64Array]]) -> Float64Array:
    """Refine the `candidates` whose scores are the highest local maxima over scale, and return the best matrix."""
    scores = [score for score, _ in candidates]
    peaks = [index for index, score in enumerate(scores) if score >= max(scores[max(index - 1, 0) : index + 2])]
    refined = []
    for index in sorted(peaks, key=lambda index: -scores[index])[:_CANDIDATE_COUNT]:
        matrix = candidates[index][1]
        for side in (72, _COARSEST_SIDE, _COARSEST_SIDE):
            tiles = TileCorrelation(samples, matrix, side, 3)
            update = tiles.fit_update(SIMILARITY)
            matrix = tiles.apply_update(update)
        refined.append((tiles.compute_correlation(update), matrix))
    return max(refined, key=lambda candidate: candidate[0])[1]


def _refine_homography(samples: Sequence[Sample], matrix: Float64Array, pixel_aspect: float) -> _Hypothesis:
    """Refine `matrix` from coarse to fine, and measure its uncertainty and its inliers."""
    top_left, bottom_right = compute_common_view(samples[0], matrix)
    view_side = math.sqrt(max(np.prod(bottom_right - top_left), 1))
    finest_side = float(
        np.clip(view_side / max(compute_magnification(samples[0], matrix), 1), _COARSEST_SIDE, _FINEST_SIDE)
    )
    for side in (*np.geomspace(_COARSEST_SIDE, finest_side, 3), finest_side):
        tiles = TileCorrelation(samples, matrix, side, 3, pixel_aspect)
        update = tiles.fit_update(PROJECTIVE)
        matrix = tiles.apply_update(update)
    # A Poisson bootstrap over the regions shows how much the result depends on a few of them.
    resamples = np.random.default_rng(0).poisson(1, (12, _REGION_COUNT))[:, _assign_regions(tiles)]
    shifts = [tiles.compute_shifts(tiles.fit_update(PROJECTIVE, weights, update) - update) for weights in resamples]
    uncertainty = float(np.sqrt(np.mean(np.square(shifts), 0)).max(initial=0)) / tiles.zoom
    # Perspective that does not exceed the uncertainty is probably noise, whose effect is largest in the corners.
    regularization = 1 / (1 + (tiles.measure_perspective(update) / tiles.zoom / max(2 * uncertainty, 1e-6)) ** 4)
    for side in (finest_side / 2, finest_side, finest_side) if regularization > 0.05 else ():
        tiles = TileCorrelation(samples, matrix, side, 3, pixel_aspect)
        matrix = tiles.apply_update(tiles.fit_update(PROJECTIVE, regularization=regularization))
    tiles = TileCorrelation(samples, matrix, min(finest_side, 200), 8)
    has_common_motion = tiles.compute_simultaneity_z_score() >= _MIN_SIMULTANEITY
    min_inlier_count = _MIN_INLIERS_WITH_MOTION if has_common_motion else _MIN_INLIERS_WITHOUT_MOTION
    return _Hypothesis(matrix, _count_inliers(tiles), min_inlier_count, uncertainty, _MAX_UNCERTAINTY * view_side)


def _assign_regions(tiles: TileCorrelation) -> NDArray[np.int_]:
    """Return the region index of each tile."""
    rows, columns = (np.arange(count) * _REGIONS_PER_SIDE // count for count in tiles.shape)
    return np.asarray(rows[:, None] * _REGIONS_PER_SIDE + columns).ravel()


def _count_inliers(tiles: TileCorrelation) -> int:
    """Count the regions whose own correlation has a distinct peak within two pixels of zero shift."""
    regions = _assign_regions(tiles)
    inlier_count = 0
    for region in np.unique(regions):
        surface = tiles.surfaces[regions == region].sum(0)
        peak = np.subtract(np.unravel_index(surface.argmax(), surface.shape), tiles.max_shift)
        inlier_count += bool(np.hypot(*peak) <= 2 and surface.max() > 2.5 * surface.std())
    return inlier_count
