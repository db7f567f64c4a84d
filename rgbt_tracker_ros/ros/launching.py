"""The arguments and nodes of the launch files.

`ros2 launch` runs the system's Python, whichever virtual environment is active, so this module imports only ROS and
the standard library. `launch_arguments.py` resolves the arguments in a child process, in the nodes' own Python.
"""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from ament_index_python import has_resource
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

from ..config.names import NODE_NAME
from ..core.errors import InputError
from .environment import PACKAGE, get_config_path, get_dds_environment, get_executable_path

Argument = tuple[str, str | None, str]
"""A name, a default value and a description. An argument whose default is None is required."""

_COMMON_ARGUMENTS: tuple[Argument, ...] = (
    ("namespace", "", "The namespace of the nodes, and of the topics that are not given in full."),
    ("config", "", "A parameter file, or a shipped one's name. Each parameter is also an argument, and overrides it."),
    ("tracker", "", "jcda_invsr, mcft, dcf, or the name of a model from another package."),
)
_LAUNCH_CONFIGURATIONS = frozenset(
    ("emulate_tty", "launch-prefix", "launch-prefix-filter", "ros_namespace", "sigkill_timeout", "sigterm_timeout")
)
"""The configurations that launch and launch_ros read themselves."""


def describe_tracker_launch(launch_file: str) -> LaunchDescription:
    """Return the description of the tracker on a robot's cameras, for the file at the path `launch_file`."""
    arguments = (
        ("rgb", "rgb/image_raw", "The RGB image topic."),
        ("thermal", "thermal/image_raw", "The thermal image topic."),
        ("depth", "depth/image_raw", "The depth image topic."),
        ("scan", "scan", "A 2D lidar's LaserScan topic."),
        ("name", NODE_NAME, "The node's name."),
        ("use_sim_time", "", "Whether time comes from /clock."),
    )
    return LaunchDescription([*_declare_arguments(arguments), OpaqueFunction(function=_start_live, args=[launch_file])])


def describe_playback_launch(launch_file: str, source: str | None, loop: bool) -> LaunchDescription:
    """Return the description of the player and the tracker, for the file at the path `launch_file`.

    `source` and `loop` are the defaults of those arguments. When either node ends, so does the launch.
    """
    arguments = (
        ("source", source, "A bag, a sequence directory, a video, or synthetic[:SCENE][:SEED]."),
        ("rgb", "", "The RGB directory, video or bag topic, if it is not detected; none disables the camera."),
        ("thermal", "", "The same for the thermal camera."),
        ("depth", "", "The bag's depth topic, if it is not detected; none disables depth."),
        ("scan", "", "The bag's LaserScan topic, if it is not detected; none disables scans."),
        ("rviz", "false", "Whether to open rviz with the shipped configuration."),
        ("truth", "", "The box file or bag topic with the labels, or none. The first is the default initial_box."),
        ("speed", "1.0", "Recorded seconds played per second."),
        ("loop", str(loop).lower(), "Whether to start again at the end, rather than exit."),
        ("lockstep", str(not loop).lower(), "Whether the player waits for the tracker, so that no frame is dropped."),
    )
    start = OpaqueFunction(function=_start_playback, args=[launch_file])
    return LaunchDescription([*_declare_arguments(arguments), start])


def _declare_arguments(arguments: tuple[Argument, ...]) -> list[DeclareLaunchArgument]:
    return [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in (*arguments, *_COMMON_ARGUMENTS)
    ]


def _start_live(context: LaunchContext, launch_file: str) -> list[Node]:
    arguments = context.launch_configurations
    remappings = [(f"{camera}/image_raw", arguments[camera]) for camera in ("rgb", "thermal", "depth")]
    remappings.append(("scan", arguments["scan"]))
    resolved = _resolve_arguments(context, launch_file, "live", arguments["name"])
    return [_create_node(context, "tracker_node", resolved["tracker"], name=arguments["name"], remappings=remappings)]


def _start_playback(context: LaunchContext, launch_file: str) -> list[Node]:
    resolved = _resolve_arguments(context, launch_file, "playback", NODE_NAME)
    return [
        _create_node(context, "tracker_node", resolved["tracker"], name=NODE_NAME, on_exit=Shutdown()),
        _create_node(context, "player", resolved["player"], on_exit=Shutdown()),
        *([_create_rviz_node(context, **resolved["rviz"])] if resolved["rviz"] else []),
    ]


def _resolve_arguments(context: LaunchContext, launch_file: str, mode: str, node_name: str) -> dict[str, Any]:
    """Return each node's parameters. A bad argument raises `InputError`, before any node has started."""
    configurations = context.launch_configurations
    namespace = prefix_namespace(configurations.get("ros_namespace"), configurations["namespace"] or None)
    request = {
        "mode": mode,
        "node": make_namespace_absolute(prefix_namespace(namespace, node_name)),
        "is_included": not _is_on_command_line(Path(launch_file)),
        "arguments": {
            name: value
            for name, value in configurations.items()
            if isinstance(value, str) and value and name not in _LAUNCH_CONFIGURATIONS
        },
    }
    command = [get_executable_path("resolve_launch_arguments")]
    process = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    if process.returncode or not process.stdout:
        raise InputError(process.stderr.strip().replace("resolve_launch_arguments: error: ", "") or "interrupted")
    for line in process.stderr.splitlines():
        get_logger(PACKAGE).warning(line)
    return dict(json.loads(process.stdout))


def _is_on_command_line(launch_file: Path) -> bool:
    """Whether `ros2 launch` names this file itself. An included file also sees all of its parent's arguments."""
    by_package = (PACKAGE, launch_file.name) in itertools.pairwise(sys.argv)
    return by_package or launch_file.resolve() in (
        Path(argument).resolve() for argument in sys.argv if ":=" not in argument
    )


def _create_rviz_node(context: LaunchContext, fixed_frame: str, use_sim_time: bool) -> Node:
    # launch would find out only after starting the other nodes, and would then exit and leave them running.
    if not has_resource("packages", "rviz2"):
        raise InputError("rviz:=true needs rviz2: sudo apt install ros-$ROS_DISTRO-rviz2")
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=context.launch_configurations["namespace"] or None,
        arguments=["-d", str(get_config_path("demo.rviz")), *(["-f", fixed_frame] if fixed_frame else [])],
        parameters=[{"use_sim_time": use_sim_time}],
    )


def _create_node(context: LaunchContext, executable_name: str, parameters: dict[str, Any], **options: Any) -> Node:
    # By default launch_ros parses text as YAML, and a directory called 2024 would become a number.
    typed_parameters = {
        name: ParameterValue(value, value_type=str) if isinstance(value, str) else value
        for name, value in parameters.items()
    }
    return Node(
        package=PACKAGE,
        executable=executable_name,
        namespace=context.launch_configurations["namespace"] or None,
        parameters=[typed_parameters],
        additional_env=get_dds_environment(),
        output="screen",
        **options,
    )
