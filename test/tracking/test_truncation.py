import pytest

from rgbt_tracker_ros import Box
from rgbt_tracker_ros.tracking.truncation import compute_visible_fraction, find_truncation

IMAGE = Box(0, 0, 320, 240)


@pytest.mark.parametrize("box", [Box(100, 20, 60, 200), Box(100, 220, 20, 60), Box(100, 200, 90, 300)])
def test_a_box_that_is_whole_or_is_leaving_is_not_close(box):
    assert find_truncation(box, IMAGE) is None


@pytest.mark.parametrize(("top", "expected_top"), [(80, 65), (-160, -100), (-30, -60)])
def test_a_close_box_keeps_its_shape_and_the_end_that_shows(top, expected_top):
    box = Box(100, top, 100, 300)
    restored = find_truncation(box, IMAGE).restore_shape(Box(100, top - 15, 120, 435), box)
    assert tuple(restored) == pytest.approx((100, expected_top, 120, 360))


@pytest.mark.parametrize(
    ("box", "expected"), [(Box(10, 10, 20, 60), 1), (Box(-15, 210, 20, 60), 0.125), (Box(100, 80, 100, 500), 1)]
)
def test_a_close_box_counts_as_visible_and_a_leaving_one_does_not(box, expected):
    assert compute_visible_fraction(box, IMAGE) == pytest.approx(expected)
