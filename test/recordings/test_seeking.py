"""A run that seeks reads few images before its start, and gives the same results as a run that reads them all."""

from fractions import Fraction

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel
from rgbt_tracker_ros.cameras.decoding.palettes import DecoderState
from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.evaluation import decoded_images
from rgbt_tracker_ros.output.messages import MessageFactory
from rgbt_tracker_ros.recordings import RecordedMessage, open_recording
from rgbt_tracker_ros.recordings.bags.bag_file import get_ros2_typestore
from rgbt_tracker_ros.recordings.recording import decode_to_array
from rgbt_tracker_ros.recordings.runner import RunOptions, run_pipeline

av = pytest.importorskip("av")
pytest.importorskip("rosbags.rosbag2")

TYPES = get_ros2_typestore()
MESSAGES = MessageFactory(TYPES.types.__getitem__)
FIRST_NS = 1_700_000_000 * 10**9
PERIOD_NS = 10**9 // 5
TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 60, 3), np.uint8), (480, 64))


def crop_texture(frame):
    return np.ascontiguousarray(TEXTURE[:, 3 * frame :][:, :96])


def summarize_run(recording, options, messages=None):
    return [
        (
            *(
                result.frame_index,
                result.image_stamp_ns,
                result.result.camera_model,
                result.result.frame.thermal_to_rgb is None,
            ),
            [decode_to_array(image, DecoderState()).tobytes() for image in result.result.pair.images],
        )
        for result in run_pipeline(recording, load_settings("dcf"), options, messages)
    ]


def count_images_read(recording, options):
    return sum(
        isinstance(entry, RecordedMessage) and isinstance(entry.item, CameraImage)
        for entry in options.read_messages(recording)
    )


def generate_rig_entries(get_stamp=lambda frame: FIRST_NS + frame * PERIOD_NS):
    """Calibration is published once. Log times are an hour ahead of the stamps, and frame 7 is corrupt."""
    for frame in range(60):
        time_ns = FIRST_NS + 3600 * 10**9 + frame * PERIOD_NS
        if frame == 0:
            yield time_ns, "/tf_static", MESSAGES.create_tf([Transform("rgb", "thermal", (0.1, 0, 0), (0, 0, 0, 1))])
        for camera, focal in (("rgb", 50), ("thermal", 70)):
            if frame == 0:
                info = CameraInfo(camera, CameraModel((96, 64), (focal, focal), (24, 16)), camera)
                yield time_ns, f"/{camera}/camera_info", MESSAGES.create_camera_info(info)
            image = MESSAGES.create_image(CameraImage(camera, get_stamp(frame), crop_texture(frame), camera))
            yield time_ns, f"/{camera}/image_raw", b"\0\1\0\0" if frame == 7 else image


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_bag_seek_keeps_calibration_and_frame_indices(write_messages, storage):
    recording = open_recording(write_messages(generate_rig_entries(), storage=storage))
    for options in (RunOptions(None, 0, FIRST_NS + 55 * PERIOD_NS), RunOptions(None, 0, min_frame_index=55)):
        results = summarize_run(recording, options)
        assert results == summarize_run(recording, options, recording.read_range())
        assert count_images_read(recording, options) < 40
        frame, stamp_ns, camera_model, is_unmapped, *_ = results[0]
        assert (frame, stamp_ns, camera_model.focal, is_unmapped) == (55, FIRST_NS + 55 * PERIOD_NS, (50, 50), False)
    assert recording.get_frame_stamps().tolist() == [FIRST_NS + frame * PERIOD_NS for frame in range(60)]
    with pytest.raises(InputError, match="the last rgb image is frame 59"):
        summarize_run(recording, RunOptions(None, 0, FIRST_NS + 99 * PERIOD_NS))


def test_ros_1_bag_seek_reads_few_images(tmp_path):
    from rosbags import rosbag1, typesys

    types = typesys.get_typestore(typesys.Stores.ROS1_NOETIC)
    message_types = types.types
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        connection = writer.add_connection("/rgb/image_raw", "sensor_msgs/msg/Image", typestore=types)
        for frame in range(30):
            header = message_types["std_msgs/msg/Header"](
                frame, message_types["builtin_interfaces/msg/Time"](100 + frame, 0), ""
            )
            image = message_types[connection.msgtype](header, 64, 96, "bgr8", 0, 288, crop_texture(frame).ravel())
            writer.write(connection, (100 + frame) * 10**9, types.serialize_ros1(image, connection.msgtype))
    recording = open_recording(tmp_path / "a.bag")
    options = RunOptions(None, 0, 127 * 10**9)
    assert [result[0] for result in summarize_run(recording, options)] == [27, 28, 29]
    assert count_images_read(recording, options) < 8


def test_stamps_that_drift_from_log_times_are_found_without_seeking(write_messages):
    recording = open_recording(write_messages(generate_rig_entries(lambda frame: FIRST_NS + 2 * frame * PERIOD_NS)))
    options = RunOptions(None, 0, FIRST_NS + 50 * PERIOD_NS, latest_ns=FIRST_NS + 52 * PERIOD_NS)
    assert [result[0] for result in summarize_run(recording, options)] == [25, 26]


@pytest.mark.slow
def test_directory_seek_reads_few_images(sequence):
    recording = open_recording(sequence, rate=5)
    for options in (RunOptions(None, 0, 10**9 + 17 * PERIOD_NS), RunOptions(None, 0, min_frame_index=17)):
        results = summarize_run(recording, options)
        assert results == summarize_run(recording, options, recording)
        assert results[0][0] == 17
        assert count_images_read(recording, options) < 10


def generate_video_entries(kind, codec="libx264", count=60, name="h264;yuv420p;bgr8;bgr8", **options):
    """Yield the bag entries of a video topic, in which every 20th frame is a key frame."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 96, 64, "yuv420p", Fraction(1, 5)
    encoder.options = {"g": "20", "bf": "0", "crf": "10", "sc_threshold": "0"} | options
    frames = [av.VideoFrame.from_ndarray(crop_texture(index), "bgr24") for index in range(count)]
    for index, frame in enumerate(frames):
        frame.pts = index
    for packet_index, packet in enumerate(packet for frame in (*frames, None) for packet in encoder.encode(frame)):
        header = MESSAGES.create_header(FIRST_NS + packet.pts * PERIOD_NS, "front")
        data = np.frombuffer(bytes(packet), np.uint8)
        type_name, fields = {
            "ffmpeg": (
                "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
                (header, 96, 64, name, packet_index, 0, False, data),
            ),
            "foxglove": ("foxglove_msgs/msg/CompressedVideo", (header.stamp, "front", data, name)),
            "compressed": ("sensor_msgs/msg/CompressedImage", (header, name, data)),
        }[kind]
        yield FIRST_NS + packet_index * PERIOD_NS, f"/front/image_raw/{kind}", TYPES.types[type_name](*fields)


@pytest.mark.parametrize(
    ("kind", "codec", "name", "options"),
    [
        ("ffmpeg", "libx264", "h264;yuv420p;bgr8;bgr8", {}),
        ("ffmpeg", "libx264", "libx264", {"bf": "2", "b_strategy": "0"}),
        ("foxglove", "libx264", "h264", {}),
        ("foxglove", "libx265", "h265", {"x265-params": "log-level=none:bframes=0"}),
        ("foxglove", "libvpx-vp9", "vp9", {"deadline": "realtime"}),
        ("foxglove", "libsvtav1", "av1", {"preset": "12", "svtav1-params": "pred-struct=1:lp=1"}),
        ("compressed", "libx264", "h264", {}),
    ],
)
def test_video_topic_yields_each_image_with_its_stamp(write_messages, kind, codec, name, options, caplog):
    if codec not in av.codecs_available:
        pytest.skip(f"PyAV was built without {codec}")
    recording = open_recording(write_messages(generate_video_entries(kind, codec, 12, name, **options)))
    images = [item for _, item in recording]
    stamps = [FIRST_NS + frame * PERIOD_NS for frame in range(12)]
    assert [entry.stamp_ns for entry in images] == stamps == recording.get_frame_stamps().tolist()
    for frame, image in enumerate(images):
        errors = [cv2.norm(image.payload, crop_texture(other), cv2.NORM_L1) for other in range(12)]
        assert np.argmin(errors) == frame
        assert errors[frame] < 15 * image.payload.size
    assert (images[0].camera, images[0].frame_id, caplog.text) == ("rgb", "front", "")


def test_video_topic_that_starts_between_key_frames_keeps_its_frame_indices(write_messages, caplog):
    recording = open_recording(
        write_messages(list(generate_video_entries("ffmpeg", count=120))[15:]), "/front/image_raw"
    )
    options = RunOptions(None, 0, FIRST_NS + 117 * PERIOD_NS)
    results = summarize_run(recording, options)
    assert [result[0] for result in results] == [102, 103, 104]
    assert count_images_read(recording, options) == 20
    assert not caplog.text
    assert results == summarize_run(recording, options, recording.read_range())
    assert summarize_run(recording, RunOptions(None, 0, latest_ns=0))[0][:2] == (5, FIRST_NS + 20 * PERIOD_NS)
    assert "before its first key frame" in caplog.text


def test_unknown_codec_is_named_in_the_error(write_messages):
    with pytest.raises(InputError, match="marked 'prores', which cannot be decoded"):
        list(open_recording(write_messages(generate_video_entries("foxglove", count=2, name="prores"))))


def test_single_images_are_preferred_to_video(write_messages):
    video = list(generate_video_entries("ffmpeg", count=2))
    still = (FIRST_NS, "/camera/image_raw", MESSAGES.create_image(CameraImage("rgb", FIRST_NS, crop_texture(0))))
    assert open_recording(write_messages([still, *video])).camera_topics == {"rgb": "/camera/image_raw"}


def test_decoded_images_above_the_memory_limit_are_reloaded_from_disk(monkeypatch):
    monkeypatch.setattr(decoded_images, "MAX_BYTES_IN_MEMORY", 2 * crop_texture(0).nbytes)
    originals = [*map(crop_texture, range(4)), crop_texture(4)[:9, :, 0].astype(np.uint16)]
    images = decoded_images.DecodedImages(iter(originals))
    for index in (4, 0, 3, 2, 1):
        assert np.array_equal(images[index], originals[index])
        assert images[index].dtype == originals[index].dtype
        assert (images[index] is originals[index]) == (index < 2)
