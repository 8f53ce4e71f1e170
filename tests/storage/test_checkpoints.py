import resource
import shutil
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.samples import build_mac_network, make_clip, run_all_modes

import cortex
from cortex.errors import CorruptFileError, StorageError
from cortex.storage import checkpoint


@pytest.fixture(scope="module")
def two_checkpoint_directory(tmp_path_factory):
    directory, sim = tmp_path_factory.mktemp("saved"), cortex.Simulator(build_mac_network(True))
    for _ in range(2):
        sim.run(make_clip(11))
        sim.save(directory)
    return directory


@given(step=st.integers(0, 40))
def test_a_save_in_mid_sequence_changes_nothing(tmp_path_factory, step):
    directory, sim = tmp_path_factory.mktemp("saved"), cortex.Simulator(build_mac_network(True))
    sim.run(make_clip(step))
    sim.save(directory)
    loaded = cortex.Simulator.load(directory)
    assert (loaded.run(make_clip(5))["L1"].codes == sim.run(make_clip(5))["L1"].codes).all()
    assert run_all_modes(loaded, make_clip()) == run_all_modes(sim, make_clip())


def test_checkpoints_accumulate_and_the_last_is_loaded(two_checkpoint_directory):
    steps = [
        cortex.Simulator.load(path).steps
        for path in checkpoint.list_checkpoints(two_checkpoint_directory)
    ]
    assert (steps, cortex.Simulator.load(two_checkpoint_directory).steps) == ([11, 22], 22)


@given(data=st.data(), corruption=st.sampled_from(["truncate", "modify", "delete"]))
def test_corruption_is_reported_with_the_file_and_the_previous_checkpoint(
    tmp_path_factory, two_checkpoint_directory, data, corruption
):
    directory = shutil.copytree(
        two_checkpoint_directory, tmp_path_factory.mktemp("corrupted") / "copy"
    )
    previous_path, last_path = checkpoint.list_checkpoints(directory)
    path = data.draw(st.sampled_from(sorted(last_path.iterdir())))
    content = bytearray(path.read_bytes())
    offset = data.draw(st.integers(0, len(content) - 1))
    content[offset] ^= 0x40
    if corruption == "delete":
        path.unlink()
    else:
        path.write_bytes(content[:offset] if corruption == "truncate" else content)
    with pytest.raises(CorruptFileError) as error:
        cortex.Simulator.load(directory)
    assert str(path) in str(error.value) and str(previous_path) in str(error.value)
    assert cortex.Simulator.load(previous_path).steps == 11


def test_a_later_format_is_named(tmp_path):
    manifest = cortex.Simulator(build_mac_network()).save(tmp_path) / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format":1', '"format":99'))
    with pytest.raises(StorageError, match="format 99"):
        cortex.Simulator.load(tmp_path)


def test_a_failed_write_loses_nothing(tmp_path):
    sim = cortex.Simulator(build_mac_network())
    sim.save(tmp_path)
    sim.run(make_clip())
    before, limits = sorted(tmp_path.rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]))
    try:
        with pytest.raises(StorageError, match="cannot write a checkpoint"):
            sim.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(tmp_path.rglob("*")) == before
    assert cortex.Simulator.load(sim.save(tmp_path)).digest == sim.digest
