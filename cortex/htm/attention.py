"""The standalone attention gate."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.htm.standalone import StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Attention
from cortex.models.htm.base import Layout
from cortex.protocol import PositiveInt
from cortex.protocol.params import validate_argument


class AttentionGate(StandaloneModule[Attention, kernels.AttentionKernel]):
    """Computes the `inhibition` argument for the `step` of a pooler or memory.

    Parameters
    ----------
    inputs : int, default 2048
        The number of input bits.
    **params
        The parameters of `Attention`.

    Attributes
    ----------
    model : Attention
        The validated parameters.
    """

    def __init__(self, inputs: int = 2048, **params: Any) -> None:
        super().__init__(
            Attention(**params), Layout(validate_argument("inputs", inputs, PositiveInt))
        )

    def step(self, active: ArrayLike, learn: bool = True) -> int:
        """Classify one input.

        Parameters
        ----------
        active : array-like of int, shape (active_count,)
            The indices of the active input bits.
        learn : bool, default True
            Whether to learn from this step.

        Returns
        -------
        int
            1 for a new pattern, which may be noise; 2 for a habituated one; 0 otherwise.
        """
        self._kernel.step_bits(active, learn)
        return int(self._kernel.get_output(kernels.ATTENTION_INHIBITION_OUTPUT, np.uint8)[0])
