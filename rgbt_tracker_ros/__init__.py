"""Track a target with an RGB and a thermal camera together."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.estimate import Estimate, Status
    from .core.frame import Frame
    from .core.geometry import Box
    from .tracking.tracker import Tracker

# colcon generates `msg` and `srv` into the installed package, which a checkout on the path would otherwise hide.
__path__ = pkgutil.extend_path(__path__, __name__)
__all__ = ["Box", "Estimate", "Frame", "Status", "create_tracker"]

_CORE_MODULES = {"Box": "geometry", "Estimate": "estimate", "Frame": "frame", "Status": "estimate"}


def __getattr__(name: str) -> Any:
    """Import a public class on first use, so that the launch files can import this package without NumPy."""
    if name not in _CORE_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".core.{_CORE_MODULES[name]}", __name__), name)


def create_tracker(
    tracker: str | Path | None = None,
    seed: int | None = None,
    parameters: dict[str, Any] | None = None,
    **keyword_parameters: Any,
) -> Tracker:
    """Create `tracker`: `jcda_invsr`, `mcft`, `dcf`, `jcda_invsr_paper`, `mcft_paper`, or a parameter file's path.

    `seed` seeds its random numbers. Any other parameter is a keyword, such as `reference_camera="thermal"`, or an entry
    of `parameters`, such as `{"shell.search": False}`. Raises `ValueError` for an unknown name or an invalid value.
    """
    # Imported here because the launch files import this package, and must need nothing from pip.
    from .config.loading import load_settings
    from .tracking.tracker import Tracker, warm_up

    overrides = {**(parameters or {}), **keyword_parameters, **({} if seed is None else {"seed": seed})}
    settings = load_settings(tracker, overrides)
    warm_up(settings)
    return Tracker(settings)
