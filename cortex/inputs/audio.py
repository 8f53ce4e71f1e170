"""Audio files, decoded by FFmpeg."""

import logging
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from cortex.errors import InputError
from cortex.inputs.containers import MediaFile, open_container
from cortex.protocol import Array

_logger = logging.getLogger(__name__)

_DURATION_TOLERANCE_SECONDS = 0.2  # a declared duration may include the encoder's padding


def read_wav(file: MediaFile) -> tuple[Array, int]:
    """Read an audio file as one channel: WAV, FLAC, MP3, Ogg, M4A or another that FFmpeg decodes.

    Parameters
    ----------
    file : str, path or binary file object
        The file to read.

    Returns
    -------
    samples : float32 array of shape (samples,)
        The mean of the channels. Integer formats are scaled to [-1, 1].
    rate : int
        Samples per second.
    """
    with open_container(file, "WAV or other audio") as container:
        if not container.streams.audio:
            raise InputError(f"{file} contains no audio stream")
        stream = container.streams.audio[0]
        declared_seconds = float((stream.duration or 0) * (stream.time_base or 0))
        chunks, rates = [], set()
        for frame in _decode_frames(container):
            chunks.append(_mix_channels(frame))
            rates.add(frame.sample_rate)
    if not chunks:
        raise InputError(f"{file} contains no sound: it has 0 samples")
    if len(rates) > 1:
        raise InputError(f"{file} has several sample rates, {sorted(rates)}; expected one")
    samples, rate = np.concatenate(chunks), rates.pop()
    seconds = len(samples) / rate
    if seconds < declared_seconds - _DURATION_TOLERANCE_SECONDS:
        _logger.warning(
            "%s may be truncated: it contains %.2f s of %.2f s", file, seconds, declared_seconds
        )
    return samples, rate


def _decode_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Yield the first audio stream. Only its last packet, which truncation cuts, may be invalid."""
    pending_error = None
    for packet in container.demux(container.streams.audio[0]):
        if pending_error is not None and packet.size:
            raise pending_error
        try:
            yield from packet.decode()
        except av.InvalidDataError as error:
            pending_error = error


def _mix_channels(frame: av.AudioFrame) -> Array:
    values = frame.to_ndarray()
    by_channel = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    samples = by_channel.mean(axis=1, dtype=np.float32)
    if values.dtype.kind != "f":
        samples /= np.float32(2 ** (8 * values.itemsize - 1))
    if values.dtype.kind == "u":
        samples -= 1
    return samples
