"""Time inference in a trained hierarchy on one core, in cortex and in vectorised NumPy.

Both get the same learned state and the same movie, and the script reports how often they agree.
Set OPENBLAS_NUM_THREADS=1.
"""

import argparse
import sys
from pathlib import Path
from time import process_time

import numpy as np

import cortex
from cortex import belief

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "belief"))
from belief_oracle import HierarchyOracle

CASES = {
    "up only": {"top_down": False},
    "up and down": {},
    "up and down, a tree": {"overlap": False},
    "up and down, time off": {"temporal": False},
}


def time_inference(sim, movie):
    """Return the seconds of cortex and of NumPy, and the fraction of equal top-level causes."""
    oracle = HierarchyOracle(sim)
    record = cortex.Record("L3", ports=("belief",))
    start_time = process_time()
    result = sim.run(movie.frames, learn=False, record=record, starts=movie.starts)
    cortex_seconds = process_time() - start_time

    start_time = process_time()
    oracle_steps = oracle.run_frames(movie.frames, movie.starts)
    oracle_beliefs = np.array([outputs["L3"]["belief"] for outputs in oracle_steps])
    numpy_seconds = process_time() - start_time

    is_same_cause = result["L3"].belief.argmax(axis=2) == oracle_beliefs.argmax(axis=2)
    return cortex_seconds, numpy_seconds, is_same_cause.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32, help="side of a frame in pixels")
    parser.add_argument("--train", type=int, default=10_000, help="learning steps per level")
    parser.add_argument("--steps", type=int, default=500, help="timed steps per repetition")
    parser.add_argument("--turns", type=int, default=9, help="number of repetitions")
    parser.add_argument("--case", choices=CASES, help="time only this")
    args = parser.parse_args()
    shape = (args.side, args.side)
    figures = belief.drawings()
    train_movie = belief.movie(figures, args.train, shape, seed=0)
    test_movie = belief.movie(figures, args.steps, shape, seed=1)
    print(f"{'':24}{'nodes':>6}{'cortex':>12}{'NumPy':>12}{'ratio':>8}{'same cause':>12}")
    for name in [args.case] if args.case else CASES:
        sim = cortex.Simulator(belief.hierarchy(shape, **CASES[name]))
        for level in sim.network.index:
            sim.run(train_movie.frames, learn=[level], record=[], starts=train_movie.starts)
        trials = [time_inference(sim, test_movie) for _ in range(args.turns)]
        cortex_seconds, numpy_seconds, agreements = np.transpose(trials)
        ratio = np.median(numpy_seconds / cortex_seconds)
        times = "".join(
            f"{np.median(seconds) / args.steps * 1e6:9.0f} µs"
            for seconds in (cortex_seconds, numpy_seconds)
        )
        print(f"{name:24}{sim.network.modules:6}{times}{ratio:7.1f}x{np.median(agreements):12.1%}")


if __name__ == "__main__":
    main()
