"""Reading of CSV rows from a file, or from a live stream as they arrive."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from cortex.errors import InputError
from cortex.inputs.tables.cells import DecimalMark
from cortex.inputs.tables.layout import Row, detect_layout, detect_separator, ends_with_data_row
from cortex.inputs.tables.lines import LineReader
from cortex.inputs.tables.row_filter import RowFilter
from cortex.inputs.tables.table import Table
from cortex.inputs.tables.time_columns import DateOrder
from cortex.storage.files import resolve_user_path

_MAX_SAMPLE_LINES = 200  # lines from which the layout is detected

type _Record = tuple[int, int, Row]  # the numbers of its first and last line, and its cells


class TableReader:
    """Detects the layout of the CSV in `stream`, then reads its data rows.

    `source` names the stream in error messages. If `live`, the reader does not block for more
    input once it has a data row to return. `legacy` selects the rules of runs that were stored
    without `table_rules`, which accept invalid bytes and unclosed quotes.
    """

    def __init__(
        self,
        stream: io.BufferedIOBase,
        source: str,
        live: bool = False,
        decimal: DecimalMark | None = None,
        dates: DateOrder | None = None,
        encoding: str = "utf-8",
        legacy: bool = False,
    ) -> None:
        errors = "backslashreplace" if legacy else "strict"
        self._line_reader = LineReader(stream, source, encoding, errors)
        self._source = source
        self._is_live = live
        self._is_legacy = legacy
        self._is_exhausted = False
        sample_lines = self._read_sample_lines()
        self._sample_line_count = len(sample_lines)
        separator = detect_separator(sample_lines)
        other_lines = (
            self._line_reader if live else chain.from_iterable(self._line_reader.iterate_chunks())
        )
        records = self._parse_records(chain(sample_lines, other_lines), separator)

        sample_records = []
        for first_line, last_line, row in records:
            sample_records.append((first_line, last_line, row))
            if last_line >= self._sample_line_count:
                break
        row_by_line = {first_line: row for first_line, _, row in sample_records if any(row)}
        if not row_by_line:
            raise InputError(f"{source} is empty")
        layout = detect_layout(list(row_by_line.values()), legacy)
        self._row_filter = RowFilter(layout, legacy)
        self._empty_table = Table(source, layout.column_names, separator, decimal, dates)

        # The sampled rows below the header are returned before the rest of the stream.
        leading_lines = list(row_by_line)[: layout.first_data_index]
        self._preamble_lines = [
            line for index, line in enumerate(leading_lines) if index != layout.header_index
        ]
        last_leading_line = max(leading_lines, default=0)
        body_records = []
        for first_line, last_line, row in sample_records:
            if first_line > last_leading_line:
                body_records.append((first_line, last_line, row))
            elif last_line > first_line:
                self._check_multiline_row(row, first_line, last_line)
        self._records = chain(body_records, records)

    def read(self) -> Table:
        """Return all remaining rows or, if `live`, those that have arrived; none at the end."""
        table = replace(self._empty_table, rows=[], line_numbers=[], dropped_lines={})
        if self._preamble_lines:
            table.dropped_lines["title, units or metadata"] = self._preamble_lines
            self._preamble_lines = []
        column_count = table.column_count
        find_drop_reason = self._row_filter.find_drop_reason
        for first_line, last_line, row in self._records:
            if last_line > first_line:
                self._check_multiline_row(row, first_line, last_line)
            if reason := find_drop_reason(row):
                table.dropped_lines.setdefault(reason, []).append(first_line)
            else:
                if len(row) != column_count:
                    row = self._resize_row(row, first_line)
                table.rows.append(row)
                table.line_numbers.append(first_line)
            if self._is_live and table.rows and not self._has_lines_after(last_line):
                break
        return table

    def _check_multiline_row(self, row: Row, first_line: int, last_line: int) -> None:
        """Raise InputError if a stray quote, closed by a later one, has merged several rows."""
        if not self._is_legacy and self._row_filter.is_merged(row, self._empty_table.separator):
            raise InputError(
                f"{self._source}, line {first_line}: an unclosed quote merges the rows up to line "
                f"{last_line} into one cell; close or remove the quote"
            )

    def _has_lines_after(self, line_number: int) -> bool:
        """Return whether the line after `line_number` can be read without blocking."""
        return line_number < self._sample_line_count or bool(self._line_reader.buffered_lines)

    def _resize_row(self, row: Row, line_number: int) -> Row:
        """Pad `row` to the header's width, or drop its surplus cells if they are empty."""
        column_count = self._empty_table.column_count
        if any(row[column_count:]):
            raise InputError(
                f"{self._source}, line {line_number}: {len(row)} cells under a header of "
                f'{column_count}; quote the cells that contain "{self._empty_table.separator}"'
            )
        return (row + [""] * column_count)[:column_count]

    def _read_sample_lines(self) -> list[str]:
        lines: list[str] = []
        for line in islice(self._line_reader, _MAX_SAMPLE_LINES):
            if "\0" in line and len(lines) < 2:
                raise InputError(
                    f"{self._source} contains NUL characters; save it as CSV in UTF-8, or set "
                    '--encoding (in an experiment, encoding), for example to "utf-16-le"'
                )
            lines.append(line)
            may_block = self._is_live and not self._line_reader.buffered_lines
            if may_block and ends_with_data_row(lines):
                break
        return lines

    def _parse_records(self, lines: Iterable[str], separator: str) -> Iterator[_Record]:
        # The csv module's strict mode would also reject a space after a closing quote.
        csv_reader = csv.reader(
            chain(lines, self._mark_exhausted()), delimiter=separator, skipinitialspace=True
        )
        first_line = 1
        try:
            for row in csv_reader:
                # The parser requests a line after the last one only from within a quoted cell.
                if self._is_exhausted and not self._is_legacy:
                    raise csv.Error("the input ends inside a quoted cell")
                last_line = csv_reader.line_num
                yield first_line, last_line, [cell.strip() for cell in row]
                first_line = last_line + 1
        except csv.Error as error:
            raise InputError(
                f"{self._source}, line {first_line}: {error}; check for an unclosed quote"
            ) from None

    def _mark_exhausted(self) -> Iterator[str]:
        """Return an empty iterator that sets `_is_exhausted` when it is first advanced."""
        self._is_exhausted = True
        yield from ()


def read_table(
    path: str | os.PathLike[str],
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    encoding: str = "utf-8",
    legacy: bool = False,
) -> Table:
    """Read a CSV file. `decimal` and `dates` are required only if the file is ambiguous."""
    resolved_path = resolve_user_path(path)
    try:
        with resolved_path.open("rb") as file:
            table = TableReader(file, str(path), False, decimal, dates, encoding, legacy).read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not table:
        raise InputError(f"{path} has no rows of data")
    return table
