"""Ports, the typed rows that modules publish, and the sources that modules read."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cortex.errors import ConfigError
from cortex.protocol.params import NonNegativeInt, Params, PositiveInt

Array = NDArray[Any]
Role = Literal["up", "lateral", "down", "vote"]
PortKind = Literal["bits", "codes", "indices", "dense"]
NumberType = Literal["bool", "uint8", "int16", "int32", "int64", "float32", "float64"]

_DTYPE_BY_KIND = {"bits": "bool", "codes": "int16", "indices": "int32", "dense": "float32"}
_CACHE_LINE_BYTES = 64


class Port(Params):
    """The type of one row of values per module and step.

    Parameters
    ----------
    kind : {"bits", "codes", "indices", "dense"}
        "bits": `width` flags. "codes": a winner in [0, size) for each of `width` groups, or all -1
        when the module is inactive. "indices": up to `width` distinct values in [0, size), padded
        with -1. "dense": `width` numbers.
    width : int, default 1
        The length of a row.
    size : int, default 0
        The exclusive upper bound of values. Required for "codes" and "indices", and only for them.
    number : str or None, default None
        The dtype of a dense port: "bool", "uint8", "int16", "int32", "int64", "float32" or
        "float64". None means "float32".
    """

    kind: PortKind
    width: PositiveInt = 1
    size: NonNegativeInt = 0
    number: NumberType | None = None

    def check(self) -> None:
        if (self.kind in ("codes", "indices")) != (self.size > 0):
            raise ConfigError(
                "size must be given for codes and indices, and only for them; "
                f'got kind="{self.kind}", size={self.size}'
            )
        max_size = np.iinfo(np.int16 if self.kind == "codes" else np.int32).max
        if self.size > max_size:
            raise ConfigError(f"size {self.size} is too large for {self.kind}: at most {max_size}")
        if self.number and self.kind != "dense":
            raise ConfigError(f'number="{self.number}" requires kind="dense", not "{self.kind}"')

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of a row."""
        return np.dtype(self.number or _DTYPE_BY_KIND[self.kind])

    @property
    def nbytes(self) -> int:
        """The size of a row in bytes."""
        return self.width * self.dtype.itemsize

    @property
    def bits(self) -> int:
        """The length of a sparse row when it is expanded to flags."""
        return self.size if self.kind == "indices" else self.width * max(self.size, 1)

    @property
    def empty(self) -> int:
        """The value that pads a row."""
        return -1 if self.size else 0

    def allocate_rows(self, row_count: int, unit_count: int) -> Array:
        """Return an array (row_count, unit_count, width) that is filled with `empty`."""
        rows = allocate_aligned((row_count, unit_count, self.width), self.dtype)
        if self.empty:
            rows.fill(self.empty)
        return rows


@dataclass(frozen=True)
class Source:
    """A subscription as a model sees it, independent of the placement.

    Attributes
    ----------
    name : str
        The input or level that is read.
    role : {"up", "lateral", "down", "vote"}
        The direction of the subscription.
    ports : mapping of str to Port
        The ports that are read, main port first.
    fan_in : int
        The maximum number of units that one module reads.
    is_own_level : bool
        Whether the source is the subscribing level itself.
    """

    name: str
    role: Role
    ports: Mapping[str, Port]
    fan_in: int
    is_own_level: bool = False

    @property
    def port_name(self) -> str:
        """The name of the main port."""
        return next(iter(self.ports))

    @property
    def port(self) -> Port:
        """The main port."""
        return self.ports[self.port_name]

    @property
    def delay(self) -> int:
        """The steps by which the input lags: 1 for lateral and top-down input, else 0."""
        return int(self.role in ("lateral", "down"))


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that no short row spans two lines."""
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)
