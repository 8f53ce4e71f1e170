# Comparing an observation with a node's points. A point's cost is -log of its likelihood.

from libc.math cimport INFINITY
from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memset

from belief.node cimport (
    POINT_BLOCK, Dimensions, Node, get_child_group_block, get_padded_point_count
)
from belief.observation cimport Observation
from common.exp_log cimport EXP_NEGATIVE_LIMIT, exp_negative, log_negative
from common.floats cimport (
    accumulate_table_64, clamp_nonnegative, find_argmin, find_min, prepare_table
)


cdef enum:
    PRUNING_INTERVAL = 4  # children that are added between two tests of a block


cdef inline void compute_squared_distances(
    const Observation* observation, const Node* node, const Dimensions* dims, float* distances
) noexcept nogil:
    """Fill `distances` by point. For binary input, the work is proportional to the active count."""
    cdef int point, padded_count = get_padded_point_count(node)
    cdef Py_ssize_t i
    cdef const float* column = node.squared_norms
    cdef float value = observation.active_count
    if observation.is_binary:
        for point in range(padded_count):
            distances[point] = column[point] + value
        for i in range(observation.active_count):
            column = (
                node.pattern_columns + <Py_ssize_t>observation.active_indices[i] * dims.capacity
            )
            for point in range(padded_count):
                distances[point] -= column[point] + column[point]
        return
    memset(distances, 0, sizeof(float) * padded_count)
    for i in range(dims.value_count):
        if observation.mask[i]:
            column = node.pattern_columns + i * dims.capacity
            value = observation.values[i]
            for point in range(padded_count):
                distances[point] += (column[point] - value) * (column[point] - value)


cdef inline void add_child_costs(
    const Observation* observation, const Node* node, const Dimensions* dims, int likely_point,
    float* costs
) noexcept nogil:
    """Add the children's costs, block by block, starting with the block of `likely_point`.

    Costs only grow, so a block is abandoned once all of its points have a likelihood of 0.
    """
    cdef Py_ssize_t _, i, child, block, block_count = get_padded_point_count(node) // POINT_BLOCK
    cdef const float* likelihoods = observation.likelihoods
    cdef const uint16_t* groups
    cdef float* tables = observation.child_costs
    cdef float[POINT_BLOCK] sums
    cdef float max_cost = INFINITY
    for i in range(dims.child_count * dims.table_size):
        tables[i] = log_negative(likelihoods[i])
    for child in range(dims.child_count):
        prepare_table(tables + child * dims.table_size, observation.child_group_counts[child] + 1)
    block = likely_point // POINT_BLOCK
    for _ in range(block_count):
        groups = get_child_group_block(node, dims, block)
        memcpy(sums, costs + block * POINT_BLOCK, sizeof(sums))
        for child in range(dims.child_count):
            if observation.child_groups[child] < observation.child_group_counts[child]:
                accumulate_table_64(
                    sums,
                    tables + child * dims.table_size,
                    observation.child_group_counts[child] + 1,
                    groups + child * POINT_BLOCK,
                )
            if (child + 1) % PRUNING_INTERVAL == 0 and find_min(sums, POINT_BLOCK) > max_cost:
                break
        memcpy(costs + block * POINT_BLOCK, sums, sizeof(sums))
        if dims.child_count > PRUNING_INTERVAL:  # the factor allows for rounding
            max_cost = min(
                max_cost, (find_min(sums, POINT_BLOCK) + EXP_NEGATIVE_LIMIT) * <float>1.001
            )
        block = block + 1 if block + 1 < block_count else 0


cdef inline int compute_costs(
    const Observation* observation, const Node* node, const Dimensions* dims, int likely_point,
    float* costs
) noexcept nogil:
    """Fill `costs` by point, and return the point of lowest cost. `node` must have a point.

    A cost that exceeds the lowest by EXP_NEGATIVE_LIMIT may be understated, but still does so.
    `likely_point` is any of the node's points, and affects only the speed.
    """
    cdef int point, padded_count = get_padded_point_count(node)
    cdef float precision = observation.precision
    cdef float* last_block = costs + padded_count - POINT_BLOCK
    cdef int last_block_count = node.progress.point_count - (padded_count - POINT_BLOCK)
    if dims.value_count:
        compute_squared_distances(observation, node, dims, costs)
        for point in range(padded_count):
            costs[point] = clamp_nonnegative(costs[point] * precision)
    else:
        memset(costs, 0, sizeof(float) * padded_count)
    for point in range(POINT_BLOCK):  # a fixed length, so that it vectorises
        last_block[point] = last_block[point] if point < last_block_count else INFINITY
    if dims.child_count:
        add_child_costs(observation, node, dims, likely_point, costs)
    return find_argmin(costs, padded_count)


cdef inline void convert_costs_to_likelihoods(
    const Node* node, float* costs, float min_cost
) noexcept nogil:
    """Replace each cost by its likelihood, relative to that of `min_cost`."""
    cdef Py_ssize_t _, point
    for _ in range(get_padded_point_count(node) // POINT_BLOCK):
        if find_min(costs, POINT_BLOCK) - min_cost >= EXP_NEGATIVE_LIMIT:
            memset(costs, 0, sizeof(float) * POINT_BLOCK)
        else:
            for point in range(POINT_BLOCK):
                costs[point] = exp_negative(clamp_nonnegative(costs[point] - min_cost))
        costs += POINT_BLOCK


cdef inline float compute_squared_distance(
    const Observation* observation, const Node* node, const Dimensions* dims, Py_ssize_t point
) noexcept nogil:
    """Return the squared distance to the pattern of `point`, over the observed values."""
    cdef const float* pattern = node.patterns + point * dims.value_count
    cdef float difference, total = 0
    cdef int i
    for i in range(dims.value_count):
        difference = pattern[i] - observation.values[i]
        total += observation.mask[i] * difference * difference
    return total


cdef inline int count_mismatched_children(
    const Observation* observation, const Node* node, const Dimensions* dims, Py_ssize_t point
) noexcept nogil:
    """Return how many children find another group more probable than the one in `point`."""
    cdef const uint16_t* stored_groups = node.child_groups + point * dims.child_count
    cdef const float* likelihoods
    cdef int child, count = 0
    for child in range(dims.child_count):
        likelihoods = observation.likelihoods + child * dims.table_size
        count += likelihoods[stored_groups[child]] < likelihoods[observation.child_groups[child]]
    return count
