"""The launch files, under the real `ros2 launch`."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from bench import INITIAL_BOX, STARTUP_TIMEOUT, SyntheticCameras, TrackerOutputs, compute_mean_iou, get_stamp_ns
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import GetParameters
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D

from rgbt_tracker_ros.core.dependencies import PIP_MODULES
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.output.messages import bounding_box_to_box
from rgbt_tracker_ros.tracking.settings import TRACKERS

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="ros2 launch has no wheel; it comes with ROS 2")
LAUNCH_FILE = Path(__file__).resolve().parents[2] / "launch" / "tracker.launch.py"


def run_launch_file(bench, name, *arguments):
    return bench.run_command(
        "ros2", "launch", "rgbt_tracker_ros", f"{name}.launch.py", f"namespace:={bench.namespace}", *arguments
    )


@pytest.mark.parametrize("argument", [*(f"tracker:={name}" for name in TRACKERS), "sync:=approximate"])
def test_the_demo_tracks_and_exits_cleanly_on_sigint(bench, argument):
    outputs, labels = TrackerOutputs(bench), bench.subscribe(Detection2D, "rgb/ground_truth")
    process = run_launch_file(bench, "demo", argument)
    bench.wait_until(lambda: len(outputs.detections) >= 30 or process.has_exited, STARTUP_TIMEOUT)
    assert process.stop() == 0
    assert len(process.find_log_lines("process has finished cleanly")) == 2
    assert not process.find_log_lines("ERROR")
    assert argument.partition(":=")[2] in process.find_log_lines("Active")[0]
    label_boxes = {get_stamp_ns(label): tuple(bounding_box_to_box(label.bbox)) for label in labels}
    detections = [detection for detection in outputs.detections if get_stamp_ns(detection) in label_boxes]
    boxes = [tuple(bounding_box_to_box(detection.bbox)) for detection in detections]
    assert compute_iou(boxes, [label_boxes[get_stamp_ns(detection)] for detection in detections]).mean() > 0.5


def test_the_tracker_takes_topics_and_parameters_as_arguments(bench):
    outputs, cameras = TrackerOutputs(bench), SyntheticCameras(bench)
    cameras.create_publisher("rgb", topic="colour/image")
    cameras.create_publisher("thermal", topic="boson/image")
    arguments = "rgb:=colour/image", "thermal:=boson/image", "config:=mcft_paper", "frame_prefix:=2"
    run_launch_file(bench, "tracker", *arguments, f"initial_box:={[*INITIAL_BOX[:3], 48.0]}")
    cameras.wait_until(lambda: outputs.detections, STARTUP_TIMEOUT)
    cameras.assert_target_is_tracked(outputs, 10)


@pytest.mark.parametrize(("arguments", "expected"), [((), True), (("use_sim_time:=false",), False)])
def test_simulated_time_comes_from_the_parameter_file_unless_it_is_an_argument(bench, tmp_path, arguments, expected):
    (file := tmp_path / "robot.yaml").write_text("/**: {ros__parameters: {use_sim_time: true, autostart: false}}")
    run_launch_file(bench, "tracker", f"config:={file}", *arguments)
    (value,) = bench.call_service(GetParameters, "rgbt_tracker/get_parameters", names=["use_sim_time"]).values
    assert value.bool_value is expected


def test_an_including_launch_file_sets_the_namespace_and_robot_wide_parameters(bench, tmp_path):
    (tmp_path / "robot.yaml").write_text(f"""
/**: {{ros__parameters: {{autostart: false, robot_name: scout}}}}
{bench.namespace}/front/rgbt_tracker: {{ros__parameters: {{seed: 1}}}}
{bench.namespace}/rear/rear_tracker:
  ros__parameters: {{seed: 2, qos_overrides./tf.publisher.depth: 7, thermal.rectified: yes}}
""")
    arguments = {"namespace": "rear", "name": "rear_tracker", "config": "robot.yaml", "rgb.rectified": "no"}
    (tmp_path / "robot.launch.py").write_text(f"""
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch_ros.actions import PushRosNamespace, SetParameter

def generate_launch_description():
    tracker = IncludeLaunchDescription({str(LAUNCH_FILE)!r}, launch_arguments={list(arguments.items())})
    own_argument = DeclareLaunchArgument("map", default_value="office.yaml")
    robot_wide = [PushRosNamespace({bench.namespace!r}), SetParameter("wheel_base", 0.4)]
    return LaunchDescription([own_argument, *robot_wide, tracker])
""")
    bench.run_command("ros2", "launch", tmp_path / "robot.launch.py")
    request = Transition(id=Transition.TRANSITION_CONFIGURE)
    assert bench.call_service(ChangeState, "rear/rear_tracker/change_state", transition=request).success
    names = ["seed", "qos_overrides./tf.publisher.depth", "rgb.rectified", "thermal.rectified"]
    seed, depth, *rectified = bench.call_service(GetParameters, "rear/rear_tracker/get_parameters", names=names).values
    assert (seed.integer_value, depth.integer_value, [value.string_value for value in rectified]) == (
        2,
        7,
        ["no", "yes"],
    )


def test_a_replay_publishes_every_frame_and_exits(bench, sequence):
    outputs = TrackerOutputs(bench)
    process = run_launch_file(bench, "replay", f"source:={sequence}", "autostart:=false")
    # The replay is shorter than discovery can be, so it begins only once the node has responded to the bench.
    assert outputs.change_state("configure")
    assert outputs.change_state("activate")
    bench.wait_until(lambda: process.has_exited, STARTUP_TIMEOUT)
    assert process.stop() == 0
    assert not process.find_log_lines("ERROR")
    assert len(outputs.detections) == 40
    assert compute_mean_iou(outputs.detections, sequence) > 0.6


@pytest.mark.parametrize("name", ["tracker", "demo", "replay"])
def test_starts_from_a_python_that_lacks_the_pip_packages(bench, sequence, name):
    script = f"""
import sys
sys.modules.update(dict.fromkeys({(*PIP_MODULES, "numpy", "cv2", "scipy")}))
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription
path, *arguments = sys.argv[1:]
include = IncludeLaunchDescription(path, launch_arguments=[argument.split(":=") for argument in arguments])
service = LaunchService()
service.include_launch_description(LaunchDescription([include]))
sys.exit(service.run())
"""
    source = [f"source:={sequence}"] if name == "replay" else []
    path = LAUNCH_FILE.with_name(f"{name}.launch.py")
    process = bench.run_command(sys.executable, "-c", script, path, f"namespace:={bench.namespace}", *source)
    bench.wait_until(lambda: process.find_log_lines("Active") or process.has_exited, STARTUP_TIMEOUT)
    assert process.find_log_lines("Active")
    assert not process.find_log_lines("ERROR")


def test_a_replay_without_labels_takes_its_box_and_its_calibration_from_arguments(bench, sequence):
    transforms, labels = bench.subscribe(TFMessage, "/tf"), bench.subscribe(Detection2D, "rgb/ground_truth")
    arguments = "truth:=none", f"initial_box:={INITIAL_BOX}", "rgb.field_of_view:=0.7", "range.target_height:=1.75"
    process = run_launch_file(bench, "replay", f"source:={sequence}", "loop:=true", *arguments)

    def find_target_transform():
        return next(
            (item for message in transforms for item in message.transforms if item.child_frame_id == "target"), None
        )

    position = bench.wait_until(find_target_transform, STARTUP_TIMEOUT)
    focal_length = 160 / np.tan(0.35)
    assert position.transform.translation.z == pytest.approx(1.75 * focal_length / INITIAL_BOX[3], rel=0.1)
    assert not labels
    assert not process.find_log_lines("field_of_view")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("tracker:=kcf", "tracker must be one of"),
        ("rgb.feild_of_view:=0.7", "did you mean 'rgb.field_of_view'"),
        ("map:=office.yaml", "unknown launch argument 'map'"),
    ],
)
def test_an_invalid_argument_aborts_the_launch_with_its_cause(bench, argument, message):
    process = run_launch_file(bench, "tracker", argument)
    assert process.popen.wait(STARTUP_TIMEOUT) != 0
    assert process.find_log_lines(message)
    assert not process.find_log_lines("process started")


def test_a_missing_rviz_aborts_the_launch_before_any_node_has_started(bench):
    if pytest.importorskip("ament_index_python").has_resource("packages", "rviz2"):
        pytest.skip("rviz2 is installed")
    process = run_launch_file(bench, "demo", "rviz:=true")
    assert process.popen.wait(STARTUP_TIMEOUT) != 0
    assert process.find_log_lines("needs rviz2")
    assert not process.find_log_lines("process started")
