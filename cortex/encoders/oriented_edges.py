"""Conversion of grayscale images to binary maps of edge directions."""

from typing import Annotated, ClassVar

import cv2
import numpy as np
from msgspec import Meta

from cortex.errors import InputError
from cortex.protocol import Array, Params

# Until the final division, every value is an integer below 2**24. Float32 arithmetic is then exact,
# so the result does not depend on the instruction set that OpenCV selects.
_GRAY_SCALE = 16
_SOBEL_GAIN = 16  # of a gradient of 1 per pixel, at half resolution
_AXIAL_GAIN, _DIAGONAL_GAIN = 5, 7  # their ratio approximates sqrt(2)
# (2, 8): a direction's component is the smaller of the gradient's projections on the two directions
# adjacent to it. It falls to 0 at 45 degrees from that direction.
_STEPS = np.array([[1, 1, 0, -1, -1, -1, 0, 1], [0, 1, 1, 1, 0, -1, -1, -1]], np.float32)
_GAINS = np.array([_AXIAL_GAIN, _DIAGONAL_GAIN] * 4, np.float32)
_FIRST_BOUNDS, _SECOND_BOUNDS = (np.roll(_STEPS, shift, axis=1) * _GAINS for shift in (-1, 1))
_POOLING_KERNEL = np.array([1, 2, 1], np.float32)
_RESPONSE_GAIN = _GRAY_SCALE * _SOBEL_GAIN * _AXIAL_GAIN * int(_POOLING_KERNEL.sum()) ** 2
_DYNAMIC_RANGE = 32  # the ratio of the strongest response to the weakest that can be an edge
_CONTRAST_WINDOW = (13, 13)  # positions


class OrientedEdges(Params):
    """The strongest edges of an image, in 8 directions, at half its resolution.

    Each direction's gradient is pooled over adjacent positions, so that a small shift changes few
    bits, and is divided by the local contrast, so that brightness and contrast have little effect.

    Parameters
    ----------
    density : float, default 0.125
        The maximum fraction of bits that are set.
    min_gradient : float, default 0.25
        Weaker edges are never set, in gray levels per pixel. It suppresses noise in flat regions.
        Nor are edges under 1/32 of the image's strongest.
    """

    DIRECTION_COUNT: ClassVar[int] = 8
    STRIDE: ClassVar[int] = 2  # pixels per position

    density: Annotated[float, Meta(gt=0, le=0.5)] = 0.125
    min_gradient: Annotated[float, Meta(ge=0, le=255)] = 0.25

    def __call__(self, image: Array) -> Array:
        """Return the edges of an image.

        Parameters
        ----------
        image : uint8 array of shape (height, width)

        Returns
        -------
        bool array of shape (ceil(height / 2), ceil(width / 2), 8)
            Direction d is a gradient at d * 45 degrees clockwise from the positive x axis.
        """
        if image.dtype != np.uint8 or image.ndim != 2 or not image.size:
            raise InputError(
                f"image must be uint8 of shape (height, width), got {image.dtype} of {image.shape}"
            )
        reduced = cv2.pyrDown(image.astype(np.int16) * _GRAY_SCALE)
        gradient_x = cv2.Sobel(reduced, cv2.CV_32F, 1, 0, borderType=cv2.BORDER_REPLICATE)
        gradient_y = cv2.Sobel(reduced, cv2.CV_32F, 0, 1, borderType=cv2.BORDER_REPLICATE)
        components = _split_gradient(gradient_x, gradient_y)
        responses = cv2.sepFilter2D(components, -1, _POOLING_KERNEL, _POOLING_KERNEL)

        magnitude = (np.abs(gradient_x) + np.abs(gradient_y)).astype(np.float64)
        local_sum = cv2.boxFilter(magnitude, -1, _CONTRAST_WINDOW, normalize=False)
        contrast = (local_sum + local_sum.mean() + 1).astype(np.float32)
        strengths = responses / contrast[..., None]
        rank = min(int(strengths.size * (1 - self.density)), strengths.size - 1)
        threshold = np.partition(strengths, rank, axis=None)[rank]
        min_response = max(self.min_gradient * _RESPONSE_GAIN, responses.max() / _DYNAMIC_RANGE)
        edges: Array = (strengths > threshold) & (responses > min_response)
        return edges


def _split_gradient(gradient_x: Array, gradient_y: Array) -> Array:
    """Return (rows, columns, 8): each gradient as a sum of the two nearest directions."""
    gradients = cv2.merge([gradient_x, gradient_y])
    nearest = np.minimum(gradients @ _FIRST_BOUNDS, gradients @ _SECOND_BOUNDS)
    components: Array = cv2.max(nearest, np.zeros_like(nearest))
    return components


def draw_edges(edges: Array) -> Array:
    """Return uint8 (..., rows, columns): an image of `edges`, darker where more bits are set."""
    image: Array = (255 - np.minimum(edges.sum(axis=-1) * 85, 255)).astype(np.uint8)
    return image
