"""The runs on which the confidence is fitted: real ones, the same with staged failures, and synthetic ones."""

import dataclasses

import cv2
import numpy as np

from rgbt_tracker_ros import Box, Frame
from rgbt_tracker_ros.core.frame import CAMERAS
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.evaluation.scoreboard import FRAME_ORDERS
from rgbt_tracker_ros.recordings.synthetic import Renderer, SceneCamera, scenes

SCENES = ["replaced"] * 5 + ["returning"] * 2 + ["hidden"] * 2 + ["crossing"] * 2 + ["default"]
NIGHT_INDICES = (2, 3, 4, 5, 8, 10)
VANISHED = slice(15, 40)
SLIPPED = slice(35, 60)
ABSENT_FRAME_COUNT = 80
ABSENT_RATE = 10


def read_frames(sequence, frame_count):
    """Return the first `frame_count` frames of `sequence`, as dictionaries of images."""
    images = {camera: sequence.read_images(camera, frame_count) for camera in sequence.cameras}
    return [{camera: own[index] for camera, own in images.items()} for index in range(frame_count)]


def generate_real_runs(sequence, other_sequence):
    """Yield the group, the frames and each frame's true boxes, for the runs that are made from `sequence`."""
    labels = np.stack(sequence.read_labels(), 1)
    images = read_frames(sequence, len(labels))
    for start in ("third", "middle"):
        order = np.array(FRAME_ORDERS[start](len(labels)))
        order = order[(labels[order, 0, 2] > 0).argmax() :].tolist()
        frames = [Frame(abs(index - order[0]) / sequence.rate, **images[index]) for index in order]
        ground_truth = labels[order]
        yield sequence.group, frames, ground_truth
    yield "vanishing", *erase_target(frames[: VANISHED.stop + 10], ground_truth[: VANISHED.stop + 10])
    yield "slipping", *fade_target(frames[: SLIPPED.stop], ground_truth[: SLIPPED.stop])
    if other_sequence:
        other_images = read_frames(other_sequence, min(ABSENT_FRAME_COUNT, len(other_sequence.read_labels()[0])))
        yield "absence", *insert_absence(frames[:90], ground_truth[:90], other_images)


def insert_absence(frames, ground_truth, other_images):
    """Return the run with `other_images`, of another video, in place of a short part of its middle."""
    stop = len(frames) // 2
    resume = stop + len(frames) // 6
    size = (frames[0].thermal if frames[0].rgb is None else frames[0].rgb).shape[1::-1]
    absent = [
        Frame(frames[stop].stamp + index / ABSENT_RATE, **{name: cv2.resize(each, size) for name, each in own.items()})
        for index, own in enumerate(other_images)
    ]
    resumed = [dataclasses.replace(each, stamp=each.stamp + len(absent) / ABSENT_RATE) for each in frames[resume:]]
    no_boxes = np.full((len(absent), *ground_truth.shape[1:]), np.nan)
    return frames[:stop] + absent + resumed, np.concatenate([ground_truth[:stop], no_boxes, ground_truth[resume:]])


def paint_target(frame, truth, paint_patch):
    """Return `frame` with `paint_patch(camera, patch)` in place of the patch around the true box."""
    box = Box(*truth)
    (left, top), (right, bottom) = (box.centre + np.outer([-1, 1], 0.6 * box.size + 3)).clip(0).astype(int)
    images = {camera: image.copy() for camera in CAMERAS if (image := getattr(frame, camera)) is not None}
    for camera, image in images.items():
        if (patch := image[top:bottom, left:right]).size:
            patch[:] = paint_patch(camera, patch)
    return dataclasses.replace(frame, **images)


def erase_target(frames, ground_truth):
    """Return the run with the target painted over for a while, so that only real background and look-alikes remain."""

    def paint_patch(camera, patch):
        return np.linspace(patch[:, 0], patch[:, -1], patch.shape[1], axis=1)

    frames = list(frames)
    ground_truth = ground_truth.copy()
    for index in range(len(frames))[VANISHED]:
        if ground_truth[index, 0, 2] > 0:
            frames[index] = paint_target(frames[index], ground_truth[index, 0], paint_patch)
            ground_truth[index] = np.nan
    return frames, ground_truth


def fade_target(frames, ground_truth):
    """Return the run with the target fading into a piece of the background, as it seems to a tracker that slips."""
    first = {camera: image for camera in CAMERAS if (image := getattr(frames[0], camera)) is not None}
    image = next(iter(first.values()))
    size = np.minimum(1.2 * ground_truth[0, 0, 2:] + 6, image.shape[1::-1]).astype(int)
    centres = np.random.default_rng(0).uniform(0.1, 0.9, (12, 2)) * image.shape[1::-1]
    apart = [
        each.tolist() for each in centres if not compute_iou(tuple(Box.from_center(each, size)), ground_truth[0, 0])
    ]
    centre = max(apart, key=lambda each: cv2.getRectSubPix(image, size.tolist(), each).std(), default=(0, 0))

    def paint_patch(camera, patch):
        piece = cv2.resize(cv2.getRectSubPix(first[camera], size.tolist(), centre), patch.shape[1::-1])
        return cv2.addWeighted(patch, 1 - faded, piece, faded, 0)

    frames = list(frames)
    ground_truth = ground_truth.copy()
    for index in range(len(frames)):
        faded = np.interp(index, (VANISHED.start, SLIPPED.start), (0, 1))
        if faded and ground_truth[index, 0, 2] > 0:
            frames[index] = paint_target(frames[index], ground_truth[index, 0], paint_patch)
            if faded > 0.7:
                ground_truth[index] = np.nan
    return frames, ground_truth


def create_slewing_run(seed):
    """Return a run of a warm spot in an empty sky, which a pan-tilt unit throws across the image now and then."""
    rng = np.random.default_rng(seed)
    radii = rng.integers(3, 10, 2)
    position = np.array([160, 120])
    frames = []
    ground_truth = []
    for index in range(80):
        if index % 10 == 9:
            position = (position + rng.normal(0, 70, 2)).clip(20, (300, 220)).astype(int)
        image = cv2.ellipse(np.zeros((240, 320), np.float32), position.tolist(), radii.tolist(), 0, 0, 360, 120, -1)
        image = cv2.GaussianBlur(image, (0, 0), 1.5) + rng.normal(60, 1.5, image.shape)
        frames.append(Frame(index / 20, thermal=image.astype(np.uint8)))
        ground_truth.append([tuple(Box.from_center(position + 0.5, 2 * radii + 6))])
    return frames, np.array(ground_truth)


def generate_synthetic_runs():
    """Yield runs with distractors, nights and slews, of which the real sequences have few."""
    for seed in range(1000, 1006):
        yield "slewing", *create_slewing_run(seed)
    camera = SceneCamera((320, 240))
    for index, name in enumerate(SCENES):
        scene = dataclasses.replace(scenes.SCENES[name](1000 + index), rgb=camera, thermal=camera)
        renderer = Renderer(dataclasses.replace(scene, light=((0, 0.03),)) if index in NIGHT_INDICES else scene)
        stamps = np.arange(0, min(scene.duration, 9), 1 / (30 if name == "crossing" else 12)).tolist()
        ground_truth = map(renderer.truth, stamps)
        boxes = [[tuple(truth.box) if truth.box and truth.visible > 0.15 else [np.nan] * 4] for truth in ground_truth]
        yield "synthetic", [renderer.frame(stamp) for stamp in stamps], np.array(boxes)
