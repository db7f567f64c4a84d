"""Pairs the two cameras' images by stamp.

Every image of the faster camera, the leader, triggers a group. Its partner is the nearest image of the other camera,
the follower, up to half a period ahead. A follower image triggers a group only where the leader has a gap. These rules
depend on stamps alone. Arrival times determine only how long to wait for an expected image.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from ...core.clock import to_nanoseconds
from ...core.frame import CAMERAS, Camera
from ..image import ReceivedImage, get_other_camera
from ..settings import PairingSettings
from .clocks import CameraClocks, ClockStatus
from .stream import CAMERA_TIMEOUT_NS, CameraStream

MAX_QUEUE_LENGTH = 32
"""Images of one camera that may wait for a partner. Beyond this, the oldest waits no longer."""
_DEFAULT_PERIOD_NS = to_nanoseconds(1 / 30)

ImageGroup = tuple[ReceivedImage, ...]
"""The image that triggered a frame, followed by its partner if it has one."""


class ImageSynchronizer:
    """Queues the images that `streams` have accepted, and groups them in the order of their stamps on `clocks`."""

    def __init__(
        self, settings: PairingSettings, reference: Camera, streams: dict[Camera, CameraStream], clocks: CameraClocks
    ) -> None:
        self.settings = settings
        self._reference = reference
        self._streams = streams
        self._clocks = clocks
        self._queues: dict[Camera, deque[ReceivedImage]] = {camera: deque() for camera in CAMERAS}
        self._last_popped: dict[Camera, ReceivedImage] = {}
        self._first_arrival_ns: int | None = None

    def add_image(self, camera: Camera, image: ReceivedImage) -> None:
        """Append `image` to the queue of `camera`."""
        if self._first_arrival_ns is None:
            self._first_arrival_ns = image.arrival_ns
        self._queues[camera].append(image)

    def reset(self) -> None:
        """Drop all images, and wait for both cameras as at startup."""
        for camera in CAMERAS:
            self.drop_images(camera)
        self._first_arrival_ns = None

    def drop_images(self, camera: Camera) -> None:
        """Drop every image of `camera`."""
        self._queues[camera].clear()
        self.drop_last_partner(camera)

    def drop_last_partner(self, camera: Camera) -> None:
        """Stop reusing the last image of `camera`, because its stamp is on an obsolete clock."""
        self._last_popped.pop(camera, None)

    def skip_images_before(self, camera: Camera, stamp_ns: int) -> None:
        """Prevent the images of `camera` before `stamp_ns` from triggering groups. The last can still be a partner."""
        while self._queues[camera] and self._clocks.get_stamp_ns(self._queues[camera][0]) < stamp_ns:
            self._pop_image(camera)

    def get_deadline_ns(self) -> int | None:
        """Return the monotonic time at which the oldest queued image stops waiting, or None if there is none."""
        leader, follower = self._get_roles()
        if self._queues[leader]:
            return self._get_partner_deadline_ns(self._queues[leader][0], leader)
        return self._get_leader_deadline_ns(self._queues[follower][0], leader) if self._queues[follower] else None

    def pop_groups(self, now_ns: int | None) -> Iterator[ImageGroup]:
        """Yield the groups that are complete at the monotonic time `now_ns`, or all groups if it is None."""
        if not any(self._queues.values()):
            return
        leader, follower = self._get_roles()
        leading, following = self._queues[leader], self._queues[follower]
        get_stamp_ns = self._clocks.get_stamp_ns
        lookahead_ns = self._get_lookahead_ns(leader)
        while leading or following:
            if following and (not leading or get_stamp_ns(following[0]) < get_stamp_ns(leading[0]) - lookahead_ns):
                if not self._is_in_gap(following[0], leader):
                    self._pop_image(follower)
                elif leading or not _is_waiting(following, self._get_leader_deadline_ns(following[0], leader), now_ns):
                    yield self._create_group(self._pop_image(follower))
                else:
                    return
            elif _is_waiting(leading, self._get_partner_deadline_ns(leading[0], leader), now_ns):
                return
            else:
                trigger = self._pop_image(leader)
                while following and (lead_ns := get_stamp_ns(following[0]) - trigger.stamp_ns) <= lookahead_ns:
                    partner = self._last_popped.get(follower)
                    if partner and abs(partner.stamp_ns - trigger.stamp_ns) <= lead_ns:
                        break
                    self._pop_image(follower)
                yield self._create_group(trigger)

    def get_period_ns(self, camera: Camera) -> int:
        """Return the frame period of `camera`, or an estimate until it has been measured."""
        other_period_ns = self._streams[get_other_camera(camera)].period_ns or _DEFAULT_PERIOD_NS
        return self._streams[camera].period_ns or min(other_period_ns, _DEFAULT_PERIOD_NS)

    def _get_roles(self) -> tuple[Camera, Camera]:
        """Return the leader and the follower."""
        reference, secondary = self._reference, get_other_camera(self._reference)
        is_secondary_faster = (
            0 < (self._streams[secondary].period_ns or 0) < 0.8 * (self._streams[reference].period_ns or 0)
        )
        if is_secondary_faster and self._clocks.status is not ClockStatus.SKEWED:
            return secondary, reference
        return reference, secondary

    def _get_lookahead_ns(self, leader: Camera) -> int:
        """Return by how much a partner may be newer than an image of `leader`."""
        return min(self.get_period_ns(leader) // 2, to_nanoseconds(self.settings.max_age))

    def _is_in_gap(self, image: ReceivedImage, leader: Camera) -> bool:
        """Return whether no image of `leader` is stamped within about one period of `image`."""
        neighbors_ns = [self._clocks.get_stamp_ns(self._queues[leader][0])] if self._queues[leader] else []
        if leader in self._last_popped:
            neighbors_ns.append(self._last_popped[leader].stamp_ns)
        stamp_ns = self._clocks.get_stamp_ns(image)
        return all(abs(stamp_ns - neighbor_ns) >= 0.9 * self.get_period_ns(leader) for neighbor_ns in neighbors_ns)

    def _is_expected(self, camera: Camera, image: ReceivedImage) -> bool:
        """Return whether `camera` was running shortly before `image`, or may still be starting."""
        stream = self._streams[camera]
        if stream.newest is None:
            return image.arrival_ns - (self._first_arrival_ns or 0) < CAMERA_TIMEOUT_NS
        return self._clocks.get_stamp_ns(image) - self._clocks.get_stamp_ns(stream.newest) < stream.timeout_ns

    def _get_partner_deadline_ns(self, image: ReceivedImage, leader: Camera) -> int:
        """Return until when `image`, of `leader`, waits for a nearer partner."""
        if self._streams[leader].is_zero_stamp_ambiguous(image):
            return image.arrival_ns + CAMERA_TIMEOUT_NS
        follower = get_other_camera(leader)
        stream = self._streams[follower]
        max_wait_ns = to_nanoseconds(self.settings.max_wait)
        latency_ns = self._clocks.get_extra_latency_ns(follower)
        can_pair = not image.is_prepaired and self._clocks.status is not ClockStatus.SKEWED
        if not can_pair or latency_ns > max_wait_ns:
            return image.arrival_ns
        if stream.newest is None:
            return image.arrival_ns + (max_wait_ns if self._is_expected(follower, image) else 0)
        lookahead_ns = self._get_lookahead_ns(leader)
        newest_age_ns = self._clocks.get_stamp_ns(image) - self._clocks.get_stamp_ns(stream.newest)
        next_lead_ns = (stream.min_interval_ns or self.get_period_ns(leader)) * 9 // 10 - newest_age_ns
        if newest_age_ns >= stream.timeout_ns or next_lead_ns > min(lookahead_ns, newest_age_ns):
            return image.arrival_ns
        return image.arrival_ns + min(max_wait_ns, latency_ns + lookahead_ns + max_wait_ns // 2)

    def _get_leader_deadline_ns(self, image: ReceivedImage, leader: Camera) -> int:
        """Return until when `image`, of the follower, waits for an image of `leader`."""
        if not self._is_expected(leader, image):
            return image.arrival_ns
        if self._streams[leader].newest is None:
            # The leader's link may be slower, by an amount that is not known yet.
            return (self._first_arrival_ns or 0) + CAMERA_TIMEOUT_NS
        expected_ns = image.arrival_ns + self._clocks.get_extra_latency_ns(leader) + self.get_period_ns(leader)
        return expected_ns + to_nanoseconds(self.settings.max_wait)

    def _pop_image(self, camera: Camera) -> ReceivedImage:
        image = self._queues[camera].popleft()
        image.stamp_ns = self._clocks.get_stamp_ns(image)
        # `image.camera` differs from `camera` for a `ImagePair` without a reference image.
        self._last_popped[image.camera] = image
        return image

    def _create_group(self, trigger: ReceivedImage) -> ImageGroup:
        max_age_ns = to_nanoseconds(self.settings.max_age)
        if trigger.partner:
            stamp_ns = self._clocks.get_offset_stamp_ns(trigger.partner)
            trigger.partner.stamp_ns = stamp_ns if abs(stamp_ns - trigger.stamp_ns) <= max_age_ns else trigger.stamp_ns
            return trigger, trigger.partner
        can_pair = not trigger.is_prepaired and self._clocks.status is not ClockStatus.SKEWED
        partner = self._last_popped.get(get_other_camera(trigger.camera))
        if can_pair and partner and abs(trigger.stamp_ns - partner.stamp_ns) <= max_age_ns:
            return trigger, partner
        return (trigger,)


def _is_waiting(queue: deque[ReceivedImage], deadline_ns: int, now_ns: int | None) -> bool:
    return now_ns is not None and len(queue) <= MAX_QUEUE_LENGTH and deadline_ns > max(now_ns, queue[0].arrival_ns)
