"""The step of a group of episodic macs. docs/sparsey.md describes the algorithm.

Cell c of group g has index g * k + c. Code number n = offset + k * slope has the winner
(offset + g * slope * stride) % k in group g. The scores of k consecutive codes are therefore a sum
of rotations of the groups' scores, which is vectorised.
"""

include "sparsey/stable_mac.pxi"

cdef enum:
    SCORE_SCALE = 1024  # a match of 1. The sum over groups must fit in int16.
    SUMMED_GROUPS = 4  # in one pass over the code scores


cdef inline float compute_size_factor(int active_count, int stored_size) noexcept nogil:
    """Return the factor that keeps a part of a stored input from matching it fully."""
    return <float>active_count / <float>max(stored_size, active_count)


cdef class EpisodicKernel(StableMacKernel):
    cdef int capacity, stride
    cdef float free_run  # 0 if disabled
    cdef int64_t* dropped_counts  # (macs,): novel inputs that arrived when the mac was full
    cdef int32_t* input_sizes  # (macs, capacity): the active rows of each stored input
    cdef WeightBundle output  # without weights: those are `output_weights`
    cdef uint64_t* output_weights  # (macs, cells, output_word_count); NULL without a second source
    cdef Py_ssize_t output_word_count
    cdef uint64_t* output_bits  # (output_word_count,)
    cdef float* matches  # (cells,)
    cdef int16_t* cell_scores  # (q, 2 * k): each group twice, so that a rotation is contiguous
    cdef int16_t* code_scores  # (k,)

    def __init__(self, group, window):
        StableMacKernel.__init__(self, group, window)
        self.capacity = group.model.capacity
        self.stride = group.model.code_stride
        self.free_run = group.model.free_run or 0
        self.dropped_counts = self.bind_int64(group.state["dropped"])
        self.input_sizes = self.bind_int32(group.state["input_sizes"])
        self.matches = <float*>self.allocate_scratch(4 * self.cell_count)
        self.cell_scores = <int16_t*>self.allocate_scratch(4 * self.cell_count)
        self.code_scores = <int16_t*>self.allocate_scratch(2 * self.k)
        if group.output_feeds:
            self.bind_feeds(&self.output, group.output_feeds)
            self.output_weights = self.bind_uint64(group.state["output"])
            self.output_word_count = group.state["output"].shape[2]
            self.output_bits = <uint64_t*>self.allocate_scratch(8 * self.output_word_count)

    cdef Choice choose_code(self, Py_ssize_t row, Py_ssize_t mac, bint learn) noexcept nogil:
        cdef Choice choice = Choice(True, False, 0, 1)
        cdef bint has_context = self.integrate_context(row, mac)
        cdef int stored_count = self.stored_counts[mac]
        memset(self.matches, 0, 4 * self.cell_count)
        self.add_matches(&self.bundles[UP], mac, 1, self.matches)
        self.compute_cell_scores(self.matches, self.context_weight if has_context else 0)
        cdef int code_number = self.find_best_code(mac, 0)
        self.set_winners(code_number)
        choice.familiarity = self.average_over_winners(self.matches) * compute_size_factor(
            self.bundles[UP].active_count, self.input_sizes[mac * self.capacity + code_number]
        )
        if has_context:
            choice.context_match = self.average_over_winners(self.context)
        if learn and choice.familiarity < self.familiar:
            if stored_count >= self.capacity:
                self.dropped_counts[mac] += 1
            elif stored_count < self.limits[mac * BUNDLE_COUNT + UP]:
                self.store_input(row, mac)
                choice.is_new = True
        if learn and has_context and (choice.is_new or choice.familiarity >= self.familiar):
            self.learn_context(mac)
        if not self.stored_counts[mac]:
            return Choice(False, False, 0, 0)
        return choice

    cdef Choice predict_code(self, Py_ssize_t row, Py_ssize_t mac) noexcept nogil:
        if not self.free_run or not self.integrate_context(row, mac):
            return Choice(False, False, 0, 0)
        self.compute_cell_scores(self.context, 0)
        # A repeated input has itself as a successor, so ties go to the codes after the previous.
        self.set_winners(self.find_best_code(mac, self.get_previous_code(row, mac) + 1))
        cdef float familiarity = self.average_over_winners(self.context)
        if familiarity < self.free_run:
            return Choice(False, False, 0, 0)
        return Choice(True, False, familiarity, 1)

    cdef inline int get_previous_code(self, Py_ssize_t row, Py_ssize_t mac) noexcept nogil:
        """Return the number of the code at the previous step, or -1."""
        cdef const int16_t* code = self.codes + ((row - 1) * self.unit_count + mac) * self.q
        cdef int slope
        if code[0] >= 0:
            for slope in range((self.capacity + self.k - 1) // self.k):
                if (code[0] + slope * self.stride) % self.k == code[1]:
                    return code[0] + self.k * slope
        return -1

    cdef inline void compute_cell_scores(
        self, const float* matches, float context_weight
    ) noexcept nogil:
        cdef const float* context = self.context
        cdef int16_t* scores = self.cell_scores
        cdef float scale = SCORE_SCALE
        cdef int _, cell, k = self.k
        for _ in range(self.q):
            for cell in range(k):
                scores[cell] = <int16_t>((matches[cell] + context_weight * context[cell]) * scale)
            memcpy(scores + k, scores, 2 * k)
            matches += k
            context += k
            scores += 2 * k

    cdef inline const int16_t* get_rotation(self, int group, int slope) noexcept nogil:
        """Return the scores of the winners in `group` of the k codes with `slope`."""
        return self.cell_scores + 2 * self.k * group + group * slope * self.stride % self.k

    cdef inline void compute_code_scores(self, Py_ssize_t mac, int slope) noexcept nogil:
        """Fill `code_scores` for the k codes with `slope`."""
        cdef int16_t* totals = self.code_scores
        cdef const int32_t* sizes = self.input_sizes + mac * self.capacity + slope * self.k
        cdef const int16_t* rotations[SUMMED_GROUPS]
        cdef int i, group = 0, active_count = self.bundles[UP].active_count
        cdef Py_ssize_t offset, k = self.k
        memset(totals, 0, 2 * k)
        while group + SUMMED_GROUPS <= self.q:
            for i in range(SUMMED_GROUPS):
                rotations[i] = self.get_rotation(group + i, slope)
            for offset in range(k):
                totals[offset] += (
                    rotations[0][offset] + rotations[1][offset]
                    + rotations[2][offset] + rotations[3][offset]
                )
            group += SUMMED_GROUPS
        for i in range(group, self.q):
            rotations[0] = self.get_rotation(i, slope)
            for offset in range(k):
                totals[offset] += rotations[0][offset]
        if active_count:
            for offset in range(min(k, self.capacity - slope * k)):
                totals[offset] = <int16_t>(
                    totals[offset] * compute_size_factor(active_count, sizes[offset])
                )

    cdef int find_best_code(self, Py_ssize_t mac, int first_preferred) noexcept nogil:
        """Return the stored code with the highest score, or 0 if there is none.

        Ties go to the lowest number from `first_preferred` on, and else to the lowest.
        """
        cdef const int16_t* totals = self.code_scores
        cdef int stored_count = self.stored_counts[mac]
        cdef int16_t max_total, best_total = -1
        cdef int slope, offset, count, best_code = 0, k = self.k
        # Unused codes are summed too, so that the time does not depend on `stored_count`.
        for slope in range((self.capacity + k - 1) // k):
            self.compute_code_scores(mac, slope)
            count = min(k, stored_count - slope * k)
            max_total = -1
            for offset in range(count):
                max_total = max(totals[offset], max_total)
            if max_total < best_total or (max_total == best_total and best_code >= first_preferred):
                continue
            for offset in range(count):
                if totals[offset] != max_total:
                    continue
                if max_total > best_total or slope * k + offset >= first_preferred:
                    best_total, best_code = max_total, slope * k + offset
                if best_code >= first_preferred:
                    break
        return best_code

    cdef inline void set_winners(self, int code_number) noexcept nogil:
        cdef int group, slope = code_number // self.k
        for group in range(self.q):
            self.winners[group] = (code_number + group * slope * self.stride) % self.k
            self.winner_cells[group] = group * self.k + self.winners[group]

    cdef void store_input(self, Py_ssize_t row, Py_ssize_t mac) noexcept nogil:
        """Assign the next code to the input, and set its bottom-up and output weights."""
        cdef Py_ssize_t cell, word, word_count = self.output_word_count
        cdef uint64_t* bits = self.output_bits
        cdef uint64_t* weights
        cdef int index, bit, group
        self.set_winners(self.stored_counts[mac])
        self.input_sizes[mac * self.capacity + self.stored_counts[mac]] = (
            self.bundles[UP].active_count
        )
        self.stored_counts[mac] += 1
        self.set_weights(UP, mac, self.winner_cells, self.q)
        if not self.output_weights:
            return
        memset(bits, 0, 8 * word_count)
        for index in range(self.gather_rows(&self.output, row, mac)):
            bit = self.output.active_rows[index]
            bits[bit >> 6] |= 1ULL << (bit & 63)
        for group in range(self.q):
            cell = mac * self.cell_count + self.winner_cells[group]
            weights = self.output_weights + cell * word_count
            for word in range(word_count):
                weights[word] |= bits[word]
