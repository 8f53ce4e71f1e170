"""Feature macs and episodic macs, against their oracle and their stated properties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sparsey_inputs import make_fixed_size_frames, make_random_frames
from stable_oracle import run_mac

import cortex
from cortex import sparsey
from cortex.errors import ConfigError, StateError

SHARED_PARAMS = {
    "min_active": st.integers(1, 8),
    "persistence": st.integers(1, 3),
    "familiar": st.sampled_from([0.5, 0.875, 1.0]),
    "context_weight": st.sampled_from([0.0, 0.02, 0.5]),
    "freeze_at": st.sampled_from([0.0625, 1.0]),
}
FEATURE_MODELS = st.builds(
    sparsey.FeatureSparsey,
    q=st.integers(1, 20),
    k=st.integers(2, 9),
    learns_online=st.booleans(),
    **SHARED_PARAMS,
)
EPISODIC_MODELS = st.builds(
    sparsey.EpisodicSparsey, capacity=st.integers(1, 90), q=st.integers(2, 16), **SHARED_PARAMS
)


def build_mac(model, input_count, **wiring):
    level = cortex.Level("L1", model, **wiring)
    return cortex.Simulator(cortex.Network(cortex.Input("bits", (input_count,)), level))


@pytest.mark.filterwarnings("ignore::cortex.sparsey.FullLevelWarning")
@given(
    model=FEATURE_MODELS | EPISODIC_MODELS,
    input_count=st.sampled_from([30, 1500]),  # the larger has over 255 active rows
    seed=st.integers(0, 2**32),
)
def test_the_kernels_equal_the_oracle(model, input_count, seed):
    rng = np.random.default_rng(seed)
    patterns = make_random_frames(8, input_count, density=0.2, seed=seed)
    noise = rng.random((90, input_count)) < rng.choice([0, 0.02, 0.2], (90, 1))
    frames = patterns[rng.integers(8, size=90)] ^ noise
    sim = build_mac(model, input_count, lateral=0)
    state = sim.state("L1")
    up_weights = False
    if isinstance(model, sparsey.FeatureSparsey):
        bits = np.unpackbits(state["up"][0].view(np.uint8), 1, model.cell_count, "little")
        up_weights = bits.reshape(input_count, model.k, model.q).swapaxes(1, 2)

    results = [sim.run(frames[:60], starts=[7]), sim.run(frames[60:], False, starts=[3])]
    learn = np.arange(90) < 60
    codes, familiarity = run_mac(model, up_weights, state["limits"][0, 0], frames, learn, [7, 63])
    for port, expected in (("codes", codes), ("familiarity", familiarity)):
        actual = np.concatenate([result["L1"].ports[port][:, 0] for result in results])
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("capacity", [3, 100, 700, 2000])
def test_codes_share_at_most_one_cell_and_load_cells_equally(capacity):
    model = sparsey.EpisodicSparsey(capacity)
    frames = make_fixed_size_frames(capacity, 1024, active_count=24)
    codes = build_mac(model, 1024).run(frames)["L1"].codes[:, 0]
    overlaps = (codes[:, None] == codes[None]).sum(axis=2)
    assert overlaps[~np.eye(capacity, dtype=bool)].max() <= 1
    for winners in codes.T:
        assert np.ptp(np.bincount(winners, minlength=model.k)) <= 1


def test_a_full_mac_warns_and_keeps_what_it_stored():
    sim = build_mac(sparsey.EpisodicSparsey(300), 1024)
    frames = make_fixed_size_frames(320, 1024, active_count=32)
    codes = sim.run(frames[:300])["L1"].codes
    assert sim.summary()["L1"]["dropped"] == 0
    with pytest.warns(sparsey.FullLevelWarning, match="full at capacity=300"):
        assert not sim.run(frames[300:])["L1"].new.any()
    with pytest.warns(sparsey.FullLevelWarning):
        assert sim.summary()["L1"]["dropped"] == 20
    np.testing.assert_array_equal(sim.run(frames[:300], False)["L1"].codes, codes)


def test_a_repeated_input_uses_no_capacity():
    sim = build_mac(sparsey.EpisodicSparsey(20), 256)
    frames = make_random_frames(10, 256)
    result = sim.run(np.tile(frames, (5, 1)))["L1"]
    assert result.new.sum() == 10
    np.testing.assert_array_equal(result.codes[40:], result.codes[:10])


def test_a_part_of_a_stored_input_gets_its_own_code():
    sim = build_mac(sparsey.EpisodicSparsey(20), 256)
    frames = np.arange(256) < np.array([[40], [20]])
    learned = sim.run(frames)["L1"]
    assert learned.new.all()
    assert learned.familiarity[1] == 0.5
    np.testing.assert_array_equal(sim.run(frames, False)["L1"].codes, learned.codes)


def test_a_frozen_episodic_mac_stores_nothing():
    sim = build_mac(sparsey.EpisodicSparsey(20), 256)
    frames = make_random_frames(10, 256)
    sim.run(frames[:4])
    sparsey.freeze(sim, "L1")
    sim.run(frames[4:])
    summary = sim.summary()["L1"]
    assert (summary["new_codes"], summary["frozen"], summary["dropped"]) == (4, 1, 0)


@pytest.mark.parametrize("model", [sparsey.FeatureSparsey(), sparsey.EpisodicSparsey(20)])
@pytest.mark.parametrize("count", [-1, 300])
def test_an_invalid_stored_count_is_rejected(model, count):
    with pytest.raises(StateError, match='"stored"'):
        build_mac(model, 64).set_state("L1", {"stored": np.array([count], np.int32)})


@pytest.mark.parametrize(
    ("model", "extra_count"), [(sparsey.FeatureSparsey(), 1), (sparsey.EpisodicSparsey(20), 2)]
)
def test_too_many_bottom_up_sources_are_rejected(model, extra_count):
    with pytest.raises(ConfigError, match=f"bottom-up sources?, got {extra_count + 1}"):
        build_mac(model, 64, source="bits", also=[cortex.Subscription("bits")] * extra_count)
