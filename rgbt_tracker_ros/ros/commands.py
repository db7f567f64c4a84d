"""An operator's commands on topics: clicks on the annotated images, and `~/stop_id`."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable

from geometry_msgs.msg import Point
from rclpy.node import Node
from std_msgs.msg import UInt32

from ..core.errors import InputError
from ..core.throttled_log import ThrottledLogger
from ..pipeline import Pipeline
from .annotated import AnnotatedImages
from .subscriptions import AdaptiveSubscription, choose_topic_name

log = logging.getLogger(__name__)

CLICK_QUEUE_DEPTH = 4
STOP_QUEUE_DEPTH = 32


class OperatorCommands:
    """Applies clicks and stop requests to a pipeline. The owner refreshes and closes the `subscriptions`."""

    def __init__(
        self, node: Node, pipeline: Pipeline, annotated: AnnotatedImages, on_stop_message: Callable[[], None]
    ) -> None:
        """Clicks are in the pixels of `annotated`. The executor calls `on_stop_message` when a request is queued."""
        self._pipeline = pipeline
        self._annotated = annotated
        self._warnings = ThrottledLogger()
        self._stops = AdaptiveSubscription(node, "~/stop_id", [UInt32], STOP_QUEUE_DEPTH, on_message=on_stop_message)
        self._clicks = []
        for topic, resolved_topic in annotated.topic_names.items():
            # rqt_image_view appends this suffix to the name of the topic that it displays.
            click_topic = choose_topic_name(node, f"{topic}_mouse_left", f"{resolved_topic}_mouse_left")
            self._clicks.append(AdaptiveSubscription(node, click_topic, [Point], CLICK_QUEUE_DEPTH))
        self.subscriptions = [self._stops, *self._clicks]

    def process_messages(self, get_time_ns: Callable[[], int]) -> None:
        """Apply the queued commands, and log those that are refused. `get_time_ns` returns the pipeline's clock."""
        for received in self._stops.take_messages():
            try:
                self._pipeline.stop(received.message.data or None)
            except InputError as error:
                self._warnings.warn_throttled("stop", f"{received.topic_name}: refused: {error}", time.monotonic_ns())
        for subscription in self._clicks:
            for received in subscription.take_messages():
                try:
                    self._process_click(received.message, get_time_ns())
                except InputError as error:
                    log.warning("A click was refused: %s", error)

    def _process_click(self, click: Point, now_ns: int) -> None:
        if not math.isfinite(click.x + click.y):
            raise InputError(f"its position ({click.x}, {click.y}) is not finite")
        point, stamp_ns = self._annotated.to_reference_point((click.x, click.y), self._pipeline.settings)
        self._pipeline.select_target_at(point, stamp_ns, now_ns)
