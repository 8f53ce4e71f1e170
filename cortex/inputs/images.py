"""Sources of grayscale frames: image directories, and a synthetic pan across photographs."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cortex.errors import InputError
from cortex.inputs.image_files import (
    IMAGE_SUFFIXES,
    SUFFIXES_8_BIT,
    count_frames,
    read_8_bit_image,
    read_frames,
)
from cortex.inputs.pixels import GrayFrame, PixelMode, Shape, quantize_frame, resize_image
from cortex.protocol import Array

_logger = logging.getLogger(__name__)


class FrameSource(ABC):
    """A sequence of grayscale frames that can be read from any index."""

    length: int  # the frame count; a damaged video may decode to more or fewer frames
    files: list[Path]

    def read(self, shape: Shape, start: int = 0, auto_exposure: bool = False) -> Iterator[Array]:
        """Yield uint8 frames resized to `shape`, from index `start` to the end."""
        for frame in self.read_gray_frames(shape, start):
            yield quantize_frame(frame, auto_exposure)

    @abstractmethod
    def read_gray_frames(self, shape: Shape, start: int) -> Iterator[GrayFrame]:
        """Yield the frames of `read` before exposure and rounding."""


class ImageFiles(FrameSource):
    """Every frame of the image at `path`, or of the images in that directory.

    Files are in natural order of their names: "2" precedes "10".
    """

    def __init__(self, path: Path, pixels: PixelMode = "normalized") -> None:
        self._is_8_bit = pixels == "8-bit"
        suffixes = SUFFIXES_8_BIT if self._is_8_bit else IMAGE_SUFFIXES
        self.files = select_files(path, suffixes, "image") if path.is_dir() else [path]
        self._frame_counts = [1 if self._is_8_bit else count_frames(file) for file in self.files]
        self.length = sum(self._frame_counts)

    def read_gray_frames(self, shape: Shape, start: int) -> Iterator[GrayFrame]:
        for path, frame_count in zip(self.files, self._frame_counts, strict=True):
            if start >= frame_count:
                start -= frame_count
                continue
            if self._is_8_bit:
                yield GrayFrame(resize_image(read_8_bit_image(path), shape))
            else:
                yield from read_frames(path, shape, range(start, frame_count))
            start = 0


def list_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that are not hidden, in natural order of their names."""
    return sorted(filter(Path.is_file, directory.glob("[!.]*")), key=_make_natural_sort_key)


def select_files(directory: Path, suffixes: frozenset[str], format_name: str) -> list[Path]:
    """Return the files of `list_files` that have one of `suffixes`, and warn of the others."""
    paths = list_files(directory)
    selected = [path for path in paths if path.suffix.lower() in suffixes]
    if not selected:
        raise InputError(f"{directory} contains no {format_name}s ({', '.join(sorted(suffixes))})")
    if skipped := [path.name for path in paths if path.suffix.lower() not in suffixes]:
        _logger.warning(
            "%s: skipped %d of %d files, such as %s, whose suffix is not that of any %s format",
            directory,
            len(skipped),
            len(paths),
            skipped[0],
            format_name,
        )
    return selected


def _make_natural_sort_key(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", path.name.casefold())  # the odd-indexed parts are digits
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


class PhotoPan(FrameSource):
    """A square crop that follows a Lissajous curve over scikit-learn's two sample photographs.

    The photographs are well exposed, so no gain is applied to them.
    """

    _FRAMES_PER_PHOTO = 500
    _CROP_SIZE = 192  # in pixels of the photograph

    def __init__(self) -> None:
        package = find_spec("sklearn")  # importing it would take a second
        assert package is not None and package.origin is not None
        directory = Path(package.origin).parent / "datasets" / "images"
        self.files = [directory / "china.jpg", directory / "flower.jpg"]
        self.length = self._FRAMES_PER_PHOTO * len(self.files)

    def read_gray_frames(self, shape: Shape, start: int) -> Iterator[GrayFrame]:
        photos = [read_8_bit_image(path) for path in self.files]
        size = self._CROP_SIZE
        for frame_index in range(start, self.length):
            photo = photos[frame_index // self._FRAMES_PER_PHOTO]
            phase = 2 * np.pi * frame_index / self._FRAMES_PER_PHOTO
            relative_position = 0.5 + 0.4 * np.sin([3 * phase, 2 * phase])
            top, left = (relative_position * np.subtract(photo.shape, size)).astype(int)
            yield GrayFrame(resize_image(photo[top : top + size, left : left + size], shape))
