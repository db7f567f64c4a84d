"""Images as cameras send them, before decoding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..core.clock import stamp_to_nanoseconds
from ..core.frame import Camera, Pixels

Sensor = Camera | Literal["depth"]

Size = tuple[int, int]
"""Width and height in pixels."""


@dataclass(frozen=True, eq=False)
class RawPayload:
    """The fields of a `sensor_msgs/Image`. `data` is any contiguous buffer of bytes."""

    encoding: str
    width: int
    height: int
    step: int
    data: Any
    is_bigendian: bool = False


@dataclass(frozen=True, eq=False)
class CompressedPayload:
    """The fields of a `sensor_msgs/CompressedImage`, or the bytes of an image file."""

    format: str
    data: Any


@dataclass(frozen=True, eq=False)
class CameraImage:
    """One image of one camera. An array is grey, or in OpenCV's channel order. The payload is never copied."""

    camera: Camera
    stamp_ns: int
    payload: RawPayload | CompressedPayload | NDArray[Any]
    frame_id: str = ""
    topic: str = ""
    """The name of the image's source in the log."""

    @classmethod
    def from_message(cls, camera: Camera, message: Any, topic: str = "") -> CameraImage:
        """Wrap `message`, an rclpy or rosbags `Image` or `CompressedImage` of `camera` on `topic`, unvalidated."""
        return cls(
            camera, stamp_to_nanoseconds(message.header.stamp), get_payload(message), message.header.frame_id, topic
        )

    @property
    def source(self) -> str:
        """The camera's name in the log."""
        return self.topic or f"the {self.camera} camera"

    @property
    def nbytes(self) -> int:
        """The payload's size in bytes."""
        return get_payload_values(self.payload).nbytes


@dataclass(frozen=True, eq=False)
class ImagePair:
    """Images that belong together, whatever their stamps. One may be missing."""

    rgb: CameraImage | None = None
    thermal: CameraImage | None = None

    @property
    def images(self) -> list[CameraImage]:
        """The images that are present, RGB first."""
        return [image for image in (self.rgb, self.thermal) if image is not None]


@dataclass(eq=False)
class ReceivedImage:
    """The queue entry of a `CameraImage` with a valid format. The timeline fills in its times."""

    original: CameraImage
    pixels: Pixels
    arrival_ns: int
    """On the monotonic clock."""
    camera_stamp_ns: int
    """The header stamp, or the caller's clock if `is_stamped_on_arrival`."""
    is_stamped_on_arrival: bool = False
    is_prepaired: bool = False
    """Whether it was pushed in a `ImagePair`, whose other image, if any, is `partner`."""
    partner: ReceivedImage | None = None
    stamp_ns: int = 0
    """The corrected stamp, on the clock of TF. It is set when the image leaves the synchronizer's queue."""
    time_ns: int | None = None
    """The time on the timeline. It is None until the image is used in a frame."""

    def __post_init__(self) -> None:
        shape = self.pixels.shape
        self.camera = self.original.camera
        self.size: Size = shape[1], shape[0]
        self.byte_count: int = max(self.original.nbytes, math.prod(shape) * self.pixels.dtype.itemsize)
        """Its memory, counting a compressed image at its decoded size."""


def get_payload(message: Any) -> RawPayload | CompressedPayload:
    """Return the pixel fields of `message`, an `Image` or a `CompressedImage`."""
    if hasattr(message, "format"):
        return CompressedPayload(message.format, message.data)
    return RawPayload(
        message.encoding, message.width, message.height, message.step, message.data, bool(message.is_bigendian)
    )


def get_payload_values(payload: RawPayload | CompressedPayload | NDArray[Any]) -> NDArray[Any]:
    """Return `payload` as an array of its pixels, or else of its bytes, without copying it."""
    return payload if isinstance(payload, np.ndarray) else np.frombuffer(payload.data, np.uint8)


def get_other_camera(camera: Camera) -> Camera:
    """Return the camera that is not `camera`."""
    return "thermal" if camera == "rgb" else "rgb"
