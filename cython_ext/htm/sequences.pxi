# The sequence predictor. The fast layer, a pattern table and a temporal memory, sees every step.
# The change-driven layer, a context table, advances only when the pattern changes.

cpdef enum:
    SEQUENCES_COLUMNS_OUTPUT
    SEQUENCES_EXPECTED_OUTPUT
    SEQUENCES_ANOMALY_OUTPUT

cdef enum:
    CONTEXT_ORDER_COUNT = 14
    MAX_CONTEXT_ORDER = 96
    FAST_LEARNING_MATCHES = 8  # the fast memory learns from a pattern's first matches only

# The order of a context is the number of preceding holds that it includes.
cdef int[CONTEXT_ORDER_COUNT] CONTEXT_ORDERS = [
    0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, MAX_CONTEXT_ORDER
]


cdef struct HoldState:
    int64_t slot
    int64_t pattern_id  # 0 for an unknown pattern
    int64_t duration
    int64_t recorded_duration  # of its unfinished outcome in the active contexts, or 0
    int64_t history_length, context_count, is_learning
    int64_t[CONTEXT_ORDER_COUNT] context_indices  # the active contexts, by ascending order
    uint64_t[MAX_CONTEXT_ORDER] history  # hashes of the preceding holds, latest first
    double fast_hit_count, fast_prediction_count  # exponentially decaying, in columns


cdef inline uint64_t classify_duration(int64_t duration) noexcept nogil:
    """Merge long durations into two classes, so that jitter does not fragment contexts."""
    if duration <= 6:
        return duration
    return 7 if duration <= 24 else 8


@cython.final
cdef class SequencesKernel(Module):
    cdef PatternTable pattern_table
    cdef MemoryKernel fast_memory
    cdef ContextTable context_table
    cdef HoldState* hold
    cdef Distribution[3] distributions  # storage for `baseline`, `longest` and one candidate
    cdef Distribution* baseline  # of the shortest context from which no longer one differs
    cdef Distribution* longest  # of the longest context with data
    cdef float longest_weight  # in the mixture of the two
    cdef float* expected  # by column: the probability of being active in the next step
    cdef uint8_t* denoised_flags

    cdef initialize(self, model, layout):
        self.pattern_table = PatternTable(
            layout.inputs, model.patterns, model.similarity, self.state, self.prefix + "patterns_"
        )
        self.fast_memory = MemoryKernel(
            model.fast, layout, self.random_key, self.state, self.prefix + "fast_"
        )
        self.context_table = ContextTable(
            model.contexts, model.horizon, model.patterns, self.state, self.prefix + "contexts_"
        )
        self.hold = <HoldState*>self.bind_state("hold", (sizeof(HoldState) // 8,), "int64")
        self.check_hold()
        self.expected = <float*>self.allocate_scratch(4 * pad_length(layout.inputs))
        self.denoised_flags = <uint8_t*>self.allocate_scratch(layout.inputs)
        self.outputs[SEQUENCES_COLUMNS_OUTPUT] = Output(self.denoised_flags, layout.inputs)
        self.outputs[SEQUENCES_EXPECTED_OUTPUT] = Output(self.expected, layout.inputs)
        self.outputs[SEQUENCES_ANOMALY_OUTPUT] = Output(&self.anomaly, 1)
        self.predict_columns()

    cdef check_hold(self):
        cdef const HoldState* hold = self.hold
        cdef int i, capacity = self.context_table.capacity
        self.check_range("hold", "context count", hold.context_count, 0, CONTEXT_ORDER_COUNT + 1)
        self.check_range("hold", "pattern slot", hold.slot, 0, self.pattern_table.capacity)
        self.check_range("hold", "history length", hold.history_length, 0, MAX_CONTEXT_ORDER + 1)
        self.check_range("hold", "duration", hold.duration, 0, COUNTER_LIMIT)
        for i in range(hold.context_count):
            self.check_range("hold", "context index", hold.context_indices[i], 0, capacity)

    cdef int clear_activity(self) except -1 nogil:
        self.hold.pattern_id = 0
        self.hold.duration = 0
        self.hold.recorded_duration = 0
        self.hold.history_length = 0
        self.hold.context_count = 0
        self.fast_memory.clear_activity()
        self.predict_columns()
        return 0

    cdef int compute_step(self, bint learn) except -1 nogil:
        if self.inhibition >= INHIBIT_STEP:
            self.anomaly = 0
            return 0
        learn = learn and self.inhibition == INHIBIT_NOTHING
        cdef HoldState* hold = self.hold
        cdef int slot = self.pattern_table.match_input(&self.input, learn)
        cdef int64_t pattern_id = self.pattern_table.patterns[slot].id if slot >= 0 else 0
        cdef bint is_same = pattern_id != 0 and pattern_id == hold.pattern_id
        self.compute_anomaly(1 if is_same else 1 + 2 * self.baseline.jitter)
        if learn and self.longest_weight:
            self.update_log_odds(SLOT_SAME if is_same else slot)
        if is_same:
            hold.duration += 1
            if learn:
                self.record_outcome(SLOT_UNFINISHED, 0)
        else:
            self.step_fast_memory(slot, learn)
            if learn:
                self.record_outcome(slot, pattern_id)
            self.start_hold(max(slot, 0), pattern_id, learn)
        hold.is_learning = learn
        self.predict_columns()
        self.denoise_input(slot)
        return 0

    cdef int step_fast_memory(self, int slot, bint learn) except -1 nogil:
        """Track the fast memory's precision, and step it.

        It stops learning after `FAST_LEARNING_MATCHES`, or a repeating loop would keep it growing.
        """
        cdef const uint8_t* predicted = self.fast_memory.predicted_columns
        cdef int i
        if learn:
            self.hold.fast_hit_count *= 0.99
            self.hold.fast_prediction_count *= 0.99
            for i in range(self.input.width):
                self.hold.fast_prediction_count += predicted[i]
            for i in range(self.input.count):
                self.hold.fast_hit_count += predicted[self.input.indices[i]]
            learn = self.pattern_table.patterns[slot].match_count <= FAST_LEARNING_MATCHES
        return self.step_submodule(self.fast_memory, learn)

    cdef void compute_anomaly(self, float timing_window) noexcept nogil:
        """Set `anomaly` to the larger of two weighted fractions.

        One counts active columns with a probability below 0.1, summed over `timing_window` steps.
        The other counts inactive columns, with weights that rise from probability 0.8 to 0.95.
        """
        cdef const float* expected = self.expected
        cdef const uint8_t* flags = self.input.flags
        cdef float unexpected = 0
        cdef int i, confident_count = 0, missed = 0, weight, max_weight = 150
        for i in range(self.input.count):
            unexpected += max(1 - 10 * timing_window * expected[self.input.indices[i]], 0)
        for i in range(self.input.width):  # in thousandths, so that the sums are vectorized
            weight = min(max(<int>(expected[i] * 1000) - 800, 0), max_weight)
            confident_count += weight > 0
            missed += weight * (1 - flags[i])
        self.anomaly = max(
            unexpected / max(self.input.count, 1),
            <float>missed / (max_weight * max(confident_count, 1)) if timing_window == 1 else 0,
        )

    cdef void update_log_odds(self, int slot) noexcept nogil:
        """Apply Bayes' rule to the baseline context's `log_odds`, given the observed `slot`."""
        cdef Context* context = self.context_table.contexts + self.baseline.context_index
        cdef double baseline = get_probability(self.baseline, slot)
        cdef double longest = get_probability(self.longest, slot)
        cdef double log_ratio = log_double((baseline + 0.01) / (longest + 0.01))
        context.log_odds = min(max(context.log_odds + log_ratio, -8), 8)

    cdef int record_outcome(self, int next_slot, uint32_t next_id) except -1 nogil:
        """Count the hold's outcome in each active context, replacing its unfinished outcome."""
        cdef HoldState* hold = self.hold
        cdef int i
        for i in range(hold.context_count):
            if hold.recorded_duration:
                self.context_table.count_outcome(
                    hold.context_indices[i], hold.recorded_duration, SLOT_UNFINISHED, 0, -1
                )
            self.context_table.count_outcome(
                hold.context_indices[i], hold.duration, next_slot, next_id, 1
            )
        hold.recorded_duration = hold.duration
        return 0

    cdef void start_hold(self, int slot, int64_t pattern_id, bint learn) noexcept nogil:
        cdef HoldState* hold = self.hold
        memmove(hold.history + 1, hold.history, sizeof(uint64_t) * (MAX_CONTEXT_ORDER - 1))
        # The start of an episode enters the history as pattern 0 with duration 0.
        hold.history[0] = derive_seed(hold.pattern_id, classify_duration(hold.duration))
        hold.history_length = min(hold.history_length + 1, MAX_CONTEXT_ORDER)
        hold.slot = slot
        hold.pattern_id = pattern_id
        hold.duration = 1
        hold.recorded_duration = 0
        hold.context_count = 0
        if learn:
            self.context_table.counters.clock += 1
        if pattern_id:
            self.activate_contexts(learn)

    cdef void activate_contexts(self, bint learn) noexcept nogil:
        """Look up the hold's contexts, and insert a few longer ones after an ambiguous one."""
        cdef HoldState* hold = self.hold
        cdef uint64_t context_hash = mix_bits(hold.pattern_id)
        cdef uint64_t key
        cdef int order_index, index, hashed_count = 0, insertion_budget = 3
        for order_index in range(CONTEXT_ORDER_COUNT):
            if order_index and hashed_count == hold.history_length:
                break
            while hashed_count < min(CONTEXT_ORDERS[order_index], hold.history_length):
                context_hash = mix_bits(context_hash + hold.history[hashed_count])
                hashed_count += 1
            key = context_hash | 1  # 0 marks a free entry
            index = self.context_table.find_context(key)
            if index >= 0:
                insertion_budget = 4 if self.needs_longer_context(index) else 2 - order_index
            elif learn and insertion_budget > 0:
                index = self.context_table.insert_context(key)
                insertion_budget -= 1
            if index >= 0:
                if learn:
                    self.context_table.contexts[index].last_used = self.context_table.counters.clock
                hold.context_indices[hold.context_count] = index
                hold.context_count += 1

    cdef bint needs_longer_context(self, int context_index) noexcept nogil:
        """Return whether a context has several outcomes that a longer one may separate."""
        cdef const Context* contexts = self.context_table.contexts
        cdef int i, first_outcome = contexts[context_index].first_outcome
        if not first_outcome or not self.context_table.outcomes[first_outcome].next_outcome:
            return False
        for i in range(self.hold.context_count):
            if contexts[self.hold.context_indices[i]].log_odds > 7:
                # Longer contexts have predicted worse so far, so require more data.
                return contexts[context_index].total_count >= 16
        return True

    cdef inline int get_next_slot(self, const Outcome* outcome) noexcept nogil:
        cdef uint32_t current_id = self.pattern_table.patterns[outcome.next_slot].id
        return outcome.next_slot if current_id == outcome.next_pattern_id else SLOT_UNKNOWN

    cdef void estimate_distribution(self, int context_index, Distribution* result) noexcept nogil:
        """Estimate the next step from a context's holds that lasted as long as the current one.

        Each recorded duration is spread uniformly over the context's jitter.
        """
        cdef int64_t remaining, duration = self.hold.duration
        cdef int i, index = self.context_table.contexts[context_index].first_outcome
        cdef int jitter = self.context_table.estimate_jitter(context_index, duration)
        cdef const Outcome* outcome
        cdef float step_weight, same_weight = 0
        result.context_index = context_index
        clear_distribution(result, jitter)
        while index:
            outcome = self.context_table.outcomes + index
            index = outcome.next_outcome
            remaining = outcome.duration - duration
            if outcome.next_slot == SLOT_UNFINISHED:
                if remaining > 0:
                    same_weight += outcome.count
            elif remaining > jitter:
                same_weight += outcome.count
            elif remaining >= -jitter:
                step_weight = outcome.count / (2 * jitter + 1)
                same_weight += step_weight * (remaining + jitter)
                add_weight(result, self.get_next_slot(outcome), step_weight)
        add_weight(result, SLOT_SAME, same_weight)
        for i in range(result.count):
            result.probabilities[i] /= result.weight

    cdef void estimate_overdue_distribution(self, Distribution* result) noexcept nogil:
        """Estimate the next step of a hold that is longer than any recorded one.

        The recorded successors stay expected. While learning, their probability decays once the
        duration exceeds four times the longest recorded one, plus 16 steps.
        """
        cdef int64_t max_duration = 0, duration = self.hold.duration
        cdef const Outcome* outcome
        cdef int i, index, position = self.hold.context_count
        clear_distribution(result, 0)
        while position and not result.count:
            position -= 1
            index = self.context_table.contexts[self.hold.context_indices[position]].first_outcome
            while index:
                outcome = self.context_table.outcomes + index
                index = outcome.next_outcome
                if outcome.next_slot != SLOT_UNFINISHED:
                    add_weight(result, self.get_next_slot(outcome), outcome.count)
                    max_duration = max(max_duration, outcome.duration)
        cdef float end_probability = 1
        if not result.count:
            end_probability = <float>1 / max(duration, 1)
            add_weight(result, SLOT_UNKNOWN, 1)
        elif self.hold.is_learning:
            end_probability = min(<float>(4 * max_duration + 16) / duration, 1)
        for i in range(result.count):
            result.probabilities[i] *= end_probability / result.weight
        add_weight(result, SLOT_SAME, 1 - end_probability)

    cdef void select_distributions(self) noexcept nogil:
        """Set `baseline` and `longest` from the active contexts."""
        cdef Distribution* candidate
        cdef int i
        self.baseline = self.longest = NULL
        for i in range(self.hold.context_count):
            candidate = self.distributions
            while candidate == self.baseline or candidate == self.longest:
                candidate += 1
            self.estimate_distribution(self.hold.context_indices[i], candidate)
            if candidate.count:
                self.longest = candidate
                if self.baseline == NULL or differs_significantly(candidate, self.baseline):
                    self.baseline = candidate
        if self.baseline == NULL:
            self.baseline = self.longest = self.distributions
            self.estimate_overdue_distribution(self.baseline)

    cdef void predict_columns(self) noexcept nogil:
        """Set `expected` from a mixture of `baseline` and `longest`."""
        self.select_distributions()
        cdef const Distribution* baseline = self.baseline
        cdef float log_odds, distance = 0  # the total variation distance between the two
        cdef int i
        for i in range(baseline.count):
            distance += max(
                baseline.probabilities[i] - get_probability(self.longest, baseline.slots[i]), 0
            )
        self.longest_weight = 0
        if distance > 0.1:
            log_odds = self.context_table.contexts[baseline.context_index].log_odds
            # The logistic function. 2981 is exp(8), and the shift keeps the exponent at most 0.
            self.longest_weight = 1 / (1 + exp_double(log_odds - 8) * 2981)
        memset(self.expected, 0, sizeof(float) * self.input.width)
        self.add_expectation(baseline, 1 - self.longest_weight)
        if self.longest_weight:
            self.add_expectation(self.longest, self.longest_weight)

    cdef void add_expectation(self, const Distribution* distribution, float weight) noexcept nogil:
        """Add each pattern to `expected`, scaled by `weight` and its probability.

        An unknown pattern is replaced by the fast memory's prediction, scaled by its precision.
        """
        cdef float* expected = self.expected
        cdef const HoldState* hold = self.hold
        cdef const uint8_t* predicted = self.fast_memory.predicted_columns
        cdef const int16_t* row
        cdef float probability, scale = PROXIMAL_PERMANENCE_SCALE
        cdef int i, k, slot, width = self.input.width
        for k in range(distribution.count):
            slot = distribution.slots[k]
            probability = weight * distribution.probabilities[k]
            if slot == SLOT_UNKNOWN:
                probability *= <float>((hold.fast_hit_count + 1) / (hold.fast_prediction_count + 2))
                for i in range(width):
                    expected[i] = min(expected[i] + probability * predicted[i], <float>1)
                continue
            row = self.pattern_table.permanences
            row += (hold.slot if slot == SLOT_SAME else slot) * self.pattern_table.stride
            for i in range(width):
                expected[i] = min(expected[i] + probability * (row[i] / scale), <float>1)

    cdef void denoise_input(self, int slot) noexcept nogil:
        """Set `denoised_flags` to the pattern in `slot`, or to the input if `slot` is negative."""
        cdef uint8_t* flags = self.denoised_flags
        cdef int i
        if slot < 0:
            memcpy(flags, self.input.flags, self.input.width)
            return
        cdef const int16_t* row = self.pattern_table.permanences + slot * self.pattern_table.stride
        for i in range(self.input.width):
            flags[i] = row[i] >= PROXIMAL_PERMANENCE_SCALE // 2
