"""Invalid stored state is rejected with an error that names the key and the value."""

import numpy as np
import pytest

from cortex import Input, Level, Network, Simulator, htm
from cortex.errors import CortexError


@pytest.mark.parametrize(
    ("key", "index", "value", "problem"),
    [
        ("fast_ledger", 4, 10**6 + 1, r"free-list segment 1000000 is outside \[0, \d+\)"),
        ("fast_ledger", 7, 1, "free-list block 0 is referenced more than once"),
        ("fast_active", 0, -5, r"cell -5 is outside \[0, 128\)"),
        ("patterns_roll", 0, 99, r"pattern count 99 is outside \[0, 9\)"),
        ("hold", 7, 10**6, r"context index 1000000 is outside \[0, 64\)"),
    ],
)
def test_state_error_names_key_and_value(key, index, value, problem):
    frames = np.resize(np.random.default_rng(0).random((5, 1, 64)) < 0.4, (24, 1, 64))
    model = htm.Sequences(patterns=8, contexts=64, fast=htm.Memory(2))
    with Simulator(Network(Input("bits", (1, 64)), Level("L1", model))) as simulator:
        simulator.run(frames)
        corrupted = simulator.state("L1")[key]
        corrupted[0].flat[index] = value
        with pytest.raises(CortexError, match=f'invalid HTM state "{key}": {problem}'):
            simulator.set_state("L1", {key: corrupted})
