import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cortex.anomaly import AnomalyDetector
from cortex.cli import main

TIMES = pd.date_range("2024-02-01", periods=600, freq="30min")
VALUES = np.round(50 + 9 * np.sin(np.arange(600) / 7) + 40 * (np.arange(600) == 500), 2)
TABLE = pd.DataFrame({"timestamp": TIMES, "value": VALUES})
EXPECTED_SCORES = pytest.approx(AnomalyDetector().run(VALUES, TIMES), abs=1e-6)
DIALECTS = {
    "clean": TABLE.to_csv(index=False),
    "german": TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
    "american": "Report\n\n" + TABLE.to_csv(index=False, date_format="%m/%d/%y %I:%M %p"),
    "other names": TABLE.set_axis(["When", "kW"], axis=1).iloc[:, ::-1].assign(a="=1+1").to_csv(),
    "unix": TABLE.assign(timestamp=TIMES.as_unit("s").astype(int)).to_csv(index=False),
    "two columns": pd.DataFrame({"d": TIMES.date, "t": TIMES.time, "x": VALUES}).to_csv(),
}


def score_csv(tmp_path, text, *options):
    (tmp_path / "in.csv").write_text(text)
    assert main(["anomaly", f"{tmp_path}/in.csv", "--out", f"{tmp_path}/out.csv", *options]) == 0
    return pd.read_csv(tmp_path / "out.csv")


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gets_the_same_scores(tmp_path, name):
    result = score_csv(tmp_path, DIALECTS[name])
    assert result.anomaly_score.to_numpy() == EXPECTED_SCORES


def test_formula_in_an_input_cell_is_written_as_text(tmp_path):
    result = score_csv(tmp_path, DIALECTS["other names"])
    assert result.a[0] == "'=1+1"


def test_missing_rows_are_kept_and_marked(tmp_path):
    result = score_csv(tmp_path, "time,value\n1,5\n2,\n3,NaN\n4,inf\n5,6\n")
    assert result.missing.tolist() == result.anomaly_score.isna().tolist() == [0, 1, 1, 1, 0]


def test_multiple_series_in_wide_and_long_format(tmp_path):
    wide_result = score_csv(
        tmp_path, TABLE.assign(b=1).rename(columns={"value": "a"}).to_csv(index=False)
    )
    assert wide_result.anomaly_score_a.to_numpy() == EXPECTED_SCORES
    rows = pd.concat([TABLE.assign(host="a"), TABLE.assign(host="b", value=1)]).sort_index()
    long_result = score_csv(tmp_path, rows.to_csv(index=False), "--by", "Host")
    assert long_result.anomaly_score[long_result.host == "a"].to_numpy() == EXPECTED_SCORES


def test_invalid_arguments_overwrite_no_file(tmp_path, capsys):
    valid_path, invalid_path = tmp_path / "valid.csv", tmp_path / "invalid.csv"
    valid_path.write_text(DIALECTS["clean"])
    invalid_path.write_text("name,colour\nann,red\n")
    for source, expected_message in (
        (valid_path, "overwrite the input"),
        (invalid_path, "not an output of cortex anomaly"),
    ):
        assert main(["anomaly", str(source), "--out", str(valid_path)]) == 2
        assert expected_message in capsys.readouterr().err
    assert valid_path.read_text() == DIALECTS["clean"]
    score_csv(tmp_path, DIALECTS["clean"])
    earlier_output = (tmp_path / "out.csv").read_text()
    assert main(["anomaly", str(invalid_path), "--out", f"{tmp_path}/out.csv"]) == 2
    assert "no column of numbers" in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == earlier_output


@pytest.mark.timeout(120)
def test_live_stream_is_scored_row_by_row():
    header, *rows = DIALECTS["clean"].splitlines(keepends=True)
    command = [sys.executable, "-m", "cortex", "anomaly"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as process:
        process.stdin.write(header + rows[0])
        lines = [process.stdout.readline(), process.stdout.readline()]
        for row in rows[1:]:
            process.stdin.write(row)
            lines.append(process.stdout.readline())
    assert process.returncode == 0
    assert pd.read_csv(io.StringIO("".join(lines))).anomaly_score.to_numpy() == EXPECTED_SCORES
