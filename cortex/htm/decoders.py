"""The standalone classifier and n-step predictor."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import InputError
from cortex.htm.standalone import StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Decoder
from cortex.models.htm.base import Layout, read_counter
from cortex.models.htm.encoders.conversions import convert_to_float
from cortex.protocol import PositiveInt
from cortex.protocol.params import validate_argument

Label = str | int | float | bool


class _StandaloneDecoder(StandaloneModule[Decoder, kernels.DecoderKernel]):
    """Without a resolution, the kernel's label is an index into `_extra`, the list of labels."""

    _label_indices: dict[Label, int]

    def __init__(self, inputs: int, **params: Any) -> None:
        super().__init__(
            Decoder(**params), Layout(validate_argument("inputs", inputs, PositiveInt), values=1)
        )

    @property
    def labels(self) -> list[Any]:
        """The labels, or the centres of the buckets, in order of first occurrence."""
        state = self._kernel.state
        count = read_counter(state["tally"], kernels.DECODER_COUNTERS_DTYPE, "label_count")
        numbers = state["labels"].ravel()[:count].tolist()
        return numbers if self.model.resolution else [self._extra[int(index)] for index in numbers]

    @property
    def chances(self) -> dict[Any, float]:
        """The probability of each label in the last prediction."""
        probabilities = self._kernel.get_output(kernels.DECODER_PROBABILITIES_OUTPUT, np.float32)
        return dict(zip(self.labels, probabilities.tolist(), strict=False))

    def _step_kernel(self, active: ArrayLike, label: Any, learn: bool) -> None:
        number = (
            convert_to_float(label) if self.model.resolution else self._encode_label(label, learn)
        )
        self._kernel.set_value(0, number)
        self._kernel.step_bits(active, learn)

    def _encode_label(self, label: Any, learn: bool) -> float:
        """Return the index of `label`, which is added if new, or NaN if it is not to be learned."""
        label = label.item() if isinstance(label, np.generic) else label
        if label is None or label != label or not learn:
            return math.nan
        if not isinstance(label, Label):
            raise InputError(f"a label must be a string or a number, got {label!r:.60}")
        if "_label_indices" not in vars(self):  # loading restores only `_extra`
            self._label_indices = {known: index for index, known in enumerate(self._extra)}
        if label not in self._label_indices:
            self._label_indices[label] = len(self._extra)
            self._extra.append(label)
        return self._label_indices[label]

    def _get_prediction(self) -> Any:
        number = float(self._kernel.get_output(kernels.DECODER_MEDIAN_OUTPUT, np.float64)[0])
        if math.isnan(number):
            return None
        return number if self.model.resolution else self._extra[int(number)]


class Classifier(_StandaloneDecoder):
    """Learns to map sparse patterns to labels, by online softmax regression.

    Parameters
    ----------
    inputs : int
        The number of input bits.
    **params
        The parameters of `Decoder`.

    Attributes
    ----------
    model : Decoder
        The validated parameters.
    """

    def learn(self, active: ArrayLike, label: Label) -> None:
        """Train on one pattern.

        Parameters
        ----------
        active : array-like of int, shape (active_count,)
            The indices of the active input bits.
        label : str, int, float or bool
            Its label.
        """
        self._step_kernel(active, label, True)

    def predict(self, active: ArrayLike) -> Any:
        """Classify one pattern, and update `chances`.

        Parameters
        ----------
        active : array-like of int, shape (active_count,)
            The indices of the active input bits.

        Returns
        -------
        str, int, float, bool or None
            The most probable label, or None if no label was learned.
        """
        self._kernel.infer_label(active)
        return self._get_prediction()


class Predictor(_StandaloneDecoder):
    """Predicts the label or, with `resolution`, the number that follows a pattern.

    Parameters
    ----------
    inputs : int
        The number of input bits.
    steps : int, default 1
        The prediction horizon.
    **params
        The parameters of `Decoder`.

    Attributes
    ----------
    model : Decoder
        The validated parameters.
    """

    def __init__(self, inputs: int, steps: int = 1, **params: Any) -> None:
        super().__init__(inputs, steps=validate_argument("steps", steps, PositiveInt), **params)

    def step(self, active: ArrayLike, value: Any = None, learn: bool = True) -> Any:
        """Process one step, and predict the value `steps` steps ahead.

        Parameters
        ----------
        active : array-like of int, shape (active_count,)
            The indices of the active input bits.
        value : str, int, float, bool or None, default None
            The value of this step, or None if it is missing.
        learn : bool, default True
            Whether to learn from this step.

        Returns
        -------
        str, int, float, bool or None
            The most probable label or, with `resolution`, the median. None if no value was learned.
        """
        self._step_kernel(active, value, learn)
        return self._get_prediction()
