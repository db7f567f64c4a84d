"""Subscriptions that adapt to their publishers' QoS, message type and image transport."""

from __future__ import annotations

import difflib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from ..cameras.decoding.encodings import VIDEO_REMEDY
from .environment import get_dds_profile_name
from .qos import SubscriptionEventCallbacks, create_qos_profile, get_qos_overriding_options

SENSOR_QUEUE_DEPTH = 10
"""The QoS depth of each sensor's subscription."""
FALLBACK_TIMEOUT = 2.0
"""Seconds without a message on an advertised topic, after which its fallback topic is subscribed too."""

_VIDEO_TYPES = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
    "foxglove_msgs/msg/CompressedVideo",
    "theora_image_transport/msg/Packet",
}


class ReceivedMessage(NamedTuple):
    """A message, or its bytes if the subscription is serialized, with its origin."""

    message: Any
    message_type: Any
    topic_name: str
    receipt_ns: int
    """The system time at which the middleware received it, if known, or else at which rclpy delivered it."""

    @property
    def age_ns(self) -> int:
        """The system time that has elapsed since `receipt_ns`."""
        return max(time.time_ns() - self.receipt_ns, 0)


class _PublisherProfile(NamedTuple):
    """What a subscription must match in order to receive a publisher's messages."""

    topic: str
    message_type: Any
    is_reliable: bool = True
    is_transient_local: bool = False


class _ManualCallbackGroup(ReentrantCallbackGroup):
    """Keeps its subscriptions out of the executor's wait set."""

    def can_execute(self, entity: object) -> bool:
        return False


class AdaptiveSubscription:
    """A message queue, fed by one rclpy subscription for each QoS that the topic's publishers offer.

    No single QoS suits all publishers: a reliable subscription receives nothing from a best-effort publisher, and a
    best-effort subscription loses most large messages of a reliable one.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        message_types: Sequence[Any],
        depth: int,
        *,
        on_message: Callable[[], None] | None = None,
        fallback_topic: str | None = None,
        transient_local: bool = False,
        serialized: bool = False,
    ) -> None:
        """Prepare to subscribe `node` to `topic` at the first `match_publishers`, with a queue of `depth` messages.

        `message_types` are the accepted classes; the first is assumed until there is a publisher.
        `on_message` is called by the executor when a message is queued. Without it, the executor does no work.
        `fallback_topic` is subscribed while `topic` has no publisher, or exceeds `FALLBACK_TIMEOUT`.
        `transient_local` requests the past messages of publishers that keep them. `serialized` delivers bytes.
        """
        self.topic_name = node.resolve_topic_name(topic)
        self.is_remapped = is_topic_remapped(node, topic)
        self.received_count = 0
        self.missed_count = 0
        """Messages lost in transport or to a full queue, if the middleware provides sequence numbers."""
        self.last_message_time = time.monotonic()
        """Of the last message, or of the last `close` if that is later."""
        self._node = node
        # rclpy remaps every name that it is given, so these stay unresolved.
        self._topic = topic
        self._fallback_topic = fallback_topic
        self._message_types = {f"{cls.__module__.partition('.')[0]}/msg/{cls.__name__}": cls for cls in message_types}
        self._depth = depth
        self._on_message = on_message
        self._callback_group = None if on_message else _ManualCallbackGroup()
        self._transient_local = transient_local
        self._serialized = serialized
        self._fallback_time = time.monotonic() + FALLBACK_TIMEOUT
        self._publishers: dict[str, list[Any]] = {}
        self._sequence_numbers: dict[str, int | None] = {}
        self._subscriptions: dict[_PublisherProfile, Any] = {}
        self._queue: deque[ReceivedMessage] = deque()
        self._possible_duplicates: deque[tuple[_PublisherProfile, Any]] = deque(maxlen=depth)

    @property
    def publishers(self) -> list[Any]:
        """The endpoints of the topic at the last `match_publishers`, or else those of the fallback topic."""
        return next(filter(None, self._publishers.values()), [])

    def match_publishers(self) -> None:
        """Match the current publishers. Without any, stay subscribed so that a new one's first message is received."""
        profiles = self._discover_publishers(self._topic)
        if not profiles:
            profiles = {existing for existing in self._subscriptions if existing.topic == self._topic}
        if not profiles:
            profiles = {_PublisherProfile(self._topic, next(iter(self._message_types.values())))}
        if self._fallback_topic and (not self._publishers[self._topic] or time.monotonic() >= self._fallback_time):
            profiles |= self._discover_publishers(self._fallback_topic)
        if self._subscriptions.keys() - profiles:
            self._read_dds_queues()  # A destroyed subscription loses its pending messages.
        self._update_subscriptions(profiles)

    def take_messages(self) -> Iterator[ReceivedMessage]:
        """Yield and remove the queued messages, oldest first. If the caller raises, the remaining ones stay queued."""
        self._read_dds_queues()
        while self._queue:
            yield self._queue.popleft()

    def close(self) -> None:
        """Unsubscribe until the next `match_publishers`."""
        self._update_subscriptions(set())
        self.last_message_time = time.monotonic()

    def describe_missing_data(self) -> str:
        """Return the topic's name, with the likely cause of its having no messages."""
        if not self.publishers:
            return f"{self.topic_name} has no publisher (remap it)"
        if self._has_compatible_publisher():
            return f"{self.topic_name} has a publisher, which sends nothing"
        expected_type = next(iter(self._message_types))
        return f"{self.topic_name} carries {self.publishers[0].topic_type}, not {expected_type} (remap it)"

    def _has_compatible_publisher(self) -> bool:
        return any(publisher.topic_type in self._message_types for publisher in self.publishers)

    def _discover_publishers(self, topic: str) -> set[_PublisherProfile]:
        publishers = self._node.get_publishers_info_by_topic(topic)
        previous_ids = [publisher.endpoint_gid for publisher in self._publishers.get(topic, ())]
        if previous_ids != [publisher.endpoint_gid for publisher in publishers]:
            self._sequence_numbers.pop(topic, None)
        self._publishers[topic] = publishers
        profiles = [
            _PublisherProfile(
                topic,
                self._message_types[publisher.topic_type],
                publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE,
                self._transient_local and publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
            )
            for publisher in publishers
            if publisher.topic_type in self._message_types
        ]
        # A process can subscribe to a topic with only one type.
        return {candidate for candidate in profiles if candidate.message_type is profiles[0].message_type}

    def _update_subscriptions(self, profiles: set[_PublisherProfile]) -> None:
        for obsolete in self._subscriptions.keys() - profiles:
            self._node.destroy_subscription(self._subscriptions.pop(obsolete))
            self._sequence_numbers.pop(obsolete.topic, None)
            self._possible_duplicates.clear()
        for added in profiles - self._subscriptions.keys():
            self._subscriptions[added] = self._node.create_subscription(
                added.message_type,
                added.topic,
                partial(self._on_executor_message, added),
                create_qos_profile(self._depth, reliable=added.is_reliable, latched=added.is_transient_local),
                callback_group=self._callback_group,
                raw=self._serialized,
                qos_overriding_options=get_qos_overriding_options(self._node, added.topic, "subscription"),
                # rclpy would log each QoS mismatch, which the next refresh resolves.
                event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            )

    def _read_dds_queues(self) -> None:
        for source, subscription in self._subscriptions.items():
            for message, info in take_pending_messages(subscription, self._depth):
                self._enqueue_message(
                    source, message, info.get("publication_sequence_number"), info.get("received_timestamp")
                )

    def _on_executor_message(self, source: _PublisherProfile, message: Any) -> None:
        assert self._on_message
        previous_number = self._sequence_numbers.get(source.topic)
        self._enqueue_message(source, message, previous_number and previous_number + 1, None)
        self._on_message()

    def _enqueue_message(
        self, source: _PublisherProfile, message: Any, number: int | None, receipt_ns: int | None
    ) -> None:
        """Queue `message`, whose sequence `number` and `receipt_ns` may be unknown, unless it is a duplicate."""
        previous_number = self._sequence_numbers.get(source.topic)
        if number and previous_number and len(self._publishers[source.topic]) == 1:
            self.missed_count += max(number - previous_number - 1, 0)
        self._sequence_numbers[source.topic] = number
        if len(self._subscriptions) > 1 and self._match_duplicate(source, message):
            return
        self.received_count += 1
        self.last_message_time = time.monotonic()
        if source.topic == self._topic:
            self._fallback_time = self.last_message_time + FALLBACK_TIMEOUT
        topic_name = self._subscriptions[source].topic_name
        self._queue.append(ReceivedMessage(message, source.message_type, topic_name, receipt_ns or time.time_ns()))

    def _match_duplicate(self, source: _PublisherProfile, message: Any) -> bool:
        """Return whether another subscription has delivered `message`: a reliable publisher matches both QoS."""
        for index, (other_source, other_message) in enumerate(self._possible_duplicates):
            if other_source != source and other_message == message:
                del self._possible_duplicates[index]
                return True
        self._possible_duplicates.append((source, message))
        return False


class ImageSubscription(AdaptiveSubscription):
    """Prefers a camera's raw topic to its compressed one, for which the driver must encode each image."""

    def __init__(
        self, node: Node, topic: str, on_message: Callable[[], None] | None = None, transport: str = "compressed"
    ) -> None:
        """`transport` is the suffix of the compressed topic. The other parameters are those of the base class."""
        compressed_topic = f"{topic}/{transport}"
        fallback_topic = choose_topic_name(node, compressed_topic, f"{node.resolve_topic_name(topic)}/{transport}")
        message_types = Image, CompressedImage
        super().__init__(
            node, topic, message_types, SENSOR_QUEUE_DEPTH, on_message=on_message, fallback_topic=fallback_topic
        )
        self.is_remapped |= is_topic_remapped(node, compressed_topic)

    def describe_missing_data(self) -> str:
        """Return the topic's name, with the likely cause of its having no images."""
        name = self.topic_name
        if self._has_compatible_publisher():
            return (
                f"{name} has a publisher, so either its camera is not streaming, or DDS loses its large "
                f"best-effort images (start the driver with config/{get_dds_profile_name()})"
            )
        topics = self._node.get_topic_names_and_types()
        if description := describe_video_topic(name, topics):
            return description
        if self.publishers:
            return f"{name} carries {self.publishers[0].topic_type}, not images (remap it)"
        image_topics = [
            topic
            for topic, type_names in topics
            if self._message_types.keys() & type_names
            and self._node.count_publishers(topic)
            and not topic.endswith(("/annotated", "/annotated/compressed"))
        ]
        if not image_topics:
            return f"{name} has no publisher, nor has any image topic (check the driver and ROS_DOMAIN_ID)"
        closest_topics = difflib.get_close_matches(name, image_topics, n=4, cutoff=0)
        return f"{name} has no publisher (remap it; there are images on {', '.join(closest_topics)})"


def describe_video_topic(image_topic: str, topics: list[tuple[str, list[str]]]) -> str:
    """Return a remedy if `image_topic` or one of its transports carries video. `topics` are names with their types."""
    for name, type_names in topics:
        if image_topic in (name, name.rpartition("/")[0]) and (video_types := _VIDEO_TYPES.intersection(type_names)):
            return f"{name} carries {min(video_types)}, which is a video stream and not images ({VIDEO_REMEDY})"
    return ""


def take_pending_messages(subscription: Any, depth: int = 1) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the messages in the DDS queue of `subscription` with their message info, up to its QoS depth or `depth`.

    This is the only use of rclpy's internals. The executor delivers one message per wait, so a tracker with a backlog
    could not skip to the newest image, and Humble's callbacks get no message info.
    """
    for _ in range(max(depth, subscription.qos_profile.depth)):
        with subscription.handle:
            message_and_info = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        if message_and_info is None:
            return
        yield message_and_info


def is_topic_remapped(node: Node, topic: str) -> bool:
    """Return whether a remapping rule of `node` applies to `topic`."""
    return bool(node.resolve_topic_name(topic) != node.resolve_topic_name(topic, only_expand=True))


def choose_topic_name(node: Node, topic: str, derived_topic: str) -> str:
    """Return `topic` if `node` remaps it, or else `derived_topic`, which follows the remapping of an image topic."""
    return topic if is_topic_remapped(node, topic) else derived_topic
