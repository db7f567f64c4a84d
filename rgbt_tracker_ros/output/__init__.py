"""Results as ROS messages and as annotated images, for topics and files."""
