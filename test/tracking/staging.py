"""Small synthetic scenes, and a tracker run through them."""

import dataclasses
import functools

import numpy as np

from rgbt_tracker_ros import Box, Status, create_tracker
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.recordings.synthetic import Renderer, SceneCamera, scenes

TRACKERS = ("jcda_invsr", "mcft", "dcf")


@dataclasses.dataclass
class Clip:
    frames: list
    boxes: np.ndarray
    visible: np.ndarray

    def changed(self, change):
        """With `change(frame)`, a dict of fields, applied to each frame."""
        return Clip([dataclasses.replace(frame, **change(frame)) for frame in self.frames], self.boxes, self.visible)


@dataclasses.dataclass
class Run:
    estimates: list
    overlaps: np.ndarray
    tracking: np.ndarray


@functools.lru_cache(maxsize=3)
def clip(name, seed=0, start=0.0, end=None, rate=30):
    camera = SceneCamera((400, 300))
    renderer = Renderer(dataclasses.replace(scenes.SCENES[name](seed), rgb=camera, thermal=camera))
    stamps = np.arange(start, end or renderer.scene.duration, 1 / rate).tolist()
    truths = [renderer.truth(stamp) for stamp in stamps]
    boxes = np.array([tuple(truth.box or (0, 0, 0, 0)) for truth in truths], float)
    return Clip([renderer.frame(stamp) for stamp in stamps], boxes, np.array([truth.visible for truth in truths]))


def walk():
    """A second and a half in the open."""
    return clip("crossing", 0, 0.5, 2.0)


def follow(tracker, clip, parameters=None, seed=0):
    tracker = create_tracker(tracker, seed=seed, parameters=parameters)
    estimates = [tracker.start(clip.frames[0], Box(*clip.boxes[0])), *map(tracker.update, clip.frames[1:])]
    overlaps = compute_iou([tuple(estimate.box) for estimate in estimates], clip.boxes)
    return Run(estimates, overlaps, np.array([estimate.status is Status.TRACKING for estimate in estimates]))
