"""3D states from a moving base, with TF that is late or missing, and for several targets."""

from dataclasses import replace

import numpy as np
import pytest
from rigs import SMALL_CAMERA
from worlds import (
    DRIVING,
    ODOM,
    SOURCE_OVERRIDES,
    STANDING,
    compute_max_relative_error,
    compute_position_errors,
    create_delayed_transforms,
    create_scene_pipeline,
    get_states_3d,
    is_odometry,
    record_scene,
    run_scene,
)

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo
from rgbt_tracker_ros.core.estimate import Status
from rgbt_tracker_ros.core.parameters import apply_overrides
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.localization.state import CHI_SQUARED_95_3D
from rgbt_tracker_ros.output.messages import create_target_transforms
from rgbt_tracker_ros.recordings.synthetic import Occluder, Walker, scenes
from rgbt_tracker_ros.tracking.settings import TRACKERS

pytestmark = pytest.mark.slow
PANNING = replace(scenes.panning(), duration=3, rgb=SMALL_CAMERA, thermal=SMALL_CAMERA)
SEVERAL = replace(scenes.several(count=3), duration=1, rgb=SMALL_CAMERA, thermal=SMALL_CAMERA)


@pytest.mark.parametrize("tracker", TRACKERS)
@pytest.mark.parametrize("source", SOURCE_OVERRIDES)
@pytest.mark.parametrize("scene", [DRIVING, PANNING], ids=["driving", "panning"])
def test_the_robots_motion_is_not_mistaken_for_the_targets(scene, source, tracker):
    results = run_scene(scene, ODOM | SOURCE_OVERRIDES[source] | {"tracker": tracker})
    assert max(np.linalg.norm(state.velocity) for state in get_states_3d(results)) < 0.2


def test_without_a_fixed_frame_the_state_is_the_cameras_and_keeps_up_with_a_pan():
    assert get_states_3d(run_scene(DRIVING))[-1].velocity == pytest.approx([0, 0, -1], abs=0.15)
    for result in run_scene(PANNING):
        (target,) = result.targets
        assert target.state_3d.frame_id == "rgb_optical_frame"
        assert target.state_3d.position / target.state_3d.range == pytest.approx(target.bearing.direction, abs=0.01)


def test_a_walkers_velocity_is_found():
    scene = replace(DRIVING, targets=(Walker(((0, 8, 1.5), (3, 10.4, -1.5))),))
    assert get_states_3d(run_scene(scene, ODOM))[-1].velocity == pytest.approx([0.8, -1, 0], abs=0.15)


@pytest.mark.parametrize("source", SOURCE_OVERRIDES)
def test_the_covariance_is_wide_along_the_ray_and_covers_the_true_position(source):
    results = run_scene(DRIVING, ODOM | SOURCE_OVERRIDES[source])
    covariances, errors = (
        np.array([state.position_covariance for state in get_states_3d(results)]),
        compute_position_errors(DRIVING, results),
    )
    assert (np.einsum("ni,nij,nj->n", errors, np.linalg.inv(covariances), errors) < CHI_SQUARED_95_3D).mean() > 0.9
    if source == "DEPTH":
        # Depth is more exact than a box on real video, so only an exact box leaves the ray as the longest axis.
        results = run_scene(DRIVING, ODOM | SOURCE_OVERRIDES[source] | {"filter.box_error": 0.01})
    variances, axes = np.linalg.eigh(get_states_3d(results)[-1].position_covariance)
    ray = np.array([6, 0.5, 0.875 - 1.6])
    assert abs(axes[:, 2] @ ray) > 0.99 * np.linalg.norm(ray)
    assert variances[2] > 3 * variances[1]


@pytest.mark.parametrize("delay", [0.02, 0.2])
def test_late_tf_delays_no_frame_and_the_state_is_still_right(delay, caplog):
    pipeline, results = create_scene_pipeline(PANNING, ODOM), []
    arrivals = [(time + is_odometry(item) * round(delay * 1e9), item) for time, item in record_scene(PANNING)[1]]
    for time, item in sorted(arrivals, key=lambda arrival: arrival[0]):
        pipeline.push(item, time)
        polled = pipeline.poll(time) if time < 3.97e9 else []
        assert all(result.stamp_ns == time for result in polled)
        results += polled
    assert len(results) == 90
    assert compute_max_relative_error(PANNING, results[8:]) < 0.03
    assert not caplog.text


@pytest.mark.parametrize(
    "edit_input",
    [
        lambda time, item: None if is_odometry(item) else (time, item),
        lambda time, item: (time + is_odometry(item) * 10**9, item),
    ],
    ids=["no path", "a second late"],
)
def test_without_timely_tf_there_is_no_3d_state_and_the_log_names_both_frames(edit_input, caplog):
    results = run_scene(DRIVING, ODOM, edit_input)
    assert [result.targets[0].estimate for result in results] == [
        result.targets[0].estimate for result in run_scene(DRIVING)
    ]
    assert not any(get_states_3d(results))
    assert len(caplog.records) == 1
    assert "'odom'" in caplog.text
    assert "'rgb_optical_frame'" in caplog.text


@pytest.mark.parametrize(("rate", "delay"), [(5, 0.42), (1.5, 0.02), (5, 1), (1.5, 1)])
def test_the_limit_on_tfs_delay_does_not_count_the_frame_period(rate, delay, caplog):
    camera = replace(SMALL_CAMERA, rate=rate)
    scene = replace(STANDING, duration=4, rgb=camera, thermal=camera)
    odometry = create_delayed_transforms(Transform("odom", "base_link", (0, 0, 0), (0, 0, 0, 1)), delay, 4)
    results = run_scene(scene, ODOM, lambda time, item: None if is_odometry(item) else (time, item), odometry)
    results = [result for result in results if result.pair.images and result.stamp_ns > 1.5e9]
    if delay < 0.5:
        assert all(get_states_3d(results))
        assert compute_max_relative_error(scene, results) < 0.03
        assert "No 3D state" not in caplog.text
    else:
        assert results
        assert not any(get_states_3d(results))
        assert "No 3D state" in caplog.text


def test_the_state_ends_when_tf_stops_and_resumes_with_it():
    results = run_scene(DRIVING, ODOM, lambda time, item: None if is_odometry(item) and time < 1.5e9 else (time, item))
    assert not any(get_states_3d(results[:15]))
    assert compute_max_relative_error(DRIVING, results[15:]) < 0.03
    results = run_scene(DRIVING, ODOM, lambda time, item: None if is_odometry(item) and time > 2e9 else (time, item))
    assert compute_max_relative_error(DRIVING, results[:44]) < 0.03
    assert not any(get_states_3d(results[47:]))


def test_depth_does_not_wait_for_a_ground_frame_that_has_gone_stale():
    def stop_odometry(time, item):
        return None if is_odometry(item) and time > 1.1e9 else (time, item)

    results = run_scene(DRIVING, {"range.ground_frame": "odom"}, stop_odometry)
    assert {state.source.name for state in get_states_3d(results)} == {"DEPTH"}


def test_a_change_of_the_fixed_frame_leaves_no_state_in_the_old_one():
    pipeline, arrivals = create_scene_pipeline(DRIVING, ODOM), record_scene(DRIVING)[1]
    list(pipeline.run(arrival for arrival in arrivals if arrival.time_ns < 3e9))
    pipeline.apply_settings(apply_overrides(pipeline.settings, {"fixed_frame": "base_link"}))
    first = get_states_3d(pipeline.run(arrival for arrival in arrivals if arrival.time_ns >= 3e9))[0]
    assert first.frame_id == "base_link"
    assert first.position == pytest.approx([7, 0.5, 0.875], abs=0.2)


def test_an_occluded_target_has_a_growing_covariance_and_a_lost_one_has_no_state():
    walker, wall = Walker(((0, 8, 2), (3.5, 8, -2))), Occluder(6, -1, 3, 3)
    results = run_scene(replace(STANDING, targets=(walker,), occluders=(wall,), duration=3.5), ODOM)
    coasting = get_states_3d(result for result in results[40:] if result.targets[0].estimate.status is Status.COASTING)
    assert all(abs(state.position[0] - 8) < 0.4 for state in coasting)
    assert np.trace(coasting[-1].position_covariance) > 2 * np.trace(coasting[0].position_covariance)
    assert results[-1].targets[0].estimate.status is Status.LOST
    assert get_states_3d(results)[-1] is None
    assert create_target_transforms(results[-1]) == []


def test_two_nodes_with_prefixes_share_no_frame():
    result = run_scene(STANDING, ODOM)[-1]
    left, right = (
        {frame.child for frame in create_target_transforms(result, prefix)} for prefix in ("left/", "right/")
    )
    assert left == {f"left/{name}" for name in ("target", "target_1", "target_bearing", "target_1_bearing")}
    assert len(right) == 4
    assert not left & right


@pytest.mark.parametrize("remedy", ["rgb.field_of_view", "rgb.frame_id"])
@pytest.mark.parametrize("overrides", [{}, ODOM])
def test_a_camera_without_intrinsics_or_a_frame_gets_boxes_and_no_tf(remedy, overrides, caplog):
    def edit_input(time, item):
        if remedy == "rgb.frame_id":
            return time, replace(item, frame_id="") if hasattr(item, "frame_id") else item
        return time, replace(item, camera_model=None, problem="zeros") if isinstance(item, CameraInfo) else item

    results = run_scene(STANDING, overrides, edit_input)
    assert all(result.targets[0].estimate.status is Status.TRACKING for result in results)
    assert not any(map(create_target_transforms, results))
    assert remedy in caplog.text


def run_three_targets(at_half_time):
    (renderer, arrivals), pipeline = record_scene(SEVERAL), create_scene_pipeline(SEVERAL, ODOM)
    list(pipeline.run(arrival for arrival in arrivals if arrival.time_ns == 10**9))
    for index in (1, 2):
        pipeline.start(renderer.truth(0, index).box)
    list(pipeline.run(arrival for arrival in arrivals if 1e9 < arrival.time_ns <= 1.5e9))
    at_half_time(pipeline, renderer)
    return [
        {target.id: target for target in result.targets}
        for result in pipeline.run(arrival for arrival in arrivals if arrival.time_ns > 1.5e9)
    ]


def test_each_target_has_its_own_position_and_stopping_one_changes_no_other():
    three_targets, two_targets = (
        run_three_targets(lambda *_: None),
        run_three_targets(lambda pipeline, _: pipeline.stop(2)),
    )
    for id, target in three_targets[-1].items():
        assert target.state_3d.position == pytest.approx(record_scene(SEVERAL)[0].position(29 / 30, id - 1), abs=0.27)
    for before, after in zip(three_targets, two_targets, strict=True):
        assert list(after) == [1, 3]
        assert all(after[id].estimate == before[id].estimate for id in after)
        assert all(np.array_equal(after[id].state_3d.position, before[id].state_3d.position) for id in after)


def test_a_correction_keeps_the_3d_state_unless_it_moves_the_target_elsewhere():
    def correct_targets(pipeline, renderer):
        assert pipeline.start(renderer.truth(0.5, 2).box).state_3d is not None
        pipeline.stop(2)
        assert pipeline.start(renderer.truth(0.5, 1).box, id=1).state_3d is None

    moved = run_three_targets(correct_targets)[0][1].state_3d
    assert moved.position == pytest.approx(record_scene(SEVERAL)[0].position(0.53, 1), abs=0.27)
    assert np.linalg.norm(moved.velocity) < 0.1
