"""The methods of `Simulator` that read and replace the state of a level."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cortex.errors import ArgumentTypeError, ConfigError
from cortex.messages import StateChunk
from cortex.protocol import NonNegativeInt, State
from cortex.protocol.params import validate_argument
from cortex.simulator.base import SimulatorBase, synchronized
from cortex.simulator.interrupts import DeferredInterrupt
from cortex.simulator.state import broadcast_module, merge_chunks, replace_entries


class StateAccess(SimulatorBase):
    @synchronized
    def state(self, level: str) -> State:
        """Return a copy of the state of a level.

        Parameters
        ----------
        level : str
            The name of the level.

        Returns
        -------
        dict of str to ndarray or list of ndarray
            By state key, an array of shape (modules, ...) or a list with one array per module.
        """
        return merge_chunks(self._read_chunks(level), self.network.get_level(level).modules)

    @synchronized
    def set_state(self, level: str, entries: Mapping[str, Any]) -> None:
        """Replace entries of the state of a level. If any is invalid, nothing changes.

        Parameters
        ----------
        level : str
            The name of the level.
        entries : mapping of str to array_like
            New values by state key, with the dtypes and shapes that `state` returns.
        """
        module_count = self.network.get_level(level).modules
        if not isinstance(entries, Mapping):
            raise ArgumentTypeError(f"entries must be a dict by state key, got {entries!r:.60}")
        originals = list(self._read_chunks(level))
        chunks = list(replace_entries(originals, module_count, entries))
        with DeferredInterrupt(), self._close_on_error():
            error = self.driver.replace_state(self.network.index[level], chunks, originals)
        if error:
            raise error

    @synchronized
    def share(self, level: str, module: int = 0) -> None:
        """Copy the state of one module to every module of its level.

        Parameters
        ----------
        level : str
            The name of the level.
        module : int, default 0
            The index of the module to copy.
        """
        module_count = self.network.get_level(level).modules
        if validate_argument("module", module, NonNegativeInt) >= module_count:
            raise ConfigError(f'level "{level}" has no module {module}: it has {module_count}')
        source_chunk = next(chunk for chunk in self._read_chunks(level) if module in chunk.modules)
        source = source_chunk.select_rows(np.flatnonzero(source_chunk.modules == module))
        self._write_chunks(broadcast_module(self._read_chunks(level), source))

    def _read_chunks(self, level_name: str) -> Iterator[StateChunk]:
        self._check_open()
        return self.driver.read_chunks([level_name])

    def _write_chunks(self, chunks: Iterable[StateChunk]) -> None:
        with DeferredInterrupt(), self._close_on_error():
            self.driver.restore_state(chunks)
