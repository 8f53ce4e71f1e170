# Sets of active bits, and their conversion from and to NumPy arrays.

from common.simd cimport list_set_bits


cpdef enum:
    ROW_ALIGNMENT = 64  # rows of flags and permanences are padded to a multiple of this length


cdef struct BitSet:  # one set, both as flags and as indices
    uint8_t* flags
    int32_t* indices  # ascending
    int count, width


# Cached, to avoid attribute lookups in every step that is called from Python.
cdef object NDARRAY = np.ndarray, create_empty_array = np.empty
cdef object INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)


cdef inline int pad_length(Py_ssize_t length) noexcept nogil:
    return (length + ROW_ALIGNMENT - 1) & ~(ROW_ALIGNMENT - 1)


cdef inline int list_set_flags(const uint8_t* flags, int width, int32_t* indices) noexcept nogil:
    """Write the ascending indices of the nonzero `flags`, and return their count.

    `flags` must be zero from `width` to `pad_length(width)`. Up to 4 entries of `indices` after
    the last one are overwritten.
    """
    cdef int start = 0, count = 0
    while start < width:
        count += list_set_bits(find_nonzero_bytes(flags + start), start, indices + count)
        start += ROW_ALIGNMENT
    return count


cdef inline void update_indices(BitSet* bits) noexcept nogil:
    """Recompute `bits.indices` and `bits.count` from `bits.flags`."""
    bits.count = list_set_flags(bits.flags, bits.width, bits.indices)


cdef int load_bit_set(BitSet* bits, indices) except -1:
    """Set `bits` as `set_active_flags` does. Raise `InputError` if `indices` is invalid."""
    if type(indices) is not NDARRAY or not try_load_indices(indices, bits):
        flags = np.zeros(bits.width, np.uint8)
        set_active_flags(indices, flags)
        memcpy(bits.flags, get_address(flags, "uint8"), bits.width)
        update_indices(bits)
    return 0


cdef bint try_load_indices(indices, BitSet* bits) except -1:
    """Set `bits` from a 1-D array of native int32 or int64 indices below `bits.width`.

    This is the fast path of `load_bit_set`. Return False for any other array, and for one that
    repeats an index, since that may hold flags.
    """
    cdef Py_buffer view
    dtype = indices.dtype
    if dtype is not INT64 and dtype is not INT32:
        return False
    PyObject_GetBuffer(indices, &view, PyBUF_STRIDES)
    cdef bint is_valid = view.ndim == 1 and try_scatter_indices(&view, bits)
    PyBuffer_Release(&view)
    return is_valid


cdef inline bint try_scatter_indices(const Py_buffer* view, BitSet* bits) noexcept nogil:
    cdef const char* data = <const char*>view.buf
    cdef uint8_t* flags = bits.flags
    cdef int32_t* indices = bits.indices
    cdef uint64_t index, next_index = 0, width = bits.width
    cdef uint32_t narrow_index
    cdef Py_ssize_t i, count = view.shape[0], stride = view.strides[0]
    cdef bint is_ascending = True, is_wide = view.itemsize == 8
    memset(flags, 0, width)
    for i in range(count):
        if is_wide:
            memcpy(&index, data + i * stride, 8)
        else:
            memcpy(&narrow_index, data + i * stride, 4)
            index = narrow_index
        if index >= width or flags[index]:
            return False
        flags[index] = 1
        indices[i] = index
        is_ascending &= index >= next_index
        next_index = index + 1
    bits.count = count
    if not is_ascending:
        update_indices(bits)
    return True


cdef object copy_to_array(const void* data, Py_ssize_t count, dtype):
    """Return a new 1-D array with the first `count` values of `dtype` at `data`."""
    cdef Py_buffer view
    array = create_empty_array(count, dtype)
    PyObject_GetBuffer(array, &view, 0)
    if count:
        memcpy(view.buf, data, view.len)
    PyBuffer_Release(&view)
    return array
