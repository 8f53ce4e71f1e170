"""A table of text cells, with lookup of columns by name and their conversion to arrays."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from cortex.errors import InputError, UnknownNameError, prefix_errors
from cortex.inputs.tables import cells, time_columns
from cortex.inputs.tables.cells import CellKind, DecimalMark, LocationFormatter
from cortex.inputs.tables.time_columns import DateOrder

_MAX_LISTED_LINES = 5
_SAMPLE_SIZE = 200  # cells, spread over a column, that can establish its kind


@dataclass
class Table:
    """Rows of text under a header. A `column` argument is an index or a case-insensitive name."""

    source: str  # the file's name in error messages
    column_names: list[str]
    separator: str = ","
    decimal: DecimalMark | None = None  # None: detected per column
    date_order: DateOrder | None = None  # None: detected per column
    rows: list[list[str]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)  # the line on which each row starts
    dropped_lines: dict[str, list[int]] = field(default_factory=dict)  # by reason
    # Formats by column index. All tables from one `TableReader` share these dicts, so a
    # format detected in earlier rows applies to later ones.
    _decimal_marks: dict[int, DecimalMark | None] = field(default_factory=dict)
    _date_orders: dict[int, DateOrder | None] = field(default_factory=dict)
    _units: dict[int, str] = field(default_factory=dict)
    _kinds: dict[int, CellKind] = field(default_factory=dict, init=False)  # of this table's rows

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<Table {self.source}: {len(self):,} rows of {', '.join(self.column_names)}>"

    @property
    def column_count(self) -> int:
        return len(self.column_names)

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that exists, or None.

        An exact match takes precedence over one that ignores case, spaces and punctuation.
        """
        columns = list(enumerate(self.column_names))
        for name in names:
            matches = [index for index, column_name in columns if column_name == name]
            if not matches:
                key = normalize_name(name)
                matches = [index for index, other in columns if normalize_name(other) == key]
            if len(matches) > 1:
                raise InputError(f'{self.source}: {len(matches)} columns are named "{name}"')
            if matches:
                return matches[0]
        return None

    def get_column_index(self, column: int | str) -> int:
        """Return the index of `column`, or raise UnknownNameError."""
        index = self.find_column(column) if isinstance(column, str) else column
        if index is None:
            with prefix_errors(self.source):
                raise UnknownNameError("column", column, self.column_names)
        return index

    def get_cells(self, column: int | str) -> list[str]:
        return list(map(itemgetter(self.get_column_index(column)), self.rows))

    def sample_cells(self, column: int) -> set[str]:
        """Return the distinct non-empty cells of rows that are spread over the table."""
        return {row[column] for row in self.rows[:: len(self) // _SAMPLE_SIZE + 1]} - {""}

    def is_unnamed(self, column: int) -> bool:
        return self.column_names[column] == f"column {column + 1}"

    def classify_column(self, column: int | str) -> CellKind:
        """Return the kind of the column's cells. Numbers with a unit are of the kind "number"."""
        kind = self._get_kind(self.get_column_index(column))
        return "number" if kind == "quantity" else kind

    def detect_unit(self, column: int | str) -> str:
        """Return the unit that follows the column's numbers, or "" if they have none."""
        index = self.get_column_index(column)
        if index not in self._units and self._get_kind(index) == "quantity":
            units = (cells.split_unit(cell)[1] for cell in self.get_cells(index))
            unit_counts = Counter(islice(filter(None, units), _SAMPLE_SIZE))
            self._units[index] = unit_counts.most_common(1)[0][0]
        return self._units.get(index, "")

    def find_text_rows(self, column: int, values: NDArray[np.float64]) -> list[int]:
        """Return the rows at which the parsed `values` are NaN although the cell is not missing."""
        nan_rows = np.flatnonzero(np.isnan(values)).tolist()
        unparsed_cells = {self.rows[row][column] for row in nan_rows}
        texts = {cell for cell in unparsed_cells if cells.classify_cell(cell) != "missing"}
        return [row for row in nan_rows if self.rows[row][column] in texts]

    def format_column(self, column: int) -> str:
        """Return the quoted name of a column, and the unit of its cells if they have one."""
        name = f'"{self.column_names[column]}"'
        unit = self.detect_unit(column)
        return f"{name} in {unit}" if unit else name

    def format_dropped_lines(self) -> list[str]:
        """Return one message per reason for which lines were dropped."""
        messages = []
        for reason, line_numbers in self.dropped_lines.items():
            listed_lines = ", ".join(map(str, line_numbers[:_MAX_LISTED_LINES]))
            if len(line_numbers) > _MAX_LISTED_LINES:
                listed_lines += f" and {len(line_numbers) - _MAX_LISTED_LINES:,} more"
            messages.append(f"dropped line {listed_lines} ({reason})")
        return messages

    def parse_numbers(self, column: int | str, strict: bool = True) -> NDArray[np.float64]:
        """Parse a column as floats, NaN if missing or infinite. Text raises only if `strict`."""
        index = self.get_column_index(column)
        texts = self.get_cells(index)
        format_location = self._make_location_formatter(index)
        if unit := self.detect_unit(index):
            texts = cells.remove_unit(texts, unit, format_location)
        if not self._decimal_marks.get(index):
            # Locales that separate cells with ";" usually write one thousand as "1.000".
            is_point_ambiguous = self.separator == ";"
            self._decimal_marks[index] = self.decimal or cells.detect_decimal_mark(
                texts, is_point_ambiguous, format_location
            )
        decimal = self._decimal_marks[index] or "."
        return cells.parse_numbers(texts, decimal, strict, format_location)

    def parse_times(
        self, column: int | str, utc: bool = False, strict: bool = True
    ) -> NDArray[np.datetime64]:
        """Parse a column as datetime64[ms], NaT if missing. UTC offsets apply only if `utc`."""
        index = self.get_column_index(column)
        format_location = self._make_location_formatter(index)
        if self.classify_column(index) == "number":
            times = time_columns.convert_numeric_times(self.parse_numbers(index, strict))
            if times is None:
                raise InputError(
                    f"{format_location(0)}: the numbers are neither Unix times nor serial dates"
                )
            return times
        texts = self.get_cells(index)
        if not self._date_orders.get(index):
            self._date_orders[index] = self.date_order or time_columns.detect_date_order(
                texts, format_location
            )
        date_order = self._date_orders[index]
        return time_columns.parse_times(texts, date_order, utc, strict, format_location)

    def parse_times_of_day(self, column: int | str) -> NDArray[np.float64]:
        """Parse a column as seconds since midnight, NaN if not a time. Dates are ignored."""
        if self.classify_column(column) != "number":
            texts = self.get_cells(column)
            return np.array([time_columns.parse_time_of_day(text) for text in texts], float)
        times = time_columns.convert_numeric_times(self.parse_numbers(column, strict=False))
        if times is None:
            return np.full(len(self), np.nan)
        return (times - times.astype("datetime64[D]")) / np.timedelta64(1, "s")

    def format_row_location(self, row: int) -> str:
        """Return the file name and line number of the row with index `row`."""
        return f"{self.source}, line {self.line_numbers[row]}"

    def _get_kind(self, index: int) -> CellKind:
        if index not in self._kinds:
            stride = len(self) // _SAMPLE_SIZE + 1
            kind = cells.classify_column(row[index] for row in self.rows[::stride])
            if stride > 1 and kind in ("text", "missing"):  # the sample may miss sparse values
                kind = cells.classify_column(self.get_cells(index))
            self._kinds[index] = kind
        return self._kinds[index]

    def _make_location_formatter(self, column_index: int) -> LocationFormatter:
        def format_location(row: int) -> str:
            return f'{self.format_row_location(row)}, column "{self.column_names[column_index]}"'

        return format_location


def normalize_name(name: str) -> str:
    """Return `name` case-folded and without spaces or punctuation, unless nothing would remain."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name
