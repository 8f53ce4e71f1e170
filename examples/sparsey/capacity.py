"""How many sequences of 10 frames, with 20 of 100 features active, are recalled at 97%?

Accuracy is (hits - misses) / (hits + intrusions), over the features of frames 2 to 10.
"""

import numpy as np
import pandas as pd
import study

from cortex import sparsey

TESTED_SEQUENCES = 400  # sequences, spread evenly over those stored


def compute_accuracy(memory, cues, sequences):
    tested = np.linspace(0, len(cues) - 1, min(TESTED_SEQUENCES, len(cues))).astype(int)
    actual = np.array([memory.recall(cues[index], 10) for index in tested])[:, 1:]
    expected = sequences[tested, 1:]
    return (2 * (actual & expected).sum() - expected.sum()) / max(actual.sum(), 1)


def make_sequences(kind, count, rng):
    if kind == "uncorrelated":
        return study.make_random_frames(rng, (count, 10), 100, 20)
    return study.make_random_frames(rng, (100,), 100, 20)[rng.integers(100, size=(count, 10))]


def measure_capacity(rule, k, sequences, seed):
    """Store 1% more sequences at a time, until the accuracy first falls below 97%."""
    memory = sparsey.SequenceMemory(100, k, seed, rule)
    cues = []
    capacity = 0
    count = k * k * (1 if rule == "1996" else 2)
    while count <= len(sequences):
        cues += [memory.learn(frames) for frames in sequences[len(cues) : count]]
        if compute_accuracy(memory, cues, sequences) < 0.97:
            break
        capacity = count
        count = count + max(1, count // 100)
    return {"sequences": capacity, "saturation": memory.saturation}


if __name__ == "__main__":
    args = study.parse_options(__doc__, seeds=3, largest_k=40)
    rows = []
    for kind in ("uncorrelated", "lexicon"):
        for seed in range(args.seeds):
            sequences = make_sequences(kind, 6 * args.largest_k**2, np.random.default_rng(seed))
            for rule in ("1996", "thrifty"):
                for k in range(8, args.largest_k + 1, 8):
                    row = {
                        "kind": kind,
                        "rule": rule,
                        "k": k,
                        "weights": 9900 * k * k,
                        "seed": seed,
                    }
                    rows.append(row | measure_capacity(rule, k, sequences, seed))
    table = pd.DataFrame(rows)
    axes = study.create_axes(1)
    for (rule, kind), rows in table.groupby(["rule", "kind"]):
        line = rows.groupby("weights").sequences.mean()
        axes[0].plot(line.index / 1e6, line, "o-", label=f"{rule}, {kind}")
    axes[0].plot(15.84, 3084, "k*", markersize=10, label="published")
    axes[0].set(xlabel="weights, millions", ylabel="sequences recalled at 97%")
    axes[0].legend(fontsize=8)
    summary = table.groupby(["rule", "kind", "k"]).agg(
        {"sequences": ["mean", "min", "max"], "saturation": "mean"}
    )
    study.write_results(args, "capacity", table, axes, summary.round(2))
