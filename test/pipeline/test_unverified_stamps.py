"""3D states are correct, covered by their covariance or withheld when stamps are early or the link is slow."""

import re
from dataclasses import replace

import numpy as np
import pytest
from rigs import (
    EPOCH_NS,
    SMALL_CAMERA,
    feed_pipeline,
    list_times,
    merge_streams,
)
from stamp_errors import CAMERAS, LATENCY, assert_header_stamps
from worlds import DRIVING, ODOM, STANDING, create_scene_pipeline, is_depth, is_odometry, record_scene

from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.core.clock import to_nanoseconds
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.recordings.synthetic import SceneLidar, Walker

SLOW_CAMERA = replace(SMALL_CAMERA, rate=10)
TURNING = replace(
    STANDING,
    targets=(Walker(((0, 6, 0),)),),
    duration=5,
    rgb=SLOW_CAMERA,
    thermal=SLOW_CAMERA,
    depth=None,
    base=((0, 0, 0, 0), (1, 0, 0, 0), (2, 0, 0, 0.35), (3.5, 0, 0, -0.35), (5, 0, 0, 0.3)),
)
TURNING_TWICE = replace(TURNING, duration=8, base=(*TURNING.base, (6.5, 0, 0, -0.35), (8, 0, 0, 0.3)))
STATIONARY = replace(STANDING, duration=3, rgb=SLOW_CAMERA, thermal=SLOW_CAMERA)
SENSORS = {"depth": {}, "lidar": {"depth": None, "lidar": SceneLidar()}}
PATHS = {"approaching": ((0, 6, 0), (1, 6, 0), (3, 4, 0.4)), "crossing": ((0, 6, -1), (1, 6, -1), (3, 6, 1))}
KNOWN_HEIGHT = ODOM | {"range.target_height": 1.75}


def localize_with_stamp_errors(scene, overrides, *, delay=0.0, stamp_errors=(), tf_delay=0.0):
    """Return the results of `scene` with late or early-stamped images, and the errors (m) of their positions."""
    renderer, messages = record_scene(scene)
    arrivals = []
    capture_times = {}
    for time_ns, item in messages:
        camera = "rgb" if is_depth(item) else getattr(item, "camera", None)
        item = replace(item, stamp_ns=EPOCH_NS + item.stamp_ns - to_nanoseconds(dict(stamp_errors).get(camera, 0)))
        if isinstance(item, CameraImage):
            capture_times[item] = time_ns / 1e9 - 1
        arrivals.append((EPOCH_NS + time_ns + to_nanoseconds(delay if camera else tf_delay * is_odometry(item)), item))
    pipeline = Pipeline(create_scene_pipeline(scene, overrides).settings, live=True, system_clock=lambda: EPOCH_NS)
    results = feed_pipeline(pipeline, merge_streams(arrivals))
    errors = [
        np.linalg.norm(result.targets[0].state_3d.position - renderer.position(capture_times[result.pair.rgb]))
        for result in results
        if result.pair.rgb and result.targets and result.targets[0].state_3d
    ]
    return results, errors


def localize_with_timing(scene, overrides, get_timing, extra_messages=(), clock_step=(0, 0)):
    """Return the 3D states of `scene` by capture time (s), and the times of those that their covariance does not cover.

    `get_timing(time, item)` returns a message's stamp error (early) and delay in seconds, or None to drop it.
    `clock_step` is the time at which the node's clock is set back, and by how many seconds.
    """
    renderer, messages = record_scene(scene)
    arrivals = []
    capture_times = {}
    for time_ns, item in [*messages, *extra_messages]:
        time = time_ns / 1e9 - 1
        if timing := get_timing(time, item):
            error_ns, delay_ns = map(to_nanoseconds, timing)
            item = replace(item, stamp_ns=EPOCH_NS + item.stamp_ns - error_ns)
            capture_times[id(item)] = time
            arrivals.append((EPOCH_NS + time_ns + delay_ns, item))
    pipeline = Pipeline(create_scene_pipeline(scene, overrides).settings, live=True, system_clock=lambda: EPOCH_NS)
    step_start_ns, step_ns = EPOCH_NS + to_nanoseconds(1 + clock_step[0]), to_nanoseconds(clock_step[1])
    arrivals = [(time_ns - step_ns * (time_ns > step_start_ns), item) for time_ns, item in merge_streams(arrivals)]
    states = {
        capture_times[id(image)]: result.targets[0].state_3d
        for result in feed_pipeline(pipeline, arrivals)
        if (image := result.pair.rgb or result.pair.thermal) and result.targets and result.targets[0].state_3d
    }
    wrong_times = []
    for time, state in states.items():
        error = state.position - renderer.position(time)
        # 7.81 is the 95th percentile of chi-squared with 3 degrees of freedom.
        if np.linalg.norm(error) > 0.3 and error @ np.linalg.solve(state.position_covariance, error) > 7.81:
            wrong_times.append(time)
    return states, wrong_times


def is_camera_message(item):
    return getattr(item, "camera", None) in CAMERAS


def create_camera_timing(error, delay=LATENCY, tf_delay=0.0):
    """Return a `get_timing` in which only the RGB and thermal cameras have the stamp `error` and the `delay`."""
    return lambda _, item: (error, delay) if is_camera_message(item) else (0, tf_delay * is_odometry(item))


def create_map_transforms(times, lead):
    """Return the messages of `map` to `odom` at `times`, stamped `lead` seconds ahead."""
    transform = Transform("map", "odom", (0, 0, 0), (0, 0, 0, 1))
    return [(to_nanoseconds(1 + time), replace(transform, stamp_ns=to_nanoseconds(1 + time + lead))) for time in times]


@pytest.mark.parametrize(
    ("times", "lead"),
    [(list_times(10, 5, 1.5), 1), (list_times(10, 0.5), 1), (range(5), -0.5)],
    ids=["starts late", "stops", "slow and late"],
)
def test_early_stamps_are_corrected_in_odom_while_the_map_transform_does_not_cover_them(times, lead):
    map_transforms = create_map_transforms(times, lead)
    states, wrong_times = localize_with_timing(TURNING, KNOWN_HEIGHT, create_camera_timing(0.4), map_transforms)
    assert not wrong_times
    assert sum(time > 3.5 for time in states) >= 14


def test_positions_are_withheld_if_tf_is_later_than_the_early_stamps(caplog):
    _, wrong_times = localize_with_timing(TURNING, KNOWN_HEIGHT, create_camera_timing(0.2, tf_delay=0.4))
    assert not wrong_times
    assert "TF does not cover" in caplog.text


@pytest.mark.parametrize("timing", [(0.7, LATENCY), (0, 0.7)], ids=["early stamps", "slow link"])
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("sensor", SENSORS)
def test_a_range_that_depends_on_an_unexplained_lag_is_covered_or_withheld(sensor, path, timing, caplog):
    scene = replace(STATIONARY, targets=(Walker(PATHS[path]),), **SENSORS[sensor])
    states, wrong_times = localize_with_timing(scene, ODOM, create_camera_timing(*timing))
    assert not wrong_times
    assert states
    assert len(re.findall(r"its ranges.*rgb\.stamps", caplog.text)) == 1


@pytest.mark.parametrize("sensor", SENSORS)
def test_a_stationary_target_keeps_its_position_while_the_lag_is_unexplained(sensor):
    scene = replace(STATIONARY, targets=(Walker(((0, 5, 0),)),), **SENSORS[sensor])
    states, wrong_times = localize_with_timing(scene, ODOM, create_camera_timing(0.7))
    assert not wrong_times
    assert sum(time > 0.95 for time in states) == 20
    assert np.linalg.eigvalsh(states[max(states)].position_covariance).max() < 0.3**2


@pytest.mark.parametrize("sensor", SENSORS)
def test_header_stamps_on_a_slow_link_keep_every_range(sensor, caplog):
    scene = replace(STATIONARY, targets=(Walker(PATHS["crossing"]),), **SENSORS[sensor])
    states, wrong_times = localize_with_timing(scene, ODOM | {"rgb.stamps": "header"}, create_camera_timing(0, 0.4))
    assert not wrong_times
    assert len(states) == 30
    assert "its ranges" not in caplog.text


@pytest.mark.parametrize(
    ("old_error", "new_error", "delay"), [(0.7, 0.58, 0.08), (0.5, 0.59, LATENCY), (0.4, 0.29, 0.3), (0, 0.11, 0.3)]
)
def test_a_restarted_driver_is_measured_again_if_its_error_changes_slightly(old_error, new_error, delay):
    def get_timing(time, item):
        if not is_camera_message(item):
            return 0, 0
        return None if 3.95 < time < 4.45 else (old_error if time < 4 else new_error, delay)

    states, wrong_times = localize_with_timing(TURNING_TWICE, KNOWN_HEIGHT, get_timing)
    assert not wrong_times
    errors = [
        state.position - record_scene(TURNING_TWICE)[0].position(0) for time, state in states.items() if time > 7.5
    ]
    assert np.linalg.norm(errors, axis=1).max() < 0.2


@pytest.mark.parametrize(
    "timings",
    [{"rgb": (0, 0.3), "thermal": (-0.3, 0.3)}, {"rgb": (0.3, LATENCY), "thermal": (0, LATENCY)}],
    ids=["the thermal clock is ahead on a slow link", "the RGB stamps are early"],
)
def test_a_correction_from_the_other_camera_is_verified_against_tf(timings):
    def get_timing(_, item):
        return timings.get(getattr(item, "camera", None), (0, 0))

    states, wrong_times = localize_with_timing(TURNING_TWICE, KNOWN_HEIGHT, get_timing)
    assert not wrong_times
    assert sum(time > 5.95 for time in states) == 20


def test_the_covariance_covers_straight_driving_until_tf_has_verified_a_correction():
    def get_timing(_, item):
        return {"rgb": (0, 0.5), "thermal": (-0.5, 0.5)}.get(getattr(item, "camera", None), (0, 0))

    scene = replace(DRIVING, rgb=SLOW_CAMERA, thermal=SLOW_CAMERA, depth=None)
    states, wrong_times = localize_with_timing(scene, KNOWN_HEIGHT | {"filter.box_error": 0.005}, get_timing)
    assert not wrong_times
    assert sum(time > 1.95 for time in states) >= 5


def test_positions_are_withheld_when_a_turn_reverses_between_the_stamp_and_the_arrival():
    scene = replace(TURNING, duration=2.6, base=((0, 0, 0, 0), (1, 0, 0, 0), (1.4, 0, 0, 0.15), (1.8, 0, 0, 0)))
    states, wrong_times = localize_with_timing(scene, KNOWN_HEIGHT, create_camera_timing(0.3, 0.3))
    assert not wrong_times
    assert states


@pytest.mark.parametrize("step", [0.713, 3.013])
@pytest.mark.parametrize("has_node_clock_step", [False, True])
def test_positions_stay_correct_when_the_clock_is_set_back_together_with_tf(step, has_node_clock_step):
    def get_timing(time, item):
        return step * (time > 2.39), LATENCY * is_camera_message(item)

    map_transforms = create_map_transforms(list_times(10, 5), 1)
    clock_step = (2.39, step * has_node_clock_step)
    states, wrong_times = localize_with_timing(TURNING, KNOWN_HEIGHT, get_timing, map_transforms, clock_step)
    assert not wrong_times
    assert sum(time > 4.45 for time in states) == 5


@pytest.mark.parametrize("delay", [0.15, 0.3, 0.6])
def test_a_slow_link_keeps_its_stamps_and_gives_accurate_positions_while_the_base_turns(delay):
    results, errors = localize_with_stamp_errors(TURNING, KNOWN_HEIGHT, delay=delay)
    assert max(errors) < 0.2
    assert len(errors) >= 35
    assert_header_stamps(results)


@pytest.mark.parametrize("error", [0.3, 0.8])
def test_a_turn_corrects_two_cameras_that_are_equally_early(error, caplog):
    results, errors = localize_with_stamp_errors(TURNING, KNOWN_HEIGHT, stamp_errors=dict.fromkeys(CAMERAS, error))
    assert max(errors) < 0.25
    assert len(errors) >= 30
    assert (results[-1].stamp_ns - results[-1].pair.rgb.stamp_ns) / 1e9 == pytest.approx(error, abs=0.025)
    assert all(result.pair.thermal.stamp_ns == result.pair.rgb.stamp_ns for result in results)
    assert "3D states are withheld" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "tf_delay"), [({"rgb.stamps": "header"}, 0), ({}, 0.3)], ids=["stamps: header", "TF is as late"]
)
def test_no_position_is_withheld_if_the_stamps_are_known_to_match_tf(overrides, tf_delay):
    results, errors = localize_with_stamp_errors(TURNING, KNOWN_HEIGHT | overrides, delay=0.3, tf_delay=tf_delay)
    assert len(errors) == len(results)
    assert max(errors) < 0.2


@pytest.mark.slow
def test_positions_are_withheld_while_driving_until_the_other_camera_reveals_early_stamps():
    results, errors = localize_with_stamp_errors(DRIVING, ODOM, stamp_errors={"rgb": 0.7})
    assert max(errors) < 0.25
    assert all(result.targets[0].state_3d for result in results[45:])
