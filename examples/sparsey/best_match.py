"""Does a half-full mac find the stored sequence that a corrupted one came from?

A mac's capacity is what it has stored when it freezes. A frame is correct if its code is exactly
the one that it received when it was learned. A sequence is correct if it ranks first in a
catalog.
"""

import numpy as np
import pandas as pd
import study

from cortex import sparsey

MACS = {  # (input bits, active bits, q, k)
    "1,024 inputs, q=70, k=20": (1024, 50, 70, 20),
    "1,024 inputs, q=32, k=256": (1024, 50, 32, 256),
    "100 inputs, q=100, k=40": (100, 20, 100, 40),
}
ORDERS = {
    "in order": np.arange(10),
    "one dropped": np.delete(np.arange(10), 4),
    "one repeated": np.insert(np.arange(10), 4, 4),
}


def run_sequence(mac, frames, learn):
    mac.reset()
    return mac.run(frames, learn)


def run_trials(name, seed):
    inputs, active_count, q, k = MACS[name]
    rng = np.random.default_rng(seed)
    sequences = study.make_random_frames(rng, (400, 10), inputs, active_count)
    full_mac = sparsey.Mac(inputs, q, k, seed=seed)
    capacity = 0
    while not full_mac.frozen:
        run_sequence(full_mac, sequences[capacity], True)
        capacity += 1
    sequences = sequences[: -(-capacity // 2)]
    flat = sequences.reshape(-1, inputs).astype(np.float32)
    for back_off in (0.93, None):
        mac = sparsey.Mac(inputs, q, k, seed=seed, back_off=back_off)
        catalog = sparsey.Catalog()
        codes = [run_sequence(mac, frames, True) for frames in sequences]
        for item, item_codes in enumerate(codes):
            catalog.add(item, item_codes)
        for order, steps in ORDERS.items():
            fractions = (0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8) if order == "in order" else (0, 0.2)
            for moved_fraction in fractions:
                for item in rng.permutation(len(sequences))[:20]:
                    corrupted = study.move_active_bits(rng, sequences[item, steps], moved_fraction)
                    retrieved = run_sequence(mac, corrupted, False)
                    nearest = (corrupted @ flat.T).argmax(axis=1)
                    yield {
                        "mac": name, "capacity": capacity, "back_off": back_off is not None,
                        "order": order, "moved": moved_fraction, "seed": seed,
                        "frames": (retrieved == codes[item][steps]).all(axis=1).mean(),
                        "cells": (retrieved == codes[item][steps]).mean(),
                        "sequences": float(catalog.rank(retrieved)[0][0] == item),
                        "exact_search": (nearest == 10 * item + steps).mean(),
                    }  # fmt: skip


if __name__ == "__main__":
    args = study.parse_options(__doc__, seeds=5)
    rows = [row for name in MACS for seed in range(args.seeds) for row in run_trials(name, seed)]
    keys = ["mac", "back_off", "order", "moved"]
    table = pd.DataFrame(rows).drop(columns="seed").groupby(keys, as_index=False).mean().round(3)
    axes = study.create_axes(len(MACS))
    for panel, (name, rows) in zip(
        axes, table.query("back_off and order == 'in order'").groupby("mac"), strict=True
    ):
        for column in ("frames", "sequences", "exact_search"):
            panel.plot(rows.moved, rows[column], "o-", label=column.replace("_", " "))
        panel.set(
            title=name, xlabel="fraction of pixels moved", ylabel="accuracy", ylim=(-0.03, 1.03)
        )
    axes[0].legend(fontsize=8)
    study.write_results(args, "best_match", table, axes)
