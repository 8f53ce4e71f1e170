"""Invalid paths and addresses, and output that cannot be written."""

import subprocess
from pathlib import Path

import pytest
from support.samples import CORTEX_COMMAND, FEEDBACK, read_summary, run_cli


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run", FEEDBACK, "--out", "s3://bucket/run"], '--out: "s3://bucket/run" is a URL'),
        (["sweep", FEEDBACK, "--out", "gs://bucket"], "is a URL"),
        (["bench", "--out", "file:///tmp/bench"], "is a URL"),
        (["run", FEEDBACK, "--input", "rtsp://127.0.0.1/camera"], "is a URL"),
        (["resume", "s3://bucket/run"], "is a URL"),
        (["run", "missing.toml"], "missing.toml does not exist"),
        (["plan", "missing.toml"], "missing.toml does not exist"),
        (["bench", "missing.toml"], "missing.toml does not exist"),
        (["run", "."], "is a directory"),
        (["resume", "missing"], "missing does not exist"),
        (["run", FEEDBACK, "--models", "missing.py"], "--models: missing.py does not exist"),
        (["run", FEEDBACK, "--input", "missing.avi"], "missing.avi"),
        (["plan", FEEDBACK, "--costs", "missing"], "--costs: missing does not exist"),
        (["run", FEEDBACK, "--cluster", "ray://127.0.0.1:10001"], "Ray Client (ray://)"),
    ],
)
def test_invalid_argument_exits_with_2_and_creates_nothing(
    tmp_path, monkeypatch, capsys, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    assert run_cli(*arguments) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_tilde_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert run_cli("run", FEEDBACK, "--steps=5", "--out=~/run") == 0
    assert run_cli("resume", "~/run", "--steps=9") == 0
    assert read_summary(tmp_path / "run")["steps"] == 9


@pytest.mark.parametrize("arguments", [["--help"], ["plan", FEEDBACK], ["run", FEEDBACK]])
def test_full_standard_output_is_reported_without_a_traceback(tmp_path, arguments):
    with Path("/dev/full").open("w") as full_device:
        process = subprocess.run(
            [*CORTEX_COMMAND, *arguments], stdout=full_device, stderr=subprocess.PIPE, cwd=tmp_path
        )
    assert process.returncode == 1
    assert b"No space left" in process.stderr and b"Traceback" not in process.stderr


def test_full_standard_error_does_not_end_a_run(tmp_path):
    with Path("/dev/full").open("w") as full_device:
        command = [*CORTEX_COMMAND, "run", FEEDBACK, "--steps=5", "--out", tmp_path]
        assert subprocess.call(command, stdout=subprocess.DEVNULL, stderr=full_device) == 0
    assert read_summary(tmp_path)["steps"] == 5
