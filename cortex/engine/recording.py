"""The specification of what to record, and the results that hold the recordings."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cortex.errors import ConfigError, UnknownNameError, prefix_errors
from cortex.network import Network
from cortex.network.parts import Name
from cortex.protocol import Array, NonNegativeInt, Params, Port, PositiveInt


class Record(Params):
    """Selects the modules, steps and ports to record from one level.

    Parameters
    ----------
    level : str
        The name of the level.
    modules : sequence of int, optional
        Module indices, in strictly ascending order. Default: all modules.
    stride : int, default 1
        Record the steps that are multiples of `stride`.
    ports : sequence of str, optional
        Port names. Default: all ports.
    """

    level: Name
    modules: tuple[NonNegativeInt, ...] | None = None
    stride: PositiveInt = 1
    ports: tuple[str, ...] | None = None


class Selection:
    """A `Record` that has been validated against a network."""

    def __init__(self, network: Network, record: Record) -> None:
        level_size = network.get_level(record.level).modules
        self.name = record.level
        self.level_index = network.index[record.level]
        self.stride = record.stride
        self.modules = None if record.modules is None else np.array(record.modules, np.int64)
        self.count = level_size if self.modules is None else len(self.modules)  # of modules
        level_ports = network.ports[record.level]
        port_names = record.ports or level_ports
        with prefix_errors(f'recording of "{record.level}"'):
            if unknown_names := set(port_names) - level_ports.keys():
                raise UnknownNameError("port", min(unknown_names), level_ports)
            if self.modules is not None:
                _check_module_indices(self.modules, level_size)
        self.ports: dict[str, Port] = {name: level_ports[name] for name in port_names}
        self.shapes = {name: self._get_row_shape(port) for name, port in self.ports.items()}

    def rows(self, stop_step: int) -> int:
        """Return the number of recorded steps in [0, stop_step)."""
        return -(-stop_step // self.stride)

    def _get_row_shape(self, port: Port) -> tuple[int, ...]:
        is_scalar = port.width == 1 and port.kind in ("bits", "dense")
        return (self.count,) if is_scalar else (self.count, port.width)

    @property
    def bytes_per_step(self) -> float:
        return self.count * sum(port.nbytes for port in self.ports.values()) / self.stride

    def allocate_recording(self, steps: range) -> Recording:
        """Return an uninitialised recording for the multiples of `stride` in `steps`."""
        recorded_steps = range(self.rows(steps.start) * self.stride, steps.stop, self.stride)
        arrays = {
            name: np.empty((len(recorded_steps), *self.shapes[name]), port.dtype)
            for name, port in self.ports.items()
        }
        return Recording(recorded_steps, arrays)

    def write_rows(
        self, result: Result, first_step: int, columns: slice | Array, ports: Mapping[str, Array]
    ) -> None:
        """Copy one shard's rows of the window that starts at `first_step` into `result`."""
        recording = result[self.name]
        first_row = self.rows(first_step) - self.rows(recording.steps.start)
        for name, values in ports.items():
            target = recording.ports[name]
            rows = slice(first_row, first_row + len(values))
            target[rows, columns] = values if target.ndim == 3 else values[..., 0]


def allocate_result(selections: Sequence[Selection], steps: range) -> Result:
    """Return a result with an uninitialised recording of `steps` for each selection."""
    recordings = {selection.name: selection.allocate_recording(steps) for selection in selections}
    return Result(recordings, steps)


def select_sampled_rows(first_step: int, stride: int) -> slice:
    """Return the rows whose steps are multiples of `stride`, if row 0 is `first_step`."""
    return slice(-first_step % stride, None, stride)


def _check_module_indices(indices: Array, level_size: int) -> None:
    if not len(indices) or indices.max() >= level_size:
        raise ConfigError(f"modules must list indices from 0 to {level_size - 1}, got {indices}")
    if (np.diff(indices) <= 0).any():
        raise ConfigError(f"modules must be in strictly ascending order, got {indices}")


def select_recordings(network: Network, records: Sequence[str | Record] | None) -> list[Selection]:
    """Validate `records`, which are level names or `Record` objects. None selects all levels."""
    selections: dict[str, Selection] = {}
    for record in network.index if records is None else records:
        selection = Selection(network, record if isinstance(record, Record) else Record(record))
        if selection.name in selections:
            raise ConfigError(f'level "{selection.name}" is recorded twice')
        selections[selection.name] = selection
    return list(selections.values())


class Recording:
    """The recorded ports of one level. Each port is also an attribute, such as `.codes`.

    Attributes
    ----------
    steps : range
        The step of each row.
    ports : dict of str to ndarray
        By port name, an array of shape (steps, modules, width). A bits or dense port of width 1
        has no width axis, and the result of `Simulator.step` has no step axis.
    """

    def __init__(self, steps: range, ports: dict[str, Array]) -> None:
        self.steps = steps
        self.ports = ports

    def __getattr__(self, name: str) -> Array:
        ports: dict[str, Array] = vars(self).get("ports", {})  # absent during unpickling
        if name not in ports:
            raise AttributeError(str(UnknownNameError("port", name, ports)))
        return ports[name]

    def __repr__(self) -> str:
        ports = (f"{name}: {array.dtype}{array.shape}" for name, array in self.ports.items())
        return f"<Recording {', '.join(ports)}>"


class Result(Mapping[str, Recording]):
    """A mapping from level name to `Recording`: `result["L1"].codes` is one port of one level.

    Parameters
    ----------
    levels : dict of str to Recording
        The recordings, by level name.
    steps : range, default range(0)
        The steps that were run.

    Attributes
    ----------
    steps : range
        The steps that were run.
    history : dict of int to dict
        `Simulator.summary()` by step count. Filled only by `Simulator.stream(history=True)`.
    """

    def __init__(self, levels: dict[str, Recording], steps: range = range(0)) -> None:
        self._levels = levels
        self.steps = steps
        self.history: dict[int, dict[str, dict[str, float]]] = {}

    def __getitem__(self, name: str) -> Recording:
        if name not in self._levels:
            raise UnknownNameError("recorded level", name, self._levels)
        return self._levels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._levels)

    def __len__(self) -> int:
        return len(self._levels)

    def __repr__(self) -> str:
        return f"<Result {self._levels}>"
