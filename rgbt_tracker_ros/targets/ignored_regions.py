"""`rgb.ignore` and `thermal.ignore`: rectangles in which nothing is a target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..core.frame import Camera
from ..core.geometry import Box, compute_fraction_inside, transform_box
from ..core.observation import Observation

IgnoredRegions = Mapping[Camera, Sequence[Box]]
"""Each camera's, in its own pixels."""


def is_ignored(box: Box, observation: Observation, rectangles: IgnoredRegions) -> bool:
    """Return whether half of a reference camera's `box` lies in the `rectangles` of a camera of `observation`."""
    for image in observation.images:
        camera_rectangles = rectangles.get(image.camera)
        camera_box = transform_box(box, image.from_reference) if camera_rectangles else None
        if (
            camera_rectangles
            and camera_box
            and sum(compute_fraction_inside(camera_box, rectangle) for rectangle in camera_rectangles) >= 0.5
        ):
            return True
    return False
