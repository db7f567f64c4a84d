"""Acquisition and clicks on real video. `pytest -s` prints the metrics."""

import csv
import itertools

import cv2
import numpy as np
import pytest

from rgbt_tracker_ros import Box, Status
from rgbt_tracker_ros.cameras.image import CameraImage, ImagePair
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.targets.acquisition.click import detect_box_at_point


def list_sequences(data, prefixes):
    with open(data / "sequences.csv") as file:
        return [row for row in csv.DictReader(file) if row["split"] == "tune" and row["name"].startswith(prefixes)]


def read_labeled_frames(data, sequence, stride=1):
    """Yield the time, the images and the ground truth box of every `stride`-th frame."""
    videos = {name: cv2.VideoCapture(str(data / sequence[name])) for name in ("rgb", "thermal") if sequence[name]}
    for video, _ in itertools.product(videos.values(), range(int(sequence["first"]))):
        video.grab()
    for index, label in enumerate(np.loadtxt(data / sequence["truth"], delimiter=",")):
        assert all(video.grab() for video in videos.values())
        if index % stride == 0:
            images = {camera: video.retrieve()[1] for camera, video in videos.items()}
            images["thermal"] = cv2.cvtColor(images["thermal"], cv2.COLOR_BGR2GRAY)
            yield index / float(sequence["rate"]), images, Box(*label.tolist())


def compute_tracking_ious(data, sequence):
    """Yield the primary target's IoU on each labeled frame, or 0 if it is not `TRACKING`."""
    pipeline = Pipeline(load_settings("dcf", {"acquire.mode": "warm", "reference_camera": "thermal"}))
    for seconds, images, expected in read_labeled_frames(data, sequence):
        stamp_ns = round((1 + seconds) * 1e9)
        pipeline.push(ImagePair(thermal=CameraImage("thermal", stamp_ns, images["thermal"])), stamp_ns)
        (result,) = pipeline.poll(stamp_ns)
        estimate = next((target.estimate for target in result.targets if target.primary), None)
        if expected.width > 0:
            yield estimate.box.compute_iou(expected) if estimate and estimate.status is Status.TRACKING else 0


def compute_click_ious(data, sequence, create_observation, stride):
    """Each click is uniform over 30% to 70% of the ground truth's width, and 20% to 75% of its height."""
    rng = np.random.default_rng(1)
    for seconds, images, expected in read_labeled_frames(data, sequence, stride):
        if expected.width > 0:
            point = (expected.x, expected.y) + expected.size * rng.uniform((0.3, 0.2), (0.7, 0.75))
            try:
                yield detect_box_at_point(create_observation(seconds, **images), tuple(point)).compute_iou(expected)
            except InputError:
                yield 0


def test_acquires_and_tracks_aircraft_without_start_box(data):
    recalls = []
    for sequence in list_sequences(data, ("IR_", "antiuav")):
        ious = np.array(list(compute_tracking_ious(data, sequence)))
        recalls.append(np.mean(ious >= 0.1))
        print(f"{sequence['name']}: IoU ≥ 0.1 in {recalls[-1]:.0%} of frames, > 0.5 in {np.mean(ious > 0.5):.0%}")
    assert len(recalls) == 5
    assert np.mean(recalls) >= 0.7


@pytest.mark.parametrize(
    ("prefixes", "stride", "min_iou"), [(("m3_smoke",), 5, 0.5), (("m3_lawn",), 15, 0.5), (("IR_", "antiuav"), 60, 0.3)]
)
def test_80_percent_of_clicks_give_ground_truth_box(data, create_observation, prefixes, stride, min_iou):
    sequences = list_sequences(data, prefixes)
    ious = np.array(
        [iou for sequence in sequences for iou in compute_click_ious(data, sequence, create_observation, stride)]
    )
    print(f"{prefixes}: {np.sum(ious >= min_iou)} of {len(ious)} clicks have an IoU of at least {min_iou}")
    assert np.mean(ious >= min_iou) >= 0.8
