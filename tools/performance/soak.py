"""Send random faults to the live node: tools/with_ros.sh python3 tools/performance/soak.py

After each fault, the node must respond to a service call and track a new target. The camera moves sideways throughout,
and each pose must be accurate or absent. The final anonymous memory must be within 5% of that at minute 2.
The exit status is 1 if a check fails.
"""

from __future__ import annotations

import argparse
import bisect
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import numpy as np
from benchmark import TRACKERS
from benchmark_sequence import CAMERAS, FRAME_RATE, BenchmarkSequence
from faults import FAULTS, TARGET_DEPTH, Fault, FrameMessages
from geometry_msgs.msg import PoseStamped, Vector3Stamped
from harness import STARTUP_TIMEOUT, Harness, open_harness
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from ros_messages import (
    OPTICAL_ROTATION,
    SECOND_NS,
    create_detection,
    create_header,
    create_image,
    create_transform,
    get_stamp_ns,
)
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import UInt32
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from rgbt_tracker_ros import Box
from rgbt_tracker_ros.msg import TargetState, TargetStateArray
from rgbt_tracker_ros.ros.environment import get_executable_path
from rgbt_tracker_ros.srv import StopTracking

RECOVERY_TIMEOUT = 15  # s
RECOVERY_FRAME_COUNT = 10  # in which the new target must be tracked
MAX_POSITION_ERROR = 1.0  # m, regardless of the covariance
MAX_MEMORY_CHANGE = 0.05
CAMERA_SPEED = 1.0  # m/s along odom's y axis; the target moves with the camera
FOCAL_LENGTH = 585.0  # px
TF_DELAY_NS = 20_000_000  # relative to the images
FRAME_IDS = {"rgb": "rgb_frame", "thermal": "thermal_frame", "depth": "rgb_frame"}


def iterate_floats(value: Any) -> Iterator[float]:
    """Yield every float in `value`, a message or a list of fields."""
    if isinstance(value, float):
        yield value
    elif isinstance(value, list | np.ndarray):
        for element in value:
            yield from iterate_floats(element)
    elif hasattr(value, "get_fields_and_field_types"):
        for name in value.get_fields_and_field_types():
            yield from iterate_floats(getattr(value, name))


def list_valid_fields(state: TargetState) -> list[Any]:
    """Return the fields of `state` that must be finite."""
    fields = [state.confidence, state.box, state.pixel_velocity, state.rgb_weight, state.thermal_weight]
    bearing_fields = [state.bearing, state.azimuth, state.elevation]
    if not all(map(math.isnan, iterate_floats(bearing_fields))):
        fields += bearing_fields
    if state.range_source != TargetState.NONE:
        fields += [state.range, state.pose, state.twist.twist.linear, state.twist.covariance]
    return fields


class SoakTest:
    """Runs a node with `tracker` in `harness`, publishes its inputs, and checks all of its outputs."""

    def __init__(self, harness: Harness, tracker: str, seed: int) -> None:
        self.failures: Counter[str] = Counter()
        self.message_counts: Counter[str] = Counter()
        self.episode_counts: Counter[str] = Counter()
        self.position_errors: list[float] = []  # m
        self.max_response_time = 0.0  # s
        self._harness = harness
        self._rng = Random(seed)
        self._sequence = BenchmarkSequence(seed=seed)
        self._fault_name = "startup"
        self._next_frame_time = 0.0
        self._start_ns = time.time_ns()
        self._publish_times_ns = [0]  # by frame index
        self._frame_indices: dict[int, int] = {}  # by published stamp, since the last recovery
        self._recovered_frame_count = 0
        self._checked_id: int | None = None
        self._other_ids: set[int] = set()
        self._is_active = True
        self._viewers: list[Any] = []
        target_height = TARGET_DEPTH * self._sequence.target_size / FOCAL_LENGTH
        parameters = {"tracker": tracker, "fixed_frame": "odom", "range.target_height": target_height}
        self.process = harness.start_node([get_executable_path("tracker_node")], parameters)
        self._change_state_client = harness.node.create_client(ChangeState, "rgbt_tracker/change_state")
        self._stop_client = harness.node.create_client(StopTracking, "rgbt_tracker/stop")
        extrinsics = create_transform(create_header(0, "rgb_frame"), "thermal_frame", (0.01, 0, 0))
        harness.publish("tf_static", TFMessage(transforms=[extrinsics]))
        harness.subscribe(TargetStateArray, "rgbt_tracker/targets", self._on_targets)
        harness.subscribe(TFMessage, "tf", self._on_tf)
        self._subscribe_and_check(PoseStamped, "pose")
        self._subscribe_and_check(Vector3Stamped, "bearing")

    def run(self, minutes: float, fault_names: list[str]) -> None:
        """Run episodes of `fault_names`, or clean frames if there are none, for `minutes`."""
        self._restart_tracking(STARTUP_TIMEOUT)
        self.max_response_time = 0.0
        start_time = time.monotonic()
        pending_names: list[str] = []
        memory_samples = []
        for minute in (*range(1, math.ceil(minutes)), minutes):
            while time.monotonic() < start_time + minute * 60:
                if not fault_names:
                    self._send_frame()
                    continue
                # Sampling without replacement runs every fault before any is repeated.
                pending_names = pending_names or self._rng.sample(fault_names, len(fault_names))
                self._run_episode(pending_names.pop())
                self._restart_tracking(RECOVERY_TIMEOUT)
            # Memory is always read in the same state: one target, and a frame buffer full of clean frames.
            for _ in range(3 * FRAME_RATE):
                self._send_frame()
            memory_samples.append(self.process.read_memory())
            print(
                f"minute {minute:g}: {memory_samples[-1]:.0f} MB anonymous, {self.failures.total()} failures",
                flush=True,
            )
        if abs(memory_samples[-1] / memory_samples[:2][-1] - 1) > MAX_MEMORY_CHANGE:
            self.failures[f"the anonymous memory changed by over {MAX_MEMORY_CHANGE:.0%} after minute 2"] += 1

    def record_failure(self, description: str) -> None:
        """Count the failure `description` against the current fault."""
        self.failures[f"{description}, during or after {self._fault_name}"] += 1

    def _run_episode(self, fault_name: str) -> None:
        self._fault_name = fault_name
        self.episode_counts[fault_name] += 1
        seed = self._rng.random()
        for fault_age in range(self._rng.randint(FRAME_RATE, 4 * FRAME_RATE)):
            self._send_frame(FAULTS[fault_name], fault_age, seed)

    def _restart_tracking(self, timeout: float) -> None:
        """Stop all targets, and wait until a new one is tracked."""
        wait_until = partial(self._harness.wait_until, timeout=timeout, step=self._send_frame)
        wait_until(self._stop_client.service_is_ready, "the service ~/stop")
        call_time = time.monotonic()
        wait_until(self._stop_client.call_async(StopTracking.Request()).done, "a response to ~/stop")
        self.max_response_time = max(self.max_response_time, time.monotonic() - call_time)
        self._recovered_frame_count = 0
        self._frame_indices = {}
        self._checked_id = None
        step = partial(self._send_frame, self._add_start_box)
        wait_until(lambda: self._recovered_frame_count >= RECOVERY_FRAME_COUNT, "a new target", step=step)

    def _add_start_box(self, frame: FrameMessages) -> None:
        if not self._recovered_frame_count and frame.index % 10 == 0:
            frame.start_boxes.append((self._sequence.get_box(frame.index), frame.stamps_ns["rgb"]))

    def _send_frame(self, fault: Fault | None = None, fault_age: int = 0, seed: float = 0) -> None:
        """Publish one frame, modified by `fault`, and spin until the next one is due."""
        if (exit_status := self.process.poll()) is not None:
            raise ChildProcessError(f"the node exited with status {exit_status}")
        index = len(self._publish_times_ns)
        now_ns = time.time_ns()
        self._publish_times_ns.append(now_ns)
        tf_ns = now_ns - TF_DELAY_NS
        frame = FrameMessages(
            self._sequence,
            index,
            fault_age,
            Random(seed),
            dict(zip(CAMERAS, self._sequence.render_images(index), strict=True)),
            dict.fromkeys(FRAME_IDS, now_ns),
            {sensor: self._create_camera_info(now_ns) for sensor in FRAME_IDS},
            create_transform(
                create_header(tf_ns, "odom"), "rgb_frame", self._compute_camera_position(tf_ns), OPTICAL_ROTATION
            ),
        )
        if fault:
            fault(frame)
        self._frame_indices |= dict.fromkeys(frame.stamps_ns.values(), index)
        if frame.is_undetectable:
            self._checked_id = None
        self._apply_controls(frame)
        self._publish_messages(frame)
        earliest_time = self._next_frame_time + 1 / FRAME_RATE if frame.is_rate_limited else 0
        self._next_frame_time = max(earliest_time, time.monotonic())
        self._harness.spin_until(self._next_frame_time)

    def _apply_controls(self, frame: FrameMessages) -> None:
        if frame.is_active != self._is_active:
            self._is_active = frame.is_active
            transition_id = Transition.TRANSITION_ACTIVATE if frame.is_active else Transition.TRANSITION_DEACTIVATE
            self._change_state_client.call_async(ChangeState.Request(transition=Transition(id=transition_id)))
        while frame.stops_other_targets and self._other_ids:
            self._harness.publish("rgbt_tracker/stop_id", UInt32(data=self._other_ids.pop()))
        if frame.has_viewer and not self._viewers:
            self._viewers = [
                self._subscribe_and_check(Image, "annotated"),
                self._subscribe_and_check(MarkerArray, "markers"),
            ]
        while self._viewers and not frame.has_viewer:
            self._harness.node.destroy_subscription(self._viewers.pop())

    def _publish_messages(self, frame: FrameMessages) -> None:
        publish = self._harness.publish
        publish("tf", TFMessage(transforms=[frame.transform]))
        for sensor, image in frame.images.items():
            frame_id = frame.camera_infos[sensor].header.frame_id = FRAME_IDS[sensor] if frame.has_frame_ids else ""
            publish(f"{sensor}/camera_info", frame.camera_infos[sensor])
            message = create_image(image) if isinstance(image, np.ndarray) else image
            message.header = create_header(frame.stamps_ns[sensor], frame_id)
            suffix = "/compressed" if isinstance(message, CompressedImage) else ""
            publish(f"{sensor}/image_raw{suffix}", message, frame.is_reliable)
        for box, stamp_ns in frame.start_boxes:
            publish("rgbt_tracker/start_box", create_detection(box, create_header(stamp_ns, frame.box_frame_id)))

    def _create_camera_info(self, stamp_ns: int) -> CameraInfo:
        width, height = self._sequence.size
        k = np.array([[FOCAL_LENGTH, 0, (width - 1) / 2], [0, FOCAL_LENGTH, (height - 1) / 2], [0, 0, 1]])
        matrices = {"k": k.ravel(), "r": np.eye(3).ravel(), "p": (k @ np.eye(3, 4)).ravel()}
        return CameraInfo(
            header=create_header(stamp_ns), width=width, height=height, distortion_model="plumb_bob", **matrices
        )

    def _compute_camera_position(self, time_ns: int) -> tuple[float, float, float]:
        return 0.0, CAMERA_SPEED * (time_ns - self._start_ns) / SECOND_NS, 1.0

    def _subscribe_and_check(self, message_type: Any, name: str) -> Any:
        return self._harness.subscribe(message_type, f"rgbt_tracker/{name}", partial(self._check_finite, name))

    def _on_targets(self, message: TargetStateArray) -> None:
        stamp_ns = get_stamp_ns(message)
        # A stamp that the node has corrected is on the true clock.
        index = self._frame_indices.get(stamp_ns) or bisect.bisect(self._publish_times_ns, stamp_ns) - 1
        self._other_ids = {state.id for state in message.targets} - {self._checked_id}
        for state in message.targets:
            self._check_finite("targets", list_valid_fields(state))
            if state.status != TargetState.TRACKING:
                continue
            if self._recovered_frame_count < RECOVERY_FRAME_COUNT and stamp_ns in self._frame_indices:
                center = state.box.center.position
                box = Box.from_center((center.x, center.y), (state.box.size_x, state.box.size_y))
                self._recovered_frame_count += box.compute_iou(self._sequence.get_box(index)) > 0.5
                self._checked_id = state.id
            elif state.id == self._checked_id and state.range_source != TargetState.NONE:
                self._check_position(state.pose.pose.position, index)

    def _on_tf(self, message: TFMessage) -> None:
        if transforms := [
            transform for transform in message.transforms if transform.child_frame_id.startswith("target")
        ]:
            self._check_finite("tf", transforms)

    def _check_position(self, position: Any, frame_index: int) -> None:
        pixel_offset = self._sequence.get_box(frame_index).centre - np.divide(self._sequence.size, 2)
        right, down = pixel_offset * TARGET_DEPTH / FOCAL_LENGTH
        camera_position = self._compute_camera_position(self._publish_times_ns[frame_index])
        expected = np.add(camera_position, (TARGET_DEPTH, -right, -down))
        self.position_errors.append(math.dist((position.x, position.y, position.z), expected))
        if self.position_errors[-1] > MAX_POSITION_ERROR:
            self.record_failure(f"a position error exceeded {MAX_POSITION_ERROR:g} m")

    def _check_finite(self, topic: str, fields: Any) -> None:
        self.message_counts[topic] += 1
        if not all(map(math.isfinite, iterate_floats(fields))):
            self.record_failure(f"a valid field of {topic} was not finite")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--tracker", choices=TRACKERS, default="jcda_invsr")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calm", action="store_true", help="send no faults, to measure the memory with one target")
    parser.add_argument(
        "--faults", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="NAME", help="any of %(choices)s"
    )
    arguments = parser.parse_args()
    if not arguments.minutes > 0:
        parser.error(f"--minutes must be positive, not {arguments.minutes:g}")
    with open_harness() as harness:
        soak = SoakTest(harness, arguments.tracker, arguments.seed)
        try:
            soak.run(arguments.minutes, [] if arguments.calm else arguments.faults)
        except (TimeoutError, ChildProcessError) as error:
            soak.record_failure(str(error))
        if not soak.position_errors:
            soak.failures["no pose was published"] += 1
        if exit_status := soak.process.stop():
            soak.failures[f"the node's exit status was {exit_status}"] += 1
        log = soak.process.read_log()
    if traceback_count := log.count("Traceback"):
        soak.failures["the node's log contains a traceback"] += traceback_count
    if soak.failures:
        print(log)
    print(f"{soak.episode_counts.total()} episodes of {len(soak.episode_counts)} faults")
    print(f"messages checked: {dict(soak.message_counts)}")
    if errors := soak.position_errors:
        print(f"{len(errors)} poses: median error {np.median(errors):.2f} m, maximum {max(errors):.2f} m")
    print(f"slowest service response: {soak.max_response_time:.2f} s")
    for description, count in soak.failures.items():
        print(f"FAILED ({count} times): {description}")
    return bool(soak.failures)


if __name__ == "__main__":
    sys.exit(main())
