"""Partial parameter tables, and flags that are passed where indices are expected."""

import numpy as np
import pytest

import cortex
from cortex import evidence, htm, sparsey, voting


@pytest.mark.parametrize(
    ("model_class", "key", "changes"),
    [
        (htm.Pooler, "voting", {"threshold": 0.5}),
        (evidence.Evidence, "voting", {"prune": 0.1}),
        (htm.Sequences, "fast", {"cells": 4}),
    ],
)
def test_a_partial_table_changes_only_its_keys(model_class, key, changes):
    expected = getattr(model_class(), key).to_table() | changes
    assert getattr(model_class(**{key: changes}), key).to_table() == expected
    assert getattr(model_class.from_table({key: changes}), key).to_table() == expected


def test_an_instance_replaces_the_default():
    assert htm.Pooler(voting=voting.Voting(threshold=0.5)).voting.fan == voting.Voting().fan


@pytest.mark.parametrize("convert", [np.int64, np.uint8, np.float32, np.bool_, np.ndarray.tolist])
def test_flags_give_the_code_of_their_indices(convert):
    flags = (np.random.default_rng(0).random(400) < 0.1).astype(int)
    expected = sparsey.Mac(400).step(np.flatnonzero(flags))
    np.testing.assert_array_equal(sparsey.Mac(400).step(convert(flags)), expected)


@pytest.mark.parametrize(
    "values", [np.arange(399) % 2, np.arange(400) % 2 * 255, np.eye(20, dtype=int)]
)
def test_flags_of_another_shape_or_scale_are_refused(values):
    with pytest.raises(cortex.CortexError, match="flags"):
        sparsey.Mac(400).step(values)
