"""The choice of columns and units for runs that were stored without `table_rules`.

Such a run must resume with the features with which it started, so these rules never change.
"""

import re
from collections import Counter
from itertools import islice

import numpy as np

from cortex.encoders.timeline import convert_to_seconds
from cortex.inputs.tables import Table, classify_cell, normalize_name
from cortex.inputs.tables.elapsed_times import UNITS_PER_SECOND, TimeColumn, TimeUnit
from cortex.protocol import Array

LABEL_NAMES = ("label", "class", "activity", "object", "category", "target")
_NON_FEATURE_NAMES = (*LABEL_NAMES, "episode", "trial", "subject", "id", "index", "unnamed0")
_UNIT_PATTERNS: dict[TimeUnit, str] = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msec|milli.*",
    "us": "[u\u03bc]s|micro.*",
    "ns": "ns|nano.*",
    "min": "mins?|minutes?",
}
_TIME_PATTERN = "time|timestamp|datetime|t|ts|elapsed|(?=seconds|milli)"
_UNIT_PREFIX_PATTERN = f"{_TIME_PATTERN}|start|begin|from|onset|end|stop|to|offset|duration|.*time"
# Medians above which unitless times are milliseconds, microseconds and nanoseconds.
_UNIX_TIME_THRESHOLDS = (1e11, 1e14, 1e17)
_KIND_SAMPLE_SIZE = 50


def match_column(table: Table, name_pattern: str) -> int | None:
    """Return the first column named `name_pattern`, optionally followed by "time" and a unit."""
    pattern = re.compile(f"({name_pattern})(time)?({'|'.join(_UNIT_PATTERNS.values())})?")
    names = enumerate(map(normalize_name, table.column_names))
    return next((index for index, name in names if pattern.fullmatch(name)), None)


def find_time_column(table: Table) -> int | None:
    if (index := match_column(table, _TIME_PATTERN)) is not None:
        return index
    indices = range(table.column_count)
    return next((index for index in indices if _classify_column(table, index) == "time"), None)


def find_skip_reasons(table: Table, time_column: int | None) -> dict[int, str]:
    names = table.column_names
    has_row_index = names[0] == "column 1" and names[-1] != f"column {len(names)}"
    return {
        index: "legacy rules"
        for index, name in enumerate(names)
        if index != time_column
        and (
            (index == 0 and has_row_index)
            or normalize_name(name) in _NON_FEATURE_NAMES
            or _classify_column(table, index) != "number"
        )
    }


def parse_time_column(table: Table, column: int) -> TimeColumn:
    if _classify_column(table, column) != "number":
        seconds = convert_to_seconds(table.parse_times(column, utc=True))
        return TimeColumn(seconds, "timestamp", None, False)
    numbers = table.parse_numbers(column)
    unit = _find_unit(normalize_name(table.column_names[column]), numbers)
    return TimeColumn(numbers / UNITS_PER_SECOND[unit], "number", unit, False)


def _find_unit(name: str, numbers: Array) -> TimeUnit:
    for unit, pattern in _UNIT_PATTERNS.items():
        if re.fullmatch(f"({_UNIT_PREFIX_PATTERN})({pattern})", name):
            return unit
    return list(_UNIT_PATTERNS)[int(np.searchsorted(_UNIX_TIME_THRESHOLDS, np.nanmedian(numbers)))]


def _classify_column(table: Table, column: int) -> str:
    """Return the most common kind of the first non-missing cells. A quantity is text."""
    kinds = (classify_cell(row[column]).replace("quantity", "text") for row in table.rows)
    counts = Counter(islice((kind for kind in kinds if kind != "missing"), _KIND_SAMPLE_SIZE))
    return max(counts, key=counts.__getitem__, default="missing")
