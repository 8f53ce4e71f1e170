import copy
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from cortex.anomaly import AnomalyDetector
from cortex.htm.standalone import HtmRecord
from cortex.kernels import htm as kernels
from cortex.messages import decode_msgpack

ROWS = np.arange(3000)
NOISY = np.sin(ROWS / 10) + np.random.default_rng(0).normal(0, 0.05, 3000)


def compute_scores(values, times=None, **params):
    return AnomalyDetector(**params).run(values, times)


def compute_robust_range(values):
    ordered = np.sort(values)
    trimmed, tail = 2 + len(values) // 500, len(values) // 20
    margin = 10 * (ordered[-1 - tail] - ordered[tail])
    return (
        max(ordered[trimmed], ordered[tail] - margin),
        min(ordered[-1 - trimmed], ordered[-1 - tail] + margin),
    )


def compute_neighbour_surprise(past, value, count):
    distance = np.sort(np.abs(past - value))[:count].mean()
    return distance / (distance + np.ptp(compute_robust_range(past)))


def test_surprises_match_oracle():
    """The noise is bounded, so that no value is clipped and the oracle can read the raw ones."""
    values = np.random.default_rng(0).uniform(size=900)
    changes, detector = np.diff(values, prepend=values[0]), AnomalyDetector(window=250)
    detector.run(values[:800])
    for row in range(800, 900):
        detector.step(values[row])
        surprises = detector._kernel.get_output(kernels.DETECTOR_SIGNALS_OUTPUT, np.float64)
        past, value = values[row - 250 : row], values[row]
        low, high = compute_robust_range(past)
        extent = max(high, value) - min(low, value)
        height = (value - min(low, value)) / extent + 0.02
        radius = np.abs(past - value).min() / extent / 2
        weights = (11 / 12) ** np.arange(400)[::-1] / 12
        shape = min(
            weights @ (values[row - 399 : row + 1] - values[row - 399 - lag : row + 1 - lag]) ** 2
            for lag in range(25, 251)
        )
        assert surprises[[0, 1, 2, 7]] == pytest.approx(
            [
                np.sqrt(height + radius) - np.sqrt(max(height - radius, 0)),
                compute_neighbour_surprise(past, value, 3),
                compute_neighbour_surprise(changes[row - 250 : row], changes[row], 6),
                np.sqrt(shape) / (np.sqrt(shape) + high - low),
            ]
        )


def test_inference_learns_nothing():
    detector = AnomalyDetector()
    detector.run(NOISY[:1000], 300 * ROWS[:1000])
    untouched = copy.deepcopy(detector)
    spiked = NOISY[1000:1500] + 5 * (ROWS[:500] == 400)
    assert np.flatnonzero(detector.run(spiked, learn=False) >= 0.5).tolist() == [400]
    detector.reset()
    untouched.reset()
    assert (detector.run(NOISY[1500:]) == untouched.run(NOISY[1500:])).all()


def test_detector_of_format_1_relearns_its_window(tmp_path):
    with ZipFile(Path(__file__).parents[1] / "storage/format-1-models.zip") as archive:
        path = Path(archive.extract("saved/AnomalyDetector.htm", tmp_path))
    stored = decode_msgpack(path.read_bytes()[8:], HtmRecord)
    window = np.roll(stored.state["past"], -stored.state["watch"][0])
    migrated, expected = AnomalyDetector.load(path), AnomalyDetector(**stored.params)
    expected.run(window)
    assert migrated.model == expected.model
    for value in window[::-1]:
        migrated.step(value)
        expected.step(value)
        assert migrated.parts["level"] == expected.parts["level"]
    assert migrated.step(10 * window.max()) >= 0.5


@pytest.mark.parametrize("values", [np.sin(ROWS / 10), np.sin(ROWS * np.pi / 144), 0 * ROWS + 0.1])
def test_clean_series_score_low_after_learning(values):
    assert compute_scores(values, 300 * ROWS)[1000:].max() < 0.3


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e6, -1e9)])
def test_spike_is_detected_at_any_scale(scale, offset):
    scores = compute_scores((NOISY + 5 * (ROWS == 2000)) * scale + offset)
    assert scores[500:].argmax() == 1500
    assert scores[2000] > 0.75


def test_missing_daily_rise_is_detected_within_an_hour():
    day = np.where((ROWS % 288 > 100) & (ROWS % 288 < 220) & (ROWS < 2600), 80.0, 20.0)
    assert 2693 <= 2600 + np.argmax(compute_scores(day, 300 * ROWS)[2600:] >= 0.5) < 2705


def test_only_memories_detect_a_working_day_without_load():
    days, phases = np.divmod(np.arange(288 * 31), 288)
    is_loaded = (days % 7 < 5) & (days != 30) & (phases > 100) & (phases < 220)
    values = 60 * is_loaded + np.random.default_rng(0).normal(size=len(days))
    times = 300 * np.arange(len(days))
    assert compute_scores(values, times)[-288:].max() >= 0.5
    assert compute_scores(values, times, htm=False)[-288:].max() < 0.1


def test_scores_are_causal():
    rising = NOISY * (1 + ROWS / 300)
    assert (
        compute_scores(rising[:1500], 300 * ROWS[:1500])
        == compute_scores(rising, 300 * ROWS)[:1500]
    ).all()


def test_missing_values_do_not_affect_other_scores():
    scores = compute_scores(
        np.insert(NOISY, [0, 700, 700, 2000], [np.nan, np.inf, -np.inf, np.nan])
    )
    assert np.isnan(scores).sum() == 4
    assert (scores[~np.isnan(scores)] == compute_scores(NOISY)).all()


def test_extreme_value_and_unordered_times_are_tolerated():
    values = NOISY + 1e308 * (ROWS == 300) + 5 * (ROWS == 2500)
    scores = compute_scores(
        values, np.random.default_rng(0).integers(-9, 9, 3000) * 1e4, window=1000
    )
    assert np.isfinite(scores).all()
    assert scores[2500] >= 0.5


def test_deep_copy_continues_identically():
    detector = AnomalyDetector()
    detector.run(NOISY[:1000], 300 * ROWS[:1000])
    remaining_rows = 3 * NOISY[1000:], 300 * ROWS[1000:]
    assert (copy.deepcopy(detector).run(*remaining_rows) == detector.run(*remaining_rows)).all()


def test_recent_strong_spikes_mask_a_weaker_one_until_their_peak_decays():
    values = np.random.default_rng(0).normal(size=4001)
    values[[300, 600, 900]] = 60
    values[[750, 1100, 4000]] = 7
    assert (compute_scores(values)[[300, 600, 900, 1100, 4000]] >= 0.5).tolist() == [1, 1, 1, 0, 1]
    assert compute_scores(values, fatigue=0)[1100] >= 0.5
