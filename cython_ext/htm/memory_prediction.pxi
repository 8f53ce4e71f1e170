# The segments that a temporal memory's context activates, and the cells that they predict.

cdef class MemoryPrediction(MemoryState):
    cdef inline void clear_predicted_cells(self) noexcept nogil:
        cdef int i, segment
        for i in range(self.active_segments.count):
            segment = get_index(&self.active_segments, i)
            self.cell_flags[self.distal.segments[segment].cell] &= ~IS_PREDICTED

    cdef void clear_predictions(self) noexcept nogil:
        """Clear the flags that `compute_predictions` set."""
        self.clear_flag(self.active_cells, self.context_count, IN_CONTEXT | IS_CONTEXT_WINNER)
        self.clear_predicted_cells()
        memset(self.predicted_columns, 0, self.column_count)

    cdef int compute_predictions(self, int external_count) except -1 nogil:
        """Predict from the active cells and the first `external_count` external bits."""
        cdef int i, cell, bit, segment, overlap
        cdef int active_count = self.counters.active_count
        cdef int winner_count = self.counters.winner_count
        self.context_count = active_count + external_count
        self.context_winner_count = winner_count + external_count
        for i in range(external_count):
            cell = self.column_count * self.cells_per_column + self.external.indices[i]
            self.active_cells[active_count + i] = cell
            self.winner_cells[winner_count + i] = cell
        self.set_flag(self.active_cells, self.context_count, IN_CONTEXT)
        self.set_flag(self.winner_cells, self.context_winner_count, IS_CONTEXT_WINNER)
        memset(self.absent_mask, 255, sizeof(self.absent_mask))
        for i in range(self.context_winner_count):  # every active column has a winner
            bit = self.distal.signature_bits[self.winner_cells[i]]
            self.absent_mask[bit >> 6] &= ~(1ULL << (bit & 63))

        if self.predicted_decrement:
            self.distal.find_segments(
                self.active_cells, self.context_count, self.min_threshold, &self.matching_segments
            )
            self.active_segments.count = 0
            for i in range(self.matching_segments.count):
                segment = get_index(&self.matching_segments, i)
                overlap = self.count_overlap(segment, self.min_connected_synapse)
                if overlap >= self.activation_threshold:
                    append_index(&self.active_segments, segment)
        else:
            self.distal.find_segments(
                self.active_cells, self.context_count, self.activation_threshold,
                &self.active_segments,
            )
        for i in range(self.active_segments.count):
            segment = get_index(&self.active_segments, i)
            cell = self.distal.segments[segment].cell
            self.distal.prefetch_synapses(segment)
            prefetch(self.distal.targets + cell)
            self.cell_flags[cell] |= IS_PREDICTED
            self.predicted_columns[cell // self.cells_per_column] = 1
        self.outputs[MEMORY_CELLS_OUTPUT] = Output(self.active_cells, active_count)
        self.outputs[MEMORY_WINNERS_OUTPUT] = Output(self.winner_cells, winner_count)
        self.outputs[MEMORY_PREDICTED_OUTPUT] = Output(self.predicted_columns, self.column_count)
        self.outputs[MEMORY_ANOMALY_OUTPUT] = Output(&self.anomaly, 1)
        return 0
