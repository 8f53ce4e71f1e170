"""Tables of episodes, and checks that their times and the sensors' have one unit."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cortex.encoders.timeline import count_empty_episodes, format_time_ranges
from cortex.errors import InputError
from cortex.inputs import legacy_tables
from cortex.inputs.streams import Stream
from cortex.inputs.tables import Table, normalize_name
from cortex.inputs.tables.column_roles import TIME_UNIT_SUFFIX, is_label_name
from cortex.inputs.tables.elapsed_times import TimeColumn, TimeUnit, parse_time_column
from cortex.protocol import Array

_START_PATTERN = "start|begin|from|onset"
_END_PATTERN = "end|stop|to|offset"
_DURATION_PATTERN = "duration|length"
# Units of time differ by a factor of at least 60, so a larger ratio of spans suggests a mismatch.
_MAX_SPAN_RATIO = 40


@dataclass(frozen=True)
class Episodes:
    """The time intervals of episodes, and their labels if the table has a label column."""

    bounds: Array  # (episodes, 2): start and end, in seconds
    labels: list[str] | None  # "" for an unlabeled episode
    is_unit_assumed: bool
    report: list[str]  # what was inferred

    @classmethod
    def from_table(
        cls,
        table: Table,
        streams: Mapping[str, Stream],
        unit: TimeUnit | None = None,
        legacy: bool = False,
    ) -> Self:
        """Read a start column, an end or duration column, and optional labels.

        Without a `unit`, times such as 0:05 take the only reading that fits `streams`.
        """
        lines = [line for line, row in zip(table.line_numbers, table.rows, strict=True) if any(row)]
        table = replace(table, rows=list(filter(any, table.rows)), line_numbers=lines)
        columns = _BoundColumns(table, legacy)
        times = columns.parse_times(unit)
        if any(time.notation == "two fields" and time.is_assumed for time in times):
            times = columns.parse_times(_choose_two_field_unit(columns, streams))
        start, end = times
        if end.is_assumed and start.notation == "number" and start.unit != "s":
            raise InputError(
                f"{table.source}: start is in {start.unit}, but {table.format_column(columns.end)} "
                "has no unit; add one to its name, or set episodes_time_unit"
            )
        bounds = columns.compute_bounds(times)
        _check_bounds(table, bounds)
        label_column = _find_label_column(table, legacy)
        label_name = "none" if label_column is None else table.format_column(label_column)
        summary = (
            f"start: {table.format_column(columns.start)} ({start.format_unit()}); "
            f"{'duration' if columns.has_duration else 'end'}: {table.format_column(columns.end)} "
            f"({end.format_unit()}); label: {label_name}"
        )
        labels = None if label_column is None else _parse_labels(table, label_column)
        return cls(bounds, labels, start.is_assumed, [summary, *table.format_dropped_lines()])


class _BoundColumns:
    """The start column of `table`, and its end or duration column."""

    def __init__(self, table: Table, legacy: bool) -> None:
        self.table = table
        self._is_legacy = legacy
        match_column = legacy_tables.match_column if legacy else _match_column
        start = match_column(table, _START_PATTERN)
        end = match_column(table, _END_PATTERN)
        self.has_duration = end is None
        if end is None:
            end = match_column(table, _DURATION_PATTERN)
        if start is None or end is None:
            raise InputError(
                f"{table.source} needs the columns start and end (or duration), "
                f"but has {', '.join(table.column_names)}"
            )
        self.start = start
        self.end = end

    def parse_times(self, unit: TimeUnit | None) -> list[TimeColumn]:
        columns = (self.start, self.end)
        if self._is_legacy:
            return [legacy_tables.parse_time_column(self.table, column) for column in columns]
        return [
            parse_time_column(self.table, self.start, unit),
            parse_time_column(self.table, self.end, unit, is_duration=self.has_duration),
        ]

    def compute_bounds(self, times: list[TimeColumn]) -> Array:
        start, end = times
        end_seconds = start.seconds + end.seconds if self.has_duration else end.seconds
        return np.column_stack([start.seconds, end_seconds])


def check_time_scales(
    streams: Mapping[str, Stream], assumed_names: list[str], episodes: Episodes | None
) -> None:
    """Raise InputError if times in an assumed unit span far more or less than the others do.

    `assumed_names` are the sensors whose unit is assumed.
    """
    spans = {name: float(np.ptp(stream.times)) + stream.period for name, stream in streams.items()}
    episode_span = float(np.ptp(episodes.bounds)) if episodes else None
    ranges = format_time_ranges(streams)
    if episodes:
        ranges += f", and the episodes run {_format_range(episodes.bounds)}"
    for name in assumed_names:
        references = [span for other, span in spans.items() if other not in assumed_names]
        if episode_span:
            references.append(episode_span)
        references = references or [span for other, span in spans.items() if other != name]
        if references and not any(_are_comparable(spans[name], span) for span in references):
            raise InputError(
                f'the times of "{name}" have no unit, and do not fit as assumed: {ranges}; set '
                'that sensor\'s time_unit, for example to "ms" or "s", or else episodes_time_unit'
            )
    if not (episodes and episodes.is_unit_assumed and episode_span):
        return
    if not any(_are_comparable(episode_span, span) for span in spans.values()):
        raise InputError(
            f"the times of the episodes have no unit, and do not fit as assumed: {ranges}; "
            'set episodes_time_unit, for example to "ms" or "s"'
        )


def _are_comparable(span: float, other_span: float) -> bool:
    shorter, longer = sorted([span, other_span])
    return shorter == 0 or longer < _MAX_SPAN_RATIO * shorter


def _choose_two_field_unit(columns: _BoundColumns, streams: Mapping[str, Stream]) -> TimeUnit:
    """Return the unit of the last field in which most episodes have samples, if only one is."""
    units: tuple[TimeUnit, ...] = ("s", "min")
    bounds = {unit: columns.compute_bounds(columns.parse_times(unit)) for unit in units}
    fitting_units = [
        unit
        for unit in units
        if 2 * count_empty_episodes(streams, bounds[unit]) < len(bounds[unit])
    ]
    if len(fitting_units) == 1:
        return fitting_units[0]
    raise InputError(
        f"{columns.table.source}: the episodes run {_format_range(bounds['s'])} as m:ss, or "
        f"{_format_range(bounds['min'])} as h:mm, and {format_time_ranges(streams)}; "
        'set episodes_time_unit to "s" for m:ss or "min" for h:mm'
    )


def _format_range(bounds: Array) -> str:
    return f"from {np.nanmin(bounds):.12g} to {np.nanmax(bounds):.12g} s"


def _match_column(table: Table, name_pattern: str) -> int | None:
    """Return the first column named `name_pattern`, optionally with "time" and a unit."""
    pattern = re.compile(f"(t|time)?({name_pattern})(time(stamp)?)?{TIME_UNIT_SUFFIX}?")
    names = enumerate(map(normalize_name, table.column_names))
    return next((index for index, name in names if pattern.fullmatch(name)), None)


def _check_bounds(table: Table, bounds: Array) -> None:
    is_valid = bounds[:, 0] < bounds[:, 1]
    if not is_valid.all():
        row = int(is_valid.argmin())
        start, end = bounds[row]
        raise InputError(
            f"{table.format_row_location(row)}: an episode must end after its start, "
            f"but start is {start:.12g} and end is {end:.12g}"
        )


def _find_label_column(table: Table, legacy: bool) -> int | None:
    other_names = [] if legacy else filter(is_label_name, table.column_names)
    return table.find_column(*legacy_tables.LABEL_NAMES, "name", *other_names)


def _parse_labels(table: Table, column: int) -> list[str]:
    """Return the labels. Those that differ only in case or Unicode form take the first spelling."""
    spellings: dict[str, str] = {}
    return [
        spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
        for label in table.get_cells(column)
    ]
