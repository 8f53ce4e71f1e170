"""An `Ensemble` on body-worn sensors, with later data, a later sensor, noise and a faulty clock.

The data is that of dsa.py. Subjects 1-6 are the training set and 7-8 the test set. With --validate,
subjects 1-4 and 5-6 are. Labels only name the sensors' ids, by majority on the training set.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import pandas as pd
from dsa import SENSORS, Split, extract_features, read_segments
from trials import report_trials

from cortex import voting

CLOCK_OFFSET = 3  # samples


def select_samples(split, indices):
    return Split({name: rows[indices] for name, rows in split.views.items()}, split.labels[indices])


def select_sensors(split, names):
    return Split({name: split.views[name] for name in names}, split.labels)


def shift_clock(split, name):
    shifted_rows = np.roll(split.views[name], CLOCK_OFFSET, axis=0)
    return Split(split.views | {name: shifted_rows}, split.labels)


def name_ids(ensemble, train):
    ids_by_sensor = ensemble.predict(train.views, vote=False)
    return {name: voting.majority_names(ids, train.labels) for name, ids in ids_by_sensor.items()}


def score_sensors(ensemble, names, test, vote=True):
    """Return each sensor's accuracy."""
    ids = ensemble.predict(test.views, vote=vote)
    return pd.Series({name: voting.accuracy(names[name], ids[name], test.labels) for name in ids})


def study_later_data(train, test, is_first, seed):
    """Fit the samples `is_first`, then pass the others to `partial_fit`."""
    first = select_samples(train, is_first)
    ensemble = voting.Ensemble(seed).fit(first.views)
    old_ids = ensemble.predict(first.views, vote=False)
    ensemble.partial_fit(select_samples(train, ~is_first).views)
    new_ids = ensemble.predict(train.views, vote=False)
    names = {name: voting.majority_names(ids, train.labels) for name, ids in new_ids.items()}
    is_kept = [new_ids[name][is_first] == old_ids[name] for name in SENSORS]
    return score_sensors(ensemble, names, test).mean(), np.mean(is_kept)


def study_later_sensor(train, test, sensor, seed):
    """Return the accuracies of the four other sensors without `sensor`, and of all after it."""
    others = [name for name in SENSORS if name != sensor]
    ensemble = voting.Ensemble(seed).fit(select_sensors(train, others).views)
    grown = copy.deepcopy(ensemble).partial_fit(train.views)
    before = score_sensors(
        ensemble, name_ids(ensemble, select_sensors(train, others)), select_sensors(test, others)
    )
    return before, score_sensors(grown, name_ids(grown, train), test)


def run_trial(train, test, is_early_subject, seed):
    """Return one seed's figures, keyed by row of the results table."""
    rng = np.random.default_rng(seed)
    sensor = SENSORS[seed % len(SENSORS)]
    ensemble = voting.Ensemble(seed).fit(train.views)
    names = name_ids(ensemble, train)
    accuracies = score_sensors(ensemble, names, test)
    scores = {"fit to all data": accuracies.mean()}

    is_early_activity = train.labels < np.median(train.labels)
    for name, is_first in (("subjects", is_early_subject), ("activities", is_early_activity)):
        accuracy, kept_fraction = study_later_data(train, test, is_first, seed)
        scores[f"half of the {name} added later"] = accuracy
        scores[f"half of the {name} added later: samples with the same id"] = kept_fraction

    before, after = study_later_sensor(train, test, sensor, seed)
    scores["four sensors"] = before.mean()
    scores["the four, with a fifth from the start"] = accuracies.drop(sensor).mean()
    scores["the four, with a fifth added later"] = after.drop(sensor).mean()
    scores["all five, one added later"] = after.mean()

    noise = {
        name: rng.normal(rows.mean(axis=0), rows.std(axis=0), (1000, rows.shape[1]))
        for name, rows in train.views.items()
    }
    noise_ids = np.array(list(ensemble.predict(noise).values()))
    scores["noise rejected by all sensors"] = (noise_ids == -1).all(axis=0).mean()
    accepting = copy.deepcopy(ensemble)
    accepting.max_novelty = None
    scores["without rejection"] = score_sensors(accepting, names, test).mean()

    # In recording order, neighbouring samples mostly share an activity, which hides an offset.
    shuffled_train = select_samples(train, rng.permutation(len(train.labels)))
    shuffled_test = select_samples(test, rng.permutation(len(test.labels)))
    shifted_test = shift_clock(shuffled_test, sensor)
    scores["offset in the test"] = score_sensors(ensemble, names, shifted_test).mean()
    accepting.max_novelty, accepting.max_offset = "auto", 0
    scores["offset in the test, uncorrected"] = score_sensors(accepting, names, shifted_test).mean()
    scores["offset in the test, recording order"] = score_sensors(
        ensemble, names, shift_clock(test, sensor)
    ).mean()
    shifted_train = shift_clock(shuffled_train, sensor)
    shifted = voting.Ensemble(seed).fit(shifted_train.views)
    scores["offset in training and test"] = score_sensors(
        shifted, name_ids(shifted, shifted_train), shifted_test
    ).mean()

    unrelated_views = test.views | {sensor: shuffled_test.views[sensor]}
    is_reported = ensemble.diagnose(unrelated_views).disagrees
    scores["unrelated sensor reported"] = float(is_reported[sensor])
    scores["sound sensors reported"] = np.mean(
        [*is_reported.drop(sensor), *ensemble.diagnose(test.views).disagrees]
    )
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the data set's directory")
    parser.add_argument("--out", type=Path, default=Path("runs/dsa-changes"), help="output")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    parser.add_argument("--validate", action="store_true", help="leave out subjects 7 and 8")
    args = parser.parse_args()
    segments, labels, subjects = read_segments(args.data)
    data = Split({name: extract_features(segments[name], True) for name in SENSORS}, labels)
    last_subject = 4 if args.validate else 6
    is_train = subjects <= last_subject
    train = select_samples(data, is_train)
    test = select_samples(data, ~is_train & (subjects <= last_subject + 2))
    is_early_subject = subjects[is_train] <= last_subject // 2
    trials = [run_trial(train, test, is_early_subject, seed) for seed in range(args.seeds)]
    report_trials(trials, args.out)


if __name__ == "__main__":
    main()
