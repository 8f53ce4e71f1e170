"""The report's figures. Their size is independent of the run's length.

Functions that return `Figure | None` return None when the run has nothing to plot.
"""

from collections.abc import Mapping
from math import ceil
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cortex.engine.recording import Recording
from cortex.protocol import Array

_MAX_TIME_BINS = 1200
_MAX_SERIES = 12  # levels or metrics per figure
_MAX_HEATMAP_ROWS = 256
_MAX_SCATTER_POINTS = 20_000
_MAX_SHARD_BARS = 32
_MAX_CONFUSION_NAMES = 100
_MAX_ANNOTATED_NAMES = 25
_MAX_LINEAR_AXIS_STEPS = 20_000
STYLE: Any = {
    "text.parse_math": False,  # user-defined names must not be parsed as TeX
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.titlelocation": "left",
    "font.size": 9,
    "legend.frameon": False,
}
# History metrics are cumulative. These are differenced, to plot their value in each interval.
_CUMULATIVE_COUNT_TITLES = {"new_codes": "novelty: new codes per module and step"}
_CUMULATIVE_MEAN_TITLES = {"active": "fraction of modules active"}
_INTERVAL_TITLES = _CUMULATIVE_COUNT_TITLES | _CUMULATIVE_MEAN_TITLES


@matplotlib.rc_context(STYLE)
def plot_history(history: pd.DataFrame, module_counts: Mapping[str, int]) -> Figure | None:
    """Plot each metric over time, with one line per level."""
    metrics = [name for name in history.columns if name not in ("step", "level")][:_MAX_SERIES]
    if not metrics:
        return None
    figure, subplots = _create_subplots(len(metrics), min(3, len(metrics)), row_height=2.5)
    x_scale = "log" if history.step.max() > _MAX_LINEAR_AXIS_STEPS else "linear"
    lines = {}
    for metric, axes in zip(metrics, subplots, strict=True):
        for color_index, level in enumerate(list(module_counts)[:_MAX_SERIES]):
            rows = history[history.level == level]
            steps, values = rows.step.to_numpy(), rows[metric].to_numpy(float)
            if metric in _INTERVAL_TITLES:
                is_count = metric in _CUMULATIVE_COUNT_TITLES
                totals = values / module_counts[level] if is_count else values * steps
                values = np.diff(totals, prepend=0) / np.diff(steps, prepend=0)
            marker = "." if len(steps) < 4 else ""
            (lines[level],) = axes.plot(steps, values, f"C{color_index}", marker=marker, lw=1.2)
        title = _INTERVAL_TITLES.get(metric, f"{metric.replace('_', ' ')}, cumulative")
        axes.set(title=title, xlabel="step", xscale=x_scale)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=6)
    return figure


@matplotlib.rc_context(STYLE)
def plot_anomalies(recordings: Mapping[str, Recording]) -> Figure | None:
    selected = _select_by_port(recordings, "anomaly")
    if not selected:
        return None
    figure, subplots = _create_subplots(len(selected), 1, row_height=1.8)
    for (level, recording), axes in zip(selected.items(), subplots, strict=True):
        steps, maxima = _downsample_by_maximum(recording, recording.anomaly)
        axes.plot(steps, np.fmax.reduce(maxima.reshape(len(steps), -1), axis=1), "C3", lw=0.8)
        axes.set(title=f"{level}: maximum anomaly over modules", xlabel="step")
    return figure


@matplotlib.rc_context(STYLE)
def plot_evidence(recordings: Mapping[str, Recording]) -> Figure | None:
    selected = _select_by_port(recordings, "evidence")
    if not selected:
        return None
    figure, subplots = _create_subplots(len(selected), 1, row_height=2.2)
    for (level, recording), axes in zip(selected.items(), subplots, strict=True):
        values = recording.evidence
        if values.ndim == 3:  # (steps, modules, units)
            values = values[:, 0]
            axes.set(title=f"{level}, first module", xlabel="step", ylabel="unit")
        else:
            axes.set(title=level, xlabel="step", ylabel="module")
        _, maxima = _downsample_by_maximum(recording, values[:, :_MAX_HEATMAP_ROWS])
        extent = 0, recording.steps.stop, maxima.shape[1] - 0.5, -0.5
        image = axes.imshow(maxima.T, aspect="auto", interpolation="nearest", extent=extent)
        figure.colorbar(image, label="evidence", pad=0.01)
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return figure


@matplotlib.rc_context(STYLE)
def plot_links(tables: Mapping[str, pd.DataFrame]) -> Figure | None:
    """Plot, for each level, its most linked pair of modules and a histogram of link strengths."""
    selected = [(level, table) for level, table in tables.items() if len(table)][:_MAX_SERIES]
    if not selected:
        return None
    figure, subplots = _create_subplots(2 * len(selected), 2, row_height=3)
    for (level, table), scatter_axes, histogram_axes in zip(
        selected, subplots[::2], subplots[1::2], strict=True
    ):
        _draw_most_linked_pair(figure, scatter_axes, level, table)
        strengths = [table.strength[table.passes == passes] for passes in (True, False)]
        labels = ["passes votes", "blocks votes"]
        histogram_axes.hist(strengths, 20, stacked=True, label=labels, color=["C0", "0.75"])
        histogram_axes.set(title=f"{level}: {len(table):,} links", xlabel="strength")
        histogram_axes.legend()
    return figure


@matplotlib.rc_context(STYLE)
def plot_time_breakdown(summary: Mapping[str, Any]) -> Figure:
    """Plot each shard's compute, exchange, wait and idle time as a stacked bar."""
    shards = pd.DataFrame(summary["shards"])
    if len(shards) > _MAX_SHARD_BARS:
        shards = shards.mean().to_frame("mean of all actors").T
    else:
        labels = [f"actor {rank}" if summary["actors"] else "in process" for rank in shards.index]
        shards.index = pd.Index(labels)
    figure, (axes,) = _create_subplots(1, 1, row_height=1.3 + 0.22 * len(shards))
    components = {
        "compute": shards.compute_seconds.to_numpy(),
        "exchange": shards.exchange_seconds.to_numpy(),
        "waiting for peers": shards.wait_seconds.to_numpy(),
    }
    idle_seconds = np.maximum(summary["shard_seconds"] - sum(components.values()), 0)
    components["waiting for input or the driver"] = idle_seconds
    offsets = np.zeros(len(shards))
    for label, seconds in components.items():
        axes.barh(shards.index, seconds, left=offsets, label=label)
        offsets = offsets + seconds
    axes.invert_yaxis()
    axes.set_xlabel("seconds of stepping since the last start on this placement")
    figure.legend(loc="outside upper center", ncols=4)
    return figure


@matplotlib.rc_context(STYLE)
def plot_run_seconds(seconds: Mapping[str, Any]) -> Figure:
    """Plot `seconds` from summary.json, with a bar for each activity and each level's compute."""
    bars: dict[str, float] = {}
    for activity, value in seconds.items():
        if isinstance(value, Mapping):
            bars |= {f"{activity}: {level}": part for level, part in value.items()}
        else:
            bars[activity] = value
    if len(bars) > _MAX_SHARD_BARS:
        bars = {
            activity: sum(value.values()) if isinstance(value, Mapping) else value
            for activity, value in seconds.items()
        }
    figure, (axes,) = _create_subplots(1, 1, row_height=0.8 + 0.22 * len(bars))
    total = sum(bars.values()) or 1
    labels = [f"{value:,.2f} s ({value / total:.0%})" for value in bars.values()]
    axes.bar_label(axes.barh(range(len(bars)), list(bars.values())), labels, padding=3)
    axes.set_yticks(range(len(bars)), list(bars))  # created here, so that STYLE applies to them
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel("seconds of the whole run; those of stepping are means over the shards")
    return figure


@matplotlib.rc_context(STYLE)
def plot_confusion(episodes: pd.DataFrame) -> Figure | None:
    """Plot how often each object received each answer, in the episodes that have a verdict."""
    if "verdict" not in episodes:
        return None
    scored = episodes[episodes.verdict != ""]
    objects = list(dict.fromkeys(scored.object))[:_MAX_CONFUSION_NAMES]
    scored = scored[scored.object.isin(objects)]
    if scored.empty:
        return None
    # The first columns follow the rows, so that correct answers are on the diagonal.
    names = [name for name in dict.fromkeys([*objects, *scored.answer]) if name]
    answers = [*names[: 2 * _MAX_CONFUSION_NAMES], ""]
    counts = pd.crosstab(scored.object, scored.answer)
    matrix = counts.reindex(index=objects, columns=answers, fill_value=0).to_numpy()
    figure, (axes,) = _create_subplots(1, 1, row_height=min(2.5 + 0.25 * len(objects), 12))
    figure.colorbar(axes.imshow(matrix, cmap="Blues", vmin=0), label="episodes")
    axes.set_xticks(range(len(answers)), [name or "(none)" for name in answers], rotation=90)
    axes.set_yticks(range(len(objects)), [name or "(none)" for name in objects])
    axes.set(xlabel="answer", ylabel="object")
    if len(objects) <= _MAX_ANNOTATED_NAMES:
        for row, column in np.argwhere(matrix).tolist():
            color = "white" if matrix[row, column] > matrix.max() / 2 else "black"
            axes.text(column, row, matrix[row, column], color=color, ha="center", va="center")
    return figure


def _draw_most_linked_pair(figure: Figure, axes: Axes, level: str, table: pd.DataFrame) -> None:
    module_pairs = table.groupby(["module", "sender_level", "sender"])
    (module, sender_level, sender), rows = max(module_pairs, key=lambda group: len(group[1]))
    rows = rows.sort_values(["unit", "strength"]).tail(_MAX_SCATTER_POINTS)
    sender_ranks = rows.sender_unit.rank(method="dense")
    receiver_ranks = rows.unit.rank(method="dense")
    points = axes.scatter(
        sender_ranks, receiver_ranks, s=10, c=rows.strength, vmin=0, vmax=1, cmap="viridis_r"
    )
    figure.colorbar(points, label="strength")
    axes.set(xlabel="sender's unit, by rank", ylabel="receiver's unit, by rank")
    axes.set_title(f"links from {sender_level}[{sender}] to {level}[{module}]")


def _create_subplots(
    subplot_count: int, column_count: int, row_height: float
) -> tuple[Figure, list[Axes]]:
    row_count = ceil(subplot_count / column_count)
    figure = Figure((10, row_height * row_count), layout="constrained")
    numbers = range(1, subplot_count + 1)
    return figure, [figure.add_subplot(row_count, column_count, number) for number in numbers]


def _downsample_by_maximum(recording: Recording, values: Array) -> tuple[Array, Array]:
    """Return the first step and the maximum of each time bin. Maxima preserve short spikes."""
    bin_starts = np.arange(0, len(values), ceil(len(values) / _MAX_TIME_BINS))
    return recording.steps.step * bin_starts, np.fmax.reduceat(values, bin_starts, axis=0)


def _select_by_port(recordings: Mapping[str, Recording], port: str) -> dict[str, Recording]:
    """Return the first `_MAX_SERIES` non-empty recordings that include `port`."""
    matches = [
        (level, recording)
        for level, recording in recordings.items()
        if port in recording.ports and recording.steps
    ]
    return dict(matches[:_MAX_SERIES])
