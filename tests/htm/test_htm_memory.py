import copy

import numpy as np
import pytest
from htm_oracles import DISTAL_PERMANENCE_SCALE, MemoryOracle, make_disjoint_codes
from hypothesis import given
from hypothesis import strategies as st

from cortex import htm
from cortex.errors import ConfigError, CorruptFileError, InputError
from cortex.protocol.group import derive_module_keys

SMALL_PARAMS = {"activation_threshold": 3, "min_threshold": 2, "new_synapses": 4}
SINGLE_BIT_PARAMS = {"activation_threshold": 1, "min_threshold": 1, "initial_permanence": 0.4}


@given(
    seed=st.integers(0, 999),
    cells=st.integers(1, 4),
    predicted_decrement=st.sampled_from([0, 0.05, 0.6]),
    segments=st.sampled_from([1, 2, 255]),
    synapses=st.sampled_from([3, 6, 255]),
    initial=st.sampled_from([0.21, 0.5]),
)
def test_memory_matches_oracle(seed, cells, predicted_decrement, segments, synapses, initial):
    limits = {"segments_per_cell": segments, "synapses_per_segment": synapses}
    permanence_params = {"predicted_decrement": predicted_decrement, "initial_permanence": initial}
    memory = htm.TemporalMemory(
        24, cells, seed, external=6, **SMALL_PARAMS, **limits, **permanence_params
    )
    oracle = MemoryOracle(
        memory.model, int(derive_module_keys(seed, "solo", np.zeros(1, np.int64))[0])
    )
    rng = np.random.default_rng(seed)
    codes = [np.sort(rng.choice(24, 5, replace=False)) for _ in range(6)]
    for step in range(90):
        columns = codes[step % 4 if rng.random() < 0.8 else rng.integers(6)]
        columns = codes[5] if 46 <= step < 60 else columns
        learn, external = rng.random() < 0.9, np.flatnonzero(rng.random(6) < 0.1)
        memory.step(columns, learn, external)
        oracle.step(columns.tolist(), learn, (24 * cells + external).tolist())
        assert memory.active_cells.tolist() == oracle.active
        assert memory.winner_cells.tolist() == oracle.winners
        assert memory.active_segments.tolist() == oracle.find_active_segments(set(oracle.active))
        assert memory.anomaly == pytest.approx(oracle.anomaly)
        if step == 50:
            memory = copy.deepcopy(memory)
    assert memory.segments().tolist() == sorted(oracle.segments)
    for segment, expected in oracle.segments.items():
        sources, permanences = memory.synapses(segment)
        assert memory.cell_of(segment) == expected.cell
        assert (
            dict(zip(sources, np.round(permanences * DISTAL_PERMANENCE_SCALE), strict=True))
            == expected.synapses
        )


def test_predicted_cells_become_active_in_columns_of_over_64_cells():
    memory = htm.TemporalMemory(80, 150, ties="random", initial_permanence=0.5)
    first, second = np.arange(40), np.arange(40, 80)
    memory.step(first)
    memory.step(second)
    expected = memory.winner_cells
    assert set(expected % 150 // 64) == {0, 1, 2}
    memory.reset()
    memory.step(first)
    memory.step(second)
    assert memory.active_cells.tolist() == expected.tolist()


def test_unsorted_columns_give_ascending_cells():
    memory = htm.TemporalMemory(40, 2)
    memory.step(np.array([7, 2, 30]))
    assert memory.active_cells.tolist() == [4, 5, 14, 15, 60, 61]


def run_back_and_forth(cells, **limits):
    memory, loop = (
        htm.TemporalMemory(8, cells, **SINGLE_BIT_PARAMS, **limits),
        [*range(8), *range(6, 0, -1)],
    )
    predictions, used_cells = [], set()
    for symbol in loop * 10:
        memory.step([symbol])
        predictions.append(memory.predicted.tolist())
        used_cells |= set(memory.winner_cells.tolist())
    return predictions[-14:], used_cells


def test_one_cell_per_column_predicts_both_neighbours():
    predictions, _ = run_back_and_forth(1)
    assert predictions[:8] == [[1], *([n - 1, n + 1] for n in range(1, 7)), [6]]


def test_two_cells_per_column_encode_direction():
    predictions, used_cells = run_back_and_forth(2, segments_per_cell=1, synapses_per_segment=1)
    assert predictions == [[n] for n in (*range(1, 8), *range(6, -1, -1))]
    assert set(range(16)) - used_cells == {1, 15}


def test_external_input_selects_branch():
    memory, (a, b, c) = (
        htm.TemporalMemory(external=80, activation_threshold=17),
        make_disjoint_codes(3),
    )
    cues = np.arange(80).reshape(2, 40)
    for episode in range(24):
        memory.reset()
        memory.step(a)
        memory.step((b, c)[episode % 2], external=cues[episode % 2])
    memory.reset()
    memory.step(a)
    assert np.isin(memory.predict(cues[1]), c).all()
    assert len(memory.predicted) > 30


def test_eviction_under_noise_keeps_connected_segments():
    memory, loop = htm.TemporalMemory(max_segments=2000), make_disjoint_codes(4)
    rng, sizes = np.random.default_rng(0), []
    for _ in range(6):
        memory.reset()
        for code in loop:
            memory.step(code)
    for _ in range(3):
        for active in rng.integers(0, 2048, (1000, 40)):
            memory.step(active)
        sizes.append(memory.nbytes)
    assert memory.segment_count == 2000
    assert sizes[0] == sizes[-1]
    memory.reset()
    memory.step(loop[0], learn=False)
    assert np.isin(loop[1], memory.predicted).all()


def test_segments_without_synapses_are_destroyed():
    memory, codes = htm.TemporalMemory(predicted_decrement=0.3), make_disjoint_codes(3)
    for second in (1, 2):
        memory.reset()
        memory.step(codes[0])
        memory.step(codes[second])
    assert sorted(memory.cell_of(memory.segments()) // 32) == codes[2].tolist()


def test_unreachable_activation_threshold_is_rejected():
    for arguments in ({"active": 4}, {"columns": 8}, {"new_synapses": 4}):
        with pytest.raises(ConfigError, match="could never predict"):
            htm.TemporalMemory(**arguments)
    memory = htm.TemporalMemory()
    with pytest.warns(UserWarning, match="over 4 active bits"):
        for _ in range(100):
            memory.step([1, 2, 3, 4])


def test_indices_are_converted_or_rejected():
    memory, active = htm.TemporalMemory(cells=1), make_disjoint_codes(1)[0]
    read_only = np.frombuffer(active.tobytes(), active.dtype)
    variants = [active.astype(dtype) for dtype in ("u2", "i4", ">i8", "u8")]
    for variant in (*variants, read_only, active[::-1], active.repeat(2), active.tolist()):
        memory.step(variant, learn=False)
        assert (memory.active_cells == active).all()
    for invalid in ([2048], np.array([-1]), np.array([-1], "i4"), active * 1.0, active[None], "ab"):
        with pytest.raises(InputError):
            memory.step(invalid)


def test_load_restores_predictions_and_rejects_truncated_file(tmp_path):
    memory, codes, path = htm.TemporalMemory(), make_disjoint_codes(5), tmp_path / "memory"
    for step in range(33):
        memory.step(codes[step % 5])
    memory.save(path)
    assert len(memory.predicted)
    assert (htm.TemporalMemory.load(path).predicted == memory.predicted).all()
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CorruptFileError):
        htm.TemporalMemory.load(path)


@pytest.mark.parametrize(
    ("rule", "min_permanence", "max_permanence"),
    [("none", 1, 1), ("synapse", 0, 0.3), ("segment", 0, 0.3), ("dropout", 0.4, 0.8)],
)
def test_steady_rules_limit_permanence_growth(rule, min_permanence, max_permanence):
    memory, (code,) = htm.TemporalMemory(cells=1, steady=rule), make_disjoint_codes(1)
    for _ in range(40):
        memory.step(code)
    assert (
        min_permanence
        <= np.mean([memory.synapses(s).permanences for s in memory.segments()])
        <= max_permanence + 0.02
    )


def test_gate_inhibits_new_and_habituated_input():
    gate, (a, b) = htm.AttentionGate(), make_disjoint_codes(2)
    assert [gate.step(code) for code in (a, a, a, a, b)] == [1, 0, 2, 2, 1]
    internally_gated = htm.TemporalMemory(steady="attention")
    externally_gated = htm.TemporalMemory()
    gate = htm.AttentionGate()
    for code in ([a] * 30 + [b]) * 3:
        internally_gated.step(code)
        externally_gated.step(code, inhibition=gate.step(code))
    assert 0 < internally_gated.synapse_count == externally_gated.synapse_count < 10 * 800


@pytest.mark.parametrize(
    ("columns", "cells", "limit", "noise_steps"),
    [(256, 2, 4, 200), (256, 1, 3, 1000), (512, 4, 2, 2000)],
)
def test_full_cell_evicts_unconnected_segments_first(columns, cells, limit, noise_steps):
    memory = htm.TemporalMemory(columns, cells, segments_per_cell=limit)
    loop, rng = make_disjoint_codes(6, columns=columns, active=20), np.random.default_rng(0)
    for _ in range(10):
        memory.reset()
        for code in loop:
            memory.step(code)
    for _ in range(noise_steps):
        memory.step(rng.choice(columns, 20, replace=False))
    memory.reset()
    memory.step(loop[0], learn=False)
    for code in loop[1:]:
        memory.step(code, learn=False)
        assert memory.anomaly == 0


@pytest.mark.parametrize(
    "params", [{}, {"ties": "random"}, {"cells": 2}, {"predicted_decrement": 0.01}]
)
@pytest.mark.parametrize("prefix_length", [0, 1, 3])
def test_hold_stays_predicted(params, prefix_length):
    memory, codes = htm.TemporalMemory(100, **params), make_disjoint_codes(4, 0, 100, 20)
    anomalies = []
    for code in [*codes[:prefix_length], *[codes[3]] * 400]:
        memory.step(code)
        anomalies.append(memory.anomaly)
    assert not any(anomalies[anomalies.index(0) :])
    assert memory.segment_count <= 20 * (prefix_length + 2)


@pytest.mark.parametrize(
    ("create", "value", "name"),
    [
        (htm.TemporalMemory, np.arange(40), "anomaly"),
        (htm.SequencePredictor, np.arange(40), "anomaly"),
        (lambda: htm.AnomalyLikelihood(warm_up=10), 0.0, "score"),
    ],
)
def test_load_keeps_last_anomaly(tmp_path, create, value, name):
    module = create()
    for _ in range(30):
        module.step(value)
    module.step(value + 100)
    module.save(tmp_path / "module")
    assert getattr(type(module).load(tmp_path / "module"), name) == getattr(module, name) > 0


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "bool"])
def test_flags_are_not_read_as_indices(dtype):
    (active,) = make_disjoint_codes(1, columns=400)
    flags = np.isin(np.arange(400), active).astype(dtype)
    memory, pooler = htm.TemporalMemory(400, cells=1), htm.SpatialPooler(400, 256)
    memory.step(flags)
    assert (memory.active_cells == active).all()
    assert (pooler.step(flags, learn=False) == pooler.step(active, learn=False)).all()
    with pytest.raises(InputError, match="flags"):
        pooler.step(flags[:300])
