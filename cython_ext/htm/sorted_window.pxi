# A sorted copy of consecutive rows of a ring buffer, for quantiles and nearest neighbours.

cdef struct SortedWindow:  # derived from the ring buffer, and so not part of the state
    const double* ring  # row r is at index r % capacity
    double* values  # ascending
    int64_t start_row, stop_row
    int capacity


cdef struct ValueRange:
    double low, high


cdef inline int get_value_count(const SortedWindow* window) noexcept nogil:
    return window.stop_row - window.start_row


cdef inline int count_smaller_values(const SortedWindow* window, double value) noexcept nogil:
    cdef int half, start = 0, count = get_value_count(window)
    if not count:
        return 0
    while count > 1:
        half = count // 2
        start += half if window.values[start + half - 1] < value else 0
        count -= half
    return start + (window.values[start] < value)


cdef void drop_rows_before(SortedWindow* window, int64_t start_row) noexcept nogil:
    """Remove the rows before `start_row`. The ring buffer must still hold them."""
    cdef int index, later_count
    while window.start_row < min(start_row, window.stop_row):
        index = count_smaller_values(window, window.ring[window.start_row % window.capacity])
        later_count = get_value_count(window) - index - 1
        if later_count > 0:
            memmove(window.values + index, window.values + index + 1, 8 * later_count)
        window.start_row += 1
    window.start_row = max(window.start_row, start_row)
    window.stop_row = max(window.stop_row, start_row)


cdef void add_rows_before(SortedWindow* window, int64_t stop_row) noexcept nogil:
    """Insert the rows up to `stop_row`. At most `capacity` rows may result."""
    cdef int index, later_count
    cdef double value
    while window.stop_row < stop_row:
        value = window.ring[window.stop_row % window.capacity]
        index = count_smaller_values(window, value)
        later_count = get_value_count(window) - index
        memmove(window.values + index + 1, window.values + index, 8 * later_count)
        window.values[index] = value
        window.stop_row += 1


cdef double compute_neighbour_distance(
    const SortedWindow* window, double value, int neighbour_count
) noexcept nogil:
    """Return the mean distance from `value` to its nearest neighbours, or 0 if there are none."""
    cdef const double* values = window.values
    cdef int _, count = get_value_count(window), above = count_smaller_values(window, value)
    cdef int below = above - 1
    cdef double total = 0
    neighbour_count = min(neighbour_count, count)
    for _ in range(neighbour_count):
        if above == count or (below >= 0 and value - values[below] <= values[above] - value):
            total += value - values[below]
            below -= 1
        else:
            total += values[above] - value
            above += 1
    return total / max(neighbour_count, 1)


cdef inline ValueRange get_trimmed_range(const SortedWindow* window, int count) noexcept nogil:
    """Return the range without `count` values on each side, or (0, 0) for an empty window."""
    cdef int last = get_value_count(window) - 1
    if last < 0:
        return ValueRange(0, 0)
    count = min(count, last // 2)
    return ValueRange(window.values[count], window.values[last - count])


cdef inline ValueRange get_central_range(const SortedWindow* window) noexcept nogil:
    """Return the range of the central 90% of the values."""
    return get_trimmed_range(window, get_value_count(window) // 20)


cdef ValueRange compute_robust_range(const SortedWindow* window) noexcept nogil:
    """Return the range of the values, without the few most extreme ones on each side.

    It exceeds the central range by at most ten times the width of that, so that a run of invalid
    readings cannot widen it either.
    """
    cdef ValueRange bounds = get_trimmed_range(window, 2 + get_value_count(window) // 500)
    cdef ValueRange central = get_central_range(window)
    cdef double margin = 10 * (central.high - central.low)
    if margin > 0:
        bounds.low = max(bounds.low, central.low - margin)
        bounds.high = min(bounds.high, central.high + margin)
    return bounds
