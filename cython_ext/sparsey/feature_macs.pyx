"""The step of a group of feature macs. docs/sparsey.md describes the algorithm.

Cell c of group g has index c * q + g, so that a vector's lanes are different groups.
"""

from libc.math cimport sqrtf

from common.random_streams cimport derive_seed

include "sparsey/stable_mac.pxi"

cdef enum:
    GROUP_LANES = 16  # groups that are searched together; scratch arrays have this much padding


def draw_random_weights(
    const uint64_t[::1] keys, uint64_t[:, :, ::1] weights, int32_t[:, ::1] load
):
    """Set each of `weights` (macs, rows, words) with probability 1/4, and add to `load`."""
    cdef Py_ssize_t word_count = weights.shape[2], mac, row, word, counter
    cdef uint64_t bits
    cdef int32_t* word_load
    cdef int bit
    with nogil:
        for mac in range(weights.shape[0]):
            for row in range(weights.shape[1]):
                for word in range(word_count):
                    counter = 2 * (row * word_count + word)
                    bits = derive_seed(keys[mac], counter) & derive_seed(keys[mac], counter + 1)
                    weights[mac, row, word] = bits
                    word_load = &load[mac, 64 * word]
                    for bit in range(64):
                        word_load[bit] += bits >> bit & 1


cdef class FeatureKernel(StableMacKernel):
    cdef float* correlations  # (cells,)
    cdef float* best_correlations  # (q,)

    def __init__(self, group, window):
        StableMacKernel.__init__(self, group, window)
        self.correlations = <float*>self.allocate_scratch(4 * self.cell_count)
        self.best_correlations = <float*>self.allocate_scratch(4 * self.q)

    cdef Choice choose_code(self, Py_ssize_t row, Py_ssize_t mac, bint learn) noexcept nogil:
        cdef Choice choice = Choice(True, False, 0, 1)
        cdef bint has_context = self.integrate_context(row, mac)
        cdef int64_t limit = min(self.limits[mac * BUNDLE_COUNT + UP], self.cell_count)
        cdef int group
        self.compute_correlations(mac)
        self.select_winners(has_context)
        for group in range(self.q):
            choice.familiarity = max(choice.familiarity, self.best_correlations[group])
        if learn and choice.familiarity < self.familiar and self.stored_counts[mac] < limit:
            self.recruit_cell(mac)
            choice.is_new = True
        for group in range(self.q):
            self.winner_cells[group] = self.winners[group] * self.q + group
        if has_context:
            choice.context_match = self.average_over_winners(self.context)
            if learn:
                self.learn_context(mac)
        return choice

    cdef inline void compute_correlations(self, Py_ssize_t mac) noexcept nogil:
        """Fill `correlations` with Pearson's coefficient of the input and each cell's weights."""
        cdef const WeightBundle* up = &self.bundles[UP]
        cdef const int32_t* loads = up.load + mac * 64 * self.word_count
        cdef const int32_t* hits = self.hits
        cdef float* correlations = self.correlations
        cdef float row_count = up.row_count, active_count = up.active_count, one = 1
        cdef float input_variance = max(active_count * (row_count - active_count), one)
        cdef float load, covariance, variance
        cdef Py_ssize_t cell
        self.count_hits(up, mac)
        for cell in range(self.cell_count):
            load = loads[cell]
            covariance = <float>hits[cell] * row_count - active_count * load
            variance = max(load * (row_count - load), one)
            correlations[cell] = covariance / sqrtf(variance * input_variance)

    cdef inline void select_winners(self, bint has_context) noexcept nogil:
        """Fill `winners` and `best_correlations`. Ties go to the lowest cell."""
        cdef float[GROUP_LANES] best_scores, best_correlations
        cdef int32_t[GROUP_LANES] winners
        cdef const float* correlations
        cdef const float* context
        cdef float score, context_weight = self.context_weight if has_context else 0
        cdef Py_ssize_t lane, first_group = 0, q = self.q
        cdef int cell
        while first_group < q:
            for lane in range(GROUP_LANES):
                best_scores[lane] = best_correlations[lane] = -2
                winners[lane] = 0
            correlations = self.correlations + first_group
            context = self.context + first_group
            for cell in range(self.k):
                for lane in range(GROUP_LANES):  # branch-free, so that it is vectorised
                    score = correlations[lane] + context_weight * context[lane]
                    winners[lane] = max(winners[lane], cell & -(score > best_scores[lane]))
                    best_scores[lane] = max(score, best_scores[lane])
                    best_correlations[lane] = max(correlations[lane], best_correlations[lane])
                correlations += q
                context += q
            memcpy(self.winners + first_group, winners, sizeof(winners))
            memcpy(
                self.best_correlations + first_group, best_correlations, sizeof(best_correlations)
            )
            first_group += GROUP_LANES

    cdef void recruit_cell(self, Py_ssize_t mac) noexcept nogil:
        """Replace the initial weights of the next cell by the input, and make that cell win."""
        cdef WeightBundle* up = &self.bundles[UP]
        cdef int32_t cell = self.stored_counts[mac]
        cdef uint64_t* words = up.weights + mac * up.row_count * self.word_count + (cell >> 6)
        cdef int32_t* load = up.load + mac * 64 * self.word_count + cell
        cdef Py_ssize_t source_row
        for source_row in range(up.row_count):
            words[source_row * self.word_count] &= ~(1ULL << (cell & 63))
        self.weights_set[mac * BUNDLE_COUNT + UP] -= load[0]
        load[0] = 0
        self.set_weights(UP, mac, &cell, 1)
        self.winners[cell % self.q] = cell // self.q
        self.stored_counts[mac] += 1
