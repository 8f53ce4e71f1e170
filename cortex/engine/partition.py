"""The assignment of modules to shards, by recursive coordinate bisection."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortex.network import Network
from cortex.network.geometry import BoxWiring, Grid
from cortex.protocol import Array

Owners = list[NDArray[np.int32]]  # by level index: the rank of each module's shard

_MIN_MODULE_SECONDS = 1e-12  # keeps the cumulative weights strictly increasing
# A tree of modules is not divided, so its size limits the balance. In lock-step, an exchange costs
# more than the imbalance.
_MIN_TREES_PER_SHARD = 16
_MIN_LOCK_STEP_TREES_PER_SHARD = 8


def estimate_work(network: Network) -> list[Array]:
    """Return, by level index, the model's estimate of each module's seconds per step."""
    return [
        np.full(level.modules, level.model.step_seconds(network.get_sources(level)))
        for level in network.levels
    ]


def count_shards(owners: Owners) -> int:
    return 1 + max(int(ranks.max()) for ranks in owners)


def partition_network(
    network: Network, shard_count: int, work: Sequence[Array] | None = None
) -> Owners:
    """Bisect the plane recursively, through all levels at once.

    Each shard gets a column of the hierarchy, which minimises traffic, and an equal part of each
    level's `work`, so that no shard idles in lock-step. Every shard gets at least one module.
    """
    if shard_count == 1:
        return [np.zeros(level.modules, np.int32) for level in network.levels]
    work = [np.maximum(seconds, _MIN_MODULE_SECONDS) for seconds in work or estimate_work(network)]
    has_feedback = any(
        source.delay for level in network.levels for source in network.get_sources(level)
    )
    min_tree_count = _MIN_LOCK_STEP_TREES_PER_SHARD if has_feedback else _MIN_TREES_PER_SHARD
    max_tree_seconds = sum(map(np.sum, work)) / (shard_count * min_tree_count)
    # A level that the fields of another tile goes with that level, so that no shard waits for
    # bottom-up input. `work` becomes that of each module's tree.
    parents: dict[int, _Parents] = {}  # by level index, children first
    for tiling in _find_tilings(network):
        tree_seconds = np.bincount(tiling.modules, work[tiling.child_index])
        tree_seconds += work[tiling.level_index]
        if tiling.child_index not in parents and tree_seconds.max() <= max_tree_seconds:
            work[tiling.level_index] = tree_seconds
            parents[tiling.child_index] = tiling
    root_indices = [index for index in range(len(work)) if index not in parents]
    grids = [network.levels[index].grid for index in root_indices]
    root_ranks = _bisect_levels(grids, [work[index] for index in root_indices], shard_count)
    owners = dict(zip(root_indices, root_ranks, strict=True))
    for child_index, tiling in reversed(parents.items()):
        owners[child_index] = owners[tiling.level_index][tiling.modules]
    return [owners[index] for index in range(len(work))]


class _Parents(NamedTuple):
    """For each module of the level `child_index`, the one module of a level that reads it."""

    child_index: int
    level_index: int
    modules: Array


def _find_tilings(network: Network) -> Iterator[_Parents]:
    """Yield the bottom-up subscriptions whose fields do not overlap, from the lowest level."""
    for level_index, level in enumerate(network.levels):
        for subscription in network.subscriptions[level.name]:
            source, wiring = subscription.source, subscription.wiring
            if source.role != "up" or source.name not in network.index:
                continue
            if isinstance(wiring, BoxWiring) and wiring.is_tiling:
                rows, columns = np.indices(wiring.source_grid, sparse=True)
                height, width = wiring.box_shape
                modules = rows // height * level.grid[1] + columns // width
                yield _Parents(network.index[source.name], level_index, modules.ravel())


def _bisect_levels(grids: Sequence[Grid], work: Sequence[Array], shard_count: int) -> Owners:
    weights = np.concatenate(work)
    ranks = np.arange(len(weights), dtype=np.int32)
    if shard_count < len(weights):
        bisector = _Bisector(grids, weights)
        pending = [(bisector.list_all_modules(), range(shard_count))]
        while pending:
            region, rank_range = pending.pop()
            if len(rank_range) == 1:
                ranks[region.by_row] = rank_range.start
                continue
            lower_region, upper_region = bisector.bisect_region(region, len(rank_range))
            lower_count = len(rank_range) // 2
            pending.append((lower_region, rank_range[:lower_count]))
            pending.append((upper_region, rank_range[lower_count:]))
    return np.split(ranks, np.cumsum([len(seconds) for seconds in work])[:-1])


class _Region(NamedTuple):
    """Modules, numbered through all levels, in two orders. Both are by level first."""

    by_row: Array  # which is ascending
    by_column: Array


class _Bisector:
    """Splits regions. Both orders survive a split, so nothing is ever sorted."""

    def __init__(self, grids: Sequence[Grid], weights: Array) -> None:
        self._grids = grids
        self._level_starts = np.cumsum([0, *map(prod, grids)])
        self._positions = _compute_module_positions(grids)
        self._weights = weights
        self._is_lower = np.zeros(len(weights), bool)  # valid within the region being split

    def list_all_modules(self) -> _Region:
        column_orders = [
            start + np.arange(prod(grid)).reshape(grid).T.ravel()
            for start, grid in zip(self._level_starts, self._grids, strict=False)
        ]
        return _Region(np.arange(len(self._weights)), np.concatenate(column_orders))

    def bisect_region(self, region: _Region, shard_count: int) -> tuple[_Region, _Region]:
        """Return the modules of the first `shard_count // 2` shards, and those of the others."""
        boundaries = np.unique(np.searchsorted(region.by_row, self._level_starts))
        extremes = np.concatenate([boundaries[:-1], boundaries[1:] - 1])  # of each level
        height = np.ptp(self._positions[region.by_row[extremes], 0])
        width = np.ptp(self._positions[region.by_column[extremes], 1])
        order = region.by_column if width > height else region.by_row
        self._is_lower[region.by_row] = False
        self._mark_lower_modules(np.split(order, boundaries[1:-1]), shard_count)
        self._fill_both_sides(region.by_row, shard_count)
        row_mask, column_mask = self._is_lower[region.by_row], self._is_lower[region.by_column]
        return (
            _Region(region.by_row[row_mask], region.by_column[column_mask]),
            _Region(region.by_row[~row_mask], region.by_column[~column_mask]),
        )

    def _mark_lower_modules(self, orders_by_level: Sequence[Array], shard_count: int) -> None:
        lower_count = shard_count // 2
        deficit = 0.0  # the weight that the lower side lacks, from rounding in the previous levels
        for members in orders_by_level:
            cumulative_weights = np.concatenate([[0], np.cumsum(self._weights[members])])
            proportional_weight = cumulative_weights[-1] * lower_count / shard_count
            target_weight = proportional_weight
            if len(members) <= shard_count:  # too small to balance, so it absorbs the deficit
                target_weight += deficit
            split_index = int(np.abs(cumulative_weights - target_weight).argmin())
            self._is_lower[members[:split_index]] = True
            deficit += proportional_weight - cumulative_weights[split_index]

    def _fill_both_sides(self, members: Array, shard_count: int) -> None:
        """Move the lightest modules across until each side has one module per shard."""
        lower_count = shard_count // 2
        for side, required_count in ((True, lower_count), (False, shard_count - lower_count)):
            is_on_side = self._is_lower[members] == side
            missing_count = required_count - np.count_nonzero(is_on_side)
            if missing_count > 0:
                candidates = members[~is_on_side]
                lightest = np.argsort(self._weights[candidates], kind="stable")[:missing_count]
                self._is_lower[candidates[lightest]] = side


def _compute_module_positions(grids: Sequence[Grid]) -> Array:
    """Return each module's centre as (row, column), in the coordinates of the largest grid."""
    largest_grid = max(grids, key=np.prod)
    return np.concatenate(
        [(np.indices(grid).reshape(2, -1).T + 0.5) / grid * largest_grid for grid in grids]
    )
