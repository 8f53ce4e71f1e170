# Binding a `cortex.protocol.Feed`, and reading a sparse one as active bits without the GIL.

from libc.stdint cimport INT16_MAX, int16_t, int32_t, uint8_t, uint16_t, uint32_t

from common.simd cimport (
    find_nonzero_bytes, is_two_runs_of_four, list_eight_flags, list_set_bits, prefetch
)


cdef enum:
    BITS
    CODES
    INDICES

cdef enum:
    PREFETCHED_ROWS = 2  # how far ahead codes are prefetched


cdef struct Feed:
    const uint8_t* data  # (rows, units, width)
    const int32_t* table  # (modules, fan_in) units; -1 where there is none
    Py_ssize_t units
    int kind, size  # of a sparse port
    int width
    int bits  # the length of one unit's row as flags
    int fan_in
    int delay  # 1 if the previous step is read


cdef inline void* get_address(object array, object dtype) except? NULL:
    """Return the start of a C-contiguous array of `dtype`. The caller keeps the array alive.

    A bool array is accepted as uint8.
    """
    is_flags = array.dtype == bool and dtype == "uint8"
    if array.dtype != dtype and not is_flags:
        raise TypeError(f"the kernel expects an array of dtype {dtype}, got {array.dtype}")
    if not array.flags.c_contiguous:
        raise TypeError(f"the kernel expects a C-contiguous array, got strides {array.strides}")
    cdef const uint8_t[::1] view = array.reshape(-1).view("u1") if array.size else b"\0"
    return <void*>&view[0]


cdef inline int bind_dense_feed(Feed* feed, object binding, str port_name, object dtype) except -1:
    """Point `feed` at one port of `binding`, a `cortex.protocol.Feed`, whose values are `dtype`."""
    data = binding.data[port_name]
    feed.data = <const uint8_t*>get_address(data, dtype)
    feed.table = <const int32_t*>get_address(binding.table, "int32")
    feed.units = data.shape[1]
    feed.width = feed.bits = data.shape[2]
    feed.fan_in, feed.delay = binding.source.fan_in, binding.source.delay
    return 0


cdef inline int bind_sparse_feed(Feed* feed, object binding) except -1:
    """Point `feed` at the main port of `binding`, which holds bits, codes or indices."""
    port = binding.source.port
    bind_dense_feed(feed, binding, binding.source.port_name, port.dtype)
    feed.kind = ("bits", "codes", "indices").index(port.kind)
    feed.size, feed.bits = port.size, port.bits
    return 0


cdef inline Py_ssize_t get_unit_offset(
    const Feed* feed, Py_ssize_t row, Py_ssize_t unit
) noexcept nogil:
    """Return the index in `feed.data`, in values, of what `unit` provides to the step in `row`."""
    return ((row - feed.delay) * feed.units + unit) * feed.width


cdef inline int gather_code(
    const Feed* feed, Py_ssize_t start, int32_t base, int32_t* out
) noexcept nogil:
    """As `gather_unit`, for the code at `start` in a feed of codes."""
    cdef const int16_t* code = <const int16_t*>feed.data + start
    cdef Py_ssize_t group, width = feed.width
    cdef int32_t size = feed.size
    cdef uint16_t max_cell = 0  # a negative cell is above INT16_MAX
    # Few modules that run through many rows read with a stride too long for hardware prefetching.
    prefetch(code + PREFETCHED_ROWS * feed.units * width)
    if code[0] < 0:
        return 0
    for group in range(width):
        out[group] = base + code[group]
        max_cell = max(max_cell, <uint16_t>code[group])
        base += size
    return width if max_cell < size and max_cell <= INT16_MAX else 0


cdef inline int gather_flags(
    const uint8_t* flags, Py_ssize_t width, int32_t base, int32_t* out
) noexcept nogil:
    """Write base + index for each of `width` flags that is set, and return their number."""
    cdef Py_ssize_t i = 0, count = 0
    while i + 64 <= width:
        count += list_set_bits(find_nonzero_bytes(flags + i), base + i, out + count)
        i += 64
    while i + 8 <= width:
        count += list_eight_flags(flags + i, flags + i + 4, base + i, out + count)
        i += 8
    while i < width:
        out[count] = base + i
        count += flags[i] != 0
        i += 1
    return count


cdef inline int gather_unit(
    const Feed* feed, Py_ssize_t row, Py_ssize_t unit, int32_t base, int32_t* out
) noexcept nogil:
    """Write base + index for each active bit of one unit; returns the count.

    Values out of range count as off, so no message can make a kernel read out of bounds.
    """
    cdef Py_ssize_t start = get_unit_offset(feed, row, unit)
    cdef int i, count = 0, width = feed.width
    cdef uint32_t size = feed.size
    cdef const int32_t* index = <const int32_t*>feed.data + start
    if feed.kind == CODES:
        return gather_code(feed, start, base, out)
    if feed.kind == INDICES:
        for i in range(width):
            out[count] = base + index[i]
            count += <uint32_t>index[i] < size
        return count
    return gather_flags(feed.data + start, width, base, out)


cdef inline int gather_pixels(
    const uint8_t* frame, const int32_t* table, int fan_in, int32_t base, int32_t* out
) noexcept nogil:
    """Write base + slot for each slot of `table` whose pixel is on, with no branch on a pixel."""
    cdef Py_ssize_t slot = 0, stop_slot, count = 0
    while slot < fan_in:
        stop_slot = slot + 8
        if stop_slot <= fan_in and is_two_runs_of_four(table + slot):
            count += list_eight_flags(
                frame + table[slot], frame + table[slot + 4], base + slot, out + count
            )
            slot = stop_slot
            continue
        while slot < min(stop_slot, fan_in):
            if table[slot] >= 0:
                out[count] = base + slot
                count += frame[table[slot]] != 0
            slot += 1
    return count


cdef inline int gather_field(
    const Feed* feed, Py_ssize_t row, Py_ssize_t module, int32_t base, int32_t* out
) noexcept nogil:
    """Write the active bits of a module's field to `out`. `out` holds fan_in * width entries."""
    cdef const int32_t* table = feed.table + module * feed.fan_in
    cdef int slot, count = 0
    cdef Py_ssize_t width = feed.width
    cdef const uint8_t* frame
    if feed.kind == BITS:
        frame = feed.data + get_unit_offset(feed, row, 0)
        if width == 1:
            return gather_pixels(frame, table, feed.fan_in, base, out)
        for slot in range(feed.fan_in):
            if table[slot] >= 0:
                count += gather_flags(frame + table[slot] * width, width, base, out + count)
            base += width
        return count
    for slot in range(feed.fan_in):
        if table[slot] >= 0:
            count += gather_unit(feed, row, table[slot], base + slot * feed.bits, out + count)
    return count
