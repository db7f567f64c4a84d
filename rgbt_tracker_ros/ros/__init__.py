"""The tracker node and the other ROS 2 executables. No other package imports rclpy."""
