"""Separation of the data rows below a header from comments, totals and empty rows."""

import re

from cortex.inputs.tables.cells import classify_cell
from cortex.inputs.tables.layout import ANNOTATION_PATTERN, IGNORED_LINE_PATTERN, Row, TableLayout

_SUMMARY_PATTERN = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|average|mean):?", re.I)


class RowFilter:
    """Classifies rows by a table's `layout`. `legacy` is as for `TableReader`."""

    def __init__(self, layout: TableLayout, legacy: bool) -> None:
        self._layout = layout
        self._is_legacy = legacy
        self._header = layout.column_names if legacy else layout.header
        self._column_count = len(layout.column_names)
        self._time_columns = [
            index for index, kind in layout.column_kinds.items() if kind == "time"
        ]

    def find_drop_reason(self, row: Row) -> str | None:
        """Return why `row` is not data, or None if it is."""
        if row and row[0][:1].isdigit() and row != self._header:  # fast path
            return None
        if not any(row):
            return None if self._is_missing_sample(row) else "empty"
        if row == self._header:
            return "repeated header"
        first_cell = row[0]
        if not first_cell:
            return None
        if _SUMMARY_PATTERN.fullmatch(first_cell):
            return "summary" if self._is_summary(row) else None
        if IGNORED_LINE_PATTERN.match(first_cell):
            # In a column of text, "# 4" may be an ordinary value.
            is_value = 0 not in self._layout.column_kinds and self._layout.has_values(row)
            return None if is_value and not self._is_legacy else "comment"
        return "comment" if ANNOTATION_PATTERN.match(first_cell) and not self._is_legacy else None

    def is_merged(self, row: Row, separator: str) -> bool:
        """Return whether `row`, which spans several lines, has data rows inside a cell."""
        if any(row[self._column_count :]):
            return True
        for column, cell in enumerate(row):
            if cell and cell.count(separator) >= self._column_count - 1:
                candidates = [line.split(separator) for line in cell.split("\n")]
                candidates.append([""] * column + candidates[0])  # the rest of the first row
                if any(map(self._fits_columns, candidates)):
                    return True
        return False

    def _fits_columns(self, row: Row) -> bool:
        """Return whether `row` has values, and no text in a column of numbers or times."""
        cells = [cell.strip(' "') for cell in row]
        typed_cells = [cells[index] for index in self._layout.column_kinds if index < len(cells)]
        return self._layout.has_values(cells) and "text" not in map(classify_cell, typed_cells)

    def _is_missing_sample(self, empty_row: Row) -> bool:
        """Without timestamps a row's position is its time, so an empty row must keep it."""
        if self._is_legacy or self._time_columns:
            return False
        return max(len(empty_row), 1) >= self._column_count

    def _is_summary(self, row: Row) -> bool:
        """Return whether a first cell such as "mean" stands where a time or number belongs."""
        is_first_column_typed = 0 in self._layout.column_kinds
        if self._is_legacy:
            return is_first_column_typed or not all(row[: self._column_count])
        if self._time_columns:
            time_cells = [row[index] for index in self._time_columns if index < len(row)]
            return "time" not in map(classify_cell, time_cells)
        return is_first_column_typed and self._column_count > 1
