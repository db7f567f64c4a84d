"""Reading a box file: detecting its format, and validating its boxes against the image size."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...cameras.image import Size
from ...core.errors import InputError
from ...core.geometry import Float64Array, compute_iou
from ..ground_truth import has_area
from . import formats
from .box_files import BoxFile
from .tables import Row, Table, read_table

log = logging.getLogger(__name__)

_SINGLE_TARGET_PARSERS = {
    "plain": formats.parse_plain,
    "gtot": formats.parse_gtot,
    "vtuav": formats.parse_plain,
    "vot": formats.parse_vot,
}
_MULTI_TARGET_PARSERS = {"mot": formats.parse_mot, "csv": formats.parse_csv}
FORMATS = (*_SINGLE_TARGET_PARSERS, *_MULTI_TARGET_PARSERS, "anti-uav")

GTOT_FILES = ("groundTruth_v.txt", "groundTruth_i.txt")
VTUAV_FILES = ("rgb.txt", "ir.txt")
"""These have four numbers per row, like the plain format, so only their names identify their format."""

_FORMAT_BY_FILE_NAME = {name.lower(): "gtot" for name in GTOT_FILES} | dict.fromkeys(VTUAV_FILES, "vtuav")
_MOT_COLUMN_COUNTS = (6, 7, 9, 10)


def read_boxes(
    path: Path,
    target_id: str | None = None,
    label_format: str | None = None,
    *,
    are_labels: bool = True,
    size: Size | None = None,
) -> BoxFile:
    """Read the boxes of the id `target_id`, or of the first id, from `path`. Raises `InputError` with the cause.

    `label_format` is one of `FORMATS`, and is detected by default. `are_labels` is False for a tracker's results.
    `size` is the width and height of the images, if known.
    """
    option = "--truth-format" if are_labels else "--results-format"
    if label_format == "anti-uav" or (label_format is None and _is_json(path)):
        format_name = "anti-uav"
        box_file = formats.read_anti_uav(path)
    else:
        table = read_table(path, formats.COLUMN_NAMES)
        if not table.rows:
            raise InputError(f"{path} contains no boxes")
        format_name = label_format or _detect_format(table, option)
        if format_name in _MULTI_TARGET_PARSERS:
            box_file = _MULTI_TARGET_PARSERS[format_name](table, target_id, are_labels)
        else:
            box_file = _SINGLE_TARGET_PARSERS[format_name](table)
    boxes = box_file.boxes[has_area(box_file.boxes)]
    if boxes.size:
        if label_format is None and format_name == "plain" and _may_be_corners(boxes, size):
            raise InputError(
                f"{path} fits two formats: x,y,width,height, and two corners. Pass {option} plain or {option} gtot"
            )
        _validate_pixel_coordinates(path, boxes, size)
    return replace(box_file, format=format_name)


def _is_json(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" or file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def _detect_format(table: Table, option: str) -> str:
    """Detect the format from the header, the column count and the file name. Errors recommend `option`."""
    if formats.has_mot_header(table):
        return "mot"
    first_row = next((row for row in table.rows if len(row.cells) > 1), table.rows[0])
    column_count = len(first_row.cells)
    # A title may also contain words such as x, y, time and frame, but a header has a name for every column.
    known_name_count = len(formats.COLUMN_NAMES.intersection(table.header))
    if (len(table.header) == column_count and known_name_count > column_count / 2) or formats.find_box_columns(table):
        return "csv"
    if any(row.get_text(0).startswith("m") or row.cells in formats.VOT_CODES for row in table.rows):
        return "vot"
    if column_count in _MOT_COLUMN_COUNTS or (column_count == 8 and _is_eight_column_mot(table.rows)):
        return "mot"
    if column_count == 8:
        _validate_corners(table.rows, option)
        return "vot"
    if column_count not in (1, 4):
        advice = f", or pass {option} mot or vot" if column_count > max(_MOT_COLUMN_COUNTS) else ""
        raise first_row.create_error(
            f"{column_count} values fit no format; add a header such as stamp,x,y,width,height{advice}"
        )
    return _FORMAT_BY_FILE_NAME.get(table.path.name.lower(), "plain")


def _is_eight_column_mot(rows: list[Row]) -> bool:
    """Return whether each row has a unique integer frame and id, and a flag or a confidence as its seventh value.

    Read as corners, such rows would touch the left image edge. A box that really does has two corners with equal x.
    """
    values = np.array([[row.parse_number(column) for column in range(8)] for row in rows])
    keys = values[:, :2]
    has_unique_keys = (keys % 1 == 0).all() and len(np.unique(keys, axis=0)) == len(keys)
    sorted_x = np.sort(values[:, ::2], axis=1)
    return bool(has_unique_keys and (np.abs(values[:, 6]) <= 1).all() and (sorted_x[:, 0] != sorted_x[:, 1]).any())


def _validate_corners(rows: list[Row], option: str) -> None:
    """Eight values are four corners if two pairs of points share a midpoint, as a rectangle's diagonals do."""
    for row in rows:
        values = [row.parse_number(column) for column in range(len(row.cells))]
        if all(map(math.isnan, values)):
            continue
        if len(values) != 8:
            raise row.create_error(
                f"{len(values)} values, where the other lines have 8; for polygons, pass {option} vot"
            )
        a, b, c, d = map(complex, values[::2], values[1::2])
        midpoint_error = min(abs(a + c - b - d), abs(a + d - b - c))
        if midpoint_error > 1 + max(abs(a - b), abs(a - c), abs(a - d)) / 2:
            raise row.create_error(
                f"these 8 values are not the corners of a box; pass {option} mot or vot, or add a header"
            )


def _may_be_corners(boxes: Float64Array, image_size: Size | None) -> bool:
    """Return whether `boxes` are more plausible as `x1, y1, x2, y2` than as `x, y, width, height`."""
    origins, sizes = boxes[:, :2], boxes[:, 2:]
    if not (sizes > origins).all():
        return False
    # Most boxes would extend past the image by a quarter of their size, while as corners they all fit.
    if image_size and (sizes <= image_size).all() and np.mean((origins + 0.75 * sizes > image_size).any(1)) > 0.5:
        return True
    # A second corner moves with the first, and a size does not.
    origin_std = origins.std(0).sum()
    return bool(len(boxes) >= 5 and origin_std > 2 and (sizes - origins).std(0).sum() < 0.35 * origin_std)


def _validate_pixel_coordinates(path: Path, boxes: Float64Array, image_size: Size | None) -> None:
    if boxes.max() <= 1 and (boxes % 1).any():
        raise InputError(f"{path} has no value above 1, so its boxes are fractions of the image; they must be pixels")
    if image_size is None:
        return
    width, height = image_size
    is_outside = (compute_iou(boxes, (0, 0, width, height)) == 0) | (boxes[:, 2:] > (1.5 * width, 1.5 * height)).any(1)
    message = f"{is_outside.sum()} of the {len(boxes)} boxes in {path} lie outside the {width}x{height} image"
    if is_outside.mean() > 0.5:
        raise InputError(f"{message}; are they for another resolution, or for the other camera?")
    if is_outside.any():
        log.warning("%s", message)
