"""The conversion of decoded pixels to 8-bit gray: bit depth, alpha and exposure.

Every function depends on one frame only, so no result depends on where a read starts.
"""

from typing import Literal, NamedTuple, Self

import cv2
import numpy as np

from cortex.errors import InputError
from cortex.inputs.exposure import NEUTRAL_EXPOSURE, WHITE, choose_exposure
from cortex.kernels.gray_levels import quantize_levels
from cortex.protocol import Array

Shape = tuple[int, int]  # (height, width)
# "8-bit" is the decoders' own conversion, with which runs that list no mode were encoded.
PixelMode = Literal["normalized", "8-bit"]

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_UNIT_SPAN = 16  # floats that span more than this are taken to be integer levels
_MAX_GAIN_8_BIT = 8  # amplified further, quantization steps would become edges
_MAX_GAIN_FLOAT = 16


class PixelRange(NamedTuple):
    """The stored values that represent black and white, and the gain that is safe."""

    black: float
    white: float
    max_gain: float

    @classmethod
    def from_bit_depth(cls, bit_depth: int) -> Self:
        white = 2**bit_depth - 1
        return cls(0, white, _MAX_GAIN_8_BIT * white / WHITE)

    @classmethod
    def from_values(cls, minimum: float, maximum: float, is_float: bool) -> Self:
        """Return the smallest customary range that contains values of undeclared bit depth."""
        black = min(float(minimum), 0)
        span = float(maximum) - black
        if not np.isfinite(span):
            raise InputError(f"pixel values range from {minimum} to {maximum}; expected finite")
        if is_float and span <= _MAX_UNIT_SPAN:
            return cls(black, black + max(span, 1), _MAX_GAIN_FLOAT)
        levels = next((2**depth - 1 for depth in _BIT_DEPTHS if span <= 2**depth), span)
        return cls(black, black + levels, _MAX_GAIN_8_BIT * levels / WHITE)


class GrayFrame(NamedTuple):
    """A resized frame before exposure and rounding."""

    levels: Array  # (height, width): uint8, uint16 or float32
    max_gain: float = 1
    level_unit: int = 1  # the value in `levels` of one 8-bit gray level


def resize_image(image: Array, shape: Shape) -> Array:
    height, width = shape
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def convert_to_gray(pixels: Array, pixel_range: PixelRange, shape: Shape) -> GrayFrame:
    """Convert `pixels`, whose optional last axis is gray, gray and alpha, RGB or RGBA."""
    black, white, max_gain = pixel_range
    channels = np.atleast_3d(pixels).astype(np.float32)
    channels -= black
    channels *= WHITE / (white - black)
    channel_count = channels.shape[2]
    gray = cv2.cvtColor(channels, cv2.COLOR_RGB2GRAY) if channel_count > 2 else channels[..., 0]
    if channel_count in (2, 4):
        gray = _composite_alpha(gray, channels[..., -1])
    return GrayFrame(resize_image(gray, shape), max_gain)


def quantize_frame(frame: GrayFrame, auto_exposure: bool) -> Array:
    """Return `frame` as uint8."""
    levels, max_gain, level_unit = frame
    if levels.dtype == np.uint8:
        return levels
    exposure = NEUTRAL_EXPOSURE
    if auto_exposure and max_gain > 1:
        exposure = choose_exposure(levels, level_unit, max_gain)
    quantized = np.empty(levels.shape, np.uint8)
    quantize_levels(levels.ravel(), level_unit, *exposure, quantized.ravel())
    return quantized


def _composite_alpha(gray: Array, alpha: Array) -> Array:
    """Composite dark content over white, and light content over black."""
    if alpha.min() == alpha.max() > 0:
        return gray  # uniform alpha has no shape, and may have a different scale than the colors
    opacity = alpha / WHITE
    foreground = gray * opacity
    is_light = foreground.sum() > opacity.sum() * WHITE / 2
    return foreground if is_light else foreground + WHITE * (1 - opacity)
