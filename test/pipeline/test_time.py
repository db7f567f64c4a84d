"""Unequal rates, timeouts, unusable stamps, loops and late start boxes."""

import re
from dataclasses import replace
from itertools import accumulate

import cv2
import numpy as np
import pytest
from rigs import (
    EPOCH_NS,
    IDENTITY,
    SEQUENCE,
    compute_mean_weight,
    darken_from,
    feed_pipeline,
    get_estimate,
    get_result_time,
    list_times,
    merge_streams,
    select_results,
    to_stamp_ns,
)

from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.estimate import Status
from rgbt_tracker_ros.core.frame import CAMERAS
from rgbt_tracker_ros.core.observation import MAX_IMAGE_AGE

UNEVEN_TIMES = [0.0, *accumulate(np.random.default_rng(0).uniform(0.1, 0.24, 16).tolist())]
HALF_SIZE_THERMAL = {"registration.homography": [2, 0, 0.5, 0, 2, 0.5, 0, 0, 1]}


def halve_size(image, _):
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


@pytest.mark.slow
@pytest.mark.parametrize("times", [list_times(9, 3), UNEVEN_TIMES], ids=["9 Hz", "uneven"])
def test_a_slow_thermal_camera_is_fused_at_the_rgb_cameras_rate(times):
    pipeline = SEQUENCE.create_pipeline(live=True)
    results = feed_pipeline(
        pipeline,
        merge_streams(SEQUENCE.create_stream("rgb", list_times(30, 3)), SEQUENCE.create_stream("thermal", times)),
        to_stamp_ns(3.1),
    )
    assert len(results) == 90
    assert pipeline.get_health(to_stamp_ns(3)).dropped == 0
    SEQUENCE.assert_tracked(results)
    assert compute_mean_weight(results, "thermal") > 0.1
    for result in results:
        assert result.frame.thermal_stamp == result.pair.thermal.stamp_ns / NANOSECONDS_PER_SECOND
        assert result.stamp_ns == max(image.stamp_ns for image in result.pair.images)
    speed = SEQUENCE.get_box(3).centre[0] - SEQUENCE.get_box(2).centre[0]
    assert np.mean([get_estimate(result).velocity[0] for result in results[60:]]) == pytest.approx(speed, rel=0.2)


def test_an_older_thermal_image_is_used_where_the_target_was_at_its_stamp():
    results = SEQUENCE.track(
        SEQUENCE.create_stream("rgb", list_times(30, 3), darken_from(1)),
        SEQUENCE.create_stream("thermal", UNEVEN_TIMES),
    )
    stale = [
        result for result in select_results(results, 1.5, 2.8) if result.frame.stamp - result.frame.thermal_stamp > 0.09
    ]
    position_lags = [
        SEQUENCE.get_box(get_result_time(result)).centre[0] - get_estimate(result).box.centre[0] for result in stale
    ]
    assert len(stale) > 10
    assert abs(np.mean(position_lags)) < 2
    SEQUENCE.assert_tracked(results)


@pytest.mark.slow
@pytest.mark.parametrize("silent", ["rgb", "thermal"])
def test_tracking_continues_in_the_other_camera_during_a_timeout(silent):
    times = {"rgb": list_times(30, 5), "thermal": list_times(9, 5)}
    times[silent] = [time for time in times[silent] if not 1 <= time < 4]
    arrivals = merge_streams(
        SEQUENCE.create_stream("rgb", times["rgb"]), SEQUENCE.create_stream("thermal", times["thermal"], halve_size)
    )
    pipeline = SEQUENCE.create_pipeline(HALF_SIZE_THERMAL)
    results = feed_pipeline(pipeline, [entry for entry in arrivals if entry[0] < to_stamp_ns(3)])
    problems = {name: camera.problem[:6] for name, camera in pipeline.get_health(to_stamp_ns(3)).cameras.items()}
    assert problems == {"rgb": "", "thermal": "", silent: "silent"}
    results += feed_pipeline(pipeline, [entry for entry in arrivals if entry[0] >= to_stamp_ns(3)])
    SEQUENCE.assert_tracked(select_results(results, 1, 4))
    SEQUENCE.assert_tracked(select_results(results, 4, 5))
    assert compute_mean_weight(select_results(results, 1.5, 3.9), silent) == 0
    assert compute_mean_weight(select_results(results, 4.3, 5), silent) > 0.1
    assert {(result.frame_id, result.size) for result in results} == {("rgb_optical", (320, 240))}
    assert not any(camera.problem for camera in pipeline.get_health(to_stamp_ns(5)).cameras.values())


@pytest.mark.parametrize(("camera", "encode"), [("rgb", lambda image, _: image), ("thermal", halve_size)])
def test_one_camera_is_enough_when_the_other_never_starts(camera, encode):
    pipeline = SEQUENCE.create_pipeline(HALF_SIZE_THERMAL)
    results = feed_pipeline(pipeline, SEQUENCE.create_stream(camera, list_times(15, 2), encode))
    assert len(results) == 30
    SEQUENCE.assert_tracked(results)
    assert sorted(health.problem for health in pipeline.get_health(to_stamp_ns(2)).cameras.values()) == [
        "",
        "no image has arrived",
    ]


def test_an_unregistered_secondary_camera_neither_starts_nor_tracks_a_target():
    assert SEQUENCE.track(SEQUENCE.create_stream("thermal", list_times(9, 1))) == []
    arrivals = merge_streams(
        SEQUENCE.create_stream("rgb", list_times(30, 1)),
        SEQUENCE.create_stream("thermal", list_times(9, 3), halve_size),
    )
    results = feed_pipeline(SEQUENCE.create_pipeline(), arrivals)
    assert all(result.frame.thermal is None for result in results)
    assert get_estimate(results[-1]).status is Status.LOST


def test_targets_are_lost_and_then_removed_when_both_cameras_stop():
    pipeline = SEQUENCE.create_pipeline({"lost_timeout": 2}, live=True)
    results = feed_pipeline(
        pipeline,
        merge_streams(*(SEQUENCE.create_stream(name, list_times(30, 1)) for name in ("rgb", "thermal"))),
        to_stamp_ns(9),
    )
    assert {get_estimate(result).status for result in select_results(results, 1, 1.9)} == {Status.COASTING}
    assert {get_estimate(result).status for result in select_results(results, 2.1, 3.9)} == {Status.LOST}
    assert abs(results[-2].targets[0].last_seen_ns - results[29].stamp_ns) < 1000
    assert results[-1].targets == ()
    assert pipeline.deadline_ns is None


def test_tracking_continues_after_a_bag_is_paused():
    played = SEQUENCE.create_stream("rgb", list_times(30, 1)) + SEQUENCE.create_stream(
        "rgb", list_times(30, 2.5, 1), delay=2
    )
    results = feed_pipeline(SEQUENCE.create_pipeline(live=True), played)
    assert [result.stamp_ns for result in results if result.pair.images] == [image.stamp_ns for _, image in played]
    SEQUENCE.assert_tracked(results[-20:])


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [True, False], ids=["repeated", "gap"])
def test_a_closed_shutter_is_neither_tracked_nor_learned(repeats):
    def simulate_shutter(image, time):
        image = SEQUENCE.render_image("thermal", 1.0) if 1 <= time < 3 else image
        return image.astype(np.uint16) * 10 + (8000 if time < 3 else 8900)

    times = [time for time in list_times(9, 5) if repeats or not 1 <= time < 3]
    results = SEQUENCE.track(
        SEQUENCE.create_stream("rgb", list_times(30, 5), darken_from(3.7)),
        SEQUENCE.create_stream("thermal", times, simulate_shutter),
    )
    SEQUENCE.assert_tracked(select_results(results, 1, 3))
    assert compute_mean_weight(select_results(results, 1.5, 2.9), "thermal") == 0
    SEQUENCE.assert_tracked(select_results(results, 3.7, 5))


@pytest.mark.parametrize(
    ("frozen", "reported"), [(["thermal"],) * 2, (["rgb"],) * 2, (["rgb", "thermal"], [])], ids=str
)
def test_a_frozen_camera_is_reported_but_a_still_scene_is_not(frozen, reported):
    def create_stream(name):
        return SEQUENCE.create_stream(
            name,
            list_times(10, 2),
            lambda _, time: SEQUENCE.render_image(name, time * (name not in frozen or time > 1)),
        )

    pipeline = SEQUENCE.create_pipeline({"initial_box": []})
    arrivals = merge_streams(create_stream("rgb"), create_stream("thermal"))
    feed_pipeline(pipeline, arrivals[:20])
    assert [
        name for name, health in pipeline.get_health(to_stamp_ns(0.9)).cameras.items() if "frozen" in health.problem
    ] == reported
    feed_pipeline(pipeline, arrivals[20:])
    assert not any(health.problem for health in pipeline.get_health(to_stamp_ns(2)).cameras.values())


@pytest.mark.parametrize("step", [3600, 5, 1.5, -0.25, -0.6, -1.21])
@pytest.mark.parametrize("thermal_rate", [9, 30])
def test_tracking_continues_through_a_clock_step(step, thermal_rate, caplog):
    streams = [
        SEQUENCE.create_stream(name, list_times(rate, 2))
        + SEQUENCE.create_stream(name, list_times(rate, 3.3, 2), offset=step)
        for name, rate in (("rgb", 30), ("thermal", thermal_rate))
    ]
    capture_stamps_ns = {image: arrival for arrival, image in merge_streams(*streams)}
    results = feed_pipeline(SEQUENCE.create_pipeline({"tracker": "dcf"}), merge_streams(*streams))
    assert len(results) >= 97
    assert not any(result.restarted for result in results)
    assert {get_estimate(result).status for result in results} == {Status.TRACKING}
    assert results[-1].frame.stamp - results[0].frame.stamp == pytest.approx(3.3, abs=0.2)
    SEQUENCE.assert_tracked([replace(result, stamp_ns=capture_stamps_ns[result.pair.rgb]) for result in results[-20:]])
    assert compute_mean_weight(results[-10:], "thermal") > 0.1
    assert "its clock was set" in caplog.text


def test_max_age_is_limited_to_the_age_that_the_trackers_accept():
    assert SEQUENCE.create_pipeline().settings.pairing.max_age == MAX_IMAGE_AGE
    with pytest.raises(InputError, match="max_age"):
        SEQUENCE.create_pipeline({"pairing.max_age": MAX_IMAGE_AGE + 0.01})


@pytest.mark.parametrize("rates", [(30, 9), (30, 30), (5, 30)], ids=str)
@pytest.mark.parametrize("changes", [{}, IDENTITY], ids=["unmapped", "mapped"])
def test_with_no_stamps_even_the_first_result_has_its_arrival_time(rates, changes):
    streams = [
        SEQUENCE.create_stream(name, list_times(rate, 1), offset=None)
        for name, rate in zip(CAMERAS, rates, strict=True)
    ]
    results = feed_pipeline(SEQUENCE.create_pipeline(changes | {"initial_box": []}, live=True), merge_streams(*streams))
    assert get_result_time(results[0]) == pytest.approx(0, abs=0.04)
    assert all(0 <= get_result_time(result) < 1 for result in results)


def test_a_recording_that_begins_at_zero_keeps_its_first_stamp():
    results = feed_pipeline(
        SEQUENCE.create_pipeline(),
        SEQUENCE.create_stream("rgb", list_times(30, 0.5), offset=-EPOCH_NS // NANOSECONDS_PER_SECOND),
    )
    assert [result.stamp_ns for result in results[:2]] == [0, NANOSECONDS_PER_SECOND // 30]


@pytest.mark.parametrize("faulty", ["rgb", "thermal"])
@pytest.mark.parametrize("offset", [None, 37, -1.7e9], ids=["zero", "TAI", "uptime"])
def test_images_with_unusable_stamps_are_paired_by_arrival(faulty, offset, caplog):
    streams = [
        SEQUENCE.create_stream(name, list_times(rate, 2), offset=offset if name == faulty else 0)
        for name, rate in (("rgb", 30), ("thermal", 10))
    ]
    capture_stamps_ns = {image: arrival for arrival, image in merge_streams(*streams)}
    results = SEQUENCE.track(*streams)
    assert len(results) == 60
    assert compute_mean_weight(results, "thermal") > 0.1
    assert all(
        0 <= capture_stamps_ns[result.pair.rgb] - capture_stamps_ns[result.pair.thermal] < 0.07 * NANOSECONDS_PER_SECOND
        for result in results[3:]
    )
    SEQUENCE.assert_tracked([replace(result, stamp_ns=capture_stamps_ns[result.pair.rgb]) for result in results])
    (line,) = caplog.messages
    assert f"/{faulty}/image_raw" in line
    assert ("stamp is 0" if offset is None else f"{abs(offset):.3f} s") in line


@pytest.mark.parametrize("offset", [0.5, -0.5])
def test_a_clock_that_is_half_a_second_off_is_excluded_until_it_is_corrected(offset, caplog):
    streams = (
        SEQUENCE.create_stream("rgb", list_times(30, 2)),
        SEQUENCE.create_stream("thermal", list_times(9, 2), offset=offset),
    )
    capture_stamps_ns = {image: arrival_ns for arrival_ns, image in merge_streams(*streams)}
    results = SEQUENCE.track(*streams)
    pairs = [result.pair for result in results if result.frame.thermal is not None]
    assert len(results) == 60
    assert len(pairs) > 15
    assert max(abs(capture_stamps_ns[pair.rgb] - capture_stamps_ns[pair.thermal]) for pair in pairs) < 0.12e9
    SEQUENCE.assert_tracked(results)
    (line,) = caplog.messages
    assert re.search(rf"/thermal/image_raw.* {-offset:.3f} s", line)


@pytest.mark.parametrize(
    ("fault", "stamps"), [({"offset": 0.5}, "header"), ({"offset": -0.5}, "header"), ({"delay": 0.5}, "auto")], ids=str
)
def test_images_half_a_second_apart_are_never_fused(fault, stamps, caplog):
    pipeline = SEQUENCE.create_pipeline({"thermal.stamps": stamps})
    results = feed_pipeline(
        pipeline,
        merge_streams(
            SEQUENCE.create_stream("rgb", list_times(30, 2)),
            SEQUENCE.create_stream("thermal", list_times(9, 1.5), **fault),
        ),
    )
    assert len(results) == 60
    assert all(result.frame.thermal is None for result in results)
    SEQUENCE.assert_tracked(results)
    (line,) = caplog.messages
    assert "/thermal/image_raw" in line
    assert "0.500 s" in line
    assert "pairing.thermal_offset" in line
    health = pipeline.get_health(to_stamp_ns(1.9))
    assert abs(health.stamp_offset) == pytest.approx(0.5)
    assert "excluded" in health.cameras["thermal"].problem


def test_setting_the_offset_at_run_time_resumes_fusion():
    arrivals = merge_streams(
        SEQUENCE.create_stream("rgb", list_times(30, 2)),
        SEQUENCE.create_stream("thermal", list_times(30, 2), offset=0.5),
    )
    pipeline = SEQUENCE.create_pipeline()
    results = feed_pipeline(pipeline, arrivals[:60])
    pipeline.apply_settings(SEQUENCE.create_pipeline({"pairing.thermal_offset": -0.5}).settings)
    results += feed_pipeline(pipeline, arrivals[60:])
    assert len(results) == 60
    assert all(result.frame.thermal_stamp == result.frame.stamp for result in results[31:])
    SEQUENCE.assert_tracked(results)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("clock_loops", "thermal_delay"), [(False, 0), (True, 0), (False, 0.15)], ids=["wall", "simulated", "slow link"]
)
def test_every_pass_of_a_looped_bag_gives_the_same_results(clock_loops, thermal_delay):
    bag = merge_streams(
        SEQUENCE.create_stream("rgb", list_times(30, 3)),
        SEQUENCE.create_stream("thermal", list_times(9, 3), delay=thermal_delay),
    )
    looped = [
        (arrival + (not clock_loops) * loop_index * 3 * NANOSECONDS_PER_SECOND, image)
        for loop_index in range(3)
        for arrival, image in bag
    ]
    pipeline = SEQUENCE.create_pipeline(live=True)
    results = feed_pipeline(pipeline, looped if clock_loops else merge_streams(looped)) + pipeline.flush()
    assert len(results) == 270
    assert [index for index, result in enumerate(results) if result.restarted] == [90, 180]
    for first in results[::90]:
        assert tuple(get_estimate(first).box) == pytest.approx(tuple(SEQUENCE.get_box(0)))
    SEQUENCE.assert_tracked(results[180:])


def test_one_late_pair_is_not_a_loop(caplog):
    late = [SEQUENCE.create_stream(name, [0.2], delay=1.01) for name in ("rgb", "thermal")]
    results = SEQUENCE.track(
        SEQUENCE.create_stream("rgb", list_times(30, 2)), SEQUENCE.create_stream("thermal", list_times(9, 2)), *late
    )
    assert len(results) == 60
    assert not any(result.restarted for result in results)
    assert "out of order" in caplog.text
    SEQUENCE.assert_tracked(results)


def test_a_slow_tracker_takes_the_newest_frame_and_counts_the_rest():
    arrivals = merge_streams(
        SEQUENCE.create_stream("rgb", list_times(30, 3)), SEQUENCE.create_stream("thermal", list_times(9, 3))
    )
    pipeline = SEQUENCE.create_pipeline(live=True)
    now_ns = to_stamp_ns(0)
    results = []
    while arrivals:
        while arrivals and arrivals[0][0] <= now_ns:
            pipeline.push(*arrivals.pop(0)[::-1])
        polled_results = pipeline.poll(now_ns)
        assert all(now_ns - result.stamp_ns < 0.07 * NANOSECONDS_PER_SECOND for result in polled_results)
        results += polled_results
        now_ns += NANOSECONDS_PER_SECOND * len(polled_results) // 8 or NANOSECONDS_PER_SECOND // 200
    health = pipeline.get_health(now_ns)
    assert 23 <= len(results) <= 26
    assert (health.processed, health.dropped) == (len(results), 90 - len(results))
    SEQUENCE.assert_tracked(results)


@pytest.mark.parametrize(("sync", "count"), [("nearest", 60), ("approximate", 18), ("exact", 6)])
def test_sync_limits_a_recording_to_simultaneous_pairs(sync, count):
    streams = SEQUENCE.create_stream("rgb", list_times(30, 2)), SEQUENCE.create_stream("thermal", list_times(9, 2))
    assert len(SEQUENCE.track(*streams, changes=IDENTITY | {"sync": sync})) == count
