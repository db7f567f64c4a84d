"""Loading of `Settings` from tracker names and ROS parameter files."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import InputError, prefix_input_errors
from ..core.parameters import apply_overrides, list_parameter_names, list_parameters
from ..tracking.settings import TRACKERS
from .names import NODE_NAME, is_ros_parameter, matches_known_name
from .parameter_file import Section, read_sections
from .schema import Settings
from .yaml_files import translate_yaml_errors

log = logging.getLogger(__name__)

SettingsSource = str | Path | None
"""A tracker or preset name, a path, or `PATH:/NODE` as in `robot.yaml:/front/rgbt_tracker`. None is skipped."""


def list_presets() -> dict[str, Path]:
    """Return the parameter files that are installed with the package, by name."""
    package = Path(__file__).parents[1]
    directory = package / "config_files" if (package / "config_files").is_dir() else package.parent / "config"
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def load_settings(
    sources: SettingsSource | Sequence[SettingsSource] = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    node: str | None = None,
) -> Settings:
    """Return the defaults, overridden by each of `sources` in order and then by `overrides` (keyed by dotted name).

    `sources` is one source or a list. A file sets exactly the keys that it contains, and a tracker's name sets only
    `tracker`. `node` is as for `read_parameters`. Raises `InputError` for an invalid file, name or value.
    """
    settings = Settings()
    for source in [sources] if isinstance(sources, str | Path | None) else sources:
        if source in TRACKERS:
            settings = apply_overrides(settings, {"tracker": source})
        elif source is not None:
            settings = _apply_file(settings, str(source), node)
    return apply_overrides(settings, overrides or {})


def _apply_file(settings: Settings, source: str, node: str | None) -> Settings:
    """Return `settings` overridden by the parameter file that `source` names."""
    presets = list_presets()
    path = presets.get(source, Path(source))
    file_name, separator, node_name = source.rpartition(":/")
    if separator and Path(file_name).is_file():
        path, node = Path(file_name), f"/{node_name}"
    if not path.suffix and not path.is_file():
        names = ", ".join([*TRACKERS, *(name for name in presets if name.endswith("_paper"))])
        raise InputError(f"unknown tracker {source!r}: choose one of {names}, or give a parameter file")
    values = {
        name: value for name, value in read_parameters(path, node, warn=True).items() if not is_ros_parameter(name)
    }
    with prefix_input_errors(path):
        return apply_overrides(settings, values)


def read_parameters(path: str | Path, node: str | None = None, *, warn: bool = False) -> dict[str, Any]:
    """Return the tracker's values in the ROS parameter file or plain YAML mapping `path`, by dotted name.

    `node` is the tracker's full name. Without it, the file must have at most one tracker's section. From the sections
    that all nodes share, only the tracker's names, misspellings of them, and rclpy's own parameters are returned.
    With `warn`, a file that has no section for the node is logged.
    """
    sections = read_sections(path)
    defaults = {name: default for name, (_, default) in list_parameters(Settings()).items()}
    known_names = list_parameter_names(Settings())
    tracker_sections = _find_tracker_sections(sections, known_names)
    node = node or _infer_node_name(tracker_sections, path)
    if warn and sections and not any(section.applies_to(node) for section in tracker_sections or sections):
        patterns = ", ".join(section.pattern for section in tracker_sections or sections)
        log.warning("%s has no section for %s, and those for %s do not apply", path, node, patterns)
    values = {}
    for section in sections:
        for name, entry in section.entries.items() if section.applies_to(node) else ():
            if not section.is_shared or is_ros_parameter(name) or matches_known_name(name, known_names):
                with translate_yaml_errors(f"{path}: the value of {name}"):
                    value = yaml.SafeLoader("").construct_object(entry, deep=True)
                values[name] = _coerce_floats(value, defaults[name]) if name in defaults else value
    return values


def parse_launch_value(name: str, text: str, default: Any) -> Any:
    """Return the value of the parameter `name` from a launch argument's `text`: YAML, unless `default` is a string."""
    if isinstance(default, str):
        return text
    with translate_yaml_errors(f"the value of {name}"):
        return _coerce_floats(yaml.safe_load(text), default)


def _find_tracker_sections(sections: list[Section], known_names: Collection[str]) -> list[Section]:
    """Return the sections with the tracker's default name, or else those with mostly the tracker's parameters."""
    named_sections = [section for section in sections if section.pattern not in ("", "/**")]
    return [section for section in named_sections if section.pattern.endswith(f"/{NODE_NAME}")] or [
        section for section in named_sections if _has_mostly_known_names(section, known_names)
    ]


def _has_mostly_known_names(section: Section, known_names: Collection[str]) -> bool:
    names = [name for name in section.entries if not is_ros_parameter(name)]
    return 2 * sum(matches_known_name(name, known_names) for name in names) > len(names)


def _infer_node_name(tracker_sections: list[Section], path: str | Path) -> str:
    """Return a full node name to which all `tracker_sections` of the file `path` apply."""
    default_name = f"/{NODE_NAME}"
    names = [section.pattern.replace("/**", "").replace("*", NODE_NAME) for section in tracker_sections]
    for name in [default_name, *names, *(namespace + default_name for namespace in names)]:
        if all(section.applies_to(name) for section in tracker_sections):
            return name
    raise InputError(f"{path} has parameters for {', '.join(names)}; choose one, as in {path}:{names[0]}")


def _coerce_floats(value: Any, default: Any) -> Any:
    """Parse strings such as `1e-6` in a list, or where `default` is a float, as ROS does. YAML 1.1 needs `1.0e-6`."""
    if isinstance(value, list):
        return [_coerce_floats(item, 0.0) for item in value]
    try:
        return float(value) if isinstance(value, str) and isinstance(default, float) else value
    except ValueError:
        return value
