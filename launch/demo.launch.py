"""The tracker on the synthetic scene, over and over."""

from launch import LaunchDescription

from rgbt_tracker_ros.ros.launching import describe_playback_launch


def generate_launch_description() -> LaunchDescription:
    return describe_playback_launch(__file__, source="synthetic", loop=True)
