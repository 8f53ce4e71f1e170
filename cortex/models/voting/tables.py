"""Creating, resizing and reading the link table of one module.

A table is stored as int32 (rows, 4 + 2 * fan), and `view_rows` exposes its fields, which
cython_ext/voting/link_tables.pxd defines. Its frames are float32 (rows, fan, FRAME_SIZE): for each
link a transform and its support, which is 0 if no transform was learned.
"""

from functools import cache

import numpy as np

from cortex.kernels.links import (
    FRAME_SIZE,
    FRAME_SUPPORT,
    LINK_DTYPE,
    POSE_SIZE,
    RECEIVER,
    ROW_HEADER_DTYPE,
)
from cortex.protocol import Array

_WORD_BYTES = np.dtype(np.int32).itemsize


def get_row_width(fan: int) -> int:
    """Return the number of int32 values in a row with `fan` links."""
    return (ROW_HEADER_DTYPE.itemsize + fan * LINK_DTYPE.itemsize) // _WORD_BYTES


@cache
def _build_row_dtype(row_width: int) -> np.dtype[np.void]:
    fan = (row_width * _WORD_BYTES - ROW_HEADER_DTYPE.itemsize) // LINK_DTYPE.itemsize
    return np.dtype([*ROW_HEADER_DTYPE.descr, ("links", LINK_DTYPE, (fan,))])


def view_rows(table: Array) -> Array:
    """Return a structured (rows,) view of `table`: the header's fields, and "links" of (fan,)."""
    return table.view(_build_row_dtype(table.shape[1]))[:, 0]


def get_row_count(table: Array) -> int:
    """Return the number of rows in use, which row 0 stores as its "link_count"."""
    return int(view_rows(table)["link_count"][0])


def create_table(fan: int) -> Array:
    """Return a table that has only row 0."""
    table = np.zeros((1, get_row_width(fan)), np.int32)
    rows = view_rows(table)
    rows["sender"] = RECEIVER
    rows["unit"] = -1
    rows["link_count"] = 1
    return table


def create_frames(fan: int) -> Array:
    """Return the frames of a table that has only row 0."""
    return np.zeros((1, fan, FRAME_SIZE), np.float32)


def resize_rows(array: Array, row_count: int, capacity: int) -> Array:
    """Return the first `row_count` rows of `array`, padded with zeros to `capacity` rows."""
    resized = np.zeros((capacity, *array.shape[1:]), array.dtype)
    resized[:row_count] = array[:row_count]
    return resized


def evict_rows(
    table: Array, frames: Array | None, max_rows_per_sender: int
) -> tuple[Array, Array | None]:
    """Return copies of `table` and `frames` with only each sender's most counted units."""
    is_kept = _select_top_rows(view_rows(table)[: get_row_count(table)], max_rows_per_sender)
    return _select_rows(table, frames, is_kept)


def renumber_senders(table: Array, new_indices: Array) -> Array:
    """Return a copy of `table` in which sender i is `new_indices[i]`; -1 removes a sender."""
    senders = view_rows(table)["sender"][: get_row_count(table)]
    is_kept = (senders == RECEIVER) | (new_indices[senders] >= 0)
    table, _ = _select_rows(table, None, is_kept)
    senders = view_rows(table)["sender"]
    senders[:] = np.where(senders == RECEIVER, RECEIVER, new_indices[senders])
    return table


def _select_rows(table: Array, frames: Array | None, is_kept: Array) -> tuple[Array, Array | None]:
    """Return copies of the rows in use that `is_kept` marks, without links to the other rows."""
    row_count = len(is_kept)
    new_row_indices = np.cumsum(is_kept) - 1
    table = table[:row_count][is_kept]
    rows = view_rows(table)
    links = rows["links"]

    is_used = _compute_used_link_mask(rows)
    target_rows = np.where(is_used, links["target_row"], 0)
    is_used &= is_kept[target_rows]
    slot_order = np.argsort(~is_used, axis=1, kind="stable")  # the remaining links come first
    links["target_row"] = np.take_along_axis(new_row_indices[target_rows], slot_order, axis=1)
    links["count"] = np.take_along_axis(links["count"], slot_order, axis=1)
    rows["link_count"] = is_used.sum(axis=1)
    rows["link_count"][0] = len(rows)
    if frames is not None:
        frames = np.take_along_axis(frames[:row_count][is_kept], slot_order[..., None], axis=1)
    return table, frames


def extract_link_columns(table: Array, frames: Array | None = None) -> dict[str, Array]:
    """Return columns with one element per link. "frame" is NaN where no transform was learned."""
    rows = view_rows(table)[: get_row_count(table)]
    row_indices, slots = np.nonzero(_compute_used_link_mask(rows))
    link_counts = rows["links"]["count"][row_indices, slots]
    target_rows = rows["links"]["target_row"][row_indices, slots]
    share = link_counts / rows["count"][row_indices]
    chance = rows["count"][target_rows] / rows["count"][0]
    with np.errstate(divide="ignore", invalid="ignore"):
        strength = np.where(share > chance, (share - chance) / (1 - chance), 0)
    columns = {
        "sender_index": rows["sender"][row_indices],
        "sender_unit": rows["unit"][row_indices],
        "unit": rows["unit"][target_rows],
        "count": link_counts,
        "strength": np.where(share < 1, strength, share),
    }
    if frames is not None:
        link_frames = frames[row_indices, slots]
        is_learned = link_frames[:, FRAME_SUPPORT, None] > 0
        columns["frame"] = np.where(is_learned, link_frames[:, :POSE_SIZE], np.nan)
    return columns


def _select_top_rows(rows: Array, max_rows_per_sender: int) -> Array:
    """Return a mask of row 0 and each sender's most counted rows. Newer rows win ties."""
    row_indices = np.arange(1, len(rows))
    order = row_indices[np.lexsort((-row_indices, -rows["count"][1:], rows["sender"][1:]))]
    senders = rows["sender"][order]
    ranks_within_sender = np.arange(len(order)) - np.searchsorted(senders, senders)
    is_selected = np.ones(len(rows), bool)
    is_selected[order] = ranks_within_sender < max_rows_per_sender
    return is_selected


def _compute_used_link_mask(rows: Array) -> Array:
    """Return a (rows, fan) mask of the slots that hold a link."""
    fan = rows["links"].shape[1]
    is_used: Array = np.arange(fan) < rows["link_count"][:, None]
    is_used[0] = False
    return is_used
