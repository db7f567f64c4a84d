"""Detection of a standing person's full box from one point on the body.

A thick coat has the background's temperature, so only the head and the legs form blobs. Candidate boxes around the
point are therefore scored by a linear model of the contrasts of their parts.
"""

from __future__ import annotations

import math
from functools import cache, partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array
from ...core.geometry import Box, Float64Array, compute_fraction_inside, compute_iou
from .downscaled_image import DownscaledImage
from .regions import get_slices, sum_rectangles

MIN_PERSON_SCORE = 11.5  # from this score on, a person's box is preferred to a blob inside it
_MIN_PART_CONTRAST = 0.15  # of the head and of the legs, as a fraction of the blob's contrast
_TYPICAL_ASPECT_RATIO = 0.36
_VOTING_BOX_COUNT = 300
_VOTING_IOU_THRESHOLD = 0.4

# Each body part's top, bottom and horizontal inset, as fractions of the box.
_HEAD = (0, 0.15, 0.3)
_TORSO = (0.15, 0.5, 0.1)
_THIGHS = (0.5, 0.75, 0.2)
_SHINS = (0.75, 1, 0.15)

# One column per candidate: its height (px), its aspect ratio, and the point's x and y as fractions of the box.
_ANCHORS = np.reshape(
    np.meshgrid(
        14 * 1.16 ** np.arange(20), (0.26, 0.33, 0.42, 0.54), np.linspace(0.2, 0.8, 7), np.linspace(0.1, 0.9, 11)
    ),
    (4, -1),
)


def detect_person(image: DownscaledImage, point: Float64Array, anchors: Float64Array = _ANCHORS) -> tuple[Box, float]:
    """Return the most likely box of a person at `point`, in the pixels of `image.values`, and its score.

    `anchors` are the candidate shapes, as columns of `_ANCHORS`.
    """
    heights, aspect_ratios, relative_x, relative_y = anchors
    sizes = np.array([heights * aspect_ratios, heights])
    origins = point[:, None] - anchors[2:] * sizes
    foreground = _compute_foreground(image)
    intensity = cv2.integral(foreground, sdepth=cv2.CV_64F)
    edges = cv2.integral(np.sqrt(np.abs(cv2.Sobel(foreground, -1, 1, 0)) / 4), sdepth=cv2.CV_64F)

    @cache
    def get_indices(axis: int, fraction: float) -> NDArray[np.intp]:
        return np.rint(origins[axis] + sizes[axis] * fraction).clip(0, image.size[axis]).astype(np.intp)

    def compute_mean(integral: Float64Array, left: float, top: float, right: float, bottom: float) -> Float64Array:
        sums, counts = sum_rectangles(integral, *map(get_indices, (0, 1, 0, 1), (left, top, right, bottom)))
        return sums / np.maximum(counts, 1)

    def compute_side_contrast(integral: Float64Array, part: tuple[float, float, float]) -> Float64Array:
        top, bottom, inset = part
        inside = compute_mean(integral, inset, top, 1 - inset, bottom)
        left = compute_mean(integral, inset - 0.4, top, inset - 0.1, bottom)
        right = compute_mean(integral, 1.1 - inset, top, 1.4 - inset, bottom)
        return _compress_contrast(inside - np.maximum(left, right)) + _compress_contrast(inside - (left + right) / 2)

    mean_intensity = partial(compute_mean, intensity)
    mean_edges = partial(compute_mean, edges)
    visible_sizes = np.minimum(origins + sizes, np.array(image.size)[:, None]) - np.maximum(origins, 0)
    # The weights are a maximum-likelihood fit to 64 thermal images of people.
    scores = (
        4.7 * compute_side_contrast(intensity, _HEAD)
        + 2.0 * (compute_side_contrast(intensity, _THIGHS) + compute_side_contrast(intensity, _SHINS))
        + 2.5 * _compress_contrast(mean_intensity(0.3, 0, 0.7, 0.12) - mean_intensity(0.3, -0.12, 0.7, 0))
        + 1.1 * sum(compute_side_contrast(edges, part) for part in (_HEAD, _TORSO, _THIGHS, _SHINS))
        + 3.0 * _compress_contrast(mean_edges(0.3, 0, 0.7, 0.12) - mean_edges(0.3, -0.12, 0.7, 0))
        + 9.2 * _compress_contrast(mean_edges(0.1, 0.88, 0.9, 1) - mean_edges(0.1, 1, 0.9, 1.12))
        - 6.2 * np.log(aspect_ratios / _TYPICAL_ASPECT_RATIO) ** 2
        - 5.8 * ((relative_x - 0.5) ** 2 + (relative_y - 0.5) ** 2)
        - 4.2 * (1 - visible_sizes.prod(0) / sizes.prod(0))
    )
    return _vote_boxes(np.vstack([origins, sizes]).T, scores), float(scores.max())


def detect_person_from_head(image: DownscaledImage, head: Box) -> Box | None:
    """Return the box of the person whose warm head is `head`, if any. Both are in the pixels of `image.values`."""
    heights, _, _, relative_y = _ANCHORS
    is_plausible = (relative_y < 0.2) & (heights > 3.5 * head.height) & (heights < 12 * head.height)
    if image.camera != "thermal" or head.height > 2 * head.width or not is_plausible.any():
        return None
    person, score = detect_person(image, head.centre, _ANCHORS[:, is_plausible])
    return person if score >= MIN_PERSON_SCORE and is_body_part(image, head, person) else None


def is_body_part(image: DownscaledImage, blob: Box, person: Box) -> bool:
    """Return whether `blob` is only a part of `person`, such as the head. Both are in the pixels of `image.values`.

    The head and the legs must be brighter than their surroundings, so a drone above a horizon is not a head.
    """
    if person.height <= 1.3 * blob.height or compute_fraction_inside(blob, person) <= 0.6:
        return False
    background = np.median(image.gray[get_slices(person, person.width / 2)])
    min_contrast = _MIN_PART_CONTRAST * float(image.gray[get_slices(blob)].max() - background)

    def compute_percentile(left: float, top: float, right: float, bottom: float, percentile: float) -> float:
        origin = np.array([person.x, person.y]) + person.size * (left, top)
        patch = image.gray[get_slices(Box(*origin, *person.size * (right - left, bottom - top)))]
        return float(np.percentile(patch, percentile)) if patch.size else -math.inf

    def compute_contrast(top: float, bottom: float) -> float:
        sides = max(compute_percentile(-0.5, top, 0, bottom, 60), compute_percentile(1, top, 1.5, bottom, 60))
        return compute_percentile(0.2, top, 0.8, bottom, 85) - sides

    return all(compute_contrast(*rows) > min_contrast for rows in ((0, 0.15), (0.55, 0.75), (0.75, 0.95)))


def _compute_foreground(image: DownscaledImage) -> Float32Array:
    """Return a score from 0 to 1 per pixel: the temperature, or in RGB the distance from the row's median color."""
    values = image.values
    if image.camera == "rgb":
        differences = np.atleast_3d(values - np.median(values, axis=1, keepdims=True))
        values = np.asarray(np.linalg.norm(differences, axis=2), np.float32)
    low, high = np.percentile(values, (1, 99.8)).tolist()
    # The square root raises dim clothing relative to bright skin.
    return np.asarray(np.sqrt(((values - low) / max(high - low, 30 * image.noise_std)).clip(0, 1)), np.float32)


def _compress_contrast(contrast: Float64Array) -> Float64Array:
    """Apply a signed square root, so that one strong contrast does not outweigh several moderate ones."""
    return np.asarray(np.sign(contrast) * np.sqrt(np.abs(contrast)))


def _vote_boxes(boxes: Float64Array, scores: Float64Array) -> Box:
    """Return the weighted mean of the most likely cluster of `boxes`, which is more robust than the best box."""
    best = np.argsort(-scores)[:_VOTING_BOX_COUNT]
    likelihoods = np.exp(scores[best] - scores[best[0]])
    ious = compute_iou(boxes[best, None], boxes[best])
    is_in_cluster = ious[np.argmax(ious @ likelihoods)] > _VOTING_IOU_THRESHOLD
    return Box(*np.average(boxes[best], axis=0, weights=likelihoods * is_in_cluster).tolist())
