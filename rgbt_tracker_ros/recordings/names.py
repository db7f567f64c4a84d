"""Identifying the camera from the name of a directory, file or topic."""

from __future__ import annotations

import os
import re

from ..core.frame import Camera

# In order of precedence: "/thermal/image_color" is thermal, and "/flir/color" is RGB.
_CAMERA_KEYWORDS: tuple[tuple[Camera, set[str]], ...] = (
    ("thermal", {"thermal", "infrared", "lwir", "tir", "boson", "lepton", "purethermal", "optris"}),
    ("rgb", {"rgb", "visible", "color", "colour", "vis", "vi", "v", "eo"}),
    ("thermal", {"ir", "i", "t"}),
)
_GENERIC_WORDS = {"image", "images", "img", "imgs", "frames", "camera", "cam", "raw", "video"}


def escape_non_utf8(name: str) -> str:
    """Return the file name `name` with backslash escapes for the bytes that are not valid UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def split_words(name: str) -> set[str]:
    """Return the words of `name` in lower case, split at punctuation, digits and capitals."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def find_camera_in_name(name: str) -> Camera | None:
    """Return the camera that any word of `name` is a keyword for."""
    words = split_words(name)
    return next((camera for camera, keywords in _CAMERA_KEYWORDS if keywords & words), None)


def match_camera_name(name: str) -> Camera | None:
    """Return the camera if `name` names nothing else: "thermal_images" matches, and "thermal_crossover" does not."""
    return find_camera_in_name(name) if len(split_words(name) - _GENERIC_WORDS) == 1 else None
