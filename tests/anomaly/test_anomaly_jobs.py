"""`cortex anomaly` with several columns, `--state` and `--report`."""

import io
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

from cortex.anomaly import JointDetector
from cortex.cli import main

TIMES = pd.date_range("2024-02-01", periods=700, freq="30min")
RNG = np.random.default_rng(0)
VALUES = np.round(RNG.normal(size=(700, 1)) + RNG.normal(0, 0.1, (700, 3)), 3)
VALUES[650:, 1] *= -1
TABLE = pd.DataFrame(VALUES, columns=["a", "<b>$x^$", "c"]).assign(time=TIMES)
EXPECTED_SCORES = JointDetector(3).run(VALUES, TIMES).scores


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_job(table, *options):
    table.to_csv("in.csv", index=False)
    return main(["anomaly", "in.csv", "--out", "out.csv", *options])


def score_job(table, *options):
    assert run_job(table, *options) == 0
    return pd.read_csv("out.csv")


def test_output_names_the_responsible_column():
    score_job(TABLE)
    result = score_job(TABLE)  # which replaces the first output
    assert result.anomaly_score.to_numpy() == pytest.approx(EXPECTED_SCORES, abs=1e-6)
    assert (result.anomaly_columns.notna() == (result.anomaly_score >= 0.5)).all()
    assert result.anomaly_columns[650:].dropna().iloc[0].startswith("<b>$x^$")


@pytest.mark.parametrize("second_start", [300, 250, 0], ids=["new", "overlapping", "growing"])
def test_state_continues_where_the_last_job_stopped(second_start):
    first = score_job(TABLE[:300], "--state", "jobs/state")
    second = score_job(TABLE[second_start:], "--state", "jobs/state")
    assert (
        pd.concat([first, second], ignore_index=True)
        .astype(str)
        .equals(score_job(TABLE).astype(str))
    )


@pytest.mark.parametrize(
    "table",
    [
        TABLE.drop(columns="time"),
        TABLE.assign(time=TIMES.date),
        TABLE.assign(host=["p", "q"] * 350),
    ],
    ids=["no times", "repeated times", "groups"],
)
def test_state_loses_no_new_row(table):
    options = ["--by", "host"] if "host" in table else []
    parts = [score_job(part, "--state", "state", *options) for part in (table[:301], table[301:])]
    expected_scores = score_job(table, *options).anomaly_score
    assert pd.concat(parts).anomaly_score.tolist() == expected_scores.tolist()


def test_refused_or_repeated_job_changes_no_file(tmp_path, capsys):
    score_job(TABLE[:100], "--state", "state", "--set", "threshold=2")
    (tmp_path / "notes.html").write_text("notes")
    paths = [tmp_path / name for name in ("state", "out.csv", "notes.html")]
    contents = [path.read_bytes() for path in paths]
    assert run_job(TABLE[:100], "--state", "state") == 0
    for options, message in (
        (["--state", "state", "--set", "threshold=3"], "started with threshold=2"),
        (["--state", "notes.html"], "not a saved TableDetector"),
        (["--state", "out.csv"], "different files"),
        (["--state", "state", "--actors", "2"], "runs in process"),
        (["--report", "notes.html"], "not a report of cortex anomaly"),
        (["--report", "in.csv"], "does not end in .html"),
    ):
        assert run_job(TABLE, *options) != 0
        assert message in capsys.readouterr().err
    assert [path.read_bytes() for path in paths] == contents


def test_report_lists_alarms_and_escapes_names(tmp_path):
    for _ in range(2):  # the second report replaces the first
        score_job(TABLE, "--report")
    page = (tmp_path / "out.html").read_text()
    assert page.count("data:image/png;base64,") == 1
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert TIMES[650 + np.argmax(EXPECTED_SCORES[650:] >= 0.5)].isoformat() in page


@pytest.mark.timeout(120)
def test_terminated_stream_saves_its_state():
    command = [sys.executable, "-m", "cortex", "anomaly", "--state", "state"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        job.stdin.write(TABLE[:100].to_csv(index=False))
        job.stdin.flush()
        first = pd.read_csv(io.StringIO("".join(job.stdout.readline() for _ in range(101))))
        while psutil.Process(job.pid).status() != psutil.STATUS_SLEEPING:  # until it awaits input
            time.sleep(0.01)
        job.terminate()
        assert job.wait() == 143
    scores = pd.concat([first, score_job(TABLE, "--state", "state")]).anomaly_score
    assert scores.to_numpy() == pytest.approx(EXPECTED_SCORES, abs=1e-6)
