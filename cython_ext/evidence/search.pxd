# The search for new hypotheses. A candidate aligns the newest sample with one seed of a surface, at
# one angle about the normal. Earlier samples, the probes, prune the candidates.

from libc.math cimport sqrtf
from libc.string cimport memcpy

from evidence.hypotheses cimport Hypothesis, init_hypothesis
from evidence.surfaces cimport (
    CURVATURE, DIRECTION, FIELD_COUNT, MAX_SCORE, NORMAL, Noise, Surface, Variances,
    add_pose_uncertainty, compute_anisotropy, compute_feature_cost, compute_variances,
    get_voxel_offset, score_against_point
)
from evidence.vectors cimport (
    HALF, LOWEST, ONE, ZERO, clip_below, cross, dot, rotate_vector, subtract
)

cdef enum:
    ANGLE_COUNT = 12  # only two are tried where the curvature is anisotropic
    MAX_PROBES = 5
    CHUNK_SIZE = 64
    MAX_RESULTS = 32
    MAX_RESULTS_PER_SURFACE = 12
    MAX_POINTS = 4096  # of a surface
    VECTOR_SIZE = 8  # `transpose_records` takes multiples of it
    CANDIDATE_CAPACITY = MAX_POINTS * ANGLE_COUNT + VECTOR_SIZE
    ANGLE_MASK = 15  # of a key: a seed's offset is a multiple of FIELD_COUNT
    SEED_WIDTH = 12  # the location, normal and direction of a point, padded
    RELATIVE_WIDTH = 8  # an offset and a normal, padded

cdef extern from "evidence/transpose.h" nogil:
    void transpose_records "cx_transpose_records"(
        const float* records, const int* offsets, int count, int field_count, float* out, int stride
    )

cdef extern from *:
    const float SURFACE_BEAM "4.5f"  # the largest score deficit within a surface
    const float GLOBAL_BEAM "10.0f"  # the largest score deficit over all surfaces


cdef struct Candidate:
    float score
    int model_index, seed_offset, angle_index


cdef struct Probe:
    const float* sample
    float[RELATIVE_WIDTH * ANGLE_COUNT] relative  # per angle, in the newest sample's frame
    float distance  # to the newest sample
    float best_score  # of any candidate after this probe, over all surfaces so far


cdef struct Search:
    const float* newest_sample
    float[9] frame  # of the newest sample
    float[ANGLE_COUNT + 3] sines  # the cosine of angle i is at i + ANGLE_COUNT // 4
    Probe[MAX_PROBES] probes
    int probe_count, result_count, evaluation_count
    Candidate[MAX_RESULTS] results
    # The candidates of the current surface, as a structure of arrays.
    float[CANDIDATE_CAPACITY] scores
    int[CANDIDATE_CAPACITY] keys  # the seed's offset in `Surface.points`, plus the angle's index


cdef inline void init_search(Search* search, const float* newest_sample) noexcept nogil:
    cdef float[4] quadrant_sines = [ZERO, HALF, <float>0.8660254, ONE]
    cdef float sign
    cdef int i
    for i in range(ANGLE_COUNT + ANGLE_COUNT // 4):
        sign = -ONE if i % ANGLE_COUNT > 6 else ONE
        search.sines[i] = quadrant_sines[min(i % 6, 6 - i % 6)] * sign
    search.newest_sample = newest_sample
    search.probe_count = search.result_count = search.evaluation_count = 0
    memcpy(search.frame, newest_sample + NORMAL, 6 * sizeof(float))
    cross(newest_sample + NORMAL, newest_sample + DIRECTION, &search.frame[6])


cdef inline void _rotate_about_normal(
    const Search* search, int angle_index, const float* vector, float* out
) noexcept nogil:
    cdef float sine = search.sines[angle_index]
    cdef float cosine = search.sines[angle_index + ANGLE_COUNT // 4]
    out[0] = vector[0]
    out[1] = cosine * vector[1] - sine * vector[2]
    out[2] = sine * vector[1] + cosine * vector[2]


cdef inline void add_probe(Search* search, const float* sample) noexcept nogil:
    cdef Probe* probe = &search.probes[search.probe_count]
    cdef float[3] world_offset, offset, normal
    cdef float* relative
    cdef int angle_index
    search.probe_count += 1
    subtract(sample, search.newest_sample, world_offset)
    rotate_vector(search.frame, world_offset, offset)
    rotate_vector(search.frame, sample + NORMAL, normal)
    probe.sample = sample
    probe.distance = sqrtf(dot(world_offset, world_offset))
    probe.best_score = LOWEST
    for angle_index in range(ANGLE_COUNT):
        relative = &probe.relative[RELATIVE_WIDTH * angle_index]
        _rotate_about_normal(search, angle_index, offset, relative)
        _rotate_about_normal(search, angle_index, normal, relative + NORMAL)


cdef inline void _write_candidates(
    float* scores, int* keys, float score, int seed_offset, int angle_step
) noexcept nogil:
    """Write two whole vectors, which hold at least ANGLE_COUNT candidates."""
    cdef int i
    for i in range(2 * VECTOR_SIZE):
        scores[i] = score
    for i in range(2 * VECTOR_SIZE):
        keys[i] = seed_offset + i * angle_step


cdef inline int _generate_candidates(
    Search* search, const Surface* surface, const Noise* noise
) noexcept nogil:
    """Add a candidate per angle for each seed with similar features, and return their number."""
    cdef float[MAX_POINTS] costs
    cdef int[MAX_POINTS] angle_counts
    cdef int i, j, seed_offset, angle_count, angle_step, count = 0, seed_count = surface.seed_count
    cdef const float* seeds = surface.seeds
    cdef const float* k1 = seeds + CURVATURE * seed_count
    cdef const float* k2 = k1 + seed_count
    cdef const float* sample = search.newest_sample
    cdef float score, max_anisotropy = ONE  # of a seed that is tried at all angles
    if not search.probe_count:
        max_anisotropy = -ONE
    elif compute_anisotropy(sample[CURVATURE], sample[CURVATURE + 1]) > <float>0.7:
        max_anisotropy = HALF
    for i in range(seed_count):
        costs[i] = compute_feature_cost(noise, sample, seeds, i, seed_count)
    for i in range(seed_count):
        angle_count = 2 if compute_anisotropy(k1[i], k2[i]) > max_anisotropy else ANGLE_COUNT
        angle_counts[i] = angle_count if costs[i] < MAX_SCORE else 0
    for i in range(seed_count):  # branch-free: the next seed overwrites the unused angles
        score, seed_offset = -costs[i], surface.seed_offsets[i]
        angle_step = ANGLE_COUNT // 2 if angle_counts[i] == 2 else 1
        _write_candidates(
            &search.scores[count], &search.keys[count], score, seed_offset, angle_step
        )
        count += angle_counts[i]
    for j in range(VECTOR_SIZE):  # `_score_chunk` reads whole vectors
        search.keys[count + j] = 0
    return count


cdef inline void _score_chunk(
    Search* search, const Surface* shared_surface, const Noise* shared_noise, const Probe* probe,
    Variances variances, int start, int count
) noexcept nogil:
    """Add the score of `probe` to `count` candidates from index `start`.

    Records are transposed into local arrays of shape (fields, CHUNK_SIZE), so that the arithmetic
    is vectorised without gathers. `count` is rounded up to whole vectors.
    """
    cdef float[FIELD_COUNT * CHUNK_SIZE] points
    cdef float[RELATIVE_WIDTH * CHUNK_SIZE] relative
    cdef float[CHUNK_SIZE] x, y, z, nx, ny, nz, scores
    cdef int[CHUNK_SIZE] offsets, angle_offsets
    cdef Surface surface = shared_surface[0]
    cdef Noise noise = shared_noise[0]
    cdef int i
    # The seed's frame is a (normal), b (direction) and c = a x b; (u, v, w) is a vector in it.
    cdef float ax, ay, az, bx, by_, bz, cx, cy, cz, u, v, w
    count = (count + VECTOR_SIZE - 1) & -VECTOR_SIZE
    for i in range(count):
        offsets[i] = search.keys[start + i] & ~ANGLE_MASK
        angle_offsets[i] = RELATIVE_WIDTH * (search.keys[start + i] & ANGLE_MASK)
    transpose_records(surface.points, offsets, count, SEED_WIDTH, points, CHUNK_SIZE)
    transpose_records(probe.relative, angle_offsets, count, RELATIVE_WIDTH, relative, CHUNK_SIZE)
    for i in range(count):
        ax = points[NORMAL * CHUNK_SIZE + i]
        ay = points[(NORMAL + 1) * CHUNK_SIZE + i]
        az = points[(NORMAL + 2) * CHUNK_SIZE + i]
        bx = points[DIRECTION * CHUNK_SIZE + i]
        by_ = points[(DIRECTION + 1) * CHUNK_SIZE + i]
        bz = points[(DIRECTION + 2) * CHUNK_SIZE + i]
        cx = ay * bz - az * by_
        cy = az * bx - ax * bz
        cz = ax * by_ - ay * bx
        u, v, w = relative[i], relative[CHUNK_SIZE + i], relative[2 * CHUNK_SIZE + i]
        x[i] = points[i] + (u * ax + v * bx + w * cx)
        y[i] = points[CHUNK_SIZE + i] + (u * ay + v * by_ + w * cy)
        z[i] = points[2 * CHUNK_SIZE + i] + (u * az + v * bz + w * cz)
        u = relative[NORMAL * CHUNK_SIZE + i]
        v = relative[(NORMAL + 1) * CHUNK_SIZE + i]
        w = relative[(NORMAL + 2) * CHUNK_SIZE + i]
        nx[i] = u * ax + v * bx + w * cx
        ny[i] = u * ay + v * by_ + w * cy
        nz[i] = u * az + v * bz + w * cz
        offsets[i] = get_voxel_offset(&surface, x[i], y[i], z[i], nx[i], ny[i], nz[i])
    for i in range(count):
        offsets[i] = FIELD_COUNT * <int>surface.voxels[offsets[i]]
    transpose_records(surface.points, offsets, count, FIELD_COUNT, points, CHUNK_SIZE)
    for i in range(count):
        scores[i] = score_against_point(
            &noise, variances, surface.spacing, probe.sample, &points[i], CHUNK_SIZE,
            x[i], y[i], z[i], nx[i], ny[i], nz[i]
        )
    for i in range(count):
        search.scores[start + i] += scores[i]


cdef inline int _prune_candidates(Search* search, Probe* probe, int count) noexcept nogil:
    """Keep the candidates within both beams, and return their number."""
    cdef float score, best_score = LOWEST
    cdef int i, kept_count = 0
    for i in range(count):
        best_score = clip_below(search.scores[i], best_score)
    probe.best_score = clip_below(best_score, probe.best_score)
    cdef float threshold = clip_below(best_score - SURFACE_BEAM, probe.best_score - GLOBAL_BEAM)
    for i in range(count):  # branch-free compaction
        score = search.scores[i]
        search.scores[kept_count] = score
        search.keys[kept_count] = search.keys[i]
        kept_count += score >= threshold
    return kept_count


cdef inline int _insert_sorted(
    Candidate* ranked, int count, int capacity, Candidate candidate
) noexcept nogil:
    """Insert stably by descending score, and return the new count."""
    cdef int index = count
    while index and ranked[index - 1].score < candidate.score:
        if index < capacity:
            ranked[index] = ranked[index - 1]
        index -= 1
    if index < capacity:
        ranked[index] = candidate
    return min(count + 1, capacity)


cdef inline void search_surface(
    Search* search, const Surface* surface, int model_index, const Noise* noise
) noexcept nogil:
    """Merge the best candidates on `surface` into `search.results`."""
    cdef Candidate[MAX_RESULTS_PER_SURFACE] best
    cdef Candidate candidate
    cdef Probe* probe
    cdef Variances variances
    cdef int i, start, best_count = 0, count = _generate_candidates(search, surface, noise)
    # Without a probe, the scores do not depend on the pose.
    cdef int capacity = MAX_RESULTS_PER_SURFACE if search.probe_count else 1
    for i in range(search.probe_count):
        probe = &search.probes[i]
        variances = add_pose_uncertainty(
            compute_variances(noise, probe.sample, surface.spacing),
            <float>0.4 * surface.spacing + <float>0.08 * probe.distance,
            0.12,
        )
        start = 0
        while start < count:
            _score_chunk(
                search, surface, noise, probe, variances, start, min(<int>CHUNK_SIZE, count - start)
            )
            start += CHUNK_SIZE
        search.evaluation_count += count
        count = _prune_candidates(search, probe, count)
    for i in range(count):
        if best_count < capacity or search.scores[i] > best[capacity - 1].score:
            candidate.score = search.scores[i]
            candidate.model_index = model_index
            candidate.seed_offset = search.keys[i] & ~ANGLE_MASK
            candidate.angle_index = search.keys[i] & ANGLE_MASK
            best_count = _insert_sorted(best, best_count, capacity, candidate)
    for i in range(best_count):  # a penalty by rank keeps one surface from filling the results
        best[i].score -= <float>0.4 * i + (i > 0)
        search.result_count = _insert_sorted(
            search.results, search.result_count, MAX_RESULTS, best[i]
        )


cdef inline void init_hypothesis_from_candidate(
    const Search* search, const Candidate* candidate, const Surface* surface, Hypothesis* hypothesis
) noexcept nogil:
    cdef const float* seed = surface.points + candidate.seed_offset
    cdef float[9] seed_frame
    cdef float[3] column, rotated
    cdef int i, j
    init_hypothesis(hypothesis, candidate.model_index, <float>0.9 * surface.spacing, <float>0.17)
    for i in range(3):
        hypothesis.anchor[i] = search.newest_sample[i]
        hypothesis.pivot[i] = seed[i]
    memcpy(seed_frame, seed + NORMAL, 6 * sizeof(float))
    cross(seed_frame, &seed_frame[3], &seed_frame[6])
    for j in range(3):
        for i in range(3):
            column[i] = search.frame[3 * i + j]
        _rotate_about_normal(search, candidate.angle_index, column, rotated)
        for i in range(3):
            hypothesis.rotation[3 * i + j] = (
                seed_frame[i] * rotated[0]
                + seed_frame[3 + i] * rotated[1]
                + seed_frame[6 + i] * rotated[2]
            )
