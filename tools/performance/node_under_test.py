"""One measured node, the tracker's or a baseline, with its own two camera topics."""

from __future__ import annotations

import itertools
import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmark_sequence import CAMERAS, FRAME_RATE, PERIOD, BenchmarkSequence
from harness import STARTUP_TIMEOUT, Harness
from ros_messages import SECOND_NS, create_header, create_image, get_stamp_ns
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2D

from rgbt_tracker_ros.ros.environment import get_executable_path
from rgbt_tracker_ros.srv import StartTracking

RESPONSE_TIMEOUT = 30  # s
_BASELINES = ("echo", "csrt")
_namespaces = (f"node_{index}" for index in itertools.count())


class NodeUnderTest:
    """Starts the baseline or tracker `name` with `parameters`, under the command `prefix`.

    Entering the context waits until the node tracks all targets of `sequence`.
    """

    def __init__(
        self,
        harness: Harness,
        name: str,
        sequence: BenchmarkSequence,
        prefix: Sequence[str] = (),
        parameters: Mapping[str, Any] = {},
    ) -> None:
        self.harness = harness
        self.name = name
        self.sequence = sequence
        self.namespace = next(_namespaces)
        self.image_topics = [f"{self.namespace}/{camera}/image_raw" for camera in CAMERAS]
        self.frame_index = 0
        self.latencies: dict[int, float] = {}  # s from each frame's stamp to its last detection, by stamp
        self._is_sequence_playing = False
        self._frames = [list(map(create_image, sequence.render_images(index))) for index in range(PERIOD)]
        self._clients: dict[str, Any] = {}
        for topic in self.image_topics:
            harness.get_publisher(Image, topic)
        self._subscription = harness.subscribe(Detection2D, self.resolve_name("detection"), self._on_detection)
        parameters = {"initial_box": list(sequence.get_box(0)), **parameters}
        if name in _BASELINES:
            command = [sys.executable, str(Path(__file__).with_name("baseline_node.py")), name]
        else:
            command = [get_executable_path("tracker_node")]
            parameters["tracker"] = name
        self._start_time = time.monotonic()
        self.process = harness.start_node([*prefix, *command], parameters, self.namespace)

    def __enter__(self) -> NodeUnderTest:
        self.wait_until(lambda: self.latencies, "the first detection", STARTUP_TIMEOUT)
        self.startup_duration = time.monotonic() - self._start_time
        for target_index in range(1, self.sequence.target_count):
            if not (response := self.start_target(self.sequence.get_box(0, target_index))).success:
                raise RuntimeError(response.message)
        self._is_sequence_playing = True
        feed_nodes([self], FRAME_RATE, 1)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the node, and destroy its publishers, subscription and clients."""
        self.process.stop()
        self.harness.destroy_publishers(*self.image_topics)
        self.harness.node.destroy_subscription(self._subscription)
        for client in self._clients.values():
            self.harness.node.destroy_client(client)

    def resolve_name(self, name: str) -> str:
        """Return the harness's name for the node's private topic or service `name`."""
        return f"{self.namespace}/rgbt_tracker/{name}"

    def compute_median_latency(self) -> float:
        """Return the median of `latencies` in milliseconds, or infinity if there is none."""
        return 1000 * median(self.latencies.values() or [math.inf])

    def publish_frame(self) -> None:
        """Publish the next pair of images, with the current time as its stamp."""
        self.frame_index += self._is_sequence_playing
        header = create_header(time.time_ns())
        for topic, image in zip(self.image_topics, self._frames[self.frame_index % PERIOD], strict=False):
            image.header = header
            self.harness.publish(topic, image)

    def wait_until(
        self,
        condition: Callable[[], Any],
        description: str,
        timeout: float = RESPONSE_TIMEOUT,
        rate: float = FRAME_RATE,
    ) -> None:
        """Call `Harness.wait_until(condition, description, timeout)` while publishing frames at `rate` (Hz)."""

        def step() -> None:
            if self.process.poll() is not None:
                raise ChildProcessError(
                    f"{self.name} exited with status {self.process.returncode}:\n{self.process.read_log()}"
                )
            deadline = time.monotonic() + 1 / rate
            self.publish_frame()
            self.harness.spin_until(deadline)

        self.harness.wait_until(condition, f"{description} from {self.name}", timeout, step)

    def call_service(self, service_type: Any, name: str, rate: float = FRAME_RATE, **fields: Any) -> Any:
        """Return the response of the `service_type` service `name` to `fields`. Frames continue at `rate` (Hz)."""
        if name not in self._clients:
            self._clients[name] = self.harness.node.create_client(service_type, self.resolve_name(name))
            self.wait_until(self._clients[name].service_is_ready, f"the service {name}")
        future = self._clients[name].call_async(service_type.Request(**fields))
        self.wait_until(future.done, f"a response to {name}", rate=rate)
        return future.result()

    def start_target(self, box: Iterable[float], stamp_ns: int = 0) -> Any:
        """Return the response of `~/start` to `box` in the image at `stamp_ns`."""
        fields = dict(zip(("x", "y", "width", "height"), map(float, box), strict=True))
        return self.call_service(StartTracking, "start", stamp=create_header(stamp_ns).stamp, **fields)

    def _on_detection(self, message: Detection2D) -> None:
        stamp_ns = get_stamp_ns(message)
        self.latencies[stamp_ns] = (time.time_ns() - stamp_ns) / SECOND_NS


def feed_nodes(nodes: Sequence[NodeUnderTest], rate: float, duration: float) -> int:
    """Clear the latencies of `nodes`, publish frames at `rate` (Hz) for `duration` (s), and return the frame count.

    The nodes' frames are interleaved, so that all run under the same system load but not concurrently.
    """
    for node in nodes:
        node.latencies.clear()
    start_time = time.monotonic()
    frame_count = 0
    while time.monotonic() < start_time + duration:
        for slot, node in enumerate(nodes, 1):
            node.publish_frame()
            node.harness.spin_until(start_time + (frame_count + slot / len(nodes)) / rate)
        frame_count += 1
    return frame_count
