"""The work of an active node: push the inputs, track, and publish."""

from __future__ import annotations

import time

from rclpy.node import Node

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.geometry import Box
from ..pipeline import Pipeline
from .commands import OperatorCommands
from .detection_queue import DetectionQueue
from .diagnostics import Diagnostics
from .input_monitor import InputMonitor
from .inputs import InputSubscriptions
from .outputs import OutputPublishers

TIME_SLICE = 0.02
"""Seconds of tracking after which control returns to the executor. Each return costs a large fraction of a frame."""


class TrackingLoop:
    """Drives `pipeline` from the subscriptions of `node` and publishes to `outputs`, on the executor's thread.

    Whatever the backlog of frames, services run after each `TIME_SLICE`.
    """

    def __init__(self, node: Node, pipeline: Pipeline, outputs: OutputPublishers) -> None:
        self._node = node
        self._pipeline = pipeline
        self._outputs = outputs
        self._inputs = InputSubscriptions(node, pipeline, self._on_message)
        self._monitor = InputMonitor(pipeline, self._inputs)
        self._diagnostics = Diagnostics(node, pipeline, self._inputs, self._monitor)
        self._detections = DetectionQueue(node, pipeline, self._on_message)
        self._commands = OperatorCommands(node, pipeline, outputs.annotated, self._on_message)
        self._command_subscriptions = [self._detections.subscription, *self._commands.subscriptions]
        for subscription in self._command_subscriptions:
            subscription.match_publishers()
        self._newest_stamp_ns: int | None = None
        self._yield_end_time = 0.0
        self._timer = node.create_timer(1.0, self._run_time_slice)

    def run_maintenance(self) -> None:
        """Match the publishers, delete stale markers and publish diagnostics. Call this several times a second."""
        self._inputs.refresh_subscriptions()
        for subscription in self._command_subscriptions:
            subscription.match_publishers()
        self._monitor.check_topics()
        self._on_message()
        self._outputs.delete_markers_except([target.id for target in self._pipeline.targets])
        self._diagnostics.publish_if_due()

    def start_target(self, box: Box, stamp_ns: int, target_id: int | None) -> int:
        """Start a target, or restart `target_id`, on `box` in the image of `stamp_ns`. Return its id.

        Raises `InputError` if the box or the id is refused.
        """
        if target_id is not None and target_id not in {target.id for target in self._pipeline.targets}:
            raise InputError(f"there is no target {target_id} to move; send id 0 to start a new one")
        self._inputs.push_messages()
        return self._pipeline.start(box, stamp_ns, target_id, now_ns=self._inputs.get_time_ns()).id

    def close(self) -> None:
        """Unsubscribe, and drop the buffered images. The pipeline keeps its targets."""
        self._node.destroy_timer(self._timer)
        self._outputs.delete_markers_except([])
        self._inputs.close()
        for subscription in self._command_subscriptions:
            subscription.close()
        self._diagnostics.close()
        self._pipeline.drop_images()

    def _on_message(self) -> None:
        # During a backlog only the timer tracks. Otherwise every ready callback would, before any service ran.
        if time.monotonic() >= self._yield_end_time:
            self._run_time_slice()

    def _run_time_slice(self) -> None:
        """Track the frames that are ready, for at most `TIME_SLICE`, and set the timer to the next deadline."""
        self._timer.cancel()
        self._inputs.push_messages()
        end_time = time.monotonic() + TIME_SLICE
        has_backlog = True
        while has_backlog and time.monotonic() < end_time:
            self._commands.process_messages(self._inputs.get_time_ns)
            self._track_frames()
            had_detections = self._detections.process_next(self._newest_stamp_ns, self._inputs.get_time_ns)
            # Taking new images here, and not through the executor, preserves their receipt times.
            has_backlog = self._inputs.push_messages(require_image=True) or had_detections
        self._yield_end_time = time.monotonic() + TIME_SLICE if has_backlog else 0.0
        deadline_ns = 0 if has_backlog else self._pipeline.deadline_ns
        delays_ns = [] if deadline_ns is None else [deadline_ns - self._inputs.get_time_ns()]
        if backoff := self._detections.get_backoff_seconds():
            delays_ns.append(round(backoff * NANOSECONDS_PER_SECOND))
        if delays_ns:
            self._timer.timer_period_ns = max(min(delays_ns), 0)
            self._timer.reset()

    def _track_frames(self) -> None:
        start_time = time.perf_counter()
        for result in self._pipeline.poll(self._inputs.pushed_until_ns):
            self._outputs.publish_result(result)
            if result.pair.images:
                self._newest_stamp_ns = result.stamp_ns
                self._diagnostics.processing_time = time.perf_counter() - start_time
            if result.targets:
                self._monitor.check_3d_inputs(result.frame.stamp)
