"""ROS messages built from results, with the classes of rclpy and of rosbags."""

import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from rgbt_tracker_ros.cameras.calibration.camera_model import CameraInfo, CameraModel
from rgbt_tracker_ros.cameras.image import CameraImage, CompressedPayload, ImagePair
from rgbt_tracker_ros.core.estimate import Estimate, Status
from rgbt_tracker_ros.core.frame import Frame
from rgbt_tracker_ros.core.geometry import Box
from rgbt_tracker_ros.core.transform_buffer import Transform, TransformBuffer
from rgbt_tracker_ros.localization.bearing import Bearing
from rgbt_tracker_ros.localization.state import RangeSource, State3D
from rgbt_tracker_ros.output.messages import (
    MessageFactory,
    bounding_box_to_box,
    create_target_transforms,
    is_target_frame,
)
from rgbt_tracker_ros.targets.result import Result, TargetState

STAMP_NS = 1_700_000_000_123_456_789


def create_target_state(id, status, primary=False, bearing=Bearing((0.6, 0, 0.8))):  # noqa: B008
    # Integers and float32, which abort rclpy if they reach a float field.
    estimate = Estimate(Box(10, 20, 30, np.float32(40)), status, np.float32(0.5), (1, -2), {"rgb": 1, "thermal": 0})
    return TargetState(id, estimate, STAMP_NS - 5, primary, bearing)


TARGETS = (
    create_target_state(1, Status.TRACKING, bearing=None),
    create_target_state(2, Status.COASTING, primary=True),
    create_target_state(3, Status.LOST),
)
RESULT = Result(STAMP_NS, "eye", Frame(0.0), None, TARGETS, ImagePair(), (640, 480))
STATE_3D = State3D("odom", RangeSource.GROUND_PLANE, 5, np.arange(3), np.eye(3) + 1, np.arange(3, 6), np.eye(3) * 7)
RESULT_3D = replace(
    RESULT, targets=(replace(create_target_state(4, Status.TRACKING, primary=True), state_3d=STATE_3D),)
)


@pytest.fixture(scope="module")
def rclpy_messages():
    pytest.importorskip("rgbt_tracker_ros.msg", reason="the messages are not built and sourced; `make test` does that")
    from rgbt_tracker_ros.ros.interfaces import MESSAGES

    return MESSAGES


@pytest.fixture(scope="module")
def rosbags_typestore(rclpy_messages):
    """rosbags' types, with the definitions that the installed ROS packages have."""
    from ament_index_python import get_package_share_directory

    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for package in "vision_msgs", "rgbt_tracker_ros":
        for file in Path(get_package_share_directory(package), "msg").glob("*.msg"):
            typestore.register(get_types_from_msg(file.read_text(), f"{package}/msg/{file.stem}"))
    return typestore


@pytest.mark.parametrize(
    "build_message",
    [
        lambda messages: messages.create_detections(RESULT),
        lambda messages: messages.create_targets(RESULT),
        lambda messages: messages.create_targets(RESULT_3D),
        lambda messages: messages.create_pose(RESULT_3D),
        lambda messages: messages.create_bearing(RESULT),
        lambda messages: messages.create_tf(create_target_transforms(RESULT)),
        lambda messages: messages.create_image(
            CameraImage("thermal", STAMP_NS, np.arange(12, dtype=">u2").reshape(3, 4).T)
        ),
        lambda messages: messages.create_camera_info(
            CameraInfo("rgb", CameraModel((4, 3), (5, 6), (1, 2), coefficients=(0.1, 0)))
        ),
        lambda messages: messages.create_camera_info(CameraInfo("rgb", None)),
    ],
)
def test_rosbags_and_rclpy_messages_deserialize_identically(rclpy_messages, rosbags_typestore, build_message):
    from rclpy.serialization import deserialize_message, serialize_message

    live = build_message(rclpy_messages)
    stored = build_message(MessageFactory(rosbags_typestore.types.__getitem__))
    serialized = serialize_message(live), bytes(rosbags_typestore.serialize_cdr(stored, stored.__msgtype__))
    first, second = (repr(deserialize_message(data, type(live))) for data in serialized)
    assert first == second


def test_only_tracking_targets_are_detections(rclpy_messages):
    [detection] = rclpy_messages.create_detections(RESULT).detections
    assert (detection.header.stamp.sec, detection.header.stamp.nanosec) == (1_700_000_000, 123_456_789)
    assert detection.id == "1"
    assert (detection.bbox.center.position.x, detection.bbox.center.position.y) == (25, 40)
    assert bounding_box_to_box(detection.bbox) == Box(10, 20, 30, 40)
    assert detection.results[0].hypothesis.score == 0.5


def test_states_use_message_constants_and_nan_for_unknown_values(rclpy_messages):
    tracking, coasting, lost = rclpy_messages.create_targets(RESULT).targets
    assert (tracking.status, coasting.status, lost.status) == (tracking.TRACKING, tracking.COASTING, tracking.LOST)
    assert tracking.range_source == tracking.NONE == RangeSource.NONE.value
    assert np.isnan(
        [
            tracking.azimuth,
            tracking.bearing.z,
            tracking.range,
            tracking.pose.pose.position.x,
            tracking.twist.twist.linear.x,
        ]
    ).all()
    assert coasting.azimuth == pytest.approx(-math.atan2(0.6, 0.8))


def test_3d_state_sets_pose_and_twist(rclpy_messages):
    [target] = rclpy_messages.create_targets(RESULT_3D).targets
    assert all(getattr(target, source.name) == source.value for source in RangeSource)
    assert target.range_source == target.GROUND_PLANE
    assert target.range == 5
    assert target.pose_frame_id == "odom"
    assert target.pose.pose.position.z == 2
    assert target.twist.twist.linear.z == 5
    assert target.pose.covariance[6:12].tolist() == [1, 2, 1, 0, 0, 0]
    assert target.twist.covariance[14] == 7


def test_pose_message_requires_3d_state_of_primary_target(rclpy_messages):
    [target] = rclpy_messages.create_targets(RESULT_3D).targets
    pose = rclpy_messages.create_pose(RESULT_3D)
    assert pose.header.frame_id == "odom"
    assert pose.pose == target.pose.pose
    assert rclpy_messages.create_pose(RESULT) is None


def test_detection_pose_is_in_header_frame_or_nan(rclpy_messages):
    state_3d = replace(STATE_3D, position=np.array([5, 2, 3]), position_covariance=np.diag([9, 1, 4]))
    result = replace(RESULT_3D, targets=(replace(RESULT_3D.targets[0], state_3d=state_3d),))
    transforms = TransformBuffer()

    def get_position_and_variances(result=result):
        estimate = rclpy_messages.create_detections(result, transforms).detections[0].results[0].pose
        position = estimate.pose.position
        return [position.x, position.y, position.z, *estimate.covariance[:15:7]]

    assert np.isnan(get_position_and_variances()).all()
    # The camera is at (1, 0, 1) and looks along x. While TF lags the image, the bearing and range are used.
    for stamp_ns, position in (STAMP_NS - 10**7, [3, 0, 4]), (STAMP_NS, [-2, -2, 4]):
        transforms.add(Transform("odom", "eye", (1, 0, 1), (-0.5, 0.5, -0.5, 0.5), stamp_ns))
        assert get_position_and_variances() == pytest.approx([*position, 1, 4, 9])
    assert get_position_and_variances(replace(result, frame_id="odom")) == [5, 2, 3, 9, 1, 4]


@pytest.mark.parametrize(
    ("pixels", "input_format", "expected_format"),
    [
        (np.zeros((2, 2), np.uint16), "png", "mono16; png compressed"),
        (np.zeros((2, 2), np.uint16), "16UC1; png compressed", "16UC1; png compressed"),
        (np.zeros((2, 2), np.uint8), "png", "png"),
    ],
)
def test_format_of_16_bit_png_names_its_encoding(pixels, input_format, expected_format):
    messages = MessageFactory(get_typestore(Stores.ROS2_HUMBLE).types.__getitem__)
    payload = CompressedPayload(input_format, cv2.imencode(".png", pixels)[1])
    assert messages.create_image(CameraImage("thermal", 1, payload)).format == expected_format


def test_target_frames_are_distinguished_from_robot_frames():
    frame_names = [frame.child for frame in create_target_transforms(RESULT_3D, "a/")]
    assert len(frame_names) == 4
    assert all(is_target_frame(name, "a/") for name in [*frame_names, "rear_target_7_bearing"])
    assert not any(is_target_frame(name, "a/") for name in ("odom", "target", "docking_target", "a/target_link"))


def test_omits_transforms_for_lost_target_unknown_bearing_or_empty_frame_id():
    assert [frame.child for frame in create_target_transforms(RESULT, "a/")] == [
        "a/target_2_bearing",
        "a/target_bearing",
    ]
    assert create_target_transforms(replace(RESULT, frame_id="")) == []
