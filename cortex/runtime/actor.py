"""The code that runs in a Ray actor: one shard, its transport, and its connections to readers."""

import gc
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import ray

from cortex.engine.routes import ShardAssignment
from cortex.engine.segment import run_segment
from cortex.engine.segment_records import SegmentRequest, SegmentResult
from cortex.engine.shard import Shard
from cortex.engine.shard_records import RecordingRequest, RunningModule
from cortex.messages import decode_msgpack
from cortex.network import Network
from cortex.protocol import Model
from cortex.runtime.reader_sockets import ReaderClient
from cortex.runtime.shared_memory import SharedMemoryTransport
from cortex.runtime.step_link import serve_steps
from cortex.runtime.transports import KeyPair

MONITOR_GROUP = "monitor"  # the concurrency group of calls that must run while the shard is busy


class ShardActor:
    """The backend calls `open_transport` on all actors, and then `create_shard`.

    To rebalance, it calls both again, moves state out of the previous shard, and releases that.
    """

    def __init__(self) -> None:
        self._transport: SharedMemoryTransport | None = None
        self._step_transport: SharedMemoryTransport | None = None  # to and from the driver
        self._readers: ReaderClient | None = None
        self._shard: Shard | None = None
        self._previous_shard: Shard | None = None

    def get_process_id(self) -> int:
        return os.getpid()

    def open_transport(self, rank: int, key_pair: KeyPair, busy_poll: bool) -> str:
        if self._transport:
            self._transport.close()
        self._transport = SharedMemoryTransport(
            rank, ray.util.get_node_ip_address(), key_pair, busy_poll
        )
        return self._transport.endpoint

    def create_shard(
        self,
        network_json: bytes,
        model_classes: Mapping[str, type[Model]],
        encoded_assignment: bytes,
        sender_endpoints: Sequence[str],
    ) -> None:
        assert self._transport
        assignment = decode_msgpack(encoded_assignment, ShardAssignment)
        self._transport.connect_peers(sender_endpoints, assignment.receiver_ranks)
        network = Network.from_table(msgspec.json.decode(network_json), model_classes.__getitem__)
        self._previous_shard, self._shard = self._shard, Shard(network, assignment, self._transport)
        if self._previous_shard:
            self._shard.copy_shared_modules(self._previous_shard)

    def call_shard(self, method_name: str, *args: Any) -> Any:
        return getattr(self._shard, method_name)(*args)

    def call_function(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self._shard, *args)

    def call_previous_shard(self, method_name: str, *args: Any) -> Any:
        return getattr(self._previous_shard, method_name)(*args)

    def release_previous_shard(self) -> None:
        self._previous_shard = None
        gc.collect()  # groups and their kernels refer to each other

    def run_segment(
        self, reader_endpoints: Sequence[str], key_pair: KeyPair, request: SegmentRequest
    ) -> SegmentResult:
        assert self._shard
        if self._readers is None or self._readers.key_pair != key_pair:  # each pool has its own
            if self._readers:
                self._readers.close()
            self._readers = ReaderClient(reader_endpoints, key_pair)
        return run_segment(self._shard, self._readers, request)

    def open_step_transport(self, rank: int, key_pair: KeyPair, busy_poll: bool) -> str:
        if self._step_transport:
            self._step_transport.close()
        host = ray.util.get_node_ip_address()
        self._step_transport = SharedMemoryTransport(rank, host, key_pair, busy_poll)
        return self._step_transport.endpoint

    def connect_driver(self, endpoint: str, driver_rank: int) -> None:
        assert self._step_transport
        self._step_transport.connect_peers([endpoint], [driver_rank])

    def serve_steps(self, driver_rank: int, recordings: Sequence[RecordingRequest]) -> None:
        assert self._shard and self._step_transport
        serve_steps(self._shard, self._step_transport, driver_rank, recordings)

    @ray.method(concurrency_group=MONITOR_GROUP)
    def find_running_module(self) -> RunningModule | None:
        return self._shard.find_running_module() if self._shard else None
