import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from rigs import (
    IDENTITY,
    SEQUENCE,
    SyntheticSequence,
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
from scipy.spatial.transform import Rotation

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel, SensorWindow
from rgbt_tracker_ros.cameras.calibration.registration import HomographyCalibration
from rgbt_tracker_ros.config.registration_file import write_registration
from rgbt_tracker_ros.core.geometry import Box, compute_iou
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.recordings.synthetic import SceneCamera, Walker

# The walker is 9 m away, and leaves the thermal view after 2.5 s.
WIDE = SyntheticSequence(
    targets=(Walker(((0, 9, 1.2), (4, 9, -4.2))),),
    rgb=SceneCamera((1920, 1080)),
    thermal=SceneCamera((384, 288), math.radians(30), position=(0, -0.027, 1.6), angles=(0.02, 0.06, 0.01)),
)
MODELS = {
    name: CameraModel.from_field_of_view(camera.size, camera.field_of_view)
    for name, camera in (("rgb", WIDE.scene.rgb), ("thermal", WIDE.scene.thermal))
}
POSE = np.linalg.inv(WIDE.scene.rgb.mount) @ WIDE.scene.thermal.mount
AT_INFINITY = MODELS["rgb"].matrix @ POSE[:3, :3] @ np.linalg.inv(MODELS["thermal"].matrix)
"""It leaves 5 px of parallax at the walker."""
INFOS = [(to_stamp_ns(0), CameraInfo(name, camera_model, f"{name}_optical")) for name, camera_model in MODELS.items()]
MOUNTS = [
    (
        to_stamp_ns(0),
        Transform("base", f"{name}_optical", mount[:3, 3], Rotation.from_matrix(mount[:3, :3]).as_quat(), 0, True),
    )
    for name, mount in (("rgb", WIDE.scene.rgb.mount), ("thermal", WIDE.scene.thermal.mount))
]
MODEL = CameraModel.from_field_of_view((320, 240), SEQUENCE.scene.rgb.field_of_view)


@pytest.fixture(scope="module", autouse=True)
def _clear_image_cache():
    yield
    WIDE.render_image.cache_clear()


def create_wide_streams(stop, rgb=lambda image, _: image, thermal=lambda image, _: image):
    return WIDE.create_stream("rgb", list_times(10, stop), rgb), WIDE.create_stream(
        "thermal", list_times(10, stop), thermal
    )


def assert_thermal_tracks_in_darkness(*streams, changes=(), thermal=lambda image, _: image):
    results = WIDE.track(*streams, *create_wide_streams(2, darken_from(1.3), thermal), changes=changes)
    WIDE.assert_tracked(results)
    dark_results = select_results(results, 1.3, 2)
    WIDE.assert_tracked(dark_results)
    assert compute_mean_weight(dark_results, "thermal") > 0.7
    return dark_results


@pytest.mark.slow
def test_fuses_through_a_homography_and_estimates_the_parallax():
    exact = AT_INFINITY + np.outer(MODELS["rgb"].matrix @ POSE[:3, 3], [0, 0, 1 / 9])
    estimated, known = (
        [get_estimate(result).box.centre[0] for result in assert_thermal_tracks_in_darkness(changes=changes)]
        # The particles of the other trackers scatter a box this large by more than the parallax.
        for changes in (
            {"tracker": "dcf", "registration.homography": matrix.ravel()} for matrix in (AT_INFINITY, exact)
        )
    )
    assert abs(np.mean(estimated) - np.mean(known)) < 2.5, "half of the parallax"


def test_fuses_through_a_registration_made_at_another_resolution(tmp_path):
    halve = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]])
    write_registration(
        tmp_path / "r.yaml", HomographyCalibration(halve @ AT_INFINITY, {"rgb": (960, 540), "thermal": (384, 288)}), ""
    )
    results = assert_thermal_tracks_in_darkness(changes={"registration.file": str(tmp_path / "r.yaml")})
    np.testing.assert_allclose(results[0].frame.thermal_to_rgb.matrix, AT_INFINITY / AT_INFINITY[2, 2], atol=1e-9)


def test_fuses_through_camera_infos_and_static_tf(caplog):
    results = assert_thermal_tracks_in_darkness(INFOS, MOUNTS)
    assert len({id(result.frame.thermal_to_rgb) for result in results}) == 1
    assert not caplog.text


def test_fuses_through_a_kalibr_chain_with_distortion(tmp_path):
    barrel, matrix = np.array([-1.2, 0.3, 0.002, -0.001]), MODELS["thermal"].matrix
    grid = np.indices((384, 288)).T.reshape(-1, 1, 2).astype(np.float32)
    undistorted = cv2.undistortPoints(grid, matrix, barrel, None, None, matrix).reshape(288, 384, 2)
    chain = {
        f"cam{index}": {
            "camera_model": "pinhole",
            "distortion_model": "radtan",
            "distortion_coeffs": (barrel * (name == "thermal")).tolist(),
            "intrinsics": [*MODELS[name].focal, *MODELS[name].centre],
            "resolution": list(MODELS[name].size),
            "rostopic": f"/{name}/image_raw",
        }
        for index, name in enumerate(("thermal", "rgb"))
    }
    chain["cam1"]["T_cn_cnm1"] = POSE.tolist()
    (tmp_path / "chain.yaml").write_text(yaml.safe_dump(chain))
    results = assert_thermal_tracks_in_darkness(
        changes={"registration.file": str(tmp_path / "chain.yaml")},
        thermal=lambda image, _: cv2.remap(image, undistorted, None, cv2.INTER_LINEAR),
    )
    assert results[0].camera_model.focal == MODELS["rgb"].focal


@pytest.mark.slow
def test_tracks_with_rgb_alone_outside_the_thermal_view():
    results = WIDE.track(INFOS, MOUNTS, *create_wide_streams(3.6))
    outside = [result for result in results if WIDE.get_box(get_result_time(result), "thermal") is None]
    assert len(outside) >= 5
    assert compute_mean_weight(outside, "thermal") == 0
    assert compute_mean_weight(results[:10], "thermal") > 0.1
    WIDE.assert_tracked(outside)


@pytest.mark.parametrize(("infos", "cause"), [([], "1920x1080"), (INFOS, "'rgb_optical' and 'thermal_optical'")])
def test_without_a_calibration_nothing_is_fused_and_the_log_names_the_remedy(infos, cause, caplog):
    pipeline = WIDE.create_pipeline()
    results = list(pipeline.run(merge_streams(infos, *create_wide_streams(1.5))))
    WIDE.assert_tracked(results)
    assert all(result.frame.thermal is None and result.pair.thermal for result in results)
    (line,) = caplog.messages
    assert cause in line
    assert "rgbt-tracker register" in line
    assert cause in pipeline.get_health(to_stamp_ns(1.5)).cameras["thermal"].problem


@pytest.mark.parametrize(("focal", "is_fused"), [(MODEL.focal, True), ((500, 500), False)])
def test_equal_sizes_count_as_aligned_unless_the_intrinsics_differ(focal, is_fused):
    infos = [
        (to_stamp_ns(0), CameraInfo("rgb", MODEL)),
        (to_stamp_ns(0), CameraInfo("thermal", replace(MODEL, focal=focal))),
    ]
    (result,) = SEQUENCE.track(infos, SEQUENCE.create_stream("rgb", [0.0]), SEQUENCE.create_stream("thermal", [0.0]))
    assert (result.frame.thermal is not None) == is_fused


def test_a_registration_for_another_aspect_ratio_is_not_used(tmp_path, caplog):
    write_registration(
        tmp_path / "r.yaml", HomographyCalibration(np.eye(3), {"rgb": (320, 180), "thermal": (320, 240)}), ""
    )
    streams = SEQUENCE.create_stream("rgb", [0.0]), SEQUENCE.create_stream("thermal", [0.0])
    (result,) = SEQUENCE.track(*streams, changes={"registration.file": str(tmp_path / "r.yaml")})
    assert result.frame.thermal is None
    assert "320x180" in caplog.text
    assert "320x240" in caplog.text


def test_an_initial_box_outside_the_thermal_view_waits_for_the_rgb_camera():
    thermal = SEQUENCE.create_stream("thermal", list_times(9, 1.5), lambda image, _: image[:, 200:])
    changes = {"registration.homography": [1, 0, 200, 0, 1, 0, 0, 0, 1]}
    results = SEQUENCE.track(
        SEQUENCE.create_stream("rgb", list_times(30, 1.5, 0.6), delay=0.01), thermal, changes=changes, start=0.6
    )
    assert not any(result.targets for result in select_results(results, 0, 0.6))
    SEQUENCE.assert_tracked(select_results(results, 0.6, 1.5))


def test_an_invalid_registration_set_while_running_changes_nothing():
    pipeline = SEQUENCE.create_pipeline(IDENTITY)
    before = pipeline.settings
    with pytest.raises(OSError, match=r"absent\.yaml"):
        pipeline.apply_settings(
            replace(before, registration=replace(before.registration, file="absent.yaml", homography=()))
        )
    assert pipeline.settings is before
    assert next(pipeline.run(SEQUENCE.create_stream("thermal", [0.0]))).frame.thermal is not None


DOUBLED = CameraModel.from_field_of_view((640, 480), SEQUENCE.scene.rgb.field_of_view)
CROPPED = replace(MODEL, size=(200, 120), centre=(MODEL.centre[0] - 60, MODEL.centre[1] - 70))
GEOMETRY_CHANGES = {
    "resolution": (lambda image: cv2.resize(image, (640, 480)), DOUBLED, None, 2, (0, 0)),
    "binning": (
        lambda image: cv2.resize(image, (160, 120)),
        CameraModel.from_field_of_view((160, 120), math.pi / 3),
        None,
        0.5,
        (0, 0),
    ),
    "region": (
        lambda image: image[70:190, 60:260],
        CROPPED,
        SensorWindow((320, 240), (60, 70), (200, 120)),
        1,
        (60, 70),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "info_delay"),
    [*((name, delay) for name in GEOMETRY_CHANGES for delay in (-0.05, 0.01)), ("resolution", 99)],
)
def test_boxes_bearings_and_the_mapping_follow_a_change_of_geometry(name, info_delay):
    change, camera_model, window, scale, offset = GEOMETRY_CHANGES[name]
    infos = [
        (to_stamp_ns(0), CameraInfo("rgb", MODEL)),
        (to_stamp_ns(1 + info_delay), CameraInfo("rgb", camera_model, "", to_stamp_ns(1), window)),
    ]
    rgb = SEQUENCE.create_stream("rgb", list_times(30, 2.5), lambda image, time: change(image) if time >= 1 else image)
    results = SEQUENCE.track(infos, rgb, SEQUENCE.create_stream("thermal", list_times(30, 2.5)), changes=IDENTITY)
    assert len(results) == 75
    for result in results[30:]:
        ground_truth = SEQUENCE.get_box(get_result_time(result))
        expected = Box.from_center((ground_truth.centre - offset) * scale, ground_truth.size * scale)
        assert compute_iou(tuple(expected), tuple(get_estimate(result).box)) > 0.5
        assert result.targets[0].bearing.direction == pytest.approx(
            MODEL.unproject_points(ground_truth.centre - 0.5), abs=0.02
        )
        assert result.frame.thermal_to_rgb.to_rgb(ground_truth.centre - 0.5) == pytest.approx(expected.centre - 0.5)
    assert compute_mean_weight(results[40:], "thermal") > 0.1


def test_fusion_follows_a_change_of_the_thermal_resolution():
    thermal = SEQUENCE.create_stream(
        "thermal", list_times(30, 2.5), lambda image, time: cv2.resize(image, (640, 480)) if time > 1 else image
    )
    SEQUENCE.assert_tracked(
        SEQUENCE.track(SEQUENCE.create_stream("rgb", list_times(30, 2.5), darken_from(1.5)), thermal, changes=IDENTITY)
    )


def test_a_new_calibration_changes_the_bearing_and_not_the_box():
    new_model = replace(MODEL, focal=(400, 400), centre=(130, 100), coefficients=(-0.3, 0.1, 0, 0, 0))
    infos = [
        (to_stamp_ns(0), CameraInfo("rgb", MODEL)),
        (to_stamp_ns(0.5), CameraInfo("rgb", new_model, "", to_stamp_ns(0.5))),
    ]
    results = SEQUENCE.track(infos, SEQUENCE.create_stream("rgb", list_times(30, 1)))
    SEQUENCE.assert_tracked(results)
    for result, camera_model in ((results[14], MODEL), (results[15], new_model)):
        ray = np.array([result.targets[0].bearing.direction])
        pixel = cv2.projectPoints(
            ray, np.zeros(3), np.zeros(3), camera_model.matrix, np.array(camera_model.coefficients or [0.0] * 5)
        )
        assert pixel[0].ravel() == pytest.approx(get_estimate(result).box.centre - 0.5)


@pytest.mark.parametrize(
    "info",
    [
        CameraInfo("rgb", None, problem="its CameraInfo is all zeros"),
        CameraInfo("rgb", replace(MODEL, size=(320, 180))),
    ],
    ids=["zeros", "another aspect ratio"],
)
def test_an_unusable_camera_info_gives_no_bearing_until_the_field_of_view_is_set(info, caplog):
    streams = [(to_stamp_ns(0), info)], SEQUENCE.create_stream("rgb", list_times(30, 0.3))
    results = SEQUENCE.track(*streams)
    SEQUENCE.assert_tracked(results)
    assert results[0].targets[0].bearing is None
    assert caplog.text.count("rgb.field_of_view") == 1
    bearing = SEQUENCE.track(*streams, changes={"rgb.field_of_view": math.pi / 3})[0].targets[0].bearing
    assert bearing.azimuth == pytest.approx(math.atan2(2.4, 8), abs=0.005)


def test_an_empty_frame_id_is_not_invented_and_the_log_names_the_parameter(caplog):
    stream = [
        (arrival, replace(image, frame_id="")) for arrival, image in SEQUENCE.create_stream("rgb", list_times(30, 1))
    ]
    results = feed_pipeline(SEQUENCE.create_pipeline({"rgb.field_of_view": 1}), stream)
    assert {result.frame_id for result in results} == {""}
    assert caplog.text.count("rgb.frame_id") == 1
