import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rgbt_tracker_ros.localization.bearing import Bearing


def test_azimuth_is_positive_to_the_left_and_elevation_upward():
    left, up = Bearing((-0.6, 0, 0.8)), Bearing((0, -0.6, 0.8))
    assert (left.azimuth, left.elevation) == pytest.approx((np.arcsin(0.6), 0))
    assert (up.azimuth, up.elevation) == pytest.approx((0, np.arcsin(0.6)))


def test_the_bearing_frame_has_x_along_the_ray_y_level_and_z_up():
    for ray in np.random.default_rng(0).normal(size=(100, 3)):
        ray /= np.linalg.norm(ray)
        rotation = Bearing(tuple(ray)).rotation
        forward, left, up = Rotation.from_quat(rotation).as_matrix().T
        np.testing.assert_allclose([*forward, left[1], np.linalg.norm(rotation)], [*ray, 0, 1], atol=1e-12)
        assert up[1] < 0
