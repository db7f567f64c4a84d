"""Decoding of a camera's payload to `Pixels`, which convert only the region that is read.

An RGB image decodes to uint8, grey or BGR, whatever its bit depth. A thermal image decodes to one channel of uint8,
uint16 or float32, with its values unchanged.
"""

from __future__ import annotations

import io
import re
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...core.errors import InputError
from ...core.frame import Camera, Pixels
from ..image import CameraImage, CompressedPayload, RawPayload
from .palettes import DecoderState
from .pixels import LazyBayerImage, LazyImage, LazyMappedImage, LazyYuv420Image, LazyYuv422Image, get_stored_values
from .stacked import STACKED_SIZE, crop_to_preview, extract_mislabelled_counts, extract_raw_counts
from .telemetry import SIZES_WITHOUT_TELEMETRY, remove_telemetry

VIDEO_REMEDY = "use the camera's raw or JPEG topic, or decode it with a node such as image_transport's republish"
MAX_PIXELS = 40_000_000
MAX_SIDE = 16_384

_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_VIDEO_CODEC = re.compile(r"[hx]\.?26[456]|hevc|\b(avc|av1|vp[89]|theora)", re.IGNORECASE)


@dataclass(frozen=True)
class _Encoding:
    """The element type and channel count of a ROS encoding, and OpenCV's conversion from it."""

    dtype: str
    channels: int
    to_bgr: int | None = None
    cell_layout: type[LazyBayerImage | LazyYuv422Image | LazyYuv420Image] | None = None
    """The class that reads the encoding, if neighbouring pixels share their colour."""


_COLOUR_FORMATS: dict[str, tuple[Any, ...]] = {
    "mono": (1,),
    "bgr": (3,),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    # OpenCV names a mosaic by its second row, from the second column.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR, LazyBayerImage),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR, LazyBayerImage),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR, LazyBayerImage),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR, LazyBayerImage),
}
ENCODINGS = {
    **{f"{name}{bits}": _Encoding(f"uint{bits}", *row) for name, row in _COLOUR_FORMATS.items() for bits in (8, 16)},
    **{
        f"{bits}UC{channels}": _Encoding(f"uint{bits}", *_COLOUR_FORMATS[name])
        for channels, name in ((1, "mono"), (3, "bgr"), (4, "bgra"))
        for bits in (8, 16)
    },
    "8SC1": _Encoding("int8", 1),
    "16SC1": _Encoding("int16", 1),
    "32SC1": _Encoding("int32", 1),
    "32FC1": _Encoding("float32", 1),
    "64FC1": _Encoding("float64", 1),
    **dict.fromkeys(("yuv422", "uyvy"), _Encoding("uint8", 2, cv2.COLOR_YUV2BGR_UYVY, LazyYuv422Image)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _Encoding("uint8", 2, cv2.COLOR_YUV2BGR_YUY2, LazyYuv422Image)),
    "nv12": _Encoding("uint8", 1, cv2.COLOR_YUV2BGR_NV12, LazyYuv420Image),
    "nv21": _Encoding("uint8", 1, cv2.COLOR_YUV2BGR_NV21, LazyYuv420Image),
}


def decode_image(image: CameraImage, state: DecoderState | None = None) -> Pixels:
    """Validate `image` and return its lazily converted pixels. Raises `InputError` with the cause.

    Pass the same `state` for all images of a stream, so that they get the same palette and bit depth.
    """
    payload = image.payload
    state = state or DecoderState()
    if isinstance(payload, CompressedPayload):
        compressed = LazyCompressedImage(payload, image.camera, state)
        may_have_extra_rows = compressed.shape[::-1] in (STACKED_SIZE, *SIZES_WITHOUT_TELEMETRY)
        # Extra rows show only in the pixels, and they change the decoded size.
        if (
            image.camera != "thermal"
            or not may_have_extra_rows
            or (array := _decompress_bytes(compressed.stored)) is None
        ):
            return compressed
        payload = array
    pixels = _wrap_raw(payload) if isinstance(payload, RawPayload) else _wrap_array(payload)
    if image.camera == "thermal":
        pixels = _remove_extra_rows(pixels, payload)
    return _convert_for_camera(pixels, image.camera, state)


def is_truncated_to_8_bits(image: CameraImage, pixels: Pixels) -> bool:
    """Return whether `image` had 16 bits and its `pixels` have 8, as after image_transport's default JPEG."""
    payload = image.payload
    return (
        isinstance(payload, CompressedPayload)
        and payload.format.startswith(("mono16", "16UC1"))
        and pixels.dtype == np.uint8
    )


def validate_image_size(width: int, height: int) -> None:
    """Raise `InputError` if an image of `width` × `height` is empty, or exceeds `MAX_PIXELS` or `MAX_SIDE`."""
    if width <= 0 or height <= 0:
        raise InputError(f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(f"{width}x{height} exceeds the limit of {MAX_PIXELS} pixels, or of {MAX_SIDE} per side")


def _reject_video_codec(name: str) -> None:
    if _VIDEO_CODEC.search(name):
        raise InputError(f"it is marked {name!r}, which is a video stream and not an image; {VIDEO_REMEDY}")


def _wrap_raw(raw: RawPayload) -> Pixels:
    if (encoding := ENCODINGS.get(raw.encoding)) is None:
        _reject_video_codec(raw.encoding)
        raise InputError(f"the encoding {raw.encoding!r} is not supported; publish raw pixels, JPEG or PNG")
    width, height, step = int(raw.width), int(raw.height), int(raw.step)
    validate_image_size(width, height)
    data = np.frombuffer(raw.data, np.uint8)
    dtype = np.dtype(encoding.dtype).newbyteorder(">" if raw.is_bigendian else "<")
    pixel_bytes = dtype.itemsize * encoding.channels
    row_bytes = width * pixel_bytes
    row_count = height
    name = f"{width}x{height} {raw.encoding}"
    layout = encoding.cell_layout
    if layout is LazyYuv420Image:
        row_count = height * 3 // 2
        # Some drivers include the chroma in `step`, so that height × step is the size of the buffer.
        step = width if step * height == width * row_count == data.size else step
    if (layout in (LazyYuv420Image, LazyYuv422Image) and width % 2) or (layout is LazyYuv420Image and height % 2):
        raise InputError(f"{name} has an odd size, which that encoding cannot represent")
    if layout is LazyBayerImage and min(width, height) < 4:
        raise InputError(f"{name} is too small to demosaic")
    if step < row_bytes:
        raise InputError(f"step is {step}, but a row of {name} takes {row_bytes} bytes")
    if data.size < (required_bytes := step * (row_count - 1) + row_bytes):
        raise InputError(f"the buffer has {data.size} bytes, but {name} with step {step} takes {required_bytes}")
    strides = (step, pixel_bytes, dtype.itemsize)
    return _convert_to_grey_or_bgr(np.ndarray((row_count, width, encoding.channels), dtype, data, 0, strides), encoding)


def _wrap_array(array: NDArray[Any]) -> Pixels:
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channel_count not in (1, 3, 4) or array.dtype.kind not in "uif":
        raise InputError(f"an array of {array.dtype} and shape {array.shape} is not an image")
    if channel_count > 1 and array.dtype.type not in (np.uint8, np.uint16):
        raise InputError(f"a colour image must be uint8 or uint16, not {array.dtype}")
    validate_image_size(array.shape[1], array.shape[0])
    return _convert_to_grey_or_bgr(np.atleast_3d(array), ENCODINGS[f"8UC{channel_count}"])


def _convert_to_grey_or_bgr(array: NDArray[Any], encoding: _Encoding) -> Pixels:
    """Return `array` (rows × columns × channels) as grey or BGR, at its own bit depth and in native byte order."""
    array = array[..., 0] if encoding.channels == 1 else array
    conversion = encoding.to_bgr
    if encoding.cell_layout and conversion is not None:
        return encoding.cell_layout(array, conversion)
    pixels: Pixels = array
    if not (array.dtype.isnative and array.flags.aligned):
        native_dtype = array.dtype.newbyteorder("=")
        pixels = LazyMappedImage(array, lambda region: region.astype(native_dtype), native_dtype, array.shape[2:])
    if conversion is None:
        return pixels
    return LazyMappedImage(pixels, lambda region: cv2.cvtColor(region, conversion), pixels.dtype, (3,))


def _remove_extra_rows(pixels: Pixels, payload: RawPayload | NDArray[Any]) -> Pixels:
    """Return the thermal image in `pixels`, decoded from `payload`: one half of a stacked frame, and no telemetry."""
    counts = None
    if isinstance(payload, RawPayload):
        is_yuyv = ENCODINGS[payload.encoding].to_bgr == cv2.COLOR_YUV2BGR_YUY2
        counts = extract_raw_counts(get_stored_values(pixels)) if is_yuyv else extract_mislabelled_counts(payload)
    pixels = crop_to_preview(pixels) if counts is None else _wrap_array(counts)
    has_telemetry = pixels.dtype == np.uint16 and pixels.shape[::-1] in SIZES_WITHOUT_TELEMETRY
    return remove_telemetry(pixels[:, :]) if has_telemetry else pixels


def _convert_for_camera(pixels: Pixels, camera: Camera, state: DecoderState) -> Pixels:
    """Convert the grey or BGR `pixels` to the format that the trackers take from `camera`."""
    if len(pixels.shape) == 2 and camera == "thermal":
        if pixels.dtype in (np.uint8, np.uint16, np.float32):
            return pixels
        return LazyMappedImage(pixels, _convert_to_float32, np.float32)
    if pixels.dtype == np.uint16:
        source = pixels
        get_gain = cache(lambda: 255 / state.estimate_white_level(source, camera))
        pixels = LazyMappedImage(
            source, lambda region: cv2.convertScaleAbs(region, alpha=get_gain()), np.uint8, source.shape[2:]
        )
    if pixels.dtype != np.uint8:
        raise InputError(f"{pixels.dtype} pixels are not an RGB camera's; are the two topics swapped?")
    if camera == "rgb":
        return pixels
    get_palette = cache(lambda: state.identify_palette(pixels))
    return LazyMappedImage(pixels, lambda region: get_palette().compute_levels(region), np.uint8)


def _convert_to_float32(region: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return region.astype(np.float32)


class LazyCompressedImage(LazyImage):
    """A compressed `payload` of `camera`, of which only the header has been read. The data decides the file format.

    If the body is corrupt, `decompress_pixels` raises `InputError`, and the image reads as black.
    """

    def __init__(self, payload: CompressedPayload, camera: Camera, state: DecoderState) -> None:
        header = _read_header(bytes(payload.data), payload.format)
        is_grey = header.mode in ("1", "L", "I", "F") or header.mode.startswith("I;16")
        # image_transport compresses a mosaic as a grey image, and starts `format` with its encoding.
        encoding = ENCODINGS.get(re.split("[; ]", payload.format)[0])
        is_mosaic = is_grey and encoding and encoding.cell_layout is LazyBayerImage and min(header.size) >= 4
        dtype: type = np.uint8
        if camera == "thermal" and is_grey and header.mode not in ("1", "L") and not is_mosaic:
            dtype = np.float32 if header.mode in ("I", "F") and header.format == "TIFF" else np.uint16
        channel_shape = (3,) if camera == "rgb" and (is_mosaic or not is_grey) else ()
        self.shape = (header.height, header.width, *channel_shape)
        self.dtype = np.dtype(dtype)
        self.stored = np.frombuffer(payload.data, np.uint8)
        self._file_format = header.format
        self._mosaic_encoding = encoding if is_mosaic else None
        self._camera = camera
        self._state = state
        self._is_decoded = False
        self._pixels: Pixels | None = None

    def decompress_pixels(self) -> Pixels:
        """Return the pixels, which the first call decompresses. Raises `InputError` if the data is corrupt."""
        if not self._is_decoded:
            self._is_decoded = True
            self._pixels = self._decode_body()
        if self._pixels is None:
            raise InputError(f"the {self._file_format} data is corrupt")
        return self._pixels

    def read_region(self, rows: slice, columns: slice) -> NDArray[Any]:
        try:
            return self.decompress_pixels()[rows, columns]
        except InputError:
            return np.zeros(self.shape, self.dtype)[rows, columns]

    def _decode_body(self) -> Pixels | None:
        """Return None if the body cannot be decompressed, or contradicts the header."""
        if (array := _decompress_bytes(self.stored)) is None:
            return None
        if self._mosaic_encoding and array.ndim == 2 and array.dtype.kind == "u":
            pixels = _convert_to_grey_or_bgr(array[..., None], self._mosaic_encoding)
        else:
            pixels = _wrap_array(array)
        pixels = _convert_for_camera(pixels, self._camera, self._state)
        return pixels if (pixels.shape, pixels.dtype) == (self.shape, self.dtype) else None


def _decompress_bytes(data: NDArray[np.uint8]) -> NDArray[Any] | None:
    try:
        return cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return None


def _read_header(data: bytes, declared_format: str) -> Image.Image:
    """Return the header of the image file `data`. Raises `InputError` if it is unreadable, too large or truncated."""
    try:
        with warnings.catch_warnings():
            # Pillow warns of unusual metadata, and of sizes that `validate_image_size` rejects.
            warnings.simplefilter("ignore")
            header = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP"))
    except Image.DecompressionBombError:
        raise InputError(f"its decompressed size exceeds the limit of {MAX_PIXELS} pixels") from None
    except (OSError, ValueError, OverflowError):
        _reject_video_codec(declared_format)
        raise InputError(
            f"its {len(data)} bytes, marked {declared_format!r}, are not a readable JPEG, PNG, TIFF, BMP, PNM or WebP "
            "image"
        ) from None
    validate_image_size(*header.size)
    # A decoder fills the rest of a truncated JPEG with grey, and reports success.
    if header.format in ("JPEG", "MPO") and data.find(_JPEG_START_OF_SCAN, data.rfind(_JPEG_END_OF_IMAGE) + 1) >= 0:
        raise InputError("the JPEG is truncated")
    if header.format == "PNG":
        _check_png_chunks(data)
    return header


def _check_png_chunks(data: bytes) -> None:
    """OpenCV allocates a chunk's declared length, up to 4 GB, before it finds that the data is missing."""
    offset = 8
    chunk_type = b""
    while chunk_type != b"IEND":
        length = int.from_bytes(data[offset : offset + 4], "big")
        chunk_type = data[offset + 4 : offset + 8]
        if (offset := offset + 12 + length) > len(data):
            raise InputError("the PNG is truncated or corrupt")
