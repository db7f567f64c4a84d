import array
import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from encoders import BAYER, COLOUR, create_raw, encode_bgr
from scipy.stats import spearmanr

from rgbt_tracker_ros.cameras.decoding.encodings import ENCODINGS, LazyCompressedImage, decode_image
from rgbt_tracker_ros.cameras.decoding.palettes import DecoderState
from rgbt_tracker_ros.cameras.image import CameraImage, CompressedPayload, RawPayload
from rgbt_tracker_ros.core.errors import InputError

NOISE = np.random.default_rng(0).integers(0, 256, (46, 62, 3), np.uint8)
PATCHES = NOISE[:4, :5].repeat(16, 0).repeat(16, 1)
THERMAL_COUNTS = np.random.default_rng(1).integers(1000, 30000, (46, 62), np.uint16)


def decode_payload(payload, camera="rgb", state=None):
    return decode_image(CameraImage(camera, 0, payload), state)


def compress_image(extension, image, name=""):
    return CompressedPayload(name, cv2.imencode(extension, image)[1].tobytes())


@pytest.mark.parametrize("encoding", COLOUR)
@pytest.mark.parametrize("layout", [{}, {"padding": 7}, {"big_endian": True}], ids=str)
def test_decodes_each_colour_encoding_to_bgr(encoding, layout):
    decoded = decode_payload(encode_bgr(encoding, PATCHES, **layout))
    assert (decoded.shape, decoded.dtype) == (PATCHES.shape, np.uint8)
    assert np.abs(decoded[:, :][8::16, 8::16].astype(int) - NOISE[:4, :5]).max() <= 2


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if not name.startswith("nv")])
def test_matches_cv_bridge(encoding):
    cv_bridge, messages = pytest.importorskip("cv_bridge"), pytest.importorskip("sensor_msgs.msg")
    bridge, layout = cv_bridge.CvBridge(), ENCODINGS[encoding]
    values = np.random.default_rng(2).uniform(0, 65536 if "16" in encoding else 256, (46, 62, layout.channels))
    payload = create_raw(encoding, values.astype(int).astype(layout.dtype))
    message = messages.Image(
        width=62, height=46, encoding=encoding, step=payload.step, data=array.array("B", payload.data)
    )
    camera = "rgb" if encoding in COLOUR or layout.channels > 1 else "thermal"
    # cv_bridge gives no colour order to 8UC3 and its like.
    desired_encoding = "bgr8" if camera == "rgb" and "UC" not in encoding else "passthrough"
    # The build on PyPI knows fewer encodings than ROS 2's, and takes some of the others for 8-bit ones.
    try:
        if bridge.encoding_to_dtype_with_channels(encoding) != (layout.dtype, layout.channels):
            pytest.skip(f"this build of cv_bridge does not know {encoding}")
        expected = bridge.imgmsg_to_cv2(message, desired_encoding)
    except (KeyError, cv_bridge.CvBridgeError):
        pytest.skip(f"this build of cv_bridge does not convert {encoding}")
    if camera == "rgb" and desired_encoding == "passthrough":
        expected = np.round(expected[..., :3] / (257 if "16" in encoding else 1))
    np.testing.assert_array_equal(decode_image(CameraImage.from_message(camera, message))[:, :], expected)


@pytest.mark.parametrize("encoding", COLOUR)
def test_any_region_equals_the_same_slice_of_the_full_image(encoding):
    random = np.random.default_rng(3)
    image = NOISE[:45, :61] if encoding in BAYER[::2] else NOISE
    decoded = decode_payload(encode_bgr(encoding, image, padding=3))
    full_image = decoded[:, :]
    for _ in range(300):
        bounds = [*range(-3, 66), *[None] * 20]
        region = tuple(slice(*random.choice(bounds, 2), int(random.integers(1, 9))) for _ in range(2))
        np.testing.assert_array_equal(decoded[region], full_image[region], err_msg=str(region))


@pytest.mark.parametrize("encoding", ["rgb8", "yuyv", "nv12", "bayer_rggb8"])
def test_converts_only_about_as_many_pixels_as_are_read(encoding, monkeypatch):
    converted, convert = [], cv2.cvtColor
    monkeypatch.setattr(cv2, "cvtColor", lambda part, code: converted.append(part.shape[:2]) or convert(part, code))
    decoded = decode_payload(encode_bgr(encoding, np.zeros((1080, 1920, 3), np.uint8)))
    assert not converted
    decoded[500:560, 901:941], decoded[::40, ::40]
    assert sum(rows * columns for rows, columns in converted) < 30_000


@pytest.mark.parametrize(
    ("encoding", "dtype"),
    [("mono16", "u2"), ("16UC1", "u2"), ("16SC1", "i2"), ("32SC1", "i4"), ("32FC1", "f4"), ("64FC1", "f8")],
)
@pytest.mark.parametrize("layout", [{}, {"padding": 1}, {"big_endian": True}], ids=str)
def test_keeps_thermal_values(encoding, dtype, layout):
    values = THERMAL_COUNTS.astype(dtype) - (0 if dtype == "u2" else 5000)
    decoded = decode_payload(create_raw(encoding, values, **layout), "thermal")[:, :]
    assert decoded.dtype == (np.uint16 if dtype == "u2" else np.float32)
    assert decoded.flags.aligned
    np.testing.assert_array_equal(decoded, values)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("encoding", ["bgr16", "mono16", "bayer_rggb16", "png"])
def test_detects_the_bit_depth_of_a_16_bit_colour_stream(encoding, bits):
    image, state = PATCHES if encoding in ("bgr16", "png") else PATCHES[..., 0], DecoderState()
    # The second image is dark, and must not lower the bit depth.
    for expected in (image, image // 20):
        wide_values = np.round(expected * ((2**bits - 1) / 255)).astype(np.uint16)
        decoded = decode_payload(
            compress_image(".png", wide_values) if encoding == "png" else create_raw(encoding, wide_values), state=state
        )
        assert (
            np.abs(np.atleast_3d(decoded[8::16, 8::16]).astype(int) - np.atleast_3d(expected[8::16, 8::16])).max() <= 1
        )


def test_reads_nv12_whose_step_counts_the_chroma():
    payload = encode_bgr("nv12", NOISE)
    np.testing.assert_array_equal(decode_payload(replace(payload, step=93))[:, :], decode_payload(payload)[:, :])


@pytest.mark.parametrize("name", ["jpeg", "jpg", "rgb8; jpeg compressed bgr8", "png", ""])
def test_detects_the_file_format_from_the_data(name):
    assert (
        np.abs(decode_payload(compress_image(".jpg", PATCHES, name))[8::16, 8::16].astype(int) - NOISE[:4, :5]).max()
        < 6
    )
    assert decode_payload(compress_image(".jpg", PATCHES[..., 0], name))[:, :].shape == PATCHES.shape[:2]
    np.testing.assert_array_equal(
        decode_payload(compress_image(".png", THERMAL_COUNTS, name), "thermal")[:, :], THERMAL_COUNTS
    )


@pytest.mark.parametrize("camera", ["rgb", "thermal"])
@pytest.mark.parametrize(
    ("extension", "image"),
    [
        *((extension, image) for extension in (".png", ".tiff", ".bmp", ".pnm") for image in (NOISE, NOISE[..., 0])),
        *((extension, THERMAL_COUNTS) for extension in (".png", ".tiff", ".pnm")),
        (".png", np.dstack([NOISE, NOISE[..., 0]])),
        (".png", np.dstack([THERMAL_COUNTS] * 3)),
    ],
)
def test_a_lossless_file_reads_as_its_array(camera, extension, image):
    decoded, expected = decode_payload(compress_image(extension, image), camera), decode_payload(image, camera)
    assert (decoded.shape, decoded.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(decoded[:, :], expected[:, :])


def test_a_compressed_mosaic_is_demosaiced():
    payload = encode_bgr("bayer_grbg8", PATCHES)
    mosaic = np.frombuffer(payload.data, np.uint8).reshape(PATCHES.shape[:2])
    decoded = decode_payload(compress_image(".png", mosaic, "bayer_grbg8; png compressed "))
    np.testing.assert_array_equal(decoded[:, :], decode_payload(payload)[:, :])


def test_a_jpeg_in_a_padded_buffer_is_not_truncated():
    payload = compress_image(".jpg", PATCHES)
    np.testing.assert_array_equal(
        decode_payload(replace(payload, data=payload.data + bytes(999)))[:, :], decode_payload(payload)[:, :]
    )


def create_png_with_size(width, height):
    data = compress_image(".png", NOISE).data
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return CompressedPayload("png", data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def create_png_with_oversized_chunk(kind):
    data = compress_image(".png", NOISE).data
    return CompressedPayload(
        "png", data[: data.index(kind) - 4] + struct.pack(">I", 2**31 - 1) + data[data.index(kind) :]
    )


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (RawPayload("rgb8", 62, 46, 186, bytes(8000)), "buffer has 8000 bytes"),
        (RawPayload("rgb8", 62, 46, 62, bytes(9000)), "step is 62"),
        (RawPayload("rgb8", 0, 0, 0, b""), "empty"),
        (RawPayload("h264", 62, 46, 62, bytes(9000)), "'h264', which is a video stream"),
        (RawPayload("rgb7", 62, 46, 62, bytes(9000)), "'rgb7' is not supported"),
        (CompressedPayload("bgr8; hevc_nvenc", bytes(99)), "image_transport's republish"),
        (RawPayload("yuyv", 61, 46, 122, bytes(9000)), "odd size"),
        (RawPayload("mono8", 10_000, 10_000, 10_000, b""), "limit of 40000000 pixels"),
        (create_raw("32FC1", THERMAL_COUNTS.astype("f4")), "swapped"),
        (CompressedPayload("h264", b"\0\0\0\1" + bytes(99)), "marked 'h264'"),
        (CompressedPayload("jpeg", b""), "0 bytes"),
        (CompressedPayload("jpeg", compress_image(".jpg", NOISE).data[:-500]), "truncated"),
        (CompressedPayload("png", compress_image(".png", NOISE).data[:-500]), "truncated"),
        *((create_png_with_oversized_chunk(kind), "truncated") for kind in (b"IDAT", b"IEND")),
        *((create_png_with_size(side, side), "limit of 40000000 pixels") for side in (7000, 12_000, 60_000)),
        (np.zeros((4, 4, 2), np.uint8), "not an image"),
    ],
)
def test_rejects_an_invalid_payload_with_the_cause(payload, cause):
    with pytest.raises(InputError, match=cause):
        decode_payload(payload)


def test_a_corrupt_body_raises_when_unpacked_and_reads_as_black():
    decoded = decode_payload(create_png_with_size(300, 300))
    with pytest.raises(InputError, match="PNG data is corrupt"):
        decoded.decompress_pixels()
    assert decoded[:10, :20].shape == (10, 20, 3)
    assert not decoded[:, :].any()


def create_corrupt_payload(random):
    if random.random() < 0.4:
        width, height, step, length = (int(random.integers(limit)) for limit in (12, 12, 100, 1200))
        return RawPayload(
            random.choice(list(ENCODINGS)), width, height, step, random.bytes(length), random.random() < 0.5
        )
    extension = random.choice([".jpg", ".png", ".tiff", ".bmp", ".pnm", ".webp"])
    data = bytearray(compress_image(extension, NOISE[:9, :9] if random.random() < 0.5 else NOISE[:9, :9, 0]).data)
    for index in random.integers(len(data), size=random.integers(4)):
        data[index] = random.integers(256)
    return CompressedPayload("", bytes(data[: random.integers(len(data) * 4)]))


def test_random_input_is_rejected_or_has_its_declared_shape_and_type():
    random, decoded_count = np.random.default_rng(4), 0
    for _ in range(1500):
        try:
            decoded = decode_payload(create_corrupt_payload(random), random.choice(["rgb", "thermal"]))
        except InputError:
            continue
        full_image = decoded[:, :]
        assert (full_image.shape, full_image.dtype) == (decoded.shape, decoded.dtype)
        decoded_count += not isinstance(decoded, LazyCompressedImage) or full_image.any()
    assert decoded_count > 200


@pytest.mark.parametrize("name", ["JET", "RAINBOW", "TURBO", "INFERNO", "HOT", "BONE", "OCEAN", "PINK"])
@pytest.mark.parametrize("extension", [".png", ".jpg"])
def test_false_colour_becomes_one_monotonic_channel(name, extension):
    temperatures = cv2.resize(NOISE[:6, :8, 0], (320, 240), interpolation=cv2.INTER_CUBIC)
    levels = decode_payload(
        compress_image(extension, cv2.applyColorMap(temperatures, getattr(cv2, f"COLORMAP_{name}"))), "thermal"
    )[:, :]
    assert spearmanr(levels.ravel()[::7], temperatures.ravel()[::7])[0] > 0.995


def test_a_stream_keeps_its_palette_through_an_image_with_few_colours():
    state, ramp = DecoderState(), np.arange(256, dtype=np.uint8)[None].repeat(32, 0)
    for temperatures in (ramp, ramp // 8 + 200, ramp // 8):
        levels = decode_payload(cv2.applyColorMap(temperatures, cv2.COLORMAP_JET), "thermal", state)[:, :]
        assert np.abs(levels.astype(int) - temperatures).max() <= 1


def test_grey_in_three_channels_is_unchanged():
    np.testing.assert_array_equal(decode_payload(NOISE[..., [0, 0, 0]], "thermal")[:, :], NOISE[..., 0])


def test_reads_real_16_bit_frames(data):
    files = sorted((data / "formats/thermal16").glob("*.tiff"))
    assert files
    for file in files:
        decoded = decode_payload(CompressedPayload("", file.read_bytes()), "thermal")
        np.testing.assert_array_equal(decoded[:, :], cv2.imread(str(file), cv2.IMREAD_UNCHANGED))
