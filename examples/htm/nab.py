"""Score the detector and its ablations on the Numenta Anomaly Benchmark.

The defaults were tuned on the files with an even index, in the order of their names.
"""

import argparse
from pathlib import Path

import numpy as np
from nab_scorer import PROFILES, read_corpus, score_corpus

from cortex.anomaly import score_series

VARIANTS = {
    "cortex": {},
    "HTM off": {"htm": False},
}


def print_table_row(name, corpus, anomaly_scores):
    """Print one detector's results. Both halves use the best threshold of the tuning half."""
    results = [score_corpus(corpus, anomaly_scores, profile) for profile in PROFILES]
    tuning = score_corpus(corpus[::2], anomaly_scores[::2])
    held_out = score_corpus(corpus[1::2], anomaly_scores[1::2], threshold=tuning.threshold)
    fixed_threshold = score_corpus(corpus, anomaly_scores, threshold=0.5)
    cells = [f"{result.score:.1f}" for result in (*results, tuning, held_out, fixed_threshold)]
    print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="contains data/ and labels/")
    parser.add_argument("--actors", type=int, default=0, help="number of Ray actors")
    args = parser.parse_args()
    corpus = read_corpus(args.data)
    values = [series.values for series in corpus]
    times = [series.times for series in corpus]
    print("| Detector | Standard | Low FP | Low FN | Tuning half | Held-out half | At 0.5 |")
    for name, params in VARIANTS.items():
        print_table_row(name, corpus, score_series(values, times, args.actors, **params))
    for path in sorted(args.data.glob("reference/*.npz")):
        archive = np.load(path)
        print_table_row(f"{path.stem}, stored", corpus, [archive[series.name] for series in corpus])


if __name__ == "__main__":
    main()
