"""The standalone spatial pooler."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.htm.standalone import StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Pooler
from cortex.models.htm.base import Layout
from cortex.models.htm.pooler import Shape
from cortex.protocol import Array, PositiveInt
from cortex.protocol.params import validate_argument


class SpatialPooler(StandaloneModule[Pooler, kernels.PoolerKernel]):
    """Maps an input pattern to a sparse set of columns.

    Parameters
    ----------
    inputs : int or (int, int)
        The number of input bits, or their height and width.
    columns : int or (int, int), default 2048
        The number of columns, or their height and width.
    seed : int, default 0
        The seed of all random choices.
    **params
        The parameters of `Pooler`.

    Attributes
    ----------
    model : Pooler
        The validated parameters.
    """

    def __init__(
        self,
        inputs: int | tuple[int, int],
        columns: int | tuple[int, int] = 2048,
        seed: int = 0,
        **params: Any,
    ) -> None:
        inputs = validate_argument("inputs", inputs, Shape)
        if isinstance(inputs, tuple):
            params["input_shape"] = inputs
            inputs = prod(inputs)
        super().__init__(
            Pooler(columns, **params),
            Layout(validate_argument("inputs", inputs, PositiveInt)),
            seed,
        )

    def step(self, active: ArrayLike, learn: bool = True, inhibition: int = 0) -> Array:
        """Compute the active columns for one input.

        Parameters
        ----------
        active : array-like of int, shape (active_count,)
            The indices of the active input bits.
        learn : bool, default True
            Whether to learn from this step.
        inhibition : {0, 1, 2}, default 0
            The output of an `AttentionGate`. A nonzero value disables learning.

        Returns
        -------
        ndarray of int32, shape (winner_count,)
            The active columns, ascending.
        """
        return self._kernel.step_columns(active, learn, inhibition)

    @property
    def permanences(self) -> Array:
        """Float array of shape (columns, inputs), with NaN outside a column's potential pool."""
        fixed_point = self._kernel.state["permanences"][:, : self._layout.inputs]
        return np.where(fixed_point < 0, np.nan, fixed_point / kernels.PROXIMAL_PERMANENCE_SCALE)

    @property
    def overlaps(self) -> Array:
        """Int array of shape (columns,): the connected synapses from the last input."""
        return self._kernel.get_overlaps()

    @property
    def boosts(self) -> Array:
        """Float array of shape (columns,): the factors by which overlaps are multiplied."""
        return self._kernel.get_boosts()

    @property
    def duty_cycles(self) -> Array:
        """Float array of shape (columns,): the running mean of each column's activity."""
        return self._kernel.state["duty"].copy()
