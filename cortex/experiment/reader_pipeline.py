"""The pipeline of a run on actors: reader actors decode the input and write the recordings."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cv2
import msgspec

from cortex.engine.batches import Batch
from cortex.engine.footprint import compute_range_steps, count_requested_ranges
from cortex.engine.read_ahead import RangeLayout
from cortex.engine.recording import select_recordings
from cortex.engine.recording_plan import RecordingPlan
from cortex.engine.segment_records import SegmentSchedule
from cortex.engine.shard_records import ShardTimes
from cortex.experiment.config import Experiment
from cortex.experiment.pipelines import Pipeline
from cortex.experiment.prefetch import InputPosition, PassReader, UnreliableSeekError
from cortex.experiment.recorder import Recorder
from cortex.experiment.runs import Run
from cortex.messages import decode_msgpack, encode_msgpack
from cortex.protocol import Model
from cortex.runtime.input_copies import get_copy_path
from cortex.runtime.ray_backend import RayBackend, export_model_classes
from cortex.runtime.reader_pool import ReaderPool
from cortex.simulator import Simulator
from cortex.simulator.arguments import get_learn_flags
from cortex.storage.run_directory import METADATA_FILE

logger = logging.getLogger("cortex")


class ExperimentJob:
    """A run's input and recordings, opened in a reader's process. See `ReaderJob`.

    With `stop_step=None` the input ends after one pass. `is_shared` says that there are other
    readers. Unpickling `model_classes` has registered the user's models in this process.
    """

    def __init__(
        self,
        table: Mapping[str, Any],
        model_classes: Mapping[str, type[Model]],
        run_directory: str,
        input_stride: int | None,
        encoded_position: bytes,
        stop_step: int | None,
        is_shared: bool,
        copy_directory: str | None,
    ) -> None:
        cv2.setNumThreads(0)  # a reader has one core, and OpenCV's idle threads spin on the others
        self._experiment = Experiment.from_table(table, Path(run_directory), None)
        self._run_directory = Path(run_directory)
        self._input_stride = input_stride
        self._is_shared = is_shared
        self.network = self._experiment.network
        data = self._experiment.data
        if copy_directory is not None:
            data = data.replace_paths(lambda path: str(get_copy_path(Path(copy_directory), path)))
        position = decode_msgpack(encoded_position, InputPosition)
        self._passes = PassReader(self.network, data.open(self.network), position, stop_step)

    def read_steps(self, start: int, stop: int | None) -> Iterator[Batch]:
        if self._is_shared:
            return self._passes.read_shared_range(start, stop)
        return self._passes.read_steps(start, stop)

    def encode_position(self) -> bytes:
        return encode_msgpack(self._passes.get_position())

    def open_recorder(self, start_step: int) -> Recorder:
        return Recorder(self._run_directory, self._experiment, self._input_stride, start_step)


class ReaderPipeline(Pipeline):
    """Runs segments through a `ReaderPool`. The driver carries control only."""

    def __init__(self, run: Run, simulator: Simulator, position: InputPosition) -> None:
        backend = simulator.driver.backend
        assert isinstance(backend, RayBackend)
        self._run = run
        self._simulator = simulator
        self._position = position
        self._first_step = simulator.steps
        self._pool = ReaderPool(backend)

    def start_readers(self, reader_count: int) -> bool:
        """Return False, with no reader left, if the driver's node cannot access the run's files."""
        run, pool = self._run, self._pool
        pool.start_actors(reader_count, run.reader.files, run.directory / METADATA_FILE)
        if not pool.actors:
            return False
        self.reader_count = len(pool.actors)
        self._start_reading()
        for index, process_id in enumerate(pool.process_ids):
            logger.debug("reader %d has pid %d", index, process_id)
        return True

    def run_segment(
        self,
        stop_step: int | None,
        should_stop: Callable[[], bool],
        on_step: Callable[[int], None],
    ) -> list[ShardTimes]:
        driver, experiment = self._simulator.driver, self._run.experiment
        selections = select_recordings(driver.network, experiment.record)
        schedule = SegmentSchedule(
            first_step=driver.clock.step,
            stop_step=stop_step,
            shard_count=len(driver.assignments),
            requested_range_count=self._count_requested_ranges(),
            fixed_window=driver.fixed_window,
            max_window=driver.max_window,
            step_seconds=float(driver.step_seconds),
            record_strides=[selection.stride for selection in selections],
            input_stride=self._run.metadata.input_stride,
        )
        learn_flags = get_learn_flags(driver.network, experiment.settings.learn)
        plan = RecordingPlan(selections, driver.assignments)
        outcome = self._pool.run_segment(driver, schedule, learn_flags, plan, should_stop, on_step)

        # The reader of the next step has the nearest seek hint. A reader whose range starts after
        # the end of the first pass cannot know its length, so only that reader's length is valid.
        status = outcome.reader_statuses[self._layout.find_reader(driver.clock.step)]
        position = decode_msgpack(status["position"], InputPosition)
        if self.reader_count > 1 and not status["has_input_ended"]:
            position = msgspec.structs.replace(position, length=self._position.length)
        self._position = position
        self.error = status["error"]
        self.has_input_ended = status["has_input_ended"]
        if isinstance(self.error, UnreliableSeekError):
            logger.warning("%s; continuing with one reader", self.error)
            self.has_input_ended, self.error, self.reader_count = False, None, 1
            self._start_reading()
        elif self.has_input_ended and not self.error and experiment.settings.steps:
            self.has_input_ended = False
            self._start_reading()  # the first pass has ended, and the run repeats it
        return outcome.times_by_rank

    def get_position(self) -> InputPosition:
        return self._position

    def close(self) -> None:
        self._pool.close()

    def _count_requested_ranges(self) -> int:
        driver = self._simulator.driver
        is_speed_measured = driver.clock.step > self._first_step
        if driver.fixed_window or not is_speed_measured:
            return 1
        return count_requested_ranges(
            driver.network, len(driver.assignments), self.reader_count, driver.step_seconds
        )

    def _start_reading(self) -> None:
        run, network = self._run, self._simulator.network
        stop_step = run.experiment.settings.steps
        self._layout = RangeLayout(
            self._simulator.steps, stop_step, compute_range_steps(network), self.reader_count
        )
        # Parallel readers can map steps to frames only once the length of a pass is known.
        can_repeat = self.reader_count == 1 or self._position.length is not None
        with export_model_classes(network) as model_classes:
            job_arguments = {
                "table": run.experiment.to_table(),
                "model_classes": model_classes,
                "run_directory": str(run.directory.absolute()),
                "input_stride": run.metadata.input_stride,
                "encoded_position": encode_msgpack(self._position),
                "stop_step": stop_step if can_repeat else None,
                "is_shared": self.reader_count > 1,
            }
            self._pool.start_reading(ExperimentJob, job_arguments, self._layout)
