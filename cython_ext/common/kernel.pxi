# The base class of every kernel. It is included, so that no extension imports another.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from common.feeds cimport get_address

import numpy as np


cdef class Kernel:
    """Holds raw pointers, and keeps the arrays that they point into alive.

    Each `bind_*` method checks an array's dtype and contiguity, and returns a pointer to its data.
    """

    cdef list references

    def __cinit__(self):
        self.references = []

    cdef void* bind_array(self, array, dtype) except NULL:
        """Bind an array of any `dtype`, such as the structured dtype of a C struct."""
        self.references.append(array)
        return get_address(array, dtype)

    cdef uint8_t* bind_uint8(self, array) except NULL:
        return <uint8_t*>self.bind_array(array, "uint8")

    cdef int16_t* bind_int16(self, array) except NULL:
        return <int16_t*>self.bind_array(array, "int16")

    cdef uint16_t* bind_uint16(self, array) except NULL:
        return <uint16_t*>self.bind_array(array, "uint16")

    cdef int32_t* bind_int32(self, array) except NULL:
        return <int32_t*>self.bind_array(array, "int32")

    cdef uint32_t* bind_uint32(self, array) except NULL:
        return <uint32_t*>self.bind_array(array, "uint32")

    cdef int64_t* bind_int64(self, array) except NULL:
        return <int64_t*>self.bind_array(array, "int64")

    cdef uint64_t* bind_uint64(self, array) except NULL:
        return <uint64_t*>self.bind_array(array, "uint64")

    cdef float* bind_float32(self, array) except NULL:
        return <float*>self.bind_array(array, "float32")

    cdef double* bind_float64(self, array) except NULL:
        return <double*>self.bind_array(array, "float64")

    cdef void* allocate_scratch(self, Py_ssize_t byte_count) except NULL:
        """Return zeroed memory that is aligned to 64 bytes and has at least 64 bytes of padding."""
        cdef size_t start = <size_t>self.bind_uint8(np.zeros(byte_count + 128, np.uint8))
        return <void*>((start + 63) & ~<size_t>63)
