"""Anomaly scores for several columns together."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from cortex.anomaly.series import AnomalyDetector, SeriesScores, convert_to_array
from cortex.errors import InputError
from cortex.htm.standalone import HtmRecord, StandaloneModule
from cortex.kernels import htm as kernels
from cortex.models.htm import Detector, Joint
from cortex.models.htm.base import Layout
from cortex.protocol import Array, PositiveInt
from cortex.protocol.params import validate_argument
from cortex.storage.module_file import Storable

ALARM_SCORE = 0.5
_MAX_NAMED_COLUMNS = 3


class JointScores(NamedTuple):
    """The results of a `JointDetector`. A missing value's score is NaN.

    Attributes
    ----------
    scores : ndarray of float32, shape (row_count,)
        The score of each row, from 0 to 1. A score of at least 0.5 is an alarm.
    column_scores : ndarray of float32, shape (row_count, column_count)
        The score of each column on its own.
    responsibilities : ndarray of float32, shape (row_count, column_count)
        Each column's share of a row's evidence. A row's shares sum to 1, or are all 0.
    """

    scores: Array
    column_scores: Array
    responsibilities: Array


def name_responsible_columns(shares: Array, names: Sequence[str]) -> str:
    """Return the names whose share is at least a third of the largest, in descending order."""
    columns = np.argsort(-shares, kind="stable")[:_MAX_NAMED_COLUMNS]
    return "; ".join(names[column] for column in columns if shares[column] > shares.max() / 3)


class JointModule(StandaloneModule[Joint, kernels.JointKernel]):
    """The module above the columns' detectors. It takes the parameters that they share."""

    def __init__(self, column_count: int, detector: Detector) -> None:
        params = {field.name: getattr(detector, field.name) for field in fields(Joint)}
        super().__init__(Joint(**params), Layout(values=2 * column_count))

    def run(self, values: Array, columns: Sequence[SeriesScores], learn: bool) -> JointScores:
        """Score `values`, (row_count, column_count), given the results of each column."""
        scores = np.empty(len(values), np.float32)
        evidence = np.empty(values.shape, np.float32)
        inputs = np.column_stack([values, *(column.surprises for column in columns)])
        for row, numbers in enumerate(inputs):
            for index, number in enumerate(numbers.tolist()):
                self._kernel.set_value(index, number)
            self._kernel.step_values(learn)
            scores[row] = self._kernel.anomaly
            evidence[row] = self._kernel.get_output(kernels.DETECTOR_PARTS_OUTPUT, np.float32)
        totals = evidence.sum(axis=1, keepdims=True)
        shares = np.divide(evidence, totals, out=np.zeros_like(evidence), where=totals > 0)
        return JointScores(scores, np.column_stack([column.scores for column in columns]), shares)


class _JointRecord(msgspec.Struct):
    columns: list[HtmRecord]
    joint: HtmRecord


class JointDetector(Storable[_JointRecord]):
    """Scores rows of several columns online: each column alone, and their joint state.

    Parameters
    ----------
    columns : int
        The number of columns.
    **params
        The parameters of `Detector`. Those that `Joint` also has apply to it too.

    Attributes
    ----------
    detectors : list of AnomalyDetector
        The detector of each column.
    """

    _record_type = _JointRecord

    def __init__(self, columns: int, **params: Any) -> None:
        column_count = validate_argument("columns", columns, PositiveInt)
        self._joint = JointModule(column_count, Detector(**params))
        self._detectors = [AnomalyDetector(**params) for _ in range(column_count)]

    @property
    def detectors(self) -> list[AnomalyDetector]:
        return self._detectors

    def run(
        self, values: ArrayLike, times: ArrayLike | None = None, learn: bool = True
    ) -> JointScores:
        """Score consecutive rows. The results do not depend on how rows are split into calls.

        Parameters
        ----------
        values : array-like of float, shape (row_count, column_count)
            The measurements, NaN where missing.
        times : array-like of shape (row_count,) or None, default None
            Their times, as for `AnomalyDetector.step`.
        learn : bool, default True
            Whether to learn from the rows.

        Returns
        -------
        JointScores
            The joint scores, the columns' scores, and the columns' responsibilities.
        """
        numbers = convert_to_array(values)
        if numbers.shape[1:] != (len(self._detectors),):
            raise InputError(
                f"values has shape {numbers.shape}; expected (row_count, {len(self._detectors)})"
            )
        columns = [
            detector.score_rows(column_values, times, learn)
            for detector, column_values in zip(self._detectors, numbers.T, strict=True)
        ]
        return self._joint.run(numbers, columns, learn)

    def reset(self) -> None:
        """End the current sequence. Learned state is kept."""
        self._joint.reset()
        for detector in self._detectors:
            detector.reset()

    def export_record(self) -> _JointRecord:
        columns = [detector.export_record() for detector in self._detectors]
        return _JointRecord(columns, self._joint.export_record())

    def _import_record(self, record: _JointRecord) -> None:
        self._joint = JointModule.from_record(record.joint)
        self._detectors = [AnomalyDetector.from_record(column) for column in record.columns]
