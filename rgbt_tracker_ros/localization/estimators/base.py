"""The interface of a range estimator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from ...cameras.calibration.camera_rig import CameraRig
from ..box_history import BoxHistory
from ..box_rays import BoxRays
from ..camera_pose import CameraPose
from ..depth_camera import DepthCamera
from ..lidar import Lidar
from ..measurement import RangeMeasurement
from ..settings import LocalizationSettings
from ..stamp_ambiguity import StampAmbiguity
from ..state import RangeSource


@dataclass(eq=False)
class RangeInputs:
    """The inputs that all range estimators share. `settings` is replaced when a parameter changes."""

    settings: LocalizationSettings
    rig: CameraRig
    depth_camera: DepthCamera
    lidar: Lidar
    stamp_ambiguity: StampAmbiguity


class RangeEstimator(ABC):
    """One source of range. It overrides `measure_with_sensor` or `measure_from_box`.

    It holds no state of any target: what it learns goes into `history.models[source]`.
    """

    source: ClassVar[RangeSource]
    uses_box: ClassVar[bool] = False
    """Whether it overrides `measure_from_box`, and so needs the camera's pose and an untruncated start box."""

    def __init__(self, inputs: RangeInputs) -> None:
        self.inputs = inputs

    @property
    @abstractmethod
    def is_available(self) -> bool:
        """Whether it has its parameters or its sensor's messages. If not, none of its methods is called."""

    @property
    def max_age(self) -> float:
        """Seconds by which its sensor's messages may trail a frame."""
        return 0.0

    def measure_with_sensor(self, stamp_ns: int, histories: list[BoxHistory]) -> list[RangeMeasurement | None]:
        """Return a measurement for each of `histories`, as soon as the frame of `stamp_ns` is tracked."""
        return [None] * len(histories)

    def measure_from_box(self, history: BoxHistory, box_rays: BoxRays, pose: CameraPose) -> RangeMeasurement | None:
        """Return a measurement from `box_rays`, a box of the target of `history`, once TF has given its `pose`."""
        return None

    def update_model(self, history: BoxHistory, box_rays: BoxRays, pose: CameraPose, time: float) -> None:
        """Update `history.models` from `box_rays` at `pose` and `time` (s), whichever estimator gave the range."""
        return None
