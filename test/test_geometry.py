import math

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.frame import Homography
from rgbt_tracker_ros.core.geometry import Box, compute_iou


def create_random_boxes(random, count):
    return np.hstack([random.integers(0, 20, (count, 2)), random.integers(0, 20, (count, 2))])


def test_iou_matches_pixel_counts():
    random = np.random.default_rng(0)
    first, second = create_random_boxes(random, 500), create_random_boxes(random, 500)
    masks = np.zeros((2, 500, 40, 40), bool)
    for index, boxes in enumerate((first, second)):
        for mask, (x, y, width, height) in zip(masks[index], boxes, strict=True):
            mask[y : y + height, x : x + width] = True
    expected = masks.all(0).sum((1, 2)) / masks.any(0).sum((1, 2)).clip(1)
    assert np.count_nonzero(expected) > 100
    np.testing.assert_allclose(compute_iou(first, second), expected)
    np.testing.assert_allclose([Box(*a).compute_iou(Box(*b)) for a, b in zip(first, second, strict=True)], expected)


def test_iou_is_symmetric_and_invariant_to_translation_and_scale():
    random = np.random.default_rng(1)
    first, second = random.uniform(0, 20, (2, 500, 4))
    scale, shift = np.tile(random.uniform(0.01, 100, (500, 2)), 2), random.uniform(-1e4, 1e4, (500, 4)) * [1, 1, 0, 0]
    transformed_iou = compute_iou(second * scale + shift, first * scale + shift)
    np.testing.assert_allclose(transformed_iou, compute_iou(first, second), atol=1e-7)


def test_a_box_round_trips_through_its_centre_and_size():
    for values in np.random.default_rng(2).uniform(-1e3, 1e3, (200, 4)):
        box = Box(*values)
        assert tuple(Box.from_center(box.centre, box.size)) == pytest.approx(values)


def test_a_valid_box_is_finite_and_intersects_the_image():
    random, valid_count = np.random.default_rng(3), 0
    values = [math.nan, math.inf, -math.inf, 1e300, -1e300, 0, -30, 1e-9, 5, 40, 63.5, 64, 100]
    for x, y, width, height in random.choice(values, (5000, 4)).tolist():
        try:
            Box(x, y, width, height).validate((64, 48))
        except InputError:
            continue
        valid_count += 1
        assert -width < x < 64
        assert -height < y < 48
        assert 0 < width <= 256
        assert 0 < height <= 192
    assert valid_count > 50


def test_random_homographies_match_opencv_and_are_invertible():
    random, corners = np.random.default_rng(4), np.float32([[0, 0], [640, 0], [640, 512], [0, 512]])
    for _ in range(200):
        matrix = cv2.getPerspectiveTransform(corners, corners + random.uniform(-120, 120, (4, 2)).astype(np.float32))
        mapping, points = Homography(matrix * random.choice([-3, 1e-3, 1])), random.uniform(0, 512, (20, 2))
        np.testing.assert_allclose(mapping.to_rgb(points), cv2.perspectiveTransform(points[None], matrix)[0], atol=1e-6)
        np.testing.assert_allclose(mapping.to_thermal(mapping.to_rgb(points)), points, atol=1e-6)
