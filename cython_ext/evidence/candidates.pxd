# The `candidates` port: the best hypothesis of each of a module's leading models.

from libc.math cimport NAN

from evidence.hypotheses cimport POSE_WIDTH, Hypothesis, write_pose
from evidence.matching cimport compute_explored_fraction
from evidence.module cimport Module, Scratch, get_surface


cdef struct CandidateRow:  # overlays float32 values of the port; all NaN if unused
    float label
    float fit  # the mean score per sample, excluding votes
    float explored  # the fraction of the model's diagonal that the fitting samples span
    float hue_bias  # the mean signed error of hue
    float[POSE_WIDTH] pose


cdef inline void _write_candidate(
    const Module* module, const Hypothesis* hypothesis, CandidateRow* row
) noexcept nogil:
    row.label = get_surface(module, hypothesis).label
    row.fit = hypothesis.evidence / module.registers.total_weight
    row.explored = compute_explored_fraction(module, hypothesis)
    row.hue_bias = hypothesis.hue_bias / module.registers.total_weight
    write_pose(hypothesis, row.pose)


cdef inline void write_candidates(
    const Module* module, Scratch* scratch, int best_index, CandidateRow* rows, int capacity
) noexcept nogil:
    """Write hypothesis `best_index`, unless it is -1, and then other models by evidence."""
    cdef int* is_listed = scratch.per_model
    cdef int i, model_index, count = 0
    for i in range(capacity * <int>(sizeof(CandidateRow) // sizeof(float))):
        (<float*>rows)[i] = NAN
    if best_index < 0:
        return
    for i in range(module.registers.hypothesis_count):
        is_listed[<int>module.hypotheses[i].model_index] = False
    is_listed[<int>module.hypotheses[best_index].model_index] = True
    _write_candidate(module, &module.hypotheses[best_index], rows)
    count = 1
    for i in range(module.registers.hypothesis_count):
        model_index = <int>module.hypotheses[i].model_index
        if count < capacity and not is_listed[model_index]:
            is_listed[model_index] = True
            _write_candidate(module, &module.hypotheses[i], rows + count)
            count += 1
