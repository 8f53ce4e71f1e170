"""Recognition of label columns by their values, whatever their names are."""

import numpy as np

from cortex.inputs.episodes import Episodes
from cortex.protocol import Array

_MIN_AGREEMENT = 0.9  # below 1, since a label may switch a few samples after its episode starts
_MIN_SAMPLES_PER_GROUP = 3  # on average
_MAX_CLASS_COUNT = 64
_MIN_RUN_LENGTH = 5


def find_label_evidence(values: Array, times: Array, episodes: Episodes | None) -> str | None:
    """Return why the column `values`, sampled at ascending `times`, is a label; None if not."""
    is_valid = np.isfinite(values)
    values = values[is_valid]
    distinct_values, codes = np.unique(values, return_inverse=True)
    if not 2 <= len(distinct_values) <= len(values) / _MIN_SAMPLES_PER_GROUP:
        return None
    is_integral = bool((distinct_values % 1 == 0).all())
    if episodes is not None:
        sample_ranges = np.searchsorted(times[is_valid], episodes.bounds)
        episode_codes = [codes[start:stop] for start, stop in sample_ranges]
        if is_integral and _is_constant_per_group(episode_codes):
            return "constant within episodes"
        codes_by_label: dict[str, list[Array]] = {}
        for label, group in zip(episodes.labels or (), episode_codes, strict=False):
            codes_by_label.setdefault(label, []).append(group)
        codes_by_label.pop("", None)
        if _is_constant_per_group([np.concatenate(groups) for groups in codes_by_label.values()]):
            return "determined by the episodes' labels"
    has_class_range = len(distinct_values) <= _MAX_CLASS_COUNT and abs(distinct_values[0]) <= 1
    if is_integral and has_class_range and episodes is None:
        run_starts = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
        if np.mean(np.diff(run_starts) >= _MIN_RUN_LENGTH) >= _MIN_AGREEMENT:
            return "long runs of small integers"
    return None


def _is_constant_per_group(groups: list[Array]) -> bool:
    """Return whether nearly all codes equal the mode of their group, and the modes differ."""
    histograms = [np.bincount(group) for group in groups if len(group)]
    sample_count = sum(map(len, groups))
    if sample_count < _MIN_SAMPLES_PER_GROUP * len(histograms):
        return False
    modes = {int(histogram.argmax()) for histogram in histograms}
    agreeing_count = sum(int(histogram.max()) for histogram in histograms)
    return len(modes) > 1 and agreeing_count >= _MIN_AGREEMENT * sample_count
