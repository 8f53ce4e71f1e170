# The context table of the sequence predictor's change-driven layer.
#
# A hold is a run of consecutive steps with the same pattern. A context is a pattern plus a number
# of preceding holds. Each context counts the outcomes of its holds: their duration and the next
# pattern. The table is set-associative, and outcomes are linked lists in a shared pool.

cdef enum:
    ASSOCIATIVITY = 8
    MAX_OUTCOMES = 256  # per context
    SLOT_UNFINISHED = -1  # an outcome's `next_slot` if the hold lasted at least `duration` steps


cdef struct Context:
    uint64_t key  # a hash of the pattern and preceding holds; 0 if the entry is free
    int32_t first_outcome  # outcome 0 terminates a list
    uint32_t last_used
    float total_count
    float log_odds  # that this context predicts better than the longest active one


cdef struct Outcome:
    int32_t next_outcome, next_slot
    uint32_t next_pattern_id, duration
    float count


cdef struct ContextCounters:
    int64_t allocated_outcome_count, free_outcome_head, eviction_cursor
    int64_t clock  # the pattern changes while learning
    int64_t context_count


@cython.final
cdef class ContextTable(StatefulKernel):
    cdef Context* contexts
    cdef Outcome* outcomes
    cdef ContextCounters* counters
    cdef int capacity, outcome_capacity
    cdef float horizon

    def __init__(self, int capacity, float horizon, int slot_count, dict state, str prefix):
        self.attach_state(state, prefix)
        is_restored = self.has_state("cells")
        self.capacity = capacity // ASSOCIATIVITY * ASSOCIATIVITY
        self.horizon = horizon
        self.contexts = <Context*>self.bind_state(
            "cells", (self.capacity, sizeof(Context) // 8), "int64"
        )
        self.outcomes = <Outcome*>self.bind_state(
            "endings", (64, sizeof(Outcome) // 4), "int32", True
        )
        self.counters = <ContextCounters*>self.bind_state(
            "stock", (sizeof(ContextCounters) // 8,), "int64"
        )
        self.outcome_capacity = self.get_row_count("endings")
        allocated_count = self.counters.allocated_outcome_count
        self.check_range("stock", "outcome count", allocated_count, 0, self.outcome_capacity)
        self.check_range(
            "stock", "free-list index", self.counters.free_outcome_head, 0, allocated_count + 1
        )
        if is_restored:
            self.check_outcome_lists(slot_count)

    cdef check_outcome_lists(self, int slot_count):
        """Check that each outcome is in at most one list, and that unallocated ones are zero."""
        cdef int64_t row_count = self.counters.allocated_outcome_count + 1
        cdef uint8_t[::1] is_used = np.zeros(row_count, np.uint8)
        cdef int index, head, length
        cursor = self.counters.eviction_cursor
        self.check_range("stock", "eviction cursor", cursor, 0, COUNTER_LIMIT)
        self.check_outcome_list("stock", is_used, self.counters.free_outcome_head, slot_count)
        for index in range(self.capacity):
            head = self.contexts[index].first_outcome
            if head:
                length = self.check_outcome_list("cells", is_used, head, slot_count)
                self.check_range("endings", "list length", length, 0, MAX_OUTCOMES + 1)
        unallocated = self.get_state("endings")[row_count:]
        check_state_range("HTM", self.prefix + "endings", "unallocated value", unallocated, 0, 1)

    cdef int check_outcome_list(
        self, str head_name, uint8_t[::1] is_used, int index, int slot_count
    ) except -1:
        """Validate the list whose head, `index`, is in entry `head_name`. Return its length."""
        cdef int length = 0
        cdef const Outcome* outcome
        while index:
            self.mark_used("endings" if length else head_name, "outcome", is_used, index, 1)
            outcome = self.outcomes + index
            self.check_range("endings", "slot", outcome.next_slot, SLOT_UNFINISHED, slot_count)
            index = outcome.next_outcome
            length += 1
        return length

    cdef inline int get_set_start(self, uint64_t key) noexcept nogil:
        return ((key >> 32) * (self.capacity // ASSOCIATIVITY) >> 32) * ASSOCIATIVITY

    cdef inline bint is_active(self, int index) noexcept nogil:
        return self.contexts[index].last_used == <uint32_t>self.counters.clock

    cdef int find_context(self, uint64_t key) noexcept nogil:
        """Return the index of the context with `key`, or -1."""
        cdef int index, start = self.get_set_start(key)
        for index in range(start, start + ASSOCIATIVITY):
            if self.contexts[index].key == key:
                return index
        return -1

    cdef int insert_context(self, uint64_t key) noexcept nogil:
        """Store `key` in a free entry of its set, or else in the least used inactive one.

        Return the entry's index, or -1 if all are active.
        """
        cdef int index, chosen = -1, start = self.get_set_start(key)
        for index in range(start, start + ASSOCIATIVITY):
            if not self.contexts[index].key:
                chosen = index
                break
            if not self.is_active(index) and (
                chosen < 0 or self.contexts[index].total_count < self.contexts[chosen].total_count
            ):
                chosen = index
        if chosen >= 0:
            self.remove_context(chosen)
            self.contexts[chosen].key = key
            self.counters.context_count += 1
        return chosen

    cdef void remove_context(self, int index) noexcept nogil:
        cdef Context* context = self.contexts + index
        while context.first_outcome:
            self.free_outcome(&context.first_outcome)
        if context.key:
            self.counters.context_count -= 1
        memset(context, 0, sizeof(Context))

    cdef inline void free_outcome(self, int32_t* link) noexcept nogil:
        """Move the outcome that `link` refers to from its list to the free list."""
        cdef int32_t index = link[0]
        link[0] = self.outcomes[index].next_outcome
        self.outcomes[index].next_outcome = self.counters.free_outcome_head
        self.counters.free_outcome_head = index

    cdef int count_outcome(
        self, int context_index, uint32_t duration, int next_slot, uint32_t next_id, float delta
    ) except -1 nogil:
        """Add `delta` to the count of one outcome of a context."""
        if delta > 0 and not self.counters.free_outcome_head:
            self.refill_free_list()
        cdef Context* context = self.contexts + context_index
        cdef int32_t* link = &context.first_outcome
        cdef int32_t* rarest_link = link
        cdef Outcome* outcome
        cdef int length = 0, index
        while link[0]:
            outcome = self.outcomes + link[0]
            if (
                outcome.duration == duration
                and outcome.next_slot == next_slot
                and outcome.next_pattern_id == next_id
            ):
                break
            if outcome.count <= self.outcomes[rarest_link[0]].count:
                rarest_link = link
            link = &outcome.next_outcome
            length += 1
        if link[0]:
            delta = max(delta, -outcome.count)
            outcome.count += delta
            if outcome.count <= 0:
                self.free_outcome(link)
        elif delta > 0:
            if length >= MAX_OUTCOMES:
                context.total_count -= self.outcomes[rarest_link[0]].count
                self.free_outcome(rarest_link)
            if not self.counters.free_outcome_head:
                return 0
            index = self.counters.free_outcome_head
            self.counters.free_outcome_head = self.outcomes[index].next_outcome
            self.outcomes[index] = Outcome(
                context.first_outcome, next_slot, next_id, duration, delta
            )
            context.first_outcome = index
        else:
            return 0
        context.total_count += delta
        if context.total_count > self.horizon and next_slot != SLOT_UNFINISHED:
            self.halve_counts(context)
        return 0

    cdef void halve_counts(self, Context* context) noexcept nogil:
        """Halve the counts of `context`, and free the outcomes that become negligible."""
        cdef int32_t* link = &context.first_outcome
        context.total_count /= 2
        while link[0]:
            self.outcomes[link[0]].count /= 2
            if self.outcomes[link[0]].count < 0.01:
                self.free_outcome(link)
            else:
                link = &self.outcomes[link[0]].next_outcome

    cdef int refill_free_list(self) except -1 nogil:
        """Allocate an outcome or, at two per table entry, evict a rarely used context."""
        cdef ContextCounters* counters = self.counters
        cdef int i, index, victim = -1, candidate_count = 4 * ASSOCIATIVITY
        if counters.allocated_outcome_count < 2 * self.capacity:
            if counters.allocated_outcome_count + 1 == self.outcome_capacity:
                self.grow_outcomes()
            counters.allocated_outcome_count += 1
            counters.free_outcome_head = counters.allocated_outcome_count
            return 0
        for i in range(candidate_count):
            index = (counters.eviction_cursor + i) % self.capacity
            if self.contexts[index].first_outcome and not self.is_active(index) and (
                victim < 0 or self.contexts[index].total_count < self.contexts[victim].total_count
            ):
                victim = index
        counters.eviction_cursor += candidate_count
        if victim >= 0:
            self.remove_context(victim)
        return 0

    cdef int grow_outcomes(self) except -1 with gil:
        capacity = min(2 * self.outcome_capacity, 2 * self.capacity + 1)
        self.outcomes = <Outcome*>self.grow_state("endings", capacity, "int32")
        self.outcome_capacity = capacity
        return 0

    cdef int estimate_jitter(self, int context_index, int64_t duration) noexcept nogil:
        """Return the mean absolute deviation of the durations within a third of `duration`.

        Holds shorter than 8 steps are treated as exact.
        """
        cdef double weight = 0, duration_sum = 0, deviation_sum = 0
        cdef Outcome* outcome
        cdef int index, pass_index
        if duration < 8:
            return 0
        for pass_index in range(2):
            index = self.contexts[context_index].first_outcome
            while index:
                outcome = self.outcomes + index
                index = outcome.next_outcome
                if outcome.next_slot == SLOT_UNFINISHED:
                    continue
                if 3 * fabs(<double>outcome.duration - duration) > duration:
                    continue
                if pass_index == 0:
                    weight += outcome.count
                    duration_sum += outcome.count * outcome.duration
                else:
                    deviation_sum += outcome.count * fabs(outcome.duration - duration_sum / weight)
        return <int>(deviation_sum / weight) if weight else 0
