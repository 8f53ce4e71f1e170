# A pinhole camera. Its x axis points right, y down and z forward; depth is the z coordinate.

cdef struct Pinhole:  # in pixels
    float focal_x, focal_y, centre_x, centre_y


cdef inline Pinhole read_intrinsics(const double[:, ::1] matrix) noexcept nogil:
    cdef Pinhole camera
    camera.focal_x, camera.focal_y = matrix[0, 0], matrix[1, 1]
    camera.centre_x, camera.centre_y = matrix[0, 2], matrix[1, 2]
    return camera


cdef inline void unproject_pixel(
    const Pinhole* camera, int row, int column, float depth, float* location
) noexcept nogil:
    location[0] = (column - camera.centre_x) / camera.focal_x * depth
    location[1] = (row - camera.centre_y) / camera.focal_y * depth
    location[2] = depth


cdef inline float project_to_column(const Pinhole* camera, const float* location) noexcept nogil:
    return camera.focal_x * location[0] / location[2] + camera.centre_x


cdef inline float project_to_row(const Pinhole* camera, const float* location) noexcept nogil:
    return camera.focal_y * location[1] / location[2] + camera.centre_y
