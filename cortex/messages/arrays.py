"""The msgpack layout of an array: `[dtype, shape, bytes]`, in C order.

A msgpack value holds under 4 GiB, so the bytes of a larger array are a list of consecutive parts.
"""

import numpy as np

_NUMERIC_DTYPES = {np.dtype(code).str for code in "?bBhHiIqQefd"}
_MAX_PART_BYTES = 2**32 - 1


def encode_array(array: object) -> tuple[str, tuple[int, ...], memoryview | list[memoryview]]:
    """Return the three fields of `array`. A contiguous array is not copied."""
    if not isinstance(array, np.ndarray) or array.dtype.str not in _NUMERIC_DTYPES:
        raise TypeError(f"only numeric arrays can be encoded, got {array!r:.60}")
    data = array.ravel().view(np.uint8).data
    if len(data) <= _MAX_PART_BYTES:
        return array.dtype.str, array.shape, data
    offsets = range(0, len(data), _MAX_PART_BYTES)
    parts = [data[offset : offset + _MAX_PART_BYTES] for offset in offsets]
    return array.dtype.str, array.shape, parts


def decode_array(fields: object) -> np.ndarray:
    """Return a read-only view of the encoded bytes. Raise `ValueError` if they are malformed."""
    if not isinstance(fields, list) or len(fields) != 3:
        raise ValueError(f"expected an array as [dtype, shape, bytes], got {fields!r:.60}")
    dtype, shape, data = fields
    if not isinstance(dtype, str) or dtype not in _NUMERIC_DTYPES:
        raise ValueError(f"expected a numeric dtype, got {dtype!r:.60}")
    try:
        if isinstance(data, list):
            data = b"".join(data)
        return np.frombuffer(data, dtype).reshape(tuple(shape))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"invalid {dtype} array of shape {shape!r:.60}: {error}") from None
