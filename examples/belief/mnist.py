"""MNIST from 10,000 images: classify with ImageClassifier, and fill in a masked region."""

import argparse

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

import cortex
from cortex import belief
from cortex.estimators import Readout
from cortex.estimators.idx import read_mnist

IMAGE_SHAPE = (28, 28)
MASKED_REGIONS = {
    "lower half": np.s_[14:],
    "right half": np.s_[:, 14:],
    "centre": np.s_[9:19, 9:19],
}


def scale_pixels(images):
    return images / np.float32(255)


def evaluate_classifiers(train_images, train_labels, test_images, test_labels, seed):
    """Return the test accuracy of each classifier."""
    classifier = cortex.ImageClassifier(model="belief", seed=seed).fit(train_images, train_labels)
    accuracies = {"belief": classifier.score(test_images, test_labels)}
    train_pixels = scale_pixels(train_images).reshape(len(train_images), -1)
    test_pixels = scale_pixels(test_images).reshape(len(test_images), -1)
    baselines = {"pixels, read-out": Readout(), "pixels, 1-NN": KNeighborsClassifier(1)}
    for name, baseline in baselines.items():
        accuracies[name] = baseline.fit(train_pixels, train_labels).score(test_pixels, test_labels)
    return accuracies


def evaluate_fill_in(train_images, test_images, seed):
    """Return the mean squared errors over the masked pixels. No labels are used."""
    train_images, test_images = scale_pixels(train_images), scale_pixels(test_images)
    observer = belief.Observer(IMAGE_SHAPE, 2, grey=True, sigma=1.2, groups=[30, 1])
    movie = belief.movie(train_images[:1000, 2:26, 2:26], 8000, IMAGE_SHAPE, seed, episode=8)
    observer.discover(movie.frames, movie.starts, levels="L1")
    observer.discover(train_images, np.arange(len(train_images)), levels="L2")
    errors = {}
    for region_name, region in MASKED_REGIONS.items():
        mask = np.ones(IMAGE_SHAPE, bool)
        mask[region] = False
        estimates = {"belief": observer.fill_in(test_images, mask), "mean": train_images.mean(0)}
        for method, estimate in estimates.items():
            errors[f"{region_name}, {method}"] = ((estimate - test_images) ** 2)[:, ~mask].mean()
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="directory of the four IDX files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--train", type=int, default=10_000, help="number of training images")
    parser.add_argument("--fill", type=int, default=1_000, help="number of test images to fill in")
    args = parser.parse_args()
    train_images, train_labels, test_images, test_labels = read_mnist(args.data)
    accuracies, errors = [], []
    for seed in args.seeds:
        indices = np.random.default_rng(seed).permutation(len(train_images))[: args.train]
        images, labels = train_images[indices], train_labels[indices]
        accuracies.append(evaluate_classifiers(images, labels, test_images, test_labels, seed))
        errors.append(evaluate_fill_in(images, test_images[: args.fill], seed))
    for title, rows in (("Test accuracy", accuracies), ("Error of filling in", errors)):
        print(f"\n{title}\n{pd.DataFrame(rows).agg(['mean', 'min', 'max']).T.round(4)}")


if __name__ == "__main__":
    main()
