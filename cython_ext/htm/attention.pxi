# The attention gate, and the base class of the modules that have a rule for steady input.

cpdef enum:
    ATTENTION_INHIBITION_OUTPUT

cdef enum:  # what a segment does when it learns in two consecutive steps; see `Steady.rule`
    RULE_NONE
    RULE_SYNAPSE
    RULE_SEGMENT
    RULE_DROPOUT


cdef struct SteadyRule:
    int rule
    float tolerance, dropout


cdef struct Habituation:
    double level  # the exponentially decaying count of the pattern's recent matches
    int64_t pattern_id


@cython.final
cdef class AttentionKernel(Module):
    cdef PatternTable table
    cdef Habituation* habituations  # by slot
    cdef double decay, max_level
    cdef int min_match_count
    cdef uint8_t output_inhibition

    cdef initialize(self, model, layout):
        self.table = PatternTable(
            layout.inputs, model.patterns, model.similarity, self.state, self.prefix + "patterns_"
        )
        self.habituations = <Habituation*>self.bind_state(
            "habits", (model.patterns, sizeof(Habituation) // 8), "int64"
        )
        self.decay = 1 - 1 / model.span
        self.max_level = model.patience
        self.min_match_count = model.sightings
        self.outputs[ATTENTION_INHIBITION_OUTPUT] = Output(&self.output_inhibition, 1)

    cdef int clear_activity(self) except -1 nogil:
        memset(self.habituations, 0, self.table.capacity * sizeof(Habituation))
        return 0

    cdef int compute_step(self, bint learn) except -1 nogil:
        cdef int i, slot = self.table.match_input(&self.input, learn)
        cdef Habituation* habituation
        for i in range(self.table.counters.pattern_count):
            habituation = self.habituations + i
            # The last factor flushes small levels to zero, without a branch, before they
            # become subnormal.
            habituation.level = habituation.level * self.decay * (habituation.level > 1e-9)
        self.output_inhibition = INHIBIT_LEARNING
        if slot >= 0:
            habituation = self.habituations + slot
            if habituation.pattern_id != self.table.patterns[slot].id:
                habituation[0] = Habituation(0, self.table.patterns[slot].id)
            habituation.level += 1
            if habituation.level > self.max_level:
                self.output_inhibition = INHIBIT_STEP
            elif self.table.patterns[slot].match_count >= self.min_match_count:
                self.output_inhibition = INHIBIT_NOTHING
        return 0


cdef class GatedModule(Module):
    """A module with a `steady` parameter. The rule "attention" adds an internal gate."""

    cdef SteadyRule steady
    cdef AttentionKernel gate
    cdef bint has_gate

    cdef initialize_steady_rule(self, steady, layout):
        rules = {"synapse": RULE_SYNAPSE, "segment": RULE_SEGMENT, "dropout": RULE_DROPOUT}
        rule = rules.get(steady.rule, RULE_NONE)
        self.steady = SteadyRule(rule, steady.tolerance, steady.dropout)
        self.has_gate = steady.rule == "attention"
        if self.has_gate:
            self.gate = AttentionKernel(steady.gate, layout, 0, self.state, self.prefix + "gate_")

    cdef int compute_inhibition(self, bint learn) except -1 nogil:
        """Step the internal gate, and return the higher of its inhibition and the external one."""
        if not self.has_gate:
            return self.inhibition
        self.step_submodule(self.gate, learn)
        return max(self.inhibition, self.gate.output_inhibition)
