import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel
from rgbt_tracker_ros.cameras.decoding.encodings import decode_image
from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.ros.camera_emulator import CameraEmulator, PlayerCameraSettings, encode_pixels

SMOOTH_IMAGE = cv2.resize(np.random.default_rng(0).integers(30, 220, (3, 4, 3), np.uint8), (128, 95))


@pytest.mark.parametrize(
    ("encoding", "error"), [("raw", 0), ("bgr8", 0), ("rgb8", 0), ("png", 0), ("yuyv", 2), ("jpeg", 2)]
)
def test_encoding_preserves_colours(encoding, error):
    decoded = decode_image(CameraImage("rgb", 1, encode_pixels(SMOOTH_IMAGE, encoding)))[:, :]
    assert np.abs(decoded.astype(int) - SMOOTH_IMAGE).mean() <= error


@pytest.mark.parametrize("encoding", ["mono16", "32FC1"])
def test_8_bit_thermal_becomes_centikelvin_and_raw_values_stay(encoding):
    levels = np.array([[0, 255]], np.uint8)
    assert decode_image(CameraImage("thermal", 1, encode_pixels(levels, encoding)))[:, :].tolist() == [[29000, 30020]]
    assert decode_image(CameraImage("thermal", 1, encode_pixels(levels.astype(np.uint16), encoding)))[
        :, :
    ].tolist() == [[0, 255]]


def test_a_30_hz_camera_is_decimated_to_9_hz():
    camera = CameraEmulator(PlayerCameraSettings(rate=9))
    stamps = [round(index / 30 * 1e9) for index in range(300)]
    assert sum(len(camera.convert_item(CameraImage("rgb", stamp, SMOOTH_IMAGE), stamp)) for stamp in stamps) == 90


def test_scaling_a_camera_keeps_its_field_of_view():
    [info] = CameraEmulator(PlayerCameraSettings(scale=0.5)).convert_item(
        CameraInfo("rgb", CameraModel.from_field_of_view((640, 480), 1)), 0
    )
    assert info.camera_model.matrix == pytest.approx(CameraModel.from_field_of_view((320, 240), 1).matrix)
