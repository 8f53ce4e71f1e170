"""Moves the modules whose owner changes from shard to shard. No state passes through the driver."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from cortex.engine.backend import RemoteBackend
from cortex.engine.footprint import count_chunk_rows
from cortex.engine.partition import Owners, count_shards
from cortex.network import Network
from cortex.protocol import Array


class _Transfer(NamedTuple):
    source_rank: int
    target_rank: int
    level_index: int
    module_indices: Array


def transfer_modules(
    network: Network, backend: RemoteBackend, old_owners: Owners, new_owners: Owners
) -> int:
    """Copy modules from the previous shards to their new ones. Return how many were copied.

    Each round takes one chunk from every source, which bounds the state in flight.
    """
    transfers_by_source: dict[int, list[_Transfer]] = defaultdict(list)
    for transfer in _iterate_transfers(network, old_owners, new_owners):
        transfers_by_source[transfer.source_rank].append(transfer)
    module_count = 0
    for entries in zip_longest(*transfers_by_source.values()):
        transfers = [transfer for transfer in entries if transfer is not None]
        chunks = [
            backend.submit_previous_call(
                transfer.source_rank,
                "export_modules",
                transfer.level_index,
                transfer.module_indices,
            )
            for transfer in transfers
        ]
        futures = [
            backend.submit_call(transfer.target_rank, "restore_state", chunk)
            for transfer, chunk in zip(transfers, chunks, strict=True)
        ]
        backend.get_results(futures)
        module_count += sum(len(transfer.module_indices) for transfer in transfers)
    return module_count


def _iterate_transfers(
    network: Network, old_owners: Owners, new_owners: Owners
) -> Iterator[_Transfer]:
    rank_count = count_shards(new_owners)
    for level_index, level in enumerate(network.levels):
        sources, targets = old_owners[level_index], new_owners[level_index]
        moved_modules = np.flatnonzero(sources != targets)
        routes = sources[moved_modules].astype(np.int64) * rank_count + targets[moved_modules]
        order = np.argsort(routes, kind="stable")
        route_starts = np.flatnonzero(np.diff(routes[order])) + 1
        chunk_rows = count_chunk_rows(network, level)
        for modules in np.split(moved_modules[order], route_starts):
            for row in range(0, len(modules), chunk_rows):
                source_rank, target_rank = int(sources[modules[0]]), int(targets[modules[0]])
                chunk_modules = modules[row : row + chunk_rows]
                yield _Transfer(source_rank, target_rank, level_index, chunk_modules)
