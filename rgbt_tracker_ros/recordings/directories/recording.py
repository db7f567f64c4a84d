"""Image directories and videos as a seekable recording."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...cameras.image import CameraImage, get_other_camera
from ...core.errors import InputError
from ...core.frame import Camera
from ..atomic_output import is_generated_output
from ..files import CALIBRATION_FILE, STAMPS_FILE
from ..ground_truth import STAMP_TOLERANCE_NS, Benchmark, GroundTruth, Stamps
from ..labels.box_files import FileNumbering
from ..labels.discovery import find_label_files, read_labels
from ..recording import (
    DISABLED,
    PAIRING_LEAD_NS,
    RecordedMessage,
    Recording,
    RecordingOptions,
    SkippedFrames,
    get_optical_frame_id,
)
from .images import ImageFiles
from .layouts import find_label_file, list_videos, open_streams
from .streams import assign_stamps, read_stamps_file
from .videos import VideoFile


class DirectoryRecording(Recording):
    """A sequence with an image directory or a video for each camera."""

    def __init__(self, options: RecordingOptions) -> None:
        for option, topic in (("--depth", options.depth), ("--scan", options.scan)):
            if topic not in (None, DISABLED):
                raise InputError(f"{option} names a topic, and {options.name} is not a bag")
        location = Path(options.location) if options.location else None
        self._streams = open_streams(location, options.camera_options)
        paths = [stream.path for stream in self._streams.values()]
        directory = location or paths[0].parent
        self._directory = directory if directory.is_dir() else None
        """The directory with the sequence's stamps, calibration and labels. None if the source is one video."""
        is_export = (directory / STAMPS_FILE).is_file()
        if is_export:
            self._stamps, self._arrival_times = {}, {}
            for camera, stream in self._streams.items():
                times = read_stamps_file(directory / STAMPS_FILE, camera, stream)
                self._stamps[camera], self._arrival_times[camera] = times
        else:
            self._stamps = self._arrival_times = assign_stamps(self._streams, options.rate)
            self.has_stamps = all(stream.has_stamps for stream in self._streams.values())
        image_counts = {camera: stream.frame_count for camera, stream in self._streams.items()}
        super().__init__(options, image_counts, (*paths, location) if location else tuple(paths))
        stream = self._streams[self.reference]
        if isinstance(stream, ImageFiles) and stream.file_numbers is not None and 1 in np.diff(stream.file_numbers):
            self.file_numbering = FileNumbering(stream.file_numbers, is_export, stream.files[0].stem.isdecimal())

    def __iter__(self) -> Iterator[RecordedMessage]:
        return self._read_messages(dict.fromkeys(self.cameras, 0))

    def read_range(self, stamp_ns: int = 0, frame: int = 0) -> Iterator[RecordedMessage | SkippedFrames]:
        stamps = self.get_frame_stamps()
        is_reached = (stamps >= stamp_ns - STAMP_TOLERANCE_NS) & (np.arange(len(stamps)) >= frame)
        index = int(is_reached.argmax()) if is_reached.any() else len(stamps) - 1
        # An image with a repeated stamp is not a frame, so `index` would not be the number of skipped frames.
        if index == 0 or not np.diff(stamps[: index + 1]).all():
            yield from self
            return
        start_ns = self._arrival_times[self.reference][index] - PAIRING_LEAD_NS
        first_indices = {camera: int(np.argmax(times >= start_ns)) for camera, times in self._arrival_times.items()}
        yield SkippedFrames(index)
        yield from self._read_messages(first_indices | {self.reference: index})

    def get_frame_stamps(self) -> Stamps:
        return self._stamps[self.reference]

    def _read_messages(self, first_indices: dict[Camera, int]) -> Iterator[RecordedMessage]:
        if self._directory and (path := self._directory / CALIBRATION_FILE).is_file():
            # It imports numba and SciPy, which would double the run time of `rgbt-tracker score`.
            from .calibration_file import read_calibration

            time_ns = min(int(self._arrival_times[camera][index]) for camera, index in first_indices.items())
            yield from (RecordedMessage(time_ns, item) for item in read_calibration(path))
        streams = (self._read_images(camera, index) for camera, index in first_indices.items())
        yield from heapq.merge(*streams, key=lambda message: message.time_ns)

    def _read_images(self, camera: Camera, first_index: int) -> Iterator[RecordedMessage]:
        stream = self._streams[camera]
        times_ns = self._arrival_times[camera][first_index:].tolist()
        stamps_ns = self._stamps[camera][first_index:].tolist()
        payloads: Iterator[Any] = stream.read_images(camera, first_index)
        previous_stamp_ns = None
        for time_ns, stamp_ns, payload in zip(times_ns, stamps_ns, payloads, strict=False):
            # An export repeats the slower camera's image for each frame that it was paired with.
            if stamp_ns != previous_stamp_ns:
                image = CameraImage(camera, stamp_ns, payload, get_optical_frame_id(camera), str(stream.path))
                yield RecordedMessage(time_ns, image)
            previous_stamp_ns = stamp_ns

    def _read_ground_truth(self) -> GroundTruth | None:
        stream = self._streams[self.reference]
        directory = self._directory or stream.path.parent
        files: list[Path] = []
        benchmark = self.options.benchmark or Benchmark.PLAIN
        if self._directory or len(list_videos(directory)) <= len(self._streams):
            files, benchmark = find_label_files(directory, self.reference, self.options.benchmark)
            # A track that `rgbt-tracker` wrote would be scored against itself.
            files = [file for file in files if not is_generated_output(file)]
        if not files and isinstance(stream, VideoFile) and (file := find_label_file(directory, stream.path.stem)):
            files = [file]
        second_camera = get_other_camera(self.reference)
        is_missing = second_camera not in self.cameras and self.options.get_camera_option(second_camera) != DISABLED
        if len(files) == 2 and is_missing and self.options.location and self._directory:
            raise InputError(
                f"{directory} has labels of two cameras, but no {second_camera} images; "
                f"to omit that camera, pass --{second_camera} {DISABLED}"
            )
        return read_labels(files, benchmark, self.get_frame_stamps(), self.read_label_file) if files else None
