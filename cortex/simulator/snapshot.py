"""A copy of a trained network that can be stored, and that keeps no actor alive between calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import msgspec

from cortex.errors import StateError
from cortex.network import Network
from cortex.protocol import State
from cortex.simulator.placement import Actors
from cortex.simulator.simulator import Simulator
from cortex.storage.module_file import StateRecord


class SnapshotRecord(msgspec.Struct):
    network: dict[str, Any]
    levels: dict[str, StateRecord]


class NetworkSnapshot:
    """A network, and the state of each of its levels by name."""

    def __init__(self, network: Network, state: dict[str, State]) -> None:
        self.network = network
        self.state = state
        self._lock = Lock()
        self._idle_simulator: Simulator | None = None

    @classmethod
    def from_simulator(cls, sim: Simulator) -> NetworkSnapshot:
        return cls(sim.network, {level: sim.state(level) for level in sim.network.index})

    @classmethod
    def from_record(cls, record: SnapshotRecord) -> NetworkSnapshot:
        """Raise unless `record` has a complete and valid state of every level."""
        state = {level: entries.copy_state() for level, entries in record.levels.items()}
        snapshot = cls(Network.from_table(record.network), state)
        with snapshot.create_simulator() as sim:
            for level in sim.network.levels:
                if missing_keys := sim.state(level.name).keys() - state.get(level.name, {}).keys():
                    raise StateError(level.model.model_name, min(missing_keys), "missing")
        return snapshot

    def to_record(self) -> SnapshotRecord:
        levels = {level: StateRecord.from_state(state) for level, state in self.state.items()}
        return SnapshotRecord(self.network.to_table(), levels)

    def create_simulator(self, actors: Actors = 0, cluster: str | None = None) -> Simulator:
        """Return a new simulator with this state. The caller closes it."""
        sim = Simulator(self.network, actors, cluster)
        for level, entries in self.state.items():
            sim.set_state(level, entries)
        return sim

    @contextmanager
    def borrow_simulator(self, actors: Actors, cluster: str | None) -> Iterator[Simulator]:
        """Provide a simulator for steps with learning off. One in this process is reused."""
        if actors != 0 or cluster:
            with self.create_simulator(actors, cluster) as sim:
                yield sim
            return
        with self._lock:
            sim = self._idle_simulator or self.create_simulator()
            self._idle_simulator = None
            yield sim
            self._idle_simulator = sim  # not reached after an error, which may have closed it
