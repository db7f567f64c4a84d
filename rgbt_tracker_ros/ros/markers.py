"""3D states as rviz markers. Each target has one marker in each namespace, with the target's id."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration
from scipy.spatial.transform import Rotation
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from ..core.geometry import Float64Array
from ..localization.state import CHI_SQUARED_95_3D, State3D
from ..output.drawing import STATUS_COLOURS
from ..targets.result import Result, TargetState
from .interfaces import MESSAGES

MARKER_LIFETIME = 2
"""Seconds after which rviz removes a marker, in case the node exits or its deletion message is lost."""
MAX_TRAIL_POINT_COUNT = 100
MIN_TRAIL_SPACING = 0.1
"""Metres between the points of a trail."""
MIN_ARROW_SPEED = 0.05
"""Metres per second. rviz cannot orient an arrow of zero length."""
LABEL_HEIGHT = 0.6
LABEL_OFFSET = 1.2
"""Metres from a target's position up to its label, which is then above its TF axes and a person's head."""


class MarkerPublisher:
    """Publishes each result's markers through `publisher`, and deletes the markers that it no longer has."""

    def __init__(self, publisher: Any) -> None:
        self._publisher = publisher
        self._markers: list[Marker] = []
        """Those that rviz currently displays."""
        self._trails: dict[tuple[int, str], deque[Any]] = {}

    def publish_result(self, result: Result) -> None:
        """Publish the markers of `result`, if there is a subscriber."""
        if not self._publisher.get_subscription_count():
            return
        previous_trails = {} if result.restarted else self._trails
        self._trails = {}
        markers: list[Marker] = []
        for target in result.targets:
            if (state := target.state_3d) and state.frame_id:
                key = target.id, state.frame_id
                trail = self._trails[key] = previous_trails.get(key) or deque(maxlen=MAX_TRAIL_POINT_COUNT)
                last = trail[-1] if trail else None
                if last is None or np.linalg.norm(state.position - (last.x, last.y, last.z)) > MIN_TRAIL_SPACING:
                    trail.append(MESSAGES.create_vector(state.position, "Point"))
                markers += _create_target_markers(result, target, state, list(trail))
        self._publish_changes(markers, added=markers)

    def delete_except(self, target_ids: Collection[int]) -> None:
        """Delete the markers of the targets that are not in `target_ids`. A target can end without a result."""
        self._trails = {key: trail for key, trail in self._trails.items() if key[0] in target_ids}
        marker_ids = set(map(_to_marker_id, target_ids))
        self._publish_changes([marker for marker in self._markers if marker.id in marker_ids], added=[])

    def _publish_changes(self, markers: list[Marker], added: list[Marker]) -> None:
        """Publish the `added` markers, and a deletion for each displayed marker that is not among `markers`."""
        keys = {(marker.ns, marker.id) for marker in markers}
        deletions = [
            Marker(header=marker.header, ns=marker.ns, id=marker.id, action=Marker.DELETE)
            for marker in self._markers
            if (marker.ns, marker.id) not in keys
        ]
        self._markers = markers
        if added or deletions:
            self._publisher.publish(MarkerArray(markers=added + deletions))


def _create_target_markers(result: Result, target: TargetState, state: State3D, trail: list[Any]) -> Iterator[Marker]:
    header = MESSAGES.create_header(result.stamp_ns, state.frame_id)
    is_in_fixed_frame = state.frame_id != result.frame_id
    blue, green, red = (level / 255 for level in STATUS_COLOURS[target.estimate.status])

    def create_marker(namespace: str, position: Float64Array, scale: Any, alpha: float = 1.0, **fields: Any) -> Marker:
        marker = Marker(header=header, ns=namespace, id=_to_marker_id(target.id), action=Marker.ADD, **fields)
        marker.pose.position = MESSAGES.create_vector(position, "Point")
        marker.scale = MESSAGES.create_vector(scale)
        marker.color = ColorRGBA(r=red, g=green, b=blue, a=alpha)
        marker.lifetime = Duration(sec=MARKER_LIFETIME)
        # rviz draws a marker whose stamp is ahead of TF only if it is frame-locked.
        marker.frame_locked = is_in_fixed_frame
        return marker

    origin = np.zeros(3)
    yield create_marker("position", state.position, [0.25] * 3, type=Marker.SPHERE)
    variances, axes = np.linalg.eigh(state.position_covariance)
    diameters = 2 * np.sqrt(CHI_SQUARED_95_3D * variances.clip(1e-8))
    ellipsoid = create_marker("uncertainty", state.position, diameters, 0.3, type=Marker.SPHERE)
    orientation = Rotation.from_matrix(axes * np.sign(np.linalg.det(axes)))
    ellipsoid.pose.orientation = MESSAGES.create_vector(orientation.as_quat(), "Quaternion")
    yield ellipsoid
    if np.linalg.norm(state.velocity) > MIN_ARROW_SPEED:
        endpoints = [MESSAGES.create_vector(point, "Point") for point in (origin, state.velocity)]
        yield create_marker("velocity", state.position, (0.08, 0.2, 0), type=Marker.ARROW, points=endpoints)
    if len(trail) > 1:
        yield create_marker("trail", origin, (0.06, 1, 1), 0.6, type=Marker.LINE_STRIP, points=trail)
    text = f"{target.id}{'*' * target.primary} {target.estimate.status.name.lower()} {state.range:.1f} m"
    label_position = state.position + np.array([0, 0, LABEL_OFFSET] if is_in_fixed_frame else [0, -LABEL_OFFSET, 0])
    # For text, scale.x is the width of a space.
    label_scale = LABEL_HEIGHT / 3, 1, LABEL_HEIGHT
    yield create_marker("label", label_position, label_scale, type=Marker.TEXT_VIEW_FACING, text=text)


def _to_marker_id(target_id: int) -> int:
    """Convert from uint32 to int32."""
    return (target_id + 2**31) % 2**32 - 2**31
