from dataclasses import replace

import numpy as np
import pytest

from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.core.throttled_log import ThrottledLogger
from rgbt_tracker_ros.core.transform_buffer import TransformBuffer
from rgbt_tracker_ros.localization.lidar import LaserScan, Lidar
from rgbt_tracker_ros.recordings.synthetic import SyntheticRecording, scenes


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_scan_that_is_repeated_with_new_stamps_is_dropped(is_frozen, caplog):
    recording = SyntheticRecording(replace(scenes.night(0), duration=0.2))
    first = next(item for _, item in recording if isinstance(item, LaserScan))
    rng = np.random.default_rng(0)
    lidar = Lidar(TransformBuffer(), ThrottledLogger())
    for index in range(10, 30):
        if index < 20 or not is_frozen:
            ranges = rng.normal(5, 0.01, len(first.ranges)).astype(np.float32)
        stamp_ns = index * NANOSECONDS_PER_SECOND // 10
        lidar.add_scan(replace(first, ranges=ranges, stamp_ns=stamp_ns), stamp_ns)
    assert (lidar.find_scan(stamp_ns, 0.3, first.frame_id) is None) == is_frozen
    assert ("the scan is frozen" in caplog.text) == is_frozen
