"""The outputs of `Pipeline`."""

from __future__ import annotations

from dataclasses import dataclass

from ..cameras.calibration.camera_model import CameraModel
from ..cameras.image import ImagePair, Size
from ..cameras.receiver import CameraHealth
from ..core.estimate import Estimate
from ..core.frame import Camera, Frame
from ..localization.bearing import Bearing
from ..localization.state import State3D


@dataclass(frozen=True)
class TargetState:
    """One target in one result: in the image, as a bearing, and in 3D."""

    id: int
    estimate: Estimate
    last_seen_ns: int
    """On the clock of `Result.stamp_ns`."""
    primary: bool
    bearing: Bearing | None
    """Of the box's centre, in the reference camera's optical frame. None without intrinsics."""
    state_3d: State3D | None = None
    """Position and velocity in 3D. None without a range."""


@dataclass(frozen=True, eq=False)
class Result:
    """The targets at one moment."""

    stamp_ns: int
    """Of the newest image. While both cameras are silent, the last stamp plus the time since."""
    frame_id: str
    """The reference camera's. If it is empty, nothing may be put on TF."""
    frame: Frame
    """The trackers' input. Its images are `Pixels`: `image[:, :]` decodes one whole."""
    camera_model: CameraModel | None
    """The reference camera's, for images of `size`."""
    targets: tuple[TargetState, ...]
    pair: ImagePair
    """The images as they came, including one that could not be fused. It is empty while both cameras are silent."""
    size: Size | None
    """Of the image in which the boxes lie. None until the reference camera has sent one."""
    restarted: bool = False
    """Time went back before this frame, as when a bag loops, and all earlier targets are gone."""


@dataclass(frozen=True)
class Health:
    """The pipeline's metrics, for `/diagnostics`."""

    cameras: dict[Camera, CameraHealth]
    stamp_offset: float
    """Seconds by which thermal stamps lead the RGB stamps that arrive with them, after `thermal_offset`; or NaN."""
    registration: str
    """Where the mapping between the cameras comes from, in words."""
    processed: int
    dropped: int
    """Frames skipped because a newer one was ready."""
    queue_delay: float
    """Seconds from the arrival of the last frame to the start of its processing, or NaN."""
