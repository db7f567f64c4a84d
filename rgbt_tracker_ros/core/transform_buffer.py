"""A bounded buffer of TF transforms, for live topics and for bags."""

from __future__ import annotations

import bisect
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from .clock import NANOSECONDS_PER_SECOND, stamp_to_nanoseconds
from .errors import InputError
from .geometry import Float64Array

HISTORY_NS = 10 * NANOSECONDS_PER_SECOND
MAX_SAMPLES = 2000
"""Per frame. Beyond this, the oldest samples are dropped even if they are within `HISTORY_NS`."""
MAX_FRAMES = 1000
"""Beyond this, the least recently updated dynamic frame is evicted."""
_MAX_SAMPLES_AFTER_REWIND = 200

_get_stamp = attrgetter("stamp_ns")


class TransformConnectivityError(LookupError):
    """Two frames are not connected, at any time."""


@dataclass(frozen=True)
class Transform:
    """The pose of `child` in `parent`. `rotation` is a quaternion `x, y, z, w`."""

    parent: str
    child: str
    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]
    stamp_ns: int = 0
    static: bool = False

    @classmethod
    def from_message(cls, message: Any, static: bool) -> Transform:
        """Convert `message`, a `TransformStamped` of rclpy or rosbags. `static` is true for /tf_static."""
        t = message.transform.translation
        q = message.transform.rotation
        parent = message.header.frame_id
        stamp_ns = stamp_to_nanoseconds(message.header.stamp)
        return cls(parent, message.child_frame_id, (t.x, t.y, t.z), (q.x, q.y, q.z, q.w), stamp_ns, static)

    @cached_property
    def matrix(self) -> Float64Array:
        """The 4×4 matrix that maps points from `child` to `parent`."""
        return _build_pose_matrix(self.rotation, self.translation)


def _build_pose_matrix(quaternion: ArrayLike, translation: ArrayLike) -> Float64Array:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(quaternion).as_matrix()
    matrix[:3, 3] = translation
    return matrix


def _interpolate_pose(before: Transform, after: Transform, stamp_ns: int) -> Float64Array:
    """Return the 4×4 pose at `stamp_ns`: linear in translation, and along the shortest arc in rotation."""
    fraction = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
    # SciPy's Slerp costs several times as much as a whole lookup, so only its two weights are computed here.
    start = np.divide(before.rotation, math.hypot(*before.rotation))
    end = np.divide(after.rotation, math.hypot(*after.rotation))
    cosine = float(start @ end)
    angle = max(math.acos(min(abs(cosine), 1)), 1e-9)
    quaternion = math.sin((1 - fraction) * angle) * start + math.copysign(math.sin(fraction * angle), cosine) * end
    translation = np.multiply(before.translation, 1 - fraction) + np.multiply(after.translation, fraction)
    return _build_pose_matrix(quaternion, translation)


@dataclass
class _Link:
    """The recent transforms from one frame to its parent."""

    parent: str
    static: bool
    samples: list[Transform] = field(default_factory=list)
    """Sorted by stamp. Empty only after a clock jump."""
    monotonic_tail: deque[Transform] = field(default_factory=lambda: deque(maxlen=_MAX_SAMPLES_AFTER_REWIND))
    """The samples that have arrived since a stamp last decreased. Only these can survive a clock jump."""
    is_rewound: bool = False
    """The clock jumped backward, and samples stamped before the jump may still arrive."""

    def is_expired(self, stamp_ns: int) -> bool:
        """Return whether `stamp_ns` is too old to insert, so that only a restart of the link can accept it.

        A TF publisher's clock can jump while the cameras' clock does not, and then the caller never rewinds.
        """
        if not self.samples:
            return False
        newest_ns = self.samples[-1].stamp_ns
        if self.is_rewound:
            return stamp_ns < newest_ns
        return stamp_ns < (self.samples[0].stamp_ns if len(self.samples) >= MAX_SAMPLES else newest_ns - HISTORY_NS)

    def insert_sample(self, transform: Transform) -> None:
        """Insert `transform`, replacing a sample with the same stamp, and drop the samples that have expired."""
        if self.monotonic_tail and transform.stamp_ns <= self.monotonic_tail[-1].stamp_ns:
            self.monotonic_tail.clear()
        self.monotonic_tail.append(transform)
        samples = self.samples
        index = bisect.bisect_left(samples, transform.stamp_ns, key=_get_stamp)
        is_duplicate = index < len(samples) and samples[index].stamp_ns == transform.stamp_ns
        samples[index : index + is_duplicate] = [transform]
        expired_count = bisect.bisect_left(samples, samples[-1].stamp_ns - HISTORY_NS, key=_get_stamp)
        del samples[: max(expired_count, len(samples) - MAX_SAMPLES)]

    def get_pose(self, stamp_ns: int | None) -> Float64Array:
        """Return the 4×4 pose at `stamp_ns`, or the newest for None. Raises `LookupError` outside the samples."""
        oldest, newest = self.samples[0], self.samples[-1]
        if self.static or stamp_ns is None:
            return newest.matrix
        if not oldest.stamp_ns <= stamp_ns <= newest.stamp_ns:
            raise LookupError(
                f"{newest.parent} to {newest.child} is known from {oldest.stamp_ns / 1e9:.3f} to "
                f"{newest.stamp_ns / 1e9:.3f} s, not at {stamp_ns / 1e9:.3f} s"
            )
        index = bisect.bisect_left(self.samples, stamp_ns, key=_get_stamp)
        after = self.samples[index]
        if after.stamp_ns == stamp_ns:
            return after.matrix
        return _interpolate_pose(self.samples[index - 1], after, stamp_ns)


class TransformBuffer:
    """A tree of frames. As in tf2, a leading slash is ignored, and nothing is extrapolated."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
        """By child frame, the least recently updated first."""
        self.is_ignored: Callable[[str], bool] = lambda child: False
        """The predicate last passed to `ignore`."""

    def ignore_frames(self, predicate: Callable[[str], bool]) -> None:
        """Drop present and future transforms whose child frame, without a leading slash, satisfies `predicate`."""
        self.is_ignored = predicate
        self._links = {child: link for child, link in self._links.items() if not predicate(child)}

    def add(self, transform: Transform) -> None:
        """Store `transform`. Raises `InputError` if tf2 would reject it, or if static frames fill the buffer."""
        parent = transform.parent.lstrip("/")
        child = transform.child.lstrip("/")
        if self.is_ignored(child):
            return
        name = f"the transform from {parent!r} to {child!r}"
        if not parent or not child or parent == child:
            raise InputError(f"{name} needs two different frames")
        if not all(map(math.isfinite, transform.translation)) or not abs(math.hypot(*transform.rotation) - 1) < 0.01:
            raise InputError(f"{name} needs a finite translation and a unit quaternion")
        link = self._links.pop(child, None)
        if len(self._links) >= MAX_FRAMES:
            evicted_frame = next((frame for frame, stored in self._links.items() if not stored.static), None)
            if evicted_frame is None:
                raise InputError(f"{name} exceeds the limit of {MAX_FRAMES} frames")
            del self._links[evicted_frame]
        is_static = transform.static or (link is not None and link.static)
        if link is None or is_static or link.parent != parent or link.is_expired(transform.stamp_ns):
            link = _Link(parent, transform.static)
        link.insert_sample(transform)
        self._links[child] = link

    def handle_clock_jump(self, limit_ns: int) -> None:
        """Drop the dynamic transforms from before a backward clock jump, whose stamps are about to recur.

        `limit_ns` lies between the first stamps after the jump and the last stamps before it.
        """
        for link in self._links.values():
            if link.static:
                continue
            if link.monotonic_tail and link.monotonic_tail[-1].stamp_ns > limit_ns:
                link.monotonic_tail.clear()
            link.samples = list(link.monotonic_tail)
            link.is_rewound = True

    def lookup_transform(self, target: str, source: str, stamp_ns: int | None = None) -> Float64Array:
        """Return the 4×4 matrix that maps points from `source` to `target` at `stamp_ns`.

        Without a stamp, each link's newest sample is used. Raises `TransformConnectivityError` if the frames are not
        connected, and `LookupError` if a link has no samples around `stamp_ns`.
        """
        source_chain = self._list_ancestors(source.lstrip("/"))
        target_chain = self._list_ancestors(target.lstrip("/"))
        ancestor = next((frame for frame in source_chain if frame in target_chain), None)
        if ancestor is None:
            raise TransformConnectivityError(f"TF has no path from {source!r} to {target!r}")
        source_pose = self._compose_poses(source_chain[: source_chain.index(ancestor)], stamp_ns)
        if ancestor == target_chain[0]:
            return source_pose
        target_pose = self._compose_poses(target_chain[: target_chain.index(ancestor)], stamp_ns)
        return np.asarray(np.linalg.solve(target_pose, source_pose), float)

    def get_pose_in_root(self, frame: str) -> tuple[str, Float64Array]:
        """Return the root of the tree that contains `frame`, and the newest 4×4 pose of `frame` in it."""
        *chain, root = self._list_ancestors(frame.lstrip("/"))
        return root, self._compose_poses(chain, None)

    def _compose_poses(self, chain: list[str], stamp_ns: int | None) -> Float64Array:
        """Return the pose of the first frame of `chain` in the parent of the last."""
        pose = np.eye(4)
        for frame in chain:
            pose = self._links[frame].get_pose(stamp_ns) @ pose
        return pose

    def _list_ancestors(self, frame: str) -> list[str]:
        """Return `frame` and its ancestors, up to the root or until a cycle closes."""
        frames = {frame: None}
        while (link := self._links.get(frame)) and link.samples and (frame := link.parent) not in frames:
            frames[frame] = None
        return list(frames)
