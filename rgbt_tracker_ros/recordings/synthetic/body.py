"""A walker's body model: its sprites for the cameras, and its cross-section for the lidar."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...core.geometry import Float64Array
from .panels import Mipmap
from .scene_description import Walker
from .textures import generate_smooth_noise

_SPRITES_PER_STRIDE = 12
_SPRITE_WIDTH = 144
_SPRITE_HEIGHT = 384
_CENTER_X = _SPRITE_WIDTH // 2
_SKIN_COLOR = (132, 164, 214, 238)
_DARK_COLOR = (36, 38, 44, 150)
_HIP_HEIGHT = 0.48  # fraction of the walker's height


class _Polyline(NamedTuple):
    color: Any  # blue, green, red, thermal
    thickness: int
    points: list[tuple[float, float]]


class Circle(NamedTuple):
    """A horizontal cross-section of a leg or a torso, in meters in the world frame."""

    center: Float64Array
    radius: float


class Gait(NamedTuple):
    """A walker's ground position (m), velocity (m/s) and number of strides, which is 0 while it stands still."""

    position: Float64Array
    velocity: Float64Array
    stride_count: float


def draw_sprites(walker: Walker, rng: np.random.Generator) -> list[tuple[Mipmap, Mipmap]]:
    """Return the texture and opacity of `walker` at each phase of a stride, shaded with noise from `rng`.

    The body touches all four edges of every sprite, so that the ground truth box is tight.
    """
    shape = _SPRITE_HEIGHT, _SPRITE_WIDTH
    color_gain = 1 + 0.07 * generate_smooth_noise(rng, *shape, 12) + np.linspace(0.1, -0.14, _SPRITE_WIDTH)
    thermal_gain = 1 + 0.05 * generate_smooth_noise(rng, *shape, 26)
    gain = np.dstack([color_gain, color_gain, color_gain, thermal_gain]).astype(np.float32)
    sprites = []
    for index in range(_SPRITES_PER_STRIDE):
        swing = walker.swing_amplitude * math.sin(2 * math.pi * index / _SPRITES_PER_STRIDE)
        texture = np.zeros((*shape, 4), np.uint8)
        opacity = np.zeros(shape, np.uint8)
        polylines = _build_legs(walker, swing) + _build_torso(walker) + _build_arms(walker, swing) + _build_head(walker)
        for color, thickness, points in polylines:
            vertices = [np.round(points).astype(np.int32)]
            cv2.polylines(texture, vertices, False, color, thickness)
            cv2.polylines(opacity, vertices, False, (255,), thickness)
        sprites.append((Mipmap(cv2.multiply(texture, gain, dtype=cv2.CV_8U)), Mipmap(opacity)))
    return sprites


def compute_cross_section(walker: Walker, gait: Gait, height: float, right: Float64Array) -> list[Circle]:
    """Return the legs or torso of `walker` in `gait`, at `height` (m). `right` is the unit vector across the body."""
    if height > walker.height:
        return []
    if height > _HIP_HEIGHT * walker.height:
        return [Circle(gait.position, 0.25 * walker.width)]
    # Each foot oscillates about the body by a quarter of the stride length.
    amplitude = gait.velocity / walker.cadence / 4 * (1 - height / (_HIP_HEIGHT * walker.height))
    offset = 0.14 * walker.width * right + amplitude * math.sin(2 * math.pi * gait.stride_count)
    return [Circle(gait.position + side * offset, 0.1 * walker.width) for side in (-1, 1)]


def _build_legs(walker: Walker, swing: float) -> list[_Polyline]:
    trousers = (*walker.trousers, walker.thermal_levels.trousers)
    shin = _SKIN_COLOR if walker.garment == "shorts" else trousers
    polylines = []
    for side in (-1, 1):
        lift = max(0.0, side * swing) * 20
        knee = (_CENTER_X + side * (20 + 9 * swing), 285 - lift / 2)
        foot_x = _CENTER_X + side * (20 + 16 * swing)
        foot_y = 366 - lift
        polylines += [
            _Polyline(trousers, 36, [(_CENTER_X + side * 19, 205), knee]),
            _Polyline(shin, 29, [knee, (foot_x, foot_y - 8)]),
            _Polyline(_DARK_COLOR, 22, [(foot_x - 5, foot_y + 7), (foot_x + 7, foot_y + 7)]),
        ]
    return polylines


def _build_torso(walker: Walker) -> list[_Polyline]:
    level = walker.thermal_levels.shirt
    tint = tuple(0.35 * np.array(walker.shirt) + 160)
    belt = _Polyline(_DARK_COLOR, 7, [(37, 201), (107, 201)])
    details = {
        "striped": [
            _Polyline((*tint, level - 10), 12, [(35, 122), (109, 122)]),
            _Polyline((*tint, level - 10), 5, [(36, 142), (108, 142)]),
            belt,
            _Polyline(_DARK_COLOR, 2, [(72, 72), (72, 198)]),
        ],
        "backpack": [
            belt,
            _Polyline((*_DARK_COLOR[:3], level - 60), 36, [(62, 106), (62, 164), (82, 164), (82, 106), (62, 106)]),
        ],
        "coat": [_Polyline((*walker.shirt, level - 25), 48, [(53, 170), (49, 252), (95, 252), (91, 170), (53, 170)])],
        "open_jacket": [belt, _Polyline((*tint, 226), 22, [(72, 84), (72, 188)])],
        "shorts": [belt],
    }
    neck = _Polyline(_SKIN_COLOR, 22, [(72, 50), (72, 72)])
    shirt = _Polyline((*walker.shirt, level), 44, [(51, 90), (53, 182), (91, 182), (93, 90), (51, 90)])
    return [neck, shirt, *details[walker.garment]]


def _build_arms(walker: Walker, swing: float) -> list[_Polyline]:
    sleeve = (*walker.shirt, walker.thermal_levels.shirt)
    polylines = []
    for side in (-1, 1):
        hand_x = _CENTER_X + side * (56 - 4 * side * swing)
        hand_y = 200 + 12 * side * swing
        polylines += [
            _Polyline(sleeve, 23, [(_CENTER_X + side * 42, 84), (_CENTER_X + side * 60, 142), (hand_x, hand_y - 14)]),
            _Polyline(_SKIN_COLOR, 19, [(hand_x, hand_y), (hand_x, hand_y + 5)]),
        ]
    return polylines


def _build_head(walker: Walker) -> list[_Polyline]:
    hair = _Polyline((34, 44, 62, walker.thermal_levels.hair), 48, [(72, 24), (72, 28)])
    face = _Polyline(_SKIN_COLOR, 38, [(72, 35), (72, 42)])
    eyes = [_Polyline((*_DARK_COLOR[:3], 225), 4, [(x, 35), (x + 2, 35)]) for x in (62, 80)]
    return [hair, face, *eyes]
