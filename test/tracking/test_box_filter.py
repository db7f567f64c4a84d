from types import SimpleNamespace

import numpy as np
import pytest

from rgbt_tracker_ros import Box
from rgbt_tracker_ros.tracking import box_filter
from rgbt_tracker_ros.tracking.box_filter import BoxFilter
from rgbt_tracker_ros.tracking.box_refiner import BoxRefiner
from rgbt_tracker_ros.tracking.candidates import Candidate
from rgbt_tracker_ros.tracking.network import Assessment

FIRST_BOX = Box.from_center((100, 50), (20, 45))
CENTRE_STD = 0.04


def measure_centre(motion, stamp, centre):
    motion.predict_box(stamp, np.zeros(2))
    motion.correct_centre(Box.from_center(centre, motion.size), CENTRE_STD)


@pytest.mark.parametrize("seed", range(3))
def test_centre_and_velocity_are_those_of_the_textbook_kalman_filter(seed):
    rng = np.random.default_rng(seed)
    motion = BoxFilter(0.0, FIRST_BOX)
    state = np.array([[100.0, 50], [0, 0]])
    covariance = np.diag([0, box_filter.INITIAL_SPEED_STD]) ** 2
    noise = np.diag([box_filter.POSITION_NOISE, box_filter.VELOCITY_NOISE]) ** 2
    for stamp in np.cumsum(rng.uniform(0.02, 0.1, 30)):
        step = stamp - motion.stamp
        measured = rng.normal((100 + 40 * stamp, 50), 1)
        measure_centre(motion, stamp, measured)
        transition = np.array([[1, step], [0, 1]])
        state = transition @ state
        covariance = transition @ covariance @ transition.T + step * noise
        gain = covariance[:, :1] / (covariance[0, 0] + CENTRE_STD**2)
        state += gain * (measured - state[0])
        covariance -= gain * covariance[0]
    assert np.array([motion.centre, motion.velocity]) == pytest.approx(state)


def test_the_networks_small_disagreements_are_ignored_and_its_large_ones_followed():
    widths = []
    match = SimpleNamespace(shares={"rgb": 1.0}, similarity=0.8)
    for factor in (1.03, 1.6):
        motion = BoxFilter(0.0, FIRST_BOX)
        refiner = BoxRefiner(motion)
        refined = Box.from_center(FIRST_BOX.centre, factor * FIRST_BOX.size)
        for index in range(1, 6):
            motion.predict_box(index / 10, None)
            candidate = Candidate(motion.box, [], None, match, None, None, continues_track=True)
            refiner.apply_peak(candidate, 1.0, is_exact=False)
            refiner.apply_assessment(candidate, Assessment("rgb", refined, np.full(2, 0.05), 5, 1.0, None), 1.0, True)
        widths.append(motion.size[0] / 20)
    assert widths[0] < 1.01
    assert widths[1] > 1.3


def test_a_detection_corrects_the_box_and_keeps_the_velocity():
    motion = BoxFilter(0.0, FIRST_BOX)
    for index in range(1, 20):
        measure_centre(motion, index / 30, (100 + 2 * index, 50))
    BoxRefiner(motion).apply_detection(Box.from_center(motion.centre + np.array([4, 0]), (30, 45)))
    assert motion.velocity == pytest.approx((60, 0), abs=2)
    assert 140 <= motion.centre[0] <= 142
    assert 24 < motion.size[0] < 30


def compute_size_lags(factors):
    """Return the log of the true size over the predicted one on each frame at 10 Hz, as it grows by `factors`."""
    motion = BoxFilter(0.0, FIRST_BOX)
    size = motion.size
    lags = []
    for index, factor in enumerate(factors, 1):
        size = size * factor
        measure_centre(motion, index / 10, FIRST_BOX.centre)
        lags.append(np.log(size[0] / motion.size[0]))
        measured = np.exp(lags[-1] / 2)  # A size filter finds only a part of a change on one frame.
        motion.size = motion.size * measured
        motion.record_growth(measured, 0.1, 1.0)
    return np.abs(lags)


@pytest.mark.parametrize("factor", [1.04, 1 / 1.04])
def test_a_steady_change_of_size_is_followed_with_little_lag_and_so_is_its_end(factor):
    lags = compute_size_lags([factor] * 30 + [1.0] * 30)
    assert lags[15:30].max() < 0.015  # Without a predicted rate it is 0.078.
    assert lags[45:].max() < 0.015


def test_an_unseen_target_stops_growing():
    motion = BoxFilter(0.0, FIRST_BOX)
    motion.record_growth(1.2, 0.1, 1.0)
    motion.predict_box(0.1, None)
    grown = motion.size
    motion.predict_box(1.0, None)
    assert grown[0] > 20.5
    assert motion.size == pytest.approx(grown)
