"""Writing annotated images as an MP4 file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..output.drawing import BgrImage
from .atomic_output import VIDEO_SIGNATURE, AtomicFileWriter, validate_output_path
from .recording import DEFAULT_RATE
from .video_frames import import_av

_RATE_SAMPLE_COUNT = 16
"""The number of images whose stamps determine the frame rate."""
_ENCODER_OPTIONS = {"libx264": {"preset": "ultrafast"}, "mpeg4": {"qmin": "3", "qmax": "3"}}
"""In order of preference. PyAV's wheels include libx264, and every FFmpeg build includes mpeg4."""
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class VideoWriter:
    """A context manager that writes the video `path`, with the size of the first image and a constant frame rate.

    If `file_writer` is given, the video is committed together with its other files.
    """

    def __init__(self, path: Path, file_writer: AtomicFileWriter | None = None) -> None:
        validate_video_path(path)
        self._av = import_av()
        self._path = path
        self._exit_stack = ExitStack()
        self._file_writer = file_writer or self._exit_stack.enter_context(AtomicFileWriter())
        self._queue: list[tuple[int, BgrImage]] = []
        self._stream: Any = None
        self._frame_count = 0

    def __enter__(self) -> VideoWriter:
        self._exit_stack.callback(self._close_file)
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.__exit__(*exception_info)

    def write(self, image: BgrImage, stamp_ns: int) -> None:
        """Append `image`, whose stamp is `stamp_ns`."""
        self._queue.append((stamp_ns, image))
        if self._stream is not None or len(self._queue) == _RATE_SAMPLE_COUNT:
            with self._translate_errors():
                self._encode_queue()

    def _encode_queue(self) -> None:
        queue, self._queue = self._queue, []
        if queue and self._stream is None:
            self._open_file([stamp_ns for stamp_ns, _ in queue], queue[0][1])
        for _, image in queue:
            image = image if image.shape[1::-1] == self._size else cv2.resize(image, self._size)
            # OpenCV converts the colors several times faster than the encoder would.
            frame = self._av.VideoFrame.from_numpy_buffer(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), "yuv420p")
            frame.pts = self._frame_count
            self._frame_count += 1
            self._container.mux(self._stream.encode(frame))

    def _open_file(self, stamps_ns: list[int], first_image: BgrImage) -> None:
        periods_ns = np.diff(stamps_ns)
        periods_ns = periods_ns[periods_ns > 0]
        rate = NANOSECONDS_PER_SECOND / np.median(periods_ns) if periods_ns.size else DEFAULT_RATE
        codec = next(name for name in _ENCODER_OPTIONS if name in self._av.codecs_available)
        self._partial_path = self._file_writer.add(self._path)
        self._container = self._av.open(str(self._partial_path.absolute()), "w", format="mp4")
        stream = self._container.add_stream(
            codec, Fraction(round(100 * min(max(rate, 1), 240)), 100), options=dict(_ENCODER_OPTIONS[codec])
        )
        encoder = stream.codec_context
        # Chroma subsampling requires even dimensions.
        self._size = tuple(side + side % 2 for side in first_image.shape[1::-1])
        encoder.width, encoder.height = self._size
        encoder.thread_count = 1
        self._stream = stream

    def _close_file(self) -> None:
        with self._translate_errors():
            self._encode_queue()
            if self._stream is None:
                return
            with self._container:
                self._container.mux(self._stream.encode())
        with self._partial_path.open("ab") as file:
            file.write(VIDEO_SIGNATURE)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise PyAV's errors as `OSError`, so that `AtomicFileWriter` recognizes a full disk."""
        try:
            yield
        except self._av.FFmpegError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None


def validate_video_path(path: Path) -> None:
    """Raise `InputError` unless a video may be written to `path`."""
    if path.suffix.lower() != ".mp4":
        raise InputError(f"the video's name must end in .mp4, which {path} does not")
    validate_output_path(path, ())


def draw_frame_number(image: BgrImage, frame: int, seconds: float) -> None:
    """Draw the index `frame` and the time `seconds`, as `--box` and `--from` take them, at the bottom of `image`."""
    text = f"frame {frame}   {seconds:.3f} s"
    bottom = image.shape[0]
    scale = max(0.4, bottom / 1000)
    thickness = max(1, bottom // 540)
    (width, height), baseline = cv2.getTextSize(text, _FONT, scale, thickness)
    cv2.rectangle(image, (0, bottom - height - baseline - 4), (width + 6, bottom), (20, 20, 20), cv2.FILLED)
    cv2.putText(image, text, (3, bottom - baseline - 1), _FONT, scale, (235, 235, 235), thickness, cv2.LINE_AA)
