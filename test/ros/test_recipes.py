"""The recipes' nodes: `follow_nav2`, and the gimbal script from the manual."""

import re
import sys
import time
from pathlib import Path

import pytest
from bench import MESSAGES
from geometry_msgs.msg import PoseStamped
from rclpy.action import ActionServer, CancelResponse
from std_msgs.msg import Float64MultiArray

from rgbt_tracker_ros.msg import TargetState, TargetStateArray


class NavigationServer:
    """A server of Nav2's action, whose goals run until they are cancelled or the test ends them."""

    def __init__(self, bench):
        self._action = pytest.importorskip("nav2_msgs.action", reason="Nav2 is not installed").NavigateToPose
        self.bench = bench
        self.goals = []
        self._server = ActionServer(
            bench.node,
            self._action,
            "navigate_to_pose",
            self._finish_goal,
            handle_accepted_callback=self.goals.append,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )
        self.updates = bench.subscribe(PoseStamped, "goal_update")
        self.poses = bench.node.create_publisher(PoseStamped, "rgbt_tracker/pose", 1)
        self.follower = bench.start_node("follow_nav2", {"behavior_tree": "follow.xml"})

    def _finish_goal(self, goal):
        goal.canceled() if goal.is_cancel_requested else goal.abort()
        return self._action.Result()

    def end_goal(self):
        self.goals[-1].execute()
        self.bench.spin_for(0.1)

    def publish_target(self):
        pose = PoseStamped(header=MESSAGES.create_header(time.time_ns(), "odom"))
        pose.pose.position.x = 4.0
        self.poses.publish(pose)
        self.bench.spin_for(0.05)

    def wait_for_goal(self, goal_count):
        self.bench.wait_until(
            lambda: len(self.follower.find_log_lines("Following the target")) == goal_count, on_poll=self.publish_target
        )
        self.bench.wait_until(lambda: len(self.goals) == goal_count, on_poll=self.publish_target)
        return self.goals[-1]


def test_nav2s_goal_runs_only_while_the_target_has_a_pose(bench):
    navigator = NavigationServer(bench)
    goal = navigator.wait_for_goal(1)
    assert (goal.request.pose.pose.position.x, goal.request.behavior_tree) == (4, "follow.xml")
    bench.wait_until(lambda: len(navigator.updates) > 15, on_poll=navigator.publish_target)
    assert len(navigator.goals) == 1
    assert not goal.is_cancel_requested

    bench.wait_until(lambda: goal.is_cancel_requested)  # The target is lost.
    navigator.end_goal()
    bench.spin_for(1.2)
    assert len(navigator.goals) == 1

    navigator.wait_for_goal(2)
    navigator.end_goal()  # Nav2 aborts.
    goal = navigator.wait_for_goal(3)

    navigator.follower.popen.terminate()
    bench.wait_until(lambda: goal.is_cancel_requested, on_poll=navigator.publish_target)
    navigator.end_goal()
    assert navigator.follower.popen.wait(10) == 0


def test_does_not_resend_a_goal_that_another_client_has_cancelled(bench):
    from action_msgs.srv import CancelGoal

    navigator = NavigationServer(bench)
    navigator.wait_for_goal(1)
    bench.call_service(CancelGoal, "navigate_to_pose/_action/cancel_goal", navigator.publish_target)
    navigator.end_goal()
    bench.wait_until(lambda: navigator.follower.has_exited, on_poll=navigator.publish_target)
    assert len(navigator.goals) == 1


def test_the_gimbal_turns_to_the_target_and_stops_when_its_script_is_terminated(bench):
    recipes = (Path(__file__).parents[2] / "docs/recipes.md").read_text(encoding="utf-8")
    script = re.search(r"## Point a gimbal.*?```python\n(.*?)```", recipes, re.DOTALL)[1]
    remappings = "-r", f"/rgbt_tracker/targets:={bench.namespace}/targets"
    process = bench.run_command(sys.executable, "-c", script, "--ros-args", *remappings)
    commands = bench.subscribe(Float64MultiArray, "/gimbal_controller/commands")
    targets = bench.node.create_publisher(TargetStateArray, "targets", 1)

    def publish_target():
        targets.publish(TargetStateArray(targets=[TargetState(primary=True, azimuth=0.25, elevation=0.5)]))
        bench.spin_for(0.05)

    bench.wait_until(lambda: commands and list(commands[-1].data) == [0.5, -1], on_poll=publish_target)
    process.popen.terminate()
    bench.wait_until(lambda: process.has_exited, on_poll=publish_target)
    bench.wait_until(lambda: list(commands[-1].data) == [0, 0], 5)
