"""The timestamped samples of one sensor, as the readers of sensor files return them."""

import os
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cortex.encoders.audio import AudioEncoder, SampleRate
from cortex.encoders.timeline import convert_to_seconds
from cortex.errors import InputError
from cortex.inputs.audio import read_wav
from cortex.protocol.inputs import as_array
from cortex.protocol.params import validate_argument


class Stream:
    """The samples of one sensor, with their times.

    Parameters
    ----------
    values : array-like of shape (samples,) or (samples, ...)
        The samples, in any order. Each is flattened to a row of features. NaN marks missing data.
    times : array-like of shape (samples,), optional
        Seconds, datetimes or durations. A sample whose time is not finite is dropped.
    rate : float, optional
        Samples per second. Pass exactly one of `times` and `rate`.
    start : float, default 0.0
        Seconds added to every time.

    Attributes
    ----------
    times : float64 array of shape (samples,)
        Seconds, in ascending order.
    values : array of shape (samples, features)
        The samples, in the order of `times`.
    """

    def __init__(
        self,
        values: ArrayLike,
        times: ArrayLike | None = None,
        rate: float | None = None,
        start: float = 0.0,
    ) -> None:
        samples = as_array(values)
        if not samples.ndim or not samples.size:
            raise InputError(f"values have shape {samples.shape}; expected (samples, features)")
        if (times is None) == (rate is None):
            raise InputError("a Stream requires either times or a rate, but not both")
        sample_count = len(samples)
        if times is None:
            times = np.arange(sample_count) / validate_argument("rate", rate, SampleRate)
        seconds = convert_to_seconds(times) + validate_argument("start", start, float)
        if seconds.shape != (sample_count,):
            raise InputError(f"times have shape {seconds.shape}; expected ({sample_count},)")
        order = np.argsort(seconds, kind="stable")
        order = order[np.isfinite(seconds[order])]
        if not len(order):
            raise InputError("no sample has a finite time")
        self.times = seconds[order]
        self.values = samples.reshape(sample_count, -1)[order]

    @classmethod
    def from_wav(
        cls, path: str | os.PathLike[str], start: float = 0.0, encoder: AudioEncoder | None = None
    ) -> Self:
        """Read an audio file as a stream of log-mel frames.

        Parameters
        ----------
        path : str or path
            A WAV, MP3, FLAC or other audio file.
        start : float, default 0.0
            The time of the recording's start, in seconds.
        encoder : AudioEncoder, optional
            Computes the frames. The default is `AudioEncoder()`.

        Returns
        -------
        Stream
            One sample per frame, with `encoder.bands` features.
        """
        samples, rate = read_wav(path)
        frames, times = (encoder or AudioEncoder()).frames(samples, rate)
        return cls(frames, times, start=start)

    @property
    def period(self) -> float:
        """The median interval between distinct times, in seconds; 0 if all times are equal."""
        intervals = np.diff(self.times)
        return float(np.median(intervals[intervals > 0])) if intervals.any() else 0.0

    def __repr__(self) -> str:
        size = f"{len(self.values):,} samples of {self.values.shape[1]} features"
        return f"<Stream of {size}, from {self.times[0]:.12g} to {self.times[-1]:.12g} s>"
