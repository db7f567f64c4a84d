"""The order in which a sweep proposes places for an unseen target."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from rgbt_tracker_ros import Box
from rgbt_tracker_ros.core.observation import CheckedImage, Observation
from rgbt_tracker_ros.tracking.appearance.coarse_templates import compute_similarities
from rgbt_tracker_ros.tracking.box_filter import BoxFilter
from rgbt_tracker_ros.tracking.search_planner import SearchPlanner
from rgbt_tracker_ros.tracking.settings import TrackingSettings
from rgbt_tracker_ros.tracking.target_appearance import TargetAppearance

BOUNDS = Box(0, 0, 240, 160)
SIZE = np.array([20.0, 30])
CENTRES = np.array([(120, 80), (60, 50), (180, 50), (60, 115), (180, 115)])
"""Of five copies of the target. It is expected at the first."""


def sweeping():
    """A function that lets seconds pass, and returns the copy that one sweep proposes next, if it is one."""
    image = np.full((160, 240, 3), 90, np.uint8)
    pattern = np.random.default_rng(0).integers(120, 256, (6, 4, 3)).repeat(5, 0).repeat(5, 1)
    for x, y in CENTRES:
        image[y - 15 : y + 15, x - 10 : x + 10] = pattern
    expected = Box.from_center(CENTRES[0], SIZE)
    stamps = [0.0]

    def observe_image():
        return Observation(stamps[-1], [CheckedImage("rgb", image, stamps[-1], True, False, 1.0, None)], BOUNDS, None)

    planner = SearchPlanner(
        TargetAppearance(TrackingSettings(tracker="dcf"), observe_image(), BoxFilter(0.0, expected))
    )

    def propose(seconds):
        stamps.append(stamps[-1] + seconds)
        (box,) = planner.propose_boxes(observe_image(), BOUNDS, expected, [], count=1)
        return next(
            (index for index, centre in enumerate(CENTRES) if (abs(box.centre - centre) < SIZE / 2).all()), None
        )

    return propose


def test_a_sweep_begins_at_the_expected_place_and_goes_on_to_all_others():
    propose = sweeping()
    proposed = [propose(1 / 30) for _ in range(12)]
    assert proposed[0] == 0
    assert set(proposed) >= set(range(len(CENTRES)))


def test_a_place_that_was_tried_comes_first_again_only_after_a_while():
    for seconds, is_first in ((1 / 30, False), (3.0, True)):
        propose = sweeping()
        assert propose(0.0) == 0
        assert (propose(seconds) == 0) == is_first


def test_a_running_sweep_keeps_coming_back_to_each_place():
    propose = sweeping()
    proposed = [propose(1 / 30) for _ in range(60)]
    assert set(proposed[30:]) >= set(range(len(CENTRES)))


@pytest.mark.parametrize("shape", [(3, 9, 9), (5, 15, 9), (3, 40, 37)])
def test_the_similarity_is_its_formula_at_every_place(shape):
    rng = np.random.default_rng(0)
    cells = rng.standard_normal(shape, np.float32)
    template = rng.standard_normal((shape[0], shape[1] - 4, 5), np.float32)
    weights = rng.random(template.shape[1:], np.float32)
    patches = sliding_window_view(cells, template.shape)[0]
    lengths = ((patches**2 + template**2) * weights).sum((2, 3, 4)) + 0.01
    expected = 2 * (patches * template * weights).sum((2, 3, 4)) / lengths
    np.testing.assert_allclose(compute_similarities(cells, template, weights), expected, atol=1e-5)
