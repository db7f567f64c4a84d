"""The telemetry rows that a FLIR Lepton or Boson can add to its raw 16-bit image.

They would appear as a line of extreme temperatures, and their frame counter would mask a frozen image.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..image import Size

SIZES_WITHOUT_TELEMETRY: dict[Size, Size] = {
    (80, 63): (80, 60),
    (160, 122): (160, 120),
    (320, 258): (320, 256),
    (640, 514): (640, 512),
}
"""The image size for each size of a frame with telemetry. No sensor has one of those frame sizes."""


def remove_telemetry(counts: NDArray[Any]) -> NDArray[Any]:
    """Return a view of the frame `counts` without its telemetry rows, which may be at the top or the bottom."""
    height, width = counts.shape
    image_height = SIZES_WITHOUT_TELEMETRY[width, height][1]
    telemetry_height = height - image_height
    top_step = np.abs(counts[:telemetry_height] - counts[telemetry_height].astype(int)).mean()
    bottom_step = np.abs(counts[image_height:] - counts[image_height - 1].astype(int)).mean()
    return counts[telemetry_height:] if top_step > bottom_step else counts[:image_height]
