"""Small synthetic scenes through `Pipeline`, with their 3D ground truth."""

from dataclasses import replace
from functools import cache

import numpy as np
from rigs import SMALL_CAMERA

from rgbt_tracker_ros.cameras.decoding.depth import DepthImage
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.transform_buffer import Transform
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.recordings.synthetic import Scene, SyntheticRecording, Walker

STANDING = Scene((Walker(((0, 8, 0),)),), duration=1.5, rgb=SMALL_CAMERA, thermal=SMALL_CAMERA)
DRIVING = replace(STANDING, targets=(Walker(((0, 9, 0.5),)),), duration=3, base=((0, 0, 0, 0), (3, 3, 0, 0)))
ODOM = {"fixed_frame": "odom"}
SOURCE_OVERRIDES = {
    "DEPTH": {},
    "KNOWN_HEIGHT": {"range.source": "known_height", "range.target_height": 1.75},
    "GROUND_PLANE": {"range.source": "ground_plane", "range.ground_frame": "base_link"},
}


@cache
def record_scene(scene):
    recording = SyntheticRecording(scene)
    return recording.renderer, list(recording)


def create_scene_pipeline(scene, overrides=()):
    overrides = dict(overrides)
    box = record_scene(scene)[0].truth(0, camera=overrides.get("reference_camera", "rgb")).box
    return Pipeline(load_settings("dcf", {"initial_box": list(box)} | overrides))


def run_scene(scene, overrides=(), edit_input=lambda time_ns, item: (time_ns, item), extra_arrivals=()):
    """`edit_input` gives each arrival a new time and content, or None to drop it. `extra_arrivals` are added."""
    arrivals = [*filter(None, (edit_input(*arrival) for arrival in record_scene(scene)[1])), *extra_arrivals]
    return list(create_scene_pipeline(scene, overrides).run(sorted(arrivals, key=lambda arrival: arrival[0])))


def create_delayed_transforms(transform, delay, duration):
    """Return the arrivals of a constant `transform`, as a driver publishes it at 50 Hz."""
    stamps = range(0, round((1.5 + duration) * 1e9), 20_000_000)
    return [(stamp_ns + round(delay * 1e9), replace(transform, static=False, stamp_ns=stamp_ns)) for stamp_ns in stamps]


def get_states_3d(results):
    return [result.targets[0].state_3d for result in results]


def compute_position_errors(scene, results):
    """Return the error of each position in odom."""
    truth = record_scene(scene)[0].position
    return np.array([result.targets[0].state_3d.position - truth(result.stamp_ns / 1e9 - 1) for result in results])


def compute_max_relative_error(scene, results):
    """Return the largest error, as a fraction of the range."""
    return max(
        np.linalg.norm(compute_position_errors(scene, results), axis=1)
        / [state.range for state in get_states_3d(results)]
    )


def is_depth(item):
    return isinstance(item, DepthImage)


def is_odometry(item):
    return isinstance(item, Transform) and not item.static
