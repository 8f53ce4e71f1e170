"""The HTM kernels. They form one extension because larger modules contain smaller ones.

docs/htm.md and docs/anomaly.md describe the algorithms. Structs that overlay state arrays are a
stored format: the order and types of their fields must not change.
"""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject
from libc.math cimport NAN, fabs, floor, isfinite, sqrt
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, qsort, realloc
from libc.string cimport memcpy, memmove, memset

from common.exp_log cimport exp_coarse, exp_double, log_double
from common.feeds cimport (
    Feed, bind_dense_feed, bind_sparse_feed, gather_field, get_address, get_unit_offset
)
from common.random_streams cimport derive_seed, draw_uniform, mix_bits
from common.simd cimport count_rows, count_trailing_zeros, find_nonzero_bytes, prefetch

import numpy as np

from cortex.errors import InputError, StateError
from cortex.protocol.inputs import set_active_flags
from cortex.protocol.state import check_state_layout, check_state_range

include "../common/kernel.pxi"
include "bit_sets.pxi"
include "state.pxi"
include "module.pxi"
include "level.pxi"
include "encoder.pxi"
include "proximal.pxi"
include "patterns.pxi"
include "attention.pxi"
include "pooler.pxi"
include "distal.pxi"
include "memory.pxi"
include "contexts.pxi"
include "distributions.pxi"
include "sequences.pxi"
include "decoder.pxi"
include "likelihood.pxi"
include "scoring.pxi"
include "sorted_window.pxi"
include "shapes.pxi"
include "detector_memories.pxi"
include "detector.pxi"
include "joint.pxi"
include "dtypes.pxi"
