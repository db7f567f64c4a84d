import math

import numpy as np
import pytest
from bench import INITIAL_BOX, MESSAGES, STARTUP_TIMEOUT, SyntheticCameras, TrackerClient, get_stamp_ns
from geometry_msgs.msg import Vector3Stamped
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, Image
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D

from rgbt_tracker_ros.cameras.calibration import camera_model
from rgbt_tracker_ros.msg import TargetState
from rgbt_tracker_ros.output.messages import bounding_box_to_box
from rgbt_tracker_ros.ros.qos import create_qos_profile
from rgbt_tracker_ros.srv import ChooseTarget, StopTracking


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"tracker": "kcf"}, "tracker must be one of"),
        ({"coast_timout": 2}, "unknown parameter 'coast_timout'; did you mean 'coast_timeout'?"),
        ({"coast_timeout": -1}, "coast_timeout must be from 0"),
        ({"initial_box": [1, 2, 0, 4]}, "needs a positive width"),
    ],
)
def test_exits_with_a_one_line_error_for_an_invalid_parameter(bench, parameters, cause):
    process = bench.start_node("tracker_node", parameters)
    assert process.popen.wait(STARTUP_TIMEOUT) == 2
    [line] = [line for line in process.log.splitlines() if "error" in line.lower()]
    assert cause in line


def test_services_start_choose_and_stop_targets(bench):
    tracker = TrackerClient(bench).wait_until_active()
    assert "no recent image" in tracker.start_target(INITIAL_BOX).message
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.wait_until(lambda: tracker.detection_arrays)
    assert not tracker.detection_arrays[-1].detections

    assert [tracker.start_target(box, cameras).id for box in (INITIAL_BOX, (250, 20, 40, 40), INITIAL_BOX)] == [1, 2, 1]
    assert "outside" in tracker.start_target((400, 20, 10, 10), cameras).message
    assert "not finite" in tracker.start_target((math.nan, 20, 10, 10)).message
    assert "no target 4294967295" in tracker.start_target((20, 20, 30, 30), id=2**32 - 1).message

    def list_targets():
        return [(target.id, target.primary) for target in tracker.target_arrays[-1].targets]

    assert bench.call_service(ChooseTarget, "rgbt_tracker/choose", id=2).success
    cameras.wait_until(lambda: list_targets() == [(1, False), (2, True)])
    response = bench.call_service(StopTracking, "rgbt_tracker/stop", id=7)
    assert not response.success
    assert "7" in response.message
    assert bench.call_service(StopTracking, "rgbt_tracker/stop", id=2).success
    assert {message.id for message in cameras.assert_target_is_tracked(tracker)} == {"1"}
    assert bench.call_service(StopTracking, "rgbt_tracker/stop").success
    cameras.wait_until(lambda: not list_targets())


def test_a_start_box_waits_for_the_first_image_and_gives_every_output(bench):
    tracker = TrackerClient(bench, {"frame_prefix": "left_"}).wait_until_active()
    boxes = bench.node.create_publisher(Detection2D, "rgbt_tracker/start_box", 10)
    infos = bench.node.create_publisher(CameraInfo, "rgb/camera_info", create_qos_profile(1, latched=True))
    images, tf = bench.subscribe(Image, "rgbt_tracker/annotated"), bench.subscribe(TFMessage, "/tf")
    bearings = bench.subscribe(Vector3Stamped, "rgbt_tracker/bearing")
    infos.publish(
        MESSAGES.create_camera_info(
            camera_model.CameraInfo("rgb", camera_model.CameraModel((320, 240), (300, 300), (159.5, 119.5)))
        )
    )
    bench.wait_until(boxes.get_subscription_count)
    cameras = SyntheticCameras(bench)
    boxes.publish(MESSAGES.create_detection(MESSAGES.create_header(0, ""), 0, cameras.box))
    boxes.publish(Detection2D())
    bench.wait_until(lambda: tracker.process.find_log_lines("start_box: refused: the box"))
    cameras.create_both_publishers().wait_until(lambda: tracker.detections and images and tf and bearings)

    detection = cameras.assert_target_is_tracked(tracker, 5)[-1]
    state, frames, bearing = (
        bench.wait_until(
            lambda: [message for message in messages() if get_stamp_ns(message) == get_stamp_ns(detection)]  # noqa: B023
        )
        for messages in (
            lambda: [target for array in tracker.target_arrays for target in array.targets],
            lambda: [frame for message in tf for frame in message.transforms],
            lambda: bearings,
        )
    )
    [state], [bearing], image = state, bearing, images[-1]
    ray = np.array([*(bounding_box_to_box(detection.bbox).centre - (160, 120)), 300])
    ray /= np.linalg.norm(ray)
    assert (state.status, state.box, state.last_seen) == (TargetState.TRACKING, detection.bbox, detection.header.stamp)
    assert state.confidence == detection.results[0].hypothesis.score
    assert state.range_source == TargetState.NONE
    assert math.isnan(state.pose.pose.position.x)
    assert [bearing.vector.x, bearing.vector.y, bearing.vector.z] == pytest.approx(ray)
    assert [frame.child_frame_id for frame in frames] == ["left_target_1_bearing", "left_target_bearing"]
    rotation = frames[0].transform.rotation
    assert Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w]).apply([1, 0, 0]) == pytest.approx(ray)
    assert (image.encoding, image.width, image.height) == ("bgr8", 640, 240)
    assert {message.header.frame_id for message in (detection, state, bearing, image, *frames)} == {"rgb_frame"}


def test_lifecycle_transitions_release_and_restore_the_subscriptions(bench):
    tracker, cameras = TrackerClient(bench, {"autostart": False, "initial_box": INITIAL_BOX}), SyntheticCameras(bench)
    publishers = cameras.create_publisher("rgb"), cameras.create_publisher("thermal")

    def count_subscriptions():
        return [publisher.get_subscription_count() for publisher in publishers]

    assert not tracker.change_state("activate")
    assert tracker.change_state("configure")
    assert tracker.start_target(INITIAL_BOX).message == "the node is not active"
    assert count_subscriptions() == [0, 0]
    for _ in range(2):
        assert tracker.change_state("activate")
        bench.wait_until(lambda: count_subscriptions() == [1, 1])
        assert cameras.assert_target_is_tracked(tracker, 5)[-1].id == "1"
        assert tracker.change_state("deactivate")
        bench.wait_until(lambda: count_subscriptions() == [0, 0])

    assert tracker.change_state("cleanup")
    bench.wait_until(lambda: not bench.node.count_publishers(f"{bench.namespace}/rgbt_tracker/detection"))
    assert tracker.set_parameters(
        {"reference_camera": "thermal", "initial_box": list(map(float, cameras.box))}
    ).successful
    assert tracker.change_state("configure")
    assert tracker.change_state("activate")
    bench.wait_until(lambda: count_subscriptions() == [1, 1])
    assert cameras.assert_target_is_tracked(tracker, 5)[-1].header.frame_id == "thermal_frame"
    assert tracker.change_state("active_shutdown")
    bench.wait_until(lambda: count_subscriptions() == [0, 0])


def test_dynamic_parameters_change_and_the_others_are_rejected_with_a_reason(bench):
    tracker = TrackerClient(bench, {"tracker": "mcft", "initial_box": INITIAL_BOX}).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.assert_target_is_tracked(tracker, 5)
    assert "cannot change while running" in tracker.set_parameters({"sync": "exact"}).reason
    assert "must be one of" in tracker.set_parameters({"tracker": "kcf"}).reason
    assert "must be from" in tracker.set_parameters({"coast_timeout": -2}).reason
    assert "absent.yaml" in tracker.set_parameters({"registration.file": "absent.yaml", "frame_prefix": "a"}).reason

    assert tracker.set_parameters(
        {"tracker": "dcf", "coast_timeout": 2, "rgb.frame_id": "eye", "sync": "nearest"}
    ).successful
    cameras.wait_until(lambda: tracker.get_diagnostic_status("tracking")["tracker"] == "dcf", STARTUP_TIMEOUT)
    assert {(message.id, message.header.frame_id) for message in cameras.assert_target_is_tracked(tracker)} == {
        ("1", "eye")
    }


def test_diagnostics_report_each_camera_the_offset_and_each_target(bench):
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX, "pairing.thermal_offset": 0.01}).wait_until_active()
    assert "has no publisher" in tracker.get_diagnostic_status("thermal camera")["message"]
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.wait_until(lambda: int(tracker.get_diagnostic_status("tracking")["processed frames"]) > 20)
    rate = 1e9 / np.median(np.diff(list(cameras.ground_truth)))
    for camera in "rgb", "thermal":
        status = tracker.get_diagnostic_status(f"{camera} camera")
        assert (status["message"], status["topic"]) == ("in use", f"{bench.namespace}/{camera}/image_raw")
        assert float(status["rate (Hz)"]) == pytest.approx(rate, rel=0.3)
    assert float(tracker.get_diagnostic_status("tracking")["stamp offset (s)"]) == pytest.approx(0.01, abs=0.02)
    assert float(tracker.get_diagnostic_status("tracking")["latency (ms)"]) > 0
    assert tracker.get_diagnostic_status("target 1")["message"] == "TRACKING"

    cameras.destroy_publisher("thermal")
    cameras.wait_until(lambda: "silent" in tracker.get_diagnostic_status("thermal camera")["message"])
    assert float(tracker.get_diagnostic_status("thermal camera")["age (s)"]) > 0.5
    cameras.assert_target_is_tracked(tracker, 5)
