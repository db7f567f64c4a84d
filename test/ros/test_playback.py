"""The real player and the real node, as two processes."""

import itertools
import re
import sys
import time

import cv2
import numpy as np
import pytest
from bench import INITIAL_BOX, STARTUP_TIMEOUT, SyntheticCameras, TrackerClient, compute_mean_iou, get_stamp_ns
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage
from vision_msgs.msg import Detection2D

from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.clock import stamp_to_nanoseconds
from rgbt_tracker_ros.output.messages import bounding_box_to_box
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.ros.environment import get_executable_path
from rgbt_tracker_ros.tracking.settings import TRACKERS
from rgbt_tracker_ros.tracking.tracker import warm_up


def play_recording(bench, source, node_parameters, player_parameters):
    """Play `source` in lockstep, so that no frame is dropped under any load, and return the tracker."""
    box = list(open_recording(source).require_ground_truth().get_first_label()[1])
    tracker = TrackerClient(bench, {"initial_box": box, "use_sim_time": True, **node_parameters})
    tracker.wait_until_active()
    timing = {"lockstep": True, "speed": 10, "clock": True}
    player = bench.start_node("player", {"source": str(source), **timing, **player_parameters})
    bench.wait_until(lambda: player.has_exited, STARTUP_TIMEOUT)
    assert player.stop() == 0
    assert not player.find_log_lines("did not answer")
    return tracker


@pytest.mark.parametrize("name", TRACKERS)
def test_the_live_node_gives_the_offline_boxes_when_no_frame_is_dropped(bench, sequence, name):
    # Both processes must load the same cached code: what numba has just compiled may round differently.
    warm_up(load_settings(name))
    command = "track", sequence, "--tracker", name, "--output", "offline.csv"
    offline = bench.run_command(sys.executable, "-m", "rgbt_tracker_ros.cli", *command)
    assert offline.popen.wait(STARTUP_TIMEOUT) == 0
    detections = play_recording(bench, sequence, {"tracker": name}, {}).detections
    rows = np.genfromtxt(bench.directory / "offline.csv", delimiter=",", names=True)
    assert list(map(get_stamp_ns, detections)) == open_recording(sequence).get_frame_stamps().tolist()
    assert {(detection.header.frame_id, detection.id) for detection in detections} == {("rgb_optical_frame", "1")}
    boxes = [tuple(bounding_box_to_box(detection.bbox)) for detection in detections]
    assert compute_mean_iou(detections, sequence) > 0.6
    np.testing.assert_allclose(boxes, rows[["x", "y", "width", "height"]].tolist(), rtol=0, atol=0.000501)


DEGRADED_CAMERAS = {
    "rgb.encoding": "yuyv",
    **{"thermal.encoding": "mono16", "thermal.reliable": False, "thermal.rate": 9, "thermal.scale": 0.5},
}
HALF_SIZE_REGISTRATION = {"registration.homography": [2.0, 0.0, 0.5, 0.0, 2.0, 0.5, 0.0, 0.0, 1.0]}


@pytest.mark.parametrize("name", TRACKERS)
@pytest.mark.parametrize("is_degraded", [False, True], ids=["recorded", "degraded"])
def test_quarreling_is_tracked_through_the_live_node(bench, data, name, is_degraded):
    node, player = (HALF_SIZE_REGISTRATION, DEGRADED_CAMERAS) if is_degraded else ({}, {})
    tracker = play_recording(bench, data / "paired/Quarreling", {"tracker": name, **node}, player)
    assert compute_mean_iou(tracker.detections, data / "paired/Quarreling") >= 0.55
    assert np.mean([target.thermal_weight for array in tracker.target_arrays for target in array.targets]) > 0.1


@pytest.mark.parametrize("sync", ["approximate", "exact"])
def test_message_filters_finds_the_same_pairs_on_each_pass_of_a_looped_bag(bench, sync):
    pytest.importorskip("message_filters", reason="message_filters has no wheel; it comes with ROS 2")
    tracker = TrackerClient(bench, {"tracker": "dcf", "sync": sync, "sync_slop": 0.01}).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.wait_until(lambda: tracker.detection_arrays)
    bench.spin_for(0.3)
    # Thermal has a third of the rate, so that unpaired RGB images fill their queue.
    stamps = time.time_ns() + np.arange(45) * 33_000_000
    for _ in range(3):
        tracker.detection_arrays.clear()
        for index, stamp_ns in enumerate(stamps.tolist()):
            cameras.publish_images(*(["rgb"] if index % 3 else []), stamp_ns=stamp_ns)
        bench.wait_until(lambda: stamps[-3] in map(get_stamp_ns, tracker.detection_arrays))
        assert list(map(get_stamp_ns, tracker.detection_arrays)) == stamps[::3].tolist()


def test_a_looped_recording_restarts_the_target_on_every_pass(bench, sequence):
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX, "use_sim_time": True})
    clock, labels = bench.subscribe(Clock, "/clock"), bench.subscribe(Detection2D, "rgb/ground_truth")
    player = bench.start_node("player", {"source": str(sequence), "loop": True, "clock": True, "thermal.rate": 9})

    def find_pass_starts():
        jumps = [
            later
            for earlier, later in itertools.pairwise(tracker.detections)
            if get_stamp_ns(later) < get_stamp_ns(earlier)
        ]
        return jumps if len(jumps) >= 2 else None

    for first in bench.wait_until(find_pass_starts, STARTUP_TIMEOUT):
        assert (get_stamp_ns(first), tuple(bounding_box_to_box(first.bbox))) == (
            min(map(get_stamp_ns, labels)),
            pytest.approx(INITIAL_BOX),
        )
    assert max(stamp_to_nanoseconds(message.clock) for message in clock) == max(map(get_stamp_ns, labels))
    assert player.stop() == 0


def test_the_player_publishes_compressed_images_and_camera_info_at_the_requested_size_and_rate(bench, sequence):
    images = bench.subscribe(CompressedImage, "thermal/image_raw/compressed")
    infos = bench.subscribe(CameraInfo, "thermal/camera_info")
    requested = {"encoding": "png", "scale": 0.5, "rate": 10, "field_of_view": np.pi / 2}
    options = {f"thermal.{name}": value for name, value in requested.items()}
    player = bench.start_node("player", {"source": str(sequence), "rgb.source": "none", "restamp": True, **options})
    start_ns = bench.node.get_clock().now().nanoseconds
    bench.wait_until(lambda: player.has_exited, STARTUP_TIMEOUT)
    assert np.diff(list(map(get_stamp_ns, images))) == pytest.approx([1e8] * 13, abs=2)
    assert get_stamp_ns(images[0]) > start_ns
    assert cv2.imdecode(np.array(images[0].data), cv2.IMREAD_UNCHANGED).shape == (120, 160)
    assert list(map(get_stamp_ns, infos)) == list(map(get_stamp_ns, images))
    assert infos[0].k == pytest.approx([80, 0, 79.5, 0, 80, 59.5, 0, 0, 1])


def test_the_player_refuses_a_missing_source_in_one_line(bench):
    player = bench.run_command(get_executable_path("player"), "absent")
    assert player.popen.wait(STARTUP_TIMEOUT) == 2
    assert player.log == "player: error: absent does not exist\n"


@pytest.mark.parametrize("sync", ["approximate", "exact"])
def test_message_filters_passes_only_complete_pairs(bench, sync):
    pytest.importorskip("message_filters", reason="message_filters has no wheel; it comes with ROS 2")
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX, "sync": sync, "sync_slop": 0.01}).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.assert_target_is_tracked(tracker, 5)
    unpaired_stamps = [cameras.publish_images("rgb") for _ in range(5)]
    cameras.assert_target_is_tracked(tracker, 5)
    assert not set(unpaired_stamps) & set(map(get_stamp_ns, tracker.detection_arrays))


def test_the_demo_reports_the_iou_and_writes_a_video(bench, sequence):
    demo = bench.run_command(get_executable_path("demo"), sequence, "--tracker", "dcf")
    assert demo.popen.wait(STARTUP_TIMEOUT) == 0
    assert len(demo.find_log_lines("Compiling")) <= 1
    assert not demo.find_log_lines("No image")
    assert float(re.search(r"Mean overlap with the truth: ([\d.]+)", demo.log)[1]) > 0.6
    assert re.search(r"Detection2D messages at [\d.]+ Hz, for \d+ of 40 labelled frames", demo.log)
    has_frame, image = cv2.VideoCapture(str(bench.directory / "demo.mp4")).read()
    assert has_frame
    assert image.shape == (240, 640, 3)
