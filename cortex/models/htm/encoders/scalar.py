"""The encoder for numbers in a known range."""

from typing import Annotated, ClassVar

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.encoders.base import BitCount, Encoder, EncoderField, create_size_error

FiniteFloat = Annotated[float, Meta(ge=-1e300, le=1e300)]


class ScalarEncoder(Encoder):
    """Encodes a number as a run of consecutive bits whose position is linear in the number.

    Parameters
    ----------
    minimum, maximum : float
        The range of values.
    size : int, default 400
        The number of bits in a code.
    active : int, default 21
        The number of active bits.
    periodic : bool, default False
        Whether values outside the range wrap around. Otherwise they are clipped.
    """

    model_name: ClassVar[str] = "htm.scalar"

    minimum: FiniteFloat
    maximum: FiniteFloat
    size: BitCount = 400
    active: BitCount = 21
    periodic: bool = False

    def check(self) -> None:
        if self.minimum >= self.maximum:
            raise ConfigError(f"minimum {self.minimum} is not less than maximum {self.maximum}")
        if self.size < 2 * self.active:
            raise create_size_error(
                self.size, self.active, f"use a size of at least {2 * self.active}"
            )

    def list_fields(self) -> list[EncoderField]:
        kind = kernels.FIELD_PERIODIC if self.periodic else kernels.FIELD_LINEAR
        return [
            EncoderField(kind, self.size, self.active, self.minimum, self.maximum - self.minimum)
        ]
