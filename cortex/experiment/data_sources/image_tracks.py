"""The frames of one network input, read from one or more clips in sequence."""

import logging
import os
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from cortex.errors import ConfigError, InputError, prefix_errors
from cortex.experiment.data_sources.image_encoder import ImageEncoder, perturb_frame
from cortex.inputs.arrays import ArrayFile
from cortex.inputs.frame_sources import list_clip_paths, open_frame_source
from cortex.inputs.images import FrameSource, PhotoPan
from cortex.inputs.video import Video
from cortex.network import Input
from cortex.protocol import Array
from cortex.protocol.inputs import as_frames

if TYPE_CHECKING:
    from cortex.experiment.data_sources.images import ImageData

_logger = logging.getLogger(__name__)

DEFAULT_SOURCE_NAME = "built-in photographs"
_CHUNK_TIMEOUT_SECONDS = 0.05  # bounds how long decoded frames wait for their chunk to fill
_CHUNK_BYTES = 4 * 2**20
_SAMPLE_FRAME_COUNT = 16


class Clip(msgspec.Struct):
    """A video, an array file or a directory of images. `source` is its path, for display."""

    source: str
    frame_count: int


class ClipReader:
    """The frames of the input `target` in the clip at `path`, or in the default input if None.

    Images are resized and converted to edges by `encoder`. An array that already has the input's
    form is passed through, and `encoder` is then None.
    """

    def __init__(
        self, target: Input, path: Path | None, data: ImageData, rng_key: tuple[int, ...]
    ) -> None:
        self.name = os.fsencode(path).decode(errors="replace") if path else DEFAULT_SOURCE_NAME
        self.source: FrameSource = (
            open_frame_source(path, target.name, data.pixels) if path else PhotoPan()
        )
        self.encoder = ImageEncoder.select(target, data)
        self._target, self._data, self._rng_key = target, data, rng_key
        self._is_bit_grid = self.encoder is not None
        if isinstance(self.source, ArrayFile) and self._is_encoded(self.source):
            self.encoder = None
            with prefix_errors(f'{self.name}, for the input "{target.name}"'):
                self._check_encoded_array(self.source)
        elif self.encoder is None:
            raise ConfigError(
                f'images need a grid of bits with width 1 or 8, which "{target.name}" is not'
            )

    def read_images(self, start: int) -> Iterator[Array]:
        """Yield the uint8 images from index `start`, as the edge detector receives them."""
        assert self.encoder is not None
        images = self.source.read(self.encoder.image_shape, start, self._data.auto_exposure)
        for index, image in enumerate(images, start):
            yield perturb_frame(image, self._data, (*self._rng_key, index))

    def read_chunks(self, start: int) -> Iterator[Array]:
        """Yield the frames from index `start`, in arrays of shape (steps, *frame_shape)."""
        if self.encoder is None:
            yield from self._read_encoded_chunks(start)
            return
        frames = self._read_edges(start)
        for first_frame in frames:
            chunk = [first_frame]
            deadline = monotonic() + _CHUNK_TIMEOUT_SECONDS
            try:
                for frame in islice(frames, _CHUNK_BYTES // first_frame.nbytes):
                    chunk.append(frame)
                    if monotonic() > deadline:
                        break
            except InputError:
                yield np.array(chunk)  # the run steps and saves the frames before the damage
                raise
            yield np.array(chunk)

    def is_blank(self) -> bool:
        """Return whether no image has an edge. Raise if the clip is unreadable."""
        if self.encoder is None:
            return False
        if self._data.pixels == "8-bit":  # a stored run must resume even if its input is blank
            next(self._read_edges(0))
            return False
        # The whole source is read only if a sample is blank, since sparse events are valid input.
        stride = max(1, self.source.length // _SAMPLE_FRAME_COUNT)
        starts = range(0, self.source.length, stride)
        if isinstance(self.source, Video) and not self.source.index.is_seekable:
            starts = range(1)
        sample = (edges for start in starts for edges in islice(self._read_edges(start), 1))
        return not any(edges.any() for edges in chain(sample, self._read_edges(0)))

    def _read_edges(self, start: int) -> Iterator[Array]:
        assert self.encoder is not None
        return map(self.encoder.find_edges, self.read_images(start))

    def _is_encoded(self, array: ArrayFile) -> bool:
        if not self._is_bit_grid:
            return True
        if self._target.width == 1:
            return array.is_binary
        return array.shape[1:] == self._target.frame_shape

    def _check_encoded_array(self, array: ArrayFile) -> None:
        target = self._target
        if array.shape[1:] != target.frame_shape:
            raise InputError(f"frames have shape {array.shape[1:]}; expected {target.frame_shape}")
        if not self._is_bit_grid and self._data.is_perturbed:
            raise ConfigError("noise and upside_down require images or a grid of bits")
        if not (self._is_bit_grid and array.is_binary):  # which is always valid
            for chunk in array.read_chunks():
                as_frames(chunk, target.frame_shape, target.port)

    def _read_encoded_chunks(self, start: int) -> Iterator[Array]:
        assert isinstance(self.source, ArrayFile)
        for stored_rows in self.source.read_chunks(start):
            rows = stored_rows > 0.5 if self._is_bit_grid else stored_rows
            if self._data.is_perturbed:
                for index, row in enumerate(rows, start):
                    row[:] = perturb_frame(row, self._data, (*self._rng_key, index))
            yield rows
            start += len(rows)


class InputTrack:
    """The clips at `paths`, or the default input if there are none, as one series of frames."""

    def __init__(
        self, target: Input, paths: Sequence[str], data: ImageData, rng_key: tuple[int, ...]
    ) -> None:
        self.target = target
        clip_paths = [clip for path in paths for clip in list_clip_paths(Path(path), data.pixels)]
        self.readers = [
            ClipReader(target, path, data, (*rng_key, index))
            for index, path in enumerate(clip_paths or [None])
        ]
        self.encoder = self.readers[0].encoder
        self.clips = [Clip(reader.name, reader.source.length) for reader in self.readers]
        self.length = sum(clip.frame_count for clip in self.clips)
        if self.encoder and all(reader.is_blank() for reader in self.readers):
            height, width = self.encoder.image_shape
            thresholds = f"data.edges (low={data.edges.low:g}, high={data.edges.high:g})"
            if target.width > 1:
                thresholds = f"data.oriented_edges.min_gradient={data.oriented_edges.min_gradient}"
            raise InputError(
                f"{', '.join(paths) or 'the default input'} has no edges in any frame at "
                f'{height}x{width} pixels, so the input "{target.name}" would be blank; if the '
                f"images are not blank, enlarge its shape or lower {thresholds}"
            )

    def read_image(self, index: int) -> Array | None:
        """Return the image at `index` of the series, or None if that frame is not an image."""
        for reader in self.readers:
            if index < reader.source.length:
                return next(reader.read_images(index), None) if reader.encoder else None
            index -= reader.source.length
        return None

    def read_chunks(self, start: int) -> Iterator[Array]:
        """Yield the frames from index `start` of the series, in arrays."""
        for reader in self.readers[:-1]:
            if start < reader.source.length:
                yield from _read_exact_length(reader, start)
            start = max(start - reader.source.length, 0)
        yield from self.readers[-1].read_chunks(start)


def _read_exact_length(reader: ClipReader, start: int) -> Iterator[Array]:
    """Read to the clip's nominal length, so that a damaged video does not shift later clips."""
    remaining_count = reader.source.length - start
    for chunk in reader.read_chunks(start):
        yield chunk[:remaining_count]
        remaining_count -= len(chunk)
        if remaining_count <= 0:
            return
    _logger.warning("%s lacks %d frames, which are left blank", reader.name, remaining_count)
    blank_chunk = np.zeros_like(next(reader.read_chunks(0))[:1])
    for _ in range(remaining_count):
        yield blank_chunk
