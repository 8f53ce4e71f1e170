"""Sensor recordings, read from files."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from cortex.encoders.audio import AudioEncoder, SampleRate
from cortex.errors import ConfigError, InputError
from cortex.inputs.arrays import NUMPY_SUFFIXES, ArrayFile
from cortex.inputs.containers import is_audio_file
from cortex.inputs.pixels import PixelMode
from cortex.inputs.streams import Stream
from cortex.inputs.tables import check_encoding
from cortex.inputs.tables.elapsed_times import TimeUnit
from cortex.inputs.video import Video
from cortex.network.parts import Name, Pair
from cortex.protocol import Params

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


class SensorFile(Params):
    """One [[data.sensor]] table: a CSV table, audio file, NumPy array or video.

    Parameters
    ----------
    name : str
        The sensor's name. It also selects the array in an .npz file that has several.
    path : str
        The file. Its suffix selects the format; any other file is audio or video.
    rate : float, optional
        Samples per second. Required for an array; replaces the times of a table or video.
    start : float, default 0.0
        Seconds added to every time.
    time : str, optional
        A table's time column. By default it is detected.
    columns : tuple of str, optional
        A table's feature columns. The default is every numeric column but times, labels and ids.
    audio : AudioEncoder, default AudioEncoder()
        The encoder of an audio file.
    shape : (int, int), default (12, 16)
        The height and width to which video frames are resized.
    time_unit : {"s", "ms", "us", "ns", "min", "h"}, optional
        The unit of a table's numeric times, or of the last field of times such as 0:05.
    encoding : str, optional
        A table's text encoding. The default is that of the [data] table.
    pixels : {"normalized", "8-bit"}, default "normalized"
        How video frames are decoded, as for `Video`.
    """

    legacy_defaults: ClassVar[dict[str, Any]] = {"pixels": "8-bit"}

    name: Name
    path: str
    rate: SampleRate | None = None
    start: float = 0.0
    time: str | None = None
    columns: tuple[str, ...] | None = None
    audio: AudioEncoder = AudioEncoder()
    shape: Pair = (12, 16)
    time_unit: TimeUnit | None = None
    encoding: str | None = None
    pixels: PixelMode = "normalized"

    def check(self) -> None:
        if self.encoding is not None:
            check_encoding(self.encoding)

    def read_media(self, path: Path) -> Stream:
        """Read the audio, array or video at the resolved `path`. `SensorTable` reads tables."""
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        if path.suffix.lower() in NUMPY_SUFFIXES:
            if self.rate is None:
                raise ConfigError(f"{path} contains no times; set the sensor's rate")
            values = np.concatenate(list(ArrayFile(path, self.name).read_chunks()))
            return Stream(values, rate=self.rate, start=self.start)
        if is_audio_file(path):
            return Stream.from_wav(path, self.start, self.audio)
        video = Video(path, pixels=self.pixels)
        frames = np.array(list(video.read(self.shape)))
        times = None if self.rate else video.read_frame_times(len(frames))
        return Stream(frames, times, self.rate, self.start)
