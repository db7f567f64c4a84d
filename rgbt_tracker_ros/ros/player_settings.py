"""The player's parameters."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..core.frame import CAMERAS, Camera
from ..core.parameters import parameter
from ..recordings import Recording, open_recording
from ..recordings.depth_encoding import DEPTH_ENCODINGS
from .camera_emulator import PlayerCameraSettings


@dataclass(frozen=True)
class PlayerDepthSettings:
    """How the player publishes depth."""

    source: str = parameter("", "The bag's depth topic, if it is not detected; none disables depth.")
    encoding: str = parameter(
        "raw", "The published encoding. raw is the recorded one, decompressed.", choices=("raw", *DEPTH_ENCODINGS)
    )


@dataclass(frozen=True)
class PlayerScanSettings:
    """Which laser scans the player publishes."""

    source: str = parameter("", "The bag's LaserScan topic, if it is not detected; none disables scans.")


@dataclass(frozen=True)
class PlayerSettings:
    """The player's parameters."""

    source: str = parameter("", "A bag, a sequence directory, a video or synthetic. SOURCE sets it too.")
    truth: str = parameter("", "The box file or bag topic with the labels, if they are not detected; or none.")
    reference_camera: Camera = parameter("rgb", "The camera in whose pixels the labels are.", choices=CAMERAS)
    frame_rate: float = parameter(0.0, "Of images with no stamps. 0 means 30 Hz, or a video's own.", (0, 10000))
    speed: float = parameter(1.0, "Recorded seconds played per second.", (0.001, 10000))
    from_first_label: bool = parameter(False, "Whether the images before the first label are skipped.")
    loop: bool = parameter(False, "Whether to start again at the end, rather than exit.")
    wait: bool = parameter(True, "Whether to start only once the images have a subscriber.")
    lockstep: bool = parameter(False, "Whether each frame waits for the tracker's response, so none is dropped.")
    clock: bool = parameter(False, "Whether the recording's time is published on /clock.")
    restamp: bool = parameter(False, "Whether the stamps are shifted so that each pass starts at the present.")
    rgb: PlayerCameraSettings = field(default_factory=PlayerCameraSettings)
    thermal: PlayerCameraSettings = field(default_factory=PlayerCameraSettings)
    depth: PlayerDepthSettings = field(default_factory=PlayerDepthSettings)
    scan: PlayerScanSettings = field(default_factory=PlayerScanSettings)


def open_player_recording(settings: PlayerSettings) -> Recording:
    """Open the recording that `settings` name. Raises `InputError` or `OSError` with the cause."""
    return open_recording(
        settings.source,
        settings.rgb.source,
        settings.thermal.source,
        settings.truth,
        rate=settings.frame_rate or None,
        reference=settings.reference_camera,
        depth=settings.depth.source,
        scan=settings.scan.source or None,
    )
