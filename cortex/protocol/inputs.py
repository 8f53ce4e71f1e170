"""Validation of the arrays that users pass in."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cortex.errors import InputError
from cortex.kernels.bits import scatter_indices
from cortex.protocol.ports import Array, Port


def as_frames(values: ArrayLike, shape: tuple[int, ...], port: Port, one: bool = False) -> Array:
    """Return `values` as an array (steps, *shape) of the port's dtype.

    With `one`, `values` is a single frame, without an axis of steps. Raises `InputError` for a
    wrong shape, or a value that `port` cannot hold.
    """
    frames = as_array(values)
    if one:
        if frames.shape != shape:
            raise InputError(f"the frame has shape {frames.shape}; expected {shape}")
        frames = frames[None]
    if frames.ndim != len(shape) + 1 or frames.shape[1:] != shape:
        expected_shape = ", ".join(map(str, ("steps", *shape)))
        raise InputError(f"frames have shape {frames.shape}; expected ({expected_shape})")
    converted = convert_to_port(frames, port, "frames")
    if port.kind == "indices" and port.width > 1:
        ordered = np.sort(converted, axis=-1)
        is_repeated = (ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] >= 0)
        if is_repeated.any():
            raise InputError(f"a frame lists index {ordered[..., 1:][is_repeated][0]} twice")
    return converted


def convert_to_port(values: Array, port: Port, name: str) -> Array:
    """Return `values` in the port's dtype. An `InputError` calls them `name`."""
    if values.dtype == port.dtype and not port.size:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(port.dtype)
    if port.dtype.kind == "f":
        is_invalid = np.isinf(converted) & np.isfinite(values)
    else:
        is_invalid = converted != values
    if port.size:
        is_invalid |= (values < -1) | (values >= port.size)
    if is_invalid.any():
        value = values[is_invalid][0]
        raise InputError(f"{name} hold the value {value}, but must be {_format_range(port)}")
    return converted


def as_array(values: ArrayLike) -> Array:
    """Return `values` as an array of numbers, or raise `InputError`."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected an array of numbers, got {array.dtype} values")
    return array


def set_active_flags(active: ArrayLike, flags: NDArray[np.uint8]) -> None:
    """Set the `flags` that `active` selects, and clear all others.

    `active` is a list of indices, or a value of 0 or 1 for every flag. Three or more values that
    are all 0 or 1 repeat an index, so they are never read as indices.
    """
    indices = as_array(active)
    if indices.dtype == bool or (indices.size > 2 and _is_binary(indices)):
        if indices.shape != flags.shape:
            raise InputError(
                f"active holds only 0 and 1, so it is read as flags, but has shape {indices.shape};"
                f" expected {flags.shape}, or the indices of the bits that are on"
            )
        flags[:] = indices
        return
    if indices.ndim != 1 or (indices.dtype.kind not in "iu" and indices.size):
        raise InputError(
            f"active must list the indices of the bits that are on, but is {indices.dtype} of "
            f"shape {indices.shape}; numpy.flatnonzero turns flags into indices"
        )
    if indices.size == len(flags) > 2 and 2 * len(np.unique(indices)) <= indices.size:
        raise InputError(
            f"active has a value for each of the {len(flags)} bits and most are repeats, so they "
            f"are not indices; flags must be 0 or 1, but the maximum is {indices.max()}"
        )
    if not scatter_indices(indices.astype(np.int64, copy=False), flags):
        invalid_index = indices[(indices < 0) | (indices >= len(flags))][0]
        raise InputError(
            f"active holds index {invalid_index}; indices run from 0 to {len(flags) - 1}"
        )


def _is_binary(values: Array) -> bool:
    # The first test rejects nearly every list of indices without a pass over the array.
    return values.item(-1) in (0, 1) and bool(((values == 0) | (values == 1)).all())


def _format_range(port: Port) -> str:
    if port.kind == "bits":
        return "0 or 1; threshold them first"
    if port.size:
        return f"whole numbers from -1 to {port.size - 1}"
    if port.dtype.kind in "iu":
        return f"whole numbers from {np.iinfo(port.dtype).min} to {np.iinfo(port.dtype).max}"
    return f"within the range of {port.dtype}"
