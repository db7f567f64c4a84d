"""Conversion of false-colour thermal images to one channel that is monotonic in temperature.

Brightness is monotonic for grey, ironbow and similar palettes. For a rainbow it is not: hot red is as dark as cold
blue. There, a pixel's level is the index of its colour in the palette.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.frame import Camera, Pixels

_PALETTE_SAMPLES_PER_SIDE = 16
_BIT_DEPTH_SAMPLES_PER_SIDE = 64
_MAX_PALETTE_DISTANCE = 30
"""The mean colour distance, in 8-bit levels, beyond which an image matches no palette."""
_MAX_COMPRESSION_DISTANCE = 3
"""The mean colour distance, in 8-bit levels, that rounding and compression explain."""
_PALETTE_SWITCH_RATIO = 0.6
"""Another palette replaces the current one if its distance is below this fraction of the current one's."""


class Palette:
    """An invertible colour map through `colours`, which are evenly spaced BGR rows."""

    def __init__(self, colours: ArrayLike, is_monotonic_in_brightness: bool) -> None:
        knots = np.asarray(colours, float)
        positions = np.linspace(0, len(knots) - 1, 256)
        self._colours = np.stack([np.interp(positions, np.arange(len(knots)), channel) for channel in knots.T], 1)
        self._is_monotonic_in_brightness = is_monotonic_in_brightness
        # Indexed by 6 bits per channel. An image contains few of these colours, so the table is filled on demand.
        self._index_table = np.full(1 << 18, -1, np.int16)

    def compute_levels(self, bgr: NDArray[Any]) -> NDArray[Any]:
        """Return the uint8 level of each pixel of `bgr`."""
        if self._is_monotonic_in_brightness:
            return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY))
        return self._find_nearest_indices(bgr).astype(np.uint8)

    def compute_distance(self, bgr: NDArray[Any]) -> float:
        """Return the mean distance of the colours of `bgr` from the palette, in 8-bit levels."""
        return float(np.linalg.norm(self._colours[self._find_nearest_indices(bgr)] - bgr, axis=-1).mean())

    def _find_nearest_indices(self, bgr: NDArray[Any]) -> NDArray[Any]:
        quantized = (bgr >> 2).astype(np.int32)
        keys = quantized[..., 0] << 12 | quantized[..., 1] << 6 | quantized[..., 2]
        indices = self._index_table.take(keys)
        if indices.min() >= 0:
            return indices
        missing_keys = np.unique(keys[indices < 0])
        for batch in np.array_split(missing_keys, len(missing_keys) // 4096 + 1):
            colours = (batch[:, None] >> np.array([12, 6, 0]) & 63) * 4 + 1.5
            self._index_table[batch] = ((self._colours**2).sum(1) - 2 * colours @ self._colours.T).argmin(1)
        return self._index_table.take(keys)


@cache
def _get_known_palettes() -> list[Palette]:
    """Return all palettes, with grey first."""

    def get_opencv_colours(name: str) -> NDArray[Any]:
        ramp = np.arange(256, dtype=np.uint8)[None]
        return np.asarray(cv2.applyColorMap(ramp, getattr(cv2, f"COLORMAP_{name}"))[0])

    def parse_hex(colours: str) -> list[list[int]]:
        return [list(bytes.fromhex(colour))[::-1] for colour in colours.split()]

    x = np.linspace(0, 1, 256)
    monotonic: list[ArrayLike] = [
        parse_hex("000000 ffffff"),
        parse_hex("00000a 2c0093 89009b c1178a e04a20 f27e01 fdb400 ffe331 fffff6"),  # ironbow
        *map(get_opencv_colours, ("INFERNO", "MAGMA", "PLASMA", "VIRIDIS", "HOT")),
    ]
    rainbows: list[ArrayLike] = [
        *map(get_opencv_colours, ("JET", "TURBO", "RAINBOW", "HSV")),
        # FLIR Lepton
        parse_hex("01034a 002a7b 004ebb 0075dd 0a90a6 4eaf30 a4cc02 e0d404 f7c50c ff8f1b fb1f3c f73b60 fe9088 ffe9d0"),
        parse_hex("000000 d000d0 0000a0 00e0e0 006400 e6e600 a01414 ff7878 ffffff"),  # high contrast
        255 * np.stack([np.cos(np.pi * x / 2), np.sin(np.pi * x), np.abs(2 * x - 0.5).clip(0, 1)], 1),  # gnuplot
    ]
    return [Palette(colours, True) for colours in monotonic] + [Palette(colours, False) for colours in rainbows]


def _sample_grid(image: Pixels, samples_per_side: int) -> NDArray[Any]:
    row_step, column_step = (max(side // samples_per_side, 1) for side in image.shape[:2])
    return image[row_step // 2 :: row_step, column_step // 2 :: column_step]


class DecoderState:
    """The properties of a stream that no message states: its palette, and how many of 16 bits it uses."""

    def __init__(self) -> None:
        self._palette: Palette | None = None
        self._bit_depths: dict[Camera, int] = {}

    def estimate_white_level(self, image: Pixels, camera: Camera) -> int:
        """Return the maximum of the 10, 12, 14 or 16 bits that hold `image` and the earlier images of `camera`."""
        bit_count = int(_sample_grid(image, _BIT_DEPTH_SAMPLES_PER_SIDE).max()).bit_length()
        self._bit_depths[camera] = max(self._bit_depths.get(camera, 10), bit_count + bit_count % 2)
        return (1 << self._bit_depths[camera]) - 1

    def identify_palette(self, image: Pixels) -> Palette:
        """Return the palette of the BGR `image`: the stream's previous one, unless another fits much better."""
        samples = _sample_grid(image, _PALETTE_SAMPLES_PER_SIDE)
        current_distance = self._palette.compute_distance(samples) if self._palette else np.inf
        if self._palette and current_distance <= _MAX_COMPRESSION_DISTANCE:
            return self._palette
        palettes = _get_known_palettes()
        distances = [palette.compute_distance(samples) for palette in palettes]
        if min(distances) > _MAX_PALETTE_DISTANCE:
            self._palette = palettes[0]
        elif self._palette is None or min(distances) < _PALETTE_SWITCH_RATIO * current_distance:
            self._palette = palettes[int(np.argmin(distances))]
        return self._palette
