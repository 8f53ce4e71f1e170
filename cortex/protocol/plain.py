"""Models in plain Python, and the adapter that steps their modules as a group."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import InputError, ModuleError, prefix_errors
from cortex.protocol.group import Group, PhasedGroup, Site
from cortex.protocol.inputs import as_array, convert_to_port
from cortex.protocol.model import Model
from cortex.protocol.ports import Array, Port, Role, Source

ModuleMemory = dict[str, Array]
PortRows = Mapping[str, ArrayLike]


class View:
    """What one module can read in one phase of one step.

    Attributes
    ----------
    module : int
        The module's index in its level.
    learn : bool
        Whether the level learns at this step.
    """

    def __init__(self, group: PlainGroup, index: int, row: int, learn: bool, phase: int) -> None:
        self._group, self._index, self._row, self._phase = group, index, row, phase
        self.module = int(group.site.modules[index])
        self.learn = learn

    def read(self, role: Role = "up") -> list[dict[str, Array]]:
        """Return the module's input.

        Parameters
        ----------
        role : {"up", "lateral", "down", "vote"}, default "up"
            Which subscriptions to read.

        Returns
        -------
        list of dict of str to array (units, width)
            For each subscription with that role, its rows by port.
        """
        feeds = (feed for feed in self._group.site.feeds if feed.source.role == role)
        return [feed.read(self._group.window, self._row, self._index) for feed in feeds]

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator whose numbers are the same on every placement."""
        key = int(self._group.site.keys[self._index])
        clock = self._group.window.clock(self._row, self.learn)
        return np.random.default_rng([key, clock, self._phase])


class PlainModel(Model):
    """The base class of models whose methods each handle one module.

    A subclass's annotated fields are its parameters. In every method, `memory` is the module's
    state, a dict of arrays that may be modified, and `view` is a `View` of its input.
    """

    def initial(self, sources: Sequence[Source], rng: np.random.Generator) -> PortRows:
        """Return a new module's memory. Its arrays may later change size; its keys may not."""
        return {}

    def clear(self, memory: ModuleMemory) -> None:
        """Reset activity at the start of an episode, and keep learned state."""

    def sense(self, memory: ModuleMemory, view: View) -> None:
        """Read the inputs, before any votes."""

    def offer(self, memory: ModuleMemory, view: View) -> PortRows:
        """Return this round's vote, by port."""
        return {}

    def hear(self, memory: ModuleMemory, view: View) -> None:
        """Process this round's votes, which `view.read("vote")` returns."""

    @abstractmethod
    def commit(self, memory: ModuleMemory, view: View) -> PortRows:
        """Learn if `view.learn`, and return the outputs by port. An omitted port is empty."""

    def state_bytes(self, sources: Sequence[Source]) -> int:
        memory = self.initial(sources, np.random.default_rng(0))
        return sum(_convert_memory_entry(key, memory[key]).nbytes for key in memory)

    def build(self, site: Site) -> Group:
        return PlainGroup(self, site)


class PlainGroup(PhasedGroup):
    """Calls a `PlainModel`'s methods once per module and phase."""

    def __init__(self, model: PlainModel, site: Site) -> None:
        super().__init__(site)
        self.model = model
        sources = [feed.source for feed in site.feeds]
        up_sources = [source for source in sources if source.role == "up"]
        self._output_ports, self._vote_ports = model.ports(up_sources), model.ballot(up_sources)
        memories = [model.initial(sources, np.random.default_rng(int(key))) for key in site.keys]
        self.state = {
            key: [_convert_memory_entry(key, memory[key]).copy() for memory in memories]
            for key in memories[0]
        }
        self.current_module: int | None = None  # the module whose method is running
        self._phase = 0  # counts the phases of a step, so that each draws different numbers

    def clear(self, row: int) -> None:
        self._call_modules("clear", lambda memory, _: self.model.clear(memory), row, False)

    def sense(self, row: int, learn: bool) -> None:
        self._phase = 0
        self._call_modules("sense", self.model.sense, row, learn)

    def offer(self, row: int, learn: bool) -> None:
        buffers = {name: data[0] for name, data in self.window.votes.items()}
        self._call_modules("offer", self.model.offer, row, learn, self._vote_ports, buffers)

    def hear(self, row: int, learn: bool) -> None:
        self._call_modules("hear", self.model.hear, row, learn)

    def commit(self, row: int, learn: bool) -> None:
        buffers = {name: data[row] for name, data in self.window.outputs.items()}
        self._call_modules("commit", self.model.commit, row, learn, self._output_ports, buffers)

    def _call_modules(
        self,
        method_name: str,
        method: Callable[[ModuleMemory, View], PortRows | None],
        row: int,
        learn: bool,
        ports: Mapping[str, Port] = {},
        buffers: Mapping[str, Array] = {},
    ) -> None:
        """Call `method` for each module, and write the rows that it returns to `buffers`."""
        self._phase += 1
        for index, module in enumerate(self.site.modules):
            memory = {key: values[index] for key, values in self.state.items()}
            self.current_module = int(module)
            try:
                rows = method(memory, View(self, index, row, learn, self._phase)) or {}
                self._store_memory(method_name, index, memory)
                _write_rows(method_name, rows, ports, buffers, index)
            except Exception as error:
                location = f"module {self.site.level}[{module}] at step {self.window.steps[row]}"
                raise ModuleError(f"{location}: {type(error).__name__}: {error}") from error
        self.current_module = None

    def _store_memory(self, method_name: str, index: int, memory: ModuleMemory) -> None:
        if changed_keys := memory.keys() ^ self.state:
            raise ValueError(
                f'{method_name}() added or removed the memory key "{min(changed_keys)}"; '
                f"the keys are those that initial() returns: {', '.join(self.state)}"
            )
        for key, value in memory.items():
            self.state[key][index] = _convert_memory_entry(key, value)


def _convert_memory_entry(key: str, value: ArrayLike) -> Array:
    """Return `value` as an array that a checkpoint can store."""
    try:
        array = as_array(value)
        if array.dtype.itemsize > 8:
            raise InputError(f"{array.dtype} is wider than 64 bits")
    except InputError as error:
        raise ModuleError(
            f'memory "{key}" is {value!r:.60}, which cannot be saved ({error}); '
            "use numbers or arrays of numbers"
        ) from None
    return array


def _write_rows(
    method_name: str,
    rows: PortRows,
    ports: Mapping[str, Port],
    buffers: Mapping[str, Array],
    index: int,
) -> None:
    """Write one module's `rows` to unit `index` of `buffers`, padded to the ports' widths."""
    if undeclared := rows.keys() - ports:
        declaring_method = "ballot" if method_name == "offer" else "ports"
        raise ValueError(
            f'{method_name}() returned port "{min(undeclared)}", which {declaring_method}() '
            f"does not declare (declared: {', '.join(ports) or 'none'})"
        )
    for name, port in ports.items():
        with prefix_errors(f'{method_name}() returned port "{name}"'):
            values = convert_to_port(as_array(rows.get(name, ())).ravel(), port, "its values")
            if len(values) > port.width:
                raise InputError(f"it has {len(values)} values, but its width is {port.width}")
        buffers[name][index, : len(values)] = values
        buffers[name][index, len(values) :] = port.empty
