"""Rectified topics, stacked frames, telemetry, 16-bit images truncated to 8 bits, and very high rates."""

import math
import weakref
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from encoders import create_raw, encode_bgr
from rigs import SEQUENCE, SyntheticSequence, feed_pipeline, list_times, merge_streams, to_stamp_ns

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel
from rgbt_tracker_ros.cameras.decoding.depth import DepthImage
from rgbt_tracker_ros.cameras.decoding.encodings import decode_image
from rgbt_tracker_ros.cameras.image import CameraImage, CompressedPayload
from rgbt_tracker_ros.core.geometry import Box
from rgbt_tracker_ros.recordings.synthetic import SceneCamera

K = np.array([[300, 0, 150], [0, 300, 125], [0, 0, 1.0]])
D = np.array([-0.3, 0.1, 0, 0, 0])
P = np.array([[220, 0, 165, 0], [0, 230, 115, 0], [0, 0, 1.0, 0]])
THERMAL = {"reference_camera": "thermal", "tracker": "dcf"}


def create_camera_info(camera, p=P):
    message = SimpleNamespace(
        header=SimpleNamespace(frame_id="rgb_optical", stamp=SimpleNamespace(sec=0, nanosec=0)),
        width=320,
        height=240,
        k=K.ravel(),
        d=D,
        p=p.ravel(),
        distortion_model="plumb_bob",
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )
    return to_stamp_ns(0), CameraInfo.from_message(camera, message)


def create_rgb_stream(topic):
    return [(at, replace(image, topic=topic)) for at, image in SEQUENCE.create_stream("rgb", [0.0])]


def project_direction(direction, matrix, distortion):
    return cv2.projectPoints(np.array([direction]), np.zeros(3), np.zeros(3), matrix, distortion)[0].ravel()


@pytest.mark.parametrize(
    ("topic", "setting", "rectified"),
    [
        ("/cam/image_rect", "auto", True),
        ("/cam/image_rect_color/compressed", "auto", True),
        ("/cam/image_raw", "yes", True),
        ("/cam/image_rect", "no", False),
        ("/rect/image_raw", "auto", False),
        ("/cam/image_corrected", "auto", False),
    ],
)
def test_a_rectified_image_follows_p_and_a_raw_one_k_and_d(topic, setting, rectified):
    (result,) = SEQUENCE.track(
        [create_camera_info("rgb")], create_rgb_stream(topic), changes={"rgb.rectified": setting}
    )
    model = (P[:, :3].copy(), 0 * D) if rectified else (K, D)
    assert project_direction(result.targets[0].bearing.direction, *model) == pytest.approx(
        SEQUENCE.get_box(0).centre - 0.5
    )


def test_a_rectified_image_without_p_follows_k_alone():
    (result,) = SEQUENCE.track([create_camera_info("rgb", 0 * P)], create_rgb_stream("/cam/image_rect"))
    assert project_direction(result.targets[0].bearing.direction, K, 0 * D) == pytest.approx(
        SEQUENCE.get_box(0).centre - 0.5
    )


@pytest.mark.parametrize("infos", [["rgb", "depth"], ["rgb"]], ids=["with its CameraInfo", "without"])
def test_registered_depth_follows_p_beside_a_raw_image(infos):
    box = Box(20, 110, 12, 12)
    x, y = cv2.undistortPoints((box.centre - 0.5)[None, None], K, D, None, None, P).ravel().round().astype(int)
    depth = np.full((240, 320), 20, np.float32)
    depth[y - 5 : y + 6, x - 5 : x + 6] = 5
    image = DepthImage(to_stamp_ns(0), depth, "rgb_optical", "/depth_registered/image_rect")
    streams = [*map(create_camera_info, infos), (to_stamp_ns(0), image)], create_rgb_stream("/cam/image_raw")
    (result,) = SEQUENCE.track(*streams, changes={"initial_box": list(box)})
    assert x - box.centre[0] > 25
    assert result.targets[0].state_3d.position[2] == pytest.approx(5, abs=0.05)


STACKED_SEQUENCE = SyntheticSequence(thermal=SceneCamera((256, 192)))


def to_raw_counts(image):
    return image.astype("<u2") * 4 + 290 * 64


def stack_frame(image):
    top = np.dstack([image, np.full_like(image, 128)])
    return np.vstack([top, to_raw_counts(image)[..., None].view(np.uint8)])


@pytest.mark.parametrize("calibrated", [False, True], ids=["field of view", "CameraInfo of the whole frame"])
@pytest.mark.parametrize("encoding", ["yuv422_yuy2", "yuv422", "mono16"])
def test_a_stacked_frame_is_tracked_on_its_counts_with_right_bearings(calibrated, encoding):
    model = CameraModel.from_field_of_view((256, 192), math.pi / 3)
    infos = [(to_stamp_ns(0), CameraInfo("thermal", replace(model, size=(256, 384))))] * calibrated
    stream = STACKED_SEQUENCE.create_stream(
        "thermal",
        list_times(25, 0.5),
        lambda image, _: create_raw(encoding, stack_frame(image), 6 * (encoding == "yuv422_yuy2")),
    )
    results = STACKED_SEQUENCE.track(
        infos, stream, changes=THERMAL | {"thermal.field_of_view": 0 if calibrated else math.pi / 3}
    )
    STACKED_SEQUENCE.assert_tracked(results, "thermal")
    np.testing.assert_array_equal(
        results[0].frame.thermal[:, :], to_raw_counts(STACKED_SEQUENCE.render_image("thermal", 0.0))
    )
    assert results[0].targets[0].bearing.direction == pytest.approx(
        model.unproject_points(STACKED_SEQUENCE.get_box(0, "thermal").centre - 0.5)
    )


@pytest.mark.parametrize(
    "encode_image",
    [
        lambda bgr: bgr,
        lambda bgr: encode_bgr("rgb8", bgr),
        lambda bgr: CompressedPayload("jpeg", cv2.imencode(".jpg", bgr)[1]),
    ],
    ids=["video", "rgb8", "jpeg"],
)
def test_a_stacked_frame_that_was_converted_to_color_uses_its_upper_half(encode_image):
    image = STACKED_SEQUENCE.render_image("thermal", 0.0)
    pixels = decode_image(
        CameraImage("thermal", 0, encode_image(cv2.cvtColor(stack_frame(image), cv2.COLOR_YUV2BGR_YUY2)))
    )[:, :]
    assert pixels.shape == (192, 256)
    assert np.corrcoef(pixels.ravel(), image.ravel())[0, 1] > 0.97


@pytest.mark.parametrize("palette", [cv2.COLORMAP_BONE, cv2.COLORMAP_INFERNO, cv2.COLORMAP_JET, None])
def test_an_ordinary_image_of_the_stacked_size_is_decoded_whole(palette):
    grey = cv2.resize(STACKED_SEQUENCE.render_image("thermal", 0.0), (256, 384))
    bgr = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR) if palette is None else cv2.applyColorMap(grey, palette)
    assert decode_image(CameraImage("thermal", 0, encode_bgr("yuyv", bgr))).shape == (384, 256)


def add_telemetry(image, rows, frame_number=0, above=False):
    """Return `image` with `rows` of telemetry: mostly zeros, with a frame counter and a few large values."""
    telemetry = np.zeros((rows, image.shape[1]), np.uint16)
    telemetry[:, :24] = np.random.default_rng(0).integers(0, 2**16, 24)
    telemetry[0, 20] = frame_number
    return np.vstack([telemetry, image] if above else [image, telemetry])


@pytest.mark.parametrize(("size", "rows"), [((80, 60), 3), ((160, 120), 2), ((320, 256), 2), ((640, 512), 2)])
@pytest.mark.parametrize("above", [False, True])
def test_telemetry_rows_are_removed(size, rows, above):
    image = np.random.default_rng(0).integers(7000, 9000, size[::-1], np.uint16)
    frame = add_telemetry(image, rows, above=above)
    png = CompressedPayload("mono16; png compressed", cv2.imencode(".png", frame)[1])
    for payload in frame, create_raw("mono16", frame, 4), create_raw("16UC1", frame, big_endian=True), png:
        np.testing.assert_array_equal(decode_image(CameraImage("thermal", 0, payload))[:, :], image)
    assert decode_image(CameraImage("thermal", 0, frame.astype(np.uint8))).shape == frame.shape


@pytest.mark.slow
@pytest.mark.parametrize("calibrated_rows", [120, 122])
def test_a_lepton_with_telemetry_has_correct_bearings_and_its_freeze_is_detected(calibrated_rows):
    sequence = SyntheticSequence(thermal=SceneCamera((160, 120)))
    model = CameraModel.from_field_of_view((160, 120), math.pi / 3)
    infos = [(to_stamp_ns(0), CameraInfo("thermal", replace(model, size=(160, calibrated_rows))))]

    def encode_image(_, time):
        return add_telemetry(to_raw_counts(sequence.render_image("thermal", min(time, 1.0))), 2, round(9 * time))

    results = sequence.track(infos, sequence.create_stream("thermal", list_times(9, 2), encode_image), changes=THERMAL)
    sequence.assert_tracked(results[:9], "thermal")
    assert results[0].targets[0].bearing.direction == pytest.approx(
        model.unproject_points(sequence.get_box(0, "thermal").centre - 0.5)
    )
    assert results[-1].frame.thermal.shape == (120, 160)
    assert results[-1].targets[0].estimate.status.name == "COASTING"


@pytest.mark.parametrize(
    ("name", "suffix", "dtype", "warning_count"),
    [
        ("mono16; jpeg compressed mono8", ".jpg", np.uint8, 1),
        ("16UC1; jpeg compressed ", ".jpg", np.uint8, 1),
        ("mono16; png compressed ", ".png", np.uint16, 0),
        ("mono8; jpeg compressed mono8", ".jpg", np.uint8, 0),
    ],
)
def test_sixteen_bits_that_arrive_as_eight_get_one_warning_with_the_remedy(name, suffix, dtype, warning_count, caplog):
    def compress_image(image, _):
        return CompressedPayload(name, cv2.imencode(suffix, image.astype(dtype))[1])

    SEQUENCE.track(
        SEQUENCE.create_stream("thermal", list_times(10, 0.3), compress_image), changes=THERMAL | {"initial_box": []}
    )
    assert len([line for line in caplog.messages if "/thermal/image_raw" in line and "png" in line]) == warning_count


@pytest.mark.slow
def test_a_300_hz_stream_uses_bounded_memory_and_a_late_box_still_starts():
    pipeline = SEQUENCE.create_pipeline({"initial_box": [], "tracker": "dcf"}, live=True)
    weak_references = []
    for index, time in enumerate(list_times(300, 1.3)):
        for camera, dtype in (("rgb", np.uint8), ("thermal", np.uint16)):
            image = cv2.resize(SEQUENCE.render_image(camera, index // 10 / 30), (640, 512)).astype(dtype)
            weak_references.append(weakref.ref(image))
            feed_pipeline(pipeline, merge_streams([(to_stamp_ns(time), CameraImage(camera, to_stamp_ns(time), image))]))
    assert sum(reference().nbytes for reference in weak_references if reference() is not None) < 65 * 2**20
    scale = np.array([2, 512 / 240] * 2)
    target = pipeline.start(Box(*tuple(SEQUENCE.get_box(0.2)) * scale), to_stamp_ns(0.21))
    assert target.estimate.box.centre == pytest.approx(SEQUENCE.get_box(38 / 30).centre * scale[:2], abs=8)
