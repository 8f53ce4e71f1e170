# The distance from the latest rows to the most similar earlier subsequence.
#
# A profile holds, for each lag, the exponentially weighted mean of the squared differences between
# rows that are that far apart. Its last item is for a lag of 1. One step costs O(window).

cdef enum:
    SCAN_LANES = 16


cdef inline void average_squared_differences(
    double* averages, const double* values, int count, double value, double rate
) noexcept nogil:
    cdef int i
    cdef double difference
    for i in range(count):
        difference = value - values[i]
        # The constant keeps the average of an exact repetition from becoming denormal.
        averages[i] += rate * (difference * difference + 1e-290 - averages[i])


cdef inline double find_minimum(const double* values, int count) noexcept nogil:
    """`count` must be positive. Independent lanes let the compiler vectorize the loop."""
    cdef double[SCAN_LANES] minima
    cdef int lane, start = 0
    cdef double minimum = values[0]
    for lane in range(SCAN_LANES):
        minima[lane] = minimum
    while start + SCAN_LANES <= count:
        for lane in range(SCAN_LANES):
            minima[lane] = min((values + start)[lane], minima[lane])
        start += SCAN_LANES
    for lane in range(count - start):
        minimum = min(values[start + lane], minimum)
    for lane in range(SCAN_LANES):
        minimum = min(minima[lane], minimum)
    return minimum


cdef double update_shape_profile(
    double* profile, const double* ring, int window, int64_t row_count, double value,
    int length, int64_t episode_step, bint learn,
) noexcept nogil:
    """Add `value` to subsequences of about `length` rows, and return the least RMS distance.

    `ring` holds the last `window` of `row_count` rows. Return NaN if there are too few.
    """
    cdef int count = min(row_count, window), start = (row_count - count) % window
    cdef int unwrapped_count = min(count, window - start)
    cdef double rate = 1. / min(episode_step, length), distance = NAN
    cdef double* averages = profile + window - count
    if learn and 1 < row_count <= window:  # the longest lag is new, and has no average yet
        averages[0] = averages[1]
    average_squared_differences(averages, ring + start, unwrapped_count, value, rate)
    average_squared_differences(
        averages + unwrapped_count, ring, count - unwrapped_count, value, rate
    )
    cdef int candidate_count = count - 2 * length  # shorter lags overlap the latest rows
    if candidate_count >= 8:
        distance = sqrt(max(find_minimum(averages, candidate_count), 0))
    if count and not learn:  # no row is appended, so each match continues at the next shorter lag
        memmove(averages + 1, averages, sizeof(double) * (count - 1))
    return distance
