# The module above the detectors of several columns. It learns which values occur together.

cdef enum:  # in the order of `_SURPRISES` in cortex/models/htm/joint.py
    SURPRISE_RELATION
    SURPRISE_MEAN_RELATION
    SURPRISE_STATE
    SURPRISE_VOLATILITY
    SURPRISE_WORST_COLUMN
    SURPRISE_ALL_COLUMNS

cdef enum:
    INITIAL_VALUE_COUNT = 16  # a column's first moments are estimated from this many values
    IMPUTATION_SWEEPS = 16
    MIN_STATE_AGE = 32  # later rows are not candidates for the nearest state
    DEVIATION_SMOOTHING = 16


cdef struct JointColumn:
    RunningMoments moments
    RunningMoments change_moments  # of the difference between consecutive values
    double[INITIAL_VALUE_COUNT] initial_values
    # The remaining fields are activity of the current episode.
    double mean_deviation  # the z-score, averaged over the latest rows
    double last_value, has_last_value


cdef struct JointState:
    ScoringState scoring
    double state_surprise, volatility  # averaged over the latest rows of the episode


cdef struct JointConstants:  # see the class of this name in cortex/models/htm/joint.py
    double horizon, ridge, max_scored_deviations, max_learned_deviations, change_deviations


cdef int compare_doubles(const void* left, const void* right) noexcept nogil:
    cdef double first = (<const double*>left)[0], second = (<const double*>right)[0]
    return (first > second) - (first < second)


cdef void invert_matrix(double* matrix, Py_ssize_t size) noexcept nogil:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination."""
    cdef Py_ssize_t pivot, row, i
    cdef double factor
    cdef double* pivot_row
    for pivot in range(size):
        pivot_row = matrix + pivot * size
        factor = 1 / pivot_row[pivot]
        pivot_row[pivot] = 1
        for i in range(size):
            pivot_row[i] *= factor
        for row in range(size):
            factor = matrix[row * size + pivot]
            if row != pivot and factor:
                matrix[row * size + pivot] = 0
                for i in range(size):
                    matrix[row * size + i] -= factor * pivot_row[i]


cdef inline double multiply_vectors(const double* a, const double* b, int count) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(count):
        total += a[i] * b[i]
    return total


@cython.final
cdef class JointKernel(ScoringModule):
    """`values` holds each column's measurement, and then the evidence of each column's detector."""

    cdef JointConstants joint
    cdef JointState* status
    cdef JointColumn* columns
    cdef double* correlations  # (columns, columns)
    cdef double* precisions  # the inverse of the regularized correlations, updated periodically
    cdef double* past_values  # (columns, window): a ring buffer for each column
    cdef double* deviations  # by column: the z-score of this row, imputed if it is missing
    cdef double* mean_deviations
    cdef double* state_distances  # by ring index
    cdef double* residuals  # by column: its squared z-score given the other columns
    cdef uint8_t* is_observed
    cdef float* responsibilities
    cdef Py_ssize_t column_count, window

    cdef initialize(self, model, layout):
        self.column_count = count = layout.values // 2
        self.window = model.window
        self.joint = model.joint_constants._asdict()
        self.status = <JointState*>self.bind_state("watch", (sizeof(JointState) // 8,), "int64")
        self.initialize_scoring(model, layout, &self.status.scoring)
        self.columns = <JointColumn*>self.bind_state(
            "columns", (count, sizeof(JointColumn) // 8), "float64"
        )
        cdef Py_ssize_t i
        for i in range(self.column_count):
            check_state_range(
                "HTM", self.prefix + "columns", "value count", self.columns[i].moments.count,
                0, COUNTER_LIMIT,
            )
        for name in ("correlations", "precisions"):
            self.state.setdefault(self.prefix + name, np.eye(count))
        self.correlations = <double*>self.bind_state("correlations", (count, count), "float64")
        self.precisions = <double*>self.bind_state("precisions", (count, count), "float64")
        self.past_values = <double*>self.bind_state("past", (count, self.window), "float64")
        self.deviations = <double*>self.allocate_scratch(8 * count)
        self.mean_deviations = <double*>self.allocate_scratch(8 * count)
        self.residuals = <double*>self.allocate_scratch(8 * count)
        self.state_distances = <double*>self.allocate_scratch(8 * self.window)
        self.is_observed = <uint8_t*>self.allocate_scratch(count)
        self.responsibilities = <float*>self.allocate_scratch(4 * count)
        self.outputs[DETECTOR_PARTS_OUTPUT] = Output(self.responsibilities, count)

    cdef int clear_activity(self) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.column_count):
            self.columns[i].mean_deviation = 0
            self.columns[i].last_value = self.columns[i].has_last_value = 0
        self.status.state_surprise = self.status.volatility = 0
        self.clear_scoring_activity()
        return 0

    cdef int compute_step(self, bint learn) except -1 nogil:
        cdef const double* evidences = self.values + self.column_count
        cdef double max_evidence = 0, total_evidence = 0
        cdef Py_ssize_t i, present_count = 0
        memset(self.responsibilities, 0, sizeof(float) * self.column_count)
        for i in range(self.column_count):
            present_count += isfinite(self.values[i]) != 0
            if isfinite(evidences[i]) and evidences[i] > 0:
                max_evidence = max(max_evidence, evidences[i])
                total_evidence += evidences[i]
        if not present_count:
            self.anomaly = self.evidence = NAN
            return 0
        self.surprises[SURPRISE_WORST_COLUMN] = max_evidence
        self.surprises[SURPRISE_ALL_COLUMNS] = total_evidence / present_count
        cdef int observed_count = self.standardize_values()
        self.impute_deviations()
        self.measure_relations(observed_count)
        self.measure_state(observed_count)
        self.measure_volatility(learn)
        self.score_surprises(learn)
        self.assign_responsibilities(total_evidence)
        if learn:
            self.update_correlations()
            for i in range(self.column_count):
                self.learn_value(i)
            self.scoring.row_count += 1
        return 0

    cdef inline double get_value(self, Py_ssize_t column) noexcept nogil:
        return min(max(self.values[column], -1e150), 1e150)

    cdef inline double get_scale(self, Py_ssize_t column) noexcept nogil:
        cdef const RunningMoments* moments = &self.columns[column].moments
        return sqrt(moments.variance) + get_rounding_tolerance(moments.mean)

    cdef void learn_clipped(
        self, RunningMoments* moments, double sample, double scale
    ) noexcept nogil:
        """Add `sample` to `moments`, clipped to `max_learned_deviations` times `scale`."""
        cdef double excess = sample - moments.mean
        cdef double limit = self.joint.max_learned_deviations * scale
        if moments.variance > 0:  # a column that was constant has no scale to clip at
            excess = min(max(excess, -limit), limit)
        update_moments(moments, excess, max(1 / (moments.count + 1), 1 / self.joint.horizon))

    cdef int standardize_values(self) noexcept nogil:
        """Set `is_observed` and `deviations`, and return the number of observed columns."""
        cdef double z, limit = self.joint.max_scored_deviations
        cdef const RunningMoments* moments
        cdef int i, observed_count = 0
        for i in range(self.column_count):
            moments = &self.columns[i].moments
            self.is_observed[i] = isfinite(self.values[i]) and moments.count >= INITIAL_VALUE_COUNT
            z = (self.get_value(i) - moments.mean) / self.get_scale(i) if self.is_observed[i] else 0
            self.deviations[i] = min(max(z, -limit), limit)
            observed_count += self.is_observed[i]
        return observed_count

    cdef void impute_deviations(self) noexcept nogil:
        """Move each missing deviation to its expectation given the others, by Gauss-Seidel."""
        cdef const double* row
        cdef Py_ssize_t _, i, count = self.column_count
        for _ in range(IMPUTATION_SWEEPS):
            for i in range(count):
                if not self.is_observed[i]:
                    row = self.precisions + i * count
                    self.deviations[i] -= multiply_vectors(row, self.deviations, count) / row[i]

    cdef void measure_relations(self, int observed_count) noexcept nogil:
        """Set the surprises of the Mahalanobis distances of this row and of the latest rows."""
        cdef Py_ssize_t i, count = self.column_count
        cdef double product, mean_product, total = 0, mean_total = 0
        cdef const double* row
        cdef JointColumn* column
        for i in range(count):
            column = self.columns + i
            column.mean_deviation += (
                (self.deviations[i] - column.mean_deviation) / DEVIATION_SMOOTHING
            )
            self.mean_deviations[i] = column.mean_deviation
        for i in range(count):
            row = self.precisions + i * count
            product = multiply_vectors(row, self.deviations, count)
            mean_product = multiply_vectors(row, self.mean_deviations, count)
            total += product * self.deviations[i]
            mean_total += mean_product * self.mean_deviations[i]
            self.residuals[i] = (product * product + mean_product * mean_product) / row[i]
        self.surprises[SURPRISE_RELATION] = compress_total(total, observed_count)
        self.surprises[SURPRISE_MEAN_RELATION] = compress_total(mean_total, observed_count)

    cdef void measure_state(self, int observed_count) noexcept nogil:
        """Set the surprise of the distance to the nearest earlier row, for nonlinear relations."""
        cdef int64_t row, row_count = self.scoring.row_count
        cdef Py_ssize_t i, k, count = min(row_count, self.window)
        cdef double* distances = self.state_distances
        cdef const double* past
        cdef double z, value, factor
        cdef double limit = self.joint.max_scored_deviations * self.joint.max_scored_deviations
        self.surprises[SURPRISE_STATE] = NAN
        if count < 2 * MIN_STATE_AGE:
            return
        memset(distances, 0, sizeof(double) * count)
        for i in range(self.column_count):
            if self.is_observed[i]:
                past = self.past_values + i * self.window
                value = self.get_value(i)
                factor = 1 / self.get_scale(i)
                for k in range(count):
                    z = (value - past[k]) * factor
                    distances[k] += min(z * z, limit)
        for row in range(row_count - max(count // 8, <Py_ssize_t>MIN_STATE_AGE), row_count):
            distances[row % self.window] = 1e300
        # Single rows in the tails are always far from the others, so only an average is specific.
        cdef double surprise = compress_total(find_minimum(distances, count), observed_count)
        self.surprises[SURPRISE_STATE] = update_average(&self.status.state_surprise, surprise)

    cdef void measure_volatility(self, bint learn) noexcept nogil:
        """Set the surprise of the columns' changes from their previous values, and learn them.

        The logarithm lets several moderate changes outweigh a very large one in a single column.
        """
        cdef double value, change, scale, z, total = 0
        cdef JointColumn* column
        cdef Py_ssize_t i, change_count = 0
        for i in range(self.column_count):
            if not self.is_observed[i]:
                continue
            column = self.columns + i
            value = self.get_value(i)
            if column.has_last_value:
                change = value - column.last_value
                scale = sqrt(column.change_moments.variance) + get_rounding_tolerance(value)
                z = fabs(change - column.change_moments.mean) / scale
                z = min(z, self.joint.max_scored_deviations) / self.joint.change_deviations
                total += log_double(1 + z * z)
                change_count += 1
                if learn:
                    self.learn_clipped(&column.change_moments, change, scale)
            column.last_value = value
            column.has_last_value = True
        self.surprises[SURPRISE_VOLATILITY] = sqrt(
            update_average(&self.status.volatility, total / change_count if change_count else NAN)
        )

    cdef void assign_responsibilities(self, double total_evidence) noexcept nogil:
        """Divide `evidence` among the columns, by their residuals and by their own evidence."""
        cdef const double* evidences = self.values + self.column_count
        cdef double column_part = (
            self.contributions[SURPRISE_WORST_COLUMN] + self.contributions[SURPRISE_ALL_COLUMNS]
        )
        cdef double share, total_residual = 0, joint_part = max(self.evidence - column_part, 0)
        cdef Py_ssize_t i
        for i in range(self.column_count):
            total_residual += self.residuals[i] if self.is_observed[i] else 0
        for i in range(self.column_count):
            share = 0
            if self.is_observed[i] and total_residual > 0:
                share += joint_part * self.residuals[i] / total_residual
            if isfinite(evidences[i]) and evidences[i] > 0:
                share += column_part * evidences[i] / total_evidence
            self.responsibilities[i] = <float>share

    cdef void update_correlations(self) noexcept nogil:
        cdef Py_ssize_t i, k, count = self.column_count
        cdef int64_t row_count = self.scoring.row_count
        cdef double largest = self.joint.max_learned_deviations
        cdef double rate = max(2. / (row_count + INITIAL_VALUE_COUNT), 1 / self.joint.horizon)
        cdef double* row
        for i in range(count):
            largest = max(largest, fabs(self.deviations[i]))
        # An outlying row gets less weight as a whole, which keeps the matrix positive definite.
        cdef double shrinkage = self.joint.max_learned_deviations / largest
        rate *= shrinkage * shrinkage
        for i in range(count):
            row = self.correlations + i * count
            for k in range(count):
                row[k] += rate * (self.deviations[i] * self.deviations[k] - row[k])
            if not self.is_observed[i]:  # an imputed value lacks its conditional variance
                row[i] += rate * max(1 / self.precisions[i * count + i] - self.joint.ridge, 0)
        # The inversion costs as much as `count` rows.
        if row_count % max(count, 8) == 0:
            memcpy(self.precisions, self.correlations, sizeof(double) * count * count)
            for i in range(count):
                self.precisions[i * count + i] += self.joint.ridge
            invert_matrix(self.precisions, count)

    cdef void learn_value(self, Py_ssize_t index) noexcept nogil:
        """Update one column's ring buffer and moments."""
        cdef JointColumn* column = self.columns + index
        cdef RunningMoments* moments = &column.moments
        cdef double value = moments.mean + self.deviations[index] * self.get_scale(index)
        if isfinite(self.values[index]):
            value = self.get_value(index)
        self.past_values[index * self.window + self.scoring.row_count % self.window] = value
        if self.is_observed[index]:
            self.learn_clipped(moments, value, self.get_scale(index))
        elif isfinite(self.values[index]):
            column.initial_values[<int>moments.count] = value
            moments.count += 1
            if moments.count == INITIAL_VALUE_COUNT:
                initialize_moments(column)


cdef void initialize_moments(JointColumn* column) noexcept nogil:
    """Estimate the moments from `initial_values`, without the two extremes on each side."""
    cdef RunningMoments moments = RunningMoments(0, 0, 0)
    cdef int i
    qsort(column.initial_values, INITIAL_VALUE_COUNT, sizeof(double), compare_doubles)
    for i in range(2, INITIAL_VALUE_COUNT - 2):
        update_moments(&moments, column.initial_values[i] - moments.mean, 1 / (moments.count + 1))
    column.moments = RunningMoments(INITIAL_VALUE_COUNT, moments.mean, moments.variance)
    column.change_moments = RunningMoments(1, 0, moments.variance)  # a prior, worth one sample


cdef inline double compress_total(double squared_total, int column_count) noexcept nogil:
    """Return log(1 + the RMS distance per column), or NaN without columns."""
    if not column_count:
        return NAN
    return log_double(1 + sqrt(max(squared_total, 0) / column_count))
