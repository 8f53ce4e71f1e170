"""Tests a model in a pose against many samples, or against a whole depth image."""

from libc.stdint cimport int32_t, uint8_t

from evidence.hypotheses cimport (
    Hypothesis, add_process_noise, init_hypothesis, read_pose, score_and_update_pose,
    transform_to_model, transform_to_world, write_pose
)
from evidence.module cimport Params
from evidence.pinhole cimport Pinhole, project_to_column, project_to_row, read_intrinsics
from evidence.samples cimport read_sample
from evidence.surfaces cimport FIELD_COUNT, NORMAL, Surface, find_nearest_point, score_at_location
from evidence.vectors cimport (
    HALF, ONE, ZERO, clip_above, clip_below, dot, rotate_vector, unrotate_vector
)

import numpy as np

include "evidence/binding.pxi"


def convert_observations(const float[:, ::1] observations):
    """Return the observations that are on an object as samples, of shape (n, FIELD_COUNT)."""
    samples = np.empty((observations.shape[0], FIELD_COUNT), np.float32)
    cdef float[:, ::1] out = samples
    cdef Py_ssize_t i, count = 0
    for i in range(observations.shape[0]):
        count += read_sample(&observations[i, 0], 0, &out[count, 0])
    return samples[:count]


def score_samples(index, Params params, const float[::1] pose, const float[:, ::1] samples):
    """Return each sample's score on the `SurfaceIndex` in `pose`. A positive score is a fit."""
    cdef Surface surface
    cdef Hypothesis hypothesis
    cdef float[3] location, normal
    cdef Py_ssize_t i
    scores = np.empty(samples.shape[0], np.float32)
    cdef float[::1] out = scores
    bind_surface(&surface, index)
    with nogil:
        read_pose(&hypothesis, &pose[0], &pose[9])
        for i in range(samples.shape[0]):
            transform_to_model(&hypothesis, &samples[i, 0], location)
            rotate_vector(hypothesis.rotation, &samples[i, NORMAL], normal)
            out[i] = score_at_location(&surface, &params.noise, &samples[i, 0], location, normal)
    return scores


def refine_pose(
    index, Params params, const float[:, ::1] samples, int warm_up_count, float[::1] pose,
    float[::1] scores, int32_t[::1] point_indices
):
    """Fit `pose` to `samples` on a `SurfaceIndex`, and write each one's score and nearest point.

    The first `warm_up_count` samples move the pose before any is scored.
    """
    cdef Surface surface
    cdef Hypothesis hypothesis
    cdef float[3] location, normal
    cdef const float* point
    cdef Py_ssize_t i
    bind_surface(&surface, index)
    with nogil:
        init_hypothesis(&hypothesis, 0, 0.006, 0.15)
        read_pose(&hypothesis, &pose[0], &samples[0, 0])
        for i in range(warm_up_count):
            add_process_noise(&hypothesis)
            score_and_update_pose(&hypothesis, &surface, &params.noise, &samples[i, 0])
        for i in range(samples.shape[0]):
            add_process_noise(&hypothesis)
            scores[i] = score_and_update_pose(&hypothesis, &surface, &params.noise, &samples[i, 0])
            transform_to_model(&hypothesis, &samples[i, 0], location)
            rotate_vector(hypothesis.rotation, &samples[i, NORMAL], normal)
            point = find_nearest_point(&surface, location, normal)
            point_indices[i] = (point - surface.points) // FIELD_COUNT
        write_pose(&hypothesis, &pose[0])


def compare_silhouette(
    index, const float[::1] pose, const float[:, ::1] nearest_depth, const uint8_t[:, ::1] region,
    const double[:, ::1] intrinsics, const float[::1] support, float tolerance, int point_count
):
    """Return two fractions of the model's visible area: contradicted, and inside `region`.

    A point is contradicted if the camera sees past it by over `tolerance` metres, or if it is that
    far below the plane `support`, which holds a unit normal and an offset. `nearest_depth` is the
    least depth around each pixel, or 0 where it is unknown. At most `point_count` evenly spread
    points of the model are tested.
    """
    cdef Surface surface
    cdef Hypothesis hypothesis
    cdef Pinhole camera = read_intrinsics(intrinsics)
    cdef float[3] location, normal
    cdef float row, column, area, excess
    cdef float total_area = 1e-9, contradicted_area = 0, region_area = 0
    cdef const float* point
    cdef Py_ssize_t i, total_count = len(index.points)
    point_count = min(point_count, total_count)
    bind_surface(&surface, index)
    with nogil:
        read_pose(&hypothesis, &pose[0], &pose[9])
        for i in range(point_count):
            point = surface.points + FIELD_COUNT * (i * total_count // point_count)
            transform_to_world(&hypothesis, point, location)
            unrotate_vector(hypothesis.rotation, point + NORMAL, normal)
            area = -dot(normal, location) / location[2]
            if not (area > ZERO and location[2] > ZERO):
                continue
            total_area += area
            excess = -(dot(location, &support[0]) + support[3])
            row = project_to_row(&camera, location) + HALF
            column = project_to_column(&camera, location) + HALF
            if ZERO <= row < region.shape[0] and ZERO <= column < region.shape[1]:
                excess = clip_below(nearest_depth[<int>row, <int>column] - location[2], excess)
                region_area += area * region[<int>row, <int>column]
            contradicted_area += area * clip_above(clip_below(excess / tolerance - ONE, ZERO), ONE)
    return contradicted_area / total_area, region_area / total_area
