"""The example that links shapes to spoken words, on synthetic words."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "voting"


@pytest.mark.parametrize("is_paired", [True, False])
def test_shapes_and_words_call_each_other_up_only_if_paired(monkeypatch, is_paired):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = runpy.run_path(str(EXAMPLES / "words.py"))
    words = example["synthesize_words"](3, np.random.default_rng(0))
    scores = example["run_trial"](words, 0, step_count=400, episode_count=4, is_paired=is_paired)
    if is_paired:
        assert min(scores.values()) > 0.9
    else:
        assert max(scores.values()) < 0.7  # chance is 1 / 3
