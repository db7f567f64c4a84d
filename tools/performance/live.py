"""The live node's startup time, latency, throughput and memory, compared with the baseline nodes'."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median

import cv2
import numpy as np
from benchmark_sequence import DEFAULT_SIZE, FRAME_RATE, FULL_HD_SIZE, SMALL_SIZE, BenchmarkSequence
from harness import open_harness
from node_under_test import NodeUnderTest, feed_nodes
from offline import measure_frame_times, start_pipeline, start_tracker
from reporting import report_metric

from rgbt_tracker_ros.srv import ChooseTarget, StopTracking

_MAX_MEMORY = 200  # MB, anonymous
_MAX_OVERLOAD_MEMORY = 400  # MB, anonymous
_MAX_FIRST_STARTUP_DURATION = 19.6 / 2  # s: half of release 0.1.0's, on the machine of docs/performance.md
_MIN_PROCESSED_FRACTION = 0.95  # of the published frames, for a rate to count as sustained
_OVERLOAD_FACTOR = 10


def measure_start(trackers: Sequence[str]) -> None:
    """Time from the process's start to its first detection, with numba's cache filled. The median of three."""
    durations = {name: median(_measure_startup(name) for _ in range(3)) for name in ("echo", *trackers)}
    for name in trackers:
        report_metric(f"{name}: startup (echo {durations['echo']:.2f})", durations[name], "s", durations["echo"] + 1)


def measure_first_start(_: Sequence[str]) -> None:
    """Time from the process's start to its first detection, with numba's cache empty."""
    with tempfile.TemporaryDirectory() as cache_directory:
        duration = _measure_startup("jcda_invsr", ["env", f"NUMBA_CACHE_DIR={cache_directory}"])
    report_metric("jcda_invsr: first startup", duration, "s", _MAX_FIRST_STARTUP_DURATION)


def _measure_startup(name: str, prefix: Sequence[str] = ()) -> float:
    """Each run has a new harness, since DDS takes 2 s to discover a node from a participant that is not new."""
    with open_harness() as harness, NodeUnderTest(harness, name, BenchmarkSequence(), prefix) as node:
        return node.startup_duration


def measure_latency(trackers: Sequence[str]) -> None:
    """Latency from stamp to detection at 640x512 and 30 Hz, memory, and CPU load without a target."""
    sequence = BenchmarkSequence()
    with open_harness() as harness, NodeUnderTest(harness, "echo", sequence) as echo:
        for name in trackers:
            tracker_ms = 1000 * measure_frame_times(start_tracker(name, sequence))[0]
            with NodeUnderTest(harness, name, sequence) as node:
                feed_nodes([echo, node], FRAME_RATE, 6)
                echo_ms = echo.compute_median_latency()
                metric = f"{name}: latency (echo {echo_ms:.2f}, tracker {tracker_ms:.2f})"
                report_metric(metric, node.compute_median_latency(), "ms", echo_ms + 1.3 * tracker_ms + 1)
                metric = f"{name}: anonymous memory (echo {echo.process.read_memory():.0f})"
                report_metric(metric, node.process.read_memory(), "MB", _MAX_MEMORY)
                report_metric(f"{name}: total resident memory", node.process.read_memory("VmRSS"), "MB")
                node.call_service(StopTracking, "stop")
                echo_load, load = _measure_cpu_loads([echo, node])
                metric = f"{name}: idle CPU load ({load:.1%} of a core, against echo's {echo_load:.1%})"
                report_metric(metric, load / echo_load, "×", 1.5)


def _measure_cpu_loads(nodes: Sequence[NodeUnderTest], duration: float = 4) -> list[float]:
    feed_nodes(nodes, FRAME_RATE, 0.5)
    start_times = [node.process.read_cpu_time() for node in nodes]
    feed_nodes(nodes, FRAME_RATE, duration)
    return list(np.subtract([node.process.read_cpu_time() for node in nodes], start_times) / duration)


def measure_rate(trackers: Sequence[str]) -> None:
    """The highest rate at which a node processes 95% of the frames, at 640x512."""
    if not hasattr(cv2, "TrackerCSRT_create"):
        report_metric("not measured: the CSRT node needs opencv-contrib-python-headless", math.nan, "×", minimum=2)
        return
    with open_harness() as harness, ExitStack() as stack:
        nodes = [stack.enter_context(NodeUnderTest(harness, name, BenchmarkSequence())) for name in ("csrt", *trackers)]
        # Bisection to 5%. The nodes alternate, so that changes in the machine's speed affect them equally.
        bounds = dict.fromkeys(nodes, (25.0, 500.0))
        for _ in range(6):
            for node, (low, high) in bounds.items():
                rate = math.sqrt(low * high)
                bounds[node] = (rate, high) if _sustains_rate(node, rate) else (low, rate)
    rates = {node.name: low for node, (low, _) in bounds.items()}
    for name in trackers:
        metric = f"{name}: rate against csrt ({rates[name]:.0f} against {rates['csrt']:.0f} Hz)"
        report_metric(metric, rates[name] / rates["csrt"], "×", minimum=4 if name == "dcf" else 2)


def _sustains_rate(node: NodeUnderTest, rate: float, duration: float = 2) -> bool:
    """A rate that the harness cannot publish counts as not sustained."""
    feed_nodes([node], rate, 1.5)  # The node's queues and frame buffer reach their steady state.
    feed_nodes([node], rate, duration)
    is_sustained = len(node.latencies) >= _MIN_PROCESSED_FRACTION * rate * duration
    node.harness.spin_until(time.monotonic() + 0.3)  # The node empties its queues.
    return is_sustained


def measure_live_sizes(trackers: Sequence[str]) -> None:
    """Latency from stamp to last detection at 30 Hz, by image size, target size and target count."""
    cases = [
        (SMALL_SIZE, 8, 1),
        (DEFAULT_SIZE, 256, 1),
        (DEFAULT_SIZE, 40, 4),
        (DEFAULT_SIZE, 40, 16),
        (FULL_HD_SIZE, 40, 1),
    ]
    with open_harness() as harness:
        for case in cases:
            sequence = BenchmarkSequence(*case)
            for name in trackers if sequence.size == DEFAULT_SIZE else ("echo", *trackers):
                with NodeUnderTest(harness, name, sequence) as node:
                    frame_count = feed_nodes([node], FRAME_RATE, 2)
                    metric = f"{name}: {sequence}, {min(len(node.latencies) / frame_count, 1):.0%} of frames processed"
                    report_metric(metric, node.compute_median_latency(), "ms")


def measure_overload(trackers: Sequence[str]) -> None:
    """16 targets at 640x512, for 20 s at ten times the sustainable rate, with a service call every second."""
    sequence = BenchmarkSequence(target_count=16)
    with open_harness() as harness:
        for name in trackers:
            rate = _OVERLOAD_FACTOR / measure_frame_times(start_pipeline(name, sequence))[0]
            samples = []
            with NodeUnderTest(harness, name, sequence) as node:
                node.call_service(ChooseTarget, "choose", id=1)  # The first call includes service discovery.
                for _ in range(20):
                    frame_count = feed_nodes([node], rate, 1)
                    sample = frame_count, node.compute_median_latency(), node.process.read_memory()
                    call_time = time.monotonic()
                    node.call_service(ChooseTarget, "choose", rate, id=1)
                    samples.append((*sample, time.monotonic() - call_time))
            frame_counts, latencies, memory, response_times = zip(*samples, strict=True)
            report_metric(f"{name}: published rate ({rate:.0f} Hz requested)", np.mean(frame_counts), "Hz")
            for metric, unit, values, max_growth in ("latency", "ms", latencies, 2), ("memory", "MB", memory, 1.1):
                early = median(values[3:8])
                maximum = max_growth * early if math.isfinite(early) else 0
                report_metric(f"{name}: late {metric} (early {early:.0f})", median(values[-5:]), unit, maximum)
            report_metric(f"{name}: peak anonymous memory", max(memory), "MB", _MAX_OVERLOAD_MEMORY)
            report_metric(f"{name}: slowest service response", max(response_times), "s", 1)


def measure_flood(trackers: Sequence[str]) -> None:
    """One target at 640x512, for 8 s at ten times the sustainable rate, or as fast as the harness can publish."""
    sequence = BenchmarkSequence()
    with open_harness() as harness:
        for name in trackers:
            rate = _OVERLOAD_FACTOR / measure_frame_times(start_tracker(name, sequence))[0]
            with NodeUnderTest(harness, name, sequence) as node:
                samples = [(feed_nodes([node], rate, 0.25), node.process.read_memory()) for _ in range(32)]
            frame_counts, memory = zip(*samples, strict=True)
            metric = f"{name}: peak anonymous memory ({sum(frame_counts) / 8:.0f} of {rate:.0f} Hz published)"
            report_metric(metric, max(memory), "MB", _MAX_OVERLOAD_MEMORY)
