import pickle

import numpy as np
import pytest
from sparsey_inputs import make_random_frames

import cortex
from cortex import sparsey
from cortex.errors import ConfigError, InputError


def train_hierarchy(sequences, **options):
    sim = cortex.Simulator(sparsey.hierarchy((32, 32), 3, k=64, **options))
    steps = sequences.shape[1]
    result = sim.run(sequences.reshape(-1, 32, 32), starts=np.arange(len(sequences)) * steps)
    return sim, result


def compute_jaccard_index(actual, expected):
    return (actual & expected).sum() / (actual | expected).sum()


def test_mac_recalls_from_noisy_cue_without_affecting_current_sequence():
    mac = sparsey.Mac(1024)
    sequences = make_random_frames(5, 8, 1024, density=0.05)
    for frames in sequences:
        mac.reset()
        codes = mac.run(frames)
    mac.reset()
    mac.run(sequences[-1][:4], learn=False)
    for frames in sequences:
        recalled = mac.recall(frames[0] ^ make_random_frames(1024, density=0.01, seed=1), 9)
        assert np.array_equal(recalled[:8], frames)
        assert not recalled[8].any()
    assert np.array_equal(mac.step(np.flatnonzero(sequences[-1][4]), learn=False), codes[4])
    assert mac.strict_familiarity == 1
    assert np.array_equal(mac.decode(codes[2]), sequences[-1][2])


def test_pickled_mac_continues_identically_mid_sequence():
    mac = sparsey.Mac(1024)
    frames = make_random_frames(12, 1024, density=0.05)
    mac.run(frames[:6])
    mac.recall(frames[0])
    copy = pickle.loads(pickle.dumps(mac))
    assert np.array_equal(copy.run(frames[6:]), mac.run(frames[6:]))
    assert np.array_equal(copy.recall(frames[0], 12), frames)


def test_sequences_with_shared_middle_are_recalled_separately():
    mac = sparsey.Mac(1024)
    distinct_frames = make_random_frames(6, 1024, density=0.05)
    sequences = distinct_frames[[[0, 1, 2, 3], [4, 1, 2, 5]]]
    for frames in sequences:
        mac.reset()
        mac.run(frames)
    assert np.array_equal([mac.recall(frames[0], 4) for frames in sequences], sequences)


@pytest.mark.parametrize(
    "options", [{"top_down": True}, {"overlap": 1}, {"stored_codes": 64, "clean_up": "always"}]
)
def test_hierarchy_recalls_pixels(options):
    sequences = make_random_frames(4, 8, 32, 32)
    sequences[:, 3, :8] = False  # some macs must become inactive, then active again
    sim, _ = train_hierarchy(sequences, lateral=True, **options)
    digest = sim.digest
    recaller = sparsey.Recaller(sim)
    recalled = np.array([recaller.recall(frames[0], 8) for frames in sequences])
    assert compute_jaccard_index(recalled, sequences) > 0.97
    assert sim.digest == digest


def test_every_level_decodes_to_first_frame_of_its_code():
    sequences = make_random_frames(3, 8, 32, 32)
    sequences[..., :8, :8] = False
    sim, result = train_hierarchy(sequences)
    for level in result:
        decoded = sparsey.Recaller(sim).decode(level, result[level].codes[::4])
        assert compute_jaccard_index(decoded, sequences.reshape(-1, 32, 32)[::4]) > 0.97


def test_recall_is_identical_on_actors(ray_instance):
    sequences = make_random_frames(2, 6, 32, 32)
    sim, _ = train_hierarchy(sequences, lateral=True, top_down=True)
    local, remote = (
        sparsey.Recaller(sim, actors=actor_count).recall(sequences[0, :2], 6)
        for actor_count in (0, 2)
    )
    assert np.array_equal(local, remote)
    assert local[5].any()


def test_invalid_recall_and_decode_calls_are_rejected():
    frames = make_random_frames(1, 2, 32, 32)
    with pytest.raises(ConfigError, match="stores no order"):
        sparsey.Recaller(train_hierarchy(frames)[0]).recall(frames[0, 0])
    with pytest.raises(InputError, match="shape"):
        sparsey.Recaller(train_hierarchy(frames, lateral=True)[0]).recall(np.zeros((9, 9), bool))
    with pytest.raises(ConfigError, match="recurrent"):
        sparsey.Mac(64, recurrent=False).recall(np.zeros(64, bool))
    with pytest.raises(InputError, match="-1 to 19"):
        sparsey.Mac(64).decode(np.full(70, 20))


def test_catalog_ranks_items_by_input_similarity():
    order = np.arange(1024)
    mac = sparsey.Mac(1024, recurrent=False)
    catalog = sparsey.Catalog()
    for name, start in (("far", 500), ("near", 15), ("same", 0)):
        catalog.add(name, mac.step(order[start : start + 50]))
    ranking = catalog.rank(mac.step(order[:50], learn=False))
    assert [name for name, _ in ranking] == ["same", "near", "far"]
    assert ranking[0][1] == 1


def test_catalog_scores_sequences_of_any_length_and_skips_inactive_steps():
    catalog = sparsey.Catalog()
    inactive = [-1, -1]
    catalog.add("a", [[[1, 2], inactive], [[3, 4], [5, 6]]])
    catalog.add("b", [[[1, 0], inactive]])
    query = [[[1, 2], inactive], [inactive, inactive], [[3, 4], inactive]]
    assert catalog.likelihoods(query).tolist() == [0.75, 0.25]
    assert sparsey.Catalog().rank([1, 2]) == []
    with pytest.raises(InputError, match="shape"):
        catalog.rank([1, 2, 3])
