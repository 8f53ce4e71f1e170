"""A validated network, with its subscriptions resolved to sources and wirings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any

from cortex.errors import ConfigError, InsufficientMemoryError, UnknownNameError, prefix_errors
from cortex.network import geometry
from cortex.network.parts import Input, Level, Subscription
from cortex.protocol import Model, NonNegativeInt, Port, Source
from cortex.protocol.model import find_model
from cortex.protocol.params import validate_argument

MAX_UNITS = 2**28  # in one input or level
MAX_SIDE = 2**20


@dataclass(frozen=True)
class ResolvedSubscription:
    """What a level reads of one source: its ports, and the units for each module."""

    source: Source
    wiring: geometry.Wiring


class Network:
    """Inputs, levels and their subscriptions. It holds no state: a `Simulator` runs it.

    Parameters
    ----------
    inputs : Input or sequence of Input
        The arrays that the caller provides at every step.
    levels : Level or sequence of Level
        The levels, from the bottom up.
    seed : int, default 0
        The seed of every module's randomness.

    Attributes
    ----------
    index : dict of str to int
        Each level's index in `levels`.
    ports, ballots : dict of str to dict of str to Port
        The output ports of each input and level, and the vote ports of each level.
    inherited_steps : int
        The steps of the runs that this network's run started from. Modules count on from there,
        so that learning does not draw the same random numbers again.
    """

    inherited_steps = 0

    def __init__(
        self, inputs: Input | Sequence[Input], levels: Level | Sequence[Level], seed: int = 0
    ) -> None:
        self.inputs: tuple[Input, ...] = validate_argument("inputs", inputs, tuple[Input, ...])
        self.levels: tuple[Level, ...] = validate_argument("levels", levels, tuple[Level, ...])
        self.seed: int = validate_argument("seed", seed, NonNegativeInt)
        if not self.inputs or not self.levels:
            raise ConfigError("a network needs at least one input and one level")
        self.levels = _resolve_default_sources(self.inputs, self.levels, reads_default=True)
        self.grids = _collect_grids([*self.inputs, *self.levels])
        self.index = {level.name: index for index, level in enumerate(self.levels)}
        self.ports = {source.name: {str(source.kind): source.port} for source in self.inputs}
        self.ballots: dict[str, dict[str, Port]] = {}
        self.subscriptions: dict[str, list[ResolvedSubscription]] = {}
        for level in self.levels:  # ports depend only on bottom-up sources, so those come first
            with prefix_errors(f'level "{level.name}"'):
                self.subscriptions[level.name] = [
                    self._resolve_subscription(level, subscription)
                    for subscription in self._list_up_subscriptions(level)
                ]
                self.ports[level.name] = level.model.ports(self.get_sources(level))
                self.ballots[level.name] = level.model.ballot(self.get_sources(level))
        for level in self.levels:
            with prefix_errors(f'level "{level.name}"'):
                self.subscriptions[level.name] += [
                    self._resolve_subscription(level, subscription)
                    for subscription in self._iterate_other_subscriptions(level)
                ]
        self.stages = self._order_stages()

    def get_sources(self, level: Level) -> list[Source]:
        """Return the sources of `level`, bottom-up first."""
        return [subscription.source for subscription in self.subscriptions[level.name]]

    def get_level(self, name: str) -> Level:
        """Return the level called `name`."""
        if name not in self.index:
            raise UnknownNameError("level", name, self.index)
        return self.levels[self.index[name]]

    @property
    def modules(self) -> int:
        """The number of modules in all levels."""
        return sum(level.modules for level in self.levels)

    def to_table(self) -> dict[str, Any]:
        """Return the plain values from which `from_table` builds the same network."""
        table: dict[str, Any] = {
            "seed": self.seed,
            "input": [source.to_table() for source in self.inputs],
            "level": [level.to_table() for level in self.levels],
        }
        if self.inherited_steps:
            table["inherited_steps"] = self.inherited_steps
        return table

    @classmethod
    def from_table(
        cls,
        table: Mapping[str, Any],
        find_model: Callable[[str], type[Model]] = find_model,
        is_stored: bool = True,
    ) -> Network:
        """Build a network from the keys "input", "level" and "seed" of a table.

        `is_stored` says that `to_table` wrote it, in this or an earlier version, and not a user.
        """
        level_tables = validate_argument("level", table.get("level", []), list[dict[str, Any]])
        levels = [Level.from_model_table(level_table, find_model) for level_table in level_tables]
        inputs = validate_argument("inputs", table.get("input", []), tuple[Input, ...])
        resolved_levels = _resolve_default_sources(inputs, levels, reads_default=not is_stored)
        network = cls(inputs, resolved_levels, table.get("seed", 0))
        step_count = table.get("inherited_steps", 0)
        network.inherited_steps = validate_argument("inherited_steps", step_count, NonNegativeInt)
        return network

    def __getstate__(self) -> dict[str, Any]:
        return {
            "inputs": self.inputs,
            "levels": self.levels,
            "seed": self.seed,
            "inherited_steps": self.inherited_steps,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        levels = _resolve_default_sources(state["inputs"], state["levels"], reads_default=False)
        Network.__init__(self, state["inputs"], levels, state["seed"])
        self.inherited_steps = state.get("inherited_steps", 0)

    def __repr__(self) -> str:
        inputs = (f"{source.name}: {source.frame_shape}" for source in self.inputs)
        levels = (
            f"{level.name}: {geometry.format_grid(level.grid)} {level.model.model_name}"
            for level in self.levels
        )
        return f"<Network {', '.join(inputs)} -> {', '.join(levels)}>"

    def _list_up_subscriptions(self, level: Level) -> list[Subscription]:
        additional = [subscription for subscription in level.also if subscription.role == "up"]
        source, index = level.source, self.index[level.name]
        if source is False or level.has_only_additional_sources:
            if not additional or level.field:
                raise ConfigError(
                    'source=False requires an "up" subscription in also, and no field'
                )
            return additional
        source = source or _get_default_source(self.inputs, self.levels, index)
        if source is None:
            raise ConfigError("there are several inputs; name one as its source")
        return [Subscription(source, "up", level.field, level.outline), *additional]

    def _iterate_other_subscriptions(self, level: Level) -> Iterator[Subscription]:
        if level.lateral is not None:
            yield Subscription(level.name, "lateral", radius=level.lateral)
        if level.top_down:
            upper_levels = [name for name in self.index if self._find_fields(name, level.name)]
            if not upper_levels:
                raise ConfigError("top_down is set, but no level above has fields on this one")
            yield from (Subscription(name, "down") for name in upper_levels)
        if level.votes is not None:
            yield Subscription(level.name, "vote", radius=level.votes)
        yield from (subscription for subscription in level.also if subscription.role != "up")

    def _find_fields(self, upper_level: str, lower_level: str) -> geometry.BoxWiring | None:
        """Return the bottom-up fields that `upper_level` has on `lower_level`, if any."""
        for subscription in self.subscriptions.get(upper_level, ()):
            source = subscription.source
            reads_lower_level = source.role == "up" and source.name == lower_level
            if reads_lower_level and isinstance(subscription.wiring, geometry.BoxWiring):
                return subscription.wiring
        return None

    def _resolve_subscription(
        self, level: Level, subscription: Subscription
    ) -> ResolvedSubscription:
        name, role = subscription.source, subscription.role
        if name not in self.grids:
            raise UnknownNameError("source", name, self.grids)
        if role != "up" and name not in self.index:
            raise ConfigError(f'the input "{name}" can only be read bottom-up')
        if name not in self.ports:
            raise ConfigError(f'its bottom-up source "{name}" must be listed before it')
        if role == "vote":
            self._check_has_ballot(level.name)
            self._check_has_ballot(name)
        level_wiring = self._build_wiring(level, subscription)
        ports = self.ballots[name] if role == "vote" else self.ports[name]
        source = Source(name, role, ports, level_wiring.fan_in, is_own_level=name == level.name)
        read_ports = {port_name: ports[port_name] for port_name in level.model.reads(source)}
        return ResolvedSubscription(replace(source, ports=read_ports), level_wiring)

    def _check_has_ballot(self, level_name: str) -> None:
        if not self.ballots.get(level_name):
            raise ConfigError(f'"{level_name}" does not vote; for macs, use "voting-sparsey"')

    def _build_wiring(self, level: Level, subscription: Subscription) -> geometry.Wiring:
        source_grid = self.grids[subscription.source]
        if subscription.members is not None:
            return geometry.MemberWiring(subscription.members, level.modules, prod(source_grid))
        if subscription.radius is not None:
            return geometry.build_neighbourhoods(level.grid, source_grid, subscription.radius)
        if subscription.field or subscription.role == "up":
            field, outline = subscription.field, subscription.outline
            return geometry.build_fields(level.grid, source_grid, field, outline)
        fields = self._find_fields(subscription.source, level.name)
        if fields and subscription.role == "down":
            return geometry.ParentWiring(fields)
        return geometry.build_neighbourhoods(level.grid, source_grid, max(source_grid))

    def _order_stages(self) -> list[tuple[str, ...]]:
        """Return the stages of a step, in order. Levels that exchange votes form one stage."""
        stages: dict[str, tuple[str, ...]] = {name: (name,) for name in self.index}
        for level in self.levels:
            for source in self.get_sources(level):
                if source.role == "vote":
                    voters = {*stages[level.name], *stages[source.name]}
                    stage = tuple(sorted(voters, key=self.index.__getitem__))
                    stages.update(dict.fromkeys(stage, stage))
        sorter: TopologicalSorter[tuple[str, ...]] = TopologicalSorter()
        for level in self.levels:
            stage = stages[level.name]
            if any(self.get_level(name).rounds != level.rounds for name in stage):
                raise ConfigError(f"{', '.join(stage)} vote together; give them equal rounds")
            up_sources = (source.name for source in self.get_sources(level) if source.role == "up")
            sorter.add(stage, *(stages[name] for name in up_sources if name in stages))
        try:
            return list(sorter.static_order())
        except CycleError as error:
            names = ", ".join(max(error.args[1], key=len))
            raise ConfigError(f"{names} vote together, but one is below another") from None


def _get_default_source(inputs: Sequence[Input], levels: Sequence[Level], index: int) -> str | None:
    if index:
        return levels[index - 1].name
    return inputs[0].name if len(inputs) == 1 else None


def _resolve_default_sources(
    inputs: Sequence[Input], levels: Sequence[Level], reads_default: bool
) -> tuple[Level, ...]:
    """Set `source` in each level whose `also` lists bottom-up sources other than the default one.

    Such a level reads the default source too. In a network that was stored without its `source`,
    it does not: pass `reads_default=False` for those.
    """
    resolved_levels = []
    for index, level in enumerate(levels):
        default = _get_default_source(inputs, levels, index)
        up_sources = [entry.source for entry in level.also if entry.role == "up"]
        if level.has_only_additional_sources and default and default not in up_sources:
            level = replace(level, source=default if reads_default else False)
        resolved_levels.append(level)
    return tuple(resolved_levels)


def _collect_grids(parts: Sequence[Input | Level]) -> dict[str, geometry.Grid]:
    """Return each part's grid by name. Names also name files, so case does not distinguish them."""
    grids: dict[str, geometry.Grid] = {}
    for part in parts:
        if part.name.casefold() in map(str.casefold, grids):
            raise ConfigError(f'the name "{part.name}" is used twice')
        if prod(part.grid) > MAX_UNITS or max(part.grid) > MAX_SIDE:
            raise InsufficientMemoryError(
                f'"{part.name}" is too big for memory at {geometry.format_grid(part.grid)}; '
                f"the limits are {MAX_UNITS:,} units and {MAX_SIDE:,} a side"
            )
        grids[part.name] = part.grid
    return grids
