import cv2
import numpy as np
import pytest
from rigs import SEQUENCE, darken_from, list_times

from rgbt_tracker_ros.cameras.settings import RegistrationSettings
from rgbt_tracker_ros.cli import main
from rgbt_tracker_ros.config.registration_file import load_calibration
from rgbt_tracker_ros.core.frame import Homography

POINTS = [f"--point={x + 40},{y + 30},{x},{y}" for x, y in ((10, 10), (200, 20), (210, 150), (20, 160))]


def crop_center(image, _=None):
    return image[30:210, 40:280]


@pytest.fixture
def run_register(tmp_path):
    def run_register(*options, thermal=crop_center):
        for camera, transform in (("rgb", lambda image: image), ("thermal", thermal)):
            (tmp_path / camera).mkdir(exist_ok=True)
            for index, time in enumerate(list_times(2, 4)):
                cv2.imwrite(str(tmp_path / camera / f"{index}.png"), transform(SEQUENCE.render_image(camera, time)))
        source_options = "--rgb", str(tmp_path / "rgb"), "--thermal", str(tmp_path / "thermal")
        return main(["register", *source_options, "--output", str(tmp_path / "rig.yaml"), *options])

    return run_register


@pytest.mark.slow
def test_the_registration_file_enables_tracking_with_the_thermal_camera(run_register, tmp_path):
    assert run_register() == 0
    streams = (
        SEQUENCE.create_stream("rgb", list_times(30, 2), darken_from(0.5)),
        SEQUENCE.create_stream("thermal", list_times(30, 2), crop_center),
    )
    SEQUENCE.assert_tracked(SEQUENCE.track(*streams, changes={"registration.file": str(tmp_path / "rig.yaml")}))
    edges = (cv2.imread(str(tmp_path / "rig.png"))[:, :800] == (0, 140, 255)).all(2)
    assert edges.sum() == edges[73:527, 98:702].sum() > 1000


@pytest.mark.slow
def test_accepts_point_pairs_and_replaces_its_own_outputs(run_register, tmp_path):
    assert run_register(*POINTS) == 0
    assert run_register(*POINTS) == 0
    registration = load_calibration(RegistrationSettings(file=str(tmp_path / "rig.yaml")))
    np.testing.assert_allclose(registration.matrix, [[1, 0, 40], [0, 1, 30], [0, 0, 1]], atol=1e-9)
    assert registration.sizes == {"rgb": (320, 240), "thermal": (240, 180)}


@pytest.mark.slow
def test_writes_nothing_if_the_estimation_fails(run_register, tmp_path, capsys):
    generator = np.random.default_rng(0)
    assert run_register(thermal=lambda _: generator.integers(0, 256, (60, 80), np.uint8)) == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert "homography estimation failed" in line
    assert "--thermal-box" in line
    assert not list(tmp_path.glob("rig.*"))


def test_overwrites_neither_a_calibration_nor_a_frame(run_register, tmp_path, capsys):
    assert run_register(*POINTS, "--overlay", str(tmp_path / "rgb/0.png")) == 2
    (tmp_path / "rig.yaml").write_text("cam0: {}")
    assert run_register(*POINTS) == 2
    assert (tmp_path / "rig.yaml").read_text() == "cam0: {}"
    assert capsys.readouterr().err.count("overwritten") == 2


def test_rejects_an_output_path_without_a_file_name(capsys):
    assert main(["register", "synthetic", "--output", "."]) == 2
    assert capsys.readouterr().err.count("is a directory") == 1


def test_rejects_a_registration_file_name_with_a_null_character(tmp_path, capsys):
    (tmp_path / "parameters.yaml").write_text('registration: {file: "a\\0b"}')
    assert main(["track", "synthetic", "--config", str(tmp_path / "parameters.yaml")]) == 2
    assert capsys.readouterr().err.count("null character") == 1


def test_needs_both_cameras(tmp_path, capsys):
    assert main(["register", "synthetic", "--thermal", "none", "--output", str(tmp_path / "rig.yaml")]) == 2
    assert "needs both" in capsys.readouterr().err


@pytest.mark.slow
def test_a_mistyped_point_is_rejected_among_four_and_reported_among_five(run_register, tmp_path, capsys):
    points = ["--point=150,40,10,10", *POINTS[1:]]
    assert run_register(*points) == 2
    assert not list(tmp_path.glob("rig.*"))
    assert run_register(*points, "--point=140,90,100,60") == 0
    assert "point 1 is 100 px off, and was excluded" in capsys.readouterr().out


SKY_HOMOGRAPHY = np.array([[1.7, -0.06, 26], [0.06, 1.7, 12], [0, 0, 1]])


def get_drone_position(seconds):
    """Return the position in RGB pixels at `seconds`."""
    return np.stack([160 + 105 * np.sin(1.1 * seconds - 0.9), 120 + 70 * np.sin(1.9 * seconds + 0.3)], -1)


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    """Write a dark drone on a bright sky at 30 Hz, and a warm one on a cold sky, in a smaller 16-bit image at 12 Hz."""
    directory = tmp_path_factory.mktemp("sky")
    generator = np.random.default_rng(0)
    for camera, size, rate in (("rgb", (320, 240), 30), ("thermal", (160, 128), 12)):
        (directory / camera).mkdir()
        pixels = np.indices(size[::-1])[::-1].transpose(1, 2, 0).astype(np.float32)
        if camera == "thermal":
            pixels = Homography(SKY_HOMOGRAPHY).to_rgb(pixels)
        for seconds in np.arange(0.01 * (camera == "thermal"), 4, 1 / rate):
            x, y = np.abs(pixels - get_drone_position(seconds)).transpose(2, 0, 1)
            drone = np.maximum((9 - x).clip(0, 1) * (2 - y).clip(0, 1), (4 - x).clip(0, 1) * (5 - y).clip(0, 1))
            noise = generator.standard_normal(drone.shape)
            if camera == "rgb":
                image = (190 + pixels[..., 1] / 8 - 140 * drone + 1.5 * noise).astype(np.uint8)
            else:
                image = (7000 + pixels[..., 1] / 2 + 900 * drone + 8 * noise).astype(np.uint16)
            cv2.imwrite(str(directory / camera / f"{1_700_000_000 + seconds:.6f}.png"), image)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [[], ["--box", "69,132,22,14", "--thermal-box", "25,69,13,9"]], ids=["detected", "specified"]
)
def test_a_drone_in_an_empty_sky_gives_an_accurate_homography_along_its_trajectory(run_cli, sky, options):
    result = run_cli("register", sky, "--output", "rig.yaml", "--set", "tracker=dcf", *options)
    assert result.exit_status == 0, result.stderr
    assert "from one target" in result.stdout
    estimated_matrix = load_calibration(RegistrationSettings(file="rig.yaml")).matrix
    positions = get_drone_position(np.arange(0, 4, 0.1))
    reprojected = Homography(estimated_matrix).to_rgb(Homography(SKY_HOMOGRAPHY).to_thermal(positions))
    assert np.linalg.norm(reprojected - positions, axis=1).max() < 2
