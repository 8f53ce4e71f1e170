"""The parameters of a belief node, and the sources that it accepts."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels.belief import MAX_POINTS, POINT_BLOCK
from cortex.models.belief.group import BeliefGroup
from cortex.models.belief.sources import is_child_source
from cortex.models.voting import Voting, ballot, read_ballot
from cortex.protocol import Model, Port, Site, Source

MAX_PATTERN_VALUES = 2**24
_MAX_VOTE_SIZE = 8  # groups

NonzeroProbability = Annotated[float, Meta(ge=1e-6, lt=1)]


class Belief(Model):
    """A node that quantizes its input to points, and pools points that follow one another.

    docs/belief.md describes the algorithm and the ports.

    Parameters
    ----------
    points : int, default 256
        The maximum number of quantization points.
    groups : int, default 24
        The maximum number of groups of points.
    sigma : float, default 0.2
        The width of a pattern's likelihood, exp(-distance**2 / sigma**2).
    radius : float, default 0.5
        The distance from the nearest pattern above which an input is novel.
    tolerance : int, default 0
        The number of children that may disagree with the nearest point of a familiar input.
    noise : float, default 0.05
        The probability that a child's group differs from the one stored in a point.
    temporal : bool, default True
        Whether inference uses the learned transitions.
    floor : float, default 0.05
        The probability of a transition that was never observed.
    guidance : float, default 0.2
        The weight of the parents' forecast in the node's forecast.
    successors : int, default 16
        The number of transitions stored per point.
    routes : int, default 32
        The number of second-order transitions stored per point; 0, 16, 32, 48 or 64.
    cohesion : float or None, default None
        If set, groups also merge while the transitions between them exceed this fraction of the
        number expected by chance, so that the node determines the number of groups.
    recycle : bool, default True
        Whether a full node replaces points that are no longer visited.
    generative : bool, default True
        Whether the node publishes `expected`, `imagined` and messages to its children.
    attention : str or None, default None
        The name of a source of bits, one per node or per input unit. 0 marks input as unobserved.
    labels : str or None, default None
        The name of a source with one code per node, which prescribes the group, or is -1.
    voting : Voting, default Voting()
        How links are learned, if the level votes.
    """

    model_name: ClassVar[str] = "belief"

    points: Annotated[int, Meta(ge=1, le=MAX_POINTS)] = 256
    groups: Annotated[int, Meta(ge=1, le=4096)] = 24
    sigma: Annotated[float, Meta(ge=1e-4, le=1e9)] = 0.2
    radius: Annotated[float, Meta(ge=0, le=1e9)] = 0.5
    tolerance: Annotated[int, Meta(ge=0, le=2**24)] = 0
    noise: NonzeroProbability = 0.05
    temporal: bool = True
    floor: NonzeroProbability = 0.05
    guidance: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    successors: Annotated[int, Meta(ge=1, le=256)] = 16
    routes: Annotated[int, Meta(ge=0, le=64, multiple_of=16)] = 32
    cohesion: Annotated[float, Meta(ge=0)] | None = None
    recycle: bool = True
    generative: bool = True
    attention: str | None = None
    labels: str | None = None
    voting: Voting = Voting()

    @property
    def capacity(self) -> int:
        """`points`, rounded up to the kernel's block size."""
        return (self.points + POINT_BLOCK - 1) // POINT_BLOCK * POINT_BLOCK

    def select_input_sources(self, sources: Sequence[Source]) -> list[Source]:
        """Return the bottom-up members of `sources`, other than `attention` and `labels`."""
        excluded = (self.attention, self.labels)
        return [source for source in sources if source.role == "up" and source.name not in excluded]

    def count_pattern_values(self, sources: Sequence[Source]) -> int:
        """Return the length of a point's pattern, given the level's `sources`."""
        return sum(
            source.fan_in * source.port.bits
            for source in self.select_input_sources(sources)
            if not is_child_source(source)
        )

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        self._check_sources(up)
        ports = {
            "evidence": Port("dense", self.groups),
            "belief": Port("dense", self.groups),
            "favourite": Port("codes", 1, self.groups),
            "cause": Port("codes", 1, self.groups),
            "point": Port("indices", 1, self.points),
            "new": Port("bits"),
            "anomaly": Port("dense"),
        }
        if self.generative:
            for source in filter(is_child_source, up):
                ports[f"to_{source.name}"] = Port("dense", source.fan_in * source.port.width)
            if value_count := self.count_pattern_values(up):
                ports["imagined"] = ports["expected"] = Port("dense", value_count)
        return ports

    def ballot(self, up: Sequence[Source]) -> dict[str, Port]:
        return ballot(min(self.groups, _MAX_VOTE_SIZE))

    def reads(self, source: Source) -> Sequence[str]:
        if source.role == "vote":
            return read_ballot(source)
        if source.role == "lateral":
            raise ConfigError("belief nodes take no lateral input; use votes instead")
        if source.role == "down":
            message_ports = [name for name in source.ports if name.startswith("to_")]
            if not message_ports:
                raise ConfigError(
                    f'"{source.name}" publishes no top-down messages; '
                    "it must be a level of belief nodes with generative=True"
                )
            return message_ports
        if source.port.kind == "dense" and source.port.dtype != "float32":
            raise ConfigError(f'"{source.name}" has dtype {source.port.dtype}; expected float32')
        return ["evidence", "favourite"] if is_child_source(source) else [source.port_name]

    def state_bytes(self, sources: Sequence[Source]) -> int:
        child_sources = list(filter(is_child_source, self.select_input_sources(sources)))
        child_count = sum(source.fan_in for source in child_sources)
        # The kernel keeps a transposed copy of the patterns and of the children's groups.
        content_bytes = 8 * self.count_pattern_values(sources) + 4 * child_count
        transition_bytes = 8 * (self.successors + self.routes)
        scalar_bytes = 31  # a point's group, visit count, credit, forecasts and cached values
        point_bytes = content_bytes + transition_bytes + scalar_bytes
        node_bytes = 16 * self.groups + 500  # arrays by group, and the kernel's structs
        # The kernel keeps a copy of each node's last observation.
        node_bytes += 9 * self.count_pattern_values(sources)
        node_bytes += sum(4 * source.fan_in * source.port.width for source in child_sources)
        return self.capacity * point_bytes + node_bytes + self.voting.state_bytes(sources)

    def step_seconds(self, sources: Sequence[Source]) -> float:
        return 3e-7 + self.capacity * (self._count_input_units(sources) + 20) * 5e-11

    def build(self, site: Site) -> BeliefGroup:
        return BeliefGroup(self, site)

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        return {name: totals[name] / totals["nodes"] for name in ("points", "groups")}

    def _count_input_units(self, sources: Sequence[Source]) -> int:
        return sum(source.fan_in for source in self.select_input_sources(sources))

    def _check_sources(self, up: Sequence[Source]) -> None:
        sources_by_name = {source.name: source for source in up}
        for parameter, name in (("attention", self.attention), ("labels", self.labels)):
            if name is not None and name not in sources_by_name:
                raise ConfigError(
                    f'{parameter} is "{name}", but the level does not subscribe to it'
                )
        unit_count = self._count_input_units(up)
        if not unit_count:
            raise ConfigError("the level has no bottom-up source other than attention and labels")
        child_names = [source.name for source in up if is_child_source(source)]
        if len(child_names) > len(set(child_names)):
            raise ConfigError(f"the level subscribes twice to a belief level: {child_names}")
        if (value_count := self.count_pattern_values(up)) > MAX_PATTERN_VALUES:
            raise ConfigError(
                f"a node would read {value_count:,} values, and the maximum is "
                f"{MAX_PATTERN_VALUES:,}; use a smaller field"
            )
        if self.attention is not None:
            attention = sources_by_name[self.attention]
            if attention.port != Port("bits") or attention.fan_in not in (1, unit_count):
                raise ConfigError(
                    f'attention "{self.attention}" must provide one bit per node, or one for each '
                    f"of a node's {unit_count} input units"
                )
        if self.labels is not None:
            labels = sources_by_name[self.labels]
            is_one_code = labels.port.kind == "codes" and labels.port.width == labels.fan_in == 1
            if not is_one_code or labels.port.size > self.groups:
                raise ConfigError(
                    f'labels "{self.labels}" must provide one code per node, '
                    f"below groups={self.groups}"
                )
