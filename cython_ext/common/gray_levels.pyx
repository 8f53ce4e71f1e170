"""The conversion of gray levels to 8 bits, in one pass without temporary arrays."""

from libc.stdint cimport uint8_t, uint16_t

ctypedef fused Level:
    uint16_t
    float

cdef float ROUNDING_OFFSET = 0.501  # above a half, so that float error does not decide exact ties
cdef float BLACK = 0, WHITE = 255


def quantize_levels(
    const Level[::1] levels, float unit, float origin, float gain, float offset, uint8_t[::1] out
):
    """Write `(levels / unit - origin) * gain + offset`, rounded and clipped, to `out`."""
    if out.shape[0] != levels.shape[0]:
        raise ValueError(f"out has {out.shape[0]} entries for {levels.shape[0]} levels")
    with nogil:
        quantize_array(&levels[0], levels.shape[0], unit, origin, gain, offset, &out[0])


cdef void quantize_array(
    const Level* levels,
    Py_ssize_t count,
    float unit,
    float origin,
    float gain,
    float offset,
    uint8_t* out,
) noexcept nogil:
    cdef float value, black = BLACK, white = WHITE, rounding_offset = ROUNDING_OFFSET
    cdef Py_ssize_t index
    for index in range(count):
        value = (<float>levels[index] / unit - origin) * gain + offset + rounding_offset
        value = value if value > black else black
        out[index] = <uint8_t><int>(value if value < white else white)
