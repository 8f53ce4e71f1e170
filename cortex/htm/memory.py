"""The standalone temporal memory."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import ConfigError, InputError
from cortex.htm.standalone import StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Memory
from cortex.models.htm.base import Layout, read_counter
from cortex.protocol import Array, NonNegativeInt, PositiveInt
from cortex.protocol.params import validate_argument

# A prebuilt dtype avoids a conversion in every step.
_INT32 = np.dtype(np.int32)
_BOOL = np.dtype(bool)

_DENSITY_CHECK_STEP = 100  # the step at which input that is too sparse causes a warning


class Synapses(NamedTuple):
    """The synapses of one segment.

    Attributes
    ----------
    cells : ndarray of int, shape (synapse_count,)
        The source cells, ascending. External bits are numbered after the memory's cells.
    permanences : ndarray of float, shape (synapse_count,)
        Their permanences, from 0 to 1.
    """

    cells: Array
    permanences: Array


class TemporalMemory(StandaloneModule[Memory, kernels.MemoryKernel]):
    """The standard HTM temporal memory. Cell k of column c has the index c * cells + k.

    Parameters
    ----------
    columns : int, default 2048
        The number of columns.
    cells : int, default 32
        The number of cells per column.
    seed : int, default 0
        The seed of all random choices.
    external : int, default 0
        The number of external context bits.
    **params
        The parameters of `Memory`.

    Attributes
    ----------
    model : Memory
        The validated parameters.
    """

    _step_count = 0

    def __init__(
        self, columns: int = 2048, cells: int = 32, seed: int = 0, external: int = 0, **params: Any
    ) -> None:
        layout = Layout(
            validate_argument("columns", columns, PositiveInt),
            validate_argument("external", external, NonNegativeInt),
        )
        super().__init__(Memory(cells, **params), layout, seed)

    def step(
        self,
        active: ArrayLike,
        learn: bool = True,
        external: ArrayLike | None = None,
        inhibition: int = 0,
    ) -> None:
        """Activate cells for one input, and predict the next.

        Parameters
        ----------
        active : array-like of int, shape (active_count,)
            The indices of the active input bits.
        learn : bool, default True
            Whether to learn from this step.
        external : array-like of int or None, default None
            The active external bits, which join the previous step's cells as context.
        inhibition : {0, 1, 2}, default 0
            The output of an `AttentionGate`. 1 disables learning, and 2 skips the step.
        """
        self._kernel.step_bits(active, learn, external, inhibition)
        self._step_count += 1
        if self._step_count == _DENSITY_CHECK_STEP:
            self._warn_if_too_sparse()

    def _warn_if_too_sparse(self) -> None:
        counters = self._kernel.state["beat"]
        bit_count = read_counter(counters, kernels.MEMORY_COUNTERS_DTYPE, "max_active_bits")
        if not bit_count:
            return
        try:
            self.model.check_can_predict(bit_count, f"no step has had over {bit_count} active bits")
        except ConfigError as error:
            warnings.warn(str(error), stacklevel=3)

    def predict(self, external: ArrayLike) -> Array:
        """Recompute the predictions for a next step that has external input.

        Parameters
        ----------
        external : array-like of int, shape (active_count,)
            The indices of the active external bits.

        Returns
        -------
        ndarray of int, shape (predicted_count,)
            The predicted columns, ascending.
        """
        self._kernel.predict_with_external(external)
        return self.predicted

    @property
    def anomaly(self) -> float:
        """The fraction of the last step's active columns that were not predicted."""
        return self._kernel.anomaly

    @property
    def predicted(self) -> Array:
        """The columns that are predicted for the next step, ascending."""
        return self._kernel.get_output(kernels.MEMORY_PREDICTED_OUTPUT, _BOOL).nonzero()[0]

    @property
    def active_cells(self) -> Array:
        """The indices of the active cells, ascending."""
        return self._kernel.get_output(kernels.MEMORY_CELLS_OUTPUT, _INT32)

    @property
    def winner_cells(self) -> Array:
        """The indices of the cells that new synapses can connect to, ascending."""
        return self._kernel.get_output(kernels.MEMORY_WINNERS_OUTPUT, _INT32)

    @property
    def predictive_cells(self) -> Array:
        """The indices of the cells that have an active segment, ascending."""
        return np.unique(self.cell_of(self.active_segments))

    @property
    def active_segments(self) -> Array:
        """The indices of the segments that reach `activation_threshold`, ascending."""
        return self._kernel.get_active_segments()

    @property
    def segment_count(self) -> int:
        """The number of segments."""
        return self.model.count_totals(self._kernel.state)["segments"]

    @property
    def synapse_count(self) -> int:
        """The number of synapses, connected or not."""
        return self.model.count_totals(self._kernel.state)["synapses"]

    def segments(self, cell: int | None = None) -> Array:
        """List segments. The index of a destroyed segment is reused.

        Parameters
        ----------
        cell : int or None, default None
            The cell whose segments are listed, or None for all cells.

        Returns
        -------
        ndarray of int, shape (segment_count,)
            The segment indices, ascending.
        """
        table = self._get_segment_table()
        is_selected = table["block_count"] > 0
        if cell is not None:
            is_selected &= table["cell"] == cell
        return np.flatnonzero(is_selected)

    def cell_of(self, segments: ArrayLike) -> Array:
        """Return the cell to which each segment belongs.

        Parameters
        ----------
        segments : int or array-like of int
            The indices of existing segments.

        Returns
        -------
        ndarray of int32
            The cell indices, in the shape of `segments`.
        """
        return np.asarray(self._get_segment_records(segments))["cell"].astype(np.int32)

    def synapses(self, segment: int) -> Synapses:
        """Return the synapses of one segment.

        Parameters
        ----------
        segment : int
            The index of an existing segment.

        Returns
        -------
        Synapses
            The source cells and their permanences.
        """
        record = self._get_segment_records(validate_argument("segment", segment, int))
        start = int(record["first_block"])
        blocks = self._kernel.state["synapses"][start : start + int(record["block_count"])]
        packed = blocks.ravel()[: int(record["synapse_count"])]
        permanences, cells = np.divmod(packed.astype(np.int64), 2**kernels.CELL_BITS)
        order = np.argsort(cells)
        return Synapses(cells[order], permanences[order] / kernels.DISTAL_PERMANENCE_SCALE)

    def _get_segment_table(self) -> Array:
        """Return a structured view. It must not outlive the call: a step can resize its base."""
        return self._kernel.state["segments"].view(kernels.SEGMENT_DTYPE).ravel()

    def _get_segment_records(self, segments: ArrayLike) -> Array:
        table = self._get_segment_table()
        indices = np.asarray(segments, np.int64)
        records = table.take(indices, mode="clip")
        is_invalid = (indices < 0) | (indices >= len(table)) | (records["block_count"] == 0)
        if is_invalid.any():
            raise InputError(f"there is no segment {indices[is_invalid][0]}")
        return records
