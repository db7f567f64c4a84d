"""Slow links and clock jumps, against the real node. `test/pipeline` has the other cases."""

import time
from collections import deque

import cv2
import numpy as np
from bench import INITIAL_BOX, MESSAGES, SyntheticCameras, TrackerClient, get_stamp_ns
from scipy.spatial.transform import Rotation
from tf2_msgs.msg import TFMessage

from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.output.messages import bounding_box_to_box
from rgbt_tracker_ros.ros.camera_emulator import encode_pixels

PARAMETERS = {"tracker": "dcf", "initial_box": INITIAL_BOX}
FIELD_OF_VIEW = 1.0
FOCAL_LENGTH = 160 / np.tan(FIELD_OF_VIEW / 2)
CAMERA_MATRIX = np.array([[FOCAL_LENGTH, 0, 159.5], [0, FOCAL_LENGTH, 119.5], [0, 0, 1]])
OPTICAL_TO_BASE = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def get_odom_positions(tracker):
    targets = [target for state in tracker.target_arrays for target in state.targets if target.range_source]
    return np.array([[getattr(target.pose.pose.position, axis) for axis in "xyz"] for target in targets])


def test_a_slow_link_gives_accurate_positions_while_the_base_turns(bench):
    localization = {"fixed_frame": "odom", "rgb.field_of_view": FIELD_OF_VIEW, "range.target_height": 1.0}
    tracker = TrackerClient(bench, PARAMETERS | localization, "/tf:=tf").wait_until_active()
    cameras = SyntheticCameras(bench)
    image_publisher = cameras.create_publisher("rgb")
    tf_publisher = bench.node.create_publisher(TFMessage, "tf", 100)
    bench.wait_until(lambda: image_publisher.get_subscription_count() * tf_publisher.get_subscription_count())
    link = deque()
    stamps_ns = set()

    def publish_frame(yaw):
        stamp_ns = time.time_ns()
        stamps_ns.add(stamp_ns)
        rotation = tuple((Rotation.from_euler("z", yaw) * OPTICAL_TO_BASE).as_quat())
        tf_publisher.publish(MESSAGES.create_tf([Transform("odom", "rgb_frame", (0.0, 0.0, 0.5), rotation, stamp_ns)]))
        homography = CAMERA_MATRIX @ Rotation.from_euler("y", yaw).as_matrix() @ np.linalg.inv(CAMERA_MATRIX)
        pixels = cv2.warpPerspective(
            cameras.render_image("rgb"), homography, (320, 240), borderMode=cv2.BORDER_REPLICATE
        )
        link.append(CameraImage("rgb", stamp_ns, encode_pixels(pixels, "raw"), "rgb_frame"))
        while stamp_ns - link[0].stamp_ns >= 0.3e9:
            image_publisher.publish(MESSAGES.create_image(link.popleft()))
        bench.spin_for(1 / 20)

    bench.wait_until(lambda: len(get_odom_positions(tracker)) > 10, on_poll=lambda: publish_frame(0.0))
    still_count = len(get_odom_positions(tracker))
    turn_start = time.monotonic()
    while (elapsed := time.monotonic() - turn_start) < 3:
        publish_frame(0.15 * (1 - np.cos(2.5 * elapsed)))
    positions = get_odom_positions(tracker)
    assert len(positions) > still_count + 5
    assert np.linalg.norm(positions[still_count:] - positions[still_count - 1], axis=1).max() < 0.2
    assert {get_stamp_ns(detection) for detection in tracker.detections} <= stamps_ns


def test_cameras_whose_stamps_agree_stay_paired_when_thermal_is_slow_and_has_a_gap(bench):
    tracker = TrackerClient(bench, PARAMETERS).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.clock_error_ns = -500_000_000
    cameras.is_moving = True
    for index in range(75):
        has_thermal = index % 4 == 0 and index not in (8, 12)
        stamp_ns = cameras.publish_images(*(["rgb", "thermal"] if has_thermal else ["rgb"]))
    bench.wait_until(lambda: get_stamp_ns(tracker.target_arrays[-1]) >= stamp_ns)
    assert {get_stamp_ns(detection) for detection in tracker.detections} <= cameras.ground_truth.keys()
    assert max(state.targets[0].thermal_weight for state in tracker.target_arrays[-10:]) > 0.1
    assert not tracker.process.find_log_lines("its stamps")


def test_the_target_continues_when_the_clock_is_set_back_by_an_hour(bench):
    tracker = TrackerClient(bench, PARAMETERS).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.wait_until(lambda: tracker.detections)
    cameras.is_moving = True
    cameras.wait_until(lambda: cameras.phase >= 39)
    cameras.is_moving = False
    cameras.clock_error_ns = -3600 * 10**9
    cameras.wait_until(
        lambda: sum(get_stamp_ns(detection) < time.time_ns() - 3000e9 for detection in tracker.detections) >= 10
    )
    assert compute_iou(tuple(bounding_box_to_box(tracker.detections[-1].bbox)), tuple(cameras.box)) > 0.6
    assert len(tracker.process.find_log_lines("Started")) == 1
