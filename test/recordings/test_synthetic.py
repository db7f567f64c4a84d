"""The synthetic scenes: their geometry, their sensors, and their documented events."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo
from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.localization.lidar import LaserScan
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.recordings.synthetic import (
    Occluder,
    Renderer,
    Scene,
    SceneCamera,
    SceneLidar,
    SyntheticRecording,
    Walker,
    scenes,
)
from rgbt_tracker_ros.recordings.synthetic.night import CROSSINGS, STOPS

IDEAL_CAMERA = SceneCamera(angles=(0, 0, 0), noise=0)
STATIC_SCENE = Scene((Walker(((0, 8, 0),)),), rgb=IDEAL_CAMERA, thermal=IDEAL_CAMERA)


def compute_target_difference(scene, camera, seconds):
    """Return each pixel's absolute difference between the images with and without the target."""
    empty_scene = replace(scene, targets=(Walker(((0, -20, 0),)),))
    images = Renderer(scene).image(camera, seconds), Renderer(empty_scene).image(camera, seconds)
    return np.atleast_3d(cv2.absdiff(*images)).max(2)


def sample_visibility(scene):
    """Return the target's visible fraction at 10 Hz."""
    renderer = Renderer(scene)
    return np.array([renderer.truth(seconds).visible for seconds in np.arange(0, scene.duration, 0.1)])


def test_box_equals_pinhole_projection():
    focal_length = 320 / np.tan(np.radians(30))
    width = focal_length * 1.75 * 3 / 8 / 8
    height = focal_length * 1.75 / 8
    expected = [320 - width / 2, 240 - focal_length * 0.15 / 8, width, height]
    assert list(Renderer(STATIC_SCENE).truth(0).box) == pytest.approx(expected)


@pytest.mark.parametrize(("camera", "threshold"), [("rgb", 12), ("thermal", 120)])
@pytest.mark.parametrize("seconds", [0.3, 2.8])
def test_box_is_tight_around_rendered_target(camera, threshold, seconds):
    scene = scenes.rig()
    rows, columns = np.nonzero(compute_target_difference(scene, camera, seconds) > threshold)
    box = Renderer(scene).truth(seconds, camera=camera).box
    rendered_bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert rendered_bounds == pytest.approx([box.x, box.y, box.x + box.width, box.y + box.height], abs=1.5)


def test_visible_fraction_matches_rendered_pixels():
    scene = replace(STATIC_SCENE, occluders=(Occluder(6, 0.55, 1, 3),))
    visible_area = (compute_target_difference(scene, "thermal", 0) > 40).sum()
    full_area = (compute_target_difference(STATIC_SCENE, "thermal", 0) > 40).sum()
    assert 0.5 < visible_area / full_area < 0.8
    assert Renderer(scene).truth(0).visible == pytest.approx(visible_area / full_area, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "degraded_camera", "other_camera"),
    [(4.7, "rgb", "thermal"), (8, "thermal", "rgb")],
    ids=["darkness", "crossover"],
)
def test_default_scene_degrades_one_camera_at_a_time(seconds, degraded_camera, other_camera):
    assert compute_target_difference(scenes.default(), degraded_camera, seconds).max() < 10
    assert compute_target_difference(scenes.default(), other_camera, seconds).max() > 80


@pytest.mark.slow
def test_pixels_depend_on_seed_and_not_on_call_order():
    first = Renderer(scenes.panning(0))
    second = Renderer(scenes.panning(0))
    first.frame(2.0)
    assert np.array_equal(first.frame(1.0).rgb, second.frame(1.0).rgb)
    assert not np.array_equal(first.frame(1.0).thermal, Renderer(scenes.panning(1)).frame(1.0).thermal)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_scenes_occlude_target_as_documented(seed):
    assert 0.3 < sample_visibility(scenes.default(seed)).min() < 0.8
    assert (sample_visibility(scenes.hidden(seed)) == 0).sum() == pytest.approx(20, abs=2)
    assert sample_visibility(scenes.crossing(seed)).min() < 0.2
    assert sample_visibility(scenes.panning(seed)).min() == 1
    assert sample_visibility(scenes.driving(seed)).min() == 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_target_leaves_view_as_documented(seed):
    returning = sample_visibility(scenes.returning(seed))
    assert returning[[0, -1]].tolist() == [1, 1]
    assert not returning[35:55].any()
    replaced = sample_visibility(scenes.replaced(seed))
    assert replaced[0] == 1
    assert not replaced[35:].any()


def test_following_scene_keeps_target_in_view_at_varying_scale():
    renderer = Renderer(scenes.following())
    ground_truths = [renderer.truth(seconds) for seconds in range(0, 600, 2)]
    heights = [truth.box.height for truth in ground_truths]
    assert min(truth.visible for truth in ground_truths) > 0.9
    assert max(heights) > 2 * min(heights)


def test_calibration_and_transforms_project_target_onto_its_box():
    recording = open_recording("synthetic:driving:1")
    latest = {}
    for time_ns, message in recording:
        if time_ns > 1_500_000_000:
            break
        latest[message.child if isinstance(message, Transform) else (type(message), message.camera)] = message
    truth = recording.renderer.truth(0.5)
    camera_from_world = np.linalg.inv(latest["base_link"].matrix @ latest[latest[CameraImage, "rgb"].frame_id].matrix)
    point = latest[CameraInfo, "rgb"].camera_model.matrix @ (camera_from_world @ [*truth.position, 1])[:3]
    assert point[:2] / point[2] + 0.5 == pytest.approx(truth.box.centre, abs=0.3)


def test_each_camera_has_its_own_size_rate_and_bit_depth():
    recording = open_recording("synthetic:rig")
    image = recording.renderer.image("thermal", 0)
    assert recording.image_counts == {"rgb": 300, "thermal": 90}
    assert image.shape == (256, 320)
    assert image.dtype == np.uint16


def test_unknown_scene_raises_error_that_lists_scenes():
    with pytest.raises(InputError, match=r"'fog'.*hidden"):
        open_recording("synthetic:fog")


@pytest.mark.parametrize("lidar", [SceneLidar(), SceneLidar(upside_down=True, yaw=2, position=(0.2, -0.3, 0.2))])
def test_scan_returns_lie_on_legs_and_occluder(lidar):
    scene = replace(
        STATIC_SCENE, occluders=(Occluder(6, 2, 1, 1),), lidar=replace(lidar, noise=0), base=((0, 3, 0, 0),)
    )
    scan = Renderer(scene).scan(0)
    (indices,) = np.nonzero(np.isfinite(scan.ranges))
    angles = scan.angle_min + indices * scan.angle_increment
    x, y = lidar.mount[:2, :2] @ (scan.ranges[indices] * [np.cos(angles), np.sin(angles)]) + lidar.mount[:2, 3:]
    is_on_leg = np.hypot(x - 5, y) < 0.2
    is_on_occluder = np.isclose(x, 3) & (np.abs(y - 2) <= 0.5)
    assert (is_on_leg | is_on_occluder).all()
    assert is_on_occluder.sum() > 20
    assert y[is_on_leg].min() < 0 < y[is_on_leg].max()
    assert np.isnan(scan.ranges).any()
    assert np.isposinf(scan.ranges).any()


def test_caller_controls_base_while_iterating():
    camera = SceneCamera((80, 60), rate=10)
    scene = replace(STATIC_SCENE, duration=0.25, depth=None, lidar=SceneLidar(noise=0), rgb=camera, thermal=camera)
    base_state = [0, 0, 0]
    min_ranges = []
    base_positions = []
    for _, message in SyntheticRecording(scene, base=lambda _: base_state):
        if isinstance(message, LaserScan):
            min_ranges.append(np.nanmin(message.ranges))
        elif isinstance(message, Transform) and message.child == "base_link":
            base_positions.append(message.translation[0])
        elif isinstance(message, CameraImage) and message.camera == "thermal":
            expected = Renderer(replace(scene, base=((0, *base_state),))).image("thermal", message.stamp_ns / 1e9 - 1)
            assert np.array_equal(message.payload, expected)
            base_state[0] += 2
    assert base_positions == [0, 2, 4]
    assert min_ranges == pytest.approx([7.84, 5.84, 3.84], abs=0.06)


@pytest.fixture(scope="module", params=[pytest.param(seed, marks=pytest.mark.slow) for seed in range(2)])
def night_renderer(request):
    return Renderer(scenes.night(request.param))


def test_night_scene_starts_in_darkness_with_only_leader_in_view(night_renderer):
    assert night_renderer.scene.duration == 180
    assert night_renderer.image("rgb", 0).mean() < 10
    assert night_renderer.truth(0).visible == 1
    assert not any(night_renderer.truth(0, index + 1).box for index in range(len(night_renderer.scene.others)))


def test_night_base_turns_and_stops_one_meter_from_leader(night_renderer):
    offsets = [night_renderer.position(end)[:2] - night_renderer.base_pose(end)[:2, 3] for _, end in STOPS]
    assert np.linalg.norm(offsets, axis=1) == pytest.approx(1, abs=0.05)
    assert np.ptp(np.array(night_renderer.scene.base)[:, 3]) > np.pi


def test_night_crossings_occlude_farther_walker(night_renderer):
    for index, (seconds, distance_ahead) in enumerate(CROSSINGS, start=1):
        truth = night_renderer.truth(seconds, 0 if distance_ahead < 0 else index)
        assert truth.box is not None
        assert truth.visible < 0.5


def test_night_leader_leaves_view_and_returns(night_renderer):
    assert not any(night_renderer.truth(seconds).box for seconds in range(72, 86))
    assert night_renderer.truth(87).visible == 1


def test_night_distractors_differ_from_leader(night_renderer):
    (leader,) = night_renderer.scene.targets
    for distractor in night_renderer.scene.others:
        assert distractor.garment != leader.garment
        assert distractor.thermal_levels != leader.thermal_levels
