"""The CSV file that lists the sequences of a scoreboard."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..cameras.decoding.palettes import DecoderState
from ..cameras.image import CameraImage
from ..core.errors import InputError
from ..core.frame import CAMERAS, Camera
from ..core.geometry import Float64Array
from ..recordings.directories.streams import open_stream
from ..recordings.labels.reader import read_boxes
from ..recordings.labels.tables import read_lines
from ..recordings.recording import DEFAULT_RATE, decode_to_array
from .decoded_images import DecodedImages

_LABEL_FORMATS = {"": None, "xywh": "plain", "xyxy": "gtot", "corners": "vot"}
"""By the value of the column `box_format`."""


@dataclass(frozen=True)
class IndexedSequence:
    """One row of the index."""

    name: str
    group: str
    split: str
    cameras: dict[Camera, Path]
    """Each camera's image directory or video."""
    first_image_index: int
    """The index of the image that the first label belongs to."""
    ground_truth_paths: tuple[Path, ...]
    label_format: str | None
    rate: float
    """Frames per second."""

    def read_labels(self) -> list[Float64Array]:
        """Return each ground truth as rows of `x, y, width, height`, with NaN where the target is out of view."""
        files = [read_boxes(path, label_format=self.label_format) for path in self.ground_truth_paths]
        for file in files:
            if file.frames is not None or file.stamps_ns is not None or len(file.boxes) != len(files[0].boxes):
                raise InputError(f"{file.path} must have one row for each frame of {self.name}")
        return [file.boxes for file in files]

    def read_images(self, camera: Camera, count: int) -> DecodedImages:
        """Return `count` decoded images of `camera`, from the image of the first label on."""
        path = self.cameras[camera]
        payloads: Iterable[Any] = islice(open_stream(path).read_images(camera, self.first_image_index), count)
        decoder_state = DecoderState()
        images = DecodedImages(decode_to_array(CameraImage(camera, 0, payload), decoder_state) for payload in payloads)
        if len(images) < count:
            raise InputError(
                f"{path} has {len(images)} frames from frame {self.first_image_index} on, for {count} labels"
            )
        return images


def read_sequence_index(path: Path, filters: Collection[str] = ()) -> list[IndexedSequence]:
    """Return the sequences in the index at `path` whose name, group and split match `filters`.

    Filters for the same column are alternatives, and filters for different columns must all match.
    """
    sequences = _read_sequences(path)
    if len({sequence.name for sequence in sequences}) < len(sequences):
        raise InputError(f"{path} lists a name twice")
    column_filters = {
        column: {getattr(sequence, column) for sequence in sequences} & set(filters)
        for column in ("name", "group", "split")
    }
    if unknown := set(filters).difference(*column_filters.values()):
        raise InputError(f"{path} has no sequence, group or split called {', '.join(sorted(unknown))}")
    for column, values in column_filters.items():
        sequences = [sequence for sequence in sequences if not values or getattr(sequence, column) in values]
    if not sequences:
        raise InputError(
            f"{path} lists no sequence" + (f" that matches all of {', '.join(filters)}" if filters else "")
        )
    return sequences


def _read_sequences(path: Path) -> list[IndexedSequence]:
    lines = read_lines(path)
    headers = (index for index, line in enumerate(lines) if "name" in line.lower() and "truth" in line.lower())
    if (header_index := next(headers, None)) is None:
        raise InputError(f"{path} needs a header with the columns name, truth, and rgb or thermal")
    delimiter = max(",;\t", key=lines[header_index].count)
    reader = csv.reader((line + "\n" for line in lines[header_index:]), delimiter=delimiter, skipinitialspace=True)
    try:
        columns = [re.sub("[ -]", "_", name.strip().lower()) for name in next(reader)]
        rows = (
            {name: cell.strip() for name, cell in zip(columns, cells, strict=False) if cell.strip()} for cells in reader
        )
        return [_parse_row(row, path.parent) for row in rows if row]
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}, line {header_index + reader.line_num}: {error}") from None


def _parse_row(row: dict[str, str], directory: Path) -> IndexedSequence:
    cameras = {camera: directory / row[camera] for camera in CAMERAS if camera in row}
    if not cameras or "name" not in row or "truth" not in row:
        raise InputError("a sequence needs values for name, truth, and rgb or thermal")
    if (box_format := row.get("box_format", "").lower()) not in _LABEL_FORMATS:
        raise InputError(f"box_format must be xywh, xyxy or corners, not {box_format!r}")
    try:
        first_index = float(row.get("first", 0))
        rate = float(row.get("rate", DEFAULT_RATE))
    except ValueError:
        raise InputError("first and rate must be numbers, written with a decimal point") from None
    if first_index < 0 or not first_index.is_integer() or not 0 < rate < np.inf:
        raise InputError(f"first must be a non-negative integer and rate positive, not {first_index:g} and {rate:g}")
    return IndexedSequence(
        name=row["name"],
        group=row.get("group", "all"),
        split=row.get("split", ""),
        cameras=cameras,
        first_image_index=int(first_index),
        ground_truth_paths=tuple(directory / row[column] for column in ("truth", "second_truth") if column in row),
        label_format=_LABEL_FORMATS[box_format],
        rate=rate,
    )
