# The bias on a node's groups: the product of factors from votes, parents' messages and a label.

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from belief.chains cimport sum_by_group
from belief.context cimport InferenceCache, StepContext
from belief.node cimport TOP_DOWN_TRACK, Node, get_padded_point_count, pad_to_vector
from belief.observation cimport compare_and_copy
from common.feeds cimport Feed, get_unit_offset
from common.floats cimport find_max, gather_table, rescale_floats, sparsify_weights


cdef extern from * nogil:
    float MIN_BIAS "((float)1e-12)"  # so that no product of biases excludes every point


cdef inline void multiply_bias(
    StepContext* context, const float* factors, bint has_bias
) noexcept nogil:
    """Multiply `group_biases`, or ones if not `has_bias`, by `factors`. Scale the maximum to 1."""
    cdef float* biases = context.group_biases
    cdef float* padded_factors = context.group_scratch
    cdef int group, group_count = context.dims.group_count
    cdef float scale
    rescale_floats(padded_factors, factors, group_count, 1, 0, True)
    for group in range(pad_to_vector(group_count)):
        biases[group] = (
            max(MIN_BIAS, padded_factors[group]) * (biases[group] if has_bias else <float>1)
        )
    scale = <float>1 / find_max(biases, group_count)
    for group in range(pad_to_vector(group_count)):
        biases[group] = max(MIN_BIAS, biases[group] * scale)


cdef inline void update_point_biases(StepContext* context, const Node* node) noexcept nogil:
    cdef int group_count = context.dims.group_count
    memcpy(context.lookup_scratch, context.group_biases, sizeof(float) * pad_to_vector(group_count))
    gather_table(
        context.point_biases,
        context.lookup_scratch,
        group_count,
        node.point_groups,
        get_padded_point_count(node),
    )


cdef inline bint apply_votes(StepContext* context, Py_ssize_t node_index) noexcept nogil:
    """Initialise the bias from the votes. Return False if the level takes no votes."""
    if context.vote_support == NULL:
        return False
    multiply_bias(context, context.vote_support + node_index * context.dims.group_count, False)
    update_point_biases(context, context.nodes + node_index)
    return True


cdef inline void convert_forecast_to_factors(
    StepContext* context, const Node* node, int message_count
) noexcept nogil:
    """Replace `parent_forecast`, a sum of messages, by the factors that mix it into the node's.

    Both forecasts derive from the same past input, so their product would count it twice. The
    node's is the more detailed and has most of the weight, unless it had no input a step ago.
    """
    cdef float chain_weight = (1 - context.floor) * node.forecast_masses[<int>TOP_DOWN_TRACK]
    cdef float guidance = context.guidance if node.progress.had_input else 1 - context.floor
    cdef float* node_forecast = context.cache.group_forecast
    cdef float* factors = context.parent_forecast
    cdef int group, group_count = context.dims.group_count
    cdef float uniform = (1 - chain_weight) / group_count
    cdef float message_weight = guidance / message_count
    if not node.chain_inputs[<int>TOP_DOWN_TRACK].is_steady:
        sparsify_weights(
            node.forecasts + TOP_DOWN_TRACK * context.dims.capacity,
            get_padded_point_count(node),
            context.cutoff,
            &context.distribution,
        )
        sum_by_group(node, &context.dims, &context.distribution, node_forecast)
    for group in range(pad_to_vector(group_count)):
        factors[group] = (1 - guidance) + (
            message_weight * factors[group] / (chain_weight * node_forecast[group] + uniform)
        )


cdef inline bint apply_top_down(
    StepContext* context, Py_ssize_t node_index, Py_ssize_t row, int label, bint has_bias
) noexcept nogil:
    """Add the parents' messages and `label` to `group_biases`. Return whether there is a bias."""
    cdef const Feed* feed
    cdef const int64_t* slots
    cdef const float* message
    cdef float* parent_forecast = context.parent_forecast
    cdef Py_ssize_t link
    cdef int parent, group, group_count = context.dims.group_count, message_count = 0
    cdef int parent_count = context.parent_count if context.ages[row] else 0  # messages lag a step
    memset(parent_forecast, 0, sizeof(float) * pad_to_vector(group_count))
    for parent in range(parent_count):
        feed = &context.parents[parent].feed
        slots = context.parents[parent].slots
        for link in range(node_index * feed.fan_in, (node_index + 1) * feed.fan_in):
            if feed.table[link] < 0:
                continue
            message = <const float*>feed.data + get_unit_offset(feed, row, feed.table[link])
            message += slots[link] * group_count
            if context.is_temporal:
                rescale_floats(context.group_scratch, message, group_count, 1, 0, True)
                for group in range(pad_to_vector(group_count)):
                    parent_forecast[group] += context.group_scratch[group]
                message_count += 1
            else:
                multiply_bias(context, message, has_bias)
                has_bias = True
    if message_count:
        convert_forecast_to_factors(context, context.nodes + node_index, message_count)
        multiply_bias(context, parent_forecast, has_bias)
        has_bias = True
    if label >= 0:
        for group in range(group_count):
            context.group_biases[group] = 1 if group == label else MIN_BIAS
        has_bias = True
    return has_bias


cdef inline bint refresh_cached_bias(StepContext* context, bint has_bias) noexcept nogil:
    """Store the bias in the node's cache, and return whether the cache already held it."""
    cdef InferenceCache* cache = context.cache
    cdef size_t byte_count = sizeof(float) * context.dims.group_count if has_bias else 0
    cdef bint is_equal = compare_and_copy(cache.group_biases, context.group_biases, byte_count)
    is_equal &= cache.had_bias == has_bias
    cache.had_bias = has_bias
    return is_equal
