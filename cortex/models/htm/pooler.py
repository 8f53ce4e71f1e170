"""The spatial pooler model."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.base import HtmModel, Layout, check_permanence_resolution
from cortex.models.htm.group import PoolerGroup
from cortex.models.htm.steady_input import Steady
from cortex.models.voting import Voting, ballot, read_ballot
from cortex.protocol import (
    Array,
    Group,
    Port,
    PositiveInt,
    Site,
    Source,
    UnitInterval,
)

MAX_COLUMNS = 2**kernels.RANK_BITS
_DRAW_RANGE = 2**16  # each initial permanence is chosen by one uint16
_DRAWS_PER_WORD = 4
_DRAWS_PER_CHUNK = 2**16  # bounds the size of temporary arrays

Shape = int | tuple[int, int]  # msgspec crashes on this union if its int has bounds
Radius = Annotated[int, Meta(ge=1, le=2**20)]


class Pooler(HtmModel):
    """The HTM spatial pooler: columns that compete for a sparse input.

    Its port `columns` lists the active columns. Poolers of one level can vote.

    Parameters
    ----------
    columns : int or (int, int), default 2048
        The number of columns, or the height and width of their grid.
    input_shape : (int, int) or None, default None
        The height and width of the input. With None, it is one row.
    potential_radius : int or None, default None
        The maximum distance, in input bits, from a column's centre to its synapses.
    potential_share : float, default 0.5
        The fraction of the inputs within that radius to which a column has a synapse.
    inhibition_radius : int or None, default None
        The radius of local inhibition, in columns. With None, inhibition is global.
    density : float, default 0.02
        The fraction of columns that are active.
    stimulus_threshold : int, default 0
        A column whose overlap is below `max(stimulus_threshold, 1)` is never active.
    increment, decrement : float, default 0.05 and 0.008
        The permanence changes of an active column's active and inactive synapses.
    connected : float, default 0.1
        The permanence from which a synapse is connected.
    boost_strength : float, default 0.0
        Overlaps are multiplied by `exp(boost_strength * (density - duty_cycle))`.
    duty_period : int, default 1000
        The time constant of the duty cycles, in steps.
    wrap : bool, default True
        Whether both radii wrap around the edges.
    hold_overlap : float or None, default 0.6
        An input that shares this fraction of its bits with the last counted input does not update
        the duty cycles. With None, every input does.
    dropout : float, default 0.0
        The fraction of active input bits that are dropped while learning.
    steady : Steady or str, default Steady()
        The learning rule for steady input.
    voting : Voting, default Voting(fan=64, forgetting=0.001)
        How the votes of other poolers are mapped to this pooler's columns.
    vote_weight : float, default 1.0
        The maximum that votes add to a column's score, as a multiple of the highest score.
    """

    model_name: ClassVar[str] = "htm.pooler"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.PoolerKernel

    columns: Shape = 2048
    input_shape: tuple[PositiveInt, PositiveInt] | None = None
    potential_radius: Radius | None = None
    potential_share: Annotated[float, Meta(gt=0, le=1)] = 0.5
    inhibition_radius: Radius | None = None
    density: Annotated[float, Meta(gt=0, le=0.5)] = 0.02
    stimulus_threshold: Annotated[int, Meta(ge=0, le=65535)] = 0
    increment: UnitInterval = 0.05
    decrement: UnitInterval = 0.008
    connected: Annotated[float, Meta(ge=0.001, lt=1)] = 0.1
    boost_strength: Annotated[float, Meta(ge=0, le=1e4)] = 0.0
    duty_period: PositiveInt = 1000
    wrap: bool = True
    hold_overlap: UnitInterval | None = 0.6
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    steady: Steady = Steady()
    voting: Voting = Voting(fan=64, forgetting=0.001)
    vote_weight: Annotated[float, Meta(ge=0, le=100)] = 1.0

    def check(self) -> None:
        check_permanence_resolution(
            self, ("increment", "decrement"), kernels.PROXIMAL_PERMANENCE_SCALE
        )
        if min(self.grid_shape) < 1:
            raise ConfigError(f"columns cannot be {self.columns}: expected at least 1")
        if self.column_count > MAX_COLUMNS:
            raise ConfigError(f"{self.column_count:,} columns exceed the limit of {MAX_COLUMNS:,}")

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The (height, width) of the grid of columns."""
        return (1, self.columns) if isinstance(self.columns, int) else self.columns

    @property
    def column_count(self) -> int:
        """The total number of columns."""
        return prod(self.grid_shape)

    @property
    def winner_count(self) -> int:
        """The number of active columns under global inhibition."""
        return max(1, int(self.density * self.column_count))

    @property
    def max_winner_count(self) -> int:
        """The upper bound of the number of active columns."""
        return self.column_count if self.inhibition_radius else self.winner_count

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        if self.input_shape and prod(self.input_shape) != layout.inputs:
            raise ConfigError(
                f"input_shape {self.input_shape} does not match the {layout.inputs} input bits"
            )
        max_active_bits = layout.active or layout.inputs
        if self.stimulus_threshold > max_active_bits:
            raise ConfigError(
                f"stimulus_threshold is {self.stimulus_threshold}, but at most "
                f"{max_active_bits} input bits are active, so no column could be active"
            )
        return {"columns": Port("indices", self.max_winner_count, self.column_count)}

    def ballot(self, up: Sequence[Source]) -> dict[str, Port]:
        return ballot(self.max_winner_count)

    def reads(self, source: Source) -> Sequence[str]:
        return read_ballot(source, poses=False) if source.role == "vote" else super().reads(source)

    def estimate_module_bytes(self, layout: Layout) -> int:
        return self.column_count * (layout.inputs + 64) * 17 // 8

    def state_bytes(self, sources: Sequence[Source]) -> int:
        return super().state_bytes(sources) + self.voting.state_bytes(sources)

    def build(self, site: Site) -> Group:
        return PoolerGroup(self, site)

    def create_initial_state(
        self, layout: Layout, random_key: int, stride: int
    ) -> dict[str, Array]:
        """Return a new module's random state. Permanence rows are padded to length `stride`."""
        generator = np.random.PCG64(random_key)  # its raw output is stable across NumPy releases
        table = self._create_permanence_table()
        permanences = np.empty((self.column_count, stride), np.int16)
        for rows in np.array_split(permanences, 1 + permanences.size // _DRAWS_PER_CHUNK):
            draws = generator.random_raw(rows.size // _DRAWS_PER_WORD).view(np.uint16)
            table.take(draws.reshape(rows.shape), out=rows, mode="clip")
        permanences[:, layout.inputs :] = -1
        if self.potential_radius:
            height, width = self.grid_shape
            input_height, input_width = self.input_shape or (1, layout.inputs)
            far_rows = self._compute_distances(height, input_height) > self.potential_radius
            far_columns = self._compute_distances(width, input_width) > self.potential_radius
            is_outside = far_rows[:, None, :, None] | far_columns[None, :, None, :]
            permanences[:, : layout.inputs][is_outside.reshape(self.column_count, -1)] = -1
        return {
            "permanences": permanences,
            "ranks": np.argsort(generator.random_raw(self.column_count), kind="stable").astype(
                np.int32
            ),
            "duty": np.full(self.column_count, self.density, np.float32),
        }

    def _create_permanence_table(self) -> Array:
        """Map each random draw to -1 (no synapse) or a permanence uniform around `connected`."""
        threshold = round(self.connected * kernels.PROXIMAL_PERMANENCE_SCALE)
        half_range = min(threshold, kernels.PROXIMAL_PERMANENCE_SCALE - threshold)
        count = max(round(self.potential_share * _DRAW_RANGE), 1)
        table = np.full(_DRAW_RANGE, -1, np.int16)
        table[:count] = threshold - half_range + np.arange(count) * 2 * half_range // count
        return table

    def _compute_distances(self, column_count: int, input_count: int) -> Array:
        """Return the (column_count, input_count) distances along one axis, in input bits."""
        centres = (2 * np.arange(column_count) + 1) * input_count // (2 * column_count)
        distances = np.abs(centres[:, None] - np.arange(input_count))
        return np.minimum(distances, input_count - distances) if self.wrap else distances
