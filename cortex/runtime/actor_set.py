"""The shard actors of one simulator, and the cores that are reserved for them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cortex.errors import ActorLostError, ClusterError
from cortex.runtime.actor import MONITOR_GROUP, ShardActor
from cortex.runtime.nodes import ClusterNode, list_nodes
from cortex.runtime.ray_internals import is_reservation_listed

_ACTOR_CLASS_OPTIONS: dict[str, Any] = {"concurrency_groups": {MONITOR_GROUP: 1}}
_RESERVATION_TIMEOUT_SECONDS = 30
_RELEASE_TIMEOUT_SECONDS = 5  # an unreachable node never reports the release
_RELEASE_POLL_SECONDS = 0.02
# A private instance runs no other jobs, and must fit any number of simulators.
_PRIVATE_BUNDLE_CPUS = 0.01


class ActorSet:
    """Actors are only ever appended, so an actor keeps its rank.

    Attributes
    ----------
    handles, nodes : list
        Each actor and its node, by rank.
    reserved_cores : Counter
        By node id.
    """

    def __init__(self, is_private: bool) -> None:
        self.handles: list[Any] = []
        self.nodes: list[ClusterNode] = []
        self.reserved_cores: Counter[str] = Counter()
        self._is_private = is_private
        self._placement_groups: list[Any] = []

    def add_actors(self, counts_by_node: Mapping[ClusterNode, int]) -> None:
        """Reserve cores and start actors. If the cores cannot be reserved, change nothing."""
        group = self._reserve_cores(counts_by_node)
        actor_class = ray.remote(**_ACTOR_CLASS_OPTIONS)(ShardActor)
        for bundle_index, (node, actor_count) in enumerate(counts_by_node.items()):
            strategy = PlacementGroupSchedulingStrategy(group, bundle_index)
            options = {"num_cpus": 0, "enable_task_events": False, "scheduling_strategy": strategy}
            self.handles += [actor_class.options(**options).remote() for _ in range(actor_count)]
            self.nodes += [node] * actor_count

    def kill_actors(self) -> None:
        handles, self.handles = self.handles, []
        groups, self._placement_groups = self._placement_groups, []
        if ray.is_initialized():
            with suppress(RayError, OSError):  # the cluster itself may have failed
                for handle in handles:
                    ray.kill(handle)
                for group in groups:
                    remove_placement_group(group)
                if not self._is_private:
                    _wait_for_release(groups)

    def _reserve_cores(self, counts_by_node: Mapping[ClusterNode, int]) -> Any:
        """Return a placement group with one bundle per node."""
        cpu_counts = {
            node.id: self._count_bundle_cpus(node, count) for node, count in counts_by_node.items()
        }
        group = placement_group(
            [{"CPU": cpu_count} for cpu_count in cpu_counts.values()],
            bundle_label_selector=[{"ray.io/node-id": node_id} for node_id in cpu_counts],
        )
        self._placement_groups.append(group)
        if group.wait(_RESERVATION_TIMEOUT_SECONDS):
            self.reserved_cores.update({key: int(count) for key, count in cpu_counts.items()})
            return group
        remove_placement_group(self._placement_groups.pop())
        live_node_ids = {node.id for node in list_nodes()}
        if lost_nodes := [node for node in counts_by_node if node.id not in live_node_ids]:
            raise ActorLostError(f"node {lost_nodes[0].name} was lost while reserving its cores")
        raise ClusterError(
            f"cannot reserve {sum(cpu_counts.values()):g} CPUs within "
            f"{_RESERVATION_TIMEOUT_SECONDS} s: other jobs are using them"
        )

    def _count_bundle_cpus(self, node: ClusterNode, actor_count: int) -> float:
        if self._is_private:
            return _PRIVATE_BUNDLE_CPUS
        return min(actor_count, max(1, int(node.free_core_count)), node.core_count)


def _wait_for_release(groups: Sequence[Any]) -> None:
    """Wait until the head lists the cores of removed `groups` as free.

    The next actors are apportioned by free cores, and would otherwise avoid those nodes.
    """
    deadline = monotonic() + _RELEASE_TIMEOUT_SECONDS
    while any(map(is_reservation_listed, groups)) and monotonic() < deadline:
        sleep(_RELEASE_POLL_SECONDS)
