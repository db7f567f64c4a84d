"""The frame of an InfiRay P2 Pro or a Topdon TC001: a preview above the same view's raw counts, as one YUYV image.

The counts are little-endian, in 1/64 K. So the byte that YUYV treats as chroma is near 73 at room temperature, and
nearly equal in neighbouring pixels. An ordinary image of this size has no such lower half.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.frame import Pixels
from ..image import RawPayload, Size

STACKED_SIZE: Size = (256, 384)
SENSOR_SIZE: Size = (256, 192)
_SENSOR_HEIGHT = SENSOR_SIZE[1]


def extract_raw_counts(yuyv: NDArray[np.uint8]) -> NDArray[Any] | None:
    """Return the uint16 counts in `yuyv` (rows × columns × 2 bytes), or None if it is not a stacked frame."""
    if yuyv.shape[1::-1] != STACKED_SIZE:
        return None
    pixel_pairs = yuyv[_SENSOR_HEIGHT::16].reshape(-1, 4).astype(int)
    is_grey = np.median(np.abs(pixel_pairs[:, 1::2] - 128)) <= 4 and pixel_pairs[:, ::2].any()
    is_coloured = np.median(np.abs(pixel_pairs[:, 1] - pixel_pairs[:, 3])) > 2
    if is_grey or is_coloured:
        return None
    return np.ascontiguousarray(yuyv[_SENSOR_HEIGHT:]).view("<u2")[..., 0]


def extract_mislabelled_counts(raw: RawPayload) -> NDArray[Any] | None:
    """Return the counts in `raw` if it is a stacked frame that its driver labels yuv422 or mono16, or else None."""
    data = np.frombuffer(raw.data, np.uint8)
    if (raw.width, raw.height) != STACKED_SIZE or data.size != 2 * raw.width * raw.height:
        return None
    yuyv = data.reshape(raw.height, raw.width, 2)
    has_grey_preview = (yuyv[:_SENSOR_HEIGHT:16, :, 1] == 128).all()
    return extract_raw_counts(yuyv) if has_grey_preview else None


def crop_to_preview(bgr: Pixels) -> Pixels:
    """Return `bgr` without its lower half if that holds counts, which a conversion from YUYV turns green."""
    if bgr.shape != (*STACKED_SIZE[::-1], 3) or bgr.dtype != np.uint8:
        return bgr
    has_counts = _is_green(bgr[_SENSOR_HEIGHT::16, ::16]) and not _is_green(bgr[:_SENSOR_HEIGHT:16, ::16])
    return bgr[:_SENSOR_HEIGHT, :] if has_counts else bgr


def _is_green(bgr: NDArray[Any]) -> bool:
    blue, green, red = np.moveaxis(bgr.astype(int), 2, 0)
    return bool((green > np.maximum(blue, red) + 20).mean() > 0.9)
