"""Each kind of fault raises an alarm with the defaults, at several seeds, periods and scales."""

import numpy as np
import pytest

from cortex.anomaly import AnomalyDetector

MONDAY_SECONDS = 4 * 86_400


@pytest.fixture(params=[(10, 1, 0), (11, 1e-6, 0), (12, -1e5, 1e9)], ids=["unit", "tiny", "huge"])
def variant(request):
    return request.param


@pytest.fixture
def rng(variant):
    return np.random.default_rng(variant[0])


@pytest.fixture
def compute_scores(variant):
    _, scale, offset = variant
    return lambda values, times=None, **params: AnomalyDetector(**params).run(
        scale * np.asarray(values, float) + offset, times
    )


def assert_alarm_follows(scores, start, max_delay):
    """Require an alarm, and none in the 300 rows before it, so that it is not a chance one."""
    assert scores[start - 300 : start].max() < 0.5
    assert scores[start : start + max_delay + 1].max() >= 0.5


@pytest.mark.parametrize(("period", "count"), [(1000, 5), (400, 20), (1500, 4)])
def test_every_repeat_of_a_spike_raises_an_alarm(compute_scores, rng, period, count):
    values = rng.normal(0, 0.1, period * count + 1)
    values[period::period] += 40
    scores = compute_scores(values)
    assert (scores[period::period] >= 0.5).all()
    assert (scores >= 0.5).sum() <= count + 2


@pytest.mark.parametrize(("start", "length"), [(200, 1), (0, 1), (40, 1), (400, 5)])
def test_glitch_does_not_change_the_score_of_a_later_fault(compute_scores, rng, start, length):
    values = rng.normal(0, 1, start + 801)
    values[-1] = 10
    expected_score = compute_scores(values)[-1]
    values[start : start + length] = -9999
    assert expected_score >= 0.5
    assert compute_scores(values)[-1] == pytest.approx(expected_score, abs=0.05)


@pytest.mark.parametrize("interval", [None, 60, 3600])
def test_gaussian_noise_raises_few_alarms(compute_scores, rng, interval):
    times = interval and interval * np.arange(1000)
    counts = [(compute_scores(rng.normal(size=1000), times) >= 0.5).sum() for _ in range(12)]
    assert np.mean(counts) <= 1


@pytest.mark.parametrize(
    ("period", "noise"), [(np.inf, 1), (24, 0.05), (50, 0), (288, 0.05), (288, 0)]
)
def test_frozen_signal_raises_an_alarm(compute_scores, rng, period, noise):
    values = np.sin(2 * np.pi * np.arange(2100) / period) + rng.normal(0, noise, 2100)
    values[2000:] = values[1999] / 2 if noise else values[1999]
    assert_alarm_follows(compute_scores(values), 2000, 30)


@pytest.mark.parametrize("slope", [0.01, 0.5, 100])
def test_dip_on_a_ramp_raises_an_alarm(compute_scores, rng, slope):
    values = slope * np.arange(2100) + rng.normal(0, 0.1, 2100)
    values[2000] -= 5
    assert_alarm_follows(compute_scores(values), 2000, 0)


@pytest.mark.parametrize("mean_increment", [2, 10, 1000])
def test_stalled_counter_raises_an_alarm(compute_scores, rng, mean_increment):
    increments = rng.poisson(mean_increment, 2100)
    increments[2000:] = 0
    assert_alarm_follows(compute_scores(increments.cumsum()), 2000, 30)


@pytest.mark.parametrize(("rows_per_day", "weekday"), [(24, 0), (24, 2), (48, 4), (288, 1)])
def test_working_day_like_a_weekend_raises_an_alarm(compute_scores, rng, rows_per_day, weekday):
    holiday = 15 * 7 + weekday
    days, phases = np.divmod(np.arange((holiday + 1) * rows_per_day), rows_per_day)
    is_working = (days % 7 < 5) & (days != holiday)
    load = np.exp(-(((24 * phases / rows_per_day - 13) / 4) ** 2))
    values = 10 + np.where(is_working, 40, 5) * load + rng.normal(size=len(days))
    times = MONDAY_SECONDS + np.arange(len(days)) * 86_400 / rows_per_day
    assert_alarm_follows(compute_scores(values, times), holiday * rows_per_day, rows_per_day)


@pytest.mark.parametrize("period", [20, 50, 200])
@pytest.mark.parametrize(
    "shape",
    [
        lambda phases: np.sin(4 * np.pi * phases),
        lambda phases: 2 * ((phases + 0.5) % 1) - 1,
        lambda phases: 0.8 * np.sign(np.sin(2 * np.pi * phases)),
        lambda phases: 0.5 * np.sin(2 * np.pi * phases),
    ],
    ids=["faster", "sawtooth", "square", "smaller"],
)
def test_change_of_shape_raises_an_alarm(compute_scores, rng, period, shape):
    phases = np.arange(2200) / period
    values = np.append(np.sin(2 * np.pi * phases[:2000]), shape(phases[2000:]))
    scores = compute_scores(values + rng.normal(0, 0.05, 2200))
    assert_alarm_follows(scores, 2000, max(period, 50))


@pytest.mark.parametrize("shift", [8, 30])
def test_lasting_fault_raises_alarms_only_at_its_start_and_stays_graded(compute_scores, rng, shift):
    scores = compute_scores(rng.normal(size=2400) + shift * (np.arange(2400) >= 2000))
    assert_alarm_follows(scores, 2000, 0)
    assert scores[2040:].max() < 0.5
    assert scores[2040:].min() > np.quantile(scores[1000:2000], 0.99)
