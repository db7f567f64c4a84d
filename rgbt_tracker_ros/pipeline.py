"""Camera images in, target states out. The node and the offline tools both run this.

It has no timer or thread. Every call that needs the time takes it, in nanoseconds of any one clock:

    pipeline.push(image, arrival_ns)
    for result in pipeline.poll(now_ns): ...
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from .cameras.calibration.camera_model import CameraInfo
from .cameras.decoding import depth
from .cameras.decoding.depth import DepthImage
from .cameras.frame_source import FrameSource, PixelRemap
from .cameras.health.checked_frame import CheckedFrame
from .cameras.image import CameraImage, ImagePair
from .cameras.timing.timeline import ClockJump
from .config.registration_file import load_calibration
from .config.schema import Settings
from .core.clock import to_nanoseconds, to_seconds
from .core.errors import InputError
from .core.geometry import Box
from .core.throttled_log import ThrottledLogger
from .core.transform_buffer import Transform, TransformBuffer
from .localization.lidar import LaserScan
from .targets.multi_target_tracker import MultiTargetTracker
from .targets.result import Health, Result, TargetState
from .targets.track_manager import DetectionResult

Input = CameraImage | ImagePair | DepthImage | LaserScan | CameraInfo | Transform

_PREDICTION_PERIOD_NS = to_nanoseconds(0.1)
"""The interval between results once both cameras have timed out."""
_log = logging.getLogger(__name__)


class Pipeline:
    """Synchronizes and checks images, and tracks and localizes targets in them.

    Offline, every frame is processed. With `live`, only the newest is when a camera is faster than the polls.
    `system_clock` returns the wall time in nanoseconds, which distinguishes a live camera from a played recording.

    Raises `OSError` or `InputError` for a bad registration file or `initial_box`. No input makes `push` raise.
    """

    def __init__(
        self, settings: Settings, *, live: bool = False, system_clock: Callable[[], int] = time.time_ns
    ) -> None:
        if settings.initial_box:
            Box(*settings.initial_box).validate()
        self.settings = settings
        self.transforms = TransformBuffer()
        self._is_live = live
        self._warnings = ThrottledLogger()
        self._source = FrameSource(settings, self.transforms, self._warnings, system_clock if live else None)
        self._timeline = self._source.timeline
        self._rig = self._source.rig
        self._rig.set_calibration(load_calibration(settings.registration))
        self._tracker = MultiTargetTracker(
            settings, self._rig, self.transforms, self._warnings, self._timeline.to_stamp_ns
        )
        self._results: list[Result] = []
        self._pending_initial_box = settings.initial_box
        self._has_looped = False
        self._next_prediction_ns: int | None = None
        self._processed_count = 0
        self._queue_delay = math.nan
        # Compile now, rather than on the first depth image.
        depth.compile_rvl_decoder()

    @property
    def targets(self) -> tuple[TargetState, ...]:
        """The running targets, as of the last frame or start."""
        return self._tracker.get_states()

    @property
    def deadline_ns(self) -> int | None:
        """When `poll` will return a result even if nothing more is pushed. None is never."""
        if (deadline_ns := self._source.get_deadline_ns()) is None:
            deadline_ns = self._next_prediction_ns
        return None if deadline_ns is None else self._timeline.to_clock_time(deadline_ns)

    @property
    def needs_tf_to_verify_stamps(self) -> bool:
        """Whether TF is needed to distinguish early stamps from a slow link."""
        return self._source.stamp_corrector.is_lag_unexplained

    def push(self, item: Input, arrival_ns: int) -> None:
        """Queue `item`, without decoding any pixels. An image without a stamp gets `arrival_ns`."""
        match item:
            case CameraImage() | ImagePair():
                self._source.receiver.receive_input(item, arrival_ns)
            case CameraInfo() if item.camera != "depth":
                self._rig.intrinsics[item.camera].add(item)
            case CameraInfo():
                self._tracker.add_depth_info(item)
            case DepthImage():
                if item.stamp_ns and self.settings.depth.stamps == "auto":
                    correction_ns = self._source.stamp_corrector.get_shared_correction_ns(arrival_ns - item.stamp_ns)
                    item = replace(item, stamp_ns=item.stamp_ns + correction_ns)
                self._tracker.add_depth_image(item, arrival_ns)
            case LaserScan():
                self._tracker.add_scan(item, arrival_ns)
            case Transform():
                try:
                    self.transforms.add(item)
                except InputError as error:
                    self._warnings.warn_throttled("transform", f"Ignored {error}", arrival_ns)

    def poll(self, now_ns: int) -> list[Result]:
        """Return the results of the frames that are complete at `now_ns`. Call it after `push`, and by `deadline_ns`.

        Offline, this raises `InputError` if `initial_box` is refused on the first frame. Live, that is logged.
        """
        now_ns = self._timeline.to_monotonic_time(now_ns)
        self._process_frames(now_ns)
        self._source.receiver.record_poll()
        is_due = self._next_prediction_ns is not None and now_ns >= self._next_prediction_ns
        if is_due and not self._results and self._source.get_deadline_ns() is None:
            self._predict_without_images(now_ns)
        return self._pop_results()

    def flush(self) -> list[Result]:
        """At the end of the input, return the results of the frames that are still waiting."""
        self._timeline.resolve_pending_images()
        self._process_frames(None)
        self._source.warn_if_unregistered()
        return self._pop_results()

    def run(self, inputs: Iterable[tuple[int, Input]]) -> Iterator[Result]:
        """Yield the results of a recording, whose `inputs` are pairs of an arrival time and an item."""
        for arrival_ns, item in inputs:
            self.push(item, arrival_ns)
            self._process_frames(self._timeline.to_monotonic_time(arrival_ns))
            yield from self._pop_results()
        yield from self.flush()

    def start(
        self,
        box: Box,
        stamp_ns: int | None = None,
        id: int | None = None,
        frame_id: str = "",
        now_ns: int | None = None,
    ) -> TargetState:
        """Start a target on an operator's `box`, in the image of `stamp_ns` or else the newest, and track it to now.

        A box that names a running target's `id`, or else overlaps one, moves that target. If `frame_id` names the
        secondary camera, the box is in its pixels. `now_ns` is the current time, at which the images may be stale.

        Raises `InputError` for an invalid box, for an image that is not buffered, is blank or is stale, for a box in an
        unregistered camera, and if `max_targets` are running.
        """
        box.validate()
        frames = self._get_frames_since(stamp_ns, now_ns)
        target = self._tracker.start_target(frames, self._source.transform_to_reference(box, frame_id), id)
        self._record_start()
        return target

    def process_detections(
        self, boxes: Sequence[Box], stamp_ns: int | None = None, frame_id: str = "", now_ns: int | None = None
    ) -> DetectionResult:
        """Correct or start a target with each of a detector's `boxes` for one image, which are sorted best first.

        `stamp_ns`, `frame_id` and `now_ns` are as in `start`. Raises `InputError` if the image is unusable. The outcome
        has the reason for each box that is refused.
        """
        frames = self._get_frames_since(stamp_ns, now_ns)
        valid_boxes = []
        rejection_reasons = []
        for box in boxes:
            try:
                box.validate()
                reference_box = self._source.transform_to_reference(box, frame_id)
                frames[0].validate_start_box(reference_box)
            except InputError as error:
                rejection_reasons.append(str(error))
            else:
                valid_boxes.append(reference_box)
        detection_result = self._tracker.process_detections(frames, valid_boxes)
        detection_result.rejection_reasons += rejection_reasons
        if detection_result.started:
            self._record_start()
        return detection_result

    def select_target_at(
        self, point: tuple[float, float], stamp_ns: int | None = None, now_ns: int | None = None
    ) -> int:
        """Make the target at `point` in the reference image the primary, or else start one there, and return its id.

        `stamp_ns` and `now_ns` are as in `start`. Raises `InputError` as `start` does, and if no object is at `point`.
        """
        id = self._tracker.select_target_at(self._get_frames_since(stamp_ns, now_ns), point)
        self._record_start()
        return id

    def stop(self, id: int | None = None) -> None:
        """Stop the target `id`, or all targets. Raises `InputError` for an unknown `id`."""
        self._tracker.stop_target(id)

    def set_primary_target(self, id: int) -> None:
        """Make the target `id` the primary. Raises `InputError` for an unknown `id`."""
        self._tracker.set_primary_target(id)

    def drop_images(self) -> None:
        """Drop every buffered or queued image, so that no target can start until a new one has arrived."""
        self._source.drop_images()

    def apply_settings(self, settings: Settings) -> None:
        """Apply the dynamic parameters of `settings`. If this raises, as the constructor may, nothing has changed."""
        registration = settings.registration
        if replace(self.settings.registration, distance=registration.distance) != registration:
            self._rig.set_calibration(load_calibration(registration))
        self._source.apply_settings(settings)
        self._tracker.apply_settings(settings)
        self.settings = settings

    def describe_missing_3d_inputs(self) -> str:
        """Return what must be supplied before any target can have a 3D position, or "" if nothing."""
        return self._tracker.describe_missing_3d_inputs()

    def get_health(self, now_ns: int) -> Health:
        """Return the metrics for `/diagnostics` at `now_ns`."""
        return Health(
            self._source.get_health(self._timeline.to_monotonic_time(now_ns)),
            self._timeline.clocks.thermal_lead,
            self._rig.source,
            self._processed_count,
            self._source.dropped_count,
            self._queue_delay,
        )

    def _process_frames(self, now_ns: int | None) -> None:
        """Track in the frames that are complete at the monotonic time `now_ns`, or in all if it is None."""
        events = self._source.pop_events(
            now_ns,
            needs_pixels=lambda: self._tracker.needs_images or bool(self._pending_initial_box),
            needs_every_frame=lambda: bool(self._pending_initial_box),
        )
        for event in events:
            match event:
                case CheckedFrame():
                    arrival_ns = event.received[0].arrival_ns
                    self._queue_delay = math.nan if now_ns is None else to_seconds(max(now_ns - arrival_ns, 0))
                    self._track_frame(event)
                case ClockJump():
                    self._handle_clock_jump(event)
                case PixelRemap():
                    self._tracker.remap_pixels(event.transform)

    def _handle_clock_jump(self, jump: ClockJump) -> None:
        if jump.is_loop:
            self._pending_initial_box = self.settings.initial_box
            self._has_looped = True
        if jump.invalidates_buffers:
            self.transforms.handle_clock_jump(jump.max_stamp_ns)
            self._tracker.handle_clock_jump(jump.max_stamp_ns, keep_targets=not jump.is_loop)

    def _track_frame(self, frame: CheckedFrame) -> None:
        self._tracker.track_frame(frame, acquire=not self._pending_initial_box)
        self._processed_count += 1
        if self._pending_initial_box:
            self._apply_initial_box(frame, Box(*self._pending_initial_box))
        self._append_result(frame)
        self._schedule_timeout()

    def _apply_initial_box(self, frame: CheckedFrame, box: Box) -> None:
        """Start a target on `box` if `frame` shows it. The secondary camera is used only without the reference one."""
        reference = self.settings.reference_camera
        if (reference not in frame.images and self._timeline.is_running(reference)) or not frame.covers_box(box):
            return
        is_blank = frame.is_blank_at(box)
        text = "The images are blank, so initial_box waits for one that is not"
        self._warnings.warn_on_change("blank", text if is_blank else "")
        if is_blank:
            return
        self._pending_initial_box = ()
        try:
            self._tracker.start_target([frame], box)
        except InputError as error:
            if not self._is_live:
                raise
            _log.error("initial_box was refused: %s", error)

    def _predict_without_images(self, now_ns: int) -> None:
        self._next_prediction_ns = None
        if self._tracker.has_targets:
            frame = self._source.create_empty_frame(now_ns)
            self._tracker.track_frame(frame)
            self._append_result(frame)
            self._next_prediction_ns = now_ns + _PREDICTION_PERIOD_NS

    def _schedule_timeout(self) -> None:
        self._next_prediction_ns = None
        if self._tracker.has_targets:
            streams = self._timeline.streams.values()
            timeout_ns = min((stream.timeout_ns for stream in streams if stream.newest), default=0)
            self._next_prediction_ns = (self._source.buffer.last_arrival_ns or 0) + timeout_ns

    def _append_result(self, frame: CheckedFrame) -> None:
        reference = self.settings.reference_camera
        corrector = self._source.stamp_corrector
        is_reliable = not self._tracker.has_targets or corrector.is_pose_reliable(frame.stamp_ns)
        result = Result(
            frame.stamp_ns,
            self._rig.intrinsics[reference].frame_id,
            frame.unchecked,
            self._rig.camera_models[reference],
            self._tracker.localize_targets(
                frame.stamp, frame.stamp_ns, corrector.alternative_offsets_ns, is_stamp_reliable=is_reliable
            ),
            frame.pair,
            self._rig.get_image_size(reference),
            self._has_looped,
        )
        self._results.append(result)
        self._has_looped = False

    def _pop_results(self) -> list[Result]:
        results, self._results = self._results, []
        return results

    def _get_frames_since(self, stamp_ns: int | None, now_ns: int | None) -> list[CheckedFrame]:
        """Return the frame of `stamp_ns`, or else the newest, and those after it, even if it awaits its partner."""
        if now_ns is not None:
            self._timeline.to_monotonic_time(now_ns)
        if not self._source.has_frame(stamp_ns):
            self._process_frames(None)
        return self._source.get_frames_since(stamp_ns)

    def _record_start(self) -> None:
        self._pending_initial_box = ()
        self._schedule_timeout()
