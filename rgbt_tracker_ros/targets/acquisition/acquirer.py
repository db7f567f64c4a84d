"""Automatic acquisition: start boxes for objects that are warm, or that move, in several consecutive images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...core.frame import Camera
from ...core.geometry import Box, Float64Array, compute_fraction_inside
from ...core.observation import CheckedImage, Observation
from ..ignored_regions import IgnoredRegions, is_ignored
from .blob_detection import detect_blobs, pad_start_box
from .downscaled_image import DownscaledImage
from .motion_detection import MotionDetector, create_translation
from .overlay_detection import is_overlay
from .person_detection import detect_person_from_head
from .regions import Blob, compute_containment, suppress_non_maxima
from .settings import AcquireSettings

_MIN_SEARCH_INTERVAL = 0.12  # s
_MAX_SEARCH_INTERVAL = 1.5  # s; a longer gap clears all state
_MIN_HIT_COUNT = 3
_MAX_MISS_COUNT = 1  # consecutive searches
_MAX_BLOB_COUNT = 16
_MAX_SIZE_RATIO = 1.6  # of a box's side, between two searches
_MAX_SPEED = 100.0  # px/s in the downscaled image
_MAX_TRACKED_CONTAINMENT = 0.3  # between a proposal and a tracked box
_MIN_VISIBLE_FRACTION = 0.5  # of a proposal's box


@dataclass(eq=False)
class _TentativeTrack:
    """The detections of one object, in the pixels of the downscaled image."""

    blob: Blob
    first_stamp: float
    first_box: Box
    origin: Float64Array
    """The current position of the background point at which the object was first detected."""
    hit_count: int = 1
    miss_count: int = 0


class Acquirer:
    """Call `propose` with each observation. `settings` may be replaced at any time.

    At most about eight images per second are searched. In the mode `none`, no pixel is read.
    """

    def __init__(self, settings: AcquireSettings) -> None:
        self.settings = settings
        self.clear()

    def clear(self) -> None:
        """Discard all tentative tracks and buffered images, as after a clock jump."""
        self._tracks: list[_TentativeTrack] = []
        self._motion_detector = MotionDetector()
        self._stream_key: tuple[str, Camera, tuple[int, ...]] | None = None
        self._search_stamp = -math.inf
        self._shift_since_search = np.zeros(2)  # px of the reference camera

    def propose_boxes(
        self, observation: Observation, ignored: IgnoredRegions | None = None, tracked: Sequence[Box] = ()
    ) -> list[Box]:
        """Return start boxes for `observation`, in the reference camera's pixels, by descending salience.

        Objects in a camera's `ignored` rectangles, which are in that camera's pixels, are excluded. An object is
        proposed on every search until it overlaps one of the `tracked` boxes.
        """
        if self.settings.mode == "none":
            return []
        if observation.shift is not None:
            self._shift_since_search += observation.shift
        camera_image = self._select_image(observation)
        if camera_image is None or not camera_image.fresh:
            return []
        interval = camera_image.stamp - self._search_stamp
        if 0 <= interval < _MIN_SEARCH_INTERVAL:
            return []
        stream_key = self.settings.mode, camera_image.camera, camera_image.pixels.shape
        if stream_key != self._stream_key or not 0 <= interval <= _MAX_SEARCH_INTERVAL:
            self.clear()
            self._stream_key = stream_key
        image = DownscaledImage(camera_image)
        blobs, homography = self._detect_objects(image, camera_image.stamp, observation.bounds)
        self._update_tracks(blobs[:_MAX_BLOB_COUNT], camera_image.stamp, homography)
        self._search_stamp = camera_image.stamp
        self._shift_since_search = np.zeros(2)

        def is_eligible(box: Box | None) -> bool:
            bounds = observation.bounds
            if box is None or (bounds and compute_fraction_inside(box, bounds) < _MIN_VISIBLE_FRACTION):
                return False
            is_tracked = any(compute_containment(box, other) > _MAX_TRACKED_CONTAINMENT for other in tracked)
            return not is_tracked and not is_ignored(box, observation, ignored or {})

        confirmed_blobs = (
            _expand_head_to_person(image, track.blob)
            for track in self._tracks
            if self._is_confirmed(track, image) and is_eligible(image.transform_to_reference(track.blob.box))
        )
        proposals = []
        for blob in suppress_non_maxima(confirmed_blobs):
            box = image.transform_to_reference(blob.box)
            if box and self._has_valid_size(box) and is_eligible(box):
                proposals.append(image.transform_to_reference(pad_start_box(blob.box)) or box)
        return proposals

    def _select_image(self, observation: Observation) -> CheckedImage | None:
        """Prefer thermal even if it is blank, as a clear sky with a tiny object is. `moving` can fall back to RGB."""
        images = {image.camera: image for image in observation.images}
        thermal = images.get("thermal")
        rgb = images.get("rgb")
        if self.settings.mode == "moving" and rgb and (thermal is None or (thermal.blank and not rgb.blank)):
            return rgb
        return thermal

    def _detect_objects(
        self, image: DownscaledImage, stamp: float, bounds: Box | None
    ) -> tuple[list[Blob], Float64Array]:
        """Return the detections in `image`, and the background's homography since the previous search."""
        shift = np.zeros(2)
        if bounds and (pixel := image.transform_from_reference(Box.from_center(bounds.centre, (1, 1)))):
            shift = self._shift_since_search * pixel.size
        if self.settings.mode == "moving":
            return self._motion_detector.detect_motion(image, stamp, shift)
        return detect_blobs(image), create_translation(shift)

    def _update_tracks(self, blobs: list[Blob], stamp: float, homography: Float64Array) -> None:
        """Match each track to the nearest blob of similar size, and create a track for each unmatched blob."""
        unmatched = list(blobs)
        for track in self._tracks:
            box = track.blob.box
            track.origin, predicted = cv2.perspectiveTransform(np.array([[track.origin, box.centre]]), homography)[0]
            max_distance = 0.5 * box.size.max() + _MAX_SPEED * min(stamp - self._search_stamp, 0.2)
            # An object that the camera follows keeps its position in the image, not on the background.
            distances = {
                blob: min(math.dist(blob.box.centre, predicted), math.dist(blob.box.centre, box.centre))
                for blob in unmatched
                if np.abs(np.log((blob.box.size + 2) / (box.size + 2))).max() < math.log(_MAX_SIZE_RATIO)
            }
            nearest = min(distances, key=distances.__getitem__, default=None)
            if nearest is None or distances[nearest] > max_distance:
                track.miss_count += 1
                continue
            unmatched.remove(nearest)
            track.blob = nearest
            track.hit_count += 1
            track.miss_count = 0
        self._tracks = [track for track in self._tracks if track.miss_count <= _MAX_MISS_COUNT]
        self._tracks += [_TentativeTrack(blob, stamp, blob.box, blob.box.centre) for blob in unmatched]

    def _is_confirmed(self, track: _TentativeTrack, image: DownscaledImage) -> bool:
        age = self._search_stamp - track.first_stamp
        if track.miss_count or track.hit_count < _MIN_HIT_COUNT or age < self.settings.delay - 1e-6:
            return False
        box = track.blob.box
        if self.settings.mode == "moving":
            # A flickering object neither translates nor scales. An approaching one scales along both axes.
            has_translated = math.dist(box.centre, track.origin) > max(0.5 * box.size.min(), 4)
            log_scale = np.log(box.size / track.first_box.size)
            has_scaled = box.height > 24 and (log_scale.min() > 0.1 or log_scale.max() < -0.1)
            if not (has_translated or has_scaled):
                return False
        # An overlay keeps its position in the image.
        has_moved = np.abs(box.centre - track.first_box.centre) > (2 * box.size.max(), 0.5 * box.height + 2)
        return bool(has_moved.any()) or not is_overlay(image, box)

    def _has_valid_size(self, box: Box) -> bool:
        return bool(self.settings.min_size <= box.size.max() <= (self.settings.max_size or math.inf))


def _expand_head_to_person(image: DownscaledImage, blob: Blob) -> Blob:
    """If `blob` is a head, return the whole person, with a salience that suppresses the other body parts."""
    person = detect_person_from_head(image, blob.box)
    if person is None:
        return blob
    return Blob(person, blob.salience * float(person.size.prod() / blob.box.size.prod()) ** 0.3)
