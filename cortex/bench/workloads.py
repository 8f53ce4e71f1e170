"""Benchmark workloads: a network and a batch of frames that is replayed in a loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt
from time import perf_counter

import numpy as np

from cortex import sparsey
from cortex.engine.batches import Batch, BatchReader
from cortex.engine.footprint import estimate_step_bytes
from cortex.network import Input, Level, Network
from cortex.simulator import Simulator
from cortex.simulator.arguments import Learn, make_batch

_MAX_FRAME_COUNT = 1024
_MAX_BATCH_BYTES = 64 * 2**20
_MACS_PER_TREE = 16 + 4 + 1  # one top-level mac and those below it


@dataclass(frozen=True)
class Workload:
    name: str
    network: Network
    batch: Batch
    learn: Learn = True

    def time(self, simulator: Simulator, step_count: int) -> float:
        """Run `step_count` more steps without recording, and return the elapsed seconds."""
        batches = BatchReader(
            self.batch[: step_count - start] for start in range(0, step_count, len(self.batch))
        )
        start_time = perf_counter()
        for _ in simulator.stream(batches.read_batch, 0, self.learn, ()):
            pass
        return perf_counter() - start_time


def has_regular_grids(network: Network) -> bool:
    """Return whether grids can be scaled: no input is scalar and no subscription lists members."""
    has_member_lists = any(
        subscription.members for level in network.levels for subscription in level.also
    )
    return not has_member_lists and all(source.shape for source in network.inputs)


def build_mac_network(mac_count: int, lock_step: bool) -> Network:
    """Return about `mac_count` macs (Q=K=16) in three levels.

    `lock_step` adds top-down input over overlapping fields, which crosses every shard boundary.
    """
    side = 4 * max(1, isqrt(mac_count // _MACS_PER_TREE))
    grids = [(side >> depth, side >> depth) for depth in range(3)]
    input_shape = 4 * side, 4 * side
    return sparsey.hierarchy(
        input_shape,
        3,
        top_down=lock_step,
        grids=grids,
        overlap=int(lock_step),
        persistence=1,
        q=16,
        k=16,
    )


def build_mac_workload(mac_count: int, lock_step: bool) -> Workload:
    """Return `build_mac_network`'s macs, on noise that keeps most active."""
    network = build_mac_network(mac_count, lock_step)
    return _build_noise_workload("lock-step" if lock_step else "windows", network, density=0.25)


def build_kernel_workloads() -> Iterator[Workload]:
    """Yield a single mac with lateral input from itself, in two sizes."""
    for q, k, side, density in ((16, 16, 8, 0.25), (70, 20, 32, 0.05)):
        network = sparsey.hierarchy((side, side), 1, lateral=True, grids=[(1, 1)], q=q, k=k)
        yield _build_noise_workload(f"Q={q} K={k}", network, density)


def build_exchange_workload() -> Workload:
    """Return two minimal macs that read each other, so that one exchange dominates each step."""
    level = Level("L1", sparsey.Sparsey(q=2, k=2), (1, 2), lateral=1)
    return _build_noise_workload("exchange", Network(Input("pixels", (1, 8)), level), density=0.5)


def _build_noise_workload(name: str, network: Network, density: float) -> Workload:
    """Pair `network` with random frames in which each pixel is set with probability `density`."""
    (source,) = network.inputs
    shape = _choose_frame_count(network), *source.shape
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return Workload(name, network, make_batch(network, noise < 256 * density))


def _choose_frame_count(network: Network) -> int:
    return max(2, min(_MAX_FRAME_COUNT, _MAX_BATCH_BYTES // estimate_step_bytes(network)))
