import csv
from dataclasses import replace

import numpy as np
import pytest

from rgbt_tracker_ros.cameras.decoding.depth import DepthImage
from rgbt_tracker_ros.cameras.image import CameraImage, CompressedPayload
from rgbt_tracker_ros.cli import main
from rgbt_tracker_ros.output.messages import MessageFactory
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.recordings.bags.bag_file import get_ros2_typestore
from rgbt_tracker_ros.recordings.bags.writer import write_bag
from rgbt_tracker_ros.recordings.synthetic import Renderer, SceneCamera, SceneDepth, SyntheticRecording, Walker, scenes

pytest.importorskip("rosbags.rosbag2")

SMALL_CAMERA = SceneCamera((320, 240))
SCENE = replace(scenes.driving(), duration=0.5, rgb=SMALL_CAMERA, thermal=SMALL_CAMERA)
RAW = np.ones((8, 8), np.uint16)
COMPRESSED = CompressedPayload("16UC1; compressedDepth png", bytes(30))


def test_synthetic_depth_is_that_of_the_target_and_of_the_ground():
    level_camera = SceneCamera(angles=(0, 0, 0))
    scene = replace(SCENE, targets=(Walker(((0, 8, 0),)),), depth=SceneDepth(level_camera, 0, 0, 0))
    depth = Renderer(scene).depth(0)
    assert depth[280, 320] == pytest.approx(8000, abs=1)
    assert depth[0, 0] == 0
    assert depth[400, 100] == pytest.approx(1600 * level_camera.matrix[1, 1] / (400 - 239.5), abs=1)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.slow
def test_bag_depth_and_tf_fill_the_3d_columns(tmp_path, compressed):
    recording = SyntheticRecording(SCENE)
    table = tmp_path / "track.csv"
    counts = write_bag(recording, tmp_path / "bag", compressed=compressed)
    assert counts["/depth/image_raw" + "/compressedDepth" * compressed] == counts["/depth/camera_info"] == 15
    arguments = [
        "track",
        str(tmp_path / "bag"),
        "--tracker",
        "dcf",
        "--set",
        "fixed_frame=odom",
        "--output",
        str(table),
    ]
    assert main(arguments) == 0
    for row in csv.DictReader(table.read_text().splitlines()):
        assert (row["range_source"], row["frame_id"]) == ("DEPTH", "odom")
        position = [float(row[f"position_{axis}"]) for axis in "xyz"]
        assert position == pytest.approx(recording.renderer.position(float(row["stamp"]) - 1), abs=0.3)
        assert float(row["covariance_xx"]) > float(row["covariance_yy"]) > 0
    assert main([*arguments, "--depth", "none"]) == 0
    assert table.read_text().splitlines()[-1].endswith(",NONE" + "," * 14)


@pytest.mark.parametrize(
    ("topics", "requested", "expected_index"),
    [
        ({"/camera/depth/image_rect_raw": RAW, "/camera/aligned_depth_to_color/image_raw": RAW}, None, 1),
        ({"/zed/depth/image": RAW, "/zed/depth/image/compressedDepth": COMPRESSED}, None, 0),
        ({"/depth/colorized": np.ones((8, 8, 3), np.uint8), "/oak/stereo/compressedDepth": COMPRESSED}, None, 1),
        ({"/front/depth/image": RAW, "/rear/depth/image": RAW}, None, None),
        ({"/front/depth/image": RAW, "/tof/image": RAW}, "tof/image", 1),
    ],
)
def test_depth_topic_is_detected_or_selected(write_messages, topics, requested, expected_index):
    messages = MessageFactory(get_ros2_typestore().types.__getitem__)
    payloads = {**topics, "/rgb/image_raw": np.ones((8, 8, 3), np.uint8)}
    bag = write_messages(
        (10**9, topic, messages.create_image(CameraImage("rgb", 10**9, payload))) for topic, payload in payloads.items()
    )
    recording = open_recording(bag, depth=requested)
    assert recording.cameras == ("rgb",)
    depth_topics = [item.topic for _, item in recording if isinstance(item, DepthImage)]
    assert depth_topics == ([] if expected_index is None else [list(topics)[expected_index]])
