"""The node in a robot's bring-up: shared parameter files, remappings, QoS overrides, DDS and containers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from bench import INITIAL_BOX, MESSAGES, STARTUP_TIMEOUT, SyntheticCameras, TrackerClient, get_stamp_ns
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import CompressedImage, Image

from rgbt_tracker_ros.cameras.decoding.depth import DepthImage
from rgbt_tracker_ros.config.retired import RETIRED
from rgbt_tracker_ros.ros import environment
from rgbt_tracker_ros.ros.qos import create_qos_profile

ROBOT_PARAMETER_FILE = """
/**:
  ros__parameters:
    robot_name: scout
    speed: 2.0
    registration: {{homography: []}}
    qos_overrides:
      /parameter_events: {{publisher: {{depth: 1000}}}}
      {namespace}/rgbt_tracker/pose: {{publisher: {{reliability: best_effort, depth: 1}}}}
      {namespace}/stereo/depth: {{subscription: {{reliability: best_effort}}}}
{namespace}/rgbt_tracker:
  ros__parameters:
    rgb: {{field_of_view: 1.0}}
    frame_prefix: ours_
    rgb: {{frame_id: eye}}
/rear/rgbt_tracker:
  ros__parameters: {{frame_prefix: rear_, not_ours: 1}}
usb_cam:
  ros__parameters: {{framerate: 30.0}}
"""


def list_reliabilities(endpoints):
    return [endpoint.qos_profile.reliability.name for endpoint in endpoints]


def test_applies_shared_parameter_files_remappings_and_qos_overrides(bench):
    namespace = bench.namespace
    (file := bench.directory / "robot.yaml").write_text(ROBOT_PARAMETER_FILE.format(namespace=namespace))
    swapped_topics = "rgb/image_raw:=thermal/image_raw", "thermal/image_raw:=rgb/image_raw"
    parameters = {"tracker": "dcf", "initial_box": INITIAL_BOX, "base_frame": "base", **dict.fromkeys(RETIRED, False)}
    tracker = TrackerClient(
        bench, parameters, *swapped_topics, "depth/image_raw:=stereo/depth", file=file
    ).wait_until_active()

    # The node's section applies, with a repeated group merged. Unknown shared names and retired names are ignored.
    names = ["frame_prefix", "rgb.frame_id", "rgb.field_of_view"]
    prefix, frame_id, angle = bench.call_service(GetParameters, "rgbt_tracker/get_parameters", names=names).values
    assert (prefix.string_value, frame_id.string_value, angle.double_value) == ("ours_", "eye", 1)
    [line] = tracker.process.find_log_lines("Ignoring parameters")
    assert set(line.rpartition(": ")[2].split(", ")) == {"robot_name", "speed", "base_frame"}
    for name in RETIRED:
        assert len(tracker.process.find_log_lines(f"{name} is retired")) == 1
        assert tracker.set_parameters({name: True}).successful
        assert tracker.set_parameters({name: 2}).successful
    assert "did you mean 'coast_timeout'" in tracker.set_parameters({"coast_timout": 2}).reason

    # Each remapping is applied once, so each subscription matches the QoS of its own publisher.
    cameras = SyntheticCameras(bench)
    cameras.create_publisher("rgb", reliable=False, topic="thermal/image_raw")
    cameras.create_publisher("thermal", topic="rgb/image_raw")
    cameras.wait_until(
        lambda: (
            [tracker.get_diagnostic_status(f"{camera} camera")["message"] for camera in cameras.publishers]
            == ["in use"] * 2
        )
    )
    assert tracker.get_diagnostic_status("rgb camera")["topic"] == f"{namespace}/thermal/image_raw"
    cameras.assert_target_is_tracked(tracker, 5)

    # Depth is remapped and therefore expected: its absence is reported at startup, and again after a timeout.
    cameras.wait_until(lambda: "has no publisher" in tracker.get_diagnostic_status("depth").get("message", ""))
    [line] = tracker.process.find_log_lines("No depth image")
    assert f"{namespace}/stereo/depth has no publisher" in line
    depth = bench.node.create_publisher(Image, "stereo/depth", create_qos_profile(1))

    def publish_depth():
        depth.publish(
            MESSAGES.create_image(DepthImage(cameras.publish_images(), np.full((60, 80), 4, np.float32), "eye"))
        )

    bench.wait_until(lambda: tracker.get_diagnostic_status("depth")["message"] == "arriving", on_poll=publish_depth)
    bench.wait_until(lambda: len(tracker.process.find_log_lines("No depth image")) == 2)

    assert list_reliabilities(bench.node.get_subscriptions_info_by_topic("stereo/depth")) == ["BEST_EFFORT"]
    assert list_reliabilities(bench.node.get_publishers_info_by_topic("rgbt_tracker/pose")) == ["BEST_EFFORT"]
    assert list_reliabilities(bench.node.get_publishers_info_by_topic("rgbt_tracker/bearing")) == ["RELIABLE"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("/**/rgbt_tracker: {ros__parameters: {robot_name: scout}}", "unknown parameter 'robot_name'"),
        ("/**: {ros__parameters: {qos_overrides./tf.publisher.reliability: sure}}", "reliability must be one of"),
    ],
)
def test_exits_with_the_cause_of_an_invalid_parameter_file(bench, content, cause):
    (file := bench.directory / "robot.yaml").write_text(content)
    process = bench.start_node("tracker_node", {}, file=file)
    assert process.popen.wait(STARTUP_TIMEOUT) == 2
    assert process.find_log_lines(cause)


def test_compressed_annotated_images_stay_within_2_mbit_and_follow_scale_and_rate(bench):
    tracker = TrackerClient(
        bench, {"tracker": "dcf", "initial_box": INITIAL_BOX}, "~/annotated:=view"
    ).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    jpegs = bench.subscribe(CompressedImage, "view/compressed")
    cameras.wait_until(lambda: jpegs and get_stamp_ns(jpegs[-1]) - get_stamp_ns(jpegs[0]) > 2e9)
    seconds = (get_stamp_ns(jpegs[-1]) - get_stamp_ns(jpegs[0])) / 1e9
    assert sum(len(jpeg.data) for jpeg in jpegs[:-1]) * 8 / seconds < 2e6
    assert (jpegs[0].format, jpegs[0].header.frame_id) == ("bgr8; jpeg compressed bgr8", "rgb_frame")
    assert cv2.imdecode(np.array(jpegs[0].data), cv2.IMREAD_UNCHANGED).shape == (240, 640, 3)

    assert tracker.set_parameters({"annotated.scale": 0.5, "annotated.rate": 4}).successful
    images = bench.subscribe(Image, "view")
    cameras.wait_until(lambda: len(images) >= 6)
    assert (images[-1].height, images[-1].width) == (120, 320)
    assert cv2.imdecode(np.array(jpegs[-1].data), cv2.IMREAD_UNCHANGED).shape == (120, 320, 3)
    for messages in images, jpegs:
        assert get_stamp_ns(messages[-1]) - get_stamp_ns(messages[-5]) > 3 / 4 * 1e9


def test_keeps_the_dds_transports_that_the_user_has_set(ros, monkeypatch):
    for variable in "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "ROS_LOCALHOST_ONLY":
        monkeypatch.delenv(variable, raising=False)
    assert list(environment.get_dds_environment().values()) == [str(environment.get_config_path("large_images.xml"))]
    monkeypatch.setenv("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    assert environment.get_dds_environment() == {}


LARGE_IMAGE_PUBLISHER_SCRIPT = """
import array, sys, time, rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
rclpy.init()
publisher = rclpy.create_node("camera").create_publisher(Image, sys.argv[1], qos_profile_sensor_data)
while not publisher.get_subscription_count():
    time.sleep(0.05)
time.sleep(0.5)
for _ in range(10):
    publisher.publish(Image(data=array.array("B", bytes(3_000_000))))
    time.sleep(0.1)
"""


def test_under_localhost_only_a_profile_without_udp_delivers_large_best_effort_images(bench, monkeypatch):
    with monkeypatch.context() as humble:
        humble.setattr(environment, "_DISTRIBUTION", "humble")
        humble.setenv("ROS_LOCALHOST_ONLY", "1")
        file = Path(__file__).parents[2] / "config" / environment.get_dds_profile_name()
    assert "UDPv4" not in file.read_text()
    [variable] = (name for name in os.environ if name.endswith("_DEFAULT_PROFILES_FILE"))
    monkeypatch.setenv(variable, str(file))
    images = bench.subscribe(Image, "large", reliable=False)
    camera = bench.run_command(sys.executable, "-c", LARGE_IMAGE_PUBLISHER_SCRIPT, f"{bench.namespace}/large")
    bench.wait_until(lambda: camera.has_exited)
    assert len(images) >= 9


def test_two_demos_never_share_a_domain(ros):
    # One process reserves twice, so both calls start their search at the same domain.
    script = "from rgbt_tracker_ros.ros.environment import reserve_domain_id as f; print(f(), f())"
    inherited_environment = {name: value for name, value in os.environ.items() if name != "ROS_DOMAIN_ID"}
    domains = subprocess.check_output([sys.executable, "-c", script], env=inherited_environment, text=True).split()
    assert len({*domains, os.environ["ROS_DOMAIN_ID"]}) == 3


def wrap_in_mount_namespace(size, *command):
    """Return `command` wrapped in a private mount namespace, whose /dev/shm has `size`."""
    mount = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user create a mount namespace")
    return [*wrapper, *command]


def test_the_demos_three_processes_fit_in_a_default_containers_shared_memory(bench, sequence):
    demo = bench.run_command(
        *wrap_in_mount_namespace("64m", environment.get_executable_path("demo"), sequence, "--tracker", "dcf")
    )
    assert demo.popen.wait(STARTUP_TIMEOUT) == 0
    assert not demo.find_log_lines("SHM")
    assert not demo.find_log_lines("/dev/shm")


def test_warns_of_insufficient_shared_memory_with_the_remedy(bench):
    process = bench.run_command(*wrap_in_mount_namespace("8m", environment.get_executable_path("player"), "absent"))
    process.popen.wait(STARTUP_TIMEOUT)
    [line] = process.find_log_lines("large images may be lost")
    assert "--shm-size" in line


@pytest.mark.parametrize(
    ("parameters", "remappings", "expected"),
    [
        ({"reference_camera": "thermal"}, [], "INFO.*Using the thermal camera alone"),
        ({"reference_camera": "thermal"}, ["rgb/image_raw:=usb_cam"], "WARN.*No rgb image has arrived.*no publisher"),
        ({}, [], "WARN.*No rgb image has arrived.*no publisher"),
    ],
    ids=["optional", "remapped", "reference"],
)
def test_warns_of_one_absent_camera_only_if_it_is_required(bench, parameters, remappings, expected):
    cameras = SyntheticCameras(bench)
    cameras.create_publisher("thermal")
    tracker = TrackerClient(bench, {"tracker": "dcf", **parameters}, *remappings)
    cameras.wait_until(lambda: re.search(expected, tracker.process.log), STARTUP_TIMEOUT)
    assert len(re.findall("WARN.*has arrived", tracker.process.log)) == expected.startswith("WARN")


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, {"rgb.field_of_view", "range.target_height"}),
        ({"rgb.field_of_view": 0.7}, {"range.target_height"}),
        ({"rgb.field_of_view": 0.7, "range.target_height": 1.75}, set()),
    ],
)
def test_logs_once_which_inputs_the_3d_outputs_lack(bench, parameters, expected):
    tracker = TrackerClient(bench, {"tracker": "dcf", "initial_box": INITIAL_BOX, **parameters}).wait_until_active()
    SyntheticCameras(bench).create_both_publishers().assert_target_is_tracked(tracker, 30)
    lines = tracker.process.find_log_lines("No target position is published")
    assert len(lines) == bool(expected)
    assert set(re.findall(r"rgb\.field_of_view|range\.target_height", "".join(lines))) == expected


def test_logs_when_the_missing_3d_inputs_have_been_supplied(bench):
    tracker = TrackerClient(
        bench, {"tracker": "dcf", "initial_box": INITIAL_BOX, "rgb.field_of_view": 0.7}
    ).wait_until_active()
    cameras = SyntheticCameras(bench).create_both_publishers()
    cameras.wait_until(lambda: tracker.process.find_log_lines("No target position is published"))
    assert tracker.set_parameters({"range.target_height": 1.75}).successful
    cameras.assert_target_is_tracked(tracker)
    assert len(tracker.process.find_log_lines("inputs for target positions are now complete")) == 1


@pytest.mark.parametrize("has_cv_bridge", [True, False], ids=["installed", "import_fails"])
def test_the_annotated_image_does_not_depend_on_cv_bridge(bench, tmp_path, monkeypatch, has_cv_bridge):
    if not has_cv_bridge:
        (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['cv_bridge'] = None")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    tracker = TrackerClient(bench, {"tracker": "dcf"}).wait_until_active()
    cameras, images = SyntheticCameras(bench).create_both_publishers(), bench.subscribe(Image, "rgbt_tracker/annotated")
    image = cameras.wait_until(lambda: images)[0]
    assert (image.encoding, image.header.frame_id) == ("bgr8", "rgb_frame")
    assert get_stamp_ns(image) in cameras.ground_truth
    pixels = np.reshape(image.data, (image.height, image.width, 3))
    assert np.abs(pixels[60:180, :320] - cameras.render_image("rgb")[60:180].astype(int)).max() < 4
    try:
        from cv_bridge import CvBridge

        CvBridge().cv2_to_imgmsg(pixels, "bgr8")
    except (ImportError, AttributeError, KeyError):
        has_cv_bridge = False
    assert len(tracker.process.find_log_lines("without cv_bridge")) == (not has_cv_bridge)
