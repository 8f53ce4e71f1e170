"""Conversion of a sensor's table to a stream, with a record of what was inferred."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cortex.errors import InputError
from cortex.inputs import legacy_tables
from cortex.inputs.episodes import Episodes
from cortex.inputs.label_columns import find_label_evidence
from cortex.inputs.streams import Stream
from cortex.inputs.tables import Table, column_roles
from cortex.inputs.tables.elapsed_times import TimeColumn, parse_time_column
from cortex.protocol import Array

if TYPE_CHECKING:
    from cortex.inputs.sensor_files import SensorFile


class SensorTable:
    """The time and feature columns of `table`, as `sensor` names them or as they are inferred.

    The table's text is not retained. `legacy` selects the rules of `legacy_tables`.
    """

    def __init__(self, table: Table, sensor: SensorFile, legacy: bool = False) -> None:
        self._source = table.source
        self._names = table.column_names
        self._notes = table.format_dropped_lines()
        self._are_features_inferred = sensor.columns is None and not legacy
        rules = legacy_tables if legacy else column_roles
        time_column = (
            table.get_column_index(sensor.time) if sensor.time else rules.find_time_column(table)
        )
        self._time_column = time_column
        self.times = None if sensor.rate else self._parse_times(table, sensor, legacy)

        other_columns = [column for column in range(table.column_count) if column != time_column]
        if sensor.columns is None:
            self._skip_reasons = rules.find_skip_reasons(table, time_column)
            self._columns = [column for column in other_columns if column not in self._skip_reasons]
        else:
            self._columns = [table.get_column_index(name) for name in sensor.columns]
            unselected = [column for column in other_columns if column not in self._columns]
            self._skip_reasons = dict.fromkeys(unselected, "not in columns")
        self._check_has_features()
        values = np.column_stack([self._parse_feature(table, column) for column in self._columns])
        self._formatted_names = {column: table.format_column(column) for column in self._columns}
        seconds = None if self.times is None else self.times.seconds
        self.stream = Stream(values, seconds, sensor.rate, sensor.start)
        if dropped_count := len(table) - len(self.stream.times):
            self._notes.append(f"dropped {dropped_count:,} rows without a time")

    @property
    def time_name(self) -> str | None:
        return None if self._time_column is None else self._names[self._time_column]

    @property
    def feature_names(self) -> Sequence[str]:
        return [self._names[column] for column in self._columns]

    @property
    def has_unique_names(self) -> bool:
        return len(set(self._names)) == len(self._names)

    def remove_label_columns(self, episodes: Episodes | None) -> None:
        """Remove from `stream` each inferred feature whose values are those of a label."""
        if not self._are_features_inferred:
            return
        for column, values in zip(self._columns, self.stream.values.T, strict=True):
            if evidence := find_label_evidence(values, self.stream.times, episodes):
                self._skip_reasons[column] = f"label: {evidence}"
        is_feature = [column not in self._skip_reasons for column in self._columns]
        self._columns = [column for column in self._columns if column not in self._skip_reasons]
        self._check_has_features()
        if not all(is_feature):
            self.stream = Stream(self.stream.values[:, is_feature], self.stream.times)

    def format_report(self) -> list[str]:
        """Return one line that accounts for every column, then notes on rows and cells."""
        features = ", ".join(self._formatted_names[column] for column in self._columns)
        time = (
            "by rate" if self.times is None else f'"{self.time_name}" ({self.times.format_unit()})'
        )
        return [
            f"features: {features}; time: {time}; skipped: {self._format_skipped()}",
            *self._notes,
        ]

    def _format_skipped(self) -> str:
        return column_roles.format_skip_reasons(self._names, self._skip_reasons)

    def _check_has_features(self) -> None:
        if not self._columns:
            raise InputError(
                f"{self._source} has no column of numbers besides its times (skipped: "
                f"{self._format_skipped()}); set the sensor's columns to its features"
            )

    def _parse_times(self, table: Table, sensor: SensorFile, legacy: bool) -> TimeColumn:
        if self._time_column is None:
            raise InputError(
                f"{table.source} has no column of times among {', '.join(table.column_names)}; "
                "set the sensor's time to a column name, or set its rate"
            )
        if legacy:
            return legacy_tables.parse_time_column(table, self._time_column)
        return parse_time_column(table, self._time_column, sensor.time_unit)

    def _parse_feature(self, table: Table, column: int) -> Array:
        """Parse a column. A status such as "offline" is missing; text with a digit is an error."""
        values = table.parse_numbers(column, strict=False)
        text_rows = table.find_text_rows(column, values)
        name = self._names[column]
        for row in text_rows:
            cell = table.rows[row][column]
            if any(map(str.isdigit, cell)) or len(text_rows) == len(table):
                location = table.format_row_location(row)
                raise InputError(f'{location}, column "{name}": "{cell:.40}" is not a number')
        if text_rows:
            example = table.rows[text_rows[0]][column]
            self._notes.append(
                f'{len(text_rows):,} cells of "{name}", such as "{example:.40}", count as missing'
            )
        return values
