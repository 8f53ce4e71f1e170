"""Invalid state, concurrent calls, large arrays and user paths lose nothing."""

from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
from support.families import list_family_cases, list_htm_cases
from support.samples import build_counter_network, build_mac_network, make_clip

import cortex
from cortex.errors import StorageError
from cortex.messages import encode_msgpack
from cortex.storage.checkpoint import Checkpoint

CASES = {name: rest for name, *rest in (*list_family_cases(), *list_htm_cases())}


@pytest.fixture(params=[0, 2])
def actors(request):
    if request.param:
        request.getfixturevalue("ray_instance")
    return request.param


def fill_last_module(entry):
    entry[-1] = np.full_like(entry[-1], np.iinfo(entry[-1].dtype).max)
    return entry


@pytest.mark.parametrize(
    ("case_name", "key", "corrupt"),
    [
        ("sparsey", "stored", fill_last_module),
        ("sequences", "fast_ledger", fill_last_module),
        ("detector", "watch", fill_last_module),
        ("sparsey", "stored", lambda entry: 3),
        ("sparsey", "stored", lambda entry: ["a", "b"]),
    ],
)
def test_invalid_state_is_refused_and_nothing_changes(actors, case_name, key, corrupt):
    network, frames = CASES[case_name]
    reference = cortex.Simulator(network)
    with cortex.Simulator(network, actors) as sim:
        for simulator in (reference, sim):
            simulator.run(frames)
        with pytest.raises(ValueError, match=r"state"):
            sim.set_state("L1", {key: corrupt(sim.state("L1")[key])})
        np.testing.assert_equal(sim.state("L1"), reference.state("L1"))
        for simulator in (reference, sim):
            simulator.run(frames)
        assert sim.digest == reference.digest


@pytest.mark.parametrize("other_call", ["step", "run", "save"])
def test_calls_from_two_threads_run_one_at_a_time(tmp_path, other_call):
    frames = np.repeat(make_clip(1), 40, axis=0)  # equal frames, so the order does not matter
    sim, reference = (cortex.Simulator(build_mac_network(True), window=3) for _ in range(2))
    calls = {
        "step": lambda: sim.step(frames[0]),
        "run": lambda: sim.run(frames[:7]),
        "save": lambda: sim.save(tmp_path),
    }
    with ThreadPoolExecutor(2) as pool:
        pairs = [(pool.submit(sim.run, frames), pool.submit(calls[other_call])) for _ in range(10)]
    for long_run, other in pairs:
        assert len(long_run.result().steps) == 40
        if other_call == "save":
            assert Checkpoint(other.result()).clock.step % 40 == 0
    assert sim.steps == {"step": 410, "run": 470, "save": 400}[other_call]
    reference.run(np.repeat(frames[:1], sim.steps, axis=0))
    assert sim.digest == reference.digest


@pytest.mark.parametrize("case_name", ["sparsey", "htm", "evidence"])
def test_arrays_above_the_msgpack_limit_are_saved_in_parts(tmp_path, monkeypatch, case_name):
    monkeypatch.setattr("cortex.messages.arrays._MAX_PART_BYTES", 7)
    assert msgpack.unpackb(encode_msgpack(np.zeros(2, "<i8")))[2] == [bytes(7), bytes(7), bytes(2)]
    network, frames = CASES[case_name]
    sim = cortex.Simulator(network)
    sim.run(frames)
    np.testing.assert_equal(cortex.Simulator.load(sim.save(tmp_path)).state("L1"), sim.state("L1"))


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    path = cortex.Simulator(build_counter_network()).save("~/x")
    assert [entry.name for entry in tmp_path.iterdir()] == ["home"]
    assert Checkpoint("~/x").path == path
    assert cortex.Simulator.load("~/x").steps == 0


@pytest.mark.parametrize("url", ["s3://bucket/run", "gs://bucket/run", "file:///run"])
def test_a_url_is_refused(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for call in (cortex.Simulator(build_counter_network()).save, cortex.Simulator.load, Checkpoint):
        with pytest.raises(StorageError, match="URL"):
            call(url)
    assert not list(tmp_path.iterdir())
