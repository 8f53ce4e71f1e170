"""The encoders that choose their bits by hashing."""

import numbers
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta
from xxhash import xxh3_64_intdigest

from cortex.errors import ConfigError, InputError
from cortex.kernels import htm as kernels
from cortex.models.htm.encoders.base import BitCount, Encoder, EncoderField, create_size_error
from cortex.models.htm.encoders.conversions import convert_to_float
from cortex.protocol import NonNegativeInt

_MAX_GRID_POINTS = 10**6  # in the neighbourhood of a coordinate

PositiveFloat = Annotated[float, Meta(ge=1e-300, le=1e300)]


class _HashedEncoder(Encoder):
    size: BitCount = 400
    active: BitCount = 21
    seed: NonNegativeInt = 0

    def check(self) -> None:
        # Each active bit has size // active positions. 20 bits are enough to pass the bound.
        code_count = (self.size // self.active) ** min(self.active, 20)
        if self.size < 4 * self.active or code_count < 1e6:
            raise create_size_error(
                self.size, self.active, "use more bits, with under a quarter active"
            )


class RandomScalarEncoder(_HashedEncoder):
    """Encodes a number of any magnitude. Nearby numbers share bits, and distant ones few.

    Parameters
    ----------
    size : int, default 400
        The number of bits in a code.
    active : int, default 21
        The number of active bits.
    seed : int, default 0
        The seed of the hash. Encoders with equal parameters produce equal codes.
    resolution : float, default 1.0
        The difference between two values whose codes differ in one bit.
    distinct : bool, default True
        Whether adjacent values always have different codes. With False, about one pair in
        `size // active` has equal codes. An encoder that was stored without this key has False.
    """

    model_name: ClassVar[str] = "htm.random_scalar"

    resolution: PositiveFloat = 1.0
    distinct: bool = True

    def list_fields(self) -> list[EncoderField]:
        kind = kernels.FIELD_DISTINCT_SCALAR if self.distinct else kernels.FIELD_RANDOM_SCALAR
        return [EncoderField(kind, self.size, self.active, unit=self.resolution)]

    @classmethod
    def from_table(cls, table: object) -> Self:
        # Format 1 stored exactly these keys, and what was learned depends on its codes.
        if isinstance(table, dict) and table.keys() == {"size", "active", "seed", "resolution"}:
            table = table | {"distinct": False}
        return super().from_table(table)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"distinct": False} | state)


class CategoryEncoder(_HashedEncoder):
    """Encodes each number or string as an independent random code, with no fixed vocabulary.

    Parameters
    ----------
    size : int, default 400
        The number of bits in a code.
    active : int, default 21
        The number of active bits.
    seed : int, default 0
        The seed of the hash. Encoders with equal parameters produce equal codes.
    """

    model_name: ClassVar[str] = "htm.category"

    def list_fields(self) -> list[EncoderField]:
        return [EncoderField(kernels.FIELD_CATEGORY, self.size, self.active)]

    def convert_value(self, value: Any) -> Sequence[float]:
        # A float64 represents integers exactly only up to 2**53.
        is_huge = isinstance(value, numbers.Integral) and abs(int(value)) > 2**53
        if is_huge or isinstance(value, str):
            return (float(xxh3_64_intdigest(str(value).encode(errors="surrogatepass"))),)
        return super().convert_value(value)


class CoordinateEncoder(_HashedEncoder):
    """Encodes a position. Positions whose grid neighbourhoods overlap share bits.

    Parameters
    ----------
    size : int, default 1024
        The number of bits in a code.
    active : int, default 21
        The number of active bits.
    seed : int, default 0
        The seed of the hash. Encoders with equal parameters produce equal codes.
    dimensions : int, default 2
        The number of coordinates in a position.
    resolution : float, default 1.0
        The spacing of the grid.
    radius : int, default 5
        The radius of a neighbourhood, in grid points.
    """

    model_name: ClassVar[str] = "htm.coordinate"

    size: BitCount = 1024
    dimensions: Annotated[int, Meta(ge=1, le=12)] = 2
    resolution: PositiveFloat = 1.0
    radius: Annotated[int, Meta(ge=1, le=_MAX_GRID_POINTS)] = 5

    def check(self) -> None:
        super().check()
        point_count = (2 * self.radius + 1) ** self.dimensions
        if not self.active <= point_count <= _MAX_GRID_POINTS:
            raise ConfigError(
                f"radius {self.radius} covers {point_count:,} grid points, "
                f"but must cover from {self.active} (active) to {_MAX_GRID_POINTS:,}"
            )

    @property
    def arity(self) -> int:
        return self.dimensions

    def list_fields(self) -> list[EncoderField]:
        return [
            EncoderField(
                kernels.FIELD_COORDINATE,
                self.size,
                self.active,
                unit=self.resolution,
                radius=self.radius,
            )
        ]

    def convert_value(self, value: Any) -> Sequence[float]:
        coordinates = [None] * self.dimensions if value is None else np.ravel(value).tolist()
        if len(coordinates) != self.dimensions:
            raise InputError(f"expected {self.dimensions} coordinates, got {len(coordinates)}")
        return [convert_to_float(coordinate) for coordinate in coordinates]
