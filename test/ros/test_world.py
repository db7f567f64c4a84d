"""3D states, TF, markers and several targets, from the real node."""

import math
import threading
import time

import numpy as np
import pytest
import rclpy
from bench import INITIAL_BOX, STARTUP_TIMEOUT, SyntheticCameras, TrackerClient, get_stamp_ns
from geometry_msgs.msg import PoseStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import Image
from std_msgs.msg import UInt32
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray
from visualization_msgs.msg import Marker, MarkerArray

from rgbt_tracker_ros.cameras.decoding.depth import DepthImage
from rgbt_tracker_ros.core.geometry import Box, compute_iou
from rgbt_tracker_ros.msg import TargetState
from rgbt_tracker_ros.output.messages import bounding_box_to_box
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.ros.environment import get_executable_path
from rgbt_tracker_ros.ros.interfaces import MESSAGES
from rgbt_tracker_ros.ros.select_target import TargetSelector

SCENE = "synthetic:driving"
KNOWN_HEIGHT = {"tracker": "dcf", "rgb.field_of_view": 1.0, "range.target_height": 1.0}


def to_array(point):
    return np.array([point.x, point.y, point.z])


def play_driving_scene(bench, parameters, player_parameters, frame_count=90, condition=lambda: True):
    recording = open_recording(SCENE)
    defaults = {"tracker": "dcf", "fixed_frame": "odom", "initial_box": list(recording.renderer.truth(0).box)}
    tracker = TrackerClient(bench, defaults | parameters).wait_until_active()
    player = bench.start_node("player", {"source": SCENE, "lockstep": True} | player_parameters)
    bench.wait_until(lambda: len(tracker.target_arrays) >= frame_count and condition(), STARTUP_TIMEOUT)
    player.stop()
    states = [array.targets[0] for array in tracker.target_arrays if array.targets]
    expected_positions = [recording.renderer.position(get_stamp_ns(state) / 1e9 - 1) for state in states]
    errors = np.linalg.norm(
        [to_array(state.pose.pose.position) for state in states] - np.array(expected_positions), axis=1
    )
    return tracker, states, errors / [state.range for state in states]


@pytest.mark.parametrize(
    ("parameters", "player_parameters", "source", "tolerance"),
    [
        ({}, {"depth.encoding": "compressedDepth"}, TargetState.DEPTH, 0.03),
        ({"range.target_height": 1.75}, {"depth.source": "none"}, TargetState.KNOWN_HEIGHT, 0.1),
    ],
)
def test_nine_positions_in_ten_are_within_tolerance_from_a_driving_base(
    bench, parameters, player_parameters, source, tolerance
):
    _, states, errors = play_driving_scene(bench, parameters, player_parameters)
    assert (errors < tolerance).mean() >= 0.9
    assert (states[-1].range_source, states[-1].pose_frame_id) == (source, "odom")


def test_pose_tf_markers_and_the_detection_agree_with_the_state(bench):
    poses, tf = bench.subscribe(PoseStamped, "rgbt_tracker/pose"), bench.subscribe(TFMessage, "/tf")
    arrays = bench.subscribe(MarkerArray, "rgbt_tracker/markers")
    tracker, states, _ = play_driving_scene(bench, {"frame_prefix": "a/"}, {}, 60)
    state = states[40]

    def select_at_stamp(messages):
        return [message for message in messages if get_stamp_ns(message) == get_stamp_ns(state)]

    bench.wait_until(
        lambda: (
            select_at_stamp(poses)
            and select_at_stamp(tracker.detections)
            and select_at_stamp(array.markers[0] for array in arrays)
        )
    )
    position = to_array(state.pose.pose.position)
    assert (select_at_stamp(poses)[0].header.frame_id, select_at_stamp(poses)[0].pose) == ("odom", state.pose.pose)
    in_camera = to_array(select_at_stamp(tracker.detections)[0].results[0].pose.pose.position)
    assert in_camera == pytest.approx(state.range * to_array(state.bearing), abs=0.1)
    frames = {
        frame.child_frame_id: frame
        for frame in select_at_stamp(frame for message in tf for frame in message.transforms)
    }
    for name in "a/target", "a/target_1":
        assert frames[name].header.frame_id == "odom"
        assert (to_array(frames[name].transform.translation) == position).all()
    markers = {marker.ns: marker for marker in select_at_stamp(marker for array in arrays for marker in array.markers)}
    assert list(markers) == ["position", "uncertainty", "velocity", "trail", "label"]
    assert {marker.header.frame_id for marker in markers.values()} == {"odom"}
    assert min(marker.color.a for marker in markers.values()) > 0
    assert min(marker.scale.x for marker in markers.values()) > 0
    ellipsoid, rotation = markers["uncertainty"], markers["uncertainty"].pose.orientation
    axes = Rotation.from_quat([*to_array(rotation), rotation.w]).as_matrix() * to_array(ellipsoid.scale) / 2
    assert axes @ axes.T / 7.8147 == pytest.approx(state.pose.covariance.reshape(6, 6)[:3, :3])
    assert to_array(markers["velocity"].points[1]) == pytest.approx(to_array(state.twist.twist.linear))
    assert markers["label"].text == f"1* tracking {state.range:.1f} m"

    # Without images the target is lost, and is published only on ~/targets.
    bench.wait_until(lambda: tracker.target_arrays[-1].targets[0].status == TargetState.LOST)
    bench.spin_for(0.5)
    lost = next(array.targets[0] for array in tracker.target_arrays if array.targets[0].status == TargetState.LOST)
    assert math.isnan(lost.range)
    assert get_stamp_ns(poses[-1]) < get_stamp_ns(lost) > get_stamp_ns(tf[-1].transforms[0])
    assert {marker.action for marker in arrays[-1].markers} == {Marker.DELETE}


def test_tf2_finds_the_target_in_odom(bench):
    tf2_ros = pytest.importorskip("tf2_ros", reason="tf2_ros has no wheel; it comes with ROS 2")
    buffer = tf2_ros.Buffer()
    listener = tf2_ros.TransformListener(buffer, bench.node)
    _, states, _ = play_driving_scene(
        bench, {}, {}, 40, lambda: buffer.can_transform("target_bearing", "target", Time())
    )
    relative_transform = buffer.lookup_transform("target_bearing", "target", Time())
    state = min(states, key=lambda state: abs(get_stamp_ns(state) - get_stamp_ns(relative_transform)))
    transform = buffer.lookup_transform("odom", "target", Time.from_msg(state.header.stamp))
    assert to_array(transform.transform.translation) == pytest.approx(to_array(state.pose.pose.position), abs=1e-6)
    assert to_array(relative_transform.transform.translation) == pytest.approx([state.range, 0, 0], abs=0.1)
    listener.unregister()


def test_remapped_best_effort_depth_is_used_as_soon_as_it_arrives(bench):
    tracker = TrackerClient(
        bench, KNOWN_HEIGHT | {"initial_box": INITIAL_BOX}, "depth/image_raw:=stereo/depth"
    ).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    assert cameras.wait_until(lambda: tracker.target_arrays)[-1].targets[0].range_source == TargetState.KNOWN_HEIGHT
    depth = bench.node.create_publisher(Image, "stereo/depth", rclpy.qos.qos_profile_sensor_data)

    def publish_depth():
        depth.publish(
            MESSAGES.create_image(DepthImage(cameras.publish_images(), np.full((60, 80), 4, np.float32), "rgb_frame"))
        )

    bench.wait_until(
        lambda: tracker.target_arrays[-1].targets[0].range_source == TargetState.DEPTH, on_poll=publish_depth
    )
    state = tracker.target_arrays[-1].targets[0]
    assert state.pose_frame_id == "rgb_frame"
    assert state.pose.pose.position.z == pytest.approx(4, abs=0.02)


def test_a_detectors_arrays_start_and_correct_targets_and_a_topic_stops_them(bench):
    detector_parameters = {"detector.class_id": "target", "detector.min_score": 0.5, "max_targets": 2}
    tracker, markers = (
        TrackerClient(bench, KNOWN_HEIGHT | detector_parameters).wait_until_active(),
        bench.subscribe(MarkerArray, "rgbt_tracker/markers"),
    )
    boxes = bench.node.create_publisher(Detection2DArray, "rgbt_tracker/start_box", 1)
    stops = bench.node.create_publisher(UInt32, "rgbt_tracker/stop_id", 1)
    cameras = SyntheticCameras(bench).create_both_publishers()

    def publish_detections(*extra_boxes):
        header = MESSAGES.create_header(cameras.publish_images(pause=0.1), "")
        candidates = [(Box(250, 10, 40, 40), 0.99), (Box(10, 180, 40, 40), 0.2), (cameras.box, 0.9), *extra_boxes]
        detections = [MESSAGES.create_detection(header, 0, *entry) for entry in candidates]
        detections[0].results[0].hypothesis.class_id = "dog"
        boxes.publish(Detection2DArray(header=header, detections=detections))

    def list_target_ids():
        return [target.id for target in tracker.target_arrays[-1].targets] if tracker.target_arrays else []

    bench.wait_until(list_target_ids, on_poll=publish_detections)
    cameras.is_moving = True
    for _ in range(15):
        publish_detections()
    assert list_target_ids() == [1]
    crowd = (Box(250, 170, 40, 50), 0.8), (Box(10, 10, 40, 50), 0.7)
    bench.wait_until(
        lambda: list_target_ids() == [1, 2] and tracker.process.find_log_lines("max_targets"),
        on_poll=lambda: publish_detections(*crowd),
    )
    bench.spin_for(0.5)
    cameras.wait_until(lambda: {marker.id for marker in markers[-1].markers} == {1, 2})
    stops.publish(UInt32(data=2))
    cameras.wait_until(lambda: list_target_ids() == [1])

    def list_deleted_markers():
        return {
            (marker.ns, marker.id) for array in markers for marker in array.markers if marker.action == Marker.DELETE
        }

    bench.wait_until(lambda: {("position", 2), ("uncertainty", 2), ("label", 2)} <= list_deleted_markers(), 5)
    stops.publish(UInt32(data=9))
    bench.wait_until(lambda: tracker.process.find_log_lines("stop_id: refused: there is no target 9"))


def test_a_box_that_took_seconds_to_draw_starts_where_the_target_is_now(bench):
    tracker, cameras = (
        TrackerClient(bench, {"tracker": "dcf"}).wait_until_active(),
        SyntheticCameras(bench).create_both_publishers(),
    )
    node, executor, started_ids = rclpy.create_node("person", namespace=bench.namespace), SingleThreadedExecutor(), []
    executor.add_node(node)

    def select_box(image):
        assert image.shape == (240, 320, 3)
        cameras.is_moving = True
        time.sleep(3)
        return Box(*INITIAL_BOX)

    selection_thread = threading.Thread(
        target=lambda: started_ids.append(TargetSelector(node, executor, "rgbt_tracker").select_target(select_box))
    )
    selection_thread.start()
    cameras.wait_until(lambda: not selection_thread.is_alive(), STARTUP_TIMEOUT)
    node.destroy_node()
    assert started_ids == [1]
    first = cameras.wait_until(lambda: tracker.detections)[0]
    assert compute_iou(tuple(bounding_box_to_box(first.bbox)), tuple(cameras.ground_truth[get_stamp_ns(first)])) > 0.6


def test_select_target_exits_with_a_one_line_error_without_a_display(bench, monkeypatch):
    for variable in "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(variable, raising=False)
    process = bench.run_command(get_executable_path("select_target"))
    assert process.popen.wait(STARTUP_TIMEOUT) == 2
    assert process.log.count("\n") == 1
    assert "no display" in process.log


def test_a_fast_detector_that_is_ahead_of_the_images_starts_all_its_targets(bench):
    tracker = TrackerClient(bench, {"tracker": "dcf"}).wait_until_active()
    boxes = bench.node.create_publisher(Detection2DArray, "rgbt_tracker/start_box", 1)
    cameras = SyntheticCameras(bench).create_both_publishers()
    candidates = [cameras.box, *(Box(x, y, 40, 40) for x in (10, 270) for y in (10, 190))]

    def publish_detections():
        header = MESSAGES.create_header(cameras.publish_images() + 10**9, "")
        detections = [
            MESSAGES.create_detection(header, 0, box, 0.9 - index / 10) for index, box in enumerate(candidates)
        ]
        boxes.publish(Detection2DArray(header=header, detections=detections))

    bench.wait_until(
        lambda: tracker.target_arrays and len(tracker.target_arrays[-1].targets) >= 5, on_poll=publish_detections
    )
    assert [target.id for target in tracker.target_arrays[-1].targets] == [1, 2, 3, 4, 5]
