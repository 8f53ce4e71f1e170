"""`Ensemble`, and the streams and audio encoder that feed it."""

import pickle

import numpy as np
import pytest
from scipy.io import wavfile

from cortex import CortexError, voting
from cortex.encoders.timeline import Timeline
from cortex.voting import AudioEncoder, Ensemble, Stream

FEATURE_COUNTS = {"eye": 8, "ear": 8, "skin": 100}
SENSORS = list(FEATURE_COUNTS)


def make_dataset(sample_count, seed):
    """Return noisy views of 8 classes, with a different scale for each sensor, and the labels."""
    labels = np.random.default_rng(seed).integers(8, size=sample_count)
    views = {}
    for index, (name, feature_count) in enumerate(FEATURE_COUNTS.items()):
        centres = np.random.default_rng(index).normal(size=(8, feature_count))
        noise_rng = np.random.default_rng([seed, index])
        noise = noise_rng.normal(0, feature_count**0.5 / 3, (sample_count, feature_count))
        views[name] = (centres[labels] + noise) * 10.0 ** (3 * index)
    return views, labels


TRAIN_VIEWS, TRAIN_LABELS = make_dataset(900, 10)
TEST_VIEWS, TEST_LABELS = make_dataset(400, 11)


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble().fit(TRAIN_VIEWS)


def compute_accuracy(ensemble, views=TEST_VIEWS, vote=True, sensors=SENSORS):
    """Return the mean test accuracy of `sensors`, whose ids are labelled on the training set."""
    train_ids = ensemble.predict(TRAIN_VIEWS, vote=False)
    test_ids = ensemble.predict(views, vote=vote)
    accuracies = []
    for sensor in sensors:
        names = voting.majority_names(train_ids[sensor], TRAIN_LABELS)
        accuracies.append(voting.accuracy(names, test_ids[sensor], TEST_LABELS))
    return np.mean(accuracies)


def test_voting_improves_accuracy_unless_time_is_shuffled(ensemble):
    assert compute_accuracy(ensemble) > compute_accuracy(ensemble, vote=False) + 0.1
    rng = np.random.default_rng(0)
    shuffled = Ensemble().fit({name: rng.permutation(rows) for name, rows in TRAIN_VIEWS.items()})
    expected = compute_accuracy(shuffled, vote=False)
    assert compute_accuracy(shuffled) == pytest.approx(expected, abs=0.02)


def test_pure_noise_sensor_does_not_reduce_accuracy(ensemble):
    rng = np.random.default_rng(0)
    train_views = TRAIN_VIEWS | {"noise": rng.random((len(TRAIN_LABELS), 4))}
    test_views = TEST_VIEWS | {"noise": rng.random((len(TEST_LABELS), 4))}
    noisy_ensemble = Ensemble().fit(train_views)
    assert compute_accuracy(noisy_ensemble, test_views) > compute_accuracy(ensemble) - 0.01


def test_missing_sensor_is_inferred_from_votes(ensemble):
    other_views = {"ear": TEST_VIEWS["ear"], "skin": TEST_VIEWS["skin"]}
    nan_views = other_views | {"eye": np.full((400, 8), np.nan)}
    assert (ensemble.predict(nan_views, vote=False)["eye"] == -1).all()
    assert (ensemble.predict(nan_views)["eye"] == ensemble.predict(other_views)["eye"]).all()
    assert compute_accuracy(ensemble, other_views, sensors=["eye"]) > 0.65  # chance is 0.125


def test_out_of_range_sensor_is_ignored(ensemble):
    valid_views = {"eye": TEST_VIEWS["eye"], "ear": TEST_VIEWS["ear"]}
    faulty_views = valid_views | {"skin": np.random.default_rng(0).normal(0, 1e9, (400, 100))}
    assert compute_accuracy(ensemble, faulty_views) > compute_accuracy(ensemble, valid_views) - 0.03


def test_fit_tolerates_missing_values_and_sorted_samples(ensemble):
    rng = np.random.default_rng(1)
    order = np.argsort(TRAIN_LABELS)
    views = {name: rows[order] for name, rows in TRAIN_VIEWS.items()}
    for rows in views.values():
        rows[rng.random(len(rows)) < 0.15] = np.nan
        rows[rng.random(rows.shape) < 0.02] = np.inf
    assert compute_accuracy(Ensemble().fit(views)) > compute_accuracy(ensemble) - 0.06


def test_predictions_are_independent_of_sample_order_and_pickling(ensemble):
    expected = ensemble.predict(TEST_VIEWS)
    restored = pickle.loads(pickle.dumps(ensemble))
    reversed_ids = restored.predict({name: rows[::-1] for name, rows in TEST_VIEWS.items()})
    for name in SENSORS:
        np.testing.assert_array_equal(reversed_ids[name][::-1], expected[name])


def test_predict_accepts_zero_samples(ensemble):
    assert ensemble.predict({"eye": TEST_VIEWS["eye"][:0]})["ear"].shape == (0,)


def test_links_and_repr_show_sensor_names(ensemble):
    assert set(ensemble.links().sensor) == set(SENSORS)
    assert "eye: " in repr(ensemble)


@pytest.mark.parametrize("sample_count", [1, 2, 5])
def test_few_samples_with_constant_and_all_nan_sensors(sample_count):
    views = {
        "ramp": np.arange(sample_count),
        "constant": np.ones((sample_count, 3)),
        "nan": np.full(sample_count, np.nan),
    }
    ids = Ensemble().fit(views).predict(views, vote=False)
    assert len(set(ids["ramp"])) == sample_count
    assert set(ids["constant"]) == {0}
    assert set(ids["nan"]) == {-1}


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"eye": np.ones((5, 8)), "ear": np.ones((4, 8))}, '"eye" has 5, "ear" has 4'),
        ({"eye": np.ones((5, 7))}, r"fitted as \(samples, 8\)"),
        ({"eyes": np.ones((5, 8))}, 'did you mean "eye"'),
        ({"eye": [["a"]]}, "array of numbers"),
        ({"eye": np.ones((2, 2, 2, 2))}, "its shape is"),
        ({"eye": np.ones((5, 8)), "ear": Stream([1], rate=1)}, "no timestamps"),
        ({}, "no sensor"),
        (np.ones((5, 8)), "dict by sensor"),
    ],
)
def test_invalid_views_are_rejected(ensemble, views, message):
    with pytest.raises(CortexError, match=message):
        ensemble.predict(views)


def test_predict_requires_fit():
    with pytest.raises(CortexError, match="call fit"):
        Ensemble().predict(TEST_VIEWS)


@pytest.mark.parametrize("rows", [np.zeros((0, 3)), np.full((4, 3), np.nan)])
def test_fit_requires_a_finite_sample(rows):
    with pytest.raises(CortexError, match="nothing to learn"):
        Ensemble().fit({"eye": rows})


def test_clip_length_may_differ_between_sensors():
    rng = np.random.default_rng(2)
    is_rising = rng.random(200) < 0.5
    slopes = np.where(is_rising, 1, -1)[:, None, None]
    views = {
        length: rng.normal(np.linspace(-1, 1, length)[:, None] * slopes, 0.5) for length in (3, 40)
    }
    for ids in Ensemble(codes=12).fit(views).predict(views).values():
        assert voting.accuracy(voting.majority_names(ids, is_rising), ids, is_rising) > 0.9


def test_streams_align_by_time_and_a_held_sample_counts_once():
    fast = Stream(np.arange(2000.0), rate=1000, start=5)
    slow = Stream([3, 1, np.nan, 2], times=[6.5, 5.0, 6.0, 5.3])
    held = Stream(np.repeat([7.0, 8.0], 10), rate=10, start=5)
    timeline = Timeline({"fast": fast, "slow": slow}, [[5, 6], [6, 7.5]], 0.25)
    assert timeline.starts.tolist() == [0, 4]
    assert timeline.has_pooled_samples(fast)
    assert not timeline.has_pooled_samples(slow)
    nan = np.nan
    expected = [[124.5 + 250 * step, np.arange(250).std()] for step in range(8)] + [[nan, nan]] * 2
    np.testing.assert_allclose(timeline.compute_features(fast, True), expected)
    expected = [1, 2, nan, nan, nan, nan, 3, nan, nan, nan]
    np.testing.assert_equal(timeline.compute_features(slow, False)[:, 0], expected)
    expected = [7, nan, nan, nan, 8, nan, nan, nan, nan, nan]
    np.testing.assert_equal(timeline.compute_features(held, False)[:, 0], expected)


def test_streams_that_never_share_a_step_learn_to_vote():
    rng = np.random.default_rng(3)
    labels = np.random.default_rng(4).integers(3, size=150)
    values_a, values_b = (rng.normal(np.repeat(labels, 2), 0.05) for _ in range(2))
    views = {
        "a": Stream(values_a, rate=2, start=0.1),
        "b": Stream(values_b[:-40], rate=2, start=0.35),  # absent from the last 20 episodes
    }
    episodes = np.arange(150)[:, None] + [0, 1]
    ensemble = Ensemble(step=0.25).fit(views, episodes)
    unvoted_ids = ensemble.predict(views, vote=False, episodes=episodes)["b"]
    voted_ids = ensemble.predict(views, vote=True, episodes=episodes)["b"]
    assert (unvoted_ids[-20:] == -1).all()
    names = voting.majority_names(unvoted_ids, labels)
    assert voting.accuracy(names, voted_ids[-20:], labels[-20:]) > 0.9


def test_disjoint_streams_excess_steps_and_nan_episodes_are_rejected():
    early = Stream([1, 2], rate=1)
    late = Stream([1, 2], np.array(["2024-03-01", "2024-03-02"], "datetime64[D]"))
    with pytest.raises(CortexError, match="one clock"):
        Ensemble().fit({"early": early, "late": late})
    with pytest.raises(CortexError, match="longer step"):
        Ensemble(step=1e-4).fit({"late": late})
    with pytest.raises(CortexError, match="episode 1"):
        Ensemble().fit({"early": early}, [[0, 1], [1, np.nan]])


def make_tone(frequency, sample_rate, seconds=0.3):
    return np.sin(2 * np.pi * frequency * np.arange(int(sample_rate * seconds)) / sample_rate)


def test_word_features_are_invariant_to_sample_rate_gain_and_delay():
    encoder = AudioEncoder(high=4000)

    def encode_tones(frequencies, sample_rate, gain=0.5, padding=0):
        sound = np.concatenate([make_tone(frequency, sample_rate) for frequency in frequencies])
        return encoder.word(np.pad(gain * sound, padding), sample_rate)

    reference = encode_tones([400, 1500], 8000)
    same_word = encode_tones([400, 1500], 44100, gain=0.05, padding=9000)
    other_word = encode_tones([1500, 400], 8000)
    assert np.linalg.norm(same_word - reference) < np.linalg.norm(other_word - reference) / 3
    assert np.isnan(encoder.word(np.zeros(10), 8000)).all()


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("u1", 127, 128), ("i2", 32767, 0), ("f4", 1, 0)]
)
def test_read_wav_normalizes_samples_and_rejects_truncated_files(tmp_path, dtype, scale, offset):
    sound = make_tone(440, 16000)
    path = tmp_path / "stereo.wav"
    wavfile.write(path, 16000, (np.column_stack([sound, sound]) * scale + offset).astype(dtype))
    samples, sample_rate = voting.read_wav(path)
    np.testing.assert_allclose(samples, sound, atol=0.02)
    assert sample_rate == 16000
    assert Stream.from_wav(path).period == pytest.approx(0.01)
    truncated_path = tmp_path / "truncated.wav"
    truncated_path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(CortexError, match="WAV"):
        voting.read_wav(truncated_path)
