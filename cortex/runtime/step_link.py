"""Single steps on actors, over the actors' transport. A Ray call would cost ten times as much.

An actor runs `serve_steps` as one long Ray call, a session, which the driver ends before it makes
any other call. On this transport the driver has the rank after the last actor's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import ray

from cortex.engine.shard import Shard
from cortex.engine.shard_records import RecordingRequest, StepOutputs
from cortex.engine.tiles import unpack_tile
from cortex.errors import ActorLostError
from cortex.messages import decode_msgpack, encode_msgpack
from cortex.protocol import Array
from cortex.runtime.shared_memory import SharedMemoryTransport
from cortex.runtime.transports import generate_key_pair

_FAILURE_TIMEOUT_SECONDS = 10  # for the cause of a closed connection to arrive
_END_OF_SESSION = encode_msgpack(None)


class _StepRequest(msgspec.Struct, array_like=True):
    step: int
    age: int
    learn_flags: Sequence[bool]
    tiles: Mapping[str, np.ndarray]  # packed


class _StepReply(msgspec.Struct, array_like=True):
    digest: int
    data: bytes


def serve_steps(
    shard: Shard,
    transport: SharedMemoryTransport,
    driver_rank: int,
    recordings: Sequence[RecordingRequest],
) -> None:
    """Run the steps that the driver requests, until it ends the session."""
    boxes = shard.assignment.input_boxes
    specs = [spec for spec in shard.network.inputs if spec.name in boxes]
    try:
        while (data := transport.receive(driver_rank)) != _END_OF_SESSION:
            request = decode_msgpack(data, _StepRequest)
            tiles = {
                spec.name: unpack_tile(spec, request.tiles[spec.name], boxes[spec.name])
                for spec in specs
            }
            digest, recorded_data = shard.run_step(
                request.step, request.age, request.learn_flags, tiles, recordings
            )
            transport.send(driver_rank, encode_msgpack(_StepReply(digest % 2**64, recorded_data)))
    except BaseException:
        transport.close()  # the driver then stops waiting, and fetches this exception
        raise


class StepClient:
    """The driver's side. `get_results` waits for Ray futures, with an optional timeout."""

    def __init__(
        self, actors: Sequence[Any], get_results: Callable[..., list[Any]], busy_poll: bool
    ) -> None:
        self._actors = list(actors)
        self._get_results = get_results
        self._key_pair = generate_key_pair()
        host = ray.util.get_node_ip_address()
        self._transport = SharedMemoryTransport(len(actors), host, self._key_pair, busy_poll)
        self._session_futures: list[Any] = []
        self._session_recordings: object = None

    def connect_actors(self, busy_poll_flags: Sequence[bool]) -> None:
        actors, transport = self._actors, self._transport
        futures = [
            actors[rank].open_step_transport.remote(rank, self._key_pair, busy_poll)
            for rank, busy_poll in enumerate(busy_poll_flags)
        ]
        endpoints = self._get_results(futures)
        futures = [actor.connect_driver.remote(transport.endpoint, len(actors)) for actor in actors]
        transport.connect_peers(endpoints, range(len(actors)))
        self._get_results(futures)

    def run_step(
        self,
        step: int,
        age: int,
        learn_flags: Sequence[bool],
        tiles_by_rank: Sequence[Mapping[str, Array]],
        recordings_by_rank: Sequence[Sequence[RecordingRequest]],
    ) -> StepOutputs:
        """Run one step on all actors. A session lasts while `recordings_by_rank` is the same."""
        actor_count, transport = len(self._actors), self._transport
        if recordings_by_rank is not self._session_recordings:
            self.end_session()
            self._session_recordings = recordings_by_rank
            self._session_futures = [
                actor.serve_steps.remote(actor_count, recordings)
                for actor, recordings in zip(self._actors, recordings_by_rank, strict=True)
            ]
        try:
            for rank, tiles in enumerate(tiles_by_rank):
                transport.send(rank, encode_msgpack(_StepRequest(step, age, learn_flags, tiles)))
            replies = [
                decode_msgpack(transport.receive(rank), _StepReply) for rank in range(actor_count)
            ]
        except ActorLostError:
            # An actor that fails closes its connection, and its call has the cause.
            self._get_results(self._session_futures, _FAILURE_TIMEOUT_SECONDS)
            raise
        return sum(reply.digest for reply in replies), [reply.data for reply in replies]

    def end_session(self) -> None:
        """Let the actors take their next Ray call."""
        futures, self._session_futures, self._session_recordings = self._session_futures, [], None
        for rank in range(len(futures)):
            self._transport.send(rank, _END_OF_SESSION)

    def close(self) -> None:
        self._transport.close()
