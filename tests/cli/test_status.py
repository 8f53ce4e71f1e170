"""`cortex status`, progress lines, and the notice of what a run does not record."""

import json
import re
import signal

import numpy as np
import pytest
from support.samples import FEEDBACK, BitCounter, run_cli, spawn_cli, wait_for_output
from support.waiting import wait_until

from cortex.cli import _progress
from cortex.cli._progress import Progress


@pytest.fixture
def get_status(capsys):
    def run_status_command(directory):
        capsys.readouterr()
        assert run_cli("status", directory, "--json") == 0
        return json.loads(capsys.readouterr().out)

    return run_status_command


def test_status_follows_a_run_that_is_killed_stopped_and_finished(tmp_path, get_status, capsys):
    options = "--steps=100000000", "--actors=0", "--checkpoint-every=2000", "--verbose"
    with spawn_cli("run", FEEDBACK, *options, "--out", tmp_path) as process:
        try:
            line = wait_for_output(process, " left").splitlines()[-1]
            status = wait_until(lambda: (s := get_status(tmp_path))["seconds_left"] and s)
        finally:
            process.kill()
    assert re.search(r"(stepping|saving): step [\d,]+ of 100,000,000 .* steps/s, .* left", line)
    assert status["state"] == "running" and status["steps_per_second"] > 0
    assert 0 < status["step"] < status["steps"] == 100_000_000
    status = get_status(tmp_path)
    assert status["state"] == "interrupted" and status["step"] == status["checkpoint_step"]

    with spawn_cli("resume", tmp_path, "--verbose") as process:
        wait_for_output(process, "saved step")
        process.send_signal(signal.SIGTERM)
        process.communicate()
    status = get_status(tmp_path)
    assert status["state"] == "stopped"

    step_count = status["checkpoint_step"] + 1
    assert run_cli("resume", tmp_path, f"--steps={step_count}") == 0
    capsys.readouterr()
    assert run_cli("status", tmp_path) == 0
    output = capsys.readouterr().out
    assert "finished" in output and f"Last checkpoint: step {step_count:,}" in output


def test_status_of_a_failed_run_contains_the_error(tmp_path, get_status):
    np.save(tmp_path / "x.npy", np.ones((5, 2), bool))
    (tmp_path / "x.toml").write_text(
        "data.path = 'x.npy'\ninput = [{name = 'x', shape = [2]}]\n"
        f"level = [{{name = 'a', model = '{BitCounter.model_name}', grid = [1, 2]}}]"
    )
    options = "--set=level.a.params.fail_at=3", "--out", tmp_path / "run"
    assert run_cli("run", tmp_path / "x.toml", *options) == 1
    status = get_status(tmp_path / "run")
    assert status["state"] == "failed" and "on purpose" in status["error"]


def test_progress_is_logged_while_the_main_thread_is_busy(monkeypatch, capsys):
    monkeypatch.setattr(_progress, "LOG_INTERVAL_SECONDS", 0.01)
    with _progress.show_progress(lambda: Progress("saving", 1200, 4800, 30.0)):
        log = wait_until(lambda: capsys.readouterr().err)
    assert "saving: step 1,200 of 4,800 (25%), 30 steps/s, 0:02:00 left" in log


def test_run_says_what_it_does_not_record(tmp_path, capsys):
    assert run_cli("run", FEEDBACK, "--steps=5", "--out", tmp_path / "all") == 0
    assert "Not recorded" not in capsys.readouterr().err
    record = "--set=record=[{level='L1', modules=[2, 3], stride=7}]"
    assert run_cli("run", FEEDBACK, "--steps=5", record, "--out", tmp_path / "part") == 0
    notice = capsys.readouterr().err
    assert "all but 1 in 7 steps of L1, the input" in notice
    assert "all but 2 of 16 modules of L1; any output of L2, L3" in notice
