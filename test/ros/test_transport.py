import itertools
import os
import signal
from dataclasses import replace

import pytest
from bench import INITIAL_BOX, MESSAGES, STARTUP_TIMEOUT, SyntheticCameras, TrackerClient, get_stamp_ns
from std_msgs.msg import String

from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.ros.camera_emulator import encode_pixels
from rgbt_tracker_ros.ros.subscriptions import describe_video_topic


def are_both_cameras_used(tracker, since_ns=0):
    targets = [
        target for array in tracker.target_arrays[-1:] if get_stamp_ns(array) > since_ns for target in array.targets
    ]
    return targets and min(targets[0].rgb_weight, targets[0].thermal_weight) > 0


def test_frames_arrive_under_every_qos_from_late_and_restarted_publishers(bench):
    tracker, cameras = TrackerClient(bench, {"initial_box": INITIAL_BOX}).wait_until_active(), SyntheticCameras(bench)
    for rgb, thermal in [(False, False), (True, True), (True, False), (False, True)]:
        cameras.create_publisher("rgb", reliable=rgb)
        cameras.create_publisher("thermal", reliable=thermal)
        start_ns = cameras.publish_images()
        cameras.wait_until(lambda: are_both_cameras_used(tracker, start_ns))  # noqa: B023
        for camera, reliable in ("rgb", rgb), ("thermal", thermal):
            expected = ["RELIABLE" if reliable else "BEST_EFFORT"]
            cameras.wait_until(lambda: list_reliabilities(bench, camera) == expected)  # noqa: B023
        cameras.assert_target_is_tracked(tracker, 5)
        cameras.destroy_publisher("rgb")
        cameras.destroy_publisher("thermal")


def list_reliabilities(bench, camera):
    endpoints = bench.node.get_subscriptions_info_by_topic(f"{bench.namespace}/{camera}/image_raw")
    return sorted(endpoint.qos_profile.reliability.name for endpoint in endpoints)


def test_receives_each_message_once_from_a_reliable_and_a_best_effort_publisher(bench):
    tracker, cameras = TrackerClient(bench).wait_until_active(), SyntheticCameras(bench)
    reliable, best_effort = (
        cameras.create_publisher("rgb", name="reliable"),
        cameras.create_publisher("rgb", reliable=False, name="best_effort"),
    )
    bench.wait_until(lambda: (reliable.get_subscription_count(), best_effort.get_subscription_count()) == (2, 1))
    bench.spin_for(0.3)
    for name in ["reliable", "best_effort"] * 5:
        stamp_ns = cameras.publish_images(name)
        bench.wait_until(lambda: stamp_ns in map(get_stamp_ns, tracker.detection_arrays))  # noqa: B023
    bench.spin_for(1.2)
    assert (
        tracker.get_diagnostic_status("rgb camera")["received"],
        tracker.get_diagnostic_status("rgb camera")["rejected"],
    ) == ("10", "0")


def test_finds_compressed_images_under_a_remapped_topic_or_on_it(bench):
    remappings = "rgb/image_raw:=colour/image", "thermal/image_raw:=boson/image/compressed"
    tracker, cameras = (
        TrackerClient(bench, {"initial_box": INITIAL_BOX}, *remappings).wait_until_active(),
        SyntheticCameras(bench),
    )
    cameras.create_publisher("rgb", encoding="jpeg", topic="colour/image/compressed")
    cameras.create_publisher("thermal", encoding="png", topic="boson/image/compressed")
    cameras.wait_until(lambda: are_both_cameras_used(tracker))
    cameras.assert_target_is_tracked(tracker)

    # image_transport's default format converts a 16-bit camera to this.
    def publish_thermal_jpeg():
        payload = replace(
            encode_pixels(cameras.render_image("thermal"), "jpeg"), format="mono16; jpeg compressed mono8"
        )
        image = CameraImage("thermal", cameras.publish_images("rgb"), payload, "thermal_frame")
        cameras.publishers["thermal"][1].publish(MESSAGES.create_image(image))

    [line] = bench.wait_until(
        lambda: tracker.process.find_log_lines("compressed to 8 bits"), on_poll=publish_thermal_jpeg
    )
    assert "boson/image/compressed" in line
    assert "png" in line

    # Once there are raw images too, the driver need not encode any.
    raw, compressed = cameras.create_publisher("rgb", topic="colour/image", name="raw"), cameras.publishers["rgb"][1]
    cameras.wait_until(lambda: raw.get_subscription_count() and not compressed.get_subscription_count())
    cameras.assert_target_is_tracked(tracker, 5)


def test_one_warning_names_the_topics_without_messages_and_the_likely_causes(bench):
    SyntheticCameras(bench).create_publisher("rgb", topic="usb_cam/image_raw")
    bench.node.create_publisher(String, "lepton/status", 1)
    tracker = TrackerClient(bench, {"autostart": False}, "thermal/image_raw:=lepton/status")
    # A response shows that the node has discovered the bench.
    assert tracker.change_state("configure")
    assert tracker.change_state("activate")
    bench.wait_until(lambda: tracker.process.find_log_lines("WARN"))
    bench.spin_for(1)
    [warning], [active] = tracker.process.find_log_lines("WARN"), tracker.process.find_log_lines("Active")
    namespace = bench.namespace
    assert (
        f"{namespace}/rgb/image_raw has no publisher (remap it; there are images on {namespace}/usb_cam/image_raw"
        in warning
    )
    assert f"{namespace}/lepton/status carries std_msgs/msg/String" in warning
    active_time, warning_time = (float(line.split("] [")[1]) for line in (active, warning))
    assert warning_time - active_time < 5


def test_a_video_topic_is_named_as_the_cause_with_its_remedy():
    topics = [("/cam/image/ffmpeg", ["ffmpeg_image_transport_msgs/msg/FFMPEGPacket"]), ("/cam/image", ["other"])]
    for name in "/cam/image", "/cam/image/ffmpeg":
        assert "/cam/image/ffmpeg carries" in describe_video_topic(name, topics)
        assert "republish" in describe_video_topic(name, topics)
    assert not describe_video_topic("/boson/image", topics)


@pytest.mark.parametrize(
    ("phase", "signal_number"),
    [("compiling", signal.SIGINT), *itertools.product(["idle", "busy"], [signal.SIGINT, signal.SIGTERM])],
)
def test_the_node_exits_cleanly_on_a_signal(bench, monkeypatch, tmp_path, signal_number, phase):
    if phase == "compiling":
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    tracker = TrackerClient(bench, {"initial_box": INITIAL_BOX})
    bench.wait_until(
        lambda: tracker.process.find_log_lines("Loading" if phase == "compiling" else "Active"), STARTUP_TIMEOUT
    )
    if phase == "busy":
        cameras = SyntheticCameras(bench).create_both_publishers()
        bench.wait_until(lambda: len(tracker.detections) > 5, on_poll=lambda: cameras.publish_images(pause=0))
    # A terminal and a launch file each send one.
    os.kill(tracker.process.popen.pid, signal_number)
    assert tracker.process.stop(signal_number) == 0
    assert not tracker.process.find_log_lines("ERROR")
    assert bool(tracker.process.find_log_lines("Active")) == (phase != "compiling")
