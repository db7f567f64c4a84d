"""The interface through which `Pipeline` tracks and localizes all targets."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from typing import cast

from ..cameras.calibration.camera_model import CameraInfo
from ..cameras.calibration.camera_rig import CameraRig
from ..cameras.decoding.depth import DepthImage
from ..cameras.health.checked_frame import CheckedFrame
from ..cameras.image import Size
from ..core.geometry import Box, Float64Array
from ..core.throttled_log import ThrottledLogger
from ..core.transform_buffer import TransformBuffer
from ..localization.bearing import Bearing
from ..localization.box_rays import BOTTOM, LEFT, RIGHT, TOP, find_truncated_sides
from ..localization.lidar import LaserScan
from ..localization.localizer import TargetLocalizer
from ..localization.settings import LocalizationSettings
from ..localization.target_localization import TargetLocalization
from .association import ASSOCIATION_IOU_THRESHOLD
from .result import TargetState
from .settings import TargetSettings
from .track import Track
from .track_manager import DetectionResult, TrackManager, preprocess_single_frame

_log = logging.getLogger(__name__)


class MultiTargetTracker:
    """Tracks every target, and localizes it in 3D. For each frame, call `track_frame`, then `localize_targets`.

    `settings` must also provide `LocalizationSettings`, as the full parameter tree does.
    `to_stamp_ns` converts a `Frame.stamp` to the clock of TF and the sensors. Where a method takes `frames`, its boxes
    are in the first of them, in the reference camera's pixels, and the last is the newest frame.
    """

    def __init__(
        self,
        settings: TargetSettings,
        rig: CameraRig,
        transforms: TransformBuffer,
        warnings: ThrottledLogger,
        to_stamp_ns: Callable[[float], int],
    ) -> None:
        self._settings = settings
        self._rig = rig
        self._to_stamp_ns = to_stamp_ns
        self._manager = TrackManager(settings)
        self._localizer = TargetLocalizer(cast(LocalizationSettings, settings), rig, transforms, warnings)

    @property
    def has_targets(self) -> bool:
        """Whether any target is running."""
        return bool(self._manager.tracks)

    @property
    def needs_images(self) -> bool:
        """Whether `track_frame` would read any pixel."""
        return self._manager.needs_images

    def get_states(self) -> tuple[TargetState, ...]:
        """Return the running targets, as of the last frame or start."""
        return tuple(map(self._get_state, self._manager.tracks.values()))

    def add_depth_info(self, info: CameraInfo) -> None:
        """Store the depth camera's `info`."""
        self._localizer.depth_camera.intrinsics.add(info)

    def add_depth_image(self, image: DepthImage, arrival_ns: int) -> None:
        """Buffer a depth `image`. One without a stamp gets `arrival_ns`."""
        self._localizer.depth_camera.add_image(image, arrival_ns)

    def add_scan(self, scan: LaserScan, arrival_ns: int) -> None:
        """Buffer a laser `scan`. One without a stamp gets `arrival_ns`."""
        self._localizer.lidar.add_scan(scan, arrival_ns)

    def track_frame(self, frame: CheckedFrame, *, acquire: bool = True) -> None:
        """Track every target in `frame`, and apply `acquire.mode` if `acquire`. Without images, only time advances."""
        tracks = self._manager.track_frame(frame, acquire=acquire)
        for track in tracks:
            if track.localization.needs_full_box and frame.images:
                self._restart_on_full_box(track, frame)

    def localize_targets(
        self,
        time: float,
        stamp_ns: int,
        alternative_offsets_ns: tuple[int, ...] = (),
        *,
        is_stamp_reliable: bool = True,
    ) -> tuple[TargetState, ...]:
        """Update the 3D states, select a primary target if there is none, and return all states.

        `time` is the last tracked `Frame.stamp`, and `stamp_ns` is that frame's stamp on the clock of TF. Unless
        `is_stamp_reliable`, TF may give a wrong camera pose, so the 3D states are withheld and their filters restart.
        `alternative_offsets_ns` are the offsets that `stamp_ns` may still need.
        """
        tracks = self._manager.tracks.values()
        if is_stamp_reliable:
            self._localizer.localize_targets(time, stamp_ns, tracks, alternative_offsets_ns)
        else:
            self._localizer.reset_filters(tracks)
        if size := self._image_size:
            self._manager.primary.select_primary(self._settings.primary, tracks, Box(0, 0, *size))
        return self.get_states()

    def start_target(self, frames: Sequence[CheckedFrame], box: Box, id: int | None = None) -> TargetState:
        """Start the target `id`, or else the one that `box` overlaps, or else a new one, from an operator's `box`.

        Raises `InputError` if `box` is invalid or blank in the first of `frames`, or `max_targets` are running.
        """
        frames[0].validate_start_box(box)
        previous_boxes = self._get_boxes()
        track = self._manager.start_track(frames, box, id)
        if _has_jumped(previous_boxes.get(track.id), track.estimate.box):
            track.localization = TargetLocalization()
        track.localization.record_start_box(box, self._image_size)
        return self._get_state(track)

    def process_detections(self, frames: Sequence[CheckedFrame], boxes: Sequence[Box]) -> DetectionResult:
        """Correct or start a target with each of a detector's `boxes`, which are valid and sorted best first."""
        previous_boxes = self._get_boxes()
        detection_result = self._manager.process_detections(frames, boxes)
        for id, track in self._manager.tracks.items():
            if id in detection_result.started:
                track.localization.record_start_box(detection_result.started[id], self._image_size)
            elif id in detection_result.corrected:
                track.localization.record_detection(
                    detection_result.corrected[id], track.estimate.box, self._image_size
                )
                if _has_jumped(previous_boxes[id], track.estimate.box):
                    track.localization.reset_filter()
        return detection_result

    def select_target_at(self, frames: Sequence[CheckedFrame], point: tuple[float, float]) -> int:
        """Make the target at `point` the primary, or else start one there, and return its id.

        Raises `InputError` as `start_target` does, and if no object is at `point` in the first of `frames`.
        """
        id = self._manager.find_id_at(point, frames[0].stamp)
        if id is None:
            return self.start_target(frames, self._manager.find_object_at(frames[0], point)).id
        self.set_primary_target(id)
        return id

    def set_primary_target(self, id: int) -> None:
        """Make the target `id` the primary. Raises `InputError` for an unknown `id`."""
        self._manager.primary.set_primary(self._manager.get_track(id).id)

    def stop_target(self, id: int | None = None) -> None:
        """Stop the target `id`, or all targets. Raises `InputError` for an unknown `id`."""
        self._manager.stop_tracks(id)

    def handle_clock_jump(self, max_stamp_ns: int, *, keep_targets: bool) -> None:
        """Discard the 3D states and the sensor data from before a backward clock jump.

        A stamp above `max_stamp_ns` is on the old clock. Unless `keep_targets`, as when a recording loops, all targets
        stop and ids count from 1 again.
        """
        if not keep_targets:
            self._manager.reset()
        self._localizer.reset_filters(self._manager.tracks.values())
        self._localizer.depth_camera.buffer.reset(max_stamp_ns)
        self._localizer.lidar.buffer.reset()

    def remap_pixels(self, transform: Float64Array) -> None:
        """Move the targets into a resized or cropped reference image. `transform` is 3×3, from old to new points."""
        scale = transform.diagonal()[:2]
        # A box's origin is half a pixel from a point's.
        self._manager.remap_pixels(tuple(scale), tuple(transform[:2, 2] + 0.5 * (1 - scale)))

    def apply_settings(self, settings: TargetSettings) -> None:
        """Apply the dynamic parameters of `settings`."""
        self._settings = settings
        self._manager.apply_settings(settings)
        self._localizer.apply_settings(cast(LocalizationSettings, settings), self._manager.tracks.values())

    def describe_missing_3d_inputs(self) -> str:
        """Return what must be supplied before any target can have a 3D position, or "" if nothing."""
        return self._localizer.describe_missing_inputs()

    @property
    def _image_size(self) -> Size | None:
        return self._rig.get_image_size(self._settings.reference_camera)

    def _restart_on_full_box(self, track: Track, frame: CheckedFrame) -> None:
        """Search `frame` for the whole of a target whose start box was truncated, and restart `track` on it."""
        if not (track.tracker.quality.is_clear and track.box_completer.is_search_due(frame.stamp)):
            return
        truncated_sides = track.localization.start_truncated_sides or ()
        is_truncated = [side in truncated_sides for side in (LEFT, TOP, RIGHT, BOTTOM)]
        box = track.box_completer.search_full_box(preprocess_single_frame(frame), track.estimate.box, is_truncated)
        if box and (size := self._image_size) and not find_truncated_sides(box, size):
            _log.info("Target %d is now fully visible, and is restarted on its full box", track.id)
            self._manager.start_track([frame], box, track.id).localization.record_start_box(box, size)

    def _get_boxes(self) -> dict[int, Box]:
        return {id: track.estimate.box for id, track in self._manager.tracks.items()}

    def _get_state(self, track: Track) -> TargetState:
        bearing = None
        if camera_model := self._rig.camera_models[self._settings.reference_camera]:
            x, y, z = camera_model.unproject_points(track.estimate.box.centre - 0.5).tolist()
            bearing = Bearing((x, y, z)) if math.isfinite(z) else None
        last_seen_ns = self._to_stamp_ns(track.tracker.last_seen)
        is_primary = track.id == self._manager.primary.id
        return TargetState(track.id, track.estimate, last_seen_ns, is_primary, bearing, track.localization.state)


def _has_jumped(previous_box: Box | None, box: Box) -> bool:
    return previous_box is None or previous_box.compute_iou(box) <= ASSOCIATION_IOU_THRESHOLD
