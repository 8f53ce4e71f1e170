"""The kernel's beliefs, compared with exact enumeration and with the NumPy oracle."""

from itertools import product

import numpy as np
import pytest
from belief_oracle import HierarchyOracle
from hypothesis import given
from hypothesis import strategies as st

from cortex import Input, Level, Network, Record, Simulator, Subscription, belief
from cortex.belief import Belief
from cortex.models.belief.state import view_progress

POINT_COUNT, GROUP_COUNT, SIGMA, NOISE = 3, 2, 0.7, 0.1
LEAF_COUNT = 4
FULL_ATTENTION = np.ones(LEAF_COUNT, bool)


def make_random_tree(rng):
    """Return a binary tree of seven nodes with random state. Each leaf reads two pixels."""
    params = {
        "points": POINT_COUNT,
        "groups": GROUP_COUNT,
        "sigma": SIGMA,
        "noise": NOISE,
        "temporal": False,
    }
    middle_model = Belief(**params, attention="attention")
    levels = [
        Level("L1", Belief(**params), (1, LEAF_COUNT), "pixels", top_down=True),
        Level("L2", middle_model, (1, 2), "L1", top_down=True, also=(Subscription("attention"),)),
        Level("L3", Belief(**params)),
    ]
    inputs = [Input("pixels", (2 * LEAF_COUNT,), "dense"), Input("attention", (LEAF_COUNT,))]
    sim = Simulator(Network(inputs, levels))
    for level in levels:
        state = sim.state(level.name)
        view_progress(state)["point_count"] = POINT_COUNT
        state["patterns"][:] = rng.random(state["patterns"].shape)
        state["names"][:] = rng.integers(GROUP_COUNT, size=state["names"].shape)
        state["visits"][:, :POINT_COUNT] = rng.integers(1, 20, (level.modules, POINT_COUNT))
        for point_groups in state["group"]:
            point_groups[:POINT_COUNT] = rng.permutation(np.arange(POINT_COUNT) % GROUP_COUNT)
        sim.set_state(level.name, state)
    return sim


def compute_exact_marginals(sim, pixels, attention):
    """Return each node's marginal over groups, by enumerating all assignments of points."""
    nodes = []
    for level in sim.network.levels:
        state = sim.state(level.name)
        nodes += [{key: state[key][index] for key in state} for index in range(level.modules)]
    assignments = np.array(list(product(range(POINT_COUNT), repeat=len(nodes)))).T
    groups = [node["group"][points] for node, points in zip(nodes, assignments, strict=True)]
    joint = np.ones(assignments.shape[1])
    for index, (node, points) in enumerate(zip(nodes, assignments, strict=True)):
        joint *= node["visits"][points] / np.bincount(node["group"], node["visits"])[groups[index]]
        if index >= LEAF_COUNT:
            for slot in range(2):
                is_match = node["names"][points, slot] == groups[2 * (index - LEAF_COUNT) + slot]
                joint *= NOISE / GROUP_COUNT + (1 - NOISE) * is_match
        elif attention[index]:
            differences = node["patterns"][points] - pixels[2 * index : 2 * index + 2]
            joint *= np.exp(-np.nansum(differences.astype(float) ** 2, axis=1) / SIGMA**2)
    marginals = [np.bincount(node_groups, joint, GROUP_COUNT) for node_groups in groups]
    return np.array(marginals) / joint.sum()


def run_constant_input(sim, pixels, attention, step_count):
    """Return the beliefs of all nodes, of shape (steps, nodes, groups)."""
    inputs = {
        "pixels": np.tile(pixels, (step_count, 1)),
        "attention": np.tile(attention, (step_count, 1)),
    }
    result = sim.run(inputs, learn=False, starts=[0])
    return np.concatenate([recording.belief for recording in result.values()], axis=1)


@given(st.integers(0, 2**32))
def test_static_beliefs_are_exact_after_one_step_per_level(seed):
    rng = np.random.default_rng(seed)
    sim = make_random_tree(rng)
    pixels = rng.random(8).astype(np.float32)
    pixels[rng.random(8) < 0.3] = np.nan
    beliefs = run_constant_input(sim, pixels, FULL_ATTENTION, 6)
    assert np.abs(beliefs[2] - compute_exact_marginals(sim, pixels, FULL_ATTENTION)).max() < 1e-5
    assert (beliefs[2:] == beliefs[2]).all()


def test_leaves_have_not_converged_one_step_earlier():
    rng = np.random.default_rng(0)
    beliefs = run_constant_input(make_random_tree(rng), rng.random(8), FULL_ATTENTION, 3)
    assert np.abs(beliefs[1, :LEAF_COUNT] - beliefs[2, :LEAF_COUNT]).max() > 1e-3


@given(st.integers(0, 2**32))
def test_unattended_child_is_unobserved(seed):
    rng = np.random.default_rng(seed)
    sim = make_random_tree(rng)
    pixels = rng.random(8)
    attention = rng.random(LEAF_COUNT) < 0.5
    beliefs = run_constant_input(sim, pixels, attention, 3)[2]
    errors = beliefs - compute_exact_marginals(sim, pixels, attention)
    is_connected = np.append(attention, [True] * 3)
    assert np.abs(errors[is_connected]).max() < 1e-5


@pytest.mark.parametrize("top_down", [False, True])
@pytest.mark.parametrize("temporal", [False, True])
@pytest.mark.parametrize("groups", [5, 40, 70])  # each uses a different SIMD table look-up
def test_kernel_equals_oracle(top_down, temporal, groups):
    params = {"points": [100, 150, 300], "groups": groups, "sigma": 0.7, "noise": 0.02}
    network = belief.hierarchy((12, 12), top_down=top_down, temporal=temporal, **params)
    sim = Simulator(network)
    figures = belief.drawings(3, 7)
    train_movie = belief.movie(figures, 900, (12, 12), seed=900, episode=20)
    test_movie = belief.movie(figures, 60, (12, 12), seed=60, episode=20)
    for level in network.index:
        sim.run(train_movie.frames, learn=[level], record=[], starts=train_movie.starts)
    result = sim.run(test_movie.frames, learn=False, starts=test_movie.starts)
    oracle_steps = HierarchyOracle(sim).run_frames(test_movie.frames, test_movie.starts)
    # In temporal inference, rounding can put a weight on either side of the cutoff.
    tolerance = 5e-3 if temporal else 1e-4
    for step, expected_levels in enumerate(oracle_steps):
        for level, expected_ports in expected_levels.items():
            anomaly = result[level].anomaly[step]
            is_familiar = anomaly < 1
            expected_mass = expected_ports.pop("posterior_mass")[is_familiar]
            np.testing.assert_allclose(1 - anomaly[is_familiar], expected_mass, atol=5e-3)
            for name, expected in expected_ports.items():
                actual = result[level].ports[name][step]
                np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_100_000_steps_of_noise_stay_finite_and_bounded():
    sim = Simulator(belief.hierarchy((4, 4), 2, patch=2, grey=True, points=24, groups=4))
    rng = np.random.default_rng(0)
    frames = rng.random((100_000, 4, 4), np.float32)
    frames[rng.random(frames.shape) < 0.01] = np.nan
    frames[::97, 0] = np.inf
    frames[::101, 1] = 1e30
    frames[::103] = np.nan
    frames[::107] = -9e8
    initial_sizes = [np.asarray(array).nbytes for array in sim.state("L2").values()]
    for recording in sim.run(frames).values():
        assert all(np.isfinite(port).all() for port in recording.ports.values())
        assert np.abs(recording.belief.sum(axis=2)[200:] - 1).max() < 1e-4
    assert [np.asarray(array).nbytes for array in sim.state("L2").values()] == initial_sizes


def test_product_over_many_children_does_not_underflow():
    sim = Simulator(belief.hierarchy((48, 48), 2, patch=2, noise=1e-6, points=64))
    frames = np.random.default_rng(0).random((80, 48, 48)) < 0.5
    sim.run(frames[:60], learn=["L1"], record=[])
    sim.run(frames[:60], learn=["L2"], record=[])
    result = sim.run(frames[60:], learn=False, record=Record("L2", ports=("belief",)))
    np.testing.assert_allclose(result["L2"].belief.sum(axis=2), 1, atol=1e-5)
