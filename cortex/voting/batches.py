"""Encoding sensors' features into batches of input frames for a level of voting macs.

`features` maps each sensor's name to an array of (steps, features).
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cortex.encoders.features import FeatureEncoder
from cortex.errors import InputError
from cortex.protocol import Array, Port

STEPS_PER_BATCH = 4096  # steps per batch

Encoders = Mapping[str, FeatureEncoder | None]


class RowSchedule(NamedTuple):
    """The order in which rows of features are presented."""

    row_indices: Array  # (steps,)
    is_episode_start: Array  # bool (steps,)


class EncodedBatch(NamedTuple):
    """Up to `STEPS_PER_BATCH` consecutive steps of a schedule."""

    frames: Array  # (steps, sensors, port width)
    episode_starts: Array  # indices into `frames`


def fit_encoders(features: Mapping[str, Array], port: Port, seed: int) -> Encoders:
    """Return an encoder for each sensor, or None for a sensor without any finite value."""
    encoders = {
        name: FeatureEncoder(rows, port, seed) if np.isfinite(rows).any() else None
        for name, rows in features.items()
    }
    if all(encoder is None for encoder in encoders.values()):
        raise InputError("no sensor has a finite sample, so there is nothing to learn")
    return encoders


def iterate_batches(
    encoders: Encoders, features: Mapping[str, Array], row_indices: Array, is_episode_start: Array
) -> Iterator[EncodedBatch]:
    """Encode the rows of a schedule. A sensor without an encoder or features gets empty frames."""
    port = next(encoder.port for encoder in encoders.values() if encoder is not None)
    for start in range(0, len(row_indices), STEPS_PER_BATCH):
        batch_indices = row_indices[start : start + STEPS_PER_BATCH]
        frames = port.allocate_rows(len(batch_indices), len(encoders))
        for sensor_index, (name, encoder) in enumerate(encoders.items()):
            if encoder is not None and name in features:
                frames[:, sensor_index] = encoder(features[name][batch_indices])
        yield EncodedBatch(
            frames, np.flatnonzero(is_episode_start[start : start + STEPS_PER_BATCH])
        )


def shuffle_rows(features: Mapping[str, Array], seed: int) -> Array:
    """Return the indices of the rows in which any sensor has a finite value, in random order.

    Macs store the first inputs that differ enough, and recordings are often sorted by class.
    """
    has_data = np.any([np.isfinite(rows).any(axis=1) for rows in features.values()], axis=0)
    return np.random.default_rng(seed).permutation(np.flatnonzero(has_data))


def build_ordered_schedule(step_count: int, episode_starts: Array) -> RowSchedule:
    """Return the schedule that presents all rows in their original order."""
    is_episode_start = np.zeros(step_count, bool)
    is_episode_start[episode_starts] = True
    return RowSchedule(np.arange(step_count), is_episode_start)
