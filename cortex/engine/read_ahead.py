"""The division of steps among readers, and one reader's bounded buffer of packed frames."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from cortex.engine.batches import Batch
from cortex.engine.footprint import READ_AHEAD_BYTES
from cortex.engine.tiles import pack_batch
from cortex.network import Network

_MAX_BUFFERED_STEPS = 8192

# Takes a start and a stop step, which may be None. It ends early where the input ends.
ReadSteps = Callable[[int, int | None], Iterator[Batch]]


class RangeLayout(NamedTuple):
    """Readers take ranges of `range_steps` steps in rotation. A single reader has one range."""

    first_step: int
    stop_step: int | None  # None: the end of the input
    range_steps: int
    reader_count: int

    def find_reader(self, step: int) -> int:
        return (step - self.first_step) // self.range_steps % self.reader_count

    def find_next_range_start(self, step: int) -> int:
        return step + self.range_steps - (step - self.first_step) % self.range_steps

    def find_range_stop(self, step: int) -> int | None:
        """Return the end of the range that contains `step`."""
        if self.reader_count == 1:
            return self.stop_step
        range_stop = self.find_next_range_start(step)
        return range_stop if self.stop_step is None else min(range_stop, self.stop_step)

    def iterate_ranges(self, reader_index: int) -> Iterator[tuple[int, int | None]]:
        if reader_index >= self.reader_count:
            return
        first_start = self.first_step + reader_index * self.range_steps
        for start in count(first_start, self.reader_count * self.range_steps):
            if self.stop_step is not None and start >= self.stop_step:
                return
            yield start, self.find_range_stop(start)
            if self.reader_count == 1:
                return


class ReadAhead:
    """Reads one reader's ranges in a thread, which calls `on_change` after each batch.

    Attributes
    ----------
    has_ended : bool
        No batch will be added, since the input has ended or failed with `error`.
    """

    def __init__(
        self,
        network: Network,
        read_steps: ReadSteps,
        ranges: Iterator[tuple[int, int | None]],
        on_change: Callable[[], None],
    ) -> None:
        self.has_ended = False
        self.error: Exception | None = None
        self.step_count = 0  # of the buffered batches
        self._byte_count = 0
        self._network = network
        self._on_change = on_change
        self._batches: deque[Batch] = deque()
        self._is_closed = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run, args=(read_steps, ranges), daemon=True)
        self._thread.start()

    @property
    def is_full(self) -> bool:
        return self._byte_count >= READ_AHEAD_BYTES or self.step_count >= _MAX_BUFFERED_STEPS

    def take_batch(self, step_count: int) -> Batch:
        """Remove and return the first `step_count` steps, which must be buffered."""
        parts = []
        with self._condition:
            self.step_count -= step_count
            while step_count:
                batch = self._batches.popleft()
                if len(batch) > step_count:
                    self._batches.appendleft(batch[step_count:])
                    batch = batch[:step_count]
                parts.append(batch)
                step_count -= len(batch)
                self._byte_count -= batch.nbytes
            self._condition.notify()
        return Batch.concatenate_batches(parts)

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()

    def _run(self, read_steps: ReadSteps, ranges: Iterator[tuple[int, int | None]]) -> None:
        try:
            for start, stop in ranges:
                step = start
                for batch in filter(len, read_steps(start, stop)):
                    self._append_batch(pack_batch(self._network, batch))
                    step += len(batch)
                    if self._is_closed:
                        return
                if step != stop:
                    return
        except Exception as error:
            self.error = error
        finally:
            self.has_ended = True
            self._on_change()

    def _append_batch(self, batch: Batch) -> None:
        with self._condition:
            self._batches.append(batch)
            self.step_count += len(batch)
            self._byte_count += batch.nbytes
            self._on_change()
            self._condition.wait_for(lambda: self._is_closed or not self.is_full)
