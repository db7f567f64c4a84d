"""Importing PyAV, and converting its frames to arrays. Video files and a bag's video topics share both."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from natsort import natsort_key
from numpy.typing import NDArray

_MIN_PYAV_VERSION = "17.1"
_MAX_GRAY_CHANNEL_DIFFERENCE = 3
"""The 8-bit levels by which a lossy codec may shift one channel of a gray pixel."""


def import_av() -> Any:
    """Return the `av` module. It is optional in a ROS installation, so it is imported on first use."""
    import av

    if natsort_key(av.__version__) < natsort_key(_MIN_PYAV_VERSION):
        raise ImportError(
            f"videos need PyAV {_MIN_PYAV_VERSION} or later, and {av.__version__} is installed", name="av"
        )
    return av


def has_high_bit_depth(frame: Any) -> bool:
    """Return whether the PyAV `frame` has more than 8 bits per component."""
    return bool(frame.format.components[0].bits > 8)


class FrameConverter:
    """Converts PyAV frames to 8-bit BGR. With `is_thermal`, a gray or high-bit-depth frame becomes one channel."""

    def __init__(self, is_thermal: bool) -> None:
        self._is_thermal = is_thermal
        self._reformatter = import_av().video.reformatter.VideoReformatter()

    def convert_frame(self, frame: Any) -> NDArray[Any]:
        """Return the pixels of `frame` as a contiguous array. Values of more than 8 bits are not rescaled."""
        if self._is_thermal and has_high_bit_depth(frame):
            has_luma_plane = frame.format.name.startswith(("gray1", "yuv")) and frame.format.name.endswith("le")
            return view_first_plane(frame if has_luma_plane else frame.reformat(format="gray16le")).copy()
        # More threads cost more CPU time than they save.
        bgr_frame = self._reformatter.reformat(frame, format="bgr24", interpolation="BICUBIC", threads=1)
        image: NDArray[Any] = np.ascontiguousarray(bgr_frame.to_ndarray())
        # One channel saves `Pipeline` the palette detection.
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if self._is_thermal and _is_gray(image) else image


def view_first_plane(frame: Any) -> NDArray[Any]:
    """Return the first plane of `frame`, which has 16 bits per pixel, as a little-endian uint16 view."""
    plane = frame.planes[0]
    return np.frombuffer(plane, "<u2").reshape(-1, plane.line_size // 2)[: frame.height, : frame.width]


def _is_gray(image: NDArray[Any]) -> bool:
    blue, green, red = cv2.split(image[::16, ::16])
    return bool(max(cv2.norm(green, channel, cv2.NORM_INF) for channel in (blue, red)) <= _MAX_GRAY_CHANNEL_DIFFERENCE)
