"""The tracker on a recording, once, in simulated time and with no frame dropped."""

from launch import LaunchDescription

from rgbt_tracker_ros.ros.launching import describe_playback_launch


def generate_launch_description() -> LaunchDescription:
    return describe_playback_launch(__file__, source=None, loop=False)
