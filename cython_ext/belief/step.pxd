# One step of one belief node. docs/belief.md describes the algorithm.

from libc.stdint cimport int16_t, int64_t
from libc.string cimport memcpy

from belief.biases cimport apply_top_down, apply_votes, refresh_cached_bias, update_point_biases
from belief.chains cimport (
    advance_chain, clear_forecasts, compute_mean_pattern, sample_point, sum_by_group,
    write_child_messages
)
from belief.context cimport InferenceCache, Outputs, StepContext
from belief.costs cimport (
    compute_costs, compute_squared_distance, convert_costs_to_likelihoods, count_mismatched_children
)
from belief.grouping cimport is_regroup_due, regroup_points
from belief.learning cimport (
    adapt_pattern, allocate_point, choose_initial_group, record_visit, store_point
)
from belief.node cimport (
    BOTTOM_UP_TRACK, TOP_DOWN_TRACK, Dimensions, Node, forget_chain_inputs, get_padded_point_count,
    update_priors
)
from belief.observation cimport Observation, read_observation, refresh_copy
from belief.repetition cimport (
    repeat_bottom_up_outputs, repeat_child_messages, repeat_top_down_outputs
)
from common.feeds cimport Feed, get_unit_offset
from common.floats cimport SparseDistribution, sparsify_weights
from common.random_streams cimport derive_seed, draw_uniform


# Points whose weight is below this fraction of the highest are dropped. In temporal inference,
# `floor` smooths the distribution far more than that.
cdef extern from * nogil:
    float TEMPORAL_CUTOFF "((float)1e-3)"
    float STATIC_CUTOFF "((float)1e-10)"


cdef inline int read_label(
    const StepContext* context, Py_ssize_t node_index, Py_ssize_t row
) noexcept nogil:
    """Return the group that the labels input prescribes, or -1."""
    cdef const Feed* feed = &context.labels
    if feed.data == NULL or feed.table[node_index] < 0:
        return -1
    cdef int label = (<const int16_t*>feed.data)[get_unit_offset(feed, row, feed.table[node_index])]
    return label if 0 <= label < context.dims.group_count else -1


cdef inline bint quantize_observation(
    StepContext* context, Node* node, Py_ssize_t output_index, int label, bint learn
) noexcept nogil:
    """Fill `point_likelihoods`, write `point` and `new`, and learn. Return whether it is novel."""
    cdef const Dimensions* dims = &context.dims
    cdef const Observation* observation = &context.observation
    cdef InferenceCache* cache = context.cache
    cdef float* costs = cache.point_likelihoods
    cdef float squared_distance = 0
    cdef int group, nearest = 0, new_point = -1
    cdef bint is_novel = True, has_input = observation.unit_count > 0
    if not learn and refresh_copy(&cache.observation, observation, dims) and cache.is_valid:
        context.outputs.point[output_index] = cache.point
        context.outputs.new[output_index] = False
        return cache.is_novel
    if node.progress.point_count:
        nearest = compute_costs(observation, node, dims, max(cache.point, 0), costs)
        squared_distance = compute_squared_distance(observation, node, dims, nearest)
        is_novel = squared_distance > context.radius * context.radius
        is_novel |= count_mismatched_children(observation, node, dims, nearest) > context.tolerance
    if learn and has_input:
        node.progress.is_supervised |= label >= 0
        if is_novel or (label >= 0 and label != node.point_groups[nearest]):
            new_point = allocate_point(node, dims, context.recycle)
        if new_point >= 0:
            group = label if label >= 0 else choose_initial_group(node, dims, nearest)
            store_point(node, dims, new_point, observation.values, observation.child_groups, group)
            compute_costs(observation, node, dims, new_point, costs)
            nearest = new_point
        elif squared_distance > 0:
            adapt_pattern(node, dims, nearest, observation.values, observation.mask)
        record_visit(node, dims, nearest)
        if is_regroup_due(node.progress):
            regroup_points(node, dims, context.cohesion, &context.clustering)
        update_priors(node, dims, context.lookup_scratch)
    convert_costs_to_likelihoods(node, costs, costs[nearest])
    cache.is_valid = not learn
    cache.has_new_input = True
    cache.point = nearest if node.progress.point_count and has_input else -1
    cache.is_novel = is_novel and has_input
    context.outputs.point[output_index] = cache.point
    context.outputs.new[output_index] = new_point >= 0
    return cache.is_novel


cdef inline float compute_distribution(
    StepContext* context, const Node* node, int track, bint has_bias, bint is_posterior
) noexcept nogil:
    """Set `distribution` to the forecast or the posterior, and return its unnormalised mass."""
    cdef const float* forecast = node.forecasts + track * context.dims.capacity
    cdef const float* priors = node.priors
    cdef const float* biases = context.point_biases
    cdef const float* likelihoods = context.cache.point_likelihoods
    cdef float* weights = context.point_weights
    cdef float chain_weight = 1 - context.floor
    cdef float prior_weight = max(context.floor, 1 - chain_weight * node.forecast_masses[track])
    cdef float cutoff = context.cutoff if is_posterior else TEMPORAL_CUTOFF
    cdef int point, padded_count = get_padded_point_count(node)
    for point in range(padded_count):
        weights[point] = (
            (chain_weight * forecast[point] + prior_weight * priors[point])
            * (biases[point] if has_bias else <float>1)
            * (likelihoods[point] if is_posterior else <float>1)
        )
    return sparsify_weights(weights, padded_count, cutoff, &context.distribution)


cdef inline void send_to_children(
    StepContext* context, const Node* node, Py_ssize_t output_index, int track
) noexcept nogil:
    """A message arrives one step late, so a temporal node sends its forecast, not its belief."""
    cdef const float* forecast = node.forecasts + track * context.dims.capacity
    cdef SparseDistribution* distribution = &context.distribution
    cdef float smoothing = context.observation.noise
    if node.chain_inputs[track].is_steady:
        repeat_child_messages(context, output_index)
        return
    if context.is_temporal:
        sparsify_weights(forecast, get_padded_point_count(node), context.cutoff, distribution)
        smoothing = max(smoothing, context.floor, 1 - node.forecast_masses[track])
    write_child_messages(
        node,
        &context.dims,
        &context.observation,
        distribution,
        smoothing,
        not context.is_temporal,
        context.child_scratch,
        output_index,
    )


cdef inline void write_bottom_up_outputs(
    StepContext* context, const Node* node, Py_ssize_t output_index, bint has_bias, bint is_novel
) noexcept nogil:
    """Set `distribution` to the bottom-up posterior, and write the outputs that derive from it."""
    cdef const Outputs* outputs = &context.outputs
    cdef int group, group_count = context.dims.group_count
    cdef float* evidence = outputs.evidence + output_index * group_count
    cdef bint has_input = context.observation.unit_count > 0
    cdef float posterior_mass = compute_distribution(context, node, BOTTOM_UP_TRACK, has_bias, True)
    if is_novel:
        outputs.anomaly[output_index] = 1
    else:
        outputs.anomaly[output_index] = max(0, 1 - posterior_mass) if has_input else 0
    outputs.cause[output_index] = sum_by_group(node, &context.dims, &context.distribution, evidence)
    outputs.favourite[output_index] = outputs.cause[output_index] if has_input else -1
    memcpy(outputs.belief + output_index * group_count, evidence, sizeof(float) * group_count)
    if outputs.favourite[output_index] < 0:
        for group in range(group_count):
            evidence[group] = <float>1 / group_count


cdef inline void run_top_down_pass(
    StepContext* context, Py_ssize_t node_index, Py_ssize_t row, int track, int label,
    bint has_bias, bint learn
) noexcept nogil:
    """Write the outputs that derive from the posterior of `track`, and advance its chain."""
    cdef Node* node = context.nodes + node_index
    cdef const Dimensions* dims = &context.dims
    cdef const Outputs* outputs = &context.outputs
    cdef SparseDistribution* distribution = &context.distribution
    cdef Py_ssize_t output_index = row * outputs.unit_count + node_index
    cdef Py_ssize_t pattern_offset = output_index * dims.value_count
    cdef float* belief = outputs.belief + output_index * dims.group_count
    cdef int64_t clock
    if track == TOP_DOWN_TRACK and has_bias:
        update_point_biases(context, node)
    if outputs.expected != NULL:
        compute_distribution(context, node, track, has_bias, False)
        compute_mean_pattern(node, dims, distribution, outputs.expected + pattern_offset)
    if track == TOP_DOWN_TRACK or outputs.expected != NULL:
        compute_distribution(context, node, track, has_bias, True)
        if label >= 0 and not context.observation.unit_count:  # one sequence, not the mean of all
            clock = context.steps[row] if learn else context.ages[row]
            sample_point(
                distribution, draw_uniform(derive_seed(context.random_keys[node_index], clock), 0)
            )
        outputs.cause[output_index] = sum_by_group(node, dims, distribution, belief)
    if outputs.imagined != NULL:
        compute_mean_pattern(node, dims, distribution, outputs.imagined + pattern_offset)
    if context.is_temporal:
        advance_chain(node, dims, distribution, track)
    if context.generative and dims.child_count:
        send_to_children(context, node, output_index, track)


cdef inline void step_node(
    StepContext* context, Py_ssize_t node_index, Py_ssize_t row, bint learn, bint is_preview
) noexcept nogil:
    """With `is_preview`, ignore votes and stop after writing the bottom-up outputs."""
    cdef Node* node = context.nodes + node_index
    cdef const Dimensions* dims = &context.dims
    cdef Py_ssize_t output_index = row * context.outputs.unit_count + node_index
    cdef int track = BOTTOM_UP_TRACK, label = read_label(context, node_index, row)
    cdef bint has_input, has_bias, is_novel, is_same_input, is_repeated

    context.cache = context.caches + node_index
    context.is_temporal = context.temporal_flags[node_index]
    context.cutoff = TEMPORAL_CUTOFF if context.is_temporal else STATIC_CUTOFF
    if context.ages[row] == 0 or not context.is_temporal:
        clear_forecasts(node, dims)
    if context.ages[row] == 0:
        node.progress.previous_point = -1
    if learn:
        forget_chain_inputs(node)

    read_observation(&context.observation, dims, row, node_index)
    has_input = context.observation.unit_count > 0
    is_novel = quantize_observation(context, node, output_index, label, learn)
    if is_preview:
        write_bottom_up_outputs(context, node, output_index, False, is_novel)
        return
    if not (learn and has_input):
        node.progress.previous_point = -1
    is_same_input = has_input and not context.cache.has_new_input
    context.cache.has_new_input = False

    has_bias = apply_votes(context, node_index)
    is_repeated = is_same_input and not has_bias and node.chain_inputs[track].is_steady
    if is_repeated:
        repeat_bottom_up_outputs(context, output_index)
    else:
        write_bottom_up_outputs(context, node, output_index, has_bias, is_novel)

    if context.parent_count or context.labels.data != NULL:
        if context.is_temporal and not is_repeated:
            advance_chain(node, dims, &context.distribution, BOTTOM_UP_TRACK)
        track = TOP_DOWN_TRACK
        has_bias = apply_top_down(context, node_index, row, label, has_bias)
        is_repeated = refresh_cached_bias(context, has_bias)
        is_repeated &= is_same_input and node.chain_inputs[track].is_steady
    if is_repeated:
        repeat_top_down_outputs(context, output_index)
    else:
        run_top_down_pass(context, node_index, row, track, label, has_bias, learn)
    node.progress.had_input = has_input
