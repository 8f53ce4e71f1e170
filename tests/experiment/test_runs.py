"""Creating, resuming and stopping runs from the command line."""

import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from fault_study import read_outcome
from support.samples import (
    FEEDBACK,
    ROOT,
    make_clip,
    read_summary,
    run_cli,
    spawn_cli,
    wait_for_output,
)

import cortex
from cortex.errors import StorageError
from cortex.experiment.config import Experiment
from cortex.storage import checkpoint


@pytest.fixture
def run_experiment(tmp_path):
    """Return a function that runs feedback.toml on a 50-frame clip and returns the directory."""
    np.save(tmp_path / "clip.npy", make_clip(50))

    def run_in_directory(name, *options, expected_exit_code=0):
        arguments = "--input", tmp_path / "clip.npy", "--out", tmp_path / name, *options
        assert run_cli("run", FEEDBACK, *arguments) == expected_exit_code
        return tmp_path / name

    return run_in_directory


def run_cli_in_subprocess(*arguments, expected_exit_code=0):
    process = spawn_cli(*arguments)
    output, _ = process.communicate()
    assert process.returncode == expected_exit_code, output


def test_run_directory_matches_the_simulator(run_experiment):
    directory = run_experiment("run")
    simulator = cortex.Simulator(Experiment.from_file(FEEDBACK).network)
    codes = simulator.run(make_clip(50))["L2"].codes
    np.testing.assert_array_equal(np.load(directory / "recordings/L2.codes.npy"), codes)
    np.testing.assert_array_equal(np.load(directory / "recordings/pixels.input.npy"), make_clip(50))
    expected = {
        "steps": 50,
        "actors": 0,
        "module_steps": 1050,
        "resumed_from": 0,
        "digest": simulator.digest,
    }
    assert read_summary(directory).items() >= expected.items()
    assert cortex.Simulator.load(directory).digest == simulator.digest
    history = pd.read_json(directory / "history.jsonl", lines=True).set_index(["step", "level"])
    assert history.active[48, "L2"] == pytest.approx((codes[:48, :, 0] >= 0).mean())


def test_run_directory_is_never_overwritten(run_experiment, capsys):
    directory = run_experiment("run")
    expected = read_outcome(directory)
    run_experiment("run", "--set=seed=1", expected_exit_code=1)
    assert "already exists" in capsys.readouterr().err
    simulator = cortex.Simulator.load(directory)
    with pytest.raises(StorageError, match=r"run directory"):
        simulator.save(directory)
    assert read_outcome(directory) == expected


def test_extended_run_equals_an_uninterrupted_run(run_experiment):
    options = "--set=record=[{level='L1', modules=[2, 3], stride=7}]", "--set=data.episode=20"
    directory = run_experiment("extended", "--steps=73", "--checkpoint-every=10", *options)
    paths = checkpoint.list_checkpoints(directory)
    assert list(map(checkpoint.get_checkpoint_step, paths)) == [60, 70, 73]
    assert run_cli("resume", directory, "--steps=130") == 0
    assert run_cli("resume", directory) == 0  # already finished: nothing changes
    assert read_outcome(directory) == read_outcome(
        run_experiment("uninterrupted", "--steps=130", *options)
    )
    assert read_summary(directory)["resumed_from"] == 73
    assert np.load(directory / "recordings/L1.codes.npy").shape == (19, 2, 16)
    assert run_cli("resume", directory, "--steps=100") == 2


def test_resume_skips_and_reports_a_corrupt_checkpoint(run_experiment, caplog):
    directory = run_experiment("run", "--steps=40", "--checkpoint-every=20")
    corrupt_path = checkpoint.list_checkpoints(directory)[-1] / "000001.msgpack"
    corrupt_path.write_bytes(corrupt_path.read_bytes()[::-1])
    assert run_cli("resume", directory, "--steps=60") == 0
    assert str(corrupt_path) in caplog.text
    assert read_summary(directory)["resumed_from"] == 20
    assert read_outcome(directory) == read_outcome(run_experiment("uninterrupted", "--steps=60"))


def test_resume_accepts_a_moved_input_and_rejects_a_modified_one(run_experiment, tmp_path, capsys):
    directory = run_experiment("run", "--steps=20")
    moved_path = shutil.copy(tmp_path / "clip.npy", tmp_path / "moved.npy")
    np.save(tmp_path / "clip.npy", make_clip(50, seed=1))
    assert run_cli("resume", directory, "--steps=30") == 2
    assert "clip.npy has changed" in capsys.readouterr().err
    assert run_cli("resume", directory, "--steps=30", "--input", moved_path) == 0


def test_resume_rejects_an_edited_network(run_experiment, capsys):
    path = run_experiment("run") / "experiment.toml"
    path.write_text(path.read_text().replace("seed = 0", "seed = 1"))
    assert run_cli("resume", path.parent, "--steps=60") == 2
    assert "experiment.toml has changed" in capsys.readouterr().err


def test_long_run_is_sampled_and_locked_and_checkpoints_on_sigterm(tmp_path, capsys):
    options = "--steps=100000000", "--actors=0", "--checkpoint-every=5000", "--verbose"
    process = spawn_cli("run", FEEDBACK, *options, "--out", tmp_path)
    try:
        wait_for_output(process, "saved step")
        assert run_cli("resume", tmp_path) == 1
        assert "in use" in capsys.readouterr().err
    finally:
        process.send_signal(signal.SIGTERM)
        output, _ = process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert f"last checkpoint is at step {cortex.Simulator.load(tmp_path).steps:,}." in output
    assert Experiment.from_file(tmp_path / "experiment.toml").record[0].stride == 100_000


def test_max_time_exits_with_75_after_making_progress(tmp_path):
    options = "--steps=100000000", "--max-time=0.1s", "--out", tmp_path
    run_cli_in_subprocess("run", FEEDBACK, *options, expected_exit_code=75)
    assert cortex.Simulator.load(tmp_path).steps > 0


def test_custom_model_runs_and_resumes(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((5, 2), bool))
    (tmp_path / "x.toml").write_text(
        "data.path = 'x.npy'\ninput = [{name = 'x', shape = [2]}]\n"
        "level = [{name = '../a b', model = 'samples:BitCounter'}]"
    )
    models_option = f"--models={ROOT / 'tests/support/samples.py'}"
    directory = tmp_path / "run"
    run_cli_in_subprocess("run", tmp_path / "x.toml", models_option, "--out", directory)
    run_cli_in_subprocess("resume", directory, models_option, "--steps=7")
    bit_counts = np.load(directory / "recordings/%2E%2E%2Fa%20b.seen.npy")
    assert bit_counts.tolist() == [[2], [4], [6], [8], [10], [12], [14]]
