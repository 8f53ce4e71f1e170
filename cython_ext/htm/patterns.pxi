# A table of input patterns: a pooler with one winner, which allocates units on demand.

cdef enum:
    NEAR_MATCH_CAPACITY = 4096  # hashes of inexact inputs, kept to detect exact repeats
    PATTERN_AVERAGING_WINDOW = 32  # a pattern's learning rate is at least 1 / this
    PATTERN_EVICTION_CANDIDATES = 16


cdef struct Pattern:
    int64_t id  # from 1. Slots are reused, ids are not
    int64_t match_count, last_used, max_active_count


cdef struct NearMatch:
    uint64_t input_hash
    int64_t count
    int64_t start  # the pattern's match count when this input first occurred


cdef struct PatternCounters:
    int64_t pattern_count, last_id, clock, eviction_cursor


@cython.final
cdef class PatternTable(ProximalSegments):
    """Each permanence is the running mean of one input bit over the pattern's matches."""

    cdef Pattern* patterns  # by slot
    cdef PatternCounters* counters
    cdef NearMatch* near_matches
    cdef int16_t* deltas
    cdef int capacity, row_count
    cdef float min_similarity
    cdef float similarity  # of the last input to the pattern that it matched

    def __init__(self, int input_count, int capacity, float min_similarity, dict state, str prefix):
        self.attach_state(state, prefix)
        self.capacity = capacity
        self.min_similarity = min_similarity
        stride = pad_length(input_count)
        self.permanences = <int16_t*>self.bind_state("permanences", (1, stride), "int16", True)
        self.patterns = <Pattern*>self.bind_state(
            "patterns", (capacity, sizeof(Pattern) // 8), "int64"
        )
        self.counters = <PatternCounters*>self.bind_state(
            "roll", (sizeof(PatternCounters) // 8,), "int64"
        )
        self.near_matches = <NearMatch*>self.bind_state(
            "echoes", (NEAR_MATCH_CAPACITY, sizeof(NearMatch) // 8), "int64"
        )
        self.deltas = <int16_t*>self.allocate_scratch(2 * stride)
        self.row_count = self.get_row_count("permanences")
        pattern_count = self.counters.pattern_count
        self.check_range("permanences", "row count", self.row_count, 0, capacity + 1)
        self.check_range("roll", "pattern count", pattern_count, 0, self.row_count + 1)
        self.check_range("roll", "eviction cursor", self.counters.eviction_cursor, 0, COUNTER_LIMIT)
        self.build_connections(input_count, pattern_count, capacity, PROXIMAL_PERMANENCE_SCALE // 2)

    cdef int match_input(self, const BitSet* bits, bint learn) except -2 nogil:
        """Return the slot of the pattern that matches `bits`.

        If none matches, allocate a slot when `learn` is true, and return -1 otherwise.
        """
        cdef int slot = self.find_best_match(bits)
        if not learn:
            return slot
        self.counters.clock += 1
        if slot < 0 or (
            self.similarity < 1 and self.record_near_match(bits, self.patterns[slot].match_count)
        ):
            slot = self.allocate_slot()
        cdef Pattern* pattern = self.patterns + slot
        pattern.match_count += 1
        pattern.last_used = self.counters.clock
        pattern.max_active_count = max(pattern.max_active_count, bits.count)
        cdef const int16_t* row = self.permanences + slot * self.stride
        cdef const uint8_t* flags = bits.flags
        cdef int16_t* deltas = self.deltas
        cdef float rate = <float>1 / min(pattern.match_count, <int>PATTERN_AVERAGING_WINDOW)
        cdef int scale = PROXIMAL_PERMANENCE_SCALE
        cdef Py_ssize_t i
        for i in range(self.stride):
            deltas[i] = <int16_t>(<float>(flags[i] * scale - row[i]) * rate)
        self.update_permanences(slot, deltas)
        return slot

    cdef int find_best_match(self, const BitSet* bits) noexcept nogil:
        """Return the slot most similar to `bits`, or -1 if none reaches `min_similarity`.

        The most frequent candidate gets a margin unless another matches almost exactly. Without
        it, noise would sustain two slots for one pattern.
        """
        cdef int slot, size, best_slot = -1, frequent_slot = -1
        cdef int min_overlap = <int>(self.min_similarity * bits.count)
        cdef float similarity, frequent_similarity = 0
        self.compute_overlaps(bits.indices, bits.count)
        self.similarity = 0
        for slot in range(self.counters.pattern_count):
            if self.overlaps[slot] < min_overlap:
                continue
            size = max(
                bits.count, min(self.connected_counts[slot], self.patterns[slot].max_active_count)
            )
            similarity = <float>self.overlaps[slot] / size if size else 1
            if similarity < self.min_similarity:
                continue
            if similarity > self.similarity:
                best_slot = slot
                self.similarity = similarity
            if frequent_slot < 0 or (
                self.patterns[slot].match_count > self.patterns[frequent_slot].match_count
            ):
                frequent_slot = slot
                frequent_similarity = similarity
        cdef double margin = 0.15 if self.similarity < 0.95 else 0
        if frequent_similarity + margin >= self.similarity:
            best_slot = frequent_slot
            self.similarity = frequent_similarity
        return best_slot

    cdef bint record_near_match(self, const BitSet* bits, int64_t match_count) noexcept nogil:
        """Count an inexact match, and return whether `bits` recurs often enough to get a slot.

        Random noise rarely repeats exactly. An input that differs in only a few bits can repeat
        by chance, so it needs six occurrences and a fifth of the pattern's matches.
        """
        cdef uint64_t input_hash = 1
        cdef int i
        for i in range(bits.count):
            input_hash = derive_seed(input_hash, bits.indices[i])
        cdef NearMatch* entry = self.near_matches + input_hash % NEAR_MATCH_CAPACITY
        cdef bint is_expired = match_count - entry.start > 8 * entry.count + 32
        if entry.input_hash != input_hash or is_expired:
            entry[0] = NearMatch(input_hash, 0, match_count)
        entry.count += 1
        if self.similarity < 0.9:
            return entry.count >= 2
        return entry.count >= 6 and match_count - entry.start <= 5 * entry.count

    cdef int allocate_slot(self) except -1 nogil:
        """Return an unused slot. In a full table, evict one of the candidates at the cursor."""
        cdef int i, candidate, slot = self.counters.pattern_count
        if slot < self.capacity:
            if slot == self.row_count:
                self.grow_permanences()
            self.counters.pattern_count += 1
        else:
            slot = -1
            for i in range(PATTERN_EVICTION_CANDIDATES):
                candidate = (self.counters.eviction_cursor + i) % self.capacity
                if self.patterns[candidate].last_used < self.counters.clock - 1 and (
                    slot < 0 or is_less_used(self.patterns + candidate, self.patterns + slot)
                ):
                    slot = candidate
            self.counters.eviction_cursor += PATTERN_EVICTION_CANDIDATES
        self.counters.last_id += 1
        self.patterns[slot] = Pattern(self.counters.last_id, 0, 0, 0)
        return slot

    cdef int grow_permanences(self) except -1 with gil:
        row_count = min(self.row_count + self.row_count // 4 + 16, self.capacity)
        self.permanences = <int16_t*>self.grow_state("permanences", row_count, "int16")
        self.row_count = row_count
        return 0


cdef inline bint is_less_used(const Pattern* pattern, const Pattern* other) noexcept nogil:
    if pattern.match_count != other.match_count:
        return pattern.match_count < other.match_count
    return pattern.last_used < other.last_used
