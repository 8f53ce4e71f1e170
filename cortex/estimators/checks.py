"""scikit-learn's input validation, raising cortex's error types."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from cortex.errors import ArgumentTypeError, CortexError, InputError
from cortex.protocol import Array


class NotFittedError(CortexError, exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator was used before `fit`."""


def check_fitted(estimator: object) -> None:
    if not hasattr(estimator, "classes_"):
        raise NotFittedError(f"this {type(estimator).__name__} is not fitted yet; call fit first")


@contextmanager
def translate_validation_errors() -> Iterator[None]:
    """Re-raise TypeError as ArgumentTypeError, and ValueError as InputError."""
    try:
        yield
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None
    except ValueError as error:
        raise InputError(str(error)) from None


def validate_labels(labels: Any, samples: Any) -> Array:
    """Return `labels` as a 1-D array of classes, with the same length as `samples`."""
    with translate_validation_errors():
        array = check_array(column_or_1d(labels, warn=True), dtype=None, ensure_2d=False)
        check_consistent_length(samples, array)
        check_classification_targets(array)
    return np.asarray(array)
