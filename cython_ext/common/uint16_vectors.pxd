# Vectors of uint16 lanes, as wide as the instruction set allows.

from libc.stdint cimport uint8_t, uint16_t


cdef extern from "common/uint16_vectors.h" nogil:
    # Declared as an int so that Cython accepts its operators, which apply lane by lane.
    ctypedef int Uint16Vector "cx_uint16_vector"
    const int UINT16_LANES "CX_UINT16_LANES"  # a divisor of 32

    Uint16Vector broadcast_lanes "cx_broadcast_lanes"(uint16_t value)
    Uint16Vector load_bytes "cx_load_bytes"(const uint8_t* values)  # one into each lane
    # a * b / 65536, rounded down
    Uint16Vector multiply_high "cx_multiply_high"(Uint16Vector a, Uint16Vector b)
    # max(a - b, 0)
    Uint16Vector subtract_saturating "cx_subtract_saturating"(Uint16Vector a, Uint16Vector b)
    # The signed operations are one instruction on x86. They are right for values below 32768.
    # all ones where a > b
    Uint16Vector compare_signed "cx_compare_signed"(Uint16Vector a, Uint16Vector b)
    Uint16Vector max_signed "cx_max_signed"(Uint16Vector a, Uint16Vector b)
    # of lanes that are each less than 8192
    int sum_first_lanes "cx_sum_first_lanes"(Uint16Vector values, int count)
