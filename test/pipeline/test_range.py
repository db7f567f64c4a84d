"""Where a target's range comes from, and when it has none."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
from encoders import DEPTH_ENCODERS
from rigs import IDENTITY, SEQUENCE, SMALL_CAMERA, list_times, merge_streams, to_stamp_ns
from worlds import (
    DRIVING,
    ODOM,
    SOURCE_OVERRIDES,
    STANDING,
    compute_max_relative_error,
    create_delayed_transforms,
    create_scene_pipeline,
    get_states_3d,
    is_depth,
    record_scene,
    run_scene,
)

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel
from rgbt_tracker_ros.cameras.decoding.depth import DepthImage
from rgbt_tracker_ros.cameras.image import CompressedPayload
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.estimate import Status
from rgbt_tracker_ros.core.parameters import apply_overrides
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.recordings.synthetic import Occluder, SceneCamera, SceneDepth, Walker

pytestmark = pytest.mark.slow
OFFSET_DEPTH = replace(
    DRIVING, depth=SceneDepth(SceneCamera((212, 120), 1.5, 12, 0.013, (0.05, 0.3, 1.3), (0.02, -0.05, 0.1)))
)


def get_source_names(results):
    return [state and state.source.name for state in get_states_3d(results)]


def measure_ranges_before_wall(draw_objects, overrides=()):
    """Return the ranges over 2 s of a still box, centred on columns 153 to 166, after `draw_objects` on a wall."""
    times, depth = list_times(30, 2), []
    for time in times:
        depths = np.full((240, 320), 9, np.float32)
        draw_objects(depths[90:150], time)
        depth.append((to_stamp_ns(time), DepthImage(to_stamp_ns(time), depths, "rgb_optical")))
    info, image = CameraInfo("rgb", CameraModel.from_field_of_view((320, 240), 1)), SEQUENCE.render_image("rgb", 2.5)
    arrivals = merge_streams([(to_stamp_ns(0), info)], depth, SEQUENCE.create_stream("rgb", times, lambda *_: image))
    results = Pipeline(load_settings("dcf", {"initial_box": [148, 90, 24, 60], **dict(overrides)})).run(arrivals)
    return [state.range for state in get_states_3d(results)]


@pytest.mark.parametrize("form", DEPTH_ENCODERS)
@pytest.mark.parametrize("calibrated", [False, True])
def test_depth_localizes_a_target_at_the_principal_point(form, calibrated):
    depths, random = np.full((96, 128), 9, np.float32), np.random.default_rng(0)
    depths[36:60, 59:69] = 5
    holes = random.random(depths.shape) < 0.4
    depths[holes] = random.choice([0, np.nan, np.inf, -np.inf], holes.sum())
    times, get_still_image = list_times(30, 0.2), lambda *_: SEQUENCE.render_image("rgb", 2.5)
    infos = [CameraInfo("rgb", CameraModel.from_field_of_view((320, 240), 1))]
    infos += [CameraInfo("depth", CameraModel.from_field_of_view((128, 96), 1))] * calibrated
    depth = [
        (to_stamp_ns(time), DepthImage(to_stamp_ns(time), DEPTH_ENCODERS[form](depths), "rgb_optical"))
        for time in times
    ]
    arrivals = merge_streams(
        [(to_stamp_ns(0), info) for info in infos], depth, SEQUENCE.create_stream("rgb", times, get_still_image)
    )
    results = list(Pipeline(load_settings("dcf", {"initial_box": [148, 90, 24, 60]})).run(arrivals))
    assert get_source_names(results) == ["DEPTH"] * 6
    assert get_states_3d(results)[0].frame_id == "rgb_optical"
    assert np.abs([state.position - (0, 0, 5) for state in get_states_3d(results)]).max() < 0.01


@pytest.mark.parametrize(("source", "max_error"), [("DEPTH", 0.03), ("KNOWN_HEIGHT", 0.1), ("GROUND_PLANE", 0.1)])
def test_each_source_finds_the_target_and_is_named(source, max_error):
    results = run_scene(DRIVING, ODOM | SOURCE_OVERRIDES[source])
    assert set(get_source_names(results)) == {source}
    assert compute_max_relative_error(DRIVING, results) < max_error


def test_without_a_source_there_is_a_bearing_and_no_position(caplog):
    for results in run_scene(replace(STANDING, depth=None)), run_scene(STANDING, {"range.source": "none"}):
        assert not any(get_states_3d(results))
        assert all(result.targets[0].bearing for result in results)
    assert not caplog.text


def test_the_ground_plane_needs_no_tf_given_the_cameras_height_and_pitch():
    overrides = {"range.source": "ground_plane", "range.camera_height": 1.6, "range.camera_pitch": 0.04}
    results = run_scene(STANDING, overrides, lambda time, item: None if isinstance(item, Transform) else (time, item))
    assert get_states_3d(results)[0].range == pytest.approx(np.hypot(8, 1.6 - 0.875), rel=0.002)


@pytest.mark.parametrize("source", ["KNOWN_HEIGHT", "GROUND_PLANE"])
@pytest.mark.parametrize("path", [((0, 5.5, 0), (2, 2.5, 0)), ((0, 6, 2), (2, 6, 3.5))], ids=["foot", "side"])
def test_a_truncated_box_keeps_its_range_by_height_and_loses_it_by_the_ground(source, path):
    scene = replace(STANDING, targets=(Walker(path),), duration=2, depth=None)
    results = run_scene(scene, ODOM | SOURCE_OVERRIDES[source])
    estimates = [(result, result.targets[0].estimate) for result in results]
    truncated = [
        result
        for result, estimate in estimates
        if estimate.status is Status.TRACKING and (estimate.box.x <= 0 or estimate.box.y + estimate.box.height >= 240)
    ]
    assert truncated
    assert set(get_source_names(truncated)) == {source if source == "KNOWN_HEIGHT" else None}
    assert all(get_states_3d(results[:10]))
    assert compute_max_relative_error(scene, [result for result in results if result.targets[0].state_3d]) < 0.15


@pytest.mark.parametrize("source", ["KNOWN_HEIGHT", "GROUND_PLANE"])
@pytest.mark.parametrize("tracker", ["dcf", "jcda_invsr"])
@pytest.mark.parametrize("path", [((0, 2.4, 0), (2, 5.5, 0)), ((0, 6, 3.5), (2, 6, 1.5))], ids=["foot", "side"])
def test_a_target_that_starts_at_the_edge_gets_its_range_once_all_of_it_is_in_view(source, tracker, path):
    scene = replace(STANDING, targets=(Walker(path),), duration=3, depth=None)
    results = run_scene(scene, ODOM | SOURCE_OVERRIDES[source] | {"tracker": tracker})
    assert not any(get_states_3d(results[:10]))
    assert set(get_source_names(results[-15:])) == {source}
    assert compute_max_relative_error(scene, [result for result in results if result.targets[0].state_3d]) < 0.12
    assert (results[-1].targets[0].id, results[-1].targets[0].primary) == (1, True)


@pytest.mark.parametrize("source", ["KNOWN_HEIGHT", "GROUND_PLANE"])
def test_without_thermal_a_start_box_at_the_edge_gives_no_range_until_a_whole_one_replaces_it(source, caplog):
    scene = replace(STANDING, targets=(Walker(((0, 2.4, 0), (2, 5.5, 0))),), duration=2, depth=None)
    renderer, arrivals = record_scene(scene)
    arrivals = [arrival for arrival in arrivals if getattr(arrival[1], "camera", "") != "thermal"]
    pipeline = create_scene_pipeline(scene, SOURCE_OVERRIDES[source] | {"tracker": "mcft"})
    results = list(pipeline.run(arrival for arrival in arrivals if arrival.time_ns <= 2.5e9))
    pipeline.apply_settings(apply_overrides(pipeline.settings, ODOM))
    results += pipeline.run(arrival for arrival in arrivals if 2.5e9 < arrival.time_ns <= 2.8e9)
    last = results[-1].targets[0].estimate
    assert last.status is Status.TRACKING
    assert last.box.y + last.box.height < 230
    assert not any(get_states_3d(results))
    assert caplog.text.count("started at the image's edge") == 1
    assert pipeline.start(renderer.truth(1.8).box).id == 1
    assert (
        compute_max_relative_error(
            scene, list(pipeline.run(arrival for arrival in arrivals if arrival.time_ns > 2.8e9))
        )
        < 0.1
    )


def test_with_a_known_height_the_wall_beside_a_target_that_returns_no_depth_is_not_its_range():
    def draw_hole(rows, _):
        rows[:, 155:165] = np.nan

    assert measure_ranges_before_wall(draw_hole)[-1] == pytest.approx(9, abs=0.1)
    assert measure_ranges_before_wall(draw_hole, {"range.target_height": 1.0}) == pytest.approx([4.88] * 60, abs=0.2)
    # Depth without holes is believed, whatever the height.
    assert measure_ranges_before_wall(lambda *_: None, {"range.target_height": 1.0})[-1] == pytest.approx(9, abs=0.1)


def test_depth_images_that_are_too_old_to_be_used_are_freed():
    pipeline = Pipeline(load_settings("dcf"))
    references = []
    for arrival_ns, image in SEQUENCE.create_stream(
        "rgb", list_times(30, 1), lambda *_: SEQUENCE.render_image("rgb", 0.0)
    ):
        depths = np.full((24, 32), len(references) + 1, np.float32)
        references.append(weakref.ref(depths))
        pipeline.push(DepthImage(arrival_ns, depths), arrival_ns)
        pipeline.push(image, arrival_ns)
        pipeline.poll(arrival_ns)
    assert 9 <= sum(reference() is not None for reference in references) <= 11


def test_a_known_height_is_used_while_depth_is_missing():
    def edit_input(time, item):
        return None if is_depth(item) and 2e9 < time < 3e9 else (time, item)

    results = run_scene(DRIVING, ODOM | {"range.target_height": 1.75}, edit_input)
    assert [get_source_names(results)[index] for index in (0, 35, 50, 61)] == [
        "DEPTH",
        "DEPTH",
        "KNOWN_HEIGHT",
        "DEPTH",
    ]
    assert compute_max_relative_error(DRIVING, results) < 0.1
    assert not any(get_states_3d(run_scene(DRIVING, ODOM, edit_input))[41:59])


def test_depth_with_its_own_intrinsics_pose_and_rate_is_read_through_tf():
    assert compute_max_relative_error(OFFSET_DEPTH, run_scene(OFFSET_DEPTH, ODOM)[2:]) < 0.03


@pytest.mark.parametrize("delay", [0.02, 0.15, 0.45])
def test_depth_is_used_while_tf_trails_on_its_link_to_the_camera(delay, caplog):
    transform = next(
        item for _, item in record_scene(OFFSET_DEPTH)[1] if getattr(item, "child", "") == "depth_optical_frame"
    )
    results = run_scene(
        OFFSET_DEPTH,
        ODOM,
        lambda time, item: None if item is transform else (time, item),
        create_delayed_transforms(transform, delay, 3),
    )
    if delay < 0.3:
        assert compute_max_relative_error(OFFSET_DEPTH, results[8:]) < 0.03
        assert not caplog.text
    else:
        assert not any(get_states_3d(results))
        assert "depth.max_age" in caplog.text
        assert "depth.frame_id" not in caplog.text


def test_depth_from_an_unknown_pose_is_not_used_and_the_log_names_the_remedy(caplog):
    results = run_scene(
        OFFSET_DEPTH, {}, lambda time, item: None if "depth" in getattr(item, "child", "") else (time, item)
    )
    assert not any(get_states_3d(results))
    assert all(word in caplog.text for word in ("depth_optical_frame", "rgb_optical_frame", "depth.frame_id"))


@pytest.mark.parametrize("overrides", [{}, IDENTITY], ids=["aligned", "homography"])
def test_depth_that_is_aligned_with_rgb_serves_a_thermal_reference_without_tf(overrides):
    overrides = overrides | {"reference_camera": "thermal"}
    results = run_scene(STANDING, overrides, lambda time, item: None if isinstance(item, Transform) else (time, item))
    assert [state.range for state in get_states_3d(results)[1:]] == pytest.approx([8.03] * 44, rel=0.03)


def test_late_depth_is_read_where_the_target_was():
    scene = replace(STANDING, targets=(Walker(((0, 8, 3), (1.5, 8, -3))),))
    results = run_scene(scene, ODOM, lambda time, item: (time + is_depth(item) * 200_000_000, item))
    assert not any(get_states_3d(results[:6]))
    assert compute_max_relative_error(scene, results[15:]) < 0.04


def test_a_post_in_front_is_not_mistaken_for_the_target():
    scene = replace(STANDING, targets=(Walker(((0, 8, 1), (2, 8, -1))),), occluders=(Occluder(5, 0, 0.12, 3),))
    assert compute_max_relative_error(scene, run_scene(scene, ODOM)) < 0.03


def test_the_background_is_not_used_for_a_target_that_returns_no_depth():
    def edit_input(time, item):
        return time, replace(item, payload=item.payload * (abs(item.payload - 8000.0) > 400)) if is_depth(
            item
        ) else item

    assert not any(get_states_3d(run_scene(STANDING, ODOM, edit_input)))


@pytest.mark.parametrize("columns", [slice(156, 165), slice(158, 163)], ids=["most of the box", "half of it"])
@pytest.mark.parametrize("holes", [(0, 0.01), (0.2, 0.85)], ids=["first image", "dropout"])
def test_the_range_returns_from_the_background_once_the_target_has_depth(columns, holes):
    def draw_objects(depths, time):
        depths[:, columns] = 0 if holes[0] <= time < holes[1] else 5

    assert measure_ranges_before_wall(draw_objects)[round(30 * holes[1]) + 17 :] == pytest.approx(
        [5] * (43 - round(30 * holes[1])), abs=0.05
    )


@pytest.mark.parametrize("columns", [slice(159, 162), slice(158, 163)], ids=["thin", "half of the box"])
def test_a_post_that_stays_in_front_is_ignored(columns):
    def draw_objects(depths, time):
        depths[:, 148:172] = 5
        if time > 0.2:
            depths[:, columns] = 3

    assert measure_ranges_before_wall(draw_objects) == pytest.approx([5] * 60, abs=0.05)


def test_corrupt_depth_logs_one_line_and_drops_no_box(caplog):
    corrupt_payload = CompressedPayload("16UC1; compressedDepth png", bytes(99))
    results = run_scene(
        STANDING, {}, lambda time, item: (time, replace(item, payload=corrupt_payload) if is_depth(item) else item)
    )
    assert len(results) == 45
    assert not any(get_states_3d(results))
    assert len(caplog.records) == 1
    assert "the depth camera: not used" in caplog.text


def test_depth_on_another_clock_is_not_used_and_the_log_gives_the_offset(caplog):
    def edit_input(time, item):
        return time, replace(item, stamp_ns=item.stamp_ns + 7 * 10**9) if is_depth(item) else item

    assert not any(get_states_3d(run_scene(STANDING, {}, edit_input)))
    assert "+7.000 s" in caplog.text


@pytest.mark.parametrize("source", ["KNOWN_HEIGHT", "GROUND_PLANE"])
@pytest.mark.parametrize("angles", [(0, 0.6, 0), (np.pi, 0.6, 0), (np.pi / 2, 0.6, 0)], ids=["down", "over", "side"])
def test_a_camera_on_a_mast_may_look_down_or_be_turned_over(source, angles):
    mast = replace(SMALL_CAMERA, position=(0, 0, 6), angles=angles)
    scene = replace(STANDING, rgb=mast, thermal=mast, duration=0.1, depth=None)
    assert compute_max_relative_error(scene, run_scene(scene, ODOM | SOURCE_OVERRIDES[source])[:1]) < 0.01


def test_a_truncated_start_box_still_gives_no_range_after_the_clock_is_set_back():
    scene = replace(STANDING, targets=(Walker(((0, 2.4, 0), (2, 5.5, 0))),), duration=3, depth=None)

    def set_clock_back(time_ns, item):
        if getattr(item, "camera", "") == "thermal":
            return None
        offset_ns = to_stamp_ns(0) - (700_000_000 if time_ns > 3.5e9 else 0)
        return time_ns, replace(item, stamp_ns=item.stamp_ns + offset_ns)

    results = run_scene(scene, SOURCE_OVERRIDES["KNOWN_HEIGHT"], set_clock_back)
    assert min(np.diff([result.stamp_ns for result in results])) < 0
    assert results[-1].targets[0].estimate.status is Status.TRACKING
    assert not any(result.restarted for result in results)
    assert not any(get_states_3d(results))
