"""What a tracker reports about its target."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from .frame import Camera
from .geometry import Box


class Status(Enum):
    """Whether a target is visible."""

    TRACKING = 0
    """Seen in this frame."""
    COASTING = 1
    """Unseen for less than `coast_timeout`; the box is predicted."""
    LOST = 2
    """Unseen for longer; the whole image is being searched."""


@dataclass(frozen=True)
class Estimate:
    """A target in one frame, in the pixels of the reference camera."""

    box: Box
    """The best estimate, whatever the status."""
    status: Status
    confidence: float
    """From 0 to 1."""
    velocity: tuple[float, float]
    """Of the box's centre in the image, in pixels per second."""
    camera_weights: dict[Camera, float]
    """The fusion weight of each camera. Both keys are present; they sum to 1, or to 0 with no usable image."""
