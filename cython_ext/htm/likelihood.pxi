# The anomaly likelihood: the normal CDF of the smoothed raw anomaly, fitted to its own history.

cdef enum:
    ANOMALY_SCALE = 65536  # represents a raw anomaly of 1.0; integers keep running sums exact


cdef struct LikelihoodSums:
    int64_t episode_step, recent_sum
    int64_t learning_step_count, history_sum, history_square_sum


cdef inline double compute_normal_tail(double z) noexcept nogil:
    """Return P(Z > z) for z >= 0, to a relative error of 0.2% (Borjesson and Sundberg)."""
    cdef double sqrt_two_pi = 2.5066282746310002
    return exp_double(-z * z / 2) / (0.661 * z + 0.339 * sqrt(z * z + 5.51)) / sqrt_two_pi


@cython.final
cdef class LikelihoodKernel(Module):
    cdef LikelihoodSums* sums
    cdef int32_t* recent  # a ring buffer of `smoothing` raw anomalies
    cdef int32_t* history  # a ring buffer of `window` smoothed anomalies
    cdef int smoothing, window, warm_up
    cdef double min_mean, min_variance
    cdef readonly double likelihood

    cdef initialize(self, model, layout):
        self.smoothing = model.smoothing
        self.window = model.window
        self.warm_up = model.warm_up
        self.min_mean = model.min_mean
        self.min_variance = model.min_variance
        self.sums = <LikelihoodSums*>self.bind_state(
            "sums", (sizeof(LikelihoodSums) // 8,), "int64"
        )
        self.recent = <int32_t*>self.bind_state("recent", (self.smoothing,), "int32")
        self.history = <int32_t*>self.bind_state("history", (self.window,), "int32")
        self.check_range("sums", "episode step", self.sums.episode_step, 0, COUNTER_LIMIT)
        self.check_range("sums", "step count", self.sums.learning_step_count, 0, COUNTER_LIMIT)
        self.outputs[0] = Output(&self.anomaly, 1)
        self.outputs[1] = Output(&self.likelihood, 1)

    cdef int clear_activity(self) except -1 nogil:
        self.sums.episode_step = 0
        self.sums.recent_sum = 0
        memset(self.recent, 0, sizeof(int32_t) * self.smoothing)
        return 0

    cdef int compute_step(self, bint learn) except -1 nogil:
        cdef LikelihoodSums* sums = self.sums
        if not isfinite(self.values[0]):
            self.likelihood = 0.5
            self.anomaly = 0
            return 0
        cdef int32_t raw = <int32_t>(min(max(self.values[0], 0), 1) * ANOMALY_SCALE + 0.5)
        cdef int32_t* oldest = self.recent + sums.episode_step % self.smoothing
        sums.recent_sum += raw - oldest[0]
        oldest[0] = raw
        sums.episode_step += 1
        cdef int64_t smoothed = sums.recent_sum // min(sums.episode_step, self.smoothing)
        cdef double tail = 0.5, log_min_tail = -23.025850929940457  # log(1e-10)
        if sums.learning_step_count >= self.warm_up:
            tail = self.compute_tail_probability(smoothed)
        self.likelihood = 1 - tail
        # Adding 0.0 converts -0.0 to 0.0.
        self.anomaly = <float>min(log_double(max(tail, 1e-10)) / log_min_tail + 0.0, 1)
        if learn:
            oldest = self.history + sums.learning_step_count % self.window
            sums.history_sum += smoothed - oldest[0]
            sums.history_square_sum += smoothed * smoothed - <int64_t>oldest[0] * oldest[0]
            oldest[0] = smoothed
            sums.learning_step_count += 1
        return 0

    cdef inline double compute_tail_probability(self, int64_t smoothed) noexcept nogil:
        """Return the probability of exceeding `smoothed` under a normal fit to `history`."""
        cdef double count = min(self.sums.learning_step_count, self.window)
        cdef double mean = self.sums.history_sum / count / ANOMALY_SCALE
        cdef int64_t square_sum = self.sums.history_square_sum
        cdef double mean_square = square_sum / count / ANOMALY_SCALE / ANOMALY_SCALE
        cdef double z = <double>smoothed / ANOMALY_SCALE - max(mean, self.min_mean)
        z /= sqrt(max(mean_square - mean * mean, self.min_variance))
        cdef double tail = min(compute_normal_tail(fabs(z)), 0.5)
        return tail if z > 0 else 1 - tail
