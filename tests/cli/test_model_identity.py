"""The code of --models is part of a run's identity."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from support.samples import read_summary, run_cli

MODEL_SOURCE = """
import numpy as np
import cortex
from gain_helper import GAIN

class Gain(cortex.PlainModel):
    def ports(self, up):
        return {"value": cortex.Port("dense", number="int64")}

    def commit(self, memory, view):
        return {"value": GAIN + 1}

    def describe(self):
        import gain_package.text
"""
SOURCES = {
    "gain_model.py": MODEL_SOURCE,
    "gain_helper.py": "GAIN = 1\n",
    "gain_package/__init__.py": "",
    "gain_package/text.py": "from .values import LIMIT\n",
    "gain_package/values.py": "LIMIT = 1\n",
    "unrelated.py": "OTHER = 1\n",
}


@pytest.fixture
def models_option(tmp_path, monkeypatch):
    """Write a model's files and x.toml to `tmp_path`, and return the --models option."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "gain_package").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)
    np.save(tmp_path / "x.npy", np.ones((5, 2), bool))
    (tmp_path / "x.toml").write_text(
        "data.path = 'x.npy'\ninput = [{name = 'x', shape = [2]}]\n"
        "level = [{name = 'a', model = 'gain_model:Gain'}]"
    )
    return f"--models={tmp_path / 'gain_model.py'}"


def edit_source(path):
    path.write_text(path.read_text().replace(" 1", " 2"))


@pytest.mark.parametrize("name", ["gain_model.py", "gain_helper.py", "gain_package/values.py"])
def test_resume_refuses_edited_code_until_it_is_reverted(tmp_path, models_option, capsys, name):
    assert run_cli("run", tmp_path / "x.toml", models_option, "--out", tmp_path / "run") == 0
    edit_source(tmp_path / name)
    assert run_cli("resume", tmp_path / "run", models_option, "--steps=7") == 2
    assert f"has changed since the run started ({name})" in capsys.readouterr().err
    assert read_summary(tmp_path / "run")["steps"] == 5
    (tmp_path / name).write_text(SOURCES[name])
    edit_source(tmp_path / "unrelated.py")
    assert run_cli("resume", tmp_path / "run", models_option, "--steps=7") == 0


def test_run_without_stored_hashes_resumes_and_is_checked_from_then_on(tmp_path, models_option):
    assert run_cli("run", tmp_path / "x.toml", models_option, "--out", tmp_path / "run") == 0
    path = tmp_path / "run/run.json"
    metadata = json.loads(path.read_text())
    del metadata["models"]
    path.write_text(json.dumps(metadata))
    assert run_cli("resume", path.parent, models_option, "--steps=7") == 0
    edit_source(tmp_path / "gain_model.py")
    assert run_cli("resume", path.parent, models_option, "--steps=9") == 2


def test_sweep_runs_again_after_the_code_is_edited(tmp_path, models_option):
    def run_sweep():
        assert run_cli("sweep", tmp_path / "x.toml", models_option, "--out", tmp_path / "s") == 0
        directory = tmp_path / "s" / pd.read_csv(tmp_path / "s/sweep.csv").folder.item()
        return np.load(directory / "recordings/a.value.npy")[0, 0]

    assert run_sweep() == 2
    edit_source(tmp_path / "gain_model.py")
    assert run_sweep() == 3
