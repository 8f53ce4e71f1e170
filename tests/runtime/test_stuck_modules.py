"""A plain module that never returns does not keep a run from stopping."""

import signal
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from support.samples import BitCounter

import cortex
from cortex.errors import ModuleError
from cortex.experiment.config import Experiment
from cortex.experiment.runner import Runner
from cortex.experiment.runs import create_run
from cortex.experiment.stopping import StopCondition


class StuckCounter(BitCounter):
    behavior: str = "sleep"

    def commit(self, memory, view):
        while view.module == 1 and memory["seen"] == 7 and self.behavior != "slow":
            if self.behavior == "block":
                threading.Event().wait()
            with suppress(Exception):
                time.sleep(0.01)
        time.sleep(0.01)
        return super().commit(memory, view)


def run_until_stopped(directory, behavior, actors, cause):
    """Request a stop once the checkpoint of step 5 exists and the run steps again."""
    np.save(directory / "x.npy", np.ones((40, 2), bool))
    model = {"model": StuckCounter.model_name, "params": {"behavior": behavior}}
    table = {
        "input": [{"name": "x", "shape": [2]}],
        "level": [{"name": "count", "grid": [1, 2], **model}],
        "data": {"path": "x.npy"},
        "actors": actors,
        "window": 35,
        "checkpoint_every": 5 if behavior != "slow" else 40,
    }
    stop_condition = StopCondition()

    def request_stop():
        while behavior != "slow" and (runner.checkpoint_step, runner.status.phase) != (
            5,
            "stepping",
        ):
            time.sleep(0.01)
        while runner.status.phase != "stepping":
            time.sleep(0.01)
        if cause == "signal":
            signal.raise_signal(signal.SIGTERM)
        else:
            stop_condition._deadline = 0

    with (
        create_run(Experiment.from_table(table, directory, None), directory / "run") as run,
        stop_condition.handle_signals(lambda: False),
    ):
        runner = Runner(run, stop_condition)
        threading.Thread(target=request_stop, daemon=True).start()
        return runner.run_to_completion()


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr("cortex.experiment.watchdog._MODULE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr("cortex.experiment.watchdog._POLL_INTERVAL_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("behavior", "actors", "cause"),
    [("sleep", 0, "signal"), ("block", 0, "time limit"), ("sleep", 2, "time limit")],
)
def test_the_run_ends_naming_the_module(request, tmp_path, behavior, actors, cause):
    if actors:
        request.getfixturevalue("ray_instance")
    with pytest.raises(ModuleError, match=r"module count\[1\] at step 7 did not return"):
        run_until_stopped(tmp_path, behavior, actors, cause)
    assert cortex.Simulator.load(tmp_path / "run").steps == 5


def test_a_slow_window_whose_modules_return_is_not_aborted(tmp_path):
    assert run_until_stopped(tmp_path, "slow", 0, "signal") is None
    assert cortex.Simulator.load(tmp_path / "run").steps == 35
