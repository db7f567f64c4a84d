"""Boxes that reach beyond the image, such as that of a person one metre ahead whose legs are out of view."""

from __future__ import annotations

from typing import NamedTuple

from ..core.geometry import Box

CLOSE_FRACTION = 0.5
"""The fraction of the image's side that a box must cover, to count as close and not as leaving the view."""
_TOLERANCE = 0.03
"""The fraction of its side by which a box may pass the image's edge and still count as whole."""


class Truncation(NamedTuple):
    """How a close box passes the image's edges."""

    axis: int
    """0 for x, and 1 for y."""
    low: bool
    high: bool
    """Whether its left or top end is outside the image, and whether its right or bottom end is."""

    def restore_shape(self, measured: Box, expected: Box) -> Box:
        """Return `measured` with the aspect of `expected`. The edges outside the image move, as they cannot be seen."""
        size = expected.size * (measured.size / expected.size)[1 - self.axis]
        centre = measured.centre
        if self.low and self.high:
            centre[self.axis] = expected.centre[self.axis]
        else:
            centre[self.axis] += (size - measured.size)[self.axis] * (-0.5 if self.low else 0.5)
        return Box.from_center(centre, size)


def find_truncation(box: Box, bounds: Box | None) -> Truncation | None:
    """Return None unless `box` is close, and passes `bounds` along an axis. If it does along both, y counts."""
    if bounds:
        for axis, low, side, start, length in (
            (1, box.y, box.height, bounds.y, bounds.height),
            (0, box.x, box.width, bounds.x, bounds.width),
        ):
            before = max(start - low, 0)
            after = max(low + side - start - length, 0)
            if max(before, after) > _TOLERANCE * side and side - before - after >= CLOSE_FRACTION * length:
                return Truncation(axis, before > 0, after > 0)
    return None


def compute_visible_fraction(box: Box, bounds: Box | None) -> float:
    """Return the fraction of `box` inside `bounds`. Along an axis on which it is close, it counts as inside."""
    fraction = 1.0
    if bounds:
        for low, side, start, length in (
            (box.x, box.width, bounds.x, bounds.width),
            (box.y, box.height, bounds.y, bounds.height),
        ):
            inside = max(min(low + side, start + length) - max(low, start), 0)
            fraction *= min(inside / min(side, CLOSE_FRACTION * length), 1.0)
    return fraction
