# The temporal memories of the anomaly detector: one of transitions between values, and one of the
# values at each time of the day and of the week.

cpdef enum:
    DETECTOR_ACTIVE_BITS = 8  # in the code of a value or of a time
    DETECTOR_COLUMNS = 128
    DETECTOR_DAY_SLOTS = 96  # a time slot is a quarter of an hour
    DETECTOR_WEEK_SLOTS = 7 * 96  # later slots are times of day whose weekday is unknown
    DETECTOR_CLOCK_BITS = 96 + 168  # the slots of a day, and then the hours of a week

cdef enum:
    ORDER_REPLAY_ROWS = 2048  # the rows that the order memory relearns after a change of scale
    SLOTS_PER_HOUR = 4
    WEEK_HOURS = 168


cdef struct History:  # ring buffers of `window` rows
    double* values
    double* changes  # from the previous value
    double* clipped_values
    double* smoothed_values
    int16_t* time_slots  # -1 for a row without a time
    int window


cdef struct MemoriesState:
    int64_t clock_row_count  # the rows learned by the clock memory, which lags
    uint64_t[2 * DETECTOR_CLOCK_BITS] learned_buckets  # by time: one bit per first column
    double centre, bucket_width  # of the value encoding; the width is 0 until the value varies
    double order_anomaly, day_anomaly, week_anomaly  # averaged over about 8 rows


cdef struct MemoryAnomalies:  # NaN for a time that is missing or was never learned
    double order, day, week


cdef inline double get_rounding_tolerance(double value) noexcept nogil:
    """Return the largest difference from `value` that is treated as rounding error."""
    return 1e-12 * fabs(value) + 1e-140


cdef inline int get_time_slot(double seconds) noexcept nogil:
    """Return the slot of a time in its week, or -1 if `seconds` is not finite."""
    cdef int slot_count = DETECTOR_WEEK_SLOTS
    if not isfinite(seconds):
        return -1
    return (floor_to_int64(seconds * SLOTS_PER_HOUR / 3600) % slot_count + slot_count) % slot_count


cdef inline void set_bit_run(BitSet* bits, int offset, int start, int period) noexcept nogil:
    """Set `DETECTOR_ACTIVE_BITS` consecutive bits of the `period` from `offset`, which wraps."""
    cdef int i
    memset(bits.flags, 0, bits.width)
    for i in range(DETECTOR_ACTIVE_BITS):
        bits.flags[offset + (start + i) % period] = 1
    update_indices(bits)


cdef inline double update_average(double* average, double sample) noexcept nogil:
    """Update and return an `average` over about 8 rows, or return NaN if `sample` is NaN."""
    if not isfinite(sample):
        return NAN
    average[0] += (sample - average[0]) / 8
    return average[0]


@cython.final
cdef class DetectorMemories:
    cdef MemoryKernel order_memory, clock_memory
    cdef MemoriesState* status  # this and `history` point into the detector's state
    cdef History history
    cdef int bucket_count

    def __init__(self, model, dict state, str prefix):
        self.bucket_count = model.buckets
        # Fixed random keys make the scores of a series independent of its module index.
        self.order_memory = MemoryKernel(*model.create_order_memory(), 1, state, prefix + "order_")
        self.clock_memory = MemoryKernel(*model.create_clock_memory(), 2, state, prefix + "clock_")

    cdef int clear_activity(self) except -1 nogil:
        self.status.order_anomaly = self.status.day_anomaly = self.status.week_anomaly = 0
        return self.order_memory.clear_activity()

    cdef int compute_anomalies(
        self, double value, double smoothed_value, int time_slot, bint learn,
        MemoryAnomalies* result,
    ) except -1 nogil:
        cdef MemoriesState* status = self.status
        self.step_order_memory(value, learn)
        result.order = update_average(&status.order_anomaly, self.order_memory.anomaly)
        result.day = update_average(
            &status.day_anomaly, self.step_day_context(smoothed_value, time_slot, False)
        )
        result.week = update_average(
            &status.week_anomaly, self.step_week_context(value, time_slot, False)
        )
        return 0

    cdef int update_scale(self, ValueRange bounds, int64_t row_count) except -1 nogil:
        """If `bounds` no longer fit the encoding, rescale it and relearn the history."""
        cdef MemoriesState* status = self.status
        cdef double bucket_width = (bounds.high - bounds.low) / self.bucket_count
        cdef double centre = (bounds.high + bounds.low) / 2
        if bucket_width < get_rounding_tolerance(centre):
            return 0
        if status.bucket_width / 3 <= bucket_width <= 1.5 * status.bucket_width:
            if fabs(centre - status.centre) < self.bucket_count * status.bucket_width:
                return 0
        status.bucket_width = bucket_width
        status.centre = centre
        self.order_memory.destroy_all_segments()
        self.clock_memory.destroy_all_segments()
        memset(status.learned_buckets, 0, sizeof(status.learned_buckets))
        status.clock_row_count = max(row_count - self.history.window, 0)
        cdef int64_t row
        for row in range(max(status.clock_row_count, row_count - ORDER_REPLAY_ROWS), row_count):
            self.step_order_memory(self.history.clipped_values[row % self.history.window], True)
        return 0

    cdef int train_clock_memory(self, int time_slot, int64_t row_count) except -1 nogil:
        """Train on pending rows whose time codes no longer overlap those of `time_slot`.

        Without this delay, each row of an anomalous day would make the next row expected.
        """
        cdef MemoriesState* status = self.status
        cdef int ring_index, past_slot, elapsed_slots, period = DETECTOR_WEEK_SLOTS
        while status.clock_row_count < row_count:
            ring_index = status.clock_row_count % self.history.window
            past_slot = self.history.time_slots[ring_index]
            elapsed_slots = (time_slot - past_slot + 2 * period) % period
            if past_slot >= 0 and elapsed_slots < DETECTOR_ACTIVE_BITS * SLOTS_PER_HOUR:
                if row_count - status.clock_row_count < self.history.window // 8:
                    break
            self.step_day_context(self.history.smoothed_values[ring_index], past_slot, True)
            self.step_week_context(self.history.clipped_values[ring_index], past_slot, True)
            status.clock_row_count += 1
        return 0

    cdef inline int step_order_memory(self, double value, bint learn) except -1 nogil:
        set_bit_run(&self.order_memory.input, 0, self.get_first_column(value), DETECTOR_COLUMNS)
        return self.order_memory.compute_step(learn)

    cdef double step_day_context(self, double value, int time_slot, bint learn) except -1 nogil:
        if time_slot < 0:
            return NAN
        cdef int period = DETECTOR_DAY_SLOTS
        return self.step_clock_memory(value, 0, time_slot % period, period, learn)

    cdef double step_week_context(self, double value, int time_slot, bint learn) except -1 nogil:
        if not 0 <= time_slot < DETECTOR_WEEK_SLOTS:
            return NAN
        cdef int hour = time_slot // SLOTS_PER_HOUR
        return self.step_clock_memory(value, DETECTOR_DAY_SLOTS, hour, WEEK_HOURS, learn)

    cdef double step_clock_memory(
        self, double value, int offset, int phase, int period, bint learn
    ) except -1 nogil:
        """Return the anomaly of `value` at one `phase` of a period, or NaN if that is unlearned."""
        cdef uint64_t* learned = self.status.learned_buckets + 2 * (offset + phase)
        cdef int column = self.get_first_column(value)
        cdef uint64_t column_bit = 1ULL << (column % 64)
        if learned[column // 64] & column_bit:  # this memory learns in one step, and never forgets
            return 0
        if learn:
            learned[column // 64] |= column_bit
        elif not learned[0] | learned[1]:
            return NAN
        self.clock_memory.clear_activity()
        set_bit_run(&self.clock_memory.input, 0, column, DETECTOR_COLUMNS)
        set_bit_run(&self.clock_memory.external, offset, phase, period)
        self.clock_memory.compute_step(learn)
        return self.clock_memory.anomaly

    cdef inline int get_first_column(self, double value) noexcept nogil:
        cdef int max_start = DETECTOR_COLUMNS - DETECTOR_ACTIVE_BITS
        cdef double width = self.status.bucket_width
        cdef double start = (max_start + 1) / 2.
        if width:
            start += (value - self.status.centre) / width
        return <int>min(start, max_start) if start > 0 else 0
