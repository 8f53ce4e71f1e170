"""The standalone anomaly likelihood."""

from typing import Any

from cortex.htm.standalone import StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Likelihood
from cortex.models.htm.base import Layout
from cortex.models.htm.encoders.conversions import convert_to_float


class AnomalyLikelihood(StandaloneModule[Likelihood, kernels.LikelihoodKernel]):
    """Converts the raw anomalies of a temporal memory to a measure of how unusual they are.

    Parameters
    ----------
    **params
        The parameters of `Likelihood`.

    Attributes
    ----------
    model : Likelihood
        The validated parameters.
    """

    def __init__(self, **params: Any) -> None:
        super().__init__(Likelihood(**params), Layout(values=1))

    def step(self, anomaly: float | None, learn: bool = True) -> float:
        """Process one raw anomaly.

        Parameters
        ----------
        anomaly : float or None
            From 0 to 1, or None if it is missing.
        learn : bool, default True
            Whether to learn from this step.

        Returns
        -------
        float
            The likelihood, from 0 to 1. It is 0.5 during warm-up and for a missing value.
        """
        self._kernel.set_value(0, convert_to_float(anomaly))
        self._kernel.step_values(learn)
        return self._kernel.likelihood

    @property
    def score(self) -> float:
        """The last likelihood on a log scale: 0.5 at 0.99999, and 1 at 1 - 1e-10."""
        return self._kernel.anomaly
