"""Every parameter of the node and the offline tools, in one tree."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from ..cameras.settings import PairingSettings, RegistrationSettings
from ..core.parameters import parameter
from ..localization.settings import DepthSettings, FilterSettings, RangeSettings
from ..targets.settings import TargetSettings
from .retired import RETIRED


@dataclass(frozen=True)
class DetectorSettings:
    """Which of a detector's boxes start or correct a target."""

    class_id: str = parameter("", "The only class that ~/start_box accepts. Empty accepts all.", is_dynamic=True)
    min_score: float = parameter(
        0.0,
        "The minimum score that ~/start_box accepts. Raising it starts fewer false targets.",
        (0, 1),
        is_dynamic=True,
    )


@dataclass(frozen=True)
class AnnotatedSettings:
    """The image on `~/annotated` and `~/annotated/compressed`."""

    rate: float = parameter(
        0.0, "The maximum rate of both annotated topics, in Hz. 0 is no limit.", (0, 1000), is_dynamic=True
    )
    scale: float = parameter(
        1.0,
        "The size of the image on both annotated topics. Lowering it saves CPU time and bandwidth.",
        (0.05, 4),
        is_dynamic=True,
    )
    max_bitrate: float = parameter(
        1.8,
        "Mbit/s that ~/annotated/compressed stays within, by lowering JPEG's quality and then by skipping images.",
        (0.01, 10000),
        is_dynamic=True,
    )


@dataclass(frozen=True)
class Settings(TargetSettings):
    """The tracking parameters, and those of the cameras, the 3D state and the node."""

    RETIRED: ClassVar[dict[str, str]] = RETIRED

    initial_box: tuple[float, ...] = parameter(
        (), "A target to start on the first frame, as [x, y, width, height] in pixels.", length=4
    )
    sync: str = parameter(
        "nearest",
        "How images are paired: at the faster camera's rate, or in true pairs only, by message_filters.",
        choices=("nearest", "approximate", "exact"),
    )
    sync_slop: float = parameter(
        0.05, "Seconds by which the stamps of an approximate pair may differ. Raising it finds more pairs.", (0.001, 10)
    )
    fixed_frame: str = parameter("", "The frame of 3D states, such as odom. Empty means the camera's.", is_dynamic=True)
    frame_prefix: str = parameter("", "The prefix of the name of every TF frame that is published.", is_dynamic=True)
    publish_tf: bool = parameter(True, "Whether targets are published on /tf.", is_dynamic=True)
    autostart: bool = parameter(True, "Whether the node configures and activates itself.")
    pairing: PairingSettings = field(default_factory=PairingSettings)
    registration: RegistrationSettings = field(default_factory=RegistrationSettings)
    depth: DepthSettings = field(default_factory=DepthSettings)
    range: RangeSettings = field(default_factory=RangeSettings)
    filter: FilterSettings = field(default_factory=FilterSettings)
    detector: DetectorSettings = field(default_factory=DetectorSettings)
    annotated: AnnotatedSettings = field(default_factory=AnnotatedSettings)
