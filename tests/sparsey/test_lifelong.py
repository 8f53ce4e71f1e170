import numpy as np
import pytest
from sparsey_inputs import make_random_frames

import cortex
from cortex import sparsey
from cortex.errors import ConfigError, InputError
from cortex.inputs.wander import wander


def make_noise(steps, seed=0, shape=(16, 16), density=0.1):
    return make_random_frames(steps, *shape, density=density, seed=seed)


def create_simulator(levels=2, **params):
    return cortex.Simulator(sparsey.hierarchy((16, 16), levels, **{"q": 16} | params))


def test_frozen_macs_keep_their_weights_after_load_and_emit_stored_codes(tmp_path):
    sim = create_simulator(k=64, lateral=True, stored_codes=500)
    sim.run(make_noise(10))
    sparsey.freeze(sim, "L1", [0, 2])
    sparsey.freeze(sim, "L2")
    before = sim.state("L1")
    sim = cortex.Simulator.load(sim.save(tmp_path))
    result = sim.run(make_noise(10, 1))
    after = sim.state("L1")
    for bundle in ("up", "lateral"):
        assert (before[bundle] != after[bundle]).any(axis=(1, 2)).tolist() == [0, 1, 0, 1]
    assert [summary["frozen"] for summary in sim.summary().values()] == [0.5, 1]
    assert np.array_equal(
        result["L1"].codes[:, 0], before["stored_codes"][0][result["L1"].code_id[:, 0]]
    )
    with pytest.raises(ConfigError, match="no mac 4"):
        sparsey.freeze(sim, "L1", [4])


def test_frozen_mac_emits_only_stored_codes():
    mac = sparsey.Mac(256)
    frames = make_noise(20).reshape(20, -1)
    stored = mac.run(frames[:5])
    mac.freeze()
    assert mac.frozen
    assert set(map(bytes, mac.run(frames[5:]))) <= set(map(bytes, stored))


def test_decay_keeps_repeated_inputs_and_clears_others():
    mac = sparsey.Mac(1024, recurrent=False, decay=20)
    repeated, unrepeated, *others = make_noise(1000, shape=(1024,), density=0.05)
    code = mac.run([repeated, unrepeated, repeated])[0]
    mac.run(others[:17])
    mac.run([unrepeated], learn=False)
    assert mac.familiarity == 1
    mac.run(others[17:])
    assert not mac.frozen
    assert np.array_equal(mac.run([repeated], learn=False)[0], code)
    assert mac.familiarity == 1
    mac.run([unrepeated], learn=False)
    assert mac.familiarity < 0.3


def test_decay_keeps_counts_consistent_and_runs_only_while_learning(tmp_path):
    sim = create_simulator(1, lateral=True, decay=7)
    sim.run(np.repeat(make_noise(30), [1, 3] * 15, axis=0))
    state = sim.state("L1")
    copy = cortex.Simulator.load(sim.save(tmp_path))
    for index, bundle in enumerate(("up", "lateral")):
        load = np.unpackbits(state[bundle].view(np.uint8), axis=2, bitorder="little").sum(axis=1)
        assert np.array_equal(load, state[f"{bundle}_load"])
        assert np.array_equal(load.sum(axis=1), state["weights_set"][:, index])
    assert np.array_equal(
        sim.run(make_noise(20, 1))["L1"].codes, copy.run(make_noise(20, 1))["L1"].codes
    )
    weights = sim.state("L1")["up"]
    sim.run(make_noise(30, 2), learn=False)
    assert np.array_equal(weights, sim.state("L1")["up"])


def test_fidelity_equals_direct_computation():
    frames = make_noise(300, density=0.03)
    starts = [50, 101, 150, 201]
    options = {"levels": 1, "grids": [(1, 1)], "stored_codes": 20, "persistence": 3}
    options |= {"min_active": 6}
    result = create_simulator(**options).run(frames, starts=starts)["L1"]
    active, hold_steps, matches = result.code_id[:, 0] >= 0, 0, []
    for step, frame in enumerate(frames):
        hold_steps = 0 if step in starts else hold_steps
        if active[step] and not hold_steps:
            stored_steps = np.flatnonzero(result.new[: step + 1, 0])
            sizes = np.maximum(frames[stored_steps].sum(axis=(1, 2)), frame.sum())
            stored_matches = (frames[stored_steps] & frame).sum(axis=(1, 2)) / sizes
            chosen = stored_matches[
                result.code_id[stored_steps, 0] == result.code_id[step, 0]
            ].mean()
            matches.append(
                (
                    stored_matches.max(),
                    chosen,
                    stored_matches[stored_steps < step].max(initial=0) < 0.2,
                )
            )
        hold_steps = (hold_steps - 1) % 3 if active[step] else 0
    monitor = sparsey.Monitor(create_simulator(**options), samples=10**6, tolerances=[0.2])
    monitor.run(frames[:140], starts=[50, 101])
    monitor.run(frames[140:], starts=[10, 61])
    row = monitor.table().loc["L1"]
    actual = row[["fidelity_nearest", "fidelity_chosen", "unmatched_0.2"]]
    np.testing.assert_allclose(actual, np.mean(matches, axis=0))
    assert (row.codes, row.frozen, row.steps_to_capacity) == (20, 1, 0)
    assert row.active == active.mean()


def test_novelty_is_counted_in_frozen_macs_and_excludes_repeats():
    monitor = sparsey.Monitor(create_simulator(k=64))
    monitor.run(make_noise(8))
    first = monitor.table()
    assert first.novel_per_frame.tolist() == pytest.approx([1, 0.5], abs=0.05)
    monitor.run(make_noise(8), starts=[0])
    second = monitor.table()
    assert second.novel_per_choice.tolist() == [0, 0]
    assert second.fidelity_nearest.min() > 0.95
    assert np.isinf(second.steps_to_capacity).all()
    sparsey.freeze(monitor.sim, "L1")
    monitor.run(make_noise(8, 1))
    frozen = monitor.table().loc["L1"]
    assert frozen.novel_per_choice > 0.9
    assert frozen.new_per_frame == 0


def test_steps_to_capacity_predicts_freezing():
    monitor = sparsey.Monitor(create_simulator(1, k=256, freeze_at=0.05))
    monitor.run(make_noise(40))
    remaining_steps = monitor.table().steps_to_capacity["L1"]
    monitor.run(make_noise(int(0.8 * remaining_steps), 1))
    assert monitor.table().frozen["L1"] == 0
    monitor.run(make_noise(int(0.6 * remaining_steps), 2))
    assert monitor.table().frozen["L1"] == 1


def test_fidelity_is_nan_after_unmonitored_learning():
    sim = create_simulator()
    sim.run(make_noise(5))
    monitor = sparsey.Monitor(sim)
    monitor.run(make_noise(5, 1))
    assert monitor.table().fidelity_nearest.isna().all()


def test_wander_is_seeded_and_yields_distinct_views():
    clips = [make_noise(3, shape=(60, 80), density=0.5).astype(np.uint8) * 255]
    first, second = (wander(clips, (12, 16), 8, seed=1) for _ in range(2))
    views = np.concatenate([next(first) for _ in range(50)])
    assert np.array_equal(views[:8], next(second))
    assert len(set(map(bytes, views))) == 400
    with pytest.raises(InputError, match="uint8"):
        next(wander([np.zeros((3, 4))], (2, 2), 1))
