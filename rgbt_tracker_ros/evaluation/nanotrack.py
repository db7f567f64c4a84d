"""NanoTrack v3 (github.com/HonglinChu/SiamTrackers) on ONNX Runtime, with the interface of OpenCV's trackers.

A backbone extracts features from the template and from a search window. A head compares the two, and outputs a score
and the distances to a box's four edges for each cell of a grid. The constants are from its authors' configuration.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..core.errors import InputError
from ..core.geometry import Float64Array
from ..core.onnx_graph import create_session
from ..output.drawing import BgrImage

_TEMPLATE_SIDE_PX = 127
_SEARCH_SIDE_PX = 255
_GRID_SIZE = 15
_GRID_STRIDE_PX = 16
_FEATURE_CHANNEL_COUNT = 96
"""Version 2 has 48."""
_CHANGE_PENALTY = 0.138
_WINDOW_INFLUENCE = 0.455
_SIZE_LEARNING_RATE = 0.348
_MIN_BOX_SIDE_PX = 10
_TRACKING_THRESHOLD = 0.8
"""NanoTrack has no status, so a higher score counts as TRACKING."""

_CELL_OFFSETS = _GRID_STRIDE_PX * (np.arange(_GRID_SIZE) - _GRID_SIZE // 2)
_CELL_POSITIONS = np.column_stack([np.tile(_CELL_OFFSETS, _GRID_SIZE), np.repeat(_CELL_OFFSETS, _GRID_SIZE)])
_HANN_WINDOW = np.outer(np.hanning(_GRID_SIZE), np.hanning(_GRID_SIZE)).ravel()


class NanoTrack3:
    """Tracks one box through 8-bit BGR images on one thread, with the ONNX files `backbone_path` and `head_path`."""

    def __init__(self, backbone_path: Path, head_path: Path) -> None:
        self._backbone = _load_session(backbone_path)
        self._head = _load_session(head_path)
        self._backbone_input_name = self._backbone.get_inputs()[0].name
        self._head_input_names = [head_input.name for head_input in self._head.get_inputs()]

    def init(self, image: BgrImage, box: tuple[float, ...]) -> None:
        """Start on `box` in `image`, given as `x, y, width, height` in pixels."""
        self._size = np.array(box[2:], float)
        self._center = np.array(box[:2], float) + self._size / 2
        self._padding_color = cv2.mean(image)[:3]
        self._template = self._extract_features(image, _TEMPLATE_SIDE_PX)

    def update(self, image: BgrImage) -> tuple[bool, tuple[float, ...]]:
        """Return whether the target is found in `image`, and its box."""
        features = self._template, self._extract_features(image, _SEARCH_SIDE_PX)
        logits, distances = self._head.run(None, dict(zip(self._head_input_names, features, strict=True)))
        background_logits, target_logits = logits.reshape(2, -1)
        scores = 1 / (1 + np.exp(background_logits - target_logits))
        distances = distances.reshape(4, -1).T
        scale = self._compute_window_scale()
        sizes = scale * (distances[:, :2] + distances[:, 2:])
        aspect_change = (self._size[0] / self._size[1]) / (sizes[:, 0] / sizes[:, 1])
        scale_change = _compute_padded_side(sizes) / _compute_padded_side(self._size)
        change = np.maximum(aspect_change, 1 / aspect_change) * np.maximum(scale_change, 1 / scale_change)
        penalized_scores = scores * np.exp(-_CHANGE_PENALTY * (change - 1))
        best_cell = np.argmax((1 - _WINDOW_INFLUENCE) * penalized_scores + _WINDOW_INFLUENCE * _HANN_WINDOW)

        image_size = image.shape[1::-1]
        shift = scale * (_CELL_POSITIONS[best_cell] + (distances[best_cell, 2:] - distances[best_cell, :2]) / 2)
        size = self._size + _SIZE_LEARNING_RATE * penalized_scores[best_cell] * (sizes[best_cell] - self._size)
        self._center = np.clip(self._center + shift, 0, image_size)
        self._size = np.clip(size, _MIN_BOX_SIDE_PX, image_size)
        return bool(scores[best_cell] > _TRACKING_THRESHOLD), (*(self._center - self._size / 2), *self._size)

    def _compute_window_scale(self) -> float:
        """Return the image pixels per window pixel."""
        return float(_compute_padded_side(self._size)) / _TEMPLATE_SIDE_PX

    def _extract_features(self, image: BgrImage, side_px: int) -> Any:
        scale = self._compute_window_scale()
        left, top = self._center - scale * (side_px - 1) / 2 - 0.5
        window_to_image = np.array([[scale, 0, left], [0, scale, top]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        window = cv2.warpAffine(
            image, window_to_image, (side_px, side_px), flags=flags, borderValue=self._padding_color
        )
        tensor = np.ascontiguousarray(window.transpose(2, 0, 1)[None], np.float32)
        return self._backbone.run(None, {self._backbone_input_name: tensor})[0]


def is_version_3(backbone_path: Path, head_path: Path) -> bool:
    """Return whether `backbone_path` and `head_path` contain NanoTrack v3.

    Raises `ImportError` without ONNX Runtime, and `InputError` if they contain no version of NanoTrack.
    """
    head_inputs = _load_session(head_path).get_inputs()
    if len(head_inputs) != 2 or len(_load_session(backbone_path).get_inputs()) != 1:
        raise InputError(f"{backbone_path} and {head_path} are not NanoTrack's backbone and head, in that order")
    return bool(head_inputs[0].shape[1] == _FEATURE_CHANNEL_COUNT)


@cache
def _load_session(path: Path) -> Any:
    try:
        return create_session(path.read_bytes())
    except ImportError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no other common base class.
        raise InputError(f"ONNX Runtime cannot load {path}: {error}") from None


def _compute_padded_side(size: Float64Array) -> Float64Array:
    """Return the side of the square whose area is that of `size` after adding (width + height) / 2 to each side."""
    padding = size.sum(-1, keepdims=True) / 2
    return np.sqrt((size + padding).prod(-1))
