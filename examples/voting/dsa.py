"""Five body-worn sensors learn 19 activities without labels, alone and by voting.

The data is Daily and Sports Activities (Barshan and Altun). Subjects 1-6 are the training set and
7-8 the test set. Labels only name the sensors' ids after training, by majority on the training set.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trials import report_trials

from cortex import voting

SENSORS = ["torso", "right_arm", "left_arm", "right_leg", "left_leg"]
FREQUENCY_BANDS = [(1, 4), (4, 8), (8, 16), (16, 63)]  # in FFT bins of 0.2 Hz
LAST_TRAINING_SUBJECT = 6


class Split(NamedTuple):
    views: dict  # by sensor: (samples, features)
    labels: np.ndarray


def read_segments(directory):
    """Return the (segments, 125, 9) array of each sensor, the activity labels and the subjects."""
    if (directory / "dsa.npz").exists():
        archive = np.load(directory / "dsa.npz")
        return {name: archive[name] for name in SENSORS}, archive["label"], archive["subject"]
    paths = sorted(directory.rglob("a[0-9][0-9]/p[0-9]/s[0-9][0-9].txt"))
    if not paths:
        raise SystemExit(f"{directory} contains neither dsa.npz nor aNN/pN/sNN.txt")
    segments = np.array([np.loadtxt(path, np.float32, delimiter=",") for path in paths])
    labels = np.array([int(path.parent.parent.name.removeprefix("a")) for path in paths])
    subjects = np.array([int(path.parent.name.removeprefix("p")) for path in paths])
    sensor_segments = np.split(segments, len(SENSORS), axis=2)
    return dict(zip(SENSORS, sensor_segments, strict=True)), labels, subjects


def extract_features(segments, include_spectrum):
    """Return each channel's mean, standard deviation and extremes, and optionally band powers."""
    values = segments.astype(np.float32)
    columns = [values.mean(axis=1), values.std(axis=1), values.min(axis=1), values.max(axis=1)]
    if include_spectrum:
        power = np.abs(np.fft.rfft(values, axis=1)) ** 2
        columns += [np.log(1e-6 + power[:, low:high].sum(axis=1)) for low, high in FREQUENCY_BANDS]
    return np.hstack(columns)


def make_scorer(ensemble, train, test_labels):
    """Return a function that computes the sensors' mean accuracy on views of the test samples."""
    train_ids = ensemble.predict(train.views, vote=False)
    names = {sensor: voting.majority_names(ids, train.labels) for sensor, ids in train_ids.items()}

    def compute_accuracy(views, vote=True):
        ids = ensemble.predict(views, vote=vote)
        return np.mean([voting.accuracy(names[name], ids[name], test_labels) for name in SENSORS])

    return compute_accuracy


def score_kmeans(train, test, seed):
    """Return the sensors' mean accuracy when each one clusters its features with k-means."""
    accuracies = []
    for sensor, rows in train.views.items():
        model = make_pipeline(StandardScaler(), KMeans(400, n_init=1, random_state=seed))
        names = voting.majority_names(model.fit_predict(rows), train.labels)
        accuracies.append(voting.accuracy(names, model.predict(test.views[sensor]), test.labels))
    return np.mean(accuracies)


def run_trial(train, test, seed):
    """Return one seed's unsupervised accuracies, keyed by column of the results table."""
    rng = np.random.default_rng(seed)
    compute_accuracy = make_scorer(voting.Ensemble(seed).fit(train.views), train, test.labels)
    scores = {
        "alone": compute_accuracy(test.views, vote=False),
        "voting": compute_accuracy(test.views),
    }
    for sensor, rows in train.views.items():
        shape = test.views[sensor].shape
        noise = rng.normal(rows.mean(axis=0), rows.std(axis=0), shape)
        scores[f"{sensor} silent"] = compute_accuracy(test.views | {sensor: np.full(shape, np.nan)})
        scores[f"{sensor} noisy"] = compute_accuracy(test.views | {sensor: noise})
    for fault in ("silent", "noisy"):
        scores[f"one {fault}, mean"] = np.mean([scores[f"{sensor} {fault}"] for sensor in SENSORS])
    shuffled_views = {sensor: rng.permutation(rows) for sensor, rows in train.views.items()}
    score_control = make_scorer(voting.Ensemble(seed).fit(shuffled_views), train, test.labels)
    scores["voting, fitted on shuffled time"] = score_control(test.views)
    scores["k-means alone, 400 clusters"] = score_kmeans(train, test, seed)
    return scores


def score_supervised_baselines(train, test):
    """Return the accuracies of one logistic regression per sensor, and of their averages."""
    sensor_probabilities = []
    for sensor, rows in train.views.items():
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
        sensor_probabilities.append(model.fit(rows, train.labels).predict_proba(test.views[sensor]))
    probabilities = np.array(sensor_probabilities)  # (sensors, samples, classes)
    total = probabilities.sum(axis=0)
    classes = np.unique(train.labels)

    def compute_accuracy(class_scores):
        return np.mean(classes[class_scores.argmax(axis=-1)] == test.labels)

    return {
        "with labels: logistic regression alone": compute_accuracy(probabilities),
        "with labels: their mean": compute_accuracy(total),
        "with labels: one silent, mean": compute_accuracy(total - probabilities),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the data set's directory")
    parser.add_argument("--out", type=Path, default=Path("runs/dsa"), help="output directory")
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds")
    parser.add_argument(
        "--spectrum", action=argparse.BooleanOptionalAction, default=True, help="add band powers"
    )
    args = parser.parse_args()
    segments, labels, subjects = read_segments(args.data)
    views = {sensor: extract_features(segments[sensor], args.spectrum) for sensor in SENSORS}
    is_test = subjects > LAST_TRAINING_SUBJECT
    train = Split({sensor: rows[~is_test] for sensor, rows in views.items()}, labels[~is_test])
    test = Split({sensor: rows[is_test] for sensor, rows in views.items()}, labels[is_test])
    baselines = score_supervised_baselines(train, test)
    trials = [run_trial(train, test, seed) | baselines for seed in range(args.seeds)]
    report_trials(trials, args.out)


if __name__ == "__main__":
    main()
