"""A 2D lidar's scans: the input type, and their transformation to the camera."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.clock import NANOSECONDS_PER_SECOND, stamp_to_nanoseconds
from ..core.errors import InputError
from ..core.geometry import Float64Array
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import TransformBuffer
from .sensor_buffer import SensorBuffer

MAX_BEAM_COUNT = 100_000
_MAX_SWEEP_DURATION = 1
"""Seconds that a scan may take. Beyond this, `time_increment` is invalid and is ignored."""


@dataclass(frozen=True, eq=False)
class LaserScan:
    """A `sensor_msgs/LaserScan`, in metres, radians and seconds.

    Beam i points `angle_min + i · angle_increment` anticlockwise about the z axis of `frame_id` from its x axis, and
    was measured `i · time_increment` after the stamp. A non-finite range, or one outside the limits, is no return.
    """

    stamp_ns: int
    ranges: NDArray[Any]
    angle_min: float
    angle_increment: float
    frame_id: str = ""
    range_min: float = 0.0
    range_max: float = math.inf
    time_increment: float = 0.0
    topic: str = ""

    @classmethod
    def from_message(cls, message: Any, topic: str = "") -> LaserScan:
        """Wrap an rclpy or rosbags `message` of `topic`, without validating it."""
        return cls(
            stamp_to_nanoseconds(message.header.stamp),
            np.asarray(message.ranges, np.float32),
            float(message.angle_min),
            float(message.angle_increment),
            message.header.frame_id,
            float(message.range_min),
            float(message.range_max),
            float(message.time_increment),
            topic,
        )

    @property
    def source(self) -> str:
        """The sensor's name in the log."""
        return self.topic or "the lidar"

    def validate(self) -> None:
        """Raise `InputError` if the frame, the beam count, the angles or the range limits are invalid."""
        if not self.frame_id:
            raise InputError("it has no frame_id")
        if not 0 < len(self.ranges) <= MAX_BEAM_COUNT:
            raise InputError(f"it has {len(self.ranges)} ranges, and 1 to {MAX_BEAM_COUNT} are allowed")
        sweep = abs(self.angle_increment) * (len(self.ranges) - 1)
        if not (math.isfinite(self.angle_min) and self.angle_increment and sweep < 2.1 * math.pi):
            angles = f"angle_min {self.angle_min:g} and angle_increment {self.angle_increment:g}"
            raise InputError(f"{angles} do not give up to one turn in radians")
        if not self.range_min < self.range_max:
            raise InputError(f"its range_min {self.range_min:g} is not below its range_max {self.range_max:g}")

    def compute_beam_stamp(self, angle: float) -> int:
        """Return the stamp, in nanoseconds, of the beam nearest to `angle` (rad)."""
        last_index = len(self.ranges) - 1
        if not 0 < self.time_increment * last_index <= _MAX_SWEEP_DURATION:
            return self.stamp_ns
        center_angle = self.angle_min + self.angle_increment * last_index / 2
        index = min(max(last_index / 2 + wrap_angle(angle - center_angle) / self.angle_increment, 0), last_index)
        return self.stamp_ns + round(index * self.time_increment * NANOSECONDS_PER_SECOND)


@dataclass(frozen=True, eq=False)
class TransformedScan:
    """A scan, with the pose of the camera in whose boxes it is searched."""

    scan: LaserScan
    camera_pose: Float64Array
    """4×4, from the camera's optical frame to the lidar's."""
    stamp_ns: int
    """When the beams swept past the camera's optical axis."""

    @cached_property
    def points(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """The angle of each beam with a return, and that return's x and y from the camera, along the lidar's axes."""
        scan = self.scan
        with np.errstate(invalid="ignore"):
            ranges = np.asarray(scan.ranges, float)
        # Drivers mark a miss as NaN, as infinity, as zero, or as a limit of the range.
        (beams,) = np.nonzero((ranges > max(scan.range_min, 0)) & (ranges < scan.range_max))
        angles, cosines, sines = (
            values[beams] for values in _compute_beam_directions(scan.angle_min, scan.angle_increment, len(ranges))
        )
        ranges = ranges[beams]
        return angles, ranges * cosines - self.camera_pose[0, 3], ranges * sines - self.camera_pose[1, 3]


@lru_cache(maxsize=1)
def _compute_beam_directions(
    angle_min: float, angle_increment: float, beam_count: int
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return each beam's angle, cosine and sine. Most lidars keep them from scan to scan."""
    angles = angle_min + angle_increment * np.arange(beam_count)
    return angles, np.cos(angles), np.sin(angles)


class Lidar:
    """Buffers the recent scans. A scan is converted only when a target needs it, and then once for all targets."""

    def __init__(self, transforms: TransformBuffer, log: ThrottledLogger) -> None:
        self.buffer: SensorBuffer[LaserScan] = SensorBuffer("scan", "range.scan.max_age", transforms, log)
        self._transforms = transforms
        self._last_scan: TransformedScan | None = None

    def add_scan(self, scan: LaserScan, arrival_ns: int) -> None:
        """Buffer `scan`, with `arrival_ns` if it has no stamp. A malformed or frozen scan is logged and dropped."""
        try:
            scan.validate()
        except InputError as error:
            self.buffer.warn_unused(scan, "invalid", str(error), arrival_ns)
            return
        scan = scan if scan.stamp_ns else replace(scan, stamp_ns=arrival_ns)
        self.buffer.add_message(scan, np.asarray(scan.ranges)[None], scan.frame_id, arrival_ns)

    def find_scan(self, stamp_ns: int, max_age: float, camera_frame: str) -> TransformedScan | None:
        """Return the latest scan, at most `max_age` seconds before `stamp_ns`, that TF relates to `camera_frame`."""
        transform = partial(self._transform_scan, camera_frame)
        scan = self.buffer.find_latest(stamp_ns, max_age, transform, _MAX_SWEEP_DURATION * NANOSECONDS_PER_SECOND)
        self._last_scan = scan or self._last_scan
        return scan

    def _transform_scan(self, camera_frame: str, scan: LaserScan) -> TransformedScan:
        if self._last_scan and self._last_scan.scan is scan:
            return self._last_scan
        try:
            pose = self._transforms.lookup_transform(scan.frame_id, camera_frame, scan.stamp_ns)
            beam_stamp_ns = scan.compute_beam_stamp(math.atan2(pose[1, 2], pose[0, 2]))
            if beam_stamp_ns != scan.stamp_ns:  # The camera may be on a gimbal.
                pose = self._transforms.lookup_transform(scan.frame_id, camera_frame, beam_stamp_ns)
        except LookupError as error:
            raise LookupError(f"{error}. Publish the lidar's pose on TF, without delay") from error
        return TransformedScan(scan, pose, beam_stamp_ns)


def wrap_angle(angle: Any) -> Any:
    """Return `angle` (rad), a number or an array, wrapped into the interval from −π to π."""
    return (angle + math.pi) % (2 * math.pi) - math.pi
