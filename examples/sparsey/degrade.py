"""How much does accuracy at the top of three levels suffer as L1's basis shrinks?

With a basis of one, L1 encodes only which fields contain ink. The task is MNIST, from the
first training images to the test images, with a ridge read-out on each level's codes.
"""

import pandas as pd
import study

import cortex
from cortex import sparsey
from cortex.estimators import Readout
from cortex.estimators.coder import convert_to_features
from cortex.estimators.idx import read_mnist

BASIS_SIZES = (1, 2, 4, 8, 16, 32, 64)


def measure_accuracy(basis, seed, images, labels, test_images, test_labels):
    first_model = sparsey.Sparsey(
        8, 128, min_active=8, freeze_at=None, familiar=1, stored_codes=basis
    )
    upper_model = sparsey.Sparsey(8, 128, freeze_at=0.1, familiar=0.5)
    levels = [
        cortex.Level("L1", first_model, (8, 8), field=(8, 8)),
        cortex.Level("L2", upper_model, (7, 7), field=(2, 2)),
        cortex.Level("L3", upper_model, (6, 6), field=(2, 2)),
    ]
    sim = cortex.Simulator(cortex.Network(cortex.Input("pixels", (28, 28)), levels, seed))
    monitor = sparsey.Monitor(sim, probes=20, samples=50)
    monitor.run(images)
    for level in levels:
        sparsey.freeze(sim, level.name)
    monitor.table()
    monitor.run(test_images, learn=False)
    row = {"basis": basis, "seed": seed, "fidelity": monitor.table().fidelity_chosen["L1"]}
    results = [sim.run(frames, learn=False) for frames in (images, test_images)]
    for name in ("L1", "L3"):
        port = sim.network.ports[name]["codes"]
        train_features, test_features = (
            convert_to_features(result[name].codes, port) for result in results
        )
        row[name] = 100 * Readout(ridge=0.5).fit(train_features, labels).score(
            test_features, test_labels
        )
    return row


if __name__ == "__main__":
    args = study.parse_options(__doc__, "MNIST's four IDX files", images=3000, tests=3000, seeds=2)
    images, labels, test_images, test_labels = read_mnist(args.data)
    images, labels = images[: args.images] > 100, labels[: args.images]
    test_images, test_labels = test_images[: args.tests] > 100, test_labels[: args.tests]
    table = pd.DataFrame(
        measure_accuracy(basis, seed, images, labels, test_images, test_labels)
        for seed in range(args.seeds)
        for basis in BASIS_SIZES
    )
    baseline = Readout(ridge=0.5).fit(images.reshape(len(images), -1), labels)
    table["pixels"] = 100 * baseline.score(test_images.reshape(len(test_images), -1), test_labels)
    summary = table.drop(columns="seed").groupby("basis").mean()
    axes = study.create_axes(1)
    summary.plot(x="fidelity", ax=axes[0], style=["o-", "o-", "k:"])
    axes[0].set(xlabel="L1's fidelity to the pattern chosen", ylabel="accuracy, %")
    study.write_results(args, "degrade", table, axes, summary.round(2))
