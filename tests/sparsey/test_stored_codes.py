"""A mac's list of stored codes, and clean-up to the nearest one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sparsey_inputs import make_random_frames

from cortex import Simulator, sparsey
from cortex.errors import ConfigError, StateError


def make_patterns(seed, count, inputs=200, density=0.1):
    return make_random_frames(count, inputs, density=density, seed=seed)


def to_code_set(codes):
    return set(map(tuple, codes.tolist()))


@pytest.mark.parametrize("retrieval", ["simple", "probabilistic"])
@pytest.mark.parametrize("learn", [True, False])
def test_frozen_mac_emits_only_stored_codes(learn, retrieval):
    mac = sparsey.Mac(200, retrieval=retrieval)
    learned = mac.run(make_patterns(0, 300))
    assert mac.frozen and to_code_set(mac.stored) == to_code_set(learned) and len(mac.stored) < 300
    later = to_code_set(mac.run(make_patterns(1, 300), learn=learn))
    assert len(later) > 20 and later <= to_code_set(learned)


@given(st.integers(0, 2**32), st.sampled_from([1, 7, 70]), st.sampled_from([3, 64, 130]))
def test_clean_up_selects_oldest_code_of_largest_overlap(seed, q, capacity):
    params = {"q": q, "k": 12, "recurrent": False, "seed": seed, "freeze_at": None}
    raw_mac = sparsey.Mac(200, **params)
    clean_mac = sparsey.Mac(200, stored_codes=capacity, **params)
    for frame in make_patterns(seed, 400):
        if not clean_mac.frozen:
            assert (raw_mac.run([frame]) == clean_mac.run([frame])).all()
    assert clean_mac.frozen == (len(clean_mac.stored) == capacity)
    probes = make_patterns(seed + 1, 20)
    mixtures = raw_mac.run(probes, learn=False)
    nearest = (mixtures[:, None] == clean_mac.stored).sum(axis=2).argmax(axis=1)
    expected = clean_mac.stored[nearest] if clean_mac.frozen else mixtures
    assert (clean_mac.run(probes, learn=False) == expected).all()


def test_code_ids_are_sequential_and_negative_when_inactive():
    mac = sparsey.Mac(200, recurrent=False)
    frames = make_patterns(2, 5)
    ids = []
    for frame in [*frames, *frames, np.zeros(200, bool)]:
        mac.step(np.flatnonzero(frame), learn=len(ids) < 5)
        ids.append(mac.code_id)
    assert ids == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, -1]
    mac.step(np.flatnonzero(make_patterns(3, 1)))
    assert mac.code_id == 5
    with pytest.raises(ConfigError, match="stored_codes"):
        _ = sparsey.Mac(200, freeze_at=None).stored


def test_code_ids_index_stored_codes_after_load(tmp_path):
    network = sparsey.hierarchy((16, 16), 2, stored_codes=20, clean_up="always")
    frames = make_patterns(3, 120, 256).reshape(-1, 16, 16)
    uninterrupted = Simulator(network)
    resumed = Simulator(network)
    result = uninterrupted.run(frames)
    resumed.run(frames[:15])
    resumed.save(tmp_path)
    resumed = Simulator.load(tmp_path)
    resumed.run(frames[15:])
    assert resumed.digest == uninterrupted.digest and uninterrupted.summary()["L1"]["frozen"] == 1
    for level in ("L1", "L2"):
        stored_codes = uninterrupted.state(level)["stored_codes"]
        ids = result[level].code_id
        expected = np.where(ids[..., None] < 0, -1, stored_codes[np.arange(len(stored_codes)), ids])
        assert (result[level].codes == expected).all()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("stored", 99, '"stored": code count 99 is outside'),
        ("stored", 1, '"code_index": mac 0 has 0 entries'),
        ("stored_codes", 16, '"stored_codes": winner 16 is outside'),
        ("stored_codes", -1, '"stored_codes": winner -1 is outside'),
        ("code_index", 21, '"code_index": entry 21 is outside'),
        ("code_members", 1 << 20, '"code_members": code id 20 is outside'),
    ],
)
def test_invalid_codebook_state_is_rejected(key, value, message):
    sim = Simulator(sparsey.hierarchy((8, 8), 1, stored_codes=20))
    with pytest.raises(StateError, match=message):
        sim.set_state("L1", {key: np.full_like(sim.state("L1")[key], value)})
