"""The cases in which the optional features are timed, and the sequence that they share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from benchmark_sequence import BenchmarkSequence, Size
from numpy.typing import NDArray

from rgbt_tracker_ros import Box

CLICK_INTERVAL = 10  # frames
FIELD_OF_VIEW = math.pi / 3
DEFAULT_PARAMETERS = {
    "max_targets": 1,
    "rgb.field_of_view": FIELD_OF_VIEW,
    "rgb.frame_id": "camera",
    "acquire.mode": "none",
    "acquire.min_size": 1e5,  # A search runs completely, but starts no target.
    "thermal.ignore": [-9.0, -9.0, 1.0, 1.0],
    "range.source": "auto",
    "range.target_height": 0.0,
}


@dataclass(frozen=True)
class FeatureCase:
    """One row of the table. Scans, depth images and detections are sent with every frame."""

    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    has_target: bool = True
    is_truncated: bool = False
    has_clicks: bool = False
    has_viewer: bool = False
    has_depth: bool = False
    beam_count: int = 0
    detection_count: int = 0

    def verify_range_sources(self, range_sources: list[str]) -> None:
        """Raise an error unless `range_sources`, one lowercase name per target, shows that the feature was used."""
        expected = [self.parameters.get("range.source", "none")] if self.has_target else []
        if range_sources != expected:
            raise RuntimeError(f"{self.name}: the targets' range sources are {range_sources}, not {expected}")


_IGNORED_REGIONS = [float(value) for left in range(0, 2000, 100) for value in (left, 0, 50, 2000)]
CASES = (
    FeatureCase("no target", has_target=False),
    FeatureCase("no target, warm", {"acquire.mode": "warm"}, has_target=False),
    FeatureCase("no target, moving", {"acquire.mode": "moving"}, has_target=False),
    FeatureCase("one target"),
    FeatureCase("warm, and 20 ignored regions", {"acquire.mode": "warm", "thermal.ignore": _IGNORED_REGIONS}),
    FeatureCase("close up", is_truncated=True),
    FeatureCase(f"restarted by a click on every {CLICK_INTERVAL}th frame", has_clicks=True),
    FeatureCase("compressed annotated images", has_viewer=True),
    FeatureCase("range from height", {"range.source": "known_height", "range.target_height": 1.0}),
    FeatureCase("scans of 360 beams", {"range.source": "scan"}, beam_count=360),
    FeatureCase("scans of 10,000 beams", {"range.source": "scan"}, beam_count=10_000),
    FeatureCase("depth", {"range.source": "depth"}, has_depth=True),
    FeatureCase("1 detection", detection_count=1),
    FeatureCase("300 detections", detection_count=300),
)


class FeatureSequence(BenchmarkSequence):
    """One target at 3 m, with 30% of the height of an image of `size`, in front of a wall at 8 m."""

    def __init__(self, size: Size) -> None:
        super().__init__(size, round(0.3 * size[1]), seed=7)
        self._rng = np.random.default_rng(7)
        box_sizes = self._rng.uniform(0.03, 0.1, (299, 2)) * size[1]
        self._distractor_boxes = np.hstack([self._rng.uniform(0, 1, (299, 2)) * (size - box_sizes), box_sizes])
        self._wall_depth = self._rng.integers(7980, 8020, (size[1] + 8, size[0]), np.uint16)

    def get_start_box(self, frame_index: int, case: FeatureCase) -> Box:
        """Return the box in frame `frame_index`. If `case` is truncated, it extends below the image."""
        box = self.get_box(frame_index)
        return Box(box.x, box.y, box.width, 3.2 * box.height) if case.is_truncated else box

    def get_detections(self, frame_index: int, count: int) -> list[Box]:
        """Return `count` boxes: the target's in frame `frame_index`, and then those of static distractors."""
        return [self.get_box(frame_index), *(Box(*row) for row in self._distractor_boxes.tolist())][:count]

    def render_scan(self, frame_index: int, beam_count: int) -> dict[str, Any]:
        """Return the `LaserScan` fields of `beam_count` beams from the camera's position, in frame `frame_index`."""
        angles = np.linspace(-math.pi, math.pi, beam_count, endpoint=False)
        focal_length = self.size[0] / 2 / math.tan(FIELD_OF_VIEW / 2)
        azimuth = math.atan((self.size[0] / 2 - self.get_box(frame_index).centre[0]) / focal_length)
        ranges = np.where(np.abs(angles - azimuth) < 0.4 * self.target_size / focal_length, 3, 8)
        return {
            "ranges": (ranges + self._rng.normal(0, 0.01, beam_count)).astype(np.float32),
            "angle_min": -math.pi,
            "angle_increment": 2 * math.pi / beam_count,
            "range_min": 0.1,
            "range_max": 30.0,
        }

    def render_depth(self, frame_index: int) -> NDArray[np.uint16]:
        """Return the depth of frame `frame_index` in millimeters, aligned with the cameras."""
        depth = self._wall_depth[frame_index % 8 :][: self.size[1]].copy()
        x, y, width, height = map(int, self.get_box(frame_index))
        depth[y : y + height, x : x + width] -= 5000
        return depth
