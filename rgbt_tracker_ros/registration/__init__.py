"""Estimation of the thermal-to-RGB homography, from image edges, a moving target or point correspondences."""

from .from_images import estimate_from_images
from .from_points import estimate_from_points
from .from_target import TargetTrajectory, estimate_from_target, find_single_moving_target
from .result import RegistrationResult
from .samples import Sample, sample_pairs

__all__ = [
    "RegistrationResult",
    "Sample",
    "TargetTrajectory",
    "estimate_from_images",
    "estimate_from_points",
    "estimate_from_target",
    "find_single_moving_target",
    "sample_pairs",
]
