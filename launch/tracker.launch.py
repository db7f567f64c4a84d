"""The tracker on a robot's cameras."""

from launch import LaunchDescription

from rgbt_tracker_ros.ros.launching import describe_tracker_launch


def generate_launch_description() -> LaunchDescription:
    return describe_tracker_launch(__file__)
