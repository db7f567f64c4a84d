"""The launch files' arguments, through the executable that resolves them. It runs where `ros2 launch` is absent."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from bench import INITIAL_BOX, STARTUP_TIMEOUT

from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.parameters import list_parameters
from rgbt_tracker_ros.recordings.bags.writer import write_bag
from rgbt_tracker_ros.recordings.synthetic import SyntheticRecording, scenes
from rgbt_tracker_ros.ros.environment import get_executable_path
from rgbt_tracker_ros.ros.launch_arguments import LaunchRequest, resolve_live, resolve_playback


def resolve_tracker(arguments, is_included=False):
    return resolve_live(LaunchRequest("live", "/rgbt_tracker", is_included, arguments))["tracker"]


def resolve_replay(arguments):
    return resolve_playback(LaunchRequest("playback", "/rgbt_tracker", False, arguments))


def run_executable(arguments):
    request = {"mode": "live", "node": "/rgbt_tracker", "is_included": False, "arguments": arguments}
    command = [get_executable_path("resolve_launch_arguments")]
    return subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, timeout=STARTUP_TIMEOUT)


def test_the_executable_prints_json_or_a_one_line_error():
    assert json.loads(run_executable({"rgb.field_of_view": "0.7"}).stdout) == {"tracker": {"rgb.field_of_view": 0.7}}
    process = run_executable({"seed": "many"})
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (2, "", 1)
    assert "seed must be a finite number" in process.stderr


def test_every_parameter_reaches_the_node_even_at_its_default():
    expected = {name: value for name, (_, value) in list_parameters(Settings()).items() if value not in ((), "")}
    arguments = {name: value if isinstance(value, str) else json.dumps(value) for name, value in expected.items()}
    assert resolve_tracker(arguments) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("frame_prefix", "2", "2"),
        ("sync_slop", "2e-2", 0.02),
        ("publish_tf", "False", False),
        ("rgb.rectified", "true", "yes"),
        ("rgb.ignore", "[0, 0, 10, 20.5]", (0.0, 0.0, 10.0, 20.5)),
        ("qos_overrides./tf.publisher.depth", "7", 7),
    ],
)
def test_parses_a_value_as_its_parameters_type(name, text, expected):
    assert resolve_tracker({name: text}) == {name: expected}


@pytest.mark.parametrize("is_included", [False, True])
@pytest.mark.parametrize(
    ("name", "expected"),
    [("rgb.feild_of_view", "rgb.field_of_view"), ("Tracker", "tracker"), ("namepsace", "namespace"), ("rbg", "rgb")],
)
def test_refuses_a_misspelled_name_and_suggests_the_valid_one(name, expected, is_included):
    with pytest.raises(InputError, match=f"unknown launch argument '{name}'; did you mean '{expected}'"):
        resolve_tracker({name: "1"}, is_included)


def test_accepts_an_unrelated_name_only_from_an_including_file(caplog):
    with pytest.raises(InputError, match="unknown launch argument 'map'"):
        resolve_tracker({"map": "office.yaml"})
    assert resolve_tracker({"map": "office.yaml"}, is_included=True) == {}
    assert "are not the tracker's: map" in caplog.text
    with pytest.raises(InputError, match=r"unknown launch argument 'rgb\.fov'"):
        resolve_tracker({"rgb.fov": "0.7"}, is_included=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"initial_box": "[1, 2"}, "the value of initial_box is not valid YAML"),
        ({"use_sim_time": "1"}, "use_sim_time must be true or false"),
        ({"rviz": "flase"}, "rviz must be true or false"),
        ({"speed": "0"}, "speed must be from"),
        ({"rgb": "none", "rgb.source": "left"}, "rgb and rgb.source are one argument"),
        ({"name": "front"}, "unknown launch argument 'name'"),
    ],
)
def test_a_replay_refuses_a_bad_argument(arguments, message):
    with pytest.raises(InputError, match=message):
        resolve_replay({"source": "synthetic", **arguments})


def test_a_replay_gives_each_node_its_own_parameters(sequence):
    nodes = resolve_replay({"source": str(sequence), "rgb.scale": "0.5", "rgb.field_of_view": "0.7", "thermal": "none"})
    assert nodes["tracker"] == {
        "rgb.field_of_view": 0.7,
        "reference_camera": "rgb",
        "initial_box": [value / 2 for value in INITIAL_BOX],
        "use_sim_time": True,
    }
    assert nodes["player"] == {
        "source": str(sequence),
        "rgb.scale": 0.5,
        "thermal.source": "none",
        "from_first_label": True,
        "clock": True,
    }


def test_a_replay_without_simulated_time_stamps_the_images_with_the_present_time():
    nodes = resolve_replay({"source": "synthetic", "use_sim_time": "false", "rviz": "true"})
    assert nodes["tracker"]["use_sim_time"] is False
    assert nodes["rviz"]["use_sim_time"] is False
    assert nodes["player"]["restamp"]
    assert "clock" not in nodes["player"]


def test_truth_none_disables_the_labels_and_logs_that_no_target_starts(sequence, caplog):
    nodes = resolve_replay({"source": str(sequence), "truth": "none"})
    assert "initial_box" not in nodes["tracker"]
    assert "from_first_label" not in nodes["player"]
    assert "set initial_box or acquire.mode" in caplog.text


def test_rviz_gets_the_root_of_the_recordings_tf_tree_as_its_fixed_frame(sequence, tmp_path):
    assert resolve_replay({"source": str(sequence), "rviz": "true"})["rviz"]["fixed_frame"] == "rgb_optical_frame"
    write_bag(SyntheticRecording(replace(scenes.default(), duration=0.1)), tmp_path / "bag")
    assert resolve_replay({"source": str(tmp_path / "bag"), "rviz": "true"})["rviz"]["fixed_frame"] == "odom"


def test_the_modules_that_launch_imports_do_not_load_numpy():
    script = "import sys, rgbt_tracker_ros.ros.environment, rgbt_tracker_ros.config.names; print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
