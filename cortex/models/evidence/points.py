"""An object model: surface points averaged per grid cell, and their nearest-point index.

This module calls neither BLAS nor libm, whose rounding depends on the machine.
"""

from dataclasses import dataclass

import numpy as np

from cortex.kernels.evidence import CONSTANTS
from cortex.kernels.voxels import fill_voxel_table
from cortex.protocol import Array
from cortex.protocol.ports import allocate_aligned

# The columns of a sample or a point.
LOCATION = slice(CONSTANTS.LOCATION, CONSTANTS.LOCATION + 3)
NORMAL = slice(CONSTANTS.NORMAL, CONSTANTS.NORMAL + 3)
DIRECTION = slice(CONSTANTS.DIRECTION, CONSTANTS.DIRECTION + 3)
HUE = CONSTANTS.COLOUR
PART = CONSTANTS.PART
WEIGHT = CONSTANTS.WEIGHT
FIELD_COUNT = CONSTANTS.FIELD_COUNT

_MAX_VOXELS = 2**15
_MAX_WEIGHT = 16  # so that new samples can still move a point
_MAX_CELLS_PER_AXIS = 4096
_CELL_KEY_BASE = 4099  # exceeds every cell coordinate
_CELL_GROWTH = 1.25
_SEED_CELL_RATIO = 1.6  # of the seeds' cell size to the points' spacing


@dataclass(frozen=True)
class SurfaceIndex:
    """The kernel's view of one model. It is derived from the points, and is not saved."""

    points: Array  # (points, FIELD_COUNT)
    seeds: Array  # (FIELD_COUNT, seeds)
    seed_offsets: Array  # of the seeds in the flattened `points`
    voxels: Array  # (x, y, z, ORIENTATION_COUNT)
    grid_origin: Array
    voxel_size: float
    spacing: float  # every surface location has a point within this distance
    diagonal: float  # of the bounding box
    parts: Array  # the distinct nonzero values in the column PART


class PointBuffer:
    """Spare capacity after a module's points, so that a new model does not copy all the others."""

    def __init__(self) -> None:
        self._buffer = self._latest = np.empty((0, FIELD_COUNT), np.float32)

    def append_rows(self, points: Array, new_points: Array) -> Array:
        """Return the concatenation. No array that an earlier call returned is modified."""
        count = len(points) + len(new_points)
        if points is not self._latest or count > len(self._buffer):
            self._buffer = np.empty((count + count // 4, FIELD_COUNT), np.float32)
            self._buffer[: len(points)] = points
        self._buffer[len(points) : count] = new_points
        self._latest = self._buffer[:count]
        return self._latest


def group_by_cell(samples: Array, cell_size: float) -> tuple[Array, Array]:
    """Return the index of the first sample of each occupied cell, and each sample's cell index.

    Cells are also split by part and by orientation, which separates the sides of a thin wall.
    """
    locations, normals = samples[:, LOCATION], samples[:, NORMAL]
    coordinates = np.floor((locations - locations.min(axis=0)) / np.float32(cell_size))
    axes = np.abs(normals).argmax(axis=1)
    orientations = 2 * axes + (normals[np.arange(len(axes)), axes] < 0)
    keys = samples[:, PART].astype(np.int64) * CONSTANTS.ORIENTATION_COUNT + orientations
    for coordinate in coordinates.astype(np.int64).T:
        keys = keys * _CELL_KEY_BASE + coordinate
    _, first_indices, cell_indices = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices, cell_indices


def merge_samples(samples: Array, cell_size: float) -> tuple[Array, float]:
    """Return one mean point per cell, and `cell_size`, increased until MAX_POINTS suffice."""
    extent = float(np.ptp(samples[:, LOCATION], axis=0).max())
    cell_size = max(cell_size, extent / _MAX_CELLS_PER_AXIS)
    first_indices, cell_indices = group_by_cell(samples, cell_size)
    while len(first_indices) > CONSTANTS.MAX_POINTS:
        cell_size *= _CELL_GROWTH
        if cell_size > 1e6:  # the samples differ only in their parts
            samples = samples[: CONSTANTS.MAX_POINTS]
        first_indices, cell_indices = group_by_cell(samples, cell_size)
    values = samples.astype(np.float64)
    # Hue is circular, so it is averaged relative to that of the cell's first sample.
    base_hues = np.nan_to_num(values[first_indices, HUE])
    values[:, HUE] = (values[:, HUE] - base_hues[cell_indices] + 0.5) % 1 - 0.5
    points = np.empty((len(first_indices), FIELD_COUNT))
    for field, column in enumerate(values.T):
        weights = np.where(np.isnan(column), 0, values[:, WEIGHT])
        with np.errstate(invalid="ignore"):
            sums = np.bincount(cell_indices, np.where(weights > 0, column, 0) * weights)
            points[:, field] = sums / np.bincount(cell_indices, weights)
    points[:, HUE] = (points[:, HUE] + base_hues) % 1
    points[:, PART] = samples[first_indices, PART]
    points[:, WEIGHT] = np.minimum(np.bincount(cell_indices, values[:, WEIGHT]), _MAX_WEIGHT)
    normals = points[:, NORMAL] = _normalise_rows(points[:, NORMAL])
    directions = values[first_indices, DIRECTION]  # not averaged: their signs are arbitrary
    points[:, DIRECTION] = _normalise_rows(directions - _dot_rows(directions, normals) * normals)
    points[np.isnan(points)] = np.nan  # the sign of a computed NaN depends on the processor
    return points.astype(np.float32), cell_size


def transform_to_model(samples: Array, pose: Array) -> Array:
    """Return world `samples` in the frame of a model whose pose is `pose`."""
    transformed = samples.copy()
    transformed[:, LOCATION] -= pose[9:]
    for columns in (LOCATION, NORMAL, DIRECTION):
        vectors = transformed[:, columns]
        vectors[:] = sum(vectors[:, [axis]] * pose[3 * axis : 3 * axis + 3] for axis in range(3))
    return transformed


def build_index(points: Array, cell_size: float) -> SurfaceIndex:
    seed_indices, spacing = _select_seeds(points, cell_size)
    extent = np.ptp(points[:, LOCATION], axis=0).astype(np.float64)
    voxel_size = 0.9 * spacing
    while (grid_shape := np.floor(extent / voxel_size) + 3).prod() > _MAX_VOXELS:
        voxel_size *= 1.1
    grid_origin = points[:, LOCATION].min(axis=0) - np.float32(voxel_size)
    aligned = allocate_aligned(points.shape, np.float32)
    aligned[:] = points
    aligned[:, CONSTANTS.COLOUR_VARIANCE] = _compute_colour_variance(points, 2.5 * spacing)
    voxels = np.zeros((*map(int, grid_shape), CONSTANTS.ORIENTATION_COUNT), np.uint16)
    fill_voxel_table(aligned, grid_origin, voxel_size, voxels)
    seeds = aligned[seed_indices].T.copy()
    spacing = max(spacing, 0.8 * voxel_size)
    diagonal = max(float(np.sqrt(_dot_rows(extent[None], extent[None])[0, 0])), spacing)
    parts = np.unique(points[points[:, PART] >= 1, PART].clip(max=2**24)).astype(np.int32)
    seed_offsets = (FIELD_COUNT * seed_indices).astype(np.int32)
    return SurfaceIndex(
        aligned, seeds, seed_offsets, voxels, grid_origin, voxel_size, spacing, diagonal, parts
    )


def _select_seeds(points: Array, cell_size: float) -> tuple[Array, float]:
    """Return the indices of at most half the points, and an estimate of the points' spacing."""
    seed_cell_size = _SEED_CELL_RATIO * cell_size
    for _ in range(8):
        seed_indices, _cell_indices = group_by_cell(points, seed_cell_size)
        if 2 * len(seed_indices) <= len(points):
            return seed_indices, seed_cell_size / _SEED_CELL_RATIO
        seed_cell_size *= _CELL_GROWTH
    return np.arange(len(points)), 2 * cell_size  # isolated points, such as an object's parts


def _compute_colour_variance(points: Array, cell_size: float) -> Array:
    """Return, for each point, the variance of a colour channel within its cell."""
    first_indices, cell_indices = group_by_cell(points, cell_size)
    hsv = np.nan_to_num(points[:, HUE : HUE + 3])
    errors = np.abs(hsv - hsv[first_indices][cell_indices])
    hue_weights = np.minimum(6 * hsv[:, 1] * hsv[:, 2], 1)
    errors[:, 0] = np.minimum(errors[:, 0], 1 - errors[:, 0]) * hue_weights
    sums = np.bincount(cell_indices, _dot_rows(errors, errors)[:, 0])
    counts = np.bincount(cell_indices)
    return (sums / (4 * np.maximum(counts - 1, 1)))[cell_indices]


def _dot_rows(a: Array, b: Array) -> Array:
    return a[:, :1] * b[:, :1] + a[:, 1:2] * b[:, 1:2] + a[:, 2:] * b[:, 2:]


def _normalise_rows(vectors: Array) -> Array:
    return vectors / np.sqrt(np.maximum(_dot_rows(vectors, vectors), 1e-24))
