"""The baseline nodes: baseline_node.py echo|csrt [--ros-args -p initial_box:=[x,y,width,height]]

They use the same QoS and allocator settings as the tracker's node.
"""

import signal
import sys
from contextlib import suppress
from functools import partial

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from ros_messages import create_detection, get_stamp_ns
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2D

from rgbt_tracker_ros.ros.heap import HeapTrimmer, limit_malloc_arenas

QUEUE_DEPTH = 10


class EchoNode(Node):
    """Publishes an empty detection for each image pair, which measures the cost of ROS itself."""

    def __init__(self) -> None:
        super().__init__("rgbt_tracker")
        self._pending_pairs: dict[int, dict[str, Image]] = {}
        self._publisher = self.create_publisher(Detection2D, "~/detection", QUEUE_DEPTH)
        self.create_timer(0.2, HeapTrimmer().trim_heap)  # This also wakes the executor, so that Python handles signals.
        for camera in "rgb", "thermal":
            self.create_subscription(Image, f"{camera}/image_raw", partial(self._on_image, camera), QUEUE_DEPTH)

    def process_image(self, rgb: Image) -> Detection2D:
        """Return the detection for the image `rgb`."""
        return Detection2D(header=rgb.header)

    def _on_image(self, camera: str, image: Image) -> None:
        stamp_ns = get_stamp_ns(image)
        pair = self._pending_pairs.setdefault(stamp_ns, {})
        pair[camera] = image
        if len(pair) == 2:
            self._publisher.publish(self.process_image(pair["rgb"]))
            self._pending_pairs = {key: images for key, images in self._pending_pairs.items() if key > stamp_ns}
        elif len(self._pending_pairs) > QUEUE_DEPTH:
            del self._pending_pairs[min(self._pending_pairs)]


class CsrtNode(EchoNode):
    """Runs OpenCV's CSRT on the RGB image."""

    def __init__(self) -> None:
        # Imported here, so that they are not part of the echo node's startup time.
        import cv2
        import numpy as np

        super().__init__()
        cv2.setNumThreads(1)
        self._decode_image = lambda image: np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3)
        self._tracker = cv2.TrackerCSRT_create()
        self._initial_box = self.declare_parameter("initial_box", [0, 0, 1, 1]).value

    def process_image(self, rgb: Image) -> Detection2D:
        pixels = self._decode_image(rgb)
        if box := self._initial_box:
            self._tracker.init(pixels, tuple(box))
            self._initial_box = None
        else:
            _, box = self._tracker.update(pixels)
        return create_detection(box, rgb.header)


if __name__ == "__main__":
    limit_malloc_arenas()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with suppress(KeyboardInterrupt):
        rclpy.spin({"echo": EchoNode, "csrt": CsrtNode}[sys.argv[1]]())
    rclpy.try_shutdown()
