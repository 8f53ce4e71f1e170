"""Anomaly scores for one series, and for many in parallel."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cortex.engine.recording import Record
from cortex.errors import InputError, prefix_errors
from cortex.htm.standalone import StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Detector
from cortex.models.htm.base import Layout
from cortex.models.htm.detector import PART_NAMES
from cortex.models.htm.encoders.conversions import convert_to_float, convert_to_seconds
from cortex.network import Input, Level, Network
from cortex.protocol import Array
from cortex.simulator import Simulator
from cortex.simulator.placement import Actors

_MAX_SERIES_PER_NETWORK = 2048
_MAX_CHUNK_VALUES = 2**20  # over all series, in one call of `Simulator.run`
_MAX_PADDING_RATIO = 8  # of padded to actual rows in one network


class SeriesScores(NamedTuple):
    """The `anomaly` and `surprise` ports of one detector, by row."""

    scores: Array
    surprises: Array


class AnomalyDetector(StandaloneModule[Detector, kernels.DetectorKernel]):
    """Scores a series online, from 0 to 1. A score of at least 0.5 is an alarm.

    Parameters
    ----------
    **params
        The parameters of `Detector`.

    Attributes
    ----------
    model : Detector
        The validated parameters.
    """

    def __init__(self, **params: Any) -> None:
        super().__init__(Detector(**params), Layout(values=2))

    def step(self, value: float | None, time: Any = None, learn: bool = True) -> float:
        """Score one value.

        Parameters
        ----------
        value : float or None
            The measurement.
        time : datetime, str, float or None, default None
            Its time, as a datetime, an ISO string or seconds since any midnight. The time of day
            and the day of the week are used.
        learn : bool, default True
            Whether to learn from this step.

        Returns
        -------
        float
            The score, or NaN if `value` is None, NaN or infinite.
        """
        return self._score_row(convert_to_float(value), convert_to_seconds(time), learn)

    def run(self, values: ArrayLike, times: ArrayLike | None = None, learn: bool = True) -> Array:
        """Score consecutive values, as repeated calls of `step` do.

        Parameters
        ----------
        values : array-like of float, shape (row_count,)
            The measurements.
        times : array-like of shape (row_count,) or None, default None
            Their times.
        learn : bool, default True
            Whether to learn from the values.

        Returns
        -------
        ndarray of float32, shape (row_count,)
            The scores.
        """
        return self.score_rows(values, times, learn).scores

    def score_rows(
        self, values: ArrayLike, times: ArrayLike | None = None, learn: bool = True
    ) -> SeriesScores:
        """Do the same as `run`, but return each row's total evidence as well as its score."""
        rows = _stack_rows(values, times).tolist()
        results = [
            (self._score_row(value, time, learn), self._kernel.evidence) for value, time in rows
        ]
        return SeriesScores(*np.array(results, np.float32).reshape(-1, 2).T.copy())

    @property
    def parts(self) -> dict[str, float]:
        """The evidence that each surprise contributed to the last score, by name."""
        evidence = self._kernel.get_output(kernels.DETECTOR_PARTS_OUTPUT, np.float32)
        return dict(zip(PART_NAMES, evidence.tolist(), strict=True))

    def _score_row(self, value: float, seconds: float, learn: bool) -> float:
        self._kernel.set_value(0, value)
        self._kernel.set_value(1, seconds)
        self._kernel.step_values(learn)
        return self._kernel.anomaly


def score_series(
    values: Sequence[ArrayLike],
    times: Sequence[ArrayLike | None] | None = None,
    actors: Actors = 0,
    cluster: str | None = None,
    **params: Any,
) -> list[Array]:
    """Score independent series, with the same results as one `AnomalyDetector` each.

    Parameters
    ----------
    values : sequence of array-like of float
        One 1-D array per series. Lengths may differ.
    times : sequence of (array-like or None) or None, default None
        The times of each series.
    actors : int, "auto" or "per-module", default 0
        The number of Ray actors, as for `Simulator`. 0 runs in this process.
    cluster : str or None, default None
        The address of a Ray cluster, as for `Simulator`.
    **params
        The parameters of `Detector`.

    Returns
    -------
    list of ndarray of float32
        The scores of each series.
    """
    results = compute_series_scores(values, times, Detector(**params), actors, cluster)
    return [result.scores for result in results]


def compute_series_scores(
    values: Sequence[ArrayLike],
    times: Sequence[ArrayLike | None] | None,
    model: Detector,
    actors: Actors,
    cluster: str | None,
) -> list[SeriesScores]:
    """Do the same as `score_series`, but return the evidence as well as the scores."""
    if times is None:
        times = [None] * len(values)
    if len(times) != len(values):
        raise InputError(f"values has {len(values)} series, but times has {len(times)}")
    series = []
    for index, (series_values, series_times) in enumerate(zip(values, times, strict=True)):
        with prefix_errors(f"series {index}"):
            series.append(_stack_rows(series_values, series_times))
    scores: dict[int, SeriesScores] = {}
    for indices in _partition_series([len(rows) for rows in series]):
        batch_scores = _score_batch([series[index] for index in indices], model, actors, cluster)
        scores.update(zip(indices, batch_scores, strict=True))
    return [scores[index] for index in range(len(series))]


def _score_batch(
    batch: Sequence[Array], model: Detector, actors: Actors, cluster: str | None
) -> list[SeriesScores]:
    """Score each series as one module of a network. Shorter series are padded with NaN."""
    source = Input("series", (len(batch),), "dense", 2, number="float64")
    network = Network(source, Level("detectors", model, (1, len(batch))))
    record = Record("detectors", ports=("anomaly", "surprise"))
    max_length = max(len(rows) for rows in batch)
    chunk_length = _MAX_CHUNK_VALUES // len(batch)
    if isinstance(actors, int):
        actors = min(actors, len(batch))
    scores = [SeriesScores(*np.empty((2, len(rows)), np.float32)) for rows in batch]
    with Simulator(network, actors, cluster) as simulator:
        for start in range(0, max_length, chunk_length):
            stop = min(start + chunk_length, max_length)
            frames = np.full((stop - start, len(batch), 2), np.nan)
            chunks = [rows[start:stop] for rows in batch]
            for index, chunk in enumerate(chunks):
                frames[: len(chunk), index] = chunk
            ports = simulator.run(frames, record=record)["detectors"]
            for index, chunk in enumerate(chunks):
                scores[index].scores[start:stop] = ports.anomaly[: len(chunk), index]
                scores[index].surprises[start:stop] = ports.surprise[: len(chunk), index]
    return scores


def _partition_series(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yield the indices of batches of series whose lengths are similar enough to pad."""
    batch: list[int] = []
    row_count = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        padded_row_count = lengths[batch[0]] * len(batch) if batch else 0
        max_padded_row_count = _MAX_PADDING_RATIO * row_count + _MAX_CHUNK_VALUES
        if len(batch) == _MAX_SERIES_PER_NETWORK or padded_row_count > max_padded_row_count:
            yield sorted(batch)
            batch = []
            row_count = 0
        batch.append(index)
        row_count += lengths[index]
    if batch:
        yield sorted(batch)


def convert_to_array(values: ArrayLike) -> Array:
    """Return `values` as float64, with None as NaN, or raise `InputError`."""
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"values must be numbers: {error}") from None


def _stack_rows(values: ArrayLike, times: ArrayLike | None) -> Array:
    """Return a float array of shape (row_count, 2): each value, and its time in seconds."""
    numbers = convert_to_array(values)
    timestamps = np.full(numbers.shape, np.nan) if times is None else np.asarray(times)
    if numbers.ndim != 1 or timestamps.shape != numbers.shape:
        raise InputError(
            f"values and times must be 1-D and of equal length, got shapes {numbers.shape} "
            f"and {timestamps.shape}"
        )
    if timestamps.dtype.kind == "M":
        timestamps = (timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif timestamps.dtype.kind not in "iuf":
        timestamps = np.array(
            [convert_to_seconds(time) for time in timestamps.tolist()], np.float64
        )
    return np.column_stack([numbers, timestamps])
