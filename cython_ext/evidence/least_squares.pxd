# Weighted linear least squares with up to six unknowns, by the normal equations.

from libc.string cimport memset

cdef enum:
    MAX_UNKNOWNS = 6


cdef struct LeastSquares:
    double[MAX_UNKNOWNS * (MAX_UNKNOWNS + 2)] sums  # each row is padded, and ends with its target


cdef inline void clear_equations(LeastSquares* system) noexcept nogil:
    memset(system, 0, sizeof(LeastSquares))


cdef inline void add_equation(
    LeastSquares* system, int size, const double* terms, double weight
) noexcept nogil:
    """`terms` holds `size` coefficients and then the target."""
    cdef int i, j
    for i in range(size):
        for j in range(size + 1):
            system.sums[i * (MAX_UNKNOWNS + 2) + j] += (weight * terms[i]) * terms[j]


cdef inline bint solve_equations(LeastSquares* system, int size, double* solution) noexcept nogil:
    """Eliminate in place. Return False if the equations do not determine the unknowns."""
    cdef double* sums = system.sums
    cdef double factor, min_pivot = 1e-4 * sums[0]
    cdef int i, j, k, stride = MAX_UNKNOWNS + 2
    for i in range(size):
        if not sums[i * stride + i] > min_pivot:
            return False
        for j in range(size):
            if j != i:
                factor = sums[j * stride + i] / sums[i * stride + i]
                for k in range(i, size + 1):
                    sums[j * stride + k] -= factor * sums[i * stride + k]
    for i in range(size):
        solution[i] = sums[i * stride + size] / sums[i * stride + i]
    return True
