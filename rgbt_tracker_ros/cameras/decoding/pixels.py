"""`Pixels` that convert only the region that is read, so that a read costs the same in an image of any size.

Each returns exactly the pixels that converting the whole image and then slicing it would.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...core.frame import Pixels

PixelFunction = Callable[[NDArray[Any]], NDArray[Any]]
_Index = slice | np.ndarray


class LazyImage(ABC):
    """`Pixels` that are converted from their stored form as they are read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored: NDArray[Any]
    """The unconverted data: rows of values as the camera published them, or the bytes of a compressed image."""

    @abstractmethod
    def read_region(self, rows: slice, columns: slice) -> NDArray[Any]:
        """Convert a region. `rows` and `columns` are not empty, lie inside the image, and contain no None."""

    def __getitem__(self, region: tuple[slice, slice], /) -> NDArray[Any]:
        rows = range(self.shape[0])[region[0]]
        columns = range(self.shape[1])[region[1]]
        if not rows or not columns:
            return np.empty((len(rows), len(columns), *self.shape[2:]), self.dtype)
        return self.read_region(
            slice(rows[0], rows[-1] + 1, rows.step), slice(columns[0], columns[-1] + 1, columns.step)
        )


def get_stored_values(pixels: Pixels) -> NDArray[Any]:
    """Return the unconverted data of `pixels`, which is equal only for equal images. Nothing is decoded."""
    return pixels.stored if isinstance(pixels, LazyImage) else pixels[:, :]


class LazyMappedImage(LazyImage):
    """Applies `convert` to each pixel of `source`. The result has `dtype`, and `channel_shape` after its two axes."""

    def __init__(
        self, source: Pixels, convert: PixelFunction, dtype: DTypeLike, channel_shape: tuple[int, ...] = ()
    ) -> None:
        self.shape = (*source.shape[:2], *channel_shape)
        self.dtype = np.dtype(dtype)
        self.stored = get_stored_values(source)
        self._source = source
        self._convert = convert

    def read_region(self, rows: slice, columns: slice) -> NDArray[Any]:
        return self._convert(self._source[rows, columns])


class _LazyCellImage(LazyImage):
    """A BGR view of an `array` whose pixels share colour in cells of two, which OpenCV's `conversion` needs whole."""

    def __init__(self, array: NDArray[Any], conversion: int) -> None:
        self.shape = (*array.shape[:2], 3)
        self.dtype = array.dtype.newbyteorder("=")
        self.stored = array
        self._conversion = conversion


class LazyYuv422Image(_LazyCellImage):
    """Two bytes per pixel. Each pair of pixels in a row shares its chroma."""

    def read_region(self, rows: slice, columns: slice) -> NDArray[Any]:
        source_columns, output_columns = _expand_to_cells(columns, self.shape[1], 0)
        bgr = cv2.cvtColor(_select_region(self.stored, rows, source_columns), self._conversion)
        return _select_region(bgr, slice(None), output_columns)


class LazyYuv420Image(_LazyCellImage):
    """A luma plane, followed by a plane of half the height with the two chroma channels interleaved."""

    def __init__(self, array: NDArray[Any], conversion: int) -> None:
        super().__init__(array, conversion)
        self.shape = (len(array) * 2 // 3, array.shape[1], 3)

    def read_region(self, rows: slice, columns: slice) -> NDArray[Any]:
        height, width = self.shape[:2]
        source_rows, output_rows = _expand_to_cells(rows, height, 0)
        source_columns, output_columns = _expand_to_cells(columns, width, 0)
        luma_rows = np.arange(height)[source_rows]
        yuv = _select_region(self.stored, np.concatenate([luma_rows, height + luma_rows[::2] // 2]), source_columns)
        return _select_region(cv2.cvtColor(yuv, self._conversion), output_rows, output_columns)


class LazyBayerImage(_LazyCellImage):
    """A Bayer mosaic, demosaiced around the pixels that are read."""

    def read_region(self, rows: slice, columns: slice) -> NDArray[Any]:
        height, width = self.shape[:2]
        source_rows, output_rows = _expand_to_cells(rows, height, 1)
        source_columns, output_columns = _expand_to_cells(columns, width, 1)
        mosaic = np.ascontiguousarray(_select_region(self.stored, source_rows, source_columns), self.dtype)
        return _select_region(cv2.cvtColor(mosaic, self._conversion), output_rows, output_columns)


def _expand_to_cells(requested: slice, length: int, margin: int) -> tuple[_Index, _Index]:
    """Expand `requested`, along an axis of `length`, to whole cells that include `margin` pixels on each side.

    Returns the index of those cells in the image, and the index of `requested` in those cells.
    """
    block_size = 2 + 2 * margin
    if requested.step <= block_size:
        start = max(requested.start - 2 * margin, 0) & ~1
        stop = min((requested.stop + 2 * margin + 1) & ~1, length)
        return slice(start, stop), slice(requested.start - start, requested.stop - start, requested.step)
    # OpenCV gives a mosaic's outermost pixels the colour of their neighbours.
    indices = np.arange(requested.start, requested.stop, requested.step).clip(margin, length - 1 - margin)
    block_starts = (indices - margin) & ~1
    source_indices = np.minimum(block_starts[:, None] + np.arange(block_size), length - 1).ravel()
    return source_indices, np.arange(len(indices)) * block_size + indices - block_starts


def _select_region(array: NDArray[Any], rows: _Index, columns: _Index) -> NDArray[Any]:
    return array[rows, columns] if isinstance(columns, slice) else array[rows].take(columns, axis=1)
