"""The `sweep` command, on real Ray tasks."""

import runpy

import numpy as np
import pandas as pd
import pytest
from support.samples import FEEDBACK, ROOT, BitCounter, read_summary, run_cli

from cortex.experiment.overrides import parse_choices


@pytest.mark.usefixtures("ray_instance")
def test_sweep_matches_single_runs_and_skips_finished_runs(tmp_path):
    options = FEEDBACK, "--steps=30", "--vary=level.L1.params.k=8,16", "--out", tmp_path / "sweep"
    assert run_cli("sweep", *options, "--seeds=1") == 0
    mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.glob("sweep/*/summary.json")}
    assert len(mtimes) == 2
    assert run_cli("sweep", *options, "--seeds=2") == 0
    assert {path: path.stat().st_mtime_ns for path in mtimes} == mtimes
    table = pd.read_csv(tmp_path / "sweep/sweep.csv").set_index(["level.L1.params.k", "seed"])
    assert table.digest.nunique() == 4
    overrides = "--set=level.L1.params.k=8", "--set=seed=1"
    assert run_cli("run", FEEDBACK, "--steps=30", *overrides, "--out", tmp_path / "single") == 0
    assert table.digest[8, 1] == read_summary(tmp_path / "single")["digest"]


@pytest.mark.usefixtures("ray_instance")
def test_failed_run_gets_an_error_row_and_formulas_are_escaped(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((5, 2), bool))
    (tmp_path / "x.toml").write_text(
        "data.path = 'x.npy'\ninput = [{name = 'x', shape = [2]}]\n"
        f"level = [{{name = 'a', model = '{BitCounter.model_name}', grid = [1, 2]}}]"
    )
    options = "--vary=level.a.params.fail_at=3,9", "--vary=level.a.name='=1+1'"
    assert run_cli("sweep", tmp_path / "x.toml", *options, "--out", tmp_path / "sweep") == 1
    table = pd.read_csv(tmp_path / "sweep/sweep.csv")
    assert "at step 2" in table.error[0]
    assert table.steps[1] == 5
    assert table["level.a.name"][0] == "'=1+1"


@pytest.mark.usefixtures("ray_instance")
def test_accuracy_columns_equal_the_scored_episodes(tmp_path):
    runpy.run_path(str(ROOT / "examples/voting/record_toys.py"))["record"](tmp_path, 12)
    options = "--input", tmp_path, "--seeds=1", "--out", tmp_path / "sweep"
    assert run_cli("sweep", ROOT / "examples/voting/toys.toml", *options) == 0
    row = pd.read_csv(tmp_path / "sweep/sweep.csv").iloc[0]
    episodes = pd.read_csv(tmp_path / "sweep" / row.folder / "episodes.csv")
    expected = episodes.filter(like="_name").eq(episodes.label, axis=0).mean()
    expected.index = expected.index.str.replace("_name", ".right")
    assert len(expected) == 6 and expected.max() > 0
    assert dict(row.filter(like=".right")) == pytest.approx(dict(expected), abs=0.001)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--vary=level.L1.params.k=8,1"], 'level "L1"'),
        (["--vary=seed=1,2", "--seeds=2"], '"seed" is varied twice'),
    ],
)
def test_invalid_sweep_is_rejected_before_any_run(tmp_path, capsys, options, expected_message):
    assert run_cli("sweep", FEEDBACK, *options, "--out", tmp_path / "sweep") == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()


def test_choices_are_parsed_as_toml_or_strings():
    assert parse_choices("a=[1,2],[3,4]") == ("a", [[1, 2], [3, 4]])
    assert parse_choices("a=0.3, none,Simple") == ("a", [0.3, "none", "Simple"])
