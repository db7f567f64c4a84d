"""Writing any recording as a sequence directory, for a labelling tool."""

from __future__ import annotations

import csv
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cameras.decoding.palettes import DecoderState
from ...cameras.image import CameraImage, get_other_camera
from ...config.schema import Settings
from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera
from ...output.drawing import to_display_image
from ..atomic_output import create_output_directory
from ..files import CALIBRATION_FILE, STAMPS_FILE
from ..ground_truth import format_stamp
from ..recording import MessageRange, RecordedMessage, Recording, SkippedFrames, decode_to_array
from ..runner import FrameResult, RunOptions, run_pipeline
from .calibration_file import CalibrationRecorder

log = logging.getLogger(__name__)

PREVIEW_DIRECTORY = "thermal_8bit"


def write_sequence(
    recording: Recording,
    settings: Settings,
    options: RunOptions,
    path: Path,
    show_progress: Callable[[Iterator[FrameResult]], Iterable[FrameResult]],
) -> int:
    """Write the frames of `recording` that `options` selects to the directory `path`, losslessly. Return their count.

    `settings` pairs the images, and `show_progress` wraps the iterator of results. A file is named by its frame index
    plus 1, which is the frame number in MOT labels and in CVAT. An undecodable reference image is written as a black
    image, since other labelling tools count files.
    """
    with create_output_directory(path) as directory:
        directory.mkdir()
        writer = _SequenceWriter(directory, recording.reference, settings)
        messages = writer.record_messages(options.read_messages(recording))
        try:
            for frame_result in show_progress(run_pipeline(recording, settings, options, messages)):
                writer.write_frame(frame_result)
        except KeyboardInterrupt:
            if writer.written_frames:
                writer.finalize_sequence(writer.written_frames)
            raise
        if not writer.written_frames:
            raise InputError(f"{recording.name} has no {recording.reference} image that can be read")
        end_ns = math.inf if options.latest_ns is None else options.latest_ns
        frames = {frame for frame, stamp_ns in writer.stamps_ns.items() if options.earliest_ns <= stamp_ns <= end_ns}
        return writer.finalize_sequence(frames | writer.written_frames)


class _SequenceWriter:
    """Writes the images, stamps and calibration of one export."""

    def __init__(self, directory: Path, reference: Camera, settings: Settings) -> None:
        self._directory = directory
        self._reference = reference
        self._decoder_state = DecoderState()
        self._calibration = CalibrationRecorder(settings)
        self._black_image: NDArray[Any] | None = None
        self._second_stamps_ns: dict[int, int] = {}
        self.stamps_ns: dict[int, int] = {}
        """The stamp of each reference image that was read, by frame index."""
        self.written_frames: set[int] = set()

    def record_messages(self, messages: MessageRange) -> Iterator[RecordedMessage | SkippedFrames]:
        """Yield `messages` unchanged, and record their stamps and calibration."""
        frame = -1
        for message in messages:
            if isinstance(message, SkippedFrames):
                frame += message.frame_count
                self.stamps_ns[frame] = message.stamp_ns
            elif isinstance(message.item, CameraImage) and message.item.camera == self._reference:
                frame += 1
                self.stamps_ns[frame] = message.item.stamp_ns or message.time_ns
            else:
                self._calibration.add_input(message.item)
            yield message

    def write_frame(self, frame_result: FrameResult) -> None:
        """Write the images of `frame_result`, unless it repeats the previous reference image."""
        if frame_result.image_stamp_ns is None:
            return
        for image in frame_result.result.pair.images:
            try:
                pixels = decode_to_array(image, self._decoder_state)
            except InputError as error:
                log.warning("%s: skipped an image: %s", image.source, error)
                continue
            self._write_image(image.camera, frame_result.frame_index, pixels)
            self._calibration.add_image(image, (pixels.shape[1], pixels.shape[0]))
            if image.camera != self._reference:
                self._second_stamps_ns[frame_result.frame_index] = image.stamp_ns or frame_result.result.stamp_ns
                continue
            if self._black_image is None:
                self._black_image = np.zeros_like(pixels)
            self.written_frames.add(frame_result.frame_index)

    def finalize_sequence(self, frames: set[int]) -> int:
        """Fill the gaps in the range of `frames`, write the stamps and the calibration, and return the frame count."""
        assert self._black_image is not None
        frame_range = range(min(frames), max(frames) + 1)
        for frame in set(frame_range) - self.written_frames:
            self._write_image(self._reference, frame, self._black_image)
        # A `KeyboardInterrupt` can leave a file that was written but not recorded.
        for file in list(self._directory.glob("*/*")):
            frame = int(file.stem) - 1
            is_second_camera = file.parent.name == get_other_camera(self._reference)
            if frame not in frame_range or (is_second_camera and frame not in self._second_stamps_ns):
                file.unlink()
        with (self._directory / STAMPS_FILE).open("w", newline="") as stamps_file:
            writer = csv.writer(stamps_file, lineterminator="\n")
            writer.writerow(["frame", "stamp", *(f"{camera}_stamp" for camera in CAMERAS)])
            for frame in frame_range:
                stamp = format_stamp(self.stamps_ns[frame])
                second = format_stamp(self._second_stamps_ns[frame]) if frame in self._second_stamps_ns else ""
                writer.writerow([frame, stamp, *(stamp if camera == self._reference else second for camera in CAMERAS)])
        self._calibration.write_file(self._directory / CALIBRATION_FILE)
        return len(frame_range)

    def _write_image(self, camera: Camera, frame: int, pixels: NDArray[Any]) -> None:
        images = {f"{camera}/{frame + 1:06d}.{'tiff' if pixels.dtype == np.float32 else 'png'}": pixels}
        if pixels.dtype != np.uint8:
            # Labelling tools display raw thermal values as uniform gray.
            images[f"{PREVIEW_DIRECTORY}/{frame + 1:06d}.png"] = to_display_image(pixels)[..., 0]
        for name, image in images.items():
            path = self._directory / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
