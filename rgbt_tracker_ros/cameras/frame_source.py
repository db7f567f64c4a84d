"""The cameras' half of `Pipeline`: images in, checked frames out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.clock import to_nanoseconds, to_seconds
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera, Frame, get_pixel_transform
from ..core.geometry import Box, Float64Array, transform_box
from ..core.observation import MAX_IMAGE_AGE
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import TransformBuffer
from .calibration.camera_rig import CameraRig
from .frame_buffer import FrameBuffer
from .health.checked_frame import CheckedFrame
from .health.monitor import HealthMonitor
from .image import ImagePair, ReceivedImage, get_other_camera
from .receiver import CameraHealth, ImageReceiver
from .settings import SourceSettings
from .timing.stamp_correction import StampCorrector
from .timing.synchronizer import MAX_QUEUE_LENGTH, ImageGroup
from .timing.timeline import ClockJump

_CALIBRATION_TIMEOUT_NS = to_nanoseconds(1)
"""How long CameraInfo and TF may trail the first images before their absence is reported."""


class PixelRemap(NamedTuple):
    """The reference camera's resolution or region of interest has changed."""

    transform: Float64Array
    """3×3, from old to new points."""


class FrameSource:
    """Synchronizes, registers and checks the images that `receiver` gets, and buffers the frames for start boxes.

    Every `now_ns` is on the timeline's monotonic clock. `system_clock` is None for a recording, in which no frame is
    ever skipped.
    """

    def __init__(
        self,
        settings: SourceSettings,
        transforms: TransformBuffer,
        warnings: ThrottledLogger,
        system_clock: Callable[[], int] | None,
    ) -> None:
        self._reference = settings.reference_camera
        self.rig = CameraRig(transforms)
        self.receiver = ImageReceiver(settings.pairing, self._reference, warnings, system_clock)
        self.timeline = self.receiver.timeline
        self.stamp_corrector = StampCorrector(self.timeline, self.rig, transforms, warnings)
        self.buffer = FrameBuffer()
        self.dropped_count = 0
        """Frames that were late, or skipped for a newer one."""
        self._is_live = system_clock is not None
        self._transforms = transforms
        self._warnings = warnings
        self._monitor = HealthMonitor(self._reference)
        self._unregistered_since_ns: int | None = None
        self.apply_settings(settings)

    def apply_settings(self, settings: SourceSettings) -> None:
        """Apply `settings`, except for the calibration, which goes to `rig.set_calibration`."""
        self._settings = settings
        cameras = {camera: getattr(settings, camera) for camera in CAMERAS}
        self.rig.apply_settings(cameras, settings.registration.distance)
        self.receiver.cameras_stamped_on_arrival = {camera for camera in CAMERAS if cameras[camera].stamps == "arrival"}
        self.timeline.synchronizer.settings = settings.pairing
        self.stamp_corrector.apply_settings(settings)

    def get_deadline_ns(self) -> int | None:
        """Return when a queued image stops waiting for its partner or its CameraInfo, or None if none is queued."""
        groups = self.timeline.groups
        return self._get_info_deadline_ns(groups[0].images) if groups else self.timeline.synchronizer.get_deadline_ns()

    def pop_events(
        self, now_ns: int | None, needs_pixels: Callable[[], bool], needs_every_frame: Callable[[], bool]
    ) -> Iterator[CheckedFrame | ClockJump | PixelRemap]:
        """Yield the frames that are complete at `now_ns`, or all if it is None, each after the changes that precede it.

        Compressed images are decoded only if `needs_pixels()`. Live, a backlog is skipped unless `needs_every_frame()`.
        """
        timeline = self.timeline
        self.stamp_corrector.update_corrections()
        timeline.collect_groups(now_ns)
        has_backlog = None
        while timeline.groups and not self._is_waiting_for_info(now_ns):
            group = timeline.groups.popleft()
            if timeline.is_late(group):
                self.dropped_count += 1
                continue
            if (transform := self._update_rig(group.images)) is not None:
                self.buffer.reset()
                yield PixelRemap(transform)
            if not (images := self._select_images(group.images)):
                continue
            new_images = [image for image in images if image.time_ns is None]
            if jump := timeline.advance_to_frame(group, images):
                if jump.invalidates_buffers:
                    self.buffer.reset()
                if jump.is_loop:
                    self._monitor = HealthMonitor(self._reference)
                yield jump
            if has_backlog is None:
                has_backlog = self._is_live and self.receiver.pop_backlog()
            if has_backlog and timeline.groups and not needs_every_frame():
                self.dropped_count += 1
                self._create_frame(group.images, images, is_skipped=True)
                continue
            decodable = list(filter(self.receiver.is_decodable, images)) if needs_pixels() else images
            if any(image in decodable for image in new_images):
                yield self._create_frame(group.images, decodable)

    def create_empty_frame(self, now_ns: int) -> CheckedFrame:
        """Return a frame without images, which advances the timeline to `now_ns` while the cameras are silent."""
        self.timeline.advance_without_images(now_ns)
        return self._create_frame((), [])

    def drop_images(self) -> None:
        """Drop every image that is buffered or queued."""
        self.buffer.reset()
        self.timeline.drop_images()

    def warn_if_unregistered(self) -> None:
        """Log why the secondary camera's images are not used, if they are not."""
        if self._unregistered_since_ns is not None:
            text = f"Only the {self._reference} camera is used: {self.rig.problem}"
            self._warnings.warn_on_change("unregistered", text)

    def has_frame(self, stamp_ns: int | None) -> bool:
        """Return whether the buffered frames are recent, and reach `stamp_ns`."""
        frames = self.buffer.frames
        return bool(frames) and (stamp_ns or 0) <= frames[-1].stamp_ns and not self._get_timed_out_age()

    def get_frames_since(self, stamp_ns: int | None) -> list[CheckedFrame]:
        """Return the frame of `stamp_ns`, or else the newest, and the tracked frames after it.

        Raises `InputError` if no target can start on that frame.
        """
        if age := self._get_timed_out_age():
            raise InputError(f"there is no recent image on which a target could start: the last is {age:.1f} s old")
        buffered = self.buffer.get_frames_since(stamp_ns)
        # No image is decoded while there is no target, so a corrupt one may have passed the checks.
        frames = [replace(frame, **self._find_corrupt_images(frame.received)) for frame in buffered]
        if buffered[0].received[0].camera in self._find_corrupt_images(buffered[0].received):
            raise InputError("the image on which the box was drawn is corrupt")
        if not frames[0].images:
            raise InputError("the image on which the box was drawn is frozen, or cannot be fused; see /diagnostics")
        return frames

    def transform_to_reference(self, box: Box, frame_id: str) -> Box:
        """Return `box`, from the camera of `frame_id`, in the reference camera's pixels, or raise `InputError`."""
        rig = self.rig
        reference, secondary = self._reference, get_other_camera(self._reference)
        if rig.intrinsics[reference].has_frame(frame_id) or not rig.intrinsics[secondary].has_frame(frame_id):
            return box
        prefix = f"the box is in the {secondary} camera's frame"
        if rig.mapping is None and (not rig.is_aligned or self._monitor.misalignment):
            raise InputError(f"{prefix}, and no mapping to the {reference} is known")
        transformed = transform_box(box, get_pixel_transform(rig.mapping, reference))
        if transformed is None:
            raise InputError(f"{prefix}, where the {reference} camera cannot see it")
        return transformed

    def get_health(self, now_ns: int) -> dict[Camera, CameraHealth]:
        """Return each camera's metrics at `now_ns`."""
        return {camera: self.receiver.get_health(camera, now_ns, self._describe_problem(camera)) for camera in CAMERAS}

    def _describe_problem(self, camera: Camera) -> str:
        """Return why `camera` is not used although its images arrive, or ""."""
        if (duration := self._monitor.get_frozen_duration(camera)) > MAX_IMAGE_AGE:
            return f"frozen: the same image for {duration:.1f} s"
        if camera == self._reference:
            return ""
        if self.rig.is_aligned and self._monitor.misalignment:
            return "the two views disagree. Run `rgbt-tracker register` and set registration.file"
        return self.rig.problem

    def _get_timed_out_age(self) -> float:
        """Return the seconds since the last image arrived if both cameras have timed out, or else 0."""
        arrival_ns = self.buffer.last_arrival_ns
        age_ns = 0 if arrival_ns is None else self.timeline.now_ns - arrival_ns
        return to_seconds(age_ns) if all(age_ns > stream.timeout_ns for stream in self.timeline.streams.values()) else 0

    def _get_info_deadline_ns(self, images: ImageGroup) -> int:
        """An image of a new size waits for its CameraInfo, which alone distinguishes a crop from a resize."""
        needs_info = any(self.rig.intrinsics[image.camera].is_waiting_for_info(image.size) for image in images)
        return images[0].arrival_ns + (to_nanoseconds(self._settings.pairing.max_wait) if needs_info else 0)

    def _is_waiting_for_info(self, now_ns: int | None) -> bool:
        groups = self.timeline.groups
        if now_ns is None or len(groups) > MAX_QUEUE_LENGTH:
            return False
        return self._get_info_deadline_ns(groups[0].images) > max(now_ns, groups[0].images[0].arrival_ns)

    def _update_rig(self, images: ImageGroup) -> Float64Array | None:
        """Update the calibration for `images`, and return the 3×3 change of the reference camera's pixels, if any."""
        rig, reference = self.rig, self._reference
        changes = {
            image.camera: rig.intrinsics[image.camera].update_from_image(image.original, image.size) for image in images
        }
        rig.update_registration(max(image.stamp_ns for image in images))
        self._warnings.warn_on_change("camera model", rig.describe_camera_info_problem(reference))
        for image in images:
            if image.camera == reference and rig.camera_models[reference] and not rig.intrinsics[reference].frame_id:
                text = f"{image.original.source}: its frame_id is empty, so there is no TF. Set {reference}.frame_id"
                self._warnings.warn_on_change("frame_id", text)
        if not rig.problem:
            self._unregistered_since_ns = None
            self._warnings.warn_on_change("unregistered", "")
        elif get_other_camera(reference) in changes:
            if self._unregistered_since_ns is None:
                self._unregistered_since_ns = images[0].arrival_ns
            if images[0].arrival_ns - self._unregistered_since_ns >= _CALIBRATION_TIMEOUT_NS:
                self.warn_if_unregistered()
        return changes.get(reference)

    def _select_images(self, group: ImageGroup) -> list[ReceivedImage]:
        """Return the registered images of `group`, or none if no image is new or `sync` rejects the group."""
        is_registered = self.rig.mapping is not None or self.rig.is_aligned
        images = [image for image in group if is_registered or image.camera == self._reference]
        is_new = [image.time_ns is None for image in images]
        sync = self._settings.sync
        if sync == "nearest" or group[0].is_prepaired:
            return images if any(is_new) else []
        # A recording does not pass through message_filters, so its rule is applied here.
        slop_ns = to_nanoseconds(self._settings.sync_slop) if sync == "approximate" else 0
        return images if is_new == [True, True] and abs(images[0].stamp_ns - images[1].stamp_ns) <= slop_ns else []

    def _create_frame(self, group: ImageGroup, images: list[ReceivedImage], is_skipped: bool = False) -> CheckedFrame:
        """Check and buffer the frame of `images`, the usable ones of `group`, at the timeline's current time."""
        timeline = self.timeline
        fields: dict[str, Any] = {}
        for image in images:
            fields[image.camera] = image.pixels
            fields[f"{image.camera}_stamp"] = to_seconds(image.time_ns or 0)
        time = to_seconds(timeline.time_ns)
        frame = self._monitor.check_frame(
            Frame(time, thermal_to_rgb=self.rig.mapping if images else None, **fields),
            stamp_ns=timeline.to_stamp_ns(time),
            pair=ImagePair(**{image.camera: image.original for image in group}),
            received=tuple(images),
            is_skipped=is_skipped,
        )
        for camera, repeats in self._monitor.repeats.items():
            if repeats.duration > MAX_IMAGE_AGE and not repeats.is_frozen:
                repeats.add_pose(*self._transforms.get_pose_in_root(self.rig.intrinsics[camera].frame_id))
        self.buffer.add_frame(frame, timeline.time_ns, to_nanoseconds(self._settings.pairing.history))
        return frame

    def _find_corrupt_images(self, images: Iterable[ReceivedImage]) -> dict[str, Any]:
        """Return the `Frame` fields that remove the corrupt ones of `images`."""
        return {image.camera: None for image in images if not self.receiver.is_decodable(image)}
