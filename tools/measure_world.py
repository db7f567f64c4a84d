"""Measure the metrics of docs/world.md: python tools/measure_world.py MEASURE [--seeds N ...] [--trackers NAME ...]

`node` needs ROS 2 and the built package: run it under tools/with_ros.sh.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from rgbt_tracker_ros import Status
from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.core.clock import stamp_to_nanoseconds
from rgbt_tracker_ros.localization.state import CHI_SQUARED_95_3D
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.recordings.synthetic import Renderer, SyntheticRecording, scenes
from rgbt_tracker_ros.tracking.settings import TRACKERS
from rgbt_tracker_ros.tracking.tracker import warm_up

SOURCE_OVERRIDES = {
    "depth": {},
    "known_height": {"range.target_height": 1.75},
    "ground_plane": {"range.ground_frame": "base_link"},
}


def create_overrides(renderer, source):
    """Return the parameters that start on the target of `renderer`, with the range `source`."""
    start = {"initial_box": list(renderer.truth(0).box), "fixed_frame": "odom", "range.source": source}
    return start | SOURCE_OVERRIDES[source]


def compute_errors(renderer, stamp_ns, position, covariance):
    """Return the error of `position` as a fraction of the true range, and whether it is in the 95% region."""
    seconds = stamp_ns / 1e9 - 1
    ground_truth = renderer.position(seconds)
    camera = (renderer.base_pose(seconds) @ renderer.scene.rgb.mount)[:3, 3]
    error = position - ground_truth
    is_covered = error @ np.linalg.solve(covariance, error) < CHI_SQUARED_95_3D
    return np.linalg.norm(error) / np.linalg.norm(ground_truth - camera), is_covered


def print_summary(name, rows):
    """Print one line for rows that `compute_errors` gave."""
    fractions, inside = np.transpose(rows)
    print(
        f"{name}: {len(rows)} positions, 90% within {np.quantile(fractions, 0.9):.1%} of the range, "
        f"{inside.mean():.1%} inside the 95% region",
        flush=True,
    )


def measure_accuracy(trackers, seeds):
    """Print the position error offline, for each tracker and range source."""
    rows = defaultdict(list)
    for seed in seeds:
        recording = SyntheticRecording(scenes.weaving(seed))
        pipelines = {
            (tracker, source): Pipeline(load_settings(tracker, create_overrides(recording.renderer, source)))
            for tracker, source in product(trackers, SOURCE_OVERRIDES)
        }
        for time_ns, item in recording:
            for key, pipeline in pipelines.items():
                pipeline.push(item, time_ns)
                rows[key] += [
                    compute_errors(recording.renderer, result.stamp_ns, state.position, state.position_covariance)
                    for result in pipeline.poll(time_ns)
                    for target in result.targets
                    if (state := target.state_3d) and target.estimate.status is Status.TRACKING
                ]
    for key, tracker_rows in rows.items():
        print_summary(" ".join(key), tracker_rows)


def measure_close_range(trackers, seeds):
    """Print the position error by the known height while the image truncates the leader, early in the night scene."""
    rows = defaultdict(list)
    for seed in seeds:
        recording = SyntheticRecording(replace(scenes.night(seed), duration=28, others=(), lidar=None))
        renderer = recording.renderer
        arrivals = list(recording)
        for tracker in trackers:
            for result in Pipeline(load_settings(tracker, create_overrides(renderer, "known_height"))).run(arrivals):
                ground_truth = renderer.truth(result.stamp_ns / 1e9 - 1).box
                if ground_truth.y + ground_truth.height >= result.size[1]:
                    states = [target.state_3d for target in result.targets if target.estimate.status is Status.TRACKING]
                    state = next(iter(states), None)
                    rows[tracker].append(
                        state and compute_errors(renderer, result.stamp_ns, state.position, state.position_covariance)
                    )
    for tracker, tracker_rows in rows.items():
        print_summary(f"{tracker}, {len(tracker_rows)} frames", [row for row in tracker_rows if row])


def measure_node(trackers, seeds):
    """Print the position error as the node publishes it, fed by the player."""
    from rclpy.node import Node

    from rgbt_tracker_ros.msg import TargetStateArray
    from rgbt_tracker_ros.ros.demo import run_child_process
    from rgbt_tracker_ros.ros.environment import isolate_dds_domain
    from rgbt_tracker_ros.ros.process import create_node_context, spin_until

    def play_scene(tracker, source, seed):
        renderer = Renderer(scenes.weaving(seed))
        arrays = []
        subscription = listener.create_subscription(TargetStateArray, "rgbt_tracker/targets", arrays.append, 1000)
        with (
            run_child_process("tracker_node", {"tracker": tracker} | create_overrides(renderer, source)),
            run_child_process("player", {"source": f"synthetic:weaving:{seed}", "lockstep": True}) as player,
        ):
            spin_until(executor, lambda: player.poll() is not None, 600)
        listener.destroy_subscription(subscription)
        for state in (state for array in arrays for state in array.targets):
            if state.status == state.TRACKING and state.range_source != state.NONE:
                point = state.pose.pose.position
                covariance = state.pose.covariance.reshape(6, 6)[:3, :3]
                yield compute_errors(
                    renderer,
                    stamp_to_nanoseconds(state.header.stamp),
                    np.array([point.x, point.y, point.z]),
                    covariance,
                )

    isolate_dds_domain()
    with create_node_context(lambda: Node("measure")) as (listener, executor):
        for tracker, source in product(trackers, ("depth", "known_height")):
            print_summary(f"{tracker} {source}", [row for seed in seeds for row in play_scene(tracker, source, seed)])


def measure_cost(trackers, seeds):
    """Print the CPU time with one target and with eight. They alternate on each frame, so both get the same load."""
    recording = SyntheticRecording(replace(scenes.several(seeds[0], 8), duration=4))
    arrivals = list(recording)
    for tracker in trackers:
        settings = load_settings(tracker, {"fixed_frame": "odom"})
        warm_up(settings)
        pipelines = {count: Pipeline(settings) for count in (1, 8)}
        seconds = {1: 0.0, 8: 0.0}
        for count, pipeline in pipelines.items():
            list(pipeline.run(arrival for arrival in arrivals if arrival.time_ns == arrivals[0].time_ns))
            for index in range(count):
                pipeline.start(recording.renderer.truth(0, index).box)
        for (time_ns, item), (count, pipeline) in product(arrivals, pipelines.items()):
            if time_ns > arrivals[0].time_ns:
                start_time = time.thread_time()
                pipeline.push(item, time_ns)
                pipeline.poll(time_ns)
                seconds[count] += time.thread_time() - start_time
        one, eight = (1000 * seconds[count] / (recording.frame_count - 1) for count in (1, 8))
        print(f"{tracker}: {one:.1f} ms a frame for one target, {eight:.1f} ms for eight, {eight / one:.1f} times")


if __name__ == "__main__":
    measures = {"accuracy": measure_accuracy, "close": measure_close_range, "node": measure_node, "cost": measure_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--trackers", nargs="+", choices=TRACKERS, default=TRACKERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(20, 30))
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)
    measures[arguments.measure](arguments.trackers, arguments.seeds)
