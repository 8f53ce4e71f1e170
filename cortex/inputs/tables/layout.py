"""Detection of a CSV file's separator, header row and data rows from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cortex.inputs.tables.cells import CellKind, classify_cell, classify_column

_SEPARATORS = "\t;|,"  # in order of precedence; the comma is last because numbers contain it
_MAX_SAMPLED_LINE_LENGTH = 100_000  # below the csv module's limit on a field
# A Markdown fence, a comment, Excel's "sep=" directive or a blank line.
IGNORED_LINE_PATTERN = re.compile(r"```|#\s|sep=.\s*$|\s*$")
ANNOTATION_PATTERN = re.compile(r"#(group|datatype|default|constant|timezone|types)\b")
_TYPE_NAME_PATTERN = re.compile(
    r"|string|text|varchar|long|double|bool(ean)?|u?int(eger|\d*)|float\d*|real|numeric|object"
    r"|number|(timestamp|date(time)?)(64.*|:.*)?",
    re.I,
)
_STATUS_PATTERN = re.compile(r"off(line)?|err(or)?|timeout|no ?data|unavailable|unknown", re.I)
_UNIT_PATTERN = re.compile(r"[\[(].*[\])]|\W*|[^a-z]*[a-z]{0,3}(/\w{1,3})?", re.I)
_HEADER_KEYWORD_PATTERN = re.compile(r"time|date|value|label|name|\bid\b", re.I)
_MISSING_VALUE_TOKENS = ("nan", "na", "n/a", "null", "inf")

type Row = list[str]
type ColumnKinds = Mapping[int, CellKind]  # by index, for columns of numbers or times only


@dataclass(frozen=True)
class TableLayout:
    column_names: list[str]
    header: Row  # as written; empty if the table has no header
    header_index: int | None
    first_data_index: int  # into the rows passed to `detect_layout`
    column_kinds: ColumnKinds

    def has_values(self, row: Row) -> bool:
        """Return whether any cell of `row` has the kind of its column."""
        return _has_values(row, self.column_kinds)


class _HeaderScore(NamedTuple):
    """Evidence that a row is the header, in order of precedence. The highest score wins."""

    filled_cell_count: int  # 0 if no cell is text
    keyword_count: int
    has_no_values: bool
    is_not_units: bool
    has_distinct_cells: bool  # false for one status in every column
    row_index: int


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that splits the most `lines` into the same number of cells."""

    def count_consistent_rows(separator: str) -> int:
        widths = Counter(len(row) for row in _split_lines(lines, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    separator = max(_SEPARATORS, key=count_consistent_rows)
    # It must split two rows, or one if there are at most two. Otherwise there is one column.
    required_count = 1 if len(_split_lines(lines, separator)) <= 2 else 2
    return separator if count_consistent_rows(separator) >= required_count else ","


def ends_with_data_row(lines: Sequence[str]) -> bool:
    """Return whether the last line has values, and either no text or a header row above it."""
    rows = _split_lines(lines, detect_separator(lines))
    if not rows:
        return False
    last_kinds = _collect_cell_kinds(rows[-1])
    if not last_kinds - {"text"}:
        return False
    if "text" not in last_kinds:
        return True
    filled_count = _count_filled_cells(rows[-1])
    return any(
        _collect_cell_kinds(row) == {"text"} and _count_filled_cells(row) >= filled_count
        for row in rows[:-1]
    )


def detect_layout(rows: Sequence[Row], legacy: bool = False) -> TableLayout:
    """Return the layout of a table that begins with `rows`, none of which is empty.

    If `legacy`, annotations, type names and status cells are treated as any other text.
    """
    # Titles and metadata may contain numbers too, so only the later rows define the columns.
    value_rows = [row for row in rows if _collect_cell_kinds(row) - {"text"}]
    body = value_rows[len(value_rows) // 2 :] or rows[-1:]
    column_count = max(index + 1 for row in body for index, cell in enumerate(row) if cell)
    column_kinds: dict[int, CellKind] = {}
    for index in range(column_count):
        kind = classify_column(row[index] for row in body if index < len(row))
        if kind not in ("text", "missing"):
            column_kinds[index] = kind

    masked_rows = rows if legacy else _mask_status_cells(rows, column_kinds)
    data_index = _find_first_data_row(masked_rows, column_kinds)
    if data_index == 0:
        names = _make_column_names([""] * column_count, column_count)
        return TableLayout(names, [], None, 0, column_kinds)
    candidates = range(data_index)
    name_rows = [index for index in candidates if legacy or not _is_annotation(rows[index])]
    header_index = max(
        _score_header(rows[index], index, column_count, column_kinds)
        for index in name_rows or candidates
    ).row_index
    header = rows[header_index]
    # A row below the header is data if any cell fits its column, even with an invalid cell.
    for index in reversed(range(header_index + 1, data_index)):
        if not _has_values(rows[index], column_kinds):
            break
        data_index = index
    names = _make_column_names(header, column_count)
    return TableLayout(names, header, header_index, data_index, column_kinds)


def _is_annotation(row: Row) -> bool:
    """Return whether `row` describes the columns, as a row of their types does."""
    return bool(ANNOTATION_PATTERN.match(row[0])) or all(map(_TYPE_NAME_PATTERN.fullmatch, row))


def _mask_status_cells(rows: Sequence[Row], column_kinds: ColumnKinds) -> list[Row]:
    """Replace text such as "offline" in typed columns by "nan", so that its rows count as data.

    A status is a known word, or text that consecutive rows repeat. The first row is unchanged.
    """
    masked_rows = [list(row) for row in rows]
    for index in column_kinds:
        cells = [row[index] if index < len(row) else "" for row in rows]
        repeated_cells = {cell for cell, next_cell in pairwise(cells[1:]) if cell == next_cell}
        for row, cell in zip(masked_rows[1:], cells[1:], strict=True):
            is_status = cell in repeated_cells or _STATUS_PATTERN.fullmatch(cell)
            if is_status and classify_cell(cell) == "text" and not _is_annotation(row):
                row[index] = "nan"
    return masked_rows


def _find_first_data_row(rows: Sequence[Row], column_kinds: ColumnKinds) -> int:
    data_indices = (index for index, row in enumerate(rows) if _matches_kinds(row, column_kinds))
    data_index = next(data_indices, 1)
    has_unnamed_index_column = (
        len(rows) > 1 and not rows[0][0] and bool(rows[1][0]) and 0 in column_kinds
    )
    if data_index == 0 and has_unnamed_index_column:
        return 1  # the first row is a header whose other names are numbers
    return data_index


def _matches_kinds(row: Row, column_kinds: ColumnKinds) -> bool:
    """Return whether `row` is wide enough and its first typed cell has its column's kind."""
    for index, expected_kind in column_kinds.items():
        kind = classify_cell(row[index]) if index < len(row) else "missing"
        if kind != "missing":
            return kind == expected_kind and len(row) > max(column_kinds) / 2
    return any(cell.casefold() in _MISSING_VALUE_TOKENS for cell in row)


def _has_values(row: Row, column_kinds: ColumnKinds) -> bool:
    return any(classify_cell(cell) == column_kinds.get(index) for index, cell in enumerate(row))


def _score_header(
    row: Row, row_index: int, column_count: int, column_kinds: ColumnKinds
) -> _HeaderScore:
    has_text = bool({"text", "quantity"} & _collect_cell_kinds(row[:column_count]))
    return _HeaderScore(
        filled_cell_count=min(_count_filled_cells(row), column_count) if has_text else 0,
        keyword_count=sum(1 for cell in row if _HEADER_KEYWORD_PATTERN.search(cell)),
        has_no_values=not _has_values(row, column_kinds),
        is_not_units=not all(map(_UNIT_PATTERN.fullmatch, row)),
        has_distinct_cells=len(set(row)) > 1,
        row_index=row_index,
    )


def _make_column_names(header: Row, column_count: int) -> list[str]:
    """Drop a leading "#" and surplus empty cells, and name each unnamed column "column N"."""
    names = [header[0].removeprefix("#").strip() or header[0], *header[1:]]
    while len(names) > column_count and not names[-1]:
        names.pop()
    return [name or f"column {number}" for number, name in enumerate(names, 1)]


def _split_lines(lines: Sequence[str], separator: str) -> list[Row]:
    """Parse each line on its own, so that an unclosed quote affects no other line."""
    rows = []
    for line in lines:
        if not IGNORED_LINE_PATTERN.match(line):
            prefix = line[:_MAX_SAMPLED_LINE_LENGTH]
            row = next(csv.reader([prefix], delimiter=separator, skipinitialspace=True))
            rows.append([cell.strip() for cell in row])
    return rows


def _collect_cell_kinds(row: Row) -> set[CellKind]:
    return set(map(classify_cell, row)) - {"missing"}


def _count_filled_cells(row: Row) -> int:
    return sum(map(bool, row))
