"""The live node's response to input beyond its documented limits, and to signals."""

from __future__ import annotations

import random
import re
import signal
import struct
import time
import zlib
from collections.abc import Sequence
from typing import Any

from benchmark_sequence import FRAME_RATE, BenchmarkSequence
from harness import STARTUP_TIMEOUT, open_harness
from node_under_test import NodeUnderTest, feed_nodes
from reporting import report_metric
from ros_messages import create_header, create_transform
from sensor_msgs.msg import CompressedImage, Image
from tf2_msgs.msg import TFMessage

_SIGNAL_COUNT = 30
_ADDRESS_SPACE_LIMIT = ("prlimit", "--as=2000000000")

# The limits in docs/performance.md.
_MAX_PIXEL_COUNT = 40_000_000
_MAX_IMAGE_SIDE = 16_384
_MAX_TF_FRAME_COUNT = 1000
_MAX_TARGET_COUNT = 32


def measure_limits(_: Sequence[str]) -> None:
    """Time until input beyond a limit is rejected with a message that names the limit, in 2 GB of address space."""
    sequence = BenchmarkSequence()
    width = _MAX_IMAGE_SIDE + 1
    images = {
        # Its 40 MB of data are omitted, since they exceed DDS's shared memory and their transport would dominate.
        "a raw image with too many pixels": (
            _create_mono8_image(8000, _MAX_PIXEL_COUNT // 8000 + 1, 100),
            _MAX_PIXEL_COUNT,
        ),
        "a raw image that is too wide": (_create_mono8_image(width, 2, 2 * width), _MAX_IMAGE_SIDE),
        "a PNG that decodes to 2.5 GB": (
            CompressedImage(format="png", data=_create_blank_png(50_000)),
            _MAX_PIXEL_COUNT,
        ),
    }
    with open_harness() as harness:
        for description, (message, limit) in images.items():
            # Each case has its own node, since a camera's warnings are throttled together.
            with NodeUnderTest(harness, "jcda_invsr", sequence, _ADDRESS_SPACE_LIMIT) as node:
                topic = node.image_topics[1]
                if isinstance(message, CompressedImage):
                    harness.destroy_publishers(node.image_topics.pop())
                    topic += "/compressed"
                _measure_rejected_message(node, description, topic, message, limit)
        with NodeUnderTest(harness, "jcda_invsr", sequence, _ADDRESS_SPACE_LIMIT, {"fixed_frame": "odom"}) as node:
            header = create_header(0, "odom")
            transforms = [create_transform(header, f"frame_{index}") for index in range(_MAX_TF_FRAME_COUNT + 1)]
            message = TFMessage(transforms=transforms)
            _measure_rejected_message(node, "too many static TF frames", "tf_static", message, _MAX_TF_FRAME_COUNT)
            _measure_rejected_start(
                node, "a box older than the frame buffer", "pairing.history", sequence.get_box(0), 1
            )
        with NodeUnderTest(
            harness, "dcf", BenchmarkSequence(target_count=_MAX_TARGET_COUNT), _ADDRESS_SPACE_LIMIT
        ) as node:
            _measure_rejected_start(node, "too many targets", "max_targets", (600, 470, 30, 30))


def _measure_rejected_message(node: NodeUnderTest, description: str, topic: str, message: Any, limit: int) -> None:
    publisher = node.harness.get_publisher(type(message), topic)
    node.wait_until(publisher.get_subscription_count, f"a subscription to {topic}")
    feed_nodes([node], FRAME_RATE, 0.5)
    publish_time = time.monotonic()
    publisher.publish(message)
    node.wait_until(lambda: re.search(rf" {limit}\b", node.process.read_log()), f"the rejection of {description}")
    report_metric(description, time.monotonic() - publish_time, "s", 1)
    node.latencies.clear()
    node.wait_until(lambda: node.latencies, f"a detection after {description}")


def _measure_rejected_start(node: NodeUnderTest, description: str, parameter_name: str, *request: Any) -> None:
    node.start_target(*request)  # The first call includes service discovery.
    call_time = time.monotonic()
    names_limit = parameter_name in node.start_target(*request).message
    report_metric(description, time.monotonic() - call_time if names_limit else float("inf"), "s", 1)


def _create_mono8_image(width: int, height: int, byte_count: int) -> Image:
    return Image(encoding="mono8", width=width, height=height, step=width, data=bytes(byte_count))


def _create_blank_png(side: int) -> bytes:
    """The file has one bit per pixel, which a decoder expands to a byte."""
    compressor = zlib.compressobj()
    row = bytes(1 + side // 8)
    pixels = b"".join(compressor.compress(row) for _ in range(side)) + compressor.flush()
    chunks = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), b"IDAT" + pixels, b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def measure_signals(trackers: Sequence[str]) -> None:
    """Exit time after SIGINT or SIGTERM, sent up to 1.5 s after the node's first log line."""
    rng = random.Random(0)
    sequence = BenchmarkSequence()
    exit_durations = []
    clean_exit_count = 0
    with open_harness() as harness:
        for index in range(_SIGNAL_COUNT):
            node = NodeUnderTest(harness, trackers[index % len(trackers)], sequence)
            node.wait_until(node.process.read_log, "the first log line", STARTUP_TIMEOUT)
            # Squaring puts about half of the signals into the time in which the node loads and subscribes.
            feed_nodes([node], FRAME_RATE, 1.5 * rng.random() ** 2)
            signal_time = time.monotonic()
            exit_status = node.process.stop((signal.SIGINT, signal.SIGTERM)[index % 2])
            exit_durations.append(time.monotonic() - signal_time)
            clean_exit_count += exit_status == 0 and "Traceback" not in node.process.read_log()
            node.close()
    report_metric("exits with status 0 and no traceback", clean_exit_count, "", minimum=_SIGNAL_COUNT)
    report_metric("slowest exit", max(exit_durations), "s", 2)
