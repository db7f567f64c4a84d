"""The tracker node's name, and the classification of the parameter names that reach a node."""

from __future__ import annotations

import difflib
from collections.abc import Collection

NODE_NAME = "rgbt_tracker"

_MIN_MISSPELLING_RATIO = 0.85
"""The difflib ratio from which a name counts as a misspelling: about one wrong letter in seven."""
_MIN_FUZZY_NAME_LENGTH = 6
"""A shorter name is one letter from unrelated words, as `seed` is from `speed`, so only its anagrams match."""


def is_ros_parameter(name: str) -> bool:
    """Return whether rclpy itself declares the parameter `name`."""
    return name in ("use_sim_time", "start_type_description_service") or name.startswith("qos_overrides.")


def matches_known_name(name: str, known_names: Collection[str]) -> bool:
    """Return whether `name` is one of `known_names`, or a misspelling of one."""
    name = name.lower()
    if any(sorted(name) == sorted(known_name) for known_name in known_names):
        return True
    long_names = [known_name for known_name in known_names if len(known_name) >= _MIN_FUZZY_NAME_LENGTH]
    return bool(difflib.get_close_matches(name, long_names, 1, _MIN_MISSPELLING_RATIO))
