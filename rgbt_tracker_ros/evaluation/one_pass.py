"""The jobs of `evaluate`: each tracker starts on the first label or on a given box, and is never reset."""

from __future__ import annotations

from functools import lru_cache

from ..core.geometry import Box
from ..recordings import RecordingOptions, open_recording_from_options
from ..recordings.runner import RunOptions
from .results import NO_GROUND_TRUTH, RunResult
from .trackers import TrackerConfig, run_on_recording

SHIFTED_STARTS = (
    *((dx, dy, 1.0) for dx in (-0.1, 0.0, 0.1) for dy in (-0.1, 0.0, 0.1) if dx or dy),
    *((0.0, 0.0, scale) for scale in (0.8, 0.9, 1.1, 1.2)),
)
"""OTB's twelve starts for spatial robustness: the x and y shift as fractions of the box's size, and a scale."""

open_cached_recording = lru_cache(1)(open_recording_from_options)
"""Consecutive jobs share a recording, since opening one can mean decompressing a whole bag."""


def run_from_first_label(
    config: TrackerConfig, sequence: str, source: RecordingOptions, variant: str, shift_index: int | None
) -> list[RunResult]:
    """Run `config` on `source`, from the first label as moved by `SHIFTED_STARTS[shift_index]`, and score the run.

    `sequence` and `variant` identify the result.
    """
    recording = open_cached_recording(source)
    ground_truth = recording.require_ground_truth()
    stamp_ns, box = ground_truth.get_first_label()
    if shift_index is not None:
        dx, dy, scale = SHIFTED_STARTS[shift_index]
        box = Box.from_center(box.centre + box.size * (dx, dy), box.size * scale)
    trajectory = run_on_recording(config, recording, RunOptions(box, stamp_ns))
    return [RunResult.from_trajectory(config.name, sequence, trajectory, ground_truth, variant)]


def run_from_box(config: TrackerConfig, source: RecordingOptions, options: RunOptions) -> list[RunResult]:
    """Run `config` on `source` from the box in `options`, without ground truth."""
    trajectory = run_on_recording(config, open_cached_recording(source), options)
    return [RunResult.from_trajectory(config.name, source.name, trajectory, NO_GROUND_TRUTH)]
