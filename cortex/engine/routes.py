"""Routing tables: which modules' rows each shard sends to each other shard.

Every level has two channels: its outputs (id 2 * level index) and its votes (the next id).
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from cortex.engine.partition import Owners, count_shards
from cortex.network import Network
from cortex.network.geometry import BoxWiring
from cortex.network.graph import ResolvedSubscription
from cortex.protocol import Array, Port, Source

_MAX_TABLE_ENTRIES = 2**20  # bounds the temporary memory of wiring tables


class Box(NamedTuple):
    """A rectangle of an input's grid. `bottom` and `right` are exclusive."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def unit_count(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def map_to_units(self, grid_table: Array, grid_width: int) -> Array:
        """Convert flat indices in the grid to flat indices in the box. Padding is preserved."""
        rows, columns = np.divmod(grid_table, grid_width)
        box_table = (rows - self.top) * (self.right - self.left) + columns - self.left
        return np.where(grid_table >= 0, box_table, -1)


EMPTY_BOX = Box(0, 0, 0, 0)


class ShardAssignment(msgspec.Struct):
    """The part of a placement that one shard needs."""

    rank: int
    modules: list[np.ndarray]  # by level index: ascending module indices
    sends: dict[int, dict[int, np.ndarray]]  # channel id -> receiver rank -> module indices
    receives: dict[int, dict[int, np.ndarray]]  # channel id -> sender rank -> module indices
    input_boxes: dict[str, Box]  # by input name: the region that the shard reads
    split_recurrent_levels: list[str]  # levels that subscribe to themselves across shards
    urgent_levels: list[str]  # levels whose outputs another shard reads at the same step

    @property
    def receiver_ranks(self) -> set[int]:
        return set().union(*self.sends.values())

    @property
    def sender_ranks(self) -> set[int]:
        return set().union(*self.receives.values())


def get_output_channel(level_index: int) -> int:
    return 2 * level_index


def get_vote_channel(level_index: int) -> int:
    return 2 * level_index + 1


def get_channel_level(channel_id: int) -> int:
    return channel_id // 2


def is_vote_channel(channel_id: int) -> bool:
    return channel_id % 2 == 1


def get_source_channel(network: Network, source: Source) -> int:
    get_channel = get_vote_channel if source.role == "vote" else get_output_channel
    return get_channel(network.index[source.name])


def find_subscribed_ports(network: Network) -> dict[int, dict[str, Port]]:
    """Return, by channel id, the ports that have a subscriber. Only these are sent."""
    ports: dict[int, dict[str, Port]] = defaultdict(dict)
    for level in network.levels:
        for source in network.get_sources(level):
            if source.name in network.index:
                ports[get_source_channel(network, source)].update(source.ports)
    return dict(ports)


def iterate_wiring_tables(
    subscription: ResolvedSubscription, module_indices: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield `(rows, wiring table of module_indices[rows])` in blocks of bounded size."""
    block_rows = max(1, _MAX_TABLE_ENTRIES // subscription.source.fan_in)
    for start_row in range(0, len(module_indices), block_rows):
        rows = slice(start_row, start_row + block_rows)
        yield rows, subscription.wiring.build_table(module_indices[rows])


def assign_shards(network: Network, owners: Owners) -> list[ShardAssignment]:
    """Return the assignment of each shard, by rank."""
    shard_count = count_shards(owners)
    # All assignments share these two lists.
    split_recurrent_levels: list[str] = []
    urgent_levels: list[str] = []
    assignments = [
        ShardAssignment(rank, [], {}, {}, {}, split_recurrent_levels, urgent_levels)
        for rank in range(shard_count)
    ]
    # By channel id: arrays of (receiver rank * source size + remote module that it reads)
    halo_keys: dict[int, list[Array]] = defaultdict(list)
    for level, ranks in zip(network.levels, owners, strict=True):
        modules_by_rank = _group_modules_by_rank(ranks, shard_count)
        for assignment, modules in zip(assignments, modules_by_rank, strict=True):
            assignment.modules.append(modules)
        for subscription in network.subscriptions[level.name]:
            source = subscription.source
            if source.name not in network.index:
                _extend_input_boxes(network, subscription, assignments)
            elif shard_count > 1:
                keys = _find_halo_keys(subscription, ranks, owners[network.index[source.name]])
                halo_keys[get_source_channel(network, source)].append(keys)
                if len(keys) and source.is_own_level and source.name not in split_recurrent_levels:
                    split_recurrent_levels.append(source.name)
                if len(keys) and source.role == "up" and source.name not in urgent_levels:
                    urgent_levels.append(source.name)
    for channel_id, key_arrays in halo_keys.items():
        source_ranks = owners[get_channel_level(channel_id)]
        _add_routes(assignments, channel_id, np.concatenate(key_arrays), source_ranks)
    return assignments


def _extend_input_boxes(
    network: Network, subscription: ResolvedSubscription, assignments: list[ShardAssignment]
) -> None:
    """Extend each shard's box by what its modules of the level that was last added read."""
    name = subscription.source.name
    for assignment in assignments:
        if len(modules := assignment.modules[-1]):
            boxes = assignment.input_boxes
            for box in _iterate_input_boxes(subscription, modules, network.grids[name][1]):
                boxes[name] = _merge_boxes(boxes.get(name, box), box)


def _find_halo_keys(subscription: ResolvedSubscription, ranks: Array, source_ranks: Array) -> Array:
    """Return `receiver rank * source size + module` for each read of a module on another shard."""
    keys = []
    for rows, table in iterate_wiring_tables(subscription, np.arange(len(ranks))):
        is_remote = (table >= 0) & (source_ranks[table] != ranks[rows, None])
        row_indices, column_indices = np.nonzero(is_remote)
        receivers = ranks[rows][row_indices].astype(np.int64)
        keys.append(np.unique(receivers * len(source_ranks) + table[row_indices, column_indices]))
    return np.concatenate(keys)


def _add_routes(
    assignments: list[ShardAssignment], channel_id: int, halo_keys: Array, source_ranks: Array
) -> None:
    if not len(halo_keys):
        return
    receivers, modules = np.divmod(np.unique(halo_keys), len(source_ranks))
    routes = receivers * len(assignments) + source_ranks[modules]
    order = np.argsort(routes, kind="stable")
    unique_routes, start_indices = np.unique(routes[order], return_index=True)
    module_arrays = np.split(modules[order], start_indices[1:])
    for route, route_modules in zip(unique_routes.tolist(), module_arrays, strict=True):
        receiver, sender = divmod(route, len(assignments))
        assignments[sender].sends.setdefault(channel_id, {})[receiver] = route_modules
        assignments[receiver].receives.setdefault(channel_id, {})[sender] = route_modules


def _group_modules_by_rank(ranks: Array, shard_count: int) -> list[Array]:
    stop_indices = np.cumsum(np.bincount(ranks, minlength=shard_count))
    return np.split(np.argsort(ranks, kind="stable"), stop_indices[:-1])


def find_bounding_box(units: Array, grid_width: int) -> Box:
    """Return the smallest box that contains `units`, which are flat indices in a grid."""
    columns = units % grid_width
    return Box(
        top=int(units.min()) // grid_width,
        bottom=int(units.max()) // grid_width + 1,
        left=int(columns.min()),
        right=int(columns.max()) + 1,
    )


def _find_source_box(wiring: BoxWiring, module_box: Box) -> Box:
    """Return a box that contains every unit that the modules in `module_box` read."""
    row_spans, column_spans = wiring.spans
    rows = slice(module_box.top, module_box.bottom)
    columns = slice(module_box.left, module_box.right)
    return Box(
        top=int(row_spans.start[rows].min()),
        bottom=int(row_spans.stop[rows].max()),
        left=int(column_spans.start[columns].min()),
        right=int(column_spans.stop[columns].max()),
    )


def _iterate_input_boxes(
    subscription: ResolvedSubscription, module_indices: Array, grid_width: int
) -> Iterator[Box]:
    """Yield boxes that together contain the units of an input that `module_indices` read."""
    wiring = subscription.wiring
    if isinstance(wiring, BoxWiring):
        yield _find_source_box(wiring, find_bounding_box(module_indices, wiring.grid[1]))
        return
    for _, table in iterate_wiring_tables(subscription, module_indices):
        if len(units := table[table >= 0]):
            yield find_bounding_box(units, grid_width)


def _merge_boxes(first: Box, second: Box) -> Box:
    return Box(
        top=min(first.top, second.top),
        bottom=max(first.bottom, second.bottom),
        left=min(first.left, second.left),
        right=max(first.right, second.right),
    )


def to_slice_if_contiguous(indices: Array) -> slice | Array:
    """Convert ascending `indices` without gaps to a slice, which NumPy copies much faster."""
    if len(indices) and indices[-1] - indices[0] + 1 == len(indices):
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices
