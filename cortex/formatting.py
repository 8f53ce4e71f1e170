"""Formatting of table cells and headings, shared by the terminal and the HTML report."""

from collections.abc import Iterable, Mapping
from typing import Any

_PERCENTAGE_COLUMNS = ("active", "novel", "saturation", "frozen")


def format_cell(value: Any, column: str = "") -> str:
    """Format `value` for `column`. Control characters are escaped, so a terminal ignores them."""
    if isinstance(value, float):
        if column in _PERCENTAGE_COLUMNS:
            return f"{value:.1%}"
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    text = "" if value is None else str(value)
    return text if text.isprintable() else ascii(text)


def format_heading(column: str) -> str:
    return format_cell(column).replace("_", " ")


def list_columns(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the union of the keys of `rows`, in order of first appearance."""
    return list(dict.fromkeys(column for row in rows for column in row))
