"""Typed msgpack for stored state: `msgspec` validates each value against its declared type."""

from functools import cache

import msgspec
import numpy as np

from cortex.messages.arrays import decode_array, encode_array

_ENCODER = msgspec.msgpack.Encoder(enc_hook=encode_array)


class StateChunk(msgspec.Struct):
    """The complete state of some modules of one level. Each entry has one item per module.

    The field names are keys in checkpoint files.
    """

    level: int  # level index
    modules: np.ndarray  # module indices, int64
    arrays: dict[str, np.ndarray]  # fixed-size state
    lists: dict[str, list[np.ndarray]]  # state whose size varies by module
    outputs: dict[str, np.ndarray]  # the last step's ports, which the next step may read

    def select_rows(self, rows: np.ndarray) -> StateChunk:
        """Return a chunk of the modules `self.modules[rows]`."""
        return StateChunk(
            self.level,
            self.modules[rows],
            {key: array[rows] for key, array in self.arrays.items()},
            {key: [items[row] for row in rows] for key, items in self.lists.items()},
            {port: array[rows] for port, array in self.outputs.items()},
        )

    def __post_init__(self) -> None:
        if self.modules.ndim != 1 or self.modules.dtype != np.int64:
            raise ValueError(
                '"modules" must be a one-dimensional int64 array, '
                f"got {self.modules.dtype} of shape {self.modules.shape}"
            )
        for entries in (self.arrays, self.lists, self.outputs):
            for key, entry in entries.items():
                if len(entry) != len(self.modules):
                    raise ValueError(
                        f'"{key}" has {len(entry)} items for {len(self.modules)} modules'
                    )


@cache
def _get_decoder[T](value_type: type[T]) -> msgspec.msgpack.Decoder[T]:
    return msgspec.msgpack.Decoder(value_type, dec_hook=lambda _, fields: decode_array(fields))


def encode_msgpack(value: object) -> bytes:
    """Encode structs, containers, scalars and numeric arrays."""
    return _ENCODER.encode(value)


def decode_msgpack[T](data: bytes, value_type: type[T]) -> T:
    """Decode `data`. Raise `ValueError` unless it is a well-formed `value_type`."""
    try:
        return _get_decoder(value_type).decode(data)  # type: ignore[arg-type]
    except (msgspec.DecodeError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None
