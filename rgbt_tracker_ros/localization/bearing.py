"""The direction from a camera to a target."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Bearing:
    """The direction from a camera to a target."""

    direction: tuple[float, float, float]
    """A unit vector in the camera's optical frame: x right, y down, z forward."""

    @property
    def azimuth(self) -> float:
        """Radians from the optical axis, positive to the left."""
        x, _, z = self.direction
        return math.atan2(-x, z)

    @property
    def elevation(self) -> float:
        """Radians, positive upward."""
        x, y, z = self.direction
        return math.atan2(-y, math.hypot(x, z))

    @property
    def rotation(self) -> tuple[float, float, float, float]:
        """The quaternion `x, y, z, w`, in the optical frame, of a frame with x along the ray, y level and z up."""
        half_yaw = self.azimuth / 2
        half_pitch = -self.elevation / 2
        x = -math.sin(half_yaw) * math.sin(half_pitch)
        y = math.cos(half_yaw) * math.sin(half_pitch)
        z = math.sin(half_yaw) * math.cos(half_pitch)
        w = math.cos(half_yaw) * math.cos(half_pitch)
        # That is the rotation in the camera's body frame. Multiplying it from the left by (1, -1, 1, 1) / 2, the
        # orientation of the body frame, expresses it in the optical frame.
        return (w + x - y - z) / 2, (x + y - z - w) / 2, (w + x + y + z) / 2, (w - x + y - z) / 2
