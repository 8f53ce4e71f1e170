"""Reading CSV dialects, and writing CSV that a spreadsheet does not evaluate."""

import csv
import io
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.errors import InputError, UnknownNameError
from cortex.inputs.tables import TableReader, read_table
from cortex.storage.csv_output import format_csv

PLAIN_CSV = "timestamp,value\n2024-01-31 23:30:00,1250.5\n2024-02-01 00:00:00,-2\n"
TIMES = np.array(["2024-01-31T23:30", "2024-02-01T00:00"], "datetime64[ms]")
DATA_LINES = PLAIN_CSV.partition("\n")[2]
DIALECTS = {
    "windows": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "old mac": PLAIN_CSV.replace("\n", "\r"),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "german": "sep=;\nTimestamp ;VALUE\n31.01.2024 23:30;1.250,5\n01.02.2024 00:00;-2\n;\n;\n",
    "american": 'timestamp,value\n1/31/24 11:30 PM,"$1,250.50"\n2/1/24 12:00 AM,(2)\n',
    "named months": "timestamp,value\n31 Jan 2024 23:30,1 250.5\n1 Feb 2024 00:00,\u22122\n",
    "serials": "timestamp,value\n45322.9791666667,1250.5\n45323,-2\n",
    "unix": "timestamp,value\n1706743800000,1250.5\n1706745600000,-2\n",
    "offsets": "timestamp,value\n2024-01-31T23:30:00+05:30,1250.5\n2024-02-01T00:00:00Z,-2\n",
    "title": f"Report,\n,\n# Exported: 2023-12-13\nSensor,42\n{PLAIN_CSV}",
    "units": f"timestamp,value\nUTC,kW\n{DATA_LINES}",
    "grouped header": f"Details,Values\n{PLAIN_CSV}",
    "total": f"{PLAIN_CSV}\nTotal,1248.5\n",
    "fence": f"```csv\n{PLAIN_CSV}```\n",
    "trailing separators": PLAIN_CSV.replace("\n", ",\n\n"),
    "numpy": f"# {PLAIN_CSV}",
}


def write_and_read_table(tmp_path, text, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, **options)


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_parses_to_the_same_values(tmp_path, name):
    table = write_and_read_table(tmp_path, DIALECTS[name])
    assert table.parse_numbers("Value").tolist() == [1250.5, -2]
    assert (table.parse_times("timestamp") == TIMES).all()
    assert table.parse_times_of_day("timestamp").tolist() == [84_600, 0]


def test_utc_offsets_apply_only_with_utc_true(tmp_path):
    times = write_and_read_table(tmp_path, DIALECTS["offsets"]).parse_times(0, utc=True)
    assert (TIMES - times).astype("timedelta64[m]").astype(int).tolist() == [330, 0]


def test_missing_cells_are_nan_and_text_raises_if_strict(tmp_path):
    table = write_and_read_table(
        tmp_path, "id,v\n1,NaN\n2,\n3,inf\n4,#DIV/0!\n5,7\n6,about 3\n7,8\n8,9\n"
    )
    with pytest.raises(InputError, match='line 7, column "v": "about 3" is not a number'):
        table.parse_numbers("v")
    assert np.isnan(table.parse_numbers("v", strict=False)).tolist() == [1, 1, 1, 1, 0, 1, 0, 0]


def test_ambiguous_dates_and_numbers_require_an_option(tmp_path):
    text = "time;v\n01/02/2024;1,234\n02/02/2024;5\n"
    with pytest.raises(InputError, match=r"line 2.*day-first"):
        write_and_read_table(tmp_path, text).parse_times("time")
    with pytest.raises(InputError, match=r"line 2.*decimal"):
        write_and_read_table(tmp_path, text).parse_numbers("v")
    table = write_and_read_table(tmp_path, text, decimal=",", dates="day-first")
    assert table.parse_numbers("v")[0] == 1.234
    assert table.parse_times("time")[0] == np.datetime64("2024-02-01")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "empty"),
        ("time,value\n", "no rows"),
        (PLAIN_CSV.encode("utf-16"), "UTF-8"),
        ("value\n1,5\n2,25\n", "2 cells under a header of 1"),
    ],
)
def test_unreadable_file_raises_an_error_with_the_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        write_and_read_table(tmp_path, text)


def test_unnamed_columns_are_numbered_and_typos_get_a_suggestion(tmp_path):
    assert write_and_read_table(tmp_path, DATA_LINES).column_names == ["column 1", "column 2"]
    with pytest.raises(UnknownNameError, match='did you mean "value"'):
        write_and_read_table(tmp_path, PLAIN_CSV).parse_numbers("valeu")


def test_live_reader_returns_available_rows_without_blocking():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as stream, os.fdopen(write_descriptor, "wb", 0) as writer:
        writer.write(b"Report\ntime,value\n00:00,1\n\n00:0")
        reader = TableReader(stream, "stdin", live=True)
        assert reader.read().parse_numbers("value").tolist() == [1]
        writer.write(b"5,2\n00:10,3\n# a comment\n")
        assert reader.read().parse_times_of_day("time").tolist() == [300, 600]
        writer.close()
        assert not reader.read()


def test_formulas_are_written_as_text():
    assert format_csv([["=1+1", "-2.5", -3, "@x", "a,b"]]) == "'=1+1,-2.5,-3,'@x,\"a,b\"\n"


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=2))
def test_arbitrary_text_stays_in_one_cell_and_is_not_a_formula(row):
    (parsed_row,) = csv.reader(io.StringIO(format_csv([row]), newline=""))
    assert len(parsed_row) == len(row)
    assert not any(cell.startswith(("=", "@")) for cell in parsed_row)
