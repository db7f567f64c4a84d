"""A parser for each box file format."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.estimate import Status
from ...core.geometry import Box
from ..ground_truth import BoolArray
from .box_files import BoxFile, select_target_id
from .tables import Row, Table, read_lines

# The accepted header names of each column.
_LEFT = ("bbleft", "left", "x", "x1", "xmin", "xtl")
_TOP = ("bbtop", "top", "y", "y1", "ymin", "ytl")
_RIGHT = ("right", "x2", "xmax", "xbr")
_BOTTOM = ("bottom", "y2", "ymax", "ybr")
_CENTER_X = ("cx", "xcenter", "xcentre", "centerx", "centrex")
_CENTER_Y = ("cy", "ycenter", "ycentre", "centery", "centrey")
_WIDTH = ("bbwidth", "width", "w")
_HEIGHT = ("bbheight", "height", "h")
_STAMP = ("stamp", "stampns", "timestamp", "timestampns", "time", "t")
_FRAME = ("frame", "frameid")
_ID = ("id", "trackid", "targetid")
_MOT_LAST_COLUMNS = ("x", "y", "z"), ("class", "visibility"), ("class", "vis")
COLUMN_NAMES = {"id", *_FRAME, *_STAMP, *_LEFT, *_TOP, *_RIGHT, *_BOTTOM, *_CENTER_X, *_CENTER_Y, *_WIDTH, *_HEIGHT}

VOT_CODES = (("0",), ("1",), ("2",))
"""The VOT rows without a box: an unlabelled or skipped frame, the tracker's initialization, and its failure."""
_NO_BOX = [math.nan] * 4
_FRAME_NUMBER = re.compile(r"[0-9]{1,9}(\.0*)?")

_BoxConverter = Callable[[list[float]], list[float]]


def parse_plain(table: Table) -> BoxFile:
    """Parse each row of `table` as `x, y, width, height`."""
    return BoxFile(table.path, np.array([_parse_row(row, 4) for row in table.rows]))


def parse_gtot(table: Table) -> BoxFile:
    """Parse each row of `table` as two corners, or as four, which the GTOT toolkit writes in results."""
    value_count = 8 if len(table.rows[0].cells) == 8 else 4
    return BoxFile(table.path, np.array([_compute_bounding_box(_parse_row(row, value_count)) for row in table.rows]))


def parse_vot(table: Table) -> BoxFile:
    """Parse each row of `table` as a code, a mask, a polygon or a rectangle."""
    boxes = []
    for row in table.rows:
        if row.cells in VOT_CODES:
            boxes.append(_NO_BOX)
        elif row.get_text(0).startswith("m"):
            boxes.append(_parse_mask(row))
        elif len(row.cells) > 4 and len(row.cells) % 2 == 0:
            boxes.append(_compute_bounding_box(_parse_row(row, len(row.cells))))
        else:
            boxes.append(_parse_row(row, 4))
    return BoxFile(
        table.path, np.array(boxes), initialization_mask=np.array([row.cells == ("1",) for row in table.rows])
    )


def parse_mot(table: Table, target_id: str | None, are_labels: bool) -> BoxFile:
    """Parse the rows of `target_id` in `table` as `frame, id, left, top, width, height`, with frames from 1.

    With `are_labels`, a row with 0 in its seventh column is ignored.
    """
    column_count = max(len(table.rows[0].cells), 6)
    for row in table.rows:
        if len(row.cells) != column_count:
            raise row.create_error(f"{len(row.cells)} values, where this MOT file needs {column_count}")
    # CVAT takes the frame number from the file name, which may be 0.
    first_frame = 0 if any(row.parse_number(0) == 0 for row in table.rows) else 1
    rows = [row for row in table.rows if not (are_labels and row.parse_number(6) == 0)]
    if not rows:
        raise InputError(f"every row of {table.path} has 0 in its seventh column, which MOT's labels use for 'ignore'")
    rows, frames = _sort_by_key(_filter_by_target(rows, 1, target_id), 0, _parse_frame)
    return BoxFile(
        table.path, np.array([_parse_columns(row, range(2, 6)) for row in rows]), frames=frames - first_frame
    )


def parse_csv(table: Table, target_id: str | None, are_labels: bool) -> BoxFile:
    """Parse the rows of `target_id` in `table` by its header, with frames from 0.

    With `are_labels`, a row of a track whose status is not TRACKING has no box, since its box is only predicted.
    """
    box_columns = find_box_columns(table)
    if box_columns is None:
        header = ", ".join(table.header) or "no header"
        raise InputError(f"{table.path} needs columns x, y, width and height, or x1, y1, x2 and y2; it has {header}")
    stamp_column = table.find_column(*_STAMP)
    # Beside stamps, frame_id is a TF frame.
    frame_column = table.find_column(*_FRAME) if stamp_column is None else table.find_column("frame")
    rows = table.rows
    stamps_ns = frames = None
    if stamp_column is not None or frame_column is not None:
        rows = _filter_by_target(rows, table.find_column(*_ID), target_id)
    if stamp_column is not None:
        rows, stamps_ns = _sort_by_key(rows, stamp_column, Row.parse_stamp)
        # Beside stamps, the frame column may contain file names.
        if frame_column is not None and all(_FRAME_NUMBER.fullmatch(row.get_text(frame_column)) for row in rows):
            frames = np.array([_parse_frame(row, frame_column) for row in rows])
    elif frame_column is not None:
        rows, frames = _sort_by_key(rows, frame_column, _parse_frame)
    for row in rows:
        if len(row.cells) > len(table.header):
            raise row.create_error(f"{len(row.cells)} values under a header of {len(table.header)}")
    columns, convert_box = box_columns
    boxes = np.array([convert_box(_parse_columns(row, columns)) for row in rows])
    is_tracking = _parse_statuses(rows, table.find_column("status"))
    if is_tracking is not None and are_labels:
        boxes[~is_tracking] = np.nan
    return BoxFile(table.path, boxes, stamps_ns, frames, tracking_mask=is_tracking)


def read_anti_uav(path: Path) -> BoxFile:
    """Read the JSON file `path`, which has a box per frame: labels in `gt_rect` and `exist`, or results in `res`."""
    text = "\n".join(read_lines(path))
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    rows = content.get("gt_rect", content.get("res")) if isinstance(content, dict) else None
    if not isinstance(rows, list) or not rows:
        raise InputError(f"{path} is JSON, but not Anti-UAV's, which has gt_rect or res; export MOT instead")
    flags = content.get("exist", [1] * len(rows))
    if not isinstance(flags, list) or len(flags) != len(rows) or any(flag not in (0, 1) for flag in flags):
        raise InputError(f"{path} needs as many entries of 0 or 1 under exist as it has boxes, which is {len(rows)}")
    boxes = np.zeros((len(rows), 4))
    for frame in np.flatnonzero(flags):
        row = rows[frame]
        if not _is_json_box(row) and row not in ([], [0], None):
            raise InputError(f"{path}: the box of frame {frame} is {str(row)[:60]}, and not four numbers")
        boxes[frame] = row if _is_json_box(row) else _NO_BOX
    return BoxFile(path, boxes)


def find_box_columns(table: Table) -> tuple[list[int], _BoxConverter] | None:
    """Return the box columns in the header of `table`, and the function that converts them to `x, y, width, height`."""
    layouts: list[tuple[list[tuple[str, ...]], _BoxConverter]] = [
        ([(f"{axis}{corner}",) for corner in "1234" for axis in "xy"], _compute_bounding_box),
        ([_LEFT, _TOP, _WIDTH, _HEIGHT], list),
        ([_LEFT, _TOP, _RIGHT, _BOTTOM], _compute_bounding_box),
        ([_CENTER_X, _CENTER_Y, _WIDTH, _HEIGHT], lambda values: list(Box.from_center(values[:2], values[2:]))),
    ]
    for column_names, convert_box in layouts:
        columns = [column for names in column_names if (column := table.find_column(*names)) is not None]
        if len(columns) == len(column_names):
            return columns, convert_box
    return None


def has_mot_header(table: Table) -> bool:
    """Return whether the header of `table` has MOT's names for the box, or for the columns that follow it."""
    header = table.header
    if len(header) < 6 or header[0] not in _FRAME or header[1] not in _ID or table.find_column(*_STAMP) is not None:
        return False
    if header[2:6] == ("bbleft", "bbtop", "bbwidth", "bbheight"):
        return True
    has_box = all(name in names for name, names in zip(header[2:6], (_LEFT, _TOP, _WIDTH, _HEIGHT), strict=True))
    return has_box and (header[6:7] == ("notignored",) or header[7:] in _MOT_LAST_COLUMNS)


def _parse_row(row: Row, value_count: int) -> list[float]:
    """The row must have `value_count` numbers, or only missing values."""
    if row.is_numeric and len(row.cells) == value_count:
        return list(map(float, row.cells))
    if all(math.isnan(row.parse_number(column)) for column in range(len(row.cells))):
        return [math.nan] * value_count
    if len(row.cells) != value_count:
        raise row.create_error(f"{len(row.cells)} values, where a box has {value_count}")
    return _parse_columns(row, range(value_count))


def _parse_columns(row: Row, columns: Iterable[int]) -> list[float]:
    values = [row.parse_number(column) for column in columns]
    if 0 < sum(map(math.isnan, values)) < len(values):
        raise row.create_error("part of the box is missing")
    return values


def _parse_frame(row: Row, column: int) -> int:
    number = row.parse_number(column)
    if not (number >= 0 and number.is_integer()):
        raise row.create_error(f"{row.get_text(column)!r} is not a frame number")
    return int(number)


def _parse_mask(row: Row) -> list[float]:
    """Return the bounding box of a mask: `m`, a rectangle, and alternating run lengths of background and target."""
    numeric_row = row._replace(cells=(row.cells[0][1:], *row.cells[1:]))
    values = _parse_columns(numeric_row, range(max(len(row.cells), 4)))
    integers = [int(value) for value in values if not math.isnan(value)]
    if len(integers) < 4 or min(integers[2:]) < 0 or sum(integers[4:]) > integers[2] * integers[3]:
        raise row.create_error("this is not a VOT mask")
    left, top, width, _, *run_lengths = integers
    runs = np.cumsum(run_lengths[: len(run_lengths) // 2 * 2], dtype=np.int64).reshape(-1, 2)
    runs = runs[runs[:, 0] < runs[:, 1]]
    if not runs.size:
        return [0.0] * 4
    # The pixel coordinates of each run's first and last pixel.
    y, x = np.divmod(runs - (0, 1), width)
    min_x, max_x = (0, width - 1) if (y[:, 0] != y[:, 1]).any() else (x.min(), x.max())
    return [left + min_x, top + y.min(), max_x - min_x + 1, y.max() - y.min() + 1]


def _parse_statuses(rows: list[Row], column: int | None) -> BoolArray | None:
    """Return a mask of the TRACKING rows, or None if there is none, in which case `status` has another meaning."""
    if column is None:
        return None
    statuses = [row.get_text(column).upper() for row in rows]
    if Status.TRACKING.name not in statuses:
        return None
    for row, status in zip(rows, statuses, strict=True):
        if status not in Status.__members__:
            expected = ", ".join(Status.__members__)
            raise row.create_error(f"the status {row.get_text(column)[:40]!r} is not one of {expected}")
    return np.array([status == Status.TRACKING.name for status in statuses])


def _compute_bounding_box(coordinates: list[float]) -> list[float]:
    left, top = min(coordinates[::2]), min(coordinates[1::2])
    return [left, top, max(coordinates[::2]) - left, max(coordinates[1::2]) - top]


def _is_json_box(row: Any) -> bool:
    is_quadruple = isinstance(row, list) and len(row) == 4
    return is_quadruple and all(type(value) in (int, float) and abs(value) < 1e9 for value in row)


def _filter_by_target(rows: list[Row], id_column: int | None, target_id: str | None) -> list[Row]:
    if id_column is None:
        return rows
    target_id = select_target_id((row.get_text(id_column) for row in rows), target_id, rows[0].path)
    return [row for row in rows if row.get_text(id_column) == target_id]


def _sort_by_key(rows: list[Row], column: int, parse_key: Callable[[Row, int], int]) -> tuple[list[Row], Any]:
    """Return `rows` sorted by the unique keys in `column`, and those keys as an array."""
    rows_by_key: dict[int, Row] = {}
    for row in rows:
        if rows_by_key.setdefault(parse_key(row, column), row) is not row:
            cause = "each target needs its own id, or a spreadsheet has rounded that column"
            raise row.create_error(f"a second box for {row.get_text(column)}; {cause}")
    keys = sorted(rows_by_key)
    return [rows_by_key[key] for key in keys], np.array(keys, np.int64)
