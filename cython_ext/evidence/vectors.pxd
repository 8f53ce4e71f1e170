# float32 arithmetic on scalars, 3-vectors and row-major 3x3 matrices.

from libc.math cimport sqrtf

cdef extern from *:  # Cython's literals are doubles, which would widen float32 expressions
    const float ZERO "0.0f"
    const float HALF "0.5f"
    const float ONE "1.0f"
    const float TWO "2.0f"
    const float LOWEST "(-1e9f)"  # the initial value of a running maximum


cdef inline float dot(const float* a, const float* b) noexcept nogil:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


cdef inline void cross(const float* a, const float* b, float* out) noexcept nogil:
    out[0] = a[1] * b[2] - a[2] * b[1]
    out[1] = a[2] * b[0] - a[0] * b[2]
    out[2] = a[0] * b[1] - a[1] * b[0]


cdef inline void subtract(const float* a, const float* b, float* out) noexcept nogil:
    out[0], out[1], out[2] = a[0] - b[0], a[1] - b[1], a[2] - b[2]


cdef inline float squared_distance(const float* a, const float* b) noexcept nogil:
    cdef float[3] difference
    subtract(a, b, difference)
    return dot(difference, difference)


cdef inline bint normalise_vector(float* vector) noexcept nogil:
    """Scale `vector` to unit length. Return False if it is degenerate."""
    cdef float length = sqrtf(dot(vector, vector))
    if not <float>1e-3 < length < <float>1e6:
        return False
    vector[0], vector[1], vector[2] = vector[0] / length, vector[1] / length, vector[2] / length
    return True


cdef inline void rotate_vector(
    const float* rotation, const float* vector, float* out
) noexcept nogil:
    out[0] = dot(rotation, vector)
    out[1] = dot(rotation + 3, vector)
    out[2] = dot(rotation + 6, vector)


cdef inline void unrotate_vector(
    const float* rotation, const float* vector, float* out
) noexcept nogil:
    """Apply the inverse of `rotation`."""
    cdef int i
    for i in range(3):
        out[i] = rotation[i] * vector[0] + rotation[3 + i] * vector[1] + rotation[6 + i] * vector[2]


cdef inline float clip_above(float value, float maximum) noexcept nogil:
    """Return min(value, maximum), or `maximum` if `value` is NaN."""
    return value if value < maximum else maximum


cdef inline float clip_below(float value, float minimum) noexcept nogil:
    """Return max(value, minimum), or `minimum` if `value` is NaN."""
    return value if value > minimum else minimum


cdef inline float replace_nan(float value, float default) noexcept nogil:
    return value if value == value else default
