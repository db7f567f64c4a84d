"""Computes the targets' 3D states from their boxes.

No frame is delayed. A frame whose TF has not arrived waits in a queue, and meanwhile the states are predicted from
earlier frames. A late depth image or scan is measured where the target was at its stamp.
"""

from __future__ import annotations

import contextlib
import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..cameras.calibration.camera_model import CameraModel
from ..cameras.calibration.camera_rig import CameraRig
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.estimate import Estimate, Status
from ..core.geometry import BoxError
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import TransformBuffer
from ..tracking.models.registry import MODELS
from .box_history import BoxHistory
from .box_rays import CENTER, BoxRays, find_truncated_sides
from .camera_pose import CameraPose, CameraPoseLookup
from .depth_camera import DepthCamera
from .estimators import RANGE_ESTIMATORS
from .estimators.base import RangeEstimator, RangeInputs
from .gated_filter import MotionModel
from .lidar import Lidar
from .measurement import RangeMeasurement
from .settings import LocalizationSettings
from .stamp_ambiguity import StampAmbiguity
from .state import State3D
from .target_localization import TargetLocalization

_ZERO_CONFIDENCE_BOX_ERROR = 0.2
"""The additional error of a box whose confidence is 0, as a fraction of its size."""
_MAX_PENDING_FRAMES = 512


class Target(Protocol):
    """What the localizer reads of a track."""

    id: int
    localization: TargetLocalization

    @property
    def estimate(self) -> Estimate: ...


@dataclass(eq=False)
class _PendingBox:
    """One target's box on one frame."""

    target_id: int
    localization: TargetLocalization
    history: BoxHistory
    """If it is no longer `localization.history`, the filter has been reset since, and this box is stale."""
    box_rays: BoxRays
    sensor_measurement: RangeMeasurement | None = None


@dataclass(frozen=True, eq=False)
class _PendingFrame:
    """A frame whose boxes wait for the camera pose from TF."""

    time: float
    stamp_ns: int
    boxes: list[_PendingBox]


class TargetLocalizer:
    """Updates each target's `TargetLocalization`. Depth images go to `depth_camera`, and laser scans to `lidar`."""

    def __init__(
        self, settings: LocalizationSettings, rig: CameraRig, transforms: TransformBuffer, log: ThrottledLogger
    ) -> None:
        self.depth_camera = DepthCamera(settings.depth, rig, settings.reference_camera, transforms, log)
        self.lidar = Lidar(transforms, log)
        self._inputs = RangeInputs(
            settings, rig, self.depth_camera, self.lidar, StampAmbiguity(settings.reference_camera, log)
        )
        self._estimators = [estimator_class(self._inputs) for estimator_class in RANGE_ESTIMATORS]
        self._rig = rig
        self._transforms = transforms
        self._log = log
        self._poses = self._create_pose_lookup()
        self._pending_frames: deque[_PendingFrame] = deque()
        self._pose_time: float | None = None
        """The time of the last frame that had a camera pose."""
        self._camera_position = np.zeros(3)
        """The camera's position at `_pose_time`."""
        self._camera_position_error = np.zeros(3)
        """How far the camera moved between the earliest possible capture time of that frame and its stamp."""
        self._has_tf_timed_out = False
        """Whether a frame since `_pose_time` was dropped for lack of TF."""

    def describe_missing_inputs(self) -> str:
        """Return what must be supplied before any target can have a position in a named frame, or "" if nothing."""
        reference = self._settings.reference_camera
        source = self._settings.range.source
        causes = []
        if self._rig.camera_models[reference] is None:
            remedy = f"publish camera_info, or set {reference}.field_of_view"
            causes.append(f"the {reference} camera has no intrinsics ({remedy})")
        if not self._rig.intrinsics[reference].frame_id:
            causes.append(f"the {reference} images have no frame_id (set {reference}.frame_id)")
        if source == "none":
            causes.append("range.source is none")
        elif not self._get_active_estimators():
            causes.append(
                f"range.source: {source} has no input "
                "(publish depth or scan, or set range.target_height, range.camera_height or range.ground_frame)"
            )
        return "; ".join(causes)

    def apply_settings(self, settings: LocalizationSettings, targets: Collection[Target]) -> None:
        """Apply `settings`. The filters of `targets` restart if `fixed_frame` or a range parameter has changed."""
        self._inputs.settings = settings
        self.depth_camera.intrinsics.settings = settings.depth
        self._update_pose_lookup(targets)

    def reset_filters(self, targets: Collection[Target]) -> None:
        """Discard the 3D states of `targets`, and the frames that wait for TF."""
        for target in targets:
            target.localization.reset_filter()
            target.localization.needs_full_box = False
        self._pose_time = None
        self._pending_frames.clear()

    def localize_targets(
        self, time: float, stamp_ns: int, targets: Collection[Target], alternative_offsets_ns: tuple[int, ...] = ()
    ) -> None:
        """Update all running `targets` for one frame. `time` is monotonic (s); `stamp_ns` is on the clock of TF.

        `alternative_offsets_ns` are the offsets that `stamp_ns` may still need. Sensor ranges must hold for each.
        """
        self._inputs.stamp_ambiguity.offsets_ns = alternative_offsets_ns
        settings = self._settings
        reference = settings.reference_camera
        max_depth_age_ns = round(settings.depth.max_age * NANOSECONDS_PER_SECOND)
        self.depth_camera.buffer.messages.remove_before(stamp_ns + min((0, *alternative_offsets_ns)) - max_depth_age_ns)
        self._update_pose_lookup(targets)
        for target in targets:
            target.localization.needs_full_box = False
            if target.localization.start_truncated_sides is None:
                target.localization.record_start_box(target.estimate.box, self._rig.get_image_size(reference))
        has_targets = any(target.estimate.status is not Status.LOST for target in targets)
        camera_model = self._rig.camera_models[reference]
        estimators = self._get_active_estimators()
        if camera_model is None and has_targets and estimators:
            text = f"There is no 3D state without intrinsics. Publish camera_info, or set {reference}.field_of_view"
            self._log.warn_throttled("no intrinsics", text, stamp_ns, interval=60)
        if camera_model is None or not has_targets or settings.range.source == "none":
            self.reset_filters(targets)
            return

        boxes = [box for target in targets if (box := self._record_box(target, time, stamp_ns, camera_model))]
        for estimator in estimators:
            if unmeasured := [box for box in boxes if box.sensor_measurement is None]:
                measurements = estimator.measure_with_sensor(stamp_ns, [box.history for box in unmeasured])
                for box, measurement in zip(unmeasured, measurements, strict=True):
                    box.sensor_measurement = measurement
        self._pending_frames.append(_PendingFrame(time, stamp_ns, boxes))
        self._process_pending_frames(time, estimators)
        has_pose = self._pose_time is not None and not (
            self._has_tf_timed_out and time - self._pose_time > settings.filter.max_tf_delay
        )
        for target in targets:
            target.localization.state = self._predict_state(target.localization, time) if has_pose else None

    @property
    def _settings(self) -> LocalizationSettings:
        return self._inputs.settings

    @property
    def _motion_model(self) -> MotionModel:
        return MotionModel(self._settings.filter.agility, self._poses.is_world_fixed)

    def _predict_state(self, localization: TargetLocalization, time: float) -> State3D | None:
        state = localization.filter.predict_state(
            time, self._motion_model, self._poses.state_frame, self._camera_position
        )
        error = self._camera_position_error
        if state is None or not error.any():
            return state
        return replace(state, position_covariance=state.position_covariance + np.outer(error, error))

    def _update_camera_position(self, pose: CameraPose, stamp_ns: int) -> None:
        self._camera_position = pose.matrix[:3, 3]
        self._camera_position_error = np.zeros(3)
        if offset_ns := min((0, *self._inputs.stamp_ambiguity.offsets_ns)):
            with contextlib.suppress(LookupError):
                earlier_position = self._poses.lookup_matrix(stamp_ns + offset_ns)[:3, 3]
                self._camera_position_error = self._camera_position - earlier_position

    def _create_pose_lookup(self) -> CameraPoseLookup:
        camera_frame = self._rig.intrinsics[self._settings.reference_camera].frame_id
        state_frame = self._settings.fixed_frame.lstrip("/") or camera_frame
        return CameraPoseLookup(camera_frame, state_frame, self._settings.range, self._transforms, self._log)

    def _update_pose_lookup(self, targets: Collection[Target]) -> None:
        if (poses := self._create_pose_lookup()) != self._poses:
            self._poses = poses
            self.reset_filters(targets)

    def _get_active_estimators(self) -> list[RangeEstimator]:
        return [
            estimator
            for estimator in self._estimators
            if self._settings.range.source in ("auto", estimator.source.name.lower()) and estimator.is_available
        ]

    def _record_box(self, target: Target, time: float, stamp_ns: int, camera_model: CameraModel) -> _PendingBox | None:
        """Add the box of `target` to its history and return it, if the target was seen on this frame."""
        estimate = target.estimate
        localization = target.localization
        if estimate.status is Status.LOST:
            localization.reset_filter()
            return None
        box_error = self._compute_box_error(estimate.confidence)
        box_rays = BoxRays(estimate.box, camera_model, box_error, localization.start_truncated_sides or frozenset())
        if estimate.status is not Status.TRACKING or not math.isfinite(box_rays.rays[CENTER, 2]):
            localization.history.clear_boxes()
            return None
        localization.history.add_box(time, stamp_ns, box_rays, max(estimator.max_age for estimator in self._estimators))
        return _PendingBox(target.id, localization, localization.history, box_rays)

    def _compute_box_error(self, confidence: float) -> BoxError:
        configured = self._settings.filter.box_error
        errors = (configured, configured) if configured else MODELS[self._settings.tracker].box_error
        return BoxError(*(math.hypot(error, _ZERO_CONFIDENCE_BOX_ERROR * (1 - confidence)) for error in errors))

    def _process_pending_frames(self, time: float, estimators: list[RangeEstimator]) -> None:
        """Filter the pending frames that TF covers, in order, and drop those that it never will."""
        max_delay = self._settings.filter.max_tf_delay
        uses_ground = any(estimator.uses_box for estimator in estimators)
        frames = self._pending_frames
        while frames:
            frame = frames[0]
            requires_ground = not all(box.sensor_measurement for box in frame.boxes)
            try:
                pose = self._poses.lookup_pose(frame.stamp_ns, uses_ground=uses_ground, requires_ground=requires_ground)
            except LookupError as error:
                may_wait = time - frame.time <= max_delay and len(frames) < _MAX_PENDING_FRAMES
                # If TF covers the newest frame but not this one, it began after this one.
                if may_wait and not self._has_pose(frames[-1].stamp_ns, uses_ground):
                    return
                self._has_tf_timed_out = True
                if time - (frame.time if self._pose_time is None else self._pose_time) > max_delay:
                    self._warn_missing_pose(error, frame.stamp_ns)
            else:
                self._pose_time = frame.time
                self._update_camera_position(pose, frame.stamp_ns)
                self._has_tf_timed_out = False
                for box in frame.boxes:
                    self._update_filter(box, frame, pose, estimators)
            frames.popleft()

    def _has_pose(self, stamp_ns: int, uses_ground: bool) -> bool:
        try:
            self._poses.lookup_pose(stamp_ns, uses_ground=uses_ground, requires_ground=True)
        except LookupError:
            return False
        return True

    def _update_filter(
        self, box: _PendingBox, frame: _PendingFrame, pose: CameraPose, estimators: list[RangeEstimator]
    ) -> None:
        measurement = box.sensor_measurement
        for estimator in estimators:
            measurement = measurement or estimator.measure_from_box(box.history, box.box_rays, pose)
            estimator.update_model(box.history, box.box_rays, pose, frame.time)
        if box.history is not box.localization.history:
            return
        if measurement is None:
            box.localization.filter.record_missing_range()
            if box.localization.start_truncated_sides and any(estimator.uses_box for estimator in estimators):
                self._request_full_box(box, frame.stamp_ns)
            return
        origin = pose.matrix[:3, 3]
        sensor_stamp_ns = measurement.sensor_stamp_ns or frame.stamp_ns
        if sensor_stamp_ns != frame.stamp_ns:
            with contextlib.suppress(LookupError):
                origin = self._poses.lookup_matrix(sensor_stamp_ns)[:3, 3]
        age = (frame.stamp_ns - sensor_stamp_ns) / NANOSECONDS_PER_SECOND
        box.localization.filter.apply_measurement(
            frame.time, self._motion_model, pose.matrix, box.box_rays, measurement, origin, age
        )

    def _request_full_box(self, box: _PendingBox, stamp_ns: int) -> None:
        localization = box.localization
        localization.needs_full_box |= not find_truncated_sides(box.box_rays.box, box.box_rays.camera_model.size)
        if not localization.has_logged_truncation:
            localization.has_logged_truncation = True
            text = f"Target {box.target_id} gets no range from its box, as it was started at the image's edge"
            remedy = "It will once the thermal camera shows all of it, or it is restarted with an untruncated box"
            self._log.warn_throttled("truncated", f"{text}. {remedy}", stamp_ns, interval=0)

    def _warn_missing_pose(self, error: LookupError, stamp_ns: int) -> None:
        settings = self._settings
        camera_frame = self._poses.camera_frame
        cause = error if camera_frame else f"it has no frame_id. Set {settings.reference_camera}.frame_id"
        frame_id = settings.fixed_frame or settings.range.ground_frame
        self._log.warn_throttled(
            "tf", f"No 3D state: no transform from {camera_frame!r} to {frame_id!r}: {cause}", stamp_ns
        )
