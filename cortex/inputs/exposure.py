"""Automatic exposure of one grayscale frame, which leaves blank frames and noise unchanged."""

from math import isqrt
from typing import NamedTuple

import cv2
import numpy as np

from cortex.protocol import Array

WHITE = 255

_SAMPLE_PIXELS = 2**14  # a frame of at least four times as many is measured on a regular sample
_MIN_CONTRAST = 0.5  # a frame with less is stretched to this fraction of the output range
_MAX_CONTRAST_GAIN = 8
_NEIGHBOR_KERNEL = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
_GRADIENT_SIGMA = 0.8  # pixels
_COARSE_SIGMA = 4
# The ratio of the largest gradient to the median is 3 to 5 for Gaussian noise, and up to 9 if it
# is clipped at black. Video codecs reduce faint noise to sparse blotches, whose ratio is higher.
_MAX_NOISE_RATIO = 9
_MAX_FAINT_NOISE_RATIO = 50
_FAINT_RANGE = 192  # after the largest gain: 24 levels of an 8-bit frame
# The kurtosis of Gaussian noise is 3, with an error inversely proportional to sqrt(pixel count).
_MIN_NOISE_KURTOSIS = 2.8
_KURTOSIS_MARGIN = 20
_MIN_COARSE_STRUCTURE = 0.2  # relative to the mean gradient
_MIN_MEDIUM_STRUCTURE = 0.4  # relative to the finest scale


class Exposure(NamedTuple):
    """A linear map of levels: `gain` about the brightest level, which becomes `output_level`."""

    brightest: float
    gain: float
    output_level: float


NEUTRAL_EXPOSURE = Exposure(brightest=0, gain=1, output_level=0)


def choose_exposure(levels: Array, level_unit: int, max_gain: float) -> Exposure:
    """Scale the brightest of `levels / level_unit` to `WHITE`, and raise low contrast."""
    unit = np.float32(level_unit)
    exposure = None
    if (stride := isqrt(levels.size // _SAMPLE_PIXELS)) > 1:
        exposure = _measure_exposure(levels[::stride, ::stride] / unit, max_gain)
    # The sample can miss thin content, so the whole frame decides that there is none.
    return exposure or _measure_exposure(levels / unit, max_gain) or NEUTRAL_EXPOSURE


def _measure_exposure(levels: Array, max_gain: float) -> Exposure | None:
    """Return the exposure for `levels`, or None if they are blank or noise."""
    # Isolated pixels, such as a sensor's hot pixels, must not set the exposure.
    lower_bounds = cv2.erode(levels, _NEIGHBOR_KERNEL)
    despeckled = np.clip(levels, lower_bounds, cv2.dilate(levels, _NEIGHBOR_KERNEL))
    brightest = float(despeckled.max())
    level_range = brightest - float(despeckled.min())
    if brightest <= 0 or not level_range:
        return None
    if not _has_content(despeckled, is_faint=level_range * max_gain < _FAINT_RANGE):
        return None
    contrast_span = max(level_range / _MIN_CONTRAST, brightest / _MAX_CONTRAST_GAIN)
    gain = min(WHITE / min(brightest, contrast_span), max_gain)
    return Exposure(brightest, gain, min(brightest * gain, WHITE))


def _has_content(levels: Array, is_faint: bool) -> bool:
    """Return whether `levels` show objects on a background, a textured scene or a pattern."""
    blurred = _blur_image(levels, _GRADIENT_SIGMA)
    x_gradient = cv2.Sobel(blurred, cv2.CV_32F, 1, 0)
    y_gradient = cv2.Sobel(blurred, cv2.CV_32F, 0, 1)
    magnitudes = np.sort(cv2.magnitude(x_gradient, y_gradient), axis=None)
    max_noise_ratio = _MAX_FAINT_NOISE_RATIO if is_faint else _MAX_NOISE_RATIO
    if magnitudes[-1] > max_noise_ratio * magnitudes[levels.size // 2]:
        return True
    coarse = _blur_image(levels, min(_COARSE_SIGMA, min(levels.shape) / 8))
    has_coarse_structure = coarse.std() > _MIN_COARSE_STRUCTURE * magnitudes.mean()
    if has_coarse_structure and _has_medium_structure(levels):
        return True
    return _is_pattern(blurred - coarse)


def _has_medium_structure(levels: Array) -> bool:
    """Distinguish a scene from noise on a smooth gradient, such as a vignette."""
    medium_band = _blur_image(levels, 2) - _blur_image(levels, 4)
    fine_band = levels - _blur_image(levels, 1)
    return bool(medium_band.std() > _MIN_MEDIUM_STRUCTURE * fine_band.std())


def _is_pattern(band: Array) -> bool:
    """Return whether `band` has the low kurtosis of a grating or checkerboard."""
    squares = np.square(band - band.mean(), dtype=np.float64)
    threshold = _MIN_NOISE_KURTOSIS - _KURTOSIS_MARGIN / np.sqrt(band.size)
    return bool(np.square(squares).mean() < threshold * squares.mean() ** 2)


def _blur_image(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)
