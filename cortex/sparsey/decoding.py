"""Decoding of codes into inputs.

Top-down weights to a mac's field would be set by the same coincidences as its bottom-up weights.
The bottom-up weights are therefore read in reverse, and recall needs no additional memory.
"""

from math import prod

import numpy as np
from numpy.typing import ArrayLike

from cortex.protocol import Array, NonNegativeInt, Port
from cortex.protocol.inputs import as_array, as_frames
from cortex.protocol.machine import require_memory
from cortex.protocol.params import validate_argument

MIN_COVERAGE = 0.9  # a source bit decodes as 1 if it has weights to this fraction of a code
MIN_FEATURE_COVERAGE = 0.5  # the same for feature macs, whose cells each hold a different input
RECALL_THRESHOLD = 0.8  # the familiarity of its context at which a mac becomes active in recall

_CHUNK_SIZE = 2**20  # weights read at once
_MAX_UNCHECKED_BITS = 2**24


def compute_coverage(weights: Array, codes: Array, group_stride: int = 1) -> Array:
    """Return (steps, rows): the fraction of each code's cells that each row has weights to.

    A group's first cell is at its index times `group_stride`. With 1, the groups are interleaved.
    """
    q = codes.shape[1]
    cell_stride = q if group_stride == 1 else 1
    coverage = np.zeros((len(codes), len(weights)), np.float32)
    active_steps = np.flatnonzero(codes.min(axis=1) >= 0)
    for steps in np.array_split(
        active_steps, 1 + len(active_steps) * len(weights) * q // _CHUNK_SIZE
    ):
        cells = codes[steps].astype(np.int64) * cell_stride + np.arange(q) * group_stride
        is_set = weights.view(np.uint8)[:, cells >> 3] >> (cells & 7).astype(np.uint8) & 1
        coverage[steps] = is_set.mean(axis=2).T
    return coverage


def compute_output_coverage(weights: Array, codes: Array, bit_count: int) -> Array:
    """Return (steps, bit_count), as `compute_coverage` does, from an episodic mac's "output"."""
    q = codes.shape[1]
    coverage = np.zeros((len(codes), bit_count), np.float32)
    for step in np.flatnonzero(codes.min(axis=1) >= 0):
        rows = weights[codes[step] + np.arange(q) * (len(weights) // q)].view(np.uint8)
        coverage[step] = np.unpackbits(rows, 1, bit_count, "little").mean(axis=0)
    return coverage


def pad_cue(cue: ArrayLike, shape: tuple[int, ...], steps: int) -> Array:
    """Return `steps` frames of `shape`: the frame or frames of `cue`, then empty frames."""
    steps = validate_argument("steps", steps, NonNegativeInt)
    array = as_array(cue)
    frames = as_frames(array, shape, Port("bits"), one=array.ndim == len(shape))[:steps]
    if steps * prod(shape) > _MAX_UNCHECKED_BITS:
        require_memory("the frames", 16 * steps * prod(shape), "recall fewer steps")
    return np.concatenate([frames, np.zeros((steps - len(frames), *shape), bool)])
