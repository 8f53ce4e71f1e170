"""An image sensor and an audio sensor learn digits together; then each retrieves the other's code.

The data is MNIST (LeCun, Cortes and Burges) and the Free Spoken Digit Dataset (Jackson and
contributors), whose takes 0-4 are the test set. Labels pair each image with a recording of the same
digit, and name the ids after training. Neither sensor receives them.
"""

import argparse
import io
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from trials import report_trials

from cortex import voting
from cortex.estimators.idx import read_mnist

RECORDING_NAME = re.compile(r"(?P<digit>\d)_[^_]+_(?P<take>\d+)\.wav")
TEST_TAKE_COUNT = 5


class Dataset(NamedTuple):
    train_samples: np.ndarray
    train_labels: np.ndarray
    test_samples: np.ndarray
    test_labels: np.ndarray


def iterate_recordings(directory):
    """Yield each recording's file name, and a path or file object for `read_wav`."""
    archive_path = directory / "recordings.tar.gz"
    if archive_path.exists():
        with tarfile.open(archive_path) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield Path(member.name).name, io.BytesIO(archive.extractfile(member).read())
    else:
        yield from ((path.name, path) for path in directory.rglob("*.wav"))


def read_spoken_digits(directory):
    """Return a `Dataset` with one row of audio features per recording, sorted by file name."""
    encoder = voting.AudioEncoder()
    features_by_name = {
        name: encoder.word(*voting.read_wav(file))
        for name, file in iterate_recordings(directory)
        if RECORDING_NAME.fullmatch(name)
    }
    if not features_by_name:
        raise SystemExit(f"{directory} contains no recordings named digit_speaker_take.wav")
    names = sorted(features_by_name)
    matches = [RECORDING_NAME.fullmatch(name) for name in names]
    features = np.array([features_by_name[name] for name in names])
    labels = np.array([int(match["digit"]) for match in matches])
    is_test = np.array([int(match["take"]) < TEST_TAKE_COUNT for match in matches])
    return Dataset(features[~is_test], labels[~is_test], features[is_test], labels[is_test])


def draw_matching_samples(digits, samples, labels, rng):
    """Return, for each of `digits`, a random flattened sample with that label."""
    indices = np.empty(len(digits), int)
    for digit in range(10):
        is_digit = digits == digit
        indices[is_digit] = rng.choice(np.flatnonzero(labels == digit), is_digit.sum())
    return samples[indices].reshape(len(digits), -1)


def label_ids(ensemble, views, labels):
    """Return, by sensor, the majority label of each id."""
    ids_by_sensor = ensemble.predict(views, vote=False)
    return {sensor: voting.majority_names(ids, labels) for sensor, ids in ids_by_sensor.items()}


def score_retrieval(ensemble, names, views, labels, suffix=""):
    """Return the accuracy of each sensor's id when only the other sensor has input."""
    scores = {}
    for cue, target in (("ear", "eye"), ("eye", "ear")):
        ids = ensemble.predict({cue: views[cue]})[target]
        column = f"{cue} calls up the {target}'s code{suffix}"
        scores[column] = voting.accuracy(names[target], ids, labels)
    return scores


def run_trial(images, audio, pair_count, seed):
    """Return one seed's accuracies, keyed by column of the results table."""
    rng = np.random.default_rng(seed)
    image_indices = rng.choice(len(images.train_samples), pair_count, replace=False)
    train_labels = images.train_labels[image_indices]
    test_labels = audio.test_labels
    train_views = {
        "eye": images.train_samples[image_indices].reshape(pair_count, -1),
        "ear": draw_matching_samples(train_labels, audio.train_samples, audio.train_labels, rng),
    }
    test_views = {
        "eye": draw_matching_samples(test_labels, images.test_samples, images.test_labels, rng),
        "ear": audio.test_samples,
    }

    ensemble = voting.Ensemble(seed).fit(train_views)
    names = label_ids(ensemble, train_views, train_labels)
    scores = score_retrieval(ensemble, names, test_views, test_labels)
    for condition, vote in (("alone", False), ("voting", True)):
        for sensor, ids in ensemble.predict(test_views, vote=vote).items():
            scores[f"{sensor} {condition}"] = voting.accuracy(names[sensor], ids, test_labels)

    control = voting.Ensemble(seed).fit(train_views | {"ear": rng.permutation(train_views["ear"])})
    names = label_ids(control, train_views, train_labels)
    scores |= score_retrieval(control, names, test_views, test_labels, ", fitted on shuffled time")

    baseline = KNeighborsClassifier(1).fit(audio.train_samples, audio.train_labels)
    scores["with labels: nearest recording"] = baseline.score(audio.test_samples, test_labels)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="contains mnist/ and fsdd/")
    parser.add_argument("--out", type=Path, default=Path("runs/digits"), help="output directory")
    parser.add_argument("--pairs", type=int, default=10_000, help="number of training pairs")
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds")
    args = parser.parse_args()
    images = Dataset(*read_mnist(args.data / "mnist"))
    audio = read_spoken_digits(args.data / "fsdd")
    trials = [run_trial(images, audio, args.pairs, seed) for seed in range(args.seeds)]
    report_trials(trials, args.out)


if __name__ == "__main__":
    main()
