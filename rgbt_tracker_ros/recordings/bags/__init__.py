"""ROS 1 and ROS 2 bags: reading them as recordings, reading their detections, and writing them."""
