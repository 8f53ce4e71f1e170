"""Storage and recall of sequences in lateral binary weights. docs/sparsey.md describes the rules.

Cell c of feature f has index f * stride + c, where stride is k rounded up to a multiple of 8. A
row of weights omits the group of its own feature. The cost of a step depends on the number of
active cells, and not on the number of stored sequences.
"""

from libc.math cimport sqrtf
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from common.random_streams cimport derive_seed, draw_uniform
from common.simd cimport count_leading_zeros, count_rows, count_trailing_zeros, find_nonzero_bytes

import numpy as np

include "common/kernel.pxi"


cdef enum:
    MAX_MISSES = 255  # miss counts saturate here; a cell with this count never fires
    MAX_COUNTED_ROWS = 255  # by one call of `count_rows`, which counts in bytes
    LOAD_COST = 5  # the cost of a cell's fraction of set weights, relative to its miss fraction
    SPARSE_DIVISOR = 4  # winners are random while under 1/4 of the weights into a group are set
    OUTLIER_DEVIATIONS = 3  # standard deviations of support above which a cell is avoided
    REMOVAL_COST = 3  # removing an active cell must let more than this many cells fire
    MAX_SPURIOUS_CELLS = 16


cdef class SequenceKernel(Kernel):
    """Learns and recalls in place in the arrays of a `SequenceMemory`."""

    cdef uint8_t* weights  # (features, k, features - 1, group_bytes)
    cdef int32_t* load  # (features, stride): the number of set weights onto each cell
    cdef int feature_count, k, group_bytes, stride, cell_count, max_active, active_count
    cdef Py_ssize_t word_count  # in a bit set over all cells
    cdef int32_t* active_cells  # (max_active,), ascending
    cdef uint64_t* missing_weights  # (max_active, word_count): each active cell's unset weights
    cdef uint8_t* misses  # (cells,): the active cells that have no weight to the cell
    cdef uint8_t* initial_misses  # (cells,): MAX_MISSES at padding indices, otherwise 0
    cdef uint8_t* cell_scratch  # (cells,)
    cdef int32_t* identity_rows  # 0, 1, 2, ...
    cdef int32_t* candidates  # (2 * max_active,): cells for the next step
    cdef float* costs  # (k,)
    # Scratch for `remove_spurious_cells`.
    cdef uint8_t* blocking  # (active cells, candidates): 1 if the weight is unset
    cdef uint8_t* remaining_misses  # (candidates,): without the cells removed so far
    cdef uint8_t* priorities  # (candidates,)
    cdef int32_t[MAX_SPURIOUS_CELLS] spurious_indices  # into `active_cells`

    def __init__(self, weights, load):
        self.weights = self.bind_uint8(weights)
        self.load = self.bind_int32(load)
        self.feature_count, self.k, _, self.group_bytes = weights.shape
        self.stride = 8 * self.group_bytes
        self.max_active = 2 * self.feature_count
        self.word_count = (self.feature_count * self.group_bytes + 7) // 8
        self.cell_count = 64 * self.word_count
        cdef Py_ssize_t padded_candidates = 2 * self.max_active + 64
        self.active_cells = <int32_t*>self.allocate_scratch(4 * self.max_active)
        self.missing_weights = <uint64_t*>self.allocate_scratch(
            8 * self.max_active * self.word_count
        )
        self.misses = <uint8_t*>self.allocate_scratch(self.cell_count)
        self.cell_scratch = <uint8_t*>self.allocate_scratch(self.cell_count)
        self.initial_misses = <uint8_t*>self.allocate_scratch(self.cell_count)
        self.identity_rows = self.bind_int32(np.arange(MAX_COUNTED_ROWS, dtype=np.int32))
        self.candidates = <int32_t*>self.allocate_scratch(4 * 2 * self.max_active)
        self.costs = <float*>self.allocate_scratch(4 * self.k)
        self.blocking = <uint8_t*>self.allocate_scratch(self.max_active * padded_candidates)
        self.remaining_misses = <uint8_t*>self.allocate_scratch(padded_candidates)
        self.priorities = <uint8_t*>self.allocate_scratch(padded_candidates)
        cdef int cell
        for cell in range(self.cell_count):
            if cell % self.stride >= self.k or cell // self.stride >= self.feature_count:
                self.initial_misses[cell] = MAX_MISSES

    def learn_sequence(
        self, const uint8_t[:, ::1] frames, uint64_t key, int64_t first_step, bint uses_1996_rule,
        int16_t[::1] cue,
    ):
        """Store `frames`, (steps, features), and write the first frame's winners to `cue`."""
        cdef Py_ssize_t step
        cdef uint64_t seed
        cdef int i, count, feature, cell
        cdef bint is_random
        self.active_count = 0
        for step in range(frames.shape[0]):
            seed = derive_seed(key, first_step + step)
            count = 0
            for feature in range(self.feature_count):
                self.candidates[count] = feature
                count += frames[step, feature] != 0
            is_random = uses_1996_rule or not self.active_count
            if not is_random:
                self.count_misses()
            for i in range(count):
                feature = self.candidates[i]
                if is_random:
                    cell = min(<int>(draw_uniform(seed, feature) * self.k), self.k - 1)
                else:
                    cell = self.select_cheapest_cell(feature, seed)
                if step == 0:
                    cue[feature] = cell
                self.candidates[i] = feature * self.stride + cell
            self.set_weights(count)
            self.activate_candidates(count)

    def recall_sequence(self, const int16_t[::1] cue, bint uses_1996_rule, uint8_t[:, ::1] frames):
        """Write the sequence that starts with `cue` to `frames`, which must be all zero."""
        cdef Py_ssize_t step
        cdef int i, feature, cue_size, spurious_count, next_count
        self.active_count = 0
        for feature in range(self.feature_count):
            self.active_cells[self.active_count] = feature * self.stride + cue[feature]
            self.active_count += 0 <= cue[feature] < self.k
        cue_size = self.active_count
        for step in range(frames.shape[0]):
            if not self.active_count:
                break
            self.count_misses()
            if not uses_1996_rule:
                spurious_count = self.remove_spurious_cells()
                if step:  # a wrong winner in the cue still identifies a correct feature
                    for i in range(spurious_count):
                        self.active_cells[self.spurious_indices[i]] = -1
            for i in range(self.active_count):
                if self.active_cells[i] >= 0:
                    frames[step, self.active_cells[i] // self.stride] = 1
            if uses_1996_rule:
                next_count = self.select_group_winners(cue_size - 1)
            else:
                next_count = self.append_candidates(0, 0, 0, self.max_active)
            self.activate_candidates(next_count)

    cdef inline uint8_t* get_weight_row(self, int cell) noexcept nogil:
        cdef Py_ssize_t index = cell // self.stride * self.k + cell % self.stride
        return self.weights + index * (self.feature_count - 1) * self.group_bytes

    cdef inline void activate_candidates(self, int count) noexcept nogil:
        memcpy(self.active_cells, self.candidates, 4 * count)
        self.active_count = count

    cdef void count_misses(self) noexcept nogil:
        """Fill `missing_weights` and `misses`. An active cell is no miss for its own group."""
        cdef int i, cell, gap, start = 0, cell_count = self.cell_count
        cdef int group_bytes = self.group_bytes, row_bytes = (self.feature_count - 1) * group_bytes
        cdef Py_ssize_t word, word_count = self.word_count
        cdef uint8_t* misses = self.misses
        cdef uint8_t* counts = self.cell_scratch
        cdef const uint8_t* row
        cdef uint64_t* bits
        for i in range(self.active_count):
            row = self.get_weight_row(self.active_cells[i])
            bits = self.missing_weights + i * word_count
            gap = self.active_cells[i] // self.stride * group_bytes  # the omitted group's offset
            memcpy(bits, row, gap)
            memset(<uint8_t*>bits + gap, 255, group_bytes)
            memcpy(<uint8_t*>bits + gap + group_bytes, row + gap, row_bytes - gap)
            for word in range(word_count):
                bits[word] = ~bits[word]
        memcpy(misses, self.initial_misses, cell_count)
        while start < self.active_count:
            count_rows(
                self.missing_weights + start * word_count, word_count, self.identity_rows,
                min(<int>MAX_COUNTED_ROWS, self.active_count - start), counts,
            )
            for cell in range(cell_count):
                misses[cell] += min(counts[cell], <uint8_t>(MAX_MISSES - misses[cell]))
            start += MAX_COUNTED_ROWS
        # A group that contains every active cell receives no input, so it must not fire.
        cdef int first_feature = self.active_cells[0] // self.stride
        if first_feature == self.active_cells[self.active_count - 1] // self.stride:
            memset(misses + first_feature * self.stride, MAX_MISSES, self.stride)

    cdef int select_cheapest_cell(self, int feature, uint64_t seed) noexcept nogil:
        """Return the cell of a group that minimises new weights plus a cost for its load.

        Support far above chance comes from a similar stored frame, and reusing that cell would
        merge two sequences. Such a cell is avoided, and with sparse weights the choice is random.
        """
        cdef const uint8_t* misses = self.misses + feature * self.stride
        cdef const int32_t* load = self.load + feature * self.stride
        cdef int cell, best_cell = 0, total_misses = 0, k = self.k
        cdef float input_count = min(self.active_count, MAX_MISSES)
        cdef float load_cost = LOAD_COST * input_count / <float>(self.feature_count * k)
        cdef float cost_scale, mean, outlier_limit
        cdef float* costs = self.costs
        for cell in range(k):
            total_misses += misses[cell]
        mean = <float>total_misses / <float>k
        # At a scale of 2, one miss outweighs the random term, which is under 1.
        cost_scale = 2 if SPARSE_DIVISOR * mean <= (SPARSE_DIVISOR - 1) * input_count else 0
        outlier_limit = mean - OUTLIER_DEVIATIONS * sqrtf(mean * (input_count - mean) / input_count)
        for cell in range(k):  # branch-free, so that it is vectorised
            costs[cell] = cost_scale * (
                misses[cell] + input_count * (misses[cell] < outlier_limit) + load_cost * load[cell]
            )
            costs[cell] += draw_uniform(seed, feature * k + cell)
        for cell in range(k):
            best_cell = cell if costs[cell] < costs[best_cell] else best_cell
        return best_cell

    cdef void set_weights(self, int count) noexcept nogil:
        """Set the weights from the active cells to the first `count` candidates."""
        cdef int i, j, source_feature, bit, stride = self.stride
        cdef int32_t* target_features = self.candidates + self.max_active  # the unused half
        cdef uint8_t* row
        for j in range(count):
            target_features[j] = self.candidates[j] // stride
        for i in range(self.active_count):
            source_feature = self.active_cells[i] // stride
            row = self.get_weight_row(self.active_cells[i])
            for j in range(count):
                if target_features[j] != source_feature:
                    # Groups after the omitted one are stored one stride earlier.
                    bit = self.candidates[j] - stride * (target_features[j] > source_feature)
                    self.load[self.candidates[j]] += ~row[bit >> 3] >> (bit & 7) & 1
                    row[bit >> 3] |= 1 << (bit & 7)

    cdef int append_candidates(
        self, uint8_t min_misses, uint8_t max_misses, int count, int max_count
    ) noexcept nogil:
        """Append the cells with `min_misses` to `max_misses` misses to the `count` candidates.

        Return the new count, which is at most `max_count`.
        """
        cdef int cell, cell_count = self.cell_count
        cdef uint8_t* flags = self.cell_scratch
        cdef const uint8_t* misses = self.misses
        cdef uint64_t bits
        for cell in range(cell_count):
            flags[cell] = <uint8_t>(misses[cell] - min_misses) <= <uint8_t>(max_misses - min_misses)
        for cell in range(0, cell_count, 64):
            bits = find_nonzero_bytes(flags + cell)
            while bits and count < max_count:
                self.candidates[count] = cell + count_trailing_zeros(bits)
                count += 1
                bits &= bits - 1
        return count

    cdef int select_candidates(self) noexcept nogil:
        """List the 2 * `active_count` cells with the lowest miss counts. Return their number."""
        cdef int cell, count, cell_count = self.cell_count, max_count = 2 * self.active_count
        cdef int bit = 1 << (31 - count_leading_zeros(min(self.active_count, MAX_MISSES)))
        cdef const uint8_t* misses = self.misses
        cdef uint8_t limit = 0
        while bit:  # binary search for the largest limit with under `max_count` cells below it
            count = 0
            for cell in range(cell_count):
                count += misses[cell] < <uint8_t>(limit + bit)
            if count < max_count:
                limit += bit
            bit >>= 1
        count = self.append_candidates(0, limit - 1, 0, max_count) if limit else 0
        return self.append_candidates(limit, limit, count, max_count)

    cdef int remove_spurious_cells(self) noexcept nogil:
        """Fill `spurious_indices`, subtract those cells from `misses`, and return their number.

        A spurious active cell prevents many cells of the next code from firing; a correct cell
        prevents none. Cells are removed greedily, and the best-scoring prefix is kept.
        """
        cdef int count = self.select_candidates(), width = (count + 63) & ~63
        cdef int i, j, removed_count, blocked, max_blocked, firing_count, score
        cdef int best_score = -1, spurious_count = 0
        cdef uint8_t* remaining_misses = self.remaining_misses
        cdef uint8_t* priorities = self.priorities
        cdef uint8_t* blocking
        cdef const uint8_t* missing
        cdef const int32_t* candidates = self.candidates
        cdef uint8_t min_misses
        memset(remaining_misses, MAX_MISSES, width)
        memset(self.blocking, 0, <size_t>self.active_count * width)
        for j in range(count):
            remaining_misses[j] = self.misses[candidates[j]]
        for i in range(self.active_count):
            missing = <uint8_t*>(self.missing_weights + i * self.word_count)
            blocking = self.blocking + i * width
            for j in range(count):
                blocking[j] = missing[candidates[j] >> 3] >> (candidates[j] & 7) & 1
        for removed_count in range(min(self.active_count // 4, MAX_SPURIOUS_CELLS - 1) + 1):
            firing_count = 0
            min_misses = MAX_MISSES
            for j in range(width):
                firing_count += remaining_misses[j] == 0
                min_misses = min(min_misses, remaining_misses[j])
            score = firing_count - REMOVAL_COST * removed_count
            if score > best_score:
                best_score = score
                spurious_count = removed_count
            for j in range(width):  # each further miss halves a candidate's priority
                priorities[j] = 128 >> min(remaining_misses[j] - min_misses, 7)
            max_blocked = -1
            for i in range(self.active_count):
                blocked = 0
                blocking = self.blocking + i * width
                for j in range(width):
                    blocked += <uint16_t>priorities[j] * blocking[j]
                if blocked > max_blocked:
                    max_blocked = blocked
                    self.spurious_indices[removed_count] = i
            blocking = self.blocking + self.spurious_indices[removed_count] * width
            for j in range(width):
                remaining_misses[j] -= blocking[j]
            memset(blocking, 0, width)
        count_rows(
            self.missing_weights, self.word_count, self.spurious_indices, spurious_count,
            self.cell_scratch,
        )
        subtract_misses(self.misses, self.cell_scratch, self.cell_count)
        return spurious_count

    cdef int select_group_winners(self, int min_hits) noexcept nogil:
        """The 1996 rule: list each group's best cell if it has `min_hits`. Return their number."""
        cdef int feature, cell, self_count, i = 0, count = 0
        cdef const uint8_t* misses
        cdef uint8_t min_misses
        for feature in range(self.feature_count):
            # A group has at most one active cell, and receives no weight from it.
            self_count = i < self.active_count and self.active_cells[i] // self.stride == feature
            i += self_count
            misses = self.misses + feature * self.stride
            min_misses = MAX_MISSES
            for cell in range(self.k):
                min_misses = min(min_misses, misses[cell])
            if min_misses == MAX_MISSES:
                continue
            if self.active_count - self_count - min_misses >= max(min_hits, 1):
                cell = 0
                while misses[cell] != min_misses:
                    cell += 1
                self.candidates[count] = feature * self.stride + cell
                count += 1
        return count


cdef inline void subtract_misses(
    uint8_t* misses, const uint8_t* counts, int cell_count
) noexcept nogil:
    """Subtract `counts` from `misses`, except where `misses` has saturated."""
    cdef int cell
    for cell in range(cell_count):
        misses[cell] -= counts[cell] * (misses[cell] != MAX_MISSES)
