# The votes that an evidence module sends, and the effect of those that it receives.

from libc.math cimport sqrtf
from libc.stdint cimport int32_t

from evidence.hypotheses cimport (
    POSE_WIDTH, Hypothesis, have_similar_poses, init_hypothesis, read_pose, write_pose
)
from evidence.matching cimport SAME_POSE_COSINE
from evidence.module cimport (
    ID_COUNT, MAX_HYPOTHESES, Module, Params, Scratch, get_past_sample, get_surface
)
from evidence.tracking cimport merge_and_prune, replay_history
from evidence.vectors cimport HALF, ONE, ZERO, clip_above, clip_below
from voting.ballots cimport Vote

cdef enum:
    BALLOT_SIZE = 16
    MAX_VOTED_MODELS = 10
    MAX_IMPORTED_POSES = 4  # per voting round

cdef extern from *:
    const float VOTE_RANGE "16.0f"  # the evidence between strengths 0 and 1


cdef inline int write_votes(
    const Module* module, Scratch* scratch, int32_t* units, float* strengths, float* poses
) noexcept nogil:
    """Write the best hypotheses, excluding support, as votes. Return their number.

    Strengths are relative to the best omitted model, and decrease with the drawdown.
    """
    cdef bint[MAX_HYPOTHESES] is_best_of_model
    cdef const Hypothesis* hypothesis = module.hypotheses
    cdef float baseline = clip_below(hypothesis.evidence + hypothesis.drawdown - VOTE_RANGE, ZERO)
    cdef int i, model_count = 0, vote_count = 0, count = module.registers.hypothesis_count
    cdef int* is_listed = scratch.per_model
    for i in range(count):
        is_listed[<int>module.hypotheses[i].model_index] = False
    for i in range(count):
        hypothesis = &module.hypotheses[i]
        is_best_of_model[i] = False
        if is_listed[<int>hypothesis.model_index]:
            continue
        if model_count < MAX_VOTED_MODELS:
            is_best_of_model[i] = True
            is_listed[<int>hypothesis.model_index] = True
            model_count += 1
        else:
            baseline = clip_below(hypothesis.evidence, baseline)
    cdef int free_count = BALLOT_SIZE - model_count
    for i in range(count):
        hypothesis = &module.hypotheses[i]
        if hypothesis.evidence > baseline and (is_best_of_model[i] or free_count):
            if not is_best_of_model[i]:
                free_count -= 1
            units[vote_count] = get_surface(module, hypothesis).unit
            strengths[vote_count] = (hypothesis.evidence - baseline) / VOTE_RANGE
            write_pose(hypothesis, poses + POSE_WIDTH * vote_count)
            vote_count += 1
    return vote_count


cdef inline int _find_voted_model(const Module* module, const Vote* vote) noexcept nogil:
    """Return the model's index, or -1 if it is unknown or a draft."""
    cdef int index = module.model_indices[vote.unit] if 0 <= vote.unit < ID_COUNT else -1
    return index if index >= 0 and module.surfaces[index].seed_count else -1


cdef inline bint _are_consistent(
    const Module* module, const Hypothesis* a, const Hypothesis* b
) noexcept nogil:
    return a.model_index == b.model_index and have_similar_poses(
        a, b, <float>2.5 * get_surface(module, a).spacing, SAME_POSE_COSINE
    )


cdef inline void import_voted_poses(
    Module* module, const Params* params, Scratch* scratch, const Vote* votes, int vote_count
) noexcept nogil:
    """Replay each sender's best pose as a new hypothesis, unless the module already has it."""
    cdef Hypothesis* voted
    cdef int i, j, model_index, replay_count = 0, new_count = 0
    cdef bint is_duplicate
    for i in range(vote_count):
        model_index = _find_voted_model(module, &votes[i])
        if model_index < 0 or votes[i].pose == NULL:
            continue
        if i and votes[i - 1].sender == votes[i].sender:
            continue
        voted = &scratch.pool[new_count]
        init_hypothesis(
            voted, model_index, <float>0.7 * module.surfaces[model_index].spacing, <float>0.12
        )
        read_pose(voted, votes[i].pose, get_past_sample(module, 0))
        is_duplicate = False
        for j in range(new_count):
            is_duplicate |= _are_consistent(module, voted, &scratch.pool[j])
        for j in range(module.registers.hypothesis_count):
            is_duplicate |= _are_consistent(module, voted, &module.hypotheses[j])
        if not is_duplicate:
            if replay_history(module, params, voted):
                new_count += 1
            replay_count += 1
            if replay_count == MAX_IMPORTED_POSES:
                break
    if new_count:
        merge_and_prune(module, params, scratch, new_count)


cdef inline void clear_support(Module* module) noexcept nogil:
    cdef int i
    for i in range(module.registers.hypothesis_count):
        module.hypotheses[i].support = ZERO


cdef inline void compute_support(
    Module* module, const Params* params, const Vote* votes, int vote_count
) noexcept nogil:
    """Sum each sender's strongest vote per hypothesis. A vote for another pose is penalised."""
    cdef float[MAX_HYPOTHESES] strongest
    cdef Hypothesis* hypotheses = module.hypotheses
    cdef Hypothesis voted
    cdef float strength, pose_penalty = params.pose_margin * HALF / VOTE_RANGE
    cdef int i, j, model_index, sender_count = 0, count = module.registers.hypothesis_count
    clear_support(module)
    for j in range(count):
        strongest[j] = ZERO
    for i in range(vote_count):
        model_index = _find_voted_model(module, &votes[i])
        voted.model_index = model_index
        if model_index >= 0 and votes[i].pose != NULL:
            read_pose(&voted, votes[i].pose, get_past_sample(module, 0))
        for j in range(count):
            strength = clip_above(votes[i].strength, ONE)
            if hypotheses[j].model_index == voted.model_index and strength > strongest[j]:
                if votes[i].pose != NULL and not _are_consistent(module, &voted, &hypotheses[j]):
                    strength -= pose_penalty
                strongest[j] = clip_below(strength, strongest[j])
        if i + 1 == vote_count or votes[i + 1].sender != votes[i].sender:
            sender_count += 1
            for j in range(count):
                hypotheses[j].support += strongest[j]
                strongest[j] = ZERO
    # Adjacent sensors have correlated errors: above 4 senders, support grows as the square root.
    cdef float scale = VOTE_RANGE * params.vote_weight * sqrtf(<float>4 / max(sender_count, 4))
    for j in range(count):
        hypotheses[j].support *= scale
