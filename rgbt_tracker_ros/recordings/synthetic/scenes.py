"""Predefined scenes, each named as on the command line. `seed` selects clothes, distances, direction and noise.

Use `dataclasses.replace` to modify one, for example to give it another thermal camera.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .night import night
from .random_streams import RandomStream, create_rng
from .scene_description import OUTFITS, Occluder, Scene, SceneCamera, Walker


class _SceneLayout:
    """Creates objects whose positions are scaled, and mirrored in y, depending on `seed`."""

    def __init__(self, seed: int) -> None:
        self.rng = create_rng(seed, RandomStream.LAYOUT)
        self.y_sign = -1 if seed % 2 else 1
        self._scale = self.rng.uniform(0.92, 1.12)
        self._outfit_index = seed

    def create_walker(self, *path: tuple[float, float, float]) -> Walker:
        """Return a walker on `path`, rows of `(seconds, x, y)`. Each call uses the next outfit."""
        shirt, trousers = OUTFITS[self._outfit_index % len(OUTFITS)]
        self._outfit_index += 1
        return Walker(tuple((t, x * self._scale, y * self._scale * self.y_sign) for t, x, y in path), shirt, trousers)

    def create_occluder(self, x: float, y: float, width: float, height: float) -> Occluder:
        """Return a board of `width` and `height` at `x, y`, in meters."""
        return Occluder(x * self._scale, y * self._scale * self.y_sign, width * self._scale, height)


def default(seed: int = 0) -> Scene:
    """A post partly occludes the target. Darkness and thermal crossover follow."""
    layout = _SceneLayout(seed)
    return Scene(
        targets=(layout.create_walker((0, 9.5, 3.6), (3, 9, 0.9), (6.5, 8, -2.2), (8, 7.6, -2.6), (10, 7.4, -1.2)),),
        others=(
            layout.create_walker((0, 11.5, -4.6), (10, 11, 5.2)),
            layout.create_walker((0, 13, 6.5), (5, 14, 5), (10, 12, 0.4)),
        ),
        occluders=(layout.create_occluder(7.5, 1.55, 0.14, 2.3),),
        light=((3.4, 1), (4, 0.03), (5.4, 0.03), (6, 1)),
        thermal_contrast=((6.8, 1), (7.4, 0.05), (8.6, 0.05), (9.2, 1)),
        seed=seed,
    )


def hidden(seed: int = 0, seconds: float = 2.0) -> Scene:
    """The target walks behind a fence, which fully occludes it from about 3 s on, for `seconds`."""
    layout = _SceneLayout(seed)
    target = layout.create_walker((0, 10, 3 + seconds / 2), (6 + seconds, 10, -3 - seconds / 2))
    fence = layout.create_occluder(8, 0, 0.8 * seconds, 2.4)
    fence = replace(fence, width=fence.width + 0.8 * target.width)
    return Scene((target,), (layout.create_walker((0, 15, -6), (8, 16, -3.5)),), (fence,), 6 + seconds, seed)


def returning(seed: int = 0) -> Scene:
    """The target leaves the image at about 3 s, and returns on the same side at about 6 s."""
    layout = _SceneLayout(seed)
    return Scene((layout.create_walker((0, 9, 1.5), (4.5, 9, 6.6), (9, 9, 1.5)),), duration=9, seed=seed)


def replaced(seed: int = 0) -> Scene:
    """The target leaves the image at about 3 s. A distractor in other colors then enters on the same side."""
    layout = _SceneLayout(seed)
    return Scene(
        (layout.create_walker((0, 9, 1.5), (5, 9, 8.5)),),
        (layout.create_walker((3.5, 9.2, 8), (10, 9.2, -1)),),
        seed=seed,
    )


def crossing(seed: int = 0) -> Scene:
    """A distractor passes just in front of the target at 3 s."""
    layout = _SceneLayout(seed)
    target = layout.create_walker((0, 9.5, 2.4), (6, 9.5, -2.4))
    other = layout.create_walker((0, 8.8, -2.8), (6, 8.8, 2.8))
    return Scene((target,), (other,), duration=6, seed=seed)


def panning(seed: int = 0) -> Scene:
    """The target stands still while the cameras pan back and forth at up to 60°/s."""
    layout = _SceneLayout(seed)
    pan_keyframes = [(1.5 + index, 0, 0, math.radians(20) * (-1) ** index * layout.y_sign) for index in range(6)]
    base = ((0, 0, 0, 0), (0.5, 0, 0, 0), *pan_keyframes, (7.5, 0, 0, 0))
    return Scene(
        (layout.create_walker((0, 9, 0)),),
        (layout.create_walker((0, 13, 5), (8, 13, 2)),),
        duration=8,
        seed=seed,
        base=base,
    )


def driving(seed: int = 0) -> Scene:
    """The base drives at 1 m/s on a winding path towards a target that walks slowly away."""
    layout = _SceneLayout(seed)
    base = tuple((t, t, 0.4 * (1 - math.cos(0.7 * t)), math.atan(0.28 * math.sin(0.7 * t))) for t in range(11))
    target = layout.create_walker((0, 11, 0.8), (5, 13.5, -0.4), (10, 17, 1))
    other = layout.create_walker((0, 20, -6), (10, 22, 5))
    return Scene((target,), (other,), seed=seed, base=base)


def weaving(seed: int = 0) -> Scene:
    """For 22 s the base drives and turns behind a target that walks, stops and sidesteps, 5 to 11 m ahead."""
    layout = _SceneLayout(seed)
    base = []
    path = []
    phase, lateral_phase = layout.rng.uniform(0, 2 * math.pi, 2)
    for t in range(0, 24, 2):
        x = -20 + 0.9 * t
        y = 1.2 * math.sin(t / 3 + lateral_phase)
        base.append((t, x, y, 0.2 * math.cos(t / 3 + lateral_phase) + layout.rng.normal(0, 0.05)))
        path.append((t, x + 8 + 3 * math.sin(t / 3.5 + phase), y + layout.rng.uniform(-0.7, 0.7)))
    return Scene((replace(layout.create_walker(), path=tuple(path)),), duration=22, seed=seed, base=tuple(base))


def following(seed: int = 0, duration: float = 600.0) -> Scene:
    """The base circles the yard behind the target, from 4.5 to 13 m away, while light and thermal contrast drift."""
    layout = _SceneLayout(seed)
    radius = 16.0

    def compute_circle_point(angle: float, offset: float = 0) -> tuple[float, float]:
        return (radius + offset) * math.sin(angle), layout.y_sign * (radius - offset) * -math.cos(angle)

    base = []
    path = []
    phase = layout.rng.uniform(0, 2 * math.pi)
    for t in np.arange(0, duration + 2, 2.0).tolist():
        angle = t / radius
        lead_angle = (8.75 + 4.25 * math.sin(t / 11 + phase)) / radius
        base.append(
            (t, *compute_circle_point(angle), layout.y_sign * (angle + lead_angle / 2) + layout.rng.normal(0, 0.04))
        )
        path.append((t, *compute_circle_point(angle + lead_angle, layout.rng.normal(0, 0.3))))
    times = np.arange(20, duration + 20, 20.0).tolist()
    return Scene(
        targets=(replace(layout.create_walker(), path=tuple(path)),),
        others=tuple(
            layout.create_walker((0, 19 * math.cos(angle), 19 * math.sin(angle))) for angle in (0.5, 2.5, 4.5)
        ),
        duration=duration,
        seed=seed,
        light=((0, 1), *((t, layout.rng.uniform(0.15, 1.2)) for t in times)),
        thermal_contrast=((0, 1), *((t, layout.rng.uniform(0.5, 1)) for t in times)),
        base=tuple(base),
    )


def several(seed: int = 0, count: int = 4) -> Scene:
    """`count` targets side by side, each moving around its own position. Outfits repeat after eight."""
    layout = _SceneLayout(seed)
    spacing = min(2.0, 13 / count)
    distance = max(9.0, count * spacing)
    targets = []
    for index in range(count):
        y = (index - (count - 1) / 2) * spacing
        offsets = layout.rng.uniform(-1, 1, (4, 2)) * (1, spacing / 4)
        targets.append(
            layout.create_walker(*((2 * step, distance + dx, y + dy) for step, (dx, dy) in enumerate(offsets)))
        )
    return Scene(tuple(targets), duration=6, seed=seed)


def rig(seed: int = 0) -> Scene:
    """The default scene with a 16-bit thermal camera that has its own resolution, rate, delay and pose."""
    thermal = SceneCamera((320, 256), math.radians(50), 9, 0.011, (0, -0.06, 1.62), (0.01, 0.05, -0.015))
    return replace(default(seed), thermal=thermal, raw_thermal=True)


SCENES: dict[str, Callable[[int], Scene]] = {
    scene.__name__: scene
    for scene in (
        default,
        hidden,
        returning,
        replaced,
        crossing,
        panning,
        driving,
        weaving,
        following,
        several,
        rig,
        night,
    )
}
