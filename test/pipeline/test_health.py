"""Frozen and misaligned cameras, through `Pipeline` and the Python API."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from rigs import (
    SEQUENCE,
    SMALL_CAMERA,
    SyntheticSequence,
    compute_mean_weight,
    feed_pipeline,
    get_estimate,
    list_times,
    merge_streams,
    select_results,
    to_stamp_ns,
)
from worlds import DRIVING, ODOM, compute_position_errors, get_states_3d, is_depth, record_scene, run_scene

from rgbt_tracker_ros import Frame, Status, create_tracker
from rgbt_tracker_ros.cameras.health.monitor import HealthMonitor
from rgbt_tracker_ros.cameras.health.repeats import RepeatDetector
from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.frame import CAMERAS
from rgbt_tracker_ros.recordings.synthetic import SceneCamera, scenes

DCF = {"tracker": "dcf"}
NOISELESS = SyntheticSequence(rgb=replace(SMALL_CAMERA, noise=0), thermal=replace(SMALL_CAMERA, noise=0))
NOISELESS_PAN = SyntheticSequence(**vars(replace(NOISELESS.scene, base=((0, 0, 0, 0), (5, 0, 0, 0.5)))))


def freeze_sensor(sensor, freeze_time):
    """Return an edit for `run_scene` in which `sensor` repeats its image of `freeze_time`, without thermal images."""
    frozen_payloads = []

    def edit_input(time_ns, item):
        if isinstance(item, CameraImage) and item.camera == "thermal":
            return None
        if is_depth(item) if sensor == "depth" else isinstance(item, CameraImage):
            if time_ns <= (1 + freeze_time) * 1e9:
                frozen_payloads[:] = [item.payload]
            item = replace(item, payload=frozen_payloads[0])
        return time_ns, item

    return edit_input


def get_statuses(results):
    return {get_estimate(result).status for result in results}


@pytest.mark.slow
@pytest.mark.parametrize("freeze_time", [0.5, 0], ids=["later", "from the start"])
def test_a_lone_camera_that_freezes_while_the_robot_drives_loses_its_target(freeze_time):
    results = run_scene(DRIVING, ODOM, freeze_sensor("rgb", freeze_time))
    assert get_statuses(results[30:36]) == {Status.COASTING}
    assert get_statuses(results[65:]) == {Status.LOST}
    assert not any(get_states_3d(results[65:]))


@pytest.mark.parametrize("sequence", [SEQUENCE, NOISELESS_PAN], ids=["noise", "camera motion"])
def test_both_cameras_freezing_loses_the_target_in_the_pipeline_and_the_api(sequence):
    times = list_times(10, 2.2)
    streams = [
        sequence.create_stream(name, times, lambda _, time, name=name: sequence.render_image(name, min(time, 0.5)))
        for name in CAMERAS
    ]
    pipeline = sequence.create_pipeline(DCF)
    results = feed_pipeline(pipeline, merge_streams(*streams))
    assert get_statuses(select_results(results, 1, 1.7)) == {Status.COASTING}
    assert get_statuses(select_results(results, 2, 3)) == {Status.LOST}
    assert all("frozen" in camera.problem for camera in pipeline.get_health(to_stamp_ns(2.2)).cameras.values())
    with pytest.raises(InputError, match="frozen"):
        pipeline.start(sequence.get_box(0.5))
    tracker = create_tracker("dcf")
    first_frame, *later_frames = (result.frame for result in results)
    estimates = [tracker.start(first_frame, sequence.get_box(0)), *map(tracker.update, later_frames)]
    assert [state.status for state in estimates] == [get_estimate(result).status for result in results]


@pytest.mark.parametrize("cameras", [CAMERAS, ["rgb"]], ids=str)
@pytest.mark.parametrize(
    "scene_time",
    [lambda time: 0, lambda time: 0.3 - 0.3 * (1 - min(time, 1)) ** 2, lambda time: min(time, 0.6)],
    ids=["never moves", "decelerates", "stops abruptly"],
)
def test_a_noise_free_simulators_still_target_stays_tracked(scene_time, cameras):
    streams = [
        NOISELESS.create_stream(
            name, list_times(10, 2.5), lambda _, time, name=name: NOISELESS.render_image(name, scene_time(time))
        )
        for name in cameras
    ]
    pipeline = NOISELESS.create_pipeline(DCF)
    assert get_statuses(feed_pipeline(pipeline, merge_streams(*streams))) == {Status.TRACKING}
    assert not any(pipeline.get_health(to_stamp_ns(2.5)).cameras[camera].problem for camera in cameras)


@pytest.mark.parametrize(("noise_std", "saturated_rows"), [(0.2, 0), (1, 180)], ids=["faint noise", "saturated sky"])
def test_a_real_camera_that_freezes_on_a_still_scene_is_detected(noise_std, saturated_rows):
    random = np.random.default_rng(0)
    monitor = HealthMonitor("rgb")
    for index in range(15):
        if index < 8:
            image = (NOISELESS.render_image("rgb", 0) + random.normal(0, noise_std, (240, 320, 3))).round().clip(0, 255)
            image[:saturated_rows] = 255
        frame = monitor.check_frame(Frame(index / 10, image.astype(np.uint8)))
    assert frame.rgb is None


def test_a_pixel_that_moves_in_a_noise_free_image_is_not_a_freeze():
    monitor = HealthMonitor("rgb")
    image = np.zeros((240, 320), np.uint8)
    for index in range(30):
        image[:] = 0
        image[2, index] = 255
        assert monitor.check_frame(Frame(index / 10, image)).rgb_stamp == index / 10


def test_a_slow_sensor_whose_driver_repeats_images_is_not_frozen():
    monitor = HealthMonitor("rgb")
    for index in range(18):
        capture_time = index // 3 * 3 / 30
        checked = monitor.check_frame(
            Frame(index / 30, SEQUENCE.render_image("rgb", index / 30), SEQUENCE.render_image("thermal", capture_time))
        )
        assert checked.thermal is not None
        assert checked.thermal_stamp == capture_time


@pytest.mark.slow
@pytest.mark.parametrize("freeze_time", [0.5, 0], ids=["later", "from the start"])
def test_frozen_depth_is_excluded(freeze_time, caplog):
    results = run_scene(DRIVING, ODOM, freeze_sensor("depth", freeze_time))
    assert get_statuses(results) == {Status.TRACKING}
    assert "depth image is frozen" in caplog.text
    assert not any(get_states_3d(results[30:]))
    assert (
        np.linalg.norm(
            compute_position_errors(DRIVING, [result for result in results if result.targets[0].state_3d]), axis=1
        ).max()
        < 0.4
    )
    assert len(results) == sum(is_depth(item) for _, item in record_scene(DRIVING)[1])


@pytest.mark.parametrize("seed", range(4))
def test_frozen_compressed_depth_is_detected(seed):
    random = np.random.default_rng(seed)
    files = [cv2.imencode(".png", random.normal(3000, 10, (120, 160)).astype(np.uint16))[1].ravel() for _ in range(5)]
    repeats = RepeatDetector(always_noisy=True)
    for index, file in enumerate([*files, files[-1]]):
        repeats.add(file, index / 30)
    assert repeats.is_frozen


@pytest.mark.slow
def test_a_target_that_starts_while_the_shutter_is_closed_starts_on_rgb_and_thermal_joins_later():
    camera = SceneCamera((400, 300))
    sequence = SyntheticSequence(**vars(replace(scenes.SCENES["default"](0), rgb=camera, thermal=camera)))

    def simulate_shutter(image, time):
        return sequence.render_image("thermal", 0.5) if 0.5 < time < 2 else image

    arrivals = merge_streams(
        sequence.create_stream("rgb", list_times(30, 3)),
        sequence.create_stream("thermal", list_times(30, 3), simulate_shutter),
    )
    pipeline = sequence.create_pipeline({"initial_box": []})
    feed_pipeline(pipeline, arrivals[:92])
    assert pipeline.start(sequence.get_box(1.5)).estimate.camera_weights == {"rgb": 1, "thermal": 0}
    results = feed_pipeline(pipeline, arrivals[92:])
    sequence.assert_tracked(results)
    assert compute_mean_weight(select_results(results, 2.6, 3), "thermal") > 0.1


def test_the_api_excludes_a_frozen_camera_when_it_restarts():
    frames = [
        Frame(time, SEQUENCE.render_image("rgb", time), SEQUENCE.render_image("thermal", min(time, 0.3)))
        for time in list_times(10, 1)
    ]
    tracker = create_tracker("dcf")
    tracker.start(frames[0], SEQUENCE.get_box(0))
    for frame in frames[1:-1]:
        tracker.update(frame)
    assert tracker.start(frames[-1], SEQUENCE.get_box(0.9)).camera_weights == {"rgb": 1, "thermal": 0}


def zoom_image(image):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((160, 120), 0, 1.4), (320, 240))


@pytest.mark.parametrize("misalign", [lambda image: np.roll(image, 60, 1), zoom_image], ids=["shift", "zoom"])
def test_misalignment_is_detected_without_a_target_and_cleared_when_it_ends(misalign, caplog):
    def create_stream(name):
        def render_image(_, time):
            image = SEQUENCE.render_image(name, round(time * 30) % 4 / 30)
            return misalign(image) if name == "thermal" and time < 1 else image

        return [
            (to_stamp_ns(time), CameraImage(name, to_stamp_ns(time), render_image(None, time)))
            for time in list_times(30, 4)
        ]

    arrivals = merge_streams(create_stream("rgb"), create_stream("thermal"))
    pipeline = SEQUENCE.create_pipeline({"initial_box": []})
    feed_pipeline(pipeline, arrivals[:60])
    assert "disagree" in pipeline.get_health(to_stamp_ns(1)).cameras["thermal"].problem
    assert "rgbt-tracker register" in caplog.text
    feed_pipeline(pipeline, arrivals[60:])
    assert pipeline.get_health(to_stamp_ns(4)).cameras["thermal"].problem == ""


def test_smoke_is_no_evidence_of_misalignment(data):
    videos = [cv2.VideoCapture(str(data / f"videos/paired/m3_smoke1/{name}.mp4")) for name in CAMERAS]
    monitors = {}
    for index in range(330):
        rgb, thermal = (video.read()[1] for video in videos)
        if index % 15 == 0:
            monitors[index] = HealthMonitor("rgb")
        frame = Frame(index / 30, rgb, cv2.extractChannel(thermal, 1))
        assert not [
            start_index for start_index, monitor in monitors.items() if monitor.check_frame(frame).thermal is None
        ]
