"""The `resolve_launch_arguments` executable: a launch file's arguments as its nodes' parameters.

`launching.py` writes a `LaunchRequest` to standard input as JSON, and reads the parameters from standard output.
"""

from __future__ import annotations

import difflib
import json
import logging
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from ..cameras.image import CameraImage
from ..config.loading import load_settings, parse_launch_value, read_parameters
from ..config.names import is_ros_parameter, matches_known_name
from ..config.schema import Settings
from ..core.compiled import disable_compilation_warning
from ..core.errors import InputError
from ..core.parameters import apply_overrides, list_parameter_names, list_parameters
from ..core.transform_buffer import Transform
from ..recordings import Recording
from ..recordings.synthetic.recording import WORLD_FRAME, SyntheticRecording
from .parameters import get_non_default_values
from .player_settings import PlayerSettings, open_player_recording

log = logging.getLogger(__name__)

Parameters = dict[str, Any]

_SENSORS = ("rgb", "thermal", "depth", "scan")
_FILE_ARGUMENTS = ("namespace", "config", "use_sim_time", *_SENSORS)
"""The arguments that every launch file has besides the tracker's parameters."""
_FRAME_SEARCH_MESSAGE_COUNT = 50
"""How many of a recording's first messages are read to find the root of its TF tree."""


@dataclass(frozen=True)
class LaunchRequest:
    """The launch configurations to resolve."""

    mode: Literal["live", "playback"]
    node: str
    """The tracker's full name."""
    is_included: bool
    """Whether another launch file includes this one, so that `arguments` holds that file's too."""
    arguments: dict[str, str]
    """The non-empty launch arguments, by name."""


def resolve_live(request: LaunchRequest) -> Parameters:
    """Return the parameters of the tracker. Raises `InputError` for a bad name or value in `request`."""
    _check_names(request, ["name"])
    return {"tracker": _resolve_tracker(request)[1]}


def resolve_playback(request: LaunchRequest) -> Parameters:
    """Return the parameters of the tracker, the player and rviz. Raises as `resolve_live`, and for a bad recording."""
    arguments = request.arguments
    _check_names(request, ["rviz", *list_parameters(PlayerSettings())])
    settings, tracker_parameters = _resolve_tracker(request)
    use_sim_time = _parse_flag(arguments, "use_sim_time", default=True)
    player_values = {"clock": use_sim_time, "restamp": not use_sim_time} | _parse_player_arguments(arguments)
    player_settings = apply_overrides(PlayerSettings(), player_values | {"reference_camera": settings.reference_camera})
    recording = open_player_recording(player_settings)

    defaults: Parameters = {"reference_camera": recording.reference}
    if not settings.initial_box and settings.acquire.mode == "none":
        if recording.ground_truth:
            scale = getattr(player_settings, recording.reference).scale
            defaults["initial_box"] = [scale * float(value) for value in recording.ground_truth.get_first_label()[1]]
        else:
            log.warning("No labels start a target: set initial_box or acquire.mode, or call the service ~/start")
    if not settings.fixed_frame and isinstance(recording, SyntheticRecording):
        defaults["fixed_frame"] = WORLD_FRAME
    settings = apply_overrides(settings, defaults)
    from_first_label = player_values.get("from_first_label", "initial_box" in defaults)
    player_settings = apply_overrides(
        player_settings, {"reference_camera": recording.reference, "from_first_label": from_first_label}
    )
    rviz = None
    if _parse_flag(arguments, "rviz", default=False):
        fixed_frame = settings.fixed_frame or _find_root_frame(recording, settings)
        rviz = {"fixed_frame": fixed_frame, "use_sim_time": use_sim_time}
    return {
        "tracker": tracker_parameters | defaults | {"use_sim_time": use_sim_time},
        "player": get_non_default_values(player_settings),
        "rviz": rviz,
    }


def _check_names(request: LaunchRequest, other_names: Collection[str]) -> None:
    """Refuse unknown arguments. Those of an including file are refused only if they resemble ours."""
    valid_names = [*list_parameter_names(Settings()), *_FILE_ARGUMENTS, *other_names]
    groups = tuple({f"{name.partition('.')[0]}." for name in valid_names if "." in name})
    unknown_names = [name for name in request.arguments if name not in valid_names and not is_ros_parameter(name)]
    for name in unknown_names:
        if not request.is_included or name.startswith(groups) or matches_known_name(name, valid_names):
            matches = difflib.get_close_matches(name.lower(), valid_names, n=1)
            hint = f"did you mean {matches[0]!r}?" if matches else "see --show-args, and docs/parameters.md"
            raise InputError(f"unknown launch argument {name!r}; {hint}")
    if unknown_names:
        log.warning("These arguments of the including launch file are not the tracker's: %s", ", ".join(unknown_names))


def _resolve_tracker(request: LaunchRequest) -> tuple[Settings, Parameters]:
    """Return the tracker's settings, and the parameters that give them to the node."""
    arguments = request.arguments
    config = arguments.get("config")
    overrides = _parse_arguments(arguments, Settings())
    settings = load_settings(config, overrides, node=request.node)
    file_values = read_parameters(config, request.node) if config and Path(config).is_file() else {}
    ros_parameters = {name: value for name, value in file_values.items() if is_ros_parameter(name)}
    ros_parameters |= {
        name: parse_launch_value(name, text, None) for name, text in arguments.items() if is_ros_parameter(name)
    }
    _check_flag("use_sim_time", ros_parameters.get("use_sim_time", False))
    # A value that equals its default must still override an including file's SetParameter. launch_ros refuses [].
    explicit_parameters = {
        name: value
        for name, (_, value) in list_parameters(settings).items()
        if (name in overrides or name in file_values) and value != ()
    }
    return settings, get_non_default_values(settings) | explicit_parameters | ros_parameters


def _parse_arguments(arguments: dict[str, str], settings: Any) -> Parameters:
    """Return the `arguments` that are parameters of `settings`, as values."""
    defaults = dict.fromkeys(list_parameter_names(settings), "") | {
        name: pair[1] for name, pair in list_parameters(settings).items()
    }
    return {
        name: parse_launch_value(name, text, defaults[name]) for name, text in arguments.items() if name in defaults
    }


def _parse_player_arguments(arguments: dict[str, str]) -> Parameters:
    """A name that both nodes have, such as `rgb.field_of_view`, is the tracker's."""
    tracker_names = list_parameter_names(Settings())
    player_arguments = {name: text for name, text in arguments.items() if name not in tracker_names}
    for sensor in arguments.keys() & _SENSORS:
        if player_arguments.setdefault(f"{sensor}.source", arguments[sensor]) != arguments[sensor]:
            raise InputError(f"{sensor} and {sensor}.source are one argument, and have different values")
    return _parse_arguments(player_arguments, PlayerSettings())


def _parse_flag(arguments: dict[str, str], name: str, default: bool) -> bool:
    return _check_flag(name, parse_launch_value(name, arguments[name], default)) if name in arguments else default


def _check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


def _find_root_frame(recording: Recording, settings: Settings) -> str:
    """Return the root of the TF tree that holds the reference camera, from which rviz can transform every marker."""
    frame = str(getattr(settings, recording.reference).frame_id)
    parents = {}
    for _, message in islice(recording, _FRAME_SEARCH_MESSAGE_COUNT):
        if isinstance(message, Transform):
            parents[message.child] = message.parent
        elif isinstance(message, CameraImage) and message.camera == recording.reference:
            frame = frame or message.frame_id
    while frame in parents:
        frame = parents.pop(frame)
    return frame


def main() -> int:
    """Resolve one request."""
    disable_compilation_warning()
    request = LaunchRequest(**json.load(sys.stdin))
    # A model from another package may print as it is imported.
    with redirect_stdout(sys.stderr):
        parameters = resolve_live(request) if request.mode == "live" else resolve_playback(request)
    json.dump(parameters, sys.stdout)
    return 0
