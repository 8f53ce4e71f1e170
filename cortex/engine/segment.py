"""A shard's loop over the windows of a segment. The driver takes no part in it."""

from collections import deque
from time import perf_counter
from typing import Protocol

from cortex.engine.batches import compute_ages
from cortex.engine.history import list_history_steps
from cortex.engine.read_ahead import RangeLayout
from cortex.engine.segment_records import (
    RECORDING_READER,
    InputRequest,
    InputWindow,
    RecordedRows,
    SegmentEnd,
    SegmentRequest,
    SegmentResult,
    ShardMessage,
    WindowReport,
)
from cortex.engine.shard import Shard
from cortex.engine.shard_records import WindowRequest, WindowResult


class ReaderConnection(Protocol):
    """Carries a shard's messages to and from the readers, in order for each reader."""

    def send_message(self, reader_index: int, message: ShardMessage) -> None: ...

    def receive_window(self, reader_index: int) -> InputWindow: ...


class _WindowFetcher:
    """Requests windows ahead: the next one, and the first of each further range up to a limit."""

    def __init__(self, shard: Shard, readers: ReaderConnection, request: SegmentRequest) -> None:
        self._assignment = shard.assignment
        self._readers = readers
        self._layout = RangeLayout(**request["layout_fields"])
        self._max_pending_count = request["requested_range_count"]
        self._pending_steps: deque[int] = deque()  # ascending; each from another reader

    def request_windows(self, next_step: int, step_seconds: float | None) -> None:
        """Make sure that the window of `next_step` is the first that has been requested."""
        pending_steps = self._pending_steps
        if not pending_steps or pending_steps[0] != next_step:
            is_ending = bool(pending_steps)  # only a segment's last window ends within its range
            pending_steps.appendleft(next_step)
            self._send_request(next_step, step_seconds)
            if is_ending:
                return
        while len(pending_steps) < self._max_pending_count:
            pending_steps.append(self._layout.find_next_range_start(pending_steps[-1]))
            self._send_request(pending_steps[-1], step_seconds)

    def receive_window(self) -> InputWindow:
        reader_index = self._layout.find_reader(self._pending_steps.popleft())
        return self._readers.receive_window(reader_index)

    def discard_replies(self) -> None:
        """Receive the replies to requests beyond the end of the segment."""
        while self._pending_steps:
            self.receive_window()

    def _send_request(self, step: int, step_seconds: float | None) -> None:
        assignment = self._assignment
        request = InputRequest(assignment.rank, step, assignment.input_boxes, step_seconds)
        self._readers.send_message(self._layout.find_reader(step), request)


def run_segment(shard: Shard, readers: ReaderConnection, request: SegmentRequest) -> SegmentResult:
    """Run windows until a reader ends the segment. The next is requested before each one runs."""
    step, age = request["first_step"], request["first_age"]
    digest = 0
    step_seconds = None
    fetcher = _WindowFetcher(shard, readers, request)
    fetcher.request_windows(step, step_seconds)
    while True:
        wait_start_time = perf_counter()
        window = fetcher.receive_window()
        start_time = perf_counter()
        shard.input_seconds += start_time - wait_start_time
        steps = range(step, step + len(window.episode_starts))
        if not steps:
            break
        fetcher.request_windows(steps.stop, step_seconds)
        ages = compute_ages(window.episode_starts, age)
        window_request = WindowRequest(
            first_step=step,
            ages=ages,
            learn_flags=request["learn_flags"],
            inputs=window.tiles,
            is_remote=True,
            recordings=request["recordings"] if window.is_recorded else (),
            history_steps=list_history_steps(steps.start, steps.stop),
        )
        result = shard.run_window(window_request)
        if window.is_recorded or shard.assignment.rank == 0:
            report = _build_report(shard, window, window_request, result)
            readers.send_message(RECORDING_READER, report)
        digest = (digest + result["digest"]) % 2**64
        step, age = steps.stop, int(ages[-1]) + 1
        step_seconds = (perf_counter() - start_time) / len(steps)
    fetcher.discard_replies()
    readers.send_message(RECORDING_READER, SegmentEnd())
    return SegmentResult(
        stop_step=step,
        age=age,
        digest=digest,
        step_seconds=step_seconds,
        times=shard.collect_times(),
    )


def _build_report(
    shard: Shard, window: InputWindow, request: WindowRequest, result: WindowResult
) -> WindowReport:
    recordings = []
    for recording, ports in zip(request["recordings"], result["recordings"], strict=True):
        level_index, module_indices = recording["level_index"], recording["module_indices"]
        if module_indices is None:
            module_indices = shard.assignment.modules[level_index]
        recordings.append(RecordedRows(level_index, module_indices, ports))
    history_totals = {
        level_index: [{key: int(total) for key, total in totals.items()} for totals in samples]
        for level_index, samples in result["history_totals"].items()
    }
    return WindowReport(
        first_step=request["first_step"],
        stop_step=request["first_step"] + len(request["ages"]),
        is_recorded=window.is_recorded,
        recordings=recordings,
        history_totals=history_totals,
        samples=window.samples,
    )
