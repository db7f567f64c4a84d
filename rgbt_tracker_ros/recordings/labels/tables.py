"""Parsing numeric text tables, as typed by hand or saved by a spreadsheet."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import NamedTuple

from ...core.clock import NANOSECONDS_PER_SECOND
from ...core.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?nan", re.IGNORECASE | re.ASCII)
_SHORT_NUMBER = r"-?[0-9]{1,9}(?:\.[0-9]+)?"
_NUMERIC_LINE = re.compile(rf"{_SHORT_NUMBER}([,;\t ])(?:{_SHORT_NUMBER}\1){{2,}}{_SHORT_NUMBER}")
"""The fast path: four or more numbers with one delimiter."""
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
_GROUPED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]))")  # Excludes spreadsheet errors, such as #DIV/0!
_MISSING_VALUE_WORDS = {"na", "n/a", "#n/a", "null", "none"}
_MISSING_VALUES = {"", "-", *_MISSING_VALUE_WORDS}
_MAX_STAMP_NS = 2**62
_MAX_NUMBER = 1e9
_MAX_FILE_BYTES = 256 * 2**20


class Row(NamedTuple):
    """One data line of a table. `line_number` counts from 1."""

    path: Path
    line_number: int
    cells: tuple[str, ...]
    is_numeric: bool = False
    """Whether every cell is already known to be a valid number."""

    def create_error(self, cause: str) -> InputError:
        """Return an error that states the file, the line number and `cause`."""
        if any("\ufffd" in cell for cell in self.cells):
            cause += "; this line is not UTF-8 text, so save the file as UTF-8"
        return InputError(f"{self.path}, line {self.line_number}: {cause}")

    def get_text(self, column: int) -> str:
        """Return the cell in `column`, or "" past the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""

    def parse_number(self, column: int) -> float:
        """Return the number in `column`, or NaN for a missing value."""
        if self.is_numeric and column < len(self.cells):
            return float(self.cells[column])
        text = self.get_text(column)
        if text.lower() in _MISSING_VALUES:
            return math.nan
        if not _NUMBER.fullmatch(text) or abs(float(text)) > _MAX_NUMBER:
            cause = f"{text[:40]!r} is not a number of pixels or frames"
            if _GROUPED_THOUSANDS.fullmatch(text):
                cause += "; write it with a decimal point and no thousands separator"
            raise self.create_error(cause)
        return float(text)

    def parse_stamp(self, column: int) -> int:
        """Return the stamp (ns) in `column`, which is in seconds unless it is too large to be."""
        text = self.get_text(column)
        with suppress(InvalidOperation):
            value = Decimal(text)
            if 0 <= value < _MAX_STAMP_NS:
                is_in_seconds = value < _MAX_STAMP_NS // NANOSECONDS_PER_SECOND
                return round(value * NANOSECONDS_PER_SECOND if is_in_seconds else value)
        raise self.create_error(f"{text[:40]!r} is not a stamp in seconds or nanoseconds")


class Table(NamedTuple):
    """The data rows of a text file, without its titles, comments and blank lines."""

    path: Path
    header: tuple[str, ...]
    """The column names in lower case, without units, spaces or underscores. Empty if there is no header."""
    rows: list[Row]

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that is in the header."""
        return next((self.header.index(name) for name in names if name in self.header), None)


def read_lines(path: Path) -> list[str]:
    """Return the lines of the UTF-8 file `path`. Raises `InputError` if it is too large or is binary."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_FILE_BYTES >> 20} MiB for a text file")
    # Only titles and comments contain non-ASCII characters, so replacing invalid bytes loses no data.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; if it is UTF-16 or a workbook, save it as CSV in UTF-8")
    return text.split("\n")


def read_table(path: Path, column_names: Collection[str]) -> Table:
    """Read `path`, whose delimiter is a semicolon, pipe, tab, comma or space. `#` and `%` start comment lines.

    The header is the line above the data that contains the most of `column_names`, if it contains at least two.
    """
    header: tuple[str, ...] = ()
    min_header_matches = 2
    rows: list[Row] = []
    for line_number, line in enumerate(read_lines(path), 1):
        if match := _NUMERIC_LINE.fullmatch(line):
            rows.append(Row(path, line_number, tuple(line.split(match[1])), is_numeric=True))
            continue
        is_comment = _COMMENT.match(line) is not None
        try:
            cells = _split_cells(line.lstrip("#% ") if is_comment else line)
        except csv.Error as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
        if not rows and (is_comment or not _is_data_line(cells, bool(header))):
            names = _normalize_names(cells)
            if (match_count := sum(name in column_names for name in names)) >= min_header_matches:
                header, min_header_matches = names, match_count
        elif cells and not is_comment:
            is_repeated_header = cells[0][:1].isalpha() and _normalize_names(cells) == header
            if not is_repeated_header:
                rows.append(Row(path, line_number, cells))
    # 1,201 is ambiguous. Only a number such as 0,5 or 12,25 proves that the file uses decimal commas.
    unparsed_cells = (cell for row in rows if not row.is_numeric for cell in row.cells)
    if any(_DECIMAL_COMMA.fullmatch(cell) and not _GROUPED_THOUSANDS.fullmatch(cell) for cell in unparsed_cells):
        rows = [Row(path, row.line_number, tuple(map(_convert_decimal_comma, row.cells))) for row in rows]
    return Table(path, header, rows)


def _split_cells(line: str) -> tuple[str, ...]:
    line = line.strip(" []()\xa0")
    # In "1,\t2" the comma is the delimiter. In "1,5\t2,5" it is a decimal comma.
    unquoted = re.sub(r'"[^"]*"', "", line).strip().replace(",\t", ",")
    delimiter = next((char for min_count in (3, 1) for char in ";|\t," if unquoted.count(char) >= min_count), None)
    if delimiter is None or (delimiter == "," and " " in line and all(map(_DECIMAL_COMMA.fullmatch, line.split()))):
        return tuple(cell.strip('"') for cell in line.split())
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)


def _is_data_line(cells: tuple[str, ...], is_below_header: bool) -> bool:
    """Distinguish data, which may contain a typo, from a title that contains a number."""
    number_count = sum(
        bool(_NUMBER.fullmatch(cell.replace(",", "."))) or cell.lower() in _MISSING_VALUE_WORDS for cell in cells
    )
    return number_count >= (1 if is_below_header else min(3, len(cells) // 2 + 1))


def _convert_decimal_comma(cell: str) -> str:
    """Swap commas and points. Among decimal commas, 1.201 may mean 1201, so it becomes 1,201 and is rejected."""
    is_affected = "," in cell or _GROUPED_THOUSANDS.fullmatch(cell)
    return cell.translate(str.maketrans(",.", ".,")) if is_affected else cell


def _normalize_names(cells: tuple[str, ...]) -> tuple[str, ...]:
    """The prefixes bbox and bb are removed, except from the four names that identify the MOT format."""
    names = (re.sub(r"[(\[].*|[\s_<>-]", "", cell.lower()) for cell in cells)
    return tuple(re.sub(r"^(bbox|bb(?!left|top|width|height))", "", name) for name in names)
