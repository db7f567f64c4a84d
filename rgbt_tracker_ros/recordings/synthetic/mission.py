"""A closed-loop simulation, in which the base pursues the positions that a tracker reports."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...core.geometry import Float64Array
from ..ground_truth import GroundTruth
from .night import step_pursuit
from .recording import SyntheticRecording, stamp_to_scene_time
from .scene_description import KeyframeInterpolator, Scene

_GOAL_TIMEOUT = 0.5  # s without a new goal, after which the base stops


@dataclass(frozen=True)
class MissionMetrics:
    """The results of a mission. Distances are horizontal, in meters."""

    final_distance: float  # from the base to the leader
    max_wrong_goal_duration: (
        float  # s: the longest pursuit of goals that were nearer to another walker than to the leader
    )
    goal_fraction: float  # the fraction of the time in which the base had a goal
    median_error: float  # between the goals and the leader's positions


class Mission(SyntheticRecording):
    """Iterate over it once, and pass each estimated position of the first target of `scene` to `set_goal`."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene, base=self._advance_base)
        self._base_state = KeyframeInterpolator(scene.base)(0)
        self._time = 0.0
        self._goal: Float64Array | None = None
        self._goal_time = 0.0
        self._goal_errors: list[float] = []
        self._is_wrong_goal = False
        self._wrong_goal_duration = 0.0
        self._max_wrong_goal_duration = 0.0
        self._pursuit_duration = 0.0

    def set_goal(self, stamp_ns: int, position: Float64Array) -> None:
        """Pursue `position`, which is in the world frame and was measured at `stamp_ns`."""
        self._goal = position
        self._goal_time = seconds = stamp_to_scene_time(stamp_ns)
        leader_distance, *other_distances = (
            math.dist(position[:2], self.renderer.position(seconds, index)[:2])
            for index in self.renderer.list_present_walkers(seconds)
        )
        self._goal_errors.append(leader_distance)
        self._is_wrong_goal = min(other_distances, default=math.inf) < leader_distance
        if not self._is_wrong_goal:
            self._wrong_goal_duration = 0.0

    @property
    def metrics(self) -> MissionMetrics:
        """The metrics up to the last rendered time."""
        return MissionMetrics(
            math.dist(self._base_state[:2], self.renderer.position(self._time)[:2]),
            self._max_wrong_goal_duration,
            self._pursuit_duration / max(self._time, 1e-9),
            float(np.median(self._goal_errors)) if self._goal_errors else math.nan,
        )

    def _advance_base(self, seconds: float) -> Float64Array:
        time_step = seconds - self._time
        if time_step > 0:
            self._time = seconds
            if self._goal is not None and seconds - self._goal_time <= _GOAL_TIMEOUT:
                self._base_state = step_pursuit(self._base_state, self._goal, time_step)
                self._pursuit_duration += time_step
                self._wrong_goal_duration += time_step * self._is_wrong_goal
                self._max_wrong_goal_duration = max(self._max_wrong_goal_duration, self._wrong_goal_duration)
        return self._base_state

    def _read_ground_truth(self) -> GroundTruth | None:
        """The boxes are not known in advance, since they depend on the base's trajectory."""
        return None
