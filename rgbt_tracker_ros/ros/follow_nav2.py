"""Drives a Nav2 robot after the primary target, and stops it whenever the target's poses stop."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from action_msgs.msg import GoalStatus
from ament_index_python import get_package_share_directory, has_resource
from geometry_msgs.msg import PoseStamped
from rclpy.action import ActionClient
from rclpy.node import Node

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.parameters import parameter
from ..core.throttled_log import ThrottledLogger
from .clock import get_ros_time_ns
from .parameters import declare_settings
from .process import POLL_INTERVAL, check_signals, create_node_context

log = logging.getLogger(__name__)

RETRY_INTERVAL = 1.0
"""The minimum number of seconds between two goals, or two cancel requests."""
RESPONSE_TIMEOUT = 3.0
"""Seconds to wait for Nav2's response."""


@dataclass(frozen=True)
class FollowSettings:
    """The parameters of `follow_nav2`."""

    timeout: float = parameter(0.5, "Seconds without a pose after which the goal is cancelled.", (0.05, 60))
    behavior_tree: str = parameter("", "The behaviour tree's file. Empty means Nav2's follow_point.xml.")


class Nav2Follower(Node):
    """Keeps one `NavigateToPose` goal running while poses arrive, and republishes each pose on `goal_update`."""

    def __init__(self) -> None:
        super().__init__("follow_nav2")
        try:
            from nav2_msgs.action import NavigateToPose
        except ImportError:
            raise InputError("this needs Nav2: sudo apt install ros-$ROS_DISTRO-navigation2") from None
        settings = declare_settings(self, FollowSettings(), read_only=True)
        self.is_cancelled_externally = False
        """Whether another client has cancelled the goal, as an operator does to stop the robot."""
        self.has_goal = False
        """True from sending a goal until its rejection or its result."""
        self._pose_timeout = settings.timeout
        self._goal = NavigateToPose.Goal(behavior_tree=settings.behavior_tree or _find_default_behavior_tree())
        self._client = ActionClient(self, NavigateToPose, "navigate_to_pose")
        self._goal_update_publisher = self.create_publisher(PoseStamped, "goal_update", 1)
        self._pose_subscription = self.create_subscription(PoseStamped, "rgbt_tracker/pose", self._on_pose, 1)
        self._last_pose_ns: int | None = None
        self._last_goal_ns: int | None = None
        self._goal_handle: Any = None
        self._last_cancel_ns: int | None = None
        self._warnings = ThrottledLogger()

    def update_goal(self) -> None:
        """Send or cancel the goal. Call this after each `spin_once`."""
        has_timed_out = self._goal_handle is None and not self._is_recent(self._last_goal_ns, RESPONSE_TIMEOUT)
        if self.has_goal and (has_timed_out or not self._client.server_is_ready()):
            self.has_goal = False  # The handle is kept, to cancel a goal that survives a network outage.
        if not self._is_recent(self._last_pose_ns, self._pose_timeout):
            self._cancel_goal()
        elif not (self.has_goal or self.is_cancelled_externally or self._is_recent(self._last_goal_ns, RETRY_INTERVAL)):
            self._send_goal()

    def stop_following(self) -> None:
        """Unsubscribe from the poses, so that `update_goal` cancels the goal."""
        self.destroy_subscription(self._pose_subscription)
        self._last_pose_ns = None

    def _is_recent(self, time_ns: int | None, max_age: float) -> bool:
        return time_ns is not None and abs(get_ros_time_ns(self) - time_ns) < max_age * NANOSECONDS_PER_SECOND

    def _on_pose(self, pose: PoseStamped) -> None:
        self._last_pose_ns = get_ros_time_ns(self)
        self._goal.pose = pose
        self._goal_update_publisher.publish(pose)

    def _send_goal(self) -> None:
        self._last_goal_ns = get_ros_time_ns(self)
        if not self._client.server_is_ready():
            self._log_warning("Waiting for Nav2's navigate_to_pose action")
            return
        self.has_goal = True
        self._goal_handle = None
        self._client.send_goal_async(self._goal).add_done_callback(self._on_goal_response)

    def _cancel_goal(self) -> None:
        """The request is repeated until the goal has ended."""
        if self._goal_handle is not None and not self._is_recent(self._last_cancel_ns, RETRY_INTERVAL):
            if self._last_cancel_ns is None:
                log.info("Cancelling the goal")
            self._last_cancel_ns = get_ros_time_ns(self)
            self._goal_handle.cancel_goal_async()

    def _on_goal_response(self, future: Any) -> None:
        if not future.result().accepted:
            self._log_warning("Nav2 has rejected the goal; is it active?")
            self._clear_goal()
            return
        log.info("Following the target")
        self.has_goal = True
        self._goal_handle = future.result()
        self._last_cancel_ns = None
        self._goal_handle.get_result_async().add_done_callback(partial(self._on_result, self._goal_handle))

    def _on_result(self, handle: Any, future: Any) -> None:
        if handle is not self._goal_handle:
            return
        status = future.result().status
        if status == GoalStatus.STATUS_ABORTED:
            self._log_warning("Nav2 has aborted the goal, so it is sent again")
        self.is_cancelled_externally = status == GoalStatus.STATUS_CANCELED and self._last_cancel_ns is None
        self._clear_goal()

    def _clear_goal(self) -> None:
        self.has_goal = False
        self._goal_handle = None

    def _log_warning(self, text: str) -> None:
        self._warnings.warn_throttled(text, text, get_ros_time_ns(self))


def _find_default_behavior_tree() -> str:
    if not has_resource("packages", "nav2_bt_navigator"):
        raise InputError("nav2_bt_navigator is not installed here; set behavior_tree to a file on Nav2's computer")
    return str(Path(get_package_share_directory("nav2_bt_navigator"), "behavior_trees", "follow_point.xml"))


def main() -> int:
    """Follow until a signal arrives, or another client cancels the goal. The goal does not outlive this process."""
    with create_node_context(Nav2Follower) as (node, executor):
        try:
            while not node.is_cancelled_externally:
                check_signals()
                executor.spin_once(timeout_sec=POLL_INTERVAL)
                node.update_goal()
            log.info("The goal was cancelled by another client, so following ends")
        finally:
            node.stop_following()
            deadline = time.monotonic() + RESPONSE_TIMEOUT
            while node.has_goal and time.monotonic() < deadline:
                node.update_goal()
                executor.spin_once(timeout_sec=POLL_INTERVAL)
    return 0
