# Rigid transforms, stored as a row-major rotation (9 floats) and a translation (3 floats).
# Sums have a fixed order, so that every instruction set rounds alike.

from libc.math cimport sqrtf
from libc.string cimport memcmp, memcpy, memset


cdef enum:
    TRANSLATION = 9  # offset of the translation in a transform
    POSE_SIZE = 12
    # A link's frame is a learned transform followed by its support: the weight of the observations
    # that agreed with it, minus the weight of those that did not.
    FRAME_SUPPORT = 12
    FRAME_SIZE = 13


cdef inline bint is_identity(const float* transform) noexcept nogil:
    cdef int i
    cdef bint is_equal = True
    for i in range(POSE_SIZE):
        is_equal &= transform[i] == (i % 4 == 0)  # the diagonal is at 0, 4 and 8
    return is_equal


cdef inline void compose_transforms(
    const float* outer, const float* inner, float* out
) noexcept nogil:
    """Write the transform for which out(x) = outer(inner(x))."""
    cdef const float* shift = inner + TRANSLATION
    cdef const float* row
    cdef int i, j
    for i in range(3):
        row = outer + 3 * i
        for j in range(3):
            out[3 * i + j] = row[0] * inner[j] + row[1] * inner[3 + j] + row[2] * inner[6 + j]
        out[TRANSLATION + i] = dot_product(row, shift) + outer[TRANSLATION + i]


cdef inline void compute_relative_transform(
    const float* source, const float* target, float* out
) noexcept nogil:
    """Write inverse(source) composed with `target`. Equal poses yield the exact identity."""
    cdef const float* source_shift = source + TRANSLATION
    cdef const float* target_shift = target + TRANSLATION
    cdef int i, j
    if memcmp(source, target, POSE_SIZE * sizeof(float)) == 0:
        memset(out, 0, POSE_SIZE * sizeof(float))
        out[0] = out[4] = out[8] = 1
        return
    for i in range(3):
        for j in range(3):
            out[3 * i + j] = (
                source[i] * target[j]
                + source[3 + i] * target[3 + j]
                + source[6 + i] * target[6 + j]
            )
        out[TRANSLATION + i] = (
            source[i] * (target_shift[0] - source_shift[0])
            + source[3 + i] * (target_shift[1] - source_shift[1])
            + source[6 + i] * (target_shift[2] - source_shift[2])
        )


cdef inline float dot_product(const float* a, const float* b) noexcept nogil:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


cdef inline void orthonormalize_rotation(float* rotation) noexcept nogil:
    """Apply the Gram-Schmidt process to the rows, in place."""
    cdef int row, earlier_row, i
    cdef float projection, norm
    for row in range(3):
        for earlier_row in range(row):
            projection = dot_product(rotation + 3 * row, rotation + 3 * earlier_row)
            for i in range(3):
                rotation[3 * row + i] -= projection * rotation[3 * earlier_row + i]
        norm = sqrtf(dot_product(rotation + 3 * row, rotation + 3 * row))
        for i in range(3):
            rotation[3 * row + i] /= norm


cdef inline void update_frame(
    float* frame, const float* observed, float weight, float max_support
) noexcept nogil:
    """Average `observed` into `frame` if their rotations differ by less than 10 degrees.

    Any other observation reduces the frame's support, and replaces the frame once none is left.
    A plain mean would be wrong: a symmetric object has several valid transforms.
    """
    cdef float min_trace = 2.9696  # 1 + 2 cos(10 degrees)
    cdef float trace = (
        dot_product(frame, observed)
        + dot_product(frame + 3, observed + 3)
        + dot_product(frame + 6, observed + 6)
    )
    cdef float rate
    cdef int i
    if frame[FRAME_SUPPORT] > 0 and trace > min_trace:
        frame[FRAME_SUPPORT] = min(frame[FRAME_SUPPORT] + weight, max_support)
        if memcmp(frame, observed, POSE_SIZE * sizeof(float)):
            rate = weight / frame[FRAME_SUPPORT]
            for i in range(POSE_SIZE):
                frame[i] += rate * (observed[i] - frame[i])
            orthonormalize_rotation(frame)
    elif frame[FRAME_SUPPORT] > weight:
        frame[FRAME_SUPPORT] -= weight
    else:
        memcpy(frame, observed, POSE_SIZE * sizeof(float))
        frame[FRAME_SUPPORT] = weight
