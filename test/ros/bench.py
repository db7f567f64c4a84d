"""Test fixtures: an in-process node, the real executables as child processes, and two synthetic cameras."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress

import cv2
import numpy as np
import pytest

rclpy = pytest.importorskip("rclpy", reason="ROS 2 is not sourced; `make test` sets it up")
pytest.importorskip("rgbt_tracker_ros.msg", reason="the messages are not built and sourced; `make test` does that")

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from sensor_msgs.msg import CompressedImage, Image
from vision_msgs.msg import Detection2D, Detection2DArray

from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.core.clock import stamp_to_nanoseconds
from rgbt_tracker_ros.core.geometry import Box, compute_iou
from rgbt_tracker_ros.msg import TargetStateArray
from rgbt_tracker_ros.output.messages import bounding_box_to_box
from rgbt_tracker_ros.recordings import open_recording
from rgbt_tracker_ros.ros.camera_emulator import encode_pixels
from rgbt_tracker_ros.ros.environment import get_executable_path
from rgbt_tracker_ros.ros.interfaces import MESSAGES
from rgbt_tracker_ros.ros.qos import create_qos_profile
from rgbt_tracker_ros.srv import StartTracking

STARTUP_TIMEOUT = 240
"""Seconds that a node may take to start, including compilation on its first run."""
INITIAL_BOX = [104, 96, 32, 48]


def get_stamp_ns(message):
    return stamp_to_nanoseconds(message.header.stamp)


def compute_mean_iou(detections, source):
    """Return the mean IoU of `detections` with the labels of `source`. A label without a detection counts as 0."""
    boxes = {get_stamp_ns(message): tuple(bounding_box_to_box(message.bbox)) for message in detections}
    ground_truth = open_recording(source).ground_truth
    detected_boxes = [boxes.get(stamp_ns, (0, 0, 0, 0)) for stamp_ns in ground_truth.stamps_ns.tolist()]
    return compute_iou(detected_boxes, ground_truth.boxes).mean()


class Process:
    def __init__(self, command, log_file):
        self._log_file = log_file
        with log_file.open("w") as log:
            self.popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, cwd=log_file.parent
            )

    @property
    def log(self):
        return self._log_file.read_text()

    @property
    def has_exited(self):
        return self.popen.poll() is not None

    def find_log_lines(self, text):
        return [line for line in self.log.splitlines() if text in line]

    def stop(self, signal_number=signal.SIGINT):
        """Send `signal_number` to the process group, as a terminal does, and return the exit status."""
        if not self.has_exited:
            os.killpg(self.popen.pid, signal_number)
        try:
            return self.popen.wait(20)
        finally:
            if not self.has_exited:
                os.killpg(self.popen.pid, signal.SIGKILL)


class Bench:
    """A node and its child processes in a private `namespace`, so that no test receives another's messages."""

    def __init__(self, namespace, directory):
        self.namespace = namespace
        self.directory = directory
        self.processes = []
        self.node = rclpy.create_node("bench", namespace=namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)

    def run_command(self, *command):
        self.processes.append(Process(list(map(str, command)), self.directory / f"{len(self.processes)}.log"))
        return self.processes[-1]

    def start_node(self, name, parameters, *remappings, file=None):
        arguments = [
            argument for key, value in parameters.items() for argument in ("-p", f"{key}:={json.dumps(value)}")
        ]
        arguments += [argument for rule in (f"__ns:={self.namespace}", *remappings) for argument in ("-r", rule)]
        return self.run_command(
            get_executable_path(name), "--ros-args", *(["--params-file", file] if file else []), *arguments
        )

    def subscribe(self, interface_type, topic, **qos):
        received = []
        self.node.create_subscription(interface_type, topic, received.append, create_qos_profile(2000, **qos))
        return received

    def wait_until(self, condition, timeout=30, on_poll=None):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            assert not any(process.popen.poll() for process in self.processes), "a process failed"
            on_poll() if on_poll else self._executor.spin_once(timeout_sec=0.05)
        return result

    def spin_for(self, seconds):
        deadline = time.monotonic() + seconds
        self._executor.spin_once(timeout_sec=0)
        while (remaining := deadline - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining)

    def call_service(self, interface_type, name, on_poll=None, **fields):
        client = self.node.create_client(interface_type, name)
        self.wait_until(client.service_is_ready, STARTUP_TIMEOUT, on_poll)
        future = client.call_async(interface_type.Request(**fields))
        self.wait_until(future.done, STARTUP_TIMEOUT, on_poll)
        self.node.destroy_client(client)
        return future.result()

    def close(self):
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.stop()
            print(process.log)
        self._executor.shutdown()
        self.node.destroy_node()
        assert not [line for process in self.processes for line in process.find_log_lines("Traceback")]


class TrackerOutputs:
    """The messages that a tracker node publishes in the namespace of `bench`."""

    def __init__(self, bench):
        self.bench = bench
        self.detections = bench.subscribe(Detection2D, "rgbt_tracker/detection")
        self.detection_arrays = bench.subscribe(Detection2DArray, "rgbt_tracker/detections")
        self.target_arrays = bench.subscribe(TargetStateArray, "rgbt_tracker/targets")
        self._diagnostics = bench.subscribe(DiagnosticArray, "/diagnostics")

    def change_state(self, transition):
        request = Transition(id=getattr(Transition, f"TRANSITION_{transition.upper()}"))
        return self.bench.call_service(ChangeState, "rgbt_tracker/change_state", transition=request).success

    def get_diagnostic_status(self, component):
        """Return the message and the values of the newest status of `component`."""
        name = f"{self.bench.namespace[1:]}/rgbt_tracker: {component}"
        statuses = [status for array in self._diagnostics for status in array.status if status.name == name]
        if not statuses:
            return {}
        return {"message": statuses[-1].message} | {entry.key: entry.value for entry in statuses[-1].values}


class TrackerClient(TrackerOutputs):
    def __init__(self, bench, parameters=None, *remappings, file=None):
        super().__init__(bench)
        self.process = bench.start_node("tracker_node", parameters or {}, *remappings, file=file)

    def wait_until_active(self):
        self.bench.wait_until(lambda: self.process.find_log_lines("Active"), STARTUP_TIMEOUT)
        self.bench.wait_until(lambda: self.get_diagnostic_status("tracking"), 10)
        return self

    def start_target(self, box, cameras=None, id=0):
        """Call `~/start` with `box` and `id`. `cameras` publish meanwhile, since it is refused after their timeout."""
        fields = dict(zip(("x", "y", "width", "height"), map(float, box), strict=True))
        return self.bench.call_service(
            StartTracking, "rgbt_tracker/start", cameras and cameras.publish_images, id=id, **fields
        )

    def set_parameters(self, values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        service = "rgbt_tracker/set_parameters_atomically"
        return self.bench.call_service(SetParametersAtomically, service, parameters=parameters).result


class SyntheticCameras:
    """A warm, textured target in 320x240 images. It oscillates horizontally while `is_moving` is set."""

    def __init__(self, bench):
        self.bench = bench
        self.publishers = {}
        self.ground_truth = {}
        self.is_moving = False
        self.phase = 0
        self._rng = np.random.default_rng(0)
        self.clock_error_ns = 0
        self.stamp_lead_ns = {"rgb": 0, "thermal": 0}
        self._background = self._create_texture(240, 320, 40, 110)
        self._target_texture = self._create_texture(48, 32, 120, 255)

    def create_publisher(self, camera, *, reliable=True, encoding="raw", topic=None, name=None):
        interface_type, suffix = (CompressedImage, "/compressed") if encoding in ("jpeg", "png") else (Image, "")
        topic = topic or f"{camera}/image_raw{suffix}"
        publisher = self.bench.node.create_publisher(interface_type, topic, create_qos_profile(10, reliable=reliable))
        self.publishers[name or camera] = camera, publisher, encoding
        return publisher

    def create_both_publishers(self):
        for publisher in self.create_publisher("rgb"), self.create_publisher("thermal"):
            self.bench.wait_until(publisher.get_subscription_count)
        return self

    def destroy_publisher(self, name):
        self.bench.node.destroy_publisher(self.publishers.pop(name)[1])

    @property
    def box(self):
        return Box(INITIAL_BOX[0] + round(50 * np.sin(self.phase / 25)), *INITIAL_BOX[1:])

    def render_image(self, camera):
        image, box = self._background.copy(), self.box
        image[box.y : box.y + box.height, box.x : box.x + box.width] = self._target_texture
        image = image if camera == "rgb" else image[..., 1]
        return cv2.add(image, self._rng.integers(0, 4, image.shape, np.uint8))

    def publish_images(self, *names, pause=1 / 30, stamp_ns=None):
        """Publish one frame from each of `names`, or from all, and return its stamp."""
        stamp_ns = stamp_ns or time.time_ns() + self.clock_error_ns
        self.phase += self.is_moving
        self.ground_truth[stamp_ns] = self.box
        for camera, publisher, encoding in (self.publishers[name] for name in names or self.publishers):
            payload = encode_pixels(self.render_image(camera), encoding)
            image = CameraImage(camera, stamp_ns - self.stamp_lead_ns[camera], payload, f"{camera}_frame")
            publisher.publish(MESSAGES.create_image(image))
        self.bench.spin_for(pause)
        return stamp_ns

    def wait_until(self, condition, timeout=30):
        return self.bench.wait_until(condition, timeout, self.publish_images)

    def assert_target_is_tracked(self, tracker, count=20):
        """Move the target for `count` more detections, assert that they match it, and return them."""
        start_ns = time.time_ns()
        self.is_moving = True
        self.wait_until(lambda: sum(get_stamp_ns(detection) > start_ns for detection in tracker.detections) >= count)
        detections = tracker.detections[-count:]
        boxes = [tuple(bounding_box_to_box(detection.bbox)) for detection in detections]
        expected_boxes = [tuple(self.ground_truth[get_stamp_ns(detection)]) for detection in detections]
        assert compute_iou(boxes, expected_boxes).mean() > 0.6
        return detections

    def _create_texture(self, height, width, low, high):
        coarse = self._rng.integers(low, high, (height // 8, width // 8, 3), np.uint8)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)
