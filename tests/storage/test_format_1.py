"""Files in format 1 load completely. Never replace the archive: add a migration."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.families import list_family_cases
from support.samples import read_summary, run_cli

import cortex
from cortex import htm
from cortex.storage.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), directory)
    return directory


@pytest.mark.parametrize(
    ("name", "frames"), [(name, frames) for name, _, frames in list_family_cases()]
)
def test_a_checkpoint_of_each_family_loads_and_continues(archive_directory, name, frames):
    checkpoint, sim = (
        Checkpoint(archive_directory / name),
        cortex.Simulator.load(archive_directory / name),
    )
    assert (sim.steps, sim.age) == (24, 12)
    for chunk in checkpoint.read_chunks():
        state = sim.state(sim.network.levels[chunk.level].name)
        np.testing.assert_equal(state, chunk.arrays | chunk.lists)
    assert sim.run(frames).steps == range(24, 48)


def test_a_run_directory_is_read_and_extended(archive_directory):
    before = np.array(cortex.Results(archive_directory / "run")["L1"].codes)
    assert len(before) == 20 and (before >= 0).any()
    assert run_cli("resume", archive_directory / "run", "--steps=30") == 0
    assert read_summary(archive_directory / "run")["resumed_from"] == 20
    assert (cortex.Results(archive_directory / "run")["L1"].codes[:20] == before).all()


def test_a_saved_predictor_predicts_its_learned_sequence(archive_directory):
    predictor = htm.SequencePredictor.load(archive_directory / "loop.htm")
    assert predictor.predicted.tolist() == list(range(20))
