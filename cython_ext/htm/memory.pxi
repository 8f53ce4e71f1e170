# The step of the temporal memory.

from common.simd cimport find_bytes_at_least

include "memory_state.pxi"
include "memory_prediction.pxi"
include "memory_bursting.pxi"
include "memory_synapses.pxi"

cdef enum:
    HOLD_REPEATS = 4  # an input that repeats this often is a hold; fewer repeats are a sequence


@cython.final
cdef class MemoryKernel(MemorySynapses):
    cdef initialize(self, model, layout):
        self.bind_memory(model, layout)
        self.compute_predictions(0)

    def predict_with_external(self, external):
        """Recompute the predictions with the bit indices `external` added to the context."""
        load_bit_set(&self.external, external)
        self.clear_predictions()
        self.compute_predictions(self.external.count)

    def get_active_segments(self):
        cdef const Vector* segments = &self.active_segments
        return np.sort(copy_to_array(segments.items, segments.count, np.int32))

    cdef int clear_activity(self) except -1 nogil:
        self.clear_predictions()
        self.store_previous_context(0)
        self.counters.active_count = 0
        self.counters.winner_count = 0
        self.counters.repeat_count = 0
        self.compute_predictions(0)
        return self.gate.clear_activity() if self.has_gate else 0

    cdef int destroy_all_segments(self) except -1 nogil:
        cdef int segment
        self.clear_activity()
        for segment in range(self.distal.counters.allocated_segment_count):
            if self.distal.segments[segment].block_count:
                self.distal.destroy_segment(segment)
        return 0

    cdef int compute_step(self, bint learn) except -1 nogil:
        cdef int inhibition = self.compute_inhibition(learn)
        if inhibition >= INHIBIT_STEP:
            self.anomaly = 0
            return 0
        learn = learn and inhibition == INHIBIT_NOTHING
        if self.external.count or self.context_count > self.counters.active_count:
            self.clear_predictions()
            self.compute_predictions(self.external.count)
        self.step_seed = derive_seed(self.random_key, self.counters.learning_step_count)
        if not self.is_input_repeated():
            self.counters.repeat_count = 0
        elif self.counters.repeat_count < HOLD_REPEATS:
            self.counters.repeat_count += 1

        cdef int active_count, winner_count, burst_count = self.find_burst_targets()
        self.activate_cells(&active_count, &winner_count)
        self.anomaly = <float>burst_count / max(self.input.count, 1)

        self.clear_predicted_cells()  # before learning, which may destroy active segments
        if learn:
            self.train_segments(burst_count)
        self.active_segments.count = 0
        if self.steady.rule != RULE_NONE:
            self.store_previous_context(self.context_count if learn else 0)
        self.clear_predictions()
        memcpy(self.active_cells, self.next_active_cells, sizeof(int32_t) * active_count)
        memcpy(self.winner_cells, self.next_winner_cells, sizeof(int32_t) * winner_count)
        self.counters.active_count = active_count
        self.counters.winner_count = winner_count
        self.compute_predictions(0)
        if learn and not burst_count and self.counters.repeat_count == HOLD_REPEATS:
            self.sustain_hold()
        return 0

    cdef void activate_cells(self, int* active_total, int* winner_total) noexcept nogil:
        """Fill `next_active_cells` and `next_winner_cells`, and write their lengths."""
        cdef int32_t* active = self.next_active_cells
        cdef int32_t* winners = self.next_winner_cells
        cdef const int32_t* burst_target = self.burst_targets
        cdef int i, column, first_cell, cell, count, cells_per_column = self.cells_per_column
        for i in range(self.input.count):
            column = self.input.indices[i]
            first_cell = column * cells_per_column
            if self.predicted_columns[column]:
                count = self.list_predicted_cells(first_cell, active, winners)
                active += count
                winners += count
                continue
            for cell in range(cells_per_column):
                active[cell] = first_cell + cell
            if burst_target[0] >= 0:
                winners[0] = self.distal.segments[burst_target[0]].cell
            else:
                winners[0] = -1 - burst_target[0]
            active += cells_per_column
            winners += 1
            burst_target += 1
        active_total[0] = active - self.next_active_cells
        winner_total[0] = winners - self.next_winner_cells

    cdef inline int list_predicted_cells(
        self, int first_cell, int32_t* active, int32_t* winners
    ) noexcept nogil:
        """Write one column's predicted cells to `active` and `winners`; return their number."""
        cdef int count = 0, stop_cell = first_cell + self.cells_per_column
        cdef uint64_t mask
        while first_cell < stop_cell:
            mask = find_bytes_at_least(self.cell_flags + first_cell, IS_PREDICTED)
            if stop_cell - first_cell < 64:
                mask &= (1ULL << (stop_cell - first_cell)) - 1
            while mask:
                active[count] = winners[count] = first_cell + count_trailing_zeros(mask)
                count += 1
                mask &= mask - 1
            first_cell += 64
        return count

    cdef bint is_input_repeated(self) noexcept nogil:
        """Return whether the input has the columns of the previous step, and at least one."""
        cdef int i, column, last_column = -1, column_count = 0
        for i in range(self.counters.winner_count):
            column = self.winner_cells[i] // self.cells_per_column
            if column >= self.column_count or not self.input.flags[column]:
                return False
            column_count += column != last_column
            last_column = column
        return 0 < column_count == self.input.count

    cdef int sustain_hold(self) except -1 nogil:
        """Make the winners of a predicted hold predict themselves, unless their column already is.

        The standard rule would instead burst and move to an unused cell, without end.
        """
        cdef int i, cell, segment, cell_count = 0
        cdef int32_t* cells = self.next_winner_cells
        for i in range(self.counters.winner_count):
            cells[cell_count] = self.winner_cells[i]
            cell_count += not self.predicted_columns[cells[cell_count] // self.cells_per_column]
        if not cell_count or self.counters.winner_count < self.activation_threshold:
            return 0
        self.clear_predictions()  # first, since an eviction may destroy an active segment
        for i in range(cell_count):
            cell = cells[i]
            self.evict_segment_if_full(cell)
            segment = self.distal.create_segment(cell, self.counters.learning_step_count)
            self.grow_synapses(segment, self.new_synapse_count, self.connected_permanence)
        return self.compute_predictions(0)

    cdef int train_segments(self, int burst_count) except -1 nogil:
        """Reinforce correct segments, weaken incorrect ones, and create new ones.

        Creation comes last, so that it cannot evict a segment that this step still refers to.
        """
        cdef MemoryCounters* counters = self.counters
        cdef int i, segment, cell
        counters.learning_step_count += 1
        counters.max_active_bits = max(
            counters.max_active_bits, self.input.count + self.external.count
        )
        sort_indices(&self.active_segments)
        for i in range(self.active_segments.count):
            segment = get_index(&self.active_segments, i)
            if self.input.flags[self.distal.get_column(segment)]:
                self.reinforce_segment(segment)
        for i in range(burst_count):
            if self.burst_targets[i] >= 0:
                self.reinforce_segment(self.burst_targets[i])
        sort_indices(&self.matching_segments)
        for i in range(self.matching_segments.count):
            segment = get_index(&self.matching_segments, i)
            if not self.input.flags[self.distal.get_column(segment)]:
                self.update_permanences(segment, -self.predicted_decrement, 0, RULE_NONE)
                if not self.distal.segments[segment].synapse_count:
                    self.distal.destroy_segment(segment)
        if not self.context_winner_count:
            return 0
        for i in range(burst_count):
            if self.burst_targets[i] < 0:
                cell = -1 - self.burst_targets[i]
                self.evict_segment_if_full(cell)
                segment = self.distal.create_segment(cell, counters.learning_step_count)
                self.grow_synapses(segment, self.new_synapse_count, self.initial_permanence)
        return 0
