"""Estimating the offsets of sensors' clocks from the agreement of their ids.

An offset of d steps means that the sensor's row t + d belongs with row t of the common clock.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cortex.protocol import Array

MIN_STEP_COUNT = 16  # fewer steps are never evidence of an offset
_MIN_STANDARD_SCORE = 5  # of the gain in agreement over a lag of 0


class _Alignment(NamedTuple):
    lag: int  # of the second sensor relative to the first
    agreement: float


def estimate_offsets(
    ids: Array, max_offset: int, get_link_counts: Callable[[int, int], Array] | None = None
) -> Array:
    """Return each sensor's offset in steps, relative to the clock that most sensors share.

    `ids` has shape (steps, sensors), with -1 for no input. `get_link_counts(receiver, sender)`
    returns co-occurrence counts from earlier data. On a tie, the first sensor's clock is used.
    """
    step_count, sensor_count = ids.shape
    offsets = np.zeros(sensor_count, np.int64)
    active_sensors = np.flatnonzero((ids >= 0).any(axis=0)).tolist()
    if step_count < MIN_STEP_COUNT or not max_offset or len(active_sensors) < 2:
        return offsets
    max_lag = min(max_offset, step_count // 2)
    alignments = {}
    for first, second in combinations(active_sensors, 2):
        link_counts = get_link_counts(second, first) if get_link_counts else np.zeros((0, 0))
        alignment = _align_pair(ids[:, first], ids[:, second], link_counts, max_lag)
        alignments[first, second] = alignment
        alignments[second, first] = _Alignment(-alignment.lag, alignment.agreement)

    # Offsets propagate along a maximum spanning tree, so a faulty sensor misleads no other.
    aligned = {active_sensors[0]}
    edges = sorted(alignments, key=lambda pair: -alignments[pair].agreement)
    while len(aligned) < len(active_sensors):
        first, second = next(
            pair for pair in edges if pair[0] in aligned and pair[1] not in aligned
        )
        offsets[second] = offsets[first] + alignments[first, second].lag
        aligned.add(second)
    active_offsets = offsets[active_sensors].tolist()
    offsets[active_sensors] -= max(active_offsets, key=active_offsets.count)
    return offsets


def shift_rows(rows: Array, offset: int, fill_value: float) -> Array:
    """Return rows in which row t is `rows[t + offset]`, or `fill_value` where there is none."""
    if not offset:
        return rows
    source_indices = np.arange(len(rows)) + offset
    is_inside = (source_indices >= 0) & (source_indices < len(rows))
    shifted = np.full(rows.shape, fill_value, np.result_type(rows, fill_value))
    shifted[is_inside] = rows[source_indices[is_inside]]
    return shifted


def _align_pair(
    first_ids: Array, second_ids: Array, link_counts: Array, max_lag: int
) -> _Alignment:
    """Return the lag at which two sensors agree best, if that is significantly better than 0."""
    scorer = _PairScorer(first_ids, second_ids, link_counts)
    unshifted_scores = scorer.compute_scores(0)
    best = _Alignment(0, float(np.nansum(unshifted_scores)))
    for lag in sorted(range(-max_lag, max_lag + 1), key=abs)[1:]:
        scores = scorer.compute_scores(lag)
        agreement = float(np.nansum(scores))
        if agreement > best.agreement and _is_significant(scores - unshifted_scores):
            best = _Alignment(lag, agreement)
    return best


def _is_significant(gains: Array) -> bool:
    gains = gains[~np.isnan(gains)]
    # The root of the summed squares bounds the standard error, even if few gains are not 0.
    return bool(gains.sum() > _MIN_STANDARD_SCORE * np.sqrt((gains**2).sum()))


class _PairScorer:
    """Scores each step by how often its pair of ids occurs in links and at other steps."""

    def __init__(self, first_ids: Array, second_ids: Array, link_counts: Array) -> None:
        self._first_ids = first_ids
        self._second_ids = second_ids
        shape = np.maximum(link_counts.shape, (first_ids.max() + 1, second_ids.max() + 1))
        self._is_linked = np.zeros(shape + 1, bool)  # the last row and column are for id -1
        self._is_linked[tuple(map(slice, link_counts.shape))] = link_counts > 0
        self._pair_counts = np.zeros(self._is_linked.size, np.int32)  # all 0 between calls

    def compute_scores(self, lag: int) -> Array:
        """Return log(1 + recurrences) for each step; NaN where an id is missing."""
        second_ids = shift_rows(self._second_ids, lag, -1)
        pairs = self._first_ids.astype(np.intp) * self._is_linked.shape[1] + second_ids
        is_missing = (self._first_ids < 0) | (second_ids < 0)
        pairs[is_missing] = -1
        np.add.at(self._pair_counts, pairs, np.int32(1))
        recurrences = self._pair_counts[pairs] - 1 + self._is_linked.ravel()[pairs]
        self._pair_counts[pairs] = 0
        return np.where(is_missing, np.nan, np.log1p(recurrences, dtype=np.float32))
