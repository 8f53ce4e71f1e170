# The state, parameters and scratch memory of one evidence module.

from libc.stdint cimport int16_t, int32_t, int64_t

from evidence.hypotheses cimport Hypothesis
from evidence.search cimport MAX_RESULTS, Search
from evidence.surfaces cimport FIELD_COUNT, Noise, Surface

cdef enum:
    MAX_HYPOTHESES = 48
    HISTORY_LENGTH = 32  # the recent samples on which a new hypothesis is replayed
    ID_COUNT = 4096
    POOL_SIZE = MAX_HYPOTHESES + MAX_RESULTS + 1

cdef enum:  # negative values of `Registers.draft_index`
    NO_DRAFT = -1
    MODEL_LIMIT_REACHED = -2


cdef struct Registers:  # overlays an int32 row of the state entry "registers"
    int32_t sample_count  # since the episode began or the object changed
    int32_t hypothesis_count
    int32_t last_search  # `sample_count` at the last search
    int32_t drawdown_length  # samples since the best hypothesis had no drawdown
    int32_t match_count  # nonzero once evidence reached `enough`; in a draft, consecutive matches
    int32_t misfit_count  # samples since the best hypothesis met `fit`
    int32_t samples_since_jump  # 0 if the sensor has not jumped
    int32_t refutation_count  # objects lost without a jump in this visit
    float total_weight  # of the samples, decayed like evidence
    float peak_support  # of the best hypothesis, before its drawdown began
    # The visit is the buffer of one object's samples that are not yet merged into a model.
    int32_t visit_length
    int32_t visit_label
    int32_t draft_index  # of the model that the visit will create
    int32_t id_draw_count  # the counter of the random stream of private ids
    float[3] draft_origin


cdef struct Module:
    Registers* registers
    Hypothesis* hypotheses  # by descending evidence, excluding support
    float* history  # a ring buffer of HISTORY_LENGTH samples
    float* visit
    int visit_capacity
    const Surface* surfaces  # one per model
    const int16_t* model_indices  # by private id; -1 if the id is unused
    int model_count
    int input_label  # of this step, or -1
    int64_t* effort


cdef struct Params:  # the fields are those of `Evidence`
    Noise noise
    float decay, beam, stride, enough, margin, pose_margin, symmetry, fit, change, vote_weight
    float exploration, min_margin, hue_tolerance, match_fit, match_evidence, top_down_weight
    int patience, candidates, search_interval
    bint tracks_exploration


cdef struct Scratch:
    Search search
    Hypothesis[POOL_SIZE] pool
    int[ID_COUNT] per_model  # a counter or flag for each model


cdef inline float* get_past_sample(const Module* module, int lag) noexcept nogil:
    """Return the newest sample for `lag` 0, and earlier ones up to HISTORY_LENGTH - 1."""
    cdef int index = (module.registers.sample_count - 1 - lag) % HISTORY_LENGTH
    return module.history + FIELD_COUNT * index


cdef inline const Surface* get_surface(
    const Module* module, const Hypothesis* hypothesis
) noexcept nogil:
    return &module.surfaces[<int>hypothesis.model_index]
