"""Encodings, thermal scaling and corrupt images, through `Pipeline`."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from encoders import BAYER, YUV, create_raw, encode_bgr
from rigs import (
    IDENTITY,
    SEQUENCE,
    compute_mean_weight,
    feed_pipeline,
    get_estimate,
    list_times,
    merge_streams,
    select_results,
    to_stamp_ns,
)

from rgbt_tracker_ros.cameras.image import CameraImage, CompressedPayload, RawPayload
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.output.drawing import draw_annotated_image

SHORT_TIMES = list_times(15, 1.6, 1)
LONG_TIMES = list_times(15, 3, 1)
THERMAL = {"reference_camera": "thermal"}


def track_thermal(encode, times=LONG_TIMES):
    return SEQUENCE.track(SEQUENCE.create_stream("thermal", times, encode), changes=THERMAL, start=times[0])


def get_boxes(results):
    return np.array([tuple(get_estimate(result).box) for result in results])


def compress_image(name, extension, image):
    return CompressedPayload(name, cv2.imencode(extension, image)[1].tobytes())


def assert_tracked_with_correct_colors(encode, tolerance):
    results = SEQUENCE.track(SEQUENCE.create_stream("rgb", SHORT_TIMES, encode), start=1)
    SEQUENCE.assert_tracked(results)
    assert np.abs(results[0].frame.rgb[:, :].astype(int) - SEQUENCE.render_image("rgb", 1.0)).mean() <= tolerance


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "bgra8", "8UC3", "8UC4", *YUV, *BAYER])
@pytest.mark.parametrize("padding", [0, 13])
def test_tracks_in_every_colour_encoding_with_or_without_padding(encoding, padding):
    tolerance = 7 if encoding in YUV + BAYER else 0
    assert_tracked_with_correct_colors(lambda image, _: encode_bgr(encoding, image, padding=padding), tolerance)


@pytest.mark.parametrize("encoding", ["mono8", "8UC1"])
def test_tracks_with_a_grey_camera(encoding):
    stream = SEQUENCE.create_stream(
        "rgb", SHORT_TIMES, lambda image, _: create_raw(encoding, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    )
    SEQUENCE.assert_tracked(SEQUENCE.track(stream, start=1))


@pytest.mark.parametrize("name", ["jpeg", "jpg", "rgb8; jpeg compressed bgr8"])
def test_tracks_in_compressed_colour(name):
    assert_tracked_with_correct_colors(lambda image, _: compress_image(name, ".jpg", image), 5)


def test_tracks_in_a_grey_payload_that_claims_colour():
    SEQUENCE.assert_tracked(
        track_thermal(lambda image, _: compress_image("bgr8; jpeg compressed bgr8", ".jpg", image), SHORT_TIMES)
    )


def to_raw_counts(image):
    return image.astype(np.uint16) * 10 + 7000


def add_invalid_pixels(image, _):
    values = to_raw_counts(image).astype(np.float32)
    values[:20], values[-1, ::2], values[-1, 1::2] = np.nan, np.inf, -np.inf
    return create_raw("32FC1", values)


@pytest.mark.slow
@pytest.mark.parametrize(
    "encode",
    [
        lambda image, _: create_raw("16UC1", to_raw_counts(image)),
        lambda image, _: create_raw("16SC1", to_raw_counts(image).astype(np.int16)),
        lambda image, _: create_raw("mono16", to_raw_counts(image), big_endian=True),
        lambda image, _: compress_image("16UC1; png compressed ", ".png", to_raw_counts(image)),
        add_invalid_pixels,
    ],
    ids=["16UC1", "16SC1", "big-endian", "png", "32FC1"],
)
def test_every_thermal_encoding_gives_the_same_track(encode):
    results = track_thermal(encode)
    SEQUENCE.assert_tracked(results)
    expected = get_boxes(track_thermal(lambda image, _: create_raw("mono16", to_raw_counts(image))))
    np.testing.assert_allclose(get_boxes(results), expected, atol=1.5 if encode is add_invalid_pixels else 0.01)


def reduce_contrast(image, _):
    """Return a background near 1200 and a target near 1340."""
    return (image * 1.2 + 1100).astype(np.uint16)


def add_fire(image, time):
    values = to_raw_counts(image)
    if time > 1.5:
        values[40:130, 185 : 185 + round(50 * time)] = np.random.default_rng(round(time * 99)).integers(40000, 65000)
    return values


def add_dead_pixels(image, _, dead=(0, 65535)):
    values, random_values = (
        to_raw_counts(image).astype(np.array(dead).dtype),
        np.random.default_rng(0).random(image.shape),
    )
    values[random_values < 0.003], values[random_values > 0.997] = dead
    return values.astype(np.float32 if np.isnan(dead[0]) else np.uint16)


@pytest.mark.parametrize(
    "encode",
    [
        reduce_contrast,
        lambda image, _: image.astype(np.uint16) * 8 + 28800,
        add_fire,
        add_dead_pixels,
        lambda image, time: add_dead_pixels(image, time, (np.nan, np.nan)),
    ],
    ids=["faint", "centikelvin", "fire", "dead pixels", "NaN pixels"],
)
def test_the_target_keeps_its_contrast_in_raw_thermal_values(encode):
    results = track_thermal(encode)
    SEQUENCE.assert_tracked(results)
    image = draw_annotated_image(results[-1].frame, [], "thermal", cameras=("thermal",))[..., 0]
    x, y, width, height = map(round, SEQUENCE.get_box(LONG_TIMES[-1]))
    torso = image[y + height // 4 : y + height // 2, x + width // 3 : x + 2 * width // 3]
    assert np.median(torso) > np.median(image[y : y + height, x - width : x]) + 30


def apply_random_gain(image, time):
    low, high = np.random.default_rng(round(time * 99)).uniform((0, 190), (60, 400))
    return np.clip((image - low) * 255 / (high - low), 0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "encode", [apply_random_gain, lambda image, time: image if time < 2 else 255 - image], ids=["AGC", "black-hot"]
)
def test_tracking_survives_changes_of_gain_and_polarity(encode):
    results = track_thermal(encode)
    SEQUENCE.assert_tracked(results)
    SEQUENCE.assert_tracked(select_results(results, 2, 3))


def apply_ironbow(image):
    knots = np.array([(0, 0, 0), (140, 0, 32), (119, 0, 204), (0, 130, 245), (0, 215, 255), (255, 255, 255)])
    return np.dstack([np.interp(image, np.linspace(0, 255, 6), channel) for channel in knots.T]).astype(np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("palette", [apply_ironbow, lambda image: cv2.applyColorMap(image, cv2.COLORMAP_JET)])
@pytest.mark.parametrize("encoding", ["rgb8", "bgra8", "uyvy"])
def test_tracks_in_false_colour(palette, encoding):
    results = track_thermal(lambda image, _: encode_bgr(encoding, palette(image)))
    SEQUENCE.assert_tracked(results)
    assert (
        np.corrcoef(results[0].frame.thermal[:, :].ravel(), SEQUENCE.render_image("thermal", 1.0).ravel())[0, 1] > 0.97
    )


def create_corrupt_png():
    data = compress_image("", ".png", SEQUENCE.render_image("rgb", 0.0)).data
    return CompressedPayload("png", data[:200] + bytes(200) + data[400:])


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (lambda: RawPayload("rgb8", 320, 240, 960, bytes(1000)), "buffer has 1000 bytes"),
        (lambda: RawPayload("rgb8", 320, 240, 320, bytes(230_400)), "step is 320"),
        (lambda: RawPayload("rgb8", 0, 0, 0, b""), "empty"),
        (
            lambda: CompressedPayload(
                "jpeg", compress_image("", ".jpg", SEQUENCE.render_image("rgb", 0.0)).data[:3000]
            ),
            "JPEG is truncated",
        ),
        (lambda: CompressedPayload("h264", bytes(500)), "h264"),
        (create_corrupt_png, "PNG data is corrupt"),
    ],
)
def test_a_corrupt_image_drops_one_frame_and_logs_one_line(payload, cause, caplog):
    pipeline = SEQUENCE.create_pipeline(start=1)
    stream = SEQUENCE.create_stream(
        "rgb", LONG_TIMES, lambda image, time: payload() if LONG_TIMES.index(time) % 4 == 2 else image
    )
    results = list(pipeline.run(stream))
    assert [result.stamp_ns for result in results] == [
        to_stamp_ns(time) for index, time in enumerate(LONG_TIMES) if index % 4 != 2
    ]
    SEQUENCE.assert_tracked(results)
    (line,) = caplog.messages
    assert "/rgb/image_raw" in line
    assert cause in line
    assert pipeline.get_health(to_stamp_ns(3)).cameras["rgb"].rejected == 7


def test_the_initial_box_waits_for_an_image_that_can_be_read():
    stream = SEQUENCE.create_stream(
        "rgb", list_times(15, 1), lambda image, time: image if time else create_corrupt_png()
    )
    SEQUENCE.assert_tracked(SEQUENCE.track(stream))


def test_without_a_target_only_the_alignment_check_decodes_images(monkeypatch):
    rgb = SEQUENCE.create_stream("rgb", LONG_TIMES, lambda image, _: compress_image("jpeg", ".jpg", image))
    thermal = SEQUENCE.create_stream("thermal", LONG_TIMES, lambda image, _: encode_bgr("yuyv", apply_ironbow(image)))
    decoded = []
    imdecode = cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: decoded.append(1) or imdecode(*arguments))
    assert len(SEQUENCE.track(rgb, thermal, changes={"initial_box": []})) == len(LONG_TIMES)
    assert len(decoded) == 5, "pairs 1, 2, 3, 10 and 20"
    for name in ("imdecode", "cvtColor"):
        monkeypatch.setattr(cv2, name, lambda *_: pytest.fail("an image was decoded"))
    assert len(SEQUENCE.track(rgb, thermal, changes=IDENTITY | {"initial_box": []})) == len(LONG_TIMES)


def test_the_history_of_large_images_is_bounded_by_bytes():
    pipeline, image = SEQUENCE.create_pipeline({"initial_box": []}), np.zeros((4100, 6000, 3), np.uint8)
    image[:, 0, 0] = np.arange(4100)
    images = [
        CameraImage("rgb", to_stamp_ns(time), image[index : index + 4000])
        for index, time in enumerate(list_times(30, 1))
    ]
    feed_pipeline(pipeline, [(image.stamp_ns, image) for image in images])
    with pytest.raises(InputError, match="before the oldest image"):
        pipeline.start(SEQUENCE.get_box(0), to_stamp_ns(0.6))


def create_noise(image, time):
    return np.random.default_rng(round(time * 99)).integers(0, 60, image.shape, np.uint8)


@pytest.mark.parametrize("darken", [lambda image, _: image * 0, create_noise], ids=["black", "noise"])
def test_at_night_a_box_in_the_thermal_image_is_tracked(darken):
    streams = (
        SEQUENCE.create_stream("rgb", list_times(30, 3), darken),
        SEQUENCE.create_stream("thermal", list_times(9, 3)),
    )
    results = SEQUENCE.track(*streams, changes=THERMAL)
    SEQUENCE.assert_tracked(results, "thermal")
    assert results[-1].frame_id == "thermal_optical"
    assert compute_mean_weight(results[30:], "thermal") > 0.7


def test_a_refused_initial_box_raises_offline_and_is_logged_live(caplog):
    outside, arrivals = {"initial_box": [900, 0, 9, 9]}, merge_streams(SEQUENCE.create_stream("rgb", SHORT_TIMES))
    with pytest.raises(InputError, match="outside the 320x240 image"):
        SEQUENCE.track(arrivals, changes=outside)
    assert len(feed_pipeline(SEQUENCE.create_pipeline(outside, live=True), arrivals, to_stamp_ns(2))) == len(
        SHORT_TIMES
    )
    assert "initial_box was refused" in caplog.text


def test_a_frame_id_can_be_supplied():
    stream = [(arrival, replace(image, frame_id="")) for arrival, image in SEQUENCE.create_stream("rgb", [0.0])]
    assert SEQUENCE.track(stream, changes={"rgb.frame_id": "eye"})[0].frame_id == "eye"
