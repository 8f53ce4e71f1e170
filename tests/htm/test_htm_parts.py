import pickle
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from htm_oracles import make_disjoint_codes
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import norm

from cortex import htm
from cortex.errors import ConfigError, InputError


def compute_overlap(encoder, first, second):
    return np.isin(encoder.encode(first), encoder.encode(second)).mean()


@given(st.floats(-20, 120))
def test_scalar_codes_are_contiguous(value):
    start = int(np.clip(value / 100, 0, 1) * 379 + 0.5)
    assert htm.ScalarEncoder(0, 100).encode(value).tolist() == list(range(start, start + 21))
    start = int(value / 100 % 1 * 400 + 0.5)
    periodic = htm.ScalarEncoder(0, 100, periodic=True).encode(value)
    assert periodic.tolist() == sorted((start + np.arange(21)) % 400)


@given(st.integers(-(10**12), 10**12), st.integers(0, 20))
def test_random_scalar_overlap_decreases_with_distance(value, distance):
    encoder = htm.RandomScalarEncoder()
    assert len(encoder.encode(value)) == 21
    assert round(21 * compute_overlap(encoder, value, value + distance)) == 21 - distance


@pytest.mark.parametrize(("size", "active", "seed"), [(400, 21, 0), (84, 21, 1), (128, 7, 2)])
def test_random_scalar_neighbours_differ(size, active, seed):
    encoder = htm.RandomScalarEncoder(size, active, seed)
    codes = np.array([encoder.encode(value) for value in range(-200, 1000)])
    assert ((codes[1:] != codes[:-1]).sum(axis=1) == 1).all()
    assert (pickle.loads(pickle.dumps(encoder)).encode(7) == encoder.encode(7)).all()


def test_only_a_stored_random_scalar_table_keeps_equal_neighbours():
    stored = {"size": 400, "active": 21, "seed": 0, "resolution": 1.0}
    encoder = htm.RandomScalarEncoder.from_table(stored)
    assert sum(compute_overlap(encoder, value, value + 1) == 1 for value in range(999)) == 44
    assert htm.RandomScalarEncoder.from_table({"resolution": 2}).distinct


def test_category_and_coordinate_overlaps():
    categories, coordinates = htm.CategoryEncoder(), htm.CoordinateEncoder()
    assert compute_overlap(categories, "cat", "cat") == 1
    assert (
        max(compute_overlap(categories, "cat", second) for second in ("dog", -1, 10**9, 10**30))
        < 0.3
    )
    assert compute_overlap(coordinates, (3, -4), (4, -4)) > 0.7
    assert compute_overlap(coordinates, (3, -4), (40, -4)) < 0.2
    assert htm.encode_all([categories, coordinates], ["cat", (0, 0)]).max() >= categories.bits


def test_missing_values_have_no_bits_and_text_is_rejected():
    for value in (None, np.nan, np.inf):
        assert not len(htm.ScalarEncoder(0, 1).encode(value))
    with pytest.raises(InputError):
        htm.ScalarEncoder(0, 1).encode("much")


def test_date_encoder_uses_local_clock_time(monkeypatch):
    encoder = htm.DateEncoder(weekend=21, season=21)
    assert compute_overlap(encoder, "2024-03-03 23:59", "2024-03-04 00:00") > 0.95
    assert compute_overlap(htm.DateEncoder(0, 0, 21), "2024-03-02 12:00", "2024-03-04 12:00") == 0
    assert compute_overlap(encoder, "2024-03-31 01:59+01:00", "2024-03-31 03:00+02:00") > 0.9
    code = encoder.encode(np.datetime64("2024-03-31T02:30"))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        for zone in (None, ZoneInfo("Asia/Tokyo")):
            assert (encoder.encode(datetime(2024, 3, 31, 2, 30, tzinfo=zone)) == code).all()
    time.tzset()


@pytest.mark.parametrize("seed", range(3))
def test_undersized_encoder_is_rejected_for_any_seed(seed):
    with pytest.raises(ConfigError, match="cannot keep values apart"):
        htm.RandomScalarEncoder(size=40, active=21, seed=seed)


def test_classifier_matches_softmax_regression():
    classifier, rng = htm.Classifier(50, rate=2.0), np.random.default_rng(0)
    weights, known_labels = np.zeros((50, 20)), []
    for label in rng.integers(0, 20, 300).tolist():
        active = rng.choice(50, 5, replace=False)
        classifier.learn(active, label)
        if label not in known_labels:
            known_labels.append(label)
        error = np.equal(known_labels, label) - softmax(
            weights[active][:, known_labels].sum(axis=0)
        )
        if len(known_labels) == 1:
            error = 1 - expit(weights[active, label].sum())
        weights[np.ix_(active, known_labels)] += 2 / 5 * error
    chances = softmax(weights[active][:, known_labels].sum(axis=0))
    assert classifier.predict(active) == known_labels[chances.argmax()]
    assert classifier.chances == pytest.approx(
        dict(zip(known_labels, chances, strict=True)), abs=1e-4
    )


@pytest.mark.parametrize(
    ("starts", "repeat_count"), [((0, 19), 100), ((0, 10), 100), ((0, 15, 30), 1000), ((0, 19), 1)]
)
def test_classifier_keeps_labels_that_were_learned_in_blocks(starts, repeat_count):
    classifier = htm.Classifier(100)
    patterns = dict(zip("abc", [np.arange(start, start + 20) for start in starts], strict=False))
    for label, pattern in patterns.items():
        for _ in range(repeat_count):
            classifier.learn(pattern, label)
    assert [*map(classifier.predict, patterns.values())] == [*patterns]


def test_label_type_does_not_affect_state_size(tmp_path):
    classifier, codes, labels = htm.Classifier(2048), make_disjoint_codes(3), [-1, 10**9, "cat"]
    assert classifier.predict(codes[0]) is None
    size = classifier.nbytes
    for code, label in [*zip(codes, labels, strict=True)] * 3:
        classifier.learn(code, label)
    classifier.save(tmp_path / "classifier")
    assert [*map(htm.Classifier.load(tmp_path / "classifier").predict, codes)] == labels
    assert classifier.nbytes == size


def test_predictor_predicts_two_steps_ahead():
    names, numbers = htm.Predictor(2048, 2), htm.Predictor(2048, 2, resolution=0.5)
    codes = make_disjoint_codes(5)
    predictions = [
        (names.step(codes[i % 5], "abcde"[i % 5]), numbers.step(codes[i % 5], 10.0 * (i % 5)))
        for i in range(100)
    ]
    assert [name for name, _ in predictions[-5:]] == [*"cdeab"]
    assert [number for _, number in predictions[-5:]] == pytest.approx([20, 30, 40, 0, 10], abs=0.1)


def test_likelihood_matches_normal_tail():
    likelihood, raw = htm.AnomalyLikelihood(window=100, warm_up=50), np.full(300, 0.9)
    raw[:290] = np.random.default_rng(0).random(290) ** 4
    smoothed = np.array([raw[max(i - 9, 0) : i + 1].mean() for i in range(300)])
    for i, value in enumerate(raw):
        past = smoothed[max(i - 100, 0) : i]
        tail = norm.sf(smoothed[i], past.mean(), max(past.std(), 0.0003**0.5)) if i >= 50 else 0.5
        assert 1 - likelihood.step(value) == pytest.approx(tail, 0.02)
        assert likelihood.score == pytest.approx(np.log10(tail) / -10, abs=1e-3)
        assert likelihood.step(np.nan) == 0.5
