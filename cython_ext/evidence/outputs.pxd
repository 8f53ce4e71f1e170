# The ports of a group of evidence modules. docs/evidence.md describes each.

from libc.math cimport NAN
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from evidence.candidates cimport CandidateRow, write_candidates
from evidence.hypotheses cimport POSE_WIDTH, Hypothesis, write_pose
from evidence.matching cimport (
    GOAL_WIDTH, MatchResult, choose_goal, evaluate_match, excludes_unknown_objects
)
from evidence.module cimport Module, Params, Registers, Scratch, get_past_sample
from evidence.samples cimport OBSERVATION_WIDTH, write_observation
from evidence.top_down cimport MAX_EXPECTED_PARTS, write_expected_parts
from evidence.vectors cimport ONE, ZERO

cdef enum:  # the values of the `status` port
    SEARCHING
    MATCHED
    UNKNOWN
    LEARNING
    STATUS_COUNT


cdef struct Outputs:
    int32_t* objects
    int32_t* guesses
    int32_t* labels
    uint8_t* statuses
    uint8_t* symmetric
    uint8_t* changed
    float* evidence
    float* margins
    float* poses
    float* goals
    float* observations
    CandidateRow* candidates  # NULL without that port
    int32_t* parts  # likewise
    int part_fan_in
    bint publishes_goals, publishes_object_axes


cdef inline void _fill_nan(float* values, int count) noexcept nogil:
    cdef int i
    for i in range(count):
        values[i] = NAN


cdef inline void write_draft_pose(const Module* module, float* pose) noexcept nogil:
    memset(pose, 0, 9 * sizeof(float))
    pose[0] = pose[4] = pose[8] = ONE
    memcpy(pose + 9, module.registers.draft_origin, 3 * sizeof(float))


cdef inline int write_outputs(
    const Outputs* out, Py_ssize_t index, Module* module, const Params* params, Scratch* scratch,
    bint has_draft
) noexcept nogil:
    """Write a module's ports, except `changed`, at `index`. Return its status."""
    cdef Registers* registers = module.registers
    cdef MatchResult result = evaluate_match(module, params, ONE)
    cdef const Hypothesis* best = &module.hypotheses[max(result.best_index, 0)]
    cdef float* observation = out.observations + OBSERVATION_WIDTH * index
    cdef float* pose = out.poses + POSE_WIDTH * index
    cdef float* goal = out.goals + GOAL_WIDTH * index
    cdef int model_index = -1, status = SEARCHING
    _fill_nan(pose, POSE_WIDTH)
    _fill_nan(observation, OBSERVATION_WIDTH)
    _fill_nan(goal, GOAL_WIDTH)
    if has_draft:
        model_index = registers.draft_index
        write_draft_pose(module, pose)
    elif registers.hypothesis_count:
        model_index = <int>best.model_index
        write_pose(best, pose)

    if has_draft:
        status = LEARNING
    elif result.is_matched and excludes_unknown_objects(module, params, best):
        status = MATCHED
    elif registers.sample_count and (
        not registers.hypothesis_count or module.hypotheses[0].evidence < ZERO
    ):
        status = UNKNOWN
    if (
        registers.draft_index < 0
        and result.evidence >= params.enough
        and not registers.misfit_count
    ):
        registers.match_count = 1

    out.statuses[index] = status
    out.evidence[index] = result.evidence
    out.margins[index] = result.margin
    out.symmetric[index] = status == MATCHED and result.is_symmetric
    out.guesses[index] = module.surfaces[model_index].unit if model_index >= 0 else -1
    out.labels[index] = module.surfaces[model_index].label if model_index >= 0 else -1
    out.objects[index] = out.guesses[index] if status == MATCHED or has_draft else -1
    if out.candidates != NULL:
        write_candidates(
            module, scratch, result.best_index, out.candidates + params.candidates * index,
            params.candidates
        )
    if out.parts != NULL:
        write_expected_parts(module, out.part_fan_in, out.parts + MAX_EXPECTED_PARTS * index)
    # After a sample that did not fit, the sensor may already be on another part.
    if status == MATCHED and (best.drawdown == ZERO or not params.tracks_exploration):
        write_observation(
            get_past_sample(module, 0), best if out.publishes_object_axes else NULL, observation
        )
    # A module with a match still leads the others to the parts that they must explore.
    cdef bint needs_goal = not has_draft and (status != MATCHED or params.exploration > ZERO)
    if out.publishes_goals and needs_goal:
        if registers.sample_count > 1 and registers.hypothesis_count:
            choose_goal(module, params, result.best_index, goal)
    return status
