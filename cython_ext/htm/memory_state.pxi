# The parameters, state and scratch memory of a temporal memory. The context of a step is the set of
# cells that were active in the previous step, plus the active external bits.

cpdef enum:
    MEMORY_CELLS_OUTPUT
    MEMORY_WINNERS_OUTPUT
    MEMORY_PREDICTED_OUTPUT
    MEMORY_ANOMALY_OUTPUT

cdef enum:  # flags of a source cell. Branch-free code relies on the first two values
    IN_CONTEXT = 1
    IN_PREVIOUS_CONTEXT = 2
    IS_CONTEXT_WINNER = 4
    IS_PREDICTED = 8  # the highest flag while cells are activated
    HAS_SYNAPSE = 16  # set temporarily for the sources of a growing segment


cdef struct MemoryCounters:
    int64_t learning_step_count
    int32_t max_active_bits  # over all learning steps, including external bits
    int32_t repeat_count  # the consecutive repeats of the last input, up to HOLD_REPEATS
    int64_t active_count, winner_count, previous_context_count  # the lengths of the stored lists


cdef class MemoryState(GatedModule):
    cdef DistalSegments distal
    cdef MemoryCounters* counters
    cdef int32_t* active_cells  # ascending; during a step, the external cells follow them
    cdef int32_t* winner_cells  # likewise
    cdef int32_t* previous_context  # kept only for a steady-input rule
    cdef int32_t* next_active_cells
    cdef int32_t* next_winner_cells
    cdef int32_t* bursting_columns
    cdef int32_t* match_stops  # by bursting column: the end of its items in `possible_matches`
    # By bursting column: its best matching segment or, if it has none, -1 - its winner cell.
    cdef int32_t* burst_targets
    cdef int32_t* candidate_cells
    cdef uint8_t* cell_flags
    cdef uint8_t* predicted_columns
    cdef Vector active_segments
    cdef Vector matching_segments  # kept only if `predicted_decrement` is nonzero
    cdef Vector possible_matches  # PossibleMatch items
    cdef uint64_t[3] absent_mask  # the signature bits that no cell of the context has
    cdef uint64_t step_seed
    cdef int context_count, context_winner_count  # including external cells
    cdef int column_count, cells_per_column, activation_threshold, min_threshold
    cdef int new_synapse_count, segments_per_cell, synapses_per_segment
    cdef int initial_permanence, connected_permanence, increment, decrement, predicted_decrement
    cdef uint32_t min_connected_synapse
    cdef bint has_random_ties

    cdef bind_memory(self, model, layout):
        self.initialize_steady_rule(model.steady, layout)
        self.column_count = layout.inputs
        self.read_params(model)
        self.min_connected_synapse = <uint32_t>self.connected_permanence << CELL_BITS
        self.distal = DistalSegments(
            self.column_count, self.cells_per_column, layout.external, model.max_segments,
            1 if self.predicted_decrement else self.connected_permanence, self.state, self.prefix,
        )
        source_count = self.distal.source_count
        self.counters = <MemoryCounters*>self.bind_state(
            "beat", (sizeof(MemoryCounters) // 8,), "int64"
        )
        self.active_cells = self.bind_cell_list("active", source_count, self.counters.active_count)
        self.winner_cells = self.bind_cell_list("winners", source_count, self.counters.winner_count)
        self.previous_context = self.bind_cell_list(
            "earlier", source_count if self.steady.rule != RULE_NONE else 1,
            self.counters.previous_context_count,
        )
        self.next_active_cells = <int32_t*>self.allocate_scratch(4 * source_count)
        self.next_winner_cells = <int32_t*>self.allocate_scratch(4 * source_count)
        self.candidate_cells = <int32_t*>self.allocate_scratch(4 * source_count)
        self.bursting_columns = <int32_t*>self.allocate_scratch(4 * self.column_count)
        self.match_stops = <int32_t*>self.allocate_scratch(4 * self.column_count)
        self.burst_targets = <int32_t*>self.allocate_scratch(4 * self.column_count)
        self.cell_flags = <uint8_t*>self.allocate_scratch(source_count)
        self.predicted_columns = <uint8_t*>self.allocate_scratch(self.column_count)
        self.set_flag(
            self.previous_context, self.counters.previous_context_count, IN_PREVIOUS_CONTEXT
        )

    cdef read_params(self, model):
        self.cells_per_column = model.cells
        self.activation_threshold = model.activation_threshold
        self.min_threshold = model.min_threshold
        self.new_synapse_count = model.new_synapses
        self.has_random_ties = model.ties == "random"
        self.segments_per_cell = model.segments_per_cell
        self.synapses_per_segment = model.synapses_per_segment
        self.initial_permanence = round(model.initial_permanence * DISTAL_PERMANENCE_SCALE)
        self.connected_permanence = round(model.connected * DISTAL_PERMANENCE_SCALE)
        self.increment = round(model.increment * DISTAL_PERMANENCE_SCALE)
        self.decrement = round(model.decrement * DISTAL_PERMANENCE_SCALE)
        self.predicted_decrement = round(model.predicted_decrement * DISTAL_PERMANENCE_SCALE)

    cdef int32_t* bind_cell_list(self, str name, int64_t capacity, int64_t count) except NULL:
        """Bind the state entry `name`, and validate its first `count` cell indices."""
        cdef int32_t* cells = <int32_t*>self.bind_state(name, (capacity,), "int32")
        cdef int64_t i
        self.check_range("beat", f'"{name}" length', count, 0, capacity + 1)
        for i in range(count):
            self.check_range(name, "cell", cells[i], 0, self.distal.source_count)
        return cells

    def __dealloc__(self):
        free(self.active_segments.items)
        free(self.matching_segments.items)
        free(self.possible_matches.items)

    cdef inline void set_flag(self, const int32_t* cells, int count, uint8_t flag) noexcept nogil:
        cdef uint8_t* flags = self.cell_flags
        cdef int i
        for i in range(count):
            flags[cells[i]] |= flag

    cdef inline void clear_flag(self, const int32_t* cells, int count, uint8_t flag) noexcept nogil:
        cdef uint8_t* flags = self.cell_flags
        cdef int i
        for i in range(count):
            flags[cells[i]] &= ~flag

    cdef inline void store_previous_context(self, int count) noexcept nogil:
        """Replace `previous_context` with the first `count` cells of the context."""
        cdef int32_t* cells = self.previous_context
        self.clear_flag(cells, self.counters.previous_context_count, IN_PREVIOUS_CONTEXT)
        self.counters.previous_context_count = count
        memcpy(cells, self.active_cells, sizeof(int32_t) * count)
        self.set_flag(cells, count, IN_PREVIOUS_CONTEXT)

    cdef inline int count_overlap(self, int segment, uint32_t min_synapse) noexcept nogil:
        """Count the synapses from the context whose packed value is at least `min_synapse`."""
        cdef const uint32_t* synapses = self.distal.get_synapses(segment)
        cdef int i, flags, overlap = 0
        for i in range(self.distal.segments[segment].synapse_count):
            flags = self.cell_flags[synapses[i] & CELL_MASK]
            overlap += flags & IN_CONTEXT & (synapses[i] >= min_synapse)
        return overlap
