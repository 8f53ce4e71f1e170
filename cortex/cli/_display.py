"""Tables, for terminals and log files."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cortex.formatting import format_cell, format_heading, list_columns

_UNLIMITED_WIDTH = 10_000  # rich would truncate cells to fit a narrower console


def print_table(rows: Sequence[Mapping[str, Any]], max_rows: int = 40) -> None:
    """Print `rows`, with a column per key. Cells are never interpreted as markup or escapes."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    columns = list_columns(rows)
    for column in columns:
        has_text = any(isinstance(row.get(column), str) for row in rows)
        table.add_column(Text(format_heading(column)), justify="left" if has_text else "right")
    for row in rows[:max_rows]:
        table.add_row(*(Text(format_cell(row.get(column), column)) for column in columns))
    Console(width=_UNLIMITED_WIDTH).print(table)
    if len(rows) > max_rows:
        print(f"and {len(rows) - max_rows:,} more rows")
