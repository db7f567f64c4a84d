"""Selects the primary target: the one that a robot follows."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection

from ..core.geometry import Box
from .settings import PrimarySettings
from .track import Track

_log = logging.getLogger(__name__)


class PrimarySelector:
    """Holds the primary target's `id`. Only an operator changes it while that target is running."""

    def __init__(self) -> None:
        self.id: int | None = None
        self._has_expired = False

    def set_primary(self, id: int) -> None:
        """Make the target `id` the primary."""
        if id != self.id:
            _log.info("Target %d is now the primary one", id)
        self.id = id
        self._has_expired = False

    def clear_primary(self, *, has_expired: bool) -> None:
        """Record that the primary target has ended: it `has_expired`, or else it was stopped."""
        self.id = None
        self._has_expired = has_expired

    def select_primary(self, settings: PrimarySettings, tracks: Collection[Track], bounds: Box) -> None:
        """If there is no primary, select one of the `tracks` that are seen, by `settings`, in an image of `bounds`."""
        if self.id is not None or (self._has_expired and not settings.replace):
            return
        boxes = {track.id: track.estimate.box for track in tracks if track.is_seen}
        ranges = {track.id: state.range for track in tracks if (state := track.localization.state)}
        if settings.prefer == "central":
            costs = {id: math.dist(box.centre, bounds.centre) for id, box in boxes.items()}
        elif settings.prefer == "largest":
            costs = {id: -box.width * box.height for id, box in boxes.items()}
        elif boxes.keys() <= ranges.keys():
            costs = {id: ranges[id] for id in boxes}
        else:
            costs = {id: -box.height for id, box in boxes.items()}
        if costs:
            self.set_primary(min(costs, key=costs.__getitem__))
