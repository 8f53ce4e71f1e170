"""The state entries that hold the macs' stored codes. codebook.pxd describes their layout."""

from math import prod
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cortex.errors import StateError
from cortex.protocol import State
from cortex.protocol.ports import allocate_aligned
from cortex.protocol.state import check_state_range

Capacity = Annotated[int, Meta(ge=1, le=32768)]

_FAMILY = "Sparsey"


def _get_layout(capacity: int, q: int, k: int) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    """Return the shape and dtype of each state entry of one mac."""
    slot_count = 2 << (capacity - 1).bit_length()  # the hash table is at most half full
    return {
        "stored": ((), np.dtype(np.int32)),
        "stored_codes": ((capacity, q), np.dtype(np.int16)),
        "code_members": ((k * q, -(-capacity // 64)), np.dtype(np.uint64)),
        "code_index": ((slot_count,), np.dtype(np.uint16)),
    }


def count_bytes(capacity: int, q: int, k: int) -> int:
    """Return the size of one mac's codebook."""
    layout = _get_layout(capacity, q, k)
    return sum(prod(shape) * dtype.itemsize for shape, dtype in layout.values())


def create_state(mac_count: int, capacity: int, q: int, k: int) -> State:
    layout = _get_layout(capacity, q, k).items()
    return {key: allocate_aligned((mac_count, *shape), dtype) for key, (shape, dtype) in layout}


def check_state(state: dict[str, Any], k: int) -> None:
    """Raise `StateError` for a codebook that would make the kernel index out of bounds."""
    stored_counts, codes, index = state["stored"], state["stored_codes"], state["code_index"]
    capacity = codes.shape[1]
    check_state_range(_FAMILY, "stored", "code count", stored_counts, 0, capacity + 1)
    check_state_range(_FAMILY, "stored_codes", "winner", codes, 0, k)
    check_state_range(_FAMILY, "code_index", "entry", index, 0, capacity + 1)

    entry_counts = np.count_nonzero(index, axis=1)
    if (entry_counts != stored_counts).any():
        mac = np.flatnonzero(entry_counts != stored_counts)[0]
        problem = f'mac {mac} has {entry_counts[mac]} entries, but "stored" is {stored_counts[mac]}'
        raise StateError(_FAMILY, "code_index", problem)

    last_words = state["code_members"][..., -1]
    max_id = (capacity - 1) // 64 * 64 + int(last_words.max()).bit_length() - 1
    if max_id >= capacity:
        raise StateError(_FAMILY, "code_members", f"code id {max_id} is outside [0, {capacity})")
