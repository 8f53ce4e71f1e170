import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

from cortex.errors import ConfigError
from cortex.estimators import Readout


def make_binary_data(class_count):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % class_count
    return rng.random((300, 90)) < rng.random((class_count, 90))[labels] * 0.4, labels


@pytest.mark.parametrize("class_count", [3, 37])
@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, lambda array: sparse.csc_array(array * 1.0)]
)
def test_ridge_equals_the_closed_form(class_count, convert):
    features, labels = make_binary_data(class_count)
    reference = Ridge(alpha=0.1 * features.sum(axis=1).mean()).fit(
        features, np.eye(class_count)[labels]
    )
    readout = Readout().fit(convert(features), labels)
    np.testing.assert_allclose(
        readout.scores(convert(features)), reference.predict(features), atol=5e-3
    )
    np.testing.assert_allclose(readout.coef_, reference.coef_, atol=5e-3)


def test_hebbian_weights_are_class_sums_of_length_one():
    features, labels = make_binary_data(20)
    sums = np.eye(20)[labels].T @ features
    readout = Readout("hebbian").fit(sparse.csr_array(features), labels)
    np.testing.assert_allclose(readout.coef_, sums / np.linalg.norm(sums, axis=1)[:, None], 1e-5)


def test_passes_scikit_learn_estimator_checks():
    check_estimator(Readout(), on_skip=None)


def test_unknown_rule_raises_config_error():
    with pytest.raises(ConfigError, match="rule"):
        Readout("delta").fit([[1], [0]], [0, 1])
