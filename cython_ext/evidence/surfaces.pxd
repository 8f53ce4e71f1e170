# The index of a learned surface, and the score of a sample at a location on it (docs/evidence.md).
# Costs and scores are in nats. Each feature's cost is capped, so that it cannot dominate the sum.

from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int32_t, uint16_t

from evidence.vectors cimport HALF, ONE, TWO, ZERO, clip_above, clip_below, replace_nan

cdef enum:  # offsets in a sample or a stored point, which fills one cache line
    LOCATION = 0
    NORMAL = 3
    DIRECTION = 6  # the first principal direction
    COLOUR = 9  # hue, saturation, value
    CURVATURE = 12  # each principal curvature k, compressed to k / (|k| + CURVATURE_SCALE)
    PART = 14  # the id that a module of the level below matched here; 0 for a sensor
    WEIGHT = 15  # in a sample
    COLOUR_VARIANCE = 15  # in an indexed point
    FIELD_COUNT = 16

cdef enum:
    ORIENTATION_COUNT = 6  # classes of normals: +x, -x, +y, -y, +z, -z

cdef extern from *:
    const float CURVATURE_SCALE "40.0f"
    const float MAX_SCORE "5.0f"  # of a sample with zero cost
    const float MIN_SCORE "(-5.0f)"
    const float MAX_COLOUR_COST "6.0f"
    const float MISSING_COLOUR_COST "1.25f"
    const float PART_MISMATCH_COST "8.0f"


cdef struct Surface:
    const float* points  # (points, FIELD_COUNT)
    const float* seeds  # (FIELD_COUNT, seed_count): the points at which a search starts
    const int32_t* seed_offsets  # of the seeds in `points`
    const uint16_t* voxels  # (x, y, z, ORIENTATION_COUNT): the index of the nearest point
    int seed_count, unit, label
    int[3] grid_shape
    float[3] grid_origin
    float voxels_per_metre, spacing
    float diagonal  # of the bounding box
    const int32_t* parts  # the distinct nonzero values of PART
    int part_count


cdef struct Noise:  # standard deviations
    float location, angle, colour, curvature
    float brightness_variance, cast_variance  # of the light's gains


cdef struct Variances:
    float depth  # of the distance along the normal
    float overshoot  # of the distance past the surface's edge
    float tilt  # of the normal's angle


cdef inline float expand_curvature(float compressed, float limit) noexcept nogil:
    """Return the curvature in 1/m, clipped to [-limit, limit]. NaN becomes 0."""
    cdef float curvature = replace_nan(
        CURVATURE_SCALE * compressed / clip_below(ONE - fabsf(compressed), <float>0.01), ZERO
    )
    return clip_below(clip_above(curvature, limit), -limit)


cdef inline int _get_grid_index(const Surface* surface, int axis, float value) noexcept nogil:
    cdef float position = (value - surface.grid_origin[axis]) * surface.voxels_per_metre
    return <int>clip_above(clip_below(position, ZERO), <float>(surface.grid_shape[axis] - 1))


cdef inline int get_voxel_offset(
    const Surface* surface, float x, float y, float z, float nx, float ny, float nz
) noexcept nogil:
    """Return the offset in `surface.voxels` for location (x, y, z) and normal (nx, ny, nz)."""
    cdef int voxel = (
        _get_grid_index(surface, 0, x) * surface.grid_shape[1] + _get_grid_index(surface, 1, y)
    )
    cdef bint y_dominates = fabsf(ny) > fabsf(nx)
    cdef float component = ny if y_dominates else nx
    cdef bint z_dominates = fabsf(nz) > fabsf(component)
    cdef int orientation = 4 if z_dominates else 2 * y_dominates
    component = nz if z_dominates else component
    voxel = voxel * surface.grid_shape[2] + _get_grid_index(surface, 2, z)
    return voxel * ORIENTATION_COUNT + orientation + (component < ZERO)


cdef inline const float* find_nearest_point(
    const Surface* surface, const float* location, const float* normal
) noexcept nogil:
    """Return the point nearest to `location` among those with the orientation of `normal`."""
    cdef int offset = get_voxel_offset(
        surface, location[0], location[1], location[2], normal[0], normal[1], normal[2]
    )
    return surface.points + FIELD_COUNT * <int>surface.voxels[offset]


cdef inline float compute_feature_cost(
    const Noise* noise, const float* sample, const float* points, int offset, int stride
) noexcept nogil:
    """Return the pose-independent cost. Field f of the point is `points[offset + f * stride]`.

    A missing feature has the expected cost of a correct one.
    """
    cdef float saturation = points[offset + (COLOUR + 1) * stride]
    cdef float value = points[offset + (COLOUR + 2) * stride]
    cdef float hue_weight = clip_above(saturation * value * <float>6, ONE)  # 0 for grey
    cdef float hue_error = fabsf(sample[COLOUR] - points[offset + COLOUR * stride])
    hue_error = clip_above(hue_error, ONE - hue_error)
    cdef float saturation_error = saturation - sample[COLOUR + 1]
    cdef float value_error = value - sample[COLOUR + 2]
    cdef float noise_variance = noise.colour * noise.colour
    # Uncertainty of the light reduces the weights. A cast alters pale colours most.
    cdef float cast_variance = noise.cast_variance * (ONE - saturation) * (ONE - saturation)
    cdef float hue_scale = <float>16 * noise_variance * saturation * saturation + <float>1e-9
    hue_weight *= hue_scale / (hue_scale + cast_variance)
    cdef float saturation_weight = noise_variance / (noise_variance + TWO * cast_variance)
    cdef float value_weight = noise_variance / (
        noise_variance + noise.brightness_variance * value * value
    )
    cdef float colour_error = (
        hue_weight * hue_error * hue_error
        + saturation_weight * saturation_error * saturation_error
        + value_weight * value_error * value_error
    )
    cdef float precision = ONE / (noise_variance + points[offset + COLOUR_VARIANCE * stride])
    cdef float colour_cost = (
        HALF * (colour_error * precision + ONE - hue_weight)
        + <float>1.5 * (ONE - noise_variance * precision)
        + <float>0.25 * (TWO - saturation_weight - value_weight)
    )

    cdef float k1_error = sample[CURVATURE] - points[offset + CURVATURE * stride]
    cdef float k2_error = sample[CURVATURE + 1] - points[offset + (CURVATURE + 1) * stride]
    # High curvature varies between adjacent points, so its tolerance is wider.
    cdef float tolerance = clip_below(fabsf(sample[CURVATURE]), fabsf(sample[CURVATURE + 1]))
    tolerance = HALF * tolerance * tolerance
    cdef float curvature_cost = (k1_error * k1_error + k2_error * k2_error) * (
        HALF / (noise.curvature * noise.curvature + tolerance * tolerance)
    )
    cdef float part_cost = (
        ZERO if sample[PART] == points[offset + PART * stride] else PART_MISMATCH_COST
    )
    return (
        clip_above(replace_nan(colour_cost, MISSING_COLOUR_COST), MAX_COLOUR_COST)
        + clip_above(replace_nan(curvature_cost, HALF), TWO)
        + part_cost
    )


cdef inline float compute_anisotropy(float k1, float k2) noexcept nogil:
    """Return the reliability, from 0 to 1, of the principal directions of compressed curvatures."""
    return clip_above(clip_below((fabsf(k1 - k2) - <float>0.1) * <float>5, ZERO), ONE)


cdef inline Variances compute_variances(
    const Noise* noise, const float* sample, float spacing
) noexcept nogil:
    """Add to the sensor noise an interpolation error that grows with curvature and `spacing`."""
    cdef float curvature = clip_below(
        fabsf(expand_curvature(sample[CURVATURE], <float>120)),
        fabsf(expand_curvature(sample[CURVATURE + 1], <float>120)),
    )
    cdef float depth_error = spacing * (
        <float>0.1 + clip_above(<float>0.15 * curvature * spacing, HALF)
    )
    cdef float tilt_error = clip_above(
        curvature * (<float>0.3 * spacing + HALF * noise.location), <float>0.4
    )
    cdef Variances variances
    variances.depth = noise.location * noise.location + depth_error * depth_error
    variances.overshoot = noise.location * noise.location + <float>0.2 * spacing * spacing
    variances.tilt = noise.angle * noise.angle + tilt_error * tilt_error
    return variances


cdef inline Variances add_pose_uncertainty(
    Variances variances, float translation_std, float angle_std
) noexcept nogil:
    """`translation_std` is in metres and `angle_std` in radians."""
    variances.depth += translation_std * translation_std
    variances.overshoot += translation_std * translation_std
    variances.tilt += angle_std * angle_std
    return variances


cdef inline float compute_overshoot(
    float distance_squared, float depth, float spacing
) noexcept nogil:
    """Return by how much the tangential distance to the nearest point exceeds `spacing`."""
    return clip_below(sqrtf(clip_below(distance_squared - depth * depth, ZERO)) - spacing, ZERO)


cdef inline float score_against_point(
    const Noise* noise, Variances variances, float spacing, const float* sample, const float* point,
    int stride, float x, float y, float z, float nx, float ny, float nz
) noexcept nogil:
    """Score `sample`, at (x, y, z) with normal (nx, ny, nz), against `point`.

    The point's fields are `stride` values apart.
    """
    cdef float point_nx = point[NORMAL * stride]
    cdef float point_ny = point[(NORMAL + 1) * stride]
    cdef float point_nz = point[(NORMAL + 2) * stride]
    cdef float dx = x - point[0], dy = y - point[stride], dz = z - point[2 * stride]
    cdef float depth = dx * point_nx + dy * point_ny + dz * point_nz
    cdef float overshoot = compute_overshoot(dx * dx + dy * dy + dz * dz, depth, spacing)
    cdef float cost = (
        depth * depth * (HALF / variances.depth)
        + overshoot * overshoot * (HALF / variances.overshoot)
        + (ONE - (nx * point_nx + ny * point_ny + nz * point_nz)) * (ONE / variances.tilt)
    )
    return clip_below(
        MAX_SCORE - cost - compute_feature_cost(noise, sample, point, 0, stride), MIN_SCORE
    )


cdef inline float score_at_location(
    const Surface* surface, const Noise* noise, const float* sample, const float* location,
    const float* normal
) noexcept nogil:
    """Score `sample` at `location` and `normal` in the model, assuming a small pose error."""
    cdef Variances variances = compute_variances(noise, sample, surface.spacing)
    return score_against_point(
        noise, add_pose_uncertainty(variances, HALF * noise.location, 0.05), surface.spacing,
        sample, find_nearest_point(surface, location, normal), 1,
        location[0], location[1], location[2], normal[0], normal[1], normal[2]
    )
