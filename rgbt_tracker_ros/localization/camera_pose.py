"""The reference camera's pose in the frame of the 3D states, and over the ground."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..core.geometry import Float64Array
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import TransformBuffer, TransformConnectivityError
from .settings import RangeSettings


@dataclass(frozen=True, eq=False)
class CameraPose:
    """The camera's pose at one frame's stamp."""

    matrix: Float64Array
    """4×4, from the optical frame to the frame of the 3D states."""
    up: Float64Array
    """The vertical, as a unit vector in the optical frame."""
    height: float
    """Metres above the ground, or 0 if unknown."""


@dataclass(frozen=True)
class CameraPoseLookup:
    """Looks up the pose of `camera_frame` in `state_frame`. The 3D filters are valid while its fields stay equal."""

    camera_frame: str
    state_frame: str
    settings: RangeSettings
    transforms: TransformBuffer
    log: ThrottledLogger

    @property
    def is_world_fixed(self) -> bool:
        """Whether `state_frame` is fixed in the world, and is not the camera's frame."""
        return self.state_frame != self.camera_frame

    def lookup_matrix(self, stamp_ns: int) -> Float64Array:
        """Return `CameraPose.matrix` at `stamp_ns`. Raises `LookupError` if TF lacks it."""
        if not self.is_world_fixed:
            return np.eye(4)
        return self.transforms.lookup_transform(self.state_frame, self.camera_frame, stamp_ns)

    def lookup_pose(self, stamp_ns: int, *, uses_ground: bool, requires_ground: bool) -> CameraPose:
        """Return the pose at `stamp_ns`, with the vertical and the height from `range.ground_frame` if `uses_ground`.

        Raises `LookupError` if TF lacks `state_frame` at that stamp, or the ground frame if `requires_ground`. A ground
        frame that is not in the camera's TF tree is only logged, so that it does not block the other estimators.
        """
        settings = self.settings
        matrix = self.lookup_matrix(stamp_ns)
        if uses_ground and settings.ground_frame:
            try:
                ground = self.transforms.lookup_transform(settings.ground_frame, self.camera_frame, stamp_ns)
            except TransformConnectivityError as error:
                self.log.warn_throttled("ground", f"range.ground_frame is not used: {error}", stamp_ns)
            except LookupError:
                if requires_ground:
                    raise
            else:
                return CameraPose(matrix, ground[2, :3], float(ground[2, 3]))
        pitch = settings.camera_pitch
        up = matrix[2, :3] if self.is_world_fixed else np.array([0, -math.cos(pitch), -math.sin(pitch)])
        return CameraPose(matrix, up, settings.camera_height)
