"""The parameters of the set of targets."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..cameras.settings import TrackedCameraSettings
from ..core.parameters import parameter
from ..tracking.settings import TrackingSettings
from .acquisition.settings import AcquireSettings


@dataclass(frozen=True)
class PrimarySettings:
    """Which target becomes the primary one when nobody has chosen."""

    prefer: str = parameter(
        "central",
        "Which target becomes the primary one when there has been none, or it was stopped. Without ranges, nearest "
        "takes the tallest box.",
        choices=("central", "largest", "nearest"),
        is_dynamic=True,
    )
    replace: bool = parameter(
        False, "Whether another target may become the primary after the primary has expired.", is_dynamic=True
    )


@dataclass(frozen=True)
class TargetSettings(TrackingSettings):
    """The tracking parameters, and those that say what becomes a target."""

    primary: PrimarySettings = field(default_factory=PrimarySettings)
    acquire: AcquireSettings = field(default_factory=AcquireSettings)
    rgb: TrackedCameraSettings = field(default_factory=TrackedCameraSettings)
    thermal: TrackedCameraSettings = field(default_factory=TrackedCameraSettings)
