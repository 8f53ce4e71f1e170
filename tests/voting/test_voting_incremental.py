"""An `Ensemble` after its first fit: new samples and sensors, rejection, and clock offsets."""

import copy

import numpy as np
import pytest
from scipy.cluster.vq import kmeans2

from cortex import CortexError, voting
from cortex.encoders.landmarks import fit_landmarks, rank_landmarks
from cortex.voting import Ensemble, Stream, training

SENSORS = ["eye", "ear", "skin"]
FEATURE_COUNT = 24


def make_dataset(sample_count, seed, classes=range(6), sensors=SENSORS, noise=0.5):
    labels = np.random.default_rng(seed).choice(classes, sample_count)
    views = {}
    for name in sensors:
        key = sum(name.encode())
        centres = np.random.default_rng(key).normal(size=(12, FEATURE_COUNT))
        views[name] = np.random.default_rng([seed, key]).normal(centres[labels], noise)
    return views, labels


TRAIN_VIEWS, TRAIN_LABELS = make_dataset(500, 0)
TEST_VIEWS, TEST_LABELS = make_dataset(200, 1)


@pytest.fixture(scope="module")
def fitted():
    return Ensemble().fit(TRAIN_VIEWS)


@pytest.fixture
def ensemble(fitted):
    return copy.deepcopy(fitted)


def compute_retrieval_accuracy(ensemble, cue, target, classes=range(6)):
    """Return the accuracy of the ids of sensor `target` when only sensor `cue` has input."""
    views, labels = make_dataset(1500, 2, classes, [cue, target])
    names = voting.majority_names(ensemble.predict({target: views[target]}, False)[target], labels)
    return voting.accuracy(names, ensemble.predict({cue: views[cue]})[target], labels)


def make_noise(sample_count):
    rng = np.random.default_rng(3)
    return {
        name: rng.normal(rows.mean(axis=0), rows.std(axis=0), (sample_count, FEATURE_COUNT))
        for name, rows in TRAIN_VIEWS.items()
    }


def test_partial_fit_learns_new_classes_and_keeps_ids(ensemble, tmp_path):
    new_views, _ = make_dataset(500, 4, range(6, 12))
    old_ids = ensemble.predict(TRAIN_VIEWS, vote=False)
    assert (ensemble.predict(new_views)["eye"] == -1).mean() > 0.9
    assert ensemble.partial_fit(new_views) is ensemble
    ensemble.save(tmp_path / "ensemble")
    restored = Ensemble.load(tmp_path / "ensemble")
    np.testing.assert_equal(restored.predict(new_views), ensemble.predict(new_views))
    for name, ids in restored.predict(TRAIN_VIEWS, vote=False).items():
        assert (ids == old_ids[name]).mean() > 0.97
    assert compute_retrieval_accuracy(restored, "eye", "ear", range(12)) > 0.95


def test_partial_fit_learns_values_outside_the_fitted_range():
    labels = np.arange(400) % 4
    values = np.random.default_rng(0).normal(10.0 * labels, 0.3)
    ensemble = Ensemble().fit({"a": values[labels < 2]})
    assert (ensemble.predict({"a": values[labels >= 2]})["a"] == -1).all()
    ids = ensemble.partial_fit({"a": values[labels >= 2]}).predict({"a": values})["a"]
    assert voting.accuracy(voting.majority_names(ids, labels), ids, labels) > 0.97


def test_first_partial_fit_equals_fit(fitted):
    ids = Ensemble().partial_fit(TRAIN_VIEWS).predict(TEST_VIEWS)
    np.testing.assert_equal(ids, fitted.predict(TEST_VIEWS))


def test_partial_fit_respects_the_code_limit():
    ensemble = Ensemble(codes=12).fit(TRAIN_VIEWS)
    ensemble.partial_fit(make_dataset(200, 4, range(6, 12), ["eye", "nose"])[0])
    assert repr(ensemble).count(": 12 codes") == 4


@pytest.mark.parametrize("sample_count", [0, 1, 3])
def test_partial_fit_accepts_few_samples(ensemble, sample_count):
    views, _ = make_dataset(sample_count, 4, [7])
    ensemble.partial_fit(views | {"silent": np.full(sample_count, np.nan)})
    assert (ensemble.predict(views, vote=False)["eye"] >= 0).all()
    assert compute_retrieval_accuracy(ensemble, "eye", "ear") > 0.95


def test_added_sensor_sends_and_receives_votes(ensemble):
    ensemble.partial_fit(make_dataset(500, 5, sensors=["nose", "eye"])[0])
    assert ensemble.sensors == [*SENSORS, "nose"]
    for cue, target in [("nose", "eye"), ("eye", "nose"), ("ear", "skin")]:
        assert compute_retrieval_accuracy(ensemble, cue, target) > 0.95


def test_removed_sensor_equals_an_omitted_one(ensemble):
    views = {name: TEST_VIEWS[name] for name in ("eye", "skin")}
    expected = ensemble.predict(views)
    del expected["ear"]
    np.testing.assert_equal(ensemble.remove_sensor("ear").predict(views), expected)
    assert set(ensemble.links().sender) == {"eye", "skin"}
    with pytest.raises(CortexError, match="ear"):
        ensemble.remove_sensor("ear")
    with pytest.raises(CortexError, match="no other sensor"):
        ensemble.remove_sensor("eye").remove_sensor("skin")


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"nose": np.ones((5, 2)), "eye": np.ones((5, 7))}, "was fitted as"),
        ({"nose": Stream([1, 2], rate=1)}, "must be arrays"),
    ],
)
def test_failed_partial_fit_changes_nothing(ensemble, fitted, views, message):
    with pytest.raises(CortexError, match=message):
        ensemble.partial_fit(views)
    np.testing.assert_equal(ensemble.predict(TEST_VIEWS), fitted.predict(TEST_VIEWS))


def test_noise_is_rejected_unless_rejection_is_disabled(ensemble):
    noise = make_noise(200)
    for name in SENSORS:
        assert (ensemble.predict(noise)[name] == -1).mean() > 0.95
        assert (ensemble.predict(TEST_VIEWS, vote=False)[name] >= 0).mean() > 0.99
    assert (ensemble.predict(TEST_VIEWS | {"eye": noise["eye"]})["eye"] >= 0).all()
    ensemble.max_novelty = None
    assert (ensemble.predict(noise)["eye"] >= 0).all()


def test_episode_of_mostly_noise_is_rejected():
    ensemble = Ensemble().fit({"eye": Stream(TRAIN_VIEWS["eye"], rate=1)})
    rows = TEST_VIEWS["eye"][:10].copy()
    rows[4:9] = make_noise(5)["eye"]  # one step of the first episode, and four of the second
    ids = ensemble.predict({"eye": Stream(rows, rate=1)}, episodes=[[0, 5], [5, 10]])["eye"]
    assert ids[0] >= 0 and ids[1] == -1


@pytest.mark.parametrize(("name", "offset"), [("eye", 3), ("skin", -2)])
def test_clock_offset_is_found_in_training_and_in_prediction(fitted, name, offset):
    def shift(views):
        return views | {name: np.roll(views[name], offset, axis=0)}

    expected = dict.fromkeys(SENSORS, 0) | {name: offset}
    assert fitted.offsets == dict.fromkeys(SENSORS, 0)
    assert fitted.diagnose(shift(TEST_VIEWS)).offset.to_dict() == expected
    corrected_ids = fitted.predict(shift(TEST_VIEWS))[name]
    np.testing.assert_equal(corrected_ids[3:-3], fitted.predict(TEST_VIEWS)[name][3:-3])

    ensemble = copy.deepcopy(Ensemble().fit(shift(TRAIN_VIEWS)))
    assert ensemble.offsets == expected
    assert ensemble.diagnose(shift(TEST_VIEWS)).agreement.min() > 0.2
    assert not ensemble.diagnose(TEST_VIEWS).offset.any()
    assert not any(Ensemble(max_offset=0).fit(shift(TRAIN_VIEWS)).offsets.values())


def test_stream_offsets_are_in_seconds_and_found_for_an_added_sensor():
    streams = {name: Stream(rows, rate=4) for name, rows in TRAIN_VIEWS.items()}
    ensemble = Ensemble().fit({"eye": streams["eye"], "ear": streams["ear"]})
    ensemble.partial_fit(streams | {"skin": Stream(TRAIN_VIEWS["skin"], rate=4, start=0.75)})
    assert ensemble.offsets == {"eye": 0, "ear": 0, "skin": 0.75}


def test_diagnose_reports_only_faulty_sensors(fitted):
    def list_faulty(ensemble, views):
        return ensemble.diagnose(views).query("disagrees").index.tolist()

    unrelated = {"ear": make_dataset(200, 6)[0]["ear"]}
    assert list_faulty(fitted, TEST_VIEWS) == []
    assert list_faulty(fitted, {"eye": TEST_VIEWS["eye"]}) == []
    assert list_faulty(fitted, TEST_VIEWS | unrelated) == ["ear"]
    assert list_faulty(fitted, TEST_VIEWS | {"skin": make_noise(200)["skin"]}) == ["skin"]
    views = TRAIN_VIEWS | {"nose": make_dataset(500, 6, sensors=["nose"])[0]["nose"]}
    ensemble = Ensemble().fit(views)
    assert list_faulty(ensemble, views) == ["nose"]
    assert not any(ensemble.offsets.values())


@pytest.mark.parametrize("params", [{}, {"q": 3, "k": 40, "exponents": (2, 1, 1)}])
def test_bypassing_the_simulator_changes_no_code_or_link(monkeypatch, params):
    views, _ = make_dataset(700, 7, noise=1.5)
    views["ear"][::7] = np.nan
    views["eye"][::50] *= 20
    views["silent"] = np.full(700, np.nan)
    expected = Ensemble(codes=70, **params).fit(views)
    monkeypatch.setattr(training, "RATING_STEP_COUNT", 50)
    actual = Ensemble(codes=70, **params).fit(views)
    assert actual.links().equals(expected.links())
    np.testing.assert_equal(actual.predict(views, False), expected.predict(views, False))
    counts = [
        e.export_record().snapshot.levels["macs"].arrays["counts"] for e in (actual, expected)
    ]
    assert 2 * counts[0].sum() < counts[1].sum()  # most steps were bypassed


@pytest.mark.filterwarnings("ignore:One of the clusters is empty")
@pytest.mark.parametrize(("feature_count", "level_count"), [(2, 8), (12, 4), (40, 10**6)])
def test_landmarks_equal_scipy_kmeans(feature_count, level_count):
    rng = np.random.default_rng(0)
    rows = rng.integers(level_count, size=(600, feature_count)) / level_count
    initial_centers = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:30]]
    expected, _ = kmeans2(rows, initial_centers, 10, minit="matrix")
    np.testing.assert_array_equal(fit_landmarks(rows, 30, rng), expected)


@pytest.mark.parametrize("count", [5, 40])
def test_landmark_ranking_equals_a_stable_sort(count):
    distances = np.random.default_rng(0).integers(-3, 12, size=(20, 40)) / 7
    expected = np.argsort(distances, axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(rank_landmarks(distances, count), expected)
