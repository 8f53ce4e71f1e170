# Float operations that vectorise, and round alike on every instruction set.
# Floats that are not negative are ordered as their bits are, and integer extremes vectorise.

from libc.stdint cimport int32_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from common.simd cimport count_trailing_zeros


cdef extern from "common/floats.h" nogil:
    # floats.h documents these.
    void prepare_table "cx_prepare_table"(float* table, int size)
    void accumulate_table_64 "cx_accumulate_table_64"(
        float* sums, const float* table, int size, const uint16_t* keys
    )
    void rescale_floats "cx_rescale_floats"(
        float* out, const float* values, int n, float scale, float offset, bint is_padded
    )
    uint64_t match_range "cx_match_range"(
        const void* words, int32_t mask, int32_t low, int32_t high
    )
    uint64_t match_range_64 "cx_match_range_64"(
        const void* words, int32_t mask, int32_t low, int32_t high
    )


cdef enum:
    ALL_BITS = 0x7FFFFFFF  # as a mask or a bound


cdef struct SparseDistribution:  # a distribution, without its negligible entries
    int n
    int32_t* items  # ascending
    float* shares


cdef inline void gather_table(
    float* out, float* table, int size, const uint16_t* keys, int n
) noexcept nogil:
    """out[i] = table[keys[i]]. `n` is a multiple of 64. It overwrites `table`."""
    cdef int start
    prepare_table(table, size)
    for start in range(0, n, 64):
        memset(out + start, 0, 256)
        accumulate_table_64(out + start, table, size, keys + start)


cdef inline int32_t float_to_bits(float x) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &x, 4)
    return bits


cdef inline float bits_to_float(int32_t bits) noexcept nogil:
    cdef float x
    memcpy(&x, &bits, 4)
    return x


cdef inline float clamp_nonnegative(float x) noexcept nogil:
    return bits_to_float(float_to_bits(x) & ~(float_to_bits(x) >> 31))


cdef inline float find_max(const float* values, int n) noexcept nogil:
    cdef int32_t i, max_bits = 0
    for i in range(n):
        max_bits = max(max_bits, float_to_bits(values[i]))
    return bits_to_float(max_bits)


cdef inline float find_min(const float* values, int n) noexcept nogil:
    cdef int32_t i, min_bits = ALL_BITS
    for i in range(n):
        min_bits = min(min_bits, float_to_bits(values[i]))
    return bits_to_float(min_bits)


cdef inline int find_argmin(const float* values, int n) noexcept nogil:
    """Return the index of the first minimum. `n` is a multiple of 64."""
    cdef int32_t i, low = float_to_bits(find_min(values, n))
    cdef uint64_t matches
    for i in range(0, n, 64):
        matches = match_range_64(values + i, ALL_BITS, low, low)
        if matches:
            return i + count_trailing_zeros(matches)
    return 0


cdef inline float sparsify_weights(
    const float* weights, int n, float cutoff, SparseDistribution* out
) noexcept nogil:
    """Keep the weights above `cutoff` times the largest, scaled to sum to 1. Returns their sum.

    `n` is a multiple of 64.
    """
    cdef int32_t min_bits = float_to_bits(cutoff * find_max(weights, n)) + 1
    cdef float scale
    cdef double total = 0
    cdef uint64_t matches
    cdef int block, i, count = 0
    cdef int32_t* items = out.items
    cdef float* shares = out.shares
    for block in range(0, n, 64):
        matches = match_range_64(weights + block, ALL_BITS, min_bits, ALL_BITS)
        while matches:
            i = block + count_trailing_zeros(matches)
            items[count], shares[count] = i, weights[i]
            total += weights[i]
            count += 1
            matches &= matches - 1
    scale = <float>(1 / total) if count else 0
    for i in range(count):
        shares[i] *= scale
    out.n = count
    return <float>total
