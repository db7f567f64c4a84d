"""Tracks one target in a single camera, for registration from its two trajectories."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..cameras.image import CameraImage
from ..config.schema import Settings
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.estimate import Status
from ..registration.from_target import TargetTrajectory, compute_silhouette_centroid
from .recording import MessageRange, Recording, SkippedFrames
from .runner import RunOptions, run_pipeline


def track_target_path(
    recording: Recording, settings: Settings, options: RunOptions, messages: MessageRange
) -> TargetTrajectory:
    """Return the path of the box in `options` through `messages`, in the reference camera of `recording`.

    Its times are on the RGB camera's clock, by the thermal offset in `settings`.
    """
    camera = recording.reference
    offset_seconds = settings.pairing.thermal_offset if camera == "thermal" else 0
    camera_messages = (
        message
        for message in messages
        if isinstance(message, SkippedFrames)
        or (isinstance(message.item, CameraImage) and message.item.camera == camera)
    )
    rows = []
    for frame_result in run_pipeline(recording, replace(settings, sync="nearest"), options, camera_messages):
        image = getattr(frame_result.result.frame, camera)
        estimate = frame_result.result.targets[0].estimate if frame_result.result.targets else None
        if frame_result.image_stamp_ns and image is not None and estimate and estimate.status is Status.TRACKING:
            seconds = frame_result.image_stamp_ns / NANOSECONDS_PER_SECOND + offset_seconds
            # The origin of box coordinates is half a pixel from that of point coordinates.
            rows.append((seconds, *(estimate.box.centre - 0.5), *compute_silhouette_centroid(image, estimate.box)))
    if not rows:
        raise InputError(f"the target could not be tracked in the {camera} camera")
    table = np.array(rows)
    return TargetTrajectory(table[:, 0], table[:, 1:3], table[:, 3:])
