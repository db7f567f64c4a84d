"""The parameters of range and of the 3D filter."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from ..cameras.settings import CameraSettings
from ..core.frame import Camera
from ..core.parameters import parameter
from .state import RangeSource


@dataclass(frozen=True)
class ScanSettings:
    """How a 2D lidar's scans are used."""

    max_age: float = parameter(
        0.3, "Seconds for which a laser scan is used. Raising it suits a slower lidar.", (0, 5), is_dynamic=True
    )
    error: float = parameter(
        0.1,
        "The standard deviation, in metres, of the distance from what the lidar hits, such as legs, to the target's "
        "middle. Raising it widens the covariance along the ray.",
        (0, 10),
        is_dynamic=True,
    )


@dataclass(frozen=True)
class RangeSettings:
    """Which range sources are used, and what they need to be told."""

    source: str = parameter(
        "auto",
        "Where range comes from. On each frame, auto takes the first of depth, scan, known_height and ground_plane "
        "that has one.",
        choices=("auto", *(source.name.lower() for source in RangeSource)),
        is_dynamic=True,
    )
    target_height: float = parameter(
        0.0,
        "Metres from the foot of the box to its top. 0 is unknown. Raising it raises ranges.",
        (0, 1e3),
        is_dynamic=True,
    )
    height_error: float = parameter(
        0.02,
        "The standard deviation of target_height, as a fraction of it. Raising it widens the covariance along the ray.",
        (0, 1),
        is_dynamic=True,
    )
    ground_frame: str = parameter(
        "", "A frame whose plane z = 0 is the ground that targets stand on, such as base_footprint.", is_dynamic=True
    )
    camera_height: float = parameter(
        0.0,
        "Metres from the ground to the camera, where there is no ground_frame. 0 is unknown. Raising it raises ranges.",
        (0, 1e4),
        is_dynamic=True,
    )
    camera_pitch: float = parameter(
        0.0, "Radians by which the camera looks down, if TF does not give its pitch.", (-1.571, 1.571), is_dynamic=True
    )
    ground_error: float = parameter(
        0.003,
        "The standard deviation, in radians, of the ground's slope as the camera sees it. Raising it widens the "
        "covariance along the ray, and shortens the reach of the ground plane.",
        (0, 0.5),
        is_dynamic=True,
    )
    scan: ScanSettings = field(default_factory=ScanSettings)


@dataclass(frozen=True)
class DepthSettings(CameraSettings):
    """The depth camera, and how its images are used."""

    max_age: float = parameter(
        0.3, "Seconds for which a depth image is used. Raising it suits a slower depth camera.", (0, 5), is_dynamic=True
    )
    error: float = parameter(
        0.01,
        "The standard deviation of depth, as a fraction of it. Raising it widens the covariance along the ray.",
        (0, 1),
        is_dynamic=True,
    )


@dataclass(frozen=True)
class FilterSettings:
    """The Kalman filter on each target's position and velocity."""

    agility: float = parameter(
        0.5,
        "Metres per second by which a target's velocity typically changes in a second. Raising it follows turns "
        "sooner, and makes the velocity noisier.",
        (0.001, 100),
        is_dynamic=True,
    )
    box_error: float = parameter(
        0.0,
        "The standard deviation of a box's centre and size, as a fraction of its size. 0 is the tracker's own, "
        "measured on real video. Raising it widens the covariance.",
        (0, 0.5),
        is_dynamic=True,
    )
    max_tf_delay: float = parameter(
        0.5,
        "Seconds by which TF may trail the images. Raising it predicts the 3D state through longer gaps.",
        (0, 5),
        is_dynamic=True,
    )


class LocalizationSettings(Protocol):
    """The part of the settings tree that `TargetLocalizer` reads."""

    @property
    def reference_camera(self) -> Camera: ...
    @property
    def tracker(self) -> str: ...
    @property
    def fixed_frame(self) -> str: ...
    @property
    def range(self) -> RangeSettings: ...
    @property
    def depth(self) -> DepthSettings: ...
    @property
    def filter(self) -> FilterSettings: ...
