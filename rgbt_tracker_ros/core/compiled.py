"""Decorators that compile plain loops with numba.

numba's cache tracks only the file of the decorated function. So a compiled function calls only functions of its own
module. Loops vectorise when the inner one is contiguous and its arithmetic stays in float32, which takes an explicit
`np.float32` around every constant. An unsigned index saves numba's check for negative values.
"""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

# numba imports `coverage` if it can, which costs time at every start, and fails with Ubuntu 24.04's old one.
_is_hiding_coverage = "coverage" not in sys.modules
if _is_hiding_coverage:
    sys.modules["coverage"] = cast(Any, None)
try:
    import numba
    from numba.core import event
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"numba cannot be imported ({error}). On Ubuntu 22.04 run `sudo apt install python3-numba`. "
        "On later releases it comes from pip: see Install in docs/robot.md, which leaves the system's NumPy alone."
    ) from error
finally:
    if _is_hiding_coverage:
        del sys.modules["coverage"]

log = logging.getLogger(__name__)

Float32Array = NDArray[np.float32]
Function = TypeVar("Function", bound=Callable[..., Any])

# Reassociation lets sums vectorise. The flags that assume no NaN are omitted, as thermal images contain NaN.
_NUMBA_OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy", "nogil": True}


class _CompilationListener(event.Listener):
    """Logs once that compilation has started. Loading from the cache raises no event."""

    has_logged = False
    can_cache = True

    def on_start(self, start_event: Any) -> None:
        if self.has_logged or not start_event.data["dispatcher"].py_func.__module__.startswith("rgbt_tracker_ros."):
            return
        self.has_logged = True
        frequency = "at every start until NUMBA_CACHE_DIR names a writable directory"
        if self.can_cache:
            frequency = "once for each tracker"
        log.warning("Compiling the trackers. This takes up to a minute, and happens %s.", frequency)

    def on_end(self, end_event: Any) -> None:
        pass


_listener = _CompilationListener()
event.register("numba:compile", _listener)


def disable_compilation_warning() -> None:
    """Do not log that compilation has started: for a process that runs no tracker, beside one that does."""
    _listener.has_logged = True


def compiled(function: Function) -> Function:
    """Compile `function` on its first call, and cache it beside the source or in the user's cache directory."""
    return _create_dispatcher(function, None)


def compile_image_function(pixel_types: Sequence[type], scalar_count: int) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function at import, for images of `pixel_types` in any memory layout.

    The function takes a rows × columns × channels image, a C-contiguous 3D float32 output, and `scalar_count` floats.
    Without fixed signatures numba compiles once for each layout, which would stall the first frame that has a new one.
    """
    signatures = [
        (
            numba.types.Array(numba.from_dtype(np.dtype(pixel_type)), 3, "A", readonly=True, aligned=False),
            numba.float32[:, :, ::1],
            *[numba.float32] * scalar_count,
        )
        for pixel_type in pixel_types
    ]
    return functools.partial(_create_dispatcher, signatures=signatures)


def _create_dispatcher(function: Function, signatures: list[Any] | None) -> Function:
    """Return `numba.njit` of `function` with `signatures`, cached if any cache directory is writable."""
    try:
        return cast(Function, numba.njit(signatures, cache=True, **_NUMBA_OPTIONS)(function))
    except RuntimeError:  # numba has found no writable directory.
        _listener.can_cache = False
        return cast(Function, numba.njit(signatures, **_NUMBA_OPTIONS)(function))
