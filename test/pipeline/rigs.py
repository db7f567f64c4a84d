"""A synthetic sequence of a walker, and simulated camera streams that feed it to `Pipeline`."""

from dataclasses import replace
from functools import cache

import numpy as np

from rgbt_tracker_ros.cameras.image import CameraImage
from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.clock import NANOSECONDS_PER_SECOND
from rgbt_tracker_ros.core.estimate import Status
from rgbt_tracker_ros.core.geometry import compute_iou
from rgbt_tracker_ros.core.parameters import apply_overrides
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.recordings.synthetic import Renderer, Scene, SceneCamera, Walker

EPOCH_NS = 1_800_000_000 * NANOSECONDS_PER_SECOND
SMALL_CAMERA = SceneCamera((320, 240))
WALK = Scene((Walker(((0, 8, 2.4), (5, 8, -2.4))),), duration=5, rgb=SMALL_CAMERA, thermal=SMALL_CAMERA)
IDENTITY = {"registration.homography": [1, 0, 0, 0, 1, 0, 0, 0, 1]}


class SyntheticSequence:
    def __init__(self, **changes):
        self.scene = replace(WALK, **changes)
        self._renderer = Renderer(self.scene)
        self.render_image = cache(self._renderer.image)

    def get_box(self, seconds, camera="rgb"):
        return self._renderer.truth(seconds, camera=camera).box

    def create_stream(self, camera, times, encode=lambda image, _: image, offset=0.0, delay=0.0):
        """Return arrivals at `times` + `delay`. `encode` computes each payload. If `offset` is None, stamps are 0."""
        return [
            (
                to_stamp_ns(time + delay),
                CameraImage(
                    camera,
                    0 if offset is None else to_stamp_ns(time) + round(offset * NANOSECONDS_PER_SECOND),
                    encode(self.render_image(camera, time), time),
                    f"{camera}_optical",
                    f"/{camera}/image_raw",
                ),
            )
            for time in times
        ]

    def create_pipeline(self, changes=(), *, live=False, start=0.0):
        """Return a pipeline with the parameter overrides `changes`, whose initial box is the walker at `start`."""
        changes = dict(changes)
        box = self.get_box(start, changes.get("reference_camera", "rgb"))
        return Pipeline(apply_overrides(Settings(), {"initial_box": list(box)} | changes), live=live)

    def track(self, *streams, changes=(), start=0.0):
        return list(self.create_pipeline(changes, start=start).run(merge_streams(*streams)))

    def compute_ious(self, results, camera="rgb"):
        """Return the IoU of each of `results` with the ground truth in `camera`, or 0 unless it is `TRACKING`."""
        return np.array(
            [
                compute_iou(tuple(self.get_box(get_result_time(result), camera)), tuple(get_estimate(result).box))
                * (get_estimate(result).status is Status.TRACKING)
                for result in results
            ]
        )

    def assert_tracked(self, results, camera="rgb"):
        ious = self.compute_ious(results, camera)
        assert ious.mean() > 0.6, ious.round(2)
        assert ious[-1] > 0.5, ious.round(2)


SEQUENCE = SyntheticSequence()


def list_times(rate, stop, start=0.0):
    return [index / rate for index in range(round(start * rate), round(stop * rate))]


def to_stamp_ns(time):
    return EPOCH_NS + round(time * NANOSECONDS_PER_SECOND)


def get_result_time(result):
    return (result.stamp_ns - EPOCH_NS) / NANOSECONDS_PER_SECOND


def select_results(results, start, stop):
    return [result for result in results if start <= get_result_time(result) < stop]


def get_estimate(result):
    (target,) = result.targets
    return target.estimate


def compute_mean_weight(results, camera):
    return np.mean([get_estimate(result).camera_weights[camera] for result in results])


def merge_streams(*streams):
    return sorted((entry for stream in streams for entry in stream), key=lambda entry: entry[0])


def feed_pipeline(pipeline, arrivals, until_ns=None):
    """Return the results of `arrivals`, polling after every push and at every deadline up to `until_ns`."""
    results = []
    for arrival_ns, item in [*arrivals, *([(until_ns, None)] if until_ns else [])]:
        while (deadline := pipeline.deadline_ns) is not None and deadline < arrival_ns:
            results += pipeline.poll(deadline)
        if item is not None:
            pipeline.push(item, arrival_ns)
        results += pipeline.poll(arrival_ns)
    return results


def darken_from(start):
    """Return an encoder that replaces the RGB images from `start` (s) on with dark noise."""

    def encode(image, time):
        return image if time < start else np.random.default_rng(round(time * 99)).integers(0, 3, image.shape, "u1")

    return encode
