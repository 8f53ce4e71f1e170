import gzip
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import cortex
from cortex.errors import ConfigError, InputError
from cortex.estimators.idx import read_idx

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:500].astype(np.uint8), DIGITS.target[:500]
TRAIN, TEST = slice(300), slice(300, None)


@pytest.fixture(scope="module")
def fitted_classifier():
    return cortex.ImageClassifier().fit(IMAGES[TRAIN], LABELS[TRAIN])


def test_classifies_unseen_digits(fitted_classifier):
    assert fitted_classifier.score(IMAGES[TEST], LABELS[TEST]) > 0.85


def test_clone_and_pickle_reproduce_the_scores(fitted_classifier):
    scores = fitted_classifier.scores(IMAGES[TEST])
    for copy in (
        pickle.loads(pickle.dumps(fitted_classifier)),
        clone(fitted_classifier).fit(IMAGES[TRAIN], LABELS[TRAIN]),
    ):
        assert np.array_equal(copy.scores(IMAGES[TEST]), scores)


def test_scores_are_independent_of_the_batch(fitted_classifier):
    scores = fitted_classifier.scores(IMAGES[TEST])
    assert np.array_equal(fitted_classifier.scores(IMAGES[TEST][::-1])[::-1], scores)
    assert np.array_equal(fitted_classifier.scores(IMAGES[305:306])[0], scores[5])


@pytest.mark.parametrize(
    "convert", [lambda images: images / 16, lambda images: images.reshape(len(images), -1).tolist()]
)
def test_scaled_or_flattened_images_get_the_same_scores(fitted_classifier, convert):
    other = cortex.ImageClassifier().fit(convert(IMAGES[TRAIN]), LABELS[TRAIN])
    assert np.array_equal(
        other.scores(convert(IMAGES[TEST])), fitted_classifier.scores(IMAGES[TEST])
    )


@pytest.mark.parametrize("names", [[-1, 10**9], ["cat", "dog"], [False, True]])
def test_labels_may_have_any_type(names):
    images, labels = IMAGES[LABELS < 2], np.array(names)[LABELS[LABELS < 2]]
    classifier = cortex.ImageClassifier().fit(images, list(labels))
    assert classifier.predict(images).tolist() == labels.tolist()
    assert classifier.decision_function(images).shape == (len(images),)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(MinMaxScaler(), cortex.ImageClassifier())
    search = GridSearchCV(pipeline, {"imageclassifier__params__k": [2, 32]}, cv=2)
    search.fit(DIGITS.data[:200], LABELS[:200])
    assert search.best_estimator_[-1].coder_.k == 32


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, LABELS[:-1], "inconsistent numbers"),
        (IMAGES[:0], LABELS[:0], "0 sample"),
        (IMAGES * np.nan, LABELS, "NaN"),
        (IMAGES, LABELS + 0.5, "continuous"),
        (np.zeros((2, 8, 8, 3)), [0, 1], "grayscale"),
        (np.zeros((2, 60)), [0, 1], "shape="),
    ],
)
def test_invalid_data_raises_input_error(images, labels, message):
    with pytest.raises(InputError, match=message):
        cortex.ImageClassifier().fit(images, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "sparse"}, 'did you mean "sparsey"'),
        ({"model": "readout"}, "unknown model"),
        ({"params": {"feild": 3}}, 'did you mean "field"'),
        ({"ridge": -1}, "ridge"),
        ({"seed": -1}, "seed"),
    ],
)
def test_invalid_options_raise_config_error(options, message):
    with pytest.raises(ConfigError, match=message):
        cortex.ImageClassifier(**options).fit(IMAGES, LABELS)


def test_predict_requires_a_fit_and_the_training_shape(fitted_classifier):
    with pytest.raises(NotFittedError) as error_info:
        cortex.ImageClassifier().predict(IMAGES)
    assert isinstance(error_info.value, cortex.CortexError)
    with pytest.raises(InputError, match=r"expected \(n, 8, 8\)"):
        fitted_classifier.predict(np.zeros((3, 9, 9)))


def test_read_idx_reads_gzip_and_rejects_truncated_files(tmp_path):
    data = b"\0\0\x08\x03" + np.array(IMAGES.shape, ">u4").tobytes() + IMAGES.tobytes()
    (tmp_path / "complete.gz").write_bytes(gzip.compress(data))
    (tmp_path / "short").write_bytes(data[:-1])
    assert np.array_equal(read_idx(tmp_path / "complete.gz"), IMAGES)
    with pytest.raises(InputError, match="short"):
        read_idx(tmp_path / "short")
