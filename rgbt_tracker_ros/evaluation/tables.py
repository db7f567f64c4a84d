"""Metrics as text tables, CSV and JSON."""

from __future__ import annotations

import csv
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..recordings.atomic_output import SCORE_COLUMNS, SIGNATURE
from ..recordings.track_csv import escape_spreadsheet_text

JSON_FORMAT_VERSION = 1
_FILE_DECIMALS = 6

Row = Mapping[str, Any]


class Column(NamedTuple):
    """How a table shows the value of `key` in each row."""

    key: str
    heading: str
    decimals: int | None = None
    """None for text."""
    select_best: Callable[[set[float]], float] | None = None
    """`max` or `min`, if the report highlights the column's best value."""

    def format_cell(self, row: Row) -> str:
        """Return the text for `row`: a dash for NaN, and with `± spread` if `row` has a finite `KEY_spread`."""
        value = row[self.key]
        if self.decimals is None or isinstance(value, str):
            return str(value)
        text = f"{value:.{self.decimals}f}" if math.isfinite(value) else "-"
        spread = row.get(f"{self.key}_spread", math.nan)
        return f"{text} ± {spread:.{self.decimals}f}" if math.isfinite(spread) else text

    def is_best(self, row: Row, rows: Sequence[Row]) -> bool:
        """Return whether `row` has the best displayed value among `rows`, unless all their values are equal."""
        if self.select_best is None:
            return False
        values = {round(other[self.key], self.decimals) for other in rows if math.isfinite(other[self.key])}
        return len(values) > 1 and bool(round(row[self.key], self.decimals) == self.select_best(values))


TRACKER_COLUMN = Column("tracker", "tracker")
SEQUENCE_COLUMN = Column("sequence", "sequence")
SPEED_COLUMN = Column("frames_per_second", "frames/s", 0, max)
P99_COLUMN = Column("p99_ms", "99th percentile, ms", 1)


class Summary(NamedTuple):
    """One command's view of a `ResultSet`."""

    text: str
    document: dict[str, Any]
    """The content of the JSON file."""
    csv_rows: Sequence[Row] = ()
    """Each has the same metrics, and any of `SCORE_COLUMNS`."""


def format_table(columns: Sequence[Column], rows: Sequence[Row]) -> str:
    """Return `rows` under the headings of `columns`, with text aligned left and numbers aligned right."""
    padded_columns = []
    for column in columns:
        cells = [column.heading, *map(column.format_cell, rows)]
        width = max(map(len, cells))
        padded_columns.append([cell.ljust(width) if column.decimals is None else cell.rjust(width) for cell in cells])
    return "\n".join(map("  ".join, zip(*padded_columns, strict=True)))


def write_csv(rows: Sequence[Row], path: Path) -> None:
    """Write `rows` to `path`, with `SCORE_COLUMNS` first. NaN and missing values are empty."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys([*SCORE_COLUMNS, *rows[0]])), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            names = {key: escape_spreadsheet_text(row.get(key, "")) for key in SCORE_COLUMNS}
            writer.writerow(_round_floats(row) | names)


def write_json(document: Mapping[str, Any], path: Path) -> None:
    """Write `document` to `path`, after the generator's name and the format version. NaN becomes null."""
    content = {"generator": SIGNATURE, "format": JSON_FORMAT_VERSION, **document}
    path.write_text(json.dumps(_round_floats(content), indent=1, allow_nan=False) + "\n", encoding="utf-8")


def _round_floats(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    if isinstance(value, float):
        return round(value, _FILE_DECIMALS) if math.isfinite(value) else None
    return value
