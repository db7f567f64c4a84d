"""The trackers' input for one frame, after its images have been checked."""

from __future__ import annotations

from dataclasses import dataclass

from .frame import Camera, Pixels
from .geometry import Box, Float64Array, PointMap

MAX_IMAGE_AGE = 0.35
"""Seconds after which an image is too stale to locate a target."""


@dataclass(frozen=True)
class CheckedImage:
    """An image that is usable for tracking: it is not frozen, stale or misaligned."""

    camera: Camera
    pixels: Pixels
    stamp: float
    """Seconds, on the observation's clock."""
    fresh: bool
    """False if an earlier frame held the same image, as with the slower of two cameras."""
    blank: bool
    """The whole image is flat, or only noise."""
    contrast_change: float
    """The factor by which contrast jumped with this image, as under automatic gain. Negative if polarity flipped."""
    from_reference: PointMap | None
    """From points of the reference camera to this image's. `None` if they are the same."""


@dataclass(frozen=True)
class Observation:
    """One frame, as all targets share it."""

    stamp: float
    """Seconds. It never decreases."""
    images: list[CheckedImage]
    bounds: Box | None
    """The part of the reference image that some camera covers."""
    shift: Float64Array | None
    """Pixels by which camera motion moved the image since the last frame. `None` if it was not measurable."""
