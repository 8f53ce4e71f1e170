# Approximations of exp and log that return the same bits on every machine, unlike libm.
# Results depend on each approximation's exact rounding, so one cannot replace another.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from common.floats cimport bits_to_float, clamp_nonnegative, float_to_bits


cdef enum:
    EXP_NEGATIVE_LIMIT = 40  # keeps later products free of denormals


cdef inline float exp_negative(float x) noexcept nogil:
    """exp(-x) for x >= 0. It is 0 from EXP_NEGATIVE_LIMIT on."""
    cdef int32_t excess = float_to_bits(x) - float_to_bits(EXP_NEGATIVE_LIMIT)
    cdef int32_t in_range = excess >> 31  # a mask, which avoids branches
    cdef float clamped = bits_to_float(float_to_bits(EXP_NEGATIVE_LIMIT) + (excess & in_range))
    cdef int32_t halvings = <int32_t>(clamped * <float>1.44269504 + <float>0.5)
    cdef float r = (halvings * <float>0.693359375 - clamped) - halvings * <float>2.12194440e-4
    cdef float y = <float>(1.0 / 120) + r * <float>(1.0 / 720)
    y = <float>0.5 + r * (<float>(1.0 / 6) + r * (<float>(1.0 / 24) + r * y))
    y = <float>1 + r * (<float>1 + r * y)
    return bits_to_float((float_to_bits(y) - (halvings << 23)) & in_range)


cdef inline float log_negative(float p) noexcept nogil:
    """-log(p) for a normal p > 0, and never below 0."""
    # p = factor * 2**power, with factor within sqrt(2) of 1.
    cdef int32_t power = (float_to_bits(p) - 0x3F3504F3) >> 23
    cdef float factor = bits_to_float(float_to_bits(p) - power * (1 << 23))
    cdef float s = (factor - <float>1) / (factor + <float>1), z = s * s
    cdef float series = <float>(2.0 / 3) + z * (<float>0.4 + z * <float>(2.0 / 7))
    return clamp_nonnegative(-(power * <float>0.693147181 + s * (<float>2 + z * series)))


cdef inline float exp_from_root(float root, int squaring_count) noexcept nogil:
    """e**x as root**n, where n is 2**squaring_count and `root` is 1 + x/n. It vectorises."""
    cdef int _
    for _ in range(squaring_count):
        root *= root
    return root


cdef inline float exp_coarse(float x) noexcept nogil:
    """(1 + x/256)**256. It is e**x to 2% while |x| < 3, and 0 from -40 down."""
    cdef float y = exp_from_root(<float>1 + max(x, <float>-40) / <float>256, 8)
    return y if x > -40 else 0


cdef inline double log_double(double x) noexcept nogil:
    """ln x, to 1e-7, for a positive normal number."""
    cdef int64_t bits, power
    memcpy(&bits, &x, 8)
    power = (bits - 0x3FE6A09E667F3BCDLL) >> 52  # leaves x between the roots of 1/2 and 2
    bits -= power * (1LL << 52)
    memcpy(&x, &bits, 8)
    cdef double z = (x - 1) / (x + 1), square = z * z
    return power * 0.6931471805599453 + z * (2 + square * (2. / 3 + square * (0.4 + square / 3.5)))


cdef inline double exp_double(double x) noexcept nogil:
    """e**x, to 1e-6 of itself, for x from -60 to 0."""
    cdef double z = max(x, -60) / 1024, y = 1 + z * (1 + z * (0.5 + z * (1. / 6 + z / 24)))
    cdef int _
    for _ in range(10):
        y *= y
    return y


cdef inline int32_t log2_from_bits(float x) noexcept nogil:
    """About 2**23 * log2(x), for x >= 1: a float's bits, which are the same on every machine."""
    cdef int32_t bits
    memcpy(&bits, &x, 4)
    return bits - 0x3F800000
