"""The scene `night`: three minutes of following one person in darkness."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import get_args

import numpy as np

from ...core.geometry import Float64Array
from .random_streams import RandomStream, create_rng
from .scene_description import (
    OUTFITS,
    Garment,
    KeyframeInterpolator,
    Keyframes,
    Scene,
    SceneCamera,
    SceneLidar,
    ThermalLevels,
    Walker,
)

STOPS = ((20, 28), (62, 70), (132, 140), (172, 180))
"""The start and end times (s) of the leader's stops. After the second stop, the leader runs out of view."""
CROSSINGS = ((13, -0.8), (25, 1.5), (44, -0.8), (55, 2.0), (108, -0.8), (122, 1.5), (136, 1.0), (156, -0.8))
"""For each distractor, the time (s) at which it crosses the leader's path, and its distance (m) ahead of the leader."""
_SEGMENTS = (
    ((20, 0),),
    ((34, -30), (40, 30), (47, 0), (53, 90), (62, 0)),
    ((100, -100), (112, 0), (118, 70), (132, 0)),
    ((148, 90), (160, 0), (172, 60)),
)
"""The leader's path before each stop, as segments with an end time (s) and a left turn (degrees)."""

_DURATION = 180  # s
_LEADER_START = (-16.0, -13.0)  # m
_FOLLOWING_DISTANCE = 1.0  # m at which the pursuit controller stops
_MAX_SPEED = 1.2  # m/s, of the base
_MAX_YAW_RATE = 1.0  # rad/s, of the base
_CAMERA = SceneCamera((320, 240), rate=15)


def night(seed: int = 0) -> Scene:
    """The base follows a leader who turns, stops, is crossed by distractors, and runs out of view and returns.

    The RGB image is mostly noise. There is a lidar and no depth camera. The leader is 1.75 m tall, and is initially
    alone in view. Each distractor has a different garment from the leader, and a random body and gait.
    """
    rng = create_rng(seed, RandomStream.NIGHT_LAYOUT)
    garments = get_args(Garment)
    leader_path = _generate_leader_path(rng, y_sign=-1 if seed % 2 else 1)
    leader = replace(_generate_walker(rng, leader_path, garments[seed % len(garments)]), height=1.75)
    leader_trajectory = KeyframeInterpolator(leader_path)
    distractors = []
    for index, crossing in enumerate(CROSSINGS):
        garment = garments[(seed + 1 + index % (len(garments) - 1)) % len(garments)]
        path = _generate_crossing_path(rng, leader_trajectory, *crossing)
        distractors.append(replace(_generate_walker(rng, path, garment), transient=True))
    return Scene(
        targets=(leader,),
        others=tuple(distractors),
        duration=_DURATION,
        seed=seed,
        light=((0, 0.04),),
        base=_simulate_pursuit(leader_trajectory),
        rgb=_CAMERA,
        thermal=_CAMERA,
        depth=None,
        lidar=SceneLidar(),
    )


def step_pursuit(state: Float64Array, goal: Float64Array, time_step: float) -> Float64Array:
    """Advance the `state` (x, y, yaw) of a forward-only differential drive towards `goal` by `time_step` (s)."""
    bearing = _compute_bearing(state, goal)
    speed = min(max(math.dist(state[:2], goal[:2]) - _FOLLOWING_DISTANCE, 0), _MAX_SPEED) * max(math.cos(bearing), 0)
    yaw_rate = min(max(3 * bearing, -_MAX_YAW_RATE), _MAX_YAW_RATE)
    return state + time_step * np.array([speed * math.cos(state[2]), speed * math.sin(state[2]), yaw_rate])


def _compute_bearing(state: Float64Array, point: Float64Array) -> float:
    return math.remainder(math.atan2(point[1] - state[1], point[0] - state[0]) - state[2], 2 * math.pi)


def _simulate_pursuit(leader_trajectory: KeyframeInterpolator) -> Keyframes:
    """Return the keyframes of a base that starts 5 m behind the leader, and pursues it whenever it is in view."""
    time_step = 0.2
    state = np.array([*(leader_trajectory(0) - (5, 0)), 0.0])
    keyframes = []
    for seconds in np.arange(0, _DURATION + time_step, time_step).tolist():
        keyframes.append((seconds, *state.tolist()))
        goal = leader_trajectory(seconds)
        if seconds >= 2 and abs(_compute_bearing(state, goal)) < _CAMERA.field_of_view / 2:
            state = step_pursuit(state, goal, time_step)
    return tuple(keyframes)


def _generate_walker(rng: np.random.Generator, path: Keyframes, garment: Garment) -> Walker:
    return Walker(
        path,
        *OUTFITS[rng.integers(len(OUTFITS))],
        height=rng.uniform(1.58, 1.92),
        width_scale=rng.uniform(0.82, 1.18),
        cadence=rng.uniform(0.75, 1.1),
        swing_amplitude=rng.uniform(0.6, 1.3),
        thermal_levels=ThermalLevels(rng.uniform(170, 210), rng.uniform(155, 195), rng.uniform(165, 220)),
        garment=garment,
    )


def _generate_leader_path(rng: np.random.Generator, y_sign: int) -> Keyframes:
    position = np.array(_LEADER_START)
    heading = 0.0
    waypoints = [(0.0, position), (4, position)]
    for stop, segments in zip(STOPS, _SEGMENTS, strict=True):
        for end_time, turn_degrees in segments:
            speed = rng.uniform(0.65, 0.85)
            turn = math.radians(turn_degrees + rng.uniform(-8, 8))
            times = range(round(waypoints[-1][0]) + 1, end_time + 1)
            for seconds in times:
                heading += turn / len(times)
                position = position + _rotate_offset(heading, speed, 0)
                waypoints.append((seconds, position))
        waypoints.append((stop[1], position))
        if stop == STOPS[1]:
            for delay, forward, left in _build_escape_path():
                waypoints.append((stop[1] + delay, position + _rotate_offset(heading, forward, left)))
            position = waypoints[-1][1]
            heading += math.radians(130)
    return tuple((seconds, float(x), y_sign * float(y)) for seconds, (x, y) in waypoints)


def _build_escape_path() -> list[tuple[float, float, float]]:
    """Return relative keyframes that pass the base on its left, and then circle it at 5 m until they are in view."""
    keyframes = [(0.7, -0.3, 0.7), (1.4, -1.7, 1.0), (3, -4.4, 1.0)]
    for seconds, angle in enumerate(map(math.radians, range(180, 487, 18)), start=5):
        keyframes.append((seconds, 5 * math.cos(angle) - _FOLLOWING_DISTANCE, 5 * math.sin(angle)))
    return keyframes


def _rotate_offset(heading: float, forward: float, left: float) -> Float64Array:
    cos = math.cos(heading)
    sin = math.sin(heading)
    return np.array([forward * cos - left * sin, forward * sin + left * cos])


def _generate_crossing_path(
    rng: np.random.Generator, leader_trajectory: KeyframeInterpolator, seconds: float, distance_ahead: float
) -> Keyframes:
    """Return a straight path of 12 s that crosses the leader's from a random side."""
    displacement = leader_trajectory(seconds) - leader_trajectory(seconds - 6)
    forward = displacement / np.linalg.norm(displacement)
    midpoint = leader_trajectory(seconds) + distance_ahead * forward
    angle = math.atan2(forward[1], forward[0]) + rng.choice([-1, 1]) * math.radians(rng.uniform(75, 105))
    offset = 6 * rng.uniform(1.0, 1.4) * np.array([math.cos(angle), math.sin(angle)])
    return (seconds - 6, *(midpoint - offset).tolist()), (seconds + 6, *(midpoint + offset).tolist())
