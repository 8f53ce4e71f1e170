"""Resampling of sensor streams with different rates onto common time steps."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import InputError, InsufficientMemoryError
from cortex.protocol import Array
from cortex.protocol.inputs import as_array

if TYPE_CHECKING:
    from cortex.inputs.streams import Stream

_MAX_STEP_COUNT = 20_000_000
_TOLERANCE = 1e-6  # seconds; a sample rounded to just before a step belongs to that step
_MIN_DEFAULT_STEP = 0.02  # seconds
_MIN_POOLED_SAMPLES = 4  # samples per step from which their standard deviation is a feature


class _Interval(NamedTuple):
    start: float
    end: float

    def is_disjoint(self, other: _Interval) -> bool:
        return self.end < other.start or self.start > other.end

    def __str__(self) -> str:
        return f"from {self.start:.12g} to {self.end:.12g} s"


def convert_to_seconds(times: ArrayLike) -> Array:
    """Return float64 seconds from numbers, durations, or datetimes (as Unix time)."""
    array = np.asarray(times) if hasattr(times, "dtype") else as_array(times)
    if array.dtype.kind == "M":
        array = array - np.datetime64(0, "s")
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    return as_array(array).astype(np.float64)


class Timeline:
    """A division of episodes into steps of about `step` seconds.

    Parameters
    ----------
    streams : mapping of str to Stream
        The streams by sensor name.
    episodes : array-like of shape (episodes, 2), or None
        Each episode's start and end. None means one episode that covers all streams.
    step : float or None
        Seconds per step. None means the longest period of any stream, and at least 0.02.
    allow_empty : bool, default False
        Whether to accept episodes of which most contain no sample of any stream.

    Attributes
    ----------
    episode_bounds : float64 array of shape (episodes, 2)
        Each episode's start and end, in seconds.
    episode_indices : int array of shape (steps,)
        The episode of each step.
    starts : int array of shape (episodes,)
        The first step of each episode.
    """

    def __init__(
        self,
        streams: Mapping[str, Stream],
        episodes: ArrayLike | None,
        step: float | None,
        allow_empty: bool = False,
    ) -> None:
        self.step = step or max(_MIN_DEFAULT_STEP, *(stream.period for stream in streams.values()))
        if episodes is None:
            first_time = min(stream.times[0] for stream in streams.values())
            last_time = max(stream.times[-1] for stream in streams.values())
            step_count = (last_time - first_time + _TOLERANCE) // self.step + 1
            episodes = [[first_time, first_time + step_count * self.step]]
        bounds = convert_to_seconds(episodes)
        _check_episode_bounds(bounds)
        _check_common_clock(streams, bounds)
        if not allow_empty:
            _check_episodes_have_samples(streams, bounds)
        durations = bounds[:, 1] - bounds[:, 0]
        step_counts = np.maximum(np.rint(durations / self.step), 1)
        if step_counts.sum() > _MAX_STEP_COUNT:
            raise InsufficientMemoryError(
                f"{durations.sum():,.0f} s at step={self.step:g} s is more than "
                f"{_MAX_STEP_COUNT:,} steps; check that times are in seconds, or set a longer step"
            )
        self.episode_bounds = bounds
        self.episode_indices = np.repeat(np.arange(len(bounds)), step_counts.astype(np.int64))
        self.starts = np.flatnonzero(np.diff(self.episode_indices, prepend=-1))

        # Each episode is divided evenly, so its steps may be a little longer or shorter.
        step_durations = (durations / step_counts)[self.episode_indices]
        step_offsets = np.arange(len(self)) - self.starts[self.episode_indices]
        origins = bounds[self.episode_indices, 0]
        self._start_times = origins + step_offsets * step_durations - _TOLERANCE
        self._end_times = origins + (step_offsets + 1) * step_durations - _TOLERANCE

    def __len__(self) -> int:
        return len(self.episode_indices)

    def map_steps(self, episode_order: Array) -> Array:
        """Return for each step of episode i the matching step of episode `episode_order[i]`.

        An episode of another length is resampled.
        """
        step_counts = np.diff(self.starts, append=len(self))
        sources = episode_order[self.episode_indices]
        offsets = np.arange(len(self)) - self.starts[self.episode_indices]
        source_offsets = offsets * step_counts[sources] // step_counts[self.episode_indices]
        steps: Array = self.starts[sources] + source_offsets
        return steps

    def has_pooled_samples(self, stream: Stream) -> bool:
        """Return whether a step spans enough samples of `stream` for a standard deviation."""
        return 0 < stream.period * _MIN_POOLED_SAMPLES <= self.step + _TOLERANCE

    def compute_features(self, stream: Stream, pooled: bool) -> Array:
        """Return one row per step: each feature's mean and, if `pooled`, its standard deviation.

        A row is NaN if the step has no sample or only repeats the previous sample, so a held
        value counts once.
        """
        step_count = len(self)
        step_indices, sample_indices = self._assign_samples(stream)
        values = stream.values[sample_indices]
        is_finite = np.isfinite(values)
        feature_count = values.shape[1]
        statistics = np.empty((step_count, feature_count, 2 if pooled else 1))
        for feature in range(feature_count):
            is_valid = is_finite[:, feature]
            steps = step_indices[is_valid]
            column = values[:, feature][is_valid].astype(np.float64)
            sample_counts = np.bincount(steps, minlength=step_count)
            with np.errstate(invalid="ignore"):
                means = np.bincount(steps, column, step_count) / sample_counts
                statistics[:, feature, 0] = means
                if pooled:
                    squared_deviations = np.bincount(
                        steps, (column - means[steps]) ** 2, step_count
                    )
                    statistics[:, feature, 1] = np.sqrt(squared_deviations / sample_counts)
        is_new = _mark_new_samples(values, is_finite, self.episode_indices[step_indices])
        new_sample_counts = np.bincount(step_indices[is_new], minlength=step_count)
        statistics[new_sample_counts == 0] = np.nan
        return statistics.reshape(step_count, -1)

    def _assign_samples(self, stream: Stream) -> tuple[Array, Array]:
        """Return the step index and the sample index of every sample within a step."""
        first_samples = np.searchsorted(stream.times, self._start_times)
        sample_counts = np.searchsorted(stream.times, self._end_times) - first_samples
        step_indices = np.repeat(np.arange(len(self)), sample_counts)
        output_offsets = np.cumsum(sample_counts) - sample_counts
        shifts = np.repeat(first_samples - output_offsets, sample_counts)
        return step_indices, np.arange(len(step_indices)) + shifts


def count_empty_episodes(streams: Mapping[str, Stream], bounds: Array) -> int:
    """Return the number of episodes that contain no sample of any stream."""
    has_sample = np.zeros(len(bounds), bool)
    for stream in streams.values():
        sample_indices = np.searchsorted(stream.times, bounds - _TOLERANCE)
        has_sample |= sample_indices[:, 1] > sample_indices[:, 0]
    return int(np.count_nonzero(~has_sample))


def format_time_ranges(streams: Mapping[str, Stream]) -> str:
    """Return the first and last time of each stream, for an error message."""
    return ", ".join(
        f'"{name}" runs {_Interval(stream.times[0], stream.times[-1])}'
        for name, stream in streams.items()
    )


def _check_episodes_have_samples(streams: Mapping[str, Stream], bounds: Array) -> None:
    empty_count = count_empty_episodes(streams, bounds)
    if 2 * empty_count > len(bounds):
        raise InputError(
            f"{empty_count} of {len(bounds)} episodes contain no sample: the episodes run "
            f"{_Interval(bounds.min(), bounds.max())}, and {format_time_ranges(streams)}; "
            "use one clock and one unit for all times"
        )


def _mark_new_samples(values: Array, is_finite: Array, episode_indices: Array) -> Array:
    """Return whether each sample differs from the previous one or is the first of an episode."""
    both_missing = ~(is_finite[1:] | is_finite[:-1])
    is_repeat = ((values[1:] == values[:-1]) | both_missing).all(axis=1)
    is_new = np.ones(len(values), bool)
    is_new[1:] = ~is_repeat | (episode_indices[1:] != episode_indices[:-1])
    return is_new


def _check_episode_bounds(bounds: Array) -> None:
    if bounds.ndim != 2 or bounds.shape[1] != 2 or not len(bounds):
        raise InputError(
            f"episodes have shape {bounds.shape}; expected (episodes, 2), a start and an end each"
        )
    is_valid = np.isfinite(bounds).all(axis=1) & (bounds[:, 0] < bounds[:, 1])
    if not is_valid.all():
        index = is_valid.argmin()
        start, end = bounds[index]
        raise InputError(
            f"episode {index} runs from {start:g} to {end:g}; it must end after its start"
        )


def _check_common_clock(streams: Mapping[str, Stream], bounds: Array) -> None:
    """Raise InputError for a stream that overlaps no other stream, or lies outside `bounds`."""
    intervals = {
        f'"{name}"': _Interval(stream.times[0], stream.times[-1])
        for name, stream in streams.items()
    }
    episodes = {"the episodes": _Interval(bounds.min(), bounds.max())}
    for name, interval in intervals.items():
        other_streams = {key: other for key, other in intervals.items() if key != name}
        for references in (episodes, other_streams):
            if references and all(map(interval.is_disjoint, references.values())):
                other_name, other_interval = next(iter(references.items()))
                raise InputError(
                    f"{name} runs {interval}, but {other_name} {other_interval}; "
                    f"use one clock for all times, or set the start of {name}"
                )
