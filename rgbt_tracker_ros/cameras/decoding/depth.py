"""Depth images as drivers and image_transport publish them, and their decoding to metres."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from ...core.clock import stamp_to_nanoseconds
from ...core.compiled import compiled
from ...core.errors import InputError
from ...core.frame import Pixels
from ..image import CameraImage, CompressedPayload, RawPayload, get_payload
from .encodings import ENCODINGS, LazyCompressedImage, decode_image, validate_image_size
from .pixels import LazyMappedImage, PixelFunction

COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")
"""The header of compressedDepth: a format, then A and B of depth = A / (value − B)."""
_RVL_HEADER = struct.Struct("<II")
_MIN_DEPTH_METERS = 0.01
_MAX_DEPTH_METERS = 1e4
_SATURATED_VALUE = 65535
"""Several drivers report an out-of-range pixel with this value."""

_convert_millimeters = partial(np.multiply, 0.001)


@dataclass(frozen=True, eq=False)
class DepthImage:
    """Distances along the optical axis: integers are millimetres and floats are metres, as in REP 118."""

    stamp_ns: int
    payload: RawPayload | CompressedPayload | NDArray[Any]
    frame_id: str = ""
    topic: str = ""
    camera: ClassVar[Literal["depth"]] = "depth"

    @classmethod
    def from_message(cls, message: Any, topic: str = "") -> DepthImage:
        """Wrap `message` from `topic` without validating it: an `Image` or `CompressedImage` of rclpy or rosbags."""
        return cls(stamp_to_nanoseconds(message.header.stamp), get_payload(message), message.header.frame_id, topic)

    @property
    def source(self) -> str:
        """The camera's name in log messages."""
        return self.topic or "the depth camera"


def decode_depth_meters(image: DepthImage) -> Pixels:
    """Return `image` as float32 metres, with NaN where nothing was measured. Raises `InputError` with the cause."""
    payload = image.payload
    if isinstance(payload, CompressedPayload) and _is_compressed_depth(payload):
        values, convert_to_meters = _decode_compressed_depth(payload)
    else:
        values = _decode_values(payload)
        is_integer = values.dtype.kind != "f" or (isinstance(payload, RawPayload) and "F" not in payload.encoding)
        convert_to_meters = _convert_millimeters if is_integer else np.asarray

    def convert_region(region: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            depths = convert_to_meters(region.astype(np.float32))
            is_measured = (region > 0) & (region != _SATURATED_VALUE)
            is_plausible = (depths > _MIN_DEPTH_METERS) & (depths < _MAX_DEPTH_METERS)
            return np.where(is_measured & is_plausible, depths, np.float32(np.nan))

    return LazyMappedImage(values, convert_region, np.float32)


def _is_compressed_depth(payload: CompressedPayload) -> bool:
    """Old releases give only the encoding as `format`, but the header's leading zero byte starts no image file."""
    return "compressedDepth" in payload.format or bytes(payload.data[:1]) == b"\0"


def _decode_values(payload: RawPayload | CompressedPayload | NDArray[Any]) -> Pixels:
    if (
        isinstance(payload, RawPayload)
        and payload.encoding in ENCODINGS
        and ENCODINGS[payload.encoding].to_bgr is not None
    ):
        raise InputError(f"{payload.encoding} is colour, not depth; publish 16UC1 millimetres or 32FC1 metres")
    # Like depth, a thermal image is one channel whose values must not change.
    pixels = decode_image(CameraImage("thermal", 0, payload))
    if pixels.dtype == np.uint8:
        raise InputError("8-bit or colour pixels are not depth; publish 16UC1 millimetres or 32FC1 metres")
    return pixels.decompress_pixels() if isinstance(pixels, LazyCompressedImage) else pixels


def _decode_compressed_depth(payload: CompressedPayload) -> tuple[Pixels, PixelFunction]:
    """Return the quantized values of `payload`, and the function that converts them to metres."""
    data = bytes(payload.data)
    if len(data) <= COMPRESSED_DEPTH_HEADER.size + _RVL_HEADER.size:
        raise InputError(f"its {len(data)} bytes are too few for compressedDepth")
    _, a, b = COMPRESSED_DEPTH_HEADER.unpack_from(data)
    body = data[COMPRESSED_DEPTH_HEADER.size :]
    values = (
        _decode_rvl(body) if payload.format.endswith("rvl") else _decode_values(CompressedPayload(payload.format, body))
    )
    # For 16-bit depth, A and B are uninitialised.
    return values, (lambda region: a / (region - b)) if payload.format.startswith("32F") else _convert_millimeters


def _decode_rvl(body: bytes) -> NDArray[np.uint16]:
    width, height = _RVL_HEADER.unpack_from(body)
    validate_image_size(width, height)
    words = np.frombuffer(body, "<u4", (len(body) - _RVL_HEADER.size) // 4, _RVL_HEADER.size).astype(np.int64)
    values = np.zeros(width * height, np.uint16)
    if not _decode_rvl_words(words, values):
        raise InputError("the RVL data is corrupt")
    return values.reshape(height, width)


def compile_rvl_decoder() -> None:
    """Compile the RVL decoder, or load it from the cache."""
    _decode_rvl_words(np.zeros(0, np.int64), np.zeros(0, np.uint16))


@compiled
def _decode_rvl_words(words: NDArray[np.int64], values: NDArray[np.uint16]) -> bool:
    """Decode `words` into the zeroed `values`, and return whether the data was valid.

    Wilson's RVL repeats a count of zeros, a count of non-zero pixels, and that many zigzag-coded differences.
    A number is groups of three bits, the lowest first, each in a nibble whose top bit marks a continuation.
    """
    pixel_index = previous_value = number = shift = remaining_count = 0
    expects_zero_count = True
    for nibble_index in range(8 * len(words)):
        nibble = (words[nibble_index >> 3] >> (28 - 4 * (nibble_index & 7))) & 15
        number |= (nibble & 7) << shift
        shift += 3
        if shift > 33:
            return False
        if nibble & 8:
            continue
        if remaining_count:
            previous_value += (number >> 1) ^ -(number & 1)
            values[pixel_index] = previous_value & 0xFFFF
            pixel_index += 1
            remaining_count -= 1
        elif number > len(values) - pixel_index:
            return False
        elif expects_zero_count:
            pixel_index += number
            expects_zero_count = False
        else:
            remaining_count = number
            expects_zero_count = True
        if pixel_index == len(values):
            return True
        number = shift = 0
    return False
