#!/usr/bin/env python3
"""Measure what a detector adds to tracking, on the sequences of a scoreboard's index.

    tools/with_ros.sh python3 tools/measure_detector.py sequences.csv --only people tune

The detector is made from the labels of every sequence in the index that shares the video. It reports five times a
second and 150 ms late, misses a tenth of the boxes, and has each edge off by 5% of the box's side (standard deviation).
The metrics are those of `rgbt-tracker scoreboard`, for the target that was started on the first label.
"""

from __future__ import annotations

import argparse
import itertools
import logging
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np

from rgbt_tracker_ros.cameras.image import CameraImage, ImagePair
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.core.estimate import Status
from rgbt_tracker_ros.core.frame import Camera
from rgbt_tracker_ros.core.geometry import Box, Float64Array, compute_iou
from rgbt_tracker_ros.evaluation.sequence_index import IndexedSequence, read_sequence_index
from rgbt_tracker_ros.evaluation.trackers import limit_to_one_thread
from rgbt_tracker_ros.pipeline import Pipeline

DETECTION_INTERVAL = 0.2
DETECTION_LATENCY = 0.15
MISS_PROBABILITY = 0.1
EDGE_STD = 0.05
FRAME_ORDERS = {
    "forward": lambda count: range(count),
    "backward": lambda count: range(count - 1, -1, -1),
    "middle": lambda count: range(count // 2, count),
    "third": lambda count: range(0, count, 3),
}


def collect_labels(sequence: IndexedSequence, index: list[IndexedSequence], count: int) -> Float64Array:
    """Return, for `count` frames of `sequence`, the box of every object that `index` labels in its video, or NaN."""
    others = [other for other in index if other.cameras == sequence.cameras]
    boxes = np.full((count, len(others), 4), np.nan)
    for column, other in enumerate(others):
        labels = other.read_labels()[0]
        frames = np.arange(len(labels)) + other.first_image_index - sequence.first_image_index
        shared = (frames >= 0) & (frames < count)
        boxes[frames[shared], column] = labels[shared]
    return boxes


def simulate_detections(labels: Float64Array, random: np.random.Generator) -> list[Box]:
    """Return the detector's noisy boxes for one frame's `labels`."""
    labels = random.permutation(labels[(labels[:, 2] > 0) & (random.random(len(labels)) >= MISS_PROBABILITY)])
    errors = random.normal(0, EDGE_STD, (2, len(labels), 2)) * labels[:, 2:]
    return [Box(*row) for row in np.hstack([labels[:, :2] + errors[0], labels[:, 2:] + errors[1] - errors[0]]).tolist()]


def run_sequence(
    settings: Settings,
    images: dict[Camera, list[Any]],
    rate: float,
    order: range,
    ground_truths: list[Float64Array],
    labels: Any,
) -> Float64Array:
    """Return each frame's IoU, or NaN without a label, and whether it was reported as tracked. `labels` may be None."""
    pipeline = Pipeline(settings)
    random = np.random.default_rng([settings.seed, order[0], len(order)])
    pending_detections: deque[tuple[int, list[Box]]] = deque()
    box = Box(*ground_truths[0][order[0]])
    next_detection_time = 0.0
    rows = []
    for index in order:
        seconds = abs(index - order[0]) / rate
        stamp_ns = round((1 + seconds) * NANOSECONDS_PER_SECOND)
        while pending_detections and stamp_ns >= pending_detections[0][0] + DETECTION_LATENCY * NANOSECONDS_PER_SECOND:
            detected_ns, boxes = pending_detections.popleft()
            pipeline.process_detections(boxes, detected_ns)
        pair = ImagePair(**{camera: CameraImage(camera, stamp_ns, frames[index]) for camera, frames in images.items()})
        pipeline.push(pair, stamp_ns)
        pipeline.poll(stamp_ns)
        if index == order[0]:
            pipeline.start(box, stamp_ns)
        if labels is not None and seconds >= next_detection_time - 1e-6:
            next_detection_time = max(next_detection_time + DETECTION_INTERVAL, seconds)
            pending_detections.append((stamp_ns, simulate_detections(labels[index], random)))
        estimate = next((target.estimate for target in pipeline.targets if target.id == 1), None)
        box = estimate.box if estimate else box
        best_iou = max(float(compute_iou(tuple(box), ground_truth[index])) for ground_truth in ground_truths)
        rows.append(
            (
                best_iou if ground_truths[0][index, 2] > 0 else np.nan,
                bool(estimate and estimate.status is Status.TRACKING),
            )
        )
    return np.array(rows, float)


def compute_metrics(rows: Float64Array) -> tuple[float, float]:
    """Return the success of one run's `rows`, and the fraction of frames reported as tracked at a wrong position."""
    ious, tracked = rows.T
    success = (ious[~np.isnan(ious), None] > np.linspace(0, 1, 21)).mean()
    return float(success), float((tracked * ~(ious >= 0.1)).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="names of sequences, groups or splits")
    parser.add_argument("--starts", nargs="+", choices=FRAME_ORDERS, default=list(FRAME_ORDERS))
    parser.add_argument("--tracker", default="dcf")
    parser.add_argument("--max-targets", type=int, default=1, help="with more than 1, the detector starts the others")
    parser.add_argument("--detector", nargs="+", choices=("without", "with"), default=["without", "with"])
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    index = read_sequence_index(options.index)
    groups = defaultdict(list)
    for sequence in read_sequence_index(options.index, options.only):
        ground_truths = sequence.read_labels()
        count = len(ground_truths[0])
        images = {camera: sequence.read_images(camera, count) for camera in sequence.cameras}
        labels = collect_labels(sequence, index, count)
        changes = {"max_targets": options.max_targets, "reference_camera": next(iter(images))}
        settings = load_settings(options.tracker, changes)
        metrics = defaultdict(list)
        for start, detector in itertools.product(options.starts, options.detector):
            order = FRAME_ORDERS[start](count)
            order = order[np.argmax(ground_truths[0][order, 2] > 0) :]
            with limit_to_one_thread():
                rows = run_sequence(
                    settings, images, sequence.rate, order, ground_truths, labels if detector == "with" else None
                )
            metrics[detector].append(compute_metrics(rows))
            groups[sequence.group, detector].append(compute_metrics(rows))
        print(
            f"{sequence.name:20}", *(format_metrics(detector, runs) for detector, runs in metrics.items()), flush=True
        )
    for (group, detector), runs in groups.items():
        print(f"{group}, {len(runs)} runs,", format_metrics(detector, runs))


def format_metrics(detector: str, runs: list[tuple[float, float]]) -> str:
    success, false_track_fraction = np.mean(runs, axis=0)
    return f"{detector}: success {success:.3f}, wrong {false_track_fraction:.3f} "


if __name__ == "__main__":
    main()
