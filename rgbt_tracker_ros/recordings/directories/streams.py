"""Opening a camera's image directory or video, and assigning stamps that pair the frames of two cameras."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera
from ..files import IMAGE_SUFFIXES, list_files
from ..ground_truth import IndexArray, Stamps, format_stamp_range
from ..labels.tables import read_table
from ..recording import DEFAULT_RATE, seconds_to_stamps
from .images import ImageFiles
from .videos import VideoFile

log = logging.getLogger(__name__)

FrameStream = ImageFiles | VideoFile

_MAX_NUMBERING_OFFSET = 2
"""Data sets start a camera's file numbers at 0, 1 or 2. A larger offset between the cameras gets a warning."""
_MIN_SHARED_RANGE_FRACTION = 0.6
_MIN_SHARED_NUMBER_FRACTION = 0.5
"""Two cameras use one frame counter if they share these fractions of their number range and of their numbers."""
_MAX_PAIRED_OFFSET_NS = NANOSECONDS_PER_SECOND // 4
"""A camera whose stamps are further than this from the reference camera's has its own clock."""


def open_stream(path: Path) -> FrameStream:
    """Open the image directory or video `path`. Raises `InputError` or `OSError` if it is neither."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if not path.is_dir():
        return VideoFile(path)
    if files := list_files(path, IMAGE_SUFFIXES):
        return ImageFiles(path, files)
    raise InputError(f"{path} contains no images")


def read_stamps_file(path: Path, camera: Camera, stream: FrameStream) -> tuple[Stamps, Stamps]:
    """Return the stamp and the arrival time of each image of `camera` in `stream`, from the stamps.csv at `path`."""
    table = read_table(path, ("frame", "stamp", "rgbstamp", "thermalstamp"))
    camera_column = table.find_column(f"{camera}stamp", "stamp")
    reference_column = table.find_column("stamp", f"{camera}stamp")
    if camera_column is None or reference_column is None:
        raise InputError(f"{path} needs a column named stamp or {camera}_stamp")
    rows = [row for row in table.rows if row.get_text(camera_column)]
    stamps = np.array([row.parse_stamp(camera_column) for row in rows], np.int64)
    reference_stamps = np.array([row.parse_stamp(reference_column) for row in rows], np.int64)
    if len(stamps) != stream.frame_count:
        raise InputError(f"{path} has {len(stamps)} {camera} stamps, but {stream.path} has {stream.frame_count} frames")
    # A slower camera's one image may be paired with every frame of a short export.
    if len(stamps) > 2 and reference_stamps.min() == reference_stamps.max():
        raise InputError(f"{path} gives every {camera} frame the same stamp; a spreadsheet may have rounded them")
    # A camera with its own clock arrives together with the reference camera, as it did in the bag.
    has_independent_clock = np.median(np.abs(stamps - reference_stamps)) > _MAX_PAIRED_OFFSET_NS
    return stamps, reference_stamps if has_independent_clock else stamps


def assign_stamps(streams: dict[Camera, FrameStream], rate: float | None) -> dict[Camera, Stamps]:
    """Return stamps that pair `streams` by time, by file number or by position. `rate` (Hz) overrides their rate."""
    stamps = {camera: stream.get_stamps(rate) for camera, stream in streams.items()}
    if len(streams) == 1:
        return stamps
    rgb, thermal = streams["rgb"], streams["thermal"]
    if _are_paired_by_time(rgb, thermal, rate):
        if np.abs(stamps["rgb"][[0, -1]] - stamps["thermal"][[0, -1]]).max() > NANOSECONDS_PER_SECOND:
            ranges = (f"{streams[camera].path} runs from {format_stamp_range(stamps[camera])}" for camera in CAMERAS)
            log.warning("%s, but %s; they are paired by time", *ranges)
        return stamps
    if rgb.file_numbers is not None and thermal.file_numbers is not None:
        numbers = rgb.file_numbers, thermal.file_numbers
        has_missing_frames = _have_different_gaps(*numbers)
        if has_missing_frames and _share_frame_counter(*numbers):
            log.warning("%s and %s lack different frames, so they are paired by number", rgb.path, thermal.path)
            all_numbers = np.union1d(*numbers)
            numbers_per_second = (rate or DEFAULT_RATE) * np.median(np.diff(all_numbers))
            return {
                camera: seconds_to_stamps((camera_numbers - all_numbers[0]) / numbers_per_second)
                for camera, camera_numbers in zip(CAMERAS, numbers, strict=True)
            }
        is_offset = abs(numbers[0][0] - numbers[1][0]) > _MAX_NUMBERING_OFFSET and np.intersect1d(*numbers).size > 0
        if rgb.frame_count == thermal.frame_count and (has_missing_frames or is_offset):
            log.warning("the numbers in %s and %s do not match, so they are paired by position", rgb.path, thermal.path)
    if rgb.frame_count != thermal.frame_count:
        raise InputError(f"{rgb.path} has {rgb.frame_count} frames, but {thermal.path} has {thermal.frame_count}")
    return dict.fromkeys(CAMERAS, stamps["rgb"])


def _are_paired_by_time(rgb: FrameStream, thermal: FrameStream, rate: float | None) -> bool:
    if isinstance(rgb, VideoFile) and isinstance(thermal, VideoFile):
        # Constant-rate videos of equal length were captured frame by frame, whatever rates their headers declare.
        is_synchronous = rgb.frame_count == thermal.frame_count and not (
            rgb.has_variable_rate or thermal.has_variable_rate
        )
        return rate is None and not is_synchronous
    return rgb.has_stamps and thermal.has_stamps


def _have_different_gaps(first: IndexArray, second: IndexArray) -> bool:
    """Return whether one series starts late or has gaps that the other lacks.

    An offset between series without gaps is no evidence: RGBT234 starts one camera at 2.
    """
    steps = np.diff(first), np.diff(second)
    has_gaps = not np.array_equal(*steps) and len(np.union1d(*steps)) > 1
    return has_gaps or bool(first[-1] == second[-1] and len(first) != len(second))


def _share_frame_counter(first: IndexArray, second: IndexArray) -> bool:
    shared_range = min(first[-1], second[-1]) - max(first[0], second[0])
    total_range = max(first[-1], second[-1]) - min(first[0], second[0])
    shared_fraction = len(np.intersect1d(first, second)) / min(len(first), len(second))
    return bool(
        shared_range >= _MIN_SHARED_RANGE_FRACTION * total_range and shared_fraction >= _MIN_SHARED_NUMBER_FRACTION
    )
