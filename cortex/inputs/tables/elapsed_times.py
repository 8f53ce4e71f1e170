"""Conversion of a column of times, in any notation, to seconds on one axis."""

import re
from typing import Literal, NamedTuple, cast

import numpy as np

from cortex.encoders.timeline import convert_to_seconds
from cortex.errors import InputError
from cortex.inputs.tables.cells import classify_cell
from cortex.inputs.tables.column_roles import TIME_UNIT_PATTERNS, detect_unix_unit, split_words
from cortex.inputs.tables.table import Table, normalize_name
from cortex.protocol import Array

TimeUnit = Literal["s", "ms", "us", "ns", "min", "h"]
Notation = Literal["number", "two fields", "timestamp"]  # two fields: 0:05, as m:ss or h:mm

UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "min": 1 / 60, "h": 1 / 3600}
_CLOCK_PATTERN = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_UNIT_PREFIX_PATTERN = (
    "|t|ts|.*time(stamp)?|epoch|elapsed|start|begin|onset|end|stop|offset|duration"
)
_HOURS_PER_DAY = 24
_HALF_DAY_SECONDS = 43_200


class TimeColumn(NamedTuple):
    """A parsed column. `is_assumed` means that neither the table nor the user gave its unit."""

    seconds: Array
    notation: Notation
    unit: TimeUnit | None  # of a number, or of the last of two fields
    is_assumed: bool

    def format_unit(self) -> str:
        if self.notation == "timestamp":
            return "timestamps"
        two_field_format = "m:ss" if self.unit == "s" else "h:mm"
        unit = self.unit if self.notation == "number" else two_field_format
        return f"{unit}, assumed" if self.is_assumed else str(unit)


def parse_time_column(
    table: Table, column: int, unit: TimeUnit | None, is_duration: bool = False
) -> TimeColumn:
    """Parse `column`. `unit` applies to numbers and to the last of two fields, such as 0:05."""
    if table.classify_column(column) == "number":
        numbers = table.parse_numbers(column)
        known_unit = unit or _find_declared_unit(table, column) or detect_unix_unit(numbers)
        unit = cast(TimeUnit, known_unit or "s")
        return TimeColumn(numbers / UNITS_PER_SECOND[unit], "number", unit, not known_unit)
    cells = table.get_cells(column)
    first_cell = next((cell for cell in cells if classify_cell(cell) != "missing"), "")
    if _CLOCK_PATTERN.fullmatch(first_cell):
        return _parse_clock_column(table, column, unit, is_duration)
    seconds = convert_to_seconds(table.parse_times(column, utc=True))
    if ":" in first_cell[:3]:
        seconds = _add_dates(table, column, seconds)
    return TimeColumn(seconds, "timestamp", None, False)


def _find_declared_unit(table: Table, column: int) -> str | None:
    """Return the unit that follows the numbers, or that ends the column's name."""
    name = table.column_names[column]
    cell_unit = table.detect_unit(column)
    last_word = "".join(split_words(name)[-1:])
    for unit, pattern in TIME_UNIT_PATTERNS.items():
        if cell_unit:
            is_match = bool(re.fullmatch(pattern, cell_unit.casefold()))
        else:
            name_pattern = f"(?!ts$|timestamps$)({_UNIT_PREFIX_PATTERN})({pattern})(elapsed)?"
            is_match = bool(
                re.fullmatch(pattern, last_word) or re.fullmatch(name_pattern, normalize_name(name))
            )
        if is_match:
            return unit
    if cell_unit:
        raise InputError(f'{table.source}, column "{name}": "{cell_unit}" is not a unit of time')
    return None


def _parse_clock_column(
    table: Table, column: int, unit: TimeUnit | None, is_duration: bool
) -> TimeColumn:
    """Parse cells such as 1:02:03 and 2:03. The first field may exceed 24 or 60."""
    values = []
    has_three_fields = False
    for row, cell in enumerate(table.get_cells(column)):
        if match := _CLOCK_PATTERN.fullmatch(cell):
            first, middle, last = match.groups()
            has_three_fields |= first is not None
            values.append(3600 * int(first or 0) + 60 * int(middle) + float(last.replace(",", ".")))
        elif classify_cell(cell) == "missing":
            values.append(np.nan)
        else:
            raise InputError(f'{table.format_row_location(row)}: "{cell:.40}" is not a time')
    seconds = np.array(values)
    if has_three_fields:
        seconds = seconds if is_duration else _add_dates(table, column, seconds)
        return TimeColumn(seconds, "timestamp", None, False)
    if unit not in (None, "s", "min"):
        raise InputError(
            f'{table.source}: times such as 0:05 need the unit "s" or "min", not "{unit}"'
        )
    has_fraction = bool((seconds % 1 > 0).any())
    is_assumed = unit is None and not has_fraction
    exceeds_day = bool((seconds > _HOURS_PER_DAY * 60).any())  # read as h:mm
    if unit == "s" or (unit is None and (has_fraction or exceeds_day)):
        return TimeColumn(seconds, "two fields", "s", is_assumed)
    if is_duration:
        return TimeColumn(60 * seconds, "two fields", "min", is_assumed)
    is_assumed = is_assumed and _find_date_column(table, column) is None
    return TimeColumn(_add_dates(table, column, 60 * seconds), "two fields", "min", is_assumed)


def _find_date_column(table: Table, time_column: int) -> int | None:
    for column in range(table.column_count):
        is_time = column != time_column and table.classify_column(column) == "time"
        if is_time and not any(":" in cell for cell in table.get_cells(column)):
            return column
    return None


def _add_dates(table: Table, column: int, seconds: Array) -> Array:
    """Add the table's column of dates to times of day. Without one, they must not wrap around."""
    if (date_column := _find_date_column(table, column)) is not None:
        return np.asarray(seconds + convert_to_seconds(table.parse_times(date_column)))
    is_wrapped = np.diff(seconds) < -_HALF_DAY_SECONDS
    if is_wrapped.any():
        row = int(is_wrapped.argmax()) + 1
        previous_cell, cell = table.get_cells(column)[row - 1 : row + 1]
        raise InputError(
            f'{table.format_row_location(row)}: the time goes back from "{previous_cell}" to '
            f'"{cell}"; add a column of dates, or sort the rows'
        )
    return seconds
