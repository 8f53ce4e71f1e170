"""The base class of HTM modules that are stepped without a network or simulator."""

from typing import Any, cast

import msgspec
import numpy as np

from cortex.kernels import htm as kernels
from cortex.models.htm.base import HtmModel, Layout
from cortex.protocol import Array, NonNegativeInt
from cortex.protocol.group import derive_module_keys
from cortex.protocol.machine import require_memory
from cortex.protocol.model import find_model
from cortex.protocol.params import validate_argument
from cortex.storage.module_file import Storable


class HtmRecord(msgspec.Struct):
    model: str
    params: dict[str, Any]
    layout: Layout
    seed: int
    state: dict[str, np.ndarray]
    extra: list[Any]
    anomaly: float = 0.0  # of the last step; it is an output, and so not in `state`


class StandaloneModule[M: HtmModel, K: kernels.Module](Storable[HtmRecord]):
    """One module that runs the same kernel as a level of `model`. It can be saved and pickled."""

    _record_type = HtmRecord

    def __init__(
        self, model: M, layout: Layout, seed: int = 0, state: dict[str, Array] | None = None
    ) -> None:
        self.model = model
        self._layout = layout
        self._seed = validate_argument("seed", seed, NonNegativeInt)
        self._extra: list[Any] = []  # plain values of a subclass that are saved
        model.create_ports(layout)  # validates the layout
        require_memory("the module", model.estimate_module_bytes(layout), "make it smaller")
        random_key = int(derive_module_keys(self._seed, "solo", np.zeros(1, np.int64))[0])
        self._kernel = cast(K, model.kernel_class(model, layout, random_key, state or {}))

    def reset(self) -> None:
        """End the current sequence. Learned state is kept."""
        self._kernel.reset_episode()

    @property
    def nbytes(self) -> int:
        """The total size of the state arrays, in bytes."""
        return sum(entry.nbytes for entry in self._kernel.state.values())

    def export_record(self) -> HtmRecord:
        model, state = self.model, dict(self._kernel.state)
        params, anomaly = model.to_table(), self._kernel.anomaly
        return HtmRecord(
            model.model_name, params, self._layout, self._seed, state, self._extra, anomaly
        )

    def _import_record(self, record: HtmRecord) -> None:
        model = cast(M, find_model(record.model).from_table(record.params))
        state = {key: array.copy() for key, array in record.state.items()}
        StandaloneModule.__init__(self, model, record.layout, record.seed, state)
        self._extra = list(record.extra)
        self._kernel.anomaly = record.anomaly

    def __repr__(self) -> str:
        counts = self.model.count_totals(self._kernel.state).items()
        details = [f"{self._layout.inputs:,} inputs"] if self._layout.inputs else []
        details += [f"{count:,} {name}" for name, count in counts]
        return f"<{type(self).__name__} {', '.join(details)}".rstrip() + ">"
