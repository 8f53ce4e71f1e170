"""The transport of an actor: shared memory within a node, and ZeroMQ between nodes.

A sender creates a ring for each receiver, in an anonymous memory file, and offers it in its first
ZeroMQ message. A receiver on the same node opens the file through /proc, which only the same user
can do. The file has no name in any file system, so it ends with its processes, however they end.
ZeroMQ also carries the messages that do not fit in a ring, and detects lost peers.
"""

import mmap
import os
import secrets
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from cortex.kernels.ring import Ring, create_memory_file
from cortex.messages import decode_msgpack, encode_msgpack
from cortex.runtime.transports import BUSY_POLL_SECONDS, KeyPair, ZmqTransport

RING_BYTES = 2**18
_PEER_CHECK_INTERVAL_SECONDS = 0.5
_RANK_BYTES = 4  # the sender's rank precedes every ZeroMQ message


class _RingOffer(msgspec.Struct):
    host: str
    path: str  # in /proc
    file_name: str  # unique, so that a path in another PID namespace is not mistaken for the ring


class SharedMemoryTransport:
    """With `busy_poll`, `receive` polls briefly before it sleeps. That needs a core per actor."""

    def __init__(self, rank: int, host: str, key_pair: KeyPair, busy_poll: bool = False) -> None:
        self._sockets = ZmqTransport(rank, host, key_pair, busy_poll)
        self.endpoint = self._sockets.endpoint
        self._host = host
        self._rank_prefix = rank.to_bytes(_RANK_BYTES)
        self._poll_seconds = BUSY_POLL_SECONDS if busy_poll else 0.0
        self._file_descriptors: list[int] = []
        # All by the peer's rank. A sender's entry is None if it shares no memory with this actor.
        self._send_rings: dict[int, Ring] = {}
        self._receive_rings: dict[int, Ring | None] = {}
        self._socket_queues: dict[int, deque[bytes]] = defaultdict(deque)

    def connect_peers(
        self, sender_endpoints: Iterable[str], receiver_ranks: Collection[int]
    ) -> None:
        """Connect to every sender, and offer a ring to every receiver."""
        self._sockets.connect_peers(sender_endpoints, receiver_ranks)
        for rank in receiver_ranks:
            offer = self._create_ring(rank)
            self._sockets.send(rank, self._rank_prefix + encode_msgpack(offer))

    def send(self, peer_rank: int, data: bytes) -> None:
        ring = self._send_rings.get(peer_rank)
        if ring is None or not ring.push_message(data):
            self._sockets.send(peer_rank, self._rank_prefix + data)

    def receive(self, peer_rank: int) -> bytes:
        if peer_rank not in self._receive_rings:
            offer_type: type[_RingOffer | None] = _RingOffer | None  # type: ignore[assignment]
            offer = decode_msgpack(self._receive_from_socket(peer_rank), offer_type)
            self._receive_rings[peer_rank] = self._open_ring(offer) if offer else None
        if ring := self._receive_rings[peer_rank]:
            while not ring.wait_for_message(self._poll_seconds, _PEER_CHECK_INTERVAL_SECONDS):
                self._sockets.check_connections()
            if (data := ring.pop_message()) is not None:
                return data
        return self._receive_from_socket(peer_rank)

    def close(self) -> None:
        self._sockets.close()
        self._send_rings.clear()
        self._receive_rings.clear()
        while self._file_descriptors:
            os.close(self._file_descriptors.pop())

    def _receive_from_socket(self, peer_rank: int) -> bytes:
        queue = self._socket_queues[peer_rank]
        while not queue:
            data = self._sockets.receive()
            self._socket_queues[int.from_bytes(data[:_RANK_BYTES])].append(data[_RANK_BYTES:])
        return queue.popleft()

    def _create_ring(self, receiver_rank: int) -> _RingOffer | None:
        file_name = f"cortex-ring-{secrets.token_hex(16)}"
        descriptor = create_memory_file(file_name)
        if descriptor is None:
            return None
        self._file_descriptors.append(descriptor)
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, RING_BYTES)
        self._send_rings[receiver_rank] = Ring(mmap.mmap(descriptor, 0, trackfd=False))
        return _RingOffer(self._host, f"/proc/{os.getpid()}/fd/{descriptor}", file_name)

    def _open_ring(self, offer: _RingOffer) -> Ring | None:
        """Return the ring, or None if its sender is on another node or in another container."""
        path = Path(offer.path)
        with suppress(OSError):
            if offer.host == self._host and offer.file_name in str(path.readlink()):
                with path.open("r+b") as file:
                    ring = Ring(mmap.mmap(file.fileno(), 0, trackfd=False))
                ring.attach_receiver()
                return ring
        return None
