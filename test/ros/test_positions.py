"""Causes of a wrong position in the node's own code. The pipeline's tests cover each in more detail."""

import time

import numpy as np
import pytest
from bench import INITIAL_BOX, MESSAGES, SyntheticCameras, TrackerClient, get_stamp_ns
from sensor_msgs.msg import CameraInfo
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D

from rgbt_tracker_ros.core.geometry import Box, compute_iou
from rgbt_tracker_ros.core.transform_buffer import MAX_FRAMES, Transform
from rgbt_tracker_ros.output.messages import bounding_box_to_box
from rgbt_tracker_ros.ros.qos import create_qos_profile

FORWARD_OPTICAL_ROTATION = (-0.5, 0.5, -0.5, 0.5)


def to_array(point):
    return np.array([point.x, point.y, point.z])


class ShiftedThermal(SyntheticCameras):
    """The thermal camera sees everything 60 px farther to the right."""

    def render_image(self, camera):
        image = super().render_image(camera)
        return image if camera == "rgb" else np.roll(image, 60, 1)


def test_a_box_is_read_in_its_own_camera_and_never_on_an_image_from_before_a_deactivation(bench):
    to_rgb = [1.0, 0.0, -60.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
    tracker = TrackerClient(bench, {"tracker": "dcf", "registration.homography": to_rgb}).wait_until_active()
    cameras = ShiftedThermal(bench).create_both_publishers()
    cameras.wait_until(lambda: tracker.detection_arrays)
    assert tracker.change_state("deactivate")
    assert tracker.change_state("activate")
    assert "no recent image" in tracker.start_target(INITIAL_BOX).message

    boxes = bench.node.create_publisher(Detection2D, "rgbt_tracker/start_box", 1)
    cameras.wait_until(
        lambda: (
            boxes.get_subscription_count() and tracker.get_diagnostic_status("thermal camera")["message"] == "in use"
        )
    )
    in_thermal = Box(INITIAL_BOX[0] + 60, *INITIAL_BOX[1:])
    boxes.publish(MESSAGES.create_detection(MESSAGES.create_header(0, "thermal_frame"), 0, in_thermal))
    assert (
        compute_iou(tuple(bounding_box_to_box(cameras.wait_until(lambda: tracker.detections)[0].bbox)), INITIAL_BOX)
        > 0.8
    )


def test_a_position_stays_correct_when_all_stamps_are_set_back(bench):
    """The camera drives sideways past a target of equal velocity, and TF lags the images by 20 ms."""
    parameters = {"rgb.field_of_view": 1.0, "range.target_height": 1.0, "fixed_frame": "odom"}
    tracker = TrackerClient(
        bench, {"tracker": "dcf", "initial_box": INITIAL_BOX, **parameters}, "/tf:=tf", "/tf_static:=tf_static"
    ).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    tf = bench.node.create_publisher(TFMessage, "tf", create_qos_profile(100))
    # If the node kept the targets' frames, these would fill its TF buffer.
    static = bench.node.create_publisher(TFMessage, "tf_static", create_qos_profile(1, latched=True))
    static.publish(
        MESSAGES.create_tf(
            Transform("odom", f"target_{id}", (0, 0, 0), FORWARD_OPTICAL_ROTATION) for id in range(MAX_FRAMES)
        )
    )
    bench.wait_until(lambda: tf.get_subscription_count() and static.get_subscription_count())
    bench.spin_for(0.5)
    start_ns, distances = time.time_ns(), {}

    def publish_pose_and_images():
        now_ns = time.time_ns()
        pose = (0, (now_ns - start_ns) / 1e9 - 0.02, 0), FORWARD_OPTICAL_ROTATION
        tf.publish(
            MESSAGES.create_tf([Transform("odom", "rgb_frame", *pose, now_ns + cameras.clock_error_ns - 20_000_000)])
        )
        distances[cameras.publish_images()] = (now_ns - start_ns) / 1e9

    def list_localized_states():
        states = [state for array in tracker.target_arrays for state in array.targets]
        return [state for state in states if state.pose_frame_id and get_stamp_ns(state) in distances]

    bench.wait_until(
        lambda: time.time_ns() > start_ns + 4e9 and list_localized_states(), on_poll=publish_pose_and_images
    )
    previous_count = len(list_localized_states())
    cameras.clock_error_ns = -3 * 10**9
    bench.wait_until(lambda: len(list_localized_states()) > previous_count + 20, on_poll=publish_pose_and_images)

    focal_length = 160 / np.tan(0.5)
    in_camera = np.array([*(Box(*INITIAL_BOX).centre - (160, 120)), focal_length]) / INITIAL_BOX[3]
    in_odom = [
        (in_camera[2], distances[get_stamp_ns(state)] - in_camera[0], -in_camera[1])
        for state in list_localized_states()
    ]
    assert (
        np.linalg.norm(
            [to_array(state.pose.pose.position) for state in list_localized_states()] - np.array(in_odom), axis=1
        ).max()
        < 0.6
    )
    # A detection's pose is in the frame of its header, whatever `fixed_frame` is.
    assert tracker.detections[-1].header.frame_id == "rgb_frame"
    assert to_array(tracker.detections[-1].results[0].pose.pose.position) == pytest.approx(in_camera, abs=0.4)


def test_a_rectified_topic_follows_p_and_a_camera_that_stamps_early_is_still_fused(bench):
    tracker = TrackerClient(
        bench, {"tracker": "dcf", "initial_box": INITIAL_BOX}, "rgb/image_raw:=cam/image_rect"
    ).wait_until_active()
    info = CameraInfo(
        header=MESSAGES.create_header(0, "rgb_frame"), width=320, height=240, distortion_model="plumb_bob"
    )
    info.d = [0.0] * 5
    info.k = [400.0, 0.0, 159.5, 0.0, 400.0, 119.5, 0.0, 0.0, 1.0]
    info.r = np.eye(3).ravel()
    info.p = [200.0, 0.0, 159.5, 0.0, 0.0, 200.0, 119.5, 0.0, 0.0, 0.0, 1.0, 0.0]
    bench.node.create_publisher(CameraInfo, "cam/camera_info", create_qos_profile(1, latched=True)).publish(info)
    cameras = SyntheticCameras(bench)
    cameras.stamp_lead_ns["rgb"] = 700_000_000
    cameras.is_moving = True
    cameras.create_publisher("rgb", topic="cam/image_rect")
    cameras.create_publisher("thermal")

    def get_target():
        return tracker.target_arrays and tracker.target_arrays[-1].targets and tracker.target_arrays[-1].targets[0]

    def has_focal_length(focal_length):
        if not (target := get_target()):
            return False
        offset = 160 - bounding_box_to_box(target.box).centre[0]
        # Near the principal point, every focal length gives the same azimuth.
        return abs(offset) > 20 and abs(target.azimuth - np.arctan(offset / focal_length)) < 1e-3

    cameras.wait_until(
        lambda: has_focal_length(200) and min(get_target().rgb_weight, get_target().thermal_weight) > 0.1
    )
    cameras.wait_until(lambda: time.time_ns() - get_stamp_ns(tracker.target_arrays[-1]) < 3e8)
    # `ros2 param set` reads `no` and `yes` as booleans.
    for rectified, focal_length in (False, 400), (True, 200):
        assert tracker.set_parameters({"rgb.rectified": rectified}).successful
        cameras.wait_until(lambda: has_focal_length(focal_length))  # noqa: B023
