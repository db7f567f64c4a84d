"""The pipeline's health on `/diagnostics`."""

from __future__ import annotations

import math
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.estimate import Status
from ..core.frame import Camera
from ..pipeline import Pipeline
from ..targets.result import Health, TargetState
from .input_monitor import InputMonitor
from .inputs import InputSubscriptions
from .interfaces import MESSAGES
from .qos import create_publisher

MIN_PUBLISH_INTERVAL = 0.9
"""Seconds. With maintenance at 5 Hz, this gives one message a second."""


class Diagnostics:
    """Publishes a status for each sensor of `inputs`, one for `pipeline`, and one for each target."""

    def __init__(self, node: Node, pipeline: Pipeline, inputs: InputSubscriptions, monitor: InputMonitor) -> None:
        self.processing_time = math.nan
        """Seconds that the last frame took, including publishing."""
        self._node = node
        self._pipeline = pipeline
        self._inputs = inputs
        self._monitor = monitor
        self._publisher = create_publisher(node, DiagnosticArray, "/diagnostics", 10)
        self._publish_time = time.monotonic()
        self._dropped_count = 0

    def publish_if_due(self) -> None:
        """Publish, if `MIN_PUBLISH_INTERVAL` has elapsed and there is a subscriber."""
        if time.monotonic() - self._publish_time < MIN_PUBLISH_INTERVAL or not self._publisher.get_subscription_count():
            return
        self._publish_time = time.monotonic()
        now_ns = self._inputs.get_time_ns()
        health = self._pipeline.get_health(now_ns)
        statuses = [self._create_camera_status(camera, health) for camera in health.cameras]
        statuses.append(self._create_tracking_status(health))
        for sensor, problem in self._monitor.range_problems.items():
            subscription = getattr(self._inputs, sensor)
            if problem or subscription.received_count:
                values = {"topic": subscription.topic_name}
                statuses.append(self._create_status(sensor, problem or "arriving", values, is_warning=bool(problem)))
        statuses += map(self._create_target_status, self._pipeline.targets)
        self._publisher.publish(DiagnosticArray(header=MESSAGES.create_header(now_ns, ""), status=statuses))

    def close(self) -> None:
        """Destroy the publisher."""
        self._node.destroy_publisher(self._publisher)

    def _create_camera_status(self, camera: Camera, health: Health) -> DiagnosticStatus:
        state = health.cameras[camera]
        subscription = self._inputs.images[camera]
        values = {
            "topic": state.source if state.received else subscription.topic_name,
            "rate (Hz)": state.rate,
            "age (s)": state.age,
            "received": subscription.received_count,
            "rejected": state.rejected,
            "missed": subscription.missed_count,
        }
        problem = state.problem if subscription.received_count else subscription.describe_missing_data()
        status = self._create_status(f"{camera} camera", problem or "in use", values, is_warning=bool(state.problem))
        if all(camera_health.problem for camera_health in health.cameras.values()):
            status.level = DiagnosticStatus.ERROR
        return status

    def _create_tracking_status(self, health: Health) -> DiagnosticStatus:
        dropped_count = health.dropped + max(subscription.missed_count for subscription in self._inputs.images.values())
        increase = dropped_count - self._dropped_count
        self._dropped_count = dropped_count
        values = {
            "tracker": self._pipeline.settings.tracker,
            "registration": health.registration,
            "stamp offset (s)": health.stamp_offset,
            "processed frames": health.processed,
            "dropped frames": dropped_count,
            "latency (ms)": (health.queue_delay + self.processing_time) * 1000,
            "depth images": self._inputs.depth.received_count,
            "targets": len(self._pipeline.targets),
        }
        message = f"dropped {increase} more frames" if increase else "keeping up"
        return self._create_status("tracking", message, values, is_warning=bool(increase))

    def _create_target_status(self, target: TargetState) -> DiagnosticStatus:
        status = target.estimate.status
        values = {
            "confidence": target.estimate.confidence,
            "primary": target.primary,
            "last seen (stamp, s)": target.last_seen_ns / NANOSECONDS_PER_SECOND,
            "range source": target.state_3d.source.name if target.state_3d else "NONE",
            "range (m)": target.state_3d.range if target.state_3d else math.nan,
        }
        return self._create_status(f"target {target.id}", status.name, values, is_warning=status is Status.LOST)

    def _create_status(
        self, component: str, message: str, values: dict[str, Any], *, is_warning: bool
    ) -> DiagnosticStatus:
        node_name = self._node.get_fully_qualified_name()
        texts = {key: f"{value:.3f}" if isinstance(value, float) else str(value) for key, value in values.items()}
        return DiagnosticStatus(
            level=DiagnosticStatus.WARN if is_warning else DiagnosticStatus.OK,
            name=f"{node_name.lstrip('/')}: {component}",
            message=message,
            hardware_id=node_name,
            values=[KeyValue(key=key, value=text) for key, text in texts.items()],
        )
