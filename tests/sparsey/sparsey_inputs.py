"""Random inputs for the Sparsey tests."""

import numpy as np


def make_random_frames(*shape, density=0.1, seed=0):
    """Return a bool array of `shape` in which each bit is set with probability `density`."""
    return np.random.default_rng(seed).random(shape) < density


def make_fixed_size_frames(*shape, active_count, seed=0):
    """Return a bool array of `shape` with `active_count` set bits along its last axis."""
    return np.random.default_rng(seed).random(shape).argsort(axis=-1) < active_count
