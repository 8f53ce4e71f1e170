"""The frames of one image file.

Pillow decodes them, except for color of more than 8 bits and 64-bit floats: it narrows or
rejects those, so OpenCV decodes them. Neither library is given a file name, which OpenCV
requires to be UTF-8.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cortex.errors import InputError, prefix_errors
from cortex.inputs.pixels import GrayFrame, PixelRange, Shape, convert_to_gray
from cortex.protocol import Array

SUFFIXES_8_BIT = frozenset(
    {".bmp", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
IMAGE_SUFFIXES = SUFFIXES_8_BIT | {".apng", ".avif", ".gif", ".jfif", ".jp2", ".pnm", ".tga"}
_PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "GIF", "WEBP", "BMP", "PPM", "AVIF", "JPEG2000", "TGA")
_DEEP_GRAY_MODES = ("I", "F")  # prefixes of Pillow's modes
# Pillow's plugins pass on whichever exception a corrupt file causes in them.
_PILLOW_ERRORS = (OSError, EOFError, SyntaxError, TypeError, ValueError, LookupError, RuntimeError)


def count_frames(path: Path) -> int:
    """Return the number of pages or animation frames in the file."""
    with _open_image(path) as image:
        if image is not None:
            return _get_frame_count(image)
        frame_count = next(index for index in count() if _decode_page(path, index) is None)
    if not frame_count:
        raise InputError(f"{path} cannot be read as an image")
    return frame_count


def read_frames(path: Path, shape: Shape, indices: range) -> Iterator[GrayFrame]:
    """Yield the frames at `indices`, upright and resized to `shape`."""
    with _open_image(path) as image:
        for index in indices:
            if image is not None:
                image.seek(index)
            if image is None or _has_deep_color(image):
                has_alpha = image is None or image.has_transparency_data
                pixels = _decode_page(path, index, has_alpha)
            else:
                pixels = _convert_image(image)
            if pixels is None:
                raise InputError(f"frame {index} cannot be decoded")
            yield convert_to_gray(pixels, _get_pixel_range(pixels), shape)


def read_8_bit_image(path: Path) -> Array:
    """Return the first frame as OpenCV converts it to grayscale uint8, (height, width)."""
    with _translate_decoder_errors(path):
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
    if image is None:
        raise InputError(f"{path} cannot be read as an image")
    return image


@contextmanager
def _translate_decoder_errors(path: Path) -> Iterator[None]:
    with prefix_errors(f"{path} cannot be read as an image"):
        try:
            yield
        except (*_PILLOW_ERRORS, ArithmeticError, Image.DecompressionBombError, cv2.error) as error:
            raise InputError(str(error).strip()) from None


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image | None]:
    """Open the file with Pillow, or yield None if Pillow does not support its pixel format."""
    with _translate_decoder_errors(path), path.open("rb") as file:
        try:
            image = Image.open(file, formats=_PILLOW_FORMATS)
        except UnidentifiedImageError:
            image = None
        yield image


def _get_frame_count(image: Image.Image) -> int:
    # The further frames of a camera's JPEG are previews and depth maps.
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _has_deep_color(image: Image.Image) -> bool:
    """Return whether Pillow would narrow the current frame, not yet loaded, to 8 bits."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    tiles = getattr(image, "tile", ())
    if image.format == "PPM":  # its decoder's last argument is the maximum value
        return any(isinstance(tile.args[-1], int) and tile.args[-1] > 255 for tile in tiles)
    return image.format in ("PNG", "TIFF") and any(";16" in str(tile.args) for tile in tiles)


def _convert_image(image: Image.Image) -> Array:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(_DEEP_GRAY_MODES):
        pixels = np.asarray(upright)
        return pixels.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else pixels
    if upright.has_transparency_data:
        return np.asarray(upright.convert("RGBA"))
    return np.asarray(upright if upright.mode == "L" else upright.convert("RGB"))


def _decode_page(path: Path, index: int, has_alpha: bool = True) -> Array | None:
    """Return page `index` as OpenCV decodes it, in RGB order, or None if there is none."""
    # IMREAD_UNCHANGED alone keeps alpha, but it ignores the EXIF orientation.
    flags = cv2.IMREAD_UNCHANGED if has_alpha else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    content = np.memmap(path, np.uint8, "r")
    is_decoded, pages = cv2.imdecodemulti(content, flags, range=(index, index + 1))
    if not is_decoded:
        return None
    page = pages[0]
    return page if page.ndim == 2 else page[..., [2, 1, 0, 3][: page.shape[2]]]


def _get_pixel_range(pixels: Array) -> PixelRange:
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return PixelRange.from_bit_depth(8 * pixels.itemsize)
    return PixelRange.from_values(pixels.min(), pixels.max(), pixels.dtype.kind == "f")
