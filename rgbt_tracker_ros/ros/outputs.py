"""The node's publishers. No message is built for a topic that has no subscriber."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from geometry_msgs.msg import PoseStamped, Vector3Stamped
from rclpy.node import Node
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D, Detection2DArray
from visualization_msgs.msg import MarkerArray

from ..msg import TargetStateArray
from ..output.messages import create_target_transforms
from ..pipeline import Pipeline
from ..targets.result import Result
from .annotated import AnnotatedImages
from .interfaces import MESSAGES
from .markers import MarkerPublisher
from .qos import create_publisher


class OutputPublishers:
    """Publishes the results of `pipeline` on the topics of `node`. It exists while the node is configured."""

    def __init__(self, node: Node, pipeline: Pipeline) -> None:
        self._node = node
        self._pipeline = pipeline
        self._publishers: list[Any] = []
        self._detection = self._create_publisher(Detection2D, "~/detection", 256)
        self._detections = self._create_publisher(Detection2DArray, "~/detections", 30)
        self._targets = self._create_publisher(TargetStateArray, "~/targets", 30)
        self._bearing = self._create_publisher(Vector3Stamped, "~/bearing", 30)
        self._pose = self._create_publisher(PoseStamped, "~/pose", 30)
        self._tf = self._create_publisher(TFMessage, "/tf", 100)
        self._markers = MarkerPublisher(self._create_publisher(MarkerArray, "~/markers", 10))
        self.annotated = AnnotatedImages(node, self._create_publisher)

    def publish_result(self, result: Result) -> None:
        """Publish `result`, starting with the messages that are cheapest and most sensitive to latency."""
        settings = self._pipeline.settings
        has_detection_subscriber = self._detection.get_subscription_count()
        has_array_subscriber = self._detections.get_subscription_count()
        if has_detection_subscriber or has_array_subscriber:
            array = MESSAGES.create_detections(result, self._pipeline.transforms)
            for detection in array.detections if has_detection_subscriber else ():
                self._detection.publish(detection)
            if has_array_subscriber:
                self._detections.publish(array)
        if self._targets.get_subscription_count():
            self._targets.publish(MESSAGES.create_targets(result))
        if self._bearing.get_subscription_count() and (bearing := MESSAGES.create_bearing(result)):
            self._bearing.publish(bearing)
        if self._pose.get_subscription_count() and (pose := MESSAGES.create_pose(result)):
            self._pose.publish(pose)
        is_tf_requested = settings.publish_tf and self._tf.get_subscription_count()
        if is_tf_requested and (transforms := create_target_transforms(result, settings.frame_prefix)):
            self._tf.publish(MESSAGES.create_tf(transforms))
        self._markers.publish_result(result)
        self.annotated.publish_result(result, settings)

    def delete_markers_except(self, target_ids: Collection[int]) -> None:
        """Delete the markers of the targets that are not in `target_ids`."""
        self._markers.delete_except(target_ids)

    def close(self) -> None:
        """Destroy the publishers."""
        for publisher in self._publishers:
            self._node.destroy_publisher(publisher)

    def _create_publisher(self, message_type: Any, topic: str, depth: int) -> Any:
        self._publishers.append(create_publisher(self._node, message_type, topic, depth))
        return self._publishers[-1]
