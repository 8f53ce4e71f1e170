"""The projected time of a run's step: actors, readers, the driver and checkpoints together."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

from cortex.engine import footprint
from cortex.engine.cost_model import CommunicationCosts, Traffic, project_actor_time
from cortex.engine.read_ahead import RangeLayout
from cortex.engine.tiles import count_input_bytes, count_packed_bytes
from cortex.experiment.config import Experiment
from cortex.experiment.pipeline_choice import MAX_DRIVER_INPUT_BYTES
from cortex.experiment.runner import MAX_CHECKPOINT_TIME_FRACTION, MIN_CHECKPOINT_INTERVAL_SECONDS
from cortex.protocol import Array

# Ray calls in a segment and in the checkpoint that ends it.
_SEGMENT_CALLS_PER_ACTOR = 1
_SEGMENT_CALLS_PER_READER = 4
_CHECKPOINT_CALLS_PER_ACTOR = 3
_MANIFEST_CALLS = 10  # the work of committing a checkpoint, as a number of calls
_PROGRESS_CALLS_PER_SECOND = 1
_MAX_COUNTED_WINDOWS = 10_000


class StepProjection(NamedTuple):
    """Seconds per step. Reading overlaps with stepping, so the parts do not sum to `step`."""

    step: float
    compute: float
    exchange: float  # with the actors' fixed work per window
    input: float  # decoding and encoding, by all readers in parallel
    delivery: float  # sending tiles to the actors
    driver: float
    checkpoint: float
    bottleneck: str
    window: int
    reader_count: int
    segment_steps: float


@dataclass(frozen=True)
class RunModel:
    """Projects an experiment. Times are CPU seconds per step, on one core."""

    experiment: Experiment
    step_count: int
    compute_seconds: float
    input_seconds: float
    can_read_in_parallel: bool
    recording_bytes: float  # per step
    costs: CommunicationCosts
    cores_per_node: int

    @property
    def serial_seconds(self) -> float:
        return self.compute_seconds + self.input_seconds

    def count_actors(self, core_count: int) -> int:
        """Return the number of actors on `core_count` cores, which they share with the readers."""
        if core_count == 1:
            return 0
        input_seconds = self.input_seconds if self.can_read_in_parallel else 0
        actor_count = footprint.count_actor_cores(core_count, input_seconds, self.compute_seconds)
        return min(actor_count, self.experiment.network.modules)

    def project_in_process(self) -> StepProjection:
        network = self.experiment.network
        max_window = footprint.compute_max_window(network, 0)
        window = self._choose_window(self.compute_seconds, max_window)
        overhead = len(network.levels) * self.costs.window_seconds / window
        step = self.serial_seconds + overhead + self.recording_bytes * self.costs.disk_byte_seconds
        save_seconds = self._model_bytes * self.costs.disk_byte_seconds
        segment_steps = self._count_segment_steps(step, save_seconds)
        parts = {
            "compute": self.compute_seconds,
            "input": self.input_seconds,
            "checkpoint": save_seconds / segment_steps,
        }
        return StepProjection(
            step=step + parts["checkpoint"],
            exchange=overhead,
            delivery=0,
            driver=0,
            bottleneck=max(parts, key=parts.__getitem__),
            window=window,
            reader_count=0,
            segment_steps=segment_steps,
            **parts,
        )

    def project_on_actors(
        self, traffic: Traffic, loads: Array, core_count: int, is_long_run: bool
    ) -> StepProjection:
        """Project the placement of `traffic` and `loads`. A short run may start fewer readers."""
        network, costs, actor_count = self.experiment.network, self.costs, traffic.shard_count
        reader_count = self._count_readers(actor_count, core_count, is_long_run)
        max_window = footprint.compute_max_window(network, actor_count)
        if reader_count > 1:
            max_window = min(max_window, footprint.compute_range_steps(network))
        window = max_window
        for _ in range(3):  # the window adapts to the step time, which depends on the window
            actors = project_actor_time(
                traffic, loads, costs, core_count, self.cores_per_node, window
            )
            request_seconds = costs.request_seconds if reader_count else costs.call_seconds
            serve_seconds = actor_count * request_seconds / window
            serve_seconds += count_packed_bytes(network) * costs.network_byte_seconds
            # Actors wait for their neighbours, so only the windows requested ahead overlap.
            delivery = serve_seconds
            if not self.experiment.settings.window:
                delivery /= footprint.count_requested_ranges(
                    network, actor_count, reader_count, actors.step
                )
            input_seconds = self.input_seconds
            if reader_count:
                input_seconds = (input_seconds + serve_seconds) / reader_count
            recording = self.recording_bytes * (
                costs.network_byte_seconds + costs.disk_byte_seconds
            )
            busy_core_count = min(actor_count, core_count)
            total_seconds = actors.step * busy_core_count + self.input_seconds + serve_seconds
            total_seconds += actors.socket_threads
            step = max(actors.step, input_seconds, delivery, recording, total_seconds / core_count)
            window = self._choose_window(step, max_window)

        segment_calls = _SEGMENT_CALLS_PER_ACTOR * actor_count
        segment_calls += _SEGMENT_CALLS_PER_READER * reader_count
        save_seconds = _CHECKPOINT_CALLS_PER_ACTOR * actor_count * costs.call_seconds
        save_seconds += self._model_bytes * costs.disk_byte_seconds
        segment_steps = self._count_segment_steps(step, save_seconds)
        parts = {
            "compute": actors.compute,
            "exchange": actors.exchange + actors.window_overhead,
            "input": input_seconds,
            "delivery": delivery,
            "driver": segment_calls * costs.call_seconds / segment_steps,
            "checkpoint": save_seconds / segment_steps,
        }
        candidates = parts | {"recording": recording}
        if step < 1.2 * actors.step:  # readers are sized to just keep up, and then are no limit
            del candidates["input"]
        step += parts["driver"] + parts["checkpoint"]
        if not reader_count:
            candidates["driver"] += candidates.pop("delivery")
            parts["driver"] += delivery
        return StepProjection(
            step=step,
            bottleneck=max(candidates, key=candidates.__getitem__),
            window=window,
            reader_count=reader_count,
            segment_steps=segment_steps,
            **parts,
        )

    def count_segments(self, projected: StepProjection) -> int:
        return ceil(self.step_count / projected.segment_steps)

    def count_windows(self, projected: StepProjection) -> int:
        """Count the run's windows. The first are short, and none crosses a range or a segment."""
        range_steps = footprint.compute_range_steps(self.experiment.network)
        layout = RangeLayout(0, self.step_count, range_steps, max(1, projected.reader_count))
        segment_steps = ceil(projected.segment_steps)
        step = window_count = 0
        while step < self.step_count and window_count < _MAX_COUNTED_WINDOWS:
            window = self.experiment.settings.window
            window = window or footprint.limit_early_window(projected.window, step)
            segment_stop = (step // segment_steps + 1) * segment_steps
            step = min(step + window, segment_stop, layout.find_range_stop(step) or self.step_count)
            window_count += 1
        return round(window_count * self.step_count / step)

    def project_driver_seconds(self, projected: StepProjection, actor_count: int) -> float:
        """Return the driver's CPU seconds for all steps and checkpoints, beyond an idle driver."""
        if not actor_count:
            return 0
        segment_count = self.count_segments(projected)
        call_count = segment_count * (_CHECKPOINT_CALLS_PER_ACTOR * actor_count + _MANIFEST_CALLS)
        segment_count += 1  # the first segment is a short one that profiles the modules
        call_count += segment_count * _SEGMENT_CALLS_PER_ACTOR * actor_count
        if not projected.reader_count:
            call_count += actor_count * self.count_windows(projected)
            return call_count * self.costs.call_seconds + self.input_seconds * self.step_count
        call_count += segment_count * _SEGMENT_CALLS_PER_READER * projected.reader_count
        progress_count = _PROGRESS_CALLS_PER_SECOND * projected.step * self.step_count
        return (call_count + progress_count) * self.costs.call_seconds

    @cached_property
    def _model_bytes(self) -> int:
        return footprint.estimate_model_bytes(self.experiment.network)

    def _choose_window(self, step_seconds: float, max_window: int) -> int:
        if fixed_window := self.experiment.settings.window:
            return fixed_window
        window = footprint.choose_window(step_seconds, max_window)
        return min(window, self.experiment.settings.checkpoint_every or window)

    def _count_readers(self, actor_count: int, core_count: int, is_long_run: bool) -> int:
        network = self.experiment.network
        input_seconds = self.input_seconds if self.can_read_in_parallel else 0
        count = footprint.count_readers(
            input_seconds, self.compute_seconds, actor_count, core_count
        )
        if is_long_run:
            return count
        if self.step_count * count_input_bytes(network) <= MAX_DRIVER_INPUT_BYTES:
            return 0
        return min(count, ceil(self.step_count / footprint.compute_range_steps(network)))

    def _count_segment_steps(self, step_seconds: float, save_seconds: float) -> float:
        interval_seconds = save_seconds / MAX_CHECKPOINT_TIME_FRACTION
        interval_seconds = max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval_seconds)
        return self.experiment.settings.checkpoint_every or max(1, interval_seconds / step_seconds)
