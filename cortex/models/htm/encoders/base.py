"""The base class of the encoders, which work alone or as the model of a level."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from cortex.errors import ConfigError, InputError
from cortex.kernels import htm as kernels
from cortex.models.htm.base import HtmModel, Layout, SourceUse
from cortex.models.htm.encoders.conversions import convert_to_float
from cortex.protocol import Array, Port

BitCount = Annotated[int, Meta(ge=1, le=2**24)]


class EncoderField(NamedTuple):
    """One part of a code. A value is normalized as (value - origin) / unit."""

    kind: int  # one of the kernel's FIELD_* constants
    size: int
    active_count: int
    origin: float = 0
    unit: float = 1
    radius: int = 0


class Encoder(HtmModel):
    """The base class of encoders. A value that is None, NaN or infinite has no active bits."""

    kernel_class: ClassVar[type[kernels.Module]] = kernels.EncoderKernel
    accepted_uses: ClassVar[tuple[SourceUse, ...]] = (SourceUse.VALUES,)

    @abstractmethod
    def list_fields(self) -> list[EncoderField]:
        """Return the fields that are concatenated to form a code."""

    def convert_value(self, value: Any) -> Sequence[float]:
        """Convert an argument of `encode` to the `arity` floats that the kernel reads."""
        return (convert_to_float(value),)

    @property
    def arity(self) -> int:
        """The number of floats in one value."""
        return 1

    @property
    def bits(self) -> int:
        """The number of bits in a code."""
        return sum(field.size for field in self.list_fields())

    @property
    def max_active_bits(self) -> int:
        """The maximum number of active bits in a code."""
        return sum(field.active_count for field in self.list_fields())

    def encode(self, value: Any) -> Array:
        """Encode one value.

        Parameters
        ----------
        value : object
            A value of the type that the encoder's class describes, or None.

        Returns
        -------
        ndarray of int32, shape (active_count,)
            The ascending indices of the active bits.
        """
        kernel = self._kernel
        for index, number in enumerate(self.convert_value(value)):
            kernel.set_value(index, number)
        kernel.step_values(False)
        return kernel.get_output(kernels.ENCODER_BITS_OUTPUT, np.int32)

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        if layout.values != self.arity:
            raise ConfigError(
                f"{self.model_name} encodes {self.arity} numbers, "
                f"but its sources provide {layout.values}"
            )
        return {"bits": Port("indices", self.max_active_bits, self.bits)}

    def estimate_module_bytes(self, layout: Layout) -> int:
        return 5 * self.bits

    @cached_property
    def _kernel(self) -> kernels.Module:
        return self.kernel_class(self, Layout(values=self.arity), 0, {})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernel"}


def encode_all(encoders: Sequence[Encoder], values: Sequence[Any]) -> Array:
    """Encode one value with each encoder, and concatenate the codes.

    Parameters
    ----------
    encoders : sequence of Encoder
        At least one encoder.
    values : sequence
        One value per encoder.

    Returns
    -------
    ndarray of int32, shape (active_count,)
        The ascending indices of the active bits, out of `sum(encoder.bits for encoder in
        encoders)`.
    """
    if len(encoders) != len(values) or not encoders:
        raise InputError(f"there are {len(values)} values for {len(encoders)} encoders")
    codes = []
    offset = 0
    for encoder, value in zip(encoders, values, strict=True):
        codes.append(encoder.encode(value) + offset)
        offset += encoder.bits
    return np.concatenate(codes)


def create_size_error(size: int, active: int, remedy: str) -> ConfigError:
    return ConfigError(f"{size} bits with {active} active cannot keep values apart; {remedy}")
