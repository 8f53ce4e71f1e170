"""Products of a binary sparse matrix, in CSR form, with dense blocks of BLOCK_WIDTH."""

from libc.stdint cimport int32_t, int64_t

BLOCK_WIDTH = 16  # floats per row of a block: one cache line, processed as two Float8


cdef extern from *:
    """typedef float cx_float8 __attribute__((vector_size(32), aligned(4), may_alias));"""
    ctypedef float Float8 "cx_float8"  # a vector; one of 16 floats would spill under AVX2


def multiply(
    const int64_t[::1] row_offsets, const int32_t[::1] column_indices,
    const float[:, ::1] weights, float[:, ::1] out,
):
    """out += X @ weights, where `weights` is (features, 16) and `out` is (samples, 16)."""
    cdef const Float8* vectors = <const Float8*>&weights[0, 0]
    cdef Float8* totals = <Float8*>&out[0, 0]
    cdef Py_ssize_t sample, entry, offset
    cdef Float8 low, high
    with nogil:
        for sample in range(out.shape[0]):
            low, high = totals[2 * sample], totals[2 * sample + 1]
            for entry in range(row_offsets[sample], row_offsets[sample + 1]):
                offset = 2 * <Py_ssize_t>column_indices[entry]
                low, high = low + vectors[offset], high + vectors[offset + 1]
            totals[2 * sample], totals[2 * sample + 1] = low, high


def multiply_transposed(
    const int64_t[::1] row_offsets, const int32_t[::1] column_indices,
    const float[:, ::1] values, float[:, ::1] out,
):
    """out += X.T @ values, where `values` is (samples, 16) and `out` is (features, 16)."""
    cdef const Float8* inputs = <const Float8*>&values[0, 0]
    cdef Float8* vectors = <Float8*>&out[0, 0]
    cdef Py_ssize_t sample, entry, offset
    cdef Float8 low, high
    with nogil:
        for sample in range(values.shape[0]):
            low, high = inputs[2 * sample], inputs[2 * sample + 1]
            for entry in range(row_offsets[sample], row_offsets[sample + 1]):
                offset = 2 * <Py_ssize_t>column_indices[entry]
                vectors[offset] += low
                vectors[offset + 1] += high
