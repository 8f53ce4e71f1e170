import numpy as np
import pytest
from sparsey_inputs import make_fixed_size_frames

import cortex
from cortex import sparsey


def make_frames(seed, steps, inputs=1024, active_count=50):
    return make_fixed_size_frames(steps, inputs, active_count=active_count, seed=seed)


def compute_overlap(a, b):
    return float((a == b).mean())


def run_as_separate_sequences(mac, frames, learn=True):
    codes = []
    for frame in frames:
        mac.reset()
        codes.append(mac.step(np.flatnonzero(frame), learn))
    return np.array(codes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("q", "k"), [(70, 20), (16, 16)])
def test_learned_input_retrieves_its_code_while_learning(seed, q, k):
    mac = sparsey.Mac(1024, q, k, seed=seed)
    frames = make_frames(seed, 40)
    assert (
        compute_overlap(
            run_as_separate_sequences(mac, frames), run_as_separate_sequences(mac, frames)
        )
        >= 0.97
    )
    assert mac.familiarity == 1


def test_learned_sequence_retrieves_its_codes():
    mac = sparsey.Mac(1024)
    frames = make_frames(0, 50)
    first = mac.run(frames)
    mac.reset()
    assert compute_overlap(first, mac.run(frames)) >= 0.97


@pytest.mark.parametrize("seed", range(3))
def test_code_overlap_falls_with_input_overlap(seed):
    order = np.random.default_rng(seed).permutation(1024)
    overlaps = []
    for shared_count in (50, 40, 33, 25, 0):
        mac = sparsey.Mac(1024, recurrent=False, seed=seed)
        code = mac.step(order[:50])
        overlaps.append(
            compute_overlap(code, mac.step(order[50 - shared_count : 100 - shared_count]))
        )
    assert overlaps[0] == 1
    assert overlaps[0] > overlaps[1] > overlaps[2] > overlaps[4]
    assert max(overlaps[3:]) < 0.2


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_codes_stay_distinct_after_freezing(seed, recurrent):
    mac = sparsey.Mac(1024, recurrent=recurrent, seed=seed)
    frames = make_frames(seed, 10_200)
    first = mac.run(frames[:10_000])[:50]
    assert mac.frozen
    unrelated = mac.run(frames[10_000:])
    assert compute_overlap(unrelated[:100], unrelated[100:]) < 0.15
    mac.reset()
    assert compute_overlap(first, mac.run(frames[:50])) >= 0.9


def test_back_off_tolerates_dropped_frame_and_strict_familiarity_falls():
    mac = sparsey.Mac(1024)
    frames = make_frames(0, 6)
    codes = mac.run(frames)
    mac.reset()
    assert compute_overlap(mac.run(frames[[0, 1, 3]], learn=False), codes[[0, 1, 3]]) == 1
    assert mac.familiarity == 1
    assert mac.strict_familiarity < 0.2


def test_back_off_keeps_valid_context_under_noise():
    frames = make_frames(0, 40, inputs=100, active_count=20)
    noisy = frames ^ make_frames(1, 40, inputs=100, active_count=12)
    overlaps = []
    for back_off in (0.93, None):
        mac = sparsey.Mac(100, 100, 40, back_off=back_off)
        codes = mac.run(frames)
        mac.reset()
        overlaps.append(compute_overlap(mac.run([frames[0], *noisy[1:]], learn=False), codes))
    assert overlaps[0] == overlaps[1] == 1


def test_step_and_run_agree_across_windows():
    frames = make_frames(0, 700)
    stepped = sparsey.Mac(1024)
    codes = [stepped.step(np.flatnonzero(frame)) for frame in frames]
    np.testing.assert_array_equal(sparsey.Mac(1024).run(frames), codes)


def test_mac_is_inactive_outside_active_range():
    mac = sparsey.Mac(64, min_active=3, max_active=5)
    assert [(mac.step(range(active_count)) >= 0).all() for active_count in (0, 2, 3, 5, 6)] == [
        0,
        0,
        1,
        1,
        0,
    ]


def test_persistence_doubles_per_level():
    frames = make_frames(0, 8, active_count=200).reshape(8, 32, 32)
    result = cortex.Simulator(sparsey.hierarchy((32, 32), 3, q=16, k=16)).run(frames)
    changes = [(np.diff(result[name].codes, axis=0) != 0).any(axis=(1, 2)).sum() for name in result]
    assert changes == [7, 3, 1]


def test_strided_read_only_and_repeated_indices_are_converted():
    active = np.arange(40, dtype=np.uint8)
    active.flags.writeable = False
    expected = sparsey.Mac(64).step(list(range(0, 40, 2)))
    for indices in (active[::2], np.tile(active[::2], 2), active[::2][::-1]):
        np.testing.assert_array_equal(sparsey.Mac(64).step(indices), expected)


@pytest.mark.parametrize("active", [[64], [-1], [0.5], [[1]], np.ones(63, bool), "ab", None])
def test_invalid_indices_are_rejected(active):
    with pytest.raises(cortex.CortexError) as error:
        sparsey.Mac(64).step(active)
    assert isinstance(error.value, ValueError)


def test_too_many_active_bits_are_rejected():
    with pytest.raises(cortex.CortexError, match="65,535"):
        sparsey.Mac(70_000, q=2, k=2).step(np.arange(70_000))
