"""Reading the Numenta Anomaly Benchmark (NAB), and its scoring rule."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cortex.inputs.tables import read_table


class CostProfile(NamedTuple):
    false_positive: float  # per alarm outside all windows
    false_negative: float  # per window without an alarm


PROFILES = {
    "standard": CostProfile(0.11, 1.0),
    "low FP": CostProfile(0.22, 1.0),
    "low FN": CostProfile(0.11, 2.0),
}
# The first rows of a series are not scored.
PROBATION_FRACTION = 0.15
MAX_PROBATION_ROWS = 750


@dataclass
class Series:
    name: str
    times: np.ndarray
    values: np.ndarray
    windows: list  # the first and last row of each labelled anomaly window
    max_probation_rows: int = MAX_PROBATION_ROWS


class ScoreIncrements(NamedTuple):
    """The changes in the score when the threshold falls to each of `thresholds`."""

    thresholds: np.ndarray
    true_positive_credits: np.ndarray
    false_positive_weights: np.ndarray  # from -1 to 0
    detected_windows: np.ndarray  # 1 at the highest threshold that detects a window, else 0


class CorpusScore(NamedTuple):
    score: float  # 0 for a detector without alarms, 100 for a perfect one
    threshold: float


def read_corpus(directory):
    """Return every labelled `Series`, sorted by name."""
    labels = json.loads((Path(directory) / "labels/combined_windows.json").read_text())
    corpus = []
    for name, time_ranges in sorted(labels.items()):
        table = read_table(Path(directory) / "data" / name)
        times = table.parse_times("timestamp")
        windows = [
            tuple(int(np.argmax(times == np.datetime64(time))) for time in time_range)
            for time_range in time_ranges
        ]
        corpus.append(Series(name, times, table.parse_numbers("value"), windows))
    return corpus


def compute_position_weight(position):
    """Return NAB's scaled sigmoid. `position` is -1 at the start of a window and 0 at its end."""
    return np.where(position > 3, -1, 2 / (1 + np.exp(5 * np.minimum(position, 3))) - 1)


def compute_score_increments(series, anomaly_scores):
    """Return the `ScoreIncrements` of one series.

    A window earns the credit of its earliest alarm. Therefore only a row whose score exceeds all
    earlier ones in the window counts, by the credit that it adds to that of the next such row.
    """
    rows = np.arange(len(anomaly_scores))
    is_scored = rows >= min(int(PROBATION_FRACTION * len(rows)), series.max_probation_rows)
    is_negative = is_scored.copy()
    false_positive_weights = np.full(len(rows), -1.0)
    max_credit = compute_position_weight(np.array(-1.0))
    increments = []
    for first, last in series.windows:
        width = last - first + 1
        is_negative[first : last + 1] = False
        later_positions = (rows[last + 1 :] - last) / max(width - 1, 1)
        false_positive_weights[last + 1 :] = compute_position_weight(later_positions)
        window_rows = rows[first : last + 1][is_scored[first : last + 1]]
        if len(window_rows):
            running_maximum = np.maximum.accumulate(anomaly_scores[window_rows])
            thresholds, earliest = np.unique(running_maximum, return_index=True)
            positions = (window_rows[earliest] - last - 1) / width
            credits = compute_position_weight(positions) / max_credit
            increments.append(
                ScoreIncrements(
                    thresholds=thresholds,
                    true_positive_credits=credits - np.append(credits[1:], 0),
                    false_positive_weights=np.zeros(len(thresholds)),
                    detected_windows=thresholds == thresholds[-1],
                )
            )
    zeros = np.zeros(is_negative.sum())
    increments.append(
        ScoreIncrements(
            thresholds=anomaly_scores[is_negative],
            true_positive_credits=zeros,
            false_positive_weights=false_positive_weights[is_negative],
            detected_windows=zeros,
        )
    )
    return ScoreIncrements(*np.hstack(increments))


def score_corpus(corpus, anomaly_scores, profile="standard", threshold=None):
    """Return the normalized score at `threshold`, by default the best threshold for `corpus`."""
    costs = PROFILES[profile]
    series_increments = list(map(compute_score_increments, corpus, anomaly_scores, strict=True))
    increments = ScoreIncrements(*np.hstack(series_increments))
    gains = (
        increments.true_positive_credits
        + costs.false_positive * increments.false_positive_weights
        + costs.false_negative * increments.detected_windows
    )
    order = np.argsort(-increments.thresholds, kind="stable")
    thresholds = increments.thresholds[order]
    is_last_of_ties = np.append(thresholds[1:] != thresholds[:-1], True)
    thresholds = np.append(np.inf, thresholds[is_last_of_ties])
    totals = np.append(0, np.cumsum(gains[order])[is_last_of_ties])
    index = totals.argmax() if threshold is None else np.flatnonzero(thresholds >= threshold)[-1]
    window_count = sum(len(series.windows) for series in corpus)
    perfect_total = window_count * (1 + costs.false_negative)
    return CorpusScore(100 * totals[index] / perfect_total, thresholds[index])
