"""Conversion between a settings dataclass and the parameters of a node."""

from __future__ import annotations

import array
import itertools
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter as RosParameter

from ..config.names import is_ros_parameter, matches_known_name
from ..config.parameter_file import Section, read_sections
from ..core.errors import InputError
from ..core.parameters import Parameter, apply_overrides, list_parameter_names, list_parameters
from .qos import validate_qos_override

log = logging.getLogger(__name__)

SettingsT = TypeVar("SettingsT")

_MAX_FILE_BYTES = 1 << 24
"""A whole robot's parameter file may exceed the offline tools' limit, and ROS has already parsed it."""


def declare_settings(
    node: Node, defaults: SettingsT, arguments: dict[str, Any] | None = None, *, read_only: bool = False
) -> SettingsT:
    """Return `defaults` with the overrides of `node` and then `arguments` applied, and declare them as parameters.

    `read_only` applies to every parameter. Raises `InputError` for an invalid name or value, except for an unknown
    name that is set for every node of the robot and resembles none of ours.
    """
    valid_names = list_parameter_names(defaults)
    names = _read_override_names(node)
    _declare_qos_overrides(node, names)
    unknown_names = [name for name in names if name not in valid_names and not is_ros_parameter(name)]
    invalid_names = [name for name in unknown_names if names[name] or matches_known_name(name, valid_names)]
    if ignored_names := [name for name in unknown_names if name not in invalid_names]:
        log.info("Ignoring parameters that this node does not have: %s", ", ".join(ignored_names))
    overrides = dict.fromkeys(invalid_names) | _get_overrides(node, valid_names) | (arguments or {})
    settings = apply_overrides(defaults, overrides)
    declarations = [
        (name, list(value) if isinstance(value, tuple) else value, _create_descriptor(parameter, read_only))
        for name, (parameter, value) in list_parameters(settings).items()
    ]
    node.declare_parameters("", declarations, ignore_override=True)
    return settings


def declare_qos_overrides(node: Node) -> None:
    """Declare the `qos_overrides.*` parameters that the command line sets for `node`. Raises `InputError`."""
    _declare_qos_overrides(node, _read_override_names(node))


def to_python_values(parameters: Iterable[RosParameter]) -> dict[str, Any]:
    """Return the values of the ROS `parameters` by name, with arrays as lists."""
    values = {}
    for parameter in parameters:
        # ROS parses `[]` as a parameter without a value.
        value = [] if parameter.value is None else parameter.value
        values[parameter.name] = value.tolist() if isinstance(value, array.array) else value
    return values


def get_non_default_values(settings: Any) -> dict[str, Any]:
    """Return the parameter values that give a node `settings`."""
    return {name: value for name, (parameter, value) in list_parameters(settings).items() if value != parameter.default}


def _create_descriptor(parameter: Parameter, read_only: bool) -> ParameterDescriptor:
    # `apply_overrides` validates the type. Static typing would reject 2 where 2.0 is declared.
    descriptor = ParameterDescriptor(description=parameter.description, dynamic_typing=True, read_only=read_only)
    constraints = [f"One of {', '.join(parameter.choices)}."] if parameter.choices else []
    if not parameter.is_dynamic:
        constraints.append("Fixed while running.")
    descriptor.additional_constraints = " ".join(constraints)
    if parameter.limits:
        low, high = parameter.limits
        if type(parameter.default) is int:
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
        elif type(parameter.default) is float:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    return descriptor


def _declare_qos_overrides(node: Node, names: Iterable[str]) -> None:
    for name, value in _get_overrides(node, [name for name in names if name.startswith("qos_overrides.")]).items():
        validate_qos_override(name, value)
        node.declare_parameter(name, value, ParameterDescriptor(read_only=True))


def _get_overrides(node: Node, names: list[str]) -> dict[str, Any]:
    """Return the overrides of `names`. rclpy exposes only declared ones, so they are declared temporarily."""
    unset = "\N{EMPTY SET}"
    declared = node.declare_parameters("", [(name, unset, ParameterDescriptor(dynamic_typing=True)) for name in names])
    for name in names:
        node.undeclare_parameter(name)
    return {name: value for name, value in to_python_values(declared).items() if value != unset}


def _read_override_names(node: Node) -> dict[str, bool]:
    """Return each name that the command line sets for `node`, and whether it is set for that node specifically.

    rclpy has no public list of them: `automatically_declare_parameters_from_overrides` raises for a value of `[]`.
    """
    names: dict[str, bool] = {}
    for section, section_names in _read_command_line_sections():
        if section.applies_to(node.get_fully_qualified_name()):
            for name in section_names:
                names[name] = names.get(name, False) or not section.is_shared
    return names


def _read_command_line_sections() -> Iterator[tuple[Section, Iterable[str]]]:
    is_ros_argument = False
    for option, value in itertools.pairwise(sys.argv):
        is_ros_argument = option == "--ros-args" or (is_ros_argument and option != "--")
        if is_ros_argument and option in ("-p", "--param"):
            node_name, _, name = value.partition(":=")[0].rpartition(":")
            yield Section(f"/{node_name or '**'}"), [name]
        elif is_ros_argument and option == "--params-file":
            try:
                yield from ((section, section.entries) for section in read_sections(value, _MAX_FILE_BYTES))
            except InputError as error:
                log.warning("Unknown names and QoS overrides in a parameter file are ignored: %s", error)
