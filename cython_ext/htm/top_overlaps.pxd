# Global inhibition on overlaps that fit in bytes. Ties go to the higher rank.

from libc.stdint cimport int32_t, uint8_t, uint64_t

from common.simd cimport count_leading_zeros, find_bytes_at_least, list_set_bits, popcount


cdef enum:
    KEY_PADDING = 8  # keys are counted in whole vectors of this length


cdef struct OverlapRanking:
    const uint8_t* overlaps  # (64 * word_count,); 0 in the padding
    const int32_t* tie_ranks  # by column: unique, and from 0 to `max_rank`
    int32_t* keys  # scratch: (64 * word_count + KEY_PADDING,)
    uint64_t* candidates  # scratch: (word_count,), a bit for each column that reaches the threshold
    uint64_t* trial_candidates  # likewise
    Py_ssize_t word_count
    int winner_count, min_overlap, max_rank
    int threshold  # of the previous step, where the search starts; affects only the speed


cdef inline int mark_columns(
    const OverlapRanking* ranking, int min_overlap, uint64_t* masks
) noexcept nogil:
    """Set the bit of each column whose overlap reaches `min_overlap`, and return their number."""
    cdef const uint8_t* overlaps = ranking.overlaps
    cdef Py_ssize_t word
    cdef int count = 0
    for word in range(ranking.word_count):
        masks[word] = find_bytes_at_least(overlaps + 64 * word, min_overlap)
        count += popcount(masks[word])
    return count


cdef inline void update_threshold(OverlapRanking* ranking) noexcept nogil:
    """Find the highest overlap that `winner_count` columns reach, and fill `candidates`.

    The threshold is at least `min_overlap`.
    """
    cdef int low = ranking.min_overlap, high = 256, pivot = ranking.threshold, step = 1
    while high - low > 1:
        if not low < pivot < high:
            pivot = (low + high) // 2 if step > 1 else low + 1
        if mark_columns(ranking, pivot, ranking.trial_candidates) >= ranking.winner_count:
            ranking.candidates, ranking.trial_candidates = (
                ranking.trial_candidates, ranking.candidates
            )
            low = pivot
            pivot += step
        else:
            high = pivot
            pivot -= step
        step *= 2
    if low == ranking.min_overlap:  # which is never a pivot
        mark_columns(ranking, low, ranking.candidates)
    ranking.threshold = low


cdef inline int32_t find_nth_highest(
    int32_t* keys, Py_ssize_t key_count, int n, int32_t max_key
) noexcept nogil:
    """Return the nth highest of distinct `keys`, by a bisection without branches."""
    cdef Py_ssize_t i, padded_count = (key_count + KEY_PADDING - 1) & ~(KEY_PADDING - 1)
    cdef int32_t low_key = 0, key_step = 1 << (31 - count_leading_zeros(max_key | 1)), count
    for i in range(KEY_PADDING):
        (keys + key_count)[i] = -1
    while key_step:
        count = 0
        for i in range(padded_count):
            count += keys[i] >= low_key + key_step
        low_key += key_step & -<int32_t>(count >= n)
        key_step >>= 1
    return low_key


cdef inline int select_top_overlaps(OverlapRanking* ranking, int32_t* winners) noexcept nogil:
    """Write the winning columns, ascending, and return their number.

    `winners` must hold 64 * word_count entries. `min_overlap` must be from 1 to 255.
    """
    update_threshold(ranking)
    cdef const uint8_t* overlaps = ranking.overlaps
    cdef const int32_t* tie_ranks = ranking.tie_ranks
    cdef int32_t* keys = ranking.keys
    cdef uint8_t threshold = ranking.threshold
    cdef Py_ssize_t i, word, column, candidate_count = 0, tie_count = 0, count = 0
    for word in range(ranking.word_count):
        candidate_count += list_set_bits(
            ranking.candidates[word], 64 * word, winners + candidate_count
        )
    cdef int surplus_count = candidate_count - ranking.winner_count
    if surplus_count <= 0:
        return candidate_count

    for i in range(candidate_count):
        keys[tie_count] = tie_ranks[winners[i]]
        tie_count += overlaps[winners[i]] == threshold
    cdef int32_t min_rank = find_nth_highest(
        keys, tie_count, tie_count - surplus_count, ranking.max_rank
    )
    for i in range(candidate_count):
        column = winners[i]
        winners[count] = column
        count += (overlaps[column] > threshold) | (tie_ranks[column] >= min_rank)
    return count
