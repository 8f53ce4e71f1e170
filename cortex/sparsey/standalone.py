"""One module stepped by itself, with no network and no engine."""

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import StateError
from cortex.protocol.group import Feed, Site, Window, derive_module_keys
from cortex.protocol.inputs import as_frames, set_active_flags
from cortex.protocol.machine import require_memory
from cortex.protocol.model import Model
from cortex.protocol.params import NonNegativeInt, PositiveInt, validate_argument
from cortex.protocol.ports import Array, Port, Source
from cortex.protocol.state import check_state_layout
from cortex.storage.module_file import StateRecord

_WINDOW_BYTES = 2**18


class RunnerRecord(StateRecord):
    outputs: dict[str, np.ndarray]  # of the last step
    step_count: NonNegativeInt
    age: NonNegativeInt


class StandaloneRunner:
    """A module that reads a row of `inputs` bits and, if `recurrent`, its own last output."""

    def __init__(self, model: Model, inputs: int, recurrent: bool, seed: int) -> None:
        self._input_port = Port("bits", validate_argument("inputs", inputs, PositiveInt))
        sources = [Source("input", "up", {"bits": self._input_port}, 1)]
        ports = model.ports(sources)
        if validate_argument("recurrent", recurrent, bool):
            sources.append(Source("solo", "lateral", ports, 1, is_own_level=True))
        for source in sources:
            model.reads(source)
        require_memory("the module", model.state_bytes(sources), "make it smaller")
        row_count = 2 + _WINDOW_BYTES // sum(
            port.nbytes for port in (self._input_port, *ports.values())
        )
        outputs = {name: port.allocate_rows(row_count, 1) for name, port in ports.items()}
        self._input = self._input_port.allocate_rows(row_count, 1)
        data = ({"bits": self._input}, outputs)
        table = np.zeros((1, 1), np.int32)
        modules = np.zeros(1, np.int64)
        feeds = [Feed(source, table, data=data[i]) for i, source in enumerate(sources)]
        keys = derive_module_keys(validate_argument("seed", seed, NonNegativeInt), "solo", modules)
        self.group = model.build(Site("solo", modules, keys, feeds))
        self._window = Window(np.zeros(row_count, np.int64), np.zeros(row_count, np.int64), outputs)
        self._last_row = self._step_count = self._age = 0
        self._input_bytes = self._input.view(np.uint8)[:, 0]
        self.group.attach(self._window)

    def export_record(self) -> RunnerRecord:
        outputs = {port: rows[self._last_row] for port, rows in self._window.outputs.items()}
        state = StateRecord.from_state(self.group.state)
        return RunnerRecord(state.arrays, state.lists, outputs, self._step_count, self._age)

    def import_record(self, record: RunnerRecord) -> None:
        """Copy `record` into a new runner of the same model."""
        last_outputs = {port: rows[0] for port, rows in self._window.outputs.items()}
        for key, target in (self.group.state | last_outputs).items():
            stored = (record.arrays | record.outputs).get(key)
            if stored is None or isinstance(target, list):
                raise StateError("Sparsey", key, "the array is missing")
            check_state_layout("Sparsey", key, stored, target.dtype, target.shape)
            target[...] = stored
        self._step_count, self._age = record.step_count, record.age
        self.group.attach(self._window)

    def get_output(self, port: str) -> Array:
        """Return a view of `port` at the last step."""
        row: Array = self._window.outputs[port][self._last_row, 0]
        return row

    def reset_episode(self) -> None:
        self._age = 0

    def step_indices(self, active: ArrayLike, learn: bool) -> None:
        if self._last_row + 1 == len(self._input):
            self._rewind_window()
        row = self._last_row + 1
        set_active_flags(active, self._input_bytes[row])
        self._window.steps[row], self._window.ages[row] = self._step_count, self._age
        self._run_rows(1, learn)

    def run_frames(self, frames: ArrayLike, learn: bool, port: str) -> Array:
        """Step through `frames`, (steps, inputs), and return `port` as (steps, width)."""
        flags = as_frames(frames, (self._input_port.width,), self._input_port)
        outputs = self._window.outputs[port][:, 0]
        result = np.empty((len(flags), outputs.shape[1]), outputs.dtype)
        window_steps = len(self._input) - 1
        for start in range(0, len(flags), window_steps):
            self._rewind_window()
            count = min(len(flags) - start, window_steps)
            rows = slice(1, count + 1)
            self._input[rows, 0] = flags[start : start + count]
            self._window.steps[rows] = np.arange(self._step_count, self._step_count + count)
            self._window.ages[rows] = np.arange(self._age, self._age + count)
            self._run_rows(count, learn)
            result[start : start + count] = outputs[rows]
        return result

    def _run_rows(self, count: int, learn: bool) -> None:
        self.group.run(self._last_row + 1, self._last_row + 1 + count, learn)
        self._last_row += count
        self._step_count += count
        self._age += count

    def _rewind_window(self) -> None:
        """Move the last step's outputs to row 0, which holds the step before a window."""
        for data in self._window.outputs.values():
            data[0] = data[self._last_row]
        self._last_row = 0
