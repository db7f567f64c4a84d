"""The localization state of one target, which its `Track` owns."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..cameras.image import Size
from ..core.geometry import Box
from .box_history import BoxHistory
from .box_rays import find_truncated_sides
from .gated_filter import GatedPositionFilter
from .state import RangeSource, State3D

_MAX_LOG_SIZE_DIFFERENCE = 0.1
"""The difference in log width and log height up to which two boxes show the same part of an object."""


class TargetLocalization:
    """All that `TargetLocalizer` knows of one target."""

    def __init__(self) -> None:
        self.start_truncated_sides: frozenset[int] | None = None
        """The sides of the start box that were at the image's edge. If None, the first localized box is used."""
        self.has_logged_truncation = False
        self.needs_full_box = False
        """Whether the last box was clear of the image's edges, and had no range only because the start box was not."""
        self._models: dict[RangeSource, Any] = {}
        self.reset_filter()

    def reset_filter(self) -> None:
        """Discard the 3D state and the box history. What the estimators have learnt of the target's size stays."""
        self.filter = GatedPositionFilter()
        self.history = BoxHistory(self._models)
        self.state: State3D | None = None
        """The state on the last frame, or None without a range or a camera pose."""

    def record_start_box(self, box: Box, image_size: Size | None) -> None:
        """Record that the tracker was started on `box`, in an image of `image_size` if that is known."""
        self.start_truncated_sides = find_truncated_sides(box, image_size) if image_size else frozenset()
        self.needs_full_box = False

    def record_detection(self, box: Box, tracked_box: Box, image_size: Size | None) -> None:
        """Mark the target as untruncated if a detector's `box` is within `image_size`, and matches `tracked_box`."""
        is_same_size = np.abs(np.log(box.size / tracked_box.size)).max() < _MAX_LOG_SIZE_DIFFERENCE
        if is_same_size and image_size and not find_truncated_sides(box, image_size):
            self.start_truncated_sides = frozenset()
