"""Selecting the input that fits nothing that a sensor has learned."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cortex.protocol import Array
from cortex.voting.batches import Encoders

MaxNovelty = Annotated[float, Meta(gt=0, le=1e9)] | Literal["auto"] | None


@dataclass(frozen=True)
class Rejection:
    """The rejection rule of one `Ensemble.predict` call."""

    max_novelty: MaxNovelty
    vote: bool  # whether other sensors' rejections count
    episode_starts: Array | None

    def select_outliers(self, encoders: Encoders, features: Mapping[Any, Array]) -> Array:
        """Return a bool mask of shape (steps, sensors)."""
        shape = len(next(iter(features.values()))), len(encoders)
        if self.max_novelty is None:
            return np.zeros(shape, bool)
        novelty = np.full(shape, np.nan)
        thresholds = np.full(len(encoders), np.inf)
        for index, (name, encoder) in enumerate(encoders.items()):
            if encoder is not None and name in features:
                novelty[:, index] = encoder.compute_novelty(features[name])
                thresholds[index] = (
                    encoder.novelty_threshold if self.max_novelty == "auto" else self.max_novelty
                )
        has_input = ~np.isnan(novelty)
        is_outlier: Array = novelty > thresholds
        if self.vote:
            # One accepted input sets all ids, so it must be an inlier to outvote the majority.
            is_mostly_rejected = 2 * is_outlier.sum(axis=1) > has_input.sum(axis=1)
            is_outlier |= is_mostly_rejected[:, None] & (novelty > 1)
        if self.episode_starts is not None:
            # Likewise, one accepted step assigns its episode an id.
            outlier_counts = np.add.reduceat(is_outlier, self.episode_starts, dtype=np.int64)
            input_counts = np.add.reduceat(has_input, self.episode_starts, dtype=np.int64)
            step_counts = np.diff(self.episode_starts, append=len(novelty))
            is_outlier |= has_input & np.repeat(2 * outlier_counts > input_counts, step_counts, 0)
        return is_outlier
