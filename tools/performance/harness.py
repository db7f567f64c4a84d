"""Runs nodes as subprocesses in a private localhost domain, and communicates with them through a node of its own."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from rgbt_tracker_ros.ros.environment import isolate_dds_domain

STARTUP_TIMEOUT = 240  # s, including compilation
_EXIT_TIMEOUT = 10  # s
_PUBLISHER_QUEUE_DEPTH = 10  # as in the node's image subscriptions


class NodeProcess(subprocess.Popen):
    """A subprocess that runs `command` and logs to `log_path`."""

    def __init__(self, command: Sequence[str], log_path: Path) -> None:
        self._log_path = log_path
        with log_path.open("w") as log_file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file)

    def read_log(self) -> str:
        """Return all output so far."""
        return self._log_path.read_text()

    def read_memory(self, field: str = "RssAnon") -> float:
        """Return `field` of /proc/PID/status in MB. The default excludes mapped files and DDS's shared memory."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024 / 1e6

    def read_cpu_time(self) -> float:
        """Return the CPU time of all threads, in seconds."""
        # This is the id that Linux's clock_getcpuclockid returns. Python does not wrap that function.
        return time.clock_gettime(~self.pid << 3 | 2)

    def stop(self, signal_number: int = signal.SIGINT) -> int:
        """Send `signal_number`, kill the process if it does not exit, and return its exit status."""
        self.send_signal(signal_number)
        try:
            return self.wait(_EXIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.kill()
            return self.wait()


class Harness:
    """All names, including TF's topics, are in a namespace that is unique to this process."""

    def __init__(self, log_directory: Path, cleanup: ExitStack) -> None:
        self._log_directory = log_directory
        self._cleanup = cleanup
        self._namespace = f"/harness_{os.getpid()}"
        self._process_count = 0
        self._received_count = 0
        self._publishers: dict[str, Any] = {}
        self.node = rclpy.create_node("harness", namespace=self._namespace, start_parameter_services=False)
        cleanup.callback(self.node.destroy_node)
        self._executor = SingleThreadedExecutor()
        cleanup.callback(self._executor.shutdown)
        self._executor.add_node(self.node)

    def start_node(self, command: Sequence[str], parameters: Mapping[str, Any], namespace: str = "") -> NodeProcess:
        """Run `command` with the ROS `parameters` in the relative `namespace`, at most until the harness closes."""
        arguments = [*command, "--ros-args", "-r", f"__ns:={self._namespace}/{namespace}".rstrip("/")]
        for topic in "/tf", "/tf_static":
            arguments += ["-r", f"{topic}:={self._namespace}{topic}"]
        for name, value in parameters.items():
            arguments += ["-p", f"{name}:={json.dumps(value)}"]
        self._process_count += 1
        process = NodeProcess(arguments, self._log_directory / f"{self._process_count}.log")
        self._cleanup.callback(process.stop)
        return process

    def get_publisher(self, message_type: Any, topic: str, reliable: bool = True) -> Any:
        """Return the publisher of `message_type` on `topic`. It is recreated if `reliable` has changed."""
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        if topic in self._publishers and self._publishers[topic].qos_profile.reliability != reliability:
            self.destroy_publishers(topic)
        if topic not in self._publishers:
            durability = DurabilityPolicy.TRANSIENT_LOCAL if topic == "tf_static" else DurabilityPolicy.VOLATILE
            qos = QoSProfile(depth=_PUBLISHER_QUEUE_DEPTH, reliability=reliability, durability=durability)
            self._publishers[topic] = self.node.create_publisher(message_type, topic, qos)
        return self._publishers[topic]

    def publish(self, topic: str, message: Any, reliable: bool = True) -> None:
        """Publish `message` on `topic`, as best effort unless `reliable`."""
        self.get_publisher(type(message), topic, reliable).publish(message)

    def destroy_publishers(self, *topics: str) -> None:
        """Destroy the publishers of `topics`."""
        for topic in topics:
            self.node.destroy_publisher(self._publishers.pop(topic))

    def subscribe(self, message_type: Any, topic: str, callback: Callable[[Any], None] = lambda _: None) -> Any:
        """Return a reliable subscription that passes each `message_type` on `topic` to `callback`."""

        def on_message(message: Any) -> None:
            self._received_count += 1
            callback(message)

        return self.node.create_subscription(message_type, topic, on_message, 1000)

    def spin_until(self, deadline: float) -> None:
        """Process all queued messages, and then spin until `time.monotonic` reaches `deadline`."""
        previous_count = None
        while previous_count != self._received_count:
            previous_count = self._received_count
            self._executor.spin_once(timeout_sec=0)
        while (remaining := deadline - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining)

    def wait_until(
        self, condition: Callable[[], Any], description: str, timeout: float, step: Callable[[], Any] | None = None
    ) -> None:
        """Call `step`, or spin, until `condition` holds. After `timeout` (s), raise an error with `description`."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {timeout:g} s while waiting for {description}")
            step() if step else self._executor.spin_once(timeout_sec=0.01)


@contextmanager
def open_harness() -> Iterator[Harness]:
    """Yield a harness. Its processes share one private domain, and the Fast DDS profile for large images."""
    with ExitStack() as cleanup:
        os.environ["ROS_LOG_DIR"] = log_directory = cleanup.enter_context(tempfile.TemporaryDirectory())
        isolate_dds_domain()
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        cleanup.callback(rclpy.try_shutdown)
        yield Harness(Path(log_directory), cleanup)
