"""Range at following distance, by a lidar and by the known height. Boxes are the scene's own, so no tracker is run."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraModel
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.estimate import Estimate, Status
from rgbt_tracker_ros.core.geometry import Box
from rgbt_tracker_ros.core.throttled_log import ThrottledLogger
from rgbt_tracker_ros.core.transform_buffer import Transform, TransformBuffer
from rgbt_tracker_ros.localization.estimators import RANGE_ESTIMATORS
from rgbt_tracker_ros.localization.lidar import LaserScan
from rgbt_tracker_ros.localization.localizer import TargetLocalizer
from rgbt_tracker_ros.localization.state import CHI_SQUARED_95_3D, RangeSource
from rgbt_tracker_ros.localization.target_localization import TargetLocalization
from rgbt_tracker_ros.recordings.synthetic import Occluder, Renderer, Scene, SceneCamera, SceneLidar, Walker

SMALL = SceneCamera((320, 240), rate=10)
STANDING = Scene((Walker(((0, 4, 0.3),)),), duration=1, rgb=SMALL, thermal=SMALL, depth=None, lidar=SceneLidar())
APPROACH = replace(STANDING, duration=7, base=((0, -2, 0.3, 0), (1, -1.5, 0.3, 0), (5, 2.6, 0.3, 0), (6, 3, 0.3, 0)))
KNOWN_HEIGHT = {"range.target_height": 1.75}


def create_transform(parent, child, pose, stamp_ns=0):
    rotation = tuple(Rotation.from_matrix(pose[:3, :3]).as_quat())
    return Transform(parent, child, tuple(pose[:3, 3]), rotation, stamp_ns, static=not stamp_ns)


def project_full_box(renderer, seconds):
    """Return the target's box, extending beyond the image as a tracker's does. This is an independent projection."""
    walker = renderer.scene.targets[0]
    base = renderer.base_pose(seconds)
    center = renderer.position(seconds)
    corners = [
        center + a * base[:3, 1] * walker.width + (0, 0, b * walker.height) for a in (-0.5, 0.5) for b in (-0.5, 0.5)
    ]
    points = (np.c_[corners, np.ones(4)] @ np.linalg.inv(base @ renderer.scene.rgb.mount).T)[
        :, :3
    ] @ renderer.scene.rgb.matrix.T
    pixels = points[:, :2] / points[:, 2:] + 0.5
    return Box(*pixels.min(0), *np.ptp(pixels, axis=0))


def project_clipped_box(renderer, seconds):
    """Return the target's box, clipped at the image's edges as a detector's is."""
    box = project_full_box(renderer, seconds)
    first, last = np.clip([box.centre - box.size / 2, box.centre + box.size / 2], 0, renderer.scene.rgb.size)
    return Box(*first, *(last - first))


def localize_scene(
    scene, overrides=(), box=project_full_box, edit=lambda scan, _: scan, delay_frames=0, before_frame=lambda *_: None
):
    """Return each frame's state in odom, and its error. Scans pass through `edit`, and are `delay_frames` late."""
    renderer = Renderer(scene)
    camera = scene.rgb
    camera_model = CameraModel.from_field_of_view(camera.size, camera.field_of_view)
    rig = SimpleNamespace(
        camera_models={"rgb": camera_model},
        intrinsics={"rgb": SimpleNamespace(frame_id="camera")},
        get_image_size=lambda _: camera_model.size,
    )
    transforms = TransformBuffer()
    localizer = TargetLocalizer(
        load_settings("dcf", {"fixed_frame": "odom", **dict(overrides)}), rig, transforms, ThrottledLogger()
    )
    transforms.add(create_transform("base", "camera", camera.mount))
    if scene.lidar:
        transforms.add(create_transform("base", "laser", scene.lidar.mount))
    target = SimpleNamespace(id=1, localization=TargetLocalization())
    states = []
    errors = []
    for index in range(round(scene.duration * camera.rate)):
        seconds = index / camera.rate
        stamp_ns = round((1 + seconds) * 1e9)
        transforms.add(create_transform("odom", "base", renderer.base_pose(seconds), stamp_ns))
        if scene.lidar and (scan_time := (index - delay_frames) / camera.rate) >= 0:
            scan = replace(
                renderer.scan(scan_time), stamp_ns=round((1 + scan_time) * 1e9), frame_id="laser", topic="/scan"
            )
            if scan := edit(scan, scan_time):
                localizer.lidar.add_scan(scan, stamp_ns)
        before_frame(localizer, target, seconds, box(renderer, seconds))
        target.estimate = Estimate(box(renderer, seconds), Status.TRACKING, 0.9, (0, 0), {})
        localizer.localize_targets(seconds, stamp_ns, [target])
        states.append(state := target.localization.state)
        errors.append(state.position - renderer.position(seconds) if state else np.full(3, np.nan))
    return states, np.array(errors)


def get_source_names(states):
    return [state.source.name if state else None for state in states]


def compute_horizontal_errors(errors):
    return np.hypot(errors[:, 0], errors[:, 1])


def compute_coverage(states, errors):
    return np.mean(
        [
            error @ np.linalg.solve(state.position_covariance, error) < CHI_SQUARED_95_3D
            for state, error in zip(states, errors, strict=True)
        ]
    )


def test_every_range_source_has_one_estimator():
    assert (
        sorted(estimator.source.value for estimator in RANGE_ESTIMATORS) == [source.value for source in RangeSource][1:]
    )


@pytest.mark.parametrize("box", [project_full_box, project_clipped_box])
@pytest.mark.parametrize(
    ("height", "angles"),
    [(1.6, (0, 0.04, 0)), (0.9, (0, 0, 0)), (0.3, (0, -0.1, 0)), (1.6, (math.pi, 0.04, 0)), (1.2, (math.pi / 2, 0, 0))],
    ids=["feet truncated", "both ends truncated", "head truncated", "upside down", "on its side"],
)
def test_the_known_height_gives_a_range_down_to_one_metre(height, angles, box):
    scene = replace(APPROACH, lidar=None, rgb=replace(SMALL, position=(0, 0, height), angles=angles))
    states, errors = localize_scene(scene, KNOWN_HEIGHT, box)
    assert set(get_source_names(states)) == {"KNOWN_HEIGHT"}
    assert np.linalg.norm(errors, axis=1).max() < 0.15
    assert compute_coverage(states, errors) == 1


@pytest.mark.parametrize("factor", [0.8, 1.2])
def test_the_covariance_allows_for_a_target_who_turns_and_so_changes_width(factor):
    def project_turning_box(renderer, seconds):
        box = project_clipped_box(renderer, seconds)
        return Box.from_center(box.centre, box.size * (np.interp(seconds, (4.5, 5.5), (1, factor)), 1))

    states, errors = localize_scene(replace(APPROACH, lidar=None), KNOWN_HEIGHT, project_turning_box)
    assert compute_coverage(states, errors) == 1
    assert compute_horizontal_errors(errors)[-1] > 0.1
    assert np.sqrt(np.linalg.eigvalsh(states[-1].position_covariance).max()) < 0.3


def test_a_detectors_truncated_box_keeps_the_size_model_but_a_new_target_has_none():
    scene = replace(APPROACH, lidar=None)

    def restart_tracker(localizer, target, seconds, box):
        target.localization.record_start_box(box, SMALL.size)

    def replace_target(localizer, target, seconds, box):
        if seconds == 6:
            target.localization = TargetLocalization()

    states, errors = localize_scene(scene, KNOWN_HEIGHT, project_clipped_box, before_frame=restart_tracker)
    assert all(states)
    assert compute_horizontal_errors(errors).max() < 0.15
    states, _ = localize_scene(scene, KNOWN_HEIGHT, project_clipped_box, before_frame=replace_target)
    assert all(states[:60])
    assert not any(states[60:])


def test_a_truncated_box_that_shows_neither_its_width_nor_its_height_gives_no_range():
    scene = replace(APPROACH, lidar=None, base=(*APPROACH.base, (6.8, 3, 0.3, 0.4)))
    assert get_source_names(localize_scene(scene, KNOWN_HEIGHT)[0])[-11::10] == ["KNOWN_HEIGHT", None]


@pytest.mark.parametrize(
    "lidar",
    [
        SceneLidar(),
        SceneLidar(upside_down=True, yaw=0.7),
        SceneLidar(yaw=math.pi, beam_count=360, position=(0, 0.3, 0.15)),
        SceneLidar(position=(-0.4, -0.5, 1.1)),
    ],
    ids=["plain", "upside down", "facing back", "aside and high"],
)
def test_a_scan_gives_the_range_however_the_lidar_is_mounted(lidar):
    states, errors = localize_scene(replace(APPROACH, lidar=lidar), KNOWN_HEIGHT)
    assert set(get_source_names(states)) == {"SCAN"}
    assert compute_horizontal_errors(errors).max() < 0.2
    assert compute_coverage(states, errors) > 0.95


def test_a_scan_may_run_clockwise():
    def reverse_scan(scan, _):
        last = scan.angle_min + scan.angle_increment * (len(scan.ranges) - 1)
        return replace(scan, ranges=scan.ranges[::-1], angle_min=last, angle_increment=-scan.angle_increment)

    assert localize_scene(STANDING, edit=reverse_scan)[1] == pytest.approx(localize_scene(STANDING)[1])


def test_striding_legs_give_the_bodys_position_and_speed():
    states, errors = localize_scene(replace(STANDING, targets=(Walker(((0, 3.5, 0), (3, 7.1, 0))),), duration=3))
    assert compute_horizontal_errors(errors).max() < 0.25
    assert compute_coverage(states, errors) > 0.9
    assert np.mean([state.velocity[0] for state in states[10:]]) == pytest.approx(1.2, abs=0.1)


@pytest.mark.parametrize("overrides", [{}, KNOWN_HEIGHT], ids=["scan alone", "with a height"])
@pytest.mark.parametrize("distance", [1.5, 3])
def test_a_passer_by_who_stops_in_front_is_not_mistaken_for_the_target(distance, overrides):
    passer_by = Walker(
        ((0, distance, 1.5), (1, distance, distance * 0.09), (2.5, distance, distance * 0.06), (3.5, distance, -1))
    )
    states, errors = localize_scene(replace(STANDING, others=(passer_by,), duration=4), overrides)
    assert np.nanmax(compute_horizontal_errors(errors)) < 0.25
    assert get_source_names(states)[-1] == "SCAN"


@pytest.mark.parametrize("gap", [0.5, 3])
def test_a_wall_behind_is_not_mistaken_for_the_target_even_if_the_legs_return_nothing(gap):
    scene = replace(STANDING, occluders=(Occluder(4 + gap, 0, 12, 2),))
    assert compute_horizontal_errors(localize_scene(scene)[1]).max() < 0.12

    def remove_leg_returns(scan, _):
        return replace(scan, ranges=np.where(scan.ranges < 4.1, np.nan, scan.ranges))

    assert not any(localize_scene(scene, edit=remove_leg_returns)[0])
    assert set(get_source_names(localize_scene(scene, KNOWN_HEIGHT, edit=remove_leg_returns)[0])) == {"KNOWN_HEIGHT"}


def test_an_object_under_a_flying_target_gives_it_no_range():
    assert not any(localize_scene(STANDING, box=lambda *_: Box(120, 30, 40, 20))[0])


@pytest.mark.parametrize("missing_value", [np.nan, np.inf, -np.inf, 0, 0.1, 20, -4])
def test_no_missing_return_value_is_used_as_a_range(missing_value):
    def mark_missing_returns(scan, _):
        return replace(scan, ranges=np.where(np.isfinite(scan.ranges), scan.ranges, missing_value))

    assert compute_horizontal_errors(localize_scene(STANDING, edit=mark_missing_returns)[1]).max() < 0.12
    assert not any(localize_scene(STANDING, edit=lambda scan, _: replace(scan, ranges=np.full(720, missing_value)))[0])


def test_a_late_scan_is_read_where_the_target_was_while_the_base_turns():
    scene = replace(STANDING, base=((0, 0, 0, -0.3), (1, 0, 0, 0.45)))
    states, errors = localize_scene(scene, delay_frames=2)
    assert get_source_names(states) == [None] * 2 + ["SCAN"] * 8
    assert compute_horizontal_errors(errors[2:]).max() < 0.12


def test_each_beam_has_its_own_time():
    def add_sweep_time(scan, _):
        return replace(scan, stamp_ns=scan.stamp_ns - 200_000_000, time_increment=0.4 / 720)

    states, errors = localize_scene(replace(STANDING, base=((0, 0, 0, -0.3), (1, 0, 0, 0.45))), edit=add_sweep_time)
    assert set(get_source_names(states)) == {"SCAN"}
    assert compute_horizontal_errors(errors).max() < 0.12


def test_the_known_height_is_used_at_close_range_when_the_scans_stop():
    states, errors = localize_scene(APPROACH, KNOWN_HEIGHT, edit=lambda scan, seconds: scan if seconds < 6 else None)
    assert get_source_names(states)[61] == "SCAN"
    assert set(get_source_names(states)[63:]) == {"KNOWN_HEIGHT"}
    assert compute_horizontal_errors(errors).max() < 0.2


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"frame_id": ""}, "no frame_id"),
        ({"frame_id": "elsewhere"}, "no path from 'camera' to 'elsewhere'"),
        ({"ranges": np.zeros(0)}, "0 ranges"),
        ({"angle_increment": 0.5}, "up to one turn in radians"),
        ({"angle_min": math.nan}, "angle_min nan"),
        ({"range_max": 0}, "range_max 0"),
        ({"stamp_ns": 99 * 10**9}, "Put both on one clock"),
    ],
)
def test_an_unusable_scan_gives_no_range_and_one_line_that_names_the_cause(overrides, cause, caplog):
    assert not any(localize_scene(replace(STANDING, duration=3), edit=lambda scan, _: replace(scan, **overrides))[0])
    assert len(caplog.records) == 1
    assert "/scan: not used" in caplog.text
    assert cause in caplog.text


def test_resetting_the_localizer_drops_its_scans():
    def reset_localizer(localizer, target, seconds, box):
        if seconds == 0.5:
            localizer.lidar.buffer.reset()
            localizer.reset_filters([target])

    states, _ = localize_scene(
        STANDING,
        edit=lambda scan, seconds: scan if seconds < 0.55 else None,
        before_frame=reset_localizer,
    )
    assert all(states[:5])
    assert not any(states[5:])


def test_a_scan_is_read_from_its_message():
    from rosbags.typesys import Stores, get_typestore

    types = get_typestore(Stores.ROS2_HUMBLE).types
    header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](3, 5), "laser")
    ranges = np.array([1, np.inf, 2], np.float32)
    message = types["sensor_msgs/msg/LaserScan"](header, -1, 1, 1, 0.01, 0.1, 0.2, 9, ranges, ranges[:0])
    expected = LaserScan(3_000_000_005, ranges, -1, 1, "laser", 0.2, 9, 0.01, "/scan")
    np.testing.assert_equal(vars(LaserScan.from_message(message, "/scan")), vars(expected))


@pytest.mark.parametrize("box", [project_full_box, project_clipped_box])
@pytest.mark.parametrize(
    ("height", "angles", "upside_down"),
    [(1.6, (0, 0.04, 0), False), (1.6, (0, 0.04, 0), True), (0.6, (0, 0, 0), False), (0.3, (0, -0.1, 0), False)],
    ids=["feet truncated", "lidar upside down", "both ends truncated", "head truncated"],
)
def test_a_scan_gives_the_center_of_a_truncated_target(height, angles, upside_down, box):
    camera = replace(SMALL, position=(0, 0, height), angles=angles, rate=5)
    states, errors = localize_scene(replace(APPROACH, rgb=camera, lidar=SceneLidar(upside_down=upside_down)), box=box)
    assert set(get_source_names(states)) == {"SCAN"}
    assert np.abs(errors[:, 2]).max() < 0.08
    assert compute_horizontal_errors(errors).max() < 0.15


def test_a_scan_gives_the_center_of_a_target_that_was_always_truncated_by_its_known_height():
    states, errors = localize_scene(replace(STANDING, base=((0, 2.8, 0.3, 0),)), KNOWN_HEIGHT, project_clipped_box)
    assert set(get_source_names(states)) == {"SCAN"}
    assert np.abs(errors[:, 2]).max() < 0.08
