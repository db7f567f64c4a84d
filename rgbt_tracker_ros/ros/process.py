"""The process-level setup of every executable: threads, signals, logging, errors and shutdown.

Third-party modules are imported inside the functions: `run_executable` must limit the threads before NumPy loads, and
reports a missing module in one line.
"""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, TypeVar

from ..core.dependencies import describe_import_error
from ..core.errors import InputError, format_error
from .heap import limit_malloc_arenas

T = TypeVar("T")

POLL_INTERVAL = 0.1
"""Seconds between checks for a signal, in every wait."""
EXIT_USAGE_ERROR = 2

_ROS_IMPORT_REMEDY = "run rosdep install, build with colcon, and source install/setup.bash"
_SHUTDOWN_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_WORKER_THREAD_NAME = "rgbt_tracker_worker"
_is_shutdown_requested = False


class ShutdownRequested(Exception):
    """The process has received SIGINT or SIGTERM."""


def run_executable(module_name: str) -> NoReturn:
    """Call `main` of `module_name` and exit with its status, or with 0 after a signal, or with `EXIT_USAGE_ERROR`."""
    for signal_number in _SHUTDOWN_SIGNALS:
        signal.signal(signal_number, _request_shutdown)
    limit_malloc_arenas()
    try:
        _limit_library_threads()
        # On the first start, importing compiles kernels.
        status = run_interruptible(lambda: importlib.import_module(module_name)).main()
    except ShutdownRequested:
        status = 0
    except (ImportError, InputError, OSError) as error:
        message = describe_import_error(error, _ROS_IMPORT_REMEDY) if isinstance(error, ImportError) else error
        print(f"{os.path.basename(sys.argv[0])}: error: {message}", file=sys.stderr)
        status = EXIT_USAGE_ERROR
    # A terminal and a launch file each send a signal, and the second would kill the interpreter during finalization.
    for signal_number in _SHUTDOWN_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    if any(thread.name == _WORKER_THREAD_NAME for thread in threading.enumerate()):
        os._exit(status)
    sys.exit(status)


def check_signals() -> None:
    """Raise `ShutdownRequested` if a signal has arrived. Raising in the handler could interrupt any callback."""
    if _is_shutdown_requested:
        raise ShutdownRequested


def spin_until(executor: Any, condition: Callable[[], bool], timeout: float) -> bool:
    """Spin `executor` until `condition` is true or `timeout` (s) has elapsed, and return `condition`'s value."""
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        check_signals()
        executor.spin_once(timeout_sec=POLL_INTERVAL)
    return condition()


def run_in_thread(function: Callable[[], T]) -> Future[T]:
    """Call `function` in a daemon thread. A `ThreadPoolExecutor` would delay the exit until compilation has ended."""
    future: Future[T] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, name=_WORKER_THREAD_NAME, daemon=True).start()
    return future


def run_interruptible(function: Callable[[], T]) -> T:
    """Return the result of `function`, or raise `ShutdownRequested` if a signal arrives first."""
    future = run_in_thread(function)
    while not wait([future], POLL_INTERVAL).done:
        check_signals()
    return future.result()


@contextmanager
def create_node_context(create_node: Callable[[], Any]) -> Iterator[tuple[Any, Any]]:
    """Initialize rclpy, and yield the result of `create_node` with its executor. The package logs through that node."""
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.logging import get_logger
    from rclpy.signals import SignalHandlerOptions

    from .environment import PACKAGE, check_shared_memory

    try:
        # rclpy's signal handlers shut the context down from another thread, during whichever call is running.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(format_error(error)) from None
    with ExitStack() as cleanup:
        cleanup.callback(rclpy.try_shutdown)
        handler = _RosLogHandler(get_logger(PACKAGE))
        log = logging.getLogger(PACKAGE)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        cleanup.callback(log.removeHandler, handler)
        check_shared_memory()
        node = create_node()
        cleanup.callback(node.destroy_node)
        handler.ros_logger = node.get_logger()
        executor = SingleThreadedExecutor()
        cleanup.callback(executor.shutdown)
        executor.add_node(node)
        yield node, executor


class _RosLogHandler(logging.Handler):
    """Forwards Python's log records to `ros_logger`."""

    def __init__(self, ros_logger: Any) -> None:
        super().__init__()
        self.ros_logger = ros_logger

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows only one severity for each call site.
        if record.levelno >= logging.ERROR:
            self.ros_logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self.ros_logger.warning(self.format(record))
        else:
            self.ros_logger.info(self.format(record))


def _limit_library_threads() -> None:
    """The matrices are small, so additional threads would only busy-wait on cores that the robot needs."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    import cv2

    cv2.setNumThreads(1)


def _request_shutdown(*_: object) -> None:
    global _is_shutdown_requested
    _is_shutdown_requested = True
