"""One camera's frames from a video file, decoded by PyAV."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cameras.decoding.stacked import SENSOR_SIZE, STACKED_SIZE, extract_raw_counts
from ...core.errors import InputError
from ...core.frame import Camera
from ...core.geometry import Float64Array
from ..ground_truth import Stamps
from ..recording import DEFAULT_RATE, generate_stamps, seconds_to_stamps
from ..video_frames import FrameConverter, has_high_bit_depth, import_av, view_first_plane

log = logging.getLogger(__name__)

_LOSSLESS_CODECS = ("rawvideo", "ffv1", "huffyuv", "ffvhuff", "utvideo")
_HIDDEN_FRAME_CODECS = ("vp8", "mpeg4")
"""Codecs in which a packet may produce no frame."""
_MAX_SINGLE_THREAD_PIXELS = 500_000
"""Smaller frames decode much faster than they are tracked, so decoder threads would only add CPU time."""
_TIMESTAMP_TOLERANCE_SECONDS = 0.002
"""A container's rounding error in the timestamps of a constant frame rate."""
_SEEK_LEAD_FRAMES = (0, 30, 1000)
"""How far before its target each attempt seeks. Some containers overshoot, or land between key frames."""
_ROTATE_CODES = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


class VideoFile:
    """The video `path`. Raises `InputError` if no frame can be decoded."""

    has_stamps = False
    file_numbers = None

    def __init__(self, path: Path) -> None:
        self.path = path
        with _open_stream(path) as stream:
            header_rate = float(stream.average_rate or stream.guessed_rate or 0)
            declared_count = stream.frames or round((stream.container.duration or 0) / 1e6 * header_rate)
            is_lossless = stream.codec_context.name in _LOSSLESS_CODECS
            times, is_count_exact, self._is_seekable = _index_packets(stream, declared_count)
        first_frame = next(self._decode_frames(), None)
        if first_frame is None:
            raise InputError(f"{path} has no frame that can be read")
        if not is_count_exact:
            decoded_times = np.array([frame.time for frame in self._decode_frames()], float)
            if len(decoded_times) != len(times):
                times, self._is_seekable = decoded_times, False
        self._times = times
        """The presentation time (s) of each frame, or NaN if it has none."""
        self._rate = header_rate if 0 < header_rate < 1e4 else DEFAULT_RATE
        self.frame_count = len(times)
        time_errors = times - times[0] - np.arange(len(times)) / self._rate
        self.has_variable_rate = _is_increasing(times) and np.abs(time_errors).max() > _TIMESTAMP_TOLERANCE_SECONDS
        duration = np.ptp(times) + times[-1] - times[-2] if self.has_variable_rate else len(times) / self._rate
        if duration * self._rate < declared_count - 2.5:
            log.warning("%s should have %d frames, but only %d can be read", path, declared_count, self.frame_count)

        self._rotate_code = _ROTATE_CODES.get(first_frame.rotation % 360)
        self._is_stacked = is_lossless and _is_stacked_frame(first_frame)
        is_gray = len(first_frame.format.components) == 1
        self.is_raw_thermal = self._is_stacked or (is_gray and has_high_bit_depth(first_frame))

    def get_stamps(self, rate: float | None) -> Stamps:
        """Return stamps at `rate` (Hz), or at the frames' presentation times if it is None."""
        if rate or not self.has_variable_rate:
            return generate_stamps(self.frame_count, rate or self._rate)
        return seconds_to_stamps(self._times - self._times[0])

    def read_images(self, camera: Camera, first_index: int = 0) -> Iterator[NDArray[Any]]:
        """Yield the upright images of `camera` from frame `first_index` on, in the formats of `FrameConverter`."""
        converter = FrameConverter(is_thermal=camera == "thermal" or self.is_raw_thermal)
        frames = self._decode_frames(first_index)
        for index in range(first_index, self.frame_count):
            frame = next(frames, None)
            if frame is None:
                raise InputError(f"{self.path} is corrupt: only {index} of its {self.frame_count} frames can be read")
            if self._is_stacked:
                yield _view_yuyv_pixels(frame)[SENSOR_SIZE[1] :].copy()
            else:
                image = converter.convert_frame(frame)
                yield image if self._rotate_code is None else cv2.rotate(image, self._rotate_code)

    def _decode_frames(self, first_index: int = 0) -> Iterator[Any]:
        """Yield the PyAV frames from `first_index` on, until the end of the file or a decoding error."""
        with suppress(import_av().FFmpegError):
            for lead in _SEEK_LEAD_FRAMES if first_index and self._is_seekable else ():
                with _open_stream(self.path) as stream:
                    if (frames := self._seek_frame(stream, first_index, lead)) is not None:
                        yield from frames
                        return
            with _open_stream(self.path) as stream:
                yield from islice(stream.container.decode(stream), first_index, None)

    def _seek_frame(self, stream: Any, index: int, lead: int) -> Iterator[Any] | None:
        """Seek `lead` frames before `index`. Return the frames from `index` on, or None if the seek failed."""
        with suppress(import_av().FFmpegError):
            stream.container.seek(round(self._times[max(index - lead, 0)] / stream.time_base), stream=stream)
            frames = stream.container.decode(stream)
            key_frame = next((frame for frame in frames if frame.key_frame), None)
            if key_frame is not None and key_frame.time is not None:
                for key_index in np.flatnonzero(np.abs(self._times[: index + 1] - key_frame.time) < 1e-6):
                    return islice(chain([key_frame], frames), index - int(key_index), None)
        return None


@contextmanager
def _open_stream(path: Path) -> Iterator[Any]:
    """Yield the first video stream of `path`."""
    av = import_av()
    # Before version 19, which removed this option, PyAV rejects metadata that is not UTF-8.
    options = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        # FFmpeg would parse a colon in a relative path as a protocol prefix.
        container = av.open(str(path.absolute()), **options)
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a video that can be read: {error.strerror}") from None
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise InputError(f"{path} has no video stream that can be decoded")
        stream = container.streams.video[0]
        decoder = stream.codec_context
        decoder.thread_type = "AUTO"
        decoder.thread_count = 1 if decoder.width * decoder.height <= _MAX_SINGLE_THREAD_PIXELS else 0
        yield stream


def _index_packets(stream: Any, declared_count: int) -> tuple[Float64Array, bool, bool]:
    """Demux `stream` without decoding it.

    Return the sorted packet times (s), whether each packet is certainly one frame, and whether a frame can be
    identified by its time after a seek.
    """
    packets = []
    with suppress(import_av().FFmpegError):  # The end of a truncated file.
        for packet in stream.container.demux(stream):
            if packet.size and not packet.is_corrupt and not packet.is_discard:
                packets.append((packet.pts, packet.is_keyframe))
    file_order_times = np.array([pts for pts, _ in packets], float) * float(stream.time_base)
    # A frame that is presented before the first packet references a frame that was trimmed off.
    times = np.sort(file_order_times[~(file_order_times < file_order_times[:1])])
    is_regular = bool(packets) and packets[0][1] and _is_increasing(times)
    container_format, decoder = stream.container.format.name, stream.codec_context
    # Matroska declares no frame count, but stores one frame per packet. Elsewhere the count can be an estimate.
    is_frame_per_packet = is_regular and "matroska" in container_format and decoder.name not in _HIDDEN_FRAME_CODECS
    # These containers store only decoding times, which do not identify the frames of a codec that reorders them.
    has_decoding_times = (
        container_format in ("avi", "asf") and decoder.has_b_frames and _is_increasing(file_order_times)
    )
    # AVI derives times from packet positions, so they are wrong after a lost packet.
    has_lost_packets = container_format == "avi" and len(times) != declared_count
    is_count_exact = is_frame_per_packet or 0 < len(times) == declared_count
    return times, is_count_exact, is_regular and not has_decoding_times and not has_lost_packets


def _is_increasing(times: Float64Array) -> bool:
    return bool((np.diff(times) > 0).all())


def _is_stacked_frame(frame: Any) -> bool:
    """Return whether `frame` preserves the YUYV bytes of a USB thermal camera's stacked frame."""
    if (frame.width, frame.height) != STACKED_SIZE or frame.format.name not in ("yuyv422", "yuv422p"):
        return False
    return (
        extract_raw_counts(_view_yuyv_pixels(frame).copy().view(np.uint8).reshape(frame.height, frame.width, 2))
        is not None
    )


def _view_yuyv_pixels(frame: Any) -> NDArray[Any]:
    return view_first_plane(frame.reformat(format="yuyv422"))
