"""Finding a sequence's label and attribute files in each benchmark's directory layout."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera
from ..files import VIDEO_SUFFIXES, list_files
from ..ground_truth import Benchmark, BoolArray, GroundTruth, Stamps
from .reader import GTOT_FILES, VTUAV_FILES
from .tables import read_lines

log = logging.getLogger(__name__)

BOX_SUFFIXES = frozenset({".txt", ".csv", ".tsv", ".json"})
_TAG_SUFFIXES = frozenset({".tag", ".label"})
_RGBT234_FILES = ("visible.txt", "infrared.txt")
_UNALIGNED_CAMERA_FILES = {
    "rgb": (VTUAV_FILES[0], "visible.json", "rgb_label.json"),
    "thermal": (VTUAV_FILES[1], "infrared.json", "ir_label.json"),
}
"""VTUAV and Anti-UAV. Their cameras are not aligned, so one camera's labels do not apply to the other."""
_PER_CAMERA_FILES = (*_RGBT234_FILES, *_UNALIGNED_CAMERA_FILES["rgb"], *_UNALIGNED_CAMERA_FILES["thermal"])
_GENERIC_LABEL_STEM = re.compile(r"ground_?truth(_rect)?|truth|labels?|gt|boxes|annotations?|init", re.IGNORECASE)
_LASHER_ATTRIBUTES = "NO PO TO HO MB LI HI AIV LR DEF BC SA CM TC FL OV FM SV ARC"


def find_label_files(directory: Path, reference: Camera, benchmark: Benchmark | None) -> tuple[list[Path], Benchmark]:
    """Return up to two label files in `directory`, with the `reference` camera's first, and their benchmark.

    `benchmark` overrides the detected one.
    """
    files_by_name = {file.name.lower(): file for file in list_files(directory, BOX_SUFFIXES)}

    def find_files(names: Iterable[str]) -> list[Path]:
        return [files_by_name[name.lower()] for name in names if name.lower() in files_by_name]

    camera_order = 1 if reference == "rgb" else -1
    if files := find_files(GTOT_FILES[::camera_order]):
        benchmark = benchmark or Benchmark.GTOT
    elif files := find_files(_RGBT234_FILES[::camera_order]):
        benchmark = benchmark or _detect_rgbt234_or_lasher(directory)
    benchmark = benchmark or Benchmark.PLAIN
    if benchmark is Benchmark.LASHER:
        files = find_files(["init.txt"]) or files
    if files:
        return files if benchmark.scores_both_cameras else files[:1], benchmark
    files = [file for file in files_by_name.values() if _GENERIC_LABEL_STEM.fullmatch(file.stem)]
    files = [file for file in files if file.suffix.lower() != ".json"]
    files = [file for file in files if file.stem.lower() != "init"] or files
    if len(files) > 1:
        raise InputError(f"{directory} has {' and '.join(file.name for file in files)}; choose one with --truth")
    files += filter(Path.is_file, (directory / "gt/gt.txt", directory / f"{directory.name}.txt"))
    files += find_files(_UNALIGNED_CAMERA_FILES[reference])
    return files[:1], benchmark


def has_labels(directory: Path) -> bool:
    """Return whether `directory` has a label file for either camera."""
    return any(find_label_files(directory, camera, None)[0] for camera in CAMERAS)


def has_label_file_name(file: Path) -> bool:
    """Return whether `file` has a name under which labels or attributes are detected."""
    if file.suffix.lower() not in BOX_SUFFIXES:
        return file.suffix.lower() in _TAG_SUFFIXES
    sequence_names = [file.parent.name, *(video.stem for video in list_files(file.parent, VIDEO_SUFFIXES))]
    return (
        file.name.lower() in map(str.lower, (*GTOT_FILES, *_PER_CAMERA_FILES, "attributes.txt"))
        or bool(_GENERIC_LABEL_STEM.fullmatch(file.stem))
        or file.stem in sequence_names
    )


def read_labels(
    files: list[Path], benchmark: Benchmark, frame_stamps: Stamps, read_file: Callable[[Path], GroundTruth]
) -> GroundTruth:
    """Read the one or two `files` of `benchmark` with `read_file`, and add the attributes of `frame_stamps`."""
    truth = read_file(files[0])
    if len(files) > 1:
        second_ground_truth = read_file(files[1])
        if not np.array_equal(truth.stamps_ns, second_ground_truth.stamps_ns):
            raise InputError(f"{files[0]} and {files[1]} label different frames")
        truth = replace(truth, second_camera_boxes=second_ground_truth.boxes)
    frames = np.searchsorted(frame_stamps, truth.stamps_ns).clip(0, len(frame_stamps) - 1)
    masks = _read_attributes(files[0], len(frame_stamps))
    attributes = {name: mask[frames] for name, mask in masks if mask[frames].any()}
    return replace(truth, attributes=attributes, benchmark=benchmark)


def _detect_rgbt234_or_lasher(directory: Path) -> Benchmark:
    """The two share a layout, but only RGBT234 has tag files and image names such as 00001v.jpg."""
    for name in reversed(directory.resolve().parts):
        for benchmark in (Benchmark.RGBT234, Benchmark.LASHER):
            if benchmark.value in re.sub(r"[-_ ]", "", name.lower()):
                return benchmark
    has_rgbt234_files = any(directory.glob("*.tag")) or any(directory.glob("visible/*[0-9]v.*"))
    return Benchmark.LASHER if (directory / "init.txt").exists() and not has_rgbt234_files else Benchmark.RGBT234


def _read_attributes(label_file: Path, frame_count: int) -> Iterator[tuple[str, BoolArray]]:
    """Yield the name and the frame mask of each attribute of the sequence that `label_file` belongs to."""
    directory = label_file.resolve().parent
    stem = label_file.stem
    if stem == directory.name or _GENERIC_LABEL_STEM.match(stem) or label_file.name.lower() in _PER_CAMERA_FILES:
        for file in list_files(directory, _TAG_SUFFIXES):
            if len(mask := _read_flags(file)) == frame_count:
                yield file.stem, mask
            else:
                log.warning("%s has %d tags for %d frames, and is not used", file, len(mask), frame_count)
    else:
        # A toolkit's directory with one label file per sequence.
        directory /= stem
    for name in _read_sequence_attributes(directory):
        yield name, np.ones(frame_count, bool)


def _read_sequence_attributes(directory: Path) -> list[str]:
    """Read attributes.txt, or the lists of the LasHeR or RGBT234 toolkit in one of three parent directories."""
    for file in directory.glob("[aA]ttributes.[tT][xX][tT]"):
        text = ",".join(read_lines(file))
        if "\ufffd" in text:
            log.warning("%s is not UTF-8 text, so its names are incomplete; save the file as UTF-8", file)
        return [name.strip() for name in re.split("[,;\t]", text) if name.strip()]
    for parent in directory.parents[:3]:
        if (file := parent / "AttriSeqsTxt" / f"{directory.name}.txt").is_file():
            return [name for name, flag in zip(_LASHER_ATTRIBUTES.split(), _read_flags(file), strict=False) if flag]
        if (index_file := parent / "attr_txt/SequencesName.txt").is_file():
            names = [line.strip() for line in read_lines(index_file) if line.strip()]
            if directory.name in names:
                row = names.index(directory.name)
                files = list_files(index_file.parent, BOX_SUFFIXES)
                return [file.stem for file in files if file != index_file and _read_flags(file)[row : row + 1].any()]
    return []


def _read_flags(file: Path) -> BoolArray:
    return np.array([flag == "1" for flag in re.findall(r"\b[01]\b(?<!\.0)", " ".join(read_lines(file)))], bool)
