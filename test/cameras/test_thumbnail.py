"""Camera motion and contrast changes, measured on thumbnails."""

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.cameras.health.thumbnail import Thumbnail
from rgbt_tracker_ros.tracking.camera_motion import CameraMotion

RANDOM = np.random.default_rng(0)
TEXTURE = sum(cv2.resize(RANDOM.random((side, side), np.float32), (400, 320)) for side in (5, 20, 60))


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
@pytest.mark.parametrize(("x", "y"), [(0, 0), (7, -3), (-25, 18)])
def test_camera_motion_finds_a_known_shift_in_any_units(x, y, unit):
    motion = CameraMotion()
    assert motion.estimate_shift(Thumbnail.from_image(unit * TEXTURE[40:280, 40:360])) is None
    shift = motion.estimate_shift(Thumbnail.from_image(unit * TEXTURE[40 - y : 280 - y, 40 - x : 360 - x]))
    assert shift * (320, 240) == pytest.approx((x, y), abs=1)


def test_noise_is_blank_and_has_no_motion():
    motion = CameraMotion()
    for seed in range(20):
        thumbnail = Thumbnail.from_image(np.random.default_rng(seed).integers(0, 9, (120, 160), np.uint8))
        assert thumbnail.blank
        assert motion.estimate_shift(thumbnail) is None


@pytest.mark.parametrize(("gain", "change"), [(1.1, 1), (2, 2), (-1, -1), (-0.5, -0.5)])
def test_a_jump_in_contrast_or_polarity_is_measured(gain, change):
    assert Thumbnail.from_image(gain * TEXTURE + 5).compute_contrast_change(
        Thumbnail.from_image(TEXTURE)
    ) == pytest.approx(change, rel=0.03)
