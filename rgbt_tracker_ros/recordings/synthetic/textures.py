"""Procedural textures, with four channels: blue, green, red and thermal."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .scene_description import YARD_HALF_WIDTH, Occluder

Texture = NDArray[np.uint8]

SKY_COLOR = (226, 178, 128, 22)
WALL_HEIGHT = 16.0  # m
_WALL_WIDTH = 2 * YARD_HALF_WIDTH  # m
_WALL_SCALE = 24  # px/m
_BOARD_SCALE = 64  # px/m
_TILE_SIZE = 512  # px; the ground is 4×4 tiles
_SLAB_SIZE = 32  # px
_FACADE_COLORS = ((150, 178, 205), (104, 122, 172), (178, 186, 190), (132, 168, 190), (160, 150, 140), (190, 208, 218))


def generate_ground(rng: np.random.Generator) -> Texture:
    """Return lawns between paved lanes, sampled from `rng`. The paving is warmer than its joints and the grass."""
    slab_count = _TILE_SIZE // _SLAB_SIZE
    slab_noise = rng.normal(0, 1, (slab_count, slab_count, 2)).repeat(_SLAB_SIZE, 0).repeat(_SLAB_SIZE, 1)
    paving = np.array([150, 156, 160, 104]) + slab_noise[..., [0, 0, 0, 1]] * [6, 7, 8, 4]
    paving[::_SLAB_SIZE] = paving[:, ::_SLAB_SIZE] = (112, 118, 120, 92)
    paving = _add_noise(paving, rng, (2, 4, 1.5), (40, 4, 4))
    grass = _add_noise(np.full(paving.shape, (66, 128, 92, 74)), rng, (2, 9, 3), (9, 6, 3), (50, 6, 4))
    lawn = np.pad(grass, ((0, 3 * _TILE_SIZE), (0, 3 * _TILE_SIZE), (0, 0)), "symmetric")
    meters = np.linspace(-YARD_HALF_WIDTH, YARD_HALF_WIDTH, 4 * _TILE_SIZE)
    is_paved = (np.abs((meters - 1) % 20 - 7.5) < 4)[None, :] | (np.abs((meters + 4) % 24 - 12) < 1.5)[:, None]
    return cv2.copyTo(np.tile(paving, (4, 4, 1)), is_paved.astype(np.uint8), lawn)


def generate_wall(rng: np.random.Generator) -> Texture:
    """Return one side of the yard, sampled from `rng`: sky, buildings, trees and a hedge."""
    sky = _generate_sky(rng)
    wall = sky.copy()
    _draw_buildings(wall, rng)
    _draw_trees(wall, rng)
    _fill_rectangle(wall, 0, 0, _WALL_WIDTH, 0.55, (50, 92, 58, 68))
    is_foreground = (wall != sky).any(2).astype(np.uint8)
    return cv2.copyTo(_add_noise(wall, rng, (2, 3, 1.5), (30, 3, 4)), is_foreground, sky)


def generate_board(occluder: Occluder, rng: np.random.Generator) -> Texture:
    """Return vertical wooden planks of the size of `occluder`, sampled from `rng`."""
    width = max(8, round(occluder.width * _BOARD_SCALE))
    height = max(8, round(occluder.height * _BOARD_SCALE))
    plank_noise = rng.normal(0, 1, (1, width // 11 + 1, 2)).repeat(11, 1)[:, :width].repeat(height, 0)
    board = np.array([74, 112, 148, 84]) + plank_noise[..., [0, 0, 0, 1]] * [6, 8, 10, 4]
    board[..., :3] += cv2.resize(generate_smooth_noise(rng, height // 8, width, 1), (width, height))[..., None] * 5
    board[:, 10::11] *= (0.6, 0.6, 0.6, 0.85)
    for rail_row in (height // 6, height * 5 // 6):
        board[rail_row : rail_row + 5] = (58, 88, 120, 96)
    return _add_noise(board, rng, (20, 4, 3))


def generate_smooth_noise(rng: np.random.Generator, height: int, width: int, cell_size: int) -> NDArray[Any]:
    """Return `height` × `width` values from `rng`, of about unit variance and correlated over `cell_size` pixels."""
    cells = rng.standard_normal((height // cell_size + 2, width // cell_size + 2), np.float32)
    return cv2.resize(cells, (width, height), interpolation=cv2.INTER_CUBIC)


def _generate_sky(rng: np.random.Generator) -> Texture:
    width = int(_WALL_WIDTH * _WALL_SCALE)
    height = int(WALL_HEIGHT * _WALL_SCALE)
    coarse, fine = (generate_smooth_noise(rng, height, width // 3, cell_size) for cell_size in (26, 8))
    clouds = cv2.resize((coarse + 0.35 * fine - 0.4).clip(0, 1), (width, height))[..., None]
    relative_y = np.linspace(0, 1, height, dtype=np.float32)[:, None, None]
    haze = (relative_y + clouds * np.minimum(4 * relative_y, 0.8)).clip(0, 1)
    return (SKY_COLOR + haze * np.subtract((242, 234, 226, 44), SKY_COLOR)).astype(np.uint8)


def _draw_buildings(wall: Texture, rng: np.random.Generator) -> None:
    """A window's temperature is independent of its color."""
    left = 0.0
    while left < _WALL_WIDTH:
        column_count = int(rng.integers(3, 6))
        floor_count = int(rng.integers(2, 5))
        width = 1.7 * column_count + 0.8
        height = 2.4 * floor_count + 0.6
        facade_color = np.array([*_FACADE_COLORS[rng.integers(len(_FACADE_COLORS))], rng.uniform(84, 118)])
        _fill_rectangle(wall, left, 0, width, height, facade_color)
        _fill_rectangle(wall, left - 0.15, height, width + 0.3, 0.35, (78, 78, 92, 62))
        for floor in range(floor_count):
            _fill_rectangle(wall, left, 2.4 * floor + 2.45, width, 0.1, facade_color * (0.86, 0.86, 0.86, 1.15))
            for column in range(column_count):
                x = left + 0.8 + 1.7 * column
                y = 0.8 + 2.4 * floor
                glass_color = (*np.array([112, 90, 70]) * rng.uniform(0.7, 1.3), rng.choice([58, 66, 74, 150]))
                _fill_rectangle(wall, x - 0.08, y - 0.08, 1.06, 1.41, (222, 226, 228, facade_color[3] + 10))
                _fill_rectangle(wall, x, y, 0.9, 1.25, glass_color)
        left += width + rng.choice([0, 0, 1.5, 3])


def _draw_trees(wall: Texture, rng: np.random.Generator) -> None:
    for x in np.arange(2, _WALL_WIDTH - 2, 6.0) + rng.uniform(-1.5, 1.5):
        height = rng.uniform(2.8, 4.4)
        x += rng.uniform(-1.5, 1.5)
        _fill_rectangle(wall, x - 0.12, 0, 0.24, height, (48, 62, 80, 88))
        for dx, dy in rng.normal(0, (0.65, 0.6), (70, 2)).clip(-1.3, 1.3):
            brightness = rng.uniform(0.8, 1.15) + 0.18 * dy
            center = round((x + dx) * _WALL_SCALE), len(wall) - round((height + dy) * _WALL_SCALE)
            color = (52 * brightness, 108 * brightness, 66 * brightness, rng.uniform(60, 78))
            cv2.circle(wall, center, int(rng.integers(5, 11)), color, -1, cv2.LINE_AA)


def _fill_rectangle(wall: Texture, left: float, bottom: float, width: float, height: float, color: Any) -> None:
    """The rectangle is in meters from the bottom left corner of `wall`."""
    x = round(left * _WALL_SCALE)
    rows = slice(len(wall) - round((bottom + height) * _WALL_SCALE), len(wall) - round(bottom * _WALL_SCALE))
    wall[rows, max(x, 0) : x + round(width * _WALL_SCALE)] = color


def _add_noise(texture: NDArray[Any], rng: np.random.Generator, *octaves: tuple[int, float, float]) -> Texture:
    """Each of `octaves` is `(cell_size, color_std, thermal_std)`. The color and thermal noise are independent."""
    result = texture.astype(np.float32)
    height, width = result.shape[:2]
    for cell_size, color_std, thermal_std in octaves:
        gray = color_std * generate_smooth_noise(rng, height, width, cell_size)
        result += cv2.merge([gray, gray, gray, thermal_std * generate_smooth_noise(rng, height, width, cell_size)])
    return result.clip(0, 255).astype(np.uint8)
