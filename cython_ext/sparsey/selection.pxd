# The selection of one winner in each group of a mac.
#
# Cell c of group g has index c * q + g, so a vector's lanes are different groups and no loop over
# cells reduces across lanes. Arrays over cells or groups are padded by a vector.

from libc.stdint cimport int16_t, int32_t, uint16_t, uint64_t

from common.exp_log cimport exp_from_root
from common.random_streams cimport draw_uniform
from common.uint16_vectors cimport (
    UINT16_LANES, Uint16Vector, broadcast_lanes, compare_signed, max_signed, subtract_saturating,
    sum_first_lanes
)
from sparsey.terms cimport (
    MATCH_SCALE, Divisor, TermCurve, compute_shifted_match, compute_term, create_divisor
)


cdef enum:
    GROUP_LANES = 16
    FAMILIARITY_SCALE = 1024  # the fixed-point value of 1


cdef inline void select_winners(
    const uint16_t* support, const uint16_t* raw_match, int q, int k, uint16_t full_support,
    int16_t* winners, int* familiarity_sum, int* hypothesis_count
) noexcept nogil:
    """Write each group's best cell to `winners`.

    The best cell has the largest support + raw match / 32; ties go to the lowest index.
    `familiarity_sum` receives the sum over groups of the largest support, in FAMILIARITY_SCALE.
    `hypothesis_count` receives the rounded mean number of cells in a group whose support / 4
    exceeds `full_support`, and at least 1.
    """
    cdef Uint16Vector best_score, max_support, best_cell, supported_counts, cell, score, value
    cdef int first_group = 0, _, support_sum = 0, supported_count = 0
    cdef Py_ssize_t offset
    while first_group < q:
        best_score = max_support = best_cell = supported_counts = cell = broadcast_lanes(0)
        offset = first_group
        for _ in range(k):
            value = (<const Uint16Vector*>(support + offset))[0] >> 2
            score = value + (<const Uint16Vector*>(raw_match + offset))[0]
            best_cell = max_signed(best_cell, cell & compare_signed(score, best_score))
            best_score = max_signed(best_score, score)
            max_support = max_signed(max_support, value)
            supported_counts -= compare_signed(value, broadcast_lanes(full_support))
            cell += broadcast_lanes(1)
            offset += q
        (<Uint16Vector*>(winners + first_group))[0] = best_cell
        support_sum += sum_group_supports(max_support, q - first_group)
        supported_count += sum_first_lanes(supported_counts, q - first_group)
        first_group += UINT16_LANES
    familiarity_sum[0] = support_sum
    hypothesis_count[0] = count_hypotheses(supported_count, q)


cdef inline void select_winners_by_misses(
    const uint16_t* misses, const uint16_t* penalty, uint16_t link_count, TermCurve curve, int q,
    int k, uint16_t max_unsupported_match, uint16_t* scratch, int16_t* winners,
    int* familiarity_sum, int* hypothesis_count
) noexcept nogil:
    """Give the results of `compute_terms` and `select_winners` for a single bundle.

    A cell's score then never falls as its match rises, so only each group's best is scored.
    `scratch` holds k vectors. `q` must be at least UINT16_LANES: `penalty` has no padding, so the
    first two vectors of groups overlap instead.
    """
    cdef Divisor divisor = create_divisor(link_count)
    cdef Uint16Vector* matches = <Uint16Vector*>scratch
    cdef Uint16Vector match, best_match, supported_counts, best_cell, min_tied_match, is_searching
    cdef int first_group = 0, support_sum = 0, supported_count = 0
    cdef int group_count = (q - 1) % UINT16_LANES + 1
    cdef Py_ssize_t cell, offset
    while first_group < q:
        best_match = supported_counts = best_cell = broadcast_lanes(0)
        offset = first_group
        for cell in range(k):
            match = compute_shifted_match(misses + offset, penalty + offset, divisor)
            matches[cell] = match
            best_match = max_signed(best_match, match)
            supported_counts -= compare_signed(match, broadcast_lanes(max_unsupported_match))
            offset += q
        min_tied_match = find_min_tied_match(best_match, curve)
        is_searching = broadcast_lanes(65535)
        for cell in range(k):
            is_searching &= compare_signed(min_tied_match, matches[cell])
            best_cell -= is_searching
        (<Uint16Vector*>(winners + first_group))[0] = best_cell
        support_sum += sum_group_supports(compute_term(best_match, curve) >> 2, group_count)
        supported_count += sum_first_lanes(supported_counts, group_count)
        first_group += group_count
        group_count = UINT16_LANES
    familiarity_sum[0] = support_sum
    hypothesis_count[0] = count_hypotheses(supported_count, q)


cdef inline Uint16Vector compute_score(Uint16Vector shifted_match, TermCurve curve) noexcept nogil:
    """Return the score of `select_winners` for a single bundle."""
    return (compute_term(shifted_match, curve) >> 2) + (shifted_match >> 2)


cdef inline Uint16Vector find_min_tied_match(
    Uint16Vector shifted_match, TermCurve curve
) noexcept nogil:
    """Return the lowest shifted match with the same score. It can be negative for a score of 0."""
    cdef Uint16Vector score = compute_score(shifted_match, curve), lower_match
    cdef Uint16Vector min_match = shifted_match - broadcast_lanes(3)  # 4 lower, the score is lower
    cdef int distance
    for distance in range(1, 4):
        lower_match = subtract_saturating(shifted_match, broadcast_lanes(distance))
        min_match -= compare_signed(score, compute_score(lower_match, curve))
    return min_match


cdef inline uint16_t find_max_unsupported_match(
    TermCurve curve, uint16_t full_support
) noexcept nogil:
    """Return the highest shifted match whose term / 4 does not exceed `full_support`."""
    cdef uint16_t match = 2 * MATCH_SCALE
    cdef Uint16Vector support
    while True:
        support = compute_term(broadcast_lanes(match), curve) >> 2
        if not sum_first_lanes(compare_signed(support, broadcast_lanes(full_support)) >> 15, 1):
            return match
        match -= 1


cdef inline int count_hypotheses(int supported_count, int q) noexcept nogil:
    return max((2 * supported_count + q) // (2 * q), 1)


cdef inline int sum_max_support(const uint16_t* support, int q, int k) noexcept nogil:
    """Return the `familiarity_sum` of `select_winners`, at a fraction of its cost."""
    cdef Uint16Vector max_support
    cdef Py_ssize_t first_group = 0, cell
    cdef int support_sum = 0
    while first_group < q:
        max_support = broadcast_lanes(0)
        for cell in range(k):
            max_support = max_signed(
                max_support, (<const Uint16Vector*>(support + cell * q + first_group))[0] >> 2
            )
        support_sum += sum_group_supports(max_support, q - first_group)
        first_group += UINT16_LANES
    return support_sum


cdef inline int sum_group_supports(Uint16Vector max_support, int group_count) noexcept nogil:
    """Return the sum, in FAMILIARITY_SCALE, of the first `group_count` lanes of support / 4."""
    return sum_first_lanes((max_support + broadcast_lanes(8)) >> 4, group_count)


cdef inline void sample_winners(
    const uint16_t* support, int q, int k, float gain, float slope, float centre, uint64_t seed,
    float* odds, int16_t* winners
) noexcept nogil:
    """Sample each group's winner with odds 1 + gain * sigmoid(slope * (support - centre))."""
    cdef float[GROUP_LANES] remaining
    cdef int32_t[GROUP_LANES] winner
    cdef float one = 1, power
    cdef float intercept = one + centre * slope / 256, step = slope / 16777216  # 256 * 65536
    cdef Py_ssize_t first_group = 0, cell, lane
    cdef int group
    if gain == 0:  # all odds are 1
        for group in range(q):
            winners[group] = min(<int>(<float>k * draw_uniform(seed, group)), k - 1)
        return
    for cell in range((q * k + 31) & ~31):
        power = exp_from_root(intercept - <float>support[cell] * step, 8)
        odds[cell] = one + gain / (one + power)
    while first_group < q:
        for lane in range(GROUP_LANES):
            remaining[lane] = 0
            winner[lane] = 0
        for cell in range(k):
            for lane in range(GROUP_LANES):
                remaining[lane] += (odds + cell * q + first_group)[lane]
        for lane in range(GROUP_LANES):
            remaining[lane] *= draw_uniform(seed, first_group + lane)
        for cell in range(k - 1):
            for lane in range(GROUP_LANES):
                remaining[lane] -= (odds + cell * q + first_group)[lane]
                winner[lane] += remaining[lane] >= 0
        for lane in range(GROUP_LANES):
            (winners + first_group)[lane] = <int16_t>winner[lane]
        first_group += GROUP_LANES
