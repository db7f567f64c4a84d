"""Faults of cameras, robots and users, for the soak test. Each one modifies the messages of one frame."""

from __future__ import annotations

import math
import struct
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import cv2
import numpy as np
from benchmark_sequence import CAMERAS, FRAME_RATE, BenchmarkSequence
from geometry_msgs.msg import TransformStamped
from ros_messages import SECOND_NS, create_image
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

TARGET_DEPTH = 5.0  # m along the optical axis
_DEPTH_SHAPE = (128, 160)
_BAYER_PATTERNS = ("rggb", "bggr", "gbrg", "grbg")
_ENCODINGS_BY_PIXEL_SIZE = {
    1: ["mono8", "8UC1", "8SC1", "nv12", "nv21", *(f"bayer_{pattern}8" for pattern in _BAYER_PATTERNS)],
    2: [
        "mono16",
        "16UC1",
        "16SC1",
        "yuv422",
        "uyvy",
        "yuv422_yuy2",
        "yuyv",
        *(f"bayer_{pattern}16" for pattern in _BAYER_PATTERNS),
    ],
    3: ["bgr8", "rgb8", "8UC3"],
    4: ["bgra8", "rgba8", "8UC4", "32SC1", "32FC1"],
    6: ["bgr16", "rgb16", "16UC3"],
    8: ["bgra16", "rgba16", "16UC4", "64FC1"],
}
_PIXEL_SIZES = {encoding: size for size, encodings in _ENCODINGS_BY_PIXEL_SIZE.items() for encoding in encodings}


@dataclass
class FrameMessages:
    """Everything that is sent for one frame. The dictionaries are keyed by sensor."""

    sequence: BenchmarkSequence
    index: int
    fault_age: int  # frames since the fault began
    rng: Random  # has the same seed on every frame of an episode, so a fault's choices are constant
    images: dict[str, Any]  # arrays or messages
    stamps_ns: dict[str, int]
    camera_infos: dict[str, CameraInfo]
    transform: TransformStamped
    start_boxes: list[tuple[Iterable[float], int]] = field(default_factory=list)  # each with its stamp
    box_frame_id: str = ""
    has_frame_ids: bool = True
    is_reliable: bool = True
    is_rate_limited: bool = True
    is_active: bool = True
    has_viewer: bool = False
    stops_other_targets: bool = False
    is_undetectable: bool = False  # the node cannot always detect this false input, so poses are not checked


Fault = Callable[[FrameMessages], None]
FAULTS: dict[str, Fault] = {}


def register_fault(fault: Fault) -> Fault:
    """Add `fault` to `FAULTS`."""
    FAULTS[fault.__name__] = fault
    return fault


@register_fault
def reduce_thermal_rate(frame: FrameMessages) -> None:
    if frame.fault_age % frame.rng.randint(3, 7):
        del frame.images["thermal"]


@register_fault
def stop_cameras(frame: FrameMessages) -> None:
    for camera in frame.rng.sample(CAMERAS, frame.rng.randint(1, 2)):
        del frame.images[camera]


@register_fault
def freeze_thermal(frame: FrameMessages) -> None:
    """As during a flat-field correction, which also shifts the level."""
    _, thermal = frame.sequence.render_images(frame.index - frame.fault_age)
    frame.images["thermal"] = thermal + 300 * (frame.fault_age > 60)


@register_fault
def use_wrong_clock(frame: FrameMessages) -> None:
    frame.is_undetectable = True
    now_ns = frame.stamps_ns["rgb"]
    stamps_ns = [0, now_ns - SECOND_NS // 2, now_ns + SECOND_NS // 2, now_ns % (1000 * SECOND_NS)]
    frame.stamps_ns[frame.rng.choice(CAMERAS)] = frame.rng.choice(stamps_ns)


@register_fault
def loop_stamps(frame: FrameMessages) -> None:
    frame.is_undetectable = True  # TF does not loop with the images.
    for sensor in frame.stamps_ns:
        frame.stamps_ns[sensor] -= frame.fault_age // 45 * 45 * SECOND_NS // FRAME_RATE


@register_fault
def set_clock_back(frame: FrameMessages) -> None:
    """The end of the episode sets the clock forward again."""
    frame.transform.header.stamp.sec -= 3
    for sensor in frame.stamps_ns:
        frame.stamps_ns[sensor] -= 3 * SECOND_NS


@register_fault
def stamp_camera_early(frame: FrameMessages) -> None:
    frame.stamps_ns[frame.rng.choice(CAMERAS)] -= round(frame.rng.uniform(0.4, 1) * SECOND_NS)


@register_fault
def reorder_frames(frame: FrameMessages) -> None:
    if frame.fault_age % 10 == 9:
        frame.stamps_ns[frame.rng.choice(CAMERAS)] -= SECOND_NS // 5


@register_fault
def flood_frames(frame: FrameMessages) -> None:
    frame.is_rate_limited = frame.fault_age >= 60


@register_fault
def deactivate_node(frame: FrameMessages) -> None:
    frame.is_active = False


@register_fault
def publish_best_effort(frame: FrameMessages) -> None:
    frame.is_reliable = False


@register_fault
def omit_frame_ids(frame: FrameMessages) -> None:
    frame.has_frame_ids = False


@register_fault
def subscribe_viewer(frame: FrameMessages) -> None:
    """The visualization topics get subscribers during another fault."""
    frame.has_viewer = True
    frame.rng.choice([fault for fault in FAULTS.values() if fault is not subscribe_viewer])(frame)


@register_fault
def send_thermal_boxes(frame: FrameMessages) -> None:
    frame.box_frame_id = "thermal_frame"
    if frame.fault_age % 15 == 0:
        frame.start_boxes.append((frame.sequence.get_box(frame.index), frame.stamps_ns["thermal"]))


@register_fault
def start_and_stop_targets(frame: FrameMessages) -> None:
    frame.stops_other_targets = True
    if frame.fault_age % 3 == 0:
        frame.start_boxes.append(((20 + frame.fault_age * 20 % 540, 30, 40, 40), frame.stamps_ns["rgb"]))


@register_fault
def delay_detections(frame: FrameMessages) -> None:
    stamp_ns = frame.stamps_ns["rgb"] - 12 * SECOND_NS // FRAME_RATE
    frame.start_boxes.append((frame.sequence.get_box(frame.index - 12), stamp_ns))


@register_fault
def send_degenerate_boxes(frame: FrameMessages) -> None:
    frame.is_undetectable = True
    invalid = [(5, 5, 0, 9), (5, 5, -9, 9), (math.nan, 5, 9, 9), (9000, 5, 9, 9), (0, 0, 1e300, math.inf)]
    extreme = [(-20, -20, 40, 40), (50, 90, 500, 10), (30, 30, 4, 4), (0, 0, *frame.sequence.size), (9, 9, 1e-9, 1e-9)]
    if frame.fault_age in (0, 15):
        box = frame.rng.sample(invalid + extreme, 2)[frame.fault_age > 0]
        frame.start_boxes.append((box, frame.rng.choice([0, 0, 1])))


@register_fault
def truncate_thermal_to_8_bits(frame: FrameMessages) -> None:
    """As image_transport's JPEG does."""
    data = array("B", _encode_jpeg((frame.images["thermal"] >> 8).astype(np.uint8)))
    frame.images["thermal"] = CompressedImage(format="mono16; jpeg compressed mono8", data=data)


@register_fault
def change_rgb_encoding(frame: FrameMessages) -> None:
    bgr = frame.images["rgb"]
    yuv = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV)
    yuv[:, 1::2, 1] = yuv[:, ::2, 2]
    encoding, pixels = frame.rng.choice([("rgb8", bgr[..., ::-1]), ("yuyv", yuv[..., :2]), ("mono8", yuv[..., 0])])
    frame.images["rgb"] = create_image(pixels, encoding)


@register_fault
def reinterpret_encoding(frame: FrameMessages) -> None:
    """The image's bytes are sent in padded rows, under a random encoding and byte order."""
    encoding = frame.rng.choice(sorted(_PIXEL_SIZES))
    width, height = frame.sequence.size
    step = width * _PIXEL_SIZES[encoding] + frame.rng.choice([0, 3, 64])
    data = np.resize(frame.images["rgb"], step * (height * 3 // 2 if encoding.startswith("nv") else height))
    frame.images[frame.rng.choice(CAMERAS)] = Image(
        encoding=encoding,
        width=width,
        height=height,
        step=step,
        is_bigendian=frame.rng.randrange(2),
        data=array("B", data.tobytes()),
    )


@register_fault
def corrupt_compressed_images(frame: FrameMessages) -> None:
    camera = frame.rng.choice(CAMERAS)
    valid = _encode_jpeg(frame.images["rgb"] if camera == "rgb" else _apply_gain_control(frame.images["thermal"]))
    size_offset = valid.index(b"\xff\xc0") + 5
    oversized = valid[:size_offset] + struct.pack(">HH", 60000, 60000) + valid[size_offset + 4 :]
    overwritten = valid[:700] + bytes(2000) + valid[2700:]
    variants = [valid, valid, valid[: len(valid) // 2], overwritten, oversized, b"\0\0\0\1h264"]
    data = array("B", variants[frame.fault_age % len(variants)])
    frame.images[camera] = CompressedImage(format=frame.rng.choice(["jpeg", "h264", "png"]), data=data)


@register_fault
def corrupt_raw_images(frame: FrameMessages) -> None:
    camera = frame.rng.choice(CAMERAS)
    fields = [("data", bytes(100)), ("step", 7), ("width", 0), ("encoding", "h264"), ("height", 2**32 - 1)]
    if frame.fault_age % frame.rng.randint(1, 3) == 0:
        frame.images[camera] = create_image(frame.images[camera])
        setattr(frame.images[camera], *frame.rng.choice(fields))


@register_fault
def insert_extreme_thermal_values(frame: FrameMessages) -> None:
    thermal = frame.images["thermal"] = frame.images["thermal"].astype(np.float32)
    thermal[::37, ::41] = frame.rng.choice([math.nan, math.inf, 0])
    thermal[: frame.fault_age * 4, :300] = frame.rng.choice([math.nan, 65535, 3e38])


@register_fault
def apply_thermal_palette(frame: FrameMessages) -> None:
    gray = cv2.cvtColor(_apply_gain_control(frame.images["thermal"]), cv2.COLOR_GRAY2BGR)
    gray = ~gray if frame.fault_age > 30 else gray
    frame.images["thermal"] = frame.rng.choice([gray, cv2.applyColorMap(gray, cv2.COLORMAP_INFERNO)])


@register_fault
def change_resolution(frame: FrameMessages) -> None:
    frame.is_undetectable = True
    camera = frame.rng.choice(CAMERAS)
    size = frame.rng.choice([(160, 120), (384, 288), (320, 256), (800, 600)])
    frame.images[camera] = cv2.resize(frame.images[camera], size)
    if frame.rng.random() < 0.5:
        frame.camera_infos[camera].binning_x = frame.camera_infos[camera].binning_y = 2


@register_fault
def blank_images(frame: FrameMessages) -> None:
    for camera in frame.rng.choice([["rgb"], CAMERAS]):
        frame.images[camera] = frame.images[camera] % frame.rng.choice([1, 4])


@register_fault
def hide_target(frame: FrameMessages) -> None:
    frame.images["rgb"], frame.images["thermal"] = frame.sequence.render_images(frame.index, hide_targets=True)


@register_fault
def misalign_cameras(frame: FrameMessages) -> None:
    frame.images["thermal"] = np.roll(frame.images["thermal"], 90, 1)


@register_fault
def interrupt_depth(frame: FrameMessages) -> None:
    if frame.fault_age < 15:
        frame.images["depth"] = np.full(_DEPTH_SHAPE, TARGET_DEPTH + frame.fault_age * 1e-4, np.float32)


@register_fault
def insert_invalid_depth(frame: FrameMessages) -> None:
    depth = frame.images["depth"] = np.full(_DEPTH_SHAPE, TARGET_DEPTH, np.float32)
    depth[:: frame.rng.randint(1, 3)] = frame.rng.choice([0, math.nan, math.inf, -math.inf, 3e38])


@register_fault
def corrupt_calibration(frame: FrameMessages) -> None:
    frame.is_undetectable = True
    info = frame.camera_infos[frame.rng.choice(CAMERAS)]
    info.k = info.k * frame.rng.choice([0, math.nan, 1, 1, 1e-300, 1e300])
    info.distortion_model = frame.rng.choice(["plumb_bob", "equidistant", "rational_polynomial", "unknown"])
    info.d = [frame.rng.choice([-0.3, 5.0, 1e30, math.nan]), 0.1, 0.0, 0.0]


@register_fault
def corrupt_transform(frame: FrameMessages) -> None:
    frame.is_undetectable = True
    message = frame.transform
    match frame.rng.randrange(5):
        case 0:
            message.header.stamp.sec -= 1
        case 1:
            message.header.frame_id = frame.rng.choice(["unconnected", "thermal_frame"])
        case 2:
            message.transform.translation.x = frame.rng.choice([math.nan, math.inf, 1e300])
        case 3:
            message.transform.rotation.w = frame.rng.choice([0.0, math.nan, 50.0])
        case _:
            message.child_frame_id = f"unused_{frame.index}"


def _apply_gain_control(thermal: Any) -> Any:
    return cv2.normalize(thermal, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def _encode_jpeg(pixels: Any) -> bytes:
    return cv2.imencode(".jpg", pixels)[1].tobytes()
