"""Assembles the shards' reports of each window into complete rows, for the recording reader."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from cortex.engine.history import list_history_steps, summarize_history
from cortex.engine.recording import Result, Selection, allocate_result
from cortex.engine.routes import Box, to_slice_if_contiguous
from cortex.engine.segment_records import SegmentEnd, WindowReport
from cortex.engine.tiles import unpack_tile
from cortex.network import Network
from cortex.protocol import Array


class ResultSink(Protocol):
    """Stores recordings, which it receives in the order of their steps."""

    selections: Sequence[Selection]

    def append_samples(self, frames: Mapping[str, Array]) -> None: ...

    def append_result(self, result: Result) -> None: ...

    def sync_files(self) -> None: ...


class ReportCollector:
    """Collects one segment. Each shard reports in order, so windows complete in order.

    Attributes
    ----------
    step : int
        The end of the last window that was reported.
    """

    def __init__(self, network: Network, sink: ResultSink, shard_count: int, step: int) -> None:
        self.step = step
        self._network = network
        self._sink = sink
        self._shard_count = shard_count
        self._ended_shard_count = 0
        self._reports: dict[int, list[WindowReport]] = defaultdict(list)  # by first step

    @property
    def is_complete(self) -> bool:
        return self._ended_shard_count == self._shard_count

    def add_message(self, message: WindowReport | SegmentEnd) -> None:
        if isinstance(message, SegmentEnd):
            self._ended_shard_count += 1
            return
        self.step = max(self.step, message.stop_step)
        if message.samples:
            self._write_samples(message.samples)
        if message.is_recorded:
            reports = self._reports[message.first_step]
            reports.append(message)
            if len(reports) == self._shard_count:
                self._write_window(self._reports.pop(message.first_step))

    def _write_samples(self, packed_frames: Mapping[str, Array]) -> None:
        frames = {}
        for spec in self._network.inputs:
            entire_grid = Box(0, spec.grid[0], 0, spec.grid[1])
            frames[spec.name] = unpack_tile(spec, packed_frames[spec.name], entire_grid)
        self._sink.append_samples(frames)

    def _write_window(self, reports: Sequence[WindowReport]) -> None:
        steps = range(reports[0].first_step, reports[0].stop_step)
        result = allocate_result(self._sink.selections, steps)
        selections = {selection.level_index: selection for selection in self._sink.selections}
        for report in reports:
            for rows in report.recordings:
                selection = selections[rows.level_index]
                columns = rows.module_indices
                if selection.modules is not None:
                    columns = np.searchsorted(selection.modules, columns)
                selection.write_rows(
                    result, steps.start, to_slice_if_contiguous(columns), rows.ports
                )
        result.history = summarize_history(
            self._network,
            list_history_steps(steps.start, steps.stop),
            [report.history_totals for report in reports],
        )
        self._sink.append_result(result)
