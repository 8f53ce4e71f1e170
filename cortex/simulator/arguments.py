"""Validation of the arguments of `Simulator`, and their conversion to the engine's types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.engine.batches import Batch
from cortex.engine.recording import Record
from cortex.errors import ArgumentTypeError, InputError, UnknownNameError, prefix_errors
from cortex.network import Network
from cortex.protocol import Array
from cortex.protocol.inputs import as_array, as_frames

Frames = ArrayLike | Mapping[str, ArrayLike]
Learn = bool | str | Iterable[str]
Records = str | Record | Iterable[str | Record] | None


class FrameConverter:
    """Validates the frames of single steps, as `make_batch` does, but faster for a plain array."""

    def __init__(self, network: Network) -> None:
        self._network = network
        spec = network.inputs[0]
        self._name = spec.name
        self._valid_layout = None  # with which any values are valid
        if len(network.inputs) == 1 and not spec.port.size:
            self._valid_layout = spec.port.dtype, spec.frame_shape
        self._batch_shape = (1, *spec.grid, spec.width)

    def convert_frame(self, frame: Frames) -> Mapping[str, Array]:
        """Return arrays of shape (1, rows, columns, width), by input name."""
        if type(frame) is np.ndarray and (frame.dtype, frame.shape) == self._valid_layout:
            return {self._name: frame.reshape(self._batch_shape)}
        return make_batch(self._network, frame, is_single_step=True).frames


def make_batch(
    network: Network, frames: Frames, starts: ArrayLike = (), is_single_step: bool = False
) -> Batch:
    """Validate `frames` and `starts`. If `is_single_step`, the frames have no step axis."""
    input_names = [spec.name for spec in network.inputs]
    if not isinstance(frames, Mapping):
        if len(input_names) > 1:
            raise InputError(f"frames must be a dict with the keys {', '.join(input_names)}")
        frames = {input_names[0]: frames}
    if unknown_names := frames.keys() - input_names:
        raise UnknownNameError("input", unknown_names.pop(), input_names)
    arrays = {}
    for spec in network.inputs:
        try:
            if spec.name not in frames:
                raise InputError("no frames were passed for it")
            array = as_frames(frames[spec.name], spec.frame_shape, spec.port, is_single_step)
        except InputError:
            with prefix_errors(f'input "{spec.name}"'):  # entered only here: this is a hot path
                raise
        arrays[spec.name] = array.reshape(len(array), *spec.grid, spec.width)
    step_counts = {name: len(array) for name, array in arrays.items()}
    if len(set(step_counts.values())) > 1:
        details = ", ".join(f'"{name}" has {count}' for name, count in step_counts.items())
        raise InputError(f"the inputs differ in their number of steps: {details}")
    if isinstance(starts, tuple) and not starts:
        return Batch(arrays)
    return Batch(arrays, _make_start_mask(starts, step_counts[input_names[0]]))


def _make_start_mask(starts: ArrayLike, step_count: int) -> Array:
    rows = as_array(starts)
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= step_count):
        raise InputError(f"starts must be integers from 0 to {step_count - 1}, got {rows!s:.60}")
    mask = np.zeros(step_count, bool)
    mask[rows.astype(np.int64)] = True
    return mask


def get_learn_flags(network: Network, learn: Learn) -> list[bool]:
    """Return whether each level learns, by level index."""
    if isinstance(learn, bool | np.bool_):
        return [bool(learn)] * len(network.levels)
    level_names = {network.get_level(name).name for name in _to_list("learn", learn, str)}
    return [level.name in level_names for level in network.levels]


def normalize_records(record: Records) -> tuple[str | Record, ...] | None:
    """Convert the `record` argument to a hashable form. None selects all levels."""
    return None if record is None else tuple(_to_list("record", record, str | Record))


def _to_list(parameter_name: str, value: object, item_type: Any) -> Sequence[Any]:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, item_type) for item in items):
        raise ArgumentTypeError(f"{parameter_name} must list level names, got {value!r:.60}")
    return items
