"""The `demo` executable: runs the player and the tracker as child processes, and scores the published boxes."""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.node import Node
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2D

from ..cameras.decoding.encodings import decode_image
from ..cameras.image import CameraImage
from ..config.loading import load_settings
from ..config.names import NODE_NAME
from ..core.clock import stamp_to_nanoseconds
from ..core.compiled import disable_compilation_warning
from ..core.errors import InputError
from ..core.geometry import Box, compute_iou
from ..core.parameters import apply_overrides
from ..output.messages import bounding_box_to_box
from ..recordings import GroundTruth, open_recording
from ..recordings.ground_truth import has_area
from ..recordings.video_writer import VideoWriter
from .environment import get_executable_path, isolate_dds_domain
from .parameters import get_non_default_values
from .player import DISCOVERY_DELAY
from .process import check_signals, create_node_context, spin_until


class OutputRecorder(Node):
    """Stores the tracker's boxes by stamp, and writes its annotated images to `video`."""

    def __init__(self, video: VideoWriter) -> None:
        super().__init__("demo")
        self.boxes: dict[int, Box] = {}
        self.arrival_times: list[float] = []
        self._video = video
        self.create_subscription(Detection2D, f"{NODE_NAME}/detection", self._on_detection, 1000)
        self.create_subscription(Image, f"{NODE_NAME}/annotated", self._on_image, 30)

    def is_receiving(self) -> bool:
        """Return whether detections are still arriving. Encoding the video can delay them past the player's exit."""
        return bool(self.arrival_times) and time.monotonic() - self.arrival_times[-1] < DISCOVERY_DELAY

    def _on_detection(self, message: Detection2D) -> None:
        self.boxes[stamp_to_nanoseconds(message.header.stamp)] = bounding_box_to_box(message.bbox)
        self.arrival_times.append(time.monotonic())

    def _on_image(self, message: Image) -> None:
        image = CameraImage.from_message("rgb", message)
        self._video.write(decode_image(image)[:, :], image.stamp_ns)


@contextmanager
def run_child_process(name: str, parameters: dict[str, Any]) -> Iterator[subprocess.Popen[bytes]]:
    """Run this package's executable `name` with `parameters`, until the context exits."""
    command = [get_executable_path(name), "--ros-args"]
    for key, value in parameters.items():
        command += "-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()


def _activate_tracker(node: Node, executor: Any, tracker: subprocess.Popen[bytes]) -> None:
    """Activate `tracker` once it has responded to `node`, since DDS discovery can outlast a short recording."""
    state_client = node.create_client(GetState, f"{NODE_NAME}/get_state")
    transition_client = node.create_client(ChangeState, f"{NODE_NAME}/change_state")

    def wait_until(condition: Callable[[], bool], timeout: float = math.inf) -> bool:
        spin_until(executor, lambda: condition() or tracker.poll() is not None, timeout)
        if tracker.poll() is not None:
            raise InputError("the tracker has exited; the lines above give the cause")
        return condition()

    wait_until(lambda: state_client.service_is_ready() and transition_client.service_is_ready())
    while not wait_until(state_client.call_async(GetState.Request()).done, 1.0):
        pass
    for transition in (Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE):
        future = transition_client.call_async(ChangeState.Request(transition=Transition(id=transition)))
        wait_until(future.done)
        if not future.result().success:
            raise InputError("the tracker did not start; the lines above give the cause")


def format_summary(recorder: OutputRecorder, ground_truth: GroundTruth) -> str:
    """Return two lines: the rate of the detections in `recorder`, and their IoU with `ground_truth`."""
    is_labelled = has_area(ground_truth.boxes)
    stamps = ground_truth.stamps_ns[is_labelled].tolist()
    labels = ground_truth.boxes[is_labelled]
    is_detected = np.array([stamp in recorder.boxes for stamp in stamps])
    boxes = [tuple(recorder.boxes[stamp]) for stamp in stamps if stamp in recorder.boxes]
    ious = compute_iou(np.reshape(boxes, (-1, 4)), labels[is_detected])
    detection_count = len(recorder.arrival_times)
    rate = (detection_count - 1) / np.ptp(recorder.arrival_times)
    return (
        f"Received {detection_count} Detection2D messages at {rate:.1f} Hz, "
        f"for {is_detected.sum()} of {len(stamps)} labelled frames.\n"
        f"Mean overlap with the truth: {ious.sum() / max(len(ious), 1):.3f} "
        f"({ious.sum() / len(stamps):.3f} with 0 for each frame that has no detection)."
    )


def main() -> int:
    """Run the demo, and print its summary."""
    parser = argparse.ArgumentParser(description="Play a labelled recording to the tracker node, and score it.")
    parser.add_argument("source", nargs="?", default="synthetic", metavar="SOURCE")
    parser.add_argument("--tracker", help="a tracker's name, or a parameter file")
    parser.add_argument("--video", type=Path, default=Path("demo.mp4"), help="the output video file")
    arguments = parser.parse_args()
    disable_compilation_warning()
    settings = load_settings(arguments.tracker)
    recording = open_recording(arguments.source, reference=settings.reference_camera)
    ground_truth = recording.require_ground_truth()
    reference = {"reference_camera": recording.reference}
    settings = apply_overrides(settings, {"initial_box": tuple(ground_truth.get_first_label()[1]), **reference})
    # In lockstep, a slow machine shows as a lower rate, and not as frames with no detection.
    player_parameters = {"source": arguments.source, "from_first_label": True, "lockstep": True, **reference}
    isolate_dds_domain()
    with (
        VideoWriter(arguments.video) as video,
        create_node_context(lambda: OutputRecorder(video)) as (recorder, executor),
        run_child_process("tracker_node", get_non_default_values(settings) | {"autostart": False}) as tracker,
        run_child_process("player", player_parameters) as player,
    ):
        _activate_tracker(recorder, executor, tracker)

        def has_finished() -> bool:
            return tracker.poll() is not None or (player.poll() is not None and not recorder.is_receiving())

        spin_until(executor, has_finished, math.inf)
        check_signals()
        if player.returncode != 0 or len(recorder.arrival_times) < 2:
            raise InputError("the demo received no track; the lines above give the cause")
    print(
        f"Tracker: {settings.tracker}",
        format_summary(recorder, ground_truth),
        f"Annotated video: {arguments.video}",
        sep="\n",
    )
    return 0
