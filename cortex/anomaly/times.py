"""The dates of a table's rows, which give the detector the day of the week."""

import logging

import numpy as np

from cortex.errors import InputError
from cortex.inputs.tables import Table, normalize_name
from cortex.inputs.tables.calendar_columns import find_calendar_columns
from cortex.protocol import Array

SECONDS_PER_DAY = 86_400
_MONTH_NAMES = ("month", "monat", "mnth", "mon", "mo", "mm")
_DAY_NAMES = ("day", "dayofmonth", "tag", "dd", "dy")
_logger = logging.getLogger(__name__)


class DateColumns:
    """Finds dates in the time column, in a column of dates, or in year, month and day fields."""

    def __init__(self, table: Table, time_column: int | None) -> None:
        self._field_columns = _find_date_fields(table)
        candidates = [] if time_column is None else [time_column]
        candidates += [
            column
            for column in range(table.column_count)
            if table.classify_column(column) == "time"
        ]
        # A cell such as "9:30" is a time of day without a date.
        dated = (column for column in candidates if ":" not in table.rows[0][column][:3])
        self._column = next(dated, None) if len(table) else None
        self._has_warned = False

    def parse_midnights(self, table: Table) -> Array:
        """Return the start of each row's day in seconds since 1970, or 0 if it is unknown."""
        if self._field_columns:
            year, month, day = (table.parse_numbers(i, strict=False) for i in self._field_columns)
            year = np.where(year < 100, year + 2000, year)
            month_counts = np.nan_to_num(12 * (year - 1970) + month - 1).clip(0, 1e6)
            months = month_counts.astype(np.int64).astype("datetime64[M]")
            days = months.astype("datetime64[D]").astype(np.int64) + day - 1
            return np.where(month_counts > 0, np.nan_to_num(days) * SECONDS_PER_DAY, 0)
        if self._column is None:
            return np.zeros(len(table))
        try:
            dates = table.parse_times(self._column, strict=False).astype("datetime64[D]")
        except InputError as error:
            if not self._has_warned:
                _logger.warning("%s; dates are ignored until then", error)
            self._has_warned = True
            return np.zeros(len(table))
        return np.nan_to_num((dates - np.datetime64(0, "D")) / np.timedelta64(1, "s"))


def _find_date_fields(table: Table) -> list[int]:
    """Return the columns of the year, the month and the day, or none."""
    fields = find_calendar_columns(table)
    if table.is_unnamed(0) and [fields.get(i) for i in range(3)] == ["year", "other", "other"]:
        return [0, 1, 2]
    names = {
        column: normalize_name(table.column_names[column])
        for column, field in fields.items()
        if field == "other"
    }
    matches = (
        [column for column, field in fields.items() if field == "year"],
        [column for column, name in names.items() if name in _MONTH_NAMES],
        [column for column, name in names.items() if name in _DAY_NAMES],
    )
    return [columns[0] for columns in matches] if all(matches) else []
