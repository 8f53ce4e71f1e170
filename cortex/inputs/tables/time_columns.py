"""Parsing of dates and times. An ambiguous order of day and month is an error."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortex.errors import InputError
from cortex.inputs.tables.cells import TIME_PREFIX_PATTERN, LocationFormatter, check_cells_missing

DateOrder = Literal["day-first", "month-first"]

_YEAR_LAST_DATE_PATTERN = re.compile(
    r"(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)(?P=separator)(?P<year>\d{4}|\d\d)\b,?"
)
# Group 1 is the last field of the time of day, and group 2 the UTC offset, if there is one.
_TIME_ZONE_PATTERN = re.compile(
    r"(:\d\d(?:[.,]\d+)?) ?(?:Z|UTC|GMT|[A-Z]{1,3}T)?([+-]\d\d(?::?\d\d)?)?$"
)
_TIME_OF_DAY_PATTERN = re.compile(
    r"(?<![\d+])(?P<hours>\d\d?)(?::|(?<=T\d\d))(?P<minutes>\d\d)(?::?(?P<seconds>\d\d))?"
    r"[.,\d]*\s*(?P<meridiem>[ap]\.?m)?",
    re.I,
)
_CENTURY_PIVOT = "69"  # as in POSIX, two-digit years are 1969 to 2068


class _NumericTimeFormat(NamedTuple):
    """An encoding of times as numbers, recognized by their range [low, high)."""

    low: float
    high: float
    milliseconds_per_unit: float
    unix_epoch: int = 0  # the number that encodes 1970-01-01
    resolution_milliseconds: int = 1


_NUMERIC_TIME_FORMATS = (
    # Spreadsheet serial dates count days. Their digits below one second are rounding error.
    _NumericTimeFormat(2e4, 8e4, 86_400_000, unix_epoch=25_569, resolution_milliseconds=1000),
    _NumericTimeFormat(1e8, 1e10, 1000),
    _NumericTimeFormat(1e11, 1e13, 1),
    _NumericTimeFormat(1e14, 1e16, 1e-3),
    _NumericTimeFormat(1e17, 1e19, 1e-6),
)


def detect_date_order(cells: Sequence[str], format_location: LocationFormatter) -> DateOrder | None:
    """Return the order of the first unambiguous date, or None if no cell depends on the order.

    Raise InputError if the only evidence is ambiguous, as "01/02/2024" is.
    """
    ambiguous_row = None
    for row, cell in enumerate(cells):
        if date := _YEAR_LAST_DATE_PATTERN.match(cell):
            first, second = int(date["first"]), int(date["second"])
            if first > 12 or second > 12 or date["separator"] == ".":
                return "day-first" if second <= 12 else "month-first"
            if ambiguous_row is None and first != second:
                ambiguous_row = row
    if ambiguous_row is not None:
        raise InputError(
            f"{format_location(ambiguous_row)}: the order of day and month in "
            f'"{cells[ambiguous_row]}" is ambiguous; set dates to "day-first" or "month-first"'
        )
    return None


def convert_numeric_times(numbers: NDArray[np.float64]) -> NDArray[np.datetime64] | None:
    """Convert serial dates or Unix times (as UTC). Return None if `numbers` are neither."""
    valid_numbers = numbers[~np.isnan(numbers)]
    if not len(valid_numbers):
        return None
    for encoding in _NUMERIC_TIME_FORMATS:
        if encoding.low <= valid_numbers.min() and valid_numbers.max() < encoding.high:
            milliseconds = (numbers - encoding.unix_epoch) * encoding.milliseconds_per_unit
            resolution = encoding.resolution_milliseconds
            return (np.round(milliseconds / resolution) * resolution).astype("datetime64[ms]")
    return None


def parse_times(
    cells: Sequence[str],
    date_order: DateOrder | None,
    utc: bool,
    strict: bool,
    format_location: LocationFormatter,
) -> NDArray[np.datetime64]:
    """Return `cells` as datetime64[ms], NaT if missing. Text raises if `strict`, or is NaT.

    UTC offsets are subtracted if `utc` and ignored otherwise. The host's time zone is never used.
    """
    texts = list(cells)
    # Fast path: "YYYY-MM-DD hh:mm:ss" needs no normalization.
    if not all(len(text) == 19 and text[4] == "-" and text[16] == ":" for text in texts):
        texts = [_normalize_time(text, date_order, utc) for text in texts]
    times = _parse_with_pandas(texts, "ISO8601")
    if non_iso_rows := np.flatnonzero(np.isnat(times)).tolist():
        times[non_iso_rows] = _parse_with_pandas([texts[row] for row in non_iso_rows], "mixed")
    if strict:
        unparsed_rows = np.flatnonzero(np.isnat(times)).tolist()
        check_cells_missing(cells, unparsed_rows, "a date or time", format_location)
    return times


def parse_time_of_day(cell: str) -> float:
    """Return seconds since midnight: 0 for a date alone, and NaN if `cell` is not a time."""
    time = _TIME_OF_DAY_PATTERN.search(cell)
    if not time:
        return 0 if TIME_PREFIX_PATTERN.match(cell) else np.nan
    hours = int(time["hours"])
    if meridiem := time["meridiem"]:
        hours %= 12
        if meridiem[0] in "pP":
            hours += 12
    return 3600 * hours + 60 * int(time["minutes"]) + int(time["seconds"] or 0)


def _normalize_time(text: str, date_order: DateOrder | None, utc: bool) -> str:
    """Put the year first and drop the time zone's name. Return "" if `text` is not a time."""
    if date := _YEAR_LAST_DATE_PATTERN.match(text):
        text = _format_iso_date(date, date_order) + text[date.end() :]
    elif ":" in text[:3]:  # pandas would add today's date to a time of day
        text = f"1970-01-01 {text}"
    text = _TIME_ZONE_PATTERN.sub(r"\1\2" if utc else r"\1", text)
    return text if TIME_PREFIX_PATTERN.match(text) else ""


def _format_iso_date(date: re.Match[str], date_order: DateOrder | None) -> str:
    if date_order == "day-first":
        day, month = date["first"], date["second"]
    else:
        month, day = date["first"], date["second"]
    year = date["year"]
    if len(year) == 2:
        year = f"19{year}" if year >= _CENTURY_PIVOT else f"20{year}"
    return f"{year}-{month:0>2}-{day:0>2}"


def _parse_with_pandas(texts: list[str], time_format: str) -> NDArray[np.datetime64]:
    import pandas as pd

    times = pd.to_datetime(texts, format=time_format, errors="coerce", utc=True)
    return times.tz_localize(None).to_numpy("datetime64[ms]", copy=True)
