"""Images as drivers publish them, written from the formats' definitions and not with the decoder's tables."""

import struct
from functools import partial
from itertools import groupby

import cv2
import numpy as np

from rgbt_tracker_ros.cameras.image import CompressedPayload, RawPayload

PLAIN = ["rgb8", "bgr8", "rgba8", "bgra8", "rgb16", "bgr16", "rgba16", "bgra16", "8UC3", "8UC4"]
YUV = ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21"]
BAYER = [f"bayer_{mosaic}{bits}" for mosaic in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)]
COLOUR = PLAIN + YUV + BAYER


def create_raw(encoding, array, padding=0, big_endian=False):
    rows = np.ascontiguousarray(array, array.dtype.newbyteorder(">" if big_endian else "<"))
    rows = np.pad(rows.reshape(len(array), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=0xAB)
    height = len(array) * 2 // 3 if encoding.startswith("nv") else len(array)
    return RawPayload(encoding, array.shape[1], height, rows.shape[1], rows.tobytes(), big_endian)


def encode_bgr(encoding, bgr, **layout):
    return create_raw(encoding, _arrange_channels(encoding, bgr), **layout)


def _arrange_channels(encoding, bgr):
    if encoding in YUV:
        return _encode_yuv(encoding, bgr)
    planes = dict(zip("bgr", np.moveaxis(bgr, 2, 0), strict=True), a=np.full(bgr.shape[:2], 255, np.uint8))
    if encoding in BAYER:
        array = np.empty(bgr.shape[:2], np.uint8)
        for index, colour in enumerate(encoding[6:10]):
            array[index // 2 :: 2, index % 2 :: 2] = planes[colour][index // 2 :: 2, index % 2 :: 2]
    else:
        order = {"8UC3": "bgr", "8UC4": "bgra"}.get(encoding, encoding.rstrip("168"))
        array = np.dstack([planes[colour] for colour in order])
    return array.astype(np.uint16) * 257 if encoding.endswith("16") else array


def _encode_yuv(encoding, bgr):
    """ITU-R BT.601, in the limited range."""
    weights = np.array([[24.966, 128.553, 65.481], [112, -74.203, -37.797], [-18.214, -93.786, 112]]) / 255
    y, u, v = np.moveaxis((bgr @ weights.T + [16.5, 128.5, 128.5]).astype(np.uint8), 2, 0)
    chroma = np.dstack([v[:, ::2], u[:, ::2]] if encoding == "nv21" else [u[:, ::2], v[:, ::2]]).reshape(y.shape)
    if encoding.startswith("nv"):
        return np.vstack([y, chroma[::2]])
    return np.dstack([chroma, y] if encoding in ("yuv422", "uyvy") else [y, chroma])


def convert_to_millimeters(depths):
    return np.where(np.isfinite(depths), depths * 1000 + 0.5, 0).astype(np.uint16)


def encode_rvl(values):
    numbers, previous, flat = [], 0, values.ravel().tolist()
    runs = [list(run) for _, run in groupby(flat, bool)]
    runs = [[]] * bool(flat[0]) + runs + [[]] * (not flat[-1])
    for zeros, nonzeros in zip(runs[::2], runs[1::2], strict=True):
        numbers += [len(zeros), len(nonzeros)]
        for value in nonzeros:
            numbers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    digits = [f"{number:o}"[::-1] for number in numbers]
    nibbles = "".join(
        "".join(f"{int(digit) + 8:x}" for digit in number_digits[:-1]) + number_digits[-1] for number_digits in digits
    )
    words = np.frombuffer(bytes.fromhex(nibbles + "0" * (-len(nibbles) % 8)), ">u4")
    return struct.pack("<II", *values.shape[::-1]) + words.astype("<u4").tobytes()


def encode_compressed_depth(depths, encoding, codec):
    """With image_transport's default quantisation. For 16-bit depth, its header is uninitialised."""
    a, b, values = np.nan, 1e30, convert_to_millimeters(depths)
    if encoding == "32FC1":
        a, b = 100 * 101, 1 - 100 * 101 / 10
        with np.errstate(all="ignore"):
            values = np.where((depths > 0) & (depths < 10), a / depths + b, 0).astype(np.uint16)
    body = encode_rvl(values) if codec == "rvl" else cv2.imencode(".png", values)[1].tobytes()
    return CompressedPayload(f"{encoding}; compressedDepth {codec}".strip(), struct.pack("<iff", 0, a, b) + body)


def create_raw_depth(values, encoding):
    return RawPayload(encoding, *values.shape[::-1], values.strides[0], values.tobytes(), values.dtype.byteorder == ">")


DEPTH_ENCODERS = {
    "16UC1": lambda depths: create_raw_depth(convert_to_millimeters(depths), "16UC1"),
    "big-endian mono16": lambda depths: create_raw_depth(convert_to_millimeters(depths).astype(">u2"), "mono16"),
    "32FC1": lambda depths: create_raw_depth(depths, "32FC1"),
    "png": lambda depths: CompressedPayload(
        "16UC1; png compressed ", cv2.imencode(".png", convert_to_millimeters(depths))[1]
    ),
    **{
        f"{encoding}; compressedDepth {codec}": partial(encode_compressed_depth, encoding=encoding, codec=codec)
        for encoding in ("16UC1", "32FC1")
        for codec in ("png", "rvl", "")
    },
}
