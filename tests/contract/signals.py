"""Inputs that are bit-identical on every processor and with every NumPy version.

Random values come from SHAKE-128, and floats from exactly rounded operations on integers. Sensor
observations depend on libm and BLAS, so they are read from observations.npz.
"""

import hashlib
from math import prod
from pathlib import Path

import numpy as np

STEP_COUNT = 600
OBSERVATIONS_PATH = Path(__file__).with_name("observations.npz")


def draw_integers(seed, limit, shape):
    """Return int64 values in [0, limit) of the given shape. `seed` is a string."""
    data = hashlib.shake_128(seed.encode()).digest(4 * prod(shape))
    return np.frombuffer(data, "<u4").astype(np.int64).reshape(shape) % limit


def draw_flags(seed, percent, shape):
    """Return bool values, each of which is true with a probability of `percent` / 100."""
    return draw_integers(seed, 1000, shape) < 10 * percent


def make_symbols():
    """Return a symbol in [0, 12) per step: a loop with repeats, holds and random substitutions."""
    loop = [0, 1, 2, 2, 3, 4, 5, 5, 5, 5, 5, 5, 6, 7, 3, 2, 8, 1, 9]
    symbols = np.resize(loop, STEP_COUNT)
    symbols[130:160] = 5
    substitutes = draw_integers("substitutes", 12, (STEP_COUNT,))
    return np.where(draw_flags("substituted", 4, (STEP_COUNT,)), substitutes, symbols)


def make_patterns(shape, percent=20):
    """Return bool (STEP_COUNT, *shape): a pattern per symbol.

    Half of the frames have bit noise. A few are blank, half blank, novel or two patterns at once.
    """
    patterns = draw_flags("patterns", percent, (12, *shape))
    frames = patterns[make_symbols()]
    noisy = draw_flags("noisy", 50, (STEP_COUNT,))
    frames[noisy] ^= draw_flags("noise", percent / 12, frames.shape)[noisy]
    frames[41::53] |= patterns[7]
    frames[29::37] = draw_flags("novel", percent, frames[29::37].shape)
    frames[17::43, ..., : shape[-1] // 2] = False
    frames[23::61] = False
    return frames


def make_series(width):
    """Return float64 (STEP_COUNT, width): a periodic series with spikes, a level shift and NaN."""
    series = make_symbols()[:, None] + draw_integers("series", 64, (STEP_COUNT, width)) / 128
    series[190::85] += 25
    series[350:] *= 3
    series[33::71, 0] = np.nan
    return series


def make_times():
    """Return float64 (STEP_COUNT,): Unix times, 19 steps per day."""
    return 1_700_000_000.0 + 4547 * np.arange(STEP_COUNT)


def make_movie():
    """Return bool (STEP_COUNT, 8, 8) of three moving figures, and each frame's figure index."""
    figures = np.zeros((3, 8, 8), bool)
    figures[0, 0, :5] = figures[1, :5, 0] = True
    figures[2, :4, :4] = np.eye(4, dtype=bool)
    labels = np.arange(STEP_COUNT) // 25 % 3
    frames = [
        np.roll(figures[label], (step % 8, step // 2 % 8), (0, 1))
        for step, label in enumerate(labels)
    ]
    return np.array(frames) ^ draw_flags("movie", 0.3, (STEP_COUNT, 8, 8)), labels


def load_observations():
    """Return float32 (STEP_COUNT, 3, 17) sensor rows, and each step's object index.

    The rows were simulated with `sensors.Rig(3, noise=sensors.Noise())` and rounded to float16.

    steps 0-299     surveys of the die, the bracket and the ball, 100 steps each
    steps 300-399   the die and then the bracket, rotated, with no episode boundary between them
    steps 400-469   a walk on the rotated bracket, then on the die
    steps 470-539   a survey of the ball, then of the block, which was never learned
    steps 540-599   a walk on the block
    """
    with np.load(OBSERVATIONS_PATH) as arrays:
        return arrays["rows"].astype(np.float32), arrays["labels"].astype(np.int32)
