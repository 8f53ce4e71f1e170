"""Image features from a grid of Sparsey macs over oriented edges."""

from math import prod, sqrt
from typing import Annotated, ClassVar

import cv2
import numpy as np
from msgspec import Meta

from cortex.estimators.coder import ImageCoder, compute_grid
from cortex.models.sparsey import Sparsey
from cortex.network import Input, Level, Network
from cortex.protocol import Array, PositiveInt, UnitInterval

_DIRECTION_COUNT = 8


class SparseyCoder(ImageCoder):
    """A grid of macs over an edge map that has 8 directions at each location.

    Parameters
    ----------
    side : int, default 14
        The edge map has about side * side locations, in the image's aspect ratio.
    contrast : float, default 0.11
        The edge threshold, as a fraction of each image's range of gray values.
    field : int, default 4
        The side of a mac's receptive field, in locations.
    stride : int, default 1
        The distance between adjacent fields, in locations.
    q, k : int, default 8, 32
        As for `Sparsey`.
    freeze_at, familiar : float, default 0.3, 0.8
        As for `Sparsey`.
    """

    name: ClassVar[str] = "sparsey"
    ridge: ClassVar[float] = 0.05

    side: Annotated[int, Meta(ge=1, le=2048)] = 14
    contrast: UnitInterval = 0.11
    field: PositiveInt = 4
    stride: PositiveInt = 1
    q: PositiveInt = 8
    k: PositiveInt = 32
    freeze_at: UnitInterval = 0.3
    familiar: UnitInterval = 0.8

    def _compute_edge_map_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        rows, columns = (max(1, round(self.side * length / sqrt(prod(shape)))) for length in shape)
        return rows, columns

    def build_network(self, shape: tuple[int, int], seed: int) -> Network:
        edge_map_shape = self._compute_edge_map_shape(shape)
        rows, columns = (min(self.field, length) for length in edge_map_shape)
        grid = compute_grid(edge_map_shape, (rows, columns), min(self.stride, self.field))
        model = Sparsey(self.q, self.k, freeze_at=self.freeze_at, familiar=self.familiar)
        level = Level("L1", model, grid, field=(rows, columns))
        return Network(Input("edges", edge_map_shape, width=_DIRECTION_COUNT), level, seed)

    def frames(self, images: Array) -> Array:
        rows, columns = self._compute_edge_map_shape(images.shape[1:])
        if images.shape[1:] != (2 * rows, 2 * columns):
            interpolation = cv2.INTER_AREA if images.shape[1] > 2 * rows else cv2.INTER_LINEAR_EXACT
            size = 2 * columns, 2 * rows
            images = np.array(
                [cv2.resize(image, size, interpolation=interpolation) for image in images]
            )
        thresholds = (np.ptp(images, axis=(1, 2)) * self.contrast).astype(np.int16)[:, None, None]
        # Padding isolates the images, so that one pyrDown call pools them all, stacked.
        padded = np.pad(images, ((0, 0), (3, 3), (3, 3)), "edge").astype(np.int16)
        gradient_x = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
        gradient_y = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
        edges = np.empty((len(images), rows, columns, _DIRECTION_COUNT), bool)
        for first_direction in range(0, _DIRECTION_COUNT, 2):
            # Split the gradient into an axial and a diagonal term; 23 / 16 approximates sqrt(2).
            components = (
                gradient_x - np.abs(gradient_y),
                np.minimum(gradient_x, gradient_y) * 23 >> 4,
            )
            for direction, component in enumerate(components, first_direction):
                pooled = cv2.pyrDown(np.maximum(component, 0).reshape(-1, component.shape[2]))
                responses = pooled.reshape(len(images), rows + 2, columns + 2)[:, 1:-1, 1:-1]
                edges[..., direction] = responses > thresholds
            gradient_x, gradient_y = gradient_y, -gradient_x  # rotate by 90 degrees
        return edges
