import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mac_oracle import run_network

import cortex
from cortex import sparsey
from cortex.protocol.group import derive_module_keys


def make_similar_frames(seed, steps, shape, density):
    """Return noisy repeats of a few patterns: familiar, similar, novel and empty frames."""
    rng = np.random.default_rng(seed)
    patterns = rng.random((5, *shape)) < density
    patterns[0] = False
    noise = rng.random((steps, *shape)) < rng.choice([0, 0.02, 0.2], (steps, 1, 1))
    return patterns[rng.integers(5, size=steps)] ^ noise


def assert_equals_oracle(network, frames):
    learning_steps = len(frames) * 2 // 3
    learn = np.arange(len(frames)) < learning_steps
    starts = [7, learning_steps + 3]
    keys = {
        level.name: derive_module_keys(network.seed, level.name, np.arange(level.modules))
        for level in network.levels
    }
    expected = run_network(network, keys, frames, learn, starts)
    with cortex.Simulator(network) as sim:
        results = (
            sim.run(frames[:learning_steps], starts=[7]),
            sim.run(frames[learning_steps:], False, starts=[3]),
        )
    for name, (codes, familiarity) in expected.items():
        assert (codes >= 0).any()
        np.testing.assert_array_equal(
            np.concatenate([result[name].codes for result in results]), codes
        )
        actual = np.concatenate([result[name].familiarity for result in results])
        np.testing.assert_array_equal(actual, familiarity)


@given(
    seed=st.integers(0, 2**32),
    params=st.fixed_dictionaries(
        {
            "q": st.integers(2, 20),
            "k": st.integers(2, 9),
            "lateral": st.booleans(),
            "top_down": st.booleans(),
            "overlap": st.integers(0, 2),
            "freeze_at": st.sampled_from([None, 0.1, 0.4]),
            "retrieval": st.sampled_from(["simple", "probabilistic"]),
            "back_off": st.sampled_from([None, 0.93]),
            "exponents": st.tuples(*[st.integers(1, 4)] * 3),
            "discount_load": st.booleans(),
            "mute_above": st.integers(2, 4),
            "max_active": st.sampled_from([None, 14]),
        }
    ),
)
def test_hierarchy_equals_oracle(seed, params):
    network = sparsey.hierarchy((9, 12), 2, seed, grids=[(2, 3), (1, 2)], **params)
    assert_equals_oracle(network, make_similar_frames(seed, 36, (9, 12), 0.3))


@pytest.mark.parametrize("density", [0.05, 0.6])
def test_large_mac_equals_oracle(density):
    network = sparsey.hierarchy((32, 32), 1, grids=[(1, 1)], lateral=True, q=70, k=20)
    assert_equals_oracle(network, make_similar_frames(1, 24, (32, 32), density))


@pytest.mark.parametrize(("q", "k"), [(8, 8), (16, 8), (12, 16), (16, 16), (20, 16), (33, 17)])
def test_every_active_row_count_equals_oracle(q, k):
    """Rows of 1 to 9 words are summed in groups of 7, 8, 16 and 255."""
    active_counts = np.array([*range(1, 34), 127, 128, 254, 255, 256, 300] * 2)
    ranks = np.random.default_rng(0).permutation(320).reshape(16, 20)
    network = sparsey.hierarchy((16, 20), 1, grids=[(1, 1)], q=q, k=k, freeze_at=None)
    assert_equals_oracle(network, ranks < active_counts[:, None, None])


@pytest.mark.parametrize(
    ("q", "exponent", "cutoffs"),
    [(32, 1, (0.0, 0.999)), (33, 2, (0.1, 0.9)), (47, 3, (0.5, 0.6)), (64, 4, (0.0, 0.1))],
)
def test_selection_by_bottom_up_input_alone_equals_oracle(q, exponent, cutoffs):
    """Only each group's best match is scored, and lower matches can tie with it."""
    params = {"q": q, "k": 5, "exponents": (exponent, 2, 2), "cutoffs": cutoffs, "freeze_at": 0.4}
    network = sparsey.hierarchy((24, 24), 1, grids=[(1, 2)], **params)
    assert_equals_oracle(network, make_similar_frames(q, 45, (24, 24), 0.2))


def test_macs_that_prefetch_their_weights_equal_oracle():
    network = sparsey.hierarchy(
        (24, 24), 2, grids=[(3, 3), (1, 2)], lateral=True, top_down=True, q=32, k=16, max_active=24
    )
    assert_equals_oracle(network, make_similar_frames(2, 24, (24, 24), 0.3))
