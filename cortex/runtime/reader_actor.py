"""The code that runs in a reader actor: it decodes ranges of the input and serves them to shards.

`serve_shards` occupies one of the actor's threads for its whole life, so its future reports any
failure. The driver's other calls are short, and run in a second thread.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any, Protocol, TypedDict

import ray

from cortex.engine.batches import Batch
from cortex.engine.read_ahead import RangeLayout, ReadAhead
from cortex.engine.report_collector import ReportCollector, ResultSink
from cortex.engine.segment_records import RECORDING_READER, InputRequest, SegmentSchedule
from cortex.engine.window_server import WindowServer
from cortex.network import Network
from cortex.runtime.input_copies import InputCopier
from cortex.runtime.reader_sockets import ReaderListener
from cortex.runtime.transports import KeyPair

_PROBE_INTERVAL_SECONDS = 5
_PENDING_POLL_SECONDS = 0.1  # while a request waits for frames


class ReaderJob(Protocol):
    """A run's input and recordings, opened in a reader's process."""

    network: Network

    def read_steps(self, start: int, stop: int | None) -> Iterator[Batch]: ...

    def encode_position(self) -> bytes:
        """Return what a checkpoint stores in order to seek in the input."""

    def open_recorder(self, start_step: int) -> ResultSink: ...


class ReaderAddress(TypedDict):
    endpoint: str
    process_id: int


class ReaderStatus(TypedDict):
    """A reader's state at the end of a segment."""

    has_input_ended: bool
    error: Exception | None  # that ended the input
    position: bytes


class ReaderActor(InputCopier):
    """After `open_listener`, `serve_shards` and `start_reading`, it serves segments."""

    _read_ahead: ReadAhead

    def __init__(self) -> None:
        super().__init__()
        self._condition = threading.Condition()  # guards the server, the collector and the sink
        self._server: WindowServer | None = None
        self._collector: ReportCollector | None = None
        self._sink: ResultSink | None = None

    def open_listener(self, key_pair: KeyPair) -> ReaderAddress:
        self._listener = ReaderListener(ray.util.get_node_ip_address(), key_pair)
        return ReaderAddress(endpoint=self._listener.endpoint, process_id=os.getpid())

    def start_reading(
        self,
        create_job: Callable[..., ReaderJob],
        job_arguments: dict[str, Any],
        layout_fields: dict[str, Any],
        reader_index: int,
    ) -> None:
        """Discard anything that was read ahead, and read this reader's ranges of a layout."""
        if self._server:
            self._read_ahead.close()
        logging.disable(logging.WARNING)  # the driver has opened the input, and logged its warnings
        self._job = job = create_job(**job_arguments)
        logging.disable(logging.NOTSET)
        self._layout = layout = RangeLayout(**layout_fields)
        ranges = layout.iterate_ranges(reader_index)
        self._read_ahead = ReadAhead(job.network, job.read_steps, ranges, self._listener.wake)
        if reader_index == RECORDING_READER and self._sink is None:
            self._sink = job.open_recorder(layout.first_step)

    def serve_shards(self) -> None:
        """Answer the shards' messages. Never return, except by raising."""
        next_probe_time = monotonic()
        while True:
            is_pending = self._server is not None and self._server.has_requests
            timeout = _PENDING_POLL_SECONDS if is_pending else _PROBE_INTERVAL_SECONDS
            self._listener.wait_for_event(timeout)
            with self._condition:
                self._process_messages()
                self._condition.notify()
            if self._sink and monotonic() > next_probe_time:  # one reader suffices
                self._listener.probe_shards()
                next_probe_time = monotonic() + _PROBE_INTERVAL_SECONDS

    def begin_segment(self, schedule: SegmentSchedule) -> None:
        network = self._job.network
        with self._condition:
            self._server = WindowServer(network, self._read_ahead, self._layout, schedule)
            if self._sink:
                self._collector = ReportCollector(
                    network, self._sink, schedule["shard_count"], schedule["first_step"]
                )

    def get_reported_step(self) -> int:
        assert self._collector
        return self._collector.step

    def pause_segment(self) -> int:
        """Cut no further window, and return the end of the last one."""
        assert self._server
        with self._condition:
            return self._server.pause()

    def set_stop_step(self, stop_step: int) -> None:
        assert self._server
        with self._condition:
            self._server.set_stop_step(stop_step)
        self._listener.wake()

    def end_segment(self) -> ReaderStatus:
        """Make the recordings durable. All shards must have returned from the segment."""
        assert self._server
        with self._condition:
            if (collector := self._collector) and self._sink:
                self._condition.wait_for(lambda: collector.is_complete)
                self._sink.sync_files()
            has_input_ended = self._server.has_input_ended
        return ReaderStatus(
            has_input_ended=has_input_ended,
            error=self._read_ahead.error if has_input_ended else None,
            position=self._job.encode_position(),
        )

    def _process_messages(self) -> None:
        if self._server is None:
            return
        for message in self._listener.receive_messages():
            if isinstance(message, InputRequest):
                self._server.add_request(message)
            elif self._collector:
                self._collector.add_message(message)
        for rank, window in self._server.pop_replies():
            self._listener.send_window(rank, window)
