"""Input messages for the node, built as a driver would, without this package's code."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import Any

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from numpy.typing import NDArray
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import BoundingBox2D, Detection2D, Point2D, Pose2D

SECOND_NS = 10**9
OPTICAL_ROTATION = (-0.5, 0.5, -0.5, 0.5)
"""The quaternion of an optical frame that looks along its parent's x axis."""
_DEFAULT_ENCODINGS = {"uint8": "mono8", "uint16": "mono16", "float32": "32FC1"}


def create_header(stamp_ns: int, frame_id: str = "") -> Header:
    """Return a header with `stamp_ns` and `frame_id`."""
    sec, nanosec = divmod(stamp_ns, SECOND_NS)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame_id)


def get_stamp_ns(message: Any) -> int:
    """Return the stamp of the header of `message`."""
    return message.header.stamp.sec * SECOND_NS + message.header.stamp.nanosec


def create_image(pixels: NDArray[Any], encoding: str | None = None) -> Image:
    """Return `pixels` with an empty header. By default, `encoding` is `bgr8` or follows from the dtype."""
    height, width = pixels.shape[:2]
    encoding = encoding or ("bgr8" if pixels.ndim == 3 else _DEFAULT_ENCODINGS[pixels.dtype.name])
    data = array("B", pixels.tobytes())
    return Image(height=height, width=width, encoding=encoding, step=len(data) // height, data=data)


def create_detection(box: Iterable[float], header: Header) -> Detection2D:
    """Return a detection of `box` (x, y, width, height) with `header`."""
    x, y, width, height = map(float, box)
    center = Pose2D(position=Point2D(x=x + width / 2, y=y + height / 2))
    return Detection2D(header=header, bbox=BoundingBox2D(center=center, size_x=width, size_y=height))


def create_transform(
    header: Header,
    child_frame_id: str,
    translation: Iterable[float] = (0, 0, 0),
    rotation: Iterable[float] = (0, 0, 0, 1),
) -> TransformStamped:
    """Return the `translation` and the quaternion `rotation` of `child_frame_id` in the frame of `header`."""
    transform = Transform(
        translation=Vector3(**dict(zip("xyz", map(float, translation), strict=True))),
        rotation=Quaternion(**dict(zip("xyzw", map(float, rotation), strict=True))),
    )
    return TransformStamped(header=header, child_frame_id=child_frame_id, transform=transform)
