"""Puts all images on one timeline in integer nanoseconds. This is the only module that detects a clock jump.

There are three clocks. The caller's clock and the images' stamps may both jump. The monotonic clock is the caller's
without its backward jumps, and times arrivals and deadlines. A frame's time is its stamp plus a shift that changes at
each jump, so it never decreases.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ...core.clock import NANOSECONDS_PER_SECOND, to_nanoseconds, to_seconds
from ...core.frame import CAMERAS, Camera
from ...core.throttled_log import ThrottledLogger
from ..image import ReceivedImage, get_other_camera
from ..settings import PairingSettings
from .clocks import UNRELATED_CLOCK_NS, CameraClocks
from .stream import CAMERA_TIMEOUT_NS, CameraStream
from .synchronizer import ImageGroup, ImageSynchronizer

_MAX_CLOCK_JITTER_NS = to_nanoseconds(1)
"""A smaller decrease of the caller's clock is jitter in the arrival times."""
_MAX_LIVE_STAMP_AGE_NS = to_nanoseconds(10)
"""A camera whose stamps are this close to the wall clock is live, and not a recording."""
_MIN_TIME_STEP_NS = to_nanoseconds(0.001)


@dataclass(frozen=True)
class ClockJump:
    """A discontinuity between the stamps of two consecutive frames."""

    before_ns: int
    after_ns: int
    is_loop: bool
    """Whether a recording has restarted. Otherwise the scene continues."""

    @property
    def invalidates_buffers(self) -> bool:
        """Whether data from before the jump would match the stamps after it."""
        return self.is_loop or self.after_ns < self.before_ns

    @property
    def max_stamp_ns(self) -> int:
        """After a backward jump, any stamp above this is on the old clock."""
        return max((self.before_ns + self.after_ns) // 2, self.after_ns)


class QueuedGroup(NamedTuple):
    """A group of images, with the numbers of clock jumps and of loops before it."""

    images: ImageGroup
    jump_count: int
    loop_count: int


class Timeline:
    """Orders and groups the images from `add_image`. Pass each group that becomes a frame to `advance_to_frame`.

    `system_clock` returns the wall time in nanoseconds. It is None for a recording, whose arrival times are wall time.
    """

    def __init__(
        self,
        settings: PairingSettings,
        reference: Camera,
        warnings: ThrottledLogger,
        system_clock: Callable[[], int] | None = None,
    ) -> None:
        self.reference = reference
        self.streams = {camera: CameraStream(warnings) for camera in CAMERAS}
        self.clocks = CameraClocks(reference)
        self.synchronizer = ImageSynchronizer(settings, reference, self.streams, self.clocks)
        self.groups: deque[QueuedGroup] = deque()
        """The complete groups, oldest first. The caller removes them."""
        self.now_ns = 0
        """The latest monotonic time."""
        self.time_ns = 0
        """The time of the last frame."""
        self.jump_count = self.loop_count = 0
        self._warnings = warnings
        self._system_clock = system_clock
        self._clock_offset_ns = 0
        self._is_live_camera = dict.fromkeys(CAMERAS, False)
        self._old_clock_end_ns: dict[Camera, int] = {}
        """After a backward jump, the last stamp of a camera that has not jumped yet."""
        self._shift_ns = 0
        self._last_group: QueuedGroup | None = None
        self._last_stamp_ns = 0

    def to_monotonic_time(self, clock_ns: int) -> int:
        """Return the caller's time `clock_ns` on the monotonic clock, and advance `now_ns` to it."""
        if clock_ns + self._clock_offset_ns < self.now_ns - _MAX_CLOCK_JITTER_NS:
            self._clock_offset_ns = self.now_ns - clock_ns
        self.now_ns = max(self.now_ns, clock_ns + self._clock_offset_ns)
        return clock_ns + self._clock_offset_ns

    def to_clock_time(self, monotonic_ns: int) -> int:
        """Return `monotonic_ns` on the caller's clock."""
        return monotonic_ns - self._clock_offset_ns

    def to_stamp_ns(self, time: float) -> int:
        """Return the stamp of a frame's `time` (s). It is exact for the last frame, despite the float's rounding."""
        return self.time_ns - self._shift_ns - to_nanoseconds(to_seconds(self.time_ns) - time)

    def is_running(self, camera: Camera) -> bool:
        """Return whether an image of `camera` was accepted within its timeout."""
        stream = self.streams[camera]
        image = stream.newest
        return image is not None and image.camera == camera and self.now_ns - image.arrival_ns <= stream.timeout_ns

    def set_offset(self, camera: Camera, offset_ns: int) -> None:
        """Add `offset_ns` to the stamps of `camera` from now on, including those of its queued images."""
        if offset_ns == self.clocks.offsets_ns[camera]:
            return
        self.clocks.offsets_ns[camera] = offset_ns
        self.clocks.reset()
        self.synchronizer.drop_last_partner(camera)
        if not self._is_secondary(camera):
            self.jump_count += 1
            if newest := self.streams[camera].newest:
                # Their partners have already been tracked under the old offset.
                self.synchronizer.skip_images_before(get_other_camera(camera), self.clocks.get_stamp_ns(newest))

    def add_image(self, image: ReceivedImage, use_arrival_time: bool = False) -> None:
        """Queue `image`. Its arrival time replaces its stamp if `use_arrival_time`, or if the stamps are constant."""
        camera = self.reference if image.is_prepaired else image.camera
        stream = self.streams[camera]
        self._select_stamp(camera, image, use_arrival_time)
        if not self._is_from_before_jump(camera, image):
            self._queue_image(camera, image)
        if stream.has_jumped:
            self._handle_jump(camera)

    def collect_groups(self, now_ns: int | None) -> None:
        """Append to `groups` those that are complete at the monotonic time `now_ns`, or all if it is None."""
        for images in self.synchronizer.pop_groups(now_ns):
            self.groups.append(QueuedGroup(images, self.jump_count, self.loop_count))

    def pop_groups(self, now_ns: int | None) -> list[ImageGroup]:
        """Remove and return the groups that are complete at `now_ns`, for a caller that needs no frame times."""
        self.collect_groups(now_ns)
        return [self.groups.popleft().images for _ in range(len(self.groups))]

    def resolve_pending_images(self) -> None:
        """At the end of the input, accept the pending images that jump forward, and drop the others."""
        for camera, stream in self.streams.items():
            if stream.pending_step_ns > 0:
                self._handle_jump(camera)
            stream.reject_pending_images()

    def drop_images(self) -> None:
        """Drop every image that is pending, queued or in `groups`."""
        self.groups.clear()
        for camera, stream in self.streams.items():
            self.synchronizer.drop_images(camera)
            stream.pending_images.clear()

    def is_late(self, group: QueuedGroup) -> bool:
        """Return whether `group` is not newer than the last frame, although no clock has jumped."""
        last = self._last_group
        return last is not None and group.images[0].stamp_ns <= last.images[0].stamp_ns and not _has_jumped(last, group)

    def advance_to_frame(self, group: QueuedGroup, images: Iterable[ReceivedImage]) -> ClockJump | None:
        """Advance `time_ns` to the frame of `images`, which are from `group`, and set their `time_ns`.

        Returns the clock jump since the last frame, if any.
        """
        stamp_ns = max(image.stamp_ns for image in images)
        last = self._last_group
        jump = None
        if last and _has_jumped(last, group):
            jump = ClockJump(self._last_stamp_ns, stamp_ns, group.loop_count != last.loop_count)
            elapsed_ns = max(group.images[0].arrival_ns - last.images[0].arrival_ns, _MIN_TIME_STEP_NS)
            self._shift_ns = max(self._last_stamp_ns + self._shift_ns + elapsed_ns, self.time_ns) - stamp_ns
        elif last and stamp_ns + self._shift_ns < self.time_ns:
            # The stamps were paused while `advance_without_images` ran, as when a bag is paused.
            self._shift_ns = self.time_ns + max(stamp_ns - self._last_stamp_ns, 0) - stamp_ns
        self.time_ns = stamp_ns + self._shift_ns
        self._last_group, self._last_stamp_ns = group, stamp_ns
        for image in images:
            if image.time_ns is None:
                image.time_ns = image.stamp_ns + self._shift_ns
        return jump

    def advance_without_images(self, now_ns: int) -> None:
        """Advance `time_ns` by the monotonic time from the last image's arrival to `now_ns`."""
        assert self._last_group is not None
        elapsed_ns = now_ns - self._last_group.images[0].arrival_ns
        self.time_ns = max(self.time_ns, self._last_stamp_ns + self._shift_ns + elapsed_ns)

    def _is_secondary(self, camera: Camera) -> bool:
        """Return whether the reference camera is running and is not `camera`, whose clock then affects only pairing."""
        reference = self.streams[self.reference]
        if camera == self.reference or reference.newest is None:
            return False
        return self.now_ns - reference.newest.arrival_ns < 2 * reference.timeout_ns

    def _select_stamp(self, camera: Camera, image: ReceivedImage, use_arrival_time: bool) -> None:
        stream = self.streams[camera]
        is_constant = stream.detect_constant_stamp(image) and not use_arrival_time
        use_arrival_time |= is_constant
        previous = stream.newest
        if previous and previous.is_stamped_on_arrival != use_arrival_time:
            stamp = to_seconds(image.original.stamp_ns)
            text = f"{image.original.source}: every stamp is {stamp:g}, so arrival times are used"
            self._warnings.warn_on_change((image.camera, "constant stamp"), text if is_constant else "")
            if stream.is_zero_stamp_ambiguous(previous):
                stream.stamp_on_arrival(previous, self.to_clock_time(min(previous.arrival_ns, image.arrival_ns - 1)))
                self.clocks.reset()
            else:
                self._start_new_clock(camera)
            stream.reset()
        if use_arrival_time:
            stream.stamp_on_arrival(image, self.to_clock_time(image.arrival_ns))

    def _is_from_before_jump(self, camera: Camera, image: ReceivedImage) -> bool:
        """Return whether a slower link has delivered `image` after the other camera's stamps jumped back."""
        end_ns = self._old_clock_end_ns.get(camera)
        if end_ns is not None and (newest := self.streams[get_other_camera(camera)].newest):
            is_ahead = self.clocks.get_offset_stamp_ns(image) > self.clocks.get_stamp_ns(newest) + CAMERA_TIMEOUT_NS
            if is_ahead and 0 < image.camera_stamp_ns - end_ns < NANOSECONDS_PER_SECOND:
                return True
        self._old_clock_end_ns.pop(camera, None)
        return False

    def _queue_image(self, camera: Camera, image: ReceivedImage) -> None:
        if not self.streams[camera].add_image(image):
            return
        wall_time_ns = self._system_clock() if self._system_clock else self.to_clock_time(image.arrival_ns)
        self._is_live_camera[camera] = abs(wall_time_ns - image.camera_stamp_ns) < _MAX_LIVE_STAMP_AGE_NS
        self.synchronizer.add_image(camera, image)
        reference, secondary = (
            self.streams[self.reference].newest,
            self.streams[get_other_camera(self.reference)].newest,
        )
        if reference and secondary:
            status = self.clocks.status
            self.clocks.measure_skew(reference, secondary, to_nanoseconds(self.synchronizer.settings.max_skew))
            if self.clocks.status is not status:
                self.synchronizer.drop_last_partner(secondary.camera)

    def _start_new_clock(self, camera: Camera) -> None:
        """Separate the queued images from the next ones of `camera`, whose stamps are not comparable with theirs."""
        if self._is_secondary(camera):
            self.synchronizer.drop_images(camera)
        else:
            self.collect_groups(None)
            self.synchronizer.reset()
            self.jump_count += 1
        self.clocks.reset()

    def _handle_jump(self, camera: Camera) -> None:
        """Restart the stream of `camera` from its pending images. After a backward jump, the other stream follows."""
        stream = self.streams[camera]
        is_backward = stream.pending_step_ns < 0
        if self._is_secondary(camera):
            reference = self.streams[self.reference].newest
            # After a loop the reference camera jumps too, and that decides for both.
            if (
                is_backward
                and reference
                and reference.arrival_ns - stream.pending_images[0].arrival_ns <= CAMERA_TIMEOUT_NS
            ):
                return
            self._start_new_clock(camera)
            self._queue_image(camera, stream.reset()[-1])
            return
        self._start_new_clock(camera)
        if is_backward and stream.is_loop(self._is_live_camera[camera]):
            self.loop_count += 1
        else:
            self._warn_of_clock_step(camera)
        other_stream = self.streams[get_other_camera(camera)]
        if is_backward and other_stream.newest and not other_stream.pending_images:
            self._old_clock_end_ns = {get_other_camera(camera): other_stream.newest.camera_stamp_ns}
        pending = [(name, image) for name in CAMERAS for image in self.streams[name].reset()]
        for name, image in sorted(pending, key=lambda entry: entry[1].arrival_ns):
            self._queue_image(name, image)

    def _warn_of_clock_step(self, camera: Camera) -> None:
        stream = self.streams[camera]
        assert stream.newest is not None
        image = stream.pending_images[0]
        elapsed_ns = image.arrival_ns - stream.newest.arrival_ns
        if elapsed_ns <= 0:
            # The caller's clock was set back too.
            elapsed_ns = self.synchronizer.get_period_ns(camera)
        step = to_seconds(stream.pending_step_ns - elapsed_ns)
        text = f"{image.original.source}: its clock was set by {step:+.2f} s. Tracking continues"
        self._warnings.warn_throttled("clock step", text, image.arrival_ns)


def _has_jumped(last: QueuedGroup, group: QueuedGroup) -> bool:
    """Return whether a stream has jumped between `last` and `group`, or they are stamped by unrelated clocks."""
    interval_ns = group.images[0].stamp_ns - last.images[0].stamp_ns
    elapsed_ns = group.images[0].arrival_ns - last.images[0].arrival_ns
    is_unrelated = abs(interval_ns) > UNRELATED_CLOCK_NS and abs(interval_ns - elapsed_ns) > _MAX_CLOCK_JITTER_NS
    return is_unrelated or group.jump_count != last.jump_count
