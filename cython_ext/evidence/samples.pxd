# Conversion between observations, which ports carry, and samples, which the kernel scores.

from libc.math cimport NAN, fabsf
from libc.string cimport memcpy, memset

from evidence.hypotheses cimport Hypothesis
from evidence.surfaces cimport (
    COLOUR, CURVATURE, CURVATURE_SCALE, DIRECTION, NORMAL, PART, WEIGHT, expand_curvature
)
from evidence.vectors cimport ONE, cross, dot, normalise_vector

cdef enum:  # offsets in an observation; the location and the frame come first, as in a sample
    OBSERVED_CURVATURE = 12
    OBSERVED_COLOUR = 14
    OBSERVATION_WIDTH = 17


cdef inline bint _are_in_range(const float* values, int count) noexcept nogil:
    cdef int i
    for i in range(count):
        if not fabsf(values[i]) < <float>1e5:
            return False
    return True


cdef inline bint _orthonormalise_direction(float* sample) noexcept nogil:
    cdef float projection = dot(sample + DIRECTION, sample + NORMAL)
    cdef int i
    for i in range(3):
        sample[DIRECTION + i] -= projection * sample[NORMAL + i]
    return normalise_vector(sample + DIRECTION)


cdef inline bint read_sample(const float* observation, int part, float* sample) noexcept nogil:
    """Convert `observation` to `sample`. Return False if the sensor is off the object.

    The frame's third row is not read, so the frame may be left- or right-handed.
    """
    cdef const float* curvatures = observation + OBSERVED_CURVATURE
    cdef const float* hsv = observation + OBSERVED_COLOUR
    cdef float missing = NAN
    cdef int i, axis
    memcpy(sample, observation, 9 * sizeof(float))
    if not (_are_in_range(observation, 6) and normalise_vector(sample + NORMAL)):
        return False
    cdef bint has_curvature = _are_in_range(curvatures, 2), has_colour = _are_in_range(hsv, 3)
    if not _orthonormalise_direction(sample):  # substitute any tangent
        axis = 1 if fabsf(sample[NORMAL]) > <float>0.6 else 0
        memset(sample + DIRECTION, 0, 3 * sizeof(float))
        sample[DIRECTION + axis] = ONE
        _orthonormalise_direction(sample)
        has_curvature = False
    for i in range(2):
        sample[CURVATURE + i] = (
            curvatures[i] / (fabsf(curvatures[i]) + CURVATURE_SCALE) if has_curvature else missing
        )
    for i in range(3):
        sample[COLOUR + i] = hsv[i] if has_colour else missing
    if has_colour:  # hue modulo 1; the offset makes the cast round down
        sample[COLOUR] -= <int>(hsv[0] + <float>1024) - 1024
    sample[PART] = part
    sample[WEIGHT] = ONE
    return True


cdef inline void write_observation(
    const float* sample, const Hypothesis* hypothesis, float* observation
) noexcept nogil:
    """Write the sample's location, with the axes of `hypothesis` or, if it is NULL, its frame."""
    cdef float* curvatures = observation + OBSERVED_CURVATURE
    memcpy(observation, sample, 9 * sizeof(float))
    cross(observation + NORMAL, observation + DIRECTION, observation + 9)
    curvatures[0] = expand_curvature(sample[CURVATURE], 1e4)
    curvatures[1] = expand_curvature(sample[CURVATURE + 1], 1e4)
    if hypothesis != NULL:
        memcpy(observation + NORMAL, &hypothesis.rotation[0], 9 * sizeof(float))
        curvatures[0], curvatures[1] = 10, -10  # anisotropic, so that the directions are scored
