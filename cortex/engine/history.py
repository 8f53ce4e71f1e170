"""Level summaries, and the logarithmically spaced steps at which a run samples them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cortex.engine.shard_records import Totals
from cortex.network import Network

Summaries = dict[str, dict[str, float]]  # by level name

_SAMPLES_PER_DOUBLING = 32
_MIN_INTERVAL = 8


def list_history_steps(start_step: int, stop_step: int) -> list[int]:
    """Return the sampled step counts in (start_step, stop_step]."""
    steps = []
    step = start_step
    while (step := _get_next_history_step(step)) <= stop_step:
        steps.append(step)
    return steps


def _get_next_history_step(step: int) -> int:
    previous_power_of_two = 2 ** step.bit_length() // 2
    interval = max(_MIN_INTERVAL, previous_power_of_two // _SAMPLES_PER_DOUBLING)
    return (step // interval + 1) * interval


def summarize_totals(
    network: Network, totals_by_rank: Iterable[Mapping[int, Totals]], step_count: int
) -> Summaries:
    """Sum the shards' totals, which are keyed by level index, and have each model summarize."""
    level_totals: list[Counter[str]] = [Counter() for _ in network.levels]
    for shard_totals in totals_by_rank:
        for level_index, totals in shard_totals.items():
            level_totals[level_index].update(totals)
    summaries = {}
    for level, totals in zip(network.levels, level_totals, strict=True):
        summary = level.model.summary(totals, level.modules * step_count)
        summaries[level.name] = {key: np.asarray(summary[key]).item() for key in summary}
    return summaries


def summarize_history(
    network: Network, steps: Sequence[int], samples_by_rank: Sequence[Mapping[int, list[Totals]]]
) -> dict[int, Summaries]:
    """Return the summaries at `steps`. Each shard has, by level index, totals for each step."""
    history = {}
    for sample_index, step in enumerate(steps):
        totals_by_rank = (
            {level_index: samples[sample_index] for level_index, samples in shard.items()}
            for shard in samples_by_rank
        )
        history[step] = summarize_totals(network, totals_by_rank, step)
    return history
