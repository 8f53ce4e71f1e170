"""Choosing between the driver and reader actors for a run's input, and how many readers."""

import logging
from collections.abc import Sequence
from functools import cached_property

from cortex.engine.footprint import compute_range_steps, count_readers
from cortex.engine.partition import estimate_work
from cortex.engine.shard_records import ShardTimes
from cortex.engine.tiles import count_input_bytes
from cortex.experiment.pipelines import DriverPipeline, Pipeline
from cortex.experiment.prefetch import InputPosition, can_cache_pass, measure_input_seconds
from cortex.experiment.runs import Run
from cortex.simulator import Simulator

logger = logging.getLogger("cortex")

# The driver sends less input than this in less time than it takes to start a reader.
MAX_DRIVER_INPUT_BYTES = 8 * 2**20
_MIN_READER_GROWTH = 1.2  # readers restart only if at least this many times as many are needed


class PipelineSelector:
    """Keeps one pipeline open, and replaces it when the run needs more readers."""

    def __init__(self, run: Run) -> None:
        self.reader_count = 0  # of the last pipeline
        self._run = run
        self._pipeline: Pipeline | None = None
        self._requested_reader_count = 0
        self._compute_seconds: float | None = None  # per step, of all modules

    @cached_property
    def input_seconds(self) -> float:
        """The CPU time that reading one step takes, or 0 if only one reader can be used."""
        network, reader = self._run.experiment.network, self._run.reader
        if not reader.is_seekable or can_cache_pass(network, reader):
            return 0.0
        return measure_input_seconds(reader)

    def measure_compute(self, times_by_rank: Sequence[ShardTimes], step_count: int) -> None:
        seconds = sum(sum(times["compute"].values()) for times in times_by_rank)
        if seconds and step_count:
            self._compute_seconds = seconds / step_count

    def open_pipeline(self, simulator: Simulator, position: InputPosition) -> Pipeline:
        """Return the pipeline that continues from the simulator's step."""
        reader_count = self._count_required_readers(simulator)
        if not self._pipeline or reader_count > _MIN_READER_GROWTH * self._requested_reader_count:
            self.close()
            self._requested_reader_count = reader_count
            if not (reader_count and self._start_readers(simulator, position, reader_count)):
                self._pipeline = DriverPipeline(self._run, simulator, position)
        assert self._pipeline
        self.reader_count = self._pipeline.reader_count
        return self._pipeline

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            pipeline.close()

    def _start_readers(self, simulator: Simulator, position: InputPosition, count: int) -> bool:
        from cortex.experiment.reader_pipeline import ReaderPipeline  # it imports Ray

        self._pipeline = pipeline = ReaderPipeline(self._run, simulator, position)
        if pipeline.start_readers(count):
            return True
        logger.warning("Ray's workers on this node cannot access the run's files; the driver reads")
        return False

    def _count_required_readers(self, simulator: Simulator) -> int:
        network, actor_count = simulator.network, len(simulator.actors)
        remaining_steps = self._run.expected_step_count - simulator.steps
        is_small = remaining_steps * count_input_bytes(network) <= MAX_DRIVER_INPUT_BYTES
        if not actor_count or is_small:
            return 0
        if self._compute_seconds is None:
            self._compute_seconds = float(sum(seconds.sum() for seconds in estimate_work(network)))
        reader_count = count_readers(
            self.input_seconds, self._compute_seconds, actor_count, simulator.cores
        )
        range_count = -(-remaining_steps // compute_range_steps(network))
        return min(reader_count, range_count)
