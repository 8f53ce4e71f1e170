"""Spatial poolers on MNIST: plain, with boosting, with dropout, and without learning."""

import argparse

import numpy as np

from cortex import ImageClassifier
from cortex.estimators import Readout
from cortex.estimators.idx import read_mnist

VARIANTS = {
    "plain": {"boost_strength": 0, "dropout": 0},
    "boosting": {"boost_strength": 3, "dropout": 0},
    "dropout": {"boost_strength": 0, "dropout": 0.2},
    "untrained": {"boost_strength": 0, "increment": 0, "decrement": 0},
}
VALIDATION_SIZE = 5000


def flatten_images(images):
    """Return (images, pixels) float32 values in [0, 1]."""
    return images.reshape(len(images), -1) / np.float32(255)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the directory of the four IDX files")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    parser.add_argument("--only", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument(
        "--validate",
        type=int,
        metavar="N",
        help="train on the first N training images, and score on the last 5,000",
    )
    args = parser.parse_args()
    train_images, train_labels, test_images, test_labels = read_mnist(args.data)
    if args.validate:
        test_images, test_labels = train_images[-VALIDATION_SIZE:], train_labels[-VALIDATION_SIZE:]
        train_images, train_labels = train_images[: args.validate], train_labels[: args.validate]
    for variant in args.only:
        accuracies = [
            ImageClassifier(model="htm", seed=seed, params=VARIANTS[variant])
            .fit(train_images, train_labels)
            .score(test_images, test_labels)
            for seed in range(args.seeds)
        ]
        accuracy_range = f"{min(accuracies):.2%} to {max(accuracies):.2%}"
        print(f"{variant}: {np.mean(accuracies):.2%} ({accuracy_range})", flush=True)
    baseline = Readout().fit(flatten_images(train_images), train_labels)
    baseline_accuracy = baseline.score(flatten_images(test_images), test_labels)
    print(f"the read-out on raw pixels: {baseline_accuracy:.2%}")


if __name__ == "__main__":
    main()
