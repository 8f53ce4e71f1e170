"""The rules with which a `Readout` fits its weights, one block of classes at a time."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import row_norms

from cortex.estimators.checks import translate_validation_errors
from cortex.estimators.coder import Features
from cortex.kernels.readout import BLOCK_WIDTH, multiply, multiply_transposed
from cortex.protocol import Array
from cortex.protocol.ports import allocate_aligned

_TOLERANCE = 1e-3  # of the residual's norm, relative to its initial value
_MAX_ITERATIONS = 500


class FeatureMatrix:
    """Multiplies features by blocks of BLOCK_WIDTH columns; in a kernel if sparse and binary."""

    def __init__(self, values: Features) -> None:
        self.values = values
        self.sample_count, self.feature_count = values.shape
        self._binary_csr: tuple[Array, Array] | None = None
        if values.dtype == bool and values.data.all() and self.feature_count < 2**31:
            with translate_validation_errors():
                values.check_format()  # the kernel does not check the indices
            row_offsets, columns = values.indptr, values.indices
            self._binary_csr = row_offsets.astype(np.int64), np.ascontiguousarray(columns, np.int32)

    def compute_mean_squared_norm(self) -> float:
        if self.values.dtype == bool:
            return np.count_nonzero(self.values.data) / self.sample_count
        return float(row_norms(self.values, squared=True).mean())

    def multiply(self, weights: Array) -> Array:
        if self._binary_csr is None:
            return self.values @ weights
        out = allocate_block(self.sample_count)
        multiply(*self._binary_csr, weights, out)
        return out

    def multiply_transposed(self, values: Array) -> Array:
        if self._binary_csr is None:
            return np.ascontiguousarray(self.values.T @ values)
        out = allocate_block(self.feature_count)
        multiply_transposed(*self._binary_csr, values, out)
        return out


def allocate_block(row_count: int) -> Array:
    return allocate_aligned((row_count, BLOCK_WIDTH), np.float32)


def fit_hebbian(matrix: FeatureMatrix, targets: Array) -> tuple[Array, Array]:
    """Return the weights and intercepts of one block of classes."""
    sums = matrix.multiply_transposed(targets)
    weights = sums * _divide_or_zero(1, np.linalg.norm(sums, axis=0))
    return weights, np.zeros(BLOCK_WIDTH, np.float32)


def fit_ridge(matrix: FeatureMatrix, targets: Array, ridge: float) -> tuple[Array, Array]:
    """Return the weights and intercepts of one block of classes, by conjugate gradients.

    The features are centered implicitly, and no Gram matrix is formed.
    """
    penalty = np.float32(ridge * matrix.compute_mean_squared_norm())
    weights = allocate_block(matrix.feature_count)
    direction = allocate_block(matrix.feature_count)
    residual = matrix.multiply_transposed(_center_columns(targets))
    direction[:] = residual
    squared_norms = _dot_columns(residual, residual)
    thresholds = squared_norms * _TOLERANCE**2
    for _ in range(_MAX_ITERATIONS):
        if (squared_norms <= thresholds).all():
            break
        gram_product = matrix.multiply_transposed(_center_columns(matrix.multiply(direction)))
        gram_product += penalty * direction
        step = _divide_or_zero(squared_norms, _dot_columns(direction, gram_product))
        step *= squared_norms > thresholds  # a class that has converged keeps its weights
        weights += step * direction
        residual -= step * gram_product
        previous_norms = squared_norms
        squared_norms = _dot_columns(residual, residual)
        direction *= _divide_or_zero(squared_norms, previous_norms)
        direction += residual
    if (squared_norms > thresholds).any():
        warnings.warn(
            f"the ridge fit did not converge in {_MAX_ITERATIONS} iterations with ridge={ridge}; "
            "increase ridge, or scale the features",
            ConvergenceWarning,
            stacklevel=3,
        )
    return weights, (targets - matrix.multiply(weights)).mean(axis=0)


def _center_columns(block: Array) -> Array:
    return block - block.mean(axis=0, dtype=np.float64).astype(np.float32)


def _dot_columns(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


def _divide_or_zero(numerator: Array | int, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros_like(denominator), where=denominator > 0)
