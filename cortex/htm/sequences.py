"""The standalone sequence predictor."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.htm.standalone import StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Sequences
from cortex.models.htm.base import Layout
from cortex.protocol import Array, PositiveInt
from cortex.protocol.params import validate_argument


class SequencePredictor(StandaloneModule[Sequences, kernels.SequencesKernel]):
    """Predicts each column's probability in the next step, also through repeated input.

    Parameters
    ----------
    columns : int, default 2048
        The number of columns.
    seed : int, default 0
        The seed of all random choices.
    **params
        The parameters of `Sequences`.

    Attributes
    ----------
    model : Sequences
        The validated parameters.
    """

    def __init__(self, columns: int = 2048, seed: int = 0, **params: Any) -> None:
        super().__init__(
            Sequences(**params), Layout(validate_argument("columns", columns, PositiveInt)), seed
        )

    def step(self, active: ArrayLike, learn: bool = True) -> None:
        """Process one input, and update `expected`, `anomaly` and `pattern`.

        Parameters
        ----------
        active : array-like of int, shape (active_count,)
            The indices of the active input bits.
        learn : bool, default True
            Whether to learn from this step.
        """
        self._kernel.step_bits(active, learn)

    @property
    def expected(self) -> Array:
        """Float32 array of shape (columns,): the probability of being active in the next step."""
        return self._kernel.get_output(kernels.SEQUENCES_EXPECTED_OUTPUT, np.float32)

    @property
    def predicted(self) -> Array:
        """The indices of the columns whose `expected` probability exceeds 0.5."""
        return np.flatnonzero(self.expected > 0.5)

    @property
    def anomaly(self) -> float:
        """From 0 to 1: high if improbable columns were active, or near-certain ones were not."""
        return self._kernel.anomaly

    @property
    def pattern(self) -> Array:
        """The columns of the pattern that the last input matched, or else that input's."""
        return np.flatnonzero(self._kernel.get_output(kernels.SEQUENCES_COLUMNS_OUTPUT, bool))
