"""Brief measurements of an experiment's input and modules, on this machine."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from math import gcd
from resource import RUSAGE_SELF, getrusage
from time import process_time

import cv2
import numpy as np

from cortex.bench.workloads import Workload, has_regular_grids
from cortex.engine.batches import Batch
from cortex.engine.footprint import estimate_model_bytes
from cortex.engine.partition import estimate_work
from cortex.errors import ConfigError
from cortex.experiment.config import Experiment
from cortex.experiment.data_sources.base import DataReader
from cortex.network import Network
from cortex.protocol.machine import get_free_memory
from cortex.protocol.model import BUILT_IN_MODELS
from cortex.simulator import Simulator
from cortex.simulator.arguments import make_batch

_SAMPLE_SECONDS = 0.3  # of CPU time, for the input and again for the modules
_MIN_PASS_STEPS = 8  # of the last pass; each has twice the steps of the one before
_MAX_SAMPLE_MODEL_BYTES = 2**30  # a smaller sample has fewer cache misses than a large network
_MAX_SAMPLE_INPUT_BYTES = 64 * 2**20


def sample_input(
    network: Network, reader: DataReader, max_seconds: float = _SAMPLE_SECONDS
) -> tuple[Batch, float]:
    """Return the first steps of the input, and the CPU seconds that reading one takes."""
    batches = []
    byte_count = 0
    times = [process_time()]  # before each batch, and after the last
    with ExitStack() as stack:
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(0)  # as in a reader
        for frames, episode_starts in reader.read(0, None):
            batches.append(make_batch(network, frames, episode_starts))
            byte_count += batches[-1].nbytes
            times.append(process_time())
            if times[-1] - times[0] > max_seconds or byte_count > _MAX_SAMPLE_INPUT_BYTES:
                break
    first_timed = len(batches) // 2  # earlier batches also pay for opening files and page faults
    step_seconds = (times[-1] - times[first_timed]) / sum(map(len, batches[first_timed:]))
    return Batch.concatenate_batches(batches), step_seconds


def measure_slowdown(experiment: Experiment, batch: Batch) -> float | None:
    """Return the modules' CPU time on `batch`, divided by their models' estimates.

    A large network is sampled by a smaller one. Return None if it has no smaller version, or has a
    user's model, which may take any time or have side effects.
    """
    network = experiment.network
    if any(level.model.model_name not in BUILT_IN_MODELS for level in network.levels):
        return None
    workload: Workload | None = Workload("sample", network, batch, experiment.settings.learn)
    max_bytes = min(_MAX_SAMPLE_MODEL_BYTES, get_free_memory() // 4)
    if workload and estimate_model_bytes(network) > max_bytes:
        workload = _shrink_workload(workload, max_bytes)
    if workload is None:
        return None
    with Simulator(workload.network, actors=0) as simulator:
        step_count, seconds = 1, 0.0
        while seconds < _SAMPLE_SECONDS / 2 or step_count < _MIN_PASS_STEPS:
            step_count *= 2
            start_time = _get_user_seconds()
            workload.time(simulator, step_count)
            seconds = _get_user_seconds() - start_time
    step_seconds = seconds / step_count  # of the longest pass
    return step_seconds / float(sum(map(np.sum, estimate_work(workload.network))))


def _get_user_seconds() -> float:
    """Exclude system time: page faults dominate a sample, and a run pays for them once."""
    return getrusage(RUSAGE_SELF).ru_utime


def _shrink_workload(workload: Workload, max_bytes: int) -> Workload | None:
    """Divide every grid by a common factor. The input's tiles become consecutive steps."""
    network = workload.network
    if not has_regular_grids(network) or any(len(spec.shape) != 2 for spec in network.inputs):
        return None
    row_divisor, column_divisor = (
        gcd(*sizes) for sizes in zip(*network.grids.values(), strict=True)
    )
    min_tile_count = estimate_model_bytes(network) / max_bytes
    candidates = [
        (row_factor, column_factor)
        for row_factor, column_factor in product(
            _list_divisors(row_divisor), _list_divisors(column_divisor)
        )
        if row_factor * column_factor >= min_tile_count
    ]
    if not candidates:
        return None
    row_factor, column_factor = min(candidates, key=sum)  # few tiles, and not thin ones

    def shrink(grid: tuple[int, ...]) -> tuple[int, int]:
        return grid[0] // row_factor, grid[1] // column_factor

    try:
        small_network = Network(
            [replace(spec, shape=shrink(spec.shape)) for spec in network.inputs],
            [replace(level, grid=shrink(network.grids[level.name])) for level in network.levels],
            network.seed,
        )
    except ConfigError:  # a receptive field no longer fits
        return None
    # A fixed shuffle, so that any run of steps samples the whole frame.
    order = np.random.default_rng(0).permutation(len(workload.batch) * row_factor * column_factor)
    frames = {}
    for name, array in workload.batch.frames.items():
        height, width = shrink(network.grids[name])
        tiles = array.reshape(len(array), row_factor, height, column_factor, width, -1)
        frames[name] = tiles.swapaxes(2, 3).reshape(len(order), height, width, -1)[order]
    return replace(workload, network=small_network, batch=Batch(frames, np.zeros(len(order), bool)))


def _list_divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
