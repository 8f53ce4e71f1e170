from contextlib import suppress

import numpy as np
import pytest
from support.families import list_htm_cases
from support.file_harnesses import SAMPLE_FACTORIES, create_harness
from support.forgery import PATCH_FLAG

import cortex

MUTATIONS_PER_SEED = 30


@pytest.mark.parametrize("kind", ["messages", "checkpoints"])
def test_a_changed_byte_behind_a_valid_checksum_is_read_or_rejected(tmp_path, kind):
    harness = create_harness(kind, tmp_path)
    rng, accepted_count = np.random.default_rng(0), 0
    for seed in harness.seeds:
        harness.read_input(seed)
        for _ in range(MUTATIONS_PER_SEED):
            data = bytearray(seed if len(seed) > 1 else seed + rng.bytes(3))
            data[rng.integers(1, len(data))] = rng.integers(256)
            with suppress(cortex.CortexError):
                harness.read_input(bytes(data))
                accepted_count += 1
    assert 0 < accepted_count < MUTATIONS_PER_SEED * len(harness.seeds)


@pytest.mark.parametrize("kind", SAMPLE_FACTORIES)
def test_file_is_read_whole_and_read_or_rejected_when_truncated(tmp_path, kind):
    harness, rejected_count = create_harness(kind, tmp_path), 0
    for index in range(len(harness.samples)):
        harness.read_input(bytes([PATCH_FLAG + index]))
        try:
            harness.read_input(bytes([PATCH_FLAG + index, 40]))  # keeps 40/256 of the file
        except cortex.CortexError:
            rejected_count += 1
    assert rejected_count > 0


@pytest.mark.parametrize(
    ("case_name", "key", "index", "value"),
    [
        ("sequences", "fast_ledger", 4, 10**6),  # the head of the segment free list
        ("sequences", "fast_ledger", 7, 1),  # a free block that is in use
        ("sequences", "contexts_endings", 5, 1),  # a cyclic list
        ("sequences", "hold", 7, 10**6),  # an active cell
        ("detector", "watch", 0, 10**15),  # the number of pending rows
    ],
)
def test_htm_state_with_invalid_indices_is_rejected(case_name, key, index, value):
    network, frames = {name: rest for name, *rest in list_htm_cases()}[case_name]
    sim = cortex.Simulator(network)
    sim.run(frames)
    corrupted = sim.state("L1")[key]
    corrupted[0].flat[index] = value
    with pytest.raises(cortex.CortexError, match="invalid HTM state"):
        sim.set_state("L1", {key: corrupted})
