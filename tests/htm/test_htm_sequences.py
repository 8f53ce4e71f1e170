import pickle
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
from htm_oracles import make_disjoint_codes
from hypothesis import given
from hypothesis import strategies as st

from cortex import htm

CODES = dict(
    zip("0123456789abcdefghijklmnopqrstuvwxyzABCDXY", make_disjoint_codes(42), strict=True)
)
LOOP = "012234556765433221"


def run_text(predictor, text, learn=True, reset=True):
    if reset:
        predictor.reset()
    anomalies = []
    for symbol in text:
        predictor.step(CODES[symbol], learn)
        anomalies.append(predictor.anomaly)
    return anomalies


def get_probability(predictor, symbol):
    return predictor.expected[CODES[symbol]].mean()


def measure_accuracy(loop, passes, noise=0, codes=CODES, columns=2048):
    predictor = htm.SequencePredictor(columns)
    rng = np.random.default_rng(0)
    is_correct = []
    for symbol, next_symbol in pairwise(loop * passes + loop[0]):
        predictor.step(
            np.append(rng.permutation(codes[symbol])[noise:], rng.integers(0, 2048, noise))
        )
        is_correct.append(np.array_equal(predictor.predicted, codes[next_symbol]))
    return np.mean(is_correct[-len(loop) :])


def test_loop_with_repeats_is_predicted():
    assert measure_accuracy(LOOP, 4) == 1
    assert measure_accuracy(LOOP, 30, noise=8) == 1
    assert measure_accuracy(LOOP, 4, codes={str(n): [n] for n in range(8)}, columns=8) == 1


def test_overlapping_codes_are_distinguished():
    assert measure_accuracy(LOOP, 30, codes={str(n): np.arange(40) + 8 * n for n in range(8)}) == 1


@given(st.lists(st.tuples(st.sampled_from("0123"), st.integers(1, 4)), min_size=2, max_size=25))
def test_random_loops_with_repeats_are_predicted(holds):
    assert measure_accuracy("".join(symbol * length for symbol, length in holds), 10) == 1


def test_shared_subsequences_keep_their_context():
    predictor = htm.SequencePredictor()
    for text in ("ABCD", "XBCY") * 20:
        run_text(predictor, text)
    for text, correct, incorrect in (("ABC", "D", "Y"), ("XBC", "Y", "D")):
        run_text(predictor, text, False)
        assert (
            get_probability(predictor, correct),
            get_probability(predictor, incorrect),
        ) == pytest.approx((1, 0), abs=1e-3)


@pytest.mark.parametrize("hold", [50, 1000])
def test_hold_end_is_predicted_and_overrun_is_anomalous(hold):
    predictor, text = htm.SequencePredictor(), "abc" + "d" * hold + "efg"
    for _ in range(2):
        run_text(predictor, text)
    assert max(run_text(predictor, text, False)[1:]) == 0
    run_text(predictor, text[:-4], False)
    assert (get_probability(predictor, "d"), get_probability(predictor, "e")) == (1, 0)
    run_text(predictor, "d", False, reset=False)
    assert (get_probability(predictor, "d"), get_probability(predictor, "e")) == (0, 1)
    assert min(run_text(predictor, "d" * 20, reset=False)) == 1


def test_outlier_hold_keeps_learned_counts():
    predictor, text = htm.SequencePredictor(), "abc" + "d" * 50 + "efg"
    for episode in [text] * 20 + ["abc" + "d" * 3000 + "efg"]:
        run_text(predictor, episode)
    run_text(predictor, text[:-3], False)
    assert get_probability(predictor, "e") == pytest.approx(20 / 21)


def test_state_size_is_bounded_under_jitter_and_noise():
    predictor, rng = htm.SequencePredictor(), np.random.default_rng(0)
    sizes = []
    for _ in range(300):
        anomalies = run_text(predictor, "abc" + "d" * rng.integers(45, 56) + "efg", reset=False)
        sizes.append(predictor.nbytes)
    assert sizes[-1] == sizes[100]
    assert max(anomalies) < 0.1
    predictor = htm.SequencePredictor(patterns=64, contexts=256, fast={"max_segments": 1000})
    for _ in range(3):
        for active in rng.integers(0, 2048, (1000, 40)):
            predictor.step(active)
        sizes.append(predictor.nbytes)
    assert sizes[-1] == sizes[-3]


@pytest.mark.parametrize("reset", [True, False])
@pytest.mark.parametrize(
    "mixture",
    [
        {"xyA": 500, "xyB": 10},
        {"xyA": 2000, "xyB": 2},
        {"qwertxxxuiop": 200, "qweabxxxuiop": 200, "qwertzzzuiop": 4, "123456789": 200},
    ],
)
def test_probabilities_match_successor_frequencies(mixture, reset):
    predictor, counts = htm.SequencePredictor(), defaultdict(Counter)
    for text in np.random.default_rng(0).permutation(list(Counter(mixture).elements())):
        run_text(predictor, text, reset=reset)
        for length in range(2, len(text)):
            counts[text[:length]][text[length]] += 1
    for prefix, successors in counts.items():
        run_text(predictor, prefix, False)
        for symbol, count in successors.items():
            assert get_probability(predictor, symbol) == pytest.approx(
                count / successors.total(), 0.05
            )


def test_missing_columns_are_anomalous():
    predictor = htm.SequencePredictor()
    run_text(predictor, "abcabcabca")
    predictor.step(CODES["b"][:10])
    assert predictor.anomaly == pytest.approx(0.75)


def test_fast_layer_predicts_from_partial_pattern():
    predictor = htm.SequencePredictor(similarity=0.95)
    for _ in range(8):
        run_text(predictor, "abc")
    predictor.reset()
    predictor.step(CODES["a"][:36], learn=False)
    assert predictor.predicted.tolist() == CODES["b"].tolist()


def test_pickle_during_hold_continues_identically():
    predictor, text = (
        htm.SequencePredictor(),
        "".join(np.random.default_rng(0).choice([*"aaabc"], 400)),
    )
    run_text(predictor, text[:200] + "aa")
    restored = pickle.loads(pickle.dumps(predictor))
    assert run_text(predictor, text, reset=False) == run_text(restored, text, reset=False)
    assert (predictor.expected == restored.expected).all()
