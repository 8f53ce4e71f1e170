import pickle

import numpy as np
import pytest
from sequence_oracle import OracleMemory
from sparsey_inputs import make_fixed_size_frames

import cortex
from cortex.protocol.group import derive_module_keys
from cortex.sparsey import SequenceMemory


def make_frames(*shape, features=100, active_count=20, seed=0):
    return make_fixed_size_frames(*shape, features, active_count=active_count, seed=seed)


def compute_accuracy(memory, cues, sequences):
    actual = np.array([memory.recall(cue, len(sequences[0])) for cue in cues])[:, 1:]
    expected = sequences[:, 1:]
    return (2 * (actual & expected).sum() - expected.sum()) / max(actual.sum(), 1)


@pytest.mark.parametrize("rule", ["thrifty", "1996"])
@pytest.mark.parametrize(
    ("features", "k", "active_count", "sequence_count"), [(40, 8, 12, 75), (31, 11, 9, 130)]
)
def test_memory_equals_oracle_from_empty_to_overloaded(
    rule, features, k, active_count, sequence_count
):
    memory = SequenceMemory(features, k, 3, rule)
    key = derive_module_keys(3, "sequences", np.zeros(1, np.int64))[0]
    oracle = OracleMemory(features, k, key, rule == "1996")
    stored = []
    for index, frames in enumerate(
        make_frames(2 * sequence_count, 8, features=features, active_count=active_count)
    ):
        cue = memory.learn(frames)
        code = oracle.learn_sequence(frames)
        assert np.array_equal(np.flatnonzero(cue >= 0) * k + cue[cue >= 0], code)
        stored.append((cue, code))
        cue, code = stored[index // 2]
        assert np.array_equal(memory.recall(cue, 9), oracle.recall_sequence(code, 9))
    assert np.bitwise_count(memory.weights).sum() == oracle.weights.sum()


@pytest.mark.parametrize(("rule", "sequence_count"), [("1996", 3000), ("thrifty", 6168)])
def test_weights_alone_recall_at_capacity(rule, sequence_count):
    memory = SequenceMemory(rule=rule)
    sequences = make_frames(sequence_count, 10)
    cues = [memory.learn(frames) for frames in sequences]
    copy = SequenceMemory(seed=1, rule=rule)
    assert copy.weights.size * 8 == 15_840_000
    assert compute_accuracy(copy, cues[::20], sequences[::20]) <= 0
    copy.weights[:] = memory.weights
    assert compute_accuracy(copy, cues[::20], sequences[::20]) >= 0.97


def test_sequences_of_few_distinct_frames_do_not_merge():
    distinct_frames = np.repeat(np.eye(5, dtype=bool), 20, axis=1)
    memory = SequenceMemory()
    sequences = distinct_frames[np.random.default_rng(0).integers(5, size=(1000, 10))]
    assert compute_accuracy(memory, [memory.learn(frames) for frames in sequences], sequences) == 1


def test_frames_may_differ_in_size_and_recall_ends_with_sequence():
    frames = np.array(
        [
            make_frames(active_count=active_count, seed=active_count)
            for active_count in (20, 3, 100, 8, 45, 1, 0)
        ]
    )
    memory = SequenceMemory()
    assert np.array_equal(memory.recall(memory.learn(frames[:6]), 7), frames)


def test_recall_with_over_255_active_features():
    memory = SequenceMemory(600, 5)
    sequences = make_frames(3, 4, features=600, active_count=300)
    assert compute_accuracy(memory, [memory.learn(frames) for frames in sequences], sequences) == 1


def test_recall_tolerates_wrong_and_missing_cue_winners():
    memory = SequenceMemory()
    sequences = make_frames(1000, 10)
    cues = np.array([memory.learn(frames) for frames in sequences])[:50]
    for cue in cues:
        active_features = np.flatnonzero(cue >= 0)
        cue[active_features[:3]] = (cue[active_features[:3]] + 1) % 40
        cue[active_features[3:6]] = -1
    assert compute_accuracy(memory, cues, sequences[:50]) > 0.99


def test_pickled_memory_and_assigned_weights_continue_learning():
    memory = SequenceMemory(k=8)
    sequences = make_frames(160, 10)
    cues = [memory.learn(frames) for frames in sequences[:80]]
    copy = pickle.loads(pickle.dumps(memory))
    assigned = SequenceMemory(k=8)
    assigned.weights = memory.weights
    for frames in sequences[80:]:
        assert np.array_equal(memory.learn(frames), copy.learn(frames))
        cues.append(assigned.learn(frames))
    assert np.array_equal(memory.weights, copy.weights)
    assert compute_accuracy(assigned, cues, sequences) > 0.99


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda memory: memory.learn(np.ones((3, 99), bool)), "shape"),
        (lambda memory: memory.learn(np.ones((0, 100), bool)), "at least one frame"),
        (lambda memory: memory.learn(np.full((3, 100), 0.5)), "0 or 1"),
        (
            lambda memory: memory.learn(make_frames(3) & [[True], [False], [True]]),
            "frame 2 could never",
        ),
        (lambda memory: memory.recall(make_frames()), "cue must be a code"),
        (lambda memory: memory.recall(np.full(100, 40)), "0 to 39"),
        (lambda memory: memory.recall(np.zeros(100, int), -1), "steps"),
        (lambda memory: memory.recall(np.zeros(100, int), 10**13), "memory"),
        (lambda memory: setattr(memory, "weights", np.zeros(3, np.uint8)), "uint8 of shape"),
        (lambda memory: SequenceMemory(16_000, 4000), "memory"),
        (lambda memory: SequenceMemory(rule="1996").learn(np.tri(100)[4:8]), "same number"),
    ],
)
def test_invalid_input_is_rejected_and_sets_no_weights(call, message):
    memory = SequenceMemory()
    with pytest.raises(cortex.CortexError, match=message):
        call(memory)
    assert memory.saturation == 0
