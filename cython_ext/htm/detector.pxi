# The anomaly detector of one series. It computes the surprises that `ScoringModule` scores.

cdef enum:  # in the order of `_SURPRISES` in cortex/models/htm/detector.py
    SURPRISE_NOVELTY
    SURPRISE_RARITY
    SURPRISE_CHANGE
    SURPRISE_EXCESS
    SURPRISE_TREND
    SURPRISE_DRIFT
    SURPRISE_HOLD
    SURPRISE_SHORT_SHAPE
    SURPRISE_LONG_SHAPE
    SURPRISE_TRANSITION
    SURPRISE_DAY
    SURPRISE_WEEK

cdef enum:
    PART_COUNT = 4
    SHAPE_COUNT = 2
    ROWS_PER_NEIGHBOUR = 200  # a value is rare while under 1 in this many rows are close to it
    MIN_RANGE_ROWS = 8  # fewer rows have no robust range
    GLITCH_DISTANCE = 20  # in widths of the robust range
    UNEXPECTED_EXCESS_GAIN = 3  # the weight that a day anomaly of 1 adds to the excess


cdef struct DetectorState:  # in the state, the shape profiles follow it
    int64_t row_count  # the rows in the history, including those that have left the window
    double longest_hold  # in rows; it decays
    ScoringState scoring
    MemoriesState memories
    # The remaining fields are activity of the current episode.
    int64_t episode_step, hold_length, is_clipping
    double last_value, clipped_value, smoothed_value
    float[PART_COUNT] parts


cdef inline double compress_distance(double distance, double width) noexcept nogil:
    """Map `distance` to [0, 1], so that no single row can dominate the moments of a surprise."""
    return distance / (distance + width)


@cython.final
cdef class DetectorKernel(ScoringModule):
    """`values` holds the measurement and, optionally, the seconds since any midnight."""

    cdef DetectorState* status
    cdef DetectorMemories memories
    cdef History history
    cdef SortedWindow sorted_values, sorted_changes, sorted_trends, sorted_old_trends
    cdef double* shape_profiles  # (SHAPE_COUNT, window)
    cdef const int32_t* part_indices  # by surprise
    cdef int smoothing
    cdef bint uses_htm

    cdef initialize(self, model, layout):
        stored_rows = model.extract_format_1_rows(self.state)
        self.smoothing = model.smoothing
        self.uses_htm = model.htm
        self.part_indices = self.bind_int32(model.list_part_indices())
        self.bind_history(model.window)
        self.initialize_scoring(model, layout, &self.status.scoring)
        self.memories = DetectorMemories(model, self.state, self.prefix)
        self.memories.status = &self.status.memories
        self.memories.history = self.history
        self.outputs[DETECTOR_PARTS_OUTPUT] = Output(&self.status.parts[0], PART_COUNT)
        if stored_rows is not None:
            for value, time_slot in zip(stored_rows.values, stored_rows.time_slots):
                self.score_row(value, time_slot, True)
            self.scoring.row_count = stored_rows.row_count

    cdef bind_history(self, int window):
        self.status = <DetectorState*>self.bind_state(
            "watch", (sizeof(DetectorState) // 8 + SHAPE_COUNT * window,), "int64"
        )
        self.shape_profiles = <double*>(self.status + 1)
        cdef double* past = <double*>self.bind_state("past", (3, window), "float64")
        self.history = History(
            past, past + window, past + 2 * window,
            <double*>self.bind_state("trend", (window,), "float64"),
            <int16_t*>self.bind_state("slots", (window,), "int16"), window,
        )
        self.check_state()
        self.sorted_values = self.create_sorted_window(self.history.values)
        self.sorted_changes = self.create_sorted_window(self.history.changes)
        self.sorted_trends = self.create_sorted_window(self.history.smoothed_values)
        self.sorted_old_trends = self.create_sorted_window(self.history.smoothed_values)
        self.add_sorted_rows()

    cdef check_state(self):
        cdef int64_t row_count = self.status.row_count
        cdef int64_t clock_row_count = self.status.memories.clock_row_count
        self.check_range("watch", "row count", row_count, 0, COUNTER_LIMIT)
        self.check_range("watch", "episode step", self.status.episode_step, 0, COUNTER_LIMIT)
        self.check_range("watch", "hold length", self.status.hold_length, 0, COUNTER_LIMIT)
        self.check_range("watch", "clock row count", clock_row_count, 0, row_count + 1)
        if self.uses_htm:
            self.check_range(
                "watch", "clock lag", row_count - clock_row_count, 0, self.history.window + 1
            )
        for name in ("past", "trend"):
            values = self.get_state(name)
            check_state_range("HTM", self.prefix + name, "value", values, -1e151, 1e151)
        check_state_range(
            "HTM", self.prefix + "slots", "time slot", self.get_state("slots"),
            -1, DETECTOR_WEEK_SLOTS + DETECTOR_DAY_SLOTS,
        )

    cdef SortedWindow create_sorted_window(self, const double* ring) except *:
        """Return an empty window that starts at the oldest row of the history."""
        cdef int window = self.history.window
        cdef int64_t start_row = max(self.status.row_count - window, 0)
        cdef double* values = <double*>self.allocate_scratch(sizeof(double) * window)
        return SortedWindow(ring, values, start_row, start_row, window)

    cdef int clear_activity(self) except -1 nogil:
        self.status.episode_step = 0
        self.clear_scoring_activity()
        return self.memories.clear_activity()

    cdef int compute_step(self, bint learn) except -1 nogil:
        if not isfinite(self.values[0]):
            self.anomaly = self.evidence = NAN
            memset(self.status.parts, 0, sizeof(self.status.parts))
            return 0
        cdef int time_slot = get_time_slot(self.values[1]) if self.value_count > 1 else -1
        return self.score_row(self.values[0], time_slot, learn)

    cdef int score_row(self, double value, int time_slot, bint learn) except -1 nogil:
        cdef DetectorState* status = self.status
        value = min(max(value, -1e150), 1e150)  # so that squared differences cannot overflow
        cdef ValueRange bounds = compute_robust_range(&self.sorted_values)
        cdef double width = bounds.high - bounds.low + get_rounding_tolerance(value)
        if status.episode_step == 0:
            status.last_value = status.clipped_value = status.smoothed_value = value
            status.hold_length = status.is_clipping = 0
        status.episode_step += 1
        cdef double change = value - status.last_value
        status.last_value = value

        cdef double distance = compute_neighbour_distance(&self.sorted_values, value, 1)
        cdef bint is_glitch = bounds.high > bounds.low and distance > GLITCH_DISTANCE * width
        self.measure_value(value, change, distance, bounds, width)
        self.measure_hold(change, learn)
        self.update_clipped_value(value, bounds)
        self.measure_subsequence(width, learn)
        self.measure_memories(time_slot, bounds, learn)
        # A glitch raises an alarm, but must not make the detector less sensitive afterwards.
        self.score_surprises(learn and not is_glitch)
        cdef int i
        memset(status.parts, 0, sizeof(status.parts))
        for i in range(self.surprise_count):
            status.parts[self.part_indices[i]] += <float>self.contributions[i]
        if learn:
            self.append_row(value, change, time_slot)
        return 0

    cdef void measure_value(
        self, double value, double change, double distance, ValueRange bounds, double width
    ) noexcept nogil:
        """Set the surprises of one row. `distance` is from `value` to the nearest earlier one."""
        cdef double low = min(bounds.low, value)
        cdef double extent = max(bounds.high, value) - low + get_rounding_tolerance(value)
        cdef double height = (value - low) / extent + 0.02, radius = min(distance / extent, 1) / 2
        # The square root keeps past spikes from masking changes near the bottom of the range.
        self.surprises[SURPRISE_NOVELTY] = sqrt(height + radius) - sqrt(max(height - radius, 0))

        cdef int neighbour_count = 2 + get_value_count(&self.sorted_values) // ROWS_PER_NEIGHBOUR
        distance = compute_neighbour_distance(&self.sorted_values, value, neighbour_count)
        self.surprises[SURPRISE_RARITY] = compress_distance(distance, width)
        bounds = get_central_range(&self.sorted_values)
        self.surprises[SURPRISE_EXCESS] = compress_distance(
            max(bounds.low - value, value - bounds.high, 0),
            bounds.high - bounds.low + get_rounding_tolerance(value),
        )
        bounds = compute_robust_range(&self.sorted_changes)
        distance = compute_neighbour_distance(&self.sorted_changes, change, 2 * neighbour_count)
        self.surprises[SURPRISE_CHANGE] = compress_distance(
            distance, bounds.high - bounds.low + get_rounding_tolerance(value)
        )

    cdef void measure_hold(self, double change, bint learn) noexcept nogil:
        """Compare the number of rows for which the value has not changed with earlier holds."""
        cdef DetectorState* status = self.status
        if learn:
            status.longest_hold *= 1 - 0.5 / self.history.window
            # A series that has never varied is not frozen.
            if change or status.hold_length == status.episode_step - 1:
                status.longest_hold = max(status.longest_hold, status.hold_length + (change == 0))
        status.hold_length = 0 if change else status.hold_length + 1
        self.surprises[SURPRISE_HOLD] = compress_distance(
            max(status.hold_length - status.longest_hold, 0), status.longest_hold + 8
        )

    cdef void update_clipped_value(self, double value, ValueRange bounds) noexcept nogil:
        """Limit `value` to twice the robust range, and skip the first row that exceeds it.

        The averages and memories read the result, so an outlier leaves no trace in them.
        """
        cdef DetectorState* status = self.status
        cdef double margin = (bounds.high - bounds.low) / 2
        cdef double clipped = min(max(value, bounds.low - margin), bounds.high + margin)
        if status.row_count < MIN_RANGE_ROWS:
            status.clipped_value = status.smoothed_value = value
            return
        if clipped == value or status.is_clipping or status.row_count == MIN_RANGE_ROWS:
            status.clipped_value = clipped
        status.is_clipping = clipped != value
        status.smoothed_value += (status.clipped_value - status.smoothed_value) / min(
            self.count_clipped_steps(), self.smoothing
        )

    cdef inline int64_t count_clipped_steps(self) noexcept nogil:
        """Return the steps of this episode that had a robust range, and at least 1."""
        return max(min(self.status.episode_step, self.status.row_count - MIN_RANGE_ROWS + 1), 1)

    cdef void measure_subsequence(self, double width, bint learn) noexcept nogil:
        """Set the surprises of the level and the shape of the latest rows."""
        cdef DetectorState* status = self.status
        cdef int i, window = self.history.window
        cdef int[SHAPE_COUNT] lengths = [12, 48]
        cdef int count = get_value_count(&self.sorted_trends)
        cdef double distance = compute_neighbour_distance(
            &self.sorted_trends, status.smoothed_value, 1 + count // (5 * ROWS_PER_NEIGHBOUR)
        )
        self.surprises[SURPRISE_TREND] = compress_distance(distance, width) if count else NAN
        count = get_value_count(&self.sorted_old_trends)
        distance = compute_neighbour_distance(
            &self.sorted_old_trends, status.smoothed_value, 1 + count // 20
        )
        self.surprises[SURPRISE_DRIFT] = compress_distance(distance, width) if count else NAN
        for i in range(SHAPE_COUNT):
            distance = update_shape_profile(
                self.shape_profiles + i * window, self.history.clipped_values, window,
                status.row_count, status.clipped_value, lengths[i], self.count_clipped_steps(),
                learn,
            )
            self.surprises[SURPRISE_SHORT_SHAPE + i] = compress_distance(distance, width)

    cdef int measure_memories(self, int time_slot, ValueRange bounds, bint learn) except -1 nogil:
        cdef DetectorState* status = self.status
        cdef MemoryAnomalies anomalies = MemoryAnomalies(NAN, NAN, NAN)
        if self.uses_htm:
            if learn:
                self.memories.update_scale(bounds, status.row_count)
                self.memories.train_clock_memory(time_slot, status.row_count)
            self.memories.compute_anomalies(
                status.clipped_value, status.smoothed_value, time_slot, learn, &anomalies
            )
        self.surprises[SURPRISE_TRANSITION] = anomalies.order
        self.surprises[SURPRISE_DAY] = anomalies.day
        self.surprises[SURPRISE_WEEK] = anomalies.week
        if isfinite(anomalies.day):  # a peak that recurs daily matters less than an unexpected one
            self.surprises[SURPRISE_EXCESS] *= 1 + <int>UNEXPECTED_EXCESS_GAIN * anomalies.day
        return 0

    cdef void append_row(self, double value, double change, int time_slot) noexcept nogil:
        cdef DetectorState* status = self.status
        cdef int ring_index = status.row_count % self.history.window
        cdef int64_t start_row = status.row_count + 1 - self.history.window
        drop_rows_before(&self.sorted_values, start_row)
        drop_rows_before(&self.sorted_changes, start_row)
        drop_rows_before(&self.sorted_trends, start_row)
        drop_rows_before(&self.sorted_old_trends, start_row)
        self.history.values[ring_index] = value
        self.history.changes[ring_index] = change
        self.history.clipped_values[ring_index] = status.clipped_value
        self.history.smoothed_values[ring_index] = status.smoothed_value
        self.history.time_slots[ring_index] = time_slot
        status.row_count += 1
        self.scoring.row_count += 1
        self.add_sorted_rows()

    cdef void add_sorted_rows(self) noexcept nogil:
        """Extend the sorted windows. Those of smoothed values lag, or they would match always."""
        cdef int64_t row_count = self.status.row_count
        add_rows_before(&self.sorted_values, row_count)
        add_rows_before(&self.sorted_changes, row_count)
        add_rows_before(&self.sorted_trends, row_count - 2 * self.smoothing)
        add_rows_before(
            &self.sorted_old_trends, row_count - min(row_count // 4, self.history.window // 2)
        )
