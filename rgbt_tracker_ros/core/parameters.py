"""Parameters declared once, as fields of frozen dataclasses.

A field made by `parameter` carries its default, range and description. A field that holds another such
dataclass is a group, and its parameters have dotted names. The ROS declarations, the checks on a
parameter file and the reference table all come from `list_parameters`. The root of a tree may have a class
attribute `RETIRED`, with the reason for each name that is accepted and ignored.
"""

from __future__ import annotations

import dataclasses
import difflib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .errors import InputError

T = TypeVar("T")

log = logging.getLogger(__name__)

# YAML reads a bare `yes` as a boolean, and a command line leaves `true` as text.
_YES_OR_NO = dict.fromkeys(("y", "yes", "true", "on"), "yes") | dict.fromkeys(("n", "no", "false", "off"), "no")


@dataclass(frozen=True)
class Parameter:
    """The declaration of one parameter. Its type is its default's: bool, int, float, str or a tuple of floats."""

    default: Any
    description: str
    limits: tuple[float, float] | None
    choices: tuple[str, ...]
    length: int | None
    is_dynamic: bool

    def validate_value(self, name: str, value: Any) -> Any:
        """Return `value` in the declared type. Raises an `InputError` that gives `name` and the cause."""
        if isinstance(self.default, tuple):
            if not isinstance(value, list | tuple | np.ndarray) or len(value) not in (0, self.length or len(value)):
                raise InputError(f"{name} must be a list of {self.length or 'some'} numbers, not {value!r}")
            return tuple(self._validate_number(name, item, float) for item in value)
        if "yes" in self.choices and isinstance(value, bool | str):
            value = _YES_OR_NO.get(str(value).lower(), value)
        if isinstance(self.default, bool | str):
            if not isinstance(value, type(self.default)):
                expected = "true or false" if isinstance(self.default, bool) else "text"
                raise InputError(f"{name} must be {expected}, not {value!r}")
            if self.choices and value not in self.choices:
                raise InputError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}")
            return value
        return self._validate_number(name, value, type(self.default))

    def _validate_number(self, name: str, value: Any, value_type: type) -> Any:
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float | np.integer | np.floating)
            or value != value
            or value in (math.inf, -math.inf)
        ):
            raise InputError(f"{name} must be a finite number, not {value!r}")
        if value_type is int and value != math.floor(value):
            raise InputError(f"{name} must be a whole number, not {value!r}")
        low, high = self.limits or (-1e300, 1e300)
        if not low <= value <= high:
            raise InputError(f"{name} must be from {low:.10g} to {high:.10g}, not {value!r}")
        return value_type(value)


def parameter(
    default: T,
    description: str,
    limits: tuple[float, float] | None = None,
    *,
    choices: tuple[str, ...] = (),
    length: int | None = None,
    is_dynamic: bool = False,
) -> T:
    """Declare a dataclass field with its `default`, and its `description` for the reference.

    A number lies within `limits`, a string is one of `choices`, and a tuple has `length` numbers or none.
    `is_dynamic` lets a running node accept a change.
    """
    declaration = Parameter(default, description, limits, choices, length, is_dynamic)
    return dataclasses.field(default=default, metadata={"parameter": declaration})


def list_parameters(settings: Any, prefix: str = "") -> dict[str, tuple[Parameter, Any]]:
    """Return the declaration and the value of every parameter of `settings`, by `prefix` plus its dotted name."""
    parameters: dict[str, tuple[Parameter, Any]] = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            parameters |= list_parameters(value, f"{prefix}{field.name}.")
        else:
            parameters[prefix + field.name] = (field.metadata["parameter"], value)
    return parameters


def list_parameter_names(settings: Any) -> list[str]:
    """Return the dotted names that `apply_overrides` accepts for `settings`, including the retired ones."""
    return [*list_parameters(settings), *getattr(settings, "RETIRED", {})]


def apply_overrides(settings: T, overrides: Mapping[str, Any]) -> T:
    """Return `settings` with `overrides`, keyed by dotted name. Raises `InputError` for an invalid name or value."""
    declarations = list_parameters(settings)
    retired = getattr(settings, "RETIRED", {})
    validated = {}
    for name, value in overrides.items():
        if name in declarations:
            validated[name] = declarations[name][0].validate_value(name, value)
        elif name in retired:
            log.warning("The parameter %s is retired and has no effect: %s", name, retired[name])
        else:
            suggestions = difflib.get_close_matches(name.lower(), declarations, n=1)
            raise InputError(
                f"unknown parameter {name!r}" + (f"; did you mean {suggestions[0]!r}?" if suggestions else "")
            )
    return _replace_fields(settings, validated, "")


def _replace_fields(settings: Any, overrides: Mapping[str, Any], prefix: str) -> Any:
    values = {}
    for field in dataclasses.fields(settings):
        name = prefix + field.name
        value = getattr(settings, field.name)
        is_group = dataclasses.is_dataclass(value)
        values[field.name] = _replace_fields(value, overrides, name + ".") if is_group else overrides.get(name, value)
    return dataclasses.replace(settings, **values)
