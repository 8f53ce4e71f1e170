# Decay of binary weights, with two more bit planes beside the weights.
#
# A cursor sweeps a bundle's rows, a few at each choice. It clears each weight that is neither
# `recent` (set since the cursor's last pass) nor `lasting` (used in a recognised input). A weight
# that is set once therefore survives for one to two full sweeps.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t

from common.simd cimport count_trailing_zeros
from sparsey.terms cimport compute_penalty


cdef struct WeightPlanes:  # one bundle of one mac; each plane is (rows, word_count)
    Py_ssize_t word_count
    uint64_t* weights
    uint64_t* recent
    uint64_t* lasting


cdef inline void mark_lasting(
    WeightPlanes planes, const int32_t* rows, int row_count, const uint64_t* code_bits
) noexcept nogil:
    """Exempt from decay the set weights from `rows` to the cells in `code_bits`."""
    cdef Py_ssize_t i, word, offset
    for i in range(row_count):
        for word in range(planes.word_count):
            offset = rows[i] * planes.word_count + word
            planes.lasting[offset] |= planes.weights[offset] & code_bits[word]


cdef inline int64_t sweep_rows(
    WeightPlanes planes, Py_ssize_t first_row, Py_ssize_t stop_row, uint16_t* load,
    uint16_t* penalty, float source_count,
) noexcept nogil:
    """Clear the expired weights of rows [first_row, stop_row), and return their number.

    Update each affected cell's `load` and, unless it is NULL, its `penalty`.
    """
    cdef Py_ssize_t offset, cell
    cdef uint64_t expired
    cdef int64_t cleared_count = 0
    for offset in range(first_row * planes.word_count, stop_row * planes.word_count):
        expired = planes.weights[offset] & ~(planes.recent[offset] | planes.lasting[offset])
        planes.weights[offset] ^= expired
        planes.recent[offset] = 0
        while expired:
            cell = offset % planes.word_count * 64 + count_trailing_zeros(expired)
            load[cell] -= load[cell] > 0
            if penalty:
                penalty[cell] = compute_penalty(load[cell], source_count)
            expired &= expired - 1
            cleared_count += 1
    return cleared_count
