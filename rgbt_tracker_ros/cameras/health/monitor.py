"""The health checks of a stream of frames, for the Python API and for `Pipeline` alike."""

from __future__ import annotations

import logging
import math
from typing import Any

from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera, Frame, Pixels
from ...core.geometry import Box
from ...core.observation import MAX_IMAGE_AGE
from ..decoding.pixels import get_stored_values
from ..image import get_other_camera
from .alignment import AlignmentCheck, describe_size_mismatch
from .checked_frame import CheckedFrame
from .repeats import RepeatDetector
from .thumbnail import Thumbnail

_log = logging.getLogger(__name__)

_MAX_PADDING_DURATION = 0.12
"""Seconds for which a driver may repeat an image to fill its frame rate, as for a 9 Hz thermal sensor."""
_MAX_ALIGNMENT_STAMP_DIFFERENCE = 0.04
"""Seconds by which two images may differ and still be compared for alignment."""


class _LazyThumbnail:
    """Computes an image's thumbnail on the first call, and then releases the image."""

    def __init__(self, image: Pixels) -> None:
        self._source: Pixels | Thumbnail = image

    def reuse_for(self, image: Pixels) -> _LazyThumbnail:
        """Return the thumbnail of `image`, which repeats this one's, without a reference to the earlier image."""
        return self if isinstance(self._source, Thumbnail) else _LazyThumbnail(image)

    def __call__(self) -> Thumbnail:
        if not isinstance(self._source, Thumbnail):
            self._source = Thumbnail.from_image(self._source)
        return self._source


class HealthMonitor:
    """Decides which images of each frame are usable for tracking, independently of any target."""

    def __init__(self, reference: Camera) -> None:
        self.repeats = {camera: RepeatDetector() for camera in CAMERAS}
        self.misalignment = ""
        """How the two views disagree although there is no mapping, or empty if they do not."""
        self.stamp = -math.inf
        """Of the last frame, in seconds."""
        self._reference = reference
        self._reference_bounds: Box | None = None
        self._image_stamps = dict.fromkeys(CAMERAS, math.nan)
        self._thumbnails: dict[Camera, _LazyThumbnail] = {}
        self._alignment = AlignmentCheck()
        self._warned: set[tuple[Camera, str]] = set()

    def check_frame(self, frame: Frame, **fields: Any) -> CheckedFrame:
        """Check the next `frame`, and add `fields` to the result. An invalid `frame` raises `InputError` first."""
        images = frame.get_valid_images()
        mapping = frame.mapping
        if frame.stamp < self.stamp:
            raise InputError(f"the stamp went back from {self.stamp} to {frame.stamp}; start the tracker again")
        self.stamp = frame.stamp
        new_cameras = [
            camera for camera, image in images.items() if self._add_image(camera, image, frame.get_image_stamp(camera))
        ]
        stamps = {camera: self._get_capture_stamp(camera) for camera in images}
        usable = {camera: image for camera, image in images.items() if self._is_recent(camera, stamps[camera])}
        if mapping is None:
            self._check_alignment(usable, "thermal" in new_cameras)
        else:
            self.misalignment = ""
        if self.misalignment:
            usable.pop(get_other_camera(self._reference), None)
        return CheckedFrame(
            stamp=frame.stamp,
            rgb=usable.get("rgb"),
            thermal=usable.get("thermal"),
            rgb_stamp=stamps.get("rgb"),
            thermal_stamp=stamps.get("thermal"),
            thermal_to_rgb=mapping,
            unchecked=frame,
            reference=self._reference,
            reference_bounds=self._reference_bounds,
            thumbnails={camera: self._thumbnails[camera] for camera in usable},
            freezing_cameras=tuple(camera for camera in usable if self.get_frozen_duration(camera)),
            **fields,
        )

    def is_continuation_of_stream(self, frame: Frame) -> bool:
        """Return whether `frame` closely follows the last one, or repeats it, and so belongs to the same stream."""
        images = frame.get_valid_images()
        if frame.stamp == self.stamp:
            return all(
                self.repeats[camera].matches_newest(get_stored_values(image)) for camera, image in images.items()
            )
        return 0 < frame.stamp - self.stamp <= MAX_IMAGE_AGE

    def get_frozen_duration(self, camera: Camera) -> float:
        """Return the seconds for which `camera` has been frozen, or 0. It is excluded after `MAX_IMAGE_AGE`."""
        repeats = self.repeats[camera]
        if repeats.duration <= _MAX_PADDING_DURATION:
            return 0.0
        return repeats.duration if repeats.is_frozen or self._is_contradicted(camera) else 0.0

    def _add_image(self, camera: Camera, image: Pixels, stamp: float) -> bool:
        """Return whether `image` has new content."""
        if stamp == self._image_stamps[camera]:
            return False
        self._image_stamps[camera] = stamp
        repeats = self.repeats[camera]
        repeats.add(get_stored_values(image), stamp)
        if repeats.is_repeated:
            self._thumbnails[camera] = self._thumbnails[camera].reuse_for(image)
            return False
        self._thumbnails[camera] = _LazyThumbnail(image)
        if camera == self._reference:
            self._reference_bounds = Box(0, 0, image.shape[1], image.shape[0])
        return True

    def _get_capture_stamp(self, camera: Camera) -> float:
        """Return when the newest image of `camera` was captured. In a still scene, each repeat is a new capture."""
        repeats = self.repeats[camera]
        # A brief repeat is an old image only beside a newer one. Videos converted to a higher rate repeat frames.
        is_padding = (
            repeats.is_repeated and repeats.duration <= _MAX_PADDING_DURATION and self._has_other_camera_changed(camera)
        )
        return repeats.first_stamp if is_padding or self.get_frozen_duration(camera) else self._image_stamps[camera]

    def _has_other_camera_changed(self, camera: Camera) -> bool:
        return self.repeats[get_other_camera(camera)].first_stamp > self.repeats[camera].first_stamp

    def _is_contradicted(self, camera: Camera) -> bool:
        """Return whether the camera other than `camera` shows changes beyond noise, so the scene is not still."""
        other_repeats = self.repeats[get_other_camera(camera)]
        is_still_changing = other_repeats.is_changing and self.stamp - other_repeats.first_stamp <= MAX_IMAGE_AGE
        return (
            is_still_changing
            and self._has_other_camera_changed(camera)
            and not self._thumbnails[get_other_camera(camera)]().blank
        )

    def _is_recent(self, camera: Camera, stamp: float) -> bool:
        age = self.stamp - stamp
        if abs(age) <= MAX_IMAGE_AGE:
            return True
        if self.get_frozen_duration(camera):
            self._warn_once(camera, "frozen", f"The {camera} image is frozen, and is excluded until it changes.")
        else:
            self._warn_once(camera, "stale", f"The {camera} image is {age:.2f} s old, and is excluded.")
        return False

    def _check_alignment(self, images: dict[Camera, Pixels], is_thermal_new: bool) -> None:
        secondary = get_other_camera(self._reference)
        if secondary not in images or self._reference_bounds is None:
            return
        size = (int(self._reference_bounds.width), int(self._reference_bounds.height))
        height, width = images[secondary].shape[:2]
        self.misalignment = describe_size_mismatch({self._reference: size, secondary: (width, height)})
        if not self.misalignment:
            stamp_difference = abs(self.repeats["rgb"].first_stamp - self.repeats["thermal"].first_stamp)
            if (
                len(images) == 2
                and is_thermal_new
                and stamp_difference < _MAX_ALIGNMENT_STAMP_DIFFERENCE
                and self._alignment.is_comparison_due()
            ):
                self._alignment.compare_images(self._thumbnails["rgb"](), self._thumbnails["thermal"]())
            self.misalignment = self._alignment.describe_misalignment(size)
        if self.misalignment:
            self._warn_once(
                secondary,
                "misaligned",
                f"Only the {self._reference} camera is used: {self.misalignment}, and no mapping is given. To fuse "
                "the cameras give a calibration, or estimate the mapping with `rgbt-tracker register`.",
            )
        elif (secondary, "misaligned") in self._warned:
            self._warned.remove((secondary, "misaligned"))
            _log.info("The RGB and thermal views agree again, so both cameras are used.")

    def _warn_once(self, camera: Camera, fault: str, text: str) -> None:
        if (camera, fault) not in self._warned:
            self._warned.add((camera, fault))
            _log.warning("%s", text)
