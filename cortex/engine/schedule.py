"""The order in which every shard steps the levels through a window.

The rules of a step (docs/concepts.md) let a level finish an entire window before the next level
starts, unless it is on a cycle of subscriptions. The levels of a cycle advance in lock-step.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter

from cortex.engine.routes import get_output_channel, get_vote_channel
from cortex.network import Network

Stage = tuple[str, ...]  # the names of levels that compute and vote together


@dataclass(frozen=True)
class Block:
    """A strongly connected component of the graph of stages."""

    stages: list[Stage]
    is_lock_step: bool  # its stages advance one step at a time

    @property
    def level_names(self) -> list[str]:
        return [name for stage in self.stages for name in stage]


def build_schedule(network: Network, split_recurrent_levels: Collection[str]) -> list[Block]:
    """Return the blocks in execution order.

    `split_recurrent_levels` are the levels that subscribe to themselves across shards.
    """
    dependencies = _find_stage_dependencies(network)
    reachable = {stage: _find_reachable_stages(stage, dependencies) for stage in network.stages}
    components = {
        stage: tuple(
            other
            for other in network.stages
            if other in reachable[stage] and stage in reachable[other]
        )
        for stage in network.stages
    }
    sorter: TopologicalSorter[tuple[Stage, ...]] = TopologicalSorter()
    for stage, component in components.items():
        predecessors = {components[other] for other in dependencies[stage]} - {component}
        sorter.add(component, *sorted(predecessors))  # all shards must derive the same order
    blocks = []
    for component in sorter.static_order():
        names = [name for stage in component for name in stage]
        is_lock_step = (
            has_votes(network, names) or len(names) > 1 or names[0] in split_recurrent_levels
        )
        blocks.append(Block(list(component), is_lock_step))
    return blocks


def assign_phases(
    network: Network, blocks: Iterable[Block], urgent_levels: Collection[str]
) -> dict[int, int]:
    """Return, by channel id, the id of the channel in whose messages its rows are sent.

    Votes and the outputs of `urgent_levels` are sent as soon as they are computed. A block's other
    outputs are sent together after its last stage, since no peer reads them before the next step.
    """
    phase_ids = {}
    for block in blocks:
        final_phase_id = get_output_channel(network.index[block.level_names[-1]])
        for name in block.level_names:
            index = network.index[name]
            channel_id = get_output_channel(index)
            is_early = name in urgent_levels and name not in block.stages[-1]
            phase_ids[channel_id] = channel_id if is_early else final_phase_id
            phase_ids[get_vote_channel(index)] = get_vote_channel(index)
    return phase_ids


def has_votes(network: Network, level_names: Iterable[str]) -> bool:
    """Return whether any of the levels subscribes to votes."""
    levels = map(network.get_level, level_names)
    return any(source.role == "vote" for level in levels for source in network.get_sources(level))


def _find_stage_dependencies(network: Network) -> dict[Stage, set[Stage]]:
    """Return, for each stage, the stages that it subscribes to."""
    stage_by_level = {name: stage for stage in network.stages for name in stage}
    dependencies: dict[Stage, set[Stage]] = {stage: set() for stage in network.stages}
    for level in network.levels:
        for source in network.get_sources(level):
            if source.name in stage_by_level:
                dependencies[stage_by_level[level.name]].add(stage_by_level[source.name])
    return dependencies


def _find_reachable_stages(start: Stage, dependencies: Mapping[Stage, set[Stage]]) -> set[Stage]:
    visited, frontier = {start}, {start}
    while frontier:
        frontier = {other for stage in frontier for other in dependencies[stage]} - visited
        visited |= frontier
    return visited
