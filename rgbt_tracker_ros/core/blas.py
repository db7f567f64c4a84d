"""Keeps BLAS on one thread. On matrices as small as a tracker's, more threads cost CPU time and gain nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy  # noqa: F401  It loads the BLAS library, which must precede the search for it.

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def limit_blas_threads(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate `function` to run with one BLAS thread, and to restore the caller's thread counts afterwards."""

    @functools.wraps(function)
    def run_on_one_thread(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        # `threadpool_limits` would search the process's libraries on every call.
        threaded = [(library, count) for library in _find_blas_libraries() if (count := library.get_num_threads()) != 1]
        for library, _ in threaded:
            library.set_num_threads(1)
        try:
            return function(*arguments, **keywords)
        finally:
            for library, count in threaded:
                library.set_num_threads(count)

    return run_on_one_thread


@functools.cache
def _find_blas_libraries() -> list[Any]:
    """Return threadpoolctl's controller of each loaded BLAS library."""
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:  # The node may be installed without it, and limits BLAS through environment variables.
        return []
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
