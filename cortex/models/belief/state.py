"""The state arrays of belief nodes. `Node` in cython_ext/belief/node.pxd describes their use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from cortex.errors import StateError
from cortex.kernels.belief import MAX_POINTS, PROGRESS_DTYPE, TRACK_COUNT
from cortex.protocol import Array
from cortex.protocol.ports import allocate_aligned
from cortex.protocol.state import check_state_range

if TYPE_CHECKING:
    from cortex.models.belief.params import Belief

_FAMILY = "belief"
_MAX_PATTERN_MAGNITUDE = 2e9  # inputs are below 1e9
_MAX_FORECAST = 2  # a probability, with a margin for rounding


def allocate_state(
    model: Belief, node_count: int, value_count: int, child_count: int
) -> dict[str, Array]:
    """Return the state of `node_count` nodes that have learned nothing."""
    by_point = (node_count, model.points)
    by_padded_point = (node_count, model.capacity)
    progress_field_count = PROGRESS_DTYPE.itemsize // np.dtype(np.int64).itemsize
    return {
        "progress": allocate_aligned((node_count, progress_field_count), np.int64),
        "patterns": allocate_aligned((*by_point, value_count), np.float32),
        "names": allocate_aligned((*by_point, child_count), np.uint16),  # a group of each child
        "group": allocate_aligned(by_padded_point, np.uint16),
        "visits": allocate_aligned(by_padded_point, np.int32),
        "credit": allocate_aligned(by_padded_point, np.uint8),
        "successors": np.full((*by_point, model.successors), -1, np.int32),
        "moves": allocate_aligned((*by_point, model.successors), np.float32),  # transition counts
        "routes": allocate_aligned((*by_point, model.routes), np.int32),
        "passes": allocate_aligned((*by_point, model.routes), np.float32),  # route counts
        "before": np.full((node_count, TRACK_COUNT), -1, np.int32),  # previous best points
        "ahead": allocate_aligned((node_count, TRACK_COUNT, model.capacity), np.float32),
        "placed": allocate_aligned((node_count, TRACK_COUNT), np.float32),  # the sums of "ahead"
        "temporal": np.full(node_count, model.temporal),
    }


def view_progress(state: Mapping[str, Array]) -> Array:
    """Return a view of `state["progress"]` with one `PROGRESS_DTYPE` record per node."""
    return state["progress"].view(PROGRESS_DTYPE)[:, 0]


def check_state(state: Mapping[str, Array], model: Belief, child_group_counts: Array) -> None:
    """Raise `StateError` for any value that would make the kernel index out of bounds."""
    progress = view_progress(state)
    point_counts, cursors = progress["point_count"], progress["recycle_cursor"]
    check_state_range(_FAMILY, "progress", "point count", point_counts, 0, model.points + 1)
    check_state_range(_FAMILY, "progress", "recycle cursor", cursors, 0, model.points)
    check_state_range(_FAMILY, "group", "group", state["group"], 0, model.groups)

    point_limits = np.maximum(point_counts, 1)  # an empty node's zeroed entries refer to point 0
    previous_points = progress["previous_point"]
    is_valid = previous_points < point_limits
    _check_values("progress", previous_points, is_valid, "a previous point that is stored")

    is_valid = np.abs(state["patterns"]) <= _MAX_PATTERN_MAGNITUDE
    expected = f"a magnitude of at most {_MAX_PATTERN_MAGNITUDE:g}"
    _check_values("patterns", state["patterns"], is_valid, expected)

    is_valid = state["names"] <= child_group_counts
    _check_values("names", state["names"], is_valid, "at most the child's group count")

    is_stored = np.arange(model.capacity) < point_counts[:, None]
    is_valid = np.sign(state["visits"]) == is_stored
    expected = "a positive count for a stored point, and 0 for any other"
    _check_values("visits", state["visits"], is_valid, expected)

    successors, counts = state["successors"], state["moves"]
    has_successor = (successors >= 0) & (successors < point_counts[:, None, None])
    is_valid = (counts == 0) | (has_successor & (counts > 0))
    expected = '0, or a positive count where "successors" holds a stored point'
    _check_values("moves", counts, is_valid, expected)

    is_valid = state["routes"] % MAX_POINTS < point_limits[:, None, None]
    _check_values("routes", state["routes"], is_valid, "the key of a route to a stored point")

    is_valid = (state["ahead"] >= 0) & (state["ahead"] <= _MAX_FORECAST)
    _check_values("ahead", state["ahead"], is_valid, f"a value in [0, {_MAX_FORECAST}]")


def _check_values(key: str, values: Array, is_valid: Array, expected: str) -> None:
    if not is_valid.all():
        raise StateError(_FAMILY, key, f"expected {expected}, got {values[~is_valid][0]}")
