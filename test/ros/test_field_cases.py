"""Faults of real cameras, against the real node. The pipeline's own tests have the other cases."""

import signal
import time

import cv2
import numpy as np
import pytest
from bench import INITIAL_BOX, MESSAGES, SyntheticCameras, TrackerClient, get_stamp_ns
from sensor_msgs.msg import CameraInfo, Image
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D

from rgbt_tracker_ros.cameras.calibration import camera_model
from rgbt_tracker_ros.core.clock import stamp_to_nanoseconds
from rgbt_tracker_ros.core.geometry import Box
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.msg import TargetState
from rgbt_tracker_ros.ros.qos import create_qos_profile


def test_a_timer_publishes_lost_when_both_cameras_stop(bench):
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX}).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.assert_target_is_tracked(tracker, 5)
    last_stamp_ns = cameras.publish_images()
    bench.wait_until(lambda: tracker.target_arrays[-1].targets[0].status == TargetState.LOST)
    lost_target = tracker.target_arrays[-1].targets[0]
    assert abs(stamp_to_nanoseconds(lost_target.last_seen) - last_stamp_ns) < 1000
    assert get_stamp_ns(lost_target) > last_stamp_ns + 1e9
    assert get_stamp_ns(tracker.detections[-1]) == last_stamp_ns
    assert cameras.assert_target_is_tracked(tracker)[-1].id == "1"


def test_processes_the_newest_frame_of_a_backlog_and_counts_the_dropped_ones(bench):
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX}).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.assert_target_is_tracked(tracker, 5)
    cameras.is_moving = False
    tracker.process.popen.send_signal(signal.SIGSTOP)
    stamps = [cameras.publish_images() for _ in range(8)]
    tracker.process.popen.send_signal(signal.SIGCONT)
    bench.wait_until(lambda: stamps[-1] in map(get_stamp_ns, tracker.detection_arrays))
    dropped_stamps = set(cameras.ground_truth) - set(map(get_stamp_ns, tracker.detection_arrays))
    assert len(dropped_stamps & set(stamps)) >= 4
    bench.wait_until(lambda: tracker.get_diagnostic_status("tracking")["dropped frames"] == str(len(dropped_stamps)))


def test_a_delayed_start_box_starts_on_the_frame_of_its_stamp(bench):
    tracker, cameras = TrackerClient(bench).wait_until_active(), SyntheticCameras(bench).create_both_publishers()
    boxes = bench.node.create_publisher(Detection2D, "rgbt_tracker/start_box", create_qos_profile(1, reliable=False))
    cameras.wait_until(lambda: tracker.detection_arrays and boxes.get_subscription_count())
    cameras.is_moving = True
    stamps = [cameras.publish_images() for _ in range(14)]
    assert cameras.box.x - cameras.ground_truth[stamps[0]].x > 20
    boxes.publish(
        MESSAGES.create_detection(MESSAGES.create_header(stamps[0], "rgb_frame"), 0, cameras.ground_truth[stamps[0]])
    )
    cameras.assert_target_is_tracked(tracker, 10)


def test_uses_only_the_newest_queued_box_of_each_target(bench):
    tracker, cameras = TrackerClient(bench).wait_until_active(), SyntheticCameras(bench).create_both_publishers()
    boxes = bench.node.create_publisher(Detection2D, "rgbt_tracker/start_box", 32)
    cameras.wait_until(lambda: tracker.detection_arrays and boxes.get_subscription_count())
    tracker.process.popen.send_signal(signal.SIGSTOP)
    for box in Box(250, 20, 40, 40), *(Box(x, *INITIAL_BOX[1:]) for x in range(84, 105)):
        boxes.publish(MESSAGES.create_detection(MESSAGES.create_header(0, ""), 0, box))
    tracker.process.popen.send_signal(signal.SIGCONT)
    cameras.wait_until(lambda: len(tracker.detection_arrays[-1].detections) == 2)
    assert [line.split("Started ")[1].split(",")[0] for line in tracker.process.find_log_lines("Started")] == [
        "target 1 at x=250",
        "target 2 at x=104",
    ]


def test_drops_invalid_images_with_one_log_line(bench):
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX}).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.assert_target_is_tracked(tracker, 5)
    invalid_images = [
        {"encoding": "bgr8", "width": 320, "height": 240, "step": 960, "data": bytes(100)},
        {"encoding": "mono8", "width": 8, "height": 8, "step": 4, "data": bytes(64)},
        {"encoding": "h264", "width": 8, "height": 8, "step": 8, "data": bytes(64)},
        {},
    ]
    for fields in invalid_images:
        cameras.publishers["rgb"][1].publish(
            Image(header=MESSAGES.create_header(time.time_ns(), "rgb_frame"), **fields)
        )
        cameras.publish_images()
    cameras.assert_target_is_tracked(tracker, 5)
    [line] = tracker.process.find_log_lines("dropped an image")
    assert f"{bench.namespace}/rgb/image_raw" in line
    assert "100 bytes" in line
    cameras.wait_until(lambda: tracker.get_diagnostic_status("rgb camera")["rejected"] == "4")


class NarrowThermal(SyntheticCameras):
    """The thermal camera sees the centre of the view, at half the resolution."""

    def render_image(self, camera):
        image = super().render_image(camera)
        return image if camera == "rgb" else cv2.resize(image[40:200, 40:280], (120, 80), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("static", [True, False], ids=["tf_static", "tf"])
def test_unequal_cameras_are_fused_through_camera_info_and_tf(bench, static):
    # The camera_info topics are not remapped: they are found in the images' namespaces.
    tracker = TrackerClient(
        bench, {"initial_box": INITIAL_BOX}, "thermal/image_raw:=lepton/image", "/tf_static:=tf_static"
    )
    cameras, node = NarrowThermal(bench), bench.node
    cameras.create_publisher("rgb", encoding="yuyv")
    cameras.create_publisher("thermal", encoding="mono16", topic="lepton/image")
    cameras.wait_until(lambda: tracker.process.find_log_lines("Only the rgb camera is used"), 240)
    assert tracker.target_arrays[-1].targets[0].thermal_weight == 0

    for camera, topic, size, focal_length in ("rgb", "rgb", (320, 240), 300), ("thermal", "lepton", (120, 80), 150):
        calibration = camera_model.CameraModel(size, (focal_length, focal_length), tuple((np.array(size) - 1) / 2))
        message = MESSAGES.create_camera_info(camera_model.CameraInfo(camera, calibration, f"{camera}_frame"))
        node.create_publisher(CameraInfo, f"{topic}/camera_info", create_qos_profile(1, latched=True)).publish(message)
    tf = node.create_publisher(TFMessage, "tf_static" if static else "/tf", create_qos_profile(1, latched=static))
    cameras.wait_until(tf.get_subscription_count)
    tf.publish(
        MESSAGES.create_tf([Transform("rgb_frame", "thermal_frame", (0.01, 0, 0), (0, 0, 0, 1), time.time_ns())])
    )
    cameras.wait_until(lambda: tracker.get_diagnostic_status("tracking").get("registration") == "CameraInfo and TF")
    cameras.assert_target_is_tracked(tracker)
    assert tracker.target_arrays[-1].targets[0].thermal_weight > 0.1
    assert node.count_subscribers("/tf") == (not static)
