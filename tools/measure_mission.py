#!/usr/bin/env python3
"""Run the night scene in a closed loop: the tracker acquires the leader, and the base pursues the published pose.

    tools/with_ros.sh python3 tools/measure_mission.py --seeds 0 1 2 --range scan height

The tracker uses config/following.yaml. It runs as a node, in lockstep with the player, unless --offline is given.
"""

from __future__ import annotations

import argparse
import itertools
import logging
import os
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from rgbt_tracker_ros.config.loading import load_settings
from rgbt_tracker_ros.evaluation.trackers import limit_to_one_thread
from rgbt_tracker_ros.pipeline import Pipeline
from rgbt_tracker_ros.recordings.synthetic import scenes
from rgbt_tracker_ros.recordings.synthetic.mission import Mission

CONFIG_PATH = Path(__file__).parents[1] / "config/following.yaml"


def create_night_mission(seed: int, with_scan: bool, rate: float = 15, seconds: float = 180) -> Mission:
    """Return the first `seconds` of `scenes.night(seed)`, with cameras at `rate` (Hz) and a lidar if `with_scan`."""
    scene = scenes.night(seed)
    camera = replace(scene.rgb, rate=rate)
    return Mission(
        replace(scene, duration=seconds, rgb=camera, thermal=camera, lidar=scene.lidar if with_scan else None)
    )


def run_offline(mission: Mission, parameters: dict[str, str]) -> None:
    """Run `mission` with a `Pipeline` that has `parameters`. The goal is the position that `~/pose` would publish."""
    with limit_to_one_thread():
        for result in Pipeline(load_settings(CONFIG_PATH, parameters)).run(mission):
            for target in result.targets:
                if target.primary and target.state_3d:
                    mission.set_goal(result.stamp_ns, target.state_3d.position)


def run_with_node(mission: Mission, parameters: dict[str, str], verbose: bool = False) -> None:
    """Run `mission` with a node that has `parameters`, and logs if `verbose`. rclpy must be initialized."""
    import rclpy
    from geometry_msgs.msg import PoseStamped
    from rclpy.executors import SingleThreadedExecutor

    from rgbt_tracker_ros.core.clock import stamp_to_nanoseconds
    from rgbt_tracker_ros.ros.environment import get_executable_path
    from rgbt_tracker_ros.ros.player import Player, PlayerSettings

    def on_pose(message: PoseStamped) -> None:
        point = message.pose.position
        mission.set_goal(stamp_to_nanoseconds(message.header.stamp), np.array([point.x, point.y, point.z]))

    namespace = f"/mission_{os.getpid()}"
    command = [
        get_executable_path("tracker_node"),
        "--ros-args",
        "--params-file",
        str(CONFIG_PATH),
        "-r",
        f"__ns:={namespace}",
    ]
    command += ["-p", "use_sim_time:=true", "--log-level", "info" if verbose else "warn"]
    command += [argument for name, value in parameters.items() for argument in ("-p", f"{name}:={value}")]
    node = rclpy.create_node("base", namespace=namespace)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    node.create_subscription(PoseStamped, "rgbt_tracker/pose", on_pose, 10)
    player = Player(node, executor, PlayerSettings(speed=10, lockstep=True, clock=True), mission)
    with subprocess.Popen(command) as process:
        try:
            while not node.count_subscribers("thermal/image_raw"):
                if process.poll() is not None:
                    raise RuntimeError(f"the node exited with status {process.returncode}")
                executor.spin_once(timeout_sec=0.1)
            player.wait_for_subscribers()
            player.play_recording()
        finally:
            process.send_signal(signal.SIGINT)
            executor.shutdown()
            node.destroy_node()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--range", nargs="+", choices=("scan", "height"), default=["scan", "height"])
    parser.add_argument("--tracker", default=load_settings(CONFIG_PATH).tracker)
    parser.add_argument("--rate", type=float, default=15, help="of both cameras, in Hz")
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--offline", action="store_true", help="drive Pipeline directly, with no ROS")
    parser.add_argument("--verbose", action="store_true", help="show the tracker's log")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO if options.verbose else logging.WARNING)
    if not options.offline:
        import rclpy

        from rgbt_tracker_ros.ros.environment import isolate_dds_domain

        isolate_dds_domain()
        rclpy.init(args=[])
    for range_source, seed in itertools.product(options.range, options.seeds):
        mission = create_night_mission(seed, range_source == "scan", options.rate, options.seconds)
        if options.offline:
            run_offline(mission, {"tracker": options.tracker})
        else:
            run_with_node(mission, {"tracker": options.tracker}, options.verbose)
        metrics = mission.metrics
        print(
            f"{range_source}, seed {seed}: final distance to the leader {metrics.final_distance:.1f} m; "
            f"longest pursuit of another walker {metrics.max_wrong_goal_duration:.1f} s; "
            f"pose available {metrics.goal_fraction:.0%} of the time; median error {metrics.median_error:.2f} m",
            flush=True,
        )


if __name__ == "__main__":
    main()
