"""The traffic of a placement, and the actors' projected time per step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from cortex.engine.footprint import choose_window, compute_max_window
from cortex.engine.partition import Owners
from cortex.engine.routes import (
    ShardAssignment,
    assign_shards,
    find_subscribed_ports,
    get_channel_level,
    get_output_channel,
    is_vote_channel,
)
from cortex.engine.schedule import Block, assign_phases, build_schedule
from cortex.network import Network
from cortex.protocol import Array, Params

Seconds = Annotated[float, Meta(ge=0, le=1e6)]
DEFAULT_CORES_PER_NODE = 32
_MIN_COMPUTE_SECONDS = 1e-9  # `choose_window` divides by the compute time


class CommunicationCosts(Params):
    """The unit costs of everything but compute. docs/results/planning.md has their sources."""

    exchange_seconds: Seconds = 4e-6  # one lock-step exchange with one peer on the same node
    message_seconds: Seconds = 3e-6  # each additional message within a node, sent and received
    byte_seconds: Seconds = 2e-10  # each byte of payload within a node
    network_exchange_seconds: Seconds = 1.3e-4  # the same three, between nodes
    network_message_seconds: Seconds = 1e-5
    network_byte_seconds: Seconds = 3e-9
    socket_thread_seconds: Seconds = 3e-5  # ZeroMQ's threads' work for one message between nodes
    window_seconds: Seconds = 1e-4  # an actor's fixed work for one level in one window
    request_seconds: Seconds = 1e-4  # a reader's work to answer one actor's request for input
    call_seconds: Seconds = 9e-4  # the driver's CPU time for one Ray call
    disk_byte_seconds: Seconds = 2e-9  # each byte of a checkpoint, with all actors writing


class Traffic(NamedTuple):
    """The routes between shards. The first five arrays have an entry per route.

    A route is a phase, a sender and a receiver.
    """

    shard_count: int
    phases: Array
    senders: Array
    receivers: Array
    step_bytes: Array  # payload per step, without headers
    step_messages: Array  # messages per step; 0 for a route with one message per window
    final_phases: Array  # of the lock-step blocks; no peer reads their rows before the next step
    overlap_fractions: Array  # by level: the part of its work that runs while those rows travel

    @property
    def peers(self) -> Array:
        """By rank, the number of shards that it sends to or receives from."""
        ranks = np.concatenate([self.senders, self.receivers])
        pairs = ranks * self.shard_count + np.concatenate([self.receivers, self.senders])
        return np.bincount(np.unique(pairs) // self.shard_count, minlength=self.shard_count)

    @property
    def window_messages(self) -> Array:
        return self.step_messages == 0

    def sum_by_sender(self, values: Array) -> Array:
        return np.bincount(self.senders, values, self.shard_count)

    def count_exchanges(self, is_selected: Array | bool = True) -> int:
        """Return the synchronisation points per step, in the phases of the selected routes."""
        turn_counts = np.zeros(self.phases.max(initial=0) + 1, np.int64)
        np.maximum.at(turn_counts, self.phases, np.where(is_selected, self.step_messages, 0))
        return int(turn_counts.sum())

    def count_messages(self, step_count: int, window_count: int) -> int:
        per_step, per_window = self.step_messages.sum(), self.window_messages.sum()
        return int(per_step * step_count + per_window * window_count)

    def merge_shards(self, shard_count: int) -> Traffic:
        """Approximate a coarser placement by merging consecutive ranks, which are neighbours."""
        senders = self.senders * shard_count // self.shard_count
        receivers = self.receivers * shard_count // self.shard_count
        is_external = senders != receivers
        keys = ((self.phases * shard_count + senders) * shard_count + receivers)[is_external]
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        indices = np.flatnonzero(is_external)[first_indices]
        return self._replace(
            shard_count=shard_count,
            phases=self.phases[indices],
            senders=senders[indices],
            receivers=receivers[indices],
            step_bytes=np.bincount(inverse, self.step_bytes[is_external], len(indices)),
            step_messages=self.step_messages[indices],
        )


@dataclass(frozen=True)
class Projection:
    """The actors' projected seconds per step, by component."""

    compute: float
    exchange: float
    window_overhead: float
    socket_threads: float  # CPU time of all actors' ZeroMQ threads, which run on any core
    window: int  # the window length, in steps, that the projection assumes

    @property
    def step(self) -> float:
        return self.compute + self.exchange + self.window_overhead


def compute_traffic(network: Network, assignments: Sequence[ShardAssignment]) -> Traffic:
    blocks = build_schedule(network, assignments[0].split_recurrent_levels)
    phase_ids = assign_phases(network, blocks, assignments[0].urgent_levels)
    lock_step_blocks = [block for block in blocks if block.is_lock_step]
    lock_step_levels = {name for block in lock_step_blocks for name in block.level_names}
    row_bytes = {
        channel: sum(port.nbytes for port in ports.values())
        for channel, ports in find_subscribed_ports(network).items()
    }
    turn_bytes: Counter[tuple[int, int, int]] = Counter()  # by route
    for assignment in assignments:
        for channel, modules_by_receiver in assignment.sends.items():
            for receiver, modules in modules_by_receiver.items():
                route = phase_ids[channel], assignment.rank, receiver
                turn_bytes[route] += row_bytes[channel] * len(modules)
    routes = []
    for (phase, sender, receiver), byte_count in turn_bytes.items():
        level = network.levels[get_channel_level(phase)]
        turn_count = level.rounds if is_vote_channel(phase) else 1
        message_count = turn_count if level.name in lock_step_levels else 0
        routes.append((phase, sender, receiver, turn_count * byte_count, message_count))
    phases, senders, receivers, step_bytes, step_messages = np.reshape(routes, (-1, 5)).T.astype(
        int
    )
    last_levels = [network.index[block.level_names[-1]] for block in lock_step_blocks]
    return Traffic(
        shard_count=len(assignments),
        phases=phases,
        senders=senders,
        receivers=receivers,
        step_bytes=step_bytes,
        step_messages=step_messages,
        final_phases=np.array([get_output_channel(index) for index in last_levels]),
        overlap_fractions=_estimate_overlap(network, assignments, lock_step_blocks),
    )


def _estimate_overlap(
    network: Network, assignments: Sequence[ShardAssignment], blocks: Sequence[Block]
) -> Array:
    """Return `Traffic.overlap_fractions`. A module that no peer reads counts as interior."""
    fractions = np.zeros(len(network.levels))
    for block in blocks:
        level_index = network.index[block.level_names[0]]
        level = network.levels[level_index]
        if level.model.can_run_ranges:
            channel = get_output_channel(level_index)
            sends = (assignment.sends.get(channel, {}) for assignment in assignments)
            boundary_count = sum(len(modules) for send in sends for modules in send.values())
            fractions[level_index] = max(0, 1 - boundary_count / level.modules)
    return fractions


def compute_loads(owners: Owners, work: Sequence[Array], shard_count: int) -> Array:
    """Return the seconds per step, of shape (levels, shards). `work` is seconds per module."""
    pairs = zip(owners, work, strict=True)
    return np.array([np.bincount(ranks, seconds, shard_count) for ranks, seconds in pairs])


def project_actor_time(
    traffic: Traffic,
    loads: Array,
    costs: CommunicationCosts,
    core_count: int,
    cores_per_node: int,
    window: int,
) -> Projection:
    """Project one step of the slowest actor, given that its input arrives in time."""
    level_count, shard_count = loads.shape
    is_final = np.isin(traffic.phases, traffic.final_phases)
    # With exchanges within a step, every level waits for its own slowest shard.
    waits_by_level = traffic.count_exchanges(~is_final) > 0
    critical_path = loads.max(axis=1).sum() if waits_by_level else loads.sum(axis=0).max()
    compute_seconds = float(max(critical_path, loads.sum() / core_count, _MIN_COMPUTE_SECONDS))

    node_count = min(-(-core_count // cores_per_node), shard_count)
    node_indices = np.arange(shard_count) * node_count // shard_count
    is_remote = node_indices[traffic.senders] != node_indices[traffic.receivers]
    message_seconds = np.where(is_remote, costs.network_message_seconds, costs.message_seconds)
    byte_seconds = np.where(is_remote, costs.network_byte_seconds, costs.byte_seconds)
    message_counts = traffic.step_messages + traffic.window_messages / window
    send_seconds = message_counts * message_seconds + traffic.step_bytes * byte_seconds
    overlap_seconds = float(traffic.overlap_fractions @ loads.mean(axis=1))
    latency = _sum_latencies(traffic, costs, ~is_final, is_remote)
    latency += max(0, _sum_latencies(traffic, costs, is_final, is_remote) - overlap_seconds)
    oversubscription = max(1, shard_count / core_count)
    return Projection(
        compute=compute_seconds,
        exchange=float(traffic.sum_by_sender(send_seconds).max() + latency) * oversubscription,
        window_overhead=level_count * costs.window_seconds / window * oversubscription,
        socket_threads=float(message_counts[is_remote].sum()) * costs.socket_thread_seconds,
        window=window,
    )


def _sum_latencies(
    traffic: Traffic, costs: CommunicationCosts, is_selected: Array, is_remote: Array
) -> float:
    """Return the time per step in which the messages of the selected routes travel."""
    # The cost of an exchange includes one message. The remainder is latency.
    remote_latency = max(0, costs.network_exchange_seconds - costs.network_message_seconds)
    local_latency = max(0, costs.exchange_seconds - costs.message_seconds)
    remote_count = traffic.count_exchanges(is_selected & is_remote)
    local_count = traffic.count_exchanges(is_selected) - remote_count
    return remote_count * remote_latency + local_count * local_latency


def project_step_time(
    network: Network,
    owners: Owners,
    work: Sequence[Array],
    costs: CommunicationCosts,
    core_count: int,
) -> Projection:
    """Project one step on actors that share `core_count` cores. `work` is seconds per module."""
    assignments = assign_shards(network, owners)
    traffic = compute_traffic(network, assignments)
    loads = compute_loads(owners, work, len(assignments))
    busy_seconds = max(float(loads.sum(axis=0).max()), _MIN_COMPUTE_SECONDS)
    window = choose_window(busy_seconds, compute_max_window(network, len(assignments)))
    return project_actor_time(traffic, loads, costs, core_count, DEFAULT_CORES_PER_NODE, window)
