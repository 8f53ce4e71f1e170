"""The parameters of a Sparsey mac."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels.sparsey import MAX_HYPOTHESES
from cortex.models.sparsey import codebook
from cortex.models.sparsey.base import COUNTER_BYTES, MacModel, Usage
from cortex.models.sparsey.group import UP_INDEX, MacGroup
from cortex.protocol import Array, Port, PositiveInt, Site, Source, UnitInterval

Exponent = Annotated[int, Meta(ge=1, le=4)]


class Sparsey(MacModel):
    """A mac (macrocolumn) of `q` winner-take-all groups of `k` cells, with binary weights.

    A code is one winner in each group. A cell's support is the product of its matches with the
    bottom-up, lateral and top-down bundles. The familiarity G, from 0 to 1, is the mean over groups
    of the largest support. docs/sparsey.md describes a step.

    The output ports are `codes`, `familiarity`, `strict_familiarity`, `hypotheses`, `new` and, with
    `stored_codes`, `code_id`.

    Parameters
    ----------
    q : int, default 16
        Number of groups, from 1 to 4096. Noise tolerance grows with it.
    k : int, default 16
        Cells in a group, from 2 to 4096. Capacity grows with it.
    min_active : int, default 1
        The mac is inactive if fewer features (bits, or source macs) of its field are active.
    max_active : int or None, default None
        The mac is inactive if more features of its field are active.
    persistence : int, default 1
        Steps for which a code stays active.
    freeze_at : float or None, default 0.3
        Fraction of set weights at which a bundle stops learning. None: never.
    familiar : float, default 0.9
        An input with at least this G is recognised and not stored.
    retrieval : {"simple", "probabilistic"}, default "simple"
        Whether a mac that cannot store takes each group's best cell, or samples one.
    back_off : float or None, default 0.93
        A mac that cannot store drops top-down and lateral input while G is below `back_off` times
        the bottom-up G. None disables it.
    exponents : tuple of 3 int, default (2, 2, 2)
        Powers, from 1 to 4, of the bottom-up, lateral and top-down matches.
    cutoffs : tuple of 2 float, default (0.1, 0.9)
        A match below the first becomes 0, and a match above the second becomes 1.
    discount_load : bool, default True
        Divide a cell's misses by its fraction of unset weights, so that a chance match is 0.
    mute_above : int, default 4
        A source mac with more hypotheses is ignored. From 1 to 4.
    familiarity_floor : float, default 0.1
        At or below this G, winners are sampled uniformly.
    chi : float, default 1000.0
        Winners are sampled with odds 1 + gain * sigmoid(slope * (support - centre)), where
        gain = chi * k * max(0, (G - familiarity_floor) / (1 - familiarity_floor)) ** 2.
    slope : float, default 12.0
        Slope of that sigmoid, at most 64.
    centre : float, default 1.0
        Support at the midpoint of that sigmoid.
    stored_codes : int or None, default None
        Capacity of the mac's list of codes, at most 32768. The mac freezes when the list is full.
    clean_up : {"frozen", "always"}, default "frozen"
        When a code is replaced by the nearest one in that list.
    decay : int or None, default None
        A weight is cleared `decay` to `2 * decay` learning choices after it was last set, unless
        its input is recognised again. Cannot be combined with `stored_codes`.
    free_run : float or None, default None
        With learning off, a mac whose field is empty becomes active if its lateral and top-down
        input yield at least this G.
    """

    model_name: ClassVar[str] = "sparsey"
    can_run_ranges: ClassVar[bool] = True

    q: Annotated[int, Meta(ge=1, le=4096)] = 16
    k: Annotated[int, Meta(ge=2, le=4096)] = 16
    min_active: PositiveInt = 1
    max_active: PositiveInt | None = None
    persistence: PositiveInt = 1
    freeze_at: Annotated[float, Meta(gt=0, le=1)] | None = 0.3
    familiar: Annotated[float, Meta(gt=0, le=1)] = 0.9
    retrieval: Literal["simple", "probabilistic"] = "simple"
    back_off: UnitInterval | None = 0.93
    exponents: tuple[Exponent, Exponent, Exponent] = (2, 2, 2)
    cutoffs: tuple[UnitInterval, UnitInterval] = (0.1, 0.9)
    discount_load: bool = True
    mute_above: Annotated[int, Meta(ge=1, le=MAX_HYPOTHESES)] = 4
    familiarity_floor: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    chi: Annotated[float, Meta(ge=0, le=1e9)] = 1000.0
    slope: Annotated[float, Meta(gt=0, le=64)] = 12.0
    centre: UnitInterval = 1.0
    stored_codes: codebook.Capacity | None = None
    clean_up: Literal["frozen", "always"] = "frozen"
    decay: PositiveInt | None = None
    free_run: Annotated[float, Meta(gt=0, le=1)] | None = None

    def check(self) -> None:
        super().check()
        if not self.cutoffs[0] < self.cutoffs[1] < 1:
            raise ConfigError(f"cutoffs {self.cutoffs} must be increasing and less than 1")
        if self.decay and self.stored_codes:
            raise ConfigError("decay would erase the weights of stored_codes; set only one of them")
        if self.clean_up == "always" and not self.stored_codes:
            raise ConfigError(
                'clean_up="always" requires stored_codes, the maximum number of codes in a mac'
            )

    def get_usage(self, state: Mapping[str, Array]) -> Usage:
        weight_limits = state["limits"][:, UP_INDEX]
        if self.freeze_at is None:  # only a limit of 0, from `freeze`, can be reached
            weight_limits = np.where(weight_limits, np.inf, 0)
        used, limits = [state["weights_set"][:, UP_INDEX]], [weight_limits]
        if self.stored_codes:
            used.append(state["stored"])
            limits.append(np.full(len(state["stored"]), self.stored_codes))
        return Usage(np.array(used), np.array(limits))

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        ports = super().ports(up)
        if self.stored_codes:
            ports["code_id"] = Port("dense", number="int32")
        return ports

    def reads(self, source: Source) -> Sequence[str]:
        main_ports = super().reads(source)
        return [name for name in source.ports if name in (*main_ports, "hypotheses")]

    def state_bytes(self, sources: Sequence[Source]) -> int:
        plane_count = 3 if self.decay else 1
        bundle_count = len({source.role for source in sources})
        load_and_penalty_bytes = bundle_count * 64 * self.word_count * 4
        byte_count = self.weight_bytes(sources) * plane_count + load_and_penalty_bytes
        if self.stored_codes:
            byte_count += codebook.count_bytes(self.stored_codes, self.q, self.k)
        return byte_count + COUNTER_BYTES

    def build(self, site: Site) -> MacGroup:
        return MacGroup(self, site)
