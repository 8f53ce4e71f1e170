"""The conversion of images to the frames of one network input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from cortex.encoders.oriented_edges import OrientedEdges
from cortex.inputs.pixels import PixelRange, Shape, convert_to_gray, quantize_frame
from cortex.network import Input
from cortex.protocol import Array

if TYPE_CHECKING:
    from cortex.experiment.data_sources.images import ImageData


@dataclass(frozen=True)
class ImageEncoder:
    """`find_edges` converts a uint8 image of `image_shape` to one frame."""

    image_shape: Shape
    find_edges: Callable[[Array], Array]
    auto_exposure: bool

    @classmethod
    def select(cls, target: Input, data: ImageData) -> Self | None:
        """Return the encoder whose output fits `target`, or None if there is none."""
        if target.kind != "bits" or len(target.shape) != 2:
            return None
        if target.width == 1:
            return cls(target.grid, data.edges, data.auto_exposure)
        if target.width == OrientedEdges.DIRECTION_COUNT:
            rows, columns = target.grid
            image_shape = OrientedEdges.STRIDE * rows, OrientedEdges.STRIDE * columns
            return cls(image_shape, data.oriented_edges, data.auto_exposure)
        return None

    def prepare_image(self, pixels: Array) -> Array:
        """Resize and expose uint8 `pixels`, gray or colour, as if they were read from a file."""
        gray_frame = convert_to_gray(pixels, PixelRange.from_bit_depth(8), self.image_shape)
        return quantize_frame(gray_frame, self.auto_exposure)


def perturb_frame(frame: Array, data: ImageData, rng_key: tuple[int, ...]) -> Array:
    """Apply `data.upside_down` and `data.noise` to a uint8 image or to a bool frame.

    The noise depends only on `rng_key`, and so not on where a read started.
    """
    if data.upside_down:
        frame = np.ascontiguousarray(frame[::-1, ::-1])
    if not data.noise:
        return frame
    rng = np.random.default_rng(rng_key)
    if frame.dtype == bool:
        flipped: Array = frame ^ (rng.random(frame.shape) < data.noise / 255)
        return flipped
    noisy: Array = np.rint(frame + rng.normal(0, data.noise, frame.shape))
    return noisy.clip(0, 255).astype(np.uint8)
