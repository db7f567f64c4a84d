"""All the state of one target."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet

from ..core.estimate import Estimate, Status
from ..localization.target_localization import TargetLocalization
from ..tracking.target_tracker import TargetTracker
from .acquisition.completion import BoxCompleter
from .tracklet import Tracklet


@dataclass(frozen=True)
class AppearanceComparison:
    """The comparisons of a tracklet's appearance with that of a target that has no detection."""

    stamp: float = -math.inf
    """Of the last comparison, in seconds."""
    evidence: float = 0.0
    """Their accumulated log odds."""


@dataclass(eq=False)
class AssociationState:
    """How a target relates to a detector's boxes."""

    tracklet: Tracklet | None = None
    was_detected: bool = False
    """Whether any detection has been assigned to the target."""
    is_continuous: bool = True
    """False if the tracker has missed the target since its last detection."""
    distinct_tracklets: set[Tracklet] = field(default_factory=set)
    """Those that were detected while the target was seen elsewhere."""
    comparisons: dict[Tracklet, AppearanceComparison] = field(default_factory=dict)


@dataclass(eq=False)
class OverlapInterval:
    """The period, in seconds, during which the boxes of two tracks have coincided."""

    start_stamp: float
    end_stamp: float
    confidence_difference: float = 0.0
    """The sum of the first track's confidences minus the second's."""


@dataclass(eq=False)
class Track:
    """One target. Other tracks refer to it only weakly, so deleting it frees all of its state.

    When a target is restarted on a box, a new `Track` replaces it, and inherits `id`, `localization` and `is_lost`.
    """

    id: int
    tracker: TargetTracker
    localization: TargetLocalization = field(default_factory=TargetLocalization)
    is_lost: bool = False
    """Whether the last status that was logged is `LOST`."""
    needs_new_tracker: bool = False
    """Whether `tracker` was built from settings that have changed, and is replaced when the target is next seen."""
    association: AssociationState = field(default_factory=AssociationState)
    box_completer: BoxCompleter = field(default_factory=BoxCompleter)
    distinct_tracks: WeakSet[Track] = field(default_factory=WeakSet)
    """The tracks with a higher id that were seen elsewhere while this one was seen."""
    overlaps: WeakKeyDictionary[Track, OverlapInterval] = field(default_factory=WeakKeyDictionary)
    """The last overlap with each track that has a higher id."""

    @property
    def estimate(self) -> Estimate:
        """The tracker's estimate on the last frame."""
        return self.tracker.estimate

    @property
    def is_seen(self) -> bool:
        """Whether the status is `TRACKING`."""
        return self.tracker.estimate.status is Status.TRACKING

    def is_distinct_from(self, other: Track) -> bool:
        """Return whether this track and `other` have been seen at two positions at once, and so are two objects."""
        return other in self.distinct_tracks or self in other.distinct_tracks
