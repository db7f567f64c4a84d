"""The CPU time of each optional feature, in `Pipeline` and in the live node."""

from __future__ import annotations

import time
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from benchmark_sequence import FRAME_RATE, FULL_HD_SIZE, PERIOD, SMALL_SIZE
from feature_cases import CASES, CLICK_INTERVAL, DEFAULT_PARAMETERS, FeatureCase, FeatureSequence
from geometry_msgs.msg import Point
from harness import Harness, open_harness
from node_under_test import RESPONSE_TIMEOUT, NodeUnderTest
from offline import compute_stamp_ns, push_images
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from reporting import report_metric
from ros_messages import OPTICAL_ROTATION, create_detection, create_header, create_image, create_transform, get_stamp_ns
from sensor_msgs import msg as sensor_msgs
from std_msgs.msg import UInt32
from tf2_msgs.msg import TFMessage
from threadpoolctl import threadpool_limits
from vision_msgs.msg import Detection2DArray

from rgbt_tracker_ros import create_tracker
from rgbt_tracker_ros.cameras.decoding.depth import DepthImage
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.localization.lidar import LaserScan
from rgbt_tracker_ros.msg import TargetState, TargetStateArray
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.srv import StopTracking

_BATCH_SIZE = 20  # frames that are timed together: two clicks, or five searches
_RANGE_SOURCES = {getattr(TargetState, name.upper()): name for name in ("none", "depth", "scan", "known_height")}


def measure_features(trackers: Sequence[str]) -> None:
    """CPU time per frame with each feature, at 30 Hz, with `jcda_invsr` or else the first of the trackers."""
    name = "jcda_invsr" if "jcda_invsr" in trackers else trackers[0]
    create_tracker(name)  # Compiles or loads the tracker's code.
    for width, height in SMALL_SIZE, FULL_HD_SIZE:
        sequence = FeatureSequence((width, height))
        images = [sequence.render_images(index) for index in range(PERIOD)]
        runs = [_PipelineRun(name, sequence, images, case) for case in CASES if not case.has_viewer]
        with threadpool_limits(1):
            # The cases alternate. The first two batches are a warm-up.
            batches = [[run.measure_batch() for run in runs] for _ in range(6)][2:]
        for run, frame_time in zip(runs, np.mean(batches, axis=0), strict=True):
            report_metric(f"Pipeline, {width}x{height}: {run.case.name}", 1000 * frame_time, "ms")
        with open_harness() as harness, _FeatureNode(harness, name, sequence) as node:
            for case in CASES:
                report_metric(f"node, {width}x{height}: {case.name}", 1000 * node.measure_case(case), "ms")


class _PipelineRun:
    """One case in its own `Pipeline`."""

    def __init__(self, tracker: str, sequence: FeatureSequence, images: list[Any], case: FeatureCase) -> None:
        self.case = case
        self._sequence = sequence
        self._images = images
        self._frame_index = 0
        box = list(sequence.get_start_box(0, case)) if case.has_target else []
        self._pipeline = Pipeline(load_settings(tracker, {**DEFAULT_PARAMETERS, **case.parameters, "initial_box": box}))
        self._pipeline.push(Transform("laser", "camera", (0, 0, 0), OPTICAL_ROTATION, static=True), 0)

    def measure_batch(self) -> float:
        """Return the mean CPU time (s) per frame of the next batch."""
        cpu_time = sum(self._measure_frame(self._frame_index + offset) for offset in range(_BATCH_SIZE))
        self._frame_index += _BATCH_SIZE
        states = [target.state_3d for target in self._pipeline.targets]
        self.case.verify_range_sources([state.source.name.lower() if state else "none" for state in states])
        return cpu_time / _BATCH_SIZE

    def _measure_frame(self, index: int) -> float:
        case = self.case
        sequence = self._sequence
        pipeline = self._pipeline
        stamp_ns = compute_stamp_ns(index)
        range_inputs: list[Any] = []
        if case.beam_count:
            range_inputs.append(LaserScan(stamp_ns, frame_id="laser", **sequence.render_scan(index, case.beam_count)))
        if case.has_depth:
            range_inputs.append(DepthImage(stamp_ns, sequence.render_depth(index), "camera"))
        boxes = sequence.get_detections(index, case.detection_count)
        start_time = time.process_time()
        for range_input in range_inputs:
            pipeline.push(range_input, stamp_ns)
        push_images(pipeline, index, self._images[index % PERIOD])
        pipeline.poll(stamp_ns)
        if boxes:
            pipeline.process_detections(boxes, stamp_ns)
        if case.has_clicks and index % CLICK_INTERVAL == 1:
            pipeline.stop()
            pipeline.select_target_at(tuple(sequence.get_box(index).centre))
        return time.process_time() - start_time


class _FeatureNode(NodeUnderTest):
    """One node for all cases. Each frame waits for the previous frame's result, so that none is skipped."""

    sequence: FeatureSequence

    def __init__(self, harness: Harness, tracker: str, sequence: FeatureSequence) -> None:
        super().__init__(harness, tracker, sequence, parameters=DEFAULT_PARAMETERS)
        self._result = TargetStateArray()
        harness.subscribe(
            TargetStateArray, self.resolve_name("targets"), lambda result: setattr(self, "_result", result)
        )
        mount = create_transform(create_header(0, "laser"), "camera", rotation=OPTICAL_ROTATION)
        harness.publish("tf_static", TFMessage(transforms=[mount]))

    def measure_case(self, case: FeatureCase) -> float:
        """Return the mean CPU time (s) per frame of all threads in `case`, over two batches after a warm-up."""
        values = {**DEFAULT_PARAMETERS, **case.parameters}
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        result = self.call_service(SetParametersAtomically, "set_parameters_atomically", parameters=parameters).result
        if not result.successful:
            raise RuntimeError(result.reason)
        self.call_service(StopTracking, "stop")
        if case.has_target:
            self._process_frame(FeatureCase("start"))
            self.start_target(self.sequence.get_start_box(self.frame_index, case), get_stamp_ns(self._result))
        viewer_topic = self.resolve_name("annotated/compressed")
        viewer = self.harness.subscribe(sensor_msgs.CompressedImage, viewer_topic) if case.has_viewer else None
        # The mode `moving` needs a second of earlier images.
        self._process_frames(case, CLICK_INTERVAL if case.has_target else 2 * _BATCH_SIZE)
        start_time = self.process.read_cpu_time()
        self._process_frames(case, 2 * _BATCH_SIZE)
        cpu_time = self.process.read_cpu_time() - start_time
        case.verify_range_sources([_RANGE_SOURCES[target.range_source] for target in self._result.targets])
        if viewer:
            self.harness.node.destroy_subscription(viewer)
        return cpu_time / (2 * _BATCH_SIZE)

    def _process_frames(self, case: FeatureCase, frame_count: int) -> None:
        for index in range(frame_count):
            self._process_frame(case)
            if case.has_clicks and index % CLICK_INTERVAL == 0:
                self.harness.publish(self.resolve_name("stop_id"), UInt32())
            if case.has_clicks and index % CLICK_INTERVAL == 1:
                annotated_scale = max(240 / self.sequence.size[1], 1)
                x, y = (self.sequence.get_box(self.frame_index).centre * annotated_scale).tolist()
                self.harness.publish(self.resolve_name("annotated_mouse_left"), Point(x=x, y=y))

    def _process_frame(self, case: FeatureCase) -> None:
        """Publish the next frame with the additional inputs of `case`, and wait for its result."""
        deadline = time.monotonic() + 1 / FRAME_RATE
        stamp_ns = time.time_ns()
        index = self.frame_index + 1
        if case.beam_count:
            fields = self.sequence.render_scan(index, case.beam_count)
            fields["ranges"] = array("f", fields["ranges"].tobytes())
            scan = sensor_msgs.LaserScan(header=create_header(stamp_ns, "laser"), **fields)
            self.harness.publish(f"{self.namespace}/scan", scan)
        if case.has_depth:
            depth = create_image(self.sequence.render_depth(index), "16UC1")
            depth.header = create_header(stamp_ns, "camera")
            self.harness.publish(f"{self.namespace}/depth/image_raw", depth)
        self.publish_frame()
        self.harness.wait_until(lambda: get_stamp_ns(self._result) >= stamp_ns, "a frame's result", RESPONSE_TIMEOUT)
        if case.detection_count:
            header = self._result.header
            boxes = self.sequence.get_detections(index, case.detection_count)
            message = Detection2DArray(header=header, detections=[create_detection(box, header) for box in boxes])
            self.harness.publish(self.resolve_name("start_box"), message)
        self.harness.spin_until(deadline)
