"""Renders a surface's points as oriented discs into a depth buffer."""

from libc.stdint cimport int32_t

from evidence.colours cimport convert_to_rgb
from evidence.pinhole cimport (
    Pinhole, project_to_column, project_to_row, read_intrinsics, unproject_pixel
)
from evidence.samples cimport OBSERVED_COLOUR
from evidence.vectors cimport (
    ONE, TWO, ZERO, clip_above, clip_below, dot, rotate_vector, squared_distance
)

import numpy as np

cdef float GREY = 0.7  # of a surface without colour


cdef struct Disc:  # in the camera's frame
    float[3] centre, normal
    float radius
    int32_t point_index


cdef inline int round_up_pixel(float position, int size) noexcept nogil:
    return <int>clip_above(clip_below(position + ONE, ZERO), <float>size)


cdef inline void draw_disc_row(
    Pinhole camera, Disc disc, int row, int first_column, int count, float* keys, float* depths,
    int32_t* point_indices
) noexcept nogil:
    """Draw `count` pixels of `row`. The loop has no branch, so that the compiler vectorises it."""
    cdef float[3] ray, location
    cdef float plane = dot(disc.normal, disc.centre), slope, depth, squared_offset, key
    cdef bint is_nearest
    cdef int i, axis
    for i in range(count):
        unproject_pixel(&camera, row, first_column + i, ONE, ray)
        slope = dot(disc.normal, ray)
        depth = plane / slope
        for axis in range(3):
            location[axis] = depth * ray[axis]
        squared_offset = squared_distance(location, disc.centre)
        key = depth + squared_offset / disc.radius
        is_nearest = (slope < ZERO) & (squared_offset < disc.radius * disc.radius) & (key < keys[i])
        keys[i] = key if is_nearest else keys[i]
        depths[i] = depth if is_nearest else depths[i]
        point_indices[i] = disc.point_index if is_nearest else point_indices[i]


def draw_surface(
    const double[:, ::1] patches,
    const double[:, ::1] points,
    float radius,
    const float[:, ::1] transform,
    const double[:, ::1] intrinsics,
    const float[::1] light_direction,
    float ambient,
    int32_t surface_index,
    float[:, ::1] keys,
    float[:, ::1] depth,
    float[:, :, ::1] rgb,
    int32_t[:, ::1] surface_indices,
):
    """Draw the `patches` of a `Surface`, at its `points`, as discs of `radius` metres.

    `transform` has shape (4, 3): the rotation from the surface to the camera, then the translation.
    A pixel takes the disc with the least key, which is the depth plus a penalty for the distance
    from the disc's centre. `keys` starts as infinity, and is shared by all surfaces of an image.
    """
    cdef Pinhole camera = read_intrinsics(intrinsics)
    cdef int height = depth.shape[0], width = depth.shape[1], row, column, axis
    cdef int first_column, column_count
    cdef float[3] vector, colour
    cdef float x, y, reach, shade
    cdef Py_ssize_t i
    cdef Disc disc
    cdef float* centre = disc.centre
    cdef float* normal = disc.normal
    cdef float[:, ::1] colours = np.empty((points.shape[0], 3), np.float32)
    cdef int32_t[:, ::1] point_indices = np.full((height, width), -1, np.int32)
    disc.radius = radius
    with nogil:
        for i in range(points.shape[0]):
            for axis in range(3):
                vector[axis] = points[i, axis]
            rotate_vector(&transform[0, 0], vector, centre)
            for axis in range(3):
                centre[axis] += transform[3, axis]
            if centre[2] < TWO * radius:
                continue
            x, y = project_to_column(&camera, centre), project_to_row(&camera, centre)
            reach = radius * clip_below(camera.focal_x, camera.focal_y) / centre[2]
            if x < -reach or y < -reach or x > width + reach or y > height + reach:
                continue
            for axis in range(3):
                vector[axis] = patches[i, 3 + axis]
            rotate_vector(&transform[0, 0], vector, normal)
            if dot(normal, centre) >= ZERO:  # it faces away
                continue
            disc.point_index = i
            for axis in range(3):
                vector[axis] = patches[i, OBSERVED_COLOUR + axis]
            convert_to_rgb(vector, colour)
            shade = ambient + (ONE - ambient) * clip_below(dot(normal, &light_direction[0]), ZERO)
            for axis in range(3):
                colours[i, axis] = shade * (colour[axis] if vector[2] >= ZERO else GREY)
            first_column = round_up_pixel(x - reach, width)
            column_count = round_up_pixel(x + reach, width) - first_column
            if not column_count:
                continue
            for row in range(round_up_pixel(y - reach, height), round_up_pixel(y + reach, height)):
                draw_disc_row(
                    camera, disc, row, first_column, column_count, &keys[row, first_column],
                    &depth[row, first_column], &point_indices[row, first_column]
                )
        for row in range(height):
            for column in range(width):
                i = point_indices[row, column]
                if i >= 0:
                    surface_indices[row, column] = surface_index
                    for axis in range(3):
                        rgb[row, column, axis] = colours[i, axis]
