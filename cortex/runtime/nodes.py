"""The assignment of actors to nodes, and checks of each node's memory and build."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cortex.engine.footprint import ACTOR_BYTES
from cortex.errors import ClusterError
from cortex.protocol import Array
from cortex.protocol.machine import require_memory
from cortex.runtime.build import compute_build_id
from cortex.runtime.ray_internals import get_free_cores_by_node


@dataclass(frozen=True)
class ClusterNode:
    id: str
    name: str
    core_count: float
    free_core_count: float
    memory_bytes: int


def list_nodes() -> list[ClusterNode]:
    """Return the live nodes that have CPUs, in descending order of free cores."""
    free_cores = get_free_cores_by_node()
    nodes = [
        ClusterNode(
            id=entry["NodeID"],
            name=f"{entry['NodeName']} ({entry['NodeManagerHostname']}, id {entry['NodeID'][:8]})",
            core_count=entry["Resources"]["CPU"],
            free_core_count=free_cores.get(entry["NodeID"], 0),
            memory_bytes=entry["Resources"].get("memory", 0),
        )
        for entry in ray.nodes()
        if entry["Alive"] and entry["Resources"].get("CPU")
    ]
    if not nodes:
        raise ClusterError("no node of the cluster has a CPU")
    return sorted(nodes, key=lambda node: (-node.free_core_count, node.name))


def apportion_actors(nodes: Sequence[ClusterNode], actor_count: int) -> dict[ClusterNode, int]:
    """Divide `actor_count` among `nodes` by their free cores, omitting nodes that get none."""
    weights = np.array([int(node.free_core_count) for node in nodes], float)
    if not weights.any():
        weights = np.array([node.core_count for node in nodes], float)
    actor_counts = np.zeros(len(nodes), np.int64)
    for _ in range(actor_count):  # the Sainte-Laguë method
        actor_counts[np.argmax(weights / (actor_counts + 0.5))] += 1
    return {node: count for node, count in zip(nodes, actor_counts.tolist(), strict=True) if count}


def check_node_memory(nodes_by_rank: Sequence[ClusterNode], shard_bytes: Array) -> None:
    node_ids = np.array([node.id for node in nodes_by_rank])
    for node in {node.id: node for node in nodes_by_rank}.values():
        ranks = np.flatnonzero(node_ids == node.id)
        required_bytes = int(shard_bytes[ranks].sum()) + len(ranks) * ACTOR_BYTES
        subject = f"{len(ranks):,} actors on node {node.name}"
        require_memory(subject, required_bytes, "add nodes, or lower --actors", node.memory_bytes)


def request_build_ids(nodes: Sequence[ClusterNode]) -> list[Any]:
    """Return a future of each node's build id."""

    # A nested function is pickled by value, so it also runs on a node with another cortex, or none.
    def get_remote_build_id() -> str:
        try:
            from cortex.runtime.build import compute_build_id
        except ImportError as error:
            return f"none ({error})"
        return compute_build_id()

    task = ray.remote(num_cpus=0, max_retries=0)(get_remote_build_id)
    strategies = (NodeAffinitySchedulingStrategy(node.id, soft=False) for node in nodes)
    return [task.options(scheduling_strategy=strategy).remote() for strategy in strategies]


def check_build_ids(nodes: Sequence[ClusterNode], build_ids: Sequence[str]) -> None:
    for node, build_id in zip(nodes, build_ids, strict=True):
        if build_id != compute_build_id():
            raise ClusterError(
                f"node {node.name} has a different cortex build ({build_id}) from this process "
                f"({compute_build_id()}); install the same build on every node"
            )
