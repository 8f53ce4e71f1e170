# The state of one belief node, and the caches that are derived from it.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memset

from common.floats cimport gather_table


cdef enum:
    POINT_BITS = 22  # the low bits of a route key, which hold the next point
    POINT_MASK = (1 << POINT_BITS) - 1
    PREDECESSOR_MASK = 511  # the bits of the previous point that a route key holds
    POINT_BLOCK = 64  # arrays by point are padded to a multiple of this
    VECTOR_LENGTH = 16  # floats in the widest SIMD vector
    MAX_CHAIN_INPUT_POINTS = 4


cdef enum:  # a node runs two forward recursions
    BOTTOM_UP_TRACK  # on its bottom-up input and votes
    TOP_DOWN_TRACK  # also on its parents' messages and its label
    TRACK_COUNT


cdef struct Dimensions:
    int max_points
    int capacity  # `max_points`, padded to POINT_BLOCK
    int group_count
    int successor_count, route_count  # slots per point
    int value_count, child_count  # a point is a pattern of values, and one group per child
    int table_size  # entries in one child's table: its groups, "any group", and padding


cdef struct Progress:  # one row of the "progress" state; the field order is stored
    int64_t point_count
    int64_t previous_point  # of the previous learning step, or -1
    int64_t second_previous_point
    int64_t recycle_cursor  # the next candidate for recycling
    int64_t learning_step_count
    int64_t last_regroup_step  # `learning_step_count` at the last regrouping
    int64_t new_point_count  # since the last regrouping
    int64_t is_supervised  # labels have set the groups
    int64_t had_input  # at the previous step


cdef struct ChainInput:  # the arguments from which a track's forecast was computed
    int point_count  # -1 if unknown, or more than MAX_CHAIN_INPUT_POINTS
    int32_t previous_best_point
    int32_t[MAX_CHAIN_INPUT_POINTS] points
    float[MAX_CHAIN_INPUT_POINTS] shares
    bint is_steady  # they repeated at the last step, so that the forecast did not change


cdef struct Node:
    Progress* progress
    float* patterns  # (max_points, value_count)
    uint16_t* child_groups  # (max_points, child_count)
    uint16_t* point_groups  # (capacity,)
    int32_t* visit_counts  # (capacity,)
    uint8_t* credits  # (capacity,): see `allocate_point`
    int32_t* successors  # (max_points, successor_count)
    float* transition_counts  # (max_points, successor_count): the slots in use come first
    int32_t* route_keys  # (max_points, route_count): see `pack_route_key`
    float* route_counts  # (max_points, route_count)
    float* forecasts  # (TRACK_COUNT, capacity): the probability of each point at the next step
    float* forecast_masses  # (TRACK_COUNT,): the sum of each forecast
    int32_t* previous_best_points  # (TRACK_COUNT,): the most probable at the previous step, or -1
    # Caches, derived from the fields above.
    float* pattern_columns  # (value_count, capacity)
    uint16_t* child_group_columns  # (capacity / POINT_BLOCK, child_count, POINT_BLOCK)
    float* squared_norms  # (capacity,): of the patterns
    float* transition_scales  # (capacity,): 1 / the transitions out of a point, or 0
    float* priors  # (capacity,): P(point | its group) / the number of non-empty groups
    int64_t* group_visit_counts  # (group_count,)
    ChainInput* chain_inputs  # (TRACK_COUNT,)


cdef inline int pad_to_block(int point_count) noexcept nogil:
    return (point_count + POINT_BLOCK - 1) & ~(POINT_BLOCK - 1)


cdef inline int pad_to_vector(int count) noexcept nogil:
    return (count + VECTOR_LENGTH - 1) & ~(VECTOR_LENGTH - 1)


cdef inline int get_padded_point_count(const Node* node) noexcept nogil:
    return pad_to_block(node.progress.point_count)


cdef inline int32_t pack_route_key(int64_t previous_point, int32_t next_point) noexcept nogil:
    """Return the key of a route: a second-order transition through the point that stores it.

    Few points precede any one point, so the low bits of `previous_point` distinguish them.
    """
    return (previous_point & PREDECESSOR_MASK) << POINT_BITS | next_point


cdef inline uint16_t* get_child_group_block(
    const Node* node, const Dimensions* dims, Py_ssize_t block
) noexcept nogil:
    """Return the children's groups in one block of points, as (child_count, POINT_BLOCK)."""
    return node.child_group_columns + block * dims.child_count * POINT_BLOCK


cdef inline void forget_chain_inputs(Node* node) noexcept nogil:
    cdef int track
    for track in range(TRACK_COUNT):
        node.chain_inputs[track].point_count = -1
        node.chain_inputs[track].is_steady = False


cdef inline void update_pattern_cache(
    Node* node, const Dimensions* dims, Py_ssize_t point
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float value, squared_norm = 0
    for i in range(dims.value_count):
        value = node.patterns[point * dims.value_count + i]
        node.pattern_columns[i * dims.capacity + point] = value
        squared_norm += value * value
    node.squared_norms[point] = squared_norm
    cdef uint16_t* block = get_child_group_block(node, dims, point // POINT_BLOCK)
    for i in range(dims.child_count):
        block[i * POINT_BLOCK + point % POINT_BLOCK] = (
            node.child_groups[point * dims.child_count + i]
        )


cdef inline void update_transition_scale(
    Node* node, const Dimensions* dims, Py_ssize_t point
) noexcept nogil:
    cdef const float* counts = node.transition_counts + point * dims.successor_count
    cdef float total = 0
    cdef int slot = 0
    while slot < dims.successor_count and counts[slot] > 0:
        total += counts[slot]
        slot += 1
    node.transition_scales[point] = 1 / total if slot else 0


cdef inline void update_group_visit_counts(Node* node, const Dimensions* dims) noexcept nogil:
    cdef int point
    memset(node.group_visit_counts, 0, sizeof(int64_t) * dims.group_count)
    for point in range(node.progress.point_count):
        node.group_visit_counts[node.point_groups[point]] += node.visit_counts[point]


cdef inline void update_priors(
    Node* node, const Dimensions* dims, float* group_scratch
) noexcept nogil:
    cdef int i, nonempty_count = 0, group_count = dims.group_count
    cdef int padded_count = get_padded_point_count(node)
    cdef float* priors = node.priors
    cdef const int32_t* visit_counts = node.visit_counts
    cdef const int64_t* group_visit_counts = node.group_visit_counts
    for i in range(group_count):
        nonempty_count += group_visit_counts[i] > 0
    for i in range(group_count):
        group_scratch[i] = <float>1 / <float>max(group_visit_counts[i] * nonempty_count, 1)
    gather_table(priors, group_scratch, group_count, node.point_groups, padded_count)
    for i in range(padded_count):
        priors[i] *= visit_counts[i]
