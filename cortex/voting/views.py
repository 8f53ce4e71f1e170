"""Converting the views that an `Ensemble` accepts into one row of features per step."""

import warnings
from collections.abc import Mapping
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.encoders.timeline import Timeline
from cortex.errors import ArgumentTypeError, InputError, prefix_errors
from cortex.inputs.streams import Stream
from cortex.protocol import Array
from cortex.protocol.inputs import as_array
from cortex.voting.clocks import shift_rows

Views = Mapping[Any, ArrayLike | Stream]

_SEGMENT_COUNT = 4  # time segments of a clip, each with its own mean
_CLIP_STATISTIC_COUNT = 4  # standard deviation, minimum, maximum and mean absolute difference
_VALUES_PER_BLOCK = 2**22  # bounds the size of the float64 temporaries


def build_timeline(views: Views, episodes: ArrayLike | None, step: float | None) -> Timeline | None:
    """Return the timeline that aligns the views if they are streams, or None if they are arrays."""
    if not isinstance(views, Mapping):
        raise ArgumentTypeError(f"views must be a dict by sensor name, got {views!r:.60}")
    if not views:
        raise InputError("views contains no sensor")
    streams = {name: view for name, view in views.items() if isinstance(view, Stream)}
    if len(streams) < len(views) and (streams or episodes is not None):
        name = next(name for name in views if name not in streams)
        raise InputError(f'sensor "{name}" has no timestamps to align by; pass a voting.Stream')
    return Timeline(streams, episodes, step) if streams else None


def describe_view(name: Any, view: ArrayLike | Stream) -> str:
    """Return the type and shape of a view, as error messages show them. The text is stored."""
    if isinstance(view, Stream):
        return f"a stream of {view.values.shape[1]} features"
    with prefix_errors(f'sensor "{name}"'):
        samples = _validate_samples(view)
    axes = "samples" if samples.ndim == 2 else "samples, time"
    return f"({axes}, {samples.shape[-1]})"


def extract_features(
    views: Views,
    timeline: Timeline | None,
    is_pooled: Mapping[Any, bool],
    offsets: Mapping[Any, float],
) -> dict[Any, Array]:
    """Return each view's (steps, features) rows on the common clock.

    `is_pooled` marks the streams with many samples per step. `offsets` are those of the sensors'
    clocks: in samples or, for streams, in seconds.
    """
    features = {}
    for name, view in views.items():
        if isinstance(view, Stream):
            assert timeline is not None
            stream = copy(view)
            stream.times = view.times - offsets[name]
            features[name] = timeline.compute_features(stream, is_pooled[name])
        else:
            samples = _validate_samples(view)
            rows = samples if samples.ndim == 2 else _summarize_clips(samples)
            features[name] = shift_rows(rows, int(offsets[name]), np.nan)
    if len({len(rows) for rows in features.values()}) > 1:
        sample_counts = ", ".join(f'"{name}" has {len(rows)}' for name, rows in features.items())
        raise InputError(
            f"the sensors differ in their number of samples: {sample_counts}; fill gaps with NaN, "
            "or pass each sensor as a voting.Stream with timestamps"
        )
    return features


def _validate_samples(view: ArrayLike) -> Array:
    """Return `view` as (samples, features) or (samples, time, features)."""
    samples = as_array(view)
    if not 1 <= samples.ndim <= 3 or 0 in samples.shape[1:]:
        raise InputError(
            f"its shape is {samples.shape}; "
            "expected (samples, features) or (samples, time, features)"
        )
    return samples[:, None] if samples.ndim == 1 else samples


def _summarize_clips(clips: Array) -> Array:
    """Reduce (samples, time, channels) to each channel's segment means and overall statistics."""
    clip_count, clip_length, channel_count = clips.shape
    rows = np.empty((clip_count, (_SEGMENT_COUNT + _CLIP_STATISTIC_COUNT) * channel_count))
    clips_per_block = 1 + _VALUES_PER_BLOCK // (clip_length * channel_count)
    edges = np.linspace(0, clip_length, _SEGMENT_COUNT + 1)
    segments = [slice(int(start), int(np.ceil(stop))) for start, stop in pairwise(edges)]
    for start in range(0, clip_count, clips_per_block):
        block = clips[start : start + clips_per_block].astype(np.float64)
        block[~np.isfinite(block)] = np.nan
        # NumPy warns about a channel that is all NaN, whose statistics are rightly NaN.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            columns = [
                *(np.nanmean(block[:, segment], axis=1) for segment in segments),
                np.nanstd(block, axis=1),
                np.nanmin(block, axis=1),
                np.nanmax(block, axis=1),
                np.nanmean(np.abs(np.diff(block, axis=1)), axis=1),
            ]
        rows[start : start + clips_per_block] = np.hstack(columns)
    return rows
