"""Conversion of grayscale images to binary edge maps."""

from typing import Annotated

import cv2
from msgspec import Meta

from cortex.errors import ConfigError
from cortex.protocol import Array, Params

GradientThreshold = Annotated[float, Meta(gt=0, le=1500)]


class Edges(Params):
    """Canny edge detector: blur, Sobel gradient, non-maximum suppression and hysteresis.

    A sharp step of one gray level has a gradient of 4.

    Parameters
    ----------
    blur : float, default 0.8
        The standard deviation of the Gaussian blur, in pixels of the resized image; 0 disables it.
    low : float, default 40.0
        The gradient above which an edge continues.
    high : float, default 90.0
        The gradient above which an edge starts.
    """

    blur: Annotated[float, Meta(ge=0, le=100)] = 0.8
    low: GradientThreshold = 40.0
    high: GradientThreshold = 90.0

    def check(self) -> None:
        if self.low > self.high:
            raise ConfigError(f"low={self.low} must not exceed high={self.high}")

    def __call__(self, image: Array) -> Array:
        """Return the bool edge map of the uint8 `image`. Both have shape (height, width)."""
        blurred = cv2.GaussianBlur(image, (0, 0), self.blur) if self.blur else image
        return cv2.Canny(blurred, self.low, self.high, L2gradient=True) > 0
