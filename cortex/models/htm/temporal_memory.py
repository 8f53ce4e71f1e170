"""The temporal memory model."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.base import (
    HtmModel,
    Layout,
    SourceUse,
    check_permanence_resolution,
    read_counter,
)
from cortex.models.htm.steady_input import Steady
from cortex.protocol import Array, Port, PositiveInt, Source, UnitInterval

MAX_CELLS = 2**kernels.CELL_BITS  # per module, including external bits
_PERMANENCE_PARAMS = (
    "initial_permanence",
    "connected",
    "increment",
    "decrement",
    "predicted_decrement",
)

PositiveByte = Annotated[int, Meta(ge=1, le=255)]
Permanence = Annotated[float, Meta(gt=0, le=1)]


class Memory(HtmModel):
    """The standard HTM temporal memory.

    Its columns are the bits of its bottom-up sources. Lateral and top-down sources are external
    context. Its ports are `cells`, `winners`, `predicted` and `anomaly`.

    Parameters
    ----------
    cells : int, default 32
        The number of cells per column.
    activation_threshold : int, default 13
        The number of active connected synapses that activates a segment.
    min_threshold : int, default 10
        The number of active synapses, connected or not, from which a segment can learn.
    initial_permanence : float, default 0.21
        The permanence of a new synapse.
    connected : float, default 0.5
        The permanence from which a synapse is connected.
    increment, decrement : float, default 0.1
        The permanence changes of a learning segment's active and inactive synapses.
    predicted_decrement : float, default 0.0
        The decrement for the active synapses of a matching segment in an inactive column.
    new_synapses : int, default 20
        The number of active synapses up to which a learning segment grows new ones.
    segments_per_cell, synapses_per_segment : int, default 255
        Limits at which a segment, or the weakest synapse, is evicted.
    max_segments : int, default 1048576
        The limit per module. At either limit, unconnected and then long unused segments go first.
    ties : {"lowest", "random"}, default "lowest"
        Which of the cells with the fewest segments wins in a bursting column.
    steady : Steady or str, default Steady()
        The learning rule for steady input.
    active : int or None, default None
        The maximum number of active columns. With None, it is taken from the sources.
    external : tuple of str, default ()
        The names of bottom-up sources that are external context rather than columns.
    """

    model_name: ClassVar[str] = "htm.memory"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.MemoryKernel
    accepted_uses: ClassVar[tuple[SourceUse, ...]] = (
        SourceUse.INPUT,
        SourceUse.EXTERNAL,
        SourceUse.INHIBITION,
    )

    cells: Annotated[int, Meta(ge=1, le=1024)] = 32
    activation_threshold: PositiveByte = 13
    min_threshold: PositiveByte = 10
    initial_permanence: Permanence = 0.21
    connected: Permanence = 0.5
    increment: UnitInterval = 0.1
    decrement: UnitInterval = 0.1
    predicted_decrement: UnitInterval = 0.0
    new_synapses: PositiveByte = 20
    segments_per_cell: PositiveByte = 255
    synapses_per_segment: PositiveByte = 255
    max_segments: Annotated[int, Meta(ge=64, le=2**26)] = 2**20
    ties: Literal["lowest", "random"] = "lowest"
    steady: Steady = Steady()
    active: PositiveInt | None = None
    external: tuple[str, ...] = ()

    def check(self) -> None:
        check_permanence_resolution(self, _PERMANENCE_PARAMS, kernels.DISTAL_PERMANENCE_SCALE)
        if self.min_threshold > self.activation_threshold:
            raise ConfigError(
                f"min_threshold {self.min_threshold} exceeds activation_threshold "
                f"{self.activation_threshold}; lower min_threshold"
            )
        for name in ("new_synapses", "synapses_per_segment"):
            self.check_can_predict(getattr(self, name), f"{name} is {getattr(self, name)}")

    def check_can_predict(self, synapse_count: int, cause: str) -> None:
        """Raise `ConfigError`, citing `cause`, if `synapse_count` cannot activate a segment."""
        if synapse_count < self.activation_threshold:
            raise ConfigError(
                f"activation_threshold is {self.activation_threshold}, but {cause}, "
                "so it could never predict; lower activation_threshold and min_threshold"
            )

    def check_cell_count(self, layout: Layout) -> None:
        """Raise `ConfigError` if a module with `layout` would exceed `MAX_CELLS`."""
        cell_count = layout.inputs * self.cells + layout.external
        if cell_count > MAX_CELLS:
            raise ConfigError(f"{cell_count:,} cells exceed the limit of {MAX_CELLS:,} per module")

    def classify_source(self, source: Source) -> SourceUse:
        use = super().classify_source(source)
        return (
            SourceUse.EXTERNAL if use == SourceUse.INPUT and source.name in self.external else use
        )

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        self.check_cell_count(layout)
        max_active = min(self.active or layout.inputs, layout.active or layout.inputs)
        self.check_can_predict(
            max_active + layout.external, f"at most {max_active} bits are active"
        )
        cell_port = Port("indices", max_active * self.cells, layout.inputs * self.cells)
        return {
            "cells": cell_port,
            "winners": cell_port,
            "predicted": Port("bits", layout.inputs),
            "anomaly": Port("dense"),
        }

    def estimate_module_bytes(self, layout: Layout) -> int:
        return 48 * (layout.inputs * self.cells + layout.external)

    def count_totals(self, state: dict[str, Array]) -> dict[str, int]:
        counters, dtype = state["ledger"], kernels.POOL_COUNTERS_DTYPE
        return {
            "segments": read_counter(counters, dtype, "segment_count"),
            "synapses": read_counter(counters, dtype, "synapse_count"),
        }

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        return dict(totals)
