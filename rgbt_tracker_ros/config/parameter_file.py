"""ROS parameter files: their sections, and which of those apply to a node."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ..core.errors import InputError
from .yaml_files import read_limited_bytes, translate_yaml_errors

MAX_FILE_BYTES = 1 << 18
_PARAMETERS_KEY = "ros__parameters"


@dataclass
class Section:
    """The parameters that a file lists under one node name."""

    pattern: str
    """A full node name, in which `*` matches one token and `**` any number. Empty for a plain YAML mapping."""
    entries: dict[str, yaml.Node] = field(default_factory=dict)
    """By dotted name. They are parsed on demand, since another node's values need not be valid for PyYAML."""

    @property
    def is_shared(self) -> bool:
        """Whether the section addresses nodes of any name, as `/**` and `/robot/*` do."""
        return self.pattern.endswith("*")

    def applies_to(self, node: str) -> bool:
        """Return whether ROS applies this section to the node whose full name is `node`."""
        expression = re.escape(self.pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
        return not self.pattern or re.fullmatch(expression, node) is not None


def read_sections(path: str | Path, max_bytes: int = MAX_FILE_BYTES) -> list[Section]:
    """Return the sections of the file `path`, of up to `max_bytes`, in the order in which ROS applies them.

    As in ROS, a repeated section or group is merged, and a repeated name keeps its last value.
    Raises an `InputError` that names the file.
    """
    try:
        content = read_limited_bytes(path, max_bytes)
    except OSError as error:
        raise InputError(f"cannot read the parameter file {path}: {error.strerror}") from None
    with translate_yaml_errors(path):
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(content)):
            raise InputError("ROS parameter files cannot use an alias")
        leaves = [leaf for root in yaml.compose_all(content, yaml.SafeLoader) for leaf in _iterate_leaves(root, ())]
    sections: dict[str, Section] = {}
    for keys, value in leaves:
        pattern = ""
        if _PARAMETERS_KEY in keys:
            index = keys.index(_PARAMETERS_KEY)
            pattern = "/" + "/".join(key.strip("/") for key in keys[:index] if key.strip("/")) if index else ""
            keys = keys[index + 1 :]
        if keys:
            sections.setdefault(pattern, Section(pattern)).entries[".".join(keys)] = value
        elif value.tag != "tag:yaml.org,2002:null":
            raise InputError(f"{path} must contain `name: value` lines")
    return list(sections.values())


def _iterate_leaves(node: yaml.Node, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], yaml.Node]]:
    """Yield each value under `node` that is not a mapping, with its key path, which starts with `keys`."""
    if not isinstance(node, yaml.MappingNode):
        yield keys, node
        return
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"the key on line {key.start_mark.line + 1} is not a string")
        yield from _iterate_leaves(value, (*keys, key.value))
