"""What every model of macs shares: ports, the gate's validation and the summary."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cortex.errors import ConfigError
from cortex.kernels.sparsey import FAMILIARITY_SCALE
from cortex.protocol import Array, Model, Port, Source

MAX_ROWS = 2**24  # of weights, from one source
COUNTER_BYTES = 100  # approximate size of one mac's counters and limits


class Usage(NamedTuple):
    """What each mac has used of its resources, and the limits at which it freezes."""

    used: Array  # (resources, macs)
    limits: Array  # (resources, macs)


class MacModel(Model):
    """The base class of models whose module is a mac: `q` groups of `k` cells."""

    if TYPE_CHECKING:  # subclasses define these as parameters, each in its own order

        @property
        def q(self) -> int: ...
        @property
        def k(self) -> int: ...
        @property
        def min_active(self) -> int: ...
        @property
        def max_active(self) -> int | None: ...
        @property
        def persistence(self) -> int: ...

    def check(self) -> None:
        if self.max_active is not None and self.max_active < self.min_active:
            raise ConfigError(
                f"max_active {self.max_active} is less than min_active {self.min_active}"
            )

    @property
    def cell_count(self) -> int:
        """The number of cells in a mac: `q * k`."""
        return self.q * self.k

    @property
    def word_count(self) -> int:
        """The number of 64-bit words in one row of weights."""
        return -(-self.cell_count // 64)

    def get_usage(self, state: Mapping[str, Array]) -> Usage:
        """Return the usage that is recorded in `state`, the state of a level of these macs."""
        raise NotImplementedError

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        feature_count = sum(
            source.fan_in * (1 if source.port.kind == "codes" else source.port.width)
            for source in up
        )
        if self.min_active > feature_count:
            raise ConfigError(
                f"min_active is {self.min_active}, but the field has only {feature_count} "
                "features, so no mac could ever be active"
            )
        return {
            "codes": Port("codes", self.q, self.k),
            "hypotheses": Port("dense", number="uint8"),
            "familiarity": Port("dense"),
            "strict_familiarity": Port("dense"),
            "new": Port("bits"),
        }

    def reads(self, source: Source) -> Sequence[str]:
        if source.port.kind == "dense":
            raise ConfigError(f'macs read sparse input, but "{source.name}" is dense; encode it')
        if source.fan_in * source.port.bits > MAX_ROWS:
            raise ConfigError(
                f'a mac would read {source.fan_in * source.port.bits:,} bits of "{source.name}", '
                f"and its memory is limited to {MAX_ROWS:,}; use a smaller field"
            )
        return [source.port_name]

    def weight_bytes(self, sources: Sequence[Source]) -> int:
        return sum(source.fan_in * source.port.bits for source in sources) * self.word_count * 8

    def step_seconds(self, sources: Sequence[Source]) -> float:
        max_active_rows = sum(source.fan_in * source.port.width for source in sources)
        return 3e-8 + self.word_count * (max_active_rows + 100) * 1.5e-10

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        choice_count = max(totals["choices"], 1)
        return {
            "active": totals["active"] / max(module_steps, 1),
            "familiarity": totals["familiarity"] / (FAMILIARITY_SCALE * self.q) / choice_count,
            "novel": totals["novel"] / choice_count,
            "new_codes": totals["new"],
            "saturation": totals["weights_set"] / max(totals["weights"], 1),
            "frozen": totals["frozen"] / totals["macs"],
        }
