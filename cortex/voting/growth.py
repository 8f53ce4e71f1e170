"""Sizing an `Ensemble`, and growing a fitted one for new samples and sensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cortex.encoders.features import FeatureEncoder
from cortex.protocol import Array
from cortex.simulator.snapshot import NetworkSnapshot
from cortex.voting.batches import Encoders, iterate_batches
from cortex.voting.macs import LEVEL_NAME

MAX_CODES = 2048
_MAX_LANDMARKS = 2048
# Only rows above this `FeatureEncoder.compute_novelty` get new landmarks and codes. Other rows are
# covered by existing ids, and would move to a new id nearby.
_MIN_NOVELTY = 0.4
_OUTLIER_NOVELTY = 2  # a row above it justifies a code, however few such rows there are
# New landmarks are denser than those of a fit, which improved accuracy on validation data.
_LANDMARK_DENSITY = 1.6


class SensorGrowth(NamedTuple):
    """What one sensor gains from new samples."""

    encoder: FeatureEncoder | None
    code_rows: Array  # indices of the rows to store as new codes


def choose_landmark_count(sample_count: int) -> int:
    return int(np.clip(min(4 * sample_count**0.5, sample_count / 4), 8, 1024))


def choose_code_count(sample_count: int, episode_count: int | None) -> int:
    code_count = int(np.clip(min(5 * sample_count**0.5, sample_count / 3), 8, 1024))
    if episode_count is None:
        return code_count
    return min(code_count, max(episode_count // 3, 32))  # an id must recur across episodes


def grow_sensor(
    encoder: FeatureEncoder,
    rows: Array,
    total_sample_count: int,
    free_code_count: int,
    seed: int,
) -> SensorGrowth:
    """Add landmarks and select codes for the novel `rows`, about as many as a refit would.

    `total_sample_count` includes `rows`.
    """
    novelty = encoder.compute_novelty(rows)
    novel_rows = np.flatnonzero(novelty > _MIN_NOVELTY)
    novel_count = len(novel_rows)
    # Counts grow as the root of the samples, so this is the geometric mean of the count in a fit to
    # the novel rows alone, and their share of the count in a fit to all rows.
    scale = (novel_count / total_sample_count) ** 0.25
    code_count = round(scale * min(choose_code_count(novel_count, None), novel_count))
    code_count = max(code_count, int((novelty > _OUTLIER_NOVELTY).any()))
    landmark_count = int(np.ceil(_LANDMARK_DENSITY * scale * choose_landmark_count(novel_count)))
    code_count = min(code_count, free_code_count)
    landmark_count = min(landmark_count, _MAX_LANDMARKS - encoder.landmark_count)
    if code_count and landmark_count:
        encoder = encoder.extend(rows[novel_rows], landmark_count, seed)
    return SensorGrowth(encoder, np.random.default_rng(seed).permutation(novel_rows)[:code_count])


def store_codes(
    snapshot: NetworkSnapshot,
    encoders: Encoders,
    features: Mapping[Any, Array],
    code_rows: Mapping[Any, Array],
) -> NetworkSnapshot:
    """Present each sensor with its `code_rows`, and return the result with the earlier links.

    The sensors' rows are not simultaneous, so what the macs learn about each other is discarded.
    """
    step_count = max(map(len, code_rows.values()), default=0)
    padded_features = {}
    for name, row_indices in code_rows.items():
        padded_features[name] = np.full((step_count, features[name].shape[1]), np.nan)
        padded_features[name][: len(row_indices)] = features[name][row_indices]
    schedule = np.arange(step_count), np.ones(step_count, bool)
    with snapshot.create_simulator() as simulator:
        for batch in iterate_batches(encoders, padded_features, *schedule):
            simulator.run(batch.frames, record=[], starts=batch.episode_starts)
        state = simulator.state(LEVEL_NAME)
    earlier_state = snapshot.state[LEVEL_NAME]
    state |= {key: earlier_state[key] for key in ("links", "records", "usual")}
    return NetworkSnapshot(snapshot.network, {LEVEL_NAME: state})
