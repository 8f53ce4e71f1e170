"""The path of a run's input to the shards, and of their recordings to the run directory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from time import perf_counter

from cortex.engine.batches import Batch, BatchReader
from cortex.engine.footprint import limit_early_window
from cortex.engine.shard_records import ShardTimes
from cortex.experiment.prefetch import BatchPrefetcher, InputPosition, PassReader
from cortex.experiment.recorder import Recorder
from cortex.experiment.runs import Run
from cortex.simulator import Simulator


class Pipeline(ABC):
    """Runs segments, from the step at which it was created.

    Attributes
    ----------
    has_input_ended : bool
        The last segment ended because there was no more input.
    error : Exception or None
        The read error that ended the input. The caller raises it after saving the completed steps.
    reader_count : int
        The number of reader actors.
    """

    has_input_ended = False
    error: Exception | None = None
    reader_count = 0

    @abstractmethod
    def run_segment(
        self,
        stop_step: int | None,
        should_stop: Callable[[], bool],
        on_step: Callable[[int], None],
    ) -> list[ShardTimes]:
        """Step until `stop_step`, the end of the input, or `should_stop`, but at least once.

        Afterwards the recordings are durable up to the current step. Return the times by rank.
        """

    @abstractmethod
    def get_position(self) -> InputPosition:
        """Return what a checkpoint stores in order to seek in the input."""

    @abstractmethod
    def close(self) -> None:
        """Stop reading, and close the recordings."""


class DriverPipeline(Pipeline):
    """Reads and records in this process, and submits each window to the shards."""

    def __init__(self, run: Run, simulator: Simulator, position: InputPosition) -> None:
        self._experiment = experiment = run.experiment
        self._simulator = simulator
        self._first_step = simulator.steps
        stop_step = experiment.settings.steps
        self._passes = PassReader(simulator.network, run.reader, position, stop_step)
        with ExitStack() as stack:
            recorder = Recorder(
                run.directory, experiment, run.metadata.input_stride, simulator.steps
            )
            self._recorder = stack.enter_context(closing(recorder))
            prefetcher = BatchPrefetcher(self._passes.read_steps(simulator.steps, stop_step))
            self._prefetcher = stack.enter_context(closing(prefetcher))
            self._exit_stack = stack.pop_all()
        self._batches = BatchReader(prefetcher)

    def run_segment(
        self,
        stop_step: int | None,
        should_stop: Callable[[], bool],
        on_step: Callable[[int], None],
    ) -> list[ShardTimes]:
        simulator, settings = self._simulator, self._experiment.settings
        first_step = simulator.steps
        wait_seconds = 0.0

        def read_batch(max_steps: int) -> Batch | None:
            nonlocal wait_seconds
            step = simulator.steps
            if step == stop_step or (step > first_step and should_stop()):
                return None
            if settings.window is None:
                max_steps = limit_early_window(max_steps, step - self._first_step)
            if stop_step is not None:
                max_steps = min(max_steps, stop_step - step)
            start_time = perf_counter()
            batch = self._batches.read_batch(max_steps)
            wait_seconds += perf_counter() - start_time
            if batch is None:
                self.has_input_ended = True
                self.error = self._prefetcher.error
            else:
                self._recorder.append_input(step, batch)
            return batch

        # An expected step count of 0 leaves rebalancing to the runner.
        record = self._experiment.record
        for result in simulator.stream(read_batch, 0, settings.learn, record, history=True):
            self._recorder.append_result(result)
            on_step(result.steps.stop)
        self._recorder.sync_files()
        times_by_rank: list[ShardTimes] = simulator.driver.broadcast_call("collect_times")
        if not simulator.driver.backend.is_remote:  # actors would work while the driver waits
            times_by_rank[0]["input"] += wait_seconds
        return times_by_rank

    def get_position(self) -> InputPosition:
        return self._passes.get_position()

    def close(self) -> None:
        self._exit_stack.close()
