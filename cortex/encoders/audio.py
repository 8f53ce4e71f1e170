"""Log-mel features of audio: one frame per hop, or one row for a short sound."""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from cortex.errors import InputError
from cortex.protocol import Array, Params
from cortex.protocol.inputs import as_array
from cortex.protocol.params import validate_argument

SampleRate = Annotated[float, Meta(gt=0, le=1e9)]  # samples per second

_FRAMES_PER_BLOCK = 4096  # bounds the memory of one FFT call
_POWER_FLOOR = 1e-10  # 100 dB below full scale
_DEFAULT_HIGH_FREQUENCY = 8000
_MEL_BREAK_FREQUENCY = 700
_MAX_CEPSTRAL_COEFFICIENTS = 10
_DYNAMIC_RANGE = 14  # natural-log power below the peak at which energies are clipped: 61 dB
_TRIM_THRESHOLD = 6  # natural-log power below the loudest frame that counts as silence: 26 dB


class AudioEncoder(Params):
    """Computes log energies in mel bands, at any sample rate.

    Parameters
    ----------
    bands : int, default 24
        The number of mel bands, from 1 to 256.
    low : float, default 100.0
        The lower edge of the lowest band, in Hz.
    high : float, optional
        The upper edge of the highest band, in Hz. The default is min(8000, rate / 2).
    window : float, default 0.025
        The duration of a frame, in seconds.
    hop : float, default 0.01
        The interval between frames, in seconds.
    """

    bands: Annotated[int, Meta(ge=1, le=256)] = 24
    low: Annotated[float, Meta(ge=0, le=1e6)] = 100.0
    high: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    window: Annotated[float, Meta(gt=0, le=10)] = 0.025
    hop: Annotated[float, Meta(gt=0, le=10)] = 0.01

    def frames(self, samples: ArrayLike, rate: float) -> tuple[Array, Array]:
        """Compute the log-mel spectrogram.

        Parameters
        ----------
        samples : array-like of shape (samples,)
            One channel of audio. It is zero-padded if shorter than `window`.
        rate : float
            Samples per second.

        Returns
        -------
        energies : float32 array of shape (frames, bands)
            The natural logarithm of each band's power; NaN for a frame that contains NaN.
        times : float64 array of shape (frames,)
            The center of each frame, in seconds.
        """
        signal = as_array(samples)
        rate = validate_argument("rate", rate, SampleRate)
        if signal.ndim != 1 or not signal.size:
            raise InputError(f"samples have shape {signal.shape}; expected one channel of samples")
        window_size = max(2, round(self.window * rate))
        hop_size = max(1, round(self.hop * rate))
        fft_size = 2 * window_size
        signal = np.pad(signal.astype(np.float32), (0, max(0, window_size - len(signal))))
        windows = np.lib.stride_tricks.sliding_window_view(signal, window_size)[::hop_size]
        taper = np.hamming(window_size).astype(np.float32) / window_size
        filter_bank = self._build_filter_bank(fft_size, rate)
        energies = []
        for start in range(0, len(windows), _FRAMES_PER_BLOCK):
            block = windows[start : start + _FRAMES_PER_BLOCK]
            with np.errstate(invalid="ignore", over="ignore"):
                power = np.abs(np.fft.rfft(block * taper, fft_size)) ** 2
                energies.append(np.log(power @ filter_bank + np.float32(_POWER_FLOOR)))
        times = (np.arange(len(windows)) * hop_size + window_size / 2) / rate
        return np.vstack(energies), times

    def word(self, samples: ArrayLike, rate: float, parts: int = 6) -> Array:
        """Encode a short sound as one row, nearly invariant to gain, tempo and silent margins.

        Parameters
        ----------
        samples : array-like of shape (samples,)
            One channel of audio.
        rate : float
            Samples per second.
        parts : int, default 6
            The number of equal segments into which the trimmed sound is divided.

        Returns
        -------
        float32 array of shape (parts * min(bands, 10),)
            The mean cepstral coefficients of each segment; all NaN for silence.
        """
        from scipy.fft import dct

        parts = validate_argument("parts", parts, Annotated[int, Meta(ge=1, le=1000)])
        energies, _ = self.frames(samples, rate)
        energies = energies[np.isfinite(energies).all(axis=1)]
        coefficient_count = min(self.bands, _MAX_CEPSTRAL_COEFFICIENTS)
        if not len(energies) or energies.max() < np.log(2 * _POWER_FLOOR):
            return np.full(parts * coefficient_count, np.nan, np.float32)
        energies = np.maximum(energies - energies.max(), -_DYNAMIC_RANGE)
        loudness = np.log(np.exp(energies).sum(axis=1))
        loud_indices = np.flatnonzero(loudness > loudness.max() - _TRIM_THRESHOLD)
        trimmed = energies[loud_indices[0] : loud_indices[-1] + 1]
        cepstra = dct(trimmed, norm="ortho")[:, :coefficient_count]
        upsampled = np.repeat(cepstra, parts, axis=0)  # so that any length divides evenly
        return upsampled.reshape(parts, -1, coefficient_count).mean(axis=1).ravel()

    def _build_filter_bank(self, fft_size: int, rate: float) -> Array:
        """Return (frequencies, bands) triangular filters, evenly spaced on the mel scale."""
        nyquist = rate / 2
        high = self.high or min(_DEFAULT_HIGH_FREQUENCY, nyquist)
        if not self.low < high <= nyquist:
            raise InputError(
                f"low={self.low:g} and high={high:g} Hz are invalid at a sample rate of "
                f"{rate:g} Hz; expected low < high <= {nyquist:g}"
            )
        edges = np.linspace(_convert_to_mel(self.low), _convert_to_mel(high), self.bands + 2)
        mels = _convert_to_mel(np.fft.rfftfreq(fft_size, 1 / rate))
        distances = np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0])
        return np.maximum(1 - distances, 0).astype(np.float32)


def _convert_to_mel(frequencies: Array | float) -> Array:
    """Convert Hz to the mel scale, omitting its constant factor."""
    return np.log1p(np.asarray(frequencies) / _MEL_BREAK_FREQUENCY)
