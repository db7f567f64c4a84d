"""One camera's frames from image files."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ...cameras.decoding.encodings import validate_image_size
from ...cameras.image import CompressedPayload
from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.frame import Camera
from ..ground_truth import IndexArray, Stamps
from ..recording import DEFAULT_RATE, generate_stamps

_EXIF_ORIENTATION_TAG = 0x0112
_EXIF_MARKERS = {
    "jpg": (b"Exif\0\0", 2**16),
    "jpeg": (b"Exif\0\0", 2**16),
    "png": (b"eXIf", 2**12),
    "webp": (b"EXIF", None),
}
"""Each format's EXIF marker, and the number of leading bytes to search. Searching is much faster than parsing."""


class ImageFiles:
    """The naturally sorted image `files` of one camera, in the directory `path`."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        self.path = path
        self.frame_count = len(files)
        self.has_stamps = all(map(_parse_stamp, files))
        """Whether every file is named by its Unix time."""
        # Natural order would put 1.5 before 1.25.
        self.files = sorted(files, key=_parse_stamp) if self.has_stamps else files

    @property
    def is_raw_thermal(self) -> bool:
        """Whether the first image has one channel of more than 8 bits."""
        try:
            image = cv2.imdecode(np.fromfile(self.files[0], np.uint8), cv2.IMREAD_UNCHANGED)
        except cv2.error:  # `Pipeline` reports a corrupt image.
            return False
        return bool(image is not None and image.ndim == 2 and image.dtype != np.uint8)

    @cached_property
    def file_numbers(self) -> IndexArray | None:
        """The only number that varies between the file names, if it is strictly increasing."""
        digit_groups = [re.findall(r"[0-9]+", file.stem) for file in self.files]
        if len(set(map(len, digit_groups))) != 1:
            return None
        varying_groups = [group for group in zip(*digit_groups, strict=True) if len(set(group)) > 1]
        if len(varying_groups) != 1 or max(map(len, varying_groups[0])) > 18:
            return None
        numbers = np.array([int(digits) for digits in varying_groups[0]])
        return numbers if (np.diff(numbers) > 0).all() else None

    def get_stamps(self, rate: float | None) -> Stamps:
        """Return the stamps in the file names, or else stamps at `rate` (Hz)."""
        if self.has_stamps:
            return np.array([_parse_stamp(file) for file in self.files], np.int64)
        return generate_stamps(self.frame_count, rate or DEFAULT_RATE)

    def read_images(self, camera: Camera, first_index: int = 0) -> Iterator[CompressedPayload | NDArray[Any]]:
        """Yield the images of `camera` from `first_index` on: each file's bytes, or its pixels if EXIF rotates them."""
        for file in self.files[first_index:]:
            image_format = file.suffix[1:].lower()
            data = file.read_bytes()
            marker, search_size = _EXIF_MARKERS.get(image_format, (b"-", 0))
            pixels = _apply_exif_orientation(data) if data.find(marker, 0, search_size) >= 0 else None
            yield CompressedPayload(image_format, data) if pixels is None else pixels


def _apply_exif_orientation(data: bytes) -> NDArray[Any] | None:
    """Return None if the image is already upright, or is corrupt, which `Pipeline` reports."""
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(data))
        validate_image_size(*image.size)
        if image.getexif().get(_EXIF_ORIENTATION_TAG, 1) in range(2, 9):
            upright: Any = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I"):
                return np.array(upright, np.uint16)
            if upright.mode == "L":
                return np.array(upright)
            return np.asarray(cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR))
    return None


def _parse_stamp(file: Path) -> int:
    """Return the Unix time (ns) in a name such as 1403636579763555584.png or 1305031102.175304.png, or else 0."""
    if re.fullmatch(r"[1-3]\d{18}", file.stem):
        return int(file.stem)
    return int(Decimal(file.stem) * NANOSECONDS_PER_SECOND) if re.fullmatch(r"[1-3]\d{9}\.\d+", file.stem) else 0
