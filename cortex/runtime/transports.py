"""The transport between actors: ZeroMQ, encrypted and authenticated with the run's CURVE key.

A sender listens and its receivers connect to it. A receiver thus monitors only connections that it
opened, and never mistakes the disconnection of an unauthorized client for a lost peer.
"""

import os
from collections.abc import Collection, Iterable
from time import monotonic
from typing import TypedDict

import zmq
from zmq.auth.thread import ThreadAuthenticator

from cortex.errors import ActorLostError, ClusterError
from cortex.runtime.addresses import PORT_RANGE_VARIABLE, read_port_range

_POLL_INTERVAL_MS = 500
_HEARTBEAT_INTERVAL_MS = 2_000
_HEARTBEAT_TIMEOUT_MS = 15_000
_CONNECT_TIMEOUT_SECONDS = 60
BUSY_POLL_SECONDS = 0.002


class KeyPair(TypedDict):
    """The CURVE keys that all actors of a run share."""

    public: bytes
    secret: bytes


def generate_key_pair() -> KeyPair:
    public_key, secret_key = zmq.curve_keypair()
    return KeyPair(public=public_key, secret=secret_key)


def bind_listener(socket: zmq.Socket[bytes], host: str) -> str:
    """Bind `socket` to a free port within CORTEX_ACTOR_PORTS, if set. Return the endpoint."""
    prefix = f"tcp://[{host}]" if ":" in host else f"tcp://{host}"
    ports = read_port_range()
    for port in ports or ["*"]:
        try:
            socket.bind(f"{prefix}:{port}")
        except zmq.ZMQError as error:
            if ports is None or error.errno != zmq.EADDRINUSE:
                raise
        else:
            return socket.getsockopt_string(zmq.LAST_ENDPOINT)
    raise ClusterError(
        f"every port of {PORT_RANGE_VARIABLE}={os.environ[PORT_RANGE_VARIABLE]} is in use on "
        f"{host}; widen the range, or lower --actors"
    )


class KeyAuthenticator:
    """A pyzmq credentials provider that accepts one client key."""

    def __init__(self, public_key: bytes) -> None:
        self._public_key = public_key

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._public_key


class ZmqTransport:
    """Listens on `host`, at a port that `bind_listener` chooses.

    With `busy_poll`, `receive` polls briefly before it blocks. That avoids the wake-up latency,
    and suits an actor that has a core to itself.
    """

    def __init__(self, rank: int, host: str, key_pair: KeyPair, busy_poll: bool = False) -> None:
        is_ipv6 = ":" in host
        self._busy_poll_seconds = BUSY_POLL_SECONDS if busy_poll else 0.0
        self._context = zmq.Context()
        self._context.ipv6 = is_ipv6
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback("*", KeyAuthenticator(key_pair["public"]))

        self._send_socket = self._create_socket(zmq.ROUTER, key_pair)
        self._send_socket.curve_server = True
        self._send_socket.router_mandatory = True  # sending to a lost peer raises
        self.endpoint = bind_listener(self._send_socket, host)

        self._receive_socket = self._create_socket(zmq.DEALER, key_pair)
        self._receive_socket.curve_serverkey = key_pair["public"]
        self._receive_socket.routing_id = _make_routing_id(rank)
        self._receive_socket.probe_router = True  # sends an empty message on connecting
        self._receive_socket.heartbeat_ivl = _HEARTBEAT_INTERVAL_MS
        self._receive_socket.heartbeat_timeout = _HEARTBEAT_TIMEOUT_MS
        self._disconnect_monitor = self._receive_socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)

    def _create_socket(self, socket_type: int, key_pair: KeyPair) -> zmq.Socket[bytes]:
        socket = self._context.socket(socket_type)
        socket.curve_publickey = key_pair["public"]
        socket.curve_secretkey = key_pair["secret"]
        socket.sndhwm = socket.rcvhwm = 0  # no limit: the driver's windows bound the queues
        socket.linger = 0
        socket.rcvtimeo = _POLL_INTERVAL_MS
        return socket

    def connect_peers(
        self, sender_endpoints: Iterable[str], receiver_ranks: Collection[int]
    ) -> None:
        """Connect to every sender, then wait until every receiver has connected to this actor."""
        for endpoint in sender_endpoints:
            self._receive_socket.connect(endpoint)
        pending_ids = set(map(_make_routing_id, receiver_ranks))
        deadline = monotonic() + _CONNECT_TIMEOUT_SECONDS
        while pending_ids:
            if self._send_socket.poll(_POLL_INTERVAL_MS):
                routing_id, *_ = self._send_socket.recv_multipart()
                pending_ids.discard(routing_id)
            elif monotonic() > deadline:
                raise ActorLostError(
                    f"{min(pending_ids).decode()} did not connect to {self.endpoint} "
                    f"within {_CONNECT_TIMEOUT_SECONDS} s"
                )

    def send(self, peer_rank: int, data: bytes) -> None:
        try:
            self._send_socket.send(_make_routing_id(peer_rank), zmq.SNDMORE)
        except zmq.ZMQError:
            raise ActorLostError(f"the connection to actor {peer_rank} was lost") from None
        self._send_socket.send(data, copy=False)

    def receive(self) -> bytes:
        socket = self._receive_socket
        deadline = monotonic() + self._busy_poll_seconds
        while monotonic() < deadline and not int(socket.get(zmq.EVENTS)) & int(zmq.POLLIN):
            os.sched_yield()
        while True:
            try:
                return socket.recv()
            except zmq.Again:
                self.check_connections()

    def check_connections(self) -> None:
        """Raise `ActorLostError` if the connection to a sender has been lost."""
        if self._disconnect_monitor.poll(0):
            _, endpoint = self._disconnect_monitor.recv_multipart()
            raise ActorLostError(f"the connection to {endpoint.decode()} was lost") from None

    def close(self) -> None:
        self._authenticator.stop()
        self._context.destroy()


def _make_routing_id(rank: int) -> bytes:
    return b"actor %d" % rank
