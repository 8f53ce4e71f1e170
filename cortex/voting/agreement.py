"""Measuring how well each sensor's votes agree with the other sensors."""

from itertools import permutations

import numpy as np

from cortex.kernels.mac_votes import compute_sender_weights
from cortex.protocol import Array
from cortex.voting.macs import MacState, get_link_counts

_MIN_RELATIVE_AGREEMENT = 0.5  # of the median sensor's agreement above chance
_MIN_AGREEMENT_RATIO = 2  # to chance
_MIN_WEIGHT = 0.5
_MAX_REJECTED_FRACTION = 0.5


def measure_agreement(state: MacState, ids: Array, is_rejected: Array) -> dict[str, Array]:
    """Return the columns of `Ensemble.diagnose` that describe votes.

    `ids` and `is_rejected` have shape (steps, sensors). A rejected step has id -1.
    """
    sensor_count = ids.shape[1]
    has_id = ids >= 0
    step_counts = np.zeros((sensor_count, sensor_count))
    agreeing_counts = np.zeros_like(step_counts)
    chance_counts = np.zeros_like(step_counts)
    for sender, receiver in permutations(range(sensor_count), 2):
        has_both = has_id[:, sender] & has_id[:, receiver]
        sender_ids, receiver_ids = ids[has_both, sender], ids[has_both, receiver]
        if not len(sender_ids):
            continue
        is_linked = get_link_counts(state, receiver, sender) > 0
        sender_histogram = np.bincount(sender_ids, minlength=is_linked.shape[0])
        receiver_histogram = np.bincount(receiver_ids, minlength=is_linked.shape[1])
        step_counts[sender, receiver] = len(sender_ids)
        agreeing_counts[sender, receiver] = is_linked[sender_ids, receiver_ids].sum()
        chance_counts[sender, receiver] = (
            sender_histogram @ is_linked @ receiver_histogram / len(sender_ids)
        )
    weights = compute_sender_weights(state["records"])
    np.fill_diagonal(weights, 0)
    with np.errstate(invalid="ignore"):  # a sensor without input or peers gets NaN
        agreement = agreeing_counts.sum(axis=1) / step_counts.sum(axis=1)
        chance = chance_counts.sum(axis=1) / step_counts.sum(axis=1)
        weight = weights.sum(axis=0) / (sensor_count - 1)
        rejected = is_rejected.sum(axis=0) / (has_id | is_rejected).sum(axis=0)

    excess = agreement - chance
    median_excess = np.nanmedian(excess) if np.isfinite(excess).any() else np.nan
    disagrees = (
        (excess < _MIN_RELATIVE_AGREEMENT * median_excess)
        | (agreement < np.minimum(_MIN_AGREEMENT_RATIO * chance, (1 + chance) / 2))
        | (weight < _MIN_WEIGHT)
        | (rejected > _MAX_REJECTED_FRACTION)
    )
    return {
        "rejected": rejected,
        "agreement": agreement,
        "chance": chance,
        "weight": weight,
        "disagrees": disagrees,
    }
