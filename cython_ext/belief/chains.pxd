# What a belief node derives from a distribution over its points: the forecast of its Markov chain,
# a distribution over groups, a mean pattern, and the messages to its children.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from belief.node cimport (
    MAX_CHAIN_INPUT_POINTS, POINT_MASK, TRACK_COUNT, VECTOR_LENGTH, ChainInput, Dimensions, Node,
    forget_chain_inputs, get_padded_point_count, pack_route_key
)
from belief.observation cimport CHILD_SOURCE, InputSource, Observation
from common.floats cimport ALL_BITS, SparseDistribution, float_to_bits, match_range, rescale_floats
from common.simd cimport count_trailing_zeros, prefetch


cdef inline void clear_forecasts(Node* node, const Dimensions* dims) noexcept nogil:
    cdef int track
    forget_chain_inputs(node)
    for track in range(TRACK_COUNT):
        node.previous_best_points[track] = -1
        if node.forecast_masses[track]:
            memset(node.forecasts + track * dims.capacity, 0, sizeof(float) * dims.capacity)
            node.forecast_masses[track] = 0


cdef inline bint refresh_chain_input(
    ChainInput* previous, const SparseDistribution* distribution, int32_t previous_best_point
) noexcept nogil:
    """Store the arguments in `previous`, and return whether it already held them."""
    cdef int i
    cdef bint is_equal = previous.point_count == distribution.n
    is_equal &= previous.previous_best_point == previous_best_point
    previous.previous_best_point = previous_best_point
    previous.point_count = distribution.n if distribution.n <= MAX_CHAIN_INPUT_POINTS else -1
    for i in range(previous.point_count):
        is_equal &= previous.points[i] == distribution.items[i]
        is_equal &= previous.shares[i] == distribution.shares[i]
        previous.points[i] = distribution.items[i]
        previous.shares[i] = distribution.shares[i]
    previous.is_steady = is_equal
    return is_equal


cdef inline void advance_chain(
    Node* node, const Dimensions* dims, const SparseDistribution* distribution, int track
) noexcept nogil:
    """Set the forecast of `track` to `distribution`, advanced by one transition.

    Routes from the previous most probable point are weighted by their counts, and the first-order
    transitions together by 1. This preserves the direction of a motion.
    """
    cdef float* forecast = node.forecasts + track * dims.capacity
    cdef Py_ssize_t successor_count = dims.successor_count, route_count = dims.route_count
    cdef Py_ssize_t searched_count = route_count if node.previous_best_points[track] >= 0 else 0
    cdef Py_ssize_t i, vector, slot, point, first_route
    cdef int32_t key = pack_route_key(node.previous_best_points[track], 0), best_point = -1
    cdef uint64_t matches, remaining  # one bit per route slot
    cdef float probability, total_count, max_probability = 0, mass = 0
    if refresh_chain_input(
        node.chain_inputs + track, distribution, node.previous_best_points[track]
    ):
        return
    for i in range(distribution.n):
        point = distribution.items[i]
        prefetch(node.route_keys + point * route_count)
        prefetch(node.route_counts + point * route_count)
        prefetch(node.successors + point * successor_count)
        prefetch(node.transition_counts + point * successor_count)
    memset(forecast, 0, sizeof(float) * get_padded_point_count(node))
    for i in range(distribution.n):
        point = distribution.items[i]
        probability = distribution.shares[i]
        if probability > max_probability:
            best_point = point
            max_probability = probability
        if not node.transition_scales[point]:
            continue
        mass += probability
        first_route = point * route_count
        matches = 0
        for vector in range(searched_count // VECTOR_LENGTH):
            slot = vector * VECTOR_LENGTH
            matches |= match_range(
                node.route_keys + first_route + slot, ALL_BITS - POINT_MASK, key, key
            ) << slot
        total_count = 1
        remaining = matches
        while remaining:
            total_count += node.route_counts[first_route + count_trailing_zeros(remaining)]
            remaining &= remaining - 1
        probability /= total_count
        while matches:
            slot = first_route + count_trailing_zeros(matches)
            forecast[node.route_keys[slot] & POINT_MASK] += probability * node.route_counts[slot]
            matches &= matches - 1
        probability *= node.transition_scales[point]
        for slot in range(point * successor_count, (point + 1) * successor_count):
            if node.transition_counts[slot] <= 0:
                break
            forecast[node.successors[slot]] += probability * node.transition_counts[slot]
    node.forecast_masses[track] = mass
    node.previous_best_points[track] = best_point


cdef inline void sample_point(SparseDistribution* distribution, float uniform) noexcept nogil:
    """Collapse `distribution` to one point, chosen by `uniform`, a random number in [0, 1)."""
    cdef int i = 0
    if not distribution.n:
        return
    while i < distribution.n - 1 and uniform >= distribution.shares[i]:
        uniform -= distribution.shares[i]
        i += 1
    distribution.items[0] = distribution.items[i]
    distribution.shares[0] = 1
    distribution.n = 1


cdef inline int sum_by_group(
    const Node* node, const Dimensions* dims, const SparseDistribution* distribution, float* sums
) noexcept nogil:
    """Fill `sums` by group. Return the first most probable group, or -1 if there is no point."""
    cdef int64_t max_key = 0  # the bits of a sum, above 16 bits of the complemented group
    cdef int i, group
    memset(sums, 0, sizeof(float) * dims.group_count)
    for i in range(distribution.n):
        group = node.point_groups[distribution.items[i]]
        sums[group] += distribution.shares[i]
        max_key = max(max_key, <int64_t>float_to_bits(sums[group]) << 16 | (0xFFFF - group))
    return 0xFFFF - (max_key & 0xFFFF) if distribution.n else -1


cdef inline void compute_mean_pattern(
    const Node* node, const Dimensions* dims, const SparseDistribution* distribution, float* mean
) noexcept nogil:
    cdef Py_ssize_t value_count = dims.value_count, vector, start, i, j
    cdef Py_ssize_t tail_start = value_count & ~(VECTOR_LENGTH - 1)
    cdef const float* pattern
    cdef float[VECTOR_LENGTH] sums  # held in registers
    for vector in range(value_count // VECTOR_LENGTH):
        start = vector * VECTOR_LENGTH
        for j in range(VECTOR_LENGTH):
            sums[j] = 0
        for i in range(distribution.n):
            pattern = node.patterns + distribution.items[i] * value_count + start
            for j in range(VECTOR_LENGTH):
                sums[j] += distribution.shares[i] * pattern[j]
        memcpy(mean + start, sums, sizeof(sums))
    if tail_start == value_count:
        return
    for j in range(tail_start, value_count):
        mean[j] = 0
    for i in range(distribution.n):
        pattern = node.patterns + distribution.items[i] * value_count
        for j in range(tail_start, value_count):
            mean[j] += distribution.shares[i] * pattern[j]


cdef inline void write_child_messages(
    const Node* node,
    const Dimensions* dims,
    const Observation* observation,
    const SparseDistribution* distribution,
    float smoothing,
    bint exclude_child_evidence,
    float* sums,
    Py_ssize_t output_index,
) noexcept nogil:
    """Write each child's distribution over its groups, of which `smoothing` is uniform.

    `exclude_child_evidence` first divides by the child's own likelihoods, as belief propagation
    requires. `sums` is scratch memory of shape (child_count, table_size).
    """
    cdef const InputSource* source
    cdef const uint16_t* child_groups
    cdef const float* likelihoods = observation.likelihoods
    cdef float* message
    cdef float total, uniform, scale
    cdef Py_ssize_t child_count = dims.child_count, table_size = dims.table_size, i, child
    cdef int group, group_count
    memset(sums, 0, sizeof(float) * child_count * table_size)
    for i in range(distribution.n):
        child_groups = node.child_groups + distribution.items[i] * child_count
        for child in range(child_count):
            sums[child * table_size + child_groups[child]] += distribution.shares[i]
    for i in range(observation.source_count):
        source = observation.sources + i
        if source.kind != CHILD_SOURCE:
            continue
        group_count = source.feed.width
        for child in range(source.feed.fan_in):
            message = source.messages + (output_index * source.feed.fan_in + child) * group_count
            total = 1
            if distribution.n and exclude_child_evidence:
                total = 0
                for group in range(group_count + 1):
                    sums[group] /= likelihoods[group]
                    total += sums[group]
            scale = (1 - smoothing) / total
            # sums[group_count] belongs to the points that accept any group of this child.
            uniform = (smoothing + scale * sums[group_count] if distribution.n else 1) / group_count
            rescale_floats(message, sums, group_count, scale, uniform, False)
            sums += table_size
            likelihoods += table_size
