"""CSV output in which text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable

from cortex.inputs.tables import classify_cell

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV. Text that a spreadsheet would evaluate is prefixed with `'`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_cell, row) for row in rows)
    return text.getvalue()


def _escape_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    if cell.lstrip(" ").startswith(_FORMULA_PREFIXES) and classify_cell(cell) != "number":
        cell = f"'{cell}"
    return cell.replace("\r", "\n")  # csv.writer quotes only its own line terminator
