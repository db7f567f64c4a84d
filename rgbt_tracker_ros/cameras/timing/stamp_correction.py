"""Corrects stamps that are too early, and only on the evidence of image motion.

usb_cam 0.8.1 drops the fraction of a second from its offset to the system clock, so its stamps are 0 to 1 s early, by
a new amount at each start. Correct stamps on a slow link show the same lag (arrival time minus stamp). The lag
therefore only proposes an offset, which the motion in the other camera's images or in TF confirms or refutes.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ...core.clock import to_nanoseconds, to_seconds
from ...core.frame import CAMERAS, Camera
from ...core.geometry import Float64Array
from ...core.throttled_log import ThrottledLogger
from ...core.transform_buffer import TransformBuffer
from ..calibration.camera_rig import CameraRig
from ..image import ReceivedImage, get_other_camera
from ..settings import PairingSettings, SourceSettings
from .clocks import ClockStatus
from .motion_evidence import CrossCameraEvidence, RotationEvidence
from .restart_detector import LAG_JITTER_NS, LAG_WINDOW_NS, RestartDetector
from .timeline import Timeline

_MAX_NORMAL_LAG_NS = to_nanoseconds(0.12)
"""Exposure, transfer and decoding explain a lag up to this."""
_MAX_CORRECTION_NS = to_nanoseconds(1.3)
"""A larger lag means another clock, or a recording."""
_EVIDENCE_TIMEOUT_NS = to_nanoseconds(3)
"""After this long without evidence, a skew is reported to the user. The measurement continues."""
_POSE_STEP_NS = to_nanoseconds(0.2)
_NOMINAL_RANGE = 5.0
_MAX_POSITION_AMBIGUITY = 0.15
"""Metres by which a point at `_NOMINAL_RANGE` (m) may depend on whether the stamps are early."""


class StampCorrector:
    """Sets the offsets of `timeline`: `pairing.thermal_offset`, and the corrections that the evidence supports."""

    def __init__(
        self, timeline: Timeline, rig: CameraRig, transforms: TransformBuffer, warnings: ThrottledLogger
    ) -> None:
        self._timeline = timeline
        self._reference = timeline.reference
        self._secondary = get_other_camera(timeline.reference)
        self._rig = rig
        self._transforms = transforms
        self._warnings = warnings
        self._corrections_ns = dict.fromkeys(CAMERAS, 0)
        self._thermal_offset_ns = 0
        self._is_enabled = dict.fromkeys(CAMERAS, False)
        self._last_images: dict[Camera, ReceivedImage] = {}
        self._restart_detectors = {camera: RestartDetector() for camera in CAMERAS}
        self._is_correction_verified = True
        """Whether TF has confirmed the reference camera's correction. The other camera gives only a relative offset."""
        self._fixed_frame = ""
        self._jump_count = self._loop_count = 0
        self._reset_measurements()

    def apply_settings(self, settings: SourceSettings) -> None:
        """Apply the `stamps`, `pairing` and `fixed_frame` parameters of `settings`."""
        self._fixed_frame = settings.fixed_frame
        pairing = settings.pairing
        # A user who has set an offset, or allowed for a slow link, knows more about the clocks than can be measured.
        is_default = not pairing.thermal_offset and pairing.max_skew <= PairingSettings().max_skew
        self._thermal_offset_ns = to_nanoseconds(pairing.thermal_offset)
        for camera in CAMERAS:
            self._is_enabled[camera] = is_default and getattr(settings, camera).stamps == "auto"
            self._set_correction(camera, self._corrections_ns[camera] if self._is_enabled[camera] else 0)

    @property
    def is_lag_unexplained(self) -> bool:
        """Whether the reference camera's stamps may be early or overcorrected, and no evidence has decided that yet."""
        return self._may_be_early or self._min_offset_ns < 0

    @property
    def _min_offset_ns(self) -> int:
        """The offset that would undo the reference camera's correction if TF has not confirmed it, or else 0."""
        return 0 if self._is_correction_verified else min(-self._corrections_ns[self._reference], 0)

    @property
    def _may_be_early(self) -> bool:
        is_suspicious = _MAX_NORMAL_LAG_NS < self._lag_ns < _MAX_CORRECTION_NS and self._is_enabled[self._reference]
        return is_suspicious and abs(self._lag_ns - self._verified_lag_ns) > _MAX_NORMAL_LAG_NS

    @property
    def alternative_offsets_ns(self) -> tuple[int, ...]:
        """The offsets other than 0 that the reference camera's stamps may need. Empty if they are reliable."""
        may_have_restarted = self._restart_detectors[self._reference].is_pending and (
            self._corrections_ns[self._reference] or self._verified_lag_ns
        )
        max_offset_ns = self._lag_ns if self._may_be_early or may_have_restarted else 0
        return tuple(filter(None, (self._min_offset_ns, max_offset_ns)))

    def get_shared_correction_ns(self, lag_ns: int) -> int:
        """Return the reference camera's correction if a sensor's `lag_ns` is as large, as for RGB-D depth; else 0."""
        correction_ns = self._corrections_ns[self._reference]
        return correction_ns if 0 < correction_ns < lag_ns + LAG_JITTER_NS else 0

    def is_pose_reliable(self, stamp_ns: int) -> bool:
        """Return whether the reference camera's pose at `stamp_ns` is valid for all `alternative_offsets_ns`."""
        if not self.alternative_offsets_ns:
            return True
        start_ns = stamp_ns + self._min_offset_ns
        frames = self._list_world_frames()
        # The localizer would wait for late TF, and then use it. TF that is as late as the images shares their link.
        if self._fixed_frame in frames and not any(
            self._get_poses(self._fixed_frame, time_ns) for time_ns in (start_ns, start_ns - LAG_JITTER_NS)
        ):
            condition = f"TF does not cover its stamps in {self._fixed_frame!r}"
            advice = "Publish TF sooner, or set"
        elif any(self._has_moved(frame, start_ns) for frame in frames):
            condition = "the camera moves"
            advice = "A turn will show whether the link is slow or the stamps are early. Or set"
        else:
            return True
        lag = to_seconds(self._lag_ns - self._min_offset_ns)
        text = (
            f"{self._last_images[self._reference].original.source}: 3D states are withheld while {condition}, "
            f"because its images arrive {lag:.2f} s after their stamps. {advice} {self._reference}.stamps to header "
            "for a slow link, or to arrival for early stamps"
        )
        self._warnings.warn_throttled(("ambiguous stamps", advice), text, self._timeline.now_ns, interval=60)
        return False

    def update_corrections(self) -> None:
        """Examine each camera's newest image, and correct its stamps if there is enough evidence."""
        timeline = self._timeline
        if timeline.loop_count != self._loop_count:
            self._loop_count = timeline.loop_count
            for camera in CAMERAS:
                self._set_correction(camera, 0)
        for camera, stream in timeline.streams.items():
            if timeline.jump_count != self._jump_count:
                self._reset_measurements()
            if (image := stream.newest) and image is not self._last_images.get(camera):
                self._last_images[camera] = image
                self._reset_if_restarted(camera, image)
                if image.camera == self._reference:
                    self._compare_with_transforms(image)
                self._compare_cameras(image)

    def _reset_measurements(self) -> None:
        self._jump_count = self._timeline.jump_count
        self._lags_ns: deque[tuple[int, int]] = deque(maxlen=100)
        """The reference camera's recent arrival times and lags."""
        self._lag_ns = 0
        self._verified_lag_ns = self._verified_skew_ns = 0
        self._rotation_evidence: RotationEvidence | None = None
        self._camera_evidence: CrossCameraEvidence | None = None
        self._skew_start_ns = 0

    def _reset_if_restarted(self, camera: Camera, image: ReceivedImage) -> None:
        """If `image`, of the stream `camera`, shows that its driver has restarted, measure its stamps again."""
        uncorrected_lag_ns = self._timeline.to_clock_time(image.arrival_ns) - image.camera_stamp_ns
        period_ns = self._timeline.synchronizer.get_period_ns(camera)
        change_ns = self._restart_detectors[camera].measure_lag_change(image.arrival_ns, uncorrected_lag_ns, period_ns)
        # No image is captured after its arrival, so the error has decreased even if there was no gap.
        is_overcorrected = self._corrections_ns[image.camera] > 0 and self._get_lag_ns(image) < -LAG_JITTER_NS
        if not change_ns and not is_overcorrected:
            return
        # A larger increase leaves an unexplained lag, which takes less time to measure on top of the old correction.
        if change_ns <= _MAX_NORMAL_LAG_NS + LAG_JITTER_NS:
            self._set_correction(image.camera, 0)
        self._camera_evidence = None
        self._verified_skew_ns = 0
        if image.camera == self._reference:
            self._is_correction_verified = False
            self._reset_measurements()

    def _get_lag_ns(self, image: ReceivedImage) -> int:
        return self._timeline.to_clock_time(image.arrival_ns) - self._timeline.clocks.get_offset_stamp_ns(image)

    def _list_world_frames(self) -> list[str]:
        """Return the root of the reference camera's TF tree, and `fixed_frame` if it is in that tree."""
        frame_id = self._rig.intrinsics[self._reference].frame_id
        root, _ = self._transforms.get_pose_in_root(frame_id)
        is_connected = self._fixed_frame and self._transforms.get_pose_in_root(self._fixed_frame)[0] == root
        return [root, self._fixed_frame] if is_connected and self._fixed_frame != root else [root]

    def _get_poses(self, frame: str, stamp_ns: int) -> list[Float64Array]:
        """Return the reference camera's poses in `frame` at `stamp_ns` and now, or none if TF lacks that stamp."""
        frame_id = self._rig.intrinsics[self._reference].frame_id
        try:
            return [self._transforms.lookup_transform(frame, frame_id, time_ns) for time_ns in (stamp_ns, None)]
        except LookupError:
            return []

    def _has_moved(self, frame: str, start_ns: int) -> bool:
        """Return whether the camera's motion in `frame` since `start_ns` exceeds `_MAX_POSITION_AMBIGUITY`."""
        if not (poses := self._get_poses(frame, start_ns)):
            return False
        # For a negative offset, the localizer adds the translation to the covariance.
        includes_translation = max(self.alternative_offsets_ns) > 0
        # A turn that reverses may end in the pose in which it began, so the poses in between are compared too.
        end_ns = start_ns + min(self._lag_ns - self._min_offset_ns, _MAX_CORRECTION_NS)
        for time_ns in range(start_ns + _POSE_STEP_NS, end_ns, _POSE_STEP_NS):
            poses += self._get_poses(frame, time_ns)[:1]
        return any(
            _compute_displacement([poses[0], pose], includes_translation) > _MAX_POSITION_AMBIGUITY
            for pose in poses[1:]
        )

    def _compare_with_transforms(self, image: ReceivedImage) -> None:
        """Update the lag with the reference camera's `image`. If it is unexplained, test it against TF."""
        self._lags_ns.append((image.arrival_ns, self._get_lag_ns(image)))
        while image.arrival_ns - self._lags_ns[0][0] > LAG_WINDOW_NS:
            self._lags_ns.popleft()
        self._lag_ns = min(lag_ns for _, lag_ns in self._lags_ns)
        model = self._rig.camera_models[self._reference]
        if not self.is_lag_unexplained or model is None:
            self._rotation_evidence = None
            return
        evidence = self._rotation_evidence
        # An unconfirmed correction is left out, so that TF covers the stamp and the offset to find is not negative.
        min_offset_ns = self._min_offset_ns
        stamp_ns = self._timeline.clocks.get_offset_stamp_ns(image) + min_offset_ns
        if evidence and not evidence.is_sample_due(stamp_ns):
            return
        # Poses in different frames are not comparable, so the evidence keeps its frame while TF covers it.
        for frame in ([evidence.frame] if evidence else []) + self._list_world_frames():
            if poses := self._get_poses(frame, stamp_ns):
                break
        else:
            return
        if evidence is None or evidence.frame != frame:
            evidence = self._rotation_evidence = RotationEvidence(frame)
        evidence.add_image(image, stamp_ns, model, poses)
        if (offset_ns := evidence.estimate_offset_ns(max(self._lag_ns - min_offset_ns, 0))) is None:
            return
        offset_ns += min_offset_ns
        if abs(offset_ns) <= LAG_JITTER_NS:
            offset_ns = 0
        remaining_lag_ns, verified_skew_ns = self._lag_ns - offset_ns, self._verified_skew_ns
        if offset_ns:
            # Cameras whose stamps agree are shifted together, so that they stay paired.
            is_shared = image.partner or (self._timeline.clocks.skew_ns is not None and not self._is_skew_unexplained())
            self._add_correction(
                (self._secondary, self._reference) if is_shared else (self._reference,), offset_ns, "TF"
            )
        self._is_correction_verified = True
        self._verified_lag_ns, self._verified_skew_ns = remaining_lag_ns, verified_skew_ns

    def _is_skew_unexplained(self) -> bool:
        skew_ns = self._timeline.clocks.skew_ns or 0
        return min(abs(skew_ns), abs(skew_ns - self._verified_skew_ns)) > _MAX_NORMAL_LAG_NS

    def _compare_cameras(self, image: ReceivedImage) -> None:
        """If the skew between the cameras is unexplained, test it with `image`. Report a skew that remains."""
        timeline = self._timeline
        clocks = timeline.clocks
        skew_ns = clocks.skew_ns or 0
        # The camera whose stamps are further from their arrival times is the one that may be wrong.
        is_reference_wrong = abs(self._lag_ns) > abs(self._lag_ns - skew_ns)
        camera, offset_ns = (self._reference, skew_ns) if is_reference_wrong else (self._secondary, -skew_ns)
        is_testable = self._is_enabled[camera] and abs(skew_ns) < _MAX_CORRECTION_NS
        if (
            not self._is_skew_unexplained()
            or not is_testable
            or clocks.status is ClockStatus.UNRELATED
            or not self._is_registered()
        ):
            self._camera_evidence = None
            self._warn_of_skew()
            return
        if self._camera_evidence is None:
            self._camera_evidence = CrossCameraEvidence(self._rig.mapping)
            self._skew_start_ns = image.arrival_ns
        self._camera_evidence.add_image(image, clocks.get_offset_stamp_ns(image))
        slower = max(CAMERAS, key=timeline.synchronizer.get_period_ns)
        lead_ns = skew_ns if slower == self._reference else -skew_ns
        is_clock_offset = self._camera_evidence.update_offset_test(slower, lead_ns)
        if is_clock_offset:
            if is_reference_wrong:
                self._is_correction_verified = False
            self._add_correction((camera,), offset_ns, f"the {get_other_camera(camera)} camera")
        elif is_clock_offset is not None:
            self._verified_skew_ns = skew_ns
            if self._lag_ns - skew_ns <= _MAX_NORMAL_LAG_NS:
                self._verified_lag_ns = self._lag_ns
        elif image.arrival_ns - self._skew_start_ns > _EVIDENCE_TIMEOUT_NS:
            self._warn_of_skew()

    def _is_registered(self) -> bool:
        sizes = {image.size for image in self._last_images.values()}
        return self._rig.mapping is not None or len(sizes) == 1

    def _add_correction(self, cameras: tuple[Camera, ...], offset_ns: int, evidence: str) -> None:
        for camera in cameras:
            if self._is_enabled[camera]:
                self._set_correction(camera, self._corrections_ns[camera] + offset_ns)
                image = self._last_images.get(camera)
                source = image.original.source if image else camera
                text = (
                    f"{source}: its stamps "
                    f"{'trail its arrivals, as with usb_cam' if offset_ns > 0 else 'lead its arrivals'}. Its motion "
                    f"matches {evidence} when {to_seconds(self._corrections_ns[camera]):.3f} s is added to them, so "
                    f"they are corrected. To prevent that, set {camera}.stamps to header"
                )
                if not self._corrections_ns[camera]:
                    text = f"{source}: its header stamps match {evidence}, so their correction is removed"
                self._warnings.warn_throttled((camera, "early stamps"), text, self._timeline.now_ns, interval=0)

    def _set_correction(self, camera: Camera, correction_ns: int) -> None:
        if correction_ns != self._corrections_ns[camera]:
            self._corrections_ns[camera] = correction_ns
            self._camera_evidence = None
            self._verified_skew_ns = 0
        self._timeline.set_offset(camera, correction_ns + (self._thermal_offset_ns if camera == "thermal" else 0))
        if self._timeline.jump_count != self._jump_count:
            self._reset_measurements()

    def _warn_of_skew(self) -> None:
        clocks = self._timeline.clocks
        if clocks.status is ClockStatus.SYNCHRONIZED or not clocks.has_converged or len(self._last_images) < 2:
            return
        reference, secondary = self._last_images[self._reference], self._last_images[self._secondary]
        if reference.is_stamped_on_arrival or secondary.is_stamped_on_arrival:
            return
        skew = to_seconds(clocks.skew_ns or 0)
        remedy = f"set pairing.thermal_offset to {to_seconds(self._thermal_offset_ns) - clocks.thermal_lead:.3f}"
        direction = "ahead of" if skew > 0 else "behind"
        text = (
            f"{secondary.original.source}: its stamps are {abs(skew):.3f} s {direction} {reference.original.source}'s"
        )
        if clocks.status is ClockStatus.UNRELATED:
            text += f", so the images are paired by arrival. To pair them by stamp, {remedy}"
        else:
            text += (
                f", so it is excluded. If a clock is off, {remedy}; if a link is slow, raise pairing.max_skew; if a "
                "driver such as usb_cam stamps early, set that camera's stamps parameter to arrival"
            )
        self._warnings.warn_throttled(clocks.status, text, self._timeline.now_ns, interval=60)


def _compute_displacement(poses: list[Float64Array], includes_translation: bool) -> float:
    """Return the metres by which the motion between two 4×4 `poses` can displace a point at `_NOMINAL_RANGE`.

    Unless `includes_translation`, only the rotation counts.
    """
    motion = np.linalg.solve(*poses)
    angle = math.acos(np.clip((np.trace(motion[:3, :3]) - 1) / 2, -1, 1))
    return _NOMINAL_RANGE * angle + (float(np.linalg.norm(motion[:3, 3])) if includes_translation else 0)
