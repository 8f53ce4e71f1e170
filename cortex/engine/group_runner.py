"""Builds one group on a shard, and times, hashes, exports and restores it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cortex.engine.channel import Channel
from cortex.engine.routes import (
    EMPTY_BOX,
    ShardAssignment,
    get_output_channel,
    get_source_channel,
    get_vote_channel,
    iterate_wiring_tables,
    to_slice_if_contiguous,
)
from cortex.engine.shard_records import RunningModule, Totals
from cortex.errors import CortexError, ModuleError, StateError, prefix_errors
from cortex.kernels.hashing import OutputHasher
from cortex.messages import StateChunk
from cortex.network import Level, Network
from cortex.network.graph import ResolvedSubscription
from cortex.protocol import Array, Feed, Site, Window
from cortex.protocol.group import derive_module_keys
from cortex.protocol.plain import PlainGroup
from cortex.protocol.state import check_state_layout

_MIN_INTERIOR_MODULES = 32  # fewer take less time than a second call of the group


class InteriorSplit(NamedTuple):
    """Ranges of a group's modules. Each array has shape (ranges, 2): a start and a stop index."""

    interior: Array  # modules that read no other shard
    boundary: Array


class GroupRunner:
    """The engine's wrapper of a `Group`: one level's modules on one shard."""

    def __init__(
        self,
        network: Network,
        level: Level,
        assignment: ShardAssignment,
        channels: Mapping[int, Channel],
        input_buffers: Mapping[str, Mapping[str, Array]],
    ) -> None:
        self._level = level
        self.level_index = network.index[level.name]
        self.module_indices = assignment.modules[self.level_index]
        self.output_channel = channels[get_output_channel(self.level_index)]
        self._vote_channel = channels[get_vote_channel(self.level_index)]
        # The output channels whose halos it reads, each with its delay in steps.
        self.remote_sources: list[tuple[Channel, int]] = []
        is_boundary = np.zeros(len(self.module_indices), bool)
        feeds = []
        for subscription in network.subscriptions[level.name]:
            source = subscription.source
            if source.name in input_buffers:
                box = assignment.input_boxes.get(source.name, EMPTY_BOX)
                map_to_units = partial(box.map_to_units, grid_width=network.grids[source.name][1])
                table = self._build_unit_table(subscription, map_to_units)
                buffers = input_buffers[source.name]
            else:
                channel = channels[get_source_channel(network, source)]
                table = self._build_unit_table(subscription, channel.map_to_units)
                buffers = channel.buffers
                if channel.units_by_sender and source.role != "vote":
                    reads_halo = table.max(axis=1) >= channel.local_count
                    is_boundary |= reads_halo
                    if reads_halo.any():
                        self.remote_sources.append((channel, source.delay))
            slots = subscription.wiring.build_slots(self.module_indices)
            feeds.append(Feed(source, table, slots, buffers))
        random_keys = derive_module_keys(network.seed, level.name, self.module_indices)
        self.group = level.model.build(Site(level.name, self.module_indices, random_keys, feeds))
        self.interior_split = None
        if level.model.can_run_ranges and np.count_nonzero(~is_boundary) >= _MIN_INTERIOR_MODULES:
            self.interior_split = InteriorSplit(*map(_find_ranges, (~is_boundary, is_boundary)))
        self._digest_keys = derive_module_keys(0, level.name, self.module_indices)
        self._is_plain = isinstance(self.group, PlainGroup)
        self._current_row = 0
        self.compute_seconds = 0.0  # since the group was built
        self._collected_seconds = 0.0  # the part of them that `collect_work` has returned
        self.history_rows: Sequence[int] = ()  # totals are sampled before these rows of the window
        self.history_totals: list[Totals] = []

    def _build_unit_table(
        self, subscription: ResolvedSubscription, map_to_units: Callable[[Array], Array]
    ) -> Array:
        table = np.empty((len(self.module_indices), subscription.source.fan_in), np.int32)
        for rows, wiring_table in iterate_wiring_tables(subscription, self.module_indices):
            table[rows] = map_to_units(wiring_table)
        return table

    def attach_buffers(self, steps: Array, ages: Array) -> None:
        """Pass the current buffers to the group, which validates and binds its state."""
        outputs = dict(self.output_channel.buffers)
        self._steps = steps
        main_port = next(iter(outputs.values()))
        self.hasher = OutputHasher(main_port.view(np.uint8), self._digest_keys)
        self._window = Window(steps, ages, outputs, dict(self._vote_channel.buffers))
        self.group.attach(self._window)

    def check_state(self) -> None:
        """Have the group validate its state. Raise `StateError` if it rejects it."""
        with prefix_errors(f'level "{self._level.name}"'):
            try:
                self.group.attach(self._window)
            except CortexError:
                raise
            except (ValueError, TypeError, IndexError) as error:
                raise StateError(f"invalid {self._level.model.model_name} state: {error}") from None

    def call_phase(self, phase: Callable[[int, bool], None], row: int, learn: bool) -> None:
        """Time `phase(row, learn)`."""
        self._current_row = row
        start_time = perf_counter()
        try:
            phase(row, learn)
        except Exception as error:
            self._raise_module_error(error, row, row)
        self.compute_seconds += perf_counter() - start_time

    def run_ranges(self, row: int, ranges: Array, learn: bool) -> None:
        """Step one part of `interior_split` through `row`."""
        self.call_phase(partial(self.group.run_ranges, ranges), row, learn)

    def run_rows(self, start_row: int, stop_row: int, learn: bool) -> None:
        """Step the group through [start_row, stop_row), split at each of `history_rows`."""
        # A plain group runs one row per call, so that `find_running_module` knows the step.
        split_rows = range(start_row, stop_row) if self._is_plain else self.history_rows
        start_time = perf_counter()
        try:
            for split_row in split_rows:
                if start_row < split_row < stop_row:
                    self._current_row, last_row = start_row, split_row - 1
                    self.group.run(start_row, split_row, learn)
                    self.sample_totals(split_row)
                    start_row = split_row
            self._current_row, last_row = start_row, stop_row - 1
            self.group.run(start_row, stop_row, learn)
        except Exception as error:
            self._raise_module_error(error, start_row, last_row)
        self.compute_seconds += perf_counter() - start_time
        if self.history_rows:
            self.sample_totals(stop_row)

    def find_running_module(self) -> RunningModule | None:
        """Return the plain module whose method is running, if any. Any thread may call this."""
        module = self.group.current_module if isinstance(self.group, PlainGroup) else None
        if module is None:
            return None
        step = int(self._steps[self._current_row])
        return RunningModule(level=self._level.name, module=module, step=step)

    def _raise_module_error(self, error: Exception, first_row: int, last_row: int) -> NoReturn:
        """Raise `error` as a `ModuleError` that names the modules and the steps."""
        if isinstance(error, ModuleError):
            raise error
        indices = self.module_indices
        modules = f"modules {self._level.name}[{indices[0]}..{indices[-1]}]"
        steps = f"at step {self._steps[first_row]}"
        if first_row < last_row:
            steps = f"in steps {self._steps[first_row]} to {self._steps[last_row]}"
        raise ModuleError(f"{modules} {steps}: {type(error).__name__}: {error}") from error

    def sample_totals(self, next_row: int) -> None:
        """Record the group's totals if `next_row` is one of `history_rows`."""
        if next_row in self.history_rows:
            self.history_totals.append(self.group.totals())

    @property
    def work_seconds(self) -> float:
        """The compute time since the previous call of `collect_work`."""
        return self.compute_seconds - self._collected_seconds

    def collect_work(self) -> Array:
        """Return the seconds spent on each module since the previous call."""
        effort = self.group.effort
        if not effort.any():  # the model does not count effort
            effort = np.ones_like(effort)
        module_seconds: Array = effort / effort.sum() * self.work_seconds
        self.group.effort[:] = 0
        self._collected_seconds = self.compute_seconds
        return module_seconds

    def export_state(self, rows: slice) -> StateChunk:
        """Return views of the state of the modules `module_indices[rows]`."""
        entries = self.group.state.items()
        module_count = len(self.module_indices)
        buffers = self.output_channel.buffers
        return StateChunk(
            level=self.level_index,
            modules=self.module_indices[rows],
            arrays={key: entry[rows] for key, entry in entries if not isinstance(entry, list)},
            lists={key: entry[rows] for key, entry in entries if isinstance(entry, list)},
            outputs={port: buffer[0, :module_count][rows] for port, buffer in buffers.items()},
        )

    def export_modules(self, module_indices: Array) -> StateChunk:
        """Return a copy of the state of some of the group's modules."""
        rows = np.searchsorted(self.module_indices, module_indices)
        return self.export_state(slice(None)).select_rows(rows)

    def restore_state(self, chunk: StateChunk) -> None:
        """Copy `chunk` into the group. Raise `StateError` if its layout is not the model's."""
        with prefix_errors(f'level "{self._level.name}"'):
            _check_chunk_layout(self._level.model.model_name, chunk, self.export_state(slice(0)))
        row_indices = np.searchsorted(self.module_indices, chunk.modules)
        rows = to_slice_if_contiguous(row_indices)
        for key, entry in self.group.state.items():
            if isinstance(entry, list):
                for row, array in zip(row_indices, chunk.lists[key], strict=True):
                    entry[row] = array.copy()
            else:
                entry[rows] = chunk.arrays[key]
        for port, buffer in self.output_channel.buffers.items():
            buffer[0, rows] = chunk.outputs[port]


def _find_ranges(is_selected: Array) -> Array:
    return np.flatnonzero(np.diff(is_selected, prepend=False, append=False)).reshape(-1, 2)


def _check_chunk_layout(model_name: str, chunk: StateChunk, template: StateChunk) -> None:
    _check_keys(model_name, "arrays", chunk.arrays, template.arrays)
    _check_keys(model_name, "lists", chunk.lists, template.lists)
    _check_keys(model_name, "outputs", chunk.outputs, template.outputs)
    for arrays, templates in ((chunk.arrays, template.arrays), (chunk.outputs, template.outputs)):
        for key, expected in templates.items():
            shape = (len(chunk.modules), *expected.shape[1:])
            check_state_layout(model_name, key, arrays[key], expected.dtype, shape)


def _check_keys(
    model_name: str, section: str, actual: Mapping[str, Any], expected: Mapping[str, Any]
) -> None:
    if missing_keys := expected.keys() - actual.keys():
        raise StateError(model_name, min(missing_keys), f"missing from the saved {section}")
    if unknown_keys := actual.keys() - expected.keys():
        problem = f"not one of the model's {section} ({', '.join(expected) or 'none'})"
        raise StateError(model_name, min(unknown_keys), problem)
