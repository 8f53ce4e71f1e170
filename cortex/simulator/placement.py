"""Validating the `actors` argument, and choosing a placement by its projected speed."""

from collections.abc import Sequence
from math import ceil
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from cortex.engine.backend import Backend, LocalBackend
from cortex.engine.cost_model import CommunicationCosts, project_step_time
from cortex.engine.footprint import (
    ACTOR_BYTES,
    count_actor_cores,
    estimate_model_bytes,
    estimate_step_bytes,
)
from cortex.engine.partition import Owners, estimate_work, partition_network
from cortex.errors import ConfigError
from cortex.network import Network
from cortex.protocol import Array
from cortex.protocol.machine import require_memory
from cortex.protocol.params import validate_argument
from cortex.runtime.addresses import check_cluster_address

Actors = Annotated[int, Meta(ge=0)] | Literal["per-module", "auto"]

_MIN_SHARD_SECONDS = 4e-4  # per step; on smaller shards, exchanges outweigh the gain
_LARGE_MODEL_BYTES = 2**30  # a larger model uses all cores of a cluster, so that it fits in memory
_BUFFERED_STEP_COUNT = 3  # the driver's minimum, for the memory check
_DRIVER_BYTES_PER_MODULE = 100


class Candidate(NamedTuple):
    step_seconds: float
    owners: Owners


def check_actors(actors: object, cluster: object) -> Actors:
    """Validate the `actors` and `cluster` arguments, and return `actors`."""
    try:
        validated: Actors = validate_argument("actors", actors, Actors)
    except ConfigError as error:
        message = f'actors must be a non-negative integer, "per-module" or "auto", got {actors!r}'
        raise type(error)(message) from None
    if validate_argument("cluster", cluster, str | None) is not None and validated == 0:
        raise ConfigError(
            'a cluster needs actors: pass a positive count, "per-module" or "auto", not actors=0'
        )
    if isinstance(cluster, str):
        check_cluster_address(cluster)
    return validated


def resolve_actor_count(network: Network, actors: Actors) -> int:
    """Return the initial actor count. "auto" starts in process, with 0."""
    if actors == "auto":
        return 0
    if actors == "per-module":
        return network.modules
    return min(int(actors), network.modules)


def check_memory(network: Network, actor_count: int, cluster: str | None) -> None:
    """Raise `InsufficientMemoryError` if this machine's part of the run would not fit."""
    local_model_bytes = 0 if cluster else estimate_model_bytes(network)
    driver_bytes = _BUFFERED_STEP_COUNT * estimate_step_bytes(network)
    driver_bytes += _DRIVER_BYTES_PER_MODULE * network.modules
    require_memory(
        f"a network of {network.modules:,} modules",
        local_model_bytes + driver_bytes,
        "make it smaller, or run it on a cluster",
    )
    if not cluster:
        required_bytes = local_model_bytes + actor_count * ACTOR_BYTES
        require_memory(f"{actor_count:,} actors", required_bytes, "lower --actors")


def create_backend(actor_count: int, cluster: str | None, max_nodes: int | None = None) -> Backend:
    """Return a backend without shards. A cluster that has no CPU is asked for `actor_count`."""
    if not actor_count and not cluster:
        return LocalBackend()
    from cortex.runtime.ray_backend import RayBackend  # in-process runs never import Ray

    return RayBackend(cluster, max_nodes, requested_cores=actor_count)


def estimate_useful_cores(network: Network) -> int:
    """Return the number of cores that "auto" requests from a cluster that has none."""
    step_seconds = sum(seconds.sum() for seconds in estimate_work(network))
    return min(ceil(step_seconds / _MIN_SHARD_SECONDS), network.modules)


def choose_initial_placement(network: Network, core_count: int, input_seconds: float) -> Owners:
    """Return the placement with which "auto" starts on a cluster, from estimated work."""
    work = estimate_work(network)
    compute_seconds = float(sum(seconds.sum() for seconds in work))
    max_count = min(count_actor_cores(core_count, input_seconds, compute_seconds), network.modules)
    if estimate_model_bytes(network) > _LARGE_MODEL_BYTES:
        return partition_network(network, max_count, work)
    return find_fastest_placement(network, work, 1, max_count, core_count).owners


def project_seconds(
    network: Network, owners: Owners, work: Sequence[Array], core_count: int
) -> float:
    """Return the projected time of one step on actors."""
    return project_step_time(network, owners, work, CommunicationCosts(), core_count).step


def find_fastest_placement(
    network: Network, work: Sequence[Array], min_count: int, max_count: int, core_count: int
) -> Candidate:
    """Halve the actor count from `max_count` towards `min_count`, for as long as that may help."""
    compute_seconds = sum(seconds.sum() for seconds in work)
    candidates = []
    actor_count = max_count
    while True:
        owners = partition_network(network, actor_count, work)
        candidates.append(Candidate(project_seconds(network, owners, work, core_count), owners))
        fastest = min(reversed(candidates), key=lambda candidate: candidate.step_seconds)
        next_count = max(min_count, actor_count // 2)
        if actor_count == min_count or compute_seconds / next_count > fastest.step_seconds:
            return fastest
        actor_count = next_count
