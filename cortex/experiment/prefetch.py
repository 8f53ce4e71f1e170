"""Background reading of a run's input, from any start step and repeated as often as needed."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from time import process_time
from typing import Any

import msgspec
import numpy as np

from cortex.engine.batches import Batch
from cortex.engine.tiles import count_input_bytes
from cortex.errors import InputError
from cortex.experiment.data_sources.base import DataReader
from cortex.network import Network
from cortex.simulator.arguments import make_batch

_MEASUREMENT_SECONDS = 0.1
_QUEUE_CAPACITY = 4  # batches
_MAX_CACHE_BYTES = 32 * 2**20  # a repeated pass up to this size is decoded only once
_MIN_CACHED_STEPS = 4096  # a shorter cached pass is tiled, so that it does not limit the window


class InputPosition(msgspec.Struct):
    """What is needed, besides the step, to seek in the input. Stored in checkpoints."""

    length: int | None = None  # steps per pass; None until a pass has been read to its end
    hint: Any = None  # the reader's seek hint


class UnreliableSeekError(InputError):
    """Seeking yields other frames than a serial read does, so only one reader can be used."""


def measure_input_seconds(reader: DataReader) -> float:
    """Return the CPU seconds that reading one step takes, from the first few chunks."""
    start_time = process_time()
    step_count = 0
    with suppress(InputError):  # the run reports it, after saving the steps before it
        for frames, _ in reader.read(0, None):
            step_count += len(next(iter(frames.values())))
            if process_time() - start_time > _MEASUREMENT_SECONDS:
                break
    return (process_time() - start_time) / max(step_count, 1)


def can_cache_pass(network: Network, reader: DataReader) -> bool:
    """Return whether one pass is small enough for `PassReader` to decode it only once."""
    return reader.length * count_input_bytes(network) <= _MAX_CACHE_BYTES


class BatchPrefetcher:
    """Iterates over `batches`, which a thread reads ahead.

    A read error ends the iteration and is stored in `error`, so that the caller can checkpoint
    the completed steps before raising it.
    """

    def __init__(self, batches: Iterator[Batch]) -> None:
        self.error: Exception | None = None
        self._queue: queue.Queue[Batch | Exception | None] = queue.Queue(_QUEUE_CAPACITY)
        self._is_closed = False
        self._thread = threading.Thread(target=self._fill_queue, args=(batches,), daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Batch]:
        while isinstance(item := self._queue.get(), Batch):
            yield item
        self.error = item

    def close(self) -> None:
        self._is_closed = True
        while self._thread.is_alive():
            while not self._queue.empty():  # unblock the thread's put()
                self._queue.get()
            self._thread.join(0.01)

    def _fill_queue(self, batches: Iterator[Batch]) -> None:
        """Enqueue the batches, followed by None or by the exception that ended reading."""
        try:
            for batch in batches:
                self._queue.put(batch)
                if self._is_closed:
                    break
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)


class PassReader:
    """Reads the steps of a run, repeating the data until `run_stop`. Each pass starts an episode.

    If `run_stop` is None, the input ends after one pass.
    """

    def __init__(
        self, network: Network, reader: DataReader, position: InputPosition, run_stop: int | None
    ) -> None:
        self._network = network
        self._reader = reader
        self._position = position
        self._run_stop = run_stop

    def get_position(self) -> InputPosition:
        return InputPosition(self._position.length, self._reader.get_seek_hint())

    def read_steps(self, start: int, stop: int | None) -> Iterator[Batch]:
        """Yield the batches of steps [`start`, `stop`), or fewer if the input ends."""
        if stop is not None and start >= stop:
            return
        step = start
        for batch in self._read_passes(start):
            if stop is not None and step + len(batch) >= stop:
                yield batch[: stop - step]
                return
            yield batch
            step += len(batch)

    def read_shared_range(self, start: int, stop: int | None) -> Iterator[Batch]:
        """Like `read_steps`, for one of several readers.

        The next range's reader trusts its seek. So this range is completed only after the step
        beyond it has been read without any sign that seeking is inexact.
        """
        assert stop is not None
        step = start
        final_batches = []
        for batch in self.read_steps(start, stop + 1):
            if not self._reader.is_seekable:
                raise UnreliableSeekError(f"the input cannot be read in parallel after step {step}")
            if step + len(batch) < stop:
                yield batch
            else:
                final_batches.append(batch[: stop - step])
            step += len(batch)
        yield from final_batches

    def _read_passes(self, start: int) -> Iterator[Batch]:
        """Yield batches from step `start`: one pass, or without end if the run has a stop."""
        stop = self._run_stop
        pass_length = self._position.length
        offset = start % pass_length if pass_length and stop else start
        while True:
            should_cache = offset == 0 and stop is not None and stop > 2 * self._reader.length
            cached_batches: list[Batch] = []
            pass_bytes = 0
            for frames, episode_starts in self._reader.read(offset, self._position.hint):
                if offset == 0:
                    episode_starts = np.union1d(episode_starts, [0]).astype(int)
                batch = make_batch(self._network, frames, episode_starts)
                yield batch
                offset += len(batch)
                pass_bytes += batch.nbytes
                if should_cache and pass_bytes <= _MAX_CACHE_BYTES:
                    cached_batches.append(batch)
            if offset == 0:
                raise InputError("the input contains no steps")
            self._position.length = offset
            if stop is None:
                return
            if cached_batches and pass_bytes <= _MAX_CACHE_BYTES:
                copy_count = min(_MAX_CACHE_BYTES // pass_bytes, ceil(_MIN_CACHED_STEPS / offset))
                tiled_batch = Batch.concatenate_batches(cached_batches * copy_count)
                cached_batches.clear()
                while True:
                    yield tiled_batch
            offset = 0
