from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel
from rgbt_tracker_ros.cameras.calibration.registration import StereoCalibration, StereoTransform

MODELS = {
    "plumb_bob": CameraModel((640, 512), (511, 508), (311.8, 261.6), "plumb_bob", (-0.43, 0.19, -0.0015, 0.0012, 0)),
    "rational_polynomial": CameraModel(
        (1280, 720), (610, 609), (640, 365), "rational_polynomial", (0.5, -2.6, 6e-4, -3e-4, 1.5, 0.38, -2.4, 1.43)
    ),
    "equidistant": CameraModel((848, 800), (385, 386), (424, 398), "equidistant", (-0.007, 0.043, -0.041, 0.008)),
}


def project_with_opencv(camera_model, points):
    project = cv2.fisheye.projectPoints if camera_model.model == "equidistant" else cv2.projectPoints
    coefficients = np.array(camera_model.coefficients)
    return project(points[:, None], np.zeros(3), np.zeros(3), camera_model.matrix, coefficients)[0][:, 0]


def create_message(**overrides):
    fields = {
        "header": SimpleNamespace(frame_id="eye", stamp=SimpleNamespace(sec=3, nanosec=4)),
        "width": 1280,
        "height": 960,
        "k": [1000, 0, 650, 0, 1010, 470, 0, 0, 1],
        "d": [-0.2, 0.05, 0, 0, 0],
        "distortion_model": "plumb_bob",
        "binning_x": 0,
        "binning_y": 0,
        "roi": SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    }
    return SimpleNamespace(**fields | overrides)


@pytest.mark.parametrize("camera_model", MODELS.values(), ids=MODELS)
def test_rays_match_opencvs_projection_out_to_the_corners(camera_model):
    fractions = np.vstack([np.random.default_rng(0).random((500, 2)), [[0, 0], [1, 0], [0, 1], [1, 1]]])
    points = fractions * camera_model.size * (0.8 if camera_model.model == "equidistant" else 1)
    max_radius = 500 if camera_model.model == "equidistant" else 9999
    points = points[np.hypot(*(points - camera_model.centre).T) < max_radius]
    rays = camera_model.unproject_points(points)
    np.testing.assert_allclose(np.linalg.norm(rays, axis=1), 1)
    np.testing.assert_allclose(project_with_opencv(camera_model, rays), points, atol=1e-6)
    np.testing.assert_allclose(camera_model.project_rays(7 * rays), points, atol=1e-6)


def test_unprojection_inverts_the_projection_of_random_models():
    random = np.random.default_rng(1)
    for _ in range(200):
        coefficients = random.uniform(-1, 1, 5) * (0.4, 0.15, 0.003, 0.003, 0.03)
        camera_model = CameraModel(
            (640, 480), tuple(random.uniform(300, 900, 2)), (320, 240), "plumb_bob", tuple(coefficients)
        )
        rays = np.c_[random.uniform(-0.5, 0.5, (20, 2)), np.ones(20)]
        unprojected = camera_model.unproject_points(project_with_opencv(camera_model, rays))
        np.testing.assert_allclose(unprojected / unprojected[:, 2:], rays, atol=1e-8)


def test_rays_outside_the_field_of_view_are_not_folded_into_the_image():
    camera_model = CameraModel((640, 480), (500, 500), (320, 240), "plumb_bob", (-0.3, 0, 0, 0, 0))
    off_axis_rays = np.array([[1.8, 0, 1]])
    assert 0 < project_with_opencv(camera_model, off_axis_rays)[0, 0] < 640
    assert np.isnan(camera_model.project_rays([off_axis_rays[0], [0, 0, -1], [np.nan, 0, 1]])).all()
    assert np.isnan(camera_model.unproject_points([[5000, 240], [np.nan, 0], [np.inf, 0]])).all()


def test_a_fisheye_sees_past_a_right_angle():
    camera_model = CameraModel((800, 800), (200, 200), (400, 400), "equidistant", (0, 0, 0, 0))
    np.testing.assert_allclose(camera_model.unproject_points([760, 400]), [np.sin(1.8), 0, np.cos(1.8)], atol=1e-9)


@pytest.mark.parametrize("angle", [0, 0.3, 1.5, np.pi / 2, 1.9])
def test_a_fisheye_follows_the_equidistant_polynomial_at_any_angle(angle):
    k1, k2, k3, k4 = coefficients = (0.03, -0.01, 0.002, -0.0001)
    camera_model = CameraModel((900, 900), (200, 210), (450, 440), "equidistant", coefficients)
    radius = angle + k1 * angle**3 + k2 * angle**5 + k3 * angle**7 + k4 * angle**9
    ray = [0.6 * np.sin(angle), 0.8 * np.sin(angle), np.cos(angle)]
    pixel = [450 + 200 * 0.6 * radius, 440 + 210 * 0.8 * radius]
    np.testing.assert_allclose(camera_model.project_rays(ray), pixel, atol=1e-9)
    np.testing.assert_allclose(camera_model.unproject_points(pixel), ray, atol=1e-9)


def test_an_undistortion_that_does_not_converge_never_gives_a_wrong_ray():
    camera_model = CameraModel((640, 480), (150, 150), (320, 240), "plumb_bob", (0.5, 0.3, 0, 0, 0))
    pixels = np.c_[np.linspace(320, 1500, 200), np.full(200, 240)]
    rays = camera_model.unproject_points(pixels)
    is_valid = np.isfinite(rays[:, 0])
    assert is_valid[:20].all()
    np.testing.assert_allclose(project_with_opencv(camera_model, rays[is_valid]), pixels[is_valid], atol=0.01)


@pytest.mark.parametrize("camera_model", [*MODELS.values(), CameraModel.from_field_of_view((640, 480), 1)])
@pytest.mark.filterwarnings("error")
def test_empty_and_non_finite_input_gives_empty_and_nan_output(camera_model):
    assert camera_model.project_rays(np.empty((0, 3))).shape == (0, 2)
    assert camera_model.unproject_points(np.empty((0, 2))).shape == (0, 3)
    assert np.isnan(camera_model.project_rays([[0, 0, 0], [0, 0, -1], [np.inf, 0, 1], [0, 0, np.nan]])).all()
    assert np.isnan(camera_model.unproject_points([[np.nan, 0], [np.inf, 0], [1e300, 0]])).all()


def test_the_field_of_view_spans_the_image_from_edge_to_edge():
    left, right = CameraModel.from_field_of_view((640, 480), 1.2).unproject_points([[-0.5, 239.5], [639.5, 239.5]])
    assert np.arccos(left @ right) == pytest.approx(1.2)


def test_binning_and_a_region_of_interest_preserve_each_pixels_ray():
    full_model = CameraInfo.from_message("rgb", create_message()).camera_model
    roi = SimpleNamespace(x_offset=200, y_offset=100, width=800, height=600)
    cropped_model = CameraInfo.from_message("rgb", create_message(binning_x=2, binning_y=4, roi=roi)).camera_model
    assert cropped_model.size == (400, 150)
    np.testing.assert_allclose(
        cropped_model.unproject_points([10, 20]), full_model.unproject_points([200 + 20.5, 100 + 81.5])
    )


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"k": [0] * 9, "d": [], "distortion_model": ""}, "all zeros"),
        ({"k": [np.nan] * 9}, "not finite"),
        ({"distortion_model": "double_sphere"}, "double_sphere"),
        ({"width": 0}, "positive size"),
        ({"binning_x": 5000}, "no pixels"),
        ({"distortion_model": "equidistant", "d": [1] * 5}, "at most 4"),
    ],
)
def test_an_invalid_camera_info_has_no_model_and_reports_the_cause(overrides, cause):
    info = CameraInfo.from_message("rgb", create_message(**overrides))
    assert info.camera_model is None
    assert cause in info.problem
    assert info.frame_id == "eye"


@pytest.mark.parametrize("model", MODELS)
def test_the_stereo_transform_is_exact_at_the_configured_distance(model):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.02, -0.03, 0.05]).as_matrix(), [0.08, -0.02, 0.01]
    models = {"rgb": MODELS[model], "thermal": MODELS["plumb_bob"]}
    points = np.c_[np.random.default_rng(2).uniform(-2, 2, (50, 2)), np.full(50, 4.0)]
    thermal = project_with_opencv(models["thermal"], points)
    rgb = project_with_opencv(models["rgb"], points @ pose[:3, :3].T + pose[:3, 3])
    mapping = StereoTransform(StereoCalibration(models, pose), 4.0)
    np.testing.assert_allclose(mapping.to_rgb(thermal), rgb, atol=1e-5)
    np.testing.assert_allclose(mapping.to_thermal(rgb), thermal, atol=1e-5)
