"""Detecting which of a directory's images and videos belong to each camera."""

from __future__ import annotations

import logging
import re
from pathlib import Path

from ...cameras.image import get_other_camera
from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera
from ..atomic_output import is_generated_output
from ..files import BAG_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, has_images, list_directories, list_files
from ..labels.discovery import BOX_SUFFIXES, has_labels
from ..names import find_camera_in_name, match_camera_name
from ..recording import DISABLED
from .images import ImageFiles
from .streams import FrameStream, open_stream

log = logging.getLogger(__name__)

_IMAGE_DIRECTORY_NAMES = ("img", "imgs", "img1", "images", "frames")
_MAX_PREVIEW_FILE_COUNT = 3
"""A data set may have this many preview images or videos beside its sequences."""


def list_videos(directory: Path) -> list[Path]:
    """Return the videos in `directory`, except those that `rgbt-tracker` wrote."""
    return [video for video in list_files(directory, VIDEO_SUFFIXES) if not is_generated_output(video)]


def find_label_file(directory: Path, name: str) -> Path | None:
    """Return the label file in `directory` whose stem is the recording's `name`, unless `rgbt-tracker` wrote it."""
    files = [file for file in list_files(directory, BOX_SUFFIXES) if file.stem == name]
    files = [file for file in files if not is_generated_output(file)]
    # Cameras and other tools write unrelated JSON sidecar files.
    return next((file for file in files if file.suffix.lower() != ".json" or b'"gt_rect"' in file.read_bytes()), None)


def list_sequence_videos(directory: Path) -> list[Path]:
    """Return the videos in `directory` if they are separate labelled sequences rather than one sequence's cameras."""
    videos = list_videos(directory)
    is_camera_pair = len(videos) == 2 and {find_camera_in_name(video.stem) for video in videos} == set(CAMERAS)
    has_label_files = len(videos) > 1 and any(find_label_file(directory, video.stem) for video in videos)
    return videos if has_label_files and not is_camera_pair else []


def is_sequence(directory: Path) -> bool:
    """Return whether `directory` is a single sequence rather than a collection of them."""
    subdirectories = list_directories(directory)
    for path in subdirectories:
        if (match_camera_name(path.name) or path.name.lower() in _IMAGE_DIRECTORY_NAMES) and has_images(path):
            return True
    media_files = list_files(directory, IMAGE_SUFFIXES) + list_videos(directory)
    if not media_files or list_sequence_videos(directory):
        return False
    may_be_collection = bool(subdirectories or list_files(directory, BAG_SUFFIXES))
    return len(media_files) > _MAX_PREVIEW_FILE_COUNT or not may_be_collection or has_labels(directory)


def open_streams(location: Path | None, requested: dict[Camera, str]) -> dict[Camera, FrameStream]:
    """Open the `requested` path of each camera, and detect the remaining cameras at `location`.

    A requested path may be relative to `location`, or be `DISABLED`. Raises `InputError` if the layout is ambiguous.
    """
    streams: dict[Camera, FrameStream] = {}
    if location is not None and len(requested) < len(CAMERAS):
        try:
            streams = _detect_streams(location) if location.is_dir() else _classify_stream(open_stream(location))
        except InputError as error:
            if set(requested.values()) <= {DISABLED}:
                raise
            log.warning("using one camera only: %s", error)
    for camera, name in requested.items():
        streams.pop(camera, None)
        if name != DISABLED:
            path = location / name if location and (location / name).exists() else Path(name)
            stream = open_stream(path)
            streams = {key: value for key, value in streams.items() if not value.path.samefile(path)} | {camera: stream}
    if not streams:
        raise InputError("no camera is left to read")
    if len(streams) == 1 and location and location.is_dir():
        ((camera, stream),) = streams.items()
        if get_other_camera(camera) not in requested and (
            second_path := _find_second_camera(location, get_other_camera(camera), stream.path)
        ):
            streams[get_other_camera(camera)] = open_stream(second_path)
    return dict(sorted(streams.items()))


def _detect_streams(directory: Path) -> dict[Camera, FrameStream]:
    """Try, in order: exact camera names, camera keywords in video names, an image directory, images, one video."""
    image_directories = [path for path in list_directories(directory) if has_images(path)]
    videos = list_videos(directory)
    for paths, identify_camera in ((image_directories + videos, match_camera_name), (videos, find_camera_in_name)):
        matches = {camera: [path for path in paths if identify_camera(path.stem) == camera] for camera in CAMERAS}
        # Some data sets store the extracted frames beside their video.
        matches = {camera: list(filter(Path.is_dir, group)) or group for camera, group in matches.items() if group}
        if any(len(group) > 1 for group in matches.values()):
            raise InputError(_describe_ambiguity(directory, paths))
        if matches:
            return {camera: open_stream(group[0]) for camera, group in matches.items()}
    candidates = [path for path in image_directories if path.name.lower() in _IMAGE_DIRECTORY_NAMES]
    images = list_files(directory, IMAGE_SUFFIXES)
    if not candidates and len(images) > len(videos):
        return _split_images_by_camera(directory, images)
    candidates = candidates or videos
    if len(candidates) != 1:
        raise InputError(_describe_ambiguity(directory, image_directories + videos))
    return _classify_stream(open_stream(candidates[0]))


def _split_images_by_camera(directory: Path, images: list[Path]) -> dict[Camera, FrameStream]:
    """The file names may identify two cameras, as in 001v.png and 001i.png."""
    groups: dict[Camera | None, list[Path]] = {}
    for image in images:
        groups.setdefault(find_camera_in_name(re.sub(r"\d+", " ", image.stem)), []).append(image)
    if set(CAMERAS) <= set(groups):
        return {camera: ImageFiles(directory, groups[camera]) for camera in CAMERAS}
    stream = ImageFiles(directory, images)
    return {"thermal": stream} if set(groups) == {"thermal"} else _classify_stream(stream)


def _classify_stream(stream: FrameStream) -> dict[Camera, FrameStream]:
    """A single stream is RGB, unless its bit depth, its name or one of its two parent directories says thermal."""
    path = stream.path.resolve()
    cameras = [find_camera_in_name(path.stem) if path.is_file() else None, *map(match_camera_name, path.parts[:-4:-1])]
    camera: Camera = next((camera for camera in cameras if camera), "rgb")
    return {"thermal" if stream.is_raw_thermal else camera: stream}


def _find_second_camera(directory: Path, camera: Camera, first_path: Path) -> Path | None:
    """Find `camera` by keyword, beside the first camera's `first_path`. Warn about candidates that are not used."""
    paths = []
    for path in list_directories(directory):
        if path.samefile(first_path):
            continue
        if has_images(path):
            paths.append(path)
        elif match_camera_name(path.name) == camera:
            raise InputError(f"{path} contains no images; to omit that camera, pass --{camera} {DISABLED}")
    if not first_path.is_dir():
        paths += [video for video in list_videos(directory) if not video.samefile(first_path)]
    matches = [path for path in paths if find_camera_in_name(path.stem) == camera]
    if len(matches) == 1:
        return matches[0]
    if names := [path.name for path in paths if find_camera_in_name(path.stem) != get_other_camera(camera)]:
        log.warning("using one camera only in %s; for the other, --%s may be %s", directory, camera, " or ".join(names))
    return None


def _describe_ambiguity(directory: Path, candidates: list[Path]) -> str:
    if not candidates:
        return f"{directory} contains no images, videos or bags"
    names = ", ".join(path.name for path in candidates[:20])
    return f"cannot identify the cameras in {directory}; choose with --rgb and --thermal among: {names}"
