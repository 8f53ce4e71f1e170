# A hypothesis is a model in a pose. Each sample scores it, and a Kalman filter refines the pose.

from libc.math cimport sqrtf
from libc.string cimport memcpy, memset

from evidence.light cimport Light, estimates_light, score_and_update_light
from evidence.surfaces cimport (
    CURVATURE, DIRECTION, MAX_SCORE, MIN_SCORE, NORMAL, WEIGHT, Noise, Surface, Variances,
    compute_anisotropy, compute_feature_cost, compute_overshoot, compute_variances,
    expand_curvature, find_nearest_point
)
from evidence.vectors cimport (
    HALF, ONE, TWO, ZERO, clip_above, clip_below, cross, dot, rotate_vector, squared_distance,
    subtract, unrotate_vector
)

cdef enum:
    LANE_COUNT = 8  # the six pose parameters, padded to a SIMD vector
    LIGHT_LANE = 6  # this padding column of the covariance holds a `Light`
    BOUNDS_LANE = 7  # and this one the minima and maxima of the explored locations on the model
    POSE_WIDTH = 12  # the rotation from model to world by rows, then the model's origin

cdef extern from *:
    const float MIN_NORMAL_COSINE "0.2f"  # below it, a sample scores MIN_SCORE
    const float OUTLIER_SCORE "(-1.0f)"
    const float MAX_UPDATE_COST "8.0f"  # a costlier sample is an outlier, and leaves the pose


cdef struct Hypothesis:  # overlays a float32 row of the state entry "hypotheses"
    float[6 * LANE_COUNT] covariance  # of a small rotation about `pivot`, and a translation
    float[9] rotation  # from world to model
    float[3] anchor  # a location in the world
    float[3] pivot  # `anchor` in the model's frame
    float[3] sensor_location  # in the model's frame
    float model_index, evidence
    float drawdown  # the decrease of the cumulative score since its peak
    float support  # from this step's votes; never included in outgoing votes
    float is_fixed  # nonzero if the filter must not change the pose
    float hue_bias  # the sum of the signed errors of hue, decayed like evidence


cdef struct KalmanFilter:
    float[6 * LANE_COUNT] covariance
    float[LANE_COUNT] correction  # rotation vector, then translation
    float cost


cdef inline void transform_to_model(
    const Hypothesis* hypothesis, const float* location, float* out
) noexcept nogil:
    cdef float[3] offset
    cdef int i
    subtract(location, hypothesis.anchor, offset)
    rotate_vector(hypothesis.rotation, offset, out)
    for i in range(3):
        out[i] += hypothesis.pivot[i]


cdef inline void transform_to_world(
    const Hypothesis* hypothesis, const float* location, float* out
) noexcept nogil:
    cdef float[3] offset
    cdef int i
    subtract(location, hypothesis.pivot, offset)
    unrotate_vector(hypothesis.rotation, offset, out)
    for i in range(3):
        out[i] += hypothesis.anchor[i]


cdef inline void write_pose(const Hypothesis* hypothesis, float* pose) noexcept nogil:
    """Write POSE_WIDTH values, in the format of votes."""
    cdef float[3] origin = [0, 0, 0]
    cdef int i
    for i in range(9):
        pose[i] = hypothesis.rotation[i % 3 * 3 + i // 3]
    transform_to_world(hypothesis, origin, pose + 9)


cdef inline void read_pose(
    Hypothesis* hypothesis, const float* pose, const float* sensor_location
) noexcept nogil:
    """Invert `write_pose`, with `sensor_location` as the anchor."""
    cdef float[3] offset
    cdef int i
    for i in range(9):
        hypothesis.rotation[i] = pose[i % 3 * 3 + i // 3]
    subtract(sensor_location, pose + 9, offset)
    rotate_vector(hypothesis.rotation, offset, hypothesis.pivot)
    memcpy(hypothesis.anchor, sensor_location, sizeof(hypothesis.anchor))
    memcpy(hypothesis.sensor_location, hypothesis.pivot, sizeof(hypothesis.pivot))


cdef inline void init_hypothesis(
    Hypothesis* hypothesis, int model_index, float translation_std, float angle_std
) noexcept nogil:
    """Zero `hypothesis` and set its prior, in metres and radians."""
    cdef int i
    memset(hypothesis, 0, sizeof(Hypothesis))
    hypothesis.model_index = model_index
    for i in range(3):
        hypothesis.covariance[i * (LANE_COUNT + 1)] = angle_std * angle_std
        hypothesis.covariance[(i + 3) * (LANE_COUNT + 1)] = translation_std * translation_std


cdef inline float compute_rotation_cosine(const Hypothesis* a, const Hypothesis* b) noexcept nogil:
    """Return the cosine of the angle between the two rotations."""
    cdef const float* p = &a.rotation[0]
    cdef const float* q = &b.rotation[0]
    return HALF * (dot(p, q) + dot(p + 3, q + 3) + dot(p + 6, q + 6) - ONE)


cdef inline bint have_similar_poses(
    const Hypothesis* a, const Hypothesis* b, float max_distance, float min_cosine
) noexcept nogil:
    return (
        squared_distance(a.sensor_location, b.sensor_location) <= max_distance * max_distance
        and compute_rotation_cosine(a, b) >= min_cosine
    )


cdef inline void _add_measurement(
    KalmanFilter* kalman, const float* d_rotation, const float* d_translation, float residual,
    float variance
) noexcept nogil:
    """Update with one scalar `residual`, whose gradient is (`d_rotation`, `d_translation`)."""
    cdef float[LANE_COUNT] gain
    cdef float* covariance = kalman.covariance
    cdef float scale
    cdef int i, j
    for i in range(LANE_COUNT):
        gain[i] = (
            (
                covariance[i] * d_rotation[0]
                + covariance[LANE_COUNT + i] * d_rotation[1]
                + covariance[2 * LANE_COUNT + i] * d_rotation[2]
            )
            + (
                covariance[3 * LANE_COUNT + i] * d_translation[0]
                + covariance[4 * LANE_COUNT + i] * d_translation[1]
            )
            + covariance[5 * LANE_COUNT + i] * d_translation[2]
        )
    residual += dot(d_rotation, kalman.correction) + dot(d_translation, &kalman.correction[3])
    cdef float pose_variance = clip_below(dot(d_rotation, gain) + dot(d_translation, &gain[3]), 0)
    cdef float precision = ONE / (variance + pose_variance)
    kalman.cost += HALF * residual * residual * precision
    for i in range(LANE_COUNT):
        kalman.correction[i] -= gain[i] * (residual * precision)
    for j in range(6):
        scale = gain[j] * precision
        for i in range(LANE_COUNT):
            covariance[j * LANE_COUNT + i] -= gain[i] * scale


cdef inline void _apply_correction(Hypothesis* hypothesis, const float* correction) noexcept nogil:
    """Rotate with the Cayley transform, which needs no trigonometric function, and translate."""
    cdef float[3] axis = [HALF * correction[0], HALF * correction[1], HALF * correction[2]]
    cdef float[3] column, first_order, second_order
    cdef float scale = TWO / (ONE + dot(axis, axis))
    cdef int i, j
    for j in range(3):
        for i in range(3):
            column[i] = hypothesis.rotation[3 * i + j]
        cross(axis, column, first_order)
        cross(axis, first_order, second_order)
        for i in range(3):
            hypothesis.rotation[3 * i + j] += scale * (first_order[i] + second_order[i])
        hypothesis.pivot[j] += correction[3 + j]


cdef inline float _score_features(
    Hypothesis* hypothesis, const Noise* noise, const float* sample, const float* point,
    bint can_update
) noexcept nogil:
    cdef Light light
    cdef float* values = <float*>&light
    cdef int i
    if not estimates_light(noise):
        return compute_feature_cost(noise, sample, point, 0, 1)
    for i in range(6):
        values[i] = hypothesis.covariance[i * LANE_COUNT + LIGHT_LANE]
    cdef float hue_residual = ZERO
    cdef float cost = score_and_update_light(
        &light, noise, sample, point, can_update, &hue_residual
    )
    hypothesis.hue_bias += sample[WEIGHT] * hue_residual
    for i in range(6):
        hypothesis.covariance[i * LANE_COUNT + LIGHT_LANE] = values[i]
    return cost


cdef inline float compute_explored_length(const Hypothesis* hypothesis) noexcept nogil:
    """Return the diagonal of the bounding box of the samples that fit."""
    cdef const float* bounds = &hypothesis.covariance[BOUNDS_LANE]
    cdef float[3] sides
    cdef int i
    for i in range(3):
        sides[i] = bounds[(i + 3) * LANE_COUNT] - bounds[i * LANE_COUNT]
    return sqrtf(dot(sides, sides))


cdef inline void record_exploration(
    Hypothesis* hypothesis, const float* sample, float score
) noexcept nogil:
    """Extend the explored bounds with `sample`, unless `score` shows that it does not fit."""
    cdef float* minima = &hypothesis.covariance[BOUNDS_LANE]
    cdef float* maxima = minima + 3 * LANE_COUNT
    cdef bint is_first = minima[0] == ZERO and maxima[0] == ZERO
    cdef float[3] location
    cdef int i, row
    if score < OUTLIER_SCORE * sample[WEIGHT]:
        return
    transform_to_model(hypothesis, sample, location)
    for i in range(3):
        row = i * LANE_COUNT
        minima[row] = location[i] if is_first else clip_above(location[i], minima[row])
        maxima[row] = location[i] if is_first else clip_below(location[i], maxima[row])


cdef inline float score_and_update_pose(
    Hypothesis* hypothesis, const Surface* surface, const Noise* noise, const float* sample
) noexcept nogil:
    """Return the weighted score of `sample`, and refine the pose unless it is an outlier."""
    cdef float[3] location, normal, direction, from_pivot, from_point
    cdef float[3] d_rotation, d_translation, lever_arm
    cdef float[6] tangents
    cdef KalmanFilter kalman
    cdef float curvature, tilt
    cdef int i, j
    transform_to_model(hypothesis, sample, location)
    rotate_vector(hypothesis.rotation, sample + NORMAL, normal)
    cdef const float* point = find_nearest_point(surface, location, normal)
    if dot(normal, point + NORMAL) < MIN_NORMAL_COSINE:
        return MIN_SCORE * sample[WEIGHT]
    cdef Variances variances = compute_variances(noise, sample, surface.spacing)
    memcpy(kalman.covariance, hypothesis.covariance, sizeof(kalman.covariance))
    memset(kalman.correction, 0, sizeof(kalman.correction))
    kalman.cost = ZERO
    subtract(location, hypothesis.pivot, from_pivot)
    subtract(location, point, from_point)
    cdef float depth = dot(from_point, point + NORMAL)
    cross(from_pivot, point + NORMAL, d_rotation)
    _add_measurement(&kalman, d_rotation, point + NORMAL, depth, variances.depth)

    cdef float overshoot = compute_overshoot(dot(from_point, from_point), depth, surface.spacing)
    if overshoot > ZERO:
        for j in range(3):
            d_translation[j] = (
                (from_point[j] - depth * point[NORMAL + j]) / (overshoot + surface.spacing)
            )
        cross(from_pivot, d_translation, d_rotation)
        _add_measurement(&kalman, d_rotation, d_translation, overshoot, variances.overshoot)

    memcpy(tangents, point + DIRECTION, 3 * sizeof(float))
    cross(point + NORMAL, tangents, &tangents[3])
    for i in range(2):  # the point's normal is extrapolated to the sample with its curvature
        curvature = expand_curvature(point[CURVATURE + i], <float>0.3 / surface.spacing)
        for j in range(3):
            d_translation[j] = curvature * tangents[3 * i + j]
            lever_arm[j] = normal[j] + curvature * from_pivot[j]
        cross(lever_arm, &tangents[3 * i], d_rotation)
        tilt = dot(normal, &tangents[3 * i]) + dot(from_point, d_translation)
        _add_measurement(&kalman, d_rotation, d_translation, tilt, variances.tilt)

    if kalman.cost < MAX_UPDATE_COST and not hypothesis.is_fixed:
        for i in range(6):
            j = i * LANE_COUNT
            memcpy(&hypothesis.covariance[j], &kalman.covariance[j], 6 * sizeof(float))
        _apply_correction(hypothesis, kalman.correction)
    rotate_vector(hypothesis.rotation, sample + DIRECTION, direction)
    cdef float direction_error = dot(direction, &tangents[3])
    kalman.cost += (
        <float>1.5 * direction_error * direction_error
        * compute_anisotropy(sample[CURVATURE], sample[CURVATURE + 1])
        * compute_anisotropy(point[CURVATURE], point[CURVATURE + 1])
    )
    kalman.cost += _score_features(hypothesis, noise, sample, point, kalman.cost < MAX_SCORE)
    return clip_below(MAX_SCORE - kalman.cost, MIN_SCORE) * sample[WEIGHT]


cdef inline void add_process_noise(Hypothesis* hypothesis) noexcept nogil:
    """Keep the covariance above zero, so that the filter can still correct an old pose."""
    cdef int i
    if hypothesis.is_fixed:
        return
    for i in range(3):
        hypothesis.covariance[i * (LANE_COUNT + 1)] += <float>1e-5
        hypothesis.covariance[(i + 3) * (LANE_COUNT + 1)] += <float>2e-8
