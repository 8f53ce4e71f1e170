"""CSV tables, in the dialects that spreadsheets and data loggers write."""

from cortex.inputs.tables.cells import DecimalMark, classify_cell
from cortex.inputs.tables.lines import check_encoding
from cortex.inputs.tables.reader import TableReader, read_table
from cortex.inputs.tables.table import Table, normalize_name
from cortex.inputs.tables.time_columns import DateOrder

__all__ = [
    "DateOrder",
    "DecimalMark",
    "Table",
    "TableReader",
    "check_encoding",
    "classify_cell",
    "normalize_name",
    "read_table",
]
