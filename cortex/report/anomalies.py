"""The report of `cortex anomaly`: each series with its alarms, in one self-contained page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cortex.anomaly.groups import ScoredGroup
from cortex.anomaly.joint import ALARM_SCORE, name_responsible_columns
from cortex.anomaly.times import SECONDS_PER_DAY
from cortex.protocol import Array
from cortex.report.figures import STYLE
from cortex.report.page import encode_png, load_template

PAGE_START = b'<!doctype html>\n<meta name="generator" content="cortex anomaly">'
_MAX_SECTIONS = 24
_MAX_PLOTTED_COLUMNS = 8
_MAX_LISTED_ALARMS = 50


class _Series(NamedTuple):
    """All rows of one group. Columns that started late are NaN before that."""

    title: str
    column_names: list[str]
    positions: Array  # dates if every row has one, or else row numbers
    values: Array
    scores: Array
    responsibilities: Array


def render_anomaly_report(groups_by_source: Mapping[str, Sequence[ScoredGroup]]) -> bytes:
    """Return the HTML page. The batches of a stream's groups are joined by name."""
    batches = defaultdict(list)
    for source, scored_groups in groups_by_source.items():
        for scored in scored_groups:
            batches[f"{source}: {scored.group.name}".removesuffix(": ")].append(scored)
    all_series = [_join_batches(title, parts) for title, parts in batches.items()]
    all_series.sort(key=lambda series: -np.nan_to_num(series.scores).max(initial=0))
    sections = [
        {
            "title": series.title,
            "row_count": len(series.scores),
            "alarm_count": int((series.scores >= ALARM_SCORE).sum()),
            "figure": encode_png(_plot_series(series)),
            "alarms": _list_alarms(series),
        }
        for series in all_series[:_MAX_SECTIONS]
    ]
    template = load_template("anomalies.html")
    return template.render(sections=sections, series_count=len(all_series)).encode()


def _join_batches(title: str, parts: Sequence[ScoredGroup]) -> _Series:
    names = parts[-1].group.column_names

    def stack_rows(arrays: Sequence[Array], fill: float) -> Array:
        paddings = [((0, 0), (0, len(names) - array.shape[1])) for array in arrays]
        pairs = zip(arrays, paddings, strict=True)
        return np.concatenate([np.pad(*pair, constant_values=fill) for pair in pairs])

    times = np.concatenate([part.group.times for part in parts])
    has_dates = ((times >= SECONDS_PER_DAY) & (times < 1e11)).all()
    return _Series(
        title,
        names,
        times.astype("datetime64[s]") if has_dates else np.arange(1, len(times) + 1),
        stack_rows([part.group.values for part in parts], np.nan),
        np.concatenate([part.results.scores for part in parts]),
        stack_rows([part.results.responsibilities for part in parts], 0),
    )


def _list_alarms(series: _Series) -> list[tuple[str, str, str]]:
    """Return the position, score and columns of the highest alarms, in the order of their rows."""
    rows = np.flatnonzero(series.scores >= ALARM_SCORE)
    highest_rows = rows[np.argsort(-series.scores[rows], kind="stable")[:_MAX_LISTED_ALARMS]]
    return [
        (
            str(series.positions[row]),
            f"{series.scores[row]:.2f}",
            name_responsible_columns(series.responsibilities[row], series.column_names),
        )
        for row in np.sort(highest_rows)
    ]


@matplotlib.rc_context(STYLE)
def _plot_series(series: _Series) -> Figure:
    """Plot the columns that were most responsible for alarms, above the score."""
    is_alarm = series.scores >= ALARM_SCORE
    totals = series.responsibilities[is_alarm].sum(axis=0)
    columns = np.sort(np.argsort(-totals, kind="stable")[:_MAX_PLOTTED_COLUMNS])
    figure = Figure(figsize=(11, 1.6 * (len(columns) + 1)), layout="constrained")
    subplots = figure.subplots(len(columns) + 1, sharex=True, squeeze=False)[:, 0]
    for axes, column in zip(subplots, columns, strict=False):
        values = series.values[:, column].clip(-1e150, 1e150)
        _plot_line(axes, series.column_names[column], series.positions, values, is_alarm)
    _plot_line(subplots[-1], "anomaly score", series.positions, series.scores, is_alarm)
    subplots[-1].axhline(ALARM_SCORE, color="C3", lw=0.6, ls="--")
    subplots[-1].set(ylim=(0, 1), xlabel="time" if series.positions.dtype.kind == "M" else "row")
    return figure


def _plot_line(axes: Axes, title: str, positions: Array, values: Array, is_alarm: Array) -> None:
    is_present = np.isfinite(values)
    axes.plot(positions[is_present], values[is_present], lw=0.7)
    axes.plot(positions[is_alarm], values[is_alarm], "o", color="C3", markersize=4)
    axes.set_title(title)
