"""The example experiment on a video, a table and a WAV file."""

import json
import runpy
from pathlib import Path

import pandas as pd
import pytest

from cortex.experiment.config import Experiment
from cortex.experiment.runner import Runner
from cortex.experiment.runs import create_run, open_run
from cortex.experiment.sweep import run_sweep
from cortex.voting.scoring import score_episodes

EXAMPLES = Path(__file__).parents[2] / "examples" / "voting"


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    runpy.run_path(str(EXAMPLES / "record_toys.py"))["record"](directory, 48)
    return directory


def run_experiment(input_directory, run_directory, changes=(), **settings):
    experiment = Experiment.from_file(
        EXAMPLES / "toys.toml", input_directory, changes
    ).with_settings(**settings)
    with create_run(experiment, run_directory) as run:
        return Runner(run).run_to_completion()


def test_run_reports_each_episode_and_resumes_identically(recordings, tmp_path):
    summary = run_experiment(recordings, tmp_path / "uninterrupted")
    table = pd.read_csv(tmp_path / "uninterrupted" / "episodes.csv")
    assert len(table) == 48 and (table.microphone_steps == 30).all()
    assert table.touch_steps.iloc[-1] == 0 and table.touch_alone.iloc[-1] == -1
    assert table.touch_voted.iloc[-1] >= 0
    reports = json.loads((tmp_path / "uninterrupted" / "tables.json").read_text())
    assert reports['sensor "touch"'][0].startswith('features: "pressure", "warmth"; time: "time"')
    accuracies = {
        mode: table.filter(like=f"{mode}_name").eq(table.label, axis=0).mean(axis=None)
        for mode in ("alone", "voted")
    }
    assert accuracies["voted"] > accuracies["alone"] > 0.4
    assert len(run_experiment(recordings, tmp_path / "resumed", steps=1440 + 75)["table"]) == 1 + 2
    with open_run(tmp_path / "resumed", steps=summary["steps"]) as run:
        resumed = Runner(run).run_to_completion()
    assert resumed["resumed_from"] > 0 and resumed["digest"] == summary["digest"]
    assert resumed["table"] == summary["table"]


def test_labels_change_nothing_but_the_scores(recordings, tmp_path):
    unlabeled = tmp_path / "unlabeled.csv"
    pd.read_csv(recordings / "episodes.csv").drop(columns="label").to_csv(unlabeled, index=False)
    run_experiment(recordings, tmp_path / "a")
    run_experiment(recordings, tmp_path / "b", [("data.episodes", str(unlabeled))])
    with_labels = json.loads((tmp_path / "a" / "summary.json").read_text())
    without_labels = json.loads((tmp_path / "b" / "summary.json").read_text())
    assert with_labels["digest"] == without_labels["digest"]
    assert "label" in with_labels["table"][0]
    assert "label" not in without_labels["table"][0]


def test_episodes_are_scored_by_the_most_frequent_name():
    labels = ["cup", "cup", "cup", "pen", ""]
    names = [["cup", "pen", "", "", "cup"], ["cup", "cup", "", "", ""], ["pen", "", "", "", ""]]
    assert score_episodes(labels, names) == {
        "object": labels,
        "answer": ["cup", "pen", "", "", "cup"],
        "verdict": ["correct", "wrong", "unmatched", "rejected", ""],
        "confidence": [0.667, 0.333, 0, 0, 0.333],
    }


@pytest.mark.usefixtures("ray_instance")
def test_one_sweep_runs_the_controls(recordings, tmp_path):
    rows = run_sweep(
        lambda changes: Experiment.from_file(EXAMPLES / "toys.toml", recordings, changes),
        {
            "level.macs.params.voting.mode": ["associative", "shared", "none"],
            "data.shuffle_time": [False, True],
        },
        tmp_path,
    )
    gains = {}
    for row in rows:
        table = pd.read_csv(tmp_path / row["folder"] / "episodes.csv")
        assert (table.verdict == "correct").equals(table.answer == table.object)
        assert (table.steps == 30).all()
        alone, voted = (
            table.filter(like=f"{mode}_name").eq(table.object, axis=0).mean(axis=None)
            for mode in ("alone", "voted")
        )
        assert alone > 0.4  # chance is 1 / 6
        gains[row["level.macs.params.voting.mode"], row["data.shuffle_time"]] = voted - alone
    assert gains["none", False] == 0
    assert gains["associative", False] > 0.1
    assert abs(gains["associative", True]) < 0.05
    assert gains["shared", True] < 0  # unrelated votes pass, whereas links filter them
