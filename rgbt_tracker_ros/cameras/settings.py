"""The parameters of pairing, registration and camera models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from ..core.errors import InputError
from ..core.frame import Camera, Homography
from ..core.geometry import Box
from ..core.observation import MAX_IMAGE_AGE
from ..core.parameters import parameter


@dataclass(frozen=True)
class PairingSettings:
    """The `pairing.*` parameters."""

    thermal_offset: float = parameter(
        0.0, "Seconds added to every thermal stamp, to put it on the RGB camera's clock.", (-4e9, 4e9), is_dynamic=True
    )
    max_wait: float = parameter(
        0.1,
        "Seconds for which an image may wait for the other camera's matching image. Raising it gives better pairs "
        "over a slow link, and adds latency when an image is missing.",
        (0, 2),
        is_dynamic=True,
    )
    max_age: float = parameter(
        MAX_IMAGE_AGE,
        "Seconds by which the stamps of fused images may differ. Raising it keeps a slower camera in use between "
        "its frames.",
        (0, MAX_IMAGE_AGE),
        is_dynamic=True,
    )
    max_skew: float = parameter(
        0.3,
        "Seconds by which the stamps of images that arrive together may differ before fusion stops. "
        "Raising it keeps a camera in use whose stamps are right but whose link is slow.",
        (0.01, 5),
        is_dynamic=True,
    )
    history: float = parameter(
        1.2,
        "Seconds of images kept for start boxes that arrive late. Raising it accepts older boxes, and costs memory.",
        (0, 60),
        is_dynamic=True,
    )


@dataclass(frozen=True)
class RegistrationSettings:
    """The `registration.*` parameters."""

    file: str = parameter(
        "",
        "A file from `rgbt-tracker register`, or a Kalibr camera chain. It overrides CameraInfo and TF.",
        is_dynamic=True,
    )
    homography: tuple[float, ...] = parameter(
        (), "From thermal to RGB pixels, row by row. It overrides CameraInfo and TF.", length=9, is_dynamic=True
    )
    distance: float = parameter(
        10.0,
        "Metres at which calibrated cameras are aligned. Raising it suits farther targets.",
        (0.1, 1e6),
        is_dynamic=True,
    )
    kalibr_rgb: str = parameter(
        "", "The chain's RGB camera, such as cam0, if rostopic does not show it.", is_dynamic=True
    )
    kalibr_thermal: str = parameter("", "The chain's thermal camera, if rostopic does not show it.", is_dynamic=True)

    def __post_init__(self) -> None:
        if self.file and self.homography:
            raise InputError("set registration.file or registration.homography, not both")
        if self.homography:
            Homography([self.homography[:3], self.homography[3:6], self.homography[6:]])


@dataclass(frozen=True)
class CameraSettings:
    """The parameters that every camera has, the depth camera included."""

    field_of_view: float = parameter(
        0.0,
        "Horizontal, in radians, for a camera with no calibrated CameraInfo. 0 is unknown, and gives no bearing.",
        (0, 3.1),
        is_dynamic=True,
    )
    frame_id: str = parameter(
        "", "The camera's optical frame, which overrides the one in its messages.", is_dynamic=True
    )
    rectified: str = parameter(
        "auto",
        "Whether the images are rectified, so that CameraInfo's P applies and its distortion does not. auto says yes "
        "if the last part of the topic's name has a word that starts with rect.",
        choices=("auto", "yes", "no"),
        is_dynamic=True,
    )
    stamps: str = parameter(
        "auto",
        "When an image was captured: at its header stamp, or on arrival. auto uses the header, and corrects stamps "
        "that are 0.12 to 1.3 s early, as usb_cam's are, once image motion confirms that.",
        choices=("auto", "header", "arrival"),
        is_dynamic=True,
    )


@dataclass(frozen=True)
class TrackedCameraSettings(CameraSettings):
    """The `rgb.*` and `thermal.*` parameters."""

    ignore: tuple[float, ...] = parameter(
        (),
        "Rectangles in this camera's pixels, as [x, y, width, height, ...], in which acquire.mode, detections and "
        "clicks find no target. Use them for overlaid text and for the robot's own parts.",
        is_dynamic=True,
    )

    def __post_init__(self) -> None:
        if len(self.ignore) % 4 or min((*self.ignore[2::4], *self.ignore[3::4]), default=1) <= 0:
            raise InputError(
                "rgb.ignore and thermal.ignore need x, y and a positive width and height for each rectangle, "
                f"not {list(self.ignore)}"
            )

    @property
    def ignored_boxes(self) -> list[Box]:
        """`ignore`, as boxes."""
        return [Box(*self.ignore[index : index + 4]) for index in range(0, len(self.ignore), 4)]


class SourceSettings(Protocol):
    """The part of the parameter tree that `cameras/` reads."""

    @property
    def reference_camera(self) -> Camera: ...
    @property
    def fixed_frame(self) -> str: ...
    @property
    def sync(self) -> str: ...
    @property
    def sync_slop(self) -> float: ...
    @property
    def pairing(self) -> PairingSettings: ...
    @property
    def registration(self) -> RegistrationSettings: ...
    @property
    def rgb(self) -> CameraSettings: ...
    @property
    def thermal(self) -> CameraSettings: ...
