"""The `tracker_node` executable: the lifecycle, the parameters and the services."""

from __future__ import annotations

import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from ..config.names import NODE_NAME, is_ros_parameter
from ..config.schema import Settings
from ..core.clock import stamp_to_nanoseconds
from ..core.dependencies import describe_import_error
from ..core.errors import InputError
from ..core.geometry import Box
from ..core.parameters import apply_overrides, list_parameters
from ..core.throttled_log import ThrottledLogger
from ..pipeline import Pipeline
from ..srv import ChooseTarget, StartTracking, StopTracking
from ..tracking.tracker import warm_up
from .heap import HeapTrimmer
from .outputs import OutputPublishers
from .parameters import declare_settings, to_python_values
from .process import (
    EXIT_USAGE_ERROR,
    ShutdownRequested,
    check_signals,
    create_node_context,
    run_in_thread,
    run_interruptible,
)
from .sync import MessageFiltersSynchronizer
from .tracking_loop import TrackingLoop

log = logging.getLogger(__name__)

MAINTENANCE_INTERVAL = 0.2
"""Seconds between queries of the ROS graph for publishers. It also bounds the latency of handling a signal."""

SUCCESS = TransitionCallbackReturn.SUCCESS
FAILURE = TransitionCallbackReturn.FAILURE


class TrackerNode(LifecycleNode):
    """The lifecycle node. When configured it has a pipeline and publishers, and when active also subscriptions."""

    def __init__(self) -> None:
        # A retired parameter can be set without being declared. `_on_parameters` rejects other undeclared names.
        super().__init__(NODE_NAME, allow_undeclared_parameters=True)
        self.settings = declare_settings(self, Settings())
        self._pipeline: Pipeline | None = None
        self._outputs: OutputPublishers | None = None
        self._loop: TrackingLoop | None = None
        self._tracker_loading: Future[None] | None = None
        self._heap = HeapTrimmer()
        self.add_on_set_parameters_callback(self._on_parameters)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(_handle_change_state, service.callback)
        self.create_service(StartTracking, "~/start", partial(self._handle_request, self._start_target))
        self.create_service(StopTracking, "~/stop", partial(self._handle_request, self._stop_target))
        self.create_service(ChooseTarget, "~/choose", partial(self._handle_request, self._choose_target))
        self.create_timer(MAINTENANCE_INTERVAL, self._run_maintenance, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Load the tracker, which may compile it, and create the publishers."""
        log.info("Loading %s", self.settings.tracker)
        try:
            self._pipeline = run_interruptible(partial(_create_pipeline, self.settings))
        except ShutdownRequested:
            return FAILURE
        except ImportError as error:
            log.error("%s", describe_import_error(error))
            return FAILURE
        except Exception as error:  # rclpy would discard it without logging
            log.error("%s", error, exc_info=not isinstance(error, InputError | OSError))
            return FAILURE
        self._outputs = OutputPublishers(self, self._pipeline)
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Subscribe, and start tracking."""
        assert self._pipeline is not None
        assert self._outputs is not None
        self._loop = TrackingLoop(self, self._pipeline, self._outputs)
        log.info("Active, with %s and sync: %s", self.settings.tracker, self.settings.sync)
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Unsubscribe, and drop the buffered images. The targets are kept."""
        if self._loop:
            self._loop.close()
        self._loop = None
        return SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Remove the targets, and destroy the publishers."""
        self.on_deactivate(state)
        if self._outputs:
            self._outputs.close()
        self._pipeline = None
        self._outputs = None
        self._tracker_loading = None
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def _run_maintenance(self) -> None:
        if self._pipeline and (loading := self._tracker_loading) and loading.done():
            self._tracker_loading = None
            loading.result()
            self._pipeline.apply_settings(self.settings)
            log.info("Tracking with %s", self.settings.tracker)
        if self._loop:
            self._loop.run_maintenance()
        self._heap.trim_heap()

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        overrides = {name: value for name, value in to_python_values(parameters).items() if not is_ros_parameter(name)}
        try:
            if overrides:
                self._apply_settings(apply_overrides(self.settings, overrides))
        except (InputError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_settings(self, settings: Settings) -> None:
        if self._pipeline:
            current_parameters = list_parameters(self.settings)
            for name, (declaration, value) in list_parameters(settings).items():
                if value != current_parameters[name][1] and not declaration.is_dynamic:
                    raise InputError(f"{name} cannot change while running; deactivate and clean up the node first")
            # The current tracker keeps running while the new one loads, which may compile it.
            self._pipeline.apply_settings(replace(settings, tracker=self._pipeline.settings.tracker))
            if settings.tracker != self.settings.tracker:
                self._tracker_loading = run_in_thread(partial(warm_up, settings))
        self.settings = settings

    def _handle_request(self, handler: Callable[[Any, Any], None], request: Any, response: Any) -> Any:
        try:
            if not self._loop:
                raise InputError("the node is not active")
            handler(request, response)
            response.success = True
        except InputError as error:
            response.message = str(error)
        return response

    def _start_target(self, request: Any, response: Any) -> None:
        assert self._loop
        box = Box(request.x, request.y, request.width, request.height)
        response.id = self._loop.start_target(box, stamp_to_nanoseconds(request.stamp), request.id or None)

    def _stop_target(self, request: Any, response: Any) -> None:
        assert self._pipeline
        self._pipeline.stop(request.id or None)

    def _choose_target(self, request: Any, response: Any) -> None:
        assert self._pipeline
        self._pipeline.set_primary_target(request.id)


def _create_pipeline(settings: Settings) -> Pipeline:
    if settings.sync != "nearest":
        MessageFiltersSynchronizer(settings)  # Raises now, and not at activation, if message_filters is missing.
    pipeline = Pipeline(settings, live=True)
    warm_up(settings)
    return pipeline


def _handle_change_state(handler: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Respond with failure to an invalid transition, for which rclpy's `handler` raises and sends no response."""
    try:
        return handler(request, response)
    except RuntimeError:
        return response


def main() -> int:
    """Spin the node until a signal arrives. Return `EXIT_USAGE_ERROR` if it cannot start."""
    warnings = ThrottledLogger()
    with create_node_context(TrackerNode) as (node, executor):
        if node.settings.autostart and (node.trigger_configure() != SUCCESS or node.trigger_activate() != SUCCESS):
            check_signals()
            return EXIT_USAGE_ERROR
        while True:
            check_signals()
            try:
                executor.spin_once()
            except Exception as error:  # a bug must drop one message, and not terminate the robot's tracker
                text = f"Continuing after an exception in a callback:\n{traceback.format_exc()}"
                warnings.warn_throttled(type(error).__name__, text, time.monotonic_ns())
