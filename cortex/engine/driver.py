"""The driver: it owns the clock, submits work to the shards and merges their results."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from cortex.engine.backend import Backend, RemoteBackend
from cortex.engine.batches import Batch, ReadBatch
from cortex.engine.footprint import (
    choose_window,
    compute_max_window,
    count_chunk_rows,
    estimate_shard_bytes,
)
from cortex.engine.history import Summaries, list_history_steps, summarize_history, summarize_totals
from cortex.engine.migration import transfer_modules
from cortex.engine.partition import Owners, estimate_work
from cortex.engine.recording import Result
from cortex.engine.recording_plan import RecordingPlan
from cortex.engine.routes import assign_shards
from cortex.engine.segment_records import SegmentResult
from cortex.engine.shard_records import ExportRequest, WindowRequest, WindowResult
from cortex.engine.step_result import StepResult
from cortex.engine.tiles import crop_tiles, pack_batch
from cortex.errors import StateError
from cortex.messages import StateChunk, decode_msgpack, encode_msgpack
from cortex.network import Network
from cortex.protocol import Array

_REMOTE_QUEUE_DEPTH = 2  # calls queued behind the running one, so that actors never idle
_MAX_CALLS_PER_WINDOW = 20  # they take 5% of a window of TARGET_WINDOW_SECONDS


@dataclass
class Clock:
    step: int = 0  # steps since the network was built
    age: int = 0  # steps since the episode started
    digest: int = 0  # the sum of the hashes of all outputs, modulo 2**64


class _PendingWindow(NamedTuple):
    steps: range
    history_steps: Sequence[int]
    futures: list[Any]  # by rank


class ShardCall[T](NamedTuple):
    rank: int
    argument: T


class Driver:
    """Steps a network on a backend. If `fixed_window` is None, windows follow the measured speed.

    Attributes
    ----------
    step_seconds : float
        The slowest shard's time per step: estimated at first, and then measured.
    work_start_step : int
        The step since which the shards have measured their work.
    setup_seconds : float
        The time that it took to route and build the current shards.
    """

    def __init__(
        self, network: Network, backend: Backend, owners: Owners, fixed_window: int | None
    ) -> None:
        self.network = network
        self.backend = backend
        self.clock = Clock()
        self.fixed_window = fixed_window
        self.work_start_step = 0
        self._queue_depth = _REMOTE_QUEUE_DEPTH if backend.is_remote else 0
        start_time = perf_counter()
        self._set_owners(owners)
        self.step_seconds = sum(map(np.sum, estimate_work(network))) / len(self.assignments)
        backend.create_shards(network, self.assignments, estimate_shard_bytes(network, owners))
        self.setup_seconds = perf_counter() - start_time
        if isinstance(backend, RemoteBackend):
            self.setup_seconds -= backend.actor_startup_seconds

    @property
    def window(self) -> int:
        # A window costs the driver a call per shard, so many shards need longer windows.
        scale = max(1, len(self.assignments) / _MAX_CALLS_PER_WINDOW)
        return self.fixed_window or choose_window(self.step_seconds / scale, self.max_window)

    def move_modules(self, owners: Owners) -> int:
        """Change to `owners`, whose actors must be reserved. Return how many modules moved."""
        backend, previous_owners = self.backend, self.owners
        assert isinstance(backend, RemoteBackend)
        self._set_owners(owners)
        backend.replace_shards(self.network, self.assignments)
        module_count = transfer_modules(self.network, backend, previous_owners, owners)
        backend.release_previous_shards()
        self.start_from(self.clock)
        return module_count

    def broadcast_call(self, method_name: str, *args: Any) -> list[Any]:
        """Call a method of every shard, and return the results by rank."""
        ranks = range(len(self.assignments))
        futures = [self.backend.submit_call(rank, method_name, *args) for rank in ranks]
        return self.backend.get_results(futures)

    def start_from(self, clock: Clock) -> None:
        """Prepare new shards, whose state has been written, to continue from `clock`."""
        self.clock = clock
        self.work_start_step = clock.step
        self.restore_state()

    def restore_state(self, chunks: Iterable[StateChunk] = ()) -> None:
        """Write `chunks` to the shards that own them, and prepare all shards for the next step."""
        self.write_chunks(chunks)
        self.broadcast_call("start_at_step", self.clock.step)

    def write_chunks(self, chunks: Iterable[StateChunk]) -> None:
        """Copy `chunks` into the shards that own their modules."""
        calls = (call for chunk in chunks for call in self._split_chunk(chunk))
        deque(self._pipeline_calls("restore_state", calls), maxlen=0)

    def replace_state(
        self, level_index: int, chunks: Iterable[StateChunk], originals: Iterable[StateChunk]
    ) -> StateError | None:
        """Write `chunks`. If a group rejects them, write `originals` back and return its error."""
        self.write_chunks(chunks)
        try:
            self.broadcast_call("check_state", level_index)
        except StateError as error:
            self.restore_state(originals)
            return error
        self.restore_state()
        return None

    def stream_windows(
        self,
        read_batch: ReadBatch,
        learn_flags: Sequence[bool],
        plan: RecordingPlan,
        output: Result | None = None,
        with_history: bool = False,
    ) -> Iterator[Result]:
        """Step until `read_batch` returns None. Yield a result per window: `output`, if given."""
        pending: deque[_PendingWindow] = deque()
        while batch := read_batch(self.window):
            steps = range(self.clock.step, self.clock.step + len(batch))
            history_steps = list_history_steps(steps.start, steps.stop) if with_history else []
            futures = self._submit_window(batch, learn_flags, plan, history_steps)
            pending.append(_PendingWindow(steps, history_steps, futures))
            if len(pending) > self._queue_depth:
                yield self._collect_window(pending.popleft(), plan, output)
        while pending:
            yield self._collect_window(pending.popleft(), plan, output)

    def run_step(
        self, frames: Mapping[str, Array], learn_flags: Sequence[bool], plan: RecordingPlan
    ) -> Result:
        """Run one step. Each of `frames` has shape (1, rows, columns, width)."""
        clock, backend = self.clock, self.backend
        tiles_by_rank: list[Mapping[str, Array]] = [frames]
        if not self._reads_entire_frames:
            batch = pack_batch(self.network, Batch(frames)) if backend.is_remote else Batch(frames)
            tiles_by_rank = [
                crop_tiles(self.network, batch, assignment.input_boxes, backend.is_remote)
                for assignment in self.assignments
            ]
        step = clock.step
        digest, data_by_rank = backend.run_step(
            step, clock.age, learn_flags, tiles_by_rank, plan.requests
        )
        clock.step += 1
        clock.age += 1
        clock.digest = (clock.digest + digest) % 2**64
        return StepResult(plan, step, data_by_rank)

    def finish_segment(self, shard_results: Sequence[SegmentResult]) -> None:
        """Advance the clock past a segment, which the shards ran without the driver."""
        self.clock.step, self.clock.age = shard_results[0]["stop_step"], shard_results[0]["age"]
        digest = sum(shard_result["digest"] for shard_result in shard_results)
        self.clock.digest = (self.clock.digest + digest) % 2**64
        step_seconds = (shard_result["step_seconds"] for shard_result in shard_results)
        self.step_seconds = max(filter(None, step_seconds), default=self.step_seconds)

    def list_export_calls(self, level_names: Iterable[str]) -> list[ShardCall[ExportRequest]]:
        """Divide the state of some levels into chunks, each of which one shard has."""
        calls = []
        for name in level_names:
            chunk_rows = count_chunk_rows(self.network, self.network.get_level(name))
            level_index = self.network.index[name]
            for assignment in self.assignments:
                for row in range(0, len(assignment.modules[level_index]), chunk_rows):
                    request = ExportRequest(
                        level_index=level_index, start_row=row, stop_row=row + chunk_rows
                    )
                    calls.append(ShardCall(assignment.rank, request))
        # Interleave the ranks, so that queued calls run in parallel.
        calls.sort(key=lambda call: (call.argument["level_index"], call.argument["start_row"]))
        return calls

    def export_chunks(self, calls: Iterable[ShardCall[ExportRequest]]) -> Iterator[bytes]:
        """Yield the encoded chunk of each call, with only a few in memory at once."""
        return self._pipeline_calls("export_state", calls)

    def read_chunks(self, level_names: Iterable[str]) -> Iterator[StateChunk]:
        encoded_chunks = self.export_chunks(self.list_export_calls(level_names))
        return (decode_msgpack(data, StateChunk) for data in encoded_chunks)

    def summarize_levels(self) -> Summaries:
        return summarize_totals(self.network, self.broadcast_call("get_totals"), self.clock.step)

    def measure_loads(self) -> Array:
        """Return the seconds per step since `work_start_step`, with shape (levels, shards)."""
        loads = np.zeros((len(self.network.levels), len(self.assignments)))
        for rank, level_work in enumerate(self.broadcast_call("get_level_work")):
            loads[list(level_work), rank] = list(level_work.values())
        return loads / max(1, self.clock.step - self.work_start_step)

    def collect_work(self) -> list[Array]:
        """Return, by level index, each module's seconds per step, and start measuring anew."""
        step_count = max(1, self.clock.step - self.work_start_step)
        self.work_start_step = self.clock.step
        work = [np.zeros(level.modules) for level in self.network.levels]
        work_by_rank = self.broadcast_call("collect_work")
        for assignment, shard_work in zip(self.assignments, work_by_rank, strict=True):
            for level_index, seconds in shard_work.items():
                work[level_index][assignment.modules[level_index]] = seconds / step_count
        return work

    def _set_owners(self, owners: Owners) -> None:
        self.owners = owners
        self.assignments = assign_shards(self.network, owners)
        actor_count = len(self.assignments) if self.backend.is_remote else 0
        self.max_window = compute_max_window(self.network, actor_count)
        self._reads_entire_frames = not actor_count and all(
            box.unit_count == prod(self.network.grids[name])
            for name, box in self.assignments[0].input_boxes.items()
        )

    def _submit_window(
        self,
        batch: Batch,
        learn_flags: Sequence[bool],
        plan: RecordingPlan,
        history_steps: Sequence[int],
    ) -> list[Any]:
        """Submit `batch` to every shard, advance the clock, and return the futures by rank."""
        ages = batch.compute_ages(self.clock.age)
        is_remote = self.backend.is_remote
        if is_remote:
            batch = pack_batch(self.network, batch)
        futures = []
        for assignment in self.assignments:
            request: WindowRequest = {
                "first_step": self.clock.step,
                "ages": ages,
                "learn_flags": learn_flags,
                "inputs": crop_tiles(self.network, batch, assignment.input_boxes, is_remote),
                "is_remote": is_remote,
                "recordings": plan.requests[assignment.rank],
                "history_steps": history_steps,
            }
            futures.append(self.backend.submit_call(assignment.rank, "run_window", request))
        self.clock.step += len(ages)
        self.clock.age = int(ages[-1]) + 1
        return futures

    def _wait_for_window(self, futures: list[Any]) -> list[WindowResult]:
        """Return the shards' results by rank, and add their digests to the clock's."""
        shard_results: list[WindowResult] = self.backend.get_results(futures)
        for shard_result in shard_results:
            self.clock.digest = (self.clock.digest + shard_result["digest"]) % 2**64
        return shard_results

    def _collect_window(
        self, window: _PendingWindow, plan: RecordingPlan, output: Result | None
    ) -> Result:
        result = plan.allocate_result(window.steps) if output is None else output
        shard_results = self._wait_for_window(window.futures)
        plan.write_recordings(result, window.steps.start, shard_results)
        busy_seconds = max(shard_result["busy_seconds"] for shard_result in shard_results)
        self.step_seconds = busy_seconds / len(window.steps)
        samples_by_rank = [shard_result["history_totals"] for shard_result in shard_results]
        result.history |= summarize_history(self.network, window.history_steps, samples_by_rank)
        return result

    def _split_chunk(self, chunk: StateChunk) -> Iterator[ShardCall[bytes]]:
        ranks = self.owners[chunk.level][chunk.modules]
        for rank in np.unique(ranks).tolist():
            rows = np.flatnonzero(ranks == rank)
            shard_chunk = chunk if len(rows) == len(ranks) else chunk.select_rows(rows)
            yield ShardCall(rank, encode_msgpack(shard_chunk))

    def _pipeline_calls(self, method_name: str, calls: Iterable[ShardCall[Any]]) -> Iterator[Any]:
        """Yield the results of `calls` in order, with a bounded number outstanding."""
        futures: deque[Any] = deque()
        for call in calls:
            futures.append(self.backend.submit_call(call.rank, method_name, call.argument))
            if len(futures) > self._queue_depth:
                yield from self.backend.get_results([futures.popleft()])
        yield from self.backend.get_results(list(futures))
