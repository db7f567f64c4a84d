"""The output of every registration method."""

from dataclasses import dataclass

from ..cameras.calibration.registration import HomographyCalibration


@dataclass(frozen=True)
class RegistrationResult:
    """An estimated homography, and a phrase that describes the evidence for it."""

    registration: HomographyCalibration
    description: str
