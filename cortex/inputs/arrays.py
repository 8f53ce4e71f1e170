"""NumPy files, read in chunks of bounded size."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import cv2
import numpy as np

from cortex.errors import InputError, prefix_errors
from cortex.inputs.images import FrameSource
from cortex.inputs.pixels import (
    GrayFrame,
    PixelMode,
    PixelRange,
    Shape,
    convert_to_gray,
    resize_image,
)
from cortex.protocol import Array
from cortex.protocol.inputs import as_array

NUMPY_SUFFIXES = (".npy", ".npz")
_CHUNK_BYTES = 4 * 2**20
_BINARY_TOLERANCE = 1e-6  # float32 rounding error
# NumPy passes on the errors of parsing a header as Python, and of decompressing an archive.
_HEADER_ERRORS = (ValueError, EOFError, SyntaxError, TokenError, TypeError)
_ARCHIVE_ERRORS = (BadZipFile, OSError, RuntimeError, zlib.error)


class ArrayFile(FrameSource):
    """An array whose first axis is time. An .npz file must have one array, or one named `name`."""

    def __init__(self, path: Path, name: str, pixels: PixelMode = "normalized") -> None:
        self.files = [path]
        self._is_8_bit = pixels == "8-bit"
        array = _load_array(path, name)
        self._in_memory_array = None if isinstance(array, np.memmap) else array
        with prefix_errors(str(path)):
            self.shape = as_array(array).shape
            if not self.shape or not array.size:
                raise InputError(f"the array has shape {self.shape}, so it has no frames")
        self.length = len(array)
        self._rows_per_chunk = max(1, _CHUNK_BYTES // array[0].nbytes)
        self.is_binary = True  # every value is 0 or 1
        self._is_float = array.dtype.kind == "f"
        self._min_value, self._max_value = 0, 1
        if array.dtype != bool:
            self._scan_values()

    def _scan_values(self) -> None:
        minima, maxima = [], []
        tolerance = 0 if self._is_8_bit else _BINARY_TOLERANCE
        for chunk in self.read_chunks():
            minima.append(chunk.min())
            maxima.append(chunk.max())
            if self.is_binary:
                self.is_binary = bool((np.abs(chunk - (chunk > 0.5)) <= tolerance).all())
        self._min_value = np.min(minima)
        self._max_value = np.max(maxima)

    def read_chunks(self, start: int = 0) -> Iterator[Array]:
        """Yield the stored rows unconverted, in chunks, from index `start` to the end."""
        for chunk_start in range(start, self.length, self._rows_per_chunk):
            array = self._in_memory_array
            if array is None:  # a new mapping per chunk releases the pages of earlier chunks
                array = np.load(self.files[0], mmap_mode="r")
            yield np.array(array[chunk_start : chunk_start + self._rows_per_chunk])

    def read_gray_frames(self, shape: Shape, start: int) -> Iterator[GrayFrame]:
        if len(self.shape) < 3 or self.shape[3:] not in ((), (1,), (2,), (3,), (4,)):
            raise InputError(
                f"{self.files[0]} has shape {self.shape}; "
                "expected (steps, height, width), with an optional last axis of 1 to 4 channels"
            )
        is_unit_range = self._is_float or self._max_value <= 1
        with prefix_errors(str(self.files[0])):
            pixel_range = PixelRange.from_values(self._min_value, self._max_value, is_unit_range)
        for chunk in self.read_chunks(start):
            for image in chunk:
                if self._is_8_bit:
                    yield GrayFrame(resize_image(self._convert_to_8_bit(image), shape))
                else:
                    yield convert_to_gray(image, pixel_range, shape)

    def _convert_to_8_bit(self, image: Array) -> Array:
        if not 0 <= self._min_value <= self._max_value <= 255 or self.shape[3:] in ((2,), (4,)):
            raise InputError(
                f"{self.files[0]} has shape {self.shape} and values from {self._min_value} to "
                f'{self._max_value}; pixels="8-bit" requires gray or RGB values from 0 to 255'
            )
        scale = np.float32(255 if self._max_value <= 1 else 1)
        image = np.rint(image * scale).astype(np.uint8)
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if self.shape[3:] == (3,) else image


def _load_array(path: Path, name: str) -> Array:
    """Return a memory map of an .npy file, or an in-memory array from an .npz file."""
    try:
        contents = np.load(path, mmap_mode="r")
        if isinstance(contents, np.ndarray):
            return contents
        with contents as archive:
            names = [name] if name in archive else archive.files
            if len(names) != 1:
                raise ValueError(f'it contains {len(names)} arrays, and none is named "{name}"')
            return archive[names[0]]
    except (*_HEADER_ERRORS, *_ARCHIVE_ERRORS) as error:
        # NumPy's message would advise allow_pickle=True, which is unsafe.
        reason = "it is not an .npy file of numbers" if "pickle" in str(error) else error
        raise InputError(f"{path} cannot be read: {reason}") from None
