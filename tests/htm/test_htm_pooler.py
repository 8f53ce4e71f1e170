import numpy as np
import pytest
from htm_oracles import PoolerOracle, make_disjoint_codes
from hypothesis import given
from hypothesis import strategies as st

from cortex import ImageClassifier, htm


@given(
    seed=st.integers(0, 999),
    inhibition_radius=st.sampled_from([None, 2, 9]),
    potential_radius=st.sampled_from([None, 4]),
    wrap=st.booleans(),
    boost=st.sampled_from([0, 8]),
    input_density=st.sampled_from([0.01, 0.1, 0.9]),
    threshold=st.sampled_from([0, 3]),
)
def test_pooler_matches_oracle(
    seed, inhibition_radius, potential_radius, wrap, boost, input_density, threshold
):
    topology = {
        "inhibition_radius": inhibition_radius,
        "potential_radius": potential_radius,
        "wrap": wrap,
    }
    boosting = {"boost_strength": boost, "duty_period": 10, "stimulus_threshold": threshold}
    pooler = htm.SpatialPooler((17, 20), (9, 11), seed, density=0.07, **topology, **boosting)
    oracle, rng = PoolerOracle(pooler), np.random.default_rng(seed)
    for _ in range(15):
        active, boosts = np.flatnonzero(rng.random(340) < input_density), pooler.boosts
        assert boosts == pytest.approx(np.exp(boost * (0.07 - pooler.duty_cycles)), 0.03, 0.01)
        assert pooler.step(active).tolist() == oracle.step(active, boosts).tolist()
    np.testing.assert_allclose(pooler.permanences * 16000, oracle.permanences)


@pytest.mark.parametrize("threshold", [0, 20, 300])
def test_pooler_matches_oracle_as_input_density_changes(threshold):
    """Up to 255 active inputs are ranked as bytes, from the previous step's threshold."""
    pooler = htm.SpatialPooler(700, 300, density=0.05, stimulus_threshold=threshold)
    oracle, rng = PoolerOracle(pooler), np.random.default_rng(0)
    for active_count in (50, 255, 1, 256, 0, 200, 700, 3, 120, 121):
        active = np.sort(rng.choice(700, active_count, replace=False))
        is_connected = pooler.permanences[:, active] >= pooler.model.connected
        assert pooler.step(active).tolist() == oracle.step(active, pooler.boosts).tolist()
        assert pooler.overlaps.tolist() == is_connected.sum(axis=1).tolist()


def test_potential_pool_is_within_radius():
    pooler = htm.SpatialPooler(100, 10, potential_radius=3, potential_share=1, wrap=False)
    assert np.flatnonzero(~np.isnan(pooler.permanences[2])).tolist() == list(range(22, 29))


def test_tie_breaking_depends_only_on_seed():
    pooler = htm.SpatialPooler(1, 512, potential_share=1)
    assert pooler.step([0]).tolist() == [111, 180, 222, 224, 274, 284, 325, 364, 478, 482]


@pytest.mark.parametrize(("hold_overlap", "is_stable"), [(0.6, True), (None, False)])
def test_hold_overlap_keeps_held_code_under_boosting(hold_overlap, is_stable):
    pooler = htm.SpatialPooler(1450, boost_strength=10, hold_overlap=hold_overlap)
    held, rng = make_disjoint_codes(1, columns=1450, active=50)[0], np.random.default_rng(0)
    first = pooler.step(held)
    for _ in range(1000):
        pooler.step(np.append(held[rng.random(50) < 0.95], rng.integers(0, 1450, 2)))
    assert (np.isin(pooler.step(held, learn=False), first).mean() > 0.9) == is_stable


@pytest.mark.parametrize("rule", ["synapse", "segment", "attention"])
def test_steady_rules_stop_learning_during_hold(rule):
    pooler, held = htm.SpatialPooler(200, 100, steady=rule), np.arange(20)
    initial, snapshots = pooler.permanences, []
    for _ in range(50):
        pooler.step(held)
        snapshots.append(pooler.permanences)
    np.testing.assert_array_equal(snapshots[2], snapshots[-1])
    assert np.nanmax(snapshots[2] - initial) == pytest.approx(0.05)


def test_poolers_classify_digits():
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8)
    model = ImageClassifier(model="htm", params={"grid": 3, "field": 0.5, "columns": 64})
    model.fit(images[:1200], digits.target[:1200])
    assert model.score(images[1200:], digits.target[1200:]) > 0.8
