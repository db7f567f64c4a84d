"""Reading videos with their timing, bit depth and orientation, and writing them."""

import re
import struct
import sys
from fractions import Fraction
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.cameras.image import CameraImage, RawPayload
from rgbt_tracker_ros.cli import main
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.output.messages import MessageFactory
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.recordings.bags.bag_file import get_ros2_typestore
from rgbt_tracker_ros.recordings.video_writer import VideoWriter

av = pytest.importorskip("av")

RANDOM = np.random.default_rng(0)
TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 60, 3), np.uint8), (480, 64))


def write_video(path, times_ms, codec="mpeg4", pixel_format="yuv420p", images=None):
    """Write a frame at each of `times_ms`: the 16-bit planes `images`, or uniform ones."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 48, 32, pixel_format
        encoder.time_base = Fraction(1, 1000)
        encoder.options = {"bf": "2"} if codec == "mpeg4" else {}
        for index, time_ms in enumerate(times_ms):
            frame = av.VideoFrame(48, 32, pixel_format)
            for plane in frame.planes:
                plane.update(bytes([10 * index]) * plane.buffer_size)
            if images is not None:
                rows = np.zeros((32, frame.planes[0].line_size // 2), ">u2" if pixel_format.endswith("be") else "<u2")
                rows[:, :48] = images[index]
                frame.planes[0].update(rows.tobytes())
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_opencv_video(path, frame_count, rate):
    """Write uniform frames with the values 0, 10, 20 and so on."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), rate, (32, 32))
    for index in range(frame_count):
        writer.write(np.full((32, 32, 3), 10 * index, np.uint8))
    writer.release()


def crop_texture(frame):
    return np.ascontiguousarray(TEXTURE[:, 3 * frame :][:, :96])


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_variable_rate_video_keeps_each_presentation_time(tmp_path, suffix, caplog):
    times_ms = [0, 33, 67, 100, 267, 433, 600, 633, 667]
    path = write_video(tmp_path / f"a.{suffix}", times_ms)
    assert [(time - 10**9) / 1e6 for time, _ in open_recording(path)] == pytest.approx(times_ms, abs=0.1)
    assert np.diff(open_recording(path, rate=10).get_frame_stamps()).tolist() == [10**8] * 8
    assert not caplog.text


def test_constant_rate_is_exact_despite_rounded_timestamps(tmp_path):
    path = write_video(tmp_path / "a.mkv", [round(1000 * frame / 30) for frame in range(7)])
    assert open_recording(path).get_frame_stamps()[[1, 6]].tolist() == [1_033_333_333, 1_200_000_000]


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "bits"),
    [
        ("a.mkv", "ffv1", "gray16le", 16),
        ("a.avi", "ffv1", "gray12le", 12),
        ("a.mov", "png", "gray16be", 16),
        ("thermal.mkv", "ffv1", "yuv420p16le", 16),
    ],
)
def test_raw_thermal_video_keeps_its_bit_depth(decode_images, tmp_path, name, codec, pixel_format, bits):
    images = RANDOM.integers(0, 2**bits, (3, 32, 48), np.uint16)
    recording = open_recording(write_video(tmp_path / name, [0, 33, 67], codec, pixel_format, images))
    assert recording.cameras == ("thermal",)
    assert np.array_equal(decode_images(recording), images)


@pytest.mark.parametrize("storage", ["rawvideo", "ffv1", "bag"])
def test_stacked_thermal_frames_are_detected_and_decoded_to_raw_counts(
    decode_images, write_messages, tmp_path, storage
):
    counts = RANDOM.integers(18_700, 18_900, (192, 256)).astype("<u2")
    stacked = np.vstack([np.full((192, 256, 2), 128, np.uint8), counts.view(np.uint8).reshape(192, 256, 2)]).ravel()
    if storage == "bag":
        types = get_ros2_typestore()
        message = MessageFactory(types.types.__getitem__).create_image(
            CameraImage("rgb", 1, RawPayload("yuv422_yuy2", 256, 384, 512, stacked))
        )
        path = write_messages([(1, "/image_raw", message)])
    else:
        with av.open(str(path := tmp_path / "a.avi"), "w") as container:
            stream = container.add_stream(storage, 25)
            encoder = stream.codec_context
            encoder.width, encoder.height, encoder.pix_fmt = 256, 384, "yuv422p" if storage == "ffv1" else "yuyv422"
            frame = av.VideoFrame(256, 384, "yuyv422")
            frame.planes[0].update(stacked.tobytes())
            container.mux([*stream.encode(frame), *stream.encode()])
    recording = open_recording(path)
    assert recording.cameras == ("thermal",)
    assert np.array_equal(decode_images(recording), [counts])


def test_video_with_non_utf8_metadata_opens(tmp_path):
    path = tmp_path / "rgb.avi"
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "cafe-cafe"
        stream = container.add_stream("mjpeg", 10, width=32, height=32, pix_fmt="yuvj420p")
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        container.mux(stream.encode())
    path.write_bytes(path.read_bytes().replace(b"cafe-cafe", "café-café".encode("latin-1")))
    assert len(open_recording(path).get_frame_stamps()) == 3


def test_videos_of_different_lengths_keep_their_rates(decode_images, tmp_path):
    write_opencv_video(tmp_path / "walk_rgb.avi", 6, 30)
    write_opencv_video(tmp_path / "walk_ir.avi", 2, 10)
    recording = open_recording(tmp_path)
    assert [time for time, item in recording if item.camera == "thermal"] == [1_000_000_000, 1_100_000_000]
    assert [image.flat[0] for image in decode_images(recording, "rgb")] == pytest.approx(range(0, 60, 10), abs=2)


def test_videos_with_unknown_names_are_listed_and_can_be_selected(tmp_path):
    write_opencv_video(tmp_path / "a.avi", 2, 30)
    write_opencv_video(tmp_path / "b.avi", 3, 30)
    with pytest.raises(InputError, match=r"--rgb and --thermal among: a\.avi, b\.avi"):
        open_recording(tmp_path)
    assert open_recording(rgb=tmp_path / "b.avi", thermal=tmp_path / "a.avi").image_counts == {"rgb": 3, "thermal": 2}
    assert open_recording(tmp_path, thermal="b.avi").image_counts == {"thermal": 3}


def test_truncated_video_yields_its_remaining_frames(tmp_path, caplog):
    write_opencv_video(path := tmp_path / "cut.avi", 20, 30)
    data = path.read_bytes()
    path.write_bytes(data[: (data.index(b"movi") + len(data)) // 2])
    recording = open_recording(path)
    assert 0 < len(list(recording)) == recording.frame_count < 20
    assert "should have 20 frames" in caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "is_variable"),
    [
        ("a.mp4", "libx264", "yuv420p", False),
        ("a.mkv", "libx264", "yuv420p", True),
        ("a.mp4", "mpeg4", "yuv420p", True),
        ("a.avi", "mpeg4", "yuv420p", False),
        ("a.avi", "mjpeg", "yuvj420p", False),
        ("a.avi", "libx264", "yuv420p", False),
        ("a.mpg", "mpeg2video", "yuv420p", False),
        ("a.mkv", "ffv1", "gray16le", True),
    ],
)
def test_video_seek_yields_the_frames_of_sequential_decoding(tmp_path, name, codec, pixel_format, is_variable):
    with av.open(str(tmp_path / name), "w") as container:
        options = {"g": "12"} | ({} if codec in ("mjpeg", "ffv1") else {"bf": "2"})
        if (name, codec) == ("a.avi", "libx264"):
            # In an open GOP, a key frame's position in the file differs from its frame index.
            options["x264-params"] = "open-gop=1:b-adapt=0"
        stream = container.add_stream(codec, 25, options=options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 96, 64, pixel_format
        encoder.time_base = Fraction(1, 1000 if is_variable else 25)
        for index in range(100):
            frame = av.VideoFrame.from_ndarray(crop_texture(index), "bgr24")
            frame.pts = 10 * index + index**2 if is_variable else index
            frame.time_base = encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    recording = open_recording(tmp_path / name)
    all_images = [item.payload for _, item in recording]
    assert len(all_images) == 100
    for first_index in (1, 12, 13, 47, 60, 99):
        skipped, *messages = recording.read_range(frame=first_index)
        assert skipped.frame_count == first_index
        assert np.array_equal([item.payload for _, item in messages], all_images[first_index:])


@pytest.mark.parametrize(("module", "cause"), [(None, "av"), (SimpleNamespace(__version__="8.1.0"), "8.1.0")])
def test_missing_or_outdated_pyav_is_reported_with_the_remedy(tmp_path, monkeypatch, capsys, module, cause):
    path = write_video(tmp_path / "a.mp4", [0, 33])
    monkeypatch.setitem(sys.modules, "av", module)
    assert main(["export", str(path), str(tmp_path / "frames")]) == 2
    assert re.search(f"{cause}.*install it with pip", capsys.readouterr().err)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_video_has_the_pixels_and_the_orientation_that_opencv_decodes(decode_images, tmp_path, degrees):
    with VideoWriter(path := tmp_path / "a.mp4") as writer:
        writer.write(crop_texture(0), 1)
    # The track header's display matrix, in 16.16 fixed point, is 44 bytes after the box type.
    data = bytearray(path.read_bytes())
    cosine, sine = (round(65536 * function(np.radians(degrees))) for function in (np.cos, np.sin))
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, cosine, sine, 0, -sine, cosine)
    path.write_bytes(data)
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
    expected = np.rot90(capture.read()[1], -degrees // 90)
    (image,) = decode_images(open_recording(path))
    assert image.shape == expected.shape
    assert np.abs(image - expected.astype(int)).mean() < 1


@pytest.mark.parametrize("content", [b"", b"junk"])
def test_file_that_is_not_a_video_is_rejected(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4 is not a video"):
        open_recording(tmp_path / "a.mp4")


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_written_video_has_the_first_size_made_even_and_the_median_rate(decode_images, tmp_path, monkeypatch, codec):
    monkeypatch.setattr(av, "codecs_available", {codec} & av.codecs_available or {"mpeg4"})
    with VideoWriter(tmp_path / "a.mp4") as writer:
        for index in range(20):
            size = (31, 47) if index < 18 else (64, 64)
            writer.write(np.full((*size, 3), (10 * index, 100, 200), np.uint8), (index + (index > 5)) * 10**8)
    recording = open_recording(tmp_path / "a.mp4")
    assert np.diff(recording.get_frame_stamps()).tolist() == [10**8] * 19
    expected = [np.full((32, 48, 3), (10 * index, 100, 200)) for index in range(20)]
    np.testing.assert_allclose(decode_images(recording), expected, atol=8)
