"""Runs that start from another, and experiments of several phases."""

import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fault_study import read_outcome
from support.recognition import (
    TEST_PHASES,
    read_photographs,
    run_experiment,
    write_clip,
    write_experiment,
)
from support.samples import FEEDBACK, ROOT, make_clip, read_summary, run_cli

import cortex
from cortex.experiment.config import Experiment
from cortex.experiment.overrides import parse_override
from cortex.experiment.runner import Runner
from cortex.experiment.runs import open_run
from cortex.storage import checkpoint

# Runs the command line, and sends itself SIGKILL at an audited event on a path with some ending.
KILL_SCRIPT = """
import os, signal, sys
from cortex.cli import main
event_name, path_ending, *arguments = sys.argv[1:]
def kill_at_event(event, values):
    if event == event_name and str(values[0]).endswith(path_ending):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_event)
main(arguments)
"""


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("input") / "clip.mkv", read_photographs(140, 30))


@pytest.fixture(scope="module")
def experiment(clip):
    return write_experiment(clip.with_name("phases.toml"), TEST_PHASES)


@pytest.fixture(scope="module")
def reference_run(experiment, clip):
    return run_experiment(experiment, clip.with_name("reference"), "--input", clip)


@pytest.fixture
def trained_run(tmp_path):
    """A run of the original macs on 30 random frames, beside test.npy with 20 others."""
    np.save(tmp_path / "train.npy", make_clip(30))
    np.save(tmp_path / "test.npy", make_clip(20, seed=1))
    return run_experiment(FEEDBACK, tmp_path / "trained", "--input", tmp_path / "train.npy")


def read_all_outcomes(directory):
    phase_directories = [directory, directory / "phases/replay", directory / "phases/unseen"]
    return [*map(read_outcome, phase_directories), (directory / "scores.json").read_text()]


@pytest.mark.parametrize("origin_kind", ["run", "checkpoint", "simulator"])
def test_evaluation_equals_the_loaded_simulator(trained_run, tmp_path, origin_kind):
    simulator = cortex.Simulator.load(trained_run)
    origin = {
        "run": trained_run,
        "checkpoint": checkpoint.list_checkpoints(trained_run)[-1],
        "simulator": simulator.save(tmp_path / "saved").parents[1],
    }[origin_kind]
    options = "--from", origin, "--set=learn=false", "--input", tmp_path / "test.npy"
    results = cortex.Results(run_experiment(FEEDBACK, tmp_path / "evaluation", *options))
    expected = simulator.run(make_clip(20, seed=1), learn=False, starts=[0])
    for level in expected:
        np.testing.assert_array_equal(results[level].codes, expected[level].codes)
    metrics = results.summary["levels"]["L1"]
    assert results.steps == 20
    assert metrics["new_codes"] == 0
    assert metrics["active"] == pytest.approx((expected["L1"].codes[..., 0] >= 0).mean())
    assert metrics["saturation"] == read_summary(trained_run)["levels"]["L1"]["saturation"]


@pytest.mark.usefixtures("ray_instance")
@pytest.mark.parametrize("actors", [0, 2])
def test_further_learning_equals_the_loaded_simulator(trained_run, tmp_path, actors):
    options = "--from", trained_run, "--input", tmp_path / "test.npy", f"--actors={actors}"
    results = cortex.Results(run_experiment(FEEDBACK, tmp_path / "continued", *options))
    expected = cortex.Simulator.load(trained_run).run(make_clip(20, seed=1), starts=[0])
    assert results.summary["levels"]["L1"]["new_codes"] > 0
    for level in expected:
        np.testing.assert_array_equal(results[level].codes, expected[level].codes)


def test_run_resumes_without_its_origin(trained_run, tmp_path):
    options = "--from", trained_run, "--input", tmp_path / "test.npy"
    expected = read_outcome(run_experiment(FEEDBACK, tmp_path / "whole", *options))
    directory = run_experiment(FEEDBACK, tmp_path / "extended", *options, "--steps=7")
    shutil.rmtree(trained_run)
    assert run_cli("resume", directory, "--steps=20") == 0
    assert read_outcome(directory) == expected


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("level.L2.params.k=8", "level.L2.params.k is 8 in the experiment, but 16"),
        ("level.L3.name=top", "the list of levels"),
    ],
)
def test_origin_with_another_network_is_refused(
    trained_run, tmp_path, capsys, setting, expected_message
):
    options = "--from", trained_run, "--set", setting, "--out", tmp_path / "new"
    assert run_cli("run", FEEDBACK, *options) == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_network_that_learned_nothing_is_not_evaluated(tmp_path, capsys, experiment, reference_run):
    simulator = cortex.Simulator(Experiment.from_file(FEEDBACK).network)
    simulator.run(make_clip(5), learn=False)
    after_critical_period = checkpoint.list_checkpoints(reference_run)[0]
    for arguments in (
        [FEEDBACK],
        [FEEDBACK, "--from", simulator.save(tmp_path / "untrained")],
        [experiment, "--from", after_critical_period],
    ):
        assert run_cli("run", *arguments, "--set=learn=false", "--out", tmp_path / "run") == 2
        assert "learned nothing" in capsys.readouterr().err
        assert not (tmp_path / "run").exists()


def test_scores_separate_a_replay_from_unseen_input(reference_run, capsys):
    rows = json.loads((reference_run / "scores.json").read_text())
    assert [(row["measure"], row["level"]) for row in rows] == [
        (measure, level) for measure in ("recognised", "rejected") for level in ("L1", "L2", "L3")
    ]
    assert all(row["fraction"] >= 0.8 and row["frames"] == 30 for row in rows)
    assert run_cli("resume", reference_run) == 0
    assert "replay: recognised" in capsys.readouterr().out


def test_scores_fail_if_the_phases_are_swapped(tmp_path, experiment, clip):
    settings = "phase.replay.data.upside_down=true", "phase.unseen.data.upside_down=false"
    options = "--input", clip, *(f"--set={setting}" for setting in settings)
    scores = cortex.Results(run_experiment(experiment, tmp_path / "run", *options)).scores
    assert (scores[scores.level == "L3"].fraction <= 7 / 30).all()  # chance, within 3 frames
    assert (scores.fraction < 0.6).all()


def test_steps_and_episode_apply_to_training_and_limit_the_replay(tmp_path, experiment, clip):
    options = "--input", clip, "--steps=12", "--set=data.episode=1"
    phases = cortex.Results(run_experiment(experiment, tmp_path / "run", *options)).phases
    steps = {name: phase.steps for name, phase in phases.items()}
    assert steps == {"train": 12, "replay": 12, "unseen": 30}
    assert phases["replay"].experiment.data.episode == 1


def test_each_phase_has_its_own_input_and_learning_levels(trained_run, tmp_path):
    (tmp_path / "x.toml").write_text(
        FEEDBACK.read_text()
        + "[[phase]]\nname = 'low'\nlearn = ['L1']\ndata.path = 'train.npy'\n"
        + "[[phase]]\nname = 'high'\nlearn = ['L2']\ndata.path = 'test.npy'\n"
        + "[[phase]]\nname = 'test'\nlearn = false\nsteps = 25\n"
    )
    phases = cortex.Results(run_experiment(tmp_path / "x.toml", tmp_path / "run")).phases
    has_new_codes = {
        name: [level for level, row in phase.summary["levels"].items() if row["new_codes"]]
        for name, phase in phases.items()
    }
    assert has_new_codes == {"low": ["L1"], "high": ["L2"], "test": []}
    assert [phase.steps for phase in phases.values()] == [30, 20, 25]
    np.testing.assert_array_equal(phases["test"].inputs["pixels"].input[:20], make_clip(20, seed=1))
    options = "--from", tmp_path / "run", "--set=learn=false", "--input", tmp_path / "test.npy"
    evaluation = cortex.Results(run_experiment(FEEDBACK, tmp_path / "evaluation", *options))
    np.testing.assert_array_equal(evaluation["L2"].codes, phases["test"]["L2"].codes[:20])


def test_load_opens_the_last_current_phase_that_learned(tmp_path):
    phases = "phase=[{name='a'}, {name='c', steps=4}, {name='b', steps=3}, {name='d', learn=false}]"
    np.save(tmp_path / "x.npy", make_clip(5))
    options = "--input", tmp_path / "x.npy", "--set", phases
    directory = run_experiment(FEEDBACK, tmp_path / "run", *options)
    assert cortex.Simulator.load(directory).digest == read_summary(directory / "phases/b")["digest"]
    assert cortex.Simulator.load(directory / "phases/c").steps == 4
    with open_run(directory, steps=7) as run:  # only the first phase, which outdates the others
        Runner(run).run_to_completion()
    assert cortex.Simulator.load(directory).steps == 7


@pytest.mark.usefixtures("ray_instance")
@pytest.mark.parametrize("actors", [1, 3])
def test_phases_are_identical_on_actors(tmp_path, experiment, clip, reference_run, actors):
    directory = run_experiment(experiment, tmp_path / "run", "--input", clip, f"--actors={actors}")
    assert read_summary(directory / "phases/unseen")["actors"] == actors
    assert read_all_outcomes(directory) == read_all_outcomes(reference_run)


@pytest.mark.parametrize(
    ("event", "path_ending"),
    [
        ("os.mkdir", "run/checkpoints"),  # after the critical period, before it is saved
        ("os.mkdir", "phases/replay"),  # between two phases
        ("os.mkdir", "phases/unseen/checkpoints"),  # while a phase is being created
    ],
)
def test_run_is_identical_after_a_kill_at_a_phase_boundary(
    tmp_path, experiment, clip, reference_run, event, path_ending
):
    directory = tmp_path / "run"
    arguments = event, path_ending, "run", experiment, "--input", clip, "--out", directory
    process = subprocess.run([sys.executable, "-c", KILL_SCRIPT, *arguments], check=False)
    assert process.returncode == -9
    moved_clip = shutil.copy(clip, tmp_path / "moved.mkv")
    assert run_cli("resume", directory, "--input", moved_clip) == 0
    assert read_all_outcomes(directory) == read_all_outcomes(reference_run)


def test_extending_training_repeats_the_tests(tmp_path, experiment, clip, reference_run):
    directory = run_experiment(experiment, tmp_path / "run", "--input", clip, "--steps=10")
    assert run_cli("resume", directory, "--steps=30") == 0
    assert read_all_outcomes(directory) == read_all_outcomes(reference_run)
    assert read_summary(directory / "phases/replay.outdated-1")["steps"] == 10


def test_full_top_level_is_one_line(tmp_path, experiment, clip, capsys, recwarn):
    options = "--input", clip, "--set=level.L3.params.capacity=10"
    scores = cortex.Results(run_experiment(experiment, tmp_path / "run", *options)).scores
    lines = [line for line in "".join(capsys.readouterr()).splitlines() if "is full" in line]
    assert len(lines) == 1
    assert lines[0].startswith("L3 is full: 20 novel frames were not stored")
    assert not recwarn
    assert scores.set_index(["level", "phase"]).fraction["L3", "replay"] < 0.6


def test_stored_phases_round_trip(experiment, tmp_path):
    overrides = map(parse_override, ["phase.unseen.data.path=b.mp4", "phase.train.steps=5"])
    parsed = Experiment.from_file(experiment, overrides=list(overrides))
    assert parsed.settings.steps == 5
    assert parsed.phases[2].data["path"] == str(experiment.with_name("b.mp4"))
    assert Experiment.from_table(parsed.to_table(), tmp_path, None).to_table() == parsed.to_table()


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("phase.replay.name=../x", "name cannot be"),
        ("phase.replay.name=UNSEEN", "differ in more than case"),
        ("phase.replay.learn=true", "without learning"),
        ("phase.train.score=replay", "the first phase"),
        ("phase.replay.data.nois=1", 'did you mean "noise"'),
        ("phase.unseen.data.path=absent.mp4", 'phase "unseen": there is no file'),
        ("data.edges.low=10", "data.oriented_edges"),
    ],
)
def test_invalid_phase_is_reported_before_any_step(
    experiment, tmp_path, capsys, setting, expected_message
):
    assert run_cli("run", experiment, "--set", setting, "--out", tmp_path / "run") == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_run_stores_what_opening_its_data_inferred(tmp_path):
    runpy.run_path(str(ROOT / "examples/voting/record_toys.py"))["record"](tmp_path, 4)
    experiment = ROOT / "examples/voting/toys.toml"
    directory = run_experiment(experiment, tmp_path / "run", "--input", tmp_path, "--steps=5")
    sensors = {sensor.name: sensor for sensor in cortex.Results(directory).experiment.data.sensor}
    assert (sensors["touch"].time, sensors["touch"].columns) == ("time", ("pressure", "warmth"))


def test_sensors_keep_their_encoders_in_a_test_phase(tmp_path):
    runpy.run_path(str(ROOT / "examples/voting/record_toys.py"))["record"](tmp_path, 8)
    lines = (tmp_path / "episodes.csv").read_text().splitlines()
    (tmp_path / "first.csv").write_text("\n".join(lines[:3]))
    phases = "phase=[{name='train'}, {name='test', learn=false, data={episodes='first.csv'}}]"
    options = "--input", tmp_path, "--set", phases, "--set=data.warm_up=0", "--actors=0"
    directory = run_experiment(ROOT / "examples/voting/toys.toml", tmp_path / "run", *options)
    train_frames, test_frames = (
        next(iter(phase.inputs.values())).input
        for phase in cortex.Results(directory).phases.values()
    )
    assert 0 < len(test_frames) < len(train_frames)
    np.testing.assert_array_equal(test_frames, train_frames[: len(test_frames)])


@pytest.mark.usefixtures("ray_instance")
def test_sweep_runs_every_phase_and_tabulates_the_scores(tmp_path, experiment, clip, reference_run):
    assert run_cli("sweep", experiment, "--input", clip, "--seeds=1", "--out", tmp_path) == 0
    table = pd.read_csv(tmp_path / "sweep.csv")
    assert read_all_outcomes(tmp_path / table.folder[0]) == read_all_outcomes(reference_run)
    assert table["L3.replay.recognised"][0] >= 0.8


def test_status_follows_a_later_phase(tmp_path, experiment, clip, capsys):
    directory = tmp_path / "run"
    arguments = (
        "open",
        "replay/history.jsonl",
        "run",
        experiment,
        "--input",
        clip,
        "--out",
        directory,
    )
    assert subprocess.run([sys.executable, "-c", KILL_SCRIPT, *arguments], check=False).returncode
    assert run_cli("status", directory, "--json") == 0
    assert json.loads(capsys.readouterr().out)["state"] == "interrupted"
