"""Executing a run: stepping, periodic checkpoints, and recovery from lost actors."""

import logging
from collections import Counter
from contextlib import closing
from dataclasses import replace
from math import inf
from time import perf_counter
from typing import Any

import msgspec

from cortex.engine.footprint import estimate_model_bytes
from cortex.errors import ActorLostError, CorruptFileError
from cortex.experiment.pipeline_choice import PipelineSelector
from cortex.experiment.pipelines import Pipeline
from cortex.experiment.recorder import load_recordings
from cortex.experiment.run_progress import PROGRESS_ATTACHMENT, RunProgress
from cortex.experiment.run_status import Phase, RunStatus
from cortex.experiment.runs import Run
from cortex.experiment.stopping import StopCondition
from cortex.experiment.watchdog import abort_stuck_modules
from cortex.kernels import SIMD
from cortex.messages import encode_msgpack
from cortex.simulator import Simulator
from cortex.simulator.rebalancing import PROFILING_SECONDS
from cortex.storage import checkpoint, run_directory
from cortex.storage.checkpoint import Checkpoint
from cortex.storage.files import encode_json, replace_file, translate_os_errors

logger = logging.getLogger("cortex")

MIN_CHECKPOINT_INTERVAL_SECONDS = 60
MAX_CHECKPOINT_TIME_FRACTION = 0.03  # of the run's time, for time-scheduled checkpoints
_DISK_BYTES_PER_SECOND = 2e8  # assumed until the first checkpoint is timed
_SHUTDOWN_SECONDS = 4  # to finish the windows in flight and shut Ray down
_MAX_ATTEMPTS = 5  # from the same checkpoint
_MIN_PROFILING_STEPS = 3  # the first steps also pay for page faults


class Runner:
    """Executes `run` from its last checkpoint.

    Attributes
    ----------
    status : RunStatus
        Replaced as the run proceeds. Any thread may read it.
    checkpoint_step : int
        The step of the last checkpoint that was saved or restored.
    """

    def __init__(self, run: Run, stop_condition: StopCondition | None = None) -> None:
        self.checkpoint_step = 0
        self.status = RunStatus()
        self._run = run
        self._settings = run.experiment.settings
        self._stop_condition = stop_condition or StopCondition()
        self._progress = RunProgress()
        self._pipelines = PipelineSelector(run)
        self._save_seconds = estimate_model_bytes(run.experiment.network) / _DISK_BYTES_PER_SECOND
        self._resumed_from: int | None = None
        self._failure_counts: Counter[int] = Counter()  # actor losses, by checkpoint step
        self._shard_seconds = 0.0  # stepping time on the current shards, which their costs cover

    def run_to_completion(self) -> dict[str, Any] | None:
        """Run to the last step and return the summary, or None if the run was stopped early."""
        summary = run_directory.read_summary(self._run.directory)
        if summary and self._settings.steps in (None, summary["steps"]):
            return summary
        while True:
            start_time = perf_counter()
            try:
                with self._restore_simulator() as simulator, closing(self._pipelines):
                    self._progress.seconds.startup += perf_counter() - start_time
                    return self._run_attempt(simulator)
            except ActorLostError as error:
                if self._stop_condition.should_stop(0):  # a job scheduler signals the actors too
                    return None
                self._failure_counts[self.checkpoint_step] += 1
                if self._failure_counts[self.checkpoint_step] == _MAX_ATTEMPTS:
                    raise ActorLostError(
                        f"{error}; aborting after {_MAX_ATTEMPTS} attempts from step "
                        f"{self.checkpoint_step}"
                    ) from None
                self._set_phase("recovering")
                logger.warning("%s; rolling back to step %d", error, self.checkpoint_step)

    def _restore_simulator(self) -> Simulator:
        """Return a simulator at the newest valid checkpoint, or at step 0 if none was saved."""
        paths = checkpoint.list_checkpoints(self._run.directory)
        self._progress = RunProgress()
        corrupt_paths = []
        options: Any = {
            "actors": self._settings.actors,
            "cluster": self._run.cluster,
            "window": self._settings.window,
            "input_seconds": self._pipelines.input_seconds if self._run.cluster else 0.0,
        }
        for path in reversed(paths):
            try:
                saved = Checkpoint(path)
                self.checkpoint_step = saved.clock.step
                self._progress = saved.read_attachment(PROGRESS_ATTACHMENT, RunProgress)
                simulator = Simulator(saved, **options)
            except CorruptFileError as error:
                if path == paths[0]:
                    raise
                logger.warning("%s; falling back to the previous checkpoint", error)
                corrupt_paths.append(path)
                continue
            for corrupt_path in corrupt_paths:
                checkpoint.quarantine_checkpoint(corrupt_path)
            return simulator
        return Simulator(self._run.experiment.network, **options)

    def _run_attempt(self, simulator: Simulator) -> dict[str, Any] | None:
        """Step until the input ends or a stop is requested. Return as `run_to_completion` does."""
        if self._resumed_from is None:
            self._resumed_from = simulator.steps
        self._note_placement(simulator)
        is_profiling = self._settings.actors != 0
        checkpoint_time = self._schedule_checkpoint()
        pipeline = self._open_pipeline(simulator)  # it also truncates the recordings
        while simulator.steps != self._settings.steps:
            if self._should_stop_between_segments(simulator):
                if simulator.steps > self.checkpoint_step:
                    self._save_checkpoint(simulator)
                return None
            self._run_segment(simulator, pipeline, checkpoint_time, is_profiling)
            is_profiling = False
            is_finished = pipeline.has_input_ended or simulator.steps == self._settings.steps
            interval = self._settings.checkpoint_every
            is_due = (
                not simulator.steps % interval if interval else perf_counter() > checkpoint_time
            )
            if (is_due or is_finished) and simulator.steps > self.checkpoint_step:
                self._save_checkpoint(simulator)
                checkpoint_time = self._schedule_checkpoint()
            if pipeline.error:
                raise pipeline.error
            if is_finished:
                break
            if not self._should_stop():
                self._rebalance(simulator)
                pipeline = self._open_pipeline(simulator)
        return self._write_summary(simulator)

    def _should_stop(self) -> bool:
        return self._stop_condition.should_stop(_SHUTDOWN_SECONDS + 2 * self._save_seconds)

    def _should_stop_between_segments(self, simulator: Simulator) -> bool:
        # The time limit applies only after the first step. Otherwise a job with a short limit
        # would be requeued indefinitely without progress.
        if simulator.steps == self._resumed_from:
            return self._stop_condition.exit_code is not None
        return self._should_stop()

    def _schedule_checkpoint(self) -> float:
        """Return the `perf_counter` time of the next checkpoint; infinity if steps decide it."""
        if self._settings.checkpoint_every:
            return inf
        interval_seconds = self._save_seconds / MAX_CHECKPOINT_TIME_FRACTION
        return perf_counter() + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval_seconds)

    def _open_pipeline(self, simulator: Simulator) -> Pipeline:
        start_time = perf_counter()
        pipeline = self._pipelines.open_pipeline(simulator, self._progress.position)
        self._progress.seconds.startup += perf_counter() - start_time
        return pipeline

    def _run_segment(
        self, simulator: Simulator, pipeline: Pipeline, checkpoint_time: float, is_profiling: bool
    ) -> None:
        """Step until a checkpoint or a stop is due, or, if `is_profiling`, just long enough."""
        first_step, start_time = simulator.steps, perf_counter()
        stop_step = self._settings.steps
        if interval := self._settings.checkpoint_every:
            next_multiple = (first_step // interval + 1) * interval
            stop_step = min(next_multiple, stop_step or next_multiple)
        deadline = checkpoint_time
        if is_profiling:
            step_seconds = simulator.driver.step_seconds
            deadline = start_time + max(PROFILING_SECONDS, _MIN_PROFILING_STEPS * step_seconds)

        def should_end_segment() -> bool:
            return perf_counter() > deadline or self._should_stop()

        def update_step(step: int) -> None:
            if step > first_step:
                rate = (step - first_step) / (perf_counter() - start_time)
                self.status = replace(self.status, step=step, steps_per_second=rate)

        self._set_phase("stepping")
        with abort_stuck_modules(self._should_stop, simulator.driver.backend.find_running_modules):
            times_by_rank = pipeline.run_segment(stop_step, should_end_segment, update_step)
        update_step(simulator.steps)
        segment_seconds = perf_counter() - start_time
        self._shard_seconds += segment_seconds
        progress = self._progress
        progress.step_seconds += segment_seconds
        progress.position = pipeline.get_position()
        progress.seconds.add_shard_times(simulator.network, times_by_rank)
        self._pipelines.measure_compute(times_by_rank, simulator.steps - first_step)

    def _rebalance(self, simulator: Simulator) -> None:
        self._set_phase("rebalancing")
        start_time, owners = perf_counter(), simulator.driver.owners
        simulator.rebalance(self._run.expected_step_count - simulator.steps)
        self._progress.seconds.rebalancing += perf_counter() - start_time
        if simulator.driver.owners is not owners:
            self._progress.rebalance_count += 1
            self._note_placement(simulator)

    def _set_phase(self, phase: Phase) -> None:
        self.status = replace(self.status, phase=phase)

    def _note_placement(self, simulator: Simulator) -> None:
        """Update the status and the log after shards were created."""
        actors = simulator.actors
        self._shard_seconds = 0.0
        self.status = replace(
            self.status,
            step=simulator.steps,
            checkpoint_step=self.checkpoint_step,
            actor_count=len(actors),
            node_count=len({node for node, _ in actors}),
        )
        for rank, (node, pid) in enumerate(actors):
            logger.debug("actor %d is process %d on %s", rank, pid, node)

    def _save_checkpoint(self, simulator: Simulator) -> None:
        """Add a checkpoint. Each segment has made its recordings durable, so it is not ahead."""
        start_time = perf_counter()
        directory = self._run.directory
        self._set_phase("saving")
        simulator.save(directory, {PROGRESS_ATTACHMENT: encode_msgpack(self._progress)})
        self.checkpoint_step = simulator.steps
        self.status = replace(self.status, checkpoint_step=simulator.steps)
        with translate_os_errors(f"delete old checkpoints in {directory}"):
            for path in checkpoint.list_checkpoints(directory)[: -self._settings.keep_checkpoints]:
                checkpoint.delete_checkpoint(path)
        self._save_seconds = perf_counter() - start_time
        self._progress.checkpoint_seconds += self._save_seconds
        self._progress.seconds.saving += self._save_seconds
        logger.debug("saved step %d", self.checkpoint_step)

    def _write_summary(self, simulator: Simulator) -> dict[str, Any]:
        run, network = self._run, simulator.network
        self._set_phase("finishing")
        metrics = simulator.summary()
        recordings = load_recordings(run.directory, run.experiment)
        summary = {
            "steps": simulator.steps,
            "actors": len(simulator.actors),
            "readers": self._pipelines.reader_count,
            "nodes": len({node for node, _ in simulator.actors}),
            "modules": network.modules,
            "module_steps": network.modules * simulator.steps,
            "step_seconds": self._progress.step_seconds,
            "checkpoint_seconds": self._progress.checkpoint_seconds,
            "seconds": msgspec.to_builtins(self._progress.seconds),
            "rebalances": self._progress.rebalance_count,
            "simd": SIMD,
            "resumed_from": self._resumed_from,
            "recoveries": self._failure_counts.total(),
            "digest": simulator.digest,
            "levels": {
                level.name: {"modules": level.modules} | metrics[level.name]
                for level in network.levels
            },
            "shard_seconds": self._shard_seconds,
            "shards": simulator.costs(),
            "table": run.reader.write_results(run.directory, recordings),
        }
        replace_file(run.directory / run_directory.SUMMARY_FILE, encode_json(summary))
        return summary
