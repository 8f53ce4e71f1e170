"""Identical results for any placement and window size, and the examples that run on Ray."""

import hashlib
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from cortex import Network, Simulator, belief

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
MOVIE = belief.movie(belief.drawings(3, 7), 240, (12, 12), episode=25)


def make_network(votes):
    """Return a hierarchy that recycles points, and uses each size of SIMD table look-up."""
    network = belief.hierarchy((12, 12), points=[40, 80, 60], groups=[9, 40, 70], sigma=0.6)
    bottom_level, *upper_levels = network.levels
    return Network(network.inputs, [replace(bottom_level, votes=votes), *upper_levels])


def run_and_hash_ports(sim):
    """Return a hash of every port; `sim.digest` covers only each level's first."""
    results = [
        sim.run(MOVIE.frames, starts=[30]),
        sim.run(MOVIE.frames[:40], learn=False, starts=[7]),
    ]
    digest = hashlib.sha256()
    for result in results:
        for recording in result.values():
            for values in recording.ports.values():
                digest.update(values.tobytes())
    return digest.hexdigest()


def run_example(file_name, capsys, *arguments):
    """Return the lines that the example prints."""
    runpy.run_path(str(EXAMPLES_DIRECTORY / file_name))["main"](arguments)
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("votes", [None, 1])
def test_checkpoint_continues_identically_on_any_window_or_actors(votes, ray_instance, tmp_path):
    reference = Simulator(make_network(votes))
    reference.run(MOVIE.frames[:111])
    reference.save(tmp_path)
    expected = run_and_hash_ports(reference)
    assert run_and_hash_ports(Simulator.load(tmp_path, window=3)) == expected
    with Simulator.load(tmp_path, actors=2) as sim:
        assert run_and_hash_ports(sim) == expected


def test_agent_is_identical_on_actors(ray_instance):
    local_agent = belief.Agent("FrozenLake-v1").explore(60)
    with belief.Agent("FrozenLake-v1", actors="per-module") as remote_agent:
        assert remote_agent.explore(60).act(2) == local_agent.act(2)
        assert remote_agent.sim.digest == local_agent.sim.digest


def test_own_module_example(ray_instance, capsys):
    placement, finding, digest = run_example("own_module.py", capsys)
    assert "on 4 actors" in placement
    assert finding == "module 2 had the highest anomaly, at step 150"
    assert digest == run_example("own_module.py", capsys, "--actors=0")[-1]


def test_mixed_families_example(ray_instance, capsys):
    placement, *findings = run_example("mixed_families.py", capsys)
    assert "on 2 actors" in placement
    numbers = re.findall(r"\d\.\d\d", " ".join(findings))
    initial_anomaly, final_anomaly, rand_index = map(float, numbers)
    assert final_anomaly < 0.5 * initial_anomaly
    assert rand_index > 0.9
    assert findings == run_example("mixed_families.py", capsys, "--actors=0")[1:]
