import numpy as np
import pytest
from scipy.linalg import expm

from rgbt_tracker_ros.localization.position_filter import PositionFilter
from rgbt_tracker_ros.localization.state import CHI_SQUARED_95_3D


def test_the_prediction_agrees_with_van_loans_method():
    noise, dt = np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 0.1]]), 0.3
    drift, density = np.eye(6, k=3), np.kron(np.diag([0, 1]), noise)
    blocks = expm(dt * np.block([[-drift, density], [np.zeros((6, 6)), drift.T]]))
    step, position_filter = blocks[6:, 6:].T, PositionFilter(1, np.ones(3), np.eye(3))
    expected = step @ position_filter.covariance @ step.T + step @ blocks[:6, 6:]
    np.testing.assert_allclose(position_filter.compute_prediction(1 + dt, noise)[1], expected, atol=1e-12)


def test_the_filter_is_consistent_on_a_target_that_moves_as_modelled():
    random, is_covered, dt = np.random.default_rng(0), [], 0.05
    for _ in range(40):
        position, velocity = np.array([0, 0, 20.0]), random.normal(size=3)
        position_filter = PositionFilter(0, position + random.normal(size=3) * 0.1, np.eye(3) * 0.01)
        for step in range(1, 40):
            change = random.normal(size=3) * 0.5 * dt**0.5
            position, velocity = position + (velocity + change / 2) * dt, velocity + change
            distance = np.linalg.norm(position)
            ray = position / distance + random.normal(size=3) * 0.003
            ray /= np.linalg.norm(ray)
            position_filter.advance_to(step * dt, 0.25 * np.eye(3))
            position_filter.update_bearing(np.zeros(3), ray, np.linalg.svd(ray[None])[2][1:], np.full(2, 0.003))
            position_filter.update_range(np.zeros(3), 0, distance + random.normal() * 0.4, 0.4)
            error = position_filter.mean[:3] - position
            is_covered.append(error @ np.linalg.solve(position_filter.covariance[:3, :3], error) < CHI_SQUARED_95_3D)
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.03)
