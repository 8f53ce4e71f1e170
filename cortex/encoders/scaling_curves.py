"""Monotonic, piecewise linear curves that scale one feature. A curve is (knots, levels)."""

import numpy as np

from cortex.protocol import Array

_KNOT_QUANTILES = np.linspace(0, 1, 65)
_EXTENSION_QUANTILES = np.linspace(0, 1, 9)
_EXTENSION_SLOPE = 0.3  # keeps a feature that leaves its range from dominating distances
_STANDARD_SCORE_RANGE = 5  # standard deviations that map onto [0, 1]


def fit_scaling_curve(column: Array) -> tuple[Array, Array]:
    """Return quantiles of `column`, and for each the mean of its scaled rank and standard score."""
    values = np.sort(column[~np.isnan(column)])
    count = len(values)
    knots = np.unique(values[np.rint(_KNOT_QUANTILES * (count - 1)).astype(int)])
    rank_sums = np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")
    tail_count = count // 200
    winsorized = np.clip(values, values[tail_count], values[-1 - tail_count])
    deviation = winsorized.std() or values.std() or 1
    scores = (knots - winsorized.mean()) / (_STANDARD_SCORE_RANGE * deviation)
    return knots, rank_sums / (4 * count) + np.clip(scores + 0.5, 0, 1) / 2


def compute_excess(values: Array, knots: Array) -> Array:
    """Return how far values lie outside the knots: signed, as log(1 + distance / knot range)."""
    excess = values - np.clip(values, knots[0], knots[-1])
    scaled: Array = np.sign(excess) * np.log1p(np.abs(excess) / ((knots[-1] - knots[0]) or 1))
    return scaled


def extend_scaling_curve(curve: tuple[Array, Array], column: Array) -> tuple[Array, Array]:
    """Add knots for the values of `column` outside the curve. Values inside scale as before."""
    knots, levels = curve
    outside = column[(column < knots[0]) | (column > knots[-1])]
    if not len(outside):
        return curve
    all_knots = np.union1d(knots, np.quantile(outside, _EXTENSION_QUANTILES, method="nearest"))
    added_levels = _EXTENSION_SLOPE * compute_excess(all_knots, knots)
    return all_knots, np.interp(all_knots, knots, levels) + added_levels
