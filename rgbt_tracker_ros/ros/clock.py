"""ROS time that advances during a long callback."""

from __future__ import annotations

from rclpy.node import Node
from rosgraph_msgs.msg import Clock

from .subscriptions import take_pending_messages


def get_ros_time_ns(node: Node) -> int:
    """Return the time of `node`, which is 0 until the first `/clock` message if it uses simulated time.

    rclpy reads `/clock` only between callbacks, so simulated time would stop during a run of frames and then jump.
    An image that arrived just before the jump would exceed the synchronizer's timeout.
    """
    clock = node.get_clock()
    if clock.ros_time_is_active:
        for subscription in node.subscriptions:
            if subscription.msg_type is Clock:
                for message, _ in take_pending_messages(subscription):
                    subscription.callback(message)
    return int(clock.now().nanoseconds)
