"""Inference of what each column holds: a measurement, a time, a label or an identifier."""

import re

import numpy as np
from numpy.typing import NDArray

from cortex.inputs.tables.calendar_columns import find_calendar_columns
from cortex.inputs.tables.table import Table, normalize_name

_WORD_PATTERN = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[A-Z]")
# The patterns below match names after `normalize_name`.
TIME_UNIT_PATTERNS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|milli(s|secs?|seconds?)?",
    "us": "[u\u03bc]s|usecs?|micro(s|secs?|seconds?)?",
    "ns": "ns|nsecs?|nano(s|secs?|seconds?)?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
}
TIME_UNIT_SUFFIX = f"({'|'.join(TIME_UNIT_PATTERNS.values())})"
_TIME_NAME_PATTERN = re.compile(
    rf"(timestamp|(date|unix|epoch|elapsed)?time|date|epoch|elapsed)(utc|{TIME_UNIT_SUFFIX})?"
)
# These also name measurements: T is a temperature, and "response time" a duration.
_POSSIBLE_TIME_NAME_PATTERN = re.compile(
    rf"(ts?|.*(time|timestamp|epoch|date)|unix|utc|clock|(created|updated|recorded)(at)?|zeit)"
    rf"{TIME_UNIT_SUFFIX}?|{TIME_UNIT_SUFFIX}(?<=...)(elapsed)?|ms"
)
_LABEL_WORD = (
    "labels?|lbl|class(es)?|activit(y|ies)|objects?|categor(y|ies)|targets?|gestures?|annotations?"
    "|anomal(y|ies|ous)|outliers?|changepoints?|(ground)?truth|gt|attack|fault|failure"
)
_QUALIFIER = "is|true|y|id|idx|index|code|num|number|no|nr|type|flag|encoded"
_LABEL_NAME_PATTERN = re.compile(rf"({_QUALIFIER})*({_LABEL_WORD})({_QUALIFIER}|\d)*|y(true|pred)")
_FLAG_NAME_PATTERN = re.compile(r"(is|has) \w{3}")
_IDENTIFIER_NAME_PATTERN = re.compile(
    rf"(episode|trial|subject|participant|session|run|fold|row|step|seq|sequence|id|idx|index)"
    rf"({_QUALIFIER})?|record|(sample|frame|line)({_QUALIFIER})|unnamed\d+|#"
)
_MIN_ROW_COUNT = 10  # for a role that is inferred from values alone
_MIN_ORDERED_SHARE = 0.9  # of the differences between consecutive times that have one sign
_UNIX_SECONDS_RANGE = (6e8, 4e9)  # 1989 to 2096


def find_time_column(table: Table) -> int | None:
    """Return the time column. One with times of day takes precedence over one of dates."""
    columns = range(table.column_count)
    if time_columns := [column for column in columns if table.classify_column(column) == "time"]:

        def rank_column(column: int) -> tuple[bool, bool, bool]:
            cells = [row[column] for row in table.rows[:50]]
            return (
                any(":" in cell for cell in cells),
                _has_time_name(table, column),
                len(set(cells)) > 1,
            )

        best_column = max(time_columns, key=rank_column)
        named_columns = [column for column in columns if _is_numeric_time(table, column)]
        has_time_of_day = rank_column(best_column)[0]
        return best_column if has_time_of_day or not named_columns else named_columns[0]
    calendar_columns = find_calendar_columns(table)
    candidates = [column for column in columns if column not in calendar_columns]
    for column in candidates:
        if _has_time_name(table, column) and table.column_count > 1:
            return column
    return next((column for column in candidates if _is_numeric_time(table, column)), None)


def find_skip_reasons(table: Table, time_column: int | None) -> dict[int, str]:
    """Return why each column other than `time_column` is not a measurement, if it is not."""
    calendar_columns = find_calendar_columns(table)
    reasons = {}
    for column in range(table.column_count):
        if column == time_column:
            continue
        kind = table.classify_column(column)
        name = table.column_names[column]
        if column in calendar_columns:
            reasons[column] = "calendar field"
        elif is_label_name(name):
            reasons[column] = "label"
        elif _is_identifier_name(name) and not _has_fractions(table, column):
            reasons[column] = "identifier"
        elif kind != "number":
            reasons[column] = "empty" if kind == "missing" else kind
        elif _is_row_index(table, column):
            reasons[column] = "row index"
        elif (_has_time_name(table, column) and table.column_count > 1) or (
            normalize_name(name) not in ("t", "ts") and _is_numeric_time(table, column)
        ):
            reasons[column] = "time"
    last_column = table.column_count - 1
    has_measurements = len({*reasons, time_column} - {None}) < table.column_count
    if not has_measurements and reasons.get(last_column) == "row index":
        del reasons[last_column]  # a counter is the only thing that the table records
    return reasons


def format_skip_reasons(names: list[str], reasons: dict[int, str]) -> str:
    """Return the skipped columns with their reasons, as one line."""
    entries = (f'"{names[column]}" ({reasons[column]})' for column in sorted(reasons))
    return ", ".join(entries) or "none"


def is_label_name(name: str) -> bool:
    """Return whether `name` denotes a class or an annotation. "target_speed" does not."""
    words = split_words(name)
    if {"label", "labels", "class"} & set(words) or _FLAG_NAME_PATTERN.match(" ".join(words)):
        return True
    return bool(_LABEL_NAME_PATTERN.fullmatch(normalize_name(name)))


def detect_unix_unit(numbers: NDArray[np.float64]) -> str | None:
    """Return the unit in which all of `numbers` are recent Unix times, or None."""
    valid_numbers = numbers[~np.isnan(numbers)]
    low, high = _UNIX_SECONDS_RANGE
    for exponent, unit in enumerate(("s", "ms", "us", "ns")):
        seconds = valid_numbers / 1000**exponent
        if len(seconds) and low <= seconds.min() and seconds.max() < high:
            return unit
    return None


def split_words(name: str) -> list[str]:
    """Return the case-folded words of a name in snake case, camel case or prose."""
    return [word.casefold() for word in _WORD_PATTERN.findall(name)]


def _is_identifier_name(name: str) -> bool:
    words = split_words(name)
    if words and words[-1] in ("id", "ids", "uuid"):
        return True
    return bool(_IDENTIFIER_NAME_PATTERN.fullmatch(normalize_name(name)))


def _has_fractions(table: Table, column: int) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", cell) for cell in table.sample_cells(column))


def _has_time_name(table: Table, column: int) -> bool:
    return bool(_TIME_NAME_PATTERN.fullmatch(normalize_name(table.column_names[column])))


def _is_row_index(table: Table, column: int) -> bool:
    """Return whether the column counts from 0 or 1, or is the unnamed index that pandas writes."""
    if table.column_count == 1:
        return False
    is_unnamed_first = column == 0 and table.is_unnamed(0)
    if is_unnamed_first and not table.is_unnamed(table.column_count - 1):
        return True
    first_cell = table.rows[0][column]
    if first_cell not in ("0", "1") or (len(table) < _MIN_ROW_COUNT and not is_unnamed_first):
        return False
    return all(row[column] == str(number) for number, row in enumerate(table.rows, int(first_cell)))


def _is_numeric_time(table: Table, column: int) -> bool:
    """Return whether a column's numbers are ordered, and its name or their range suggests times."""
    name = table.column_names[column]
    has_possible_name = bool(_POSSIBLE_TIME_NAME_PATTERN.fullmatch(normalize_name(name)))
    is_unnamed = table.is_unnamed(column)
    if table.classify_column(column) != "number" or (
        _is_row_index(table, column) and not has_possible_name
    ):
        return False
    if not (has_possible_name or is_unnamed or (column == 0 and table.column_count > 1)):
        return False
    numbers = table.parse_numbers(column, strict=False)
    differences = np.diff(numbers[~np.isnan(numbers)])
    differences = differences[differences != 0]
    increasing_share = np.mean(differences > 0) if len(differences) else 1.0
    is_ordered = max(increasing_share, 1 - increasing_share) >= _MIN_ORDERED_SHARE
    if detect_unix_unit(numbers):
        return bool(is_ordered)
    if table.column_count == 1:
        return False
    if has_possible_name and not re.match(r"T[^a-zA-Z]*($|[(\[ _])", name):
        # One row of a live stream shows no order, so only a first column is trusted.
        return bool(is_ordered) if len(differences) else column == 0
    is_regular = len(differences) >= _MIN_ROW_COUNT and np.allclose(
        np.percentile(differences, [10, 90]), np.median(differences), rtol=0.05, atol=0
    )
    return bool(column == 0 and (has_possible_name or is_unnamed) and is_ordered and is_regular)
