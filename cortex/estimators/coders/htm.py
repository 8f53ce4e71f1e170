"""Image features from spatial poolers over overlapping patches."""

from math import ceil
from typing import Annotated, ClassVar

from msgspec import Meta

from cortex.estimators.coder import ImageCoder
from cortex.models.htm import Pooler
from cortex.network import Input, Level, Network
from cortex.protocol import Array, PositiveInt

_MIN_FIELD_SIZE = 4  # pixels per side; a smaller field has too few distinct patterns


class HtmCoder(ImageCoder):
    """A grid of spatial poolers over a thresholded image.

    Parameters
    ----------
    grid : int, default 11
        Poolers per side.
    field : float, default 0.3
        The side of a receptive field, as a fraction of the image's side.
    columns : int, default 160
        Columns per pooler.
    density, potential_share : float, default 0.04, 0.8
        As for `Pooler`.
    increment, decrement, boost_strength, dropout : float, default 0.01, 0.01, 3.0, 0.0
        As for `Pooler`.
    ink : int, default 96
        The minimum gray value, from 1 to 255, of an active pixel.
    """

    name: ClassVar[str] = "htm"
    grid: PositiveInt = 11
    field: Annotated[float, Meta(gt=0, le=1)] = 0.3
    columns: PositiveInt = 160
    density: float = 0.04
    potential_share: float = 0.8
    increment: float = 0.01
    decrement: float = 0.01
    boost_strength: float = 3.0
    dropout: float = 0.0
    ink: Annotated[int, Meta(ge=1, le=255)] = 96

    def build_network(self, shape: tuple[int, int], seed: int) -> Network:
        pooler = Pooler(
            self.columns,
            density=self.density,
            potential_share=self.potential_share,
            increment=self.increment,
            decrement=self.decrement,
            connected=0.5,
            boost_strength=self.boost_strength,
            dropout=self.dropout,
        )
        rows, columns = (min(self.grid, side) for side in shape)
        field_height, field_width = (
            min(max(round(self.field * side), ceil(side / self.grid), _MIN_FIELD_SIZE), side)
            for side in shape
        )
        level = Level("poolers", pooler, (rows, columns), field=(field_height, field_width))
        return Network(Input("pixels", shape), level, seed)

    def frames(self, images: Array) -> Array:
        return images >= self.ink
