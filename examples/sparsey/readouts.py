"""An image classifier and its baselines."""

from time import perf_counter

import numpy as np
from scipy import sparse
from sklearn.model_selection import GridSearchCV, GroupKFold

import cortex
from cortex.estimators import Readout

RIDGE_PENALTIES = [0.5, 2.0, 8.0]


def compare_readouts(images, labels, test_images, seed, groups=None):
    """Return the duration of `fit` in seconds, and each method's scores for `test_images`.

    With `groups`, each ridge penalty is chosen by holding out groups of the training images.
    """
    classifier = cortex.ImageClassifier(seed=seed)
    start_time = perf_counter()
    classifier.fit(images, labels)
    seconds = perf_counter() - start_time
    scores = {}
    coder = classifier.coder_

    def extract_edges(batch):
        parts = (coder.frames(part) for part in np.array_split(batch, 1 + len(batch) // 1000))
        return sparse.vstack(
            [sparse.csr_array(frames.reshape(len(frames), -1)) for frames in parts], "csr"
        )

    def extract_pixels(batch):
        return batch.reshape(len(batch), -1) / np.float32(255)

    for name, extract_features in (
        ("macs", classifier.transform),
        ("edges", extract_edges),
        ("pixels", extract_pixels),
    ):
        train_features = extract_features(images)
        test_features = extract_features(test_images)
        if groups is not None:
            search = GridSearchCV(Readout(), {"ridge": RIDGE_PENALTIES}, cv=GroupKFold(4))
            ridge = search.fit(train_features, labels, groups=groups).best_estimator_
        elif name == "macs":
            ridge = classifier.readout_
        else:
            ridge = Readout(ridge=coder.ridge).fit(train_features, labels)
        scores[f"{name}, ridge"] = ridge.scores(test_features)
        scores[f"{name}, hebbian"] = (
            Readout("hebbian").fit(train_features, labels).scores(test_features)
        )
    return seconds, scores


def plot_accuracies(axes, title, percentages):
    axes.bar_label(axes.barh(percentages.index, percentages), fmt="%.1f", padding=2)
    axes.set(title=title, xlabel="accuracy, %", xlim=(50, 106), xticks=range(50, 101, 10))
    axes.invert_yaxis()
