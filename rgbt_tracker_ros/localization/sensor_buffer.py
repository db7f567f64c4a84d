"""The recent messages of a range sensor, and the choice of one for a frame."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from numpy.typing import NDArray

from ..cameras.health.repeats import RepeatDetector
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.observation import MAX_IMAGE_AGE
from ..core.stamped_buffer import StampedBuffer
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import TransformBuffer

MAX_MESSAGE_COUNT = 24
_MAX_LEAD_NS = NANOSECONDS_PER_SECOND // 50
"""How much newer than a frame a message may be. A later one waits for the next frame."""
_WARNING_INTERVAL = 60
"""Seconds between two warnings with the same cause."""


class _Stamped(Protocol):
    @property
    def stamp_ns(self) -> int: ...


class _SensorMessage(_Stamped, Protocol):
    @property
    def source(self) -> str: ...


Message = TypeVar("Message", bound=_SensorMessage)
Transformed = TypeVar("Transformed", bound=_Stamped)


class SensorBuffer(Generic[Message]):
    """Buffers one sensor's messages, except while it is frozen, and logs why they cannot be used.

    `message_name` and `max_age_parameter` name a message and its age limit in the log.
    """

    def __init__(
        self, message_name: str, max_age_parameter: str, transforms: TransformBuffer, log: ThrottledLogger
    ) -> None:
        self.messages: StampedBuffer[Message] = StampedBuffer(MAX_MESSAGE_COUNT)
        self._message_name = message_name
        self._max_age_parameter = max_age_parameter
        self._transforms = transforms
        self._log = log
        self._repeats = RepeatDetector(always_noisy=True)
        self._unmatched_count = 0
        """The messages that have arrived since one was within a frame's age limit."""
        self._tf_failure_stamp_ns: int | None = None
        """The stamp of the first frame since which TF has covered no message."""

    def add_message(self, message: Message, values: NDArray[Any], frame_id: str, arrival_ns: int) -> None:
        """Buffer `message`, unless its raw `values` show that the sensor, whose TF frame is `frame_id`, is frozen."""
        repeats = self._repeats
        repeats.add(values, message.stamp_ns / NANOSECONDS_PER_SECOND)
        if repeats.is_repeated and not repeats.is_frozen:
            repeats.add_pose(*self._transforms.get_pose_in_root(frame_id))
        if not repeats.is_frozen:
            self.messages.append(message.stamp_ns, message)
            self._unmatched_count += 1
        elif repeats.duration > MAX_IMAGE_AGE:
            self.warn_unused(message, "frozen", f"the {self._message_name} is frozen", arrival_ns)

    def find_latest(
        self, stamp_ns: int, max_age: float, transform: Callable[[Message], Transformed], max_duration_ns: int = 0
    ) -> Transformed | None:
        """Return `transform(message)` for the latest message that TF covers, for the frame of `stamp_ns`.

        `transform` raises `LookupError` if TF lacks the message's stamp. Its result's stamp may be up to
        `max_duration_ns` after the message's, and must be at most `max_age` seconds before `stamp_ns`.
        """
        max_age_ns = round(max_age * NANOSECONDS_PER_SECOND)
        min_stamp_ns = stamp_ns - max_age_ns
        max_stamp_ns = stamp_ns + _MAX_LEAD_NS
        tf_error = ""
        for message in self.messages.find_between(min_stamp_ns - max_duration_ns, max_stamp_ns):
            try:
                transformed = transform(message)
            except LookupError as error:
                tf_error = str(error)
                continue
            if min_stamp_ns <= transformed.stamp_ns <= max_stamp_ns:
                self._unmatched_count = 0
                self._tf_failure_stamp_ns = None
                return transformed
        if tf_error:
            self._unmatched_count = 0
            self._tf_failure_stamp_ns = self._tf_failure_stamp_ns or stamp_ns
            if stamp_ns - self._tf_failure_stamp_ns > max_age_ns:
                self.warn_unused(self.messages[-1], "tf", tf_error, stamp_ns)
        elif self._unmatched_count > MAX_MESSAGE_COUNT:
            self._unmatched_count = 0
            offset = (self.messages[-1].stamp_ns - stamp_ns) / NANOSECONDS_PER_SECOND
            cause = f"its stamps are {offset:+.3f} s from the reference camera's"
            remedy = f"Put both on one clock, or raise {self._max_age_parameter} for a slow link"
            self.warn_unused(self.messages[-1], "clock", f"{cause}. {remedy}", stamp_ns)
        return None

    def reset(self, max_stamp_ns: int | None = None) -> None:
        """Remove all messages, or those from before a clock jump: see `StampedBuffer.reset` for `max_stamp_ns`."""
        self.messages.reset(max_stamp_ns)
        self._unmatched_count = 0
        self._tf_failure_stamp_ns = None

    def warn_unused(self, message: Message, category: str, cause: str, now_ns: int) -> None:
        """Log at `now_ns` that `message` is not used because of `cause`, throttled for each `category`."""
        text = f"{message.source}: not used: {cause}"
        self._log.warn_throttled((self._message_name, category), text, now_ns, _WARNING_INTERVAL)
