"""Early stamps and slow links, which have the same arrival times and differ only in the images' motion."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rigs import (
    EPOCH_NS,
    SEQUENCE,
    compute_mean_weight,
    feed_pipeline,
    list_times,
    merge_streams,
    select_results,
    to_stamp_ns,
)
from stamp_errors import CAMERAS, LATENCY, assert_header_stamps

from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.core.clock import to_nanoseconds
from rgbt_tracker_ros.pipeline import Pipeline


def create_live_pipeline(overrides=()):
    settings = SEQUENCE.create_pipeline({"tracker": "dcf"} | dict(overrides)).settings
    return Pipeline(settings, live=True, system_clock=lambda: EPOCH_NS)


def create_early_streams(rgb_error, thermal_error, stop=2.4, start=0.0):
    """Return the arrivals of two cameras whose stamps are early by the given seconds."""
    errors = {"rgb": rgb_error, "thermal": thermal_error}
    times = list_times(15, stop, start)
    return merge_streams(
        *(SEQUENCE.create_stream(camera, times, offset=-errors[camera], delay=LATENCY) for camera in CAMERAS)
    )


def assert_fused(results, arrivals, stamp_error=0.0):
    """Assert that `results` fuse simultaneous images, and are stamped `stamp_error` seconds before their capture."""
    capture_stamps_ns = {image: arrival_ns - to_nanoseconds(LATENCY) for arrival_ns, image in arrivals}
    for result in results:
        assert capture_stamps_ns[result.pair.rgb] == capture_stamps_ns.get(result.pair.thermal)
        assert (capture_stamps_ns[result.pair.rgb] - result.stamp_ns) / 1e9 == pytest.approx(stamp_error, abs=0.025)
    SEQUENCE.assert_tracked([replace(result, stamp_ns=capture_stamps_ns[result.pair.rgb]) for result in results])
    assert compute_mean_weight(results, "thermal") > 0.1


def test_a_stalled_link_keeps_the_correction():
    arrivals = create_early_streams(0.6, 0, 3)
    stalled_arrivals = [
        (max(arrival_ns, to_stamp_ns(2.3)) if arrival_ns > to_stamp_ns(2) else arrival_ns, image)
        for arrival_ns, image in arrivals
    ]
    assert_fused(feed_pipeline(create_live_pipeline(), stalled_arrivals)[-8:], arrivals)


@pytest.mark.parametrize(
    ("rgb_error", "thermal_error", "corrected"),
    [(0.2, 0, ["rgb"]), (0.6, 0, ["rgb"]), (0, 0.95, ["thermal"]), (0.4, 0.8, ["thermal"]), (0.5, 0.5, []), (0, 0, [])],
)
def test_the_earlier_camera_is_corrected_to_match_the_other(rgb_error, thermal_error, corrected, caplog):
    arrivals = create_early_streams(rgb_error, thermal_error, 3.1)
    assert_fused(feed_pipeline(create_live_pipeline(), arrivals)[-8:], arrivals, min(rgb_error, thermal_error))
    assert re.findall(r"set (\w+)\.stamps", caplog.text) == corrected
    assert "thermal_offset" not in caplog.text


@pytest.mark.parametrize("errors", [(0.6, 0), (0.2, 0.7)], ids=str)
def test_early_stamps_in_a_bag_give_the_same_results_offline_as_live(errors):
    arrivals = create_early_streams(*errors)

    def summarize_results(results):
        return [(result.stamp_ns, result.pair.images, tuple(result.targets[0].estimate.box)) for result in results]

    offline = SEQUENCE.track(arrivals, changes={"tracker": "dcf"})
    assert_fused(offline[-8:], arrivals, min(errors))
    assert summarize_results(offline) == summarize_results(feed_pipeline(create_live_pipeline(), arrivals))


def test_early_stamps_are_corrected_through_a_homography():
    def crop_center(image, _):
        return cv2.resize(image[40:200, 40:280], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    rgb = SEQUENCE.create_stream("rgb", list_times(30, 2.4), offset=-0.6, delay=LATENCY)
    thermal = SEQUENCE.create_stream("thermal", list_times(9, 2.4), crop_center, delay=LATENCY)
    pipeline = create_live_pipeline({"registration.homography": [2, 0, 40.5, 0, 2, 40.5, 0, 0, 1]})
    results = select_results(feed_pipeline(pipeline, merge_streams(rgb, thermal)), 1.9, 2.4)
    assert len(results) == 15
    assert compute_mean_weight(results, "thermal") > 0.1


@pytest.mark.parametrize("lag", [0.4, 0.9])
def test_cameras_whose_stamps_agree_stay_paired_when_thermal_is_slow_and_has_a_gap(lag):
    thermal_times = [time for time in list_times(7.5, 3) if not 0.2 < time < 0.5]
    arrivals = merge_streams(
        SEQUENCE.create_stream("rgb", list_times(30, 3), delay=lag),
        SEQUENCE.create_stream("thermal", thermal_times, delay=lag),
    )
    results = [result for result in feed_pipeline(create_live_pipeline(), arrivals) if result.pair.images]
    assert [result.pair.rgb.stamp_ns for result in results if not result.pair.thermal] == [
        to_stamp_ns(time) for time in list_times(30, 3) if 4 / 30 + 0.35 < time < 16 / 30
    ]
    assert max(abs(result.pair.rgb.stamp_ns - result.pair.thermal.stamp_ns) for result in results[20:]) < 0.14e9
    assert_header_stamps(results)


@pytest.mark.parametrize("new_error", [0.9, 0.3, 0])
def test_a_restarted_driver_is_corrected_by_its_new_error(new_error):
    arrivals = create_early_streams(0.5, 0, 1.8) + create_early_streams(new_error, 0, 4.2, 2)
    assert_fused(feed_pipeline(create_live_pipeline(), arrivals)[-8:], arrivals)


@pytest.mark.parametrize("parallax", [-7, -3, 0, 3, 7])
@pytest.mark.parametrize("slow_camera", CAMERAS)
def test_one_slow_link_is_not_corrected_even_if_parallax_mimics_an_offset(slow_camera, parallax, caplog):
    delays = dict.fromkeys(CAMERAS, 0) | {slow_camera: 0.2}
    rgb = SEQUENCE.create_stream("rgb", list_times(15, 3), delay=delays["rgb"])
    thermal = SEQUENCE.create_stream(
        "thermal", list_times(15, 3), lambda image, _: np.roll(image, parallax, 1), delay=delays["thermal"]
    )
    assert_header_stamps(feed_pipeline(create_live_pipeline({"initial_box": []}), merge_streams(rgb, thermal)))
    assert "corrected" not in caplog.text


def test_a_still_scene_is_no_evidence_so_the_second_camera_is_excluded_with_the_remedies(caplog):
    def add_noise(image, time):
        return cv2.add(image, np.random.default_rng(round(time * 99)).integers(0, 4, image.shape, np.uint8))

    arrivals = [
        (
            to_stamp_ns(time),
            CameraImage(camera, to_stamp_ns(time - error), add_noise(SEQUENCE.render_image(camera, 0.0), time)),
        )
        for time in list_times(10, 3.5)
        for camera, error in (("rgb", 0.6), ("thermal", 0))
    ]
    results = feed_pipeline(create_live_pipeline({"initial_box": []}), arrivals)
    assert_header_stamps(results)
    assert not any(result.pair.thermal for result in results)
    assert re.search(r"0\.600 s ahead.*thermal_offset.*max_skew.*arrival", caplog.text)


@pytest.mark.parametrize(
    "get_delay",
    [lambda time: 0.4, lambda time: max(0.5 - time, 0), lambda time: max(0.02, min(0.4, 1.4 - time))],
    ids=["constant", "initial burst", "the link clears"],
)
def test_arrival_times_alone_change_no_stamp(get_delay):
    times = list_times(15, 2)
    images = [image for _, image in SEQUENCE.create_stream("rgb", times)]
    arrivals = [(to_stamp_ns(time + get_delay(time)), image) for time, image in zip(times, images, strict=True)]
    results = feed_pipeline(create_live_pipeline(), arrivals)
    assert [result.stamp_ns for result in results] == [image.stamp_ns for image in images]


def test_header_stamps_are_never_corrected():
    assert_header_stamps(feed_pipeline(create_live_pipeline({"rgb.stamps": "header"}), create_early_streams(0.6, 0)))


def test_one_late_image_after_a_lost_one_keeps_the_correction():
    arrivals = create_early_streams(0.6, 0, 3)
    rgb_indices = [index for index, (_, image) in enumerate(arrivals) if image.camera == "rgb"]
    late_arrivals = [
        (arrival_ns + to_nanoseconds(0.06) * (index == rgb_indices[31]), image)
        for index, (arrival_ns, image) in enumerate(arrivals)
        if index != rgb_indices[30]
    ]
    assert_fused(feed_pipeline(create_live_pipeline(), merge_streams(late_arrivals))[-13:], arrivals)


def test_arrival_times_can_replace_the_stamps_of_a_recording(caplog):
    arrivals = create_early_streams(0.6, 0, 1.5)
    assert_fused(SEQUENCE.track(arrivals, changes={"rgb.stamps": "arrival", "tracker": "dcf"})[-12:], arrivals)
    assert not caplog.text
