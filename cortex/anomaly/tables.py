"""Anomaly scores for tables: extraction of the series, and the output rows."""

import csv
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cortex.anomaly.columns import (
    MISSING_COLUMN,
    RESPONSIBLE_COLUMN,
    SCORE_COLUMN,
    ColumnSelection,
    ResolvedColumns,
)
from cortex.anomaly.groups import RowGroup, ScoredGroup, TableDetector, score_groups
from cortex.anomaly.joint import ALARM_SCORE, name_responsible_columns
from cortex.errors import InputError
from cortex.inputs.tables import Table, TableReader, normalize_name
from cortex.models.htm import Detector
from cortex.protocol import Array
from cortex.simulator.placement import Actors

_ADDED_CELLS_PATTERN = re.compile(r"([01]\.\d{6})?,[01](,([01]\.\d{6})?)*")
_logger = logging.getLogger(__name__)

type Rows = list[Sequence[object]]


class ScoredBatch(NamedTuple):
    rows: Rows  # the output; a table's first batch starts with the header
    groups: list[ScoredGroup]


class _SeriesColumns:
    """Extracts the series of a table or a stream, reports its columns, and builds output rows."""

    def __init__(self, table: Table, selection: ColumnSelection, live: bool = False) -> None:
        self.resolved = ResolvedColumns(table, selection, live)
        self._group_column = self.resolved.group_column
        # A stream's header is final, so a column that starts later gets no score column.
        self._initial_value_count = len(self.value_columns)
        self.header = self._build_header(table.column_names)
        self._warned_columns: set[int] = set()
        _logger.info("%s: %s", table.source, self.resolved.format_summary(table))

    @property
    def value_columns(self) -> list[int]:
        return self.resolved.value_columns

    def extract_groups(self, table: Table) -> list[RowGroup]:
        """Return the values and times of each group of rows."""
        _log_dropped_lines(table)
        times = self.resolved.parse_times(table)
        values = np.empty((len(table), len(self.value_columns)))
        names: list[str] = []
        for index, column in enumerate(self.value_columns):
            values[:, index] = table.parse_numbers(column, strict=False)
            self._warn_about_text(table, column, values[:, index])
            name = table.column_names[column]
            names.append(f"{name} (column {column + 1})" if name in names else name)
        return [
            RowGroup(name, names, rows, values[rows], times[rows])
            for name, rows in self._group_rows(table).items()
        ]

    def build_rows(self, table: Table, scored_groups: Sequence[ScoredGroup]) -> Rows:
        """Return the rows of the groups in the order of `table`, with the added columns."""
        rows: dict[int, Sequence[object]] = {}
        for group, results in scored_groups:
            is_missing = np.isnan(results.column_scores).any(axis=1) | np.isnan(results.scores)
            added_columns = [_format_scores(results.scores), is_missing.astype(int).tolist()]
            if self._initial_value_count > 1:
                column_scores = results.column_scores.T[: self._initial_value_count]
                added_columns.extend(map(_format_scores, column_scores))
                names = [""] * len(results.scores)
                for row in np.flatnonzero(results.scores >= ALARM_SCORE):
                    shares = results.responsibilities[row]
                    names[row] = name_responsible_columns(shares, group.column_names)
                added_columns.append(names)
            for index, *added in zip(group.row_indices.tolist(), *added_columns, strict=True):
                rows[index] = [*table.rows[index], *added]
        return [rows[index] for index in sorted(rows)]

    def _build_header(self, input_names: Sequence[str]) -> list[str]:
        """Return the output names. An input column with an added column's name gets a prefix."""
        added_names = [SCORE_COLUMN, MISSING_COLUMN]
        if len(self.value_columns) > 1:
            added_names += [f"{SCORE_COLUMN}_{input_names[index]}" for index in self.value_columns]
            added_names.append(RESPONSIBLE_COLUMN)
        reserved = set(map(normalize_name, added_names))
        names = [
            f"input_{name}" if normalize_name(name) in reserved else name for name in input_names
        ]
        return names + added_names

    def _group_rows(self, table: Table) -> Mapping[str, Array]:
        """Return the row indices of each group, by its name."""
        if self._group_column is None:
            return {"": np.arange(len(table))}
        groups = defaultdict(list)
        for row, name in enumerate(table.get_cells(self._group_column)):
            groups[name].append(row)
        return {name: np.array(rows) for name, rows in groups.items()}

    def _warn_about_text(self, table: Table, column: int, values: Array) -> None:
        """Log the first cell that is text instead of a number, once per column."""
        if column in self._warned_columns:
            return
        if text_rows := table.find_text_rows(column, values):
            row = text_rows[0]
            _logger.warning(
                f'{table.format_row_location(row)}, column "{table.column_names[column]}": '
                f'"{table.rows[row][column]:.40}" is not a number; such cells count as missing'
            )
            self._warned_columns.add(column)


def score_tables(
    tables: Sequence[Table],
    selection: ColumnSelection,
    detector: Detector | TableDetector,
    actors: Actors = 0,
    cluster: str | None = None,
) -> Iterator[ScoredBatch]:
    """Yield one batch per table: from the start with a `Detector`, or else as a continuation."""
    columns_by_table = [_SeriesColumns(table, selection) for table in tables]
    groups_by_table = []
    for table, columns in zip(tables, columns_by_table, strict=True):
        groups = columns.extract_groups(table)
        if all(np.isnan(group.values).all() for group in groups):
            column_name = table.column_names[columns.value_columns[0]]
            raise InputError(f'{table.source}: "{column_name}" has no numbers')
        if isinstance(detector, TableDetector):
            groups = _drop_known_rows(table, groups, detector)
        groups_by_table.append(groups)
    all_groups = list(chain.from_iterable(groups_by_table))
    if isinstance(detector, TableDetector):
        results: Iterator[ScoredGroup] = map(detector.score_group, all_groups)
    else:
        results = iter(score_groups(all_groups, detector, actors, cluster))
    for table, columns, groups in zip(tables, columns_by_table, groups_by_table, strict=True):
        scored = list(islice(results, len(groups)))
        yield ScoredBatch([columns.header, *columns.build_rows(table, scored)], scored)


def score_stream(
    reader: TableReader, selection: ColumnSelection, detector: TableDetector
) -> Iterator[ScoredBatch]:
    """Yield batches of scored rows as they arrive."""
    table = reader.read()
    if not table:
        raise InputError(f"{table.source} has no rows of data")
    columns = _SeriesColumns(table, selection, live=True)
    header: Rows = [columns.header]
    first_table = table
    while table:
        for column in columns.resolved.add_started_columns(table):
            _logger.info("%s: also scored: %s", table.source, table.format_column(column))
        groups = _drop_known_rows(table, columns.extract_groups(table), detector)
        if scored := list(map(detector.score_group, groups)):
            yield ScoredBatch(header + columns.build_rows(table, scored), scored)
            header = []
        table = reader.read()
    _log_dropped_lines(table)
    if not columns.value_columns:
        raise InputError(columns.resolved.format_no_measurements(first_table))


def _drop_known_rows(
    table: Table, groups: Sequence[RowGroup], detector: TableDetector
) -> list[RowGroup]:
    """Return the groups without the rows that an earlier job scored, and report those."""
    new_groups = [group.drop_rows(detector.count_known_rows(group)) for group in groups]
    if known_count := len(table) - sum(len(group.values) for group in new_groups):
        _logger.warning(
            f"{table.source}: skipped {known_count:,} rows that are not later than the saved state"
        )
    return [group for group in new_groups if len(group.values)]


def is_scored_output(path: Path) -> bool:
    """Return whether the header and every row of the file at `path` end in the added columns."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.reader(file)
        try:
            header = next(rows, [])
            if SCORE_COLUMN not in header:
                return False
            start = header.index(SCORE_COLUMN)
            if header[start + 1 : start + 2] != [MISSING_COLUMN]:
                return False
            stop = -1 if header[-1] == RESPONSIBLE_COLUMN else None
            return all(name.startswith(SCORE_COLUMN) for name in header[start + 2 : stop]) and all(
                _ADDED_CELLS_PATTERN.fullmatch(",".join(row[start:stop])) for row in rows
            )
        except UnicodeDecodeError, csv.Error:
            return False


def _log_dropped_lines(table: Table) -> None:
    for message in table.format_dropped_lines():
        _logger.info("%s: %s", table.source, message)


def _format_scores(scores: Array) -> list[str]:
    return ["" if math.isnan(score) else f"{score:.6f}" for score in scores.tolist()]
