"""Recognition of dates that are split over columns, such as year, month, day and hour."""

import re

from cortex.inputs.tables.table import Table, normalize_name

# The patterns match names after `normalize_name`.
_CALENDAR_PATTERNS = {
    "year": "year|yr|yy|yyyy|jahr",
    "hour": "hour|hourofday|stunde",
    "minute": "minute",
    "second": "second",
    "other": "month|monat|mnth|day|week|quarter|weekday|doy|(day|week|month)of(week|month|year)",
}
# These also name measurements, such as a heart rate or rainfall. They are calendar fields only if
# their values are integers up to the given maximum, and the table has another such field.
_AMBIGUOUS_CALENDAR_FIELDS = (
    ("hour", "hr|hh|hours", 24),
    ("minute", "min|mi|mn|minutes", 59),
    ("second", "secs?|seconds|ss", 60),
    ("other", "mon?|dd|dy|tag|dow", 31),
)
# The leading columns of a table without a header: each field, and the range of its values.
_UNNAMED_FIELDS = (
    ("year", 1900, 2100),
    ("other", 1, 12),
    ("other", 1, 31),
    ("hour", 0, 24),
    ("minute", 0, 59),
)


def find_calendar_columns(table: Table) -> dict[int, str]:
    """Return the columns that are fields of a date: "year", "hour", "minute", "second", "other"."""
    if table.is_unnamed(0) and table.is_unnamed(table.column_count - 1):
        return _find_unnamed_fields(table)
    names = [normalize_name(name) for name in table.column_names]
    fields = {
        column: field
        for column, name in enumerate(names)
        for field, pattern in _CALENDAR_PATTERNS.items()
        if re.fullmatch(pattern, name)
    }
    if not set(fields.values()) - {"second"}:
        return {}  # alone, "second" is an elapsed time
    for column, name in enumerate(names):
        for field, pattern, maximum in _AMBIGUOUS_CALENDAR_FIELDS:
            is_unassigned = field == "other" or field not in fields.values()
            if (
                is_unassigned
                and re.fullmatch(pattern, name)
                and _is_in_range(table, column, 0, maximum)
            ):
                fields[column] = field
        if name == "mm" and "dd" in names:  # as in "YY MM DD hh mm"
            fields[column] = "minute" if column > names.index("dd") + 1 else "other"
    if "min" in names and "max" in names:
        fields.pop(names.index("min"), None)
    return fields


def _find_unnamed_fields(table: Table) -> dict[int, str]:
    """Return the leading columns that run from year to month or beyond. The last is a value."""
    fields = {}
    for column, (field, minimum, maximum) in enumerate(_UNNAMED_FIELDS[: table.column_count - 1]):
        if not _is_in_range(table, column, minimum, maximum):
            break
        fields[column] = field
    return fields if len(fields) > 1 else {}


def _is_in_range(table: Table, column: int, minimum: int, maximum: int) -> bool:
    cells = table.sample_cells(column)
    return all(cell.isdecimal() and minimum <= int(cell) <= maximum for cell in cells)
