"""Clock jumps and bag loops."""

import re
from dataclasses import replace

import numpy as np
import pytest
from rigs import (
    EPOCH_NS,
    IDENTITY,
    SEQUENCE,
    feed_pipeline,
    get_estimate,
    list_times,
    merge_streams,
    select_results,
    to_stamp_ns,
)
from worlds import DRIVING, ODOM, create_scene_pipeline, is_odometry, record_scene

from rgbt_tracker_ros import Status
from rgbt_tracker_ros.cameras.image import CameraImage, ImagePair
from rgbt_tracker_ros.core.clock import to_nanoseconds
from rgbt_tracker_ros.pipeline import Pipeline

LONG_DRIVE = replace(DRIVING, duration=5, base=((0, 0, 0, 0), (5, 4, 0, 0)))
DCF = {"tracker": "dcf"}


def find_loop_indices(results):
    return [index for index, result in enumerate(results) if result.restarted]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "tf_delay", "steps_caller_clock"),
    [(3.01, 0.02, False), (3.01, 0.02, True), (3.01, 0.3, False), (3.01, -0.05, False), (0.71, 0.02, True)],
)
def test_positions_are_accurate_or_absent_after_a_backward_jump(step, tf_delay, steps_caller_clock, caplog):
    renderer, messages = record_scene(LONG_DRIVE)
    step_ns = to_nanoseconds(step)
    jump_time_ns = to_nanoseconds(4.79)
    arrivals = []
    capture_times = {}
    for time_ns, item in messages:
        item = replace(item, stamp_ns=EPOCH_NS + item.stamp_ns - step_ns * (time_ns > jump_time_ns))
        if isinstance(item, CameraImage):
            capture_times[item] = time_ns / 1e9 - 1
        arrivals.append((time_ns + to_nanoseconds(tf_delay) * is_odometry(item), item))
    inputs = [
        (EPOCH_NS + time_ns - step_ns * (steps_caller_clock and time_ns > jump_time_ns), item)
        for time_ns, item in merge_streams(arrivals)
    ]
    results = list(create_scene_pipeline(LONG_DRIVE, ODOM).run(inputs))
    errors = [
        np.linalg.norm(result.targets[0].state_3d.position - renderer.position(capture_times[result.pair.rgb]))
        for result in results
        if result.pair.rgb and result.targets and result.targets[0].state_3d
    ]
    assert find_loop_indices(results) == []
    assert results[-1].targets[0].state_3d
    assert max(errors) < 0.3
    assert float(re.search(r"set by (\S+) s", caplog.text)[1]) == pytest.approx(-step, abs=0.05)


@pytest.mark.parametrize("step", [3600, 4.01, 1.81], ids=["an hour", "before the first stamp", "to the first stamp"])
@pytest.mark.parametrize("steps_caller_clock", [True, False], ids=["this computer", "the cameras' computer"])
def test_targets_continue_when_a_live_clock_is_set_back(step, steps_caller_clock):
    before = merge_streams(*(SEQUENCE.create_stream(camera, list_times(15, 2)) for camera in ("rgb", "thermal")))
    after = merge_streams(
        *(SEQUENCE.create_stream(camera, list_times(15, 3, 2), offset=-step) for camera in ("rgb", "thermal"))
    )
    capture_stamps_ns = {image: arrival_ns for arrival_ns, image in before + after}
    after = [(arrival_ns - to_nanoseconds(step) * steps_caller_clock, image) for arrival_ns, image in after]
    pipeline = Pipeline(SEQUENCE.create_pipeline(DCF).settings, live=True, system_clock=lambda: now_ns)
    results = []
    for now_ns, image in before + after:
        results += feed_pipeline(pipeline, [(now_ns, image)])
    assert find_loop_indices(results) == []
    assert {get_estimate(result).status for result in results} == {Status.TRACKING}
    SEQUENCE.assert_tracked([replace(result, stamp_ns=capture_stamps_ns[result.pair.rgb]) for result in results[-10:]])


def test_a_loop_is_detected_if_the_first_images_of_the_bag_were_missed():
    arrivals = SEQUENCE.create_stream("rgb", list_times(15, 1.2, 0.4)) + SEQUENCE.create_stream(
        "rgb", list_times(15, 0.4), delay=1.2
    )
    pipeline = Pipeline(SEQUENCE.create_pipeline(DCF).settings, live=True, system_clock=lambda: to_stamp_ns(86_400))
    assert find_loop_indices(feed_pipeline(pipeline, arrivals)) == [12]


@pytest.mark.parametrize("sync", ["approximate", "exact"])
@pytest.mark.parametrize("is_prepaired", [True, False], ids=["message_filters", "offline"])
def test_pairs_are_the_same_on_each_pass_of_a_looped_bag(sync, is_prepaired):
    rgb, thermal = (
        SEQUENCE.create_stream("rgb", list_times(15, 1.2)),
        SEQUENCE.create_stream("thermal", list_times(15, 1.2)[::3]),
    )
    bag = merge_streams(rgb, thermal)
    if is_prepaired:
        bag = [
            (time_ns, ImagePair(first, second)) for (time_ns, first), (_, second) in zip(rgb[::3], thermal, strict=True)
        ]
    looped = [(time_ns + to_nanoseconds(1.2 * index), item) for index in range(3) for time_ns, item in bag]
    results = SEQUENCE.track(looped, changes=IDENTITY | DCF | {"sync": sync})
    assert [result.stamp_ns for result in results] == [image.stamp_ns for _, image in thermal] * 3
    assert find_loop_indices(results) == [6, 12]
    last_boxes = [tuple(get_estimate(result).box) for result in select_results(results, 0.9, 1.2)]
    np.testing.assert_allclose(last_boxes, last_boxes[:1] * 3, atol=0.001)
