# The base class of the anomaly detectors, which turns surprises into a score.
#
# Each surprise is standardized against its own history. Two weighted sums follow: the evidence
# that a row is rare, and the evidence that it is novel. Each has its own alarm rule. Without an
# alarm, the score is a grade, which averages the surprises themselves over several time scales.

cpdef enum:
    DETECTOR_ANOMALY_OUTPUT
    DETECTOR_SURPRISE_OUTPUT
    DETECTOR_PARTS_OUTPUT
    DETECTOR_SIGNALS_OUTPUT  # the surprises before standardization; not a port

cdef enum:
    MAX_SURPRISES = 12
    GRADE_COUNT = 4
    MOMENTS_START_ROW = 32  # everything is surprising at first, so earlier rows are not sampled
    MIN_SAMPLE_COUNT = 16  # a surprise with a shorter history contributes no evidence


cdef struct SurpriseWeighting:  # see `Surprise` in cortex/models/htm/scoring.py
    double rare_weight, novel_weight, grade_weight, min_deviation, forgetting


cdef struct RunningMoments:
    double count, mean, variance


cdef struct AlarmState:
    double fatigue  # the exponentially decaying count of alarms
    double refractory_rows  # those that remain
    double peak_evidence  # since the last alarm


cdef struct ScoringState:
    int64_t row_count  # the rows learned
    RunningMoments[MAX_SURPRISES] moments
    AlarmState rare, novel
    double recent_peak  # the largest rare evidence so far, with an exponential decay
    double[GRADE_COUNT] mean_magnitudes  # over 1, 4, 32 and 256 rows


cdef struct ScoringConstants:  # see the class of this name in cortex/models/htm/scoring.py
    double max_deviations, horizon, early_rows, rare_fatigue, min_fatigue, max_fatigue
    double peak_fraction, peak_recovery, rare_rest, novel_gate, lasting_ratio, grade_gain
    double[GRADE_COUNT] time_weights


cdef inline void update_moments(RunningMoments* moments, double excess, double rate) noexcept nogil:
    """Add a sample that exceeds the mean by `excess`, with the weight `rate`."""
    moments.count += 1
    moments.mean += rate * excess
    moments.variance = (1 - rate) * (moments.variance + rate * excess * excess)


cdef inline bint update_alarm(
    AlarmState* alarm, double evidence, double threshold, double refractory_rows
) noexcept nogil:
    """Return whether `evidence` raises an alarm. A refractory alarm needs twice the peak."""
    cdef bint is_refractory = alarm.refractory_rows > 0
    cdef bint is_alarm = evidence >= threshold and (
        not is_refractory or evidence > 2 * alarm.peak_evidence
    )
    alarm.refractory_rows = refractory_rows if is_alarm else max(alarm.refractory_rows - 1, 0)
    alarm.peak_evidence = evidence if is_alarm else max(alarm.peak_evidence, evidence)
    return is_alarm


cdef class ScoringModule(Module):
    cdef ScoringState* scoring
    cdef ScoringConstants constants
    cdef const SurpriseWeighting* weightings
    cdef int surprise_count, warm_up, min_refractory_rows, max_refractory_rows
    cdef double threshold, fatigue_gain, recovery_rows
    cdef double[MAX_SURPRISES] surprises  # NaN for one that is not available
    cdef double[MAX_SURPRISES] contributions  # to the rare evidence
    cdef readonly float evidence

    cdef initialize_scoring(self, model, layout, ScoringState* scoring):
        self.scoring = scoring
        self.check_range("watch", "scored row count", scoring.row_count, 0, COUNTER_LIMIT)
        self.constants = model.scoring_constants._asdict()
        table = model.create_weighting_table(layout)
        self.weightings = <SurpriseWeighting*>self.bind_array(table, SURPRISE_WEIGHTING_DTYPE)
        self.surprise_count = len(table)
        self.warm_up = model.warm_up
        self.threshold = model.threshold
        self.min_refractory_rows, self.max_refractory_rows = model.rest
        self.fatigue_gain = model.fatigue
        self.recovery_rows = model.recovery
        self.outputs[DETECTOR_ANOMALY_OUTPUT] = Output(&self.anomaly, 1)
        self.outputs[DETECTOR_SURPRISE_OUTPUT] = Output(&self.evidence, 1)
        self.outputs[DETECTOR_SIGNALS_OUTPUT] = Output(&self.surprises[0], self.surprise_count)

    cdef void clear_scoring_activity(self) noexcept nogil:
        self.scoring.rare = AlarmState(self.scoring.rare.fatigue, 0, 0)
        self.scoring.novel = AlarmState(self.scoring.novel.fatigue, 0, 0)
        memset(self.scoring.mean_magnitudes, 0, sizeof(self.scoring.mean_magnitudes))

    cdef void score_surprises(self, bint learn) noexcept nogil:
        """Set `contributions`, `evidence` and `anomaly` from `surprises`."""
        cdef double rare_evidence = 0, novel_evidence = 0, magnitude = 0, z, evidence
        cdef const SurpriseWeighting* weighting
        cdef int i
        learn = learn and self.scoring.row_count >= MOMENTS_START_ROW
        for i in range(self.surprise_count):
            self.contributions[i] = 0
            if not isfinite(self.surprises[i]):
                continue
            z = self.standardize_surprise(i, learn)
            if self.scoring.row_count >= self.warm_up:
                weighting = self.weightings + i
                evidence = log_double(1 + z * z) if z > 0 else 0
                self.contributions[i] = weighting.rare_weight * evidence
                rare_evidence += self.contributions[i]
                novel_evidence += weighting.novel_weight * evidence
                magnitude += weighting.grade_weight * self.surprises[i]
        self.evidence = <float>rare_evidence
        cdef double grade = self.update_grade(magnitude + self.constants.grade_gain * rare_evidence)
        self.anomaly = <float>max(grade, self.update_alarms(rare_evidence, novel_evidence, learn))

    cdef double standardize_surprise(self, int index, bint learn) noexcept nogil:
        """Return the z-score of one surprise, which moves its moments by a bounded amount."""
        cdef const SurpriseWeighting* weighting = self.weightings + index
        cdef RunningMoments* moments = &self.scoring.moments[index]
        cdef double min_variance = weighting.min_deviation * weighting.min_deviation
        cdef double rate, deviation = sqrt(moments.variance + min_variance)
        cdef double excess = self.surprises[index] - moments.mean
        cdef double z = excess / deviation if moments.count >= MIN_SAMPLE_COUNT else 0
        if learn:
            if z > self.constants.max_deviations:
                excess = self.constants.max_deviations * deviation
            rate = weighting.forgetting / (weighting.forgetting + moments.count)
            update_moments(moments, excess, max(rate, 1 / self.constants.horizon))
        return z

    cdef double update_alarms(
        self, double rare_evidence, double novel_evidence, bint learn
    ) noexcept nogil:
        """Return at least 0.75 for a novel alarm, at least 0.5 for a rare one, and otherwise 0."""
        cdef const ScoringConstants* constants = &self.constants
        cdef AlarmState* rare = &self.scoring.rare
        cdef AlarmState* novel = &self.scoring.novel
        cdef int64_t row_count = self.scoring.row_count
        cdef double base_threshold = self.threshold * (1 + constants.early_rows / (row_count + 1))
        cdef double rare_threshold = self.compute_rare_threshold(base_threshold)
        cdef double novel_threshold = self.threshold * (1 + self.fatigue_gain * novel.fatigue)
        if rare_evidence < constants.novel_gate * base_threshold:
            novel_evidence = 0
        cdef double novel_rows = min(
            max(0.03 * row_count, self.min_refractory_rows), self.max_refractory_rows
        )
        cdef double rare_rows = max(
            min(novel_rows, constants.rare_rest * self.max_refractory_rows),
            self.min_refractory_rows,
        )
        cdef bint is_novel = update_alarm(novel, novel_evidence, novel_threshold, novel_rows)
        cdef bint is_rare = update_alarm(rare, rare_evidence, rare_threshold, rare_rows)
        if is_novel:
            rare.refractory_rows = rare_rows
        # The refractory periods do not end while a fault lasts, so that it raises one alarm.
        cdef bint is_lasting = rare_evidence >= constants.lasting_ratio * base_threshold
        if is_lasting and rare.refractory_rows:
            rare.refractory_rows = max(rare.refractory_rows, self.min_refractory_rows)
        if is_lasting and novel.refractory_rows:
            novel.refractory_rows = max(novel.refractory_rows, self.min_refractory_rows)
        cdef double decay = 1 - 1 / self.recovery_rows
        cdef double peak_decay = max(1 - 1 / (constants.peak_recovery * self.recovery_rows), 0)
        if learn:
            novel.fatigue = novel.fatigue * decay + is_novel
            rare.fatigue = rare.fatigue * decay + is_rare
            self.scoring.recent_peak = max(self.scoring.recent_peak * peak_decay, rare_evidence)
        if is_novel:
            return 1 - 0.25 / sqrt(novel_evidence / novel_threshold)
        return 0.74 - 0.24 / sqrt(rare_evidence / rare_threshold) if is_rare else 0

    cdef double compute_rare_threshold(self, double base_threshold) noexcept nogil:
        """Raise `base_threshold` towards the recent peak evidence, as far as the fatigue allows.

        A series with many outliers then raises alarms only for its strongest ones, and an event
        that recurs with the same strength raises one every time.
        """
        cdef const ScoringConstants* constants = &self.constants
        cdef double fatigue = constants.rare_fatigue * self.scoring.rare.fatigue
        cdef double min_increase = self.fatigue_gain * min(fatigue, constants.min_fatigue)
        cdef double max_increase = self.fatigue_gain * min(fatigue, constants.max_fatigue)
        cdef double peak_ratio = constants.peak_fraction * self.scoring.recent_peak / base_threshold
        return base_threshold * min(max(peak_ratio, 1 + min_increase), 1 + max_increase)

    cdef double update_grade(self, double magnitude) noexcept nogil:
        """Return a score below 0.49, which stays high through a lasting fault."""
        cdef double[GRADE_COUNT] rates = [1, 1. / 4, 1. / 32, 1. / 256]
        cdef double* averages = self.scoring.mean_magnitudes
        cdef double mixture = 0
        cdef int i
        for i in range(GRADE_COUNT):
            averages[i] += rates[i] * (magnitude - averages[i])
            mixture += self.constants.time_weights[i] * averages[i]
        return 0.49 * mixture / (mixture + 0.5)
