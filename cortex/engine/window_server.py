"""A reader's side of a segment: it cuts windows, and answers each shard's request with its tiles.

A window is cut at the first request for it, and every shard gets the same one. No shard can pass
the end of the last window that any reader has cut.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

import numpy as np

from cortex.engine.batches import Batch
from cortex.engine.footprint import TARGET_WINDOW_SECONDS, choose_window, limit_early_window
from cortex.engine.history import list_history_steps
from cortex.engine.read_ahead import RangeLayout, ReadAhead
from cortex.engine.recording import select_sampled_rows
from cortex.engine.segment_records import InputRequest, InputWindow, SegmentSchedule
from cortex.engine.tiles import crop_tiles
from cortex.network import Network
from cortex.protocol import Array

# Windows that some shard has yet to request. This bounds how far shards drift apart.
_MAX_OPEN_WINDOWS = 2
_END_OF_SEGMENT = InputWindow(np.zeros(0, bool))


@dataclass
class _OpenWindow:
    batch: Batch
    samples: dict[str, Array]
    is_recorded: bool
    remaining_shard_count: int


class WindowServer:
    """Serves the segment of `schedule` from `read_ahead`. It is not thread-safe.

    Attributes
    ----------
    has_input_ended : bool
        A shard has requested a step that the input does not have.
    """

    def __init__(
        self,
        network: Network,
        read_ahead: ReadAhead,
        layout: RangeLayout,
        schedule: SegmentSchedule,
    ) -> None:
        self.has_input_ended = False
        self._network = network
        self._read_ahead = read_ahead
        self._layout = layout
        self._schedule = schedule
        self._fixed_window = schedule["fixed_window"]
        if schedule["requested_range_count"] > 1:
            self._fixed_window = layout.range_steps
        self._stop_step = schedule["stop_step"]
        self._last_window_stop = schedule["first_step"]
        self._is_paused = False
        self._step_seconds = np.full(schedule["shard_count"], schedule["step_seconds"])  # by rank
        self._windows: dict[int, _OpenWindow] = {}  # by first step
        self._requests: dict[int, list[InputRequest]] = defaultdict(list)  # unanswered, by step
        self._wait_start_time: float | None = None  # of the wait for the next window's frames

    @property
    def has_requests(self) -> bool:
        return bool(self._requests)

    def pause(self) -> int:
        """Cut no window until `set_stop_step`. Return the end of the last one that was cut."""
        self._is_paused = True
        return self._last_window_stop

    def set_stop_step(self, stop_step: int) -> None:
        self._stop_step = stop_step
        self._is_paused = False

    def add_request(self, request: InputRequest) -> None:
        self._requests[request.step].append(request)
        if request.step_seconds:
            self._step_seconds[request.rank] = request.step_seconds

    def pop_replies(self) -> Iterator[tuple[int, InputWindow]]:
        """Yield `(rank, reply)` for each request that can be answered now."""
        for step in sorted(self._requests):
            if step not in self._windows and self._is_segment_end(step):
                for request in self._requests.pop(step):
                    yield request.rank, _END_OF_SEGMENT
            elif step in self._windows or self._cut_window(step):
                for request in self._requests.pop(step):
                    yield request.rank, self._build_reply(request)

    def _is_segment_end(self, step: int) -> bool:
        if self._stop_step is not None and step >= self._stop_step:
            return True
        if self._read_ahead.has_ended and not self._read_ahead.step_count:
            self.has_input_ended = True
            return True
        return False

    def _cut_window(self, step: int) -> bool:
        """Open the window that starts at `step`, if possible now. Return whether it was opened."""
        if self._is_paused or len(self._windows) >= _MAX_OPEN_WINDOWS:
            return False
        step_count = self._choose_step_count(step)
        if self._read_ahead.step_count < step_count:
            if not self._read_ahead.step_count or self._should_wait_for_frames():
                return False
            step_count = min(step_count, self._read_ahead.step_count)
        self._wait_start_time = None
        batch = self._read_ahead.take_batch(step_count)
        steps = range(step, step + step_count)
        samples = {}
        input_stride = self._schedule["input_stride"]
        if input_stride and steps[select_sampled_rows(step, input_stride)]:
            samples = dict(batch[select_sampled_rows(step, input_stride)].frames)
        is_recorded = bool(list_history_steps(steps.start, steps.stop)) or any(
            steps[select_sampled_rows(step, stride)] for stride in self._schedule["record_strides"]
        )
        shard_count = self._schedule["shard_count"]
        self._windows[step] = _OpenWindow(batch, samples, is_recorded, shard_count)
        self._last_window_stop = steps.stop
        return True

    def _choose_step_count(self, step: int) -> int:
        step_count = self._fixed_window
        if step_count is None:
            step_count = choose_window(self._step_seconds.max(), self._schedule["max_window"])
            step_count = limit_early_window(step_count, step - self._layout.first_step)
        for stop_step in (self._stop_step, self._layout.find_range_stop(step)):
            if stop_step is not None:
                step_count = min(step_count, stop_step - step)
        return step_count

    def _should_wait_for_frames(self) -> bool:
        """Return whether to wait for a complete window, rather than cut a shorter one."""
        if self._read_ahead.has_ended or self._read_ahead.is_full:
            return False
        if self._fixed_window:
            return True
        self._wait_start_time = self._wait_start_time or monotonic()
        return monotonic() - self._wait_start_time < TARGET_WINDOW_SECONDS

    def _build_reply(self, request: InputRequest) -> InputWindow:
        window = self._windows[request.step]
        window.remaining_shard_count -= 1
        if not window.remaining_shard_count:
            del self._windows[request.step]
        assert window.batch.episode_starts is not None  # `take_batch` always sets it
        return InputWindow(
            episode_starts=window.batch.episode_starts,
            tiles=crop_tiles(self._network, window.batch, request.boxes, is_packed=True),
            samples=window.samples if request.rank == 0 else {},
            is_recorded=window.is_recorded,
        )
