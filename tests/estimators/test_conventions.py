"""scikit-learn's conventions, and input that would otherwise give a wrong answer silently."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import cortex
from cortex import voting
from cortex.estimators import Readout

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:100] / 16, DIGITS.target[:100]


@pytest.mark.filterwarnings("ignore")
def test_image_classifier_passes_the_estimator_checks():
    reason = "it requires accuracy on points with two features, which are not images"
    check_estimator(
        cortex.ImageClassifier(), expected_failed_checks={"check_classifiers_train": reason}
    )


@pytest.mark.parametrize(("fitted_scale", "scale"), [(255, 1), (1, 255), (16, 1), (65535, 255)])
def test_images_on_another_scale_are_refused(fitted_scale, scale):
    classifier = cortex.ImageClassifier().fit(IMAGES * fitted_scale, LABELS)
    with pytest.raises(cortex.CortexError, match=f"0 to {scale}, .* 0 to {fitted_scale};"):
        classifier.predict(IMAGES * scale)
    assert classifier.score(IMAGES * fitted_scale * 0.8, LABELS) > 0.9
    assert classifier.predict(np.zeros((1, 8, 8))).shape == (1,)


def test_a_cloned_ensemble_has_the_same_arguments_and_no_fit():
    views = {"a": DIGITS.data[:60, :32], "b": DIGITS.data[:60, 32:]}
    ensemble = voting.Ensemble(3, codes=8, candidates=4).fit(views)
    copy = clone(ensemble)
    assert (copy.get_params(), copy.sensors) == (ensemble.get_params(), [])
    np.testing.assert_equal(copy.fit(views).predict(views), ensemble.predict(views))
    assert (copy.set_params(codes=9).codes, copy.sensors) == (9, [])


def test_a_ridge_fit_that_does_not_converge_warns():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 300)) * np.logspace(0, -5, 300)
    with pytest.warns(ConvergenceWarning, match="ridge=1e-12"):
        Readout(ridge=1e-12).fit(features, rng.integers(2, size=400))
