"""The parameters of macs whose codes do not change once they are assigned."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count
from math import gcd
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from cortex.errors import ConfigError
from cortex.models.sparsey.base import COUNTER_BYTES, MacModel, Usage
from cortex.models.sparsey.group import UP_INDEX
from cortex.models.sparsey.stable_group import EpisodicGroup, FeatureGroup, warn_of_full_level
from cortex.protocol import Array, Port, PositiveInt, Site, Source

_MAX_CODES_PER_CELL = 16  # at capacity

Capacity = Annotated[int, Meta(ge=1, le=500_000)]  # k must fit in int16
PositiveFraction = Annotated[float, Meta(gt=0, le=1)]
ContextWeight = Annotated[float, Meta(ge=0, le=0.5)]


class StableMacModel(MacModel):
    """The base class of `FeatureSparsey` and `EpisodicSparsey`."""

    def get_usage(self, state: Mapping[str, Array]) -> Usage:
        return Usage(np.array([state["stored"]]), np.array([state["limits"][:, UP_INDEX]]))

    def state_bytes(self, sources: Sequence[Source]) -> int:
        load_bytes = len({source.role for source in sources}) * 64 * self.word_count * 4
        return self.weight_bytes(sources) + load_bytes + COUNTER_BYTES


class FeatureSparsey(StableMacModel):
    """A mac for the lower levels, which assigns similar codes to similar inputs.

    In each group, the cell whose weights correlate best with the input wins. The bottom-up weights
    are learned in `sparsey.run_critical_period`, where each novel input replaces the initial
    weights of one cell. The ports are those of `Sparsey`.

    Parameters
    ----------
    q : int, default 16
        Number of groups, from 1 to 4096.
    k : int, default 16
        Cells in a group, from 2 to 4096. The mac stores at most `q * k` inputs.
    min_active : int, default 1
        The mac is inactive if fewer features (bits, or source macs) of its field are active.
    max_active : int or None, default None
        The mac is inactive if more features of its field are active.
    persistence : int, default 1
        Steps for which a code stays active.
    familiar : float, default 0.9
        An input that has at least this correlation with some cell is not stored.
    context_weight : float, default 0.02
        The weight of a cell's lateral and top-down match in its score, at most 0.5.
    freeze_at : float or None, default 0.3
        Fraction of set weights at which a lateral or top-down bundle stops learning. None: never.
    learns_online : bool, default False
        Whether ordinary learning steps store inputs, until the mac is full. Its codes change until
        then, so the levels above should not learn yet.
    """

    model_name: ClassVar[str] = "feature-sparsey"

    q: Annotated[int, Meta(ge=1, le=4096)] = 16
    k: Annotated[int, Meta(ge=2, le=4096)] = 16
    min_active: PositiveInt = 1
    max_active: PositiveInt | None = None
    persistence: PositiveInt = 1
    familiar: PositiveFraction = 0.9
    context_weight: ContextWeight = 0.02
    freeze_at: PositiveFraction | None = 0.3
    learns_online: bool = False

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        if len(up) != 1:
            raise ConfigError(f"feature macs read one bottom-up source, got {len(up)}")
        return super().ports(up)

    def build(self, site: Site) -> FeatureGroup:
        return FeatureGroup(self, site)


class EpisodicSparsey(StableMacModel):
    """A mac for the top level, which stores up to `capacity` inputs and emits only their codes.

    Each novel input receives the next of a fixed series of codes, which load all cells equally.
    The mac matches its first bottom-up source. If it has a second, normally the network's input,
    it also stores weights from each code to that source, from which `sparsey.Recaller` decodes.
    The ports are those of `Sparsey`.

    Parameters
    ----------
    capacity : int, default 16384
        The number of inputs that the mac can store, at most 500,000. It determines `k`; memory and
        the time of a step are proportional to it.
    q : int, default 8
        Number of groups, from 2 to 16.
    min_active : int, default 1
        The mac is inactive if fewer features (bits, or source macs) of its field are active.
    max_active : int or None, default None
        The mac is inactive if more features of its field are active.
    persistence : int, default 1
        Steps for which a code stays active.
    familiar : float, default 0.99
        An input with at least this familiarity is recognised and not stored.
    context_weight : float, default 0.02
        The weight of a code's lateral and top-down match in its score, at most 0.5.
    freeze_at : float or None, default 0.3
        Fraction of set weights at which a lateral or top-down bundle stops learning. None: never.
    free_run : float or None, default None
        With learning off, a mac whose field is empty emits the code that its lateral and top-down
        input predict, if that code's match is at least this.
    """

    model_name: ClassVar[str] = "episodic-sparsey"

    capacity: Capacity = 16384
    q: Annotated[int, Meta(ge=2, le=16)] = 8
    min_active: PositiveInt = 1
    max_active: PositiveInt | None = None
    persistence: PositiveInt = 1
    familiar: PositiveFraction = 0.99
    context_weight: ContextWeight = 0.02
    freeze_at: PositiveFraction | None = 0.3
    free_run: PositiveFraction | None = None

    @cached_property
    def k(self) -> int:
        """Cells in a group: the minimum with which no two codes share more than one cell."""
        return min(
            max(-(-self.capacity // codes_per_cell), (self.q - 1) * (codes_per_cell - 1) + 1, 2)
            for codes_per_cell in range(1, _MAX_CODES_PER_CELL + 1)
        )

    @cached_property
    def code_stride(self) -> int:
        """A multiplier, coprime to `k`, that spaces the codes which share cells with one code.

        With 1 they would be consecutive frames, whose common bits would appear in its decoding.
        """
        return next(value for value in count(self.k * 382 // 1000) if gcd(value, self.k) == 1)

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        if len(up) > 2:
            raise ConfigError(f"episodic macs read one or two bottom-up sources, got {len(up)}")
        return super().ports(up[:1])

    def state_bytes(self, sources: Sequence[Source]) -> int:
        return super().state_bytes(sources) + 4 * self.capacity

    def step_seconds(self, sources: Sequence[Source]) -> float:
        context_sources = [source for source in sources if source.role != "up"]
        return super().step_seconds([sources[0], *context_sources]) + 1e-9 * self.capacity

    def build(self, site: Site) -> EpisodicGroup:
        return EpisodicGroup(self, site)

    def may_warn(self, step_count: int) -> bool:
        return step_count > self.capacity

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        if totals["dropped"]:  # also reaches users whose macs run on actors
            warn_of_full_level(self.capacity)
        return super().summary(totals, module_steps) | {"dropped": totals["dropped"]}
