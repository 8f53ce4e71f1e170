"""Memory estimates for a placement, and the window lengths and reader counts that follow."""

from math import ceil, prod

import numpy as np

from cortex.engine.partition import Owners
from cortex.engine.tiles import count_packed_bytes
from cortex.network import Level, Network
from cortex.protocol import Array

ACTOR_BYTES = 80 * 2**20  # a Ray worker that has imported cortex and hosts no module yet

READ_AHEAD_BYTES = 64 * 2**20  # of packed frames, in each reader
TARGET_WINDOW_SECONDS = 0.4  # amortises a message or call, yet lets a run stop promptly

_CHUNK_BYTES = 16 * 2**20  # of state, in one file or message
_MAX_RANGE_STEPS = 1024
_MAX_REQUESTED_RANGES = 32
_MAX_REQUESTED_SECONDS = 1.0  # of stepping; a stop must wait for all requested ranges
_READER_HEADROOM = 1.1  # readers' capacity, relative to the rate at which shards consume input
_WINDOW_GROWTH_FACTOR = 8
_MAX_WINDOW_BYTES = 48 * 2**20  # one shard's buffers, unless a single step is larger
_MAX_WINDOW_STEPS = 4096
_CACHE_BYTES = 2**20
_MIN_CACHED_WINDOW_STEPS = 128
_WIRING_ENTRY_BYTES = 4  # int32
_MODULE_OVERHEAD_BYTES = 64


def estimate_module_bytes(network: Network, level: Level) -> int:
    """Estimate the state, wiring and bookkeeping of one module of `level`."""
    sources = network.get_sources(level)
    wiring_bytes = _WIRING_ENTRY_BYTES * sum(source.fan_in for source in sources)
    return level.model.state_bytes(sources) + wiring_bytes + _MODULE_OVERHEAD_BYTES


def count_chunk_rows(network: Network, level: Level) -> int:
    """Return the number of modules of `level` whose state is saved or sent at once."""
    return max(1, _CHUNK_BYTES // estimate_module_bytes(network, level))


def estimate_model_bytes(network: Network) -> int:
    return sum(level.modules * estimate_module_bytes(network, level) for level in network.levels)


def estimate_shard_bytes(network: Network, owners: Owners) -> Array:
    """Estimate the memory of each shard's modules, by rank."""
    module_bytes = [
        np.full(level.modules, estimate_module_bytes(network, level)) for level in network.levels
    ]
    return np.bincount(np.concatenate(owners), np.concatenate(module_bytes)).astype(np.int64)


def estimate_step_bytes(network: Network) -> int:
    """Estimate the inputs and outputs of one step."""
    return sum(
        prod(network.grids[name]) * port.nbytes
        for name, ports in network.ports.items()
        for port in ports.values()
    )


def compute_max_window(network: Network, actor_count: int) -> int:
    """Return the maximum number of steps that a shard buffers. 0 actors means in process."""
    step_bytes = max(1, estimate_step_bytes(network) // max(actor_count, 1))
    max_window = min(max(1, _MAX_WINDOW_BYTES // step_bytes), _MAX_WINDOW_STEPS)
    if actor_count:
        return max_window
    # In-process calls are cheap, so prefer buffers that fit in the CPU cache.
    return min(max_window, max(_MIN_CACHED_WINDOW_STEPS, _CACHE_BYTES // step_bytes))


def choose_window(step_seconds: float, max_window: int) -> int:
    return min(int(TARGET_WINDOW_SECONDS / step_seconds) + 1, max_window)


def limit_early_window(window: int, completed_steps: int) -> int:
    """Keep the first windows short, since a model's estimate of its speed may be far too high."""
    return min(window, 1 + _WINDOW_GROWTH_FACTOR * completed_steps)


def compute_range_steps(network: Network) -> int:
    """Return the length of the ranges that readers take in rotation: one fills a read-ahead."""
    return min(max(1, READ_AHEAD_BYTES // count_packed_bytes(network)), _MAX_RANGE_STEPS)


def count_requested_ranges(
    network: Network, actor_count: int, reader_count: int, step_seconds: float
) -> int:
    """Return how many readers a shard awaits at once. Above 1, each window is an entire range.

    One reader takes longer to serve a window to many shards than they take to run it, so several
    must serve at the same time.
    """
    range_steps = compute_range_steps(network)
    if range_steps > compute_max_window(network, actor_count):
        return 1
    range_count = int(_MAX_REQUESTED_SECONDS / (range_steps * step_seconds))
    # A shard holds only its own tile of a range, so with more shards each can hold more ranges.
    return max(1, min(range_count, reader_count, max(_MAX_REQUESTED_RANGES, actor_count)))


def count_readers(
    input_seconds: float, compute_seconds: float, actor_count: int, core_count: int
) -> int:
    """Return how many readers supply `actor_count` actors. The times are CPU seconds per step."""
    busy_core_count = min(actor_count, core_count)
    required_count = ceil(_READER_HEADROOM * busy_core_count * input_seconds / compute_seconds)
    return max(1, min(required_count, core_count - 1))


def count_actor_cores(core_count: int, input_seconds: float, compute_seconds: float) -> int:
    """Return the cores that are left for actors when readers have theirs."""
    reader_seconds = _READER_HEADROOM * input_seconds
    reader_core_count = int(core_count * reader_seconds / (reader_seconds + compute_seconds))
    return core_count - min(reader_core_count, core_count - 1)
