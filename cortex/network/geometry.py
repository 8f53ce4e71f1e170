"""Geometry: which units of a source each module of a level reads."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortex.errors import ConfigError
from cortex.network.parts import Outline

Grid = tuple[int, int]
Indices = NDArray[np.int64]


class Spans(NamedTuple):
    """Along one axis, the range [start, stop) of source units at each module position."""

    start: Indices
    stop: Indices


class Wiring(ABC):
    """Builds index tables on demand, so that no process holds them for a whole level."""

    fan_in: int

    @abstractmethod
    def build_table(self, modules: Indices) -> Indices:
        """Return (modules, fan_in): the flat indices of the units read; -1 where there is none."""

    def build_slots(self, modules: Indices) -> Indices | None:
        """Top-down only: return each module's index in the field of each unit that it reads."""
        return None


class MemberWiring(Wiring):
    """An arbitrary topology, given as a list of units for each module."""

    def __init__(
        self, members: tuple[tuple[int, ...], ...], module_count: int, unit_count: int
    ) -> None:
        if len(members) != module_count:
            raise ConfigError(f"members has {len(members)} lists for {module_count} modules")
        self.fan_in = max(1, *map(len, members))
        self._table = np.full((module_count, self.fan_in), -1)
        for module, units in enumerate(members):
            if units and max(units) >= unit_count:
                raise ConfigError(f"members names unit {max(units)} of a source with {unit_count}")
            self._table[module, : len(set(units))] = sorted(set(units))

    def build_table(self, modules: Indices) -> Indices:
        return self._table[modules]


class BoxWiring(Wiring):
    """Each module reads a box of the source's grid. `spans` holds its rows, then its columns."""

    def __init__(
        self, spans: list[Spans], source_grid: Grid, outline: Outline = "rectangle"
    ) -> None:
        self.spans, self.source_grid = spans, source_grid
        height, width = (max(1, int((stop - start).max())) for start, stop in spans)
        self.box_shape = height, width
        # The units omitted from each row. A hexagon's rows shrink by one from the middle row.
        self._row_trims = np.zeros(height, np.int64)
        if outline == "hexagon":
            self._row_trims = np.abs(np.arange(height) - height // 2)
        if self._row_trims.max() >= width:
            raise ConfigError(f"a hexagon {height} high must be over {height // 2} wide")
        self.fan_in = height * width - int(self._row_trims.sum())

    @property
    def grid(self) -> Grid:
        """The grid of the subscribing level."""
        return len(self.spans[0].start), len(self.spans[1].start)

    @property
    def is_tiling(self) -> bool:
        """Whether the boxes are equal, and cover the source without overlapping."""
        return all(
            np.array_equal(spans.start, np.arange(0, unit_count, size)) and unit_count % size == 0
            for spans, size, unit_count in zip(
                self.spans, self.box_shape, self.source_grid, strict=True
            )
        )

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """Which units of the box are read."""
        width, trims = self.box_shape[1], self._row_trims[:, None]
        columns = np.arange(width) - trims // 2
        return (columns >= 0) & (columns < width - trims)

    def compute_coordinates(self, modules: Indices) -> tuple[Indices, Indices, NDArray[np.bool_]]:
        """Return each table entry's row and column in the source, and whether it exists."""
        positions = np.divmod(modules, self.grid[1])
        coordinates, is_valid = [], np.ones((len(modules), self.fan_in), bool)
        for axis, offsets in enumerate(np.nonzero(self.mask)):
            start, stop = (bounds[positions[axis], None] for bounds in self.spans[axis])
            coordinate = start + offsets
            is_valid &= (coordinate >= 0) & (coordinate < np.minimum(stop, self.source_grid[axis]))
            coordinates.append(coordinate)
        return coordinates[0], coordinates[1], is_valid

    def build_table(self, modules: Indices) -> Indices:
        rows, columns, is_valid = self.compute_coordinates(modules)
        return np.where(is_valid, rows * self.source_grid[1] + columns, -1)


class ParentWiring(BoxWiring):
    """The inverse of an upper level's `fields`: each module reads those whose fields contain it."""

    def __init__(self, fields: BoxWiring) -> None:
        self._fields = fields
        spans = [
            Spans(
                np.searchsorted(stop, np.arange(size), "right"),
                np.searchsorted(start, np.arange(size), "right"),
            )
            for (start, stop), size in zip(fields.spans, fields.source_grid, strict=True)
        ]
        super().__init__(spans, fields.grid)

    def build_slots(self, modules: Indices) -> Indices:
        fields = self._fields
        parent_rows, parent_columns, is_valid = self.compute_coordinates(modules)
        row, column = np.divmod(modules[:, None], fields.source_grid[1])
        # Invalid entries are set to 0, so that they can be used as indices.
        row_offsets = (row - fields.spans[0].start[parent_rows * is_valid]) * is_valid
        column_offsets = (column - fields.spans[1].start[parent_columns * is_valid]) * is_valid
        slot_by_offset = np.cumsum(fields.mask).reshape(fields.box_shape) - 1
        is_valid &= fields.mask[row_offsets, column_offsets]
        return np.where(is_valid, slot_by_offset[row_offsets, column_offsets], -1)

    def build_table(self, modules: Indices) -> Indices:
        return np.where(self.build_slots(modules) >= 0, super().build_table(modules), -1)


def build_fields(grid: Grid, source_grid: Grid, field: Grid | None, outline: Outline) -> BoxWiring:
    """Spread equal fields evenly from edge to edge. They overlap if larger than their spacing."""
    min_field = (-(-source_grid[0] // grid[0]), -(-source_grid[1] // grid[1]))
    field = field or min_field
    if field[0] > source_grid[0] or field[1] > source_grid[1]:
        raise ConfigError(
            f"field {format_grid(field)} is larger than the {format_grid(source_grid)} grid that "
            f"it reads; use at most {format_grid(source_grid)}"
        )
    if field[0] < min_field[0] or field[1] < min_field[1]:
        raise ConfigError(
            f"{format_grid(grid)} fields of {format_grid(field)} leave parts of the "
            f"{format_grid(source_grid)} grid unread; use at least {format_grid(min_field)}"
        )
    spans = []
    for module_count, unit_count, size in zip(grid, source_grid, field, strict=True):
        gap_count = max(1, module_count - 1)
        start = (np.arange(module_count) * (unit_count - size) + gap_count // 2) // gap_count
        spans.append(Spans(start, start + size))
    return BoxWiring(spans, source_grid, outline)


def build_neighbourhoods(grid: Grid, source_grid: Grid, radius: int) -> BoxWiring:
    """Connect each module to the units within `radius` of the unit at its own position."""
    spans = []
    for module_count, unit_count in zip(grid, source_grid, strict=True):
        centre = (2 * np.arange(module_count) + 1) * unit_count // (2 * module_count)
        start, stop = np.maximum(centre - radius, 0), np.minimum(centre + radius + 1, unit_count)
        spans.append(Spans(start, stop))
    return BoxWiring(spans, source_grid)


def format_grid(grid: Grid) -> str:
    return f"{grid[0]}x{grid[1]}"
