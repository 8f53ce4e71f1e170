from libc.stdint cimport int32_t, uint8_t, uint64_t


cdef extern from "common/simd.h" nogil:
    void count_rows "cx_count_rows"(
        const uint64_t* matrix, Py_ssize_t words, const int32_t* rows, int n, uint8_t* counts
    )
    void set_rows "cx_set_rows"(
        uint64_t* matrix, Py_ssize_t words, const int32_t* rows, int n, const uint64_t* bits
    )
    int count_leading_zeros "__builtin_clz"(unsigned int word)
    uint64_t find_nonzero_bytes "cx_find_nonzero_bytes"(const uint8_t* bytes64)
    int count_trailing_zeros "__builtin_ctzll"(uint64_t word)
    int popcount "__builtin_popcountll"(uint64_t word)
    void prefetch "cx_prefetch"(const void* address)


cdef extern from "common/flags.h" nogil:
    bint is_two_runs_of_four "cx_is_two_runs_of_four"(const int32_t* values)
    int list_eight_flags "cx_list_eight_flags"(
        const uint8_t* low_flags, const uint8_t* high_flags, int32_t base, int32_t* indices
    )
    int list_set_bits "cx_list_set_bits"(uint64_t mask, int32_t base, int32_t* indices)
    uint64_t find_bytes_at_least "cx_find_bytes_at_least"(const uint8_t* bytes64, uint8_t minimum)
