# Sparse probability distributions over the pattern of the next step.

cdef enum:  # values of a slot other than a pattern
    SLOT_SAME = -1  # the current hold continues
    SLOT_UNKNOWN = -2  # a pattern that was evicted or never learned


cdef struct Distribution:
    int context_index  # the context that it was estimated from
    int count
    int jitter  # of that context's durations, in steps
    float weight  # the number of holds that support it
    int[MAX_OUTCOMES + 2] slots
    float[MAX_OUTCOMES + 2] probabilities


cdef inline void clear_distribution(Distribution* distribution, int jitter) noexcept nogil:
    distribution.count = 0
    distribution.weight = 0
    distribution.jitter = jitter


cdef inline float get_probability(const Distribution* distribution, int slot) noexcept nogil:
    cdef int i
    for i in range(distribution.count):
        if distribution.slots[i] == slot:
            return distribution.probabilities[i]
    return 0


cdef inline void add_weight(Distribution* distribution, int slot, float weight) noexcept nogil:
    """Add `weight` to `slot`. The caller normalizes the probabilities afterwards."""
    cdef int i = 0
    if weight <= 0:
        return
    while i < distribution.count and distribution.slots[i] != slot:
        i += 1
    if i == distribution.count:
        distribution.slots[i] = slot
        distribution.probabilities[i] = 0
        distribution.count += 1
    distribution.probabilities[i] += weight
    distribution.weight += weight


cdef inline bint differs_significantly(
    const Distribution* longer, const Distribution* shorter
) noexcept nogil:
    """Return whether a G-test separates a longer context's counts from a shorter context's."""
    cdef double divergence = 0
    cdef int i
    for i in range(longer.count):
        divergence += longer.probabilities[i] * log_double(
            longer.probabilities[i] / max(get_probability(shorter, longer.slots[i]), 1e-4)
        )
    return longer.weight >= 4 and longer.weight * divergence > 6 + shorter.count
