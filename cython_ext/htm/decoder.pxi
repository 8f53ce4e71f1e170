# The classifier and n-step predictor: online softmax regression over the labels seen so far.

cpdef enum:
    DECODER_LABEL_OUTPUT
    DECODER_CHANCE_OUTPUT
    DECODER_MEDIAN_OUTPUT
    DECODER_PROBABILITIES_OUTPUT  # not a port

cdef enum:
    LABEL_BLOCK = 16  # weights are allocated and summed for this many labels at a time


cdef struct DecoderCounters:
    int64_t label_count, episode_step


@cython.final
cdef class DecoderKernel(Module):
    """With a horizon of 0, it predicts before it learns, so a label cannot leak into its output."""

    cdef float* weights  # (blocks, inputs, LABEL_BLOCK)
    cdef double* labels
    cdef DecoderCounters* counters
    cdef uint8_t* input_history  # (horizon, padded inputs): a ring buffer of input flags
    cdef float* probabilities  # by label
    cdef float* training_probabilities
    cdef int32_t* past_indices
    cdef double best_label, best_probability, median
    cdef double resolution  # 0 for categorical labels
    cdef float learning_rate
    cdef int horizon, max_labels, blur

    cdef initialize(self, model, layout):
        self.horizon = model.steps
        self.max_labels = model.max_labels
        self.learning_rate = model.rate
        self.resolution = model.resolution or 0
        self.blur = model.blur
        self.weights = <float*>self.bind_state(
            "weights", (1, layout.inputs, LABEL_BLOCK), "float32", True
        )
        self.labels = <double*>self.bind_state("labels", (1, LABEL_BLOCK), "float64", True)
        self.counters = <DecoderCounters*>self.bind_state(
            "tally", (sizeof(DecoderCounters) // 8,), "int64"
        )
        self.input_history = <uint8_t*>self.bind_state(
            "history", (self.horizon, pad_length(layout.inputs)), "uint8"
        )
        block_count = self.get_row_count("labels")
        label_capacity = min(LABEL_BLOCK * block_count, self.max_labels)
        self.check_range(
            "weights", "block count", self.get_row_count("weights"), block_count, block_count + 1
        )
        self.check_range("tally", "episode step", self.counters.episode_step, 0, COUNTER_LIMIT)
        self.check_range("tally", "label count", self.counters.label_count, 0, label_capacity + 1)
        self.probabilities = <float*>self.allocate_scratch(4 * pad_length(self.max_labels))
        self.training_probabilities = <float*>self.allocate_scratch(4 * pad_length(self.max_labels))
        self.past_indices = <int32_t*>self.allocate_scratch(4 * layout.inputs)
        self.outputs[DECODER_LABEL_OUTPUT] = Output(&self.best_label, 1)
        self.outputs[DECODER_CHANCE_OUTPUT] = Output(&self.best_probability, 1)
        self.outputs[DECODER_MEDIAN_OUTPUT] = Output(&self.median, 1)
        self.outputs[DECODER_PROBABILITIES_OUTPUT] = Output(self.probabilities, 0)

    cdef int clear_activity(self) except -1 nogil:
        self.counters.episode_step = 0
        return 0

    def infer_label(self, active):
        """Set the outputs for the bit indices `active`, without changing the state."""
        load_bit_set(&self.input, active)
        self.compute_outputs()

    cdef int compute_step(self, bint learn) except -1 nogil:
        cdef uint8_t* past_flags = NULL
        cdef int past_count, width = self.input.width
        learn = learn and self.inhibition == INHIBIT_NOTHING and isfinite(self.values[0])
        if self.horizon:
            past_flags = self.input_history
            past_flags += self.counters.episode_step % self.horizon * pad_length(width)
            if learn and self.counters.episode_step >= self.horizon:
                past_count = list_set_flags(past_flags, width, self.past_indices)
                self.train_weights(self.past_indices, past_count)
            memcpy(past_flags, self.input.flags, width)
            self.counters.episode_step += 1
        self.compute_outputs()
        if learn and not self.horizon:
            self.train_weights(self.input.indices, self.input.count)
        return 0

    cdef void compute_outputs(self) noexcept nogil:
        cdef int i, best = 0, label_count = self.counters.label_count
        self.compute_softmax(self.input.indices, self.input.count, self.probabilities)
        for i in range(label_count):
            best = i if self.probabilities[i] > self.probabilities[best] else best
        cdef double median = self.compute_median() if self.resolution else NAN
        self.best_label = self.labels[best] if label_count else NAN
        self.best_probability = self.probabilities[best] if label_count else 0
        self.median = median if isfinite(median) else self.best_label
        self.outputs[DECODER_PROBABILITIES_OUTPUT].count = label_count

    cdef double compute_median(self) noexcept nogil:
        """Return the median of `probabilities`, interpolated within its bucket, or NaN."""
        cdef const float* probabilities = self.probabilities
        cdef int i, k, label_count = self.counters.label_count
        cdef double below, median = NAN
        for i in range(label_count):
            below = 0
            for k in range(label_count):
                below += probabilities[k] * (self.labels[k] < self.labels[i])
            if below <= 0.5 < below + probabilities[i]:
                median = self.labels[i] + self.resolution * ((0.5 - below) / probabilities[i] - 0.5)
        return median

    cdef inline float* get_weights(self, int block, int bit) noexcept nogil:
        return self.weights + (<Py_ssize_t>block * self.input.width + bit) * LABEL_BLOCK

    cdef void compute_softmax(
        self, const int32_t* active, int active_count, float* result
    ) noexcept nogil:
        cdef int block, i, lane, label_count = self.counters.label_count
        cdef float[LABEL_BLOCK] logits
        cdef const float* row
        cdef float max_logit = -1e30, total = 0
        for block in range((label_count + LABEL_BLOCK - 1) // LABEL_BLOCK):
            memset(logits, 0, sizeof(logits))
            for i in range(active_count):
                row = self.get_weights(block, active[i])
                for lane in range(LABEL_BLOCK):
                    logits[lane] += row[lane]
            memcpy(result + block * LABEL_BLOCK, logits, sizeof(logits))
        for i in range(label_count):
            max_logit = max(max_logit, result[i])
        for i in range(label_count):
            result[i] = <float>exp_double(result[i] - max_logit)
            total += result[i]
        for i in range(label_count):
            result[i] /= total

    cdef int train_weights(self, const int32_t* active, int active_count) except -1 nogil:
        """Take one gradient step that associates `active` with the label in `values[0]`."""
        cdef double label = self.values[0]
        if self.resolution:
            label = floor(label / self.resolution + 0.5) * self.resolution
        cdef int i, block, lane, true_index = 0
        while true_index < self.counters.label_count and self.labels[true_index] != label:
            true_index += 1
        if true_index == self.counters.label_count:
            self.add_label(label)
        cdef int label_count = self.counters.label_count
        cdef float target_sum = 0, step_size = self.learning_rate / max(active_count, 1)
        cdef float[LABEL_BLOCK] deltas
        cdef float* predicted = self.training_probabilities
        cdef float* row
        self.compute_softmax(active, active_count, predicted)
        if label_count == 1:
            predicted[0] = self.compute_first_label_probability(active, active_count)
        for i in range(label_count):
            target_sum += self.compute_target(i, true_index)
        for block in range((label_count + LABEL_BLOCK - 1) // LABEL_BLOCK):
            for lane in range(LABEL_BLOCK):
                i = block * LABEL_BLOCK + lane
                deltas[lane] = (
                    step_size * (self.compute_target(i, true_index) / target_sum - predicted[i])
                    if i < label_count else 0
                )
            for i in range(active_count):
                row = self.get_weights(block, active[i])
                for lane in range(LABEL_BLOCK):
                    row[lane] += deltas[lane]
        return 0

    cdef float compute_first_label_probability(
        self, const int32_t* active, int active_count
    ) noexcept nogil:
        """Return the probability of the only label against a future one, whose weights are 0.

        A softmax over one label is always 1, so it has no gradient, and nothing would be learned.
        """
        cdef float logit = 0
        cdef int i
        for i in range(active_count):
            logit += self.get_weights(0, active[i])[0]
        return <float>(1 / (1 + exp_double(-max(logit, 0))))

    cdef inline float compute_target(self, int index, int true_index) noexcept nogil:
        """Return an unnormalized target: one-hot, or triangular if there is a resolution."""
        if index == true_index:
            return 1 + self.blur
        if not self.resolution:
            return 0
        cdef double distance = fabs(self.labels[index] - self.labels[true_index]) / self.resolution
        return max(1 + self.blur - distance, 0)

    cdef int add_label(self, double label) except -1 with gil:
        if self.counters.label_count == self.max_labels:
            raise InputError(
                f"there are over {self.max_labels:,} different labels; increase max_labels or, "
                "for measurements, increase resolution"
            )
        block_count = self.get_row_count("labels")
        if self.counters.label_count == LABEL_BLOCK * block_count:
            self.weights = <float*>self.grow_state("weights", block_count + 1, "float32")
            self.labels = <double*>self.grow_state("labels", block_count + 1, "float64")
        self.labels[self.counters.label_count] = label
        self.counters.label_count += 1
        return 0
