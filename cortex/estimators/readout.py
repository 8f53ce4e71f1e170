"""A linear classifier of dense or sparse features."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta, Struct
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data

from cortex.estimators.checks import check_fitted, translate_validation_errors, validate_labels
from cortex.estimators.coder import Features
from cortex.estimators.solvers import FeatureMatrix, fit_hebbian, fit_ridge
from cortex.kernels.readout import BLOCK_WIDTH
from cortex.protocol import Array
from cortex.protocol.params import validate_argument
from cortex.protocol.ports import allocate_aligned
from cortex.protocol.state import check_state_layout
from cortex.storage.module_file import Storable

Rule = Literal["ridge", "hebbian"]
Penalty = Annotated[float, Meta(gt=0, le=1e9)]


class ReadoutFit(Struct):
    classes: list[Any]
    class_dtype: str
    weight_blocks: list[np.ndarray]
    intercepts: np.ndarray
    feature_names: list[str]


class ReadoutRecord(Struct):
    settings: dict[str, Any]  # the constructor's arguments
    fit: ReadoutFit | None = None


class Readout(Storable[ReadoutRecord], ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn linear classifier of codes, or of any dense or sparse features.

    Parameters
    ----------
    rule : {"ridge", "hebbian"}, default "ridge"
        "ridge" fits one-hot labels by regularized least squares. With "hebbian", the weights of
        a class are the sum of its samples, normalized to unit length.
    ridge : float, default 0.1
        The L2 penalty, as a fraction of the mean squared norm of a sample.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The sorted labels.
    coef_ : float32 array of shape (classes, features)
        The weights.
    intercept_ : float32 array of shape (classes,)
        The intercepts.
    """

    _record_type = ReadoutRecord

    def __init__(self, rule: Rule = "ridge", ridge: float = 0.1) -> None:
        self.rule = rule
        self.ridge = ridge

    def check(self) -> None:
        """Raise ConfigError if `rule` or `ridge` is invalid."""
        validate_argument("rule", self.rule, Rule)
        validate_argument("ridge", self.ridge, Penalty)

    def fit(self, X: Features, y: Any) -> Self:
        """Fit the classifier, discarding any earlier fit.

        Parameters
        ----------
        X : array or SciPy sparse array of shape (samples, features)
            The features. A sparse array of dtype bool is the fastest.
        y : array-like of shape (samples,)
            Class labels of any type.

        Returns
        -------
        self
        """
        self.check()
        matrix = self._validate_features(X, reset=True)
        classes, labels = np.unique(validate_labels(y, matrix.values), return_inverse=True)
        weight_blocks, intercept_blocks = [], []
        for first_class in range(0, len(classes), BLOCK_WIDTH):
            targets = (labels[:, None] == np.arange(first_class, first_class + BLOCK_WIDTH)).astype(
                np.float32
            )
            if self.rule == "ridge":
                weights, intercepts = fit_ridge(matrix, targets, self.ridge)
            else:
                weights, intercepts = fit_hebbian(matrix, targets)
            weight_blocks.append(weights)
            intercept_blocks.append(intercepts)
        self._weight_blocks = weight_blocks
        self.intercept_ = np.hstack(intercept_blocks)[: len(classes)]
        self.classes_ = classes
        return self

    @property
    def coef_(self) -> Array:
        """The weights: (classes, features)."""
        return np.hstack(self._weight_blocks).T[: len(self.classes_)]

    def scores(self, X: Features) -> Array:
        """Return the score of each class. The highest score is the prediction.

        Parameters
        ----------
        X : array or SciPy sparse array of shape (samples, features)
            The features. A sparse array of dtype bool is the fastest.

        Returns
        -------
        float32 array of shape (samples, classes)
        """
        check_fitted(self)
        matrix = self._validate_features(X, reset=False)
        sums = np.hstack([matrix.multiply(block) for block in self._weight_blocks])
        return sums[:, : len(self.classes_)] + self.intercept_

    def decision_function(self, X: Features) -> Array:
        """Return `scores`; for two classes, the second score minus the first.

        Parameters
        ----------
        X : array or SciPy sparse array of shape (samples, features)
            The features. A sparse array of dtype bool is the fastest.

        Returns
        -------
        float32 array of shape (samples, classes), or (samples,) for two classes
        """
        return compute_decision_values(self.scores(X))

    def predict(self, X: Features) -> Array:
        """Return the label with the highest score.

        Parameters
        ----------
        X : array or SciPy sparse array of shape (samples, features)
            The features. A sparse array of dtype bool is the fastest.

        Returns
        -------
        array of shape (samples,)
        """
        class_indices = self.scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def export_record(self) -> ReadoutRecord:
        record = ReadoutRecord({"rule": self.rule, "ridge": self.ridge})
        if hasattr(self, "classes_"):
            feature_names = list(getattr(self, "feature_names_in_", ()))
            record.fit = ReadoutFit(
                self.classes_.tolist(),
                self.classes_.dtype.str,
                self._weight_blocks,
                self.intercept_,
                feature_names,
            )
        return record

    def _import_record(self, record: ReadoutRecord) -> None:
        Readout.__init__(self, **record.settings)
        if fit := record.fit:
            self.classes_ = np.array(fit.classes, fit.class_dtype)
            self.intercept_ = fit.intercepts.copy()
            self.n_features_in_ = len(fit.weight_blocks[0])
            self._weight_blocks = []
            for block in fit.weight_blocks:  # the kernel does not check their shape
                check_state_layout(
                    "Readout",
                    "weight_blocks",
                    block,
                    block.dtype,
                    (self.n_features_in_, BLOCK_WIDTH),
                )
                self._weight_blocks.append(allocate_aligned(block.shape, block.dtype))
                self._weight_blocks[-1][...] = block
            if fit.feature_names:
                self.feature_names_in_ = np.array(fit.feature_names, object)

    def _validate_features(self, X: Features, reset: bool) -> FeatureMatrix:
        is_binary = sparse.issparse(X) and X.dtype == bool
        with translate_validation_errors():
            dtype = None if is_binary else np.float32
            return FeatureMatrix(
                validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtype)
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def compute_decision_values(scores: Array) -> Array:
    """Return `scores` or, for two classes, the second column minus the first."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
