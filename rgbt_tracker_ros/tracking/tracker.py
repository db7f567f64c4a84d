"""One target in a stream of frames: the tracker of the Python API."""

from __future__ import annotations

import copy
import functools

import numpy as np

from ..cameras.health.checked_frame import CheckedFrame
from ..cameras.health.monitor import HealthMonitor
from ..core.errors import InputError
from ..core.estimate import Estimate
from ..core.frame import Frame
from ..core.geometry import Box
from .preprocessing import FramePreprocessor
from .settings import ShellSettings, TrackingSettings
from .target_tracker import TargetTracker, update_trackers


def start_target_tracker(
    settings: TrackingSettings, frame: CheckedFrame, box: Box
) -> tuple[FramePreprocessor, TargetTracker]:
    """Return a preprocessor that has seen `frame`, and a tracker of `box`. Raises `ValueError` if no image shows it."""
    if frame.bounds is not None and (frame.reference in frame.images or frame.mapping is None):
        box.validate((round(frame.bounds.width), round(frame.bounds.height)))
    preprocessor = FramePreprocessor()
    observation = preprocessor.preprocess_frame(frame, settings.shell.camera_motion)
    return preprocessor, TargetTracker(settings, observation, box)


class Tracker:
    """Follows one target through frames whose images the caller has decoded and paired."""

    def __init__(self, settings: TrackingSettings) -> None:
        self.settings = settings
        self.target: TargetTracker | None = None
        self._monitor = HealthMonitor(settings.reference_camera)
        self._preprocessor = FramePreprocessor()
        self._reference_bounds: Box | None = None

    def start(self, frame: Frame, box: Box) -> Estimate:
        """Follow what is in `box` of `frame`, instead of any earlier target. A refusal leaves that one running."""
        if not isinstance(box, Box):
            raise InputError(f"the box must be a Box, not {box!r}")
        box.validate()
        # What is known of the cameras holds if this frame continues the last. It is copied in case of a refusal.
        is_continuation = self._monitor.is_continuation_of_stream(frame)
        monitor = copy.deepcopy(self._monitor) if is_continuation else HealthMonitor(self.settings.reference_camera)
        checked = monitor.check_frame(frame)
        self._preprocessor, self.target = start_target_tracker(self.settings, checked, box)
        self._monitor = monitor
        self._reference_bounds = checked.reference_bounds
        return self.target.estimate

    def update(self, frame: Frame) -> Estimate:
        """Find the target in the next `frame`. Stamps must not go back. Another resolution counts as the same view."""
        if self.target is None:
            raise InputError("the tracker has no target: call start() before update()")
        checked = self._monitor.check_frame(frame)
        before = self._reference_bounds
        after = self._reference_bounds = checked.reference_bounds
        if before and after and after != before:
            self.target.remap_pixels((after.width / before.width, after.height / before.height), (0, 0))
        update_trackers([self.target], self._preprocessor.preprocess_frame(checked, self.settings.shell.camera_motion))
        return self.target.estimate


def warm_up(settings: TrackingSettings) -> None:
    """Load the networks, and compile or load all code that a tracker with `settings` runs, so that no frame waits."""
    _compile_kernels(settings.tracker, settings.shell.network)


@functools.cache
def _compile_kernels(name: str, has_network: bool) -> None:
    """Run the tracker `name` on synthetic frames: one camera, two cameras, and a search."""
    rgb = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    tracker = Tracker(TrackingSettings(tracker=name, shell=ShellSettings(network=has_network)))
    tracker.start(Frame(0.0, rgb), Box(20, 16, 16, 16))
    for index in range(1, 4):
        tracker.update(Frame(index / 30, rgb, rgb[..., 0]))
    tracker.update(Frame(0.2, np.zeros_like(rgb)))
