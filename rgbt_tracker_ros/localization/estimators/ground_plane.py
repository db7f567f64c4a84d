"""Range from where the target stands on flat ground."""

from __future__ import annotations

import math

from ..box_history import BoxHistory
from ..box_rays import CENTER, EDGE_STD_PIXELS, MAX_ELEVATION_SINE, BoxRays
from ..camera_pose import CameraPose
from ..measurement import RangeMeasurement, create_box_measurement
from ..state import RangeSource
from .base import RangeEstimator


class GroundPlaneEstimator(RangeEstimator):
    """A foot that is seen at a depression d is the camera's height / tan d away, horizontally."""

    source = RangeSource.GROUND_PLANE
    uses_box = True

    @property
    def is_available(self) -> bool:
        settings = self.inputs.settings.range
        return bool(settings.ground_frame or settings.camera_height)

    def measure_from_box(self, history: BoxHistory, box_rays: BoxRays, pose: CameraPose) -> RangeMeasurement | None:
        if not box_rays.is_fully_visible or pose.height <= 0:
            return None
        slope_error = self.inputs.settings.range.ground_error
        center_sine = float(box_rays.rays[CENTER] @ pose.up)
        if center_sine < -MAX_ELEVATION_SINE:
            # From overhead the box shows no foot. The target's centre is above the ground by about its own size.
            bias = math.hypot(box_rays.angular_size.max(), slope_error)
            return create_box_measurement(self.source, pose.height / -center_sine, 0.1 * bias, bias)
        foot, _, _ = box_rays.find_upright_sides(pose.up)
        depression = -math.asin(max(float(box_rays.rays[foot] @ pose.up), -1))
        if not 0 < depression < math.pi / 2:
            return None
        distance = pose.height / math.tan(depression) / math.cos(math.asin(center_sine))
        height_pixels = box_rays.get_length_from(foot)
        focal_length = box_rays.camera_model.focal[1]
        angle_noise = math.hypot(box_rays.size_noise / 2 * height_pixels, 2 * EDGE_STD_PIXELS) / focal_length
        foot_error = math.hypot(box_rays.error.centre, box_rays.error.size / 2)
        angle_bias = math.hypot(foot_error * height_pixels / focal_length, EDGE_STD_PIXELS / focal_length, slope_error)
        relative_error_per_radian = 2 / math.sin(2 * depression)
        noise = relative_error_per_radian * angle_noise
        return create_box_measurement(self.source, distance, noise, relative_error_per_radian * angle_bias)
