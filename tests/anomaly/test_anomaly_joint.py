import pickle

import numpy as np
import pytest

from cortex import Input, Level, Network, Simulator, Subscription
from cortex.anomaly import AnomalyDetector, Detector, Joint, JointDetector
from cortex.errors import InputError


def make_columns(seed, column_count=4, row_count=1600):
    """Return columns that follow one signal, with independent noise."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, 1)) + rng.normal(0, 0.1, (row_count, column_count))


@pytest.mark.parametrize(
    ("seed", "column_count", "scale"), [(20, 3, 1), (21, 4, 1e6), (22, 8, 1e-6)]
)
def test_broken_relation_raises_an_alarm_and_names_its_column(seed, column_count, scale):
    values = make_columns(seed, column_count)
    values[1500:, 1] *= -1
    values[:, 0] *= scale
    results = JointDetector(column_count).run(values)
    alarm_row = 1500 + np.argmax(results.scores[1500:] >= 0.5)
    assert results.scores[1200:1500].max() < 0.5 <= results.scores[alarm_row]
    assert alarm_row < 1510
    assert results.responsibilities[alarm_row].argmax() == 1
    assert results.responsibilities[alarm_row].sum() == pytest.approx(1)
    assert results.column_scores[1500:1510].max() < 0.5


@pytest.mark.parametrize("seed", [20, 21, 22])
def test_broken_nonlinear_relation_raises_an_alarm(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, (1600, 2))
    angles[:1500, 1] = angles[:1500, 0] + np.pi / 2  # a circle, which has no correlation
    scores = JointDetector(2).run(np.sin(angles) + rng.normal(0, 0.02, angles.shape)).scores
    assert scores[1200:1500].max() < 0.5 <= scores[1500:1520].max()


@pytest.mark.parametrize("glitch_row", [0, 10, 300])
def test_glitch_does_not_hide_a_later_broken_relation(glitch_row):
    values = make_columns(20)
    values[glitch_row, 1] = -9999
    values[1500:, 1] *= -1
    assert JointDetector(4).run(values).scores[1500:1510].max() >= 0.5


def test_every_spike_in_one_column_raises_an_alarm():
    values = np.random.default_rng(20).normal(size=(2501, 3))
    values[500::500, 2] += 400
    results = JointDetector(3).run(values)
    assert (results.scores[500::500] >= 0.5).all()
    assert (results.responsibilities[500::500].argmax(axis=1) == 2).all()


def test_grade_rises_while_columns_fluctuate_within_their_range():
    rng = np.random.default_rng(20)
    values = np.sin(np.arange(1600)[:, None] / 50 + [0, 1, 2, 3]) + rng.normal(0, 0.01, (1600, 4))
    values[1400:1500] += rng.normal(0, 0.1, (100, 4))
    scores = JointDetector(4).run(values).scores
    assert scores[1420:1500].min() > 1.5 * np.quantile(scores[700:1400], 0.99)


def test_missing_values_and_constant_columns_raise_no_alarm():
    values = make_columns(20, 5)
    values[:, 4] = 7
    values[:600, 0] = values[1::2, 1] = values[1200:1400, 2] = values[900] = np.nan
    results = JointDetector(5).run(values)
    assert np.flatnonzero(np.isnan(results.scores)).tolist() == [900]
    assert (np.isnan(results.column_scores) == np.isnan(values)).all()
    assert np.nanmax(results.scores[1000:]) < 0.5


def test_copy_and_network_have_identical_scores():
    values = make_columns(20, 3, 400)
    expected = JointDetector(3, window=100).run(values)
    detector = JointDetector(3, window=100)
    detector.run(values[:250])
    assert (
        pickle.loads(pickle.dumps(detector)).run(values[250:]).scores == expected.scores[250:]
    ).all()
    assert (expected.column_scores[:, 1] == AnomalyDetector(window=100).run(values[:, 1])).all()
    surprises = Subscription("columns")
    levels = [
        Level("columns", Detector(window=100), (1, 3)),
        Level("joint", Joint(window=100), source="values", also=surprises),
    ]
    with Simulator(Network(Input("values", (3,), "dense", number="float64"), levels)) as simulator:
        assert (simulator.run(values)["joint"].anomaly.ravel() == expected.scores).all()


def test_wrong_column_count_is_rejected():
    with pytest.raises(InputError, match=r"expected \(row_count, 3\)"):
        JointDetector(3).run(np.zeros((10, 2)))


@pytest.mark.parametrize(("seed", "column_count"), [(20, 2), (21, 3), (22, 4)])
def test_frozen_column_raises_a_joint_alarm(seed, column_count):
    values = np.random.default_rng(seed).normal(size=(1600, column_count))
    values[1500:, 1] = 0
    results = JointDetector(column_count).run(values)
    assert results.scores[1200:1500].max() < 0.5 <= results.scores[1500:].max()
    assert results.responsibilities[1500 + results.scores[1500:].argmax()].argmax() == 1
