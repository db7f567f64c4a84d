"""The interface of every recording: `Pipeline` inputs in order of arrival, and ground truth."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cameras.decoding.encodings import LazyCompressedImage, decode_image
from ..cameras.decoding.palettes import DecoderState
from ..cameras.image import CameraImage, Sensor, Size
from ..core.clock import NANOSECONDS_PER_SECOND
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera, Pixels
from .ground_truth import Benchmark, GroundTruth, Stamps
from .labels.box_files import FileNumbering
from .labels.reader import read_boxes
from .names import escape_non_utf8

if TYPE_CHECKING:
    # These import numba and SciPy, which would double the run time of `rgbt-tracker score`.
    from ..cameras.calibration.camera_model import CameraInfo
    from ..cameras.decoding.depth import DepthImage
    from ..core.transform_buffer import Transform
    from ..localization.lidar import LaserScan

    Input = CameraImage | DepthImage | LaserScan | CameraInfo | Transform

FIRST_STAMP_NS = NANOSECONDS_PER_SECOND
"""The first stamp of a recording that stores none. In ROS, a stamp of zero means unset."""
DEFAULT_RATE = 30.0
"""The frame rate (Hz) of images without stamps."""
DISABLED = "none"
"""The option value that disables a sensor or the ground truth."""
PAIRING_LEAD_NS = NANOSECONDS_PER_SECOND // 2
"""How long before a seek target the second camera is read, so that the first reference image can be paired."""


class RecordedMessage(NamedTuple):
    """A `Pipeline` input, and the time at which it was recorded."""

    time_ns: int
    item: Input


class SkippedFrames(NamedTuple):
    """Reference images that were not read or cannot be decoded. They still count towards frame indices."""

    frame_count: int
    stamp_ns: int = 0
    """The stamp of the last skipped image, or 0 if it is unknown."""


MessageRange = Iterable[RecordedMessage | SkippedFrames]
"""A recording from some point on. Its `SkippedFrames` entries keep frame indices relative to the recording's start."""


@dataclass(frozen=True)
class RecordingOptions:
    """The command-line options that select a recording. `rgb`, `thermal` and `truth` are paths or bag topics."""

    location: str | None = None
    rgb: str | None = None
    thermal: str | None = None
    truth: str | None = None
    rate: float | None = None
    """The frame rate (Hz) of frames without stamps. The default is `DEFAULT_RATE`, or a video's own timing."""
    reference: Camera = "rgb"
    """The camera whose pixel coordinates the labels use, if the recording has it."""
    benchmark: Benchmark | None = None
    """Overrides the benchmark that is detected from the directory layout."""
    depth: str | None = None
    """A bag's depth topic, or `DISABLED`. It is detected by default."""
    truth_format: str | None = None
    """One of `labels.reading.FORMATS`. It is detected by default."""
    truth_id: str | None = None
    """The id of the target to read from labels of several targets."""
    scan: str | None = None
    """A bag's LaserScan topic, or `DISABLED`. It is detected by default."""

    @property
    def name(self) -> str:
        """The recording's name in tables and messages."""
        if self.location is None:
            camera_path = next(path for path in self.camera_options.values() if path != DISABLED)
            return escape_non_utf8(Path(camera_path).resolve().parent.name)
        path = Path(self.location)
        return escape_non_utf8(path.stem if path.is_file() else Path(os.path.abspath(path)).name)

    @property
    def camera_options(self) -> dict[Camera, str]:
        """The path, topic or `DISABLED` of each camera whose option is set."""
        return {camera: value for camera in CAMERAS if (value := self.get_camera_option(camera)) is not None}

    def validate(self) -> None:
        """Raise `InputError` unless `location`, `rgb` or `thermal` names a source."""
        if self.location is None and set(self.camera_options.values()) <= {DISABLED}:
            raise InputError(
                "name a recording: a bag, a sequence directory, a video or synthetic; or --rgb and --thermal"
            )

    def get_camera_option(self, camera: Camera) -> str | None:
        """Return the value of the option for `camera`."""
        return self.rgb if camera == "rgb" else self.thermal


class Recording(ABC):
    """An iterable of `RecordedMessage`s that keeps one image of each camera in memory at a time.

    `image_counts` has an entry for each camera of the recording. `paths` are the files and directories that it reads.
    """

    has_stamps = True
    """False if the frames store no stamps, which are then generated from a frame rate."""
    has_depth = False
    has_scan = False
    file_numbering: FileNumbering | None = None
    """Set if the reference camera's images are numbered files."""

    def __init__(self, options: RecordingOptions, image_counts: dict[Camera, int], paths: tuple[Path, ...]) -> None:
        self.options = options
        self.name = options.name
        self.image_counts = image_counts
        self.cameras = tuple(image_counts)
        self.reference = options.reference if options.reference in image_counts else self.cameras[0]
        """The camera whose pixel coordinates boxes use."""
        self.frame_count = max(image_counts.values())
        """The image count of the faster camera, which approximates the number of `Pipeline` results."""
        self.paths = (*paths, Path(options.truth)) if options.truth and options.truth != DISABLED else paths

    @abstractmethod
    def __iter__(self) -> Iterator[RecordedMessage]: ...

    def read_range(self, stamp_ns: int = 0, frame: int = 0) -> MessageRange:
        """Return the inputs from shortly before the first reference image that reaches both `stamp_ns` and `frame`.

        Earlier calibration is included. A recording that cannot seek returns all its inputs.
        """
        return self

    @abstractmethod
    def get_frame_stamps(self) -> Stamps:
        """Return the stamps of the reference camera's images, without decoding them."""

    def enumerate_stamps(self, stamp_ns: int = 0, frame: int = 0) -> Iterator[tuple[int, int]]:
        """Yield the index and stamp of each frame, starting at or before the one at `stamp_ns` and index `frame`."""
        return enumerate(self.get_frame_stamps().tolist())

    @cached_property
    def first_stamp_ns(self) -> int:
        """The stamp of the first reference image, which is the origin of `--from` and `--to`."""
        return next(self.enumerate_stamps(), (0, 0))[1]

    def is_rectified(self, sensor: Sensor) -> bool:
        """Return whether the topic name of `sensor` marks its images as rectified."""
        return False

    @cached_property
    def ground_truth(self) -> GroundTruth | None:
        """The ground truth. It is read on first access, so invalid labels fail only the commands that use them."""
        name = self.options.truth
        if name == DISABLED:
            return None
        if name is None or self._is_topic_name(name):
            return self._read_ground_truth()
        return replace(self.read_label_file(Path(name)), benchmark=self.options.benchmark or Benchmark.PLAIN)

    def require_ground_truth(self) -> GroundTruth:
        """Return the ground truth, or raise `InputError` if there is none."""
        if self.ground_truth is None:
            raise InputError(f"{self.name} has no ground truth that could be found; name it with --truth")
        return self.ground_truth

    def read_label_file(self, path: Path) -> GroundTruth:
        """Return the boxes of the label file `path`, matched to this recording's frames."""
        box_file = read_boxes(path, self.options.truth_id, self.options.truth_format, size=self._image_size)
        return box_file.to_ground_truth(self.get_frame_stamps(), self.has_stamps, self.file_numbering)

    @abstractmethod
    def _read_ground_truth(self) -> GroundTruth | None:
        """Read the labels that are stored in or beside the recording."""

    def _is_topic_name(self, name: str) -> bool:
        return False

    @cached_property
    def _image_size(self) -> Size | None:
        """The size of the first reference image, or None if it cannot be decoded."""
        images = (item for _, item in self if isinstance(item, CameraImage) and item.camera == self.reference)
        try:
            height, width = decode_image(next(images), DecoderState()).shape[:2]
        except (InputError, StopIteration):
            return None
        return width, height


def generate_stamps(count: int, rate: float, delay: float = 0.0) -> Stamps:
    """Return `count` stamps at `rate` (Hz), starting `delay` seconds after `FIRST_STAMP_NS`."""
    return seconds_to_stamps(delay + np.arange(count) / rate)


def seconds_to_stamps(seconds: NDArray[Any]) -> Stamps:
    """Return the stamps that are `seconds` after `FIRST_STAMP_NS`."""
    return FIRST_STAMP_NS + np.round(seconds * NANOSECONDS_PER_SECOND).astype(np.int64)


def decode_to_array(image: CameraImage, decoder_state: DecoderState) -> NDArray[Any]:
    """Decode every pixel of `image` with `decoder_state`. Raises `InputError` if the image is corrupt."""
    return pixels_to_array(decode_image(image, decoder_state))


def pixels_to_array(pixels: Pixels) -> NDArray[Any]:
    """Return lazily decoded `pixels` as an array. Raises `InputError` if the image is corrupt."""
    return (pixels.decompress_pixels() if isinstance(pixels, LazyCompressedImage) else pixels)[:, :]


def get_optical_frame_id(sensor: Sensor) -> str:
    """Return the frame id of `sensor` in a recording that stores none."""
    return f"{sensor}_optical_frame"
