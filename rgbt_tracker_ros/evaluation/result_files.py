"""Result files in the format of the benchmarks' toolkits, one per sequence, and the ground truth that scores them."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.frame import CAMERAS
from ..core.geometry import Float64Array
from ..recordings import Benchmark, GroundTruth, RecordingOptions, find_sequences, open_recording_from_options
from ..recordings.atomic_output import AtomicFileWriter
from ..recordings.bags.bag_file import BagFile
from ..recordings.bags.detections import read_bag_ground_truth
from ..recordings.bags.storage import is_bag
from ..recordings.directories.layouts import is_sequence
from ..recordings.files import STAMPS_FILE, VIDEO_SUFFIXES, list_files
from ..recordings.ground_truth import BoolArray, has_area
from ..recordings.labels.box_files import VTUAV_STRIDE, BoxFile
from ..recordings.labels.discovery import BOX_SUFFIXES, find_label_files, has_labels, read_labels
from ..recordings.labels.reader import VTUAV_FILES, read_boxes
from ..recordings.recording import DEFAULT_RATE, generate_stamps
from ..recordings.sources import is_synthetic
from .results import RunResult, align_results, warn_of_missing_results

log = logging.getLogger(__name__)


def get_result_path(directory: Path, tracker: str, variant: str, sequence: str) -> Path:
    """Return the path in `directory` of the result file for `variant` of `tracker` on `sequence`."""
    run_name = re.sub(r"[/\\]", "_", "_".join(filter(None, (tracker, variant)))).lstrip(".")
    return directory / run_name / f"{sequence}.txt"


def write_result(run: RunResult, directory: Path, deferred_writer: AtomicFileWriter) -> None:
    """Write the boxes of `run` atomically into `directory`.

    A new file appears immediately. An existing file is replaced only when `deferred_writer` exits.
    """
    path = get_result_path(directory, run.tracker, run.variant, run.sequence)
    path.parent.mkdir(parents=True, exist_ok=True)
    with AtomicFileWriter() as writer:
        partial_path = (deferred_writer if path.exists() else writer).add(path)
        # Adding zero turns -0.0 into 0.0.
        np.savetxt(partial_path, run.errors.boxes + 0.0, "%.10g", ",")


def find_result_file(directory: Path, sequence: str, all_sequences: Iterable[str]) -> Path:
    """Return `SEQUENCE.txt` or `.csv` in `directory`, or else `TRACKER_SEQUENCE.txt`, as GTOT and RGBT234 name it.

    A file that belongs to a longer name in `all_sequences` is not a match for `sequence`.
    """
    files = list_files(directory, BOX_SUFFIXES)
    longer_suffixes = tuple(f"_{name}" for name in all_sequences if name.endswith(f"_{sequence}"))
    matches = [file for file in files if file.stem == sequence] or [
        file for file in files if file.stem.endswith(f"_{sequence}") and not f"_{file.stem}".endswith(longer_suffixes)
    ]
    matches = _prefer_text_files(matches)
    if not matches:
        raise InputError(f"{directory} has no {sequence}.txt")
    if len(matches) > 1:
        raise InputError(f"{directory} has {' and '.join(file.name for file in matches)}; keep only one")
    return matches[0]


def match_results(results: BoxFile, ground_truth: GroundTruth) -> tuple[Float64Array, BoolArray | None]:
    """Return the box in `results` for each label of `ground_truth`, and whether its status is TRACKING, if known."""
    frames = ground_truth.frames
    has_every_frame = frames is None or np.array_equal(frames, np.arange(len(ground_truth.boxes)))
    results = results.select_key(ground_truth.stamps_ns, ground_truth.has_stamps, has_every_frame=has_every_frame)
    flags = [
        np.zeros(len(results.boxes)) if flag is None else flag
        for flag in (results.tracking_mask, results.initialization_mask)
    ]
    values = _align_rows(results, np.column_stack([results.boxes, *flags]), ground_truth)
    is_tracking, is_initialization = (values[:, 4:] == 1).T
    boxes = np.where(is_initialization[:, None], ground_truth.boxes, values[:, :4])
    has_row_per_frame = results.stamps_ns is None and results.frames is None
    if has_row_per_frame and (is_missing := has_area(ground_truth.boxes) & ~has_area(boxes)).any():
        log.warning("%s: %d of %d labels have a row with no box", results.path, is_missing.sum(), len(is_missing))
    return boxes, None if results.tracking_mask is None else is_tracking


def find_ground_truths(location: str) -> list[str]:
    """Return the sequences in `location` as `find_sequences` does, including labels that have no images."""
    locations = find_sequences(location, _has_ground_truth)
    path = Path(location)
    if locations == [location] and path.is_dir() and not is_bag(path) and not _has_ground_truth(path):
        return [str(file) for file in _prefer_text_files(list_files(path, BOX_SUFFIXES))] or locations
    return locations


def read_ground_truth(source: RecordingOptions) -> GroundTruth:
    """Read the ground truth at `source`: a recording, a bag of labels, a directory of label files, or one such file."""
    location = str(source.location)
    path = Path(location)
    if is_synthetic(location):
        return open_recording_from_options(source).require_ground_truth()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if is_bag(path):
        if ground_truth := read_bag_ground_truth(
            BagFile(path), source.truth, source.reference, source.benchmark, source.truth_id
        ):
            return ground_truth
        raise InputError(f"{path} has no Detection2D topic of labels; specify the labels with --truth")
    if is_sequence(path) if path.is_dir() else path.suffix.lower() in VIDEO_SUFFIXES:
        return open_recording_from_options(source).require_ground_truth()
    return _read_label_files(path, source)


def _read_label_files(path: Path, source: RecordingOptions) -> GroundTruth:
    files = [path]
    benchmark = source.benchmark or Benchmark.PLAIN
    if path.is_dir():
        candidates = (find_label_files(path, camera, source.benchmark) for camera in (source.reference, *CAMERAS))
        files, benchmark = next((candidate for candidate in candidates if candidate[0]), ([], benchmark))
    if not files:
        raise InputError(f"{path} contains no labels")
    read_file = partial(read_boxes, target_id=source.truth_id, label_format=source.truth_format)
    labels = read_file(files[0])
    if labels.stamps_ns is not None:
        is_tracker_output = labels.tracking_mask is not None
        return GroundTruth(
            labels.stamps_ns,
            labels.boxes,
            benchmark=benchmark,
            frames=labels.frames,
            is_tracker_output=is_tracker_output,
        )
    if path.is_file() and (path.parent / STAMPS_FILE).is_file():
        return open_recording_from_options(
            replace(source, location=str(path.parent), truth=source.location)
        ).require_ground_truth()
    frame_count = len(labels.boxes) if labels.frames is None else int(labels.frames[-1]) + 1
    # Without images to count, only VTUAV's complete layout or --truth-format shows that rows are ten frames apart.
    has_vtuav_layout = all(files[0].with_name(name).is_file() for name in VTUAV_FILES)
    if labels.format == "vtuav" and (source.truth_format or has_vtuav_layout):
        frame_count *= VTUAV_STRIDE
    stamps_ns = generate_stamps(frame_count, source.rate or DEFAULT_RATE)
    return read_labels(
        files, benchmark, stamps_ns, lambda file: read_file(file).to_ground_truth(stamps_ns, has_stamps=False)
    )


def _align_rows(results: BoxFile, values: Float64Array, ground_truth: GroundTruth) -> Float64Array:
    """Return one row of `values`, which has a row per result, for each label: by stamp, frame index or position."""
    if results.stamps_ns is not None:
        hint = "" if ground_truth.has_stamps else "; the labels have no stamps, so check --rate, or specify their bag"
        return align_results(ground_truth.stamps_ns, results.stamps_ns, values, results.path, hint)
    row_count, label_count = len(values), len(ground_truth.boxes)
    frames = np.arange(label_count) if ground_truth.frames is None else ground_truth.frames
    if results.frames is not None:
        warn_of_missing_results(results.path, np.isin(frames, results.frames))
        if results.frames[0] == 0 and np.array_equal(results.frames + 1, frames):
            log.warning("the labels are one frame later than %s; a frame column must count from 0", results.path)
        if ground_truth.frames is None and (frame_count := results.frames[-1] + 1) > label_count:
            log.warning("%s has results for %d frames, but there are %d labels", results.path, frame_count, label_count)
        indices = np.searchsorted(results.frames, frames, "right") - 1
        return np.where(indices[:, None] >= 0, values[indices], np.nan)
    if row_count == label_count or (row_count > label_count and ground_truth.benchmark is Benchmark.LASHER):
        return values[:label_count]
    if ground_truth.frames is not None and row_count > frames[-1]:
        return values[frames]
    fits_vtuav = label_count == math.ceil(row_count / VTUAV_STRIDE)
    hint = "; if every tenth frame is labelled, specify --truth-format vtuav" if fits_vtuav else ""
    raise InputError(f"{results.path} has {row_count} boxes, but there are {label_count} labels{hint}")


def _has_ground_truth(directory: Path) -> bool:
    return is_sequence(directory) or has_labels(directory)


def _prefer_text_files(files: list[Path]) -> list[Path]:
    """Drop JSON files, which may be score outputs, unless `files` has no others."""
    return [file for file in files if file.suffix.lower() != ".json"] or files
