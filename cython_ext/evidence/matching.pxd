# Decisions from a module's hypotheses: the match criterion, change detection and the next goal.

from libc.math cimport fabsf, sqrtf

from evidence.hypotheses cimport (
    BOUNDS_LANE, LANE_COUNT, Hypothesis, compute_explored_length, compute_rotation_cosine,
    transform_to_model, transform_to_world
)
from evidence.module cimport (
    HISTORY_LENGTH, Module, Params, Registers, get_past_sample, get_surface
)
from evidence.surfaces cimport FIELD_COUNT, MAX_SCORE, NORMAL, Surface, score_at_location
from evidence.vectors cimport (
    HALF, LOWEST, ONE, ZERO, clip_above, clip_below, rotate_vector, squared_distance,
    unrotate_vector
)

cdef enum:
    GOAL_WIDTH = 6  # location and normal
    MAX_GOAL_CANDIDATES = 96

cdef extern from *:
    const float SAME_POSE_COSINE "0.92f"  # 23 degrees
    const float STRICT_SAMPLE_COUNT "20.0f"  # thresholds decrease after this many samples
    const float TRAVEL_COST "20.0f"  # nats per metre
    const float NOVELTY_GAIN "60.0f"  # nats per metre outside the explored bounds
    const float MAX_DIAGONAL "0.25f"  # a larger model requires no more exploration


cdef struct MatchResult:
    int best_index  # in `Module.hypotheses`, or -1
    float evidence, margin
    bint is_matched, is_symmetric


cdef inline bint _are_same_object(const Module* module, int a, int b) noexcept nogil:
    """Return whether models `a` and `b` are identical or share a label."""
    return a == b or module.surfaces[a].label == module.surfaces[b].label >= 0


cdef inline MatchResult evaluate_match(
    const Module* module, const Params* params, float support_weight
) noexcept nogil:
    """Apply the match criterion to evidence + `support_weight` * support."""
    cdef const Registers* registers = module.registers
    cdef const Hypothesis* hypothesis
    cdef MatchResult result
    cdef float total, other_object_total = ZERO, other_pose_total = LOWEST
    cdef int i
    result.best_index = -1
    result.evidence = result.margin = ZERO
    result.is_matched = result.is_symmetric = False
    for i in range(registers.hypothesis_count):
        total = module.hypotheses[i].evidence + support_weight * module.hypotheses[i].support
        if result.best_index < 0 or total > result.evidence:
            result.best_index = i
            result.evidence = total
    if result.best_index < 0:
        return result
    cdef const Hypothesis* best = &module.hypotheses[result.best_index]
    for i in range(registers.hypothesis_count):
        hypothesis = &module.hypotheses[i]
        total = hypothesis.evidence + support_weight * hypothesis.support
        if not _are_same_object(module, <int>hypothesis.model_index, <int>best.model_index):
            other_object_total = clip_below(total, other_object_total)
        elif (
            hypothesis.model_index == best.model_index
            and compute_rotation_cosine(hypothesis, best) < SAME_POSE_COSINE
        ):
            other_pose_total = clip_below(total, other_pose_total)
    result.margin = result.evidence - other_object_total
    result.is_symmetric = result.evidence - other_pose_total < params.pose_margin
    # Decay bounds the evidence and the margin between similar objects, so the thresholds decrease.
    cdef float scale = clip_above(STRICT_SAMPLE_COUNT / registers.sample_count, ONE)
    cdef float symmetry_penalty = ZERO
    if result.is_symmetric:
        symmetry_penalty = params.symmetry * clip_below(scale + scale - ONE, ZERO)
    result.is_matched = (
        result.evidence >= params.enough * clip_below(scale, HALF) + symmetry_penalty
        and result.margin >= clip_below(params.margin * scale, params.min_margin)
        and best.evidence >= params.fit * registers.total_weight
    )
    return result


cdef inline float compute_explored_fraction(
    const Module* module, const Hypothesis* hypothesis
) noexcept nogil:
    cdef float diagonal = clip_above(get_surface(module, hypothesis).diagonal, MAX_DIAGONAL)
    return clip_above(compute_explored_length(hypothesis) / diagonal, ONE)


cdef inline bint excludes_unknown_objects(
    const Module* module, const Params* params, const Hypothesis* hypothesis
) noexcept nogil:
    """Return whether the module's own samples span enough of the model, and fit it closely.

    `match_fit` is the mean score of a look-alike, so the last test is a sequential ratio test.
    """
    cdef float weight = module.registers.total_weight
    return not params.tracks_exploration or (
        compute_explored_fraction(module, hypothesis) >= params.exploration
        and fabsf(hypothesis.hue_bias) <= params.hue_tolerance * weight
        and hypothesis.evidence >= params.match_fit * weight + params.match_evidence
    )


cdef inline float _compute_novelty(const Hypothesis* hypothesis, const float* point) noexcept nogil:
    """Return the distance of `point` from the explored bounds."""
    cdef const float* bounds = &hypothesis.covariance[BOUNDS_LANE]
    cdef float excess, total = ZERO
    cdef int i
    for i in range(3):
        excess = clip_below(
            bounds[i * LANE_COUNT] - point[i], point[i] - bounds[(i + 3) * LANE_COUNT]
        )
        total += clip_below(excess, ZERO) * excess
    return sqrtf(total)


cdef inline bint has_recent_jump(const Registers* registers) noexcept nogil:
    """Return whether the sensor jumped during the current drawdown, or just before it."""
    cdef int max_age = min(registers.drawdown_length + 1, <int>HISTORY_LENGTH)
    return 0 < registers.samples_since_jump <= max_age


cdef inline bint detect_object_change(Module* module, const Params* params) noexcept nogil:
    """Return whether the drawdown reaches `change`. Lost support adds at most three times it."""
    cdef Registers* registers = module.registers
    cdef const Hypothesis* best = module.hypotheses
    if not registers.hypothesis_count:
        return False
    if not registers.drawdown_length:
        registers.peak_support = best.support
        return False
    if not (registers.match_count or has_recent_jump(registers)):
        return False
    cdef float lost_support = clip_above(
        clip_below(registers.peak_support - best.support, ZERO), <float>3 * best.drawdown
    )
    return best.drawdown + lost_support >= params.change


cdef inline void choose_goal(
    const Module* module, const Params* params, int best_index, float* goal
) noexcept nogil:
    """Write the world location and normal that best separate the best hypothesis from two others.

    These are the best hypothesis of another model, and the best other pose of the same model.
    """
    cdef const Hypothesis* best = &module.hypotheses[best_index]
    cdef const Surface* surface = get_surface(module, best)
    cdef const Hypothesis* alternatives[2]
    cdef const Hypothesis* other
    cdef float[FIELD_COUNT] sample
    cdef float[GOAL_WIDTH] in_world, in_other
    cdef float utility, best_utility = LOWEST, squared_stride = params.stride * params.stride
    cdef int i, j, seed_index, sample_count = module.registers.sample_count
    cdef int candidate_count = min(surface.seed_count, <int>MAX_GOAL_CANDIDATES)
    alternatives[0] = alternatives[1] = NULL
    for i in range(module.registers.hypothesis_count - 1, -1, -1):
        other = &module.hypotheses[i]
        if other.model_index != best.model_index:
            alternatives[0] = other
        elif compute_rotation_cosine(other, best) < SAME_POSE_COSINE:
            alternatives[1] = other
    for i in range(candidate_count):
        seed_index = (i * surface.seed_count // candidate_count + sample_count) % surface.seed_count
        for j in range(FIELD_COUNT):
            sample[j] = surface.seeds[j * surface.seed_count + seed_index]
        transform_to_world(best, sample, in_world)
        unrotate_vector(best.rotation, &sample[NORMAL], &in_world[NORMAL])
        utility = -TRAVEL_COST * sqrtf(squared_distance(sample, best.sensor_location))
        if params.exploration > ZERO:
            utility += NOVELTY_GAIN * _compute_novelty(best, sample)
        for j in range(min(sample_count, 8)):
            if squared_distance(in_world, get_past_sample(module, j)) < squared_stride:
                utility -= MAX_SCORE
        for j in range(2):
            other = alternatives[j]
            if other != NULL:
                transform_to_model(other, in_world, in_other)
                rotate_vector(other.rotation, &in_world[NORMAL], &in_other[NORMAL])
                utility -= score_at_location(
                    get_surface(module, other), &params.noise, sample, in_other, &in_other[NORMAL]
                )
        if utility > best_utility:
            best_utility = utility
            for j in range(GOAL_WIDTH):
                goal[j] = in_world[j]
