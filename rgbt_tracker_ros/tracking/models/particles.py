"""The affine particle filter of both papers' models.

A particle's state is a row of centre x, centre y, width, height, rotation and skew: the papers' six parameters, with
scale and aspect multiplied out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.compiled import compiled
from ...core.frame import Camera
from ...core.geometry import Float64Array
from .base import Peak, Prior
from .builtin import ParticleSettings
from .search_window import SearchWindow

MAX_GROUP_COUNT = 3
GROUP_RADIUS = 0.25
"""Particles within this fraction of the target's size from the best one form a group. Groups are twice as far apart."""
MIN_GROUP_SCORE_RATIO = 0.5
"""The fraction of the highest score that another group must exceed."""
SCORE_EXPONENT = 8
"""The power to which scores are raised for averaging."""
CANDIDATE_STD = 0.07
"""The standard deviation of the candidates around a scout, as a fraction of the target's size."""
SCOUT_RADIUS_EXPONENT = 0.7
"""At 0.5 scouts would cover their disc evenly. More favours its centre."""
MIN_HARD_NEGATIVE_SHIFT = 0.4
"""As a fraction of the target's size."""
TILT_DECAY = 0.9
"""The fraction of rotation and skew that the next frame keeps. The box is upright, so they fade without evidence."""
GOLDEN_RATIO_CONJUGATE = 0.618034
"""Steps of this fraction of a turn cover a circle evenly, however many are taken."""


@dataclass
class ParticleContext:
    """The `Peak.context` of a particle filter."""

    window: SearchWindow
    ranked_scouts: Float64Array = field(default_factory=lambda: np.empty((0, 6)))
    """The first round's states, the best first."""
    codes: dict[Any, Any] = field(default_factory=dict)
    """The candidates' codes, for a model that learns from them."""


class ParticleFilter:
    """Draws one target's particles within `search_radius` target sizes, and groups them into peaks."""

    def __init__(self, settings: ParticleSettings, search_radius: Float64Array, rng: np.random.Generator) -> None:
        self._settings = settings
        self._search_radius = search_radius
        self._training_rng = rng
        # With its own generator, a search does not change the training samples.
        self._search_rng = np.random.default_rng(rng.integers(2**63))
        self._shape_stds = np.array(
            [settings.scale_spread, settings.aspect_spread, settings.rotation_spread, settings.skew_spread], float
        )
        self._tilt = 0.0, 0.0

    def draw_candidates(
        self, prior: Prior, context: ParticleContext, score_scouts: Callable[[Float64Array], NDArray[Any]]
    ) -> Float64Array:
        """Return the states to evaluate around `prior`.

        With the `scouts` setting they are drawn near the best of a wide first round, which `score_scouts` scores and
        `context` records. They are then few, so they come in opposite pairs, whose mean does not shift by chance.
        """
        settings = self._settings
        mean = np.array([*prior.centre.tolist(), *prior.size.tolist(), *self._tilt], float)
        max_shift = self._search_radius * mean[2:4]
        means, position_std = mean[None], float(settings.spread * prior.spread)
        if settings.scouts:
            radius = np.minimum(3 * position_std, max_shift)
            scouts = _generate_scouts(mean, settings.scouts, radius, self._search_rng.random())
            scores = score_scouts(scouts)
            context.ranked_scouts = scouts.take((-scores).argsort(), 0)
            means, _ = _group_particles(scouts, scores * prior.weight_at(scouts[:, 0], scouts[:, 1]), 1)
            position_std = CANDIDATE_STD * math.sqrt(mean[2] * mean[3])
        noise = self._search_rng.standard_normal((settings.candidates, 6))
        return _perturb_states(means, noise, position_std, self._shape_stds, max_shift, settings.scouts > 0)

    def find_peaks(
        self,
        prior: Prior,
        context: ParticleContext,
        states: Float64Array,
        scores: NDArray[Any],
        camera_scores: dict[Camera, NDArray[Any]],
    ) -> list[Peak]:
        """Return a peak with `context` for each group of `states`, by their non-negative `scores` weighted by `prior`.

        Its evidence is the entry of `camera_scores` for the group's best particle.
        """
        scores = scores * prior.weight_at(states[:, 0], states[:, 1]) + 1e-9
        means, best_indices = _group_particles(states, scores, self._settings.averaged)
        peaks = []
        for state, best in zip(means, best_indices.tolist(), strict=True):
            evidence = {camera: values.item(best) for camera, values in camera_scores.items()}
            tilt = state.item(4), state.item(5)
            peaks.append(Peak(state[:2], state[2:4], scores.item(best), evidence, tilt, context))
        return peaks

    def accept_peak(self, peak: Peak) -> tuple[Float64Array, ParticleContext]:
        """Centre the next frame's rotation and skew on `peak`. Return its state, and a context whose window fits it."""
        self._tilt = TILT_DECAY * peak.tilt[0], TILT_DECAY * peak.tilt[1]
        context = peak.context
        if context is None or not context.window.is_reusable_for(peak):
            context = ParticleContext(SearchWindow(peak.centre, peak.size))
        return np.array([*peak.centre.tolist(), *peak.size.tolist(), *peak.tilt], float), context

    def draw_training_states(
        self, state: Float64Array, context: ParticleContext, positive_count: int, negative_count: int
    ) -> Float64Array:
        """Return `positive_count` states on the target, the first of which is `state`, then `negative_count` around it.

        The first negative is a hard one: the best of the scouts in `context` that miss the target.
        """
        settings, rng = self._settings, self._training_rng
        max_shift = self._search_radius * state[2:4]
        states = state[None].repeat(positive_count + negative_count, 0)
        if positive_count > 1:
            shifts = rng.standard_normal((positive_count - 1, 2)) * (settings.jitter * math.sqrt(state[2] * state[3]))
            states[1:positive_count, :2] += shifts.clip(-max_shift, max_shift)
        if negative_count:
            negatives = states[positive_count:]
            _shift_negatives(negatives, rng.random(negative_count + 1), float(settings.clearance), max_shift)
            _copy_hard_negative(context.ranked_scouts, state, negatives[0])
        return states


def _group_particles(
    states: Float64Array, scores: Float64Array, averaged_count: int
) -> tuple[Float64Array, NDArray[np.intp]]:
    """Group nearby `states`. Return the mean of each group's best `averaged_count` by `scores`, and its best index."""
    return _average_groups(states, scores, (-scores).argsort(kind="stable"), averaged_count)


@compiled
def _average_groups(
    states: Float64Array, scores: Float64Array, order: NDArray[np.intp], averaged_count: int
) -> tuple[Float64Array, NDArray[np.intp]]:
    """Implement `_group_particles`, given the `order` of falling `scores`."""
    means = np.empty((MAX_GROUP_COUNT, 6))
    best_indices = np.empty(MAX_GROUP_COUNT, np.intp)
    is_suppressed = np.zeros(len(states), np.bool_)
    group = 0
    for rank, best in enumerate(order):
        if is_suppressed[best]:
            continue
        if group == MAX_GROUP_COUNT or (group and scores[best] <= MIN_GROUP_SCORE_RATIO * scores[order[0]]):
            break
        best_indices[group] = best
        for k in range(6):
            means[group, k] = states[best, k]
        member_count, weight_sum = 1, 1.0
        for index in order[rank + 1 :]:
            distance = max(
                abs(states[index, 0] - states[best, 0]) / states[best, 2],
                abs(states[index, 1] - states[best, 1]) / states[best, 3],
            )
            if distance < GROUP_RADIUS and member_count < averaged_count and not is_suppressed[index]:
                weight = (scores[index] / scores[best]) ** SCORE_EXPONENT
                member_count += 1
                weight_sum += weight
                for k in range(6):
                    means[group, k] += weight / weight_sum * (states[index, k] - means[group, k])
            is_suppressed[index] |= distance <= 2 * GROUP_RADIUS
        group += 1
    return means[:group], best_indices[:group]


@compiled
def _compute_spiral_direction(index: int, initial_turn: float) -> tuple[float, float]:
    """Return the unit vector of point `index` on a spiral that starts at `initial_turn`, a fraction of a circle."""
    angle = 2 * math.pi * (initial_turn + GOLDEN_RATIO_CONJUGATE * index)
    return math.cos(angle), math.sin(angle)


@compiled
def _generate_scouts(mean: Float64Array, count: int, radius: Float64Array, initial_turn: float) -> Float64Array:
    """Return `count` copies of the state `mean`, spread over an ellipse of `radius` on a spiral from `initial_turn`."""
    scouts = np.empty((count, 6))
    for index in range(count):
        for k in range(6):
            scouts[index, k] = mean[k]
        x, y = _compute_spiral_direction(index, initial_turn)
        distance = (index / count) ** SCOUT_RADIUS_EXPONENT
        scouts[index, 0] += x * distance * radius[0]
        scouts[index, 1] += y * distance * radius[1]
    return scouts


@compiled
def _perturb_states(
    means: Float64Array,
    noise: Float64Array,
    position_std: float,
    shape_stds: Float64Array,
    max_shift: Float64Array,
    in_pairs: bool,
) -> Float64Array:
    """Return a state from N(mean, Γ) for each row of unit `noise`. Each of `means` is the first of its share.

    Every mean but the first gets a fifth of the states. Γ is `position_std` in pixels, limited to `max_shift`, and
    `shape_stds` for scale, aspect, rotation and skew. With `in_pairs`, every second state mirrors the one before it.
    """
    states = np.empty(noise.shape)
    minor_count = len(noise) // 5
    start = 0
    for group in range(len(means)):
        count = minor_count if group else len(noise) - minor_count * (len(means) - 1)
        for member in range(count):
            index = start + member
            is_mirrored = in_pairs and member > 0 and member % 2 == 0
            row = index - 1 if is_mirrored else index
            sign = -1.0 if is_mirrored else 1.0 if member else 0.0
            scale, aspect = sign * shape_stds[0] * noise[row, 2], sign * shape_stds[1] * noise[row, 3]
            states[index, 2] = means[group, 2] * math.exp(scale + aspect)
            states[index, 3] = means[group, 3] * math.exp(scale - aspect)
            for k in range(2):
                shift = sign * position_std * noise[row, k]
                states[index, k] = means[group, k] + min(max(shift, -max_shift[k]), max_shift[k])
                states[index, 4 + k] = means[group, 4 + k] + sign * shape_stds[2 + k] * noise[row, 4 + k]
        start += count
    return states


@compiled
def _shift_negatives(
    states: Float64Array, uniform_noise: Float64Array, clearance: float, max_shift: Float64Array
) -> None:
    """Shift `states` in place to all sides, by between `clearance` of their size and `max_shift`.

    The first of `uniform_noise` rotates the directions, and each further one gives a state's distance.
    """
    for index in range(len(states)):
        direction = _compute_spiral_direction(index, uniform_noise[0])
        for k in range(2):
            min_shift = clearance * states[index, 2 + k]
            distance = min_shift + uniform_noise[index + 1] * max(max_shift[k] - min_shift, 0.0)
            states[index, k] += distance * direction[k] / max(abs(direction[0]), abs(direction[1]))


@compiled
def _copy_hard_negative(ranked_scouts: Float64Array, target: Float64Array, negative: Float64Array) -> None:
    """Move the state `negative` to the first of `ranked_scouts` that misses the state `target`, if there is one."""
    for index in range(len(ranked_scouts)):
        x, y = ranked_scouts[index, 0], ranked_scouts[index, 1]
        if max(abs(x - target[0]) / target[2], abs(y - target[1]) / target[3]) > MIN_HARD_NEGATIVE_SHIFT:
            negative[0], negative[1] = x, y
            return
