"""MNIST in one pass, from 200 images a class and from all, on the 10,000 test images."""

import numpy as np
import pandas as pd
import readouts
import study

from cortex.estimators.idx import read_mnist

if __name__ == "__main__":
    args = study.parse_options(__doc__, "MNIST's four IDX files", seeds=5, seeds_for_all=1)
    images, labels, test_images, test_labels = read_mnist(args.data)
    rows = []
    for class_size, seeds in ((200, args.seeds), (len(images), args.seeds_for_all)):
        for seed in range(seeds):
            order = np.random.default_rng(seed).permutation(len(images))
            train_indices = np.concatenate(
                [order[labels[order] == digit][:class_size] for digit in range(10)]
            )
            seconds, scores = readouts.compare_readouts(
                images[train_indices], labels[train_indices], test_images, seed
            )
            print(
                f"{len(train_indices):,} images, seed {seed}: fit took {seconds:.2f} s", flush=True
            )
            for method, values in scores.items():
                accuracy = 100 * (values.argmax(axis=1) == test_labels).mean()
                rows.append(
                    {
                        "images": len(train_indices),
                        "method": method,
                        "seed": seed,
                        "right": accuracy,
                    }
                )
    table = pd.DataFrame(rows)
    axes = study.create_axes(table.images.nunique())
    for panel, (count, rows) in zip(axes, table.groupby("images"), strict=True):
        readouts.plot_accuracies(
            panel, f"{count:,} images", rows.groupby("method", sort=False).right.mean()
        )
    summary = table.groupby(["images", "method"], sort=False).right.agg(["mean", "min", "max"])
    study.write_results(args, "mnist", table, axes, summary.round(2))
