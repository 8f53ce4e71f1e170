"""The ZeroMQ sockets between shards and readers. A reader listens, and shards connect to it.

Both sides use the readers' CURVE key. Heartbeats, which ZeroMQ answers without the GIL, detect a
process that is suspended or unreachable, and do not mistake a busy one for it.
"""

import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress

import zmq
from zmq.auth.thread import ThreadAuthenticator

from cortex.engine.segment_records import InputRequest, InputWindow, ShardMessage
from cortex.errors import ActorLostError
from cortex.messages import decode_msgpack, encode_msgpack
from cortex.runtime.transports import KeyAuthenticator, KeyPair, bind_listener

_POLL_INTERVAL_MS = 500
_HEARTBEAT_INTERVAL_MS = 5_000
_HEARTBEAT_TIMEOUT_MS = 15_000
_CONNECT_TIMEOUT_MS = 60_000
_SOCKETS_PER_CONNECTION = 3  # the socket, and both ends of its monitor
_PROBE = b""  # tests a connection; receivers skip it


def _create_socket(
    context: zmq.Context[zmq.Socket[bytes]], socket_type: int, key_pair: KeyPair
) -> zmq.Socket[bytes]:
    zmq_socket = context.socket(socket_type)
    zmq_socket.curve_publickey = key_pair["public"]
    zmq_socket.curve_secretkey = key_pair["secret"]
    zmq_socket.sndhwm = zmq_socket.rcvhwm = 0  # no limit: open windows bound the queues
    zmq_socket.linger = 0
    zmq_socket.heartbeat_ivl = _HEARTBEAT_INTERVAL_MS
    zmq_socket.heartbeat_timeout = _HEARTBEAT_TIMEOUT_MS
    return zmq_socket


class ReaderClient:
    """A shard's connections to the readers at `endpoints`. Each is opened at its first use."""

    def __init__(self, endpoints: Sequence[str], key_pair: KeyPair) -> None:
        self.key_pair = key_pair
        self._endpoints = endpoints
        self._context = zmq.Context()
        self._context.max_sockets = _SOCKETS_PER_CONNECTION * (len(endpoints) + 1)
        self._sockets: dict[int, zmq.Socket[bytes]] = {}  # by reader index

    def send_message(self, reader_index: int, message: ShardMessage) -> None:
        if reader_index not in self._sockets:
            self._sockets[reader_index] = self._connect_reader(self._endpoints[reader_index])
        try:
            self._sockets[reader_index].send(encode_msgpack(message), copy=False)
        except zmq.Again:
            endpoint = self._endpoints[reader_index]
            raise ActorLostError(f"cannot connect to reader {reader_index} at {endpoint}") from None

    def receive_window(self, reader_index: int) -> InputWindow:
        reader_socket = self._sockets[reader_index]
        while True:
            try:
                if (data := reader_socket.recv()) != _PROBE:
                    return decode_msgpack(data, InputWindow)
            except zmq.Again:
                if reader_socket.get_monitor_socket().poll(0):
                    message = f"the connection to reader {reader_index} was lost"
                    raise ActorLostError(message) from None

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _connect_reader(self, endpoint: str) -> zmq.Socket[bytes]:
        reader_socket = _create_socket(self._context, zmq.DEALER, self.key_pair)
        reader_socket.curve_serverkey = self.key_pair["public"]
        reader_socket.ipv6 = "[" in endpoint
        reader_socket.immediate = True  # sending blocks until the connection is established
        reader_socket.sndtimeo = _CONNECT_TIMEOUT_MS
        reader_socket.rcvtimeo = _POLL_INTERVAL_MS
        reader_socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        reader_socket.connect(endpoint)
        return reader_socket


class ReaderListener:
    """A reader's socket. Only `wake` may be called from another thread."""

    def __init__(self, host: str, key_pair: KeyPair) -> None:
        context = zmq.Context()
        context.ipv6 = ":" in host
        self._authenticator = ThreadAuthenticator(context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback("*", KeyAuthenticator(key_pair["public"]))
        self._socket = _create_socket(context, zmq.ROUTER, key_pair)
        self._socket.curve_server = True
        self._socket.router_mandatory = True  # sending to a lost shard raises
        self._socket.backlog = socket.SOMAXCONN
        self.endpoint = bind_listener(self._socket, host)
        self._routing_ids: dict[int, bytes] = {}  # by rank
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._wake_receiver.fileno(), zmq.POLLIN)

    def wake(self) -> None:
        """Make the current or next call of `wait_for_event` return."""
        with suppress(BlockingIOError):  # the buffer is full of earlier calls
            self._wake_sender.send(b"\0")

    def wait_for_event(self, timeout_seconds: float) -> None:
        """Block until a message arrives, `wake` is called, or the timeout expires."""
        if self._wake_receiver.fileno() in dict(self._poller.poll(int(1000 * timeout_seconds))):
            self._wake_receiver.recv(4096)

    def receive_messages(self) -> Iterator[ShardMessage]:
        """Yield the messages that have arrived."""
        while int(self._socket.get(zmq.EVENTS)) & int(zmq.POLLIN):
            routing_id, data = self._socket.recv_multipart()
            message: ShardMessage = decode_msgpack(data, ShardMessage)  # type: ignore[arg-type]
            if isinstance(message, InputRequest):
                self._routing_ids[message.rank] = routing_id
            yield message

    def send_window(self, rank: int, window: InputWindow) -> None:
        self._send_bytes(rank, encode_msgpack(window))

    def probe_shards(self) -> None:
        """Raise `ActorLostError` if a shard that has made a request is no longer connected."""
        for rank in self._routing_ids:
            self._send_bytes(rank, _PROBE)

    def _send_bytes(self, rank: int, data: bytes) -> None:
        try:
            self._socket.send(self._routing_ids[rank], zmq.SNDMORE)
        except zmq.ZMQError:
            raise ActorLostError(f"the connection to actor {rank} was lost") from None
        self._socket.send(data, copy=False)
