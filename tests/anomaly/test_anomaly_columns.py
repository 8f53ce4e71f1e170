"""The rows and columns that `cortex anomaly` scores, what it reports, and what it overwrites."""

import io
import logging

import numpy as np
import pandas as pd
import pytest

from cortex.anomaly import AnomalyDetector, Detector, TableDetector
from cortex.anomaly.columns import ColumnSelection
from cortex.anomaly.tables import score_stream
from cortex.cli import main
from cortex.inputs.tables import TableReader

TIMES = pd.date_range("2024-02-01", periods=400, freq="30min")
UNIX_TIMES = TIMES.as_unit("s").astype(int)
VALUES = np.round(50 + 9 * np.sin(np.arange(400) / 7) + 40 * (np.arange(400) == 300), 2)
FLAGS = (VALUES > 70).astype(int)
TABLE = pd.DataFrame({"time": TIMES, "x": VALUES})
EXPECTED_SCORES = pytest.approx(AnomalyDetector().run(VALUES, TIMES), abs=1e-6)
INFLUX_ANNOTATIONS = (
    "#group,false,false,false,false,true\n"
    "#datatype,string,long,dateTime:RFC3339,double,string\n#default,_result,,,,\n"
)
INFLUX_TABLE = pd.DataFrame(
    {"": "", "result": "", "table": 0, "_time": TIMES, "_value": VALUES, "_field": "x"}
)


def to_csv(table, **options):
    return table.to_csv(index=False, **options)


def add_suffix(suffix):
    return to_csv(TABLE.assign(x=[f"{value}{suffix}" for value in VALUES]))


SINGLE_MEASUREMENT_TABLES = {
    "celsius": add_suffix(" °C"),
    "speed": add_suffix("km/h"),
    "concentration": add_suffix(" µg/m³"),
    "currency code": to_csv(TABLE.assign(x=[f"EUR {value}" for value in VALUES])),
    "temperature T": to_csv(TABLE.rename(columns={"x": "T"})),
    "heart rate": to_csv(TABLE.rename(columns={"x": "HR"}).assign(day=TIMES.day)),
    "rainfall": to_csv(TABLE.rename(columns={"x": "mm"}).assign(year=2024)),
    "current": to_csv(TABLE.rename(columns={"x": "Id"})),
    "forecast target": to_csv(TABLE.rename(columns={"x": "target"})),
    "short calendar": "YY,MM,DD,hh,mm,x\n"
    + "".join(f"{time:%y,%m,%d,%H,%M},{x}\n" for time, x in TABLE.values),
    "headerless calendar": "".join(f"{time:%Y,%m,%d,%H,%M},{x}\n" for time, x in TABLE.values),
    "logger record": to_csv(TABLE.assign(RECORD=range(500, 900))),
    "lower-case t": to_csv(TABLE.rename(columns={"x": "t"})),
    "T beside Unix times": to_csv(pd.DataFrame({"T": VALUES, "ts": UNIX_TIMES})),
    "calendar": to_csv(
        pd.DataFrame(
            {name: getattr(TIMES, name) for name in ("year", "month", "day", "hour", "minute")}
        ).assign(x=VALUES)
    ),
    "derived calendar": to_csv(TABLE.assign(Hour=TIMES.hour, day_of_week=TIMES.day_of_week)),
    "labels": to_csv(TABLE.assign(is_anomaly=FLAGS, changepoint=0, Störung=FLAGS)),
    "identifiers": to_csv(TABLE.assign(sensorId=7, n=range(400), seat=["12A", "3B"] * 200)),
    "second time column": to_csv(TABLE.assign(unix_time=UNIX_TIMES)),
    "headerless Unix times": to_csv(TABLE.assign(time=UNIX_TIMES), header=False),
    "headerless Unix ms last": to_csv(TABLE[["x"]].assign(t=UNIX_TIMES * 1000), header=False),
    "influx": INFLUX_ANNOTATIONS + to_csv(INFLUX_TABLE),
    "types below the names": to_csv(TABLE).replace("\n", "\ndatetime,double\n", 1),
    "types above the names": "datetime,double\n" + to_csv(TABLE),
    "mean in a text column": to_csv(
        TABLE.assign(stat="mean", note="")[["stat", "time", "x", "note"]]
    ),
    "hash in a text column": to_csv(TABLE.assign(unit="# 4")[["unit", "time", "x"]]),
    "multiline note": to_csv(TABLE.assign(note=["a, b, c\nd, e, f"] + [""] * 399)),
}


@pytest.fixture
def run_command(tmp_path, caplog):
    caplog.set_level(logging.INFO, "cortex")

    def run(text, *options, encoding="utf-8"):
        (tmp_path / "in.csv").write_text(text, encoding)
        return main(["anomaly", f"{tmp_path}/in.csv", "--out", f"{tmp_path}/out.csv", *options])

    return run


@pytest.fixture
def score_csv(run_command, tmp_path):
    def score(text, *options, **keywords):
        assert run_command(text, *options, **keywords) == 0
        return pd.read_csv(tmp_path / "out.csv")

    return score


@pytest.mark.parametrize("name", SINGLE_MEASUREMENT_TABLES)
def test_exactly_the_measurement_is_scored(score_csv, name):
    result = score_csv(SINGLE_MEASUREMENT_TABLES[name])
    assert list(result.columns[-2:]) == ["anomaly_score", "missing"]
    assert result.anomaly_score.to_numpy() == EXPECTED_SCORES


def test_report_accounts_for_every_column_and_dropped_row(score_csv, caplog):
    table = pd.DataFrame({"time": TIMES, "RH": VALUES, "T": "20.0 °C", "label": 0, "note": "ok"})
    score_csv(f"Report\n{to_csv(table)}Total,1,2,,\n")
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        'scored: "RH", "T" in °C; time: "time"; skipped: "label" (label), "note" (text)',
        "dropped line 1 (title, units or metadata)",
        "dropped line 403 (summary)",
    ]


def test_influx_series_are_scored_separately(score_csv):
    tables = [INFLUX_TABLE.assign(_value=1), INFLUX_TABLE.assign(table=1)]
    result = score_csv("\n".join(INFLUX_ANNOTATIONS + to_csv(table) for table in tables))
    assert result.anomaly_score[400:].to_numpy() == EXPECTED_SCORES


@pytest.mark.parametrize("names", [["time", "x"], ["x", "time"], ["x"]])
@pytest.mark.parametrize(
    ("status", "count"), [("offline", 60), ("kein Signal", 250), ("", 3), ("ERR", 1)]
)
def test_leading_status_cells_are_missing_rows(score_csv, names, status, count):
    text = to_csv(TABLE.assign(x=[status] * count + list(VALUES[count:]))[names])
    result = score_csv(text.replace('""', ""))
    assert list(result.columns[: len(names)]) == names
    assert result.missing.tolist() == [1] * count + [0] * (400 - count)


def test_stream_scores_a_column_that_starts_late():
    class LineStream(io.BytesIO):
        def read1(self, size):
            return self.readline()

    text = to_csv(TABLE.assign(x=["offline"] * 60 + list(VALUES[60:])))
    reader = TableReader(LineStream(text.encode()), "stream", live=True)
    batches = score_stream(reader, ColumnSelection(), TableDetector(Detector()))
    _, *rows = (row for batch in batches for row in batch.rows)
    expected_scores = AnomalyDetector().run(VALUES[60:], TIMES[60:])
    assert [float(row[2]) for row in rows[60:]] == pytest.approx(expected_scores, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "expected_missing"),
    [
        ("x\n1\n\n3\n\n\n6\n", [0, 1, 0, 1, 1, 0]),
        ("x,y\n1,2\n,\n3,4\n", [0, 1, 0]),
        ("stat,x,note\nmean,5,\nsum,7,\ntotal,2,ok\n", [0, 0, 0]),
    ],
)
def test_one_row_out_per_row_in(score_csv, text, expected_missing):
    assert score_csv(text).missing.tolist() == expected_missing


@pytest.mark.parametrize(
    "notes",
    [
        {240: '"open'},
        {399: '"open'},
        {5: '"open'},
        {240: '"open', 300: '"ok"'},
        {240: '"', 241: '"'},
    ],
)
def test_unclosed_quote_is_refused_with_its_line(run_command, capsys, notes):
    rows = [f"{TIMES[row]},{VALUES[row]},{notes.get(row, '')}\n" for row in range(400)]
    assert run_command("time,x,note\n" + "".join(rows)) == 2
    message = capsys.readouterr().err
    assert f"line {min(notes) + 2}:" in message and "unclosed quote" in message


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("time,x\n1,900 ms\n2,950 ms\n3,1.2 s\n", 'line 4, column "x": "1.2 s" is not in "ms"'),
        ("time,x\n1,1.1k\n2,1.3k\n3,900\n", '"900" is not in "k"'),
        ("year,month,label\n2024,1,0\n", "select one with --value"),
    ],
)
def test_ambiguous_table_is_refused(run_command, capsys, text, expected_message):
    assert run_command(text) == 2
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "cell", "line"),
    [
        ("windows-1252", "Köln", 302),
        ("windows-1252", "€20.01", 302),
        ("shift_jis", "東京", 302),
        ("utf-16", "ö", 1),
    ],
)
def test_other_encodings_need_the_option(run_command, score_csv, capsys, encoding, cell, line):
    text = to_csv(TABLE.assign(value=VALUES, note=["-"] * 300 + [cell] * 100))
    assert run_command(text, encoding=encoding) == 2
    message = capsys.readouterr().err
    assert f"line {line}:" in message and "--encoding" in message
    assert score_csv(text, "--encoding", encoding, encoding=encoding).note.iloc[-1] == cell


@pytest.mark.parametrize(
    "contents",
    [
        to_csv(TABLE).encode(),
        b"\x89PNG\xff\0",
        b"x,anomaly_score,missing\n1,0.5,no\n",
        b"x,anomaly_score,missing,note\n",
    ],
)
def test_output_replaces_no_other_file(run_command, tmp_path, capsys, contents):
    (tmp_path / "out.csv").write_bytes(contents)
    assert run_command(to_csv(TABLE)) == 2
    assert "not an output of cortex anomaly" in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_bytes() == contents


def test_output_replaces_earlier_output(score_csv):
    score_csv(to_csv(TABLE.assign(y=np.nan, z=2)))
    assert score_csv(to_csv(TABLE)).anomaly_score.to_numpy() == EXPECTED_SCORES
