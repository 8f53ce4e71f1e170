"""Conversions between state chunks and the arrays of an entire level."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cortex.errors import InputError, UnknownNameError, prefix_errors
from cortex.messages import StateChunk
from cortex.protocol import Array, State
from cortex.protocol.inputs import as_array


def merge_chunks(chunks: Iterable[StateChunk], module_count: int) -> State:
    """Return a copy of a level's state. Each entry has one item per module, in index order."""
    state: dict[str, Any] = {}
    for chunk in chunks:
        for key, rows in chunk.arrays.items():
            if key not in state:
                state[key] = np.empty((module_count, *rows.shape[1:]), rows.dtype)
            state[key][chunk.modules] = rows
        for key, arrays in chunk.lists.items():
            entry = state.setdefault(key, [None] * module_count)
            for module_index, array in zip(chunk.modules, arrays, strict=True):
                entry[module_index] = array.copy()
    return state


def replace_entries(
    chunks: Iterable[StateChunk], module_count: int, entries: Mapping[str, Any]
) -> Iterator[StateChunk]:
    """Yield copies of `chunks` with the values of `entries`, which cover the entire level."""
    for chunk in chunks:
        arrays, lists = dict(chunk.arrays), dict(chunk.lists)
        for key, entry in entries.items():
            if key not in arrays and key not in lists:
                raise UnknownNameError("state", key, [*arrays, *lists])
            _check_item_count(key, entry, module_count)
            if key in lists:
                lists[key] = [_convert_entry(key, entry[index]) for index in chunk.modules]
                continue
            current, replacement = arrays[key], _convert_entry(key, entry)
            expected_shape = (module_count, *current.shape[1:])
            if replacement.dtype != current.dtype or replacement.shape != expected_shape:
                raise InputError(
                    f'state "{key}" must be {current.dtype} of shape {expected_shape}, '
                    f"got {replacement.dtype} of shape {replacement.shape}"
                )
            arrays[key] = replacement[chunk.modules]
        yield StateChunk(chunk.level, chunk.modules, arrays, lists, chunk.outputs)


def _check_item_count(key: str, entry: Any, module_count: int) -> None:
    try:
        item_count = len(entry)
    except TypeError:
        raise InputError(f'state "{key}" needs one item per module, got {entry!r:.60}') from None
    if item_count != module_count:
        raise InputError(f'state "{key}" has {item_count} items for {module_count} modules')


def _convert_entry(key: str, values: Any) -> Array:
    with prefix_errors(f'state "{key}"'):
        return as_array(values)


def broadcast_module(chunks: Iterable[StateChunk], source: StateChunk) -> Iterator[StateChunk]:
    """Yield `chunks` with every module's state copied from the single module of `source`.

    Each module keeps its own last outputs.
    """
    for chunk in chunks:
        copies = source.select_rows(np.zeros(len(chunk.modules), np.int64))
        yield StateChunk(chunk.level, chunk.modules, copies.arrays, copies.lists, chunk.outputs)
