"""Encoding depth images as drivers publish them, for bags and the player."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from ..cameras.decoding.depth import COMPRESSED_DEPTH_HEADER, DepthImage, decode_depth_meters
from ..cameras.image import CompressedPayload

DEPTH_ENCODINGS = ("16UC1", "32FC1", "compressedDepth")


def encode_depth(image: DepthImage, encoding: str) -> DepthImage:
    """Return `image` in `encoding`, one of `DEPTH_ENCODINGS`. Raises `InputError` if it cannot be decoded."""
    meters = decode_depth_meters(image)[:, :]
    if encoding == "32FC1":
        return replace(image, payload=meters)
    millimeters = np.where(meters < 65.535, meters * 1000 + 0.5, 0).astype(np.uint16)
    if encoding == "16UC1":
        return replace(image, payload=millimeters)
    data = COMPRESSED_DEPTH_HEADER.pack(0, 0, 0) + cv2.imencode(".png", millimeters)[1].tobytes()
    return replace(image, payload=CompressedPayload("16UC1; compressedDepth png", data))
