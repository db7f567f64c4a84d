"""Distractors: objects that resemble the target, but were seen beside it or where it could not be."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, field

import numpy as np

from ..core.compiled import Float32Array
from ..core.frame import Camera
from ..core.geometry import Box, Float64Array

MAX_DISTRACTORS = 8
ASSOCIATION_GATE = 0.6
"""Sides of the box within which an observation continues a distractor's track."""
MAX_DISTRACTOR_SPEED = 3.0
"""Sides of the box by which a distractor may have left its track, for each second since it was seen."""
POSITION_TIME_CONSTANT = 1.5
"""Seconds over which a distractor's position stops being known. Its appearance is kept."""
DESCRIPTOR_INTERVAL = 0.3
"""Seconds between two updates of any distractor's appearance. The first update of each is immediate."""


@dataclass(eq=False)
class Distractor:
    """A track in reference pixels and seconds, and its appearance in each camera."""

    centre: Float64Array
    seen_stamp: float
    confirmed_stamp: float
    """When it was last seen together with the target, or where the target could not be."""
    expiry_stamp: float
    velocity: Float64Array = field(default_factory=lambda: np.zeros(2))
    observation_count: int = 1
    descriptor_stamp: float = -math.inf
    embedding_stamp: float = -math.inf
    descriptors: dict[Camera, Float32Array] = field(default_factory=dict)
    embeddings: dict[Camera, Float32Array] = field(default_factory=dict)


class DistractorTracks:
    """The distractors around one target."""

    def __init__(self, stamp: float) -> None:
        self._distractors: list[Distractor] = []
        self._stamp = stamp
        self._descriptor_stamp = -math.inf

    def predict_positions(self, stamp: float, shift: Float64Array | None) -> None:
        """Advance to `stamp`, with the camera's `shift` in pixels."""
        step = stamp - self._stamp
        self._stamp = stamp
        self._distractors = [each for each in self._distractors if stamp < each.expiry_stamp]
        for distractor in self._distractors:
            if stamp - distractor.seen_stamp < POSITION_TIME_CONSTANT:
                distractor.centre = distractor.centre + step * distractor.velocity
            if shift is not None:
                distractor.centre = distractor.centre + shift

    def add_observation(self, box: Box, lifetime: float) -> Distractor | None:
        """Record an object in `box` that is a distractor for `lifetime` seconds. With 0 it only continues a track."""
        distance, distractor = min(self._compute_distances(box), key=operator.itemgetter(0), default=(0.0, None))
        if distractor is None or distance > ASSOCIATION_GATE + min(self._stamp - distractor.seen_stamp, 0.5):
            if not lifetime:
                return None
            if len(self._distractors) == MAX_DISTRACTORS:
                self._distractors.remove(
                    min(self._distractors, key=lambda s: s.seen_stamp + min(s.observation_count, 10) / 10)
                )
            self._distractors.append(Distractor(box.centre, self._stamp, self._stamp, self._stamp + lifetime))
            return self._distractors[-1]
        gap = self._stamp - distractor.seen_stamp
        if gap > 0:
            gain = max(1 / distractor.observation_count, -math.expm1(-gap / 0.3))
            distractor.velocity = distractor.velocity + gain / max(gap, 0.03) * (box.centre - distractor.centre)
            distractor.observation_count += 1
        distractor.centre = box.centre
        distractor.seen_stamp = self._stamp
        if lifetime:
            distractor.confirmed_stamp = self._stamp
            distractor.expiry_stamp = max(distractor.expiry_stamp, self._stamp + lifetime)
        return distractor

    def select_for_descriptor_update(self, seen: list[Distractor | None]) -> Distractor | None:
        """Return the one of the distractors just `seen` whose appearance is due. It needs two observations."""
        eligible = (each for each in seen if each and each.observation_count > 1)
        distractor = min(eligible, key=lambda each: each.descriptor_stamp, default=None)
        if distractor is None or (
            distractor.descriptors and self._stamp - self._descriptor_stamp < DESCRIPTOR_INTERVAL
        ):
            return None
        distractor.descriptor_stamp = self._descriptor_stamp = self._stamp
        return distractor

    def find_nearby(self, box: Box) -> tuple[list[Distractor], float]:
        """Return the distractors that could be in `box` and, from 0 to 1, how well it continues the track of one."""
        nearby = []
        association_score = 0.0
        for distance, distractor in self._compute_distances(box):
            if distance < 1 + MAX_DISTRACTOR_SPEED * (self._stamp - distractor.seen_stamp):
                nearby.append(distractor)
                recency = math.exp((distractor.confirmed_stamp - self._stamp) / POSITION_TIME_CONSTANT)
                proximity = math.exp(-2 * (distance / ASSOCIATION_GATE) ** 2)
                association_score = max(
                    association_score, min(distractor.observation_count / 4, 1) * recency * proximity
                )
        return nearby, association_score

    def clear(self) -> None:
        """Drop all distractors."""
        self._distractors = []

    def remove_distractors_at(self, box: Box) -> None:
        """Drop the tracks at `box`, which has proved to be the target."""
        self._distractors = [each for distance, each in self._compute_distances(box) if distance > ASSOCIATION_GATE / 2]

    def remap_pixels(self, scale: Float64Array, shift: Float64Array) -> None:
        """Change to other pixels: new = old × `scale` + `shift`."""
        for distractor in self._distractors:
            distractor.centre = distractor.centre * scale + shift
            distractor.velocity = distractor.velocity * scale

    def _compute_distances(self, box: Box) -> list[tuple[float, Distractor]]:
        """Return each distractor with its distance from `box`, in sides of that box."""
        x, y = box.x + box.width / 2, box.y + box.height / 2
        return [
            (math.hypot((x - each.centre.item(0)) / box.width, (y - each.centre.item(1)) / box.height), each)
            for each in self._distractors
        ]
