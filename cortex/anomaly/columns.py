"""Selection of the columns of a table that `cortex anomaly` scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cortex.anomaly.times import DateColumns
from cortex.errors import InputError
from cortex.inputs.tables import Table, column_roles, normalize_name
from cortex.inputs.tables.calendar_columns import find_calendar_columns
from cortex.protocol import Array

SCORE_COLUMN = "anomaly_score"
MISSING_COLUMN = "missing"
RESPONSIBLE_COLUMN = "anomaly_columns"
_SECONDS_PER_FIELD = {"hour": 3600, "minute": 60, "second": 1}
_FLAG_CELLS = ({"0", "1"}, {"-1", "1"}, {"0.0", "1.0"}, {"0,0", "1,0"})
_MIN_FLAG_ROW_COUNT = 20
_DUAL_USE_NAMES = ("target", "activity")  # of a class, or of the series itself
_MAX_CLASS_COUNT = 20
_REASONS_WITHOUT_NUMBERS = ("text", "empty")


@dataclass(frozen=True)
class ColumnSelection:
    """The column names that the user chose. `values` and `time` are detected if omitted."""

    values: Sequence[str] = ()
    time: str | None = None
    by: str | None = None  # the column that names each row's series


class ResolvedColumns:
    """A `ColumnSelection` resolved to the column indices of `table`.

    If `live`, `table` has only the first rows of a stream, and need not contain a number yet.
    """

    def __init__(self, table: Table, selection: ColumnSelection, live: bool = False) -> None:
        self.group_column = _find_group_column(table, selection.by)
        self.value_columns = [table.get_column_index(name) for name in selection.values]
        self._resolve_time_columns(table, selection.time)
        self._dates = DateColumns(table, self._time_column if self._has_clock else None)
        if self.value_columns:
            self._skip_reasons = self._mark_other_columns(table, "not selected by --value")
        elif (value_column := table.find_column("value", "values")) is not None:
            self.value_columns = [value_column]
            self._skip_reasons = self._mark_other_columns(table, '"value" takes precedence')
        else:
            self._detect_value_columns(table)
        if not self.value_columns and not (live and self._get_pending_columns()):
            raise InputError(self.format_no_measurements(table))

    def add_started_columns(self, table: Table) -> list[int]:
        """Select and return the columns whose first numbers are in a stream's next `table`."""
        started_columns = [
            column
            for column in self._get_pending_columns()
            if table.classify_column(column) == "number"
        ]
        for column in started_columns:
            del self._skip_reasons[column]
        self.value_columns += started_columns
        return started_columns

    def parse_times(self, table: Table) -> Array:
        """Return each row's seconds since 1970, or since midnight without a date, or else NaN."""
        return self._parse_times_of_day(table) + self._dates.parse_midnights(table)

    def _parse_times_of_day(self, table: Table) -> Array:
        if self._clock_fields:
            fields = [
                table.parse_numbers(column, strict=False) * seconds
                for column, seconds in self._clock_fields.items()
            ]
            return np.asarray(np.sum(fields, axis=0))
        if self._time_column is None or not self._has_clock:
            return np.full(len(table), np.nan)
        return table.parse_times_of_day(self._time_column)

    def format_summary(self, table: Table) -> str:
        """Return one line that accounts for every column."""
        parts = [f"scored: {', '.join(map(table.format_column, self.value_columns)) or 'none'}"]
        time_names = ", ".join(map(table.format_column, self._get_time_columns())) or "none"
        if self._time_column is not None and not self._has_clock and not self._clock_fields:
            time_names += " (no time of day)"
        parts.append(f"time: {time_names}")
        if self.group_column is not None:
            parts.append(f"series by: {table.format_column(self.group_column)}")
        skipped = column_roles.format_skip_reasons(table.column_names, self._skip_reasons)
        parts.append(f"skipped: {skipped}")
        return "; ".join(parts)

    def format_no_measurements(self, table: Table) -> str:
        return (
            f"{table.source} has no column of numbers to score ({self.format_summary(table)}); "
            "select one with --value"
        )

    def _resolve_time_columns(self, table: Table, name: str | None) -> None:
        self._clock_fields: dict[int, int] = {}  # seconds per unit, by column
        column = (
            column_roles.find_time_column(table) if name is None else table.get_column_index(name)
        )
        if name is None and column in (*self.value_columns, self.group_column):
            column = None
        self._time_column = column
        # Decided once: elapsed seconds in a stream must not turn into serial dates as they grow.
        is_numeric = column is not None and table.classify_column(column) == "number"
        self._has_clock = True
        if column is not None and (is_numeric or name is not None):
            self._has_clock = not np.isnan(table.parse_times_of_day(column)).all()
        if name is not None:
            if not self._has_clock:
                raise InputError(f'{table.source}: the column "{name}" contains no times')
            return
        fields = {
            field_column: field
            for field_column, field in find_calendar_columns(table).items()
            if field in _SECONDS_PER_FIELD and table.classify_column(field_column) == "number"
        }
        has_written_clock = column is not None and (
            self._has_clock if is_numeric else ":" in table.rows[0][column]
        )
        if "hour" in fields.values() and not has_written_clock:
            self._clock_fields = {key: _SECONDS_PER_FIELD[field] for key, field in fields.items()}

    def _get_time_columns(self) -> list[int]:
        time_columns = [] if self._time_column is None else [self._time_column]
        return [*time_columns, *self._clock_fields]

    def _get_pending_columns(self) -> list[int]:
        reasons = self._skip_reasons
        return [column for column in reasons if reasons[column] in _REASONS_WITHOUT_NUMBERS]

    def _mark_other_columns(self, table: Table, reason: str) -> dict[int, str]:
        used_columns = {*self.value_columns, *self._get_time_columns(), self.group_column}
        return {
            column: reason for column in range(table.column_count) if column not in used_columns
        }

    def _detect_value_columns(self, table: Table) -> None:
        candidates = list(self._mark_other_columns(table, ""))
        reasons = column_roles.find_skip_reasons(table, self._time_column)
        for column in candidates:
            if is_output_name(table.column_names[column]):
                reasons[column] = "earlier output"
            elif reasons.get(column) == "label" and _is_continuous(table, column):
                del reasons[column]
        measurements = [column for column in candidates if column not in reasons]
        flags = [column for column in measurements if _is_flag(table, column)]
        if len(flags) < len(measurements):
            reasons |= dict.fromkeys(flags, "binary flag")
        self.value_columns = [column for column in candidates if column not in reasons]
        self._skip_reasons = {column: reasons[column] for column in candidates if column in reasons}


def is_output_name(name: str) -> bool:
    """Return whether `name` is that of a column which an earlier run of the command added."""
    key = normalize_name(name).removeprefix("input")
    return key == MISSING_COLUMN or key.startswith(normalize_name(SCORE_COLUMN))


def _find_group_column(table: Table, name: str | None) -> int | None:
    if name is not None:
        return table.get_column_index(name)
    # InfluxDB numbers the series of an export in the column "table".
    is_influx_export = {"result", "table", "_value"} <= set(table.column_names)
    return table.column_names.index("table") if is_influx_export else None


def _is_continuous(table: Table, column: int) -> bool:
    """Return whether a column with a name of dual use has too many values for a class."""
    if normalize_name(table.column_names[column]) not in _DUAL_USE_NAMES:
        return False
    is_numeric = table.classify_column(column) == "number"
    return is_numeric and len(set(table.get_cells(column))) > _MAX_CLASS_COUNT


def _is_flag(table: Table, column: int) -> bool:
    """Return whether the column has exactly the two values of a binary label."""
    if len(table) < _MIN_FLAG_ROW_COUNT:
        return False
    if len({row[column] for row in table.rows[:_MIN_FLAG_ROW_COUNT]} - {""}) > 2:
        return False
    return set(table.get_cells(column)) - {""} in _FLAG_CELLS
