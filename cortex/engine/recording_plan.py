"""Splits recordings into one request per shard, and reassembles the shards' results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cortex.engine.recording import Recording, Result, Selection, allocate_result
from cortex.engine.routes import ShardAssignment, to_slice_if_contiguous
from cortex.engine.shard_records import RecordingRequest, WindowResult
from cortex.errors import UnknownNameError
from cortex.protocol import Array


class _Destination(NamedTuple):
    """Where the response to one `RecordingRequest` is written."""

    selection: Selection
    columns: slice | Array  # indices on the recording's module axis
    column_count: int
    step_offset: int  # in the bytes that `Shard.run_step` returns


class RecordingPlan:
    """Some selections, resolved against one placement."""

    def __init__(
        self, selections: Sequence[Selection], assignments: Sequence[ShardAssignment]
    ) -> None:
        self.selections = selections
        self._selections_by_name = {selection.name: selection for selection in selections}
        self.bytes_per_step = sum(selection.bytes_per_step for selection in selections)
        self.requests: list[list[RecordingRequest]] = [[] for _ in assignments]  # by rank
        self._destinations: list[list[_Destination]] = [[] for _ in assignments]
        for assignment in assignments:
            for selection in selections:
                self._add_request(assignment, selection)

    def _add_request(self, assignment: ShardAssignment, selection: Selection) -> None:
        local_modules = assignment.modules[selection.level_index]
        if selection.modules is None:
            module_indices, columns = None, local_modules
        else:
            module_indices, columns, _ = np.intersect1d(
                selection.modules, local_modules, return_indices=True
            )
        if not len(columns):
            return
        request = RecordingRequest(
            level_index=selection.level_index,
            port_names=list(selection.ports),
            module_indices=module_indices,
            stride=selection.stride,
        )
        self.requests[assignment.rank].append(request)
        destinations = self._destinations[assignment.rank]
        step_offset = sum(
            earlier.column_count * port.nbytes
            for earlier in destinations
            for port in earlier.selection.ports.values()
        )
        destinations.append(
            _Destination(selection, to_slice_if_contiguous(columns), len(columns), step_offset)
        )

    def allocate_result(self, steps: range) -> Result:
        return allocate_result(self.selections, steps)

    def write_recordings(
        self, result: Result, first_step: int, shard_results: Sequence[WindowResult]
    ) -> None:
        """Copy the recordings of the window that starts at `first_step` into `result`."""
        for destinations, shard_result in zip(self._destinations, shard_results, strict=True):
            responses = zip(destinations, shard_result["recordings"], strict=True)
            for destination, ports in responses:
                destination.selection.write_rows(result, first_step, destination.columns, ports)

    def decode_step(
        self, level_name: str, steps: range, data_by_rank: Sequence[bytes]
    ) -> Recording:
        """Return one level's recording of a single step, from the bytes of `Shard.run_step`."""
        selection = self._selections_by_name.get(level_name)
        if selection is None:
            raise UnknownNameError("recorded level", level_name, self._selections_by_name)
        if steps.start % selection.stride:
            return selection.allocate_recording(steps)
        ports = {
            name: np.empty(selection.shapes[name], port.dtype)
            for name, port in selection.ports.items()
        }
        for destinations, data in zip(self._destinations, data_by_rank, strict=True):
            for destination in destinations:
                if destination.selection is selection:
                    offset = destination.step_offset
                    for array in ports.values():
                        shape = (destination.column_count, *array.shape[1:])
                        values: Array = np.ndarray(shape, array.dtype, data, offset)
                        array[destination.columns] = values
                        offset += values.nbytes
        return Recording(steps, ports)
