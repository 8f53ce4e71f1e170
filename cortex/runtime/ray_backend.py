"""The backend that hosts each shard in a Ray actor."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from time import monotonic, perf_counter
from typing import Any

import msgspec
import numpy as np
import ray
from ray import cloudpickle
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from cortex.engine.backend import RemoteBackend
from cortex.engine.footprint import ACTOR_BYTES
from cortex.engine.routes import ShardAssignment
from cortex.engine.segment_records import SegmentRequest
from cortex.engine.shard_records import RecordingRequest, RunningModule, StepOutputs
from cortex.errors import ActorLostError, ClusterError, CortexError
from cortex.messages import encode_msgpack
from cortex.network import Network
from cortex.protocol import Array, Model
from cortex.protocol.machine import require_memory
from cortex.runtime.actor_set import ActorSet
from cortex.runtime.autoscaling import wait_for_cores
from cortex.runtime.connection import connect_ray, is_last_reference
from cortex.runtime.nodes import (
    ClusterNode,
    apportion_actors,
    check_build_ids,
    check_node_memory,
    list_nodes,
    request_build_ids,
)
from cortex.runtime.step_link import StepClient
from cortex.runtime.transports import KeyPair, generate_key_pair

POLL_INTERVAL_SECONDS = 1  # blocking Ray calls return this often, so that signal handlers run


class RayBackend(RemoteBackend):
    """Uses at most `max_nodes` nodes of `cluster`, or a private instance if `cluster` is None.

    A cluster without any CPU is asked for `requested_cores`.
    """

    def __init__(self, cluster: str | None, max_nodes: int | None, requested_cores: int) -> None:
        self._shard_bytes = np.zeros(0, np.int64)  # by rank
        self._watched_futures: dict[Future[Any], Any] = {}  # each with the reference it follows
        self._step_client: StepClient | None = None
        with ExitStack() as stack:
            self._is_private = stack.enter_context(connect_ray(cluster))
            self._actors = ActorSet(self._is_private)
            wait_for_cores(requested_cores)
            self._allowed_node_ids = None
            if max_nodes:
                self._allowed_node_ids = {node.id for node in list_nodes()[:max_nodes]}
            self.update_core_count()
            self._connection = stack.pop_all()

    @property
    def node_ids(self) -> list[str]:
        """The node of each actor, by rank."""
        return [node.id for node in self._actors.nodes]

    def update_core_count(self) -> None:
        core_count = 0.0
        for node in self._list_allowed_nodes():
            available_count = node.free_core_count + self._actors.reserved_cores[node.id]
            core_count += node.core_count if self._is_private else available_count
        self.core_count = max(1, int(core_count))

    def create_shards(
        self, network: Network, assignments: Sequence[ShardAssignment], shard_bytes: Array
    ) -> None:
        self.reserve_actors(shard_bytes)
        self.replace_shards(network, assignments)

    def reserve_actors(self, shard_bytes: Array) -> None:
        start_time = perf_counter()
        added_count = len(shard_bytes) - len(self._get_idle_actors())
        counts_by_node = apportion_actors(self._list_allowed_nodes(), added_count)
        if not self._is_private:
            nodes_by_rank = [*self._actors.nodes, *Counter(counts_by_node).elements()]
            peak_bytes = shard_bytes + np.pad(self._shard_bytes, (0, added_count))
            check_node_memory(nodes_by_rank, peak_bytes)
            added_nodes = list(counts_by_node)
            check_build_ids(added_nodes, self.get_results(request_build_ids(added_nodes)))
        elif self._actors.handles:
            required_bytes = int(shard_bytes.sum()) + added_count * ACTOR_BYTES
            require_memory("a copy of the network", required_bytes, "run it on a cluster")
        self._shard_bytes = shard_bytes
        if added_count:
            self._actors.add_actors(counts_by_node)
            handles = self._actors.handles
            self.process_ids = self.get_results(
                [actor.get_process_id.remote() for actor in handles]
            )
            self._close_step_client()  # only now, as the actors have left their session
            self.node_names = [node.name for node in self._actors.nodes]
            self.actor_startup_seconds = perf_counter() - start_time

    def replace_shards(self, network: Network, assignments: Sequence[ShardAssignment]) -> None:
        addresses = self._open_transports()
        with export_model_classes(network) as model_classes:
            network_ref = ray.put(msgspec.json.encode(network.to_table()))
            models_ref = ray.put(model_classes)
        futures = []
        for actor, assignment in zip(self._get_idle_actors(), assignments, strict=True):
            endpoints = [addresses[rank] for rank in assignment.sender_ranks]
            encoded_assignment = encode_msgpack(assignment)
            futures.append(
                actor.create_shard.remote(network_ref, models_ref, encoded_assignment, endpoints)
            )
        self.get_results(futures)

    def release_previous_shards(self) -> None:
        self.get_results([actor.release_previous_shard.remote() for actor in self._actors.handles])

    def submit_call(self, rank: int, method_name: str, *args: Any) -> Any:
        return self._get_idle_actors()[rank].call_shard.remote(method_name, *args)

    def submit_function(self, rank: int, function: Callable[..., Any], *args: Any) -> Any:
        return self._get_idle_actors()[rank].call_function.remote(function, *args)

    def submit_previous_call(self, rank: int, method_name: str, *args: Any) -> Any:
        return self._get_idle_actors()[rank].call_previous_shard.remote(method_name, *args)

    def submit_segment(
        self, rank: int, reader_endpoints: Sequence[str], key_pair: KeyPair, request: SegmentRequest
    ) -> Any:
        return self._get_idle_actors()[rank].run_segment.remote(reader_endpoints, key_pair, request)

    def run_step(
        self,
        step: int,
        age: int,
        learn_flags: Sequence[bool],
        tiles_by_rank: Sequence[Mapping[str, Array]],
        recordings_by_rank: Sequence[Sequence[RecordingRequest]],
    ) -> StepOutputs:
        if self._step_client is None:
            has_spare_core = self.core_count > len(self._actors.handles)
            self._step_client = StepClient(self._actors.handles, self.get_results, has_spare_core)
            self._step_client.connect_actors(self._list_busy_poll_flags())
        return self._step_client.run_step(step, age, learn_flags, tiles_by_rank, recordings_by_rank)

    def find_running_modules(self) -> list[RunningModule]:
        futures = [actor.find_running_module.remote() for actor in self._actors.handles]
        ready, _ = ray.wait(futures, num_returns=len(futures), timeout=POLL_INTERVAL_SECONDS)
        with suppress(RayError):  # the main thread reports a lost actor
            return [module for module in ray.get(ready) if module]
        return []

    def get_results(self, futures: Sequence[Any], timeout_seconds: float = inf) -> list[Any]:
        deadline = monotonic() + timeout_seconds
        with _translate_ray_errors():
            while monotonic() < deadline:
                with suppress(GetTimeoutError):
                    return ray.get(list(futures), timeout=POLL_INTERVAL_SECONDS)
                self.check_watched_futures()
        raise ActorLostError(f"an actor did not respond within {timeout_seconds:g} s")

    def watch_futures(self, futures: Sequence[Any]) -> None:
        """Make every later wait raise if one of `futures` has failed."""
        self._watched_futures = {future.future(): future for future in futures}

    def check_watched_futures(self) -> None:
        for outcome, future in self._watched_futures.items():
            if outcome.done():
                with _translate_ray_errors():
                    ray.get(future)

    def close(self) -> None:
        with self._connection:
            self._close_step_client()
            instance_will_stop = self._is_private and is_last_reference()
            if not instance_will_stop:
                self._actors.kill_actors()

    def _get_idle_actors(self) -> list[Any]:
        """Return the actors by rank, after ending their session of single steps, if any."""
        if self._step_client:
            self._step_client.end_session()
        return self._actors.handles

    def _close_step_client(self) -> None:
        client, self._step_client = self._step_client, None
        if client:
            client.close()

    def _list_busy_poll_flags(self) -> list[bool]:
        """Return, by rank, whether an actor has a core to itself."""
        actor_counts = Counter(self.node_ids)
        return [actor_counts[node.id] <= node.core_count for node in self._actors.nodes]

    def _list_allowed_nodes(self) -> list[ClusterNode]:
        allowed_ids = self._allowed_node_ids
        return [node for node in list_nodes() if allowed_ids is None or node.id in allowed_ids]

    def _open_transports(self) -> list[str]:
        """Return the endpoint of each actor, by rank."""
        key_pair = generate_key_pair()
        futures = [
            self._get_idle_actors()[rank].open_transport.remote(rank, key_pair, busy_poll)
            for rank, busy_poll in enumerate(self._list_busy_poll_flags())
        ]
        return self.get_results(futures)


@contextmanager
def _translate_ray_errors() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        cause = error.cause
        if isinstance(cause, CortexError):
            raise cause from RuntimeError(str(error))  # keeps the remote traceback
        raise ClusterError(f"an actor failed: {type(cause).__name__}: {cause}") from error
    except RayError as error:
        reason = str(error).strip().splitlines()[0]
        raise ActorLostError(f"an actor or its node was lost: {reason}") from error


@contextmanager
def export_model_classes(*networks: Network) -> Iterator[dict[str, type[Model]]]:
    """Yield the networks' model classes by name.

    Inside the block, user-defined models are pickled by value, since nodes may share no files.
    """
    model_classes = {
        level.model.model_name: type(level.model)
        for network in networks
        for level in network.levels
    }
    module_names = {model.__module__ for model in model_classes.values()} & sys.modules.keys()
    with ExitStack() as stack:
        for name in module_names:
            if name.partition(".")[0] != "cortex":
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield model_classes
