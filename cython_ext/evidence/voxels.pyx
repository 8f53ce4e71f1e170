"""Builds the table of a surface's nearest point for each voxel and orientation."""

from libc.stdint cimport uint16_t

import numpy as np

from evidence.surfaces cimport FIELD_COUNT, NORMAL, ORIENTATION_COUNT
from evidence.vectors cimport squared_distance

cdef float UNSET = 1e30  # the distance of an entry that has no point yet
cdef double MIN_ALIGNMENT = 0.42  # the least cosine between a normal and its orientations


cdef inline void update_nearest(
    const float* points, int point, const float* centre, float* best_distance, uint16_t* entry
) noexcept nogil:
    cdef float distance = squared_distance(points + FIELD_COUNT * point, centre)
    if distance < best_distance[0]:
        best_distance[0] = distance
        entry[0] = point


cdef inline int locate_voxel(
    const int* voxel, const int* strides, const float* origin, float voxel_size, float* centre
) noexcept nogil:
    """Write the voxel's `centre`, and return its offset in the table."""
    cdef int axis
    for axis in range(3):
        centre[axis] = origin[axis] + (voxel[axis] + <float>0.5) * voxel_size
    return voxel[0] * strides[0] + voxel[1] * strides[1] + voxel[2] * strides[2]


def fill_voxel_table(
    const float[:, ::1] points,
    const float[::1] origin,
    float voxel_size,
    uint16_t[:, :, :, ::1] table,
):
    """Write indices of `points` to `table`, of shape (x, y, z, ORIENTATION_COUNT).

    Entries adjacent to a point are exact. The others are propagated along the axes.
    """
    cdef float[:, :, :, ::1] distance_view = np.full(np.shape(table), UNSET, np.float32)
    cdef float* distances = &distance_view[0, 0, 0, 0]
    cdef uint16_t* entries = &table[0, 0, 0, 0]
    cdef const float* point_data = &points[0, 0]
    cdef int[3] shape = [table.shape[0], table.shape[1], table.shape[2]]
    cdef int[3] strides = [
        shape[1] * shape[2] * ORIENTATION_COUNT, shape[2] * ORIENTATION_COUNT, ORIENTATION_COUNT
    ]
    cdef int[3] start, stop, voxel
    cdef float[3] centre
    cdef int point, axis, orientation, sign, x, y, z, offset, neighbour, sweep, step_back
    cdef bint is_backward
    with nogil:
        for point in range(points.shape[0]):
            for axis in range(3):
                x = <int>((points[point, axis] - origin[axis]) / voxel_size)
                start[axis] = max(x - 1, 0)
                stop[axis] = min(x + 2, shape[axis])
            for orientation in range(ORIENTATION_COUNT):
                sign = -1 if orientation % 2 else 1
                if points[point, NORMAL + orientation // 2] * sign < MIN_ALIGNMENT:
                    continue
                for x in range(start[0], stop[0]):
                    for y in range(start[1], stop[1]):
                        for z in range(start[2], stop[2]):
                            voxel[0], voxel[1], voxel[2] = x, y, z
                            offset = locate_voxel(voxel, strides, &origin[0], voxel_size, centre)
                            offset += orientation
                            update_nearest(
                                point_data, point, centre, distances + offset, entries + offset
                            )
        for sweep in range(3):  # forward, backward, and forward again to reach all corners
            is_backward = sweep == 1
            step_back = 1 if is_backward else -1
            for x in range(shape[0]):
                for y in range(shape[1]):
                    for z in range(shape[2]):
                        voxel[0], voxel[1], voxel[2] = x, y, z
                        if is_backward:
                            for axis in range(3):
                                voxel[axis] = shape[axis] - 1 - voxel[axis]
                        offset = locate_voxel(voxel, strides, &origin[0], voxel_size, centre)
                        for axis in range(3):
                            if not 0 <= voxel[axis] + step_back < shape[axis]:
                                continue
                            neighbour = offset + step_back * strides[axis]
                            for orientation in range(ORIENTATION_COUNT):
                                if distances[neighbour + orientation] < UNSET:
                                    update_nearest(
                                        point_data, entries[neighbour + orientation], centre,
                                        distances + offset + orientation,
                                        entries + offset + orientation
                                    )
