"""The camera sensor: a location, frame, curvatures and colour from a patch of an RGB-D image."""

from libc.math cimport NAN, fabsf, sqrtf
from libc.stdint cimport int32_t, uint8_t

from evidence.colours cimport convert_to_hsv
from evidence.least_squares cimport LeastSquares, add_equation, clear_equations, solve_equations
from evidence.pinhole cimport Pinhole, read_intrinsics, unproject_pixel
from evidence.samples cimport OBSERVATION_WIDTH, OBSERVED_COLOUR, OBSERVED_CURVATURE
from evidence.vectors cimport (
    HALF, ONE, ZERO, clip_above, cross, dot, normalise_vector, unrotate_vector
)

cdef enum:
    GRID_RADIUS = 6  # a patch is sampled on a grid of at most 13 x 13 pixels
    MAX_PATCH_POINTS = (2 * GRID_RADIUS + 1) * (2 * GRID_RADIUS + 1)
    MIN_PATCH_POINTS = 8

cdef float MAX_SQUARED_DISTANCE = 2.25  # from the centre, in radii; beyond it is another surface
cdef float MAX_SQUARED_COLOUR_DISTANCE = 0.12


cdef struct Image:
    const float* depth
    const uint8_t* rgb  # NULL without colour
    int height, width
    Pinhole camera


cdef struct Patch:
    float[3] centre
    float[3 * MAX_PATCH_POINTS] offsets  # from `centre`, in radii
    float[MAX_PATCH_POINTS] weights
    float[3] rgb
    int count


cdef inline bint gather_patch(
    const Image* image, int row, int column, float radius, Patch* patch
) noexcept nogil:
    """Collect the points around a pixel. Return False if they are too few."""
    cdef float depth = image.depth[row * image.width + column], squared_length
    cdef float[3] location
    cdef float* offset
    cdef int i, j, axis, y, x, colour_count = 0
    if not depth > ZERO:
        return False
    unproject_pixel(&image.camera, row, column, depth, patch.centre)
    cdef int pixel_radius = <int>clip_above(radius * image.camera.focal_x / depth + HALF, 1e4)
    cdef int grid_radius = min(pixel_radius, <int>GRID_RADIUS)
    patch.count = 0
    patch.rgb[0] = patch.rgb[1] = patch.rgb[2] = ZERO
    for i in range(-grid_radius, grid_radius + 1):
        for j in range(-grid_radius, grid_radius + 1):
            y = row + i * pixel_radius // max(grid_radius, 1)
            x = column + j * pixel_radius // max(grid_radius, 1)
            if not (0 <= y < image.height and 0 <= x < image.width):
                continue
            depth = image.depth[y * image.width + x]
            if not depth > ZERO or i * i + j * j > grid_radius * (grid_radius + 1):
                continue
            unproject_pixel(&image.camera, y, x, depth, location)
            offset = &patch.offsets[3 * patch.count]
            for axis in range(3):
                offset[axis] = (location[axis] - patch.centre[axis]) / radius
            squared_length = dot(offset, offset)
            if not squared_length < MAX_SQUARED_DISTANCE:
                continue
            patch.weights[patch.count] = ONE - squared_length / MAX_SQUARED_DISTANCE
            patch.count += 1
            squared_length = offset[0] * offset[0] + offset[1] * offset[1]
            if image.rgb != NULL and (squared_length < MAX_SQUARED_COLOUR_DISTANCE or i == j == 0):
                colour_count += 1
                for axis in range(3):
                    patch.rgb[axis] += image.rgb[3 * (y * image.width + x) + axis]
    for axis in range(3):
        patch.rgb[axis] /= <float>255 * max(colour_count, 1)
    return patch.count >= MIN_PATCH_POINTS


cdef inline void complete_frame(float* frame) noexcept nogil:
    """Normalise the first row, and make the second and third rows orthogonal to it."""
    normalise_vector(frame)
    cross(frame, frame + 3, frame + 6)
    normalise_vector(frame + 6)
    cross(frame + 6, frame, frame + 3)


cdef inline bint fit_height(
    const Patch* patch, const float* frame, int size, double* coefficients
) noexcept nogil:
    """Fit the height along frame[0] with the first `size` of 1, u, v, u²/2, uv and v²/2."""
    cdef LeastSquares system
    cdef double[7] terms
    cdef double u, v
    cdef int i
    clear_equations(&system)
    for i in range(patch.count):
        u = dot(&patch.offsets[3 * i], frame + 3)
        v = dot(&patch.offsets[3 * i], frame + 6)
        terms[0], terms[1], terms[2] = 1, u, v
        terms[3], terms[4], terms[5] = 0.5 * u * u, u * v, 0.5 * v * v
        terms[size] = dot(&patch.offsets[3 * i], frame)
        add_equation(&system, size, terms, patch.weights[i])
    return solve_equations(&system, size, coefficients)


cdef inline void tilt_frame(float* frame, const double* coefficients) noexcept nogil:
    cdef float[3] normal = [ONE, <float>-coefficients[1], <float>-coefficients[2]]
    cdef float[3] tilted
    unrotate_vector(frame, normal, tilted)
    frame[0], frame[1], frame[2] = tilted[0], tilted[1], tilted[2]
    complete_frame(frame)


cdef inline bint describe_patch(const Patch* patch, float radius, float* out) noexcept nogil:
    """Write the location, frame and curvatures. Return False if not even a plane fits."""
    cdef float* frame = out + 3
    cdef double[6] fit
    cdef int axis
    for axis in range(3):
        frame[axis] = -patch.centre[axis]
        frame[3 + axis] = axis == 0
    complete_frame(frame)
    if not fit_height(patch, frame, 3, fit):  # along the ray, which is the axis of depth noise
        return False
    for axis in range(3):
        out[axis] = patch.centre[axis] + radius * <float>fit[0] * frame[axis]
    tilt_frame(frame, fit)
    if not fit_height(patch, frame, 6, fit):
        out[OBSERVED_CURVATURE] = out[OBSERVED_CURVATURE + 1] = NAN
        return True
    for axis in range(3):
        out[axis] = patch.centre[axis] + radius * <float>fit[0] * frame[axis]
    cdef float mean = HALF * <float>(fit[3] + fit[5]), twist = fit[4]
    cdef float half_difference = HALF * <float>(fit[3] - fit[5])
    cdef float spread = sqrtf(half_difference * half_difference + twist * twist)
    out[OBSERVED_CURVATURE] = (mean + spread) / radius
    out[OBSERVED_CURVATURE + 1] = (mean - spread) / radius
    # The eigenvector of the larger curvature, in the form that does not cancel.
    cdef float u = half_difference + spread + <float>1e-6, v = twist
    if half_difference < ZERO:
        u, v = twist, spread - half_difference + <float>1e-6
    cdef float[3] direction
    for axis in range(3):
        direction[axis] = (u * frame[3 + axis] + v * frame[6 + axis]) / (fabsf(u) + fabsf(v))
    for axis in range(3):
        frame[3 + axis] = direction[axis]
    complete_frame(frame)
    return True


def sense_patches(
    const float[:, :, ::1] depths,
    const uint8_t[:, :, :, ::1] colours,
    const double[:, ::1] intrinsics,
    const int32_t[:, ::1] centres,
    float radius,
    float[:, ::1] observations,
):
    """Write an observation in the camera's frame for each (image, row, column) of `centres`.

    `depths` has shape (images, height, width), and `colours` is None or has a last axis of RGB.
    `radius` is in metres. A centre outside its image or without a surface gives NaN.
    """
    cdef Image image
    cdef Patch patch
    cdef Py_ssize_t i
    cdef int j, index, row, column
    cdef bint has_colour = colours is not None
    cdef float* out
    image.height, image.width = depths.shape[1], depths.shape[2]
    image.camera = read_intrinsics(intrinsics)
    with nogil:
        for i in range(centres.shape[0]):
            index, row, column = centres[i, 0], centres[i, 1], centres[i, 2]
            out = &observations[i, 0]
            if 0 <= row < image.height and 0 <= column < image.width:
                image.depth = &depths[index, 0, 0]
                image.rgb = &colours[index, 0, 0, 0] if has_colour else NULL
                if (
                    gather_patch(&image, row, column, radius, &patch)
                    and describe_patch(&patch, radius, out)
                ):
                    convert_to_hsv(patch.rgb, out + OBSERVED_COLOUR)
                    if not has_colour:
                        for j in range(OBSERVED_COLOUR, OBSERVATION_WIDTH):
                            out[j] = NAN
                    continue
            for j in range(OBSERVATION_WIDTH):
                out[j] = NAN
