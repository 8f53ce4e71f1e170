"""Classification of cells and parsing of numbers. An ambiguous decimal mark is an error."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cortex.errors import InputError

DecimalMark = Literal[".", ","]
CellKind = Literal["missing", "time", "number", "quantity", "text"]  # a quantity has a unit
LocationFormatter = Callable[[int], str]  # row index -> "file, line and column" for an error

_KIND_SAMPLE_SIZE = 100  # distinct cells, spread over a column, from which its kind is inferred
_MAX_UNIT_COUNT = 4  # a column with more distinct suffixes is text

_MISSING_PATTERN = re.compile(
    r"|[-?.\u2013\u2014]+|[+-]?(nan|inf|infinity|\u221e)|n/?a|n\.a\.|nat|null|none|missing|#\S+",
    re.I,
)
_NUMBER_PATTERN = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?", re.I)
# Currency and percent signs, a space or apostrophe between thousands, or a leading apostrophe.
_FORMATTING_PATTERN = re.compile(r"[$\u20ac\u00a3\u00a5%]|(?<=\d)[ '\u2019](?=\d{3}(?!\d))|^'")
# By mark: an integer whose digits are grouped with it, such as 1,234,567 or 12,34,567.
_GROUPED_INTEGER_PATTERNS = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{2,3}})*\{mark}\d{{3}}") for mark in ".,"
}
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_QUANTITY_PATTERN = re.compile(
    rf"(?P<number>{_NUMBER_PATTERN.pattern}) ?(?!(st|nd|rd|th|[ap]m|{_MONTH_NAME})$)"
    r"(?P<unit>(\u00b0 ?|deg )?[^\W\d_]{1,8}[23]?([/\u00b7][^\W\d_]{1,5}[23]?)*|\u00b0|/[a-z]+)",
    re.I,
)
_CURRENCY_PREFIX_PATTERN = re.compile(
    r"^(USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|[\u20a0-\u20bf]) ?(.+)"
)
_CODE_PATTERN = re.compile(r"\d+[a-f]+", re.I)  # a seat, room or hexadecimal number, such as 12A
TIME_PREFIX_PATTERN = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?![\d.])"  # 2024-01-31, 31/1/24
    r"|\d\d?:\d\d"  # 23:30
    r"|\d{4}-\d\d$"  # 2024-01
    r"|\d{8}T\d"  # 20240131T2330
    rf"|([a-z]+,? )?(\d\d?\.?[ -]{_MONTH_NAME}[ -]\d|{_MONTH_NAME} +\d\d?\b)",  # Wed, 31 Jan 2024
    re.I,
)


def classify_cell(cell: str) -> CellKind:
    """Return the kind of value that `cell` appears to contain."""
    if _MISSING_PATTERN.fullmatch(cell):
        return "missing"
    if TIME_PREFIX_PATTERN.match(cell):
        return "time"
    if _NUMBER_PATTERN.fullmatch(_strip_formatting(cell)):
        return "number"
    return "quantity" if split_unit(cell)[1] else "text"


def classify_column(cells: Iterable[str]) -> CellKind:
    """Return the kind that has the most distinct cells, or "missing" if all cells are missing.

    A repeated status such as "offline" counts once, so it cannot hide a column of numbers.
    """
    cell_counts = Counter(cells)
    stride = len(cell_counts) // _KIND_SAMPLE_SIZE + 1
    cells_by_kind: dict[CellKind, list[str]] = {}
    for cell in list(cell_counts)[::stride]:
        cells_by_kind.setdefault(classify_cell(cell), []).append(cell)
    cells_by_kind.pop("missing", None)

    def count_cells(kind: CellKind) -> tuple[int, int]:
        return len(cells_by_kind[kind]), sum(cell_counts[cell] for cell in cells_by_kind[kind])

    kind: CellKind = max(cells_by_kind, key=count_cells, default="missing")
    if kind == "quantity" and _are_codes(cells_by_kind[kind]):
        return "text"
    return kind


def split_unit(cell: str) -> tuple[str, str]:
    """Return the number and the unit of a cell such as "20 kW", or `cell` and "" if it has none."""
    text = _CURRENCY_PREFIX_PATTERN.sub(r"\2 \1", _strip_formatting(cell))
    match = _QUANTITY_PATTERN.fullmatch(text)
    return (match["number"], match["unit"].replace(" ", "")) if match else (cell, "")


def remove_unit(cells: Sequence[str], unit: str, format_location: LocationFormatter) -> list[str]:
    """Return `cells` without `unit`. Raise InputError for a number with a different unit."""
    is_multiplier = unit in ("k", "K", "M", "G")  # beside "1.2k", "900" is on another scale
    numbers = []
    for row, cell in enumerate(cells):
        number, cell_unit = split_unit(cell)
        if cell_unit != unit and (cell_unit or (is_multiplier and classify_cell(cell) == "number")):
            raise InputError(
                f'{format_location(row)}: "{cell:.40}" is not in "{unit}", as other cells are; '
                "convert the column to one unit, or select other columns"
            )
        numbers.append(number)
    return numbers


def detect_decimal_mark(
    cells: Sequence[str], is_point_ambiguous: bool, format_location: LocationFormatter
) -> DecimalMark | None:
    """Return the decimal mark of the first unambiguous number, or None if no cell implies one.

    Raise InputError if the only evidence is ambiguous, as "1,234" is. "1.234" counts as
    ambiguous only if `is_point_ambiguous`.
    """
    ambiguous_row = None
    for row, cell in enumerate(cells):
        if "," not in cell and "." not in cell:
            continue
        text = _strip_formatting(cell)
        if not _NUMBER_PATTERN.fullmatch(text):
            continue
        last_mark: DecimalMark = "," if text.rfind(",") > text.rfind(".") else "."
        if not _GROUPED_INTEGER_PATTERNS[last_mark].fullmatch(text):
            return last_mark
        if text.count(last_mark) > 1:  # a repeated mark can only separate thousands
            return "." if last_mark == "," else ","
        if ambiguous_row is None and (last_mark == "," or is_point_ambiguous):
            ambiguous_row = row
    if ambiguous_row is not None:
        raise InputError(
            f'{format_location(ambiguous_row)}: the mark in "{cells[ambiguous_row]}" may be a '
            'decimal mark or a thousands separator; set decimal to "." or ","'
        )
    return None


def parse_numbers(
    cells: Sequence[str], decimal: DecimalMark, strict: bool, format_location: LocationFormatter
) -> NDArray[np.float64]:
    """Return `cells` as floats, NaN if missing or infinite. Text raises if `strict`, or is NaN."""
    values = None
    if decimal == ".":
        with suppress(ValueError):
            values = np.array(cells, np.float64)  # fast path: every cell is a plain number
    if values is None:
        values = np.array([_parse_number(cell, decimal) for cell in cells], np.float64)
        if strict:
            nan_rows = np.flatnonzero(np.isnan(values)).tolist()
            check_cells_missing(cells, nan_rows, "a number", format_location)
    values[np.isinf(values)] = np.nan
    return values


def check_cells_missing(
    cells: Sequence[str],
    unparsed_rows: Iterable[int],
    expected: str,
    format_location: LocationFormatter,
) -> None:
    """Raise InputError for the first of `unparsed_rows` whose cell is not a missing value."""
    for row in unparsed_rows:
        if classify_cell(cells[row]) != "missing":
            raise InputError(f'{format_location(row)}: "{cells[row]:.40}" is not {expected}')


def _are_codes(quantities: Sequence[str]) -> bool:
    """Return whether the suffixes of `quantities` are parts of identifiers instead of units."""
    unit_count = len({split_unit(cell)[1] for cell in quantities})
    if unit_count > _MAX_UNIT_COUNT:
        return True
    return unit_count > 1 and all(map(_CODE_PATTERN.fullmatch, quantities))


def _strip_formatting(cell: str) -> str:
    """Remove what `_FORMATTING_PATTERN` matches, and rewrite "(2)" and "2-" as "-2"."""
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    text = _FORMATTING_PATTERN.sub("", text).strip()
    if text.startswith("(") and text.endswith(")"):
        return f"-{text[1:-1]}"
    return f"-{text[:-1]}" if text.endswith("-") else text


def _parse_number(cell: str, decimal: DecimalMark) -> float:
    """Return the value of `cell`, or NaN if it is not a number with this `decimal` mark."""
    thousands_separator = "," if decimal == "." else "."
    integer_part, mark, fraction = _strip_formatting(cell).partition(decimal)
    if _GROUPED_INTEGER_PATTERNS[thousands_separator].fullmatch(integer_part):
        integer_part = integer_part.replace(thousands_separator, "")
    if thousands_separator in integer_part:
        return np.nan
    try:
        return float(f"{integer_part}.{fraction}" if mark else integer_part)
    except ValueError:
        return np.nan
