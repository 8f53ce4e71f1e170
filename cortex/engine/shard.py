"""A shard: some modules of each level, and their buffers. Every placement runs it.

A backend calls the public methods by name, possibly from another process. They therefore take and
return only builtin values, arrays and the records of `shard_records`.
"""

from collections.abc import Mapping, Sequence
from time import perf_counter

import numpy as np

from cortex.engine.channel import create_channels
from cortex.engine.exchange import Transport
from cortex.engine.footprint import count_chunk_rows
from cortex.engine.group_runner import GroupRunner
from cortex.engine.local_schedule import LocalSchedule
from cortex.engine.routes import (
    EMPTY_BOX,
    ShardAssignment,
    is_vote_channel,
    to_slice_if_contiguous,
)
from cortex.engine.shard_records import (
    ExportRequest,
    PortArrays,
    RecordingRequest,
    RunningModule,
    ShardCosts,
    ShardTimes,
    Totals,
    WindowRequest,
    WindowResult,
)
from cortex.engine.step_views import StepViews
from cortex.engine.tiles import unpack_tile
from cortex.kernels.row_spans import RowSpans
from cortex.messages import StateChunk, decode_msgpack, encode_msgpack
from cortex.network import Network
from cortex.protocol import Array


class Shard:
    """In every buffer, row 0 is the step before the window and rows from 1 are its steps."""

    def __init__(self, network: Network, assignment: ShardAssignment, transport: Transport) -> None:
        self.network = network
        self.assignment = assignment
        channels = create_channels(network, assignment)
        self._output_channels = [
            channel
            for channel in channels.values()
            if not is_vote_channel(channel.id) and len(channel.unit_modules)
        ]
        self._input_buffers: dict[str, PortArrays] = {spec.name: {} for spec in network.inputs}
        self._runners = {
            index: GroupRunner(network, level, assignment, channels, self._input_buffers)
            for index, level in enumerate(network.levels)
            if len(assignment.modules[index])
        }
        self._schedule = LocalSchedule(network, assignment, channels, self._runners, transport)
        self._exchange = self._schedule.exchange
        self._output_spans = RowSpans([])  # all units of all output buffers
        self._step_views: StepViews | None = None
        self._busy_seconds = 0.0
        self.input_seconds = 0.0  # waiting for input, and copying it to the buffers
        self._collected_times = self._get_total_times()
        self._steps = self._ages = np.zeros(0, np.int64)  # by row

    def start_at_step(self, step: int) -> None:
        """Prepare to run `step`, by exchanging the outputs of the step before it with all peers."""
        self._resize_buffers(2)
        self._schedule.start_at_step(step)
        self._busy_seconds = 0.0
        self._collected_times = self._get_total_times()

    def run_window(self, request: WindowRequest) -> WindowResult:
        start_time = perf_counter()
        initial_wait_seconds = self._exchange.wait_seconds
        first_step, step_count = request["first_step"], len(request["ages"])
        self._load_window(request, step_count)
        self.input_seconds += perf_counter() - start_time

        self._schedule.run_steps(first_step, step_count, request["learn_flags"])
        self._output_spans.copy_to_first_row(step_count)

        digest = 0
        history_totals = {}
        for level_index, runner in self._runners.items():
            digest += runner.hasher.hash_steps(first_step, step_count)
            history_totals[level_index] = runner.history_totals
            runner.history_rows = ()
        recordings = [
            self._read_recording(recording, first_step, step_count, request["is_remote"])
            for recording in request["recordings"]
        ]
        wait_seconds = self._exchange.wait_seconds - initial_wait_seconds
        busy_seconds = perf_counter() - start_time - wait_seconds
        self._busy_seconds += busy_seconds
        return {
            "digest": digest,
            "busy_seconds": busy_seconds,
            "recordings": recordings,
            "history_totals": history_totals,
        }

    def run_step(
        self,
        step: int,
        age: int,
        learn_flags: Sequence[bool],
        tiles: Mapping[str, Array],
        recordings: Sequence[RecordingRequest],
    ) -> tuple[int, bytes]:
        """Run a window of one step, with little overhead. Return its digest and recorded bytes.

        It is fastest if `recordings` is the same object as in the previous call.
        """
        start_time = perf_counter()
        exchange = self._exchange
        initial_wait_seconds = exchange.wait_seconds
        views = self._step_views
        if views is None or views.recordings is not recordings:
            views = self._step_views = self._create_step_views(recordings)
        for name, buffer in views.inputs.items():
            buffer[...] = tiles[name].reshape(buffer.shape)
        self._steps[1] = self.network.inherited_steps + step
        self._ages[1] = age
        self._schedule.run_steps(step, 1, learn_flags)
        self._output_spans.copy_to_first_row(1)
        digest = 0
        for runner in self._runners.values():
            digest += runner.hasher.hash_steps(step, 1)
        data = views.recorded_spans.read_rows(1, 2)
        wait_seconds = exchange.wait_seconds - initial_wait_seconds
        self._busy_seconds += perf_counter() - start_time - wait_seconds
        return digest, data

    def export_state(self, request: ExportRequest) -> bytes:
        """Return an encoded `StateChunk`."""
        rows = slice(request["start_row"], request["stop_row"])
        return encode_msgpack(self._runners[request["level_index"]].export_state(rows))

    def restore_state(self, encoded_chunk: bytes) -> None:
        self.restore_chunk(decode_msgpack(encoded_chunk, StateChunk))

    def restore_chunk(self, chunk: StateChunk) -> None:
        self._runners[chunk.level].restore_state(chunk)

    def export_modules(self, level_index: int, module_indices: Array) -> bytes:
        """Return an encoded `StateChunk` of some of the shard's modules."""
        return encode_msgpack(self._runners[level_index].export_modules(module_indices))

    def copy_shared_modules(self, previous: Shard) -> None:
        """Copy the state of the modules that `previous`, a shard in this process, also hosts."""
        for index, runner in self._runners.items():
            previous_modules = previous.assignment.modules[index]
            modules = np.intersect1d(runner.module_indices, previous_modules, assume_unique=True)
            chunk_rows = count_chunk_rows(self.network, self.network.levels[index])
            for row in range(0, len(modules), chunk_rows):
                chunk_modules = modules[row : row + chunk_rows]
                runner.restore_state(previous._runners[index].export_modules(chunk_modules))

    def check_state(self, level_index: int) -> None:
        """Raise `StateError` if a level's state is invalid. No message is exchanged."""
        if level_index in self._runners:
            self._runners[level_index].check_state()

    def get_totals(self) -> dict[int, Totals]:
        """Return each group's totals, by level index."""
        return {index: runner.group.totals() for index, runner in self._runners.items()}

    def collect_work(self) -> dict[int, Array]:
        """Return, by level index, the seconds spent on each module since the previous call."""
        return {index: runner.collect_work() for index, runner in self._runners.items()}

    def get_level_work(self) -> dict[int, float]:
        """Return, by level index, the sum of what `collect_work` would return."""
        return {index: runner.work_seconds for index, runner in self._runners.items()}

    def collect_times(self) -> ShardTimes:
        """Return the seconds since the previous call, or since `start_at_step`."""
        previous, current = self._collected_times, self._get_total_times()
        self._collected_times = current
        return ShardTimes(
            input=current["input"] - previous["input"],
            compute={
                index: seconds - previous["compute"][index]
                for index, seconds in current["compute"].items()
            },
            exchange=current["exchange"] - previous["exchange"],
            waiting=current["waiting"] - previous["waiting"],
        )

    def find_running_module(self) -> RunningModule | None:
        """Return the plain module whose method is running, if any. Any thread may call this."""
        modules = (runner.find_running_module() for runner in self._runners.values())
        return next(filter(None, modules), None)

    def get_costs(self) -> ShardCosts:
        exchange = self._exchange
        return ShardCosts(
            exchange_seconds=exchange.exchange_seconds,
            wait_seconds=exchange.wait_seconds,
            messages=exchange.sent_message_count,
            bytes=exchange.sent_byte_count,
            compute_seconds=self._busy_seconds - exchange.exchange_seconds,
        )

    def _get_total_times(self) -> ShardTimes:
        return ShardTimes(
            input=self.input_seconds,
            compute={index: runner.compute_seconds for index, runner in self._runners.items()},
            exchange=self._exchange.exchange_seconds,
            waiting=self._exchange.wait_seconds,
        )

    def _load_window(self, request: WindowRequest, step_count: int) -> None:
        """Write the steps, ages and input frames of `request` to the buffers."""
        if step_count >= len(self._steps):
            self._resize_buffers(step_count + 1)
        first_step = request["first_step"]
        rows = slice(1, step_count + 1)
        first_module_step = self.network.inherited_steps + first_step
        self._steps[rows] = np.arange(first_module_step, first_module_step + step_count)
        self._ages[rows] = request["ages"]
        for spec in self.network.inputs:
            if (tile := request["inputs"].get(spec.name)) is not None:
                if request["is_remote"]:
                    tile = unpack_tile(spec, tile, self.assignment.input_boxes[spec.name])
                self._input_buffers[spec.name][spec.kind][rows].reshape(tile.shape)[...] = tile
        history_rows = [step - first_step + 1 for step in request["history_steps"]]
        for runner in self._runners.values():
            runner.history_rows = history_rows
            runner.history_totals = []

    def _create_step_views(self, recordings: Sequence[RecordingRequest]) -> StepViews:
        return StepViews(
            self.network, self.assignment, self._input_buffers, self._output_channels, recordings
        )

    def _resize_buffers(self, row_count: int) -> None:
        self._step_views = None
        self._steps = np.zeros(row_count, np.int64)
        self._ages = np.zeros(row_count, np.int64)
        for channel in self._output_channels:
            channel.resize_buffers(row_count)
        self._schedule.bind_buffers()
        self._output_spans = RowSpans(
            [
                (buffer, np.arange(buffer.shape[1]))
                for channel in self._output_channels
                for buffer in channel.buffers.values()
            ]
        )
        for spec in self.network.inputs:
            box = self.assignment.input_boxes.get(spec.name, EMPTY_BOX)
            buffer = spec.port.allocate_rows(row_count, box.unit_count)
            self._input_buffers[spec.name][spec.kind] = buffer
        for runner in self._runners.values():
            runner.attach_buffers(self._steps, self._ages)

    def _read_recording(
        self, request: RecordingRequest, first_step: int, step_count: int, is_remote: bool
    ) -> PortArrays:
        level_index, stride = request["level_index"], request["stride"]
        local_modules = self.assignment.modules[level_index]
        units: slice | Array = slice(len(local_modules))
        if (module_indices := request["module_indices"]) is not None:
            units = to_slice_if_contiguous(np.searchsorted(local_modules, module_indices))
        skipped_rows = -first_step % stride
        rows = slice(1 + skipped_rows, step_count + 1, stride)
        buffers = self._runners[level_index].output_channel.buffers
        ports = {name: buffers[name][rows, units] for name in request["port_names"]}
        if is_remote:
            return {name: np.ascontiguousarray(array) for name, array in ports.items()}
        return ports
