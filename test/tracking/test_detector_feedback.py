import numpy as np
import pytest

from rgbt_tracker_ros import Box
from rgbt_tracker_ros.tracking.detector_feedback import DetectorFeedback

TRUTH = Box(100, 50, 40, 100)
TRACKED = Box(104, 56, 30, 90)


def test_the_published_box_settles_on_the_mean_of_noisy_detections_and_returns_to_the_trackers_without_them():
    rng = np.random.default_rng(0)
    offset = DetectorFeedback()
    detections = tuple(TRUTH) + rng.normal(0, 0.05, (200, 4)) * (40, 100, 40, 100)
    published = []
    for index, detection in enumerate(detections):
        offset.record_detection(Box(*detection), TRACKED, index / 5)
        published.append(tuple(offset.apply_offset(TRACKED, index / 5)))
    assert np.mean(published[20:], 0) == pytest.approx(tuple(TRUTH), abs=2.5)
    assert (np.std(published[20:], 0) < 0.5 * detections.std(0)).all()
    assert tuple(offset.apply_offset(TRACKED, 70.0)) == pytest.approx(tuple(TRACKED), abs=0.1)
