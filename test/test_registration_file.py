import numpy as np
import pytest
import yaml

from rgbt_tracker_ros.cameras.calibration.registration import HomographyCalibration
from rgbt_tracker_ros.cameras.settings import RegistrationSettings
from rgbt_tracker_ros.config.registration_file import load_calibration, write_registration
from rgbt_tracker_ros.core.errors import InputError

VERSION_1 = """\
format: rgbt_tracker_registration
version: 1
method: from 23 pairs of images
rgb_size: [640, 480]
thermal_size: [160, 120]
thermal_to_rgb:
- [3.5, 0.01, 74]
- [-0.01, 3.5, 37.5]
- [1e-5, 0, 1]
"""
MATRIX = [[3.5, 0.01, 74], [-0.01, 3.5, 37.5], [1e-5, 0, 1]]


@pytest.fixture
def load_content(tmp_path):
    def load_content(content, **settings):
        (tmp_path / "rig.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_calibration(RegistrationSettings(file=str(tmp_path / "rig.yaml"), **settings))

    return load_content


def create_chain(*topics, **overrides):
    """Each camera is 10 cm to the right of the one before, and its focal length is 100 more."""
    cameras = {
        f"cam{index}": {
            "camera_model": "pinhole",
            "distortion_model": "equidistant" if index else "radtan",
            "distortion_coeffs": [0.1, 0, 0, 0],
            "intrinsics": [100 * (index + 1)] * 2 + [320, 240],
            "resolution": [640, 480],
            "rostopic": topic,
            **({"T_cn_cnm1": (np.eye(4) - 0.1 * np.eye(4, k=3)).tolist()} | overrides if index else {}),
        }
        for index, topic in enumerate(topics)
    }
    return yaml.safe_dump(cameras)


@pytest.mark.parametrize(
    "content",
    [
        VERSION_1,
        VERSION_1 + "a_later_key: 3\n",
        VERSION_1.replace("\n", "\r\n").encode("utf-8-sig"),
        VERSION_1.encode("utf-16"),
    ],
    ids=["plain", "later key", "Windows", "UTF-16"],
)
def test_reads_a_file_of_the_first_version(load_content, content):
    registration = load_content(content)
    assert registration.matrix.tolist() == MATRIX
    assert registration.sizes == {"rgb": (640, 480), "thermal": (160, 120)}


def test_a_written_registration_round_trips_exactly(load_content, tmp_path):
    written = HomographyCalibration(np.array(MATRIX) + np.eye(3, k=1) / 3, {"rgb": (1920, 1080), "thermal": (384, 288)})
    write_registration(tmp_path / "written.yaml", written, "text: with # marks")
    loaded = load_content((tmp_path / "written.yaml").read_bytes())
    assert (loaded.matrix == written.matrix).all()
    assert loaded.sizes == written.sizes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "neither"),
        ("image_width: 640", "neither"),
        ("a: [", "line 1"),
        pytest.param("[" * 5000, "rig.yaml", marks=pytest.mark.slow),
        ("#" * 200_000, "limit"),
        (VERSION_1.replace("version: 1", "version: 2"), "version 2"),
        (VERSION_1.replace("3.5,", "3,5,"), "thermal_to_rgb must be 3 rows of 3"),
        (VERSION_1.replace("74", "nan"), "finite"),
        (VERSION_1.replace("[1e-5, 0, 1]", "[0, 0, 0]"), "singular"),
        (VERSION_1.replace("rgb_size", "size"), "rgb_size is missing"),
        (VERSION_1.replace("640", "0"), "whole pixels"),
        (VERSION_1 + "rgb_size: [320, 240]\n", "rgb_size.* twice"),
        (create_chain("/left", "/right"), r"kalibr_thermal to two of: cam0 \(/left\), cam1"),
        (create_chain("/thermal"), "only one camera"),
        (create_chain("/rgb", "/thermal", camera_model="omni"), "cam1: camera_model must be pinhole"),
        (create_chain("/rgb", "/thermal", T_cn_cnm1=(2 * np.eye(4)).tolist()), "cam1: T_cn_cnm1 is not a rotation"),
        (create_chain("/rgb", "/thermal", T_cn_cnm1=np.diag([1e308, 1, 1, 1]).tolist()), "is not a rotation"),
    ],
    ids=lambda value: value[-24:],
)
@pytest.mark.filterwarnings("error")
def test_rejects_an_invalid_file_with_the_cause(load_content, content, cause):
    with pytest.raises(InputError, match=cause):
        load_content(content)


@pytest.mark.parametrize(
    ("topics", "settings", "focal_lengths", "thermal_x"),
    [
        (("/color/image", "/boson/image"), {}, (100, 200), 0.1),
        (("/ir/image", "/fire_watch/image"), {}, (200, 100), -0.1),
        (("/a", "/b"), {"kalibr_rgb": "cam1"}, (200, 100), -0.1),
        (("/left", "/right", "/lepton"), {"kalibr_rgb": "cam0"}, (100, 300), 0.2),
    ],
)
def test_identifies_the_two_cameras_of_a_kalibr_chain(load_content, topics, settings, focal_lengths, thermal_x):
    stereo = load_content(create_chain(*topics), **settings)
    assert (stereo.camera_models["rgb"].focal[0], stereo.camera_models["thermal"].focal[0]) == focal_lengths
    np.testing.assert_allclose(stereo.pose, np.eye(4) + thermal_x * np.eye(4, k=3))


def test_reads_a_real_kalibr_chain(load_content, data):
    stereo = load_content((data / "formats/calibration/color_thermal_10x10_calib.yaml").read_bytes())
    assert stereo.camera_models["thermal"].coefficients[0] == pytest.approx(-0.4316, abs=1e-4)
    assert stereo.camera_models["rgb"].focal[0] == pytest.approx(678.77, abs=0.01)
    assert stereo.pose[0, 3] == pytest.approx(-0.025, abs=1e-3)


@pytest.mark.slow
def test_a_corrupt_file_is_read_or_rejected_in_one_line(load_content):
    random, rejected_count = np.random.default_rng(0), 0
    for _ in range(300):
        text = bytearray((VERSION_1 if random.random() < 0.5 else create_chain("/rgb", "/thermal")).encode())
        for index in random.integers(len(text), size=2):
            text[index] = random.choice(list(b"[]{}:-,#&*!? \n\t0e.\xff"))
        try:
            load_content(bytes(text))
        except InputError as error:
            rejected_count += "rig.yaml" in str(error) and "\n" not in str(error)
    assert rejected_count > 150


def test_the_file_and_the_homography_exclude_each_other():
    with pytest.raises(InputError, match="not both"):
        RegistrationSettings(file="rig.yaml", homography=(1, 0, 0, 0, 1, 0, 0, 0, 1))


@pytest.mark.parametrize("key", ["T_cam_imu", "T_imu_cam"])
@pytest.mark.parametrize("as_opencv_matrix", [False, True])
def test_reads_an_openvins_chain_whose_poses_are_from_the_imu(load_content, key, as_opencv_matrix):
    from_imu = np.array([[0.0, -1, 0, 0.3], [0, 0, -1, 0.1], [1, 0, 0, -0.2], [0, 0, 0, 1]])
    cameras = yaml.safe_load(create_chain("/color", "/thermal"))
    poses = {"cam0": from_imu, "cam1": np.array(cameras["cam1"].pop("T_cn_cnm1")) @ from_imu}
    for name, pose in poses.items():
        pose = pose if key == "T_cam_imu" else np.linalg.inv(pose)
        cameras[name][key] = (
            {"rows": 4, "cols": 4, "data": pose.ravel().tolist()} if as_opencv_matrix else pose.tolist()
        )
    text = yaml.safe_dump(cameras).replace(f"{key}:", f"{key}:" + " !!opencv-matrix" * as_opencv_matrix)
    stereo = load_content("%YAML:1.0 # OpenCV needs this\n\n" + text)
    np.testing.assert_allclose(stereo.pose, np.eye(4) + 0.1 * np.eye(4, k=3), atol=1e-12)
