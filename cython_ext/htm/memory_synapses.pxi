# Changes to one segment of a temporal memory: its permanences, its synapses and its eviction.

cdef enum:
    SEGMENT_EVICTION_CANDIDATES = 8


cdef class MemorySynapses(MemoryBursting):
    cdef int reinforce_segment(self, int segment) except -1 nogil:
        cdef Segment* record = self.distal.segments + segment
        cdef const uint32_t* synapses = self.distal.get_synapses(segment)
        cdef int i, flags, changed_count = 0, union_count = 0
        cdef uint32_t learning_step = self.counters.learning_step_count
        cdef int rule = self.steady.rule if record.last_used + 1 == learning_step else RULE_NONE
        record.last_used = learning_step
        if rule == RULE_SEGMENT or rule == RULE_DROPOUT:
            for i in range(record.synapse_count):
                flags = self.cell_flags[synapses[i] & CELL_MASK]
                flags &= IN_CONTEXT | IN_PREVIOUS_CONTEXT
                changed_count += flags == IN_CONTEXT or flags == IN_PREVIOUS_CONTEXT
                union_count += flags != 0
            if changed_count > self.steady.tolerance * union_count:
                rule = RULE_NONE
            elif rule == RULE_SEGMENT:
                return 0
        cdef int overlap = self.update_permanences(segment, self.increment, -self.decrement, rule)
        if overlap < self.new_synapse_count:
            self.grow_synapses(segment, self.new_synapse_count - overlap, self.initial_permanence)
        return 0

    cdef int update_permanences(
        self, int segment, int active_delta, int inactive_delta, int rule
    ) except -1 nogil:
        """Apply the deltas, remove synapses that reach 0, and return the prior context overlap."""
        cdef Segment* record = self.distal.segments + segment
        cdef uint32_t* synapses = self.distal.get_synapses(segment)
        cdef uint64_t seed = 0
        if rule == RULE_DROPOUT:
            seed = derive_seed(self.step_seed, -1 - segment)
        cdef const uint8_t* cell_flags = self.cell_flags
        cdef uint32_t old, new, cell, min_indexed = self.distal.min_indexed_synapse
        cdef int flags, delta, permanence, overlap = 0
        cdef Py_ssize_t i, kept_count = 0, synapse_count = record.synapse_count
        for i in range(synapse_count):
            old = synapses[i]
            cell = old & CELL_MASK
            flags = cell_flags[cell]
            overlap += flags & IN_CONTEXT
            delta = active_delta if flags & IN_CONTEXT else inactive_delta
            if rule == RULE_SYNAPSE:
                delta *= (flags ^ flags >> 1) & 1  # IN_CONTEXT xor IN_PREVIOUS_CONTEXT
            elif rule == RULE_DROPOUT:
                delta *= draw_uniform(seed, cell) < self.steady.dropout
            permanence = min(<int>(old >> CELL_BITS) + delta, <int>DISTAL_PERMANENCE_SCALE)
            new = <uint32_t>permanence << CELL_BITS | cell if permanence > 0 else 0
            if (old >= min_indexed) != (new >= min_indexed):
                self.distal.update_targets(segment, old, new)
            synapses[kept_count] = new
            kept_count += new != 0
        if kept_count < synapse_count:
            self.distal.counters.synapse_count -= synapse_count - kept_count
            record.synapse_count = kept_count
            self.distal.update_signature(segment)
        return overlap

    cdef int grow_synapses(self, int segment, int new_count, int permanence) except -1 nogil:
        """Add up to `new_count` synapses from randomly chosen winner cells of the context."""
        cdef Segment* record = self.distal.segments + segment
        cdef uint32_t* synapses = self.distal.get_synapses(segment)
        cdef int32_t* candidates = self.candidate_cells
        cdef int i, choice, candidate_count = self.context_winner_count
        if record.synapse_count:
            candidate_count = 0
            for i in range(record.synapse_count):
                self.cell_flags[synapses[i] & CELL_MASK] |= HAS_SYNAPSE
            for i in range(self.context_winner_count):
                candidates[candidate_count] = self.winner_cells[i]
                candidate_count += not self.cell_flags[self.winner_cells[i]] & HAS_SYNAPSE
            for i in range(record.synapse_count):
                self.cell_flags[synapses[i] & CELL_MASK] &= ~HAS_SYNAPSE
        else:
            memcpy(candidates, self.winner_cells, sizeof(int32_t) * candidate_count)
        new_count = min(new_count, candidate_count)
        if not new_count:
            return 0
        while record.synapse_count + new_count > self.synapses_per_segment:
            if not self.remove_weakest_synapse(segment):
                break
        new_count = min(new_count, self.synapses_per_segment - record.synapse_count)

        self.distal.reserve_synapses(segment, record.synapse_count + new_count)
        synapses = self.distal.get_synapses(segment) + record.synapse_count
        cdef uint64_t seed = derive_seed(self.step_seed, segment)
        cdef uint32_t permanence_bits = <uint32_t>permanence << CELL_BITS
        for i in range(new_count):  # a partial Fisher-Yates shuffle
            choice = (derive_seed(seed, i) >> 32) * (candidate_count - i) >> 32
            synapses[i] = permanence_bits | candidates[choice]
            candidates[choice] = candidates[candidate_count - i - 1]
        if permanence_bits >= self.distal.min_indexed_synapse:
            for i in range(new_count):
                self.distal.update_targets(segment, 0, synapses[i])
        record.synapse_count += new_count
        self.distal.counters.synapse_count += new_count
        self.distal.update_signature(segment)
        return 0

    cdef int remove_weakest_synapse(self, int segment) except -1 nogil:
        """Remove the weakest synapse that is not from a winner. Return whether there was one."""
        cdef Segment* record = self.distal.segments + segment
        cdef uint32_t* synapses = self.distal.get_synapses(segment)
        cdef int i, weakest = -1
        for i in range(record.synapse_count):
            if not self.cell_flags[synapses[i] & CELL_MASK] & IS_CONTEXT_WINNER:
                weakest = i if weakest < 0 or synapses[i] < synapses[weakest] else weakest
        if weakest < 0:
            return False
        self.distal.update_targets(segment, synapses[weakest], 0)
        record.synapse_count -= 1
        synapses[weakest] = synapses[record.synapse_count]
        self.distal.counters.synapse_count -= 1
        return True

    cdef int evict_segment_if_full(self, int cell) except -1 nogil:
        """Destroy one segment if `cell` or the whole memory is at its limit.

        The candidates are the segments of a full cell, or else a few evenly spaced ones.
        """
        cdef PoolCounters* counters = self.distal.counters
        cdef const Vector* signatures = self.distal.signatures + cell // self.cells_per_column
        cdef int i, segment, victim = -1
        cdef int64_t offset, priority, max_priority = 0
        if self.distal.segment_counts[cell] >= self.segments_per_cell:
            for i in range(signatures.count):
                segment = (<SegmentSignature*>signatures.items)[i].segment
                if <int>self.distal.segments[segment].cell != cell:
                    continue
                priority = self.compute_eviction_priority(segment)
                if victim < 0 or priority > max_priority or (
                    priority == max_priority and segment < victim
                ):
                    victim = segment
                    max_priority = priority
        elif counters.segment_count >= self.distal.max_segments:
            for i in range(SEGMENT_EVICTION_CANDIDATES):
                offset = i * counters.allocated_segment_count // SEGMENT_EVICTION_CANDIDATES
                segment = (counters.eviction_cursor + offset) % counters.allocated_segment_count
                priority = self.compute_eviction_priority(segment)
                if victim < 0 or priority > max_priority:
                    victim = segment
                    max_priority = priority
            counters.eviction_cursor += 1
        return self.distal.destroy_segment(victim) if victim >= 0 else 0

    cdef inline int64_t compute_eviction_priority(self, int segment) noexcept nogil:
        """Rank segments without a connected synapse first, then by steps since their last use."""
        cdef uint32_t learning_step = self.counters.learning_step_count
        cdef uint32_t idle_steps = learning_step - self.distal.segments[segment].last_used
        return <int64_t>(not self.has_connected_synapse(segment)) << 32 | idle_steps

    cdef inline bint has_connected_synapse(self, int segment) noexcept nogil:
        cdef const uint32_t* synapses = self.distal.get_synapses(segment)
        cdef uint32_t strongest = 0
        cdef int i
        for i in range(self.distal.segments[segment].synapse_count):
            strongest = max(strongest, synapses[i])
        return strongest >= self.min_connected_synapse
