"""QoS profiles, and the `qos_overrides.*` parameters that modify them."""

from __future__ import annotations

from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, HistoryPolicy, LivelinessPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

from ..core.errors import InputError

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks  # noqa: F401

_ENUM_POLICIES = {
    "history": HistoryPolicy,
    "reliability": ReliabilityPolicy,
    "durability": DurabilityPolicy,
    "liveliness": LivelinessPolicy,
}
_INTEGER_POLICIES = ("depth", "deadline", "lifespan", "liveliness_lease_duration")


def create_qos_profile(depth: int, *, reliable: bool = True, latched: bool = False) -> QoSProfile:
    """Return a keep-last profile of `depth`. It is best effort unless `reliable`, and transient local if `latched`."""
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


def create_publisher(node: Node, message_type: Any, topic: str, depth: int) -> Any:
    """Return a reliable publisher of `message_type` on `topic` with a queue of `depth`, subject to overrides."""
    # The default handler for incompatible QoS slows every executor wait, and the subscriber logs that event anyway.
    callbacks = PublisherEventCallbacks(use_default_callbacks=False)
    options = get_qos_overriding_options(node, topic, "publisher")
    return node.create_publisher(message_type, topic, depth, event_callbacks=callbacks, qos_overriding_options=options)


def get_qos_overriding_options(node: Node, topic: str, entity: str) -> QoSOverridingOptions:
    """Return the policies that the parameters of `node` override for `topic`. `entity` is publisher or subscription.

    rclpy would fix any other listed policy at its first value, so a subscription could not match a later publisher.
    """
    overrides = node.get_parameters_by_prefix(f"qos_overrides.{node.resolve_topic_name(topic)}.{entity}")
    policies = [policy for policy in (*_ENUM_POLICIES, *_INTEGER_POLICIES) if policy in overrides]
    return QoSOverridingOptions([QoSPolicyKind[policy.upper()] for policy in policies])


def validate_qos_override(name: str, value: Any) -> None:
    """Raise `InputError` if `value` is invalid for the parameter `name`. rclpy checks only once it subscribes."""
    policy = name.rpartition(".")[2]
    if policy in _ENUM_POLICIES:
        choices = [member.name.lower() for member in _ENUM_POLICIES[policy] if member.name != "UNKNOWN"]
        if not isinstance(value, str) or value.lower() not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    elif policy in _INTEGER_POLICIES and (type(value) is not int or value < 0):
        raise InputError(f"{name} must be a non-negative integer, not {value!r}")
