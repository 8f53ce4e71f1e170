"""Scores for groups of table rows: in one batch, or online with a state that can be saved."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from cortex.anomaly.joint import JointModule, JointScores
from cortex.anomaly.series import AnomalyDetector, SeriesScores, compute_series_scores
from cortex.anomaly.times import SECONDS_PER_DAY
from cortex.htm.standalone import HtmRecord
from cortex.models.htm import Detector
from cortex.protocol import Array
from cortex.simulator.placement import Actors
from cortex.storage.module_file import Storable

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RowGroup:
    """The value columns of a table, restricted to the rows with one cell in its `by` column."""

    name: str  # that cell; "" without a `by` column
    column_names: list[str]  # unique
    row_indices: Array
    values: Array  # (rows, columns)
    times: Array  # in seconds, or NaN

    def drop_rows(self, count: int) -> RowGroup:
        """Return the group without its first `count` rows."""
        indices, values, times = self.row_indices[count:], self.values[count:], self.times[count:]
        return replace(self, row_indices=indices, values=values, times=times)

    def hash_row(self, row: int) -> int:
        return xxh3_64_intdigest(self.values[row].tobytes())


class ScoredGroup(NamedTuple):
    group: RowGroup
    results: JointScores


def score_groups(
    groups: Sequence[RowGroup], model: Detector, actors: Actors = 0, cluster: str | None = None
) -> list[ScoredGroup]:
    """Score each group from its start. The columns of all groups can run in parallel."""
    values = [column for group in groups for column in group.values.T]
    times = [group.times for group in groups for _ in group.column_names]
    columns = iter(compute_series_scores(values, times, model, actors, cluster))
    scored_groups = []
    for group in groups:
        count = len(group.column_names)
        joint = JointModule(count, model) if count > 1 else None
        scored_groups.append(_combine_columns(group, list(islice(columns, count)), joint))
    return scored_groups


def _combine_columns(
    group: RowGroup, columns: Sequence[SeriesScores], joint: JointModule | None
) -> ScoredGroup:
    """Return the scores of `joint` or, without it, those of the only column, if there is one."""
    if joint is not None:
        return ScoredGroup(group, joint.run(group.values, columns, learn=True))
    scores = columns[0].scores if columns else np.full(len(group.values), np.nan)
    column_scores = np.broadcast_to(scores[:, None], group.values.shape)
    return ScoredGroup(group, JointScores(scores, column_scores, np.ones(group.values.shape)))


class _Position(msgspec.Struct):
    """The end of the rows of one group that were scored."""

    time: float = -np.inf  # that of the last row with a date
    row_hashes: set[int] = msgspec.field(default_factory=set)  # of the rows at that time


@dataclass
class _GroupDetectors:
    columns: dict[str, AnomalyDetector] = field(default_factory=dict)
    joint: JointModule | None = None
    joint_names: list[str] = field(default_factory=list)
    position: _Position = field(default_factory=_Position)


class _GroupRecord(msgspec.Struct):
    columns: dict[str, HtmRecord]
    joint: HtmRecord | None
    joint_names: list[str]
    time: float
    row_hashes: list[int]


class _TableRecord(msgspec.Struct):
    params: dict[str, Any]
    groups: dict[str, _GroupRecord]


class TableDetector(Storable[_TableRecord]):
    """The detectors of every group and column of a table: what `cortex anomaly --state` saves.

    Parameters
    ----------
    model : Detector
        The parameters of every detector.

    Attributes
    ----------
    model : Detector
        The same.
    """

    _record_type = _TableRecord

    def __init__(self, model: Detector) -> None:
        self.model = model
        self._groups: dict[str, _GroupDetectors] = {}
        self._loaded_positions: dict[str, _Position] = {}  # of groups without a new row so far
        self._update_count = 0

    @property
    def update_count(self) -> int:
        """The number of calls of `score_group` that have started on this object."""
        return self._update_count

    def count_known_rows(self, group: RowGroup) -> int:
        """Return the number of leading rows of `group` that were scored before the last load."""
        position = self._loaded_positions.get(group.name)
        if position is None:
            return 0
        for row, time in enumerate(group.times.tolist()):
            is_last_row = time == position.time and group.hash_row(row) in position.row_hashes
            if not (is_last_row or SECONDS_PER_DAY <= time < position.time):
                del self._loaded_positions[group.name]
                return row
        return len(group.times)

    def score_group(self, group: RowGroup) -> ScoredGroup:
        """Score and learn the next rows of one group. Columns are matched by name."""
        self._update_count += 1
        detectors = self._groups.setdefault(group.name, _GroupDetectors())
        columns = []
        for name, values in zip(group.column_names, group.values.T, strict=True):
            if name not in detectors.columns:
                detectors.columns[name] = AnomalyDetector(**self.model.to_table())
            columns.append(detectors.columns[name].score_rows(values, group.times))
        if group.column_names != detectors.joint_names:
            if detectors.joint is not None:
                _logger.info("the scored columns changed, so their joint state is learned anew")
            detectors.joint = JointModule(len(columns), self.model) if len(columns) > 1 else None
            detectors.joint_names = group.column_names
        _advance_position(detectors.position, group)
        return _combine_columns(group, columns, detectors.joint)

    def export_record(self) -> _TableRecord:
        groups = {
            name: _GroupRecord(
                {key: detector.export_record() for key, detector in group.columns.items()},
                None if group.joint is None else group.joint.export_record(),
                group.joint_names,
                group.position.time,
                sorted(group.position.row_hashes),
            )
            for name, group in self._groups.items()
        }
        return _TableRecord(self.model.to_table(), groups)

    def _import_record(self, record: _TableRecord) -> None:
        TableDetector.__init__(self, Detector.from_table(record.params))
        for name, group in record.groups.items():
            position = _Position(group.time, set(group.row_hashes))
            self._loaded_positions[name] = position
            self._groups[name] = _GroupDetectors(
                {key: AnomalyDetector.from_record(entry) for key, entry in group.columns.items()},
                None if group.joint is None else JointModule.from_record(group.joint),
                group.joint_names,
                position,
            )


def _advance_position(position: _Position, group: RowGroup) -> None:
    """Move `position` to the last row with a date. One wrong date must not block later input."""
    dated_times = group.times[group.times >= SECONDS_PER_DAY]
    if not len(dated_times):
        return
    if dated_times[-1] != position.time:
        position.time = float(dated_times[-1])
        position.row_hashes = set()
    last_rows = np.flatnonzero(group.times == position.time).tolist()
    position.row_hashes.update(map(group.hash_row, last_rows))
