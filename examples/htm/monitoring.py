"""Score the detector and causal baselines on cloud, spacecraft, server and testbed data.

The defaults were tuned on the series with an even index, in the order of their names.
"""

import argparse
from functools import partial
from pathlib import Path

import monitoring_data
import numpy as np
import pandas as pd
from nab_scorer import PROFILES, Series, score_corpus
from sklearn.metrics import average_precision_score

from cortex.anomaly import AnomalyDetector, JointDetector

HALVES = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "all": slice(None)}
CHANGEPOINT_WINDOW = np.timedelta64(30, "s")


def score_with_cortex(series, **params):
    if series.values.ndim == 1:
        return AnomalyDetector(**params).run(series.values, series.times)
    detector = JointDetector(series.values.shape[1], **params)
    return detector.run(series.values, series.times).scores


def score_after_training(series):
    """Learn only the rows before `series.start`, as SKAB's own methods do."""
    detector, start = JointDetector(series.values.shape[1]), series.start
    training = detector.run(series.values[:start], series.times[:start])
    test = detector.run(series.values[start:], series.times[start:], learn=False)
    return np.append(training.scores, test.scores)


def score_with_z(series):
    """Return the largest z-score against the last 1,000 rows, scaled so that 4 becomes 0.5."""
    frame = pd.DataFrame(series.values)
    window = frame.shift().rolling(1000, min_periods=30)
    z = ((frame - window.mean()).abs() / (window.std() + 1e-9)).max(axis=1).fillna(0).to_numpy()
    return z / (z + 4)


def score_with_subsequences(series, length):
    """Return the squared distance to the nearest earlier subsequence within 4,096 rows."""
    values = pd.Series(series.values).ffill().fillna(0).to_numpy()
    distances = np.full(len(values), np.inf)
    for lag in range(length, min(4096, len(values) - length)):
        sums = np.append(0, np.cumsum((values[lag:] - values[:-lag]) ** 2))
        reachable = distances[lag + length - 1 :]
        np.minimum(reachable, sums[length:] - sums[:-length], out=reachable)
    return np.nan_to_num(distances, posinf=0)


def score_with_mahalanobis(series):
    """Return the squared Mahalanobis distance from the rows before `series.start`."""
    training = series.values[: series.start]
    deviations = series.values - training.mean(axis=0)
    return np.sum(deviations @ np.linalg.pinv(np.cov(training.T)) * deviations, axis=1)


def count_runs(flags, other_flags):
    """Return the number of runs of `flags`, and of those that overlap `other_flags`."""
    run_numbers = np.cumsum(np.diff(flags.astype(int), prepend=0) == 1)
    return np.array([run_numbers[-1], len(np.unique(run_numbers[flags & other_flags]))])


def format_events(pairs):
    """Return the event F1. A false alarm is a run of alarms that overlaps no labelled event."""
    events, caught = sum(count_runs(labels, scores >= 0.5) for labels, scores in pairs)
    runs, true_runs = sum(count_runs(scores >= 0.5, labels) for labels, scores in pairs)
    false_count = runs - true_runs
    return f"{2 * caught / (caught + events + false_count):.2f} ({caught}/{events}; {false_count})"


def pair_with_labels(corpus, all_scores):
    return [
        (series.labels[series.start :], np.nan_to_num(scores[series.start :]))
        for series, scores in zip(corpus, all_scores, strict=True)
    ]


def print_study(name, corpus, baselines):
    """Print the mean AUC-PR and, for the methods that raise alarms, the event F1."""
    with_alarms = {
        "cortex": score_with_cortex,
        "HTM off": partial(score_with_cortex, htm=False),
        "rolling z-score": score_with_z,
    }
    print(f"| {name} | AUC-PR: {' | '.join(HALVES)} | Event F1: {' | '.join(HALVES)} |")
    for method, compute_scores in (with_alarms | baselines).items():
        pairs = pair_with_labels(corpus, map(compute_scores, corpus))
        cells = []
        for half in HALVES.values():
            areas = [average_precision_score(*pair) for pair in pairs[half] if pair[0].any()]
            cells.append(f"{np.mean(areas):.3f}")
        if method in with_alarms:
            cells += [format_events(pairs[half]) for half in HALVES.values()]
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


def compute_outlier_rates(pairs, threshold):
    """Return the F1, false alarm rate and missed alarm rate over all rows."""
    labels, scores = map(np.concatenate, zip(*pairs, strict=True))
    flags = scores >= threshold
    f1 = 2 * np.sum(flags & labels) / (flags.sum() + labels.sum())
    return f1, flags[~labels].mean(), 1 - flags[labels].mean()


def score_changepoints(corpus, all_scores):
    """Return NAB's scores at 0.5, with a window of 30 seconds after each changepoint."""
    windowed = []
    for series in corpus:
        times = series.times[series.start :]
        firsts = np.flatnonzero(series.changepoints[series.start :])
        lasts = np.searchsorted(times, times[firsts] + CHANGEPOINT_WINDOW, "right") - 1
        lasts = np.minimum(lasts, np.append(firsts[1:] - 1, len(times)))
        windowed.append(Series("", times, None, list(zip(firsts, lasts, strict=True)), 0))
    scores = [scores for _, scores in pair_with_labels(corpus, all_scores)]
    return [score_corpus(windowed, scores, profile, threshold=0.5).score for profile in PROFILES]


def print_skab(corpus):
    """Print SKAB's two tasks. Each outlier threshold maximises the F1 of the tuning half."""
    methods = {
        "cortex": score_with_cortex,
        "HTM off": partial(score_with_cortex, htm=False),
        "rolling z-score": score_with_z,
        "cortex, learning only 400 rows": score_after_training,
        "Mahalanobis": score_with_mahalanobis,
        "every row": lambda series: np.ones(len(series.values)),
    }
    print(
        "| SKAB | Threshold | F1: tuning | held-out | all | FAR | MAR | F1 at 0.5 | Changepoints |"
    )
    for method, compute_scores in methods.items():
        all_scores = list(map(compute_scores, corpus))
        pairs = pair_with_labels(corpus, all_scores)
        tuning = pairs[HALVES["tuning"]]
        candidates = np.percentile(np.concatenate([pair[1] for pair in tuning]), range(100))
        threshold = max(candidates, key=lambda value: compute_outlier_rates(tuning, value)[0])
        cells = [f"{threshold:.3g}"]
        cells += [f"{compute_outlier_rates(pairs[h], threshold)[0]:.2f}" for h in HALVES.values()]
        cells += [f"{rate:.0%}" for rate in compute_outlier_rates(pairs, threshold)[1:]]
        if method not in ("Mahalanobis", "every row"):
            cells.append(f"{compute_outlier_rates(pairs, 0.5)[0]:.2f}")
            cells += [f"{score:.1f}" for score in score_changepoints(corpus, all_scores)]
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


def main():
    names = ("cloud", "spacecraft", "servers", "skab")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see monitoring_data.py")
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    if "cloud" in args.sets:
        baselines = {"nearest subsequence": partial(score_with_subsequences, length=8)}
        print_study("Cloud", monitoring_data.read_cloud(args.data), baselines)
        print_study("Cloud, from row 0", monitoring_data.read_cloud(args.data, 0), baselines)
    if "spacecraft" in args.sets:
        baselines = {"nearest subsequence": partial(score_with_subsequences, length=32)}
        print_study("Spacecraft", monitoring_data.read_spacecraft(args.data), baselines)
    if "servers" in args.sets:
        baselines = {"Mahalanobis": score_with_mahalanobis}
        print_study("Servers", monitoring_data.read_servers(args.data), baselines)
    if "skab" in args.sets:
        print_skab(monitoring_data.read_skab(args.data))


if __name__ == "__main__":
    main()
