"""Validation and scaling of the images that `ImageClassifier` receives."""

from math import isqrt

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from cortex.errors import InputError
from cortex.estimators.checks import translate_validation_errors
from cortex.protocol import Array

_MAX_OUTLIER_FRACTION = 0.02
_MIN_IMAGE_PIXELS = 16


def validate_images(raw_images: ArrayLike, shape: tuple[int, int] | None) -> Array:
    """Return finite images of shape (samples, height, width), which must match any `shape`."""
    with translate_validation_errors():
        images = check_array(raw_images, allow_nd=True, ensure_all_finite=False, input_name="X")
    if images.ndim == 4 and images.shape[3] == 1:
        images = images[..., 0]
    if images.ndim == 2:
        height, width = shape or _infer_shape(images.shape[1])
        if height * width == images.shape[1]:
            images = images.reshape(len(images), height, width)
    if images.ndim != 3 or images.shape[1:] != (shape or images.shape[1:]):
        expected = f"(n, {shape[0]}, {shape[1]})" if shape else "(n, height, width)"
        hints_by_ndim = {
            2: "; flat rows need shape=(height, width)",
            4: "; convert them to grayscale",
        }
        hint = "" if shape else hints_by_ndim.get(images.ndim, "")
        if shape and images.ndim == 2:
            hint = (
                f": X has {images.shape[1]} features, but ImageClassifier is expecting "
                f"{shape[0] * shape[1]} features as input"
            )
        raise InputError(f"images have shape {images.shape}; expected {expected}{hint}")
    if not images.size:
        raise InputError(f"images have shape {images.shape}, so there are no pixels")
    if not np.isfinite([images.min(), images.max()]).all():
        raise InputError("images contain NaN or infinity")
    return images


def _infer_shape(pixel_count: int) -> tuple[int, int]:
    """Return a square or, for a row that is too short to be a flattened image, a single row."""
    side = isqrt(pixel_count)
    return (1, pixel_count) if side**2 != pixel_count < _MIN_IMAGE_PIXELS else (side, side)


def check_value_scale(images: Array, fitted_range: tuple[float, float]) -> None:
    """Refuse images on another scale than the fitted one, which would be blank or saturated."""
    fitted_low, fitted_high = fitted_range
    fitted_width = fitted_high - fitted_low
    low, high = float(images.min()), float(images.max())
    # Signed data is usually standardised, and its range is set by a few outliers.
    min_width = fitted_width / (100 if fitted_low < 0 else 12)
    is_dark_uint8 = images.dtype == np.uint8 and fitted_high <= 255 and high > 1
    is_too_narrow = 0 < high - low < min_width and not is_dark_uint8
    is_far_outside = (images < fitted_low - fitted_width / 2) | (
        images > fitted_high + fitted_width / 2
    )
    if is_too_narrow or is_far_outside.mean() > _MAX_OUTLIER_FRACTION:
        raise InputError(
            f"the images range from {low:g} to {high:g}, but those given to fit ranged from "
            f"{fitted_low:g} to {fitted_high:g}; put them on the same scale"
        )


def rescale_to_uint8(images: Array, value_range: tuple[float, float]) -> Array:
    """Map `value_range` linearly to 0..255, and clip values outside it."""
    low, high = value_range
    if images.dtype == np.uint8 and value_range == (0, 255):
        return np.ascontiguousarray(images)
    scaled = (images.astype(np.float64) - low) * (255 / (high - low or 1))
    return np.rint(scaled).clip(0, 255).astype(np.uint8, order="C")
