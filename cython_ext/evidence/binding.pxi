# Binds the arrays of a `SurfaceIndex` to the struct that kernels read.

from libc.stdint cimport int32_t, uint16_t

from common.feeds cimport get_address
from evidence.surfaces cimport Surface


cdef inline int bind_surface(Surface* surface, index) except -1:
    """Point `surface` at the arrays of a `SurfaceIndex`, which the caller keeps alive."""
    surface.points = <float*>get_address(index.points, "float32")
    surface.seeds = <float*>get_address(index.seeds, "float32")
    surface.seed_offsets = <int32_t*>get_address(index.seed_offsets, "int32")
    surface.voxels = <uint16_t*>get_address(index.voxels, "uint16")
    surface.seed_count = index.seeds.shape[1]
    surface.grid_shape = index.voxels.shape[:3]
    surface.grid_origin = index.grid_origin
    surface.voxels_per_metre = 1 / index.voxel_size
    surface.spacing = index.spacing
    surface.diagonal = index.diagonal
    surface.parts = <int32_t*>get_address(index.parts, "int32")
    surface.part_count = len(index.parts)
    return 0
