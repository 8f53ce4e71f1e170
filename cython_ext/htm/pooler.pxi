# The spatial pooler.

from htm.top_overlaps cimport OverlapRanking, select_top_overlaps


cpdef enum:
    RANK_BITS = 20  # a column's sort key is score << RANK_BITS | tie rank
    POOLER_COLUMNS_OUTPUT = 0

cdef enum:
    BOOST_SCALE = 256  # represents a boost of 1.0


cdef struct PoolerCounters:
    int64_t learning_step_count, duty_update_count


@cython.final
cdef class PoolerKernel(GatedModule):
    cdef ProximalSegments segments
    cdef PoolerCounters* counters
    cdef float* duty_cycles
    cdef uint8_t* previous_input  # the input flags of the last learning step
    cdef uint8_t* previous_winners  # by column: whether it won in that step
    cdef uint8_t* duty_input  # the input flags of the last update of the duty cycles
    cdef const int32_t* tie_ranks
    cdef int32_t* boosts
    cdef int32_t* scores  # by column: overlap * boost
    cdef int64_t* sort_keys
    cdef int16_t* deltas
    cdef int16_t* masked_deltas
    cdef OverlapRanking ranking
    cdef bint ranks_overlaps  # the winners depend on overlaps alone: no boosts, no local inhibition
    cdef bint has_stale_scores  # `scores` and `segments.overlaps` await `update_stale_scores`
    cdef BitSet winners  # selected by the input alone
    cdef BitSet voted_winners  # selected by the input and the votes
    cdef BitSet retained_input  # the input after dropout
    cdef int column_count, grid_height, winner_count, min_overlap, duty_period, inhibition_radius
    cdef int16_t increment, decrement
    cdef bint wraps
    cdef float density, boost_strength, hold_overlap, dropout, vote_weight

    cdef initialize(self, model, layout):
        self.initialize_steady_rule(model.steady, layout)
        self.read_params(model)
        stride = pad_length(layout.inputs)
        if not self.has_state("permanences"):
            for name, array in model.create_initial_state(layout, self.random_key, stride).items():
                self.state[self.prefix + name] = array
        self.segments = ProximalSegments()
        self.segments.permanences = <int16_t*>self.bind_state(
            "permanences", (self.column_count, stride), "int16"
        )
        threshold = round(model.connected * PROXIMAL_PERMANENCE_SCALE)
        self.segments.build_connections(
            layout.inputs, self.column_count, self.column_count, threshold
        )
        self.tie_ranks = <int32_t*>self.bind_state("ranks", (self.column_count,), "int32")
        self.duty_cycles = <float*>self.bind_state("duty", (self.column_count,), "float32")
        self.counters = <PoolerCounters*>self.bind_state(
            "pace", (sizeof(PoolerCounters) // 8,), "int64"
        )
        self.previous_input = <uint8_t*>self.bind_state("before", (stride,), "uint8")
        self.duty_input = <uint8_t*>self.bind_state("anchor", (stride,), "uint8")
        self.previous_winners = <uint8_t*>self.bind_state("taught", (self.column_count,), "uint8")
        padded_count = pad_length(self.column_count)
        self.boosts = <int32_t*>self.allocate_scratch(4 * padded_count)
        self.scores = <int32_t*>self.allocate_scratch(4 * padded_count)
        self.sort_keys = <int64_t*>self.allocate_scratch(8 * padded_count)
        self.deltas = <int16_t*>self.allocate_scratch(2 * stride)
        self.masked_deltas = <int16_t*>self.allocate_scratch(2 * stride)
        self.winners = self.allocate_bit_set(padded_count)
        self.voted_winners = self.allocate_bit_set(self.column_count)
        self.retained_input = self.allocate_bit_set(layout.inputs)
        self.outputs[POOLER_COLUMNS_OUTPUT] = Output(self.winners.indices, 0)
        self.update_boosts()
        self.initialize_ranking()

    cdef initialize_ranking(self):
        self.ranks_overlaps = (
            not self.boost_strength
            and not self.inhibition_radius
            and self.min_overlap <= MAX_BATCH_ROWS
        )
        self.ranking = OverlapRanking(
            overlaps=self.segments.batch_overlaps,
            tie_ranks=self.tie_ranks,
            keys=<int32_t*>self.sort_keys,
            candidates=<uint64_t*>self.allocate_scratch(8 * self.segments.word_count),
            trial_candidates=<uint64_t*>self.allocate_scratch(8 * self.segments.word_count),
            word_count=self.segments.word_count,
            winner_count=self.winner_count,
            min_overlap=self.min_overlap,
            max_rank=self.state[self.prefix + "ranks"].max(),
            threshold=0,
        )

    cdef read_params(self, model):
        self.column_count = model.column_count
        self.grid_height = model.grid_shape[0]
        self.winner_count = model.winner_count
        self.min_overlap = max(model.stimulus_threshold, 1)
        self.duty_period = model.duty_period
        self.increment = round(model.increment * PROXIMAL_PERMANENCE_SCALE)
        self.decrement = round(model.decrement * PROXIMAL_PERMANENCE_SCALE)
        self.inhibition_radius = model.inhibition_radius or 0
        self.wraps = model.wrap
        self.density = model.density
        self.boost_strength = model.boost_strength
        self.dropout = model.dropout
        # An overlap fraction of 2 is unreachable, which disables the test.
        self.hold_overlap = 2 if model.hold_overlap is None else model.hold_overlap
        self.vote_weight = model.vote_weight

    def step_columns(self, active, bint learn, int inhibition):
        """Return the active columns for the bit indices `active`, in one call from Python."""
        load_bit_set(&self.input, active)
        self.inhibition = inhibition
        self.compute_step(learn)
        return copy_to_array(self.winners.indices, self.winners.count, INT32)

    def apply_votes(self, const float[::1] support, int sender_count):
        """Select the published columns again, with `support` added to their scores.

        The columns that learn and vote remain those that the input selected.
        """
        cdef int i, max_score = BOOST_SCALE
        cdef float max_support = 0
        self.update_stale_scores()
        for i in range(self.column_count):
            max_score = max(max_score, self.scores[i])
            max_support = max(max_support, support[i])
        if not sender_count or max_support <= 0:
            return
        cdef float gain = self.vote_weight * max_score / max(
            max_support, <float>0.25 * sender_count * self.winner_count
        )
        input_scores = copy_to_array(self.scores, self.column_count, np.int32)
        for i in range(self.column_count):
            self.scores[i] = <int32_t>min(self.scores[i] + <double>gain * support[i], 2e9)
        self.select_winners(&self.voted_winners)
        memcpy(self.scores, get_address(input_scores, np.int32), 4 * self.column_count)
        self.outputs[POOLER_COLUMNS_OUTPUT] = Output(
            self.voted_winners.indices, self.voted_winners.count
        )

    def get_winners(self):
        """Return the columns that the input selected, regardless of votes."""
        return copy_to_array(self.winners.indices, self.winners.count, np.int32)

    def get_overlaps(self):
        self.update_stale_scores()
        return copy_to_array(self.segments.overlaps, self.column_count, np.int32)

    def get_boosts(self):
        return copy_to_array(self.boosts, self.column_count, np.int32) / BOOST_SCALE

    cdef int clear_activity(self) except -1 nogil:
        memset(self.previous_winners, 0, self.column_count)
        return self.gate.clear_activity() if self.has_gate else 0

    cdef int compute_step(self, bint learn) except -1 nogil:
        self.sense_input(learn)
        return self.commit_step(learn)

    cdef int sense_input(self, bint learn) except -1 nogil:
        cdef const BitSet* bits = self.apply_dropout() if learn and self.dropout else &self.input
        self.has_stale_scores = self.ranks_overlaps and bits.count <= MAX_BATCH_ROWS
        if self.has_stale_scores:  # ranking bytes is several times faster than ranking scores
            self.segments.count_batch(bits.indices, bits.count)
            self.winners.count = select_top_overlaps(&self.ranking, self.winners.indices)
        else:
            self.segments.compute_overlaps(bits.indices, bits.count)
            self.compute_scores()
            self.select_winners(&self.winners)
        self.outputs[POOLER_COLUMNS_OUTPUT] = Output(self.winners.indices, self.winners.count)
        return 0

    cdef void compute_scores(self) noexcept nogil:
        cdef const int32_t* overlaps = self.segments.overlaps
        cdef const int32_t* boosts = self.boosts
        cdef int32_t* scores = self.scores
        cdef int i, min_overlap = self.min_overlap
        for i in range(self.column_count):  # branch-free, so that it is vectorized
            scores[i] = min(overlaps[i], 65535) * boosts[i] * (overlaps[i] >= min_overlap)

    cdef void update_stale_scores(self) noexcept nogil:
        if self.has_stale_scores:
            self.segments.store_batch(True)
            self.compute_scores()
            self.has_stale_scores = False

    cdef int commit_step(self, bint learn) except -1 nogil:
        if self.compute_inhibition(learn) == INHIBIT_NOTHING and learn:
            self.train_winners(self.retained_input.flags if self.dropout else self.input.flags)
            self.update_duty_cycles()
            self.counters.learning_step_count += 1
        return 0

    cdef const BitSet* apply_dropout(self) noexcept nogil:
        cdef BitSet* retained = &self.retained_input
        cdef uint64_t seed = derive_seed(~self.random_key, self.counters.learning_step_count)
        cdef int i, bit
        memset(retained.flags, 0, retained.width)
        for i in range(self.input.count):
            bit = self.input.indices[i]
            retained.flags[bit] = draw_uniform(seed, bit) >= self.dropout
        update_indices(retained)
        return retained

    cdef inline int64_t get_sort_key(self, int column) noexcept nogil:
        return <int64_t>self.scores[column] << RANK_BITS | self.tie_ranks[column]

    cdef void select_winners(self, BitSet* winners) noexcept nogil:
        """Set `winners.indices` and `winners.count`. A column with a score of 0 never wins."""
        if self.inhibition_radius:
            self.select_local_winners(winners)
        else:
            self.select_global_winners(winners)

    cdef void select_global_winners(self, BitSet* winners) noexcept nogil:
        """Bisect on the scores until few candidates remain, then on their unique sort keys."""
        cdef const int32_t* scores = self.scores
        cdef uint8_t* flags = winners.flags
        cdef int64_t* keys = self.sort_keys
        cdef int i, count, column_count = self.column_count
        cdef int32_t low_score = 1, high_score = 0, pivot_score
        for i in range(column_count):
            high_score = max(high_score, scores[i])
        cdef int64_t high_key = (<int64_t>high_score + 1) << RANK_BITS
        while high_score - low_score >= BOOST_SCALE:
            pivot_score = high_score - (high_score - low_score) // 3
            count = 0
            for i in range(column_count):
                count += scores[i] >= pivot_score
            if count < self.winner_count:
                high_score = pivot_score - 1
            else:
                low_score = pivot_score
                if count <= 3 * self.winner_count:
                    break

        for i in range(column_count):
            flags[i] = scores[i] >= low_score
        cdef int candidate_count = list_set_flags(flags, column_count, winners.indices)
        cdef int64_t pivot_key, low_key = <int64_t>low_score << RANK_BITS
        cdef bint has_surplus = candidate_count > self.winner_count
        for i in range(candidate_count):
            keys[i] = self.get_sort_key(winners.indices[i])
        count = candidate_count
        while has_surplus and count != self.winner_count and high_key - low_key > 1:
            pivot_key = (low_key + high_key) // 2
            count = 0
            for i in range(candidate_count):
                count += keys[i] >= pivot_key
            if count < self.winner_count:
                high_key = pivot_key
            else:
                low_key = pivot_key

        count = 0
        for i in range(candidate_count):
            winners.indices[count] = winners.indices[i]
            count += keys[i] >= low_key
        winners.count = count

    cdef void select_local_winners(self, BitSet* winners) noexcept nogil:
        """A column wins if fewer than `density` of its neighbours have a greater sort key."""
        cdef int grid_height = self.grid_height, grid_width = self.column_count // grid_height
        cdef int radius = self.inhibition_radius
        cdef int column, top, height, left, width, unwrapped_width, y, greater_count
        cdef int64_t key
        cdef const int64_t* row
        for column in range(self.column_count):
            self.sort_keys[column] = self.get_sort_key(column)
        winners.count = 0
        for column in range(self.column_count):
            if not self.scores[column]:
                continue
            height = find_neighbourhood(column // grid_width, radius, grid_height, self.wraps, &top)
            width = find_neighbourhood(column % grid_width, radius, grid_width, self.wraps, &left)
            unwrapped_width = min(width, grid_width - left)
            key = self.sort_keys[column]
            greater_count = 0
            for y in range(top, top + height):
                row = self.sort_keys + y % grid_height * grid_width
                greater_count += count_greater_keys(row + left, unwrapped_width, key)
                greater_count += count_greater_keys(row, width - unwrapped_width, key)
            winners.indices[winners.count] = column
            winners.count += greater_count < max(1, <int>(self.density * height * width + 0.5))

    cdef void train_winners(self, const uint8_t* input_flags) noexcept nogil:
        cdef int16_t* deltas = self.deltas
        cdef int16_t active_delta = self.increment, inactive_delta = -self.decrement
        cdef int i, column
        for i in range(self.segments.stride):
            deltas[i] = active_delta if input_flags[i] else inactive_delta
        for i in range(self.winners.count):
            column = self.winners.indices[i]
            if self.steady.rule == RULE_NONE or not self.previous_winners[column]:
                self.segments.update_permanences(column, deltas)
            else:
                self.train_repeated_winner(column, input_flags)
        memcpy(self.previous_input, input_flags, self.segments.stride)
        memset(self.previous_winners, 0, self.column_count)
        for i in range(self.winners.count):
            self.previous_winners[self.winners.indices[i]] = 1

    cdef void train_repeated_winner(self, int column, const uint8_t* input_flags) noexcept nogil:
        """Apply the steady-input rule to a column that also won in the last learning step."""
        cdef int i, changed_count = 0, union_count = 0, stride = self.segments.stride
        cdef const int16_t* row = self.segments.permanences + <Py_ssize_t>column * stride
        cdef const int16_t* deltas = self.deltas
        cdef const uint8_t* previous_flags = self.previous_input
        cdef int16_t* masked_deltas = self.masked_deltas
        cdef uint64_t step_seed = derive_seed(self.random_key, self.counters.learning_step_count)
        cdef uint64_t seed = derive_seed(step_seed, column)
        cdef float update_probability = self.steady.dropout
        if self.steady.rule == RULE_SYNAPSE:
            for i in range(stride):
                masked_deltas[i] = deltas[i] * (input_flags[i] != previous_flags[i])
            self.segments.update_permanences(column, masked_deltas)
            return
        for i in range(stride):
            changed_count += (input_flags[i] ^ previous_flags[i]) & (row[i] >= 0)
            union_count += (input_flags[i] | previous_flags[i]) & (row[i] >= 0)
        if changed_count > self.steady.tolerance * union_count:
            self.segments.update_permanences(column, deltas)
        elif self.steady.rule == RULE_DROPOUT:
            for i in range(stride):
                masked_deltas[i] = deltas[i] * (draw_uniform(seed, i) < update_probability)
            self.segments.update_permanences(column, masked_deltas)

    cdef void update_duty_cycles(self) noexcept nogil:
        """Skip an input that resembles `duty_input`, or boosting would change a held code."""
        cdef const uint8_t* reference = self.duty_input
        cdef const uint8_t* flags = self.input.flags
        cdef const uint8_t* has_won = self.previous_winners
        cdef float* duty = self.duty_cycles
        cdef int i, shared_count = 0, reference_count = 0
        for i in range(self.segments.stride):
            shared_count += reference[i] & flags[i]
            reference_count += reference[i]
        if shared_count >= self.hold_overlap * max(reference_count, self.input.count):
            return
        memcpy(self.duty_input, flags, self.segments.stride)
        self.counters.duty_update_count += 1
        cdef float rate = <float>1 / self.duty_period
        for i in range(self.column_count):  # the lower bound avoids subnormal floats
            duty[i] = max(duty[i] + (has_won[i] - duty[i]) * rate, <float>1e-12)
        if self.boost_strength:
            self.update_boosts()

    cdef void update_boosts(self) noexcept nogil:
        cdef const float* duty = self.duty_cycles
        cdef int32_t* boosts = self.boosts
        cdef float boost, strength = self.boost_strength, density = self.density
        cdef float max_exponent = 4  # keeps overlap * boost within int32
        cdef int i
        for i in range(self.column_count):
            boost = exp_coarse(min(strength * (density - duty[i]), max_exponent))
            boosts[i] = max(<int32_t>(boost * <float>BOOST_SCALE + <float>0.5), 1)


cdef inline int find_neighbourhood(
    int centre, int radius, int axis_length, bint wraps, int* start
) noexcept nogil:
    """Return the length of a neighbourhood along one axis, and write its first index to `start`."""
    if wraps:
        start[0] = ((centre - radius) % axis_length + axis_length) % axis_length
        return min(2 * radius + 1, axis_length)
    start[0] = max(centre - radius, 0)
    return min(centre + radius + 1, axis_length) - start[0]


cdef inline int count_greater_keys(const int64_t* keys, int key_count, int64_t key) noexcept nogil:
    cdef int i, count = 0
    for i in range(key_count):
        count += keys[i] > key
    return count
