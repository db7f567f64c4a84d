"""The recent frames, for start boxes that were drawn on one of them."""

from __future__ import annotations

import itertools
import statistics
from collections import Counter

from ..core.clock import to_nanoseconds, to_seconds
from ..core.errors import InputError
from ..core.stamped_buffer import StampedBuffer
from .health.checked_frame import CheckedFrame
from .image import ReceivedImage

MAX_BYTES = 256 * 2**20
_MAX_FRAME_COUNT = 1000
_DECIMATION_BYTES = 48 * 2**20
"""Above this size, frames are dropped where that leaves no interval above `_MAX_DECIMATED_INTERVAL_NS`."""
_MAX_DECIMATED_INTERVAL_NS = to_nanoseconds(0.04)
_STAMP_TOLERANCE_NS = to_nanoseconds(0.1)
_DEFAULT_PERIOD_NS = to_nanoseconds(1 / 30)


class FrameBuffer:
    """Stores `pairing.history` seconds of frames in bounded memory."""

    def __init__(self) -> None:
        self.frames: StampedBuffer[CheckedFrame] = StampedBuffer(_MAX_FRAME_COUNT, self._release_images)
        self._byte_count = 0
        self._reference_counts: Counter[ReceivedImage] = Counter()

    @property
    def last_arrival_ns(self) -> int | None:
        """The monotonic time at which the newest frame with an image arrived."""
        return next((frame.received[0].arrival_ns for frame in reversed(self.frames) if frame.received), None)

    def add_frame(self, frame: CheckedFrame, time_ns: int, duration_ns: int) -> None:
        """Store `frame` at `time_ns`, and drop the frames that are over `duration_ns` older or exceed the limits."""
        frames = self.frames
        for image in frame.received:
            self._reference_counts[image] += 1
            if self._reference_counts[image] == 1:
                self._byte_count += image.byte_count
        frames.append(time_ns, frame)
        frames.remove_before(time_ns - duration_ns)
        while self._byte_count > _DECIMATION_BYTES and (index := self._find_redundant_frame()) is not None:
            del frames[index]
        while len(frames) > 1 and self._byte_count > MAX_BYTES:
            del frames[0]

    def reset(self) -> None:
        """Drop every frame."""
        self.frames.reset()

    def get_frames_since(self, stamp_ns: int | None) -> list[CheckedFrame]:
        """Return the frame nearest to `stamp_ns`, and the tracked frames after it. None or 0 selects the newest.

        Raises `InputError` if no frame is near enough, since a box may contain another object in another image.
        """
        frames = list(self.frames)
        candidates = [frame for frame in frames if frame.received]
        if not candidates:
            raise InputError("there is no recent image on which a target could start")
        first = candidates[-1]
        if stamp_ns:
            first = min(candidates, key=lambda frame: _compute_distance_ns(frame, stamp_ns))
            self._validate_stamp(
                stamp_ns, _compute_distance_ns(first, stamp_ns), [frame.stamp_ns for frame in candidates]
            )
        return [first, *(frame for frame in frames[frames.index(first) + 1 :] if not frame.is_skipped)]

    def _find_redundant_frame(self) -> int | None:
        times_ns = [self.frames.get_stamp_ns(index) for index in range(len(self.frames))]
        spans_ns = enumerate((after - before for before, after in zip(times_ns, times_ns[2:], strict=False)), 1)
        return next((index for index, span_ns in spans_ns if span_ns <= _MAX_DECIMATED_INTERVAL_NS), None)

    def _release_images(self, frame: CheckedFrame) -> None:
        for image in frame.received:
            self._reference_counts[image] -= 1
            if not self._reference_counts[image]:
                del self._reference_counts[image]
                self._byte_count -= image.byte_count

    def _validate_stamp(self, stamp_ns: int, distance_ns: int, frame_stamps_ns: list[int]) -> None:
        intervals_ns = [abs(later - earlier) for earlier, later in itertools.pairwise(frame_stamps_ns)]
        period_ns = statistics.median_low(intervals_ns or [_DEFAULT_PERIOD_NS])
        distance = to_seconds(distance_ns)
        alternative = "send a zero stamp to start on the newest image"
        if stamp_ns < min(frame_stamps_ns) and distance_ns > min(period_ns // 2, _STAMP_TOLERANCE_NS):
            frame_bytes = self._byte_count // len(frame_stamps_ns)
            is_full = len(self.frames) == _MAX_FRAME_COUNT or self._byte_count + 2 * frame_bytes > MAX_BYTES
            remedy = "no more images of this size fit: send it sooner" if is_full else "raise pairing.history"
            raise InputError(
                f"the box is stamped {distance:.2f} s before the oldest image that is kept; {remedy}, or {alternative}"
            )
        if stamp_ns < frame_stamps_ns[-1] and distance_ns > max(period_ns, _STAMP_TOLERANCE_NS):
            raise InputError(f"no image within {distance:.2f} s of the box's stamp has arrived; {alternative}")


def _compute_distance_ns(frame: CheckedFrame, stamp_ns: int) -> int:
    """A box may carry the stamp of a result, or the header stamp of an image."""
    stamps_ns = (frame.stamp_ns, *(image.original.stamp_ns for image in frame.received))
    return min(abs(candidate_ns - stamp_ns) for candidate_ns in stamps_ns)
