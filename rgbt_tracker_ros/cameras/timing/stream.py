"""One camera's stamps: their rate, and the images whose stamps repeat, decrease or jump forward."""

from __future__ import annotations

import statistics
from collections import deque

from ...core.clock import to_nanoseconds, to_seconds
from ...core.throttled_log import ThrottledLogger
from ..image import ReceivedImage

CAMERA_TIMEOUT_NS = to_nanoseconds(0.5)
"""A camera has timed out after this long without an image, or after three of its periods if that is longer."""
_MIN_LARGE_JUMP_NS = to_nanoseconds(1)
_CONSTANT_STAMP_TIMEOUT_NS = to_nanoseconds(1)
_MAX_SIMULATED_TICK_NS = to_nanoseconds(0.1)
_MAX_MISSED_START_NS = to_nanoseconds(10)
"""The part of a recording that may have been played before the first image was received."""
_STAMP_HISTORY_LENGTH = 10_000


class CameraStream:
    """Accepts images whose stamps increase. The others wait in `pending_images` until later ones explain them."""

    def __init__(self, warnings: ThrottledLogger) -> None:
        self.newest: ReceivedImage | None = None
        self.pending_images: deque[ReceivedImage] = deque(maxlen=100)
        self.period_ns: int | None = None
        self.rejected_count = 0
        self._warnings = warnings
        self._intervals_ns: deque[int] = deque(maxlen=15)
        self._stamps_ns: deque[int] = deque(maxlen=_STAMP_HISTORY_LENGTH)
        self._first_stamp_ns = 0
        self._first_with_same_stamp: ReceivedImage | None = None
        self._repeat_count = 0

    @property
    def min_interval_ns(self) -> int | None:
        """The shortest recent interval between stamps."""
        return min(self._intervals_ns, default=None)

    @property
    def timeout_ns(self) -> int:
        """The time without an image after which the camera has timed out."""
        return max(CAMERA_TIMEOUT_NS, 3 * (self.period_ns or 0))

    @property
    def pending_step_ns(self) -> int:
        """The stamp difference from `newest` to the first of `pending_images`, or 0 if there is none."""
        if not (self.pending_images and self.newest):
            return 0
        return self.pending_images[0].camera_stamp_ns - self.newest.camera_stamp_ns

    @property
    def has_jumped(self) -> bool:
        """Whether there are too many `pending_images` for them to be outliers or late deliveries."""
        step_ns = self.pending_step_ns
        min_count = 2 if step_ns > 0 else 3 if step_ns < -CAMERA_TIMEOUT_NS else 6
        return len(self.pending_images) >= min_count

    def is_loop(self, is_live_camera: bool) -> bool:
        """Return whether `pending_images` restart a recording: they repeat earlier stamps, or begin near the first.

        With `is_live_camera`, only repeated stamps count, since a clock may be set back to any time.
        """
        stamps_ns = [image.camera_stamp_ns for image in self.pending_images]
        is_at_start = -_MAX_MISSED_START_NS < stamps_ns[0] - self._first_stamp_ns < CAMERA_TIMEOUT_NS
        is_repeat = stamps_ns[0] == self._first_stamp_ns or not set(stamps_ns).isdisjoint(self._stamps_ns)
        if is_repeat:
            return is_at_start or self.pending_step_ns < -_MIN_LARGE_JUMP_NS
        return is_at_start and not is_live_camera

    def is_zero_stamp_ambiguous(self, image: ReceivedImage) -> bool:
        """Return whether only the next image can tell if `image` starts a recording, or its camera sets no stamps."""
        return image is self.newest and image.camera_stamp_ns == 0 and image.arrival_ns > _MIN_LARGE_JUMP_NS

    def detect_constant_stamp(self, image: ReceivedImage) -> bool:
        """Record the header stamp of the next `image`, and return whether the camera's stamps have stopped changing."""
        first = self._first_with_same_stamp
        if first is None or first.original.stamp_ns != image.original.stamp_ns:
            self._first_with_same_stamp = image
            self._repeat_count = 0
            return False
        self._repeat_count += 1
        has_timed_out = self._repeat_count >= 3 and image.arrival_ns - first.arrival_ns > _CONSTANT_STAMP_TIMEOUT_NS
        return has_timed_out or image.original.stamp_ns == 0

    def stamp_on_arrival(self, image: ReceivedImage, clock_ns: int) -> None:
        """Replace the stamp of `image` with `clock_ns`."""
        # A simulated clock may not have ticked since the last image.
        if self.newest and 0 <= self.newest.camera_stamp_ns - clock_ns < _MAX_SIMULATED_TICK_NS:
            clock_ns = self.newest.camera_stamp_ns + 1
        image.camera_stamp_ns = clock_ns
        image.is_stamped_on_arrival = True

    def add_image(self, image: ReceivedImage) -> bool:
        """Return whether `image` is in order. If not, it is dropped or added to `pending_images`."""
        stamp_ns = image.camera_stamp_ns
        if self.newest is None:
            self._first_stamp_ns = stamp_ns
        elif (interval_ns := stamp_ns - self.newest.camera_stamp_ns) == 0:
            self._reject_image(image, "it repeats the last stamp")
            return False
        elif interval_ns < 0 or self._is_forward_jump(interval_ns, image.arrival_ns - self.newest.arrival_ns):
            pending = self.pending_images
            if pending and (pending[-1].camera_stamp_ns >= stamp_ns or self.pending_step_ns * interval_ns < 0):
                self.reject_pending_images()
            pending.append(image)
            return False
        else:
            self.reject_pending_images()
            self._intervals_ns.append(interval_ns)
            self.period_ns = statistics.median_low(self._intervals_ns)
        self._stamps_ns.append(stamp_ns)
        self.newest = image
        return True

    def reject_pending_images(self) -> None:
        """Drop `pending_images` as out of order."""
        while self.pending_images:
            self._reject_image(self.pending_images.popleft(), "its stamp is out of order")

    def reset(self) -> list[ReceivedImage]:
        """Clear the stamp history, and remove and return `pending_images`."""
        images = list(self.pending_images)
        self.newest = self.period_ns = None
        self.pending_images.clear()
        self._intervals_ns.clear()
        self._stamps_ns.clear()
        return images

    def _is_forward_jump(self, interval_ns: int, elapsed_ns: int) -> bool:
        return self.period_ns is not None and interval_ns - elapsed_ns > max(_MIN_LARGE_JUMP_NS, 10 * self.period_ns)

    def _reject_image(self, image: ReceivedImage, cause: str) -> None:
        self.rejected_count += 1
        text = f"{image.original.source}: dropped the image of {to_seconds(image.original.stamp_ns):.3f} s: {cause}"
        self._warnings.warn_throttled((image.camera, "order"), text, image.arrival_ns)
