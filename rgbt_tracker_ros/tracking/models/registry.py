"""Every appearance model by name: the package's own, and those that other packages register."""

from __future__ import annotations

import logging
from importlib.metadata import entry_points

from ...core.errors import InputError
from .base import ModelSpec
from .builtin import BUILTIN

ENTRY_POINT_GROUP = "rgbt_tracker_ros.models"


def _discover_models() -> dict[str, ModelSpec]:
    models = dict(BUILTIN)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            spec = entry.load()
            if not isinstance(spec, ModelSpec):
                raise TypeError("it is not a ModelSpec")
            if not entry.name.isidentifier() or entry.name in models:
                raise InputError("its name is taken, or is not an identifier")
            models[entry.name] = spec
        except Exception as error:  # Another package's fault must not stop the other models from running.
            logging.getLogger(__name__).warning("The model %s (%s) is left out: %s", entry.name, entry.value, error)
    return models


MODELS = _discover_models()
