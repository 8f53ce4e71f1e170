# Updates a module's hypotheses with each sample: scoring, searching and pruning.

from libc.string cimport memcmp, memcpy

from evidence.hypotheses cimport (
    Hypothesis, add_process_noise, have_similar_poses, init_hypothesis, record_exploration,
    score_and_update_pose, transform_to_model
)
from evidence.module cimport (
    HISTORY_LENGTH, MAX_HYPOTHESES, POOL_SIZE, Module, Params, Registers, Scratch, get_past_sample,
    get_surface
)
from evidence.search cimport (
    MAX_PROBES, Candidate, Search, add_probe, init_hypothesis_from_candidate, init_search,
    search_surface
)
from evidence.surfaces cimport FIELD_COUNT, NORMAL, WEIGHT, Noise, Surface
from evidence.vectors cimport ONE, ZERO, clip_above, clip_below, squared_distance

cdef enum:
    MAX_POSES_PER_MODEL = 12
    UPDATE_EFFORT = 10  # the cost of `score_and_update_pose`, in candidate evaluations

cdef extern from *:
    const float MIN_SAMPLE_WEIGHT "0.35f"
    const float SQUARED_JUMP_RATIO "9.0f"  # a jump is over 3 times the longest recent move
    const float SEARCH_DRAWDOWN "3.0f"  # a larger drawdown triggers a search of all models
    const float DUPLICATE_COSINE "0.975f"


cdef inline void reset_tracking(Module* module) noexcept nogil:
    """Discard the history and the hypotheses. The visit is kept."""
    cdef Registers* registers = module.registers
    registers.sample_count = registers.hypothesis_count = registers.last_search = 0
    registers.drawdown_length = registers.match_count = registers.misfit_count = 0
    registers.samples_since_jump = 0
    registers.total_weight = registers.peak_support = ZERO


cdef inline bint append_sample(
    Module* module, const Params* params, const float* sample
) noexcept nogil:
    """Append `sample` to the history, weighted by novelty. Return False for an exact duplicate."""
    cdef Registers* registers = module.registers
    cdef float squared_stride = params.stride * params.stride
    cdef float novelty = ONE, scale = ONE / squared_stride, max_squared_move = squared_stride
    cdef const float* past
    cdef int lag
    for lag in range(min(registers.sample_count, <int>HISTORY_LENGTH)):
        past = get_past_sample(module, lag)
        if not memcmp(past, sample, WEIGHT * sizeof(float)):
            return False
        if 0 < lag < 8:
            max_squared_move = clip_below(
                squared_distance(past, get_past_sample(module, lag - 1)), max_squared_move
            )
        novelty = clip_above(
            squared_distance(past, sample) * scale
            + squared_distance(past + NORMAL, sample + NORMAL),
            novelty,
        )
    if registers.samples_since_jump > 0:
        registers.samples_since_jump += 1
    if registers.sample_count > 2 and (
        squared_distance(get_past_sample(module, 0), sample) > SQUARED_JUMP_RATIO * max_squared_move
    ):
        registers.samples_since_jump = 1
    registers.sample_count += 1
    cdef float* stored = get_past_sample(module, 0)
    memcpy(stored, sample, FIELD_COUNT * sizeof(float))
    stored[WEIGHT] = clip_below(novelty, MIN_SAMPLE_WEIGHT)
    registers.total_weight = registers.total_weight * params.decay + stored[WEIGHT]
    return True


cdef inline bint replay_history(
    const Module* module, const Params* params, Hypothesis* hypothesis
) noexcept nogil:
    """Score a new hypothesis on the history. Return False once it is far below the best one."""
    cdef const Surface* surface = get_surface(module, hypothesis)
    cdef float best_mean_score = <float>-1e3, discount = ONE, weight = ZERO, score
    cdef const float* sample
    cdef int lag
    if module.registers.hypothesis_count:
        best_mean_score = module.hypotheses[0].evidence / module.registers.total_weight
    for lag in range(min(module.registers.sample_count, <int>HISTORY_LENGTH)):
        sample = get_past_sample(module, lag)
        score = score_and_update_pose(hypothesis, surface, &params.noise, sample)
        hypothesis.evidence += discount * score
        if params.tracks_exploration:
            record_exploration(hypothesis, sample, score)
        hypothesis.drawdown = clip_below(-hypothesis.evidence, hypothesis.drawdown)
        weight += discount * sample[WEIGHT]
        discount *= params.decay
        module.effort[0] += UPDATE_EFFORT
        if hypothesis.evidence < best_mean_score * weight - <float>0.75 * params.beam:
            return False
    transform_to_model(hypothesis, get_past_sample(module, 0), hypothesis.sensor_location)
    return True


cdef inline bint _has_selected_duplicate(
    const Module* module, const Hypothesis* pool, const int* order, const bint* is_selected,
    int rank
) noexcept nogil:
    """Return whether a selected hypothesis before `rank` has the same model and a similar pose."""
    cdef const Hypothesis* hypothesis = &pool[order[rank]]
    cdef float max_distance = <float>1.5 * get_surface(module, hypothesis).spacing
    cdef int i
    for i in range(rank):
        if (
            is_selected[i]
            and pool[order[i]].model_index == hypothesis.model_index
            and have_similar_poses(hypothesis, &pool[order[i]], max_distance, DUPLICATE_COSINE)
        ):
            return True
    return False


cdef inline void merge_and_prune(
    Module* module, const Params* params, Scratch* scratch, int new_count
) noexcept nogil:
    """Merge the first `new_count` hypotheses of `scratch.pool` into the module's, and prune.

    The first sweep selects the best pose of each model, and the second further distinct poses.
    """
    cdef Registers* registers = module.registers
    cdef int[POOL_SIZE] order
    cdef bint[POOL_SIZE] is_selected
    cdef Hypothesis* pool = scratch.pool
    cdef int i, rank, sweep, model_index
    cdef int selected_count = 0, count = new_count + registers.hypothesis_count
    memcpy(pool + new_count, module.hypotheses, registers.hypothesis_count * sizeof(Hypothesis))
    for i in range(count):  # insertion sort by descending evidence
        rank = i
        while rank and pool[order[rank - 1]].evidence <= pool[i].evidence:
            order[rank] = order[rank - 1]
            rank -= 1
        order[rank] = i
        is_selected[i] = False
        scratch.per_model[<int>pool[i].model_index] = 0
    while count and not pool[order[count - 1]].evidence >= pool[order[0]].evidence - params.beam:
        count -= 1
    for sweep in range(2):
        for rank in range(count):
            model_index = <int>pool[order[rank]].model_index
            if selected_count == (MAX_HYPOTHESES if sweep else MAX_HYPOTHESES * 2 // 3):
                break
            if is_selected[rank]:
                continue
            if scratch.per_model[model_index] >= (MAX_POSES_PER_MODEL if sweep else 1):
                continue
            if sweep and _has_selected_duplicate(module, pool, order, is_selected, rank):
                continue
            is_selected[rank] = True
            scratch.per_model[model_index] += 1
            selected_count += 1
    registers.hypothesis_count = 0
    for rank in range(count):
        if is_selected[rank]:
            module.hypotheses[registers.hypothesis_count] = pool[order[rank]]
            registers.hypothesis_count += 1


cdef inline void _init_identity_hypothesis(Hypothesis* hypothesis, int model_index) noexcept nogil:
    """Fix the pose to the one in which the model was learned."""
    init_hypothesis(hypothesis, model_index, 0, 0)
    hypothesis.rotation[0] = hypothesis.rotation[4] = hypothesis.rotation[8] = ONE
    hypothesis.is_fixed = ONE
    hypothesis.evidence = <float>4  # a prior, which breaks ties with symmetric poses


cdef inline int search_models(
    Module* module, const Params* params, Scratch* scratch
) noexcept nogil:
    """Write new hypotheses to `scratch.pool`, and return their number.

    While the best hypothesis fits, only models that still have a hypothesis are searched.
    """
    cdef Registers* registers = module.registers
    cdef Search* search = &scratch.search
    cdef const Hypothesis* best = module.hypotheses
    cdef const Surface* surface
    cdef const Candidate* candidate
    cdef int i, model_index, lag = 0, new_count = 0
    cdef int max_lag = min(registers.sample_count, <int>HISTORY_LENGTH) - 1
    cdef int first_model = <int>best.model_index if registers.hypothesis_count else 0
    cdef bint searches_all = (
        registers.sample_count <= 2
        or not registers.hypothesis_count
        or best.drawdown > SEARCH_DRAWDOWN
        or best.evidence < params.fit * registers.total_weight
    )
    # A candidate has no estimate of the light, so each probe would count the same error again.
    cdef Noise noise = params.noise
    noise.brightness_variance *= <float>3
    registers.last_search = registers.sample_count
    init_search(search, get_past_sample(module, 0))
    for i in range(min(max_lag, <int>MAX_PROBES)):  # lags double up to `max_lag`
        lag = max(lag + 1, max_lag >> (MAX_PROBES - 1 - i) if max_lag > MAX_PROBES else 0)
        add_probe(search, get_past_sample(module, lag))
    for model_index in range(module.model_count):
        scratch.per_model[model_index] = searches_all
    for i in range(registers.hypothesis_count):
        scratch.per_model[<int>module.hypotheses[i].model_index] = True
    for i in range(module.model_count):  # the best model first, so that its scores prune the rest
        model_index = (first_model + i) % module.model_count
        surface = &module.surfaces[model_index]
        if scratch.per_model[model_index] and surface.seed_count:
            if module.input_label < 0 or surface.label == module.input_label:
                search_surface(search, surface, model_index, &noise)
    module.effort[0] += search.evaluation_count
    for i in range(search.result_count):
        candidate = &search.results[i]
        surface = &module.surfaces[candidate.model_index]
        init_hypothesis_from_candidate(search, candidate, surface, &scratch.pool[new_count])
        if replay_history(module, params, &scratch.pool[new_count]):
            new_count += 1
    if module.input_label >= 0 and search.result_count:
        _init_identity_hypothesis(&scratch.pool[new_count], search.results[0].model_index)
        if replay_history(module, params, &scratch.pool[new_count]):
            new_count += 1
    return new_count


cdef inline bint _is_search_due(const Module* module, const Params* params) noexcept nogil:
    """The interval between searches grows with the sample count, and restarts at a drawdown."""
    cdef const Registers* registers = module.registers
    cdef int interval = registers.sample_count - registers.last_search
    if registers.last_search and interval < params.search_interval:
        return False
    if registers.hypothesis_count and module.hypotheses[0].drawdown > SEARCH_DRAWDOWN:
        return registers.drawdown_length < 2 or interval > min(registers.drawdown_length // 4, 7)
    return interval >= min(registers.last_search // 2, 16)


cdef inline void process_sample(
    Module* module, const Params* params, Scratch* scratch, const float* sample
) noexcept nogil:
    cdef Registers* registers = module.registers
    cdef const Hypothesis* best = module.hypotheses
    cdef Hypothesis* hypothesis
    cdef float score
    cdef int i
    if not append_sample(module, params, sample):
        return
    for i in range(registers.hypothesis_count):
        hypothesis = &module.hypotheses[i]
        add_process_noise(hypothesis)
        hypothesis.hue_bias *= params.decay
        score = score_and_update_pose(
            hypothesis, get_surface(module, hypothesis), &params.noise, get_past_sample(module, 0)
        )
        hypothesis.evidence = hypothesis.evidence * params.decay + score
        hypothesis.drawdown = clip_below(hypothesis.drawdown - score, ZERO)
        if params.tracks_exploration:
            record_exploration(hypothesis, get_past_sample(module, 0), score)
        transform_to_model(hypothesis, sample, hypothesis.sensor_location)
    module.effort[0] += UPDATE_EFFORT * (registers.hypothesis_count + 1)
    merge_and_prune(module, params, scratch, 0)
    if _is_search_due(module, params):
        merge_and_prune(module, params, scratch, search_models(module, params, scratch))
    if registers.hypothesis_count and best.drawdown > ZERO:
        registers.drawdown_length += 1
    else:
        registers.drawdown_length = 0
    if registers.hypothesis_count and best.evidence >= params.fit * registers.total_weight:
        registers.misfit_count = 0
    else:
        registers.misfit_count += 1


cdef inline void restart_tracking(
    Module* module, const Params* params, Scratch* scratch, int keep_count
) noexcept nogil:
    """Discard all but the last `keep_count` samples, and search from those."""
    cdef float[HISTORY_LENGTH * FIELD_COUNT] samples
    cdef const float* sample
    cdef int i
    for i in range(keep_count):
        sample = get_past_sample(module, keep_count - 1 - i)
        memcpy(&samples[FIELD_COUNT * i], sample, FIELD_COUNT * sizeof(float))
    reset_tracking(module)
    for i in range(keep_count):
        append_sample(module, params, &samples[FIELD_COUNT * i])
    merge_and_prune(module, params, scratch, search_models(module, params, scratch))
