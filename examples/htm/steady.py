"""Compare the steady-input rules and the sequence predictor on repeats, holds and branches."""

import argparse
from itertools import pairwise

import numpy as np

from cortex import htm

RULES = ("none", "synapse", "segment", "dropout", "attention")
ALPHABET = "01234567abcdefgxyAB"
LOOP = "012234556765433221"


class SymbolLearner:
    """A temporal memory with a steady-input rule, or a sequence predictor, that reads symbols."""

    def __init__(self, rule, seed):
        disjoint_codes = np.random.default_rng(seed).permutation(2040).reshape(-1, 40)
        self.codes = dict(zip(ALPHABET, np.sort(disjoint_codes), strict=False))
        if rule == "SequencePredictor":
            self.model = htm.SequencePredictor(seed=seed)
        else:
            self.model = htm.TemporalMemory(seed=seed, steady=rule)

    def run_sequence(self, symbols, learn=True):
        self.model.reset()
        for symbol in symbols:
            self.model.step(self.codes[symbol], learn)

    def get_probability(self, symbol):
        """Return the mean probability that the columns of `symbol` are active next."""
        if isinstance(self.model, htm.SequencePredictor):
            return self.model.expected[self.codes[symbol]].mean()
        return np.isin(self.codes[symbol], self.model.predicted).mean()


def measure_loop_accuracy(learner):
    """Return the fraction of exact predictions in the last 10 of 100 passes through `LOOP`."""
    is_correct = []
    for symbol, next_symbol in pairwise(LOOP * 100 + LOOP[0]):
        learner.model.step(learner.codes[symbol])
        is_correct.append(np.array_equal(learner.model.predicted, learner.codes[next_symbol]))
    return np.mean(is_correct[-10 * len(LOOP) :])


def measure_hold_timing(learner):
    """Return the probability of "e" after 25 and after 50 steps of a learned 50-step hold."""
    for _ in range(20):
        learner.run_sequence("abc" + "d" * 50 + "efg")
    probabilities = []
    for hold_length in (25, 50):
        learner.run_sequence("abc" + "d" * hold_length, learn=False)
        probabilities.append(learner.get_probability("e"))
    return probabilities


def measure_rare_branch(learner):
    """Return the probability of a continuation that occurs once in 51 sequences."""
    for symbols in (["xyA"] * 50 + ["xyB"]) * 10:
        learner.run_sequence(symbols)
    learner.run_sequence("xy", learn=False)
    return learner.get_probability("B")


def measure_jitter_growth(learner):
    """Return the growth in kB during the second 100 holds of random length."""
    rng = np.random.default_rng(0)
    byte_counts = []
    for _ in range(2):
        for hold_length in rng.integers(45, 56, 100):
            learner.run_sequence("abc" + "d" * hold_length + "efg")
        byte_counts.append(learner.model.nbytes)
    return (byte_counts[1] - byte_counts[0]) / 1000


def measure_pooler_hold_ratio(rule, seed):
    """Return the permanence increase from a 50-step hold, divided by that from a single step."""
    pooler = htm.SpatialPooler(1000, seed=seed, steady=rule, increment=0.01)

    def measure_increase(active_indices, step_count):
        for _ in range(2):  # the attention gate blocks learning at the first presentation
            pooler.reset()
            initial_permanences = pooler.permanences[:, active_indices]
            for _ in range(step_count):
                pooler.step(active_indices)
        changes = pooler.permanences[:, active_indices] - initial_permanences
        return np.nansum(np.maximum(changes, 0))

    single_step_increase = measure_increase(np.arange(50), 1)
    return measure_increase(np.arange(50, 100), 50) / single_step_increase


def compute_table_cells(rule, seeds):
    def average_over_seeds(measure):
        return np.mean([measure(SymbolLearner(rule, seed)) for seed in seeds], axis=0)

    fractions = [
        average_over_seeds(measure_loop_accuracy),
        *average_over_seeds(measure_hold_timing),
        average_over_seeds(measure_rare_branch),
    ]
    growth = average_over_seeds(measure_jitter_growth)
    pooler_cell = ""
    if rule in RULES:
        pooler_cell = f"{np.mean([measure_pooler_hold_ratio(rule, seed) for seed in seeds]):.1f}"
    return [rule, *(f"{fraction:.2f}" for fraction in fractions), f"{growth:.0f}", pooler_cell]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    seeds = range(parser.parse_args().seeds)
    print("| Rule | Loop | e early | e when due | B at 1 in 51 | kB of growth | Pooler, 50:1 |")
    for rule in (*RULES, "SequencePredictor"):
        print(f"| {' | '.join(compute_table_cells(rule, seeds))} |", flush=True)


if __name__ == "__main__":
    main()
