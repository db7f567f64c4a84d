"""Resolving a path or a scene name to recordings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..core.frame import Camera
from .bags.storage import is_bag
from .directories.layouts import is_sequence, list_sequence_videos
from .directories.recording import DirectoryRecording
from .files import BAG_SUFFIXES, list_directories, list_files
from .labels.discovery import has_labels
from .names import match_camera_name
from .recording import Recording, RecordingOptions

_MAX_SEARCH_DEPTH = 3


def open_recording(
    source: str | Path | None = None,
    rgb: str | Path | None = None,
    thermal: str | Path | None = None,
    truth: str | Path | None = None,
    *,
    rate: float | None = None,
    reference: Camera = "rgb",
    depth: str | None = None,
    scan: str | None = None,
) -> Recording:
    """Open `source`: a bag, a sequence directory, a video or `synthetic[:SCENE][:SEED]`.

    `rgb`, `thermal`, `truth`, `rate`, `reference`, `depth` and `scan` are the fields of `RecordingOptions`.
    Raises `InputError` or `OSError` with the cause.
    """
    location, rgb, thermal, truth = (str(path) if path else None for path in (source, rgb, thermal, truth))
    return open_recording_from_options(
        RecordingOptions(location, rgb, thermal, truth, rate, reference, depth=depth or None, scan=scan)
    )


def open_recording_from_options(options: RecordingOptions) -> Recording:
    """Open the recording that `options` selects. Raises `InputError` or `OSError` with the cause."""
    options.validate()
    location = options.location
    if location is None:
        return DirectoryRecording(options)
    # Scenes and bags import numba and SciPy, which would double the run time of `rgbt-tracker score`.
    if is_synthetic(location):
        from .synthetic import SyntheticRecording

        return SyntheticRecording.from_location(options)
    path = Path(location)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if is_bag(path):
        from .bags.recording import BagRecording

        return BagRecording(options)
    sequences = [location] if options.camera_options else find_sequences(location)
    if len(sequences) > 1:
        raise InputError(f"{path} contains {len(sequences)} recordings; name one, such as {sequences[0]}")
    if sequences != [location]:
        return open_recording_from_options(replace(options, location=sequences[0]))
    return DirectoryRecording(options)


def is_synthetic(location: str) -> bool:
    """Return whether `location` names a synthetic scene rather than a path."""
    return location.partition(":")[0] == "synthetic"


def find_sequences(location: str, is_single_sequence: Callable[[Path], bool] = is_sequence) -> list[str]:
    """Return the recordings under the directory `location`, or `location` itself if it contains none.

    `is_single_sequence` tests whether a directory is a single sequence. An unreadable or incomplete sequence is
    listed too, so that opening it reports the error.
    """
    if is_synthetic(location) or not Path(location).is_dir():
        return [location]

    def search_directory(directory: Path, depth: int) -> list[Path]:
        try:
            if is_bag(directory) or is_single_sequence(directory):
                return [directory]
            subdirectories = list_directories(directory) if depth < _MAX_SEARCH_DEPTH else []
            paths = list_files(directory, BAG_SUFFIXES) + list_sequence_videos(directory)
            paths += [path for child in subdirectories for path in search_directory(child, depth + 1)]
            if not paths and (has_labels(directory) or any(match_camera_name(path.name) for path in subdirectories)):
                return [directory]
            return paths
        except (OSError, InputError):
            return [directory]

    paths = search_directory(Path(location), 0)
    return [location] if paths in ([], [Path(location)]) else [str(path) for path in paths]
