import re
import shutil
import tracemalloc
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel
from rgbt_tracker_ros.cameras.decoding.palettes import DecoderState
from rgbt_tracker_ros.cameras.image import CameraImage, CompressedPayload
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.geometry import Box
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.output.messages import MessageFactory
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.recordings.bags.bag_file import COMPRESSED_IMAGE, IMAGE, BagFile, get_ros2_typestore
from rgbt_tracker_ros.recordings.bags.writer import write_bag
from rgbt_tracker_ros.recordings.recording import decode_to_array
from rgbt_tracker_ros.recordings.synthetic import SyntheticRecording, scenes

rosbag2 = pytest.importorskip("rosbags.rosbag2")

MESSAGES = MessageFactory(get_ros2_typestore().types.__getitem__)
COLOR = np.zeros((8, 8, 3), np.uint8)
GRAY = np.zeros((8, 8), np.uint8)
RAW = np.zeros((8, 8), np.uint16)


@pytest.fixture
def write_topics(write_messages):
    """A function that writes a bag with a message per frame on each topic, whose value is a payload or a box."""

    def write_topics(name, topics, frames=range(3), storage="MCAP", compression="NONE"):
        entries = (
            (stamp_ns, topic, create_message(stamp_ns, content))
            for stamp_ns in (10**9 + frame * 10**8 for frame in frames)
            for topic, content in topics.items()
        )
        return write_messages(entries, name, storage, compression)

    return write_topics


def create_message(stamp_ns, content):
    """`content` is a box, an image payload, or a function of the stamp that returns the message."""
    if callable(content):
        return content(stamp_ns)
    if isinstance(content, Box):
        return MESSAGES.create_detection(MESSAGES.create_header(stamp_ns, ""), 1, content)
    return MESSAGES.create_image(CameraImage("rgb", stamp_ns, content))


@pytest.fixture(scope="module")
def rig_recording():
    return SyntheticRecording(replace(scenes.rig(), duration=0.2))


@pytest.mark.parametrize(("storage", "compressed"), [("mcap", False), ("sqlite3", True)])
@pytest.mark.slow
def test_converted_recording_keeps_pixels_stamps_calibration_tf_and_labels(
    rig_recording, tmp_path, storage, compressed
):
    def read_contents(recording):
        images = [item for _, item in recording if isinstance(item, CameraImage)]
        return (
            [
                (image.camera, image.stamp_ns, image.frame_id, decode_to_array(image, DecoderState()).tobytes())
                for image in images
            ],
            # A message has a P, whether or not its source had one.
            [replace(item, rectified=None) for _, item in recording if isinstance(item, CameraInfo)],
            {item for _, item in recording if isinstance(item, Transform)},
            recording.ground_truth.get_first_label(),
        )

    write_bag(rig_recording, tmp_path / "bag", storage=storage, compressed=compressed)
    assert read_contents(open_recording(tmp_path / "bag")) == read_contents(rig_recording)


@pytest.mark.parametrize(("name", "focal"), [("image_rect_color", 80), ("image_raw", 100)])
def test_converted_bag_keeps_its_scans_and_the_camera_model_of_a_rectified_topic(write_messages, tmp_path, name, focal):
    types = get_ros2_typestore()
    camera_model = CameraModel((8, 8), (100, 100), (4, 4), "plumb_bob", (0.1, 0, 0, 0, 0))
    info = MESSAGES.create_camera_info(CameraInfo("rgb", camera_model))
    info.p = np.array([80.0, 0, 4, 0, 0, 80, 4, 0, 0, 0, 1, 0])
    ranges = np.array([1, np.inf, 3], np.float32)
    scan = types.types["sensor_msgs/msg/LaserScan"](
        MESSAGES.create_header(5, "laser"), -1, 0, 0.5, 0, 0, 0.25, 9, ranges, ranges
    )
    image = MESSAGES.create_image(CameraImage("rgb", 5, COLOR))
    write_messages([(5, "/rgb/camera_info", info), (5, "/front/scan", scan), (5, f"/rgb/{name}", image)], "a")
    write_bag(open_recording(tmp_path / "a", scan=None), tmp_path / "b")
    actual = {type(item).__name__: item for _, item in open_recording(tmp_path / "b", scan=None)}
    assert (actual["CameraInfo"].camera_model.focal[0], actual["CameraInfo"].rectified.focal[0]) == (focal, 80)
    assert any(actual["CameraInfo"].camera_model.coefficients) == (name == "image_raw")
    converted_scan = actual["LaserScan"]
    assert (
        converted_scan.frame_id,
        converted_scan.angle_min,
        converted_scan.angle_increment,
        converted_scan.range_max,
    ) == ("laser", -1, 0.5, 9)
    assert converted_scan.ranges.tolist() == ranges.tolist()


def test_compressed_sqlite_bag_may_have_uri_characters_in_its_name(write_topics, tmp_path, caplog):
    write_topics("a", {"/rgb/image_raw": COLOR}, storage="SQLITE3", compression="FILE")
    (tmp_path / "a/a.db3.zstd").rename(tmp_path / "a/run #3.db3.zstd")
    metadata = tmp_path / "a/metadata.yaml"
    metadata.write_text(metadata.read_text().replace("a.db3.zstd", "'run #3.db3.zstd'"))
    assert len(list(open_recording(tmp_path / "a"))) == 3
    assert not caplog.text


def test_static_transforms_are_offered_to_late_subscribers(rig_recording, tmp_path):
    write_bag(rig_recording, tmp_path / "bag")
    with rosbag2.Reader(tmp_path / "bag") as reader:
        (static,) = reader.topics["/tf_static"].connections
        assert static.ext.offered_qos_profiles[0].durability.name == "TRANSIENT_LOCAL"


def test_upstream_mcap_reader_decodes_a_converted_bag_from_its_schemas(rig_recording, tmp_path):
    reader = pytest.importorskip("mcap.reader")
    decoder = pytest.importorskip("mcap_ros2.decoder")
    counts = write_bag(rig_recording, tmp_path / "bag")
    with next((tmp_path / "bag").glob("*.mcap")).open("rb") as file:
        decoded = list(reader.make_reader(file, decoder_factories=[decoder.DecoderFactory()]).iter_decoded_messages())
    last_messages = {channel.topic: (schema.name, message) for schema, channel, _, message in decoded}
    assert len(decoded) == sum(counts.values())
    assert (last_messages["/thermal/image_raw"][0], last_messages["/thermal/image_raw"][1].encoding) == (
        IMAGE,
        "mono16",
    )
    assert last_messages["/rgb/ground_truth"][1].bbox.size_y == rig_recording.ground_truth.boxes[-1, 3]


def test_rclpy_deserializes_a_converted_bag(rig_recording, tmp_path):
    serialization = pytest.importorskip("rclpy.serialization")
    write_bag(rig_recording, tmp_path / "bag")
    with rosbag2.Reader(tmp_path / "bag") as reader:
        last_messages = {
            connection.topic: serialization.deserialize_message(
                bytes(data), resolve_name(connection.msgtype.replace("/", "."))
            )
            for connection, _, data in reader.messages()
        }
    assert last_messages["/rgb/ground_truth"].bbox.size_y == rig_recording.ground_truth.boxes[-1, 3]
    assert last_messages["/thermal/camera_info"].width == last_messages["/thermal/image_raw"].width == 320
    assert len(last_messages["/tf_static"].transforms) == 2


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("compression", ["NONE", "MESSAGE", "FILE"])
def test_bag_opens_as_a_directory_or_as_its_storage_file(write_topics, storage, compression):
    bag = write_topics("run.bag", {"/rgb/image": COLOR}, storage=storage, compression=compression)
    for path in (bag, next(bag.glob("run*"))):
        assert [item.payload.encoding for _, item in open_recording(path)] == ["bgr8"] * 3


def test_split_bag_is_read_in_order(write_topics):
    bag = write_topics("run_0", {"/rgb/image": COLOR})
    shutil.copy(next(write_topics("run_1", {"/rgb/image": COLOR}, range(3, 5)).glob("*.mcap")), bag)
    yaml = pytest.importorskip("yaml")
    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["relative_file_paths"].append("run_1.mcap")
    (bag / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert [time // 10**8 for time, _ in open_recording(bag)] == [10, 11, 12, 13, 14]


@pytest.mark.parametrize(
    ("topics", "expected"),
    [
        ({"/cam/color/image_raw": COLOR, "/cam/depth/image_raw": RAW, "/flir_boson/image_raw": GRAY}, [0, 2]),
        ({"/a/image": RAW, "/b/image": COLOR, "/rgbt_tracker/annotated": COLOR}, [1, 0]),
        ({"/rgb/image/compressed": CompressedPayload("jpeg", b"x"), "/rgb/image": COLOR, "/ir/image": COLOR}, [1, 2]),
        ({"/camera/image_raw": GRAY}, [0, None]),
        ({"/camera/image_raw": RAW}, [None, 0]),
    ],
)
def test_camera_topics_are_detected_by_name_or_encoding(write_topics, topics, expected):
    actual = open_recording(write_topics("bag", topics)).camera_topics
    assert [actual.get("rgb"), actual.get("thermal")] == [
        None if index is None else list(topics)[index] for index in expected
    ]


def test_ambiguous_topics_are_listed_and_can_be_selected(write_topics):
    bag = write_topics("bag", {"/left/image": COLOR, "/right/image": COLOR, "/thermal/image": RAW})
    with pytest.raises(InputError, match=r"rgb camera.*/left/image, /right/image, /thermal/image"):
        open_recording(bag)
    with pytest.raises(InputError, match="no Image topic /lft/image; it has /left/image"):
        open_recording(bag, rgb="/lft/image")
    assert open_recording(bag, rgb="right/image").camera_topics == {"rgb": "/right/image", "thermal": "/thermal/image"}


def test_tracker_output_topics_are_not_detected_as_labels(write_topics):
    topics = {"/rgb/image": COLOR, "/rgbt_tracker/detection": Box(1, 1, 2, 2)}
    assert open_recording(write_topics("live", topics)).ground_truth is None
    bag = write_topics("labelled", topics | {"/labels": Box(1, 2, 3, 4), "/detector/best": Box(4, 4, 1, 1)})
    assert open_recording(bag).ground_truth.boxes.tolist() == [[1, 2, 3, 4]] * 3
    assert open_recording(bag, truth="/detector/best").ground_truth.get_first_label()[1] == Box(4, 4, 1, 1)


def test_labels_of_one_camera_are_not_used_for_the_other(rig_recording, tmp_path):
    write_bag(rig_recording, tmp_path / "bag")
    assert open_recording(tmp_path / "bag", reference="thermal").ground_truth is None


@pytest.mark.parametrize(("storage", "remedy"), [("MCAP", "mcap recover"), ("SQLITE3", r"sqlite3 .* \.recover")])
def test_truncated_bag_error_has_the_repair_command(write_topics, storage, remedy):
    bag = write_topics("run_0", {"/rgb/image": np.zeros((100, 100), np.uint8)}, range(20), storage)
    (bag / "metadata.yaml").unlink()
    (storage_file,) = bag.iterdir()
    storage_file.write_bytes(storage_file.read_bytes()[:100_000])
    with pytest.raises(InputError, match=remedy):
        open_recording(bag)
    with pytest.raises(InputError, match=remedy):
        list(open_recording(storage_file))


def test_truncated_ros_1_bag_error_has_the_repair_command(data, tmp_path):
    (tmp_path / "cut.bag").write_bytes((data / "formats/bags/raw.bag").read_bytes()[:500_000])
    with pytest.raises(InputError, match="rosbag reindex"):
        open_recording(tmp_path / "cut.bag")


def test_peak_memory_is_independent_of_bag_length(write_topics):
    peak_bytes = []
    for count in (20, 200):
        bag = write_topics(str(count), {"/rgb/image": np.zeros((480, 640), np.uint8)}, range(count))
        tracemalloc.start()
        assert sum(1 for _ in open_recording(bag)) == count
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] < 1.1 * peak_bytes[0]


def test_every_image_of_the_real_bags_is_read(data):
    bags = sorted((data / "formats/bags").iterdir())
    assert len(bags) >= 4
    for bag in bags:
        for topic, count in BagFile(bag).count_messages(IMAGE, COMPRESSED_IMAGE).items():
            images = [item for _, item in open_recording(bag, "none", topic) if isinstance(item, CameraImage)]
            assert len([decode_to_array(image, DecoderState()) for image in images]) == count > 0


def test_slightly_late_labels_are_matched_to_their_images(write_topics):
    recording = open_recording(
        write_topics(
            "bag", {"/rgb": COLOR, "/labels": lambda stamp_ns: create_message(stamp_ns + 4 * 10**6, Box(1, 2, 3, 4))}
        )
    )
    assert recording.ground_truth.stamps_ns.tolist() == recording.get_frame_stamps().tolist()


def test_detector_topic_used_as_labels_gives_a_warning_or_an_error(write_topics, caplog):
    def create_duplicate_detections(stamp_ns):
        return get_ros2_typestore().types["vision_msgs/msg/Detection2DArray"](
            MESSAGES.create_header(stamp_ns, ""), [create_message(stamp_ns, Box(1, 2, 3, 4))] * 2
        )

    assert open_recording(write_topics("one", {"/rgb": COLOR, "/yolo/boxes": Box(1, 2, 3, 4)})).ground_truth
    assert "using /yolo/boxes" in caplog.text
    with pytest.raises(InputError, match="several boxes at once"):
        open_recording(
            write_topics("two", {"/rgb": COLOR, "/labels": create_duplicate_detections})
        ).require_ground_truth()


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"storage_identifier: .*", 'storage_identifier: ""'),
        (r"run_0\.", "elsewhere."),
        (r"message_count: \d+", "message_count: 0"),
        (r"(?s).+", ""),
    ],
)
def test_storage_files_are_read_despite_invalid_metadata(write_topics, storage, pattern, replacement):
    bag = write_topics("run_0", {"/rgb/image": COLOR}, storage=storage)
    (storage_file,) = write_topics("run_1", {"/rgb/image": COLOR}, range(3, 5), storage).glob("run*")
    shutil.copy(storage_file, bag)
    (bag / "metadata.yaml").write_text(re.sub(pattern, replacement, (bag / "metadata.yaml").read_text()))
    assert [time // 10**8 for time, _ in open_recording(bag)] == [10, 11, 12, 13, 14]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mcap", b"", "is empty"),
        ("a.db3", b"<html>Not found</html>", "not a bag of that kind"),
        ("a.bag", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.mcap", b"\x89MCAP0\r\n\x01\x0c\0\0\0\0\0\0\0\x04\0\0\0ros1\0\0\0\0", "ROS 1 messages"),
        ("a.bag", b"#ROSBAG V1.2\n", "not supported"),
        ("metadata.yaml", b"rosbag2_bagfile_information: {}", "no .mcap or .db3 file"),
    ],
)
def test_unrepairable_bag_error_has_no_repair_command(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as exception_info:
        open_recording(tmp_path if name == "metadata.yaml" else tmp_path / name)
    assert "truncated" not in str(exception_info.value)


def test_storage_file_that_the_metadata_lists_but_is_missing_is_reported(write_topics, caplog):
    bag = write_topics("run_0", {"/rgb/image": COLOR})
    metadata = bag / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("- run_0.mcap", "- run_0.mcap\n  - run_1.mcap", 1))
    assert open_recording(bag).frame_count == 3
    assert "run_1.mcap, which is missing" in caplog.text
