"""Validation of stored state. Kernels index with its values, so they are checked before binding."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cortex.errors import StateError
from cortex.protocol.ports import Array


def check_state_layout(
    family: str, key: str, array: Array, dtype: DTypeLike, shape: tuple[int | None, ...]
) -> None:
    """Raise `StateError` unless `array` has `dtype` and `shape`. None matches any length."""
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if array.dtype != dtype or not has_shape:
        expected_layout = f"{np.dtype(dtype)} of shape {shape}".replace("None", "any")
        problem = f"expected {expected_layout}, got {array.dtype} of shape {array.shape}"
        raise StateError(family, key, problem)


def check_state_range(
    family: str, key: str, quantity: str, values: ArrayLike, start: float, stop: float
) -> None:
    """Raise `StateError` unless all `values` are in [start, stop). `quantity` names them."""
    array = np.asarray(values)
    if array.size and not (array.min() >= start and array.max() < stop):
        invalid = array[~((array >= start) & (array < stop))][0]
        raise StateError(family, key, f"{quantity} {invalid} is outside [{start}, {stop})")
