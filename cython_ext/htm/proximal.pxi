# Proximal segments, one per unit. A unit is a pooler's column or a stored pattern.

cpdef enum:
    PROXIMAL_PERMANENCE_SCALE = 16000  # represents 1.0; twice this value fits in int16

cdef enum:
    MAX_BATCH_ROWS = 255  # `count_rows` counts in uint8


cdef class ProximalSegments(StatefulKernel):
    """Permanences by unit for learning, and a bit matrix of connections by input for inference."""

    cdef int16_t* permanences  # (units, stride); -1 where there is no synapse
    cdef uint64_t* connections  # (stride, word_count); one bit per unit
    cdef int32_t* connected_counts  # by unit
    cdef int32_t* overlaps  # by unit
    cdef uint8_t* batch_overlaps  # by unit
    cdef uint8_t* crossed  # by input: whether the permanence crossed `threshold`
    cdef Py_ssize_t stride, word_count
    cdef int16_t threshold  # the lowest connected permanence

    cdef build_connections(self, int input_count, int unit_count, int capacity, int threshold):
        """Allocate buffers for `capacity` units, and connect the first `unit_count`."""
        cdef int unit, i, padded_capacity = pad_length(capacity)
        cdef const int16_t* row
        self.stride = pad_length(input_count)
        self.word_count = padded_capacity // 64
        self.threshold = threshold
        self.connections = <uint64_t*>self.allocate_scratch(8 * self.stride * self.word_count)
        self.connected_counts = <int32_t*>self.allocate_scratch(4 * padded_capacity)
        self.overlaps = <int32_t*>self.allocate_scratch(4 * padded_capacity)
        self.batch_overlaps = <uint8_t*>self.allocate_scratch(padded_capacity)
        self.crossed = <uint8_t*>self.allocate_scratch(self.stride)
        cdef uint8_t* crossed = self.crossed
        for unit in range(unit_count):
            row = self.permanences + unit * self.stride
            for i in range(pad_length(input_count)):
                crossed[i] = row[i] >= threshold
            self.toggle_connections(unit)

    cdef void toggle_connections(self, int unit) noexcept nogil:
        """Toggle the connection of `unit` to each input that is flagged in `crossed`."""
        cdef uint64_t mask, unit_bit = 1ULL << (unit & 63)
        cdef uint64_t* unit_words = self.connections + (unit >> 6)
        cdef Py_ssize_t block, word_index, word_count = self.word_count
        cdef int count_change = 0
        for block in range(self.stride // 64):
            mask = find_nonzero_bytes(self.crossed + 64 * block)
            while mask:
                word_index = (64 * block + count_trailing_zeros(mask)) * word_count
                unit_words[word_index] ^= unit_bit
                count_change += 1 if unit_words[word_index] & unit_bit else -1
                mask &= mask - 1
        self.connected_counts[unit] += count_change

    cdef void compute_overlaps(self, const int32_t* active, int active_count) noexcept nogil:
        """Set `overlaps` to each unit's number of connected synapses from the `active` inputs."""
        cdef int start = 0
        while True:
            self.count_batch(active + start, min(active_count - start, <int>MAX_BATCH_ROWS))
            self.store_batch(start == 0)
            start += MAX_BATCH_ROWS
            if start >= active_count:
                return

    cdef inline void count_batch(self, const int32_t* active, int active_count) noexcept nogil:
        """Set `batch_overlaps` from at most MAX_BATCH_ROWS `active` inputs."""
        count_rows(self.connections, self.word_count, active, active_count, self.batch_overlaps)

    cdef inline void store_batch(self, bint is_first) noexcept nogil:
        """Add `batch_overlaps` to `overlaps`, which start at 0 if `is_first`."""
        cdef int32_t* overlaps = self.overlaps
        cdef const uint8_t* batch_overlaps = self.batch_overlaps
        cdef Py_ssize_t i
        for i in range(64 * self.word_count):
            overlaps[i] = batch_overlaps[i] + (0 if is_first else overlaps[i])

    cdef void update_permanences(self, int unit, const int16_t* deltas) noexcept nogil:
        """Add `deltas`, one per input, to the permanences of `unit`, and clamp them."""
        cdef int16_t* row = self.permanences + unit * self.stride
        cdef uint8_t* crossed = self.crossed
        cdef int16_t old, new, threshold = self.threshold
        cdef int16_t minimum = 0, maximum = PROXIMAL_PERMANENCE_SCALE
        cdef Py_ssize_t i
        for i in range(self.stride):
            old = row[i]
            new = min(max(<int16_t>(old + deltas[i]), minimum), maximum)
            new = old if old < 0 else new
            row[i] = new
            crossed[i] = (old >= threshold) != (new >= threshold)
        self.toggle_connections(unit)
